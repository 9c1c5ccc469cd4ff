//! The batch script's process, from the fork to the exec.

use std::ffi::{CString, OsStr};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use nix::unistd::{self, Pid};
use sluice_model::agent::StepOutcome;

use super::channel::{Channel, Fault, Voice};
use super::{program, user};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Account, Plan, ScriptPlan, entries_in};
use crate::stage::Stage;
use crate::{descriptors, processes};
use sluice_model::signal::Signal;

/// How long the opening of its files may hold up the supervisor.
const EARLY_LIMIT: Duration = Duration::from_secs(10);

pub struct Script<'a> {
    plan: &'a Plan,
    script: &'a ScriptPlan,
    channel: Channel,
    error_file: Option<File>,
    fault: Option<Fault>,
}

/// Opens the script's files ahead of it, for what there is to say until it starts. Returns the error file.
pub fn open_early(script: &ScriptPlan) -> Option<File> {
    let ((mut channel, voice), process) = (Channel::open().ok()?, &script.process);
    let open = || {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(process.umask));
        let _ = user::change_folder(&process.work_dir);
        // The script will meet the same failure, and report it.
        let _ = open_outputs(script, process.append, &voice);
    };
    processes::signal(user::do_as(&process.account, &[voice.as_fd()], EARLY_LIMIT, open), Signal::KILL);
    channel.listen()?.1.pop()
}

/// Connects them, and sends the supervisor the error file.
fn open_outputs(script: &ScriptPlan, append: bool, voice: &Voice) -> Result<(), Fault> {
    let ScriptPlan { output, error, .. } = script;
    let stdout = user::open_output(Path::new(output), append)?;
    let separate = (error != output).then(|| user::open_output(Path::new(error), append)).transpose()?;
    let stderr = separate.as_ref().unwrap_or(&stdout);
    user::connect([None, Some(stdout.as_fd()), Some(stderr.as_fd())])?;
    voice.prepared(0, &[stderr.as_fd()])
}

impl<'a> Script<'a> {
    /// With `is_opened`, its files have had [`open_early`].
    pub fn start(
        plan: &'a Plan,
        script: &'a ScriptPlan,
        text: &[u8],
        cgroup: Option<&StepCgroup>,
        (stage, is_opened): (Option<&Stage>, bool),
    ) -> anyhow::Result<(Self, Pid)> {
        let path = plan.folder.script();
        write_private_copy(&path, &script.process.account, text)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (channel, voice) = Channel::open()?;
        let child = || {
            // SAFETY: the child never returns to the owners of the others.
            unsafe {
                descriptors::close_all_but(&Vec::from_iter(
                    stage.into_iter().flat_map(Stage::descriptors).chain([voice.as_fd()]),
                ))
            };
            let append = script.process.append || is_opened;
            Launch { plan, script, path, stage, append, voice: &voice }.run(cgroup, text).unwrap_or_else(
                |fault| {
                    user::complain(io::stderr(), fault.text());
                    voice.failed(fault);
                    1
                },
            )
        };
        let pid = processes::fork(child).context("cannot start a process")?;
        Ok((Self { plan, script, channel, error_file: None, fault: None }, pid))
    }

    pub fn channel(&self) -> Option<BorrowedFd<'_>> {
        self.channel.fd()
    }

    /// Takes in what the child has said on the channel.
    pub fn listen(&mut self) {
        while let Some((word, mut files)) = self.channel.listen() {
            match word {
                Ok(_) => self.error_file = files.pop(),
                Err(fault) => self.fault = Some(fault),
            }
        }
    }

    /// Why the script could not be started.
    pub fn fault(&self) -> Option<StepOutcome> {
        self.fault.clone().map(Fault::outcome)
    }

    /// Adds a line to the error file.
    pub fn complain(&self, text: &str) {
        self.error_file.iter().for_each(|file| user::complain_as(&self.script.process.account, file, text));
    }

    /// Starts `TaskEpilog`, if there is one and the script got as far as its files.
    pub fn start_epilog(&self, pid: Pid, cgroup: Option<&StepCgroup>) -> Option<Pid> {
        let (environment, error) = (&self.plan.environment, Some(self.error_file.as_ref()?.as_fd()));
        let ended = program::Ended { pid, environment, cpus: self.script.cpus.as_deref(), error };
        program::start_epilogs(&self.script.process, &ended, cgroup)
    }
}

fn write_private_copy(path: &Path, account: &Account, text: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(text)?;
    user::give_to(account, file)
}

/// The child's side.
struct Launch<'a> {
    plan: &'a Plan,
    script: &'a ScriptPlan,
    path: PathBuf,
    stage: Option<&'a Stage>,
    append: bool,
    voice: &'a Voice,
}

impl Launch<'_> {
    /// Returns only if the script does not start, with the exit code that Slurm gives that.
    fn run(&self, cgroup: Option<&StepCgroup>, text: &[u8]) -> Result<i32, Fault> {
        let process = &self.script.process;
        user::enter_job(process, self.script.cpus.as_deref(), cgroup, self.stage, user::Leads::Session)?;
        // Before the files, whose missing folders are made: a missing work folder is not.
        let moved = program::enter_folder(self.stage, process);
        open_outputs(self.script, self.append, self.voice)?;
        user::connect([Some(user::open_input(Path::new(&self.script.input))?.as_fd()), None, None])?;
        self.script.notice.iter().for_each(|notice| user::complain(io::stderr(), notice));
        if let Err(why) = moved {
            user::complain(io::stderr(), &why);
        }
        let mut env = match program::prepare(process, self.plan.environment.clone())? {
            Ok(env) => env,
            Err(code) => return Ok(code),
        };
        let unusable = |why: &str| {
            // The job's own mounts may have hidden it.
            let fault = if self.stage.is_some() { Fault::Job } else { Fault::Node };
            fault(format!("users cannot run {}: {why}", self.path.display()))
        };
        unistd::access(&self.path, unistd::AccessFlags::X_OK).map_err(|error| unusable(error.desc()))?;
        let path = CString::new(self.path.as_os_str().as_bytes()).map_err(|_| unusable("bad path"))?;
        let entrypoint = match program::enter_stage(self.stage, process, &mut env) {
            Ok(entrypoint) => entrypoint,
            Err(code) => return Ok(code),
        };
        let arguments: Vec<_> = entrypoint.iter().chain([&path]).chain(&self.script.arguments).collect();
        let found =
            program::find_program(Path::new(OsStr::from_bytes(arguments[0].as_bytes())), env.get("PATH"));
        let program = CString::new(found.as_os_str().as_bytes()).unwrap_or_default();
        let block = env.block();
        let entries = entries_in(&block);
        user::apply_limits(process);
        let Err(error) = unistd::execve(&program, &arguments, &entries);
        let first_line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let interpreter = String::from_utf8_lossy(first_line.strip_prefix(b"#!").unwrap_or_default());
        let subject = match error {
            nix::Error::ENOENT | nix::Error::EACCES if entrypoint.is_empty() => {
                format!("bad interpreter({})", interpreter.trim())
            }
            _ => found.display().to_string(),
        };
        user::complain(io::stderr(), &format!("execve(): {subject}: {}", error.desc()));
        Ok(error as i32)
    }
}
