//! Learned run times, through the whole controller.

use crate::rig::{FOUR_NODES, Rig, swf};

const HOUR: i64 = 3600;

fn learning(slurm_conf: &str, jobs: &[[i64; 5]]) -> Rig {
    let rig = Rig::new(slurm_conf, swf(jobs));
    rig.write("sluice.toml", "[scheduler]\nrun_times = \"learned\"\n");
    rig
}

#[test]
fn a_user_whose_jobs_end_early_goes_first_among_equals() {
    // The last two ask the same, behind a job that has the whole cluster.
    let jobs = [[0, 60, 1, HOUR, 1], [100, 900, 4, 900, 3], [200, 600, 4, HOUR, 2], [300, 60, 4, HOUR, 1]];
    assert_eq!(Rig::new(FOUR_NODES, swf(&jobs)).jobs("", "start")[2..], ["1000", "1600"]);
    for kind in ["basic", "multifactor"] {
        let config = format!("PriorityType=priority/{kind}\n{FOUR_NODES}");
        assert_eq!(learning(&config, &jobs).jobs("", "start")[2..], ["1060", "1000"], "{kind}");
    }
}

#[test]
fn a_job_backfills_by_its_expected_run_and_is_never_ended_for_outlasting_it() {
    // The fourth is expected to take ten minutes, and the third, which is ahead, is planned for a day on.
    let day = 24 * HOUR;
    let jobs =
        [[0, 600, 1, 2 * day, 1], [0, day, 3, day, 2], [1000, 60, 4, 60, 3], [2000, 2 * day, 1, 2 * day, 1]];
    assert_eq!(Rig::new(FOUR_NODES, swf(&jobs)).jobs("", "start")[3], (day + 60).to_string());
    assert_eq!(learning(FOUR_NODES, &jobs).jobs("", "start run state")[3], "2000 172800 COMPLETED");
}

/// A stream of narrow jobs, each expected to be short, keeps the cluster from ever draining by itself.
#[test]
fn a_wide_job_starts_within_its_bound_whatever_keeps_coming() {
    const LIMIT: i64 = 30 * HOUR;
    // Each user teaches the scheduler that they are quick, and then runs to a limit beyond `bf_window`.
    let pairs =
        (0..60).flat_map(|n| [[n * 4 * HOUR, 10, 1, LIMIT, n], [n * 4 * HOUR + 60, LIMIT, 1, LIMIT, n]]);
    let wide = [HOUR, 100 * HOUR, 8, 100 * HOUR, 999];
    let jobs: Vec<_> = [wide].into_iter().chain(pairs).collect();
    let config = "NodeName=n[1-8] CPUs=1\nPartitionName=main Nodes=ALL\n";
    let rows = learning(config, &jobs).jobs("", "job wait");
    let wait: i64 = rows.iter().find_map(|row| row.strip_prefix("1 ")).unwrap().parse().unwrap();
    // The longest deferral, and then the limit of the last job to get in ahead.
    assert!((LIMIT..=48 * HOUR + LIMIT).contains(&wait), "it waited {wait} s");
}
