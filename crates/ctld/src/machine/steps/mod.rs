//! The steps of srun. Every change to one passes through here, which keeps what is derived from them true.
//!
//! A step waits (`waiting`), is given its share of the job (`creation`), and lasts until each of its nodes
//! has reported its end or has left the job (`ending`).

mod commands;
mod creation;
mod ending;
mod queue;
mod waiting;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sluice_model::agent::StepOfAttempt;
use sluice_model::ids::{AttemptId, JobId, RequestId};
use sluice_model::index_set::IndexSet;
use sluice_model::step::StepLayout;
use sluice_sched::step::Held;

pub(super) use self::queue::WaitingSteps;
use super::Machine;
use super::timers::Timer;
use crate::record::LiveStep;
use crate::state::Step;

#[derive(Default)]
pub(super) struct StepIndexes {
    /// The first part of the step that each request made.
    requests: HashMap<(JobId, RequestId), StepOfAttempt>,
    /// What the steps of each job hold, and how many they are. It stays while the job runs, since it
    /// knows which node's turn is next.
    held: BTreeMap<AttemptId, (Held, u32)>,
    /// The ports that steps have on each node.
    ports: HashMap<String, IndexSet>,
}

impl StepIndexes {
    fn change_ports(&mut self, layout: &StepLayout, change: fn(&IndexSet, &IndexSet) -> IndexSet) {
        for share in layout.shares.iter().filter(|_| !layout.ports.is_empty()) {
            let taken = self.ports.entry(share.share.node.clone()).or_default();
            *taken = change(taken, &layout.ports);
        }
    }
}

impl Machine {
    fn step(&self, id: StepOfAttempt) -> Option<Arc<Step>> {
        self.state.steps.get(&id).cloned()
    }

    fn edit_step(&mut self, id: StepOfAttempt, edit: impl FnOnce(&mut LiveStep)) {
        if let Some(mut live) = self.state.steps.get(&id).map(|step| step.live.clone()) {
            edit(&mut live);
            self.put_step(live);
        }
    }

    fn put_step(&mut self, live: LiveStep) {
        self.changes.live_steps.insert(live.id());
        self.index_step(live);
    }

    /// Makes a record part of the state without noting a change.
    pub(super) fn index_step(&mut self, live: LiveStep) {
        let (id, due) = (live.id(), self.step_due(&live));
        let step = Arc::new(Step { live, due });
        match self.state.steps.insert(id, step.clone()) {
            Some(old) => _ = old.due.map(|due| self.timers.remove(&(due, Timer::Step(id)))),
            None => {
                let (held, count) = self.step_indexes.held.entry(id.attempt).or_default();
                held.add(step.layout.kind, &step.resources, &step.layout.shares);
                *count += 1;
                self.step_indexes.requests.insert((step.lead().attempt.job, step.request), step.lead());
                self.step_indexes.change_ports(&step.layout, IndexSet::union);
            }
        }
        self.timers.extend(due.map(|due| (due, Timer::Step(id))));
    }

    /// Forgets the job's attempts that have neither steps nor the chance of more.
    fn forget_held(&mut self, job: JobId) {
        let running = self.job(job).filter(|job| job.running().is_some()).map(|job| job.attempt());
        let all =
            self.step_indexes.held.range(AttemptId { job, number: 0 }..=AttemptId { job, number: u32::MAX });
        let over = all.filter(|(attempt, (_, steps))| *steps == 0 && Some(**attempt) != running);
        for attempt in over.map(|(attempt, _)| *attempt).collect::<Vec<_>>() {
            self.step_indexes.held.remove(&attempt);
        }
    }

    fn remove_step(&mut self, id: StepOfAttempt) {
        let Some(step) = self.state.steps.remove(&id) else { return };
        self.changes.live_steps.insert(id);
        step.due.inspect(|due| _ = self.timers.remove(&(*due, Timer::Step(id))));
        if let Some((held, count)) = self.step_indexes.held.get_mut(&id.attempt) {
            held.remove(step.layout.kind, &step.resources, &step.layout.shares);
            *count -= 1;
        }
        self.forget_held(id.attempt.job);
        self.step_indexes.requests.remove(&(step.lead().attempt.job, step.request));
        self.step_indexes.change_ports(&step.layout, IndexSet::difference);
        if !step.layout.ports.is_empty() {
            self.waiting_steps.wake_for_ports();
        }
        self.job(id.attempt.job).inspect(|job| self.waiting_steps.wake(job.leader()));
    }
}
