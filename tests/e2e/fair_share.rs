//! Usage in the controller's real store.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![usage_and_its_reset_survive_a_crash]
}

fn usage_and_its_reset_survive_a_crash() {
    let cluster = Cluster::setup().conf("PriorityDecayHalfLife=0").start();
    cluster.run("sacctmgr -i add qos dear UsageFactor=100000 && sacctmgr -i add account lab");
    cluster.run("sacctmgr -i add user $(id -un) account=lab qos=dear");
    cluster.run("sbatch --wait -A lab -q dear --wrap 'sleep 0.1'");
    let usage = "sshare -nP -A lab -o RawUsage | xargs";
    let before = cluster.run(usage);
    assert!(before.split_whitespace().map(|raw| raw.parse::<u64>().unwrap()).min() > Some(0), "{before}");
    cluster.crash("ctld");
    assert_eq!(cluster.run(usage), before);
    cluster.run("sacctmgr -i modify account lab set RawUsage=0");
    cluster.crash("ctld");
    assert_eq!(cluster.run(usage).trim(), "0 0");
}
