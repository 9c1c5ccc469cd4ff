//! The figures that Prometheus is given, and the day's trend for the console.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts};
use sluice_model::access::Private;
use sluice_model::view::Pulse;
use sluice_rpc::metrics::{Figures, MAX_USERS, OTHER_USERS};

use super::lock;
use crate::engine::now;
use crate::handle::Handle;
use crate::state::{Census, Tally};

const PULSE_INTERVAL: Duration = Duration::from_secs(20);
const PULSES_A_DAY: usize = 24 * 3600 / PULSE_INTERVAL.as_secs() as usize;

pub struct Meters {
    pub waits: Histogram,
    pub scheduling: Histogram,
    pub endings: IntCounterVec,
    pub rule_failures: IntCounter,
    pub sink_fails: IntGauge,
    pulses: Mutex<VecDeque<Pulse>>,
}

impl Default for Meters {
    fn default() -> Self {
        let make = || -> prometheus::Result<Self> {
            let histogram = |name, help, buckets: &[f64]| {
                Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.into()))
            };
            Ok(Self {
                waits: histogram(
                    "sluice_job_wait_seconds",
                    "From when a job was free to start until it did",
                    &[0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 43_200.0, 86_400.0, 259_200.0],
                )?,
                scheduling: histogram(
                    "sluice_scheduling_seconds",
                    "The scheduler's time in one commit",
                    &[0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0],
                )?,
                endings: IntCounterVec::new(
                    Opts::new("sluice_jobs_ended_total", "Jobs that have ended"),
                    &["state"],
                )?,
                rule_failures: IntCounter::new(
                    "sluice_submit_rule_failures_total",
                    "Calls that job_submit.lua broke down in",
                )?,
                sink_fails: IntGauge::new(
                    "sluice_job_completion_failing",
                    "Whether Elasticsearch is refusing finished jobs",
                )?,
                pulses: Mutex::default(),
            })
        };
        let meters = make().expect("the names and buckets are valid");
        // So that the first of each shows as an increase.
        ["COMPLETED", "FAILED", "NODE_FAIL"]
            .into_iter()
            .for_each(|state| drop(meters.endings.with_label_values(&[state])));
        meters
    }
}

impl Handle {
    async fn census(&self) -> Census {
        let snapshot = self.snapshot();
        tokio::task::spawn_blocking(move || snapshot.census(now())).await.unwrap_or_default()
    }

    pub async fn keep_trend(self) {
        loop {
            let pulse = self.census().await.pulse;
            {
                let mut pulses = lock(&self.counters.meters.pulses);
                if pulses.len() >= PULSES_A_DAY {
                    pulses.pop_front();
                }
                pulses.push_back(pulse);
            }
            tokio::time::sleep(PULSE_INTERVAL).await;
        }
    }

    pub async fn trend(&self) -> Vec<Pulse> {
        let latest = self.census().await.pulse;
        lock(&self.counters.meters.pulses).iter().copied().chain([latest]).collect()
    }

    pub async fn figures(&self) -> Figures {
        let (Census { partitions, users, nodes, gpus, idle_gpus, pulse }, mut figures) =
            (self.census().await, Figures::default());
        let is_private = self
            .snapshot()
            .state
            .config
            .private
            .iter()
            .any(|kind| matches!(kind, Private::Jobs | Private::Usage));
        let mut users = Vec::from_iter(users);
        users.sort_by_key(|(_, own)| std::cmp::Reverse((own.held_gpus, own.running, own.pending)));
        users
            .iter_mut()
            .skip(if is_private { 0 } else { MAX_USERS })
            .for_each(|(user, _)| *user = OTHER_USERS.into());
        let partitions = Vec::from_iter(partitions);
        for (prefix, label, tallies) in
            [("sluice", "partition", &partitions), ("sluice_user", "user", &users)]
        {
            let mut add = |name: &str, help, count: fn(&Tally) -> u64| {
                figures.gauges(
                    &format!("{prefix}_{name}"),
                    help,
                    [label],
                    tallies.iter().map(|(key, own)| ([key], count(own) as f64)),
                );
            };
            add("running_jobs", "Jobs that hold nodes", |own| own.running);
            add("pending_jobs", "Jobs that are free to start", |own| own.pending);
            add("blocked_jobs", "Jobs that are held, or wait for a dependency or a time", |own| own.blocked);
            add("held_gpus", "GPUs that jobs hold", |own| own.held_gpus);
            add("pending_gpus", "GPUs that the pending jobs ask for", |own| own.pending_gpus);
        }
        let longest = partitions.iter().map(|(name, own)| ([name], own.longest_wait as f64));
        figures.gauges("sluice_longest_wait_seconds", "Of the pending jobs", ["partition"], longest);
        figures.gauges(
            "sluice_nodes",
            "Nodes",
            ["state"],
            nodes.into_iter().map(|(state, count)| ([state], count as f64)),
        );
        figures.gauges(
            "sluice_gpus",
            "GPUs",
            ["health"],
            gpus.into_iter().map(|(health, count)| ([health.name()], count as f64)),
        );
        figures.gauge(
            "sluice_busy_gpus",
            "The sum of how busy each GPU is, from 0 to 1",
            pulse.busy_percent as f64 / 100.0,
        );
        figures.gauge(
            "sluice_wasting_gpus",
            "GPUs that jobs hold and have left idle for waste.idle_time",
            idle_gpus as f64,
        );
        let undelivered = self.ledger_written.borrow().saturating_sub(*self.ledger_delivered.borrow());
        figures.gauge(
            "sluice_undelivered_commits",
            "Commits whose records dbd does not have yet",
            undelivered as f64,
        );
        let Meters { waits, scheduling, endings, rule_failures, sink_fails, .. } = &self.counters.meters;
        [waits as &dyn Collector, scheduling, endings, rule_failures, sink_fails]
            .into_iter()
            .for_each(|own| figures.add(own));
        figures
    }
}
