//! The programs that srun runs on its own host before and after a step.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use anyhow::{Result, bail};
use nix::sys::signal::SigSet;
use sluice_model::launch_settings::LaunchSettings;

use super::NAME;
use crate::allocation::environment::Environment;
use crate::options::Options;
use crate::session;

#[derive(Clone, Copy)]
pub enum Hook {
    Prolog,
    Epilog,
}

impl Hook {
    /// It gets the step's command as its arguments, and the step's `SLURM_` variables over srun's own. Says
    /// whether there was one to run.
    pub fn run(
        self,
        options: &Options,
        settings: &LaunchSettings,
        environment: &Environment,
    ) -> Result<bool> {
        let (name, configured) = match self {
            Self::Prolog => ("prolog", &settings.srun_prolog),
            Self::Epilog => ("epilog", &settings.srun_epilog),
        };
        let program = options.value(name).or(configured.as_deref());
        let Some(program) = program.filter(|path| !path.is_empty() && !path.eq_ignore_ascii_case("none"))
        else {
            return Ok(false);
        };
        let of_step = environment.iter().filter(|(name, _)| name.starts_with(b"SLURM_"));
        let mut command = Command::new(program);
        command
            .args(&options.operands)
            .envs(of_step.map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
        command.env("SLURM_SCRIPT_CONTEXT", format!("{name}_srun"));
        // SAFETY: changing the signal mask is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        let status = match command.status() {
            Ok(status) => status,
            // As in Slurm: a host that lacks the site's program can still start steps.
            Err(why) => {
                session::error(NAME, format_args!("cannot run the srun {name} {program}: {why}"));
                return Ok(false);
            }
        };
        match (self, status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)) {
            (_, 0) => Ok(true),
            (Self::Prolog, code) => bail!("srun prolog failed rc = {code}. Aborting step."),
            (Self::Epilog, code) => bail!("srun epilog failed status={code}"),
        }
    }
}
