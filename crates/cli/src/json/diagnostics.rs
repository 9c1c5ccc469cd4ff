//! The controller's counters, and whether it answers.

use std::time::Duration;

use serde::Serialize;
use sluice_model::diagnostics::{Cycles, Diagnostics};

use super::Document;
use super::value::{List, NO_ITEMS, Number, Text, merged};
use crate::format::user_name;

pub struct Ping {
    pub host: String,
    pub latency: Duration,
    /// Why the controller did not answer.
    pub failure: Option<String>,
}

/// The first is the primary.
pub fn pings(pings: &[Ping]) -> Document<impl Serialize> {
    let entry = |(index, ping): (usize, &Ping)| {
        object! {
            hostname: ping.host.clone(),
            responding: ping.failure.is_none(),
            latency: ping.latency.as_micros() as u64,
            primary: index == 0,
            status: ping.failure.clone().unwrap_or_else(|| "No error".into()),
        }
    };
    Document::new(object! { pings: Vec::from_iter(pings.iter().enumerate().map(entry)) })
}

pub fn diagnostics(counted: &Diagnostics) -> Document<impl Serialize> {
    let cycles = merged(scheduling(counted), planning(counted));
    Document::new(object! { statistics: merged(merged(overview(counted), cycles), calls(counted)) })
}

fn overview(counted: &Diagnostics) -> impl Serialize {
    object! {
        req_time: Number::time(Some(counted.now)),
        req_time_start: Number::time(Some(counted.since)),
        server_thread_count: counted.calls_in_progress,
        agent_queue_size: counted.queued_messages,
        agent_count: 0,
        agent_thread_count: 0,
        dbd_agent_queue_size: counted.undelivered_commits,
        gettimeofday_latency: counted.clock_microseconds,
        jobs_submitted: counted.jobs.submitted,
        jobs_started: counted.jobs.started,
        jobs_completed: counted.jobs.completed,
        jobs_canceled: counted.jobs.cancelled,
        jobs_failed: counted.jobs.failed,
        jobs_pending: counted.pending_jobs,
        jobs_running: counted.running_jobs,
        job_states_ts: Number::time(Some(counted.now)),
    }
}

fn scheduling(counted: &Diagnostics) -> impl Serialize {
    let cycles @ Cycles { count, microseconds, depth, queue_length, cut_short, .. } = counted.scheduling;
    object! {
        schedule_cycle_max: microseconds.most,
        schedule_cycle_last: microseconds.last,
        schedule_cycle_sum: microseconds.total,
        schedule_cycle_total: count,
        schedule_cycle_mean: cycles.mean(microseconds),
        schedule_cycle_mean_depth: cycles.mean(depth),
        schedule_cycle_per_minute: counted.cycles_per_minute().unwrap_or(0),
        schedule_cycle_depth: depth.total,
        schedule_exit: object! {
            end_job_queue: count.saturating_sub(cut_short),
            default_queue_depth: 0,
            max_job_start: cut_short,
            max_rpc_cnt: 0,
            max_sched_time: 0,
            licenses: 0,
        },
        schedule_queue_length: queue_length.last,
    }
}

fn planning(counted: &Diagnostics) -> impl Serialize {
    let cycles @ Cycles { count, last_at, microseconds, depth, queue_length, cut_short } = counted.planning;
    object! {
        bf_backfilled_jobs: counted.backfilled_since_boot,
        bf_last_backfilled_jobs: counted.jobs.backfilled,
        bf_backfilled_het_jobs: counted.jobs.backfilled_components,
        bf_cycle_counter: count,
        bf_cycle_mean: cycles.mean(microseconds),
        bf_depth_mean: cycles.mean(depth),
        bf_depth_mean_try: cycles.mean(depth),
        bf_cycle_sum: microseconds.total,
        bf_cycle_last: microseconds.last,
        bf_cycle_max: microseconds.most,
        bf_exit: object! {
            end_job_queue: count.saturating_sub(cut_short),
            bf_max_job_start: 0,
            bf_max_job_test: cut_short,
            bf_max_time: 0,
            bf_node_space_size: 0,
            state_changed: 0,
        },
        bf_last_depth: depth.last,
        bf_last_depth_try: depth.last,
        bf_depth_sum: depth.total,
        bf_depth_try_sum: depth.total,
        bf_queue_len: queue_length.last,
        bf_queue_len_mean: cycles.mean(queue_length),
        bf_queue_len_sum: queue_length.total,
        bf_table_size: depth.last,
        bf_table_size_sum: depth.total,
        bf_table_size_mean: cycles.mean(depth),
        bf_when_last_cycle: Number::time(last_at),
        bf_active: false,
    }
}

fn calls(counted: &Diagnostics) -> impl Serialize {
    object! {
        rpcs_by_message_type: List(counted.by_kind.iter().map(|kind| object! {
            type_id: kind.id,
            message_type: &kind.name,
            count: kind.calls.count,
            queued: 0,
            dropped: 0,
            cycle_last: 0,
            cycle_max: 0,
            total_time: kind.calls.microseconds,
            average_time: Number::of(kind.calls.mean()),
        })),
        rpcs_by_user: List(counted.by_user.iter().map(|user| object! {
            user_id: user.uid.0,
            user: Text(user_name(user.uid)),
            count: user.calls.count,
            total_time: user.calls.microseconds,
            average_time: Number::of(user.calls.mean()),
        })),
        pending_rpcs: NO_ITEMS,
        pending_rpcs_by_hostlist: NO_ITEMS,
    }
}
