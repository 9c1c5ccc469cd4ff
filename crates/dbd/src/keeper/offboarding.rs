//! Shuts a user out, or lets them back in. The registry tells every controller, which cancels their jobs.

use sluice_model::access::{Action, Caller};
use sluice_model::accounts::edit::Transaction as Line;
use sluice_model::accounts::{AdminLevel, Registry};
use sluice_model::ids::Uid;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::pb;

use super::{Error, Keeper, tokens};
use crate::registry::Applied;

/// Names and uids: enough for everyone who ever left a site.
const MAX_OFFBOARDED: usize = 400_000;

/// Whoever kept a right to manage could let themselves back in.
fn shut_out(registry: &mut Registry, user: &str, number: Option<String>) {
    registry.offboarded.extend([user.into()].into_iter().chain(number));
    registry.offboarded.sort();
    registry.offboarded.dedup();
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
        // An operator could otherwise shut out, or let back in, one whom a group makes an administrator.
        caller.check(Action::Administer, self.slurm_user)?;
        let (user, uid) = tokens::look_up(user).await?;
        let known = edition.registry.users.iter().find(|own| own.name == user);
        let invalid = |why: String| Err(RejectionKind::InvalidUser.because(why).into());
        if uid.is_some_and(|uid| [Uid::ROOT, self.slurm_user].contains(&uid)) {
            return invalid("root and SlurmUser cannot be offboarded".into());
        }
        let turn = self.turn.lock().await;
        let (mut transaction, old) = self.begin().await?;
        let revoked_tokens =
            if is_undone { 0 } else { tokens::remove(&mut transaction, &user, None).await? };
        let mut registry = Registry { version: old.version + 1, ..Registry::clone(&old) };
        // Once the directory has forgotten a user, their name is their uid.
        let number = uid.map(|uid| uid.0.to_string());
        let is_change = old.has_offboarded(&user) == is_undone;
        // Someone who has left may be gone from the directory already.
        let is_known = uid.is_some() || known.is_some() || revoked_tokens > 0;
        match (is_undone, is_change) {
            (true, true) => registry.offboarded.retain(|own| *own != user && Some(own) != number.as_ref()),
            (true, false) => return invalid(format!("{user} has not been offboarded")),
            (false, true) if !is_known => return invalid(format!("no user is named {user}")),
            (false, true) if old.offboarded.len() >= MAX_OFFBOARDED => {
                return invalid(format!("{} users may be offboarded", MAX_OFFBOARDED / 2));
            }
            (false, true) => shut_out(&mut registry, &user, number),
            (false, false) => {}
        }
        let coordinated = old.accounts.iter().filter(|own| own.coordinators.contains(&user));
        let lost = (known.filter(|own| own.admin_level != AdminLevel::None))
            .map(|own| format!("the level {:?}", own.admin_level))
            .into_iter()
            .chain(coordinated.map(|own| format!("the coordination of {}", own.name)))
            .chain([sluice_model::counted(revoked_tokens, "token")]);
        let line = Line {
            info: if is_undone {
                String::new()
            } else {
                format!("loses {}", Vec::from_iter(lost).join(", "))
            },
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
