//! A cgroup for jobs that is not the agent's own.
//!
//! systemd kills what is left in a service's cgroup when the service stops, and on version 2 cannot start
//! the service again while its cgroup has limits beneath it. So the agent's unit has a scope made for jobs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::setup::{AGENT_LEAF, own_folder};
use super::{naming, write};

/// Holds the cgroup's path as `/proc/PID/cgroup` shows it.
const VARIABLE: &str = "SLUICE_JOBS_CGROUP";

pub struct Shelter {
    /// What `/proc/self/cgroup` would hold for a process that has moved there.
    pub memberships: String,
    /// One in each hierarchy that has it. systemd leaves some of version 1's alone.
    folders: Vec<PathBuf>,
}

impl Shelter {
    /// `None` if jobs go beneath the agent.
    pub fn find() -> io::Result<Option<Self>> {
        let Some(path) = std::env::var(VARIABLE).ok().filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let (mounts, own) =
            (fs::read_to_string("/proc/self/mountinfo")?, fs::read_to_string("/proc/self/cgroup")?);
        Self::at(&path, &mounts, &own).map(Some)
    }

    fn at(path: &str, mounts: &str, own: &str) -> io::Result<Self> {
        let mut shelter = Self { memberships: String::new(), folders: Vec::new() };
        for line in own.lines() {
            let controllers = line.split(':').nth(1).unwrap_or_default();
            let controller = controllers.split(',').next().filter(|name| !name.is_empty());
            let moved = format!(":{controllers}:{path}");
            let folder = own_folder(controller, mounts, &moved).filter(|folder| folder.is_dir());
            shelter.memberships.extend([if folder.is_some() { &moved } else { line }, "\n"]);
            shelter.folders.extend(folder);
        }
        if shelter.folders.is_empty() {
            let why = format!("{VARIABLE} names {path}, which is no cgroup; with systemd, restart the agent");
            return Err(io::Error::new(io::ErrorKind::NotFound, why));
        }
        Ok(shelter)
    }

    /// Moves a keeper in, before it has forked anything.
    pub fn admit(&self, pid: u32) -> io::Result<()> {
        self.folders.iter().try_for_each(|folder| write(&leaf_of(folder)?, "cgroup.procs", pid))
    }
}

fn leaf_of(folder: &Path) -> io::Result<PathBuf> {
    let is_unified = folder.join("cgroup.controllers").exists();
    let leaf = if is_unified { folder.join(AGENT_LEAF) } else { folder.into() };
    fs::create_dir_all(&leaf).map_err(|error| naming(&leaf, &error))?;
    Ok(leaf)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stands_in_for_the_agents_cgroup_in_the_hierarchies_that_have_it() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().display();
        let mounts = format!(
            "40 36 0:36 / {root}/memory rw - cgroup cgroup rw,memory\n\
             42 36 0:38 / {root}/freezer rw - cgroup cgroup rw,freezer\n\
             46 36 0:42 / {root}/unified rw - cgroup2 cgroup2 rw\n"
        );
        let own = "6:freezer:/\n4:memory:/noded.service\n0::/noded.service\n";
        let missing = Shelter::at("/jobs.scope", &mounts, own).err().unwrap().to_string();
        assert!(missing.contains("/jobs.scope, which is no cgroup"), "{missing}");

        let folders = ["memory", "unified"].map(|name| PathBuf::from(format!("{root}/{name}/jobs.scope")));
        folders.iter().try_for_each(fs::create_dir_all).unwrap();
        let shelter = Shelter::at("/jobs.scope", &mounts, own).unwrap();
        assert_eq!(shelter.memberships, "6:freezer:/\n:memory:/jobs.scope\n::/jobs.scope\n");
        assert_eq!(shelter.folders, folders);
    }
}
