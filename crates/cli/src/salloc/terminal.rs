//! The terminal that salloc and its command share.
//!
//! The command stays in salloc's process group, so Ctrl-Z and pipelines work as for any command. Only a shell
//! takes the terminal for groups of its own, and if it is killed it does not give it back.

use std::io::{Stdin, stdin};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Each call fails only once the terminal has hung up, when there is nothing left to do.
pub struct Terminal {
    input: Stdin,
    modes: Termios,
}

impl Terminal {
    /// `None` unless standard input is a terminal with salloc in its foreground.
    pub fn in_foreground() -> Option<Self> {
        let input = stdin();
        let modes = tcgetattr(&input).ok().filter(|_| tcgetpgrp(&input) == Ok(getpgrp()))?;
        Some(Self { input, modes })
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.input).ok()
    }

    /// Ends what the user's shell is running, such as an srun whose job has gone. The shell itself stays.
    pub fn hang_up_work_of(&self, shell: Pid) {
        let is_shells_child =
            |group: &Pid| *group != shell && *group != getpgrp() && parent(*group) == Some(shell);
        if let Some(group) = self.foreground().filter(is_shells_child) {
            let _ = killpg(group, Signal::SIGHUP);
        }
    }

    /// Follows a shell that has suspended itself, and resumes it when salloc is resumed.
    pub fn suspend_with(&self, shell: Pid) {
        if self.foreground() == Some(shell)
            || (self.is_ours() && nix::unistd::getpgid(Some(shell)) == Ok(shell))
        {
            self.give_to(getpgrp());
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
            if self.is_ours() {
                self.give_to(shell);
            }
            let _ = killpg(shell, Signal::SIGCONT);
        }
    }

    /// Leaves the terminal as salloc found it, unless salloc has been put in the background.
    pub fn restore(&self, command: Pid) {
        let is_left_behind = |group| group == command || killpg(group, None).is_err();
        if self.foreground().is_some_and(is_left_behind) {
            self.give_to(getpgrp());
        }
        if self.is_ours() {
            let _ = tcsetattr(&self.input, SetArg::TCSADRAIN, &self.modes);
        }
    }

    fn is_ours(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    fn give_to(&self, group: Pid) {
        // From the background this would stop salloc, were the signal not blocked.
        if let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) {
            let _ = tcsetpgrp(&self.input, group);
            let _ = mask.thread_set_mask();
        }
    }
}

fn parent(process: Pid) -> Option<Pid> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok().map(Pid::from_raw)
}
