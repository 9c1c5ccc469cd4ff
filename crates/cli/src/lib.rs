//! Slurm's commands, for Sluice.

use std::ffi::OsString;
use std::process::ExitCode;

mod allocation;
pub mod clusters;
mod console;
pub mod dataset;
mod format;
pub mod gpus;
pub mod hosts;
pub mod identity;
mod input;
pub mod json;
mod json_option;
mod links;
pub mod options;
pub mod profile;
pub mod report;
mod sacct;
pub mod sacctmgr;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
mod scancel;
mod scontrol;
mod sdiag;
mod seff;
pub mod session;
mod show;
mod signals;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
pub mod versions;
pub mod why;

/// One of Slurm's commands.
pub struct Command {
    pub name: &'static str,
    /// Takes the arguments after the command's name.
    pub main: fn(Vec<OsString>) -> ExitCode,
    /// With every option that Slurm gives the command, and what Sluice does with it.
    pub syntax: &'static options::Syntax,
}

pub const COMMANDS: &[Command] = &[
    Command { name: "sacct", main: sacct::main, syntax: &sacct::SYNTAX },
    Command { name: "sacctmgr", main: sacctmgr::main, syntax: &sacctmgr::SYNTAX },
    Command { name: "salloc", main: salloc::main, syntax: &salloc::SYNTAX },
    Command { name: "sattach", main: sattach::main, syntax: &sattach::SYNTAX },
    Command { name: "sbatch", main: sbatch::main, syntax: &sbatch::SYNTAX },
    Command { name: "sbcast", main: sbcast::main, syntax: &sbcast::SYNTAX },
    Command { name: "scancel", main: scancel::main, syntax: &scancel::SYNTAX },
    Command { name: "scontrol", main: scontrol::main, syntax: &scontrol::SYNTAX },
    Command { name: "sdiag", main: sdiag::main, syntax: &sdiag::SYNTAX },
    Command { name: "seff", main: seff::main, syntax: &seff::SYNTAX },
    Command { name: "sinfo", main: sinfo::main, syntax: &sinfo::SYNTAX },
    Command { name: "sprio", main: sprio::main, syntax: &sprio::SYNTAX },
    Command { name: "squeue", main: squeue::main, syntax: &squeue::SYNTAX },
    Command { name: "sreport", main: sreport::main, syntax: &sreport::SYNTAX },
    Command { name: "srun", main: srun::main, syntax: &srun::SYNTAX },
    Command { name: "sshare", main: sshare::main, syntax: &sshare::SYNTAX },
    Command { name: "sstat", main: sstat::main, syntax: &sstat::SYNTAX },
];
