//! The commands that start no task: sattach, sstat and sbcast.

use std::os::fd::AsFd;

use anyhow::Context;
use sluice_model::agent::Grant;
use sluice_model::ids::AttemptId;
use sluice_model::step::Purpose;

use super::{Done, Runner, may_become};
use crate::daemon::door::Caller;
use crate::launch;
use crate::launch::plan::{Account, Commission};
use crate::node::Node;
use crate::spool::{Hatch, Introduction};
use crate::task::Task;

impl Runner {
    /// Hands an sattach or sstat to the supervisor of a running step.
    pub fn pass(&mut self, id: AttemptId, task: Task, caller: Caller) {
        let permit = caller.admitted.permit();
        let introduction = Introduction {
            own_pem: caller.credentials.own_pem().into(),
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

    pub fn receive_files(&mut self, grant: &Grant, caller: Caller) {
        if let Err(error) = may_become(&grant.owner) {
            return self.turn_away(caller, error.to_string());
        }
        let (account, id) = (self.accounts.find(&grant.owner), grant.attempt);
        let made = std::io::pipe().map(|pipe| _ = self.lifelines.entry(id).or_insert(pipe));
        let account = async { made.context("cannot make a pipe").and(account.await) };
        self.background.spawn(async move { Done::LookedUpForFiles(id, Box::new(caller), account.await) });
    }

    pub(super) fn hand_over_files(
        &mut self,
        node: &Node,
        id: AttemptId,
        caller: &Caller,
        account: Account,
    ) -> anyhow::Result<()> {
        let (lifeline, _) = self.lifelines.get(&id).context("the job has ended")?;
        let plan = Commission::Broadcast(Box::new(launch::broadcast(node, account, caller.link())));
        self.steps.hand_over(&plan.to_file(&[])?, &[lifeline.as_fd(), caller.socket.as_fd()])
    }
}
