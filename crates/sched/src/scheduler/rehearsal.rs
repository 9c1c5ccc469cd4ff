//! For a simulation, where nobody reads expected starts and idle time is skipped.

use sluice_model::time::Timestamp;

use super::Scheduler;

impl Scheduler {
    /// Jobs are then planned only as far as some start depends on it, and plans are not renewed when idle.
    pub fn forgo_expected_starts(&mut self) {
        self.next_planning = Timestamp::NEVER;
    }

    /// Has the plan made afresh if it is older than the backfill interval.
    pub fn drop_old_plan(&mut self, now: Timestamp) {
        let has_plans = self.pass.as_ref().is_some_and(|pass| !pass.planned.is_empty());
        if has_plans && self.planned_at + self.policy.backfill_interval <= now {
            self.spoil_pass();
        }
    }
}
