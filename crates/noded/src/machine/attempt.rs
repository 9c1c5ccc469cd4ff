//! What the agent knows of one attempt, and what follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_model::agent::{BatchLaunch, Grant, PrologEnded, Released, Report, StepEnded, TerminationCause};
use sluice_model::ids::AttemptId;

use crate::spool::Spent;
use crate::task::{Task, TaskEnd};

/// The reason that Slurm drains a node with, which sites' health checks match.
const UNKILLABLE: &str = "Kill task failed";

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Running,
    Ended(TaskEnd),
}

/// The part of an attempt that outlives the agent, in the spool.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    /// `None` if the attempt was terminated before it was granted, or the spool has lost the grant.
    pub grant: Option<Arc<Grant>>,
    pub terminating: Option<TerminationCause>,
    /// A task that is absent has not started, unless it is spent.
    pub tasks: BTreeMap<Task, Progress>,
    /// The steps of srun that are over, and of which there is no more to tell.
    pub spent: Spent,
}

impl History {
    pub fn end_of(&self, task: Task) -> Option<&TaskEnd> {
        match self.tasks.get(&task)? {
            Progress::Running => None,
            Progress::Ended(end) => Some(end),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = Task> {
        self.tasks.iter().filter(|(_, progress)| **progress == Progress::Running).map(|(task, _)| *task)
    }

    /// A task that left processes behind, which may hold any of the job's GPUs.
    pub fn unkillable(&self) -> Option<Task> {
        self.tasks.keys().copied().find(|task| self.is_unkillable(*task))
    }

    pub fn is_unkillable(&self, task: Task) -> bool {
        self.end_of(task).is_some_and(|end| end.unkillable)
    }

    /// Broadcasts too.
    pub fn running_steps(&self) -> impl Iterator<Item = Task> {
        self.running().filter(|task| !task.is_hook())
    }
}

#[derive(Debug, Default)]
pub(super) struct Attempt {
    pub history: History,
    /// Kept only until the script starts.
    pub launch: Option<Box<BatchLaunch>>,
    /// The number of the latest broadcast that this agent started.
    pub last_broadcast: u32,
    pub suspended: bool,
    pub released: bool,
    /// The controller wants to hear no more of it, so it is dropped once released.
    pub disowned: bool,
}

impl Attempt {
    /// The task that should start now, if nothing outside the attempt holds it back.
    pub fn next_task(&self, contain: bool) -> Option<Task> {
        let history = &self.history;
        let grant = history.grant.as_ref().filter(|_| !self.released)?;
        let unstarted = |task| !history.tasks.contains_key(&task);
        if history.terminating.is_some() {
            return (history.running().next().is_none() && unstarted(Task::Epilog)).then_some(Task::Epilog);
        }
        match history.tasks.get(&Task::Prolog) {
            None if grant.run_prolog => return Some(Task::Prolog),
            None => {}
            Some(Progress::Ended(end)) if end.succeeded() => {}
            Some(_) => return None,
        }
        if contain && unstarted(Task::EXTERN) {
            return Some(Task::EXTERN);
        }
        (self.launch.is_some() && unstarted(Task::BATCH)).then_some(Task::BATCH)
    }

    /// An earlier agent's may still be running.
    pub fn next_broadcast(&mut self) -> Task {
        loop {
            self.last_broadcast = self.last_broadcast.wrapping_add(1);
            if !self.history.tasks.contains_key(&Task::Broadcast(self.last_broadcast)) {
                return Task::Broadcast(self.last_broadcast);
            }
        }
    }

    pub fn is_over(&self) -> bool {
        let history = &self.history;
        history.terminating.is_some()
            && history.running().next().is_none()
            && (history.grant.is_none() || history.end_of(Task::Epilog).is_some())
    }

    pub fn task_reports(&self, attempt: AttemptId, task: Task) -> Vec<Report> {
        let Some(end) = self.history.end_of(task) else { return Vec::new() };
        let drain = end.unkillable.then(|| Report::Drain(UNKILLABLE.into()));
        let ended = match task {
            Task::Prolog => Some(Report::PrologEnded(PrologEnded { attempt, succeeded: end.succeeded() })),
            Task::Step(step) => {
                let TaskEnd { outcome, at: ended, usage, .. } = end.clone();
                let usage = usage.map(|usage| *usage);
                Some(Report::StepEnded(Box::new(StepEnded { attempt, step, outcome, ended, usage })))
            }
            Task::Broadcast(_) | Task::Epilog => None,
        };
        drain.into_iter().chain(ended).collect()
    }

    pub fn release_report(&self, attempt: AttemptId) -> Option<Report> {
        let epilog_failed = self.history.end_of(Task::Epilog).is_some_and(|end| !end.succeeded());
        self.released.then_some(Report::Released(Released { attempt, epilog_failed }))
    }

    /// Everything there is to tell, in the order it happened.
    pub fn reports(&self, attempt: AttemptId) -> impl Iterator<Item = Report> {
        let tasks = self.history.tasks.keys().flat_map(move |task| self.task_reports(attempt, *task));
        tasks.chain(self.release_report(attempt))
    }
}
