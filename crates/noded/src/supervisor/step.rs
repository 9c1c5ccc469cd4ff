//! Watches a step: passes on orders until its script ends, then makes sure that nothing of it is left.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use sluice_model::agent::{Order, StepOutcome, TerminationCause};
use sluice_model::signal::{ExitStatus, Signal, SignalScope};

use super::hook;
use super::script::Script;
use super::usage::Meter;
use crate::cgroup::{Confinement, StepCgroup};
use crate::descriptors;
use crate::launch::plan::{Environment, Plan, StepPlan};
use crate::processes::{self, Reaped};
use crate::spool::Inbox;
use crate::task::TaskEnd;

/// A process forked during a round of SIGKILL is caught by the next.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// Likewise for SIGSTOP, whose rounds follow one another at once.
const MAX_STOP_ROUNDS: usize = 16;
/// The least that a task epilog gets after its job was terminated, and the limit of `UnkillableStepProgram`.
const LAST_PROGRAM_LIMIT: Duration = Duration::from_secs(5);

pub fn run(plan: &Plan, step: &StepPlan, text: &[u8], inbox: Inbox) -> anyhow::Result<TaskEnd> {
    let early = inbox.take();
    if early.iter().any(|order| matches!(order, Order::Terminate(_))) {
        return Ok(TaskEnd::now(killed_by(Signal::TERM)));
    }
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut watch = Watch {
        plan,
        step,
        inbox,
        children: processes::child_signals()?,
        cgroup: plan.confinement.as_ref().map(Confinement::create).transpose()?,
        script: None,
        leader: None,
        phase: Phase::Running,
        meter: None,
    };
    let outcome = match &step.script {
        Some(script) => Script::start(plan, script, text, watch.cgroup.clone()).map(|(script, pid)| {
            (watch.script, watch.leader) = (Some(script), Some(pid));
            watch.supervise(early)
        }),
        None => Ok(watch.supervise(early)),
    };
    Ok(watch.conclude(outcome.unwrap_or_else(|error| StepOutcome::NodeFault(format!("{error:#}")))))
}

fn killed_by(signal: Signal) -> StepOutcome {
    StepOutcome::Exited(ExitStatus { code: 0, signal: signal.0 })
}

fn after(duration: Duration) -> Instant {
    const FAR: Duration = Duration::from_secs(u32::MAX as u64);
    Instant::now() + duration.min(FAR)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Terminating { kill_at: Instant },
    Killing { give_up_at: Instant },
}

struct Watch<'a> {
    plan: &'a Plan,
    step: &'a StepPlan,
    inbox: Inbox,
    children: SignalFd,
    cgroup: Option<StepCgroup>,
    script: Option<Script<'a>>,
    /// The script's process, and later the task epilog's.
    leader: Option<Pid>,
    phase: Phase,
    meter: Option<Meter>,
}

