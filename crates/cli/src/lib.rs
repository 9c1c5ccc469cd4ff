//! Slurm's commands, for Sluice.

use std::ffi::OsString;
use std::process::ExitCode;

mod allocation;
mod console;
mod format;
mod input;
pub mod json;
mod json_option;
mod links;
pub mod options;
mod sacct;
pub mod sacctmgr;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
mod scancel;
mod scontrol;
mod sdiag;
mod session;
mod show;
mod signals;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
pub mod why;

/// One of Slurm's commands.
pub struct Command {
    pub name: &'static str,
    /// Takes the arguments after the command's name.
    pub main: fn(Vec<OsString>) -> ExitCode,
    /// Every option that Slurm gives the command, and what Sluice does with it.
    pub options: &'static [options::OptionSpec],
}

pub const COMMANDS: &[Command] = &[
    Command { name: "sacct", main: sacct::main, options: sacct::OPTIONS },
    Command { name: "sacctmgr", main: sacctmgr::main, options: sacctmgr::OPTIONS },
    Command { name: "salloc", main: salloc::main, options: salloc::OPTIONS },
    Command { name: "sattach", main: sattach::main, options: sattach::OPTIONS },
    Command { name: "sbatch", main: sbatch::main, options: sbatch::OPTIONS },
    Command { name: "sbcast", main: sbcast::main, options: sbcast::OPTIONS },
    Command { name: "scancel", main: scancel::main, options: scancel::OPTIONS },
    Command { name: "scontrol", main: scontrol::main, options: scontrol::OPTIONS },
    Command { name: "sdiag", main: sdiag::main, options: sdiag::OPTIONS },
    Command { name: "sinfo", main: sinfo::main, options: sinfo::OPTIONS },
    Command { name: "sprio", main: sprio::main, options: sprio::OPTIONS },
    Command { name: "squeue", main: squeue::main, options: squeue::OPTIONS },
    Command { name: "sreport", main: sreport::main, options: sreport::OPTIONS },
    Command { name: "srun", main: srun::main, options: srun::OPTIONS },
    Command { name: "sshare", main: sshare::main, options: sshare::OPTIONS },
    Command { name: "sstat", main: sstat::main, options: sstat::OPTIONS },
];
