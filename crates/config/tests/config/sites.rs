use std::path::Path;

use sluice_config::{Config, Source};

use crate::Site;

#[test]
fn the_samples_load_without_a_warning() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../etc/slurm.conf");
    let loaded = Config::load(&Source { file, ..Source::default() }).unwrap();
    assert_eq!(loaded.warnings, []);
    assert_eq!(loaded.config.nodes[0].hardware.cpus(), 224);
    assert!(loaded.config.agent.confine_with_cgroup && loaded.config.cgroup.constrain_devices);

    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../etc/teams/slurm.conf");
    let teams = Config::load(&Source { file, ..Source::default() }).unwrap();
    assert_eq!((teams.warnings, teams.config.partitions[0].nodes.len()), (vec![], 128));
}

#[test]
fn a_site_with_years_of_settings_loads_with_warnings_only() {
    let gres = "AutoDetect=nvml\nNodeName=dgx-[001-002] Name=gpu Type=a100 File=/dev/nvidia[0-7] Links=\n";
    let cgroup = "CgroupAutomount=yes\nCgroupMountpoint=\"/sys/fs/cgroup\"\nConstrainCores=yes\nTaskAffinity=no\n\
        AllowedRAMSpace=100.00\nMaxKmemPercent=100.00\nAllowedDevicesFile=\"/etc/slurm/allowed.conf\"\n";
    let site = Site::bare(include_str!("long-running-site.conf"))
        .with("gres.conf", gres)
        .with("cgroup.conf", cgroup)
        .with("plugstack.conf", "# containers\nrequired spank_pyxis.so\n");
    let config = site.usable();
    assert_eq!(
        (config.nodes.len(), config.partitions.len(), &*config.controller.endpoint.host),
        (3, 2, "mgmt01")
    );
    assert_eq!(config.node("dgx-001").unwrap().hardware.cpus(), 256);
    let problems = site.problems();
    let subjects: Vec<_> = problems
        .iter()
        .map(|problem| problem.split_once("warning: ").unwrap().1.split(['=', ' ']).next().unwrap())
        .collect();
    let expected = "SPANK BackupController PrologFlags RebootProgram \
        SchedulerParameters Procs";
    assert_eq!(subjects.join(" "), expected, "{problems:#?}");
}
