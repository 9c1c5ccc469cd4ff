use std::path::PathBuf;
use std::time::Duration;

use sluice_config::{Config, Source};

use crate::Site;

const CLEAN: &str = "ClusterName=test\nSlurmctldHost=head\nSchedulerType=sched/builtin\n\
    NodeName=n[1-2] CPUs=4 \\\n State=DRAIN\nPartitionName=p Nodes=ALL Default=YES\n";

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let read = |bytes: &[u8]| {
        let config = Site::bare(bytes).clean();
        (config.cluster_name, config.scheduling, config.nodes, config.partitions)
    };
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        CLEAN.replace('\n', " \t\n").into_bytes(),
        CLEAN.replace('=', " = ").into_bytes(),
        CLEAN.replace(' ', "\u{a0}").into_bytes(),
        CLEAN.to_lowercase().into_bytes(),
        format!("\u{feff}{}", CLEAN.trim_end()).into_bytes(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16,
    ] {
        assert_eq!(read(&variant), read(CLEAN.as_bytes()), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn every_mistake_in_every_file_is_reported_at_once() {
    Site::new(
        "KilWait=3\nMinJobAge=soon\njust words\nMailDomain=\"open\nNodeName=n1 KillWait=2\nProlog=prolog.sh",
    )
    .with("gres.conf", "\nName=gpu Fiel=/dev/nvidia0")
    .with("cgroup.conf", b"ConstrainCores=maybe\nMinRAMSpace=\xff")
    .with("sluice.toml", "[tls]\nkey = \"k\"\n[gpu]\ndriver_root = 3\n")
    .expect(&[
        "cgroup.conf:1: error: ConstrainCores=maybe: expected YES or NO",
        "cgroup.conf:2: error: this line is not UTF-8 text",
        "gres.conf:2: error: unknown key Fiel; did you mean File?",
        "sluice.toml:2: error: unknown key tls.key; did you mean tls.keys?",
        "sluice.toml:4: error: gpu.driver_root: expected text in quotes",
        "slurm.conf:1: error: unknown key KilWait; did you mean KillWait?",
        "slurm.conf:2: error: MinJobAge=soon: expected a whole number of seconds",
        "slurm.conf:3: error: expected KEY=VALUE, not \"just\"",
        "slurm.conf:4: error: MailDomain: a quote is not closed",
        "slurm.conf:5: error: unknown key KillWait here; it belongs in slurm.conf, on a line of its own",
        "slurm.conf:6: error: Prolog=prolog.sh: expected an absolute path",
    ]);
}

#[test]
fn a_missing_value_does_not_pass_for_the_default() {
    Site::new("MailDomain=")
        .with("cgroup.conf", "ConstrainDevices=")
        .expect(&["cgroup.conf:1: warning: ConstrainDevices has no value, so its default applies"]);
}

#[test]
fn the_name_and_the_controller_are_required() {
    Site::bare("")
        .expect(&["slurm.conf: error: ClusterName is missing", "slurm.conf: error: SlurmctldHost is"]);
}

#[test]
fn what_cannot_be_read_is_one_error() {
    let site = Site::new("");
    for file in [site.0.path().join("missing.conf"), site.0.path().into(), PathBuf::from("/dev/zero")] {
        let problems = Config::load(&Source { file: file.clone(), ..Source::default() }).unwrap_err();
        assert_eq!(problems.0.len(), 1);
        assert!(problems.to_string().starts_with(&format!("{}: error: cannot read", file.display())));
    }
    Site::bare(vec![b'#'; (16 << 20) + 1]).expect(&["slurm.conf: error: ...larger than 16 MiB"]);
}

#[test]
fn includes_take_patterns_and_the_cluster_name() {
    let site =
        Site::bare("ClusterName=Blue\nSlurmctldHost=head\ninclude %c.conf\nInclude conf.d/*\nInclude none/*")
            .with("blue.conf", "KillWait=7")
            .with("conf.d/10-defaults.conf", "NodeName=DEFAULT CPUs=4")
            .with("conf.d/20-nodes.conf", "Include ../racks.conf")
            .with("conf.d/.20-nodes.conf.swp", "\0")
            .with("racks.conf", "NodeName=n1");
    let config = site.clean();
    assert_eq!((config.agent.kill_wait, config.nodes[0].hardware.cpus()), (Duration::from_secs(7), 4));
}

#[test]
fn an_include_that_is_missing_circular_or_too_deep_is_an_error_at_its_line() {
    Site::new("Include missing.conf\nInclude a.conf\nInclude %c.conf")
        .with("a.conf", "\nInclude slurm.conf")
        .expect(&[
            "a.conf:2: error: cannot include slurm.conf: it includes itself",
            "slurm.conf:1: error: cannot include missing.conf: No such file",
            "slurm.conf:3: error: ...needs ClusterName on an earlier line",
        ]);
    let chain = (0..20)
        .fold(Site::new("Include 0"), |site, n| site.with(&n.to_string(), format!("Include {}", n + 1)));
    chain.expect(&["15:1: error: cannot include 16: includes nest more than 16 deep"]);
}

#[test]
fn includes_that_multiply_are_cut_short() {
    let level = |site: Site, n: u32| site.with(&n.to_string(), format!("Include {}\n", n + 1).repeat(10));
    let problems = (0..12).fold(Site::new("Include 0").with("12", ""), level).problems();
    assert!(problems[0].contains("the configuration is larger than 20000 files"), "{problems:?}");
}

#[test]
fn a_file_of_nonsense_gets_a_report_of_bounded_length() {
    let problems = Site::new(&"nonsense\n".repeat(5000)).problems();
    assert_eq!(problems.len(), 1001);
    assert!(problems[1000].ends_with("only the first 1000 errors are listed"));
}

#[test]
fn paths_in_sluice_toml_start_from_its_folder() {
    let site = Site::new("");
    assert_eq!(site.clean().keys, site.0.path().join("sluice-keys"));
    let site =
        site.with("sluice.toml", "tls.keys = '/keys'\n[gpu]\nnvml_library = 'libx.so'\ndriver_root = 'root'");
    let config = site.clean();
    assert_eq!((config.keys, config.agent.nvml_library), ("/keys".into(), Some("libx.so".into())));
    assert_eq!(config.agent.driver_root, site.0.path().join("root"));
}

#[test]
fn a_password_is_never_repeated() {
    for store in [
        "\"postgres://me:hunter2@db/x\"",
        "\"postgres://db/x?password=hunter2\"",
        "\"mysql://me:hunter2@db/x\"",
        "\"postgres://me:hunter2@db/x",
        "postgres://me:hunter2@db/x",
    ] {
        let site = Site::new("JobCompPass=hunter2\nAccountingStoragePass=hunter2")
            .with("sluice.toml", format!("[controller]\nstore = {store}\n"));
        let problems = site.problems().join("\n");
        assert!(problems.starts_with("sluice.toml:2: ") && !problems.contains("hunter2"), "{problems}");
        if let Ok(loaded) = Config::load(&site.source()) {
            assert!(problems.contains("~/.pgpass") && loaded.config.controller.store_url.is_some());
            assert!(loaded.config.shown.iter().all(|setting| !setting.value.contains("hunter2")));
        }
    }
}
