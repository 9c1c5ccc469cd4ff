//! The `sluice` program: each of Slurm's commands, and the subcommands that Slurm has no name for.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use sluice_cli::{COMMANDS, Command, hosts};

use crate::hosts::{init, join};
use crate::{check, compatibility, completions, link, load, manual, pam, store, tell, up, web};

/// A Slurm-compatible scheduler for GPU clusters
#[derive(Parser)]
#[command(name = "sluice", version = sluice_model::VERSION, after_help = slurm_commands_help())]
enum Subcommand {
    /// Run a whole cluster on this machine, for as long as a shell or a command runs
    Up(up::Options),
    /// Say what holds a job, when it should start, and what would start it now
    Why(sluice_cli::why::Options),
    /// List every GPU with its job, load and health, or drain or resume one
    Gpus(sluice_cli::gpus::Options),
    /// Show the cluster's GPUs and their jobs, live
    Top(sluice_cli::gpus::top::Options),
    /// Chart what a job did with its GPUs, and say what held them back
    Profile(sluice_cli::profile::Options),
    /// Sum GPU-hours, waste, waits, demand or cost over a period
    Report(sluice_cli::report::Options),
    /// Register folders as datasets, and manage their versions, readers and quotas
    Dataset(sluice_cli::dataset::Options),
    /// Serve the console and the REST API, or print a link that signs you in
    Web(web::Options),
    /// Give accounts the members of the directory's groups, or offboard a user
    Users(sluice_web::users::Options),
    /// List or revoke tokens and console sessions
    Tokens(sluice_cli::identity::Tokens),
    /// Show administrative acts and refused requests
    Audit(sluice_cli::identity::Audit),
    /// Report everything in the configuration that is wrong or unsupported
    Check(check::Options),
    /// Replay a trace of jobs through the scheduler, to try a policy before applying it
    Simulate(sluice_sim::Options),
    /// Drive the daemons' logic through seeded crashes and lost messages, and check that nothing is lost
    Faults(sluice_sim::faults::Options),
    /// Measure a private controller under emulated nodes and users, at a size and at a tenth of it
    Load(load::Options),
    /// Print what Sluice does with each of Slurm's options and configuration keys
    Compatibility(compatibility::Options),
    /// Make the cluster's certificate authority and each host's key
    Init(init::Options),
    /// Print a token with which hosts can join the cluster
    Invite(hosts::Invite),
    /// Get this host its certificates and the cluster's configuration, for a token
    Join(join::Options),
    /// Make hosts' certificates void
    Revoke(hosts::Named),
    /// List the hosts that were invited, have joined or were revoked
    Hosts(hosts::Output),
    /// Say which controller leads, and whether the others could take over
    Controllers(hosts::Output),
    /// Back up, restore or move a daemon's database, or purge or import job history
    Store(store::Options),
    /// For pam_exec: let a user log in to this node only with a job on it, and inside that job
    Pam(pam::Options),
    /// Put links named sbatch, squeue and so on in a folder
    Link(link::Options),
    /// Write a man page for each command and daemon
    Manual(manual::Options),
    /// Print a script with which a shell completes the commands' options
    Completions(completions::Options),
    /// List the release that each daemon of the cluster runs
    Versions(sluice_cli::versions::Options),
    /// Test this machine's GPUs: discovery, a CUDA program in a job, confinement and telemetry
    HardwareCheck(sluice_noded::HardwareCheck),
}

pub(crate) fn command() -> clap::Command {
    Subcommand::command()
}

fn slurm_commands_help() -> String {
    let names: Vec<&str> = COMMANDS.iter().map(|command| command.name).collect();
    format!("Slurm's commands run as `sluice COMMAND`, or through links: {}", names.join(", "))
}

fn slurm_command(word: &OsStr) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| Path::new(word).file_name() == Some(command.name.as_ref()))
}

pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let named = arguments.iter().take(2).enumerate().find_map(|(at, word)| Some((at, slurm_command(word)?)));
    if let Some((at, command)) = named {
        return (command.main)(arguments.split_off(at + 1));
    }
    if arguments.get(1).is_some_and(|word| word == "pam") && pam::is_for_root() {
        return ExitCode::SUCCESS;
    }
    let outcome = match Subcommand::parse_from(arguments) {
        Subcommand::Up(options) => Ok(up::run(&options)),
        Subcommand::Why(options) => Ok(sluice_cli::why::run(&options)),
        Subcommand::Gpus(options) => Ok(sluice_cli::gpus::run(&options)),
        Subcommand::Top(options) => Ok(sluice_cli::gpus::top::run(&options)),
        Subcommand::Profile(options) => Ok(sluice_cli::profile::run(&options)),
        Subcommand::Report(options) => Ok(sluice_cli::report::run(&options)),
        Subcommand::Dataset(options) => Ok(sluice_cli::dataset::run(&options)),
        Subcommand::Web(options) => web::run(&options),
        Subcommand::Users(options) => Ok(sluice_web::users::run(&options)),
        Subcommand::Tokens(options) => Ok(sluice_cli::identity::tokens(&options)),
        Subcommand::Audit(options) => Ok(sluice_cli::identity::audit(&options)),
        Subcommand::Check(options) => check::run(&options),
        Subcommand::Simulate(options) => sluice_sim::run(&options),
        Subcommand::Faults(options) => sluice_sim::faults::run(&options),
        Subcommand::Load(options) => load::run(&options),
        Subcommand::Compatibility(options) => compatibility::run(&options),
        Subcommand::Init(options) => init::run(&options),
        Subcommand::Invite(options) => hosts::invite(&options),
        Subcommand::Join(options) => join::run(&options),
        Subcommand::Revoke(options) => hosts::revoke(&options),
        Subcommand::Hosts(options) => hosts::list(&options),
        Subcommand::Controllers(options) => hosts::controllers(&options),
        Subcommand::Store(options) => store::run(&options),
        Subcommand::Pam(options) => pam::run(&options),
        Subcommand::Link(options) => link::run(&options),
        Subcommand::Manual(options) => manual::run(&options),
        Subcommand::Completions(options) => completions::run(&options),
        Subcommand::Versions(options) => Ok(sluice_cli::versions::run(&options)),
        Subcommand::HardwareCheck(options) => {
            sluice_noded::hardware_check(&options).map(|passed| ExitCode::from(u8::from(!passed)))
        }
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            tell(format_args!("sluice: error: {error:#}"));
        }
        ExitCode::FAILURE
    })
}
