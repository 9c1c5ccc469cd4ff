//! Watches a batch or extern step: passes on orders until its script ends, or without one until the job does.

use std::os::fd::AsFd;

use nix::unistd::Pid;
use sluice_model::agent::{Order, StepOutcome, TerminationCause};
use sluice_model::signal::{ExitStatus, Signal, SignalScope};

use super::crew::{Crew, cancellation};
use super::script::Script;
use super::visitors::Visitors;
use super::{Ears, killed_by};
use crate::descriptors::Interests;
use crate::launch::plan::{Plan, ScriptPlan, StepPlan};
use crate::spool::Inbox;
use crate::task::TaskEnd;

/// The extern step has no script: it only holds a cgroup.
pub fn run(
    plan: &Plan,
    step: &StepPlan,
    script: Option<&ScriptPlan>,
    text: &[u8],
    ears: Ears,
) -> anyhow::Result<TaskEnd> {
    let early = ears.inbox.take();
    if early.iter().any(|order| matches!(order, Order::Terminate(_))) {
        return Ok(TaskEnd::now(StepOutcome::Exited(killed_by(Signal::TERM))));
    }
    let (crew, visitors) = (Crew::new(plan, step)?, Visitors::new(ears.hatch, step.silence, false));
    let mut watch = Watch { plan, inbox: ears.inbox, crew, visitors, script: None };
    let outcome = match script {
        Some(script) => Script::start(plan, script, text, watch.crew.cgroup.as_ref()).map(|(script, pid)| {
            watch.script = Some(script);
            watch.supervise(pid, early)
        }),
        None => Ok(watch.hold()),
    };
    let outcome = outcome.unwrap_or_else(|error| StepOutcome::NodeFault(format!("{error:#}")));
    Ok(watch.crew.conclude(outcome, 0, |text| watch.script.iter().for_each(|script| script.complain(text))))
}

struct Watch<'a> {
    plan: &'a Plan,
    inbox: Inbox,
    crew: Crew<'a>,
    visitors: Visitors,
    script: Option<Script<'a>>,
}

impl Watch<'_> {
    fn hold(&mut self) -> StepOutcome {
        while self.crew.is_running() {
            self.turn();
        }
        TaskEnd::SUCCESS
    }

    fn supervise(&mut self, pid: Pid, early: Vec<Order>) -> StepOutcome {
        self.crew.add_task(pid, 0);
        early.into_iter().for_each(|order| self.obey(order));
        let Some(status) = self.await_leader() else { return StepOutcome::Exited(killed_by(Signal::KILL)) };
        let script = self.script.as_ref();
        let fault = script.and_then(Script::fault);
        if let Some(epilog) = script.and_then(|script| script.start_epilog(pid, self.crew.cgroup.as_ref())) {
            self.crew.add_epilog(epilog);
            self.await_leader();
        }
        fault.unwrap_or(StepOutcome::Exited(status))
    }

    /// `None` if it will not die.
    fn await_leader(&mut self) -> Option<ExitStatus> {
        let mut status = None;
        while self.crew.is_busy() {
            status = self.turn().or(status);
        }
        status
    }

    /// The leader's status if it has just ended.
    fn turn(&mut self) -> Option<ExitStatus> {
        let mut interests = Interests::default();
        let channel = self.script.as_ref().and_then(Script::channel);
        for fd in [self.inbox.as_fd(), self.crew.as_fd()].into_iter().chain(channel) {
            interests.add(fd, true, false);
        }
        self.visitors.watch(&mut interests);
        let ready = interests.wait(self.crew.deadline().into_iter().chain(self.visitors.deadline()).min());
        let ended = self.crew.reap().pop();
        self.script.iter_mut().for_each(Script::listen);
        self.visitors.attend(&ready, |position| self.crew.measure(position));
        self.visitors.flush();
        // A script that has ended by itself is not cancelled after the fact.
        if ended.is_none() {
            self.inbox.take().into_iter().for_each(|order| self.obey(order));
            self.crew.keep_time();
        }
        ended.map(|(_, status)| status)
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Signal(order) if order.scope == SignalScope::BatchShell => {
                self.crew.signal_leaders(order.signal)
            }
            Order::Signal(order) if order.scope == SignalScope::Full => self.crew.signal_groups(order.signal),
            Order::Signal(order) if order.scope == SignalScope::Handlers => {
                self.crew.signal_handlers(order.signal)
            }
            Order::Signal(order) => self.crew.signal_all(order.signal),
            Order::Notify(notice) => self.complain(&notice.text),
            Order::Suspend(_) => self.crew.suspend(),
            Order::Resume(_) => self.crew.resume(),
            Order::Terminate(termination) => self.terminate(termination.cause),
            Order::TerminateStep(termination) => self.terminate(termination.cause),
            _ => {}
        }
    }

    fn terminate(&mut self, cause: TerminationCause) {
        let notice = cancellation(&format!("JOB {}", self.plan.job), &self.plan.node, cause, Signal::TERM);
        if let Some(text) = notice.filter(|_| self.crew.is_running()) {
            self.complain(&text);
        }
        match cause {
            TerminationCause::Superseded => self.crew.kill(),
            _ => self.crew.terminate(),
        }
    }

    fn complain(&self, text: &str) {
        self.script.iter().for_each(|script| script.complain(text));
    }
}
