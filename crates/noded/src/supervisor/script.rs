//! The batch script's process, from the fork to the exec, and the task prolog and epilog around it.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::unistd::{self, Pid};
use sluice_model::agent::StepOutcome;
use sluice_model::spec::MAX_ENVIRONMENT_BYTES;

use super::{describe, login, user};
use crate::cgroup::StepCgroup;
use crate::descriptors::{self, Received};
use crate::launch::plan::{Environment, Plan, ScriptPlan};
use crate::processes;

/// The first byte of what the child tells the supervisor before the exec.
const ERROR_FILE: u8 = b'E';
const JOB_FAULT: u8 = b'J';
const NODE_FAULT: u8 = b'N';
/// How long a line for the job's error file may hold up the supervisor.
const COMPLAINT_LIMIT: Duration = Duration::from_secs(2);

pub struct Script<'a> {
    plan: &'a Plan,
    script: &'a ScriptPlan,
    cgroup: Option<StepCgroup>,
    /// Closes at the exec.
    channel: Option<OwnedFd>,
    error_file: Option<File>,
    fault: Option<StepOutcome>,
}

impl<'a> Script<'a> {
    pub fn start(
        plan: &'a Plan,
        script: &'a ScriptPlan,
        text: &[u8],
        cgroup: Option<StepCgroup>,
    ) -> anyhow::Result<(Self, Pid)> {
        let path = plan.folder.script();
        write_private_copy(&path, script, text)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (channel, theirs) = descriptors::pair()?;
        let child = || {
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&[theirs.as_fd()]) };
            let launch = Launch { plan, script, path, channel: theirs.as_fd() };
            launch.run(cgroup.as_ref(), text).unwrap_or_else(|(kind, why)| {
                user::complain(io::stderr(), &why);
                // Without this the supervisor still has the exit code.
                let _ = descriptors::send(theirs.as_fd(), &[&[kind], why.as_bytes()].concat(), &[]);
                1
            })
        };
        let pid = processes::fork(child).context("cannot start a process")?;
        Ok((Self { plan, script, cgroup, channel: Some(channel), error_file: None, fault: None }, pid))
    }

    pub fn channel(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    /// Takes in what the child has said on the channel.
    pub fn listen(&mut self) {
        loop {
            let (message, fds) = match self.channel().map(descriptors::receive) {
                Some(Received::Message(message, fds)) => (message, fds),
                Some(Received::Nothing) => return,
                Some(Received::Closed) | None => return self.channel = None,
            };
            let why = || String::from_utf8_lossy(&message[1..]).into_owned();
            match message[0] {
                JOB_FAULT => self.fault = Some(StepOutcome::JobFault(why())),
                NODE_FAULT => self.fault = Some(StepOutcome::NodeFault(why())),
                _ => self.error_file = fds.into_iter().next().map(File::from),
            }
        }
    }

    /// Why the script could not be started.
    pub fn fault(&self) -> Option<StepOutcome> {
        self.fault.clone()
    }

    /// Adds a line to the error file. A child writes it, as the user: with root's rights a write
    /// could pass a quota, and it may hang.
    pub fn complain(&self, text: &str) {
        let Some(file) = &self.error_file else { return };
        let Ok((done, held)) = descriptors::pair() else { return };
        let child = move || {
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&[file.as_fd(), held.as_fd()]) };
            processes::expose_to_oom_killer();
            i32::from(user::assume(&self.script.account).map(|()| user::complain(file, text)).is_err())
        };
        if processes::fork(child).is_ok() {
            descriptors::wait([done.as_fd()], Some(Instant::now() + COMPLAINT_LIMIT));
        }
    }

    /// Starts `TaskEpilog`, if there is one and the script got as far as its files.
    pub fn start_epilog(&self, script_pid: Pid) -> Option<Pid> {
        let (program, error_file) = self.script.task_epilog.as_ref().zip(self.error_file.as_ref())?;
        let child = || {
            let run = || -> anyhow::Result<()> {
                unistd::dup2_stderr(error_file)?;
                // SAFETY: the child never returns to the descriptors' owners.
                unsafe { descriptors::close_all_but(&[]) };
                user::enter_job(self.script, self.cgroup.as_ref())?;
                // The script was already told if this fails.
                let _ = user::change_folder(&self.script.work_dir);
                let mut command = task_hook(program, &self.plan.environment, "epilog_task");
                Err(command.env("SLURM_TASK_PID", script_pid.to_string()).exec().into())
            };
            run().unwrap_or_else(|error| {
                user::complain(io::stderr(), &format!("TaskEpilog failed: {error:#}"))
            });
            1
        };
        processes::fork(child).ok()
    }
}

fn write_private_copy(path: &Path, script: &ScriptPlan, text: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(text)?;
    let group = unistd::geteuid().is_root().then_some(script.account.gid);
    std::os::unix::fs::fchown(&file, Some(script.account.uid), group)
}

