//! Counts of the whole cluster at one moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sluice_model::access::{Caller, Witness};
use sluice_model::gpu::{GpuHealth, GpuQuery};
use sluice_model::ids::{Gid, Uid};
use sluice_model::time::Timestamp;
use sluice_model::tres::GPU;
use sluice_model::view::Pulse;

use super::{Job, Node, Snapshot};

#[derive(Debug, Default)]
pub struct Tally {
    pub running: u64,
    pub pending: u64,
    pub blocked: u64,
    pub held_gpus: u64,
    pub pending_gpus: u64,
    /// In seconds.
    pub longest_wait: u64,
}

#[derive(Debug, Default)]
pub struct Census {
    /// A job that waits in several counts in the first.
    pub partitions: HashMap<String, Tally>,
    pub users: HashMap<String, Tally>,
    pub nodes: BTreeMap<&'static str, u64>,
    pub gpus: BTreeMap<GpuHealth, u64>,
    pub idle_gpus: u64,
    pub pulse: Pulse,
}

impl Tally {
    fn add(&mut self, job: &Job, now: Timestamp) {
        let tasks = u64::from(job.task_count());
        match job.running() {
            Some(run) => {
                (self.running, self.held_gpus) = (self.running + 1, self.held_gpus + run.allocated.get(GPU))
            }
            None if job.gate.is_some() => self.blocked += tasks,
            None => {
                self.pending += tasks;
                self.pending_gpus =
                    self.pending_gpus.saturating_add(job.size.tres.get(GPU).saturating_mul(tasks));
                self.longest_wait = self.longest_wait.max(now.since(job.eligible.unwrap_or(now)).as_secs());
            }
        }
    }
}

const NODE_STATES: [&str; 5] = ["off", "down", "drained", "busy", "idle"];

fn state_of(node: &Node) -> &'static str {
    let record = &node.record;
    let facts = [
        !record.power.is_on(),
        record.down.is_some() || node.is_silent,
        record.drain || record.fail,
        !node.jobs.is_empty(),
        true,
    ];
    NODE_STATES[facts.into_iter().position(|is_so| is_so).unwrap_or_default()]
}

impl Snapshot {
    pub fn census(self: Arc<Self>, now: Timestamp) -> Census {
        let state = &self.state;
        let mut partitions: HashMap<_, _> =
            state.partitions.iter().map(|own| (own.name.as_str(), Tally::default())).collect();
        let mut users = HashMap::<&str, Tally>::new();
        for job in state.jobs.values().filter(|job| job.ending.is_none()) {
            partitions.entry(job.partitions().first().map_or("", String::as_str)).or_default().add(job, now);
            users.entry(&job.owner.user).or_default().add(job, now);
        }
        let owned =
            |tallies: HashMap<&str, Tally>| tallies.into_iter().map(|(key, own)| (key.into(), own)).collect();
        let mut census = Census { partitions: owned(partitions), users: owned(users), ..Census::default() };
        census.nodes.extend(NODE_STATES.map(|state| (state, 0)));
        census.gpus.extend(GpuHealth::ALL.iter().map(|health| (*health, 0)));
        state.nodes.iter().for_each(|node| *census.nodes.entry(state_of(node)).or_default() += 1);
        let sum = |count: fn(&Tally) -> u64| census.partitions.values().map(count).sum();
        let mut pulse = Pulse {
            at: now,
            running_jobs: sum(|own| own.running),
            pending_jobs: sum(|own| own.pending + own.blocked),
            ..Pulse::default()
        };
        let (root, idle_time) =
            (Caller::new(Uid::ROOT, Gid(0), Witness::Trusted), state.config.waste.idle.longer_than);
        for gpu in self
            .clone()
            .gpu_pages(root, &GpuQuery::default(), now)
            .into_iter()
            .flatten()
            .flat_map(|page| page.gpus)
        {
            let reading = gpu.reading.unwrap_or_default();
            *census.gpus.entry(gpu.health).or_default() += 1;
            census.idle_gpus += u64::from(gpu.is_held && reading.idle_seconds >= idle_time.as_secs());
            (pulse.gpus, pulse.held_gpus) = (pulse.gpus + 1, pulse.held_gpus + u64::from(gpu.is_held));
            pulse.busy_percent += u64::from(reading.percent.unwrap_or_default());
        }
        Census { pulse, ..census }
    }
}
