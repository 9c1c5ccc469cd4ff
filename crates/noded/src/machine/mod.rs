//! The agent's decisions: events in, effects out, and no I/O.
//!
//! An event only notes what happened. [`Machine::settle`] then starts and releases whatever may now
//! start or be released, so an order that comes twice, or a restart halfway, changes nothing.

mod attempt;
mod calls;
mod messages;
#[cfg(test)]
mod step_tests;
mod steps;
#[cfg(test)]
mod tests;
mod unreadable;

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_model::agent::{Grant, Order, Report, SignalOrder, Termination, TerminationCause, Welcome};
use sluice_model::ids::{AttemptId, StoreId};
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::time::Timestamp;

use self::attempt::Attempt;
pub use self::attempt::{History, Progress};
pub use self::calls::{Call, CallId};
pub use self::messages::{Effect, Event, Start};
use crate::task::{Task, TaskEnd};

/// What the decisions depend on in the configuration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    pub has_epilog: bool,
    pub serial_hooks: bool,
    /// Each attempt has an extern step.
    pub contain: bool,
}

/// The store whose attempts the agent holds, and the latest controller of it that the agent has heard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allegiance {
    pub store: StoreId,
    pub epoch: u64,
}

#[derive(Debug, Default)]
pub struct Machine {
    policy: Policy,
    allegiance: Option<Allegiance>,
    /// Takes the place of `allegiance` once the old store's attempts are gone, as their ids may recur.
    next_allegiance: Option<Allegiance>,
    welcomed: bool,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Those that wait, each until its deadline.
    calls: Vec<(Call, Timestamp)>,
    effects: Vec<Effect>,
}

impl Machine {
    /// Takes up what the spool holds, and returns what a previous agent may have left undone.
    pub fn recover(
        policy: Policy,
        allegiance: Option<Allegiance>,
        held: Vec<(AttemptId, History)>,
        now: Timestamp,
    ) -> (Self, Vec<Effect>) {
        let mut machine = Self { policy, allegiance, ..Self::default() };
        for (id, mut history) in held {
            let finished = history.end_of(Task::BATCH).map(|_| TerminationCause::Finished);
            history.terminating = history.terminating.or(finished);
            machine.attempts.insert(id, Attempt { history, ..Attempt::default() });
            machine.stop_steps(id);
        }
        let effects = machine.settle(now);
        (machine, effects)
    }

    pub fn may_register(&self) -> bool {
        self.next_allegiance.is_none()
    }

    pub fn is_welcomed(&self) -> bool {
        self.welcomed
    }

    pub fn store(&self) -> Option<StoreId> {
        self.allegiance.map(|allegiance| allegiance.store)
    }

    pub fn held(&self) -> Vec<AttemptId> {
        self.attempts.keys().copied().collect()
    }

