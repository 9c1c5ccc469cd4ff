//! Preempted jobs as real processes.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        the_example_checkpoints_and_resumes,
        srun_names_the_preemption_and_blames_no_rank,
        the_sites_signal_reaches_a_handler_and_spares_the_script,
        a_grace_time_outlasts_the_controller,
    ]
}

/// The grace time is longer than any test waits, so only a victim's own exit lets the preemptor start.
fn cluster() -> Cluster {
    let lines = [
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        "send_user_signal=USR1",
        "PartitionName=high Nodes=n1 Priority=10",
        "PartitionName=low Nodes=n1 GraceTime=3000",
    ];
    let setup = Cluster::setup().file("checkpoint.sh", include_str!("../../etc/examples/checkpoint.sh"));
    lines.into_iter().fold(setup, |setup, line| setup.conf(line)).start()
}

fn the_example_checkpoints_and_resumes() {
    let cluster = cluster();
    cluster.submit(&format!("-p low --exclusive -t 60 -o log {}", cluster.etc("checkpoint.sh").display()));
    cluster.await_file("log");
    cluster.run("sbatch -Q --wait -p high --wrap 'test -s checkpoint-1'");
    cluster.await_output("cut -d' ' -f1,3 log", "training step\nsaved\nresuming PREEMPTED\ntraining step");
}

fn the_sites_signal_reaches_a_handler_and_spares_the_script() {
    let cluster = cluster();
    cluster.run(r#"echo 'trap "echo saved; exit" USR1; echo up; while :; do sleep 0.1; done' >train"#);
    cluster.submit("-p low --exclusive --no-requeue -o log --wrap 'bash train; echo the script lives'");
    cluster.await_file("log");
    cluster.run("sbatch -Q --wait -p high --wrap true");
    assert_eq!(cluster.run("cat log"), "up\nsaved\nthe script lives");
    cluster.await_state(1, "PREEMPTED");
}

fn a_grace_time_outlasts_the_controller() {
    let cluster = cluster();
    cluster.submit("-p low --exclusive -o log --wrap 'echo up; until [ -e go ]; do sleep 0.1; done'");
    cluster.await_file("log");
    let preemptor = cluster.submit("-p high --wrap 'sleep 1000'");
    let notice = "squeue -h -j 1 -O PreemptTime,EndTime";
    let before = cluster.run(notice);
    assert!(!before.contains("N/A"), "{before}");
    cluster.crash("ctld");
    assert_eq!(cluster.run(notice), before);
    cluster.run("touch go");
    cluster.await_state(preemptor, "RUNNING");
    cluster.await_state(1, "PENDING");
}

fn srun_names_the_preemption_and_blames_no_rank() {
    let cluster = cluster();
    cluster.submit(
        "-p low --exclusive --no-requeue -o log --wrap 'srun -n1 sh -c \"echo up; exec sleep 1000\"'",
    );
    cluster.await_file("log");
    cluster.refused("srun --immediate -p high true", "Requested nodes are busy");
    assert_eq!(cluster.run("squeue -h -j 1 -O PreemptTime").trim(), "N/A");
    cluster.run("sbatch -Q --wait -p high --wrap true");
    let log = cluster.run("cat log");
    assert!(log.contains("StepId=1.0 is being preempted") && !log.contains("failed first"), "{log}");
}
