//! The half of `sluice up` that the user sees: it waits for the cluster, then runs the command in it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use sluice_rpc::client::SOCKET_VARIABLE;

use super::{CLUSTER_FAILED, Options, process, sample};
use crate::tell;

/// How long the command has to end after SIGTERM or SIGHUP.
const GRACE_MS: u16 = 5000;

/// What a process needs in order to use the cluster.
pub struct Entrance {
    pub conf_file: PathBuf,
    /// The folder with the commands.
    pub bin: PathBuf,
}

impl Entrance {
    pub fn admit(&self, command: &mut Command) {
        let mut path = self.bin.clone().into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()));
        command.env("PATH", path).env("SLURM_CONF", &self.conf_file);
        command.env_remove(SOCKET_VARIABLE).env_remove("SLUICE_CONF");
    }

    pub fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        socket.write_all(
            &[self.conf_file.as_os_str().as_bytes(), self.bin.as_os_str().as_bytes(), b""].join(&0),
        )
    }

    fn receive(socket: &UnixStream) -> Option<Self> {
        let mut paths = BufReader::new(socket).split(0).map_while(Result::ok).map(OsString::from_vec);
        Some(Self { conf_file: paths.next()?.into(), bin: paths.next()?.into() })
    }
}

/// Returns the exit status for `sluice up`. Dropping `keeper` stops the cluster.
pub fn run(options: &Options, keeper: UnixStream) -> Result<u8> {
    let signals =
        SignalFd::with_flags(&process::watched_signals(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    if let Some(signal) = await_keeper(&keeper, &signals)? {
        return Ok(status_for(signal));
    }
    // A keeper that sends nothing has said why.
    let Some(entrance) = Entrance::receive(&keeper) else { return Ok(CLUSTER_FAILED) };
    let words = &options.command;
    if options.demo && words.is_empty() && io::stdin().is_terminal() {
        let mut load = Command::new(entrance.bin.join(sample::PRETEND_LOAD.0));
        entrance.admit(&mut load);
        // It says itself what went wrong, and the shell is of use without it.
        let _ = load.status();
    }
    let shell =
        std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    // An interactive shell ignores SIGTERM.
    let (program, farewell) =
        words.first().map_or((&shell, Signal::SIGHUP), |program| (program, Signal::SIGTERM));
    let mut command = Command::new(program);
    entrance.admit(command.args(words.iter().skip(1)));
    match process::spawn(&mut command, farewell) {
        Ok(child) => attend(child, &signals, farewell),
        Err(error) => {
            tell(format_args!("sluice up: error: cannot run {}: {error}", program.display()));
            Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

/// Waits until the keeper has something to say, or returns the signal that cut the wait short.
fn await_keeper(keeper: &UnixStream, signals: &SignalFd) -> Result<Option<Signal>> {
    loop {
        let mut watched = [keeper.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        match next_signal(signals)? {
            None => return Ok(None),
            Some((Signal::SIGCHLD, _)) => {}
            Some((signal, _)) => return Ok(Some(signal)),
        }
    }
}

/// Waits for the command, and passes on the signals that were sent to us alone.
fn attend(child: Pid, signals: &SignalFd, farewell: Signal) -> Result<u8> {
    let mut patience = PollTimeout::NONE;
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => return Ok(code as u8),
            WaitStatus::Signaled(_, signal, _) => return Ok(status_for(signal)),
            _ => {}
        }
        poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], patience)?;
        let passed_on = match next_signal(signals)? {
            // The terminal has sent Ctrl-C to the command as well, and it is the command's to act on.
            Some((Signal::SIGCHLD, _) | (Signal::SIGINT | Signal::SIGQUIT, libc::SI_KERNEL)) => continue,
            Some((Signal::SIGTERM, _)) => farewell,
            Some((signal, _)) => signal,
            None => Signal::SIGKILL,
        };
        let _ = kill(child, passed_on);
        if matches!(passed_on, Signal::SIGTERM | Signal::SIGHUP) {
            patience = GRACE_MS.into();
        }
    }
}

/// A pending signal, and the code that says what sent it.
fn next_signal(signals: &SignalFd) -> Result<Option<(Signal, i32)>> {
    let Some(info) = signals.read_signal()? else { return Ok(None) };
    Ok(Some((Signal::try_from(info.ssi_signo.cast_signed())?, info.ssi_code)))
}

/// As a shell reports a death by signal.
fn status_for(signal: Signal) -> u8 {
    128 + signal as u8
}
