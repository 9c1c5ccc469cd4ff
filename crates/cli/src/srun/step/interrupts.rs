//! The signals that srun gets while its step runs.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal as HostSignal;
use sluice_model::ids::JobRef;
use sluice_model::link::ToNode;
use sluice_model::signal::Signal;
use sluice_rpc::client::{CallError, Patience};
use sluice_rpc::{ToWire, pb};

use super::Step;
use crate::session::Cluster;
use crate::signals;
use crate::srun::NAME;
use crate::srun::policy::Interrupt;

const INTERRUPT: Signal = Signal(libc::SIGINT as u32);
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);
/// Between SIGINT and SIGKILL: time for a task to say where it was.
const LAST_WORDS: Duration = Duration::from_millis(500);

impl Step<'_> {
    pub(super) fn on_signal(&mut self, signal: HostSignal) {
        match signal {
            HostSignal::SIGINT => self.on_interrupt(),
            HostSignal::SIGUSR1 | HostSignal::SIGUSR2 => self.signal_tasks(Signal(signal as u32)),
            _ if signals::is_fatal(signal) => {
                self.ending.is_signalled = true;
                self.say("forcing job termination");
                if signal == HostSignal::SIGQUIT { self.kill() } else { self.end_on_request() }
            }
            _ => self.console.on_signal(signal, &mut self.links),
        }
    }

    /// A job that is cancelled sends SIGTERM to its script's srun too, and its tasks are owed `KillWait`. So
    /// they are killed at once only if the job is known to go on.
    fn end_on_request(&mut self) {
        if self.ending.is_stopping {
            return self.abort();
        }
        match self.is_job_ending() {
            Some(false) => self.kill(),
            Some(true) => self.on_termination(),
            None => {
                self.abort();
                self.links.send_to_all(&ToNode::Terminate);
            }
        }
    }

    /// The signal may have outrun the controller's own news, so this asks, and waits a few seconds at most.
    fn is_job_ending(&self) -> Option<bool> {
        let (part, mut cluster) = self.links.permit().parts.first().zip(Cluster::new(NAME).ok())?;
        let job: pb::JobRef =
            JobRef { id: part.attempt.job, tasks: None, step: None, component: None }.to_wire();
        let reply =
            cluster.client.steps(Patience::Once, async |mut steps| steps.show_allocation(job.clone()).await);
        match reply {
            Ok(_) => Some(false),
            Err(CallError::Rejected(_)) => Some(true),
            Err(_) => None,
        }
    }

    fn on_interrupt(&mut self) {
        let now = Instant::now();
        let is_second = self.last_interrupt.replace(now).is_some_and(|last| now < last + SECOND_INTERRUPT);
        let is_reached = |peer| self.links.is_open(peer) || self.links.is_closed(peer);
        let can_forward = !self.tasks.all_ended() && self.links.peers().all(is_reached);
        match self.policy.interrupt {
            _ if self.ending.is_signalled => self.ending.is_abandoned = true,
            Interrupt::ListTasks if !is_second => {
                self.say("interrupt (one more within 1 sec to abort)");
                self.list_tasks();
            }
            Interrupt::Forward if can_forward => self.forward_interrupt(),
            _ => {
                (self.ending.is_signalled, self.ending.is_interrupted) = (true, true);
                self.forward_interrupt();
                self.say("forcing job termination");
                self.abort();
                self.ending.kill_at = Some(now + LAST_WORDS);
            }
        }
    }

    fn forward_interrupt(&mut self) {
        self.say(format!("sending Ctrl-C to {}", self.title));
        self.signal_tasks(INTERRUPT);
    }

    pub(super) fn list_tasks(&mut self) {
        for line in self.tasks.listing() {
            self.say(format!("{} {line}", self.title));
        }
    }

    /// There is none to signal before the launch has been sent.
    pub(super) fn signal_tasks(&mut self, signal: Signal) {
        if self.launches.is_empty() {
            self.links.send_to_all(&ToNode::Signal(signal));
        }
    }
}
