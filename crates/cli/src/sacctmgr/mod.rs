//! sacctmgr: shows and changes the clusters, accounts, users and QOS that dbd keeps.

mod change;
mod conditions;
mod daemon;
mod edit;
mod flat;
pub(crate) mod keyboard;
mod limits;
mod options;
mod qos;
mod report;
mod show;
mod status;
mod terms;
mod tree;
pub(crate) mod word;

use std::ffi::OsString;
use std::fmt::Display;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_model::accounts::edit::RegistryVerb;

pub use self::flat::read_dump;
use self::keyboard::Keyboard;
pub use self::options::SYNTAX;
use crate::format::TableStyle;
use crate::options::Options;
use crate::session::{self, Cluster};
use crate::{input, json_option};

const NAME: &str = SYNTAX.name;

/// The connection, and the settings that last from one command to the next.
struct Manager {
    cluster: Cluster,
    keyboard: Keyboard,
    style: TableStyle,
    has_header: bool,
    json: bool,
    with_associations: bool,
    immediate: bool,
    read_only: bool,
    quiet: bool,
    verbose: bool,
    has_failed: bool,
    is_done: bool,
}

#[derive(Clone, Copy)]
enum Command {
    Reads(fn(&mut Manager, &[String]) -> Result<()>),
    Writes(fn(&mut Manager, &[String]) -> Result<()>),
    /// Takes no arguments.
    Plain(fn(&mut Manager) -> Result<()>),
    /// Takes no arguments, and changes a setting.
    Setting(fn(&mut Manager)),
}

use Command::{Plain, Reads, Setting, Writes};

#[rustfmt::skip]
const COMMANDS: &[(&str, Option<Command>)] = &[
    ("ad.d|cr.eate", Some(Writes(|manager, words| change::run(manager, RegistryVerb::Add, words)))),
    ("m.odify|u.pdate", Some(Writes(|manager, words| change::run(manager, RegistryVerb::Modify, words)))),
    ("de.lete|rem.ove", Some(Writes(|manager, words| change::run(manager, RegistryVerb::Remove, words)))),
    ("sho.w|li.st", Some(Reads(show::run))),
    ("du.mp", Some(Reads(flat::dump))),
    ("lo.ad", Some(Writes(flat::load))),
    ("p.ing", Some(Plain(status::ping))),
    ("h.elp", Some(Plain(|_| session::print(SYNTAX.help())))),
    ("vers.ion", Some(Plain(|_| session::print(format!("slurm {}\n", sluice_model::SLURM_VERSION))))),
    ("ass.ociations", Some(Setting(|manager| manager.with_associations = true))),
    ("rea.donly", Some(Setting(|manager| manager.read_only = true))),
    ("quie.t", Some(Setting(|manager| (manager.quiet, manager.verbose) = (true, false)))),
    ("verb.ose", Some(Setting(|manager| (manager.quiet, manager.verbose) = (false, true)))),
    ("quit|e.xit", Some(Setting(|manager| manager.is_done = true))),
    ("ar.chive", None), ("cl.ear", None), ("rec.onfigure", None), ("rol.lup", None), ("shu.tdown", None),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, run)
}

fn run(options: Options) -> Result<ExitCode> {
    if json_option::lists_versions(&options)? {
        return Ok(ExitCode::SUCCESS);
    }
    let last = |longs: &[&str]| options.last_of(longs).map(|given| given.spec.long);
    let parsable = |long| TableStyle::Delimited { delimiter: "|".into(), trailing: long == "parsable" };
    let mut manager = Manager {
        cluster: Cluster::new(NAME)?,
        keyboard: Keyboard::new()?,
        style: last(&["parsable", "parsable2"]).map_or(TableStyle::Ruled, parsable),
        has_header: !options.has("noheader"),
        json: options.has("json"),
        with_associations: options.has("associations"),
        immediate: options.has("immediate"),
        read_only: options.has("readonly"),
        quiet: last(&["quiet", "verbose"]) == Some("quiet"),
        verbose: last(&["quiet", "verbose"]) == Some("verbose"),
        has_failed: false,
        is_done: false,
    };
    match crate::input::texts(options.operands)?.as_slice() {
        [] => manager.read_commands()?,
        words => manager.execute(words)?,
    }
    Ok(if manager.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Manager {
    fn execute(&mut self, words: &[String]) -> Result<()> {
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        let command = word::find_supported(name, COMMANDS)?;
        match command.with_context(|| format!("invalid keyword: {name}; `sacctmgr help` lists them"))? {
            Reads(run) => run(self, arguments),
            Writes(run) => {
                ensure!(!self.read_only, "Can't run this command in readonly mode.");
                ensure!(!self.json, "--json is for show and ping only");
                run(self, arguments).map_err(daemon::plainly)
            }
            _ if !arguments.is_empty() => Err(anyhow!("too many arguments for keyword: {name}")),
            Plain(run) => run(self),
            Setting(change) => {
                change(self);
                Ok(())
            }
        }
    }

    /// A command that fails is reported, and the next is read.
    fn read_commands(&mut self) -> Result<()> {
        let mut previous = String::new();
        while !self.is_done {
            if self.keyboard.is_terminal() {
                session::print("sacctmgr: ")?;
            }
            let Some(line) = self.keyboard.line()? else { break };
            if line.is_empty() {
                continue;
            } else if line != "!!" {
                previous = line;
            }
            match input::words(&previous).map_err(anyhow::Error::from).and_then(|words| self.execute(&words))
            {
                Err(failure) if session::reader_left(&failure) => return Err(failure),
                Err(failure) => {
                    session::error(NAME, format_args!("{failure:#}"));
                    self.has_failed = true;
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Prints a line that `--quiet` leaves out.
    fn notice(&self, line: impl Display) {
        if !self.quiet {
            session::note(format_args!("{NAME}: {line}"));
        }
    }
}
