//! Tracks and confines jobs with cgroups, version 1 or 2.
//!
//! Beneath the agent's cgroup, or its [`Shelter`], each hierarchy has `sluice-RANDOM/job-ID/STEP`.
//! Memory is limited for the job as a whole, and memory, CPUs and devices for each step.

mod device_filter;
mod setup;
mod shelter;
mod step;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use sluice_config::CgroupSettings;
use sluice_model::ids::AttemptId;
use sluice_model::signal::Signal;

pub use self::shelter::Shelter;
pub use self::step::{Confinement, StepCgroup};
use crate::processes;

/// The longest pause between looks at a cgroup that is not yet empty: version 1 has no event for that.
const MAX_EMPTYING_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    Freezer,
    Devices,
    Memory,
    Cpuset,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Freezer => "freezer",
            Self::Devices => "devices",
            Self::Memory => "memory",
            Self::Cpuset => "cpuset",
        }
    }
}

/// The agent's own cgroups.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroups {
    /// Version 2, where all the folders are the same.
    unified: bool,
    /// The controllers in use, the freezer always among them.
    folders: Vec<(Controller, PathBuf)>,
}

impl Cgroups {
    fn folder(&self, wanted: Controller) -> Option<&Path> {
        self.folders.iter().find(|(controller, _)| *controller == wanted).map(|(_, folder)| folder.as_path())
    }

    /// Each once.
    pub fn folders(&self) -> Vec<&Path> {
        let mut folders: Vec<_> = self.folders.iter().map(|(_, folder)| folder.as_path()).collect();
        folders.sort_unstable();
        folders.dedup();
        folders
    }

    fn beneath(&self, name: &str) -> Self {
        let folders = self.folders.iter().map(|(controller, folder)| (*controller, folder.join(name)));
        Self { unified: self.unified, folders: folders.collect() }
    }

