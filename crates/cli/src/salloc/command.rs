//! The command that salloc runs, and its environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::unistd::{AccessFlags, User, access, getuid};
use sluice_model::environment;
use sluice_model::interactive::RunningJob;
use sluice_model::spec::Submission;

use crate::allocation::environment::{ours, submit_place};
use crate::allocation::{container, step_defaults};
use crate::options::Options;
use crate::session::Cluster;
use sluice_model::container::OPTIONS_VARIABLE;

const FALLBACK_SHELL: &str = "/bin/sh";

pub struct UserCommand {
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
}

impl UserCommand {
    /// Does all that can fail before the job is asked for, and enters the directory of `--chdir`.
    pub fn prepare(
        cluster: &mut Cluster,
        whole: &Options,
        components: &[Options],
        submissions: &[Submission],
    ) -> Result<Self> {
        let mut variables =
            step_defaults::of_job(components.iter().zip(submissions.iter().map(|part| &part.spec)))?;
        variables.extend(submit_place()?.into_iter().map(|(name, value)| (name.into(), value)));
        variables.extend(
            container::of_job(components)?.map(|container| (OPTIONS_VARIABLE.into(), container.as_options())),
        );
        if let Some(directory) = whole.value("chdir").filter(|directory| !directory.is_empty()) {
            std::env::set_current_dir(directory).with_context(|| format!("chdir({directory})"))?;
        }
        let (program, arguments) = match whole.operands.split_first() {
            Some((program, arguments)) => (program.clone(), arguments.to_vec()),
            None => default_command(cluster)?,
        };
        Ok(Self { program, arguments, variables })
    }

    /// `mask` is the signal mask that salloc was started with.
    pub fn spawn(self, jobs: &[RunningJob], mask: SigSet) -> Result<Child> {
        let name = self.program.display();
        let path = locate(&self.program).with_context(|| format!("Unable to find command \"{name}\""))?;
        let mut command = Command::new(path);
        command.arg0(&self.program).args(self.arguments);
        let mut inherited = ours();
        inherited.retain(|name, _| !is_of_enclosing_job(name));
        command
            .env_clear()
            .envs(inherited.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
        command.envs(environment::launcher_defaults(|name| std::env::var_os(name)));
        command.envs(crate::clusters::chosen().map(|name| (crate::clusters::VARIABLE, name)));
        command.envs(job_variables(jobs)).envs(self.variables);
        // SAFETY: setting the mask is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
        command.spawn().with_context(|| format!("Unable to exec command \"{name}\""))
    }
}

/// The user's shell, here or as the job's interactive step.
fn default_command(cluster: &mut Cluster) -> Result<(OsString, Vec<OsString>)> {
    let user = User::from_uid(getuid()).ok().flatten();
    let shell = user.map(|user| user.shell.into_os_string()).filter(|shell| !shell.is_empty());
    let shell = shell.unwrap_or_else(|| FALLBACK_SHELL.into());
    let Some(step_options) = cluster.launch_settings()?.interactive_step else {
        return Ok((shell, Vec::new()));
    };
    // The site's options are written for a shell to read, and usually end in `$SHELL`.
    let line = format!("export SHELL=\"${{SHELL:-$1}}\"; exec \"$0\" srun {step_options}");
    let sluice = std::env::current_exe().context("cannot find srun")?;
    Ok((FALLBACK_SHELL.into(), vec!["-c".into(), line.into(), sluice.into(), shell]))
}

/// A bare name is looked for along `PATH`, and then in the current directory.
fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).exists().then(|| program.into());
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search).chain([".".into()]);
    let mut candidates = folders.map(|folder| Path::new(".").join(folder).join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn is_of_enclosing_job(name: &[u8]) -> bool {
    let is_of_component = |name: &str| name.contains("_HET_GROUP_") || name.contains("_PACK_GROUP_");
    environment::describes_job(name)
        || str::from_utf8(name).is_ok_and(|name| name.starts_with("SLURM_") && is_of_component(name))
}

fn job_variables(jobs: &[RunningJob]) -> environment::Variables {
    // Unlike a batch script, the command is not told of memory that the job got by default.
    let as_asked = |job: &RunningJob| RunningJob { memory: job.spec.resources.memory, ..job.clone() };
    environment::of_allocation(&jobs.iter().map(as_asked).collect::<Vec<_>>())
}
