//! How long a job waits for its `--switches`.

use std::sync::Arc;

use sluice_model::command::JobChanges;
use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::topology::Switches;

use super::Machine;
use crate::record::JobRecord;

pub(super) fn change_switches(resources: &mut Resources, changes: &JobChanges) {
    if changes.switches.or(changes.switch_wait_seconds).is_some() {
        let switches = resources.switches.get_or_insert(Switches::at_most(0));
        switches.count = changes.switches.unwrap_or(switches.count);
        switches.wait_seconds = changes.switch_wait_seconds.unwrap_or(switches.wait_seconds);
    }
}

impl Machine {
    /// The wait counts from when the job became free to start.
    pub(super) fn switch_wait_ends(&self, job: &JobRecord) -> Option<Timestamp> {
        let longest = self.state.config.scheduling.max_switch_wait;
        Some(job.spec.resources.switches?.wait_ends(job.eligible?, longest))
    }

    /// Cuts a waiting job's wait to `max_switch_wait`, and notes whether it is over.
    pub(super) fn settle_switches(&self, job: &mut JobRecord) {
        let Some(old) = job.spec.resources.switches.filter(|_| job.is_pending()) else { return };
        let longest = self.state.config.scheduling.max_switch_wait.as_secs();
        let wait_seconds = old.wait_seconds.min(longest.try_into().unwrap_or(u32::MAX));
        let is_waived = wait_seconds == 0 || self.switch_wait_ends(job).is_some_and(|end| end <= self.now);
        let new = Switches { wait_seconds, is_waived, ..old };
        if new != old {
            Arc::make_mut(&mut Arc::make_mut(&mut job.spec).resources).switches = Some(new);
        }
    }
}
