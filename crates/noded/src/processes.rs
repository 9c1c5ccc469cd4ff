//! Finding, signalling and reaping processes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid};
use sluice_model::signal::{ExitStatus, Signal};

const OOM_SCORE_ADJUSTMENT: &str = "/proc/self/oom_score_adj";

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // The name before the last parenthesis is the process's to choose, and need not be UTF-8.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

/// This process's descendants, parents first, without those that are `spared` and theirs.
pub fn descendants(spared: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for pid in all().filter(|pid| !spared(*pid)) {
        if let Some(parent) = parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// The processes that were started with this `NAME=value` in their environment.
pub fn with_variable(entry: &str) -> Vec<Pid> {
    let has_entry = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|held| held == entry.as_bytes())
    };
    all().filter(has_entry).collect()
}

pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let pages: u64 =
        fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse().ok()?;
    let page_size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok()??;
    Some(pages * page_size as u64)
}

/// Keepers and supervisors inherit this. Without the privilege, as in a container, nothing changes.
pub fn shield_from_oom_killer() {
    let _ = fs::write(OOM_SCORE_ADJUSTMENT, "-1000");
}

/// For all that runs for a job or hook. Done as root, it also keeps the user from lowering the score again.
pub fn expose_to_oom_killer() {
    // This fails only where the agent's own score is above 0 and may not be lowered.
    let _ = fs::write(OOM_SCORE_ADJUSTMENT, "0");
}

/// Signals each process once. One that has ended meanwhile is no error.
pub fn signal(pids: impl IntoIterator<Item = Pid>, signal: Signal) {
    let mut seen = HashSet::new();
    // A cgroup lists a process of another PID namespace as 0, which would mean our own group.
    for pid in pids.into_iter().filter(|pid| pid.as_raw() > 0 && seen.insert(*pid)) {
        // SAFETY: kill takes no pointers. nix's wrapper has no real-time signals.
        unsafe { libc::kill(pid.as_raw(), signal.0 as i32) };
    }
}

/// A group that is empty is no error.
pub fn signal_group(leader: Pid, signal: Signal) {
    // SAFETY: as in `signal`.
    unsafe { libc::killpg(leader.as_raw(), signal.0 as i32) };
}

/// Runs `child` in a copy of this process, which exits with the code it returns.
///
/// Only the helper processes may call this: they have one thread, so the copy may do anything.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held in the copy.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // A panic must not unwind into the parent's code.
            let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(1);
            // SAFETY: _exit ends the process at once, and is always sound.
            unsafe { libc::_exit(code) }
        }
    }
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    /// Children remain, and none has ended.
    Nothing,
    Childless,
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    let mut raw = 0;
    // SAFETY: `raw` outlives the call. nix's wrapper loses a death by a real-time signal.
    match unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG | libc::__WALL) } {
        0 => Reaped::Nothing,
        ..0 => Reaped::Childless,
        pid => {
            let status = std::process::ExitStatus::from_raw(raw);
            let (code, signal) = (status.code().unwrap_or(0) as u32, status.signal().unwrap_or(0) as u32);
            Reaped::Child(Pid::from_raw(pid), ExitStatus { code, signal })
        }
    }
}

/// Readable when a child has ended, provided that SIGCHLD is blocked.
pub fn child_signals() -> io::Result<SignalFd> {
    let signals = SigSet::from(nix::sys::signal::SIGCHLD);
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}
