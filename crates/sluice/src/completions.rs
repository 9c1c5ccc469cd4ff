//! `sluice completions`: what a shell needs to complete the commands' options.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;
use sluice_cli::COMMANDS;

use crate::{daemon, program};

#[derive(clap::Args)]
pub struct Options {
    /// The shell to print a script for
    shell: Shell,
    /// Only this command or daemon, such as sbatch [default: all]
    #[arg(value_name = "COMMAND")]
    only: Option<String>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut commands: Vec<_> = COMMANDS.iter().map(slurm_command).chain(daemon::commands()).collect();
    commands.push(program::command());
    if let Some(only) = &options.only {
        let names = commands.iter().map(Command::get_name).collect::<Vec<_>>().join(", ");
        commands.retain(|command| command.get_name() == only);
        if commands.is_empty() {
            bail!("there is no command {only:?}; there are {names}");
        }
    }
    // clap_complete panics if it cannot write.
    let mut scripts = Vec::new();
    for mut command in commands {
        let name = command.get_name().to_owned();
        clap_complete::generate(options.shell, &mut command, name, &mut scripts);
    }
    io::stdout().write_all(&scripts)?;
    Ok(ExitCode::SUCCESS)
}

/// Without declared operands, zsh would complete no script's name.
fn slurm_command(command: &sluice_cli::Command) -> Command {
    let operands = Arg::new("operands").num_args(1..).value_hint(ValueHint::AnyPath).hide(true);
    command.syntax.command().args((!command.syntax.operands.is_empty()).then_some(operands))
}