fn task_hook(program: &Path, environment: &Environment, context: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.pairs()).env("SLURM_SCRIPT_CONTEXT", context).stdin(Stdio::null());
    command
}

/// Whose fault it is, and what went wrong.
type Fault = (u8, String);

/// The child's side.
struct Launch<'a> {
    plan: &'a Plan,
    script: &'a ScriptPlan,
    path: PathBuf,
    channel: BorrowedFd<'a>,
}

impl Launch<'_> {
    /// Returns only if the script does not start, with the exit code that Slurm gives that.
    fn run(&self, cgroup: Option<&StepCgroup>, text: &[u8]) -> Result<i32, Fault> {
        user::enter_job(self.script, cgroup).map_err(|error| (NODE_FAULT, format!("{error:#}")))?;
        // Before the files, whose missing folders are made: a missing work folder is not.
        let moved = user::change_folder(&self.script.work_dir);
        self.open_files().map_err(|why| (JOB_FAULT, why))?;
        if let Err(why) = moved {
            user::complain(io::stderr(), &why);
        }
        let mut env = self.environment()?;
        let failure = match self.script.task_prolog.as_ref().map(|program| run_task_prolog(program, &mut env))
        {
            Some(Ok(status)) if !status.success() => Some((status.code(), status.to_string())),
            Some(Err(error)) => Some((None, format!("{error:#}"))),
            Some(Ok(_)) | None => None,
        };
        if let Some((code, why)) = failure {
            user::complain(io::stderr(), &format!("TaskProlog failed: {why}"));
            return Ok(code.unwrap_or(1));
        }
        let unusable = |why: &str| (NODE_FAULT, format!("users cannot run {}: {why}", self.path.display()));
        unistd::access(&self.path, unistd::AccessFlags::X_OK).map_err(|error| unusable(error.desc()))?;
        let path = CString::new(self.path.as_os_str().as_bytes()).map_err(|_| unusable("bad path"))?;
        let arguments: Vec<_> = [&path].into_iter().chain(&self.script.arguments).collect();
        let entries = env.entries();
        user::apply_limits(self.script);
        let Err(error) = unistd::execve(&path, &arguments, &entries);
        let first_line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let interpreter = String::from_utf8_lossy(first_line.strip_prefix(b"#!").unwrap_or_default());
        let subject = match error {
            nix::Error::ENOENT | nix::Error::EACCES => format!("bad interpreter({})", interpreter.trim()),
            _ => self.path.display().to_string(),
        };
        user::complain(io::stderr(), &format!("execve(): {subject}: {}", error.desc()));
        Ok(error as i32)
    }

    fn open_files(&self) -> Result<(), String> {
        let ScriptPlan { input, output, error, append, .. } = self.script;
        let failed = |path: &str, cause: io::Error| format!("cannot open {path}: {}", describe(&cause));
        let open = |path: &str| user::open_output(path, *append).map_err(|cause| failed(path, cause));
        let stdout = open(output)?;
        let separate = (error != output).then(|| open(error)).transpose()?;
        let stderr = separate.as_ref().unwrap_or(&stdout);
        let connect = || {
            unistd::dup2_stdout(&stdout)?;
            unistd::dup2_stderr(stderr)?;
            descriptors::send(self.channel, &[ERROR_FILE], &[stderr.as_fd()])
        };
        connect().map_err(|cause| failed(error, cause))?;
        let stdin = OpenOptions::new().read(true).custom_flags(libc::O_NOCTTY).open(input);
        stdin.and_then(|file| Ok(unistd::dup2_stdin(file)?)).map_err(|cause| failed(input, cause))
    }

    fn environment(&self) -> Result<Environment, Fault> {
        let account = &self.script.account;
        let mut env = match self.script.login_environment.then(|| login::capture(account, login::TIMEOUT)) {
            None => Environment::default(),
            Some(Ok(env)) => env,
            Some(Err(error)) => {
                let why =
                    format!("cannot get the login environment of {}: {}", account.name, describe(&error));
                if error.kind() == io::ErrorKind::TimedOut {
                    return Err((JOB_FAULT, why));
                }
                // A service account's shell refuses logins.
                user::complain(io::stderr(), &why);
                login::basic(account)
            }
        };
        env.merge(self.plan.environment.clone());
        env.set("SLURM_TASK_PID", Pid::this());
        let temporary = user::temporary_folder(env.get("TMPDIR").map(Path::new)).to_owned();
        env.set_bytes(b"TMPDIR", temporary.as_os_str().as_bytes());
        Ok(env)
    }
}

/// Obeys the `export NAME=value`, `unset NAME` and `print TEXT` lines that the program writes.
fn run_task_prolog(program: &Path, env: &mut Environment) -> anyhow::Result<ExitStatus> {
    let spawned = task_hook(program, env, "prolog_task").stdout(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| program.display().to_string())?;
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
