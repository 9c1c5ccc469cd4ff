//! `sluice manual`: man pages, from the tables that the programs read their options with.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use sluice_cli::COMMANDS;

use crate::{daemon, program};

const USER_COMMANDS: &str = "1";
const DAEMONS: &str = "8";

#[derive(clap::Args)]
pub struct Options {
    /// The folder to write man1 and man8 in, such as /usr/local/share/man
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The date at the foot of each page [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<jiff::civil::Date>,
    /// Print the files as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let date = options.date.unwrap_or_else(|| jiff::ZonedDateTime::now().date()).to_string();
    let mut files = Vec::new();
    for (command, section) in subjects() {
        let folder = options.folder.join(format!("man{section}"));
        let file = folder.join(format!("{}.{section}", name_of(&command)));
        let text = page(command, section, &date)?;
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&file, text))
            .with_context(|| format!("cannot write {}", file.display()))?;
        files.push(file.display().to_string());
    }
    let report =
        if options.json { serde_json::json!({ "files": files }).to_string() } else { files.join("\n") };
    writeln!(io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

/// Everything that has a page, with its section.
fn subjects() -> Vec<(Command, &'static str)> {
    let mut sluice = program::command().disable_help_subcommand(true);
    sluice.build();
    let mut commands: Vec<_> = COMMANDS.iter().map(|command| command.syntax.command()).collect();
    let mut nested = vec![sluice];
    while let Some(command) = nested.pop() {
        nested.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        commands.push(command);
    }
    let daemons = daemon::commands().map(|command| (command, DAEMONS));
    commands.into_iter().map(|command| (command, USER_COMMANDS)).chain(daemons).collect()
}

fn name_of(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

fn page(command: Command, section: &str, date: &str) -> io::Result<Vec<u8>> {
    let mut ending = Roff::new();
    if let Some(notes) = command.get_after_long_help().or(command.get_after_help()) {
        add_notes(&mut ending, &notes.to_string());
    }
    ending.control("SH", ["SEE ALSO"]);
    if name_of(&command) != "sluice" {
        ending.text([bold("sluice"), roman("(1).")]);
    }
    ending.text([roman("The package has the whole manual in /usr/share/doc/sluice-wlm.")]);

    let title = name_of(&command).to_uppercase();
    let man = Man::new(command.after_help(None).after_long_help(None)).title(title).section(section);
    let mut text = Vec::new();
    man.date(date).source(format!("Sluice {}", sluice_model::VERSION)).manual("Sluice").render(&mut text)?;
    text.extend(ending.render().bytes());
    Ok(text)
}

/// clap_mangen would run the indented lines of tables and examples together.
fn add_notes(roff: &mut Roff, notes: &str) {
    for (at, paragraph) in notes.split("\n\n").filter(|paragraph| !paragraph.is_empty()).enumerate() {
        if at == 0 {
            roff.control("SH", ["NOTES"]);
        } else {
            roff.control("PP", []);
        }
        for line in paragraph.lines() {
            if line.starts_with(' ') {
                roff.control("nf", []).text([roman(line)]).control("fi", []);
            } else {
                roff.text([roman(line)]);
            }
        }
    }
}
