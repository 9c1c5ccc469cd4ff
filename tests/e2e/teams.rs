//! The example site in etc/teams.

use sluice_tests::{Cluster, Shell, Test, open_folder, program};

const SITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../etc/teams");

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        the_whole_site_keeps_its_tiers,
        a_replayed_job_keeps_its_cpus_beside_the_sites_default,
        its_policy_lets_a_real_job_checkpoint,
        a_partition_whose_qos_is_gone_is_named
    ]
}

/// All 128 nodes, in the simulator: `gpu-low` fills them, and then each higher tier asks for too much.
fn the_whole_site_keeps_its_tiers() {
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), &program(""));
    let mut trace = String::from("submit,run,limit,nodes,gpus,user,account,qos\n");
    for (submit, count, terms) in
        [(0, 8, "g,guests,gpu-low"), (60, 5, "p,production,gpu-prod"), (60, 3, "v,vision,gpu-research")]
    {
        trace += &format!("{submit},3000,3600,16,128,{terms}\n").repeat(count);
    }
    std::fs::write(shell.path("trace.csv"), trace).unwrap();
    shell.run(&format!(
        "sluice simulate --config {SITE}/slurm.conf --accounts {SITE}/accounts.cfg --jobs jobs.csv trace.csv"
    ));
    let jobs = std::fs::read_to_string(shell.path("jobs.csv")).unwrap();
    let rows: Vec<Vec<&str>> = jobs.lines().map(|line| line.split(',').collect()).collect();
    let column =
        |name| rows[0].iter().position(|heading| *heading == name).unwrap_or_else(|| panic!("{jobs}"));
    let waits = |user| {
        let own = rows.iter().filter(|row| row[column("user")] == user);
        let mut waits: Vec<_> = own.map(|row| row[column("wait")].parse::<f64>().unwrap() as u32).collect();
        waits.sort_unstable();
        waits
    };
    // Each waits out the grace time, but for the one that its tier's GPUs do not cover.
    for (user, within_quota) in [("p", 4), ("v", 2)] {
        let waits = waits(user);
        assert!(
            waits[..within_quota].iter().all(|wait| *wait == 30) && waits[within_quota] >= 3000,
            "{jobs}"
        );
    }
}

fn a_replayed_job_keeps_its_cpus_beside_the_sites_default() {
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), &program(""));
    std::fs::write(shell.path("trace.csv"), "submit,run,limit,nodes,cpus,gpus\n0,60,120,1,16,8\n").unwrap();
    shell.run(&format!("sluice simulate --config {SITE}/slurm.conf --jobs jobs.csv trace.csv"));
    let jobs = std::fs::read_to_string(shell.path("jobs.csv")).unwrap();
    let (headings, row) = jobs.trim().split_once('\n').unwrap();
    assert!(headings.split(',').zip(row.split(',')).any(|cell| cell == ("cpus", "16")), "{jobs}");
}

/// The site's policy and accounts, on two pretend nodes.
fn its_policy_lets_a_real_job_checkpoint() {
    let file = std::fs::read_to_string(format!("{SITE}/slurm.conf")).unwrap();
    let keys = ["ClusterName", "AccountingStorageEnforce", "Priority", "Preempt", "send_user_signal"];
    let policy = file.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
    let cluster = policy.fold(Cluster::setup(), |setup, line| setup.conf(line)).start();
    cluster.run(&format!(
        "sacctmgr -i load {SITE}/accounts.cfg && sacctmgr -i add user $(id -un) account=production"
    ));
    assert_eq!(
        cluster.run("sacctmgr -nP show qos gpu-low,gpu-prod,gpu-research format=Name,Priority,GrpTRES,MaxWall,MaxJobsPU,UsageFactor | sort"),
        "gpu-low|100|gres/gpu=1024|04:00:00|100|0.300000\n\
         gpu-prod|1000|gres/gpu=512|7-00:00:00|10|1.000000\n\
         gpu-research|500|gres/gpu=256|1-00:00:00|20|1.000000"
    );
    cluster
        .refused("sbatch -A production -q gpu-low -t 5:00:00 --wrap true", "QOSMaxWallDurationPerJobLimit");
    cluster.refused("sbatch -A production -q gpu-research --wrap true", "Invalid qos");
    cluster.run("sacctmgr -i modify account production set GrpTRES=gres/gpu:h100=8");
    let beyond_quota = cluster.submit("-A production -N2 --gres=gpu:8 --wrap true");
    assert_eq!(
        cluster.run(&format!("squeue -h -j {beyond_quota} -o %r; scancel {beyond_quota}")),
        "AssocGrpGRES"
    );
    // Whole nodes count with all their GPUs, so the quota would hold the next job too.
    cluster.run("sacctmgr -i modify account production set GrpTRES=gres/gpu:h100=-1");
    let train =
        r#"'trap "echo saved; exit" USR1; echo run ${SLURM_RESTART_COUNT:-0}; while :; do sleep 0.1; done'"#;
    cluster.submit(&format!(
        "-A production -q gpu-low -N2 --exclusive -o log --open-mode=append --wrap {train}"
    ));
    cluster.await_output("cat log", "run 0");
    cluster.run("sbatch -Q --wait -A production --gres=gpu:8 --wrap 'grep -q saved log'");
    cluster.await_output("grep -E '^(run|saved)' log", "run 0\nsaved\nrun 1");
}

fn a_partition_whose_qos_is_gone_is_named() {
    let cluster = Cluster::setup().conf("PartitionName=dev Nodes=n1 QOS=small").start();
    cluster.run("sacctmgr -i add qos small");
    assert_eq!(cluster.run("scontrol reconfigure 2>&1 | grep -c QOS=small || true"), "0");
    cluster.run("sacctmgr -i delete qos small");
    cluster.run("scontrol reconfigure 2>&1 | grep 'partition dev has QOS=small, which does not exist'");
}
