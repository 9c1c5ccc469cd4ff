//! Signals and child processes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid, getppid};

/// A process in uninterruptible sleep outlasts SIGKILL, so waiting for it has to end.
const KILL_WAIT: Duration = Duration::from_secs(10);
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The signals that both of `sluice up`'s processes read instead of being interrupted by.
pub fn watched_signals() -> SigSet {
    [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect()
}

pub fn block_signals() -> nix::Result<()> {
    // SAFETY: no handler is installed. Were SIGCHLD left ignored, children could not be waited for.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    watched_signals().thread_block()
}

/// Starts `command` with our signals unblocked. It gets `farewell` when the calling thread ends.
pub fn spawn(command: &mut Command, farewell: Signal) -> std::io::Result<Pid> {
    let (parent, signals) = (getpid(), watched_signals());
    let prepare = move || {
        set_pdeathsig(farewell)?;
        if getppid() != parent {
            return Err(Errno::ESRCH.into());
        }
        Ok(signals.thread_unblock()?)
    };
    // SAFETY: `prepare` only makes system calls, which is safe between fork and exec.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// The children that have ended since the last call.
pub fn reap() -> impl Iterator<Item = WaitStatus> {
    std::iter::from_fn(|| {
        waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().filter(|status| status.pid().is_some())
    })
}

/// Kills all that descends from this process, which must be a subreaper: each generation becomes its
/// children when the one before dies. Returns those that would not die.
pub fn kill_descendants() -> Vec<Pid> {
    let deadline = Instant::now() + KILL_WAIT;
    loop {
        reap().for_each(drop);
        let children = children();
        if children.is_empty() || Instant::now() > deadline {
            return children;
        }
        for child in children {
            let _ = kill(child, Signal::SIGKILL);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn children() -> Vec<Pid> {
    let parent_line = format!("\nPPid:\t{}\n", getpid());
    let is_child = |pid: &i32| {
        fs::read(format!("/proc/{pid}/status"))
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains(&parent_line))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_child)
        .map(Pid::from_raw)
        .collect()
}
