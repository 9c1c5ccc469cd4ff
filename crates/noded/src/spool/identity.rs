//! What the agent remembers about itself.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use sluice_model::ids::StoreId;

use crate::machine::Allegiance;

const FILE: &str = "identity.json";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    boot_id: String,
    pub incarnation: u64,
    store: Option<u64>,
    epoch: u64,
    /// Random, as clusters on one machine may share every other name.
    pub cgroup_name: String,
    /// Every cgroup made under that name: jobs may be left in those of an earlier configuration.
    pub cgroups: BTreeSet<PathBuf>,
    /// The device files at each position that a grant may name.
    #[serde(default)]
    pub gpus: Vec<Vec<PathBuf>>,
}

fn random() -> anyhow::Result<u64> {
    getrandom::u64().map_err(|error| anyhow::anyhow!("cannot draw a random number: {error}"))
}

impl Identity {
    pub fn read(spool: &Path) -> anyhow::Result<Option<Self>> {
        let path = spool.join(FILE);
        let parsed = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => serde_json::from_slice(&read.with_context(|| format!("cannot read {}", path.display()))?),
        };
        let damaged =
            |error: &_| tracing::warn!("{} is damaged, so this node starts afresh: {error}", path.display());
        Ok(parsed.inspect_err(damaged).ok())
    }

    /// The identity for this boot, and whether the stored one was of another.
    pub fn renew(stored: Option<Self>, boot_id: &str) -> anyhow::Result<(Self, bool)> {
        let (boot_id, incarnation) = (boot_id.to_owned(), random()?);
        Ok(match stored {
            Some(stored) if stored.boot_id == boot_id => (stored, false),
            Some(stored) => (Self { boot_id, incarnation, gpus: Vec::new(), ..stored }, true),
            None => {
                let cgroup_name = format!("sluice-{:016x}", random()?);
                (Self { boot_id, incarnation, cgroup_name, ..Self::default() }, false)
            }
        })
    }

    pub fn draw_incarnation(&mut self) -> anyhow::Result<()> {
        self.incarnation = random()?;
        Ok(())
    }

    pub fn cgroup_roots(&self) -> Vec<PathBuf> {
        self.cgroups.iter().cloned().collect()
    }

    pub fn allegiance(&self) -> Option<Allegiance> {
        self.store.map(|store| Allegiance { store: StoreId(store), epoch: self.epoch })
    }

    pub fn set_allegiance(&mut self, allegiance: Allegiance) {
        (self.store, self.epoch) = (Some(allegiance.store.0), allegiance.epoch);
    }

    /// Writes nothing if nothing has changed, so that an agent can start on a full disk.
    pub fn write(&self, spool: &Path) -> anyhow::Result<()> {
        let (path, draft) = (spool.join(FILE), spool.join(format!("{FILE}.new")));
        let text = serde_json::to_vec_pretty(self)?;
        if fs::read(&path).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        let write = || {
            let mut file = File::create(&draft)?;
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
            file.write_all(&text)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An identity that cannot be read ends every job, so a field that is added needs a default.
    #[test]
    fn an_identity_of_the_first_release_is_read() {
        let stored = r#"{"boot_id": "b", "incarnation": 1, "store": 5, "epoch": 2, "cgroup_name": "sluice-0",
                         "cgroups": ["/sys/fs/cgroup/sluice-0"], "gpus": [["/dev/nvidia0"]]}"#;
        let identity: Identity = serde_json::from_str(stored).unwrap();
        assert_eq!(identity.allegiance(), Some(Allegiance { store: StoreId(5), epoch: 2 }));
        assert_eq!(identity.gpus, [[Path::new("/dev/nvidia0")]]);
    }
}
