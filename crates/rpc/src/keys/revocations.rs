//! The certificates that are void. The list only grows, so any two copies merge.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use sluice_model::access::Peer;
use sluice_model::time::Timestamp;

use super::{Facts, KeyError, Secrecy, read, unusable, write};

const FILE: &str = "revoked";

/// For each host and role, the latest time of admission that no longer counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Revocations(BTreeMap<Peer, Timestamp>);

impl Revocations {
    pub fn until(&self, peer: &Peer) -> Option<Timestamp> {
        self.0.get(peer).copied()
    }

    pub fn covers(&self, certificate: &Facts) -> bool {
        self.until(&certificate.peer).is_some_and(|until| certificate.admitted <= until)
    }

    /// The time of admission for a host that comes in `now`, even if the clock has gone back.
    pub fn admission(&self, peer: &Peer, now: Timestamp) -> Timestamp {
        self.until(peer).map_or(now, |until| now.max(until + Duration::from_millis(1)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Peer, Timestamp)> {
        self.0.iter().map(|(peer, until)| (peer, *until))
    }

    /// Says whether anything was new.
    pub(super) fn merge(&mut self, others: impl IntoIterator<Item = (Peer, Timestamp)>) -> bool {
        let mut is_changed = false;
        for (peer, until) in others {
            if self.until(&peer).is_none_or(|known| known < until) {
                self.0.insert(peer, until);
                is_changed = true;
            }
        }
        is_changed
    }

    pub(super) fn read(folder: &Path) -> Result<Self, KeyError> {
        let path = folder.join(FILE);
        let text = match read(&path, Secrecy::Public) {
            Err(KeyError::Missing(_)) => return Ok(Self::default()),
            other => other?,
        };
        let entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [role, host, until] => {
                Some((Peer { role: role.parse().ok()?, host: host.into() }, Timestamp(until.parse().ok()?)))
            }
            _ => None,
        };
        let mut list = Self::default();
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let damaged = || unusable(&path)(format!("line {number} is not ROLE HOST MILLISECONDS"));
            list.merge([entry(line).ok_or_else(damaged)?]);
        }
        Ok(list)
    }

    /// Daemons of one host share the file, and each knows another part of the list.
    pub(super) fn add_to_file(&self, folder: &Path) -> Result<(), KeyError> {
        let mut all = Self::read(folder)?;
        if !all.merge(self.0.clone()) {
            return Ok(());
        }
        let mut text = String::new();
        for (Peer { role, host }, until) in all.iter() {
            let _ = writeln!(text, "{role} {host} {}", until.0);
        }
        write(&folder.join(FILE), &text, Secrecy::Public)
    }
}

impl FromIterator<(Peer, Timestamp)> for Revocations {
    fn from_iter<I: IntoIterator<Item = (Peer, Timestamp)>>(entries: I) -> Self {
        let mut list = Self::default();
        list.merge(entries);
        list
    }
}
