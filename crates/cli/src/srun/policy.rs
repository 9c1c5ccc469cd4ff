//! The options that hold for a whole step, over the site's defaults.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use sluice_model::launch_settings::LaunchSettings;

use crate::allocation::hold::INTERRUPTS;
use crate::allocation::job;
use crate::input;
use crate::options::Options;

/// What one Ctrl-C does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupt {
    ListTasks,
    Forward,
    Quit,
}

pub struct Policy {
    pub quiet: bool,
    pub verbose: bool,
    pub kill_on_bad_exit: bool,
    pub kill_on_out_of_memory: bool,
    pub no_kill: bool,
    /// How long the other tasks may outlast the first.
    pub wait: Option<Duration>,
    pub interrupt: Interrupt,
    pub ignored: SigSet,
    /// Of failures in a row with one status, only the first is printed.
    pub is_terse: bool,
    pub settings: LaunchSettings,
}

impl Policy {
    pub fn read(options: &Options, mut settings: LaunchSettings) -> Result<Self> {
        let width =
            |text: &str| if text.eq_ignore_ascii_case("off") { Ok(u32::MAX) } else { input::count(text) };
        let widths = [options.read("treewidth", width)?, options.read("threads", input::count)?];
        settings.width = widths.into_iter().flatten().min().unwrap_or(settings.width);
        if let Some(seconds) = options.read("msg-timeout", input::count)? {
            settings.message_timeout_seconds = seconds;
        }
        let wait = options.parse("wait")?.unwrap_or(settings.wait_seconds);
        Ok(Self {
            quiet: options.has("quiet"),
            verbose: options.has("verbose"),
            kill_on_bad_exit: options.read("kill-on-bad-exit", switch)?.unwrap_or(settings.kill_on_bad_exit),
            kill_on_out_of_memory: options.read("oom-kill-step", switch)?.unwrap_or(false),
            no_kill: job::no_kill(options)?,
            wait: (wait > 0).then(|| Duration::from_secs(wait.into())),
            interrupt: match (options.has("quit-on-interrupt"), options.has("disable-status")) {
                (true, _) => Interrupt::Quit,
                (false, true) => Interrupt::Forward,
                (false, false) => Interrupt::ListTasks,
            },
            ignored: options.read("ignore-signals", signals)?.unwrap_or_else(SigSet::empty),
            is_terse: std::env::var("SLURM_SRUN_REDUCE_TASK_EXIT_MSG")
                .is_ok_and(|value| !["", "0"].contains(&&*value)),
            settings,
        })
    }
}

/// On without a value, and with any number but zero.
fn switch(text: &str) -> Result<bool> {
    if text.is_empty() {
        Ok(true)
    } else {
        text.parse::<i64>().map(|number| number != 0).or_else(|_| input::yes_or_no(text))
    }
}

fn signals(text: &str) -> Result<SigSet> {
    let signal = |name| {
        let signal = Signal::try_from(input::signal(name)?.0 as i32)?;
        ensure!(INTERRUPTS.contains(&signal), "only INT, QUIT, TERM, HUP, USR1 and USR2 can be ignored");
        Ok(signal)
    };
    input::items(text).map(signal).collect()
}
