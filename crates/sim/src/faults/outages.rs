//! The faults that strike from outside, and what an administrator does once they have stopped.

use sluice_model::command::{JobAction, NodeTransition};
use sluice_model::reason::Reason;

use super::menu::Fault;
use super::world::World;

/// Either way, so two clocks, or one before and after, differ by up to twice this.
const MAX_SKEW_MS: i64 = 750_000;

const OUTAGES: [Fault; 13] = [
    Fault::StreamBreaks,
    Fault::StreamStalls,
    Fault::NodeCutOff,
    Fault::AllCutOff,
    Fault::CallBreaks,
    Fault::CommandKilled,
    Fault::ControllerKilled,
    Fault::ControllerFrozen,
    Fault::ControllerReplaced,
    Fault::AgentKilled,
    Fault::Reboot,
    Fault::BooksAway,
    Fault::ClockJumps,
];

impl World {
    pub fn strike(&mut self) {
        let (fault, node) = (OUTAGES[self.rng.usize(..OUTAGES.len())], self.rng.usize(..self.nodes.len()));
        if !self.strikes(fault, 1) {
            return;
        }
        let (until, stream) = (self.now + self.span(0..90_000), self.nodes[node].stream());
        match fault {
            Fault::StreamBreaks => stream.into_iter().for_each(|stream| self.break_stream(stream)),
            Fault::StreamStalls => stream.into_iter().for_each(|stream| self.stall_stream(stream)),
            Fault::NodeCutOff | Fault::AllCutOff => {
                for cut in (0..self.nodes.len()).filter(|cut| *cut == node || fault == Fault::AllCutOff) {
                    self.nodes[cut].cut_until = until;
                    self.nodes[cut].stream().into_iter().for_each(|stream| self.break_stream(stream));
                }
            }
            Fault::CallBreaks => {
                self.any_command().into_iter().for_each(|command| self.cut_command_off(command))
            }
            Fault::CommandKilled => {
                self.any_command().into_iter().for_each(|command| self.kill_command(command))
            }
            Fault::ControllerKilled => self.kill_leader(),
            Fault::ControllerFrozen => {
                self.leader().into_iter().for_each(|leader| leader.frozen_until = until)
            }
            Fault::ControllerReplaced => self.start_controller(),
            Fault::AgentKilled => self.kill_agent(node),
            Fault::Reboot => self.reboot(node),
            Fault::BooksAway => self.books.away_until = until,
            _ => {
                let skew = self.rng.i64(-MAX_SKEW_MS..=MAX_SKEW_MS);
                *(if self.rng.bool() { &mut self.store.skew } else { &mut self.nodes[node].skew }) = skew;
            }
        }
    }

    /// Resumes nodes and jobs, releases holds, and cancels the jobs whose dependency can never be met.
    pub fn administer(&mut self) {
        let Some(state) = self.leader().map(|leader| leader.machine.state().clone()) else { return };
        for node in state.nodes.iter().filter(|node| node.record.reason.is_some() && node.is_connected) {
            self.set_node(node.spec.name.clone(), NodeTransition::Resume);
        }
        for job in state.jobs.values().filter(|job| job.ending.is_none()) {
            let action = match () {
                () if job.hold.is_some() => JobAction::Release,
                () if job.running().is_some_and(|run| run.suspended_at.is_some()) => JobAction::Resume,
                () if job.gate == Some(Reason::DependencyNeverSatisfied) => JobAction::Cancel,
                () => continue,
            };
            self.command_job(job.id.into(), action);
        }
    }
}
