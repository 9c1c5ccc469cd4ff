//! What a batch script and a step's task have in common: an environment, and the task prologs and epilogs.

use std::ffi::{CString, OsStr};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use crate::stage::Stage;
use anyhow::anyhow;
use nix::unistd::{self, AccessFlags, Pid};
use sluice_model::spec::MAX_ENVIRONMENT_BYTES;

use super::channel::Fault;
use super::{describe, login, user};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Environment, ProcessPlan};
use crate::{descriptors, processes};

/// Completes the environment of this process, which is the user's by now, and runs the task prologs.
/// The inner error is the exit code after one of those has failed.
pub fn prepare(process: &ProcessPlan, own: Environment) -> Result<Result<Environment, i32>, Fault> {
    let mut env = base_environment(process)?;
    env.merge(own);
    env.set("SLURM_TASK_PID", Pid::this());
    let temporary = user::temporary_folder(env.get("TMPDIR").map(Path::new)).to_owned();
    env.set_bytes(b"TMPDIR", temporary.as_os_str().as_bytes());
    for program in &process.task_prologs {
        let (code, why) = match run_prolog(program, &mut env) {
            Ok(status) if status.success() => continue,
            Ok(status) => (status.code(), status.to_string()),
            Err(error) => (None, format!("{error:#}")),
        };
        user::complain(io::stderr(), &format!("TaskProlog failed: {why}"));
        return Ok(Err(code.unwrap_or(1)));
    }
    Ok(Ok(env))
}

fn base_environment(process: &ProcessPlan) -> Result<Environment, Fault> {
    let account = &process.account;
    match process.login_environment.then(|| login::capture(account, login::TIMEOUT)) {
        None => Ok(Environment::default()),
        Some(Ok(env)) => Ok(env),
        Some(Err(error)) => {
            let why = format!("cannot get the login environment of {}: {}", account.name, describe(&error));
            if error.kind() == io::ErrorKind::TimedOut {
                return Err(Fault::Job(why));
            }
            // A service account's shell refuses logins.
            user::complain(io::stderr(), &why);
            Ok(login::basic(account))
        }
    }
}

fn hook(program: &Path, environment: &Environment, context: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.pairs()).env("SLURM_SCRIPT_CONTEXT", context).stdin(Stdio::null());
    command
}

/// Obeys the `export NAME=value`, `unset NAME` and `print TEXT` lines that the program writes.
fn run_prolog(program: &Path, env: &mut Environment) -> anyhow::Result<ExitStatus> {
    let spawned = hook(program, env, "prolog_task").stdout(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| anyhow!("{}: {}", program.display(), describe(&error)))?;
    let mut output = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(MAX_ENVIRONMENT_BYTES as u64).read_to_end(&mut output)?;
    }
    let status = child.wait()?;
    for line in output.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start) {
        if let Some(entry) = line.strip_prefix(b"export ") {
            env.put(entry.trim_ascii_start());
        } else if let Some(unwanted) = line.strip_prefix(b"unset ") {
            env.remove_if(|name| name == unwanted.trim_ascii());
        } else if let Some(text) = line.strip_prefix(b"print ") {
            io::stdout().write_all(&[text, b"\n"].concat())?;
        }
    }
    Ok(status)
}

/// A script or task that has ended, as its epilogs are told of it.
pub struct Ended<'a> {
    pub pid: Pid,
    pub environment: &'a Environment,
    pub cpus: Option<&'a [u32]>,
    pub error: Option<BorrowedFd<'a>>,
}

/// Starts a child that runs the task epilogs in turn, if there are any.
pub fn start_epilogs(process: &ProcessPlan, ended: &Ended<'_>, cgroup: Option<&StepCgroup>) -> Option<Pid> {
    let run = || -> anyhow::Result<()> {
        ended.error.map_or(Ok(()), unistd::dup2_stderr)?;
        // SAFETY: the child never returns to the descriptors' owners.
        unsafe { descriptors::close_all_but(&[]) };
        user::enter_job(process, ended.cpus, cgroup, None, user::Leads::Session)?;
        // The task was already told if this fails.
        let _ = user::change_folder(&process.work_dir);
        for program in &process.task_epilogs {
            let mut command = hook(program, ended.environment, "epilog_task");
            let why = match command.env("SLURM_TASK_PID", ended.pid.to_string()).status() {
                Ok(status) if status.success() => continue,
                Ok(status) => status.to_string(),
                Err(error) => format!("{}: {}", program.display(), describe(&error)),
            };
            user::complain(io::stderr(), &format!("TaskEpilog failed: {why}"));
        }
        Ok(())
    };
    let child = || {
        run().unwrap_or_else(|error| user::complain(io::stderr(), &format!("TaskEpilog failed: {error:#}")));
        0
    };
    process.task_epilogs.first().and_then(|_| processes::fork(child).ok())
}

/// A bare name that is not in `PATH` is left to be tried in the work folder, as in Slurm.
pub fn find_program(name: &Path, search_path: Option<&OsStr>) -> PathBuf {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return std::env::current_dir().unwrap_or_default().join(name);
    }
    let candidates = search_path.into_iter().flat_map(std::env::split_paths).map(|folder| folder.join(name));
    let mut files = candidates.filter(|path| path.is_file()).peekable();
    let first = files.peek().cloned();
    let can_run = |path: &PathBuf| unistd::access(path, AccessFlags::X_OK).is_ok();
    // One that may not be run makes a better error than none.
    files.chain([name.to_owned()]).find(can_run).or(first).unwrap_or_else(|| name.to_owned())
}

/// Enters the step's container, if it has one, and returns the words that go before its command. The error is
/// the exit code, and has been explained.
pub fn enter_stage(
    stage: Option<&Stage>,
    process: &ProcessPlan,
    env: &mut Environment,
) -> Result<Vec<CString>, i32> {
    stage.map_or(Ok(Vec::new()), |stage| stage.enter(env, &process.work_dir)).map_err(|error| {
        user::complain(io::stderr(), &format!("{error:#}"));
        1
    })
}

/// A container has folders of its own, so one that the host lacks is worth no complaint.
pub fn enter_folder(stage: Option<&Stage>, process: &ProcessPlan) -> Result<(), String> {
    user::change_folder(&process.work_dir)
        .or_else(|why| if stage.is_some_and(Stage::is_container) { Ok(()) } else { Err(why) })
}
