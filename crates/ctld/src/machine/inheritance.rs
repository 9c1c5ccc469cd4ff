//! What a machine that is built anew takes over from the one before it.

use std::sync::Arc;

use jiff::tz::TimeZone;
use sluice_config::Config;
use sluice_model::time::Timestamp;
use sluice_model::usage::UsageRecord;
use sluice_sched::RunTimes;

use super::Machine;
use crate::record::JobRecord;
use crate::state::{Array, Node, State};

#[derive(Clone)]
pub struct Inheritance {
    pub state: State,
    pub usage: Vec<UsageRecord>,
    run_times: RunTimes,
    zone: TimeZone,
    now: Timestamp,
}

impl Machine {
    pub(super) fn inheritance(&mut self) -> Inheritance {
        Inheritance {
            state: self.state.clone(),
            usage: self.scheduler.usage_records(self.now),
            run_times: self.run_times.clone(),
            zone: self.reserved.zone.clone(),
            now: self.now,
        }
    }
}

impl Inheritance {
    /// A machine that has yet to take in jobs and usage.
    pub(super) fn heir(&self, config: Arc<Config>) -> Machine {
        let old = &self.state;
        let known = old.nodes.iter().map(|node| (node.spec.name.clone(), Node::clone(node)));
        let mut heir = Machine::without_jobs(config, old.header.clone(), known.collect(), self.now);
        let emptied = |array: &Array| Array { record: array.record.clone(), ..Array::default() };
        heir.state.arrays = old.arrays.iter().map(|(id, array)| (*id, emptied(array))).collect();
        heir.state.accounts = old.accounts.clone();
        heir.state.waste = old.waste.clone();
        heir.state.reservations = old.reservations.clone();
        heir.run_times = self.run_times.clone();
        heir.reserved.zone = self.zone.clone();
        heir
    }

    /// The same machine again, but with only these jobs and no steps.
    pub(super) fn copy_with(&self, jobs: impl Iterator<Item = JobRecord>) -> Machine {
        let mut copy = self.heir(self.state.config.clone());
        copy.take_in(jobs, Vec::new(), self.usage.clone(), Vec::new());
        copy
    }
}
