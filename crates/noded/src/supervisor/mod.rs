//! The process that runs one task, outlives the agent, and leaves the result in the journal.
//!
//! It has one thread, keeps the agent's privileges so that the job cannot touch it, and does
//! everything that involves the user's files in a child that has become the user.

mod batch;
mod broadcast;
mod channel;
mod client;
mod crew;
mod hook;
mod login;
mod program;
mod script;
mod staging;
mod tasks;
mod usage;
pub mod user;
mod visitors;

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Context;
use sluice_model::signal::{ExitStatus, Signal};

pub use self::user::{raise_own_limits, warn_of_locked_memory_limit};
use crate::launch::plan::{Duty, Plan, Work};
use crate::spool::{Hatch, Inbox, Journal, Record};
use crate::task::{Task, TaskEnd};

/// How agents reach a step's supervisor.
struct Ears {
    inbox: Inbox,
    hatch: Hatch,
}

/// `sockets` are a step's hatch, and then the connection of the command that the work is for, if any.
/// An error means that the journal has no result, and that processes may be left.
pub fn run(commission: OwnedFd, control: BorrowedFd<'_>, sockets: Vec<OwnedFd>) -> anyhow::Result<()> {
    nix::sys::prctl::set_name(c"sluice-step")?;
    let bytes = read_whole(commission.into())?;
    let mut sockets = sockets.into_iter();
    let mut next_socket = move || sockets.next().context("the supervisor lacks a socket");
    let (plan, text) = Plan::from_bytes(&bytes)?;
    let plan = &plan;
    let task: Task = plan.task.parse()?;
    let mut journal = Journal::open(&plan.folder.journal(Some(task)))?;
    journal.append(&Record::Started(task))?;
    let end = match &plan.work {
        Work::Hook(hook) => hook::run(plan, hook),
        Work::Step(step) => {
            // A link takes one call and no block of the disk. Without it the step is missing from the profile, and can have no container.
            let _ = std::os::unix::fs::symlink(std::process::id().to_string(), plan.folder.pid_link(task));
            let ears =
                Ears { inbox: Inbox::new(control.try_clone_to_owned()?), hatch: Hatch::new(next_socket()?) };
            match &step.duty {
                Duty::Hold => batch::run(plan, step, None, text, ears),
                Duty::Script(script) => batch::run(plan, step, Some(script), text, ears),
                Duty::Tasks(tasks) => tasks::run(plan, step, tasks, ears, next_socket()?.into()),
                Duty::Broadcast(files) => {
                    broadcast::run(plan, step, files, &ears.inbox, next_socket()?.into())
                }
            }
        }
    };
    let _ = std::fs::remove_file(plan.folder.pid_link(task));
    let end = end.unwrap_or_else(|error| TaskEnd::node_fault(&error));
    Ok(journal.append_patiently(&Record::Ended(task, end))?)
}

fn killed_by(signal: Signal) -> ExitStatus {
    ExitStatus { code: 0, signal: signal.0 }
}

fn after(duration: Duration) -> Instant {
    const FAR: Duration = Duration::from_secs(u32::MAX as u64);
    Instant::now() + duration.min(FAR)
}

fn read_whole(mut file: File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// An I/O error as C programs word it, without Rust's "(os error 2)".
fn describe(error: &std::io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |code| nix::Error::from_raw(code).desc().into())
}
