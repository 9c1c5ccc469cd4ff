//! sdiag's text. Exporters match its labels, so those of limits and queues that Sluice lacks stay, with zero.

use sluice_model::diagnostics::{CallCount, Cycles, Diagnostics};
use sluice_model::time::Timestamp;

use crate::format::{date_line, user_name};

pub fn text(counted: &Diagnostics) -> String {
    [overview, scheduling, planning, calls].map(|section| section(counted)).join("\n")
}

fn moment(time: Timestamp) -> String {
    format!("{} ({})", date_line(time), time.seconds())
}

fn overview(counted: &Diagnostics) -> String {
    let (jobs, now) = (&counted.jobs, moment(counted.now));
    format!(
        "\
*******************************************************
sdiag output at {now}
Data since      {}
*******************************************************
Server thread count:  {}
RPC queue enabled:    0
Agent queue size:     {}
Agent count:          0
Agent thread count:   0
DBD Agent queue size: {}

Jobs submitted: {}
Jobs started:   {}
Jobs completed: {}
Jobs canceled:  {}
Jobs failed:    {}

Job states ts:  {now}
Jobs pending:   {}
Jobs running:   {}
",
        moment(counted.since),
        counted.calls_in_progress,
        counted.queued_messages,
        counted.undelivered_commits,
        jobs.submitted,
        jobs.started,
        jobs.completed,
        jobs.cancelled,
        jobs.failed,
        counted.pending_jobs,
        counted.running_jobs,
    )
}

fn scheduling(counted: &Diagnostics) -> String {
    let cycles @ Cycles { count, microseconds, depth, queue_length, cut_short, .. } = counted.scheduling;
    let rate = counted.cycles_per_minute().map(|rate| format!("\tCycles per minute: {rate}\n"));
    format!(
        "\
Main schedule statistics (microseconds):
\tLast cycle:   {}
\tMax cycle:    {}
\tTotal cycles: {count}
\tMean cycle:   {}
\tMean depth cycle:  {}
{}\tLast queue length: {}

Main scheduler exit:
\tEnd of job queue: {}
\tHit default_queue_depth: 0
\tHit sched_max_job_start: {cut_short}
\tBlocked on licenses: 0
\tHit max_rpc_cnt: 0
\tTimeout (max_sched_time): 0
",
        microseconds.last,
        microseconds.most,
        cycles.mean(microseconds),
        cycles.mean(depth),
        rate.unwrap_or_default(),
        queue_length.last,
        count.saturating_sub(cut_short),
    )
}

fn planning(counted: &Diagnostics) -> String {
    let cycles @ Cycles { count, last_at, microseconds, depth, queue_length, cut_short } = counted.planning;
    let (last_depth, mean_depth) = (depth.last, cycles.mean(depth));
    format!(
        "\
Backfilling stats
\tTotal backfilled jobs (since last slurm start): {}
\tTotal backfilled jobs (since last stats cycle start): {}
\tTotal backfilled heterogeneous job components: {}
\tTotal cycles: {count}
\tLast cycle when: {}
\tLast cycle: {}
\tMax cycle:  {}
\tMean cycle: {}
\tLast depth cycle: {last_depth}
\tLast depth cycle (try sched): {last_depth}
\tDepth Mean: {mean_depth}
\tDepth Mean (try depth): {mean_depth}
\tLast queue length: {}
\tQueue length mean: {}
\tLast table size: {last_depth}
\tMean table size: {mean_depth}

Backfill exit
\tEnd of job queue: {}
\tHit bf_max_job_start: 0
\tHit bf_max_job_test: {cut_short}
\tSystem state changed: 0
\tHit table size limit (bf_node_space_size): 0
\tTimeout (bf_max_time): 0
",
        counted.backfilled_since_boot,
        counted.jobs.backfilled,
        counted.jobs.backfilled_components,
        last_at.map_or("N/A".into(), moment),
        microseconds.last,
        microseconds.most,
        cycles.mean(microseconds),
        queue_length.last,
        cycles.mean(queue_length),
        count.saturating_sub(cut_short),
    )
}

fn calls(counted: &Diagnostics) -> String {
    let line = |who: String, calls: CallCount| {
        let (count, mean, total) = (calls.count, calls.mean(), calls.microseconds);
        format!("\t{who} count:{count:<6} ave_time:{mean:<6} total_time:{total}\n")
    };
    let kinds =
        counted.by_kind.iter().map(|kind| line(format!("{:40}({:5})", kind.name, kind.id), kind.calls));
    let users = counted
        .by_user
        .iter()
        .map(|user| line(format!("{:16}({:8})", user_name(user.uid), user.uid.0), user.calls));
    format!(
        "\
Latency for 1000 calls to gettimeofday(): {} microseconds

Remote Procedure Call statistics by message type
{}
Remote Procedure Call statistics by user
{}
Pending RPC statistics
\tNo pending RPCs
",
        counted.clock_microseconds,
        String::from_iter(kinds),
        String::from_iter(users),
    )
}
