//! The commands that follow an allocation or a step, and what happens when one goes away.
//!
//! None of this is stored. After a restart every command is absent until it calls again.

use std::collections::{BTreeSet, HashMap};

use sluice_model::agent::StepOfAttempt;
use sluice_model::ids::JobId;
use sluice_model::interactive::JobNews;
use sluice_model::rejection::Rejection;
use sluice_model::step::StepNews;
use sluice_model::time::Timestamp;

use super::{Effect, Machine};
use crate::state::Voucher;

/// Names one call of a command's. Later calls have higher numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListenerId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum News {
    Job(JobNews),
    Step(StepNews),
    /// [`StepNews::Created`], before it is signed.
    Created(Box<Voucher>),
    Refused(Rejection),
    /// A later call has taken this one's place.
    Replaced,
}

impl News {
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::Job(JobNews::Ended(_)) | Self::Step(StepNews::Ended) | Self::Refused(_) | Self::Replaced
        )
    }
}

/// How a call ended before its last news.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    Died,
    /// The command may be alive, and call again.
    CutOff,
}

/// A heterogeneous job or step is named by its first part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Job(JobId),
    Step(StepOfAttempt),
}

/// How much a listener has been told.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Told {
    #[default]
    Nothing,
    Waiting,
    Started,
    Terminating,
}

pub(super) struct Listener {
    pub id: ListenerId,
    pub told: Told,
    /// A hash of what `Started` last said that can change.
    pub terms: u64,
}

#[derive(Default)]
pub(super) struct Listeners {
    subjects: HashMap<ListenerId, Subject>,
    present: HashMap<Subject, Listener>,
    /// By when each subject without a listener must have one.
    absent: HashMap<Subject, Timestamp>,
    deadlines: BTreeSet<(Timestamp, Subject)>,
}

impl Listeners {
    pub fn of(&mut self, subject: Subject) -> Option<&mut Listener> {
        self.present.get_mut(&subject)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|deadline| deadline.0)
    }

    /// Stops following a subject, and waiting for anyone to. Returns who did.
    pub fn forget(&mut self, subject: Subject) -> Option<ListenerId> {
        self.absent.remove(&subject).inspect(|due| _ = self.deadlines.remove(&(*due, subject)));
        let listener = self.present.remove(&subject)?.id;
        self.subjects.remove(&listener);
        Some(listener)
    }
}

impl Machine {
    pub(super) fn send_news(&mut self, listener: ListenerId, news: News) {
        self.effects.push(Effect::Tell(listener, news));
    }

    /// Returns whether anyone listens.
    pub(super) fn tell(&mut self, subject: Subject, news: News) -> bool {
        let listener = match news.is_last() {
            true => self.listeners.forget(subject),
            false => self.listeners.of(subject).map(|listener| listener.id),
        };
        listener.map(|listener| self.send_news(listener, news)).is_some()
    }

    pub(super) fn listen(&mut self, id: ListenerId, subject: Subject, told: Told) {
        self.tell(subject, News::Replaced);
        self.listeners.subjects.insert(id, subject);
        self.listeners.present.insert(subject, Listener { id, told, terms: 0 });
    }

    pub(super) fn await_listener(&mut self, subject: Subject) {
        self.listeners.forget(subject);
        let due = self.now + self.state.config.steps.inactive_limit;
        self.listeners.absent.insert(subject, due);
        self.listeners.deadlines.insert((due, subject));
    }

    pub(super) fn await_absent_listeners_afresh(&mut self) {
        let absent: Vec<_> = self.listeners.absent.keys().copied().collect();
        absent.into_iter().for_each(|subject| self.await_listener(subject));
    }

    pub fn hang_up(&mut self, listener: ListenerId, parting: Parting) {
        self.waiting_steps.withdraw(listener);
        let Some(&subject) = self.listeners.subjects.get(&listener) else { return };
        self.listeners.forget(subject);
        match (parting, subject) {
            (Parting::CutOff, _) => self.await_listener(subject),
            (Parting::Died, Subject::Job(id)) => self.holder_died(id),
            (Parting::Died, Subject::Step(id)) => self.srun_died(id),
        }
    }

    pub(super) fn give_up_absent_listeners(&mut self) {
        while let Some(&(due, subject)) = self.listeners.deadlines.first().filter(|first| first.0 <= self.now)
        {
            self.listeners.forget(subject);
            // The controller was stopped or cut off, or its clock jumped: nobody could have called.
            let was_away = self.now.since(due) > self.heartbeat() || self.excuse_common_silence();
            match subject {
                _ if was_away => self.await_listener(subject),
                Subject::Job(id) => self.holder_is_overdue(id),
                Subject::Step(id) => self.srun_is_overdue(id),
            }
        }
    }
}
