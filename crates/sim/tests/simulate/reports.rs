use serde_json::json;

use crate::rig::{FOUR_NODES, Rig, TWO_GPU_NODES, number, swf};

/// The third job fits beside the first, and ends before the second can start.
fn three_jobs() -> String {
    swf(&[[0, 600, 3, 600, 1], [0, 300, 4, 300, 2], [60, 5, 1, 60, 2]])
}

fn fifo() -> String {
    format!("SchedulerType=sched/builtin\nSlurmUser=nobody-here\n{FOUR_NODES}")
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    let figures = Rig::new(&fifo(), three_jobs()).json("");
    let expected = [
        ("jobs", 3.0),
        ("mean_wait_s", (0.0 + 600.0 + 840.0) / 3.0),
        ("median_wait_s", 600.0),
        ("p95_wait_s", 840.0),
        ("max_wait_s", 840.0),
        ("mean_bounded_slowdown", (1.0 + 3.0 + 84.5) / 3.0),
        ("makespan_s", 905.0),
        ("utilisation", 3005.0 / (4.0 * 905.0)),
    ];
    for (key, value) in expected {
        assert!((number(&figures[key]) - value).abs() < 1e-9, "{key}: {figures:#}");
    }
    assert_eq!(figures["accounts"][0]["account"], "1");
    assert!((number(&figures["accounts"][0]["share"]) - 1800.0 / 3005.0).abs() < 1e-9);
    let band = &figures["by_size"][1];
    assert_eq!(
        [&band["min"], &band["max"], &band["mean_wait_and_larger_s"]],
        [&json!(2), &json!(3), &json!(300.0)]
    );
}

#[test]
fn gpus_are_what_counts_once_a_job_has_one() {
    let figures = Rig::new(TWO_GPU_NODES, "submit,run,gpus,cpus\n0,3600,4,2\n").json("");
    let read = ["utilisation", "gpu_utilisation", "cpu_utilisation"].map(|key| number(&figures[key]));
    assert_eq!(read, [0.25, 0.25, 0.0625]);
    assert_eq!(figures["accounts"][0]["gpu_hours"], 4.0);
}

#[test]
fn two_configurations_are_compared_and_drawn() {
    let rig = Rig::new(&fifo(), three_jobs());
    rig.write("a&b/slurm.conf", FOUR_NODES);
    let runs = &rig.json("--config @a&b")["runs"];
    assert_eq!([number(&runs[0]["mean_wait_s"]), number(&runs[1]["mean_wait_s"])], [480.0, 200.0]);
    let text = rig.run("--config @a&b --chart @chart.svg").unwrap();
    let row = text.lines().find(|line| line.starts_with("Mean wait")).unwrap();
    assert_eq!(row.split_whitespace().collect::<Vec<_>>().join(" "), "Mean wait 480 s 200 s -58.3%");
    assert!(text.starts_with("A: @slurm.conf\nB: @a&b\n"), "{text}");
    let chart = rig.read("chart.svg");
    assert!(chart.starts_with("<svg") && chart.contains("Jobs waiting") && chart.contains("a&amp;b"));
}

#[test]
fn jobs_that_cannot_run_are_counted_and_named_and_hold_up_no_other() {
    let config = "SchedulerType=sched/builtin\nPriorityWeightAge=10\nNodeName=n[1-4] CPUs=1\n\
                  PartitionName=main Nodes=ALL MaxTime=10\n";
    let jobs = [[0, 9, 5, 60, 1], [0, 9, 1, 6000, 1], [0, -1, 1, 60, 1], [0, 9, -1, 60, 1], [1, 0, 4, 60, 1]];
    let figures = Rig::new(config, swf(&jobs)).json("");
    assert_eq!(["jobs", "jobs_skipped", "max_wait_s"].map(|key| number(&figures[key])), [1.0, 4.0, 0.0]);
    let cause = |job: &str| {
        let groups = figures["skipped"].as_array().unwrap();
        groups.iter().find(|group| group["jobs"] == json!([job])).unwrap()["cause"].as_str().unwrap()
    };
    assert!(cause("1").ends_with("there are 4 CPUs, and the job asks for 5"), "{}", cause("1"));
    assert!(cause("2").starts_with("never ran: ") && cause("2").contains("00:10:00"), "{}", cause("2"));
    assert_eq!(
        [cause("3"), cause("4")],
        ["the trace gives no run time", "the trace gives no nodes, CPUs or GPUs"]
    );
}

#[test]
fn it_is_an_error_if_no_job_runs() {
    let error = Rig::new(FOUR_NODES, "submit,run,gpus\n0,1,1\n").run("").unwrap_err();
    assert!(
        error.starts_with("no job of the trace ran to its end on @slurm.conf:\n  1 job (line 2): "),
        "{error}"
    );
}

#[test]
fn no_input_is_overwritten() {
    let rig = Rig::new(FOUR_NODES, three_jobs());
    assert_eq!(rig.run("--jobs @trace").unwrap_err(), "will not write @trace, which is an input");
    assert_eq!(rig.run("--jobs @no/jobs").unwrap_err(), "cannot write @no/jobs: its folder does not exist");
    assert_eq!(rig.read("trace"), three_jobs());
}

#[test]
fn a_replay_gives_the_same_every_time() {
    let job = |n: i64| [n * 40, 1 + n * 7919 % 900, 1 + n * 31 % 4, 900, n % 5];
    let config = format!("PriorityWeightFairshare=1000\nPriorityWeightAge=100\n{FOUR_NODES}");
    let rig = Rig::new(&config, swf(&(0..150).map(job).collect::<Vec<_>>()));
    assert_eq!(rig.jobs("", "start node_list"), rig.jobs("", "start node_list"));
}
