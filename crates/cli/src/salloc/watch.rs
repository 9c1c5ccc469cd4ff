//! Runs the command, and follows it and the allocation until it ends.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{self, SigHandler, SigSet};
use nix::unistd::Pid;
use sluice_model::interactive::{JobNews, JobOver, Release};
use sluice_model::job::JobState;
use sluice_model::signal::{ExitStatus, Signal};

use super::NAME;
use super::command::UserCommand;
use super::terminal::Terminal;
use crate::allocation::hold::{self, Asker, Held, INTERRUPTS};
use crate::links::wait_readable;
use crate::session::{self, Cluster};
use crate::signals::Signals;

const FAILURE: ExitStatus = ExitStatus { code: 1, signal: 0 };
/// As in Slurm, a command that one of these ends has not failed.
const QUIET_ENDS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGKILL];

struct Watch {
    asker: Asker,
    held: Held,
    terminal: Option<Terminal>,
    on_revocation: Option<Signal>,
    is_revoked: bool,
}

enum End {
    Command(ExitStatus),
    HungUp,
}

pub fn catch_signals() -> io::Result<Signals> {
    Signals::new(&[&INTERRUPTS[..], &[signal::SIGCHLD]].concat(), SigSet::empty())
}

pub fn run(
    cluster: &mut Cluster,
    asker: Asker,
    held: Held,
    signals: &Signals,
    command: UserCommand,
    on_revocation: Option<Signal>,
) -> Result<ExitCode> {
    // SAFETY: this installs no handler. An inherited SIG_IGN would lose the command's status.
    unsafe { signal::signal(signal::SIGCHLD, SigHandler::SigDfl) }?;
    let terminal = Terminal::in_foreground();
    let mut watch = Watch { asker, held, terminal, on_revocation, is_revoked: false };

    let child = command.spawn(&watch.held.jobs.components, signals.found_mask);
    let end = child.and_then(|child| watch.follow(Pid::from_raw(child.id().cast_signed()), signals));
    let end = end.unwrap_or_else(|failure| {
        session::error(NAME, format_args!("{failure:#}"));
        End::Command(FAILURE)
    });
    let (exit, status) = match end {
        End::HungUp => (ExitStatus { code: 0, signal: libc::SIGHUP.unsigned_abs() }, 0),
        End::Command(exit) if exit.signal == 0 => (exit, exit.code as u8),
        End::Command(exit) => (exit, u8::from(!QUIET_ENDS.contains(&exit.signal.cast_signed()))),
    };
    if !watch.is_revoked {
        asker.say(format_args!("Relinquishing job allocation {}", watch.held.job));
        // Ctrl-C may end the wait for a controller that is away, which then finds the holder gone.
        signals.allow(&[signal::SIGINT]);
        if let Err(failure) =
            hold::release(cluster, Release { job: watch.held.job, exit, interrupted: false })
        {
            session::error(NAME, format_args!("{failure:#}"));
        }
    }
    Ok(ExitCode::from(status))
}

impl Watch {
    fn follow(&mut self, command: Pid, signals: &Signals) -> Result<End> {
        loop {
            wait_readable(&[self.held.as_fd(), signals.as_fd()], None)?;
            for news in self.held.news() {
                self.hear(news, command);
            }
            for received in signals.take() {
                match received as i32 {
                    libc::SIGTERM => send(command, libc::SIGTERM),
                    libc::SIGHUP => {
                        send(command, libc::SIGHUP);
                        send(command, libc::SIGCONT);
                        return Ok(End::HungUp);
                    }
                    libc::SIGCHLD => {
                        if let Some(exit) = self.reap(command)? {
                            return Ok(End::Command(exit));
                        }
                    }
                    // The terminal sends Ctrl-C to the command too, and it decides.
                    _ => {}
                }
            }
        }
    }

    fn reap(&self, command: Pid) -> Result<Option<ExitStatus>> {
        let mut raw = 0;
        // SAFETY: `raw` outlives the call. nix's `waitpid` would lose an end by a real-time signal.
        let found = unsafe { libc::waitpid(command.as_raw(), &mut raw, libc::WNOHANG | libc::WUNTRACED) };
        if Errno::result(found).context("cannot wait for the command")? == 0 {
            return Ok(None);
        }
        let status = std::process::ExitStatus::from_raw(raw);
        if status.stopped_signal().is_some() {
            self.terminal.iter().for_each(|terminal| terminal.suspend_with(command));
            return Ok(None);
        }
        self.terminal.iter().for_each(|terminal| terminal.restore(command));
        let number = |part: Option<i32>| part.unwrap_or(0).unsigned_abs();
        Ok(Some(ExitStatus { code: number(status.code()), signal: number(status.signal()) }))
    }

    fn hear(&mut self, news: Result<JobNews>, command: Pid) {
        match news {
            Ok(JobNews::Waiting(_) | JobNews::Started(_)) => {}
            Ok(JobNews::Message(text)) => session::note(format_args!("{NAME}: {text}")),
            Ok(JobNews::Ended(over)) => self.revoked(&over, command),
            Err(failure) => {
                session::error(NAME, format_args!("cannot follow job {}: {failure:#}", self.held.job))
            }
        }
    }

    fn revoked(&mut self, over: &JobOver, command: Pid) {
        let job = self.held.job;
        self.is_revoked = true;
        if let Some(node) = &over.failed_node {
            session::error(NAME, format_args!("Node failure on {node}"));
        }
        if over.state == JobState::Timeout {
            self.asker.say(format_args!(
                "Job {job} has exceeded its time limit and its allocation has been revoked."
            ));
        } else {
            self.asker.say_revoked(job);
        }
        self.terminal.iter().for_each(|terminal| terminal.hang_up_work_of(command));
        if let Some(signal) = self.on_revocation {
            send(command, signal.0 as i32);
            send(command, libc::SIGCONT);
        }
    }
}

/// The command has not been reaped, so its id is still its own.
fn send(command: Pid, number: i32) {
    // SAFETY: kill takes no pointers. nix's has no real-time signals.
    unsafe { libc::kill(command.as_raw(), number) };
}
