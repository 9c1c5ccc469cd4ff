//! One step's cgroups, as its supervisor makes and uses them.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Cgroups, Controller, DeviceNumber, MemoryLimit, device_filter, write};

/// A step that ends removes the job's cgroup if it is the last, perhaps just as another step starts.
const CREATE_ATTEMPTS: usize = 3;

/// Each limit applies only if `cgroups` has its controller.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub cgroups: Cgroups,
    pub job: String,
    pub step: String,
    pub cpus: String,
    pub job_memory: MemoryLimit,
    /// If the step has less than its job.
    pub step_memory: Option<MemoryLimit>,
    pub denied: Vec<DeviceNumber>,
}

impl Confinement {
    pub fn create(&self) -> anyhow::Result<StepCgroup> {
        let job = self.cgroups.beneath(&self.job);
        let cgroup = StepCgroup { step: job.beneath(&self.step), job };
        let mut made = self.make(&cgroup);
        for _ in 1..CREATE_ATTEMPTS {
            made = made.or_else(|_| self.make(&cgroup));
        }
        if made.is_err() {
            cgroup.destroy(Instant::now());
        }
        made.map(|()| cgroup).context("cannot make the job's cgroup")
    }

    fn make(&self, StepCgroup { job, step }: &StepCgroup) -> io::Result<()> {
        job.make(true)?;
        job.limit_memory(&self.job_memory)?;
        step.make(false)?;
        self.step_memory.iter().try_for_each(|limit| step.limit_memory(limit))?;
        if let Some(folder) = step.folder(Controller::Cpuset) {
            write(folder, "cpuset.cpus", &self.cpus)?;
        }
        match step.folder(Controller::Devices).filter(|_| !self.denied.is_empty()) {
            Some(folder) if step.unified => device_filter::attach(folder, &self.denied),
            Some(folder) => self.denied.iter().try_for_each(|DeviceNumber { major, minor }| {
                write(folder, "devices.deny", format!("c {major}:{minor} rwm"))
            }),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepCgroup {
    job: Cgroups,
    step: Cgroups,
}

impl StepCgroup {
    /// Moves the calling process in. It must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        // Moving one's own thread spares version 1 a lock that every fork on the machine takes.
        let file = if self.step.unified { "cgroup.procs" } else { "tasks" };
        self.step.folders().into_iter().try_for_each(|folder| write(folder, file, 0))
    }

    fn tracker(&self) -> Option<&Path> {
        self.step.folder(Controller::Freezer)
    }

    pub fn processes(&self) -> Vec<Pid> {
        self.tracker().map(super::processes_in).unwrap_or_default()
    }

    /// False if the kernel cannot.
    pub fn freeze(&self, frozen: bool) -> bool {
        let (file, value) = match self.step.unified {
            true => ("cgroup.freeze", if frozen { "1" } else { "0" }),
            false => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
        };
        self.tracker().is_some_and(|folder| write(folder, file, value).is_ok())
    }

    pub fn kill(&self) {
        self.tracker().into_iter().for_each(super::kill_all);
    }

    pub fn oom_kills(&self) -> u64 {
        let file = if self.step.unified { "memory.events" } else { "memory.oom_control" };
        let text = self
            .step
            .folder(Controller::Memory)
            .and_then(|folder| fs::read_to_string(folder.join(file)).ok());
        text.and_then(|text| crate::host::number_after(&text, "oom_kill ")).unwrap_or(0)
    }

    /// False if some process is left at `deadline`.
    pub fn destroy(&self, deadline: Instant) -> bool {
        let emptied = super::destroy(&self.step.folders(), deadline);
        super::remove_if_unused(&self.job.folders());
        emptied
    }
}
