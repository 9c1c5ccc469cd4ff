//! When each job of the trace is submitted.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;

use sluice_model::time::Timestamp;

use crate::accounts::Member;
use crate::trace::TraceJob;

/// Jobs are named by their position in the trace.
pub enum Arrivals<'a> {
    AsTraced {
        jobs: &'a [TraceJob],
        next: usize,
    },
    /// A job comes whenever another of its account leaves the queue.
    Backlog {
        due: VecDeque<usize>,
        held_back: BTreeMap<String, VecDeque<usize>>,
        has_run_out: bool,
    },
}

impl<'a> Arrivals<'a> {
    pub fn new(jobs: &'a [TraceJob], members: &[Arc<Member>], backlog: Option<NonZeroU32>) -> Self {
        let Some(backlog) = backlog else { return Self::AsTraced { jobs, next: 0 } };
        let mut held_back: BTreeMap<String, VecDeque<usize>> = BTreeMap::new();
        for (index, member) in members.iter().enumerate() {
            held_back.entry(member.account.clone()).or_default().push_back(index);
        }
        let mut due = Vec::new();
        for jobs in held_back.values_mut() {
            due.extend(jobs.drain(..jobs.len().min(backlog.get() as usize)));
        }
        due.sort_unstable();
        Self::Backlog { due: due.into(), held_back, has_run_out: false }
    }

    pub fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::AsTraced { jobs, next } => jobs.get(*next).map(|job| job.submit),
            Self::Backlog { due, .. } => due.front().map(|_| now),
        }
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<usize> {
        self.next_time(now).filter(|time| *time <= now)?;
        match self {
            Self::AsTraced { next, .. } => Some(std::mem::replace(next, *next + 1)),
            Self::Backlog { due, .. } => due.pop_front(),
        }
    }

    /// Notes that a job has started for the first time, or never will.
    pub fn replace_one_of(&mut self, account: &str) {
        if let Self::Backlog { due, held_back, has_run_out } = self {
            match held_back.get_mut(account).and_then(VecDeque::pop_front) {
                Some(index) => due.push_back(index),
                None => *has_run_out = true,
            }
        }
    }

    pub fn has_run_out(&self) -> bool {
        matches!(self, Self::Backlog { has_run_out: true, .. })
    }
}