impl Watch<'_> {
    fn supervise(&mut self, early: Vec<Order>) -> StepOutcome {
        self.meter = self.step.gather_usage.then(Meter::start);
        early.into_iter().for_each(|order| self.obey(order));
        let script_pid = self.leader;
        let Some(status) = self.await_leader() else { return killed_by(Signal::KILL) };
        let Some(script) = &self.script else { return TaskEnd::SUCCESS };
        let outcome = script.fault().unwrap_or(StepOutcome::Exited(status));
        self.allow_grace();
        self.leader = self.script.as_ref().zip(script_pid).and_then(|(script, pid)| script.start_epilog(pid));
        if self.leader.is_some() {
            if self.phase != Phase::Running {
                self.phase =
                    Phase::Terminating { kill_at: after(self.step.kill_wait.max(LAST_PROGRAM_LIMIT)) };
            }
            self.await_leader();
        }
        outcome
    }

    /// `None` if the leader will not die. A step without one lasts until it is terminated.
    fn await_leader(&mut self) -> Option<ExitStatus> {
        loop {
            let deadline = match self.phase {
                Phase::Running => self.meter.as_ref().map(Meter::next_sample),
                _ if self.leader.is_none() => return Some(ExitStatus::SUCCESS),
                Phase::Terminating { kill_at } => Some(kill_at),
                Phase::Killing { give_up_at } if give_up_at <= Instant::now() => return None,
                Phase::Killing { .. } => Some(after(KILL_INTERVAL)),
            };
            let channel = self.script.as_ref().and_then(Script::channel);
            descriptors::wait(
                [self.inbox.as_fd(), self.children.as_fd()].into_iter().chain(channel),
                deadline,
            );
            let (ended, _) = self.reap();
            self.script.iter_mut().for_each(Script::listen);
            if ended.is_some() {
                return ended;
            }
            self.inbox.take().into_iter().for_each(|order| self.obey(order));
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.keep_time();
            }
        }
    }

    /// A shell dies of SIGTERM at once, while the program it ran may be writing a checkpoint.
    fn allow_grace(&mut self) {
        while let Phase::Terminating { kill_at } = self.phase
            && self.reap().1
            && Instant::now() < kill_at
        {
            descriptors::wait([self.inbox.as_fd(), self.children.as_fd()], Some(kill_at));
            self.inbox.take().into_iter().for_each(|order| self.obey(order));
        }
    }

    /// The leader's status if it has just ended, and whether any child remains.
    fn reap(&mut self) -> (Option<ExitStatus>, bool) {
        // Only clears the wake-up: what counts is what can be reaped.
        let _ = self.children.read_signal();
        let mut ended = None;
        loop {
            match processes::reap() {
                Reaped::Child(pid, status) if self.leader == Some(pid) => {
                    (self.leader, ended) = (None, Some(status))
                }
                Reaped::Child(..) => {}
                Reaped::Nothing => return (ended, true),
                Reaped::Childless => return (ended, false),
            }
        }
    }

    fn keep_time(&mut self) {
        match self.phase {
            Phase::Running => {
                let members = self.members();
                self.meter.iter_mut().for_each(|meter| meter.sample(&members));
            }
            Phase::Terminating { kill_at } if Instant::now() < kill_at => {}
            Phase::Terminating { .. } | Phase::Killing { .. } => self.kill(),
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Signal(order) if order.scope == SignalScope::BatchShell => {
                processes::signal(self.leader, order.signal);
            }
            Order::Signal(order) => self.signal_all(order.signal),
            Order::Notify(notice) => self.complain(&notice.text),
            Order::Suspend(_) if self.phase == Phase::Running => self.suspend(),
            Order::Resume(_) => self.resume(),
            Order::Terminate(termination) => self.terminate(termination.cause),
            _ => {}
        }
    }

    /// The leader's group is signalled as one, which no fork can slip through.
    fn signal_all(&self, signal: Signal) {
        let mut others = self.members();
        if let Some(leader) = self.leader {
            others.retain(|pid| nix::unistd::getpgid(Some(*pid)) != Ok(leader));
            processes::signal_group(leader, signal);
        }
        processes::signal(others, signal);
    }

    /// The leader may have yet to enter the cgroup.
    fn members(&self) -> Vec<Pid> {
        let others = match &self.cgroup {
            Some(cgroup) => cgroup.processes(),
            None => processes::descendants(|_| false),
        };
        self.leader.into_iter().chain(others.into_iter().filter(|pid| Some(*pid) != self.leader)).collect()
    }

    fn complain(&self, text: &str) {
        self.script.iter().for_each(|script| script.complain(text));
    }

    fn suspend(&self) {
        if self.cgroup.as_ref().is_some_and(|cgroup| cgroup.freeze(true)) {
            return;
        }
        let mut stopped = HashSet::new();
        for _ in 0..MAX_STOP_ROUNDS {
            let running: Vec<_> = self.members().into_iter().filter(|pid| stopped.insert(*pid)).collect();
            if running.is_empty() {
                break;
            }
            processes::signal(running, Signal::STOP);
        }
    }

    fn resume(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.freeze(false);
        }
        self.signal_all(Signal::CONT);
    }

    fn terminate(&mut self, cause: TerminationCause) {
        if self.phase == Phase::Running {
            if let Some(text) = cancellation(self.plan, cause, &jiff::ZonedDateTime::now()) {
                self.complain(&text);
            }
            self.phase = Phase::Terminating { kill_at: after(self.step.kill_wait) };
            if cause != TerminationCause::Superseded {
                self.resume();
                self.signal_all(Signal::TERM);
            }
        }
        if cause == TerminationCause::Superseded {
            self.kill();
        }
    }

    fn give_up_at(&mut self) -> Instant {
        let give_up_at = match self.phase {
            Phase::Killing { give_up_at } => give_up_at,
            _ => after(self.step.unkillable_timeout.max(KILL_INTERVAL)),
        };
        self.phase = Phase::Killing { give_up_at };
        give_up_at
    }

    /// Descendants too where there is a cgroup, which root's jobs can leave.
    fn kill(&mut self) {
        self.give_up_at();
        processes::signal(self.leader, Signal::KILL);
        self.cgroup.iter().for_each(StepCgroup::kill);
        processes::signal(processes::descendants(|_| false), Signal::KILL);
    }

    /// Kills until no child is left, which is true, or until `UnkillableStepTimeout`.
    fn clear(&mut self) -> bool {
        let give_up_at = self.give_up_at();
        while self.reap().1 {
            self.kill();
            if give_up_at <= Instant::now() {
                return false;
            }
            descriptors::wait([self.children.as_fd()], Some(after(KILL_INTERVAL)));
        }
        true
    }

    fn conclude(mut self, mut outcome: StepOutcome) -> TaskEnd {
        let at = SystemTime::now().into();
        let oom_kills = self.cgroup.as_ref().map_or(0, StepCgroup::oom_kills);
        if oom_kills > 0 {
            let (Plan { job, task, .. }, plural) = (self.plan, if oom_kills == 1 { "" } else { "s" });
            self.complain(&format!(
                "Detected {oom_kills} oom_kill event{plural} in StepId={job}.{task}. \
                 The job ran out of memory, and the kernel killed at least one of its processes."
            ));
            outcome = StepOutcome::OutOfMemory;
        }
        let (childless, give_up_at) = (self.clear(), self.give_up_at());
        let usage = self.meter.as_ref().and_then(Meter::finish);
        let emptied = self.cgroup.as_ref().is_none_or(|cgroup| cgroup.destroy(give_up_at));
        let unkillable = !(childless && emptied);
        if unkillable {
            self.report_unkillable();
        }
        TaskEnd { outcome, at, usage, unkillable }
    }

    fn report_unkillable(&self) {
        let Plan { job, task, node, .. } = self.plan;
        self.complain(&format!(
            "*** STEP {job}.{task} ON {node} HAS PROCESSES THAT DO NOT END WITH SIGKILL ***"
        ));
        if let Some(program) = &self.step.unkillable_program {
            let mut env = Environment::default();
            env.set("SLURM_JOB_ID", job);
            env.set("SLURM_STEP_ID", task);
            env.set("SLURMD_NODENAME", node);
            // The node is drained whatever the program makes of it.
            let _ = hook::finish(hook::command(program, &env, None), Some(after(LAST_PROGRAM_LIMIT)));
        }
    }
}

fn cancellation(plan: &Plan, cause: TerminationCause, now: &jiff::ZonedDateTime) -> Option<String> {
    let why = match cause {
        TerminationCause::Finished => return None,
        TerminationCause::Cancelled => " DUE to SIGNAL Terminated",
        TerminationCause::TimeLimit => " DUE TO TIME LIMIT",
        TerminationCause::Requeued => " DUE TO JOB REQUEUE",
        TerminationCause::NodeFailure => " DUE TO NODE FAILURE",
        // The file may by now be a later attempt's.
        TerminationCause::Superseded => return None,
    };
    let time = now.strftime("%Y-%m-%dT%H:%M:%S");
    Some(format!("*** JOB {} ON {} CANCELLED AT {time}{why} ***", plan.job, plan.node))
}
