//! Listings of made-up records. Times are in seconds.

use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, HistoryEntry, StepRecord};
use sluice_model::agent::Usage;
use sluice_model::ids::{AttemptId, JobId, StepId, Uid};
use sluice_model::job::{ArrayPart, ArrayTasks, JobState};
use sluice_model::spec::JobSpec;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(seconds)
}

/// Job 7, which has waited since 100.
fn pending() -> HistoryEntry {
    let spec = JobSpec { name: "finetune-llama".into(), work_dir: "/work".into(), ..JobSpec::default() };
    let attempt = AttemptRecord {
        attempt: AttemptId { job: JobId(7), number: 0 },
        created: at(100),
        gpu_worth: Vec::new(),
        usage_factor_millionths: None,
        array: None,
        owner: Default::default(),
        spec: Arc::new(spec),
        partition: "training".into(),
        state: JobState::Pending,
        reason: Default::default(),
        priority: 1,
        exit: Default::default(),
        cancelled_by: None,
        failed_node: None,
        system_comment: None,
        time_limit: TimeLimit(90),
        submitted: at(100),
        eligible: Some(at(100)),
        start: None,
        end: None,
        suspended_ms: 0,
        suspended_at: None,
        node_list: String::new(),
        requested: Tres { cpus: 4, memory_mb: 2560, nodes: 1, billing: 4, named: Vec::new() },
        allocated: Tres::default(),
        derived_exit: Default::default(),
        het: None,
        earlier_sizes: Vec::new(),
        association: None,
        qos: None,
    };
    HistoryEntry { cluster: "alpha".into(), attempt, steps: Vec::new(), profiles: Vec::new() }
}

/// It started at 110.
fn started(state: JobState, end: Option<i64>, usage: Option<Usage>) -> HistoryEntry {
    let mut entry = pending();
    let job = &mut entry.attempt;
    (job.state, job.start, job.end, job.node_list) = (state, Some(at(110)), end.map(at), "dgx01".into());
    job.allocated = job.requested.clone();
    ["a100", "h100"].iter().for_each(|kind| job.allocated.add_gpus(Some(kind), 1));
    entry.steps.push(StepRecord {
        attempt: job.attempt,
        created: job.created,
        step: StepId::Batch,
        name: "batch".into(),
        state: if end.is_some() { state } else { JobState::Running },
        exit: job.exit,
        start: at(110),
        end: job.end,
        node_list: job.node_list.clone(),
        tasks: 1,
        allocated: job.allocated.clone(),
        usage,
        cancelled_by: None,
        distribution: None,
        origin: None,
        suspended_before_ms: 0,
        suspended_by_end_ms: None,
        time_limit: None,
    });
    entry
}

/// What sacct prints at 200.
fn listed(line: &str, entry: &HistoryEntry) -> Result<String> {
    let options = SYNTAX.parse(["-S", "uts0"].into_iter().chain(line.split(' '))).unwrap();
    let query = query::read(&options, &query::Context { me: Uid::ROOT, now: at(200), cluster: None })?;
    let tracked_gres = Some(vec!["gres/gpu:h100".into()]);
    let display = Display { tracked_gres, ..display(&options, &query, at(200))? };
    let mut text = Vec::new();
    let mut listing = Listing::new(&mut text, &options, display, &query)?;
    listing.add(entry)?;
    listing.finish()?;
    Ok(String::from_utf8(text)?)
}

fn parsable(line: &str, entry: &HistoryEntry) -> String {
    listed(&format!("-nP {line}"), entry).unwrap().trim_end().replace('\n', " / ")
}

#[test]
fn fields_are_abbreviated_and_sized_as_in_slurm() {
    let text = listed("-o j,JOBN,end%3,stat%-8", &pending()).unwrap();
    assert_eq!(
        text,
        "JobID           JobName End State    \n------------ ---------- --- -------- \n7            finetune-+ Unk PENDING  \n"
    );
    assert!(
        listed("-P -b -o us -o cpu", &pending()).unwrap().starts_with("User|CPUTime|JobID|State|ExitCode\n")
    );
    for (format, count) in [("-l", 54), ("-oall", fields::FIELDS.len())] {
        assert_eq!(parsable(format, &pending()).split('|').count(), count);
    }
    for (format, words) in
        [("name", "Invalid field"), ("%5", "Invalid field"), ("state%x", "width"), ("allocgres", "AllocTRES")]
    {
        assert!(listed(&format!("-o {format}"), &pending()).unwrap_err().to_string().contains(words));
    }
}

