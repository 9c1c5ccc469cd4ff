//! `sluice up`: a whole cluster on this machine, for as long as one command runs.
//!
//! It is two processes, joined by a socket. The first stays in the user's terminal and runs the command.
//! The second, the keeper, runs the daemons in a session of its own, out of Ctrl-C's reach, and takes
//! the cluster down when the socket closes. So even SIGKILL of the first leaves nothing behind.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::tell;

mod command;
pub(crate) mod daemons;
mod keeper;
mod process;
mod sample;
pub(crate) mod site;

/// The exit status when the fault is the cluster's and not the command's, as with `env` and `timeout`.
const CLUSTER_FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's slurm.conf [default: one node, which is this machine with its GPUs]
    #[arg(long, short = 'f', value_name = "FILE")]
    config: Option<PathBuf>,
    /// Four pretend DGX H100 nodes; their jobs run on this machine, with no real GPU. A shell on a terminal begins with pretend load, which the command `pretend-load` also submits
    #[arg(long, conflicts_with = "config")]
    demo: bool,
    /// Keep the queue, history, keys and logs in this folder [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print nothing but errors
    #[arg(long, short)]
    quiet: bool,
    /// What to run once the cluster is up [default: $SHELL]. Its exit status becomes ours
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Options {
    /// For another command that needs the files of a private cluster.
    pub(crate) fn quietly(config: PathBuf, state: PathBuf) -> Self {
        Self { config: Some(config), demo: false, state: Some(state), quiet: true, command: Vec::new() }
    }
}

pub fn run(options: &Options) -> ExitCode {
    ExitCode::from(split(options).unwrap_or_else(|error| {
        tell(format_args!("sluice up: error: {error:#}"));
        CLUSTER_FAILED
    }))
}

fn split(options: &Options) -> Result<u8> {
    process::block_signals()?;
    let (to_keeper, to_command) = UnixStream::pair()?;
    // SAFETY: no thread has been started, so the child inherits no lock that another holds.
    let ForkResult::Parent { child: keeper } = unsafe { fork() }.context("cannot start a process")? else {
        drop(to_keeper);
        return keeper::run(options, to_command).map(|()| 0);
    };
    drop(to_command);
    let status = command::run(options, to_keeper);
    if let WaitStatus::Signaled(_, signal, _) = waitpid(keeper, None)? {
        anyhow::bail!("the process that kept the cluster was ended by {signal}");
    }
    status
}
