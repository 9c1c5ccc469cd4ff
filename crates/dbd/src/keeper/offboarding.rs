//! Shuts a user out, or lets them back in. The registry tells every controller, which cancels their jobs.

use sluice_model::access::{Action, Caller};
use sluice_model::accounts::edit::Transaction as Line;
use sluice_model::accounts::{AdminLevel, Registry};
use sluice_model::ids::Uid;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::pb;

use super::{Error, Keeper, tokens};
use crate::registry::Applied;

/// Enough for everyone who ever left a site.
const MAX_OFFBOARDED: usize = 200_000;

/// Whoever kept a right to manage could let themselves back in.
fn shut_out(registry: &mut Registry, user: &str) {
    registry.offboarded.push(user.into());
    registry.offboarded.sort();
    registry
        .users
        .iter_mut()
        .filter(|own| own.name == user)
        .for_each(|own| own.admin_level = AdminLevel::None);
    registry.accounts.iter_mut().for_each(|account| account.coordinators.retain(|own| own != user));
}

impl Keeper {
    pub async fn offboard(
        &self,
        mut caller: Caller,
        request: pb::Offboarding,
    ) -> Result<pb::Offboarded, Error> {
        let (pb::Offboarding { user, is_undone }, edition) = (request, self.clear(&mut caller).await?);
        let known = edition.registry.users.iter().find(|own| own.name == user);
        let is_administrator = known.is_some_and(|own| own.admin_level == AdminLevel::Administrator);
        caller.check(if is_administrator { Action::Administer } else { Action::Operate }, self.slurm_user)?;
        let (uid, invalid) =
            (tokens::uid_of(&user).await?, |why: String| Err(RejectionKind::InvalidUser.because(why).into()));
        if uid.is_some_and(|uid| [Uid::ROOT, self.slurm_user].contains(&uid)) {
            return invalid("root and SlurmUser cannot be offboarded".into());
        }
        let turn = self.turn.lock().await;
        let (mut transaction, old) = self.begin().await?;
        let revoked_tokens =
            if is_undone { 0 } else { tokens::remove(&mut transaction, &user, None).await? };
        let mut registry = Registry { version: old.version + 1, ..Registry::clone(&old) };
        let is_change = old.has_offboarded(&user) == is_undone;
        // Someone who has left may be gone from the directory already.
        let is_known = uid.is_some() || known.is_some() || revoked_tokens > 0;
        match (is_undone, is_change) {
            (true, true) => registry.offboarded.retain(|own| *own != user),
            (true, false) => return invalid(format!("{user} has not been offboarded")),
            (false, true) if !is_known => return invalid(format!("no user is named {user}")),
            (false, true) if old.offboarded.len() >= MAX_OFFBOARDED => {
                return invalid(format!("{MAX_OFFBOARDED} users may be offboarded"));
            }
            (false, true) => shut_out(&mut registry, &user),
            (false, false) => {}
        }
        let line = Line {
            action: if is_undone { "Reinstate Users" } else { "Offboard Users" }.into(),
            actor: caller.clearance.user.clone(),
            target: user.clone(),
            users: vec![user],
            ..Line::default()
        };
        let log = Vec::from_iter(is_change.then_some(line));
        self.commit(transaction, &old, Applied { registry, outcomes: Vec::new(), log }, &caller.via())
            .await?;
        drop(turn);
        let registry = self.edition().registry.clone();
        Ok(pb::Offboarded {
            revoked_tokens,
            unapplied: self.followers.await_version(&registry, registry.version).await,
        })
    }
}