    /// Makes the folders, fit for cgroups to be made beneath them if `is_parent`.
    fn make(&self, is_parent: bool) -> io::Result<()> {
        for folder in self.folders() {
            match fs::create_dir(folder) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(naming(folder, &error));
                }
                _ => {}
            }
        }
        match self.folder(Controller::Cpuset) {
            _ if self.unified && is_parent => self.delegate(),
            // A version 1 cpuset starts out empty, and no process can enter it.
            Some(folder) if !self.unified => {
                ["cpuset.cpus", "cpuset.mems"].into_iter().try_for_each(|file| {
                    write(folder, file, fs::read_to_string(folder.with_file_name(file))?.trim())
                })
            }
            _ => Ok(()),
        }
    }

    /// In version 2, makes the controllers available to the cgroups beneath these.
    fn delegate(&self) -> io::Result<()> {
        [Controller::Memory, Controller::Cpuset].into_iter().try_for_each(|controller| {
            let enable = |folder| write(folder, "cgroup.subtree_control", format!("+{}", controller.name()));
            self.folder(controller).map_or(Ok(()), enable)
        })
    }

    fn limit_memory(&self, limit: &MemoryLimit) -> io::Result<()> {
        let Some(folder) = self.folder(Controller::Memory) else { return Ok(()) };
        let swap = limit.swap_bytes;
        let settings = match self.unified {
            true => vec![("memory.max", Some(limit.bytes)), ("memory.swap.max", swap)],
            false => vec![
                ("memory.limit_in_bytes", Some(limit.bytes)),
                ("memory.memsw.limit_in_bytes", swap.map(|swap| limit.bytes.saturating_add(swap))),
                ("memory.swappiness", limit.swappiness.map(u64::from)),
            ],
        };
        settings
            .into_iter()
            .try_for_each(|(file, value)| value.map_or(Ok(()), |value| write(folder, file, value)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimit {
    bytes: u64,
    /// On top of `bytes`; `None` is unlimited.
    swap_bytes: Option<u64>,
    swappiness: Option<u32>,
}

impl MemoryLimit {
    /// A job that was given no memory in particular may use the node's.
    pub fn new(settings: &CgroupSettings, job_mb: u64, node_mb: u64) -> Self {
        let part = |megabytes: u64, percent: f64| (megabytes as f64 * 1_048_576.0 * percent / 100.0) as u64;
        let job_mb = if job_mb == 0 { node_mb } else { job_mb };
        let memory = part(job_mb, settings.allowed_memory_percent)
            .min(part(node_mb, settings.max_memory_percent))
            .max(part(settings.min_memory_mb, 100.0));
        let swap = part(job_mb, settings.allowed_swap_percent).min(part(node_mb, settings.max_swap_percent));
        let (bytes, swap_bytes) = match (settings.constrain_memory, settings.constrain_swap) {
            // Only the sum is limited.
            (false, true) => (memory.saturating_add(swap), Some(0)),
            (_, constrain_swap) => (memory, constrain_swap.then_some(swap)),
        };
        Self { bytes, swap_bytes, swappiness: settings.swappiness }
    }
}

/// A character device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

pub fn job_name(attempt: AttemptId) -> String {
    format!("job-{attempt}")
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn write(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = folder.join(file);
    let written = OpenOptions::new()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.map_err(|error| naming(&path, &error))
}

pub fn move_into(folder: &Path, process: Pid) -> io::Result<()> {
    write(folder, "cgroup.procs", process)
}

/// Whichever version and controller `folder` is of.
pub fn is_frozen(folder: &Path) -> bool {
    let differs =
        |(file, thawed)| fs::read_to_string(folder.join(file)).is_ok_and(|state| state.trim() != thawed);
    [("cgroup.freeze", "0"), ("freezer.state", "THAWED")].into_iter().any(differs)
}

/// A cgroup and all beneath it, the deepest first.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| tree(&child.path())).chain([folder.to_owned()]).collect()
}

fn processes_in(folder: &Path) -> Vec<Pid> {
    let lists =
        tree(folder).into_iter().filter_map(|cgroup| fs::read_to_string(cgroup.join("cgroup.procs")).ok());
    let lists: Vec<_> = lists.collect();
    lists
        .iter()
        .flat_map(|list| list.lines())
        .filter_map(|line| line.parse().ok().map(Pid::from_raw))
        .collect()
}

/// Whichever version and controller `folder` is of: the files of the others are simply not there.
fn kill_all(folder: &Path) {
    if write(folder, "cgroup.kill", 1).is_err() {
        processes::signal(processes_in(folder), Signal::KILL);
        for cgroup in tree(folder) {
            // A process frozen by version 1 dies only when thawed.
            let _ = write(&cgroup, "freezer.state", "THAWED");
        }
    }
}

fn remove(folder: &Path) -> bool {
    fs::remove_dir(folder).map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |()| true)
}

/// Kills whatever is in these cgroups and removes them. False if some process is left at `deadline`.
pub fn destroy(folders: &[impl AsRef<Path>], deadline: Instant) -> bool {
    let mut left: Vec<&Path> = folders.iter().map(AsRef::as_ref).filter(|folder| !remove(folder)).collect();
    let mut pause = Duration::from_millis(1);
    while !left.is_empty() {
        left.iter().for_each(|folder| kill_all(folder));
        std::thread::sleep(pause);
        left.retain(|folder| !tree(folder).iter().all(|cgroup| remove(cgroup)));
        if deadline <= Instant::now() {
            break;
        }
        pause = MAX_EMPTYING_PAUSE.min(pause * 2);
    }
    left.is_empty()
}

/// Clears up after a step whose supervisor could not, beneath any of the agent's cgroups.
pub fn destroy_step(roots: &[PathBuf], attempt: AttemptId, step: &str, deadline: Instant) -> bool {
    let jobs: Vec<_> = roots.iter().map(|root| root.join(job_name(attempt))).collect();
    let emptied = destroy(&jobs.iter().map(|job| job.join(step)).collect::<Vec<_>>(), deadline);
    remove_if_unused(&jobs);
    emptied
}

/// The kernel refuses to remove a cgroup that has processes or children.
pub fn remove_if_unused(folders: &[impl AsRef<Path>]) {
    for folder in folders {
        remove(folder.as_ref());
    }
}

#[cfg(test)]
mod tests {
    use sluice_config::CgroupVersion;

    use super::*;

    fn settings() -> CgroupSettings {
        CgroupSettings {
            version: CgroupVersion::Detect,
            constrain_cores: false,
            constrain_devices: false,
            constrain_memory: true,
            constrain_swap: true,
            allowed_memory_percent: 150.0,
            allowed_swap_percent: 10.0,
            max_memory_percent: 90.0,
            max_swap_percent: 5.0,
            min_memory_mb: 30,
            swappiness: None,
        }
    }

    fn megabytes(settings: &CgroupSettings, job_mb: u64) -> (u64, Option<u64>) {
        let limit = MemoryLimit::new(settings, job_mb, 1000);
        (limit.bytes >> 20, limit.swap_bytes.map(|bytes| bytes >> 20))
    }

    #[test]
    fn memory_is_a_share_of_the_jobs_between_a_floor_and_a_share_of_the_nodes() {
        assert_eq!(megabytes(&settings(), 100), (150, Some(10)));
        assert_eq!(megabytes(&settings(), 10), (30, Some(1)));
        assert_eq!(megabytes(&settings(), 0), (900, Some(50)));
        assert_eq!(megabytes(&CgroupSettings { constrain_swap: false, ..settings() }, 100), (150, None));
        assert_eq!(megabytes(&CgroupSettings { constrain_memory: false, ..settings() }, 100), (160, Some(0)));
    }
}
