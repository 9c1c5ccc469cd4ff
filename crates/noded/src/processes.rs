//! Finding, signalling and reaping processes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, SysconfVar, sysconf};
use sluice_model::signal::{ExitStatus, Signal};

const OOM_SCORE_ADJUSTMENT: &str = "/proc/self/oom_score_adj";

pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Whether a process is in uninterruptible sleep, and the numbers in its `stat` from its parent's id on.
fn stat_of(pid: Pid) -> Option<(bool, Vec<u64>)> {
    // The name before the last parenthesis is the process's to choose, and need not be UTF-8.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    Some((fields.next() == Some("D"), fields.take(21).map(|field| field.parse().unwrap_or(0)).collect()))
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    Some(Pid::from_raw(*stat_of(pid)?.1.first()? as i32))
}

/// Whether a process has set a handler for a signal.
pub fn handles(pid: Pid, signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let caught =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    caught.and_then(|mask| mask.checked_shr(signal.0.checked_sub(1)?)).is_some_and(|mask| mask & 1 == 1)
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

/// What a process has used, together with the children that it has reaped.
#[derive(Debug, Clone, Copy, Default)]
pub struct Consumption {
    pub cpu_us: u64,
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Consumption {
    pub fn combine(&mut self, other: &Self, how: fn(u64, u64) -> u64) {
        *self = Self {
            cpu_us: how(self.cpu_us, other.cpu_us),
            resident_bytes: how(self.resident_bytes, other.resident_bytes),
            virtual_bytes: how(self.virtual_bytes, other.virtual_bytes),
            major_faults: how(self.major_faults, other.major_faults),
            read_bytes: how(self.read_bytes, other.read_bytes),
            written_bytes: how(self.written_bytes, other.written_bytes),
        };
    }
}

/// A process as it is now.
pub struct Sample {
    pub parent: Pid,
    pub group: Pid,
    pub used: Consumption,
    pub is_blocked: bool,
}

impl Sample {
    pub fn of(pid: Pid) -> Option<Self> {
        let (is_blocked, stat) = stat_of(pid)?;
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| stat.get(number - 4).copied().unwrap_or(0);
        let unit = |name| sysconf(name).ok().flatten().and_then(|value| u64::try_from(value).ok());
        let [read_bytes, written_bytes] = io_bytes(pid);
        let used = Consumption {
            cpu_us: ((14..=17).map(field).sum::<u64>() * 1_000_000)
                .checked_div(unit(SysconfVar::CLK_TCK)?)?,
            resident_bytes: field(24) * unit(SysconfVar::PAGE_SIZE)?,
            virtual_bytes: field(23),
            major_faults: field(12) + field(13),
            read_bytes,
            written_bytes,
        };
        Some(Self {
            parent: Pid::from_raw(field(4) as i32),
            group: Pid::from_raw(field(5) as i32),
            used,
            is_blocked,
        })
    }
}

/// Bytes read and written by what has this name in `/proc`.
pub fn io_bytes(name: impl std::fmt::Display) -> [u64; 2] {
    let text = fs::read_to_string(format!("/proc/{name}/io")).unwrap_or_default();
    ["rchar:", "wchar:"].map(|key| crate::host::number_after(&text, key).unwrap_or(0))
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

pub fn expose_child_to_oom_killer(child: Pid) {
    let _ = fs::write(format!("/proc/{child}/oom_score_adj"), "0");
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
    /// Its memory is the peak of the largest process, and its reading and writing are not known.
    Child(Pid, ExitStatus, Consumption),
    /// Children remain, and none has ended.
    Nothing,
    Childless,
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    collect(libc::WNOHANG)
}

/// Waits for a child to end, unless there is none.
pub fn await_child() -> Reaped {
    collect(0)
}

fn collect(options: libc::c_int) -> Reaped {
    // SAFETY: `rusage` is all numbers.
    let (mut raw, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both outlive the call. nix's wrapper loses a death by a real-time signal.
    match unsafe { libc::wait4(-1, &mut raw, options | libc::__WALL, &mut usage) } {
        0 => Reaped::Nothing,
        ..0 => Reaped::Childless,
        pid => {
            let status = std::process::ExitStatus::from_raw(raw);
            let (code, signal) = (status.code().unwrap_or(0) as u32, status.signal().unwrap_or(0) as u32);
            let times = [usage.ru_utime, usage.ru_stime];
            let used = Consumption {
                cpu_us: times.iter().map(|time| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64).sum(),
                resident_bytes: usage.ru_maxrss as u64 * 1024,
                major_faults: usage.ru_majflt as u64,
                ..Consumption::default()
            };
            Reaped::Child(Pid::from_raw(pid), ExitStatus { code, signal }, used)
        }
    }
}

/// Readable when a child has ended, provided that SIGCHLD is blocked.
pub fn child_signals() -> io::Result<SignalFd> {
    let signals = SigSet::from(nix::sys::signal::SIGCHLD);
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}