#[test]
fn a_job_that_never_started_says_so() {
    let format = "-o State,Start,NodeList,AllocCPUS,NNodes,Timelimit,Planned,TotalCPU";
    let mut entry = pending();
    assert_eq!(
        parsable(format, &entry),
        "PENDING|Unknown|None assigned|0|1|Partition_Limit|00:01:40|00:00:00"
    );
    let job = &mut entry.attempt;
    (job.state, job.cancelled_by, job.end) = (JobState::Cancelled, Some(Uid(5)), Some(at(103)));
    assert_eq!(
        parsable(format, &entry),
        "CANCELLED by 5|None|None assigned|0|1|Partition_Limit|00:00:03|00:00:00"
    );
}

#[test]
fn only_tracked_resources_are_shown() {
    let shown = "cpu=4,gres/gpu:h100=1,gres/gpu=2,mem=2.50G,node=1";
    let entry = started(JobState::Running, None, None);
    assert_eq!(parsable("-o AllocTRES", &entry), format!("billing=4,{shown} / {shown}"));
}

#[test]
fn suspensions_and_the_window_cut_elapsed_time() {
    let format = "-o State,ElapsedRaw,Suspended,CPUTimeRAW";
    let mut entry = started(JobState::Suspended, None, None);
    (entry.attempt.suspended_ms, entry.attempt.suspended_at) = (20_000, Some(at(190)));
    assert_eq!(parsable(format, &entry), "SUSPENDED|60|00:00:30|240 / SUSPENDED|60|00:00:30|240");
    assert_eq!(parsable("-XT -o ElapsedRaw -E uts150", &entry), "30");
    assert_eq!(parsable("-XT -o ElapsedRaw -S uts150", &entry), "30");
    assert_eq!(parsable("-XT -o ElapsedRaw -E uts105", &entry), "0");
}

#[test]
fn a_step_bears_the_suspensions_of_its_own_time() {
    let mut entry = started(JobState::Running, None, None);
    entry.attempt.suspended_ms = 30_000;
    let step = &mut entry.steps[0];
    (step.step, step.suspended_before_ms) = (StepId::Numbered(0), 5000);
    assert_eq!(parsable("-o Suspended", &entry), "00:00:30 / 00:00:25");
    let step = &mut entry.steps[0];
    (step.end, step.suspended_by_end_ms) = (Some(at(150)), Some(15_000));
    assert_eq!(parsable("-o Suspended,ElapsedRaw", &entry), "00:00:30|60 / 00:00:10|30");
}

#[test]
fn what_was_not_measured_is_blank() {
    let format = "-o TotalCPU,MaxRSS,MaxRSSNode,MaxVMSize,MaxDiskWrite,TRESUsageInTot";
    assert_eq!(parsable(format, &started(JobState::Completed, Some(120), None)), "||||| / |||||");
    let usage = Usage {
        user_cpu_us: 2_579_000,
        system_cpu_us: 132_000,
        max_rss_bytes: 67_801_088,
        ..Usage::default()
    };
    assert_eq!(
        parsable(format, &started(JobState::Completed, Some(120), Some(usage))),
        "00:02.711||||| / 00:02.711|66212K|dgx01||0|cpu=00:00:02,fs/disk=0,mem=66212K,pages=0"
    );
}

#[test]
fn arrays_fold_and_steps_stand_alone() {
    let mut waiting = pending();
    let array = |tasks| Some(ArrayPart { array: JobId(5), tasks, throttle: Some(2) });
    waiting.attempt.array = array(ArrayTasks::Folded("3-4".parse().unwrap()));
    assert_eq!(parsable("-o JobID,StdOut,StdErr", &waiting), "5_[3-4%2]|slurm-%A_%a.out|");
    assert_eq!(
        parsable("-o JobID,StdOut --array --expand-patterns", &waiting),
        "5_3|/work/slurm-5_3.out / 5_4|/work/slurm-5_4.out"
    );

    let mut task = started(JobState::Running, None, None);
    task.attempt.array = array(ArrayTasks::One(1));
    let cases = [
        ("-j 7", "5_1 / 5_1.batch"),
        ("-j 5_1", "5_1 / 5_1.batch"),
        ("-j 5_1.batch,5_2", "5_1.batch"),
        ("-X -j 7.batch", "5_1"),
    ];
    for (jobs, lines) in cases {
        assert_eq!(parsable(&format!("-o JobID {jobs}"), &task), lines);
    }
}
