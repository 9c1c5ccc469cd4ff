//! Users' groups, homes and shells. Looking them up may mean asking a directory server.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::unistd::{Gid, Uid, User};
use sluice_model::job::Owner;
use tokio::sync::OnceCell;

use super::plan::Account;

/// How long a change to a user's groups may go unnoticed, short of a reconfiguration.
const LIFETIME: Duration = Duration::from_secs(60);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Accounts {
    cached: HashMap<Owner, (Instant, Arc<OnceCell<Account>>)>,
}

impl Accounts {
    /// Ready at once if the user was looked up lately. Jobs that start together share one lookup.
    pub fn find(&mut self, owner: &Owner) -> impl Future<Output = anyhow::Result<Account>> + use<> {
        self.cached.retain(|_, (since, _)| since.elapsed() < LIFETIME);
        let entry = self.cached.entry(owner.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
        let (cell, owner) = (entry.1.clone(), owner.clone());
        async move {
            let user = owner.user.clone();
            let lookup =
                cell.get_or_try_init(|| async { tokio::task::spawn_blocking(|| look_up(owner)).await? });
            let found = async { tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await?.cloned() };
            found.await.with_context(|| format!("cannot look up user {user}"))
        }
    }
}

/// For one who has no job, and so no group but those that this node knows of.
pub fn account_of(uid: sluice_model::ids::Uid) -> anyhow::Result<Account> {
    const NO_GROUP: u32 = 65534;
    let gid = User::from_uid(Uid::from_raw(uid.0))?.map_or(NO_GROUP, |user| user.gid.as_raw());
    look_up(Owner { uid, gid: sluice_model::ids::Gid(gid), user: uid.to_string(), ..Owner::default() })
}

/// A user whom this node does not know has only the job's group.
fn look_up(owner: Owner) -> anyhow::Result<Account> {
    let (uid, gid) = (owner.uid.0, owner.gid.0);
    let Some(user) = User::from_uid(Uid::from_raw(uid))? else {
        let (home, shell) = ("/".into(), "/bin/sh".into());
        return Ok(Account { name: owner.user, uid, gid, groups: vec![gid], home, shell, is_known: false });
    };
    let groups = nix::unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    let mut groups: Vec<u32> = groups.into_iter().map(Gid::as_raw).chain([gid]).collect();
    groups.sort_unstable();
    groups.dedup();
    let shell = if user.shell.as_os_str().is_empty() { "/bin/sh".into() } else { user.shell };
    Ok(Account { name: user.name, uid, gid, groups, home: user.dir, shell, is_known: true })
}
