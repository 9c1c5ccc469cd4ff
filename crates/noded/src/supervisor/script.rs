//! The batch script's process, from the fork to the exec.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::{self, Pid};
use sluice_model::agent::StepOutcome;

use super::channel::{Channel, Fault, Voice};
use super::{program, user};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Account, Plan, ScriptPlan, entries_in};
use crate::{descriptors, processes};

pub struct Script<'a> {
    plan: &'a Plan,
    script: &'a ScriptPlan,
    channel: Channel,
    error_file: Option<File>,
    fault: Option<Fault>,
}

impl<'a> Script<'a> {
    pub fn start(
        plan: &'a Plan,
        script: &'a ScriptPlan,
        text: &[u8],
        cgroup: Option<&StepCgroup>,
    ) -> anyhow::Result<(Self, Pid)> {
        let path = plan.folder.script();
        write_private_copy(&path, &script.process.account, text)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (channel, voice) = Channel::open()?;
        let child = || {
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&[voice.as_fd()]) };
            Launch { plan, script, path, voice: &voice }.run(cgroup, text).unwrap_or_else(|fault| {
                user::complain(io::stderr(), fault.text());
                voice.failed(fault);
                1
            })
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
    voice: &'a Voice,
}

impl Launch<'_> {
    /// Returns only if the script does not start, with the exit code that Slurm gives that.
    fn run(&self, cgroup: Option<&StepCgroup>, text: &[u8]) -> Result<i32, Fault> {
        let process = &self.script.process;
        user::enter_job(process, self.script.cpus.as_deref(), cgroup, user::Leads::Session)?;
        // Before the files, whose missing folders are made: a missing work folder is not.
        let moved = user::change_folder(&process.work_dir);
        self.open_files()?;
        self.script.notice.iter().for_each(|notice| user::complain(io::stderr(), notice));
        if let Err(why) = moved {
            user::complain(io::stderr(), &why);
        }
        let env = match program::prepare(process, self.plan.environment.clone())? {
            Ok(env) => env,
            Err(code) => return Ok(code),
        };
        let unusable = |why: &str| Fault::Node(format!("users cannot run {}: {why}", self.path.display()));
        unistd::access(&self.path, unistd::AccessFlags::X_OK).map_err(|error| unusable(error.desc()))?;
        let path = CString::new(self.path.as_os_str().as_bytes()).map_err(|_| unusable("bad path"))?;
        let arguments: Vec<_> = [&path].into_iter().chain(&self.script.arguments).collect();
        let block = env.block();
        let entries = entries_in(&block);
        user::apply_limits(process);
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

    fn open_files(&self) -> Result<(), Fault> {
        let ScriptPlan { input, output, error, process, .. } = self.script;
        let stdout = user::open_output(Path::new(output), process.append)?;
        let separate =
            (error != output).then(|| user::open_output(Path::new(error), process.append)).transpose()?;
        let stderr = separate.as_ref().unwrap_or(&stdout);
        user::connect([None, Some(stdout.as_fd()), Some(stderr.as_fd())])?;
        self.voice.prepared(0, &[stderr.as_fd()])?;
        user::connect([Some(user::open_input(Path::new(input))?.as_fd()), None, None])
    }
}
