//! Holds the table of keys to what it says.

use std::collections::HashSet;

use sluice_config::Config;
use sluice_config::keys::{Class, Key, SECTIONS, Words};

use crate::Site;

/// Values of every form; each honoured key must respond to one.
const VALUES: &[&str] = &[
    "2",
    "8",
    "0",
    "EXCLUSIVE",
    "YES",
    "NO",
    "/x",
    "n1",
    "gpu",
    "gpu:a",
    "-1,2",
    "CPU=2",
    "CORE",
    "DOWN",
    "f",
    "sqlite:///x",
    "127.0.0.1:1",
    "127.0.0.2",
    "https://h",
    "lz4",
    "first-fit",
    "DAILY",
    "jobs",
    "learned",
];

/// Words that only restate what holds without them.
const DEFAULTS: &[&str] = &[
    "accounting_storage/none",
    "autodetect",
    "CR_Core_Memory",
    "CR_CPU_Memory",
    "CR_GPU",
    "CR_Memory",
    "DOWN",
    "FAIR_TREE",
    "IDLE",
    "jobacct_gather/none",
    "mpi/none",
    "NO",
    "none",
    "priority/multifactor",
    "proctrack/cgroup",
    "sched/backfill",
    "select/cons_res",
    "select/cons_tres",
    "task/none",
    "topology/default",
    "topology/flat",
    "topology/none",
    "UNKNOWN",
];

/// Keys that act only beside another, and are tested with it.
const DEPENDENT: &[&str] = &[
    "AccountingStorageEnforce",
    "BackupAddr",
    "gang.gpu_partitions",
    "InteractiveStepOptions",
    "JobCompLoc",
    "PreemptMode",
    "PreemptType",
    "SchedulerTimeSlice",
];

/// The same, by the start of their names.
const DEPENDENT_FAMILIES: &[&str] = &[
    "HealthCheck",
    "Resume",
    "Suspend",
    "cloud.",
    "idle_on_node_suspend",
    "chargeback.rates",
    "gang.",
    "ldap.",
    "oidc.",
    "metrics.port",
    "roles.viewer",
    "submit_rules.",
    "web.certificate",
    "web.key",
    "mig.",
    "mps.nodes",
    "waste.",
];

/// Where a setting of each section goes: the file, and the text before it.
fn context(section: &str) -> (&str, &'static str) {
    match section {
        "NodeName lines" => ("slurm.conf", "NodeName=DEFAULT RealMemory=9 CoresPerSocket=4\nNodeName=n2 "),
        "NodeSet lines" => ("slurm.conf", "NodeSet=s "),
        "DownNodes lines" => ("slurm.conf", "DownNodes=n0 "),
        "PartitionName lines" => ("slurm.conf", "PartitionName=p Nodes=n0 "),
        "gres.conf" => (section, "Name=gpu "),
        "topology.conf for topology/tree" => ("topology.conf", "SwitchName=f Nodes=n0\nSwitchName=s "),
        "topology.conf for topology/block" => ("topology.conf", "BlockName=b "),
        _ => (section, ""),
    }
}

/// What the daemons would work from, with this setting added.
fn load(site: &Site, section: &str, setting: &str) -> Option<Config> {
    let (file, before) = context(section);
    let added = format!("{before}{setting}");
    let plugin = match section.strip_prefix("topology.conf for ") {
        Some(plugin) => &format!("TopologyPlugin={plugin}"),
        None if section == "cgroup.conf" => "ProctrackType=linuxproc",
        None => "",
    };
    let in_slurm_conf = if file == "slurm.conf" { &added } else { plugin };
    let write = |name: &str, text: &str| std::fs::write(site.0.path().join(name), text).unwrap();
    write(file, &added);
    write(
        "slurm.conf",
        &format!("NodeName=n[0-1] Features=f\nClusterName=c\n{in_slurm_conf}\nControlMachine=h"),
    );
    Some(Config {
        shown: Vec::new(),
        fingerprint: 0,
        bundle: Default::default(),
        ..Config::load(&site.source()).ok()?.config
    })
}

fn is_acted_on(key: &Key) -> bool {
    matches!(key.class, Class::Honoured | Class::Alias | Class::Extension(_))
}

#[test]
fn every_honoured_key_and_word_changes_the_configuration() {
    let mut idle = Vec::new();
    for section in SECTIONS {
        let site = Site::new("");
        let plain = load(&site, section.title, "").unwrap();
        let quote = if section.title == "sluice.toml" { "'" } else { "" };
        let changes =
            |setting: &str| load(&site, section.title, setting).is_some_and(|config| config != plain);
        let responds =
            |name: &str| VALUES.iter().any(|value| changes(&format!("{name}={quote}{value}{quote}")));
        let is_dependent = |name: &str| {
            DEPENDENT.contains(&name) || DEPENDENT_FAMILIES.iter().any(|start| name.starts_with(start))
        };
        for key in section.keys.iter().filter(|key| is_acted_on(key) && !is_dependent(key.name)) {
            if key.words.known().is_empty() && !responds(key.name) {
                idle.push(key.name.to_string());
            }
            for word in key.words.known().iter().filter(|word| {
                is_acted_on(word) && !DEFAULTS.contains(&word.name) && !is_dependent(word.name)
            }) {
                let setting = format!("{}={}", key.name, word.name);
                if !(changes(&setting) || matches!(key.words, Words::Options(_)) && responds(&setting)) {
                    idle.push(setting);
                }
            }
        }
    }
    assert_eq!(idle, [""; 0]);
}

