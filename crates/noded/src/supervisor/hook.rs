//! Runs a site's own programs, with the agent's privileges: prologs, epilogs and the like.

use std::fs::{File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{SIGKILL, SigSet};
use nix::unistd::Pid;
use sluice_model::signal::Signal;

use crate::cgroup::{Confinement, StepCgroup};
use crate::launch::plan::{Environment, HookPlan, Plan};
use crate::task::TaskEnd;
use crate::{descriptors, processes};

/// How much of a failed program's output goes to the agent's log.
const QUOTED_OUTPUT_BYTES: u64 = 1000;
/// How long what is left in a hook's cgroup gets to die.
const CLEAR_LIMIT: Duration = Duration::from_secs(10);

pub fn run(plan: &Plan, hook: &HookPlan) -> anyhow::Result<TaskEnd> {
    let deadline = hook.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let programs = expand(&hook.programs)?;
    let path = plan.folder.hook_output(&plan.task);
    let output = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    let cgroup = plan.confinement.as_ref().map(Confinement::create).transpose()?;
    let result = programs.iter().try_for_each(|program| {
        let mut command = command(program, &plan.environment, cgroup.clone());
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        finish(command, deadline).with_context(|| program.display().to_string())
    });
    if let Some(cgroup) = cgroup {
        cgroup.destroy(Instant::now() + CLEAR_LIMIT);
    }
    match result {
        Ok(()) => Ok(TaskEnd::now(TaskEnd::SUCCESS)),
        Err(error) => bail!("{error:#}; its output ends with {:?}", tail(&output)?.trim()),
    }
}

/// A pattern's matches run in reverse order of name, as in Slurm. It may have none.
fn expand(programs: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut expanded = Vec::new();
    for program in programs {
        match program.to_str().filter(|text| text.contains(['*', '?', '['])) {
            None => expanded.push(program.clone()),
            Some(pattern) => {
                let options =
                    glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
                let matches = glob::glob_with(pattern, options).with_context(|| pattern.to_owned())?;
                expanded.extend(matches.collect::<Result<Vec<_>, _>>()?.into_iter().rev());
            }
        }
    }
    Ok(expanded)
}

pub fn command(program: &Path, environment: &Environment, cgroup: Option<StepCgroup>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.pairs()).stdin(Stdio::null()).process_group(0);
    let prepare = move || {
        // If the supervisor is killed the program counts as failed, and must not go on.
        nix::sys::prctl::set_pdeathsig(SIGKILL)?;
        SigSet::all().thread_unblock()?;
        processes::expose_to_oom_killer();
        cgroup.as_ref().map_or(Ok(()), StepCgroup::enter)
    };
    // SAFETY: a supervisor has one thread, so its forked copy may do anything.
    unsafe { command.pre_exec(prepare) };
    command
}

/// Runs the program, and kills what it leaves in its process group. A daemon has left that group.
pub fn finish(mut command: Command, deadline: Option<Instant>) -> anyhow::Result<()> {
    let children = processes::child_signals()?;
    let mut child = command.spawn()?;
    let status = loop {
        children.read_signal()?;
        let status = child.try_wait()?;
        if status.is_some() || !descriptors::wait([children.as_fd()], deadline) {
            break status;
        }
    };
    processes::signal_group(Pid::from_raw(child.id() as i32), Signal::KILL);
    let status = status.context("timed out")?;
    ensure!(status.success(), "{status}");
    Ok(())
}

fn tail(file: &File) -> std::io::Result<String> {
    let mut bytes = vec![0; QUOTED_OUTPUT_BYTES as usize];
    let length = file.read_at(&mut bytes, file.metadata()?.len().saturating_sub(QUOTED_OUTPUT_BYTES))?;
    Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
}
