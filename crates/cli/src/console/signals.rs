//! Signals as a descriptor to poll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Those that would end or stop a process with its terminal raw, and those about the terminal.
const CAUGHT: [Signal; 17] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGIO,
    SIGPWR, SIGTSTP, SIGTTIN, SIGCONT, SIGWINCH,
];

/// Make it before any thread, so that each inherits the mask.
pub struct Signals {
    descriptor: SignalFd,
    ignored: SigSet,
}

impl Signals {
    pub fn new(mut ignored: SigSet) -> io::Result<Self> {
        if is_under_nohup() {
            ignored.add(SIGHUP);
        }
        let caught: SigSet = CAUGHT.into_iter().chain(&ignored).collect();
        caught.thread_block()?;
        Ok(Self {
            descriptor: SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            ignored,
        })
    }

    /// What has come, without waiting.
    pub fn take(&self) -> Vec<Signal> {
        let arrived = std::iter::from_fn(|| self.descriptor.read_signal().ok().flatten());
        let signals = arrived.filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok());
        signals.filter(|signal| !self.ignored.contains(*signal)).collect()
    }
}

/// The signals that end a command do so again, but for those that have come already.
impl Drop for Signals {
    fn drop(&mut self) {
        self.take();
        let fatal = CAUGHT.into_iter().filter(|signal| is_fatal(*signal) && !self.ignored.contains(*signal));
        let _ = fatal.collect::<SigSet>().thread_unblock();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Whether the signal asks the command to end.
pub fn is_fatal(signal: Signal) -> bool {
    ![SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGTTIN, SIGCONT, SIGWINCH].contains(&signal)
}

/// Stops as Ctrl-Z would have, and returns when the command is continued.
pub fn suspend() {
    let stop = SigSet::from(SIGTSTP);
    let _ = raise(SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block());
}

fn is_under_nohup() -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, sigaction only writes the old one, and a zeroed one is valid.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
