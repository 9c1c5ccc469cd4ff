//! Resources other than GPUs: whether the node has those it is configured with, and their devices.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use sluice_config::ResourceLine;
use sluice_model::allocation::NodeShare;
use sluice_model::gres::{Gres, is_of_kind};

#[derive(Debug, Default)]
pub struct Others {
    /// Each device's files by the name of its resource, in the order in which a share numbers them.
    devices: BTreeMap<String, Vec<Vec<PathBuf>>>,
    /// The files of all that gres.conf lists, even beyond the configured count.
    guarded: Vec<PathBuf>,
    pub shortfall: Option<String>,
}

impl Others {
    /// A resource that no line describes is as slurm.conf says.
    pub fn find(configured: &[Gres], lines: &[&ResourceLine]) -> Self {
        let mut others = Self::default();
        for gres in configured.iter().filter(|gres| gres.is_counted()) {
            let fits = |line: &&&ResourceLine| {
                line.name == gres.name && (line.kind.is_none() || is_of_kind(&gres.kind, &line.kind))
            };
            let own: Vec<_> = lines.iter().filter(fits).copied().collect();
            let found = match own.iter().any(|line| !line.devices.is_empty()) {
                true => others.add_devices(gres, &own),
                false => own
                    .iter()
                    .map(|line| line.count.unwrap_or(1))
                    .reduce(u64::saturating_add)
                    .unwrap_or(gres.count),
            };
            if found < gres.count {
                let Gres { name, count, .. } = gres;
                others.shortfall.get_or_insert(format!(
                    "gres/{name} count reported lower than configured ({found} < {count})"
                ));
            }
        }
        others
    }

    /// Returns how many it found.
    fn add_devices(&mut self, gres: &Gres, lines: &[&ResourceLine]) -> u64 {
        let listed = || lines.iter().flat_map(|line| &line.devices);
        let known = self.devices.entry(gres.name.clone()).or_default();
        let is_usable =
            |files: &&Vec<PathBuf>| files.iter().all(|file| file.exists()) && !known.contains(files);
        let found: Vec<_> = listed().filter(is_usable).take(gres.count as usize).cloned().collect();
        let count = found.len() as u64;
        known.extend(found);
        for file in listed().flatten() {
            match file.metadata().map(|metadata| metadata.file_type().is_char_device()) {
                Ok(true) => self.guarded.push(file.clone()),
                Ok(false) => {
                    tracing::warn!("{} is no character device, so any job may open it", file.display())
                }
                Err(error) => tracing::warn!("gres.conf names {}: {error}", file.display()),
            }
        }
        count
    }

    /// The files that a job with this share must not open.
    pub fn denied_to<'a>(&'a self, share: &'a NodeShare) -> impl Iterator<Item = &'a PathBuf> {
        let mut allowed = Vec::new();
        for (name, devices) in
            self.devices.iter().filter(|(name, _)| share.gres.iter().any(|gres| gres.name == **name))
        {
            let own: Vec<_> = share.portions.iter().filter(|portion| portion.name == *name).collect();
            // One that is not used up names no device, and all are the job's to use.
            let is_own = |at: &u32| own.is_empty() || own.iter().any(|portion| portion.device == *at);
            allowed.extend((0..).zip(devices).filter(|(at, _)| is_own(at)).flat_map(|(_, files)| files));
        }
        self.guarded.iter().filter(move |file| !allowed.contains(file))
    }
}
