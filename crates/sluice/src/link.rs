//! `sluice link`: gives the program each of Slurm's command names.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use sluice_cli::COMMANDS;

#[derive(clap::Args)]
pub struct Options {
    /// The folder for the links, such as /usr/local/bin
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Replace files of the same names, such as Slurm's own commands
    #[arg(long)]
    force: bool,
    /// Print the links as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let program = std::env::current_exe().context("cannot find this program's file")?;
    if !options.force {
        let is_ours = |link: &Path| fs::read_link(link).is_ok_and(|to| to.file_name() == program.file_name());
        if let Some(taken) =
            links_in(&options.folder).find(|link| link.symlink_metadata().is_ok() && !is_ours(link))
        {
            bail!("{} exists and is not Sluice's; --force replaces it", taken.display());
        }
    }
    link_commands(&program, &options.folder)?;
    let links: Vec<_> = links_in(&options.folder).map(|link| link.display().to_string()).collect();
    let report = match options.json {
        true => serde_json::json!({ "program": program.to_string_lossy(), "links": links }).to_string(),
        false => links.join("\n"),
    };
    writeln!(io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    COMMANDS.iter().map(|command| folder.join(command.name))
}

pub fn link_commands(program: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    links_in(folder).try_for_each(|link| replace_link(program, &link))
}

/// The name is never missing, so commands keep working meanwhile.
pub fn replace_link(target: &Path, link: &Path) -> Result<()> {
    let draft = link.with_added_extension("new-link");
    let _ = fs::remove_file(&draft);
    symlink(target, &draft)
        .and_then(|()| fs::rename(&draft, link).inspect_err(|_| drop(fs::remove_file(&draft))))
        .with_context(|| format!("cannot make {}", link.display()))
}
