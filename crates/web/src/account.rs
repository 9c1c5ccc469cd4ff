//! A user as the system's directory knows them.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

const FRESH_FOR: Duration = Duration::from_secs(30);
const MOST_CACHED: usize = 10_000;
const NOBODY: u32 = 65_534;

pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub home: PathBuf,
}

impl Account {
    fn look_up(name: &str) -> Option<Self> {
        let User { name, uid, gid, dir, .. } = User::from_name(name).ok()??;
        Some(Self { groups: getgrouplist(&CString::new(&*name).ok()?, gid).ok()?, name, uid, gid, home: dir })
    }

    /// For a viewer who has no account on the cluster.
    pub fn guest(name: &str) -> Self {
        Self {
            name: name.into(),
            uid: NOBODY.into(),
            gid: NOBODY.into(),
            groups: Vec::new(),
            home: "/".into(),
        }
    }

    pub fn group_names(&self) -> Vec<String> {
        self.groups.iter().filter_map(|gid| Some(Group::from_gid(*gid).ok()??.name)).collect()
    }
}

#[derive(Default)]
pub struct Accounts(Mutex<HashMap<String, (Instant, Arc<Account>)>>);

impl Accounts {
    /// A slow directory holds up only the user who needs it.
    pub async fn named(&self, name: &str) -> Option<Arc<Account>> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, account)) = entries().get(name).filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Some(account.clone());
        }
        let asked = name.to_owned();
        let account = Arc::new(tokio::task::spawn_blocking(move || Account::look_up(&asked)).await.ok()??);
        let mut entries = entries();
        if entries.len() >= MOST_CACHED {
            entries.clear();
        }
        entries.insert(name.into(), (Instant::now(), account.clone()));
        Some(account)
    }
}
