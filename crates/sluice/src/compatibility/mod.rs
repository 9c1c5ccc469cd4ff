//! `sluice compatibility`: what Sluice does with each of Slurm's options and keys.
//!
//! It reads the tables that the commands and the configuration reader work from, so it cannot drift.

mod page;

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use sluice_cli::COMMANDS;
use sluice_cli::options::{self, COMMON, OptionSpec};
use sluice_config::keys::{self, Key, SECTIONS};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Print the tables as JSON instead of Markdown
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let tables = Tables::new();
    let text =
        if options.json { serde_json::to_string_pretty(&tables)? + "\n" } else { page::markdown(&tables) };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Class {
    Honoured,
    Extension,
    NotNeeded,
    Unsupported,
}

#[derive(Serialize)]
struct Item {
    name: String,
    class: Class,
    note: Option<String>,
}

#[derive(Serialize)]
struct Table {
    name: &'static str,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Tables {
    commands: Vec<Table>,
    configuration: Vec<Table>,
}

impl Tables {
    fn new() -> Self {
        let commands = COMMANDS.iter().map(|command| Table {
            name: command.name,
            items: command.syntax.options.iter().chain(COMMON).flat_map(option_items).collect(),
        });
        let configuration = SECTIONS.iter().map(|section| Table {
            name: section.title,
            items: section.keys.iter().flat_map(key_items).collect(),
        });
        Self { commands: commands.collect(), configuration: configuration.collect() }
    }
}

fn option_items(option: &OptionSpec) -> impl Iterator<Item = Item> {
    let (class, note) = match option.class {
        options::Class::Honoured => (Class::Honoured, None),
        options::Class::Extension(note) => (Class::Extension, Some(note)),
        options::Class::NotNeeded(why) => (Class::NotNeeded, Some(why)),
        options::Class::Unsupported => (Class::Unsupported, None),
    };
    option.names().map(move |name| Item { name: format!("--{name}"), class, note: note.map(Into::into) })
}

/// A key, or else each word that its value may have.
fn key_items(key: &Key) -> Vec<Item> {
    let item = |name: String, key: &Key| {
        let (class, note) = match key.class {
            keys::Class::Honoured => (Class::Honoured, key.note.map(Into::into)),
            keys::Class::Alias => (Class::Extension, key.stands_for.map(|name| format!("read as `{name}`"))),
            keys::Class::Extension(meaning) => (Class::Extension, Some(meaning.into())),
            keys::Class::NotNeeded(why) => (Class::NotNeeded, Some(why.into())),
            keys::Class::Unsupported(instead) => (Class::Unsupported, Some(instead.into())),
        };
        Item { name, class, note }
    };
    match key.words.known() {
        [] => vec![item(key.name.into(), key)],
        words => words.iter().map(|word| item(format!("{}={}", key.name, word.name), word)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_in_docs_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
        let is_current = std::fs::read_to_string(path).unwrap() == page::markdown(&Tables::new());
        assert!(is_current, "run: cargo run --bin sluice compatibility > docs/compatibility.md");
    }
}
