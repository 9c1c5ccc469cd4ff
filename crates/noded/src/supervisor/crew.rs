//! A step's processes as a whole: signalling, suspending and ending them, and making sure that none is left.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use sluice_model::agent::{StepOutcome, TerminationCause};
use sluice_model::link::Measurement;
use sluice_model::signal::{ExitStatus, Signal};

use super::usage::Meter;
use super::{after, hook};
use crate::cgroup::{Confinement, StepCgroup};
use crate::descriptors;
use crate::launch::plan::{Environment, Plan, StepPlan};
use crate::processes::{self, Reaped};
use crate::task::TaskEnd;

/// A process forked during a round of SIGKILL is caught by the next.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// Likewise for SIGSTOP, whose rounds follow one another at once.
const MAX_STOP_ROUNDS: usize = 16;
/// The least that a task epilog gets after its job was terminated, and the limit of `UnkillableStepProgram`.
const LAST_PROGRAM_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Terminating { kill_at: Instant },
    Killing { give_up_at: Instant, next_round: Instant },
    Concluded,
}

pub struct Crew<'a> {
    plan: &'a Plan,
    step: &'a StepPlan,
    children: SignalFd,
    pub cgroup: Option<StepCgroup>,
    /// The children that the step waits for: its script or tasks, and their task epilogs.
    leaders: HashSet<Pid>,
    /// Children that serve the step, and are spared its signals.
    helpers: HashSet<Pid>,
    /// As of the last reaping.
    has_children: bool,
    phase: Phase,
    meter: Option<Meter>,
}

