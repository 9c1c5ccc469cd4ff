//! Finds the job that a login to this node belongs in, and moves it there.
//!
//! It reads the spool and not the agent, so that users can log in while that restarts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::Pid;
use sluice_model::ids::{JobId, Uid};

use crate::cgroup;
use crate::spool::{self, Identity};
use crate::task::Task;

/// The extern step of a running job, which has all of the job's cores, memory and GPUs on this node.
pub struct Lodging {
    pub job: JobId,
    cgroups: Vec<PathBuf>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoLodging {
    NoJob,
    Suspended(JobId),
    /// The job has no extern step in a cgroup.
    Uncontained(JobId),
}

impl Lodging {
    /// In the newest of the user's jobs that can take a process.
    pub fn find(spool: &Path, user: Uid) -> Result<Result<Self, NoLodging>> {
        let roots = Identity::read(spool)?.unwrap_or_default().cgroup_roots();
        let mut obstacle = None;
        for (id, history) in spool::peek(spool)?.into_iter().rev() {
            let is_over = history.terminating.is_some() || history.end_of(Task::BATCH).is_some();
            if is_over || history.grant.is_none_or(|grant| grant.owner.uid != user) {
                continue;
            }
            let step = |root: &PathBuf| root.join(cgroup::job_name(id)).join(Task::EXTERN.to_string());
            let cgroups = Vec::from_iter(roots.iter().map(step).filter(|folder| folder.is_dir()));
            obstacle.get_or_insert(match () {
                () if cgroups.is_empty() => NoLodging::Uncontained(id.job),
                () if cgroups.iter().any(|folder| cgroup::is_frozen(folder)) => NoLodging::Suspended(id.job),
                () => return Ok(Ok(Self { job: id.job, cgroups })),
            });
        }
        Ok(Err(obstacle.unwrap_or(NoLodging::NoJob)))
    }

    /// The process and all that it starts then share the job's limits, and end with it.
    pub fn admit(&self, process: Pid) -> Result<()> {
        let moved = self.cgroups.iter().try_for_each(|folder| cgroup::move_into(folder, process));
        moved.with_context(|| format!("cannot enter job {}", self.job))
    }
}