#[test]
fn every_name_is_declared_once_and_every_alias_leads_somewhere() {
    let words = SECTIONS.iter().flat_map(|section| section.keys).map(|key| key.words.known());
    for table in SECTIONS.iter().map(|section| section.keys).chain(words) {
        let mut names = HashSet::new();
        for key in table {
            assert!(names.insert(key.name.to_lowercase()), "{} is declared twice", key.name);
            let target = key.stands_for.map(|name| table.iter().find(|other| other.name == name).unwrap());
            assert!(target.is_none_or(|target| target.class != Class::Alias), "{}", key.name);
        }
    }
}

#[test]
fn every_unsupported_key_and_word_is_a_warning() {
    let keys = SECTIONS[0].keys.iter();
    let is_unsupported = |key: &&Key| matches!(key.class, Class::Unsupported(_));
    let whole = keys.clone().filter(is_unsupported).map(|key| format!("{}=77", key.name));
    let words = keys.flat_map(|key| {
        key.words.known().iter().filter(is_unsupported).map(|word| format!("{}={}", key.name, word.name))
    });
    for line in whole.chain(words) {
        Site::new(&line).expect(&["slurm.conf:1: warning: ...is not supported: "]);
    }
}

#[test]
fn keys_that_act_beside_another_change_the_configuration_there() {
    let conf = "AccountingStorageType=accounting_storage/slurmdbd\nGresTypes=gpu,mps\nPreemptMode=GANG\n\
        NodeName=n[1-2] Gres=gpu:8\nNodeName=m Gres=gpu:1,mps:100\nPartitionName=p Nodes=ALL OverSubscribe=FORCE\n\
        HealthCheckProgram=/check\nHealthCheckInterval=5\nHealthCheckNodeState=IDLE\n\
        ResumeProgram=/up\nSuspendProgram=/down\nSuspendTime=9\n";
    let toml = "waste.end_idle_jobs=true waste.advise_users=true waste.cut_priority=true mig.nodes='n1' \
        mig.profiles='1g.10gb' gang.gpu_partitions='p' gang.suspend_command='a' gang.resume_command='b'";
    let settings = "HealthCheckInterval=6 HealthCheckTimeout=6 HealthCheckNodeState=ALLOC HealthCheckNodeState=ANY \
        HealthCheckNodeState=IDLE,CYCLE HealthCheckNodeState=MIXED HealthCheckNodeState=NONDRAINED_IDLE \
        HealthCheckNodeState=IDLE,START_ONLY chargeback.rates='h100=1' mps.nodes='m' mig.nodes='n2' mig.profiles='3g.40gb' \
        gang.suspend_command='c' gang.resume_command='c' gang.command_timeout=3 waste.idle_percent=3 waste.idle_time='3' \
        waste.end_idle_jobs=false waste.grace_time='3' waste.advise_users=false waste.advice_percent=3 \
        waste.advice_period='3' waste.advice_gpu_hours=3 waste.cut_priority=false waste.cut_percent=3 waste.team_percent=3 \
        waste.team_period='3' waste.team_periods=3 waste.review_interval='3' ResumeProgram=/a \
        SuspendProgram=/a ResumeFailProgram=/a SuspendTime=3 SuspendTimeout=3 ResumeTimeout=3 ResumeRate=3 SuspendRate=3 \
        SuspendExcNodes=n[1-2]:1,m SuspendExcParts=p SuspendExcStates=down SuspendExcStates=drain cloud.prices='m=1' \
        SlurmctldParameters=idle_on_node_suspend";
    let with = |setting: &str| {
        let key = format!("{}=", setting.split('=').next().unwrap());
        let replace = |lines: Vec<&str>, is_its_file: bool| {
            let kept = lines.into_iter().filter(|line| !line.starts_with(&key));
            kept.chain(is_its_file.then_some(setting)).collect::<Vec<_>>().join("\n")
        };
        let site = Site::new(&replace(conf.lines().collect(), !key.contains('.')))
            .with("sluice.toml", replace(toml.split(' ').collect(), key.contains('.')));
        let config = Config::load(&site.source()).unwrap().config;
        (config.health_check, config.gpus, config.waste, config.rates, config.power)
    };
    let plain = with("");
    assert_eq!(Vec::from_iter(settings.split(' ').filter(|setting| with(setting) == plain)), [""; 0]);
}
