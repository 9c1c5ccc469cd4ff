//! The promises that must hold whatever goes wrong.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sluice_ctld::machine::Batch;
use sluice_ctld::record::Records;
use sluice_ctld::state::State;
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::job::JobState;
use sluice_noded::task::Task;

use super::node::Process;
use super::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Rule {
    NoJobLost,
    OneJobPerSubmit,
    LaunchedOnce,
    NoGpuShared,
    StoreReadsBack,
    AccountedOnce,
    EverythingEnds,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

/// What has really happened, whatever any daemon remembers.
#[derive(Default)]
pub struct Witness {
    /// As of the last commit.
    stored: Option<State>,
    /// The jobs whose end has been put in the outbox.
    ended: BTreeSet<JobId>,
    jobs_by_name: BTreeMap<String, JobId>,
    /// With the node, but for a script, which must not start twice anywhere.
    started: BTreeSet<(AttemptId, Task, Option<usize>)>,
    pub succeeded: BTreeSet<AttemptId>,
}

impl World {
    pub fn check_committed(&mut self, batch: &Batch) {
        for record in &batch.changes.attempts {
            let job = record.attempt.job;
            if record.end.is_some() {
                self.witness.ended.insert(job);
            }
            let first = record
                .array
                .as_ref()
                .map(|part| part.array)
                .or(record.het.map(|het| het.leader))
                .unwrap_or(job);
            let known = *self.witness.jobs_by_name.entry(record.spec.name.clone()).or_insert(first);
            if known != first {
                self.fail(
                    Rule::OneJobPerSubmit,
                    format!("{} made the jobs {known} and {first}", record.spec.name),
                );
            }
        }
        let (state, mut holders) = (&batch.snapshot.state, BTreeMap::new());
        for job in state.jobs.values() {
            for (node, gpu) in
                job.shares().flat_map(|(_, share)| share.gpus.iter().map(|gpu| (&share.node, gpu)))
            {
                if let Some(other) = holders.insert((node, gpu), job.id) {
                    self.fail(
                        Rule::NoGpuShared,
                        format!("jobs {other} and {} both hold GPU {gpu} of {node}", job.id),
                    );
                }
            }
        }
        self.witness.stored = Some(state.clone());
        self.check_acknowledged();
    }

    pub fn check_acknowledged(&mut self) {
        let is_lost = |job: &&JobId| !self.store.has_job(**job) && !self.witness.ended.contains(job);
        if let Some(job) = self.users.acknowledged.iter().find(is_lost) {
            self.fail(Rule::NoJobLost, format!("job {job} is not in the store, and has not ended"));
        }
    }

    pub fn check_loaded(&mut self, records: &Records) {
        let Some(state) = &self.witness.stored else { return };
        let is_same = records.jobs.iter().eq(state.jobs.values().map(|job| &job.record))
            && records.steps.len() == state.steps.len()
            && state.steps.values().all(|step| records.steps.contains(&step.live));
        if !is_same {
            self.fail(Rule::StoreReadsBack, "its jobs or steps are not those of the last commit".into());
        }
    }

    pub fn check_start(&mut self, node: usize, new: &Process) {
        let (attempt, task, name) = (new.attempt, new.task, self.nodes[node].spec.name.clone());
        if task == Task::BATCH || task.is_linked() {
            self.count(if task == Task::BATCH { "scripts started" } else { "steps started on a node" });
            if !self.witness.started.insert((attempt, task, task.is_linked().then_some(node))) {
                self.fail(Rule::LaunchedOnce, format!("{attempt}.{task} starts again, on {name}"));
            }
        }
        // A job's script and extern step have all its GPUs, and lend them to its other steps.
        let is_rival =
            |other: &&Process| other.attempt != attempt || (other.task.is_linked() && task.is_linked());
        let mut rivals = self.nodes[node].processes.values().filter(is_rival);
        if let Some(other) = rivals.find(|other| !other.gpus.intersection(&new.gpus).is_empty()) {
            let detail = format!(
                "{attempt}.{task} starts on a GPU of {name} that {}.{} uses",
                other.attempt, other.task
            );
            self.fail(Rule::NoGpuShared, detail);
        }
    }

    /// Something that has yet to end, if there is any.
    pub fn unfinished(&self) -> Option<String> {
        let Some(leader) =
            self.controllers.get(&self.store.epoch).filter(|leader| leader.frozen_until < self.now)
        else {
            return Some("no controller leads".into());
        };
        let state = leader.machine.state();
        let job = state.jobs.values().find(|job| job.finished().is_none());
        let busy = self
            .nodes
            .iter()
            .find(|node| !node.spool.is_empty() || !node.processes.is_empty() || !node.is_welcomed());
        let unfit = state.nodes.iter().find(|node| node.record.reason.is_some());
        let others = [
            (!state.steps.is_empty(), "a step has not ended"),
            (self.users.commands.iter().any(|command| !command.is_over), "a command still waits"),
            (self.now <= self.users.busy_until, "a request is on its way"),
            (!self.store.outbox_after(self.books.cursor).is_empty(), "dbd lacks records"),
        ];
        (job.map(|job| format!("job {} is {}, for {:?}", job.id, job.state(), job.gate)))
            .or_else(|| {
                busy.map(|node| format!("{} is away, or holds {:?}", node.spec.name, node.spool.keys()))
            })
            .or_else(|| unfit.map(|node| format!("{} is out of service", node.spec.name)))
            .or_else(|| others.into_iter().find(|other| other.0).map(|other| other.1.into()))
    }

    pub fn check_the_end(&mut self) {
        if let Some(detail) = self.flaw_in_the_books() {
            self.fail(Rule::AccountedOnce, detail);
        }
    }

    fn flaw_in_the_books(&self) -> Option<String> {
        let mut attempts = BTreeMap::new();
        for (key, record) in &self.books.attempts {
            let (attempt, has_script) =
                (record.attempt, record.spec.holder.is_none() && record.het.is_none());
            if attempts.insert(attempt, (key, record)).is_some() || record.end.is_none() {
                return Some(format!("{attempt} is there twice, or has not ended"));
            }
            if has_script && record.state == JobState::Completed && !self.witness.succeeded.contains(&attempt)
            {
                return Some(format!("{attempt} is COMPLETED, and its script never succeeded"));
            }
        }
        for (attempt, task, _) in &self.witness.started {
            let Some((key, _)) = attempts.get(attempt).filter(|(_, record)| record.start.is_some()) else {
                return Some(format!("{attempt} ran, and has no start"));
            };
            if let Task::Step(step) = task
                && !self.books.steps.contains_key(&(**key, *step))
            {
                return Some(format!("{attempt}.{step} ran, and has no record"));
            }
        }
        let open = self.books.steps.values().find(|step| step.end.is_none());
        let unknown =
            self.users.acknowledged.iter().find(|job| !attempts.keys().any(|attempt| attempt.job == **job));
        (open.map(|step| format!("{}.{} has not ended", step.attempt, step.step)))
            .or_else(|| unknown.map(|job| format!("job {job} has no record")))
    }
}
