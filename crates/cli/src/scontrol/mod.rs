//! scontrol: shows and changes jobs, nodes and partitions.

mod daemons;
mod job_changes;
mod jobs;
mod keyword;
mod limits;
mod local;
mod records;
mod reservation_changes;
mod reservations;
mod resize;
mod table;
mod topology;
mod update;

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;

pub use self::table::SYNTAX;
use crate::input;
use crate::json_option::{self, Printer};
use crate::options::Options;
use crate::session::{self, Cluster};
use crate::show::Style;
use anyhow::{Context, Result, anyhow, ensure};
use sluice_model::command::{EditKind, JobAction};

const NAME: &str = SYNTAX.name;
const MAX_LINE_BYTES: usize = 4 << 20;

/// The connection, and the settings that last from one command to the next.
struct Control {
    cluster: Cluster,
    style: Style,
    json: bool,
    all_partitions: bool,
    quiet: bool,
    verbose: bool,
    has_failed: bool,
    is_done: bool,
}

#[derive(Clone, Copy)]
enum Command {
    /// Takes no arguments.
    Plain(fn(&mut Control) -> Result<()>),
    /// Takes no arguments, and changes a setting.
    Setting(fn(&mut Control)),
    /// Takes at least this many.
    With(usize, fn(&mut Control, &[String]) -> Result<()>),
}

use Command::{Plain, Setting, With};

#[rustfmt::skip]
const COMMANDS: &[(&str, Option<Command>)] = &[
    ("show", Some(With(1, records::show))),
    ("completing", Some(Plain(records::completing))),
    ("listjobs", Some(With(0, local::list_jobs))),
    ("liststeps", Some(With(0, local::list_steps))),
    ("listpids", Some(With(0, local::list_pids))),
    ("pidinfo", Some(With(1, local::pid_info))),
    ("hold", Some(With(1, |control, words| jobs::act(control, words, JobAction::Hold)))),
    ("uhold|holdu", Some(With(1, |control, words| jobs::act(control, words, JobAction::UserHold)))),
    ("release", Some(With(1, |control, words| jobs::act(control, words, JobAction::Release)))),
    ("suspend", Some(With(1, |control, words| jobs::act(control, words, JobAction::Suspend)))),
    ("resume", Some(With(1, |control, words| jobs::act(control, words, JobAction::Resume)))),
    ("top", Some(With(1, |control, words| jobs::act(control, words, JobAction::Top)))),
    ("requeue", Some(With(1, |control, words| jobs::requeue(control, words, false)))),
    ("requeuehold", Some(With(1, |control, words| jobs::requeue(control, words, true)))),
    ("notify", Some(With(2, jobs::notify))),
    ("wait_job", Some(With(1, jobs::wait))),
    ("write", Some(With(1, jobs::write))),
    ("update|u", Some(With(1, update::update))),
    ("create", Some(With(1, |control, words| update::create_or_delete(control, words, EditKind::Create)))),
    ("delete", Some(With(1, |control, words| update::create_or_delete(control, words, EditKind::Delete)))),
    ("power", Some(With(2, update::power))),
    ("reconfigure", Some(Plain(daemons::reconfigure))),
    ("ping", Some(Plain(daemons::ping))),
    ("shutdown", Some(With(0, daemons::shutdown))),
    ("takeover", Some(With(0, daemons::takeover))),
    ("token", Some(With(0, |control, words| crate::identity::scontrol_token(&mut control.cluster, words)))),
    ("help", Some(Plain(|_| session::print(SYNTAX.help())))),
    ("version", Some(Plain(|_| session::print(format!("slurm {}\n", sluice_model::SLURM_VERSION))))),
    ("all", Some(Setting(|control| control.all_partitions = true))),
    ("hide", Some(Setting(|control| control.all_partitions = false))),
    ("details", Some(Setting(|control| control.style.details = true))),
    ("oneliner", Some(Setting(|control| control.style.one_line = true))),
    ("quiet", Some(Setting(|control| (control.quiet, control.verbose) = (true, false)))),
    ("verbose", Some(Setting(|control| (control.quiet, control.verbose) = (false, true)))),
    ("quit|exit", Some(Setting(|control| control.is_done = true))),
    ("abort", None), ("cancel_reboot", None), ("cluster", None), ("errnumstr", None),
    ("fsdampeningfactor", None), ("getaddrs", None),
    ("reboot", None), ("schedloglevel", None),
    ("setdebug", None), ("setdebugflags", None),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, run)
}

fn run(options: Options) -> Result<ExitCode> {
    if json_option::lists_versions(&options)? {
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = |longs: &[&str; 2]| options.last_of(longs).is_some_and(|given| given.spec.long == longs[0]);
    let mut control = Control {
        cluster: Cluster::new(NAME)?,
        style: Style { one_line: options.has("oneliner"), details: options.has("details") },
        json: options.has("json"),
        all_partitions: chosen(&["all", "hide"]),
        quiet: chosen(&["quiet", "verbose"]),
        verbose: chosen(&["verbose", "quiet"]),
        has_failed: false,
        is_done: false,
    };
    control.cluster.select(options.value("clusters"))?;
    match crate::input::texts(options.operands)?.as_slice() {
        [] => control.read_commands()?,
        words => control.execute(words)?,
    }
    Ok(if control.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Control {
    fn execute(&mut self, words: &[String]) -> Result<()> {
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        let is_shutdown = keyword::find(name, COMMANDS).is_some_and(|(full, _)| full == "shutdown");
        ensure!(!is_shutdown || name.len() == "shutdown".len(), "shutdown must be typed in full");
        match keyword::supported("keyword", name, COMMANDS)? {
            With(least, run) => {
                ensure!(arguments.len() >= least, "too few arguments for keyword: {name}");
                run(self, arguments)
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
        let mut source = io::stdin().lock();
        while !self.is_done {
            if source.is_terminal() {
                session::print("scontrol: ")?;
            }
            let mut line = String::new();
            let limited = (&mut source).take(MAX_LINE_BYTES as u64).read_line(&mut line);
            match limited.context("cannot read a command")? {
                0 => break,
                length => ensure!(length < MAX_LINE_BYTES, "a line is longer than {MAX_LINE_BYTES} bytes"),
            }
            let words = input::words(line.trim_start_matches('\u{feff}')).map_err(anyhow::Error::from);
            match words.and_then(|words| self.execute(&words)) {
                Err(failure) if session::reader_left(&failure) => return Err(failure),
                Err(failure) => self.fail(format_args!("{failure:#}")),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn printer(&mut self) -> Result<Printer> {
        Ok(Printer::of_controller(NAME, &self.cluster.config()?))
    }

    /// Reports a failure after which the command goes on.
    fn fail(&mut self, message: impl std::fmt::Display) {
        session::error(NAME, message);
        self.has_failed = true;
    }

    /// Prints a line that `--quiet` leaves out.
    fn notice(&self, line: impl std::fmt::Display) -> Result<()> {
        if self.quiet { Ok(()) } else { session::print(format!("{line}\n")) }
    }
}