    /// Of the attempts that still have their resources.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.unreleased().filter_map(|(history, _)| history.grant.as_deref())
    }

    /// Those attempts, each with whether it is suspended.
    pub fn unreleased(&self) -> impl Iterator<Item = (&History, bool)> {
        self.attempts
            .values()
            .filter(|attempt| !attempt.released)
            .map(|attempt| (&attempt.history, attempt.suspended))
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        match event {
            Event::Order(Order::Welcome(welcome)) => self.welcome(welcome),
            Event::Order(order) if self.welcomed => self.obey(order, now),
            Event::Unreadable(order) if self.welcomed => self.do_without(&order),
            Event::Order(_) | Event::Unreadable(_) | Event::Time => {}
            Event::Called(call) => self.take_call(call, now),
            Event::TaskEnded(id, task, end) => self.end_task(id, task, end),
            Event::Disconnected => self.welcomed = false,
            Event::Disowned if self.attempts.values().all(|attempt| attempt.disowned) => {}
            Event::Disowned => self.forget_all(),
            Event::Configured(policy) => self.policy = policy,
        }
        self.settle(now)
    }

    fn welcome(&mut self, welcome: Welcome) {
        let offered = Allegiance { store: welcome.store, epoch: welcome.epoch };
        match self.allegiance {
            Some(known) if known.store == offered.store && offered.epoch < known.epoch => {
                return self.detach("a later controller has been heard from");
            }
            Some(known) if known.store == offered.store => {}
            None if self.attempts.is_empty() => {}
            _ => {
                self.detach("the controller has another store, so every job here is ended");
                self.next_allegiance = Some(offered);
                return self.forget_all();
            }
        }
        if self.allegiance.replace(offered) != Some(offered) {
            self.effects.push(Effect::SaveAllegiance(offered));
        }
        self.welcomed = true;
        let owned = self.attempts.iter().filter(|(_, attempt)| !attempt.disowned);
        self.effects.extend(owned.flat_map(|(id, attempt)| attempt.reports(*id)).map(Effect::Send));
    }

    fn detach(&mut self, why: &'static str) {
        self.welcomed = false;
        self.effects.push(Effect::Detach(why));
    }

    fn obey(&mut self, order: Order, now: Timestamp) {
        match order {
            Order::Allocate(grant) => self.allocate(*grant),
            Order::LaunchBatch(launch) => {
                let unstarted = |attempt: &&mut Attempt| {
                    attempt.history.terminating.is_none() && !attempt.history.tasks.contains_key(&Task::BATCH)
                };
                if let Some(attempt) = self.attempts.get_mut(&launch.attempt).filter(unstarted) {
                    attempt.launch = Some(launch);
                }
            }
            Order::Signal(SignalOrder { attempt, step: Some(step), .. }) => {
                self.tell(attempt, &order, |task| task == Task::Step(step));
            }
            Order::Signal(signal) => self.tell(signal.attempt, &order, |task| match signal.scope {
                SignalScope::Steps => task != Task::BATCH && task != Task::EXTERN,
                SignalScope::BatchShell | SignalScope::Full | SignalScope::Handlers => task == Task::BATCH,
            }),
            Order::Notify(ref notice) => self.tell(notice.attempt, &order, |task| task == Task::BATCH),
            Order::Suspend(id) | Order::Resume(id) => {
                let live = |attempt: &&mut Attempt| attempt.history.terminating.is_none();
                if let Some(attempt) = self.attempts.get_mut(&id).filter(live) {
                    attempt.suspended = matches!(order, Order::Suspend(_));
                    self.tell(id, &order, |_| true);
                }
            }
            Order::Terminate(termination) => self.terminate(termination),
            Order::Forget(id) => self.forget(id),
            Order::TerminateStep(termination) => self.terminate_step(termination, now),
            Order::RevokeStep(step) => self.revoke(step, now),
            Order::ForgetStep(step) => self.spend(step),
            // These concern no attempt.
            Order::Welcome(_)
            | Order::Reconfigure
            | Order::Shutdown
            | Order::ForgetFault(_)
            | Order::Repartition(_)
            | Order::CheckHealth => {}
        }
    }

    /// The newest holds, but a prolog that was once asked for stays due.
    fn allocate(&mut self, mut grant: Grant) {
        let history = &mut self.attempts.entry(grant.attempt).or_default().history;
        grant.run_prolog |= history.grant.as_ref().is_some_and(|held| held.run_prolog);
        if history.grant.as_deref() != Some(&grant) && history.terminating.is_none() {
            let (attempt, is_elastic) = (grant.attempt, grant.spec.resources.is_elastic);
            let is_resized = history.grant.as_ref().is_some_and(|held| held.node_list != grant.node_list);
            self.effects.push(Effect::SaveGrant(history.grant.insert(Arc::new(grant)).clone()));
            if is_elastic && is_resized {
                let order = SignalOrder {
                    attempt,
                    signal: Signal::WINCH,
                    scope: SignalScope::BatchShell,
                    step: None,
                };
                self.tell(attempt, &Order::Signal(order), |task| task == Task::BATCH);
            }
        }
    }

    fn tell(&mut self, id: AttemptId, order: &Order, concerns: impl Fn(Task) -> bool) {
        let steps = self.attempts.get(&id).into_iter().flat_map(|attempt| attempt.history.running_steps());
        let told = steps.filter(|task| concerns(*task));
        self.effects.extend(told.map(|task| Effect::Tell(id, task, order.clone())));
    }

    fn terminate(&mut self, termination: Termination) {
        let Termination { attempt: id, cause } = termination;
        let attempt = self.attempts.entry(id).or_default();
        if let Some(released) = attempt.release_report(id) {
            return self.send(id, [released]);
        }
        let before = attempt.history.terminating;
        if before.is_none() || (cause == TerminationCause::Superseded && before != Some(cause)) {
            attempt.history.terminating = Some(cause);
            attempt.launch = None;
            self.effects.push(Effect::SaveTermination(termination));
        }
        self.stop_steps(id);
    }

    /// A prolog is left to finish: the node would otherwise be left half prepared.
    fn stop_steps(&mut self, id: AttemptId) {
        if let Some(cause) = self.attempts.get(&id).and_then(|attempt| attempt.history.terminating) {
            self.tell(id, &Order::Terminate(Termination { attempt: id, cause }), |_| true);
        }
    }

    fn forget_all(&mut self) {
        self.effects.push(Effect::RenewIncarnation);
        self.held().into_iter().for_each(|id| self.forget(id));
    }

    fn forget(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.disowned = true;
        self.terminate(Termination { attempt: id, cause: TerminationCause::Superseded });
    }

    fn end_task(&mut self, id: AttemptId, task: Task, end: TaskEnd) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if task.is_broadcast() && !end.unkillable {
            attempt.history.tasks.remove(&task);
            return self.effects.push(Effect::EraseTask(id, task));
        }
        attempt.history.tasks.insert(task, Progress::Ended(end));
        let finishes = task == Task::BATCH && attempt.history.terminating.is_none();
        if finishes {
            // Not saved: the batch step's end in the spool says as much.
            attempt.history.terminating = Some(TerminationCause::Finished);
        }
        let reports = attempt.task_reports(id, task);
        self.send(id, reports);
        if finishes {
            self.stop_steps(id);
        }
    }

    fn send(&mut self, id: AttemptId, reports: impl IntoIterator<Item = Report>) {
        if self.welcomed && self.attempts.get(&id).is_some_and(|attempt| !attempt.disowned) {
            self.effects.extend(reports.into_iter().map(Effect::Send));
        }
    }

    fn settle(&mut self, now: Timestamp) -> Vec<Effect> {
        while self.release_next() || self.start_next(now) {}
        let gone = self.attempts.extract_if(.., |_, attempt| attempt.released && attempt.disowned);
        self.effects.extend(gone.map(|(id, _)| Effect::Erase(id)));
        if let Some(next) = self.next_allegiance.take_if(|_| self.attempts.is_empty()) {
            self.allegiance = Some(next);
            self.effects.push(Effect::SaveAllegiance(next));
        }
        self.answer_calls(now);
        std::mem::take(&mut self.effects)
    }

    fn release_next(&mut self) -> bool {
        let due = self.attempts.iter_mut().find(|(_, attempt)| !attempt.released && attempt.is_over());
        let Some((&id, attempt)) = due else { return false };
        attempt.released = true;
        let report = attempt.release_report(id);
        self.send(id, report);
        true
    }

    fn start_next(&mut self, now: Timestamp) -> bool {
        let due = self.attempts.iter().find_map(|(&id, attempt)| {
            let task = attempt.next_task(self.policy.contain).filter(|task| !self.must_wait(id, *task))?;
            Some((id, task))
        });
        let Some((id, task)) = due else { return false };
        match self.has_work(task) {
            true => self.start(id, task, None),
            false => self.end_task(id, task, TaskEnd::new(TaskEnd::SUCCESS, now)),
        }
        true
    }

    /// The attempt has its grant.
    fn start(&mut self, id: AttemptId, task: Task, call: Option<CallId>) {
        let attempt = self.attempts.entry(id).or_default();
        attempt.history.tasks.insert(task, Progress::Running);
        let launch = attempt.launch.take_if(|_| task == Task::BATCH);
        let script_end = attempt.history.end_of(Task::BATCH).cloned();
        let start =
            attempt.history.grant.clone().map(|grant| Start { task, grant, launch, call, script_end });
        self.effects.extend(start.map(Effect::Start));
        if attempt.suspended && !task.is_hook() {
            self.effects.push(Effect::Tell(id, task, Order::Suspend(id)));
        }
    }

    fn has_work(&self, task: Task) -> bool {
        task != Task::Epilog || self.policy.has_epilog
    }

    fn must_wait(&self, id: AttemptId, task: Task) -> bool {
        let takes_turns = task.is_hook() && self.policy.serial_hooks && self.has_work(task);
        self.attempts.iter().filter(|(_, other)| !other.released).any(|(other_id, other)| {
            // A superseded attempt may hold this one's GPUs, and an earlier one its output file.
            let in_the_way = other.history.terminating == Some(TerminationCause::Superseded)
                || (other_id.job == id.job && other_id.number < id.number);
            (in_the_way && task != Task::Epilog)
                || (takes_turns && other.history.running().any(Task::is_hook))
        })
    }
}
