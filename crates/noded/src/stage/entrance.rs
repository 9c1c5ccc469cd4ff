//! How a script or task enters the namespaces that were made for its step.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::{Deserialize, Serialize};
use sluice_model::container::OPTIONS_VARIABLE;

use super::container::Layers;
use super::datasets::Cached;
use crate::gpu::{MPS_FOLDER_VARIABLE, PORTION_VARIABLES, VISIBILITY_VARIABLES};
use crate::launch::plan::Environment;

/// Says which container a process is in. An srun that is run there already has the image's variables.
const MARK_VARIABLE: &str = "SLURM_JOB_CONTAINER_ID";
const TORCH_VARIABLES: [&str; 5] = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];

#[derive(Default, Serialize, Deserialize)]
pub struct Scenery {
    variables: Environment,
    /// The user has chosen where a dataset is, and could so show a setuid program any `/etc`.
    bars_privileges: bool,
    pub interior: Option<Interior>,
}

#[derive(Serialize, Deserialize)]
pub struct Interior {
    pub mark: String,
    /// For the sruns that are run in it.
    pub options: String,
    /// The image's.
    pub variables: Vec<(String, String)>,
    pub kept_variables: Vec<String>,
    /// Lists of folders, each with one to add at its end.
    pub search_paths: Vec<(String, String)>,
    pub chosen_dir: Option<PathBuf>,
    pub image_dir: Option<PathBuf>,
    pub entrypoint: Vec<String>,
    pub is_root: bool,
    pub layers: Layers,
}

impl Scenery {
    pub(super) fn of(datasets: &[Cached]) -> Self {
        let mut scenery =
            Self { bars_privileges: datasets.iter().any(|cached| cached.is_chosen), ..Self::default() };
        for Cached { wanted, target, .. } in datasets {
            scenery.variables.set(&wanted.variable(), target.display());
        }
        scenery
    }
}

pub struct Stage {
    pub scenery: Scenery,
    mounts: OwnedFd,
    /// Without one, `mounts` is root's own work.
    user: Option<OwnedFd>,
}

impl Stage {
    /// From what comes with `Word::Set`.
    pub fn new(fds: Vec<OwnedFd>) -> Result<Self> {
        let mut fds = fds.into_iter();
        let (scenery, mounts) = fds.next().zip(fds.next()).context("the step's mounts were lost")?;
        Ok(Self { scenery: super::from_file(scenery)?, mounts, user: fds.next() })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [&self.mounts].into_iter().chain(&self.user).map(AsFd::as_fd)
    }

    pub fn is_container(&self) -> bool {
        self.scenery.interior.is_some()
    }

    pub fn maps_to_root(&self) -> bool {
        self.scenery.interior.as_ref().is_some_and(|interior| interior.is_root)
    }

    /// The last thing that a process does as root.
    pub fn enter_as_root(&self) -> nix::Result<()> {
        if self.user.is_none() {
            if self.scenery.bars_privileges {
                nix::sys::prctl::set_no_new_privs()?;
            }
            setns(&self.mounts, CloneFlags::CLONE_NEWNS)?;
        }
        Ok(())
    }

    /// The last thing before the exec, so that the job's files and task prologs are the host's. Returns the
    /// words that go before its command.
    pub fn enter(&self, env: &mut Environment, work_dir: &OsStr) -> Result<Vec<CString>> {
        env.merge(self.scenery.variables.clone());
        let Some(user) = &self.user else { return Ok(Vec::new()) };
        let here = std::env::current_dir();
        nix::sys::prctl::set_no_new_privs()?;
        setns(user, CloneFlags::CLONE_NEWUSER)
            .and_then(|()| setns(&self.mounts, CloneFlags::CLONE_NEWNS))
            .context("cannot enter the step's mounts")?;
        match &self.scenery.interior {
            Some(interior) => interior.settle(env, work_dir.as_ref()),
            None => here
                .and_then(std::env::set_current_dir)
                .map(|()| Vec::new())
                .context("cannot return to the job's folder"),
        }
    }
}

/// An image must not tell a task which rank or GPUs it has.
fn is_ours(name: &str) -> bool {
    ["SLURM", "SLUICE_", "PMI_", "PMIX_"].iter().any(|start| name.starts_with(start))
        || VISIBILITY_VARIABLES
            .iter()
            .chain(&PORTION_VARIABLES)
            .chain(&TORCH_VARIABLES)
            .chain(&[MPS_FOLDER_VARIABLE])
            .any(|own| *own == name)
}

impl Interior {
    fn settle(&self, env: &mut Environment, work_dir: &Path) -> Result<Vec<CString>> {
        let is_nested = env.get(MARK_VARIABLE) == Some(self.mark.as_ref());
        for (name, value) in &self.variables {
            if env.get(name).is_none() || !(is_nested || is_ours(name) || self.kept_variables.contains(name))
            {
                env.set(name, value);
            }
        }
        for (name, last) in &self.search_paths {
            let list = env.get(name).unwrap_or_default().as_bytes().to_vec();
            if list.split(|byte| *byte == b':').all(|folder| folder != last.as_bytes()) {
                env.set_bytes(
                    name.as_bytes(),
                    &[&list[..], if list.is_empty() { &b""[..] } else { b":" }, last.as_bytes()].concat(),
                );
            }
        }
        if env.get("TMPDIR").is_some_and(|folder| !Path::new(folder).is_dir()) {
            env.set("TMPDIR", "/tmp");
        }
        env.set(MARK_VARIABLE, &self.mark);
        env.set(OPTIONS_VARIABLE, &self.options);
        let folders = [
            self.chosen_dir.as_deref(),
            is_nested.then_some(work_dir),
            self.image_dir.as_deref(),
            Some(work_dir),
            Some(Path::new("/")),
        ];
        let entered = folders.into_iter().flatten().find(|folder| std::env::set_current_dir(folder).is_ok());
        entered.inspect(|folder| env.set_bytes(b"PWD", folder.as_os_str().as_bytes()));
        if self.is_root {
            pretend_to_change_owners().context("cannot pretend to be root")?;
        }
        Ok(self.entrypoint.iter().filter_map(|word| CString::new(word.as_str()).ok()).collect())
    }
}

/// The namespace has one user, so these calls would fail, and package managers with them. They succeed
/// and do nothing instead.
fn pretend_to_change_owners() -> Result<()> {
    use libc::*;
    let calls = [
        #[cfg(target_arch = "x86_64")]
        SYS_chown,
        #[cfg(target_arch = "x86_64")]
        SYS_lchown,
        SYS_fchown,
        SYS_fchownat,
        SYS_setuid,
        SYS_setgid,
        SYS_setreuid,
        SYS_setregid,
        SYS_setresuid,
        SYS_setresgid,
        SYS_setgroups,
    ];
    let rules = BTreeMap::from_iter(calls.map(|call| (call, Vec::new())));
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(0),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
