//! Every way that a step ends early: failed tasks, lost nodes, the controller and a closed pipe.

use std::fmt::Display;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use sluice_model::link::ToNode;
use sluice_model::signal::Signal;

use super::{Outcome, Step};
use crate::console::Trouble;
use crate::srun::tasks::Fate;

/// Beyond `KillWait`, for the nodes' last words.
const GRACE_SECONDS: u64 = 2;
/// After a signal, output that no one reads for this long is dropped.
const STALL: Duration = Duration::from_secs(1);
/// The nodes kill tasks on the controller's order, and may say so before the controller does.
const ORDER_LEAD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ending {
    /// The tasks are being ended, so a failure from now on is not theirs.
    pub is_stopping: bool,
    pub is_interrupted: bool,
    /// srun leaves at once, and the nodes kill what is left as its links close.
    pub is_abandoned: bool,
    /// srun was told to go, and waits for no reader.
    pub is_signalled: bool,
    is_killed: bool,
    is_preempted: bool,
    has_lost_output: bool,
    /// Stands in place of what the tasks' own ends make of the step.
    pub verdict: Option<Fate>,
    first_failure: Option<(Instant, String)>,
    all_ended_at: Option<Instant>,
    /// Under `--wait`, or after Ctrl-C.
    pub kill_at: Option<Instant>,
    give_up_at: Option<Instant>,
}

