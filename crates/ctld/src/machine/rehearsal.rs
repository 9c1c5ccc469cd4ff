//! What a simulation needs of the machine, so that a year costs its jobs and not its seconds.

use std::time::Duration;

use sluice_model::time::Timestamp;

use super::Machine;

/// Longer than any trace.
const AGE: Duration = Duration::from_secs(100_000 * 365 * 86_400);

impl Machine {
    /// From now on the nodes need send no heartbeats, and no start is planned only to be shown.
    pub fn begin_rehearsal(&mut self) {
        let heard = self.now + AGE;
        (0..self.state.nodes.len()).for_each(|index| self.edit_node(index, |node| node.heard = heard));
        self.scheduler.forgo_expected_starts();
    }

    /// [`Self::advance`], with the renewal of the plan that an idle controller would have made meanwhile.
    pub fn advance_rehearsal(&mut self, now: Timestamp) {
        self.advance(now);
        self.scheduler.drop_old_plan(now);
    }
}
