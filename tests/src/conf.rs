//! The configuration files of a test's cluster.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Keys that a slurm.conf has many lines of. The first value tells them apart.
const REPEATABLE_KEYS: [&str; 5] = ["NodeName", "PartitionName", "SwitchName", "BlockName", "NodeSet"];

/// slurm.conf and the files beside it.
#[derive(Clone)]
pub struct Files {
    slurm_conf: Vec<String>,
    others: BTreeMap<String, String>,
}

impl Files {
    pub fn new(slurm_conf: &str, gres_conf: &str) -> Self {
        let others = [("gres.conf".into(), gres_conf.into())].into();
        Self { slurm_conf: slurm_conf.lines().map(Into::into).collect(), others }
    }

    /// Replaces the line of slurm.conf that sets the same thing, or adds this one.
    pub fn set(&mut self, line: &str) {
        match self.slurm_conf.iter_mut().find(|old| subject(old) == subject(line)) {
            Some(old) => *old = line.into(),
            None => self.slurm_conf.push(line.into()),
        }
    }

    pub fn append(&mut self, line: &str) {
        self.slurm_conf.push(line.into());
    }

    /// In the files beside slurm.conf.
    pub fn replace(&mut self, old: &str, new: &str) {
        self.others.values_mut().for_each(|text| *text = text.replace(old, new));
    }

    /// Removes the line that [`Self::set`] would replace.
    pub fn unset(&mut self, line: &str) {
        self.slurm_conf.retain(|old| subject(old) != subject(line));
    }

    pub fn add(&mut self, name: &str, text: &str) {
        self.others.insert(name.into(), text.into());
    }

    /// Scripts are made executable. `{etc}` in any file stands for `folder`.
    pub fn write_to(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
        let slurm_conf = ("slurm.conf".to_owned(), self.slurm_conf.join("\n") + "\n");
        for (name, text) in self.others.clone().into_iter().chain([slurm_conf]) {
            let (file, mode) = (folder.join(name), if text.starts_with("#!") { 0o755 } else { 0o644 });
            fs::write(&file, text.replace("{etc}", folder.to_str().unwrap())).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        }
    }
}

fn subject(line: &str) -> &str {
    let key = line.split('=').next().unwrap_or(line);
    if REPEATABLE_KEYS.contains(&key) { line.split(' ').next().unwrap_or(line) } else { key }
}
