use std::time::Duration;

use nix::unistd::geteuid;
use sluice_config::{Config, Endpoint, Source};
use sluice_model::ids::Uid;
use sluice_model::spec::LimitKind;

use crate::{Site, shown};

#[test]
fn the_defaults_are_slurms() {
    let config = Site::new("").clean();
    assert!(
        config.scheduling.backfill && config.scheduling.memory_is_consumed && config.priority.multifactor
    );
    assert!(config.agent.track_with_cgroup && config.jobs.requeue_by_default && !config.accounting.enabled);
    assert_eq!(
        config.controller.endpoint,
        Endpoint { host: "head".into(), address: "head".into(), port: 6817 }
    );
    assert_eq!(config.scheduling.backfill_window, Duration::from_secs(86_400));
    assert_eq!((config.agent.kill_wait.as_secs(), config.agent.prolog_timeout), (30, None));
    assert_eq!((config.jobs.max_array_size, config.jobs.max_id.0), (1001, 67_043_328));
    assert_eq!(config.agent.propagated_limits, LimitKind::ALL);
    assert_eq!(config.cgroup.allowed_memory_percent, 100.0);
}

#[test]
fn an_unsupported_key_warns_unless_it_is_off() {
    Site::new(
        "PreemptType=preempt/none\nPreemptMode=off\nSuspendTime=-1\nMpiDefault=none\nPriorityWeightQOS=0",
    )
    .clean();
    let site = Site::new("RebootProgram=/r\nSuspendTime=0\nAuthType=auth/slurm");
    site.expect(&[
        "slurm.conf:1: warning: RebootProgram=/r is not supported",
        "slurm.conf:2: warning: SuspendTime has no effect: power saving needs ResumeProgram",
    ]);
    assert_eq!(shown(&site.usable(), "ResumeRate"), "300 nodes/min");
}

#[test]
fn an_unknown_word_is_an_error_except_where_slurm_passes_over_it() {
    Site::new("SchedulerParameters=bf_windo=5\nPrologFlags=Aloc\nSchedulerType=sched/fast\nbf_window=5").expect(&[
        "slurm.conf:1: warning: SchedulerParameters=bf_windo=5 is unknown and has no effect; did you mean bf_window?",
        "slurm.conf:2: error: PrologFlags=Aloc is unknown; did you mean Alloc?",
        "slurm.conf:3: error: SchedulerType=sched/fast is unknown; expected sched/backfill, sched/builtin",
        "slurm.conf:4: error: unknown key bf_window; it belongs in the value of SchedulerParameters",
    ]);
}

#[test]
fn settings_that_contradict_each_other_are_reported() {
    Site::new("SelectTypeParameters=CR_Core,CR_CPU\nPrologFlags=NoHold,Contain\nFirstJobId=9 MaxJobId=8")
        .with("cgroup.conf", "ConstrainDevices=yes\nConstrainCores=no\nCgroupPlugin=disabled")
        .expect(&[
            "cgroup.conf:1: warning: ConstrainDevices has no effect without TaskPlugin=task/cgroup",
            "cgroup.conf:3: error: CgroupPlugin=disabled needs ProctrackType=proctrack/linuxproc",
            "slurm.conf:1: error: SelectTypeParameters may have only one of CR_Core and CR_CPU",
            "slurm.conf:2: error: PrologFlags=NoHold cannot be combined",
            "slurm.conf:3: error: FirstJobId=9 is above MaxJobId=8",
        ]);
    Site::new("TaskPlugin=cgroup").expect(&["slurm.conf:1: warning: task/cgroup confines nothing"]);
}

