//! Signals by name, and how a process ended.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::words::digits;

/// A Linux signal number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signal(pub u32);

/// In Linux's order, from 1.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
    "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ",
    "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

impl Signal {
    pub const KILL: Self = Self(9);
    pub const TERM: Self = Self(15);
    pub const CONT: Self = Self(18);
    pub const STOP: Self = Self(19);
    pub const WINCH: Self = Self(28);
    pub const HIGHEST: Self = Self(64);

    /// What a shell says of a process that the signal ended.
    pub fn description(self) -> &'static str {
        match self.0 {
            1 => "Hangup",
            2 => "Interrupt",
            3 => "Quit",
            4 => "Illegal instruction",
            6 => "Aborted",
            7 => "Bus error",
            8 => "Floating point exception",
            9 => "Killed",
            10 => "User defined signal 1",
            11 => "Segmentation fault",
            12 => "User defined signal 2",
            13 => "Broken pipe",
            14 => "Alarm clock",
            15 => "Terminated",
            24 => "CPU time limit exceeded",
            25 => "File size limit exceeded",
            _ => "Signal",
        }
    }
}

/// Reads `USR1`, `SIGUSR1` (in any case) or `10`.
impl FromStr for Signal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let named = NAMES.iter().position(|known| *known == name).map(|index| index as u32 + 1);
        named
            .or_else(|| digits(text).filter(|number| *number <= Self::HIGHEST.0))
            .map(Self)
            .ok_or_else(|| ParseError::new("signal", text, "expected a name like USR1 or a number up to 64"))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.get((self.0 as usize).wrapping_sub(1)) {
            Some(name) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

/// Which of a job's processes a signal is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignalScope {
    /// Every step but the batch step.
    Steps,
    /// The batch script's own process, and not its children.
    BatchShell,
    /// The batch script's process group, which has its srun. Without a script, every step.
    Full,
    /// Those of the batch step's processes that have a handler for the signal.
    Handlers,
}

/// Slurm's `ExitCode`, shown as `code:signal`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExitStatus {
    pub code: u32,
    pub signal: u32,
}

impl ExitStatus {
    pub const SUCCESS: Self = Self { code: 0, signal: 0 };
    /// What Slurm records for a step that ran out of memory.
    pub const OUT_OF_MEMORY: Self = Self { code: 0, signal: 125 };
    /// What Slurm records for a step that could not be started.
    pub const NOT_LAUNCHED: Self = Self { code: 0, signal: 53 };
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_read_by_name_or_number() {
        for text in ["USR1", "sigusr1", "10"] {
            assert_eq!(text.parse(), Ok(Signal(10)));
        }
        assert_eq!(Signal::TERM.to_string(), "TERM");
        assert!("NOSUCH".parse::<Signal>().is_err() && "65".parse::<Signal>().is_err());
    }
}
