//! A task's process, from the fork to the exec.

use std::ffi::{CString, OsStr};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{self, Pid};
use sluice_model::signal::{ExitStatus, Signal};

use super::streams::Wiring;
use super::{cannot_start, terminal};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Environment, ProcessPlan, arguments, entries_in};
use crate::launch::tasks::TaskSetup;
use crate::mpi::TaskPort;
use crate::processes::Reaped;
use crate::stage::Stage;
use crate::supervisor::channel::{Fault, Voice};
use crate::supervisor::user::{self, Leads};
use crate::supervisor::{describe, program};
use crate::{descriptors, processes};

/// As much of a `#!` line as the kernel reads.
const SHEBANG_BYTES: u64 = 256;

pub struct Child<'a> {
    pub index: usize,
    pub process: &'a ProcessPlan,
    pub setup: &'a mut TaskSetup,
    pub command: &'a [Bytes],
    pub wiring: &'a Wiring,
    pub mpi: Option<TaskPort>,
    pub cgroup: Option<&'a StepCgroup>,
    pub stage: Option<&'a Stage>,
    pub voice: &'a Voice,
    /// Ends once every task has opened its files, so that none truncates what another has written.
    pub start_line: &'a PipeReader,
}

impl Child<'_> {
    pub fn start(self, waits_for_children: bool) -> io::Result<Pid> {
        processes::fork(|| {
            let ends = self.wiring.wires.iter().flat_map(|wire| &wire.end).map(AsFd::as_fd);
            let others = [self.voice.as_fd(), self.start_line.as_fd()]
                .into_iter()
                .chain(self.stage.into_iter().flat_map(Stage::descriptors));
            let kept: Vec<_> = ends.chain(others).chain(self.mpi.as_ref().map(AsFd::as_fd)).collect();
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&kept) };
            // This process has its own copy, and cloning would fault in page after page.
            let env = std::mem::take(&mut self.setup.environment);
            let run = || self.run(env).unwrap_or_else(|fault| self.fail(fault));
            match waits_for_children {
                true => shepherd(run).unwrap_or_else(|error| self.fail(cannot_start(error))),
                false => run(),
            }
        })
    }

    fn fail(&self, fault: Fault) -> i32 {
        self.voice.failed(fault);
        1
    }

    /// Returns only if the program does not start, with the exit code that Slurm gives that.
    fn run(&self, mut env: Environment) -> Result<i32, Fault> {
        let leads = if self.wiring.has_terminal { Leads::Session } else { Leads::Group };
        user::enter_job(self.process, None, self.cgroup, self.stage, leads)?;
        self.bind().map_err(|why| Fault::Job(format!("cannot bind task {} to {why}", self.setup.rank)))?;
        let moved = program::enter_folder(self.stage, self.process);
        self.connect_streams()?;
        // Nothing is ever written to it.
        let _ = (&mut &*self.start_line).read_exact(&mut [0]);
        if let Err(why) = moved {
            user::complain(io::stderr(), &why);
        }
        // A stream that takes no more is for the program to find.
        let _ = io::stderr().write_all(self.setup.report(std::process::id()).as_bytes());
        match self.mpi.as_ref().map_or(Ok(Vec::new()), TaskPort::open) {
            Ok(variables) => variables.into_iter().for_each(|(name, value)| env.set(&name, value)),
            Err(error) => {
                user::complain(io::stderr(), &format!("{error:#}"));
                return Ok(1);
            }
        }
        Ok(program::prepare(self.process, env)?.map_or_else(|code| code, |env| self.execute(env)))
    }

    /// The user chose these, so a failure is not the node's.
    fn bind(&self) -> Result<(), String> {
        let TaskSetup { cpus, memory, .. } = &*self.setup;
        let failed = |what: &str, error| format!("{what}: {}", describe(&error));
        cpus.as_deref().map_or(Ok(()), user::bind_to).map_err(|error| failed("its CPUs", error))?;
        memory.iter().try_for_each(|policy| policy.apply()).map_err(|error| failed("its memory", error))
    }

    /// The supervisor is sent the files of output and error, in that order.
    fn connect_streams(&self) -> Result<(), Fault> {
        let [input, output, error] = self.wiring.wires.each_ref().map(|wire| wire.file.as_deref());
        let open =
            |path: Option<&Path>| path.map(|path| user::open_output(path, self.process.append)).transpose();
        let files = [input.map(user::open_input).transpose()?, open(output)?, open(error)?];
        let stream = |at: usize| {
            self.wiring.wires[at].end.as_ref().map(AsFd::as_fd).or(files[at].as_ref().map(AsFd::as_fd))
        };
        user::connect([0, 1, 2].map(stream))?;
        for end in self.wiring.wires.iter().flat_map(|wire| &wire.end) {
            descriptors::close_on_exec(end).context("cannot prepare a stream")?;
        }
        if self.wiring.has_terminal {
            terminal::take_control().context("cannot take the terminal")?;
        }
        self.voice.prepared(self.index, &files[1..].iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    fn execute(&self, mut env: Environment) -> i32 {
        let mut arguments = match program::enter_stage(self.stage, self.process, &mut env) {
            Ok(entrypoint) => [entrypoint, arguments(self.command)].concat(),
            Err(code) => return code,
        };
        let name = arguments.first().map_or(&[][..], |name| name.as_bytes());
        let path = program::find_program(Path::new(OsStr::from_bytes(name)), env.get("PATH"));
        let program = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        arguments.iter_mut().take(1).for_each(|first| first.clone_from(&program));
        let block = env.block();
        let entries = entries_in(&block);
        user::apply_limits(self.process);
        let Err(error) = unistd::execve(&program, &arguments, &entries);
        let culprit = match (error == Errno::ENOENT).then(|| interpreter(&path)).flatten() {
            Some(interpreter) => format!("bad interpreter({interpreter})"),
            None => path.display().to_string(),
        };
        user::complain(io::stderr(), &format!("execve(): {culprit}: {}", error.desc()));
        error as i32
    }
}

/// Runs `task` in a copy of this process, waits for all its descendants, and then ends as it did.
fn shepherd(task: impl FnOnce() -> i32) -> io::Result<i32> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let (first, mut exit) = (processes::fork(task)?, ExitStatus::SUCCESS);
    // SAFETY: from here this process only waits and exits.
    unsafe { descriptors::close_all_but(&[]) };
    while let Reaped::Child(pid, status, _) = processes::await_child() {
        exit = if pid == first { status } else { exit };
    }
    // A core file would hold the node's key.
    if exit.signal != 0
        && nix::sys::prctl::set_dumpable(false).and_then(|()| SigSet::all().thread_unblock()).is_ok()
    {
        processes::signal([Pid::this()], Signal(exit.signal));
    }
    Ok(if exit.signal == 0 { exit.code as i32 } else { 1 })
}

/// The program that a script's `#!` line names, with any carriage return made visible.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let name = text.split('\n').next()?.split([' ', '\t']).find(|word| !word.is_empty())?;
    Some(name.replace('\r', "^M"))
}
