//! The process that runs one task, outlives the agent, and leaves the result in the journal.
//!
//! It has one thread, keeps the agent's privileges so that the job cannot touch it, and does
//! everything that involves the user's files in a child that has become the user.

mod hook;
mod login;
mod script;
mod step;
mod usage;
mod user;

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};

pub use self::user::{raise_own_limits, warn_of_locked_memory_limit};
use crate::launch::plan::{Plan, Work};
use crate::spool::{Inbox, Journal, Record};
use crate::task::{Task, TaskEnd};

/// An error means that the journal has no result, and that processes may be left.
pub fn run(plan: OwnedFd, control: BorrowedFd<'_>) -> anyhow::Result<()> {
    nix::sys::prctl::set_name(c"sluice-step")?;
    let bytes = read_whole(plan.into())?;
    let (plan, script) = Plan::from_bytes(&bytes)?;
    let task: Task = plan.task.parse()?;
    let mut journal = Journal::open(&plan.folder.journal())?;
    journal.append(&Record::Started(task))?;
    let end = match &plan.work {
        Work::Hook(hook) => hook::run(&plan, hook),
        Work::Step(step) => step::run(&plan, step, script, Inbox::new(control.try_clone_to_owned()?)),
    };
    let end = end.unwrap_or_else(|error| TaskEnd::node_fault(&error));
    Ok(journal.append_patiently(&Record::Ended(task, end))?)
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