#[test]
fn controllers_take_turns_only_on_postgresql() {
    let site = Site::new("SlurmctldHost=first(10.0.0.1)\nSlurmctldPort=7000-7003");
    let warning = "slurm.conf:4: warning: SlurmctldHost=head can stand by only if controller.store";
    let settings = site.expect(&[warning]).usable().controller;
    let hosts: Vec<_> = settings.all().map(Endpoint::parts).collect();
    assert_eq!(hosts, [("first", "10.0.0.1", 7000), ("head", "head", 7000)]);
    assert!(!settings.takes_turns());

    let site = Site::bare(
        "ClusterName=c\nControlMachine=a\nControlAddr=10.0.0.1\nBackupController=b\nBackupAddr=10.0.0.2",
    );
    let toml = |text: &str| std::fs::write(site.0.path().join("sluice.toml"), text).unwrap();
    toml("[controller]\nstore = 'postgres://db/sluice'\nlease = 9");
    let settings = site.clean().controller;
    let hosts: Vec<_> = settings.all().map(Endpoint::parts).collect();
    assert_eq!(hosts, [("a", "10.0.0.1", 6817), ("b", "10.0.0.2", 6817)]);
    assert!(settings.takes_turns() && settings.lease.as_secs() == 9);
    toml("[controller]\nstore = 'postgres://db/sluice'\nlease = 0");
    site.expect(&["sluice.toml:3: error: controller.lease=0"]);
    Site::new("SlurmctldHost=head(10.0.0.1)")
        .expect(&["slurm.conf:3: error: SlurmctldHost=head: head is named"]);
}

#[test]
fn limits_are_propagated_unless_excepted() {
    let limits = |text: &str| Site::new(text).clean().agent.propagated_limits;
    assert_eq!(limits("PropagateResourceLimits=stack,CORE"), [LimitKind::Core, LimitKind::Stack]);
    assert_eq!(limits("PropagateResourceLimits=NONE"), []);
    let most = limits("PropagateResourceLimitsExcept=MEMLOCK");
    assert!(most.len() == LimitKind::ALL.len() - 1 && !most.contains(&LimitKind::LockedMemory));
}

#[test]
fn a_state_folder_takes_everything_that_daemons_write() {
    let site = Site::new("NodeName=n1\nSlurmdLogFile=/var/log/x\nSlurmUser=1234");
    let address = "127.0.0.1:4000".parse().ok();
    let source = Source { state: Some("/s".into()), controller_address: address, ..site.source() };
    let config = Config::load(&source).unwrap().config;
    let agent = config.agent.daemon.for_node(&config.nodes[0]);
    assert_eq!((agent.state_dir, agent.log_file), ("/s/spool/n1".into(), Some("/s/log/noded-n1.log".into())));
    assert_eq!(config.controller.daemon.pid_file, Some("/s/run/ctld.pid".into()));
    assert_eq!((config.accounting.daemon.state_dir, config.keys), ("/s/dbd".into(), "/s/keys".into()));
    assert_eq!(
        config.controller.endpoint,
        Endpoint { host: "head".into(), address: "127.0.0.1".into(), port: 4000 }
    );
    assert!(config.accounting.enabled);
    assert_eq!(config.slurm_user, Uid(if geteuid().is_root() { 1234 } else { geteuid().as_raw() }));
    Site::new("SlurmUser=no-such-user").expect(&["slurm.conf:1: error: ...no such user"]);
}

#[test]
fn a_nodes_paths_take_its_name_and_host() {
    let config = Site::new("NodeName=n1 NodeHostname=box\nSlurmdSpoolDir=/spool/%h/%n%").clean();
    assert_eq!(config.agent.daemon.for_node(&config.nodes[0]).state_dir.to_str(), Some("/spool/box/n1%"));
}

#[test]
fn settings_are_shown_as_scontrol_prints_them() {
    let text = "killwait=2\nselecttypeparameters=cr_core,cr_lln\nTaskPlugin=task/none\nPriorityMaxAge=1-12\n\
        DefMemPerCPU=2G\nDefCpuPerGPU=2\nProlog=/a\nProlog=/b\nPrologFlags=contain\nEnforcePartLimits=yes";
    let config = Site::new(text).clean();
    for (key, value) in [
        ("KillWait", "2 sec"),
        ("SelectTypeParameters", "CR_CORE,CR_LLN"),
        ("TaskPlugin", "(null)"),
        ("PriorityMaxAge", "1-12:00:00"),
        ("DefMemPerCPU", "2048"),
        ("MaxMemPerNode", "UNLIMITED"),
        ("JobDefaults", "DefCpuPerGPU=2"),
        ("Prolog[1]", "/b"),
        ("PrologFlags", "Alloc,Contain"),
        ("EnforcePartLimits", "ANY"),
        ("SlurmUser", "root(0)"),
        ("SlurmctldHost[0]", "head"),
    ] {
        assert_eq!(shown(&config, key), value, "{key}");
    }
}
