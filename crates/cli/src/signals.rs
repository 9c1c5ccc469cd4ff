//! Signals as a descriptor to poll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Those by which a user or a shell ends a command.
pub const ENDING: &[Signal] = &[SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// For a command that may make its terminal raw: all that would end or stop it, and those about the terminal.
pub const OF_CONSOLE: &[Signal] = &[
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGIO,
    SIGPWR, SIGTSTP, SIGTTIN, SIGCONT, SIGWINCH,
];

/// Make it before any thread, so that each inherits the mask. The signals stay blocked once it is dropped.
pub struct Signals {
    descriptor: SignalFd,
    ignored: SigSet,
    /// The mask as it was, for a child to start with.
    pub found_mask: SigSet,
}

impl Signals {
    /// Those in `ignored` are dropped as they come. So is SIGHUP under nohup, which blocking it would undo.
    pub fn new(caught: &[Signal], mut ignored: SigSet) -> io::Result<Self> {
        if is_under_nohup() {
            ignored.add(SIGHUP);
        }
        let caught: SigSet = caught.iter().copied().chain(&ignored).collect();
        let found_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let descriptor = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, ignored, found_mask })
    }

    /// Lets these end the command again, but for those that have come already.
    pub fn allow(&self, signals: &[Signal]) {
        self.take();
        let allowed = signals.iter().copied().filter(|signal| !self.ignored.contains(*signal));
        let _ = allowed.collect::<SigSet>().thread_unblock();
    }

    /// For a command that is only waiting: it stops at Ctrl-Z, and learns of the first signal to end it.
    pub fn take_fatal(&self) -> Option<Signal> {
        let arrived = self.take();
        if arrived.contains(&SIGTSTP) {
            suspend();
        }
        arrived.into_iter().find(|signal| is_fatal(*signal) || [SIGUSR1, SIGUSR2].contains(signal))
    }

    /// What has come, without waiting.
    pub fn take(&self) -> Vec<Signal> {
        let arrived = std::iter::from_fn(|| self.descriptor.read_signal().ok().flatten());
        let signals = arrived.filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok());
        signals.filter(|signal| !self.ignored.contains(*signal)).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Whether the signal asks the command to end.
pub fn is_fatal(signal: Signal) -> bool {
    ![SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGTTIN, SIGCONT, SIGWINCH, SIGCHLD].contains(&signal)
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
