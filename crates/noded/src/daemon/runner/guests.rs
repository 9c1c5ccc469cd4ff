//! The commands that start no task: sattach and sstat.

use std::os::fd::AsFd;

use sluice_model::ids::AttemptId;
use sluice_model::step::Purpose;

use super::Runner;
use crate::daemon::door::Caller;
use crate::spool::{Hatch, Introduction};
use crate::task::Task;

impl Runner {
    /// Hands an sattach or sstat to the supervisor of a running step.
    pub fn pass(&mut self, id: AttemptId, task: Task, caller: Caller) {
        let permit = caller.admitted.permit();
        let introduction = Introduction {
            own_pem: caller.own_pem.clone(),
            key: permit.key.clone(),
            may_attach: permit.purpose == Purpose::Attach,
            position: caller.admitted.position(),
        };
        if let Err(error) =
            Hatch::pass(&self.spool.folder(id).hatch(task), &introduction, caller.socket.as_fd())
        {
            self.turn_away(
                caller,
                format!("the supervisor of step {}.{task} does not answer: {error}", id.job),
            );
        }
    }
}
