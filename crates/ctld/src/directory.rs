//! Users and groups from the system's directory. Lookups run on their own threads and are cached, so a
//! slow directory holds up only the user who needs it.

use std::collections::HashMap;
use std::ffi::CString;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{self, Group, User};
use sluice_model::ids::{Gid, Uid};
use sluice_model::job::Owner;
use sluice_model::partition::Partition;
use sluice_model::reservation::GroupMembers;

const FRESH_FOR: Duration = Duration::from_secs(60);
const MOST_CACHED: usize = 100_000;

struct Cache<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Default + Send + 'static> Cache<K, V> {
    fn entries(&self) -> std::sync::MutexGuard<'_, HashMap<K, (Instant, V)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn get(&self, key: K, look_up: fn(K) -> V) -> V {
        if let Some((_, value)) = self.entries().get(&key).filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return value.clone();
        }
        let asked = key.clone();
        let value = tokio::task::spawn_blocking(move || look_up(asked)).await.unwrap_or_default();
        let mut entries = self.entries();
        if entries.len() >= MOST_CACHED {
            entries.clear();
        }
        entries.insert(key, (Instant::now(), value.clone()));
        value
    }
}

#[derive(Default)]
pub struct Directory {
    owners: Cache<(Uid, Option<Gid>), Option<Arc<Owner>>>,
    memberships: Cache<Arc<Owner>, Arc<[u32]>>,
    group_ids: Cache<String, Option<u32>>,
    user_names: Cache<String, Option<String>>,
    group_members: Cache<String, Option<GroupMembers>>,
}

impl Directory {
    /// With no `gid`, the user's own; `None` then if the user is unknown. Ids stand in for missing names.
    pub async fn owner(&self, uid: Uid, gid: Option<Gid>) -> Option<Arc<Owner>> {
        self.owners.get((uid, gid), look_up_owner).await
    }

    /// The partitions whose `AllowGroups` leave a user out.
    pub async fn closed_partitions(&self, owner: &Arc<Owner>, partitions: &[Partition]) -> Vec<String> {
        let mut closed = Vec::new();
        for partition in partitions.iter().filter(|partition| !partition.allow_groups.is_empty()) {
            let memberships = self.memberships.get(owner.clone(), look_up_memberships).await;
            let mut is_member = false;
            for group in &partition.allow_groups {
                is_member = is_member
                    || self
                        .group_ids
                        .get(group.clone(), look_up_group)
                        .await
                        .is_some_and(|gid| memberships.contains(&gid));
            }
            closed.extend((!is_member).then(|| partition.name.clone()));
        }
        closed
    }

    /// The name of a user who is given by name or by id.
    pub async fn user_name(&self, user: &str) -> Option<String> {
        self.user_names.get(user.into(), look_up_user_name).await
    }

    pub async fn group_members(&self, group: &str) -> Option<GroupMembers> {
        self.group_members.get(group.into(), look_up_members).await
    }

    pub fn forget(&self) {
        self.user_names.entries().clear();
        self.group_members.entries().clear();
        self.owners.entries().clear();
        self.memberships.entries().clear();
        self.group_ids.entries().clear();
    }
}

fn look_up_owner((uid, gid): (Uid, Option<Gid>)) -> Option<Arc<Owner>> {
    let user = User::from_uid(uid.0.into()).ok().flatten();
    let gid = gid.or(user.as_ref().map(|user| Gid(user.gid.as_raw())))?;
    let group =
        Group::from_gid(gid.0.into()).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name);
    Some(Owner { uid, gid, user: user.map_or_else(|| uid.to_string(), |user| user.name), group }.into())
}

fn look_up_memberships(owner: Arc<Owner>) -> Arc<[u32]> {
    let primary =
        User::from_uid(owner.uid.0.into()).ok().flatten().map_or(owner.gid.0.into(), |user| user.gid);
    let groups =
        CString::new(owner.user.as_str()).ok().and_then(|name| unistd::getgrouplist(&name, primary).ok());
    groups.into_iter().flatten().map(unistd::Gid::as_raw).chain([owner.gid.0]).collect()
}

fn look_up_group(name: String) -> Option<u32> {
    Group::from_name(&name).ok().flatten().map(|group| group.gid.as_raw()).or_else(|| name.parse().ok())
}

fn look_up_user_name(user: String) -> Option<String> {
    let by_id = || User::from_uid(user.parse::<u32>().ok()?.into()).ok()?;
    User::from_name(&user).ok().flatten().or_else(by_id).map(|user| user.name)
}

fn look_up_members(name: String) -> Option<GroupMembers> {
    let group = Group::from_gid(look_up_group(name.clone())?.into()).ok()??;
    Some(GroupMembers { name, gid: Gid(group.gid.as_raw()), users: group.mem })
}