impl<'a> Crew<'a> {
    pub fn new(plan: &'a Plan, step: &'a StepPlan) -> anyhow::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self {
            plan,
            step,
            children: processes::child_signals()?,
            cgroup: plan.confinement.as_ref().map(Confinement::create).transpose()?,
            leaders: HashSet::new(),
            helpers: HashSet::new(),
            has_children: false,
            phase: Phase::Running,
            meter: step.gather_usage.then(Meter::start),
        })
    }

    pub fn add_task(&mut self, pid: Pid, rank: u32) {
        self.meter.iter_mut().for_each(|meter| meter.add_task(pid, rank));
        self.leaders.insert(pid);
    }

    /// It gets a little time even if the step's is up.
    pub fn add_epilog(&mut self, pid: Pid) {
        if !self.is_running() {
            self.phase = Phase::Terminating { kill_at: after(self.step.kill_wait.max(LAST_PROGRAM_LIMIT)) };
        }
        self.leaders.insert(pid);
    }

    pub fn add_helper(&mut self, pid: Pid) {
        self.helpers.insert(pid);
    }

    pub fn has_helper(&self, pid: Pid) -> bool {
        self.helpers.contains(&pid)
    }

    /// From now on it is killed with the rest.
    pub fn dismiss_helper(&mut self, pid: Pid) {
        self.helpers.remove(&pid);
    }

    /// Whether nothing has told the step to end.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether there is more to wait for. What the leaders leave behind has its `KillWait` too: a shell
    /// dies of SIGTERM at once, while the program it ran may be writing a checkpoint.
    pub fn is_busy(&self) -> bool {
        match self.phase {
            Phase::Running => !self.leaders.is_empty(),
            Phase::Terminating { .. } => !self.leaders.is_empty() || self.has_members(),
            Phase::Killing { give_up_at, .. } => !self.leaders.is_empty() && Instant::now() < give_up_at,
            Phase::Concluded => false,
        }
    }

    pub fn has_members(&self) -> bool {
        self.has_children && (self.helpers.is_empty() || !self.descendants().is_empty())
    }

    /// When [`Self::keep_time`] has work.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self.meter.as_ref().map(Meter::next_sample),
            Phase::Terminating { kill_at: due } | Phase::Killing { next_round: due, .. } => Some(due),
            Phase::Concluded => None,
        }
    }

    pub fn keep_time(&mut self) {
        match self.deadline() {
            Some(due) if due <= Instant::now() && self.is_running() => drop(self.measure(0)),
            Some(due) if due <= Instant::now() => self.kill(),
            _ => {}
        }
    }

    /// The leaders that have just ended.
    pub fn reap(&mut self) -> Vec<(Pid, ExitStatus)> {
        // Only clears the wake-up: what counts is what can be reaped.
        let _ = self.children.read_signal();
        let mut ended = Vec::new();
        loop {
            let reaped = processes::reap();
            let Reaped::Child(pid, status, used) = reaped else {
                self.has_children = matches!(reaped, Reaped::Nothing);
                return ended;
            };
            self.meter.iter_mut().for_each(|meter| meter.note_end(pid, &used));
            self.helpers.remove(&pid);
            ended.extend(self.leaders.take(&pid).map(|pid| (pid, status)));
        }
    }

    /// `position` is this node's in the step.
    pub fn measure(&mut self, position: u32) -> Measurement {
        let members = self.members();
        let statistics = self.meter.as_mut().map(|meter| meter.sample(&members, position));
        Measurement { statistics, pids: members.iter().map(|pid| pid.as_raw() as u32).collect() }
    }

    fn descendants(&self) -> Vec<Pid> {
        processes::descendants(|pid| self.helpers.contains(&pid))
    }

    /// A leader may have yet to enter the cgroup.
    fn members(&self) -> Vec<Pid> {
        let mut others = self.cgroup.as_ref().map_or_else(|| self.descendants(), StepCgroup::processes);
        others.retain(|pid| !self.leaders.contains(pid) && !self.helpers.contains(pid));
        self.leaders.iter().copied().chain(others).collect()
    }

    pub fn signal_leaders(&self, signal: Signal) {
        processes::signal(self.leaders.iter().copied(), signal);
    }

    /// A leader's group is signalled as one, which no fork can slip through.
    pub fn signal_groups(&self, signal: Signal) {
        self.leaders.iter().for_each(|leader| processes::signal_group(*leader, signal));
    }

    pub fn signal_all(&self, signal: Signal) {
        let mut others = self.members();
        others
            .retain(|pid| !nix::unistd::getpgid(Some(*pid)).is_ok_and(|group| self.leaders.contains(&group)));
        self.signal_groups(signal);
        processes::signal(others, signal);
    }

    /// Spares the processes that the signal would kill.
    pub fn signal_handlers(&self, signal: Signal) {
        processes::signal(self.members().into_iter().filter(|pid| processes::handles(*pid, signal)), signal);
    }

    pub fn suspend(&self) {
        if !self.is_running() || self.cgroup.as_ref().is_some_and(|cgroup| cgroup.freeze(true)) {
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

    pub fn resume(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.freeze(false);
        }
        self.signal_all(Signal::CONT);
    }

    /// SIGCONT and SIGTERM, and SIGKILL after `KillWait`.
    pub fn terminate(&mut self) {
        if self.is_running() {
            self.phase = Phase::Terminating { kill_at: after(self.step.kill_wait) };
            self.resume();
            self.signal_all(Signal::TERM);
        }
    }

    fn give_up_at(&self) -> Instant {
        match self.phase {
            Phase::Killing { give_up_at, .. } => give_up_at,
            _ => after(self.step.unkillable_timeout.max(KILL_INTERVAL)),
        }
    }

    /// Descendants too where there is a cgroup, which root's jobs can leave.
    pub fn kill(&mut self) {
        if self.phase != Phase::Concluded {
            self.phase = Phase::Killing { give_up_at: self.give_up_at(), next_round: after(KILL_INTERVAL) };
            self.signal_leaders(Signal::KILL);
            self.cgroup.iter().for_each(StepCgroup::kill);
            processes::signal(self.descendants(), Signal::KILL);
        }
    }

    /// Kills until only helpers are left, which is true, or until `UnkillableStepTimeout`.
    fn clear(&mut self) -> bool {
        loop {
            self.reap();
            if !self.has_members() {
                return true;
            }
            self.kill();
            if self.give_up_at() <= Instant::now() {
                return false;
            }
            descriptors::wait([self.children.as_fd()], self.deadline());
        }
    }

    pub fn oom_kills(&self) -> u64 {
        self.cgroup.as_ref().map_or(0, StepCgroup::oom_kills)
    }

    /// `complain` tells the user something.
    pub fn conclude(
        &mut self,
        mut outcome: StepOutcome,
        position: u32,
        mut complain: impl FnMut(&str),
    ) -> TaskEnd {
        let (Plan { job, task, node, .. }, at, oom_kills) =
            (self.plan, SystemTime::now().into(), self.oom_kills());
        if oom_kills > 0 {
            let plural = if oom_kills == 1 { "" } else { "s" };
            complain(&format!(
                "Detected {oom_kills} oom_kill event{plural} in StepId={job}.{task}. \
                 The job ran out of memory, and the kernel killed at least one of its processes."
            ));
            outcome = StepOutcome::OutOfMemory;
        }
        let childless = self.clear();
        let usage = self.meter.as_mut().and_then(|meter| meter.finish(position)).map(Box::new);
        let emptied = self.cgroup.take().is_none_or(|cgroup| cgroup.destroy(self.give_up_at()));
        self.phase = Phase::Concluded;
        let unkillable = !(childless && emptied);
        if unkillable {
            complain(&format!(
                "*** STEP {job}.{task} ON {node} HAS PROCESSES THAT DO NOT END WITH SIGKILL ***"
            ));
            self.run_unkillable_program();
        }
        TaskEnd { outcome, at, usage, unkillable }
    }

    fn run_unkillable_program(&self) {
        let Some(program) = &self.step.unkillable_program else { return };
        let mut env = Environment::default();
        env.set("SLURM_JOB_ID", self.plan.job);
        env.set("SLURM_STEP_ID", &self.plan.task);
        env.set("SLURMD_NODENAME", &self.plan.node);
        // The node is drained whatever the program makes of it.
        let _ = hook::finish(hook::command(program, &env, None), Some(after(LAST_PROGRAM_LIMIT)));
    }
}

/// Readable when there is a child to reap.
impl AsFd for Crew<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.children.as_fd()
    }
}

/// The line that tells of the end of `subject`, such as `JOB 7`. A cancellation sends `signal` first.
pub fn cancellation(subject: &str, node: &str, cause: TerminationCause, signal: Signal) -> Option<String> {
    let why = match cause {
        TerminationCause::Finished => return None,
        TerminationCause::Cancelled => &format!("to SIGNAL {}", signal.description()),
        TerminationCause::TimeLimit => "TO TIME LIMIT",
        TerminationCause::Requeued => "TO JOB REQUEUE",
        TerminationCause::Preempted => "TO PREEMPTION",
        TerminationCause::NodeFailure => "TO NODE FAILURE",
        // The file may by now be a later attempt's.
        TerminationCause::Superseded => return None,
    };
    let time = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S").to_string();
    Some(format!("*** {subject} ON {node} CANCELLED AT {time} DUE {why} ***"))
}