impl Step<'_> {
    pub(super) fn on_trouble(&mut self, trouble: Trouble) {
        match trouble {
            Trouble::Reading(error) => self.error(format_args!("cannot read the tasks' input: {error}")),
            Trouble::Writing(error) if error.kind() == ErrorKind::BrokenPipe => {
                if !self.tasks.all_ended() {
                    self.kill();
                }
            }
            Trouble::Writing(error) => {
                if !std::mem::replace(&mut self.ending.has_lost_output, true) {
                    self.error(format_args!("cannot write the tasks' output, so some is lost: {error}"));
                }
            }
        }
    }

    /// Acts on one task's end.
    pub(super) fn judge(&mut self, peer: u32, rank: u32, fate: Fate) {
        if fate != Fate::SUCCESS {
            self.blame(peer, rank, fate);
        }
        if self.ending.is_stopping || self.tasks.all_ended() {
            return;
        }
        let is_fatal =
            self.policy.kill_on_bad_exit || self.policy.kill_on_out_of_memory && fate == Fate::OutOfMemory;
        if fate != Fate::SUCCESS && is_fatal {
            self.tell_ends(None);
            self.terminate();
            self.tell_of_task_failure();
        } else if let Some(wait) = self.policy.wait {
            self.ending.kill_at.get_or_insert_with(|| Instant::now() + wait);
        }
    }

    /// The nodes give the cause when the controller ends a step, but this one only srun knows.
    fn tell_of_task_failure(&mut self) {
        let now = jiff::ZonedDateTime::now();
        let (stamp, time) = (now.strftime("%Y-%m-%dT%H:%M:%S%.3f"), now.strftime("%Y-%m-%dT%H:%M:%S"));
        let (step, node) = (self.title.trim_start_matches("StepId="), self.links.node(0));
        self.console.say(format_args!(
            "[{stamp}] error: *** STEP {step} ON {node} CANCELLED AT {time} DUE TO TASK FAILURE ***"
        ));
    }

    pub(super) fn blame(&mut self, peer: u32, rank: u32, how: impl Display) {
        if !self.ending.is_stopping && !self.ending.is_preempted && self.ending.first_failure.is_none() {
            let line = format!("rank {rank} on {} failed first: {how}", self.links.node(peer));
            self.ending.first_failure = Some((Instant::now(), line));
        }
    }

    pub(super) fn fail_launch(&mut self, peer: u32, why: &str) {
        let is_first = !self.ending.is_stopping;
        self.error(format!("Task launch for {} failed on node {}: {why}", self.title, self.links.node(peer)));
        if let Some(rank) = self.give_up(peer) {
            self.blame(peer, rank, why);
        }
        if is_first {
            self.ending.verdict = Some(Fate::FAILURE);
            self.kill();
        }
    }

    pub(super) fn lose_node(&mut self, peer: u32, why: &str) {
        self.error(format!("Node failure on {}: {why}", self.links.node(peer)));
        let killed = self.tasks.ranks(peer).first().filter(|_| self.tasks.has_failure(peer));
        let Some(rank) = self.give_up(peer).or(killed) else {
            self.ending.has_lost_output = true;
            return;
        };
        if !self.ending.is_signalled {
            let line = format!("rank {rank} on {} failed first: Node failure", self.links.node(peer));
            self.ending.first_failure.get_or_insert((Instant::now(), line));
        }
        if self.policy.no_kill {
            self.pass_on_digest(peer, String::new());
            self.leave_exchange(peer);
        } else {
            self.ending.verdict = Some(Fate::FAILURE);
            self.terminate();
            self.abort();
        }
    }

    /// Gives the first of its ranks that had not ended.
    fn give_up(&mut self, peer: u32) -> Option<u32> {
        self.tell_ends(Some(peer));
        self.links.close(peer);
        self.lost.insert(peer);
        // The controller learns of the step's end there only when srun leaves.
        self.expects_end = false;
        self.tasks.lose(peer).first()
    }

    /// Drops the nodes that have not been sent their tasks.
    pub(super) fn close_unreached(&mut self) {
        let is_launched = self.launches.is_empty();
        for peer in self.links.peers() {
            if !(self.links.is_closed(peer) || is_launched && self.links.is_open(peer)) {
                self.give_up(peer);
            }
        }
    }

    fn excuse_recent_failure(&mut self) {
        if !self.ending.is_stopping && self.ending.verdict.is_none() {
            self.ending.first_failure.take_if(|(when, _)| when.elapsed() < ORDER_LEAD);
        }
    }

    pub(super) fn on_termination(&mut self) {
        self.excuse_recent_failure();
        self.abort();
    }

    /// The tasks may use the grace time, so they are left to run.
    pub(super) fn on_preemption(&mut self) {
        self.excuse_recent_failure();
        if !std::mem::replace(&mut self.ending.is_preempted, true) {
            self.say(format!("{} is being preempted", self.title));
        }
    }

    /// SIGTERM now, and SIGKILL after `KillWait`.
    pub(super) fn terminate(&mut self) {
        if !std::mem::replace(&mut self.ending.is_stopping, true) && self.launches.is_empty() {
            self.say(format!("Terminating {}", self.title));
            self.links.send_to_all(&ToNode::Terminate);
        }
    }

    pub(super) fn kill(&mut self) {
        self.abort();
        if !std::mem::replace(&mut self.ending.is_killed, true) {
            self.signal_tasks(Signal::KILL);
        }
    }

    /// Starts no more tasks, and bounds the wait for those that run.
    pub(super) fn abort(&mut self) {
        self.ending.is_stopping = true;
        self.close_unreached();
        if self.ending.give_up_at.is_none() {
            let seconds = u64::from(self.policy.settings.kill_wait_seconds) + GRACE_SECONDS;
            self.ending.give_up_at = Some(Instant::now() + Duration::from_secs(seconds));
            self.say(format_args!(
                "Job step aborted: Waiting up to {seconds} seconds for job step to finish."
            ));
        }
    }

    fn stall_alarm(&self) -> Option<Instant> {
        let all_ended = self.ending.all_ended_at.filter(|_| self.ending.is_signalled)?;
        (!self.console.is_drained()).then(|| self.console.last_progress().max(all_ended) + STALL)
    }

    /// A slow reader may take as long as it likes over the output of tasks that have ended.
    fn give_up_alarm(&self) -> Option<Instant> {
        let when = self.ending.give_up_at.filter(|_| !self.links.is_idle())?;
        match (self.tasks.all_ended(), self.console.is_drained()) {
            (false, _) => Some(when),
            (true, true) => Some(when.max(self.console.last_progress() + Duration::from_secs(GRACE_SECONDS))),
            (true, false) => None,
        }
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        [self.ending.kill_at, self.give_up_alarm(), self.stall_alarm()].into_iter().flatten().min()
    }

    pub(super) fn ring_alarms(&mut self, now: Instant) {
        if self.tasks.all_ended() {
            self.ending.all_ended_at.get_or_insert(now);
        }
        let is_due = self.ending.kill_at.take_if(|when| *when <= now).is_some();
        if is_due && self.ending.is_interrupted {
            self.kill();
        } else if is_due && !self.tasks.all_ended() && !self.ending.is_stopping {
            self.say(format!("First task exited {}s ago", self.policy.wait.unwrap_or_default().as_secs()));
            self.list_tasks();
            self.say(format!("Terminating {}", self.title));
            self.kill();
        }
        if self.give_up_alarm().is_some_and(|when| when <= now) {
            self.error("Timed out waiting for job step to complete");
            for peer in self.links.peers() {
                self.give_up(peer);
            }
        }
        self.ending.is_abandoned |= self.stall_alarm().is_some_and(|when| when <= now);
    }

    pub(super) fn outcome(self) -> Outcome {
        let Ending { verdict, is_abandoned, has_lost_output, is_interrupted, first_failure, .. } =
            self.ending;
        let least = match (self.tasks.all_ended(), is_abandoned || has_lost_output) {
            (false, _) => Fate::Signalled(Signal::KILL.0),
            (true, true) => Fate::FAILURE,
            (true, false) => Fate::SUCCESS,
        };
        Outcome {
            fate: verdict.unwrap_or(self.tasks.worst()).max(least),
            interrupted: is_interrupted,
            first_failure: first_failure.filter(|_| !is_abandoned).map(|(_, line)| line),
        }
    }
}
