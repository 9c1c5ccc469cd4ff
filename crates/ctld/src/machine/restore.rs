//! Makes the records of a backup safe to run from, although the cluster has gone on since.

use std::sync::Arc;

use sluice_config::Config;
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;

use super::{Batch, Machine};
use crate::record::{Hold, Records};

impl Machine {
    /// The batch that holds every unfinished job, and takes the running ones off their nodes.
    pub fn restore(config: Arc<Config>, mut records: Records, now: Timestamp) -> Batch {
        let mut unfinished = Vec::new();
        for job in records.jobs.iter_mut().filter(|job| job.finished().is_none()) {
            // It may have run since. To dbd it is now another job of the same id, so that history stays.
            job.created = now;
            unfinished.push(job.id);
        }
        let mut machine = Self::new(config, records, now);
        for id in unfinished {
            machine.edit_job(id, |job| job.hold = job.ending.is_none().then_some(Hold::Administrator));
            let Some(job) = machine.job(id) else { continue };
            job.shares().for_each(|(_, share)| machine.lose_node(id, &share.node));
            if let Some(cleanup) = machine.job(id).and_then(|job| job.cleanup.clone()) {
                machine.clean_up(cleanup.attempt, |cleanup| cleanup.in_controller_epilog = false);
            }
            if machine.job(id).is_some_and(|job| job.is_pending()) {
                machine.set_note(id, "restored from a backup: check in sacct that it has not run since");
                machine.changes.accounted_jobs.insert(id);
            }
        }
        let mut batch = machine.finish_batch();
        // Only dbd knows how the attempts that were running have ended.
        batch.changes.attempts.retain(|attempt| attempt.state == JobState::Pending);
        batch.changes.steps.clear();
        batch
    }
}
