//! Watches a batch or extern step: passes on orders until its script ends, or without one until the job does.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use nix::unistd::Pid;
use sluice_model::agent::{Order, StepOutcome, TerminationCause};
use sluice_model::signal::{ExitStatus, Signal, SignalScope};

use super::crew::{Crew, cancellation};
use super::script::{self, Script};
use super::staging::{Halt, Onlooker, Staging};
use super::visitors::Visitors;
use super::{Ears, killed_by, user};
use crate::descriptors::{self, Interests};
use crate::launch::plan::{Account, Plan, ScriptPlan, StepPlan};
use crate::spool::Inbox;
use crate::stage::Request;
use crate::task::TaskEnd;

const MAX_EARLY_ORDERS: usize = 4096;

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
    let mut watch = Watch { plan, inbox: &ears.inbox, crew, visitors, script: None };
    let (mut staging, mut waiting) =
        (None, Waiting { plan, inbox: &ears.inbox, orders: early, error_file: None });
    let outcome = match script {
        Some(script) => {
            watch.run_script((step, script, text), &mut staging, &mut waiting).unwrap_or_else(|halt| {
                waiting.complain(&halt.why);
                halt.outcome
            })
        }
        None => watch.hold(),
    };
    let end = watch.crew.conclude(outcome, 0, |text| match &watch.script {
        Some(script) => script.complain(text),
        None => waiting.complain(text),
    });
    staging.into_iter().for_each(Staging::strike);
    Ok(end)
}

/// Follows the stager, before the script has started and after it has ended.
struct Waiting<'a> {
    plan: &'a Plan,
    inbox: &'a Inbox,
    /// Those that are for the script.
    orders: Vec<Order>,
    error_file: Option<(File, &'a Account)>,
}

impl Waiting<'_> {
    fn complain(&self, text: &str) {
        self.error_file
            .iter()
            .filter(|_| !text.is_empty())
            .for_each(|(file, account)| user::complain_as(account, file, text));
    }
}

impl Onlooker for Waiting<'_> {
    fn say(&mut self, line: String) {
        self.error_file.iter().for_each(|(file, account)| user::write_as(account, file, &line));
    }

    fn wait(&mut self, fds: &[BorrowedFd<'_>]) -> Result<(), Halt> {
        descriptors::wait(fds.iter().copied().chain([self.inbox.as_fd()]), None);
        for order in self.inbox.take() {
            let cause = match order {
                Order::Terminate(termination) => termination.cause,
                Order::TerminateStep(termination) => termination.cause,
                // A script that has yet to start could not have set its traps, and the signal would kill it.
                Order::Signal(order) if ![Signal::KILL, Signal::TERM].contains(&order.signal) => {
                    continue;
                }
                Order::Signal(_) => TerminationCause::Cancelled,
                other => {
                    self.orders.extend((self.orders.len() < MAX_EARLY_ORDERS).then_some(other));
                    continue;
                }
            };
            let why = cancellation(&format!("JOB {}", self.plan.job), &self.plan.node, cause, Signal::TERM);
            return Err(Halt {
                outcome: StepOutcome::Exited(killed_by(Signal::TERM)),
                why: why.unwrap_or_default(),
            });
        }
        Ok(())
    }
}

struct Watch<'a> {
    plan: &'a Plan,
    inbox: &'a Inbox,
    crew: Crew<'a>,
    visitors: Visitors,
    script: Option<Script<'a>>,
}

impl<'a> Watch<'a> {
    fn run_script(
        &mut self,
        (step, script, text): (&StepPlan, &'a ScriptPlan, &[u8]),
        staging: &mut Option<Staging>,
        waiting: &mut Waiting<'a>,
    ) -> Result<StepOutcome, Halt> {
        let (plan, cgroup) = (self.plan, self.crew.cgroup.as_ref());
        let container = script.container.as_deref().map(Request::decode).transpose()?;
        *staging = Staging::new(
            (plan, step),
            &script.process,
            container.as_ref(),
            || plan.environment.clone(),
            script.cpus.as_deref(),
            cgroup,
        );
        if let Some(staging) = staging {
            waiting.error_file = script::open_early(script).map(|file| (file, &script.process.account));
            staging.set(waiting)?;
        }
        let stage = staging.as_ref().and_then(|staging| staging.stage.as_ref());
        let pid = match Script::start(plan, script, text, cgroup, (stage, waiting.error_file.is_some())) {
            Ok((script, pid)) => {
                self.script = Some(script);
                pid
            }
            Err(error) => return Ok(StepOutcome::NodeFault(format!("{error:#}"))),
        };
        let outcome = self.supervise(pid, std::mem::take(&mut waiting.orders));
        let is_due = self.crew.is_running() && matches!(outcome, StepOutcome::Exited(_));
        staging.as_mut().filter(|_| is_due).map_or(Ok(()), |staging| staging.save(waiting)).map(|()| outcome)
    }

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
