//! sreport: usage by account, user and job size, from sums that dbd makes.

mod lines;
mod options;
mod print;
mod request;
mod sizes;
mod units;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sluice_model::accounts::Registry;
use sluice_model::report::UsagePage;
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

pub use self::options::SYNTAX;
use self::request::{Family, Request};
use self::units::TimeFormat;
use crate::format::TableStyle;
use crate::input;
use crate::options::Options;
use crate::sacctmgr::keyboard::Keyboard;
use crate::sacctmgr::word;
use crate::session::{self, Cluster, call_failure};

/// What lasts from one command to the next.
struct Settings {
    style: TableStyle,
    has_header: bool,
    time: TimeFormat,
    /// `--tres`
    tres: Option<String>,
    /// Empty is all.
    clusters: Vec<String>,
}

struct Reporter {
    cluster: Cluster,
    settings: Settings,
    is_done: bool,
}

#[derive(Clone, Copy)]
enum Command {
    Report(Family),
    Time,
    Plain(fn(&mut Reporter) -> Result<()>),
    Style(fn() -> TableStyle),
}

#[rustfmt::skip]
const COMMANDS: &[(&str, Option<Command>)] = &[
    ("cl.uster", Some(Command::Report(Family::Cluster))),
    ("j.ob", Some(Command::Report(Family::Job))),
    ("u.ser", Some(Command::Report(Family::User))),
    ("t.ime", Some(Command::Time)),
    ("parsable2", Some(Command::Style(|| parsable(false)))),
    ("p.arsable", Some(Command::Style(|| parsable(true)))),
    ("non.parsable", Some(Command::Style(|| TableStyle::Ruled))),
    ("h.elp", Some(Command::Plain(|_| session::print(SYNTAX.help())))),
    ("vers.ion", Some(Command::Plain(|_| session::print(format!("slurm {}\n", sluice_model::SLURM_VERSION))))),
    // As their options: there is nothing more or less to print.
    ("quie.t|verb.ose|l.ocal", Some(Command::Plain(|_| Ok(())))),
    ("quit|e.xit", Some(Command::Plain(Reporter::quit))),
    ("r.eservation", None), ("f.ederation", None),
];

fn parsable(trailing: bool) -> TableStyle {
    TableStyle::Delimited { delimiter: "|".into(), trailing }
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, run)
}

fn run(options: Options) -> Result<ExitCode> {
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let clusters = match options.last_of(&["all_clusters", "cluster"]).map(|given| given.text()) {
        Some(text) if text.eq_ignore_ascii_case("all") => Vec::new(),
        Some(text) => input::names(text),
        None => vec![own_name(&mut cluster)?],
    };
    let style =
        options.last_of(&["parsable", "parsable2"]).map(|given| parsable(given.spec.long == "parsable"));
    let settings = Settings {
        style: style.unwrap_or(TableStyle::Ruled),
        has_header: !options.has("noheader"),
        time: options.read("time-format", TimeFormat::read)?.unwrap_or_default(),
        tres: options.value("tres").map(Into::into),
        clusters,
    };
    let mut reporter = Reporter { cluster, settings, is_done: false };
    let words = options.operands.into_iter().map(OsString::into_string).collect::<Result<Vec<_>, _>>();
    match words.map_err(|word| anyhow!("{word:?} is not valid UTF-8"))?.as_slice() {
        [] => reporter.read_commands(),
        words => reporter.execute(words).map(|()| ExitCode::SUCCESS),
    }
}

/// From slurm.conf if it can be read, so that reports need no controller.
fn own_name(cluster: &mut Cluster) -> Result<String> {
    let source = sluice_config::Source { file: sluice_config::conf_file(), ..Default::default() };
    match sluice_config::Config::load(&source) {
        Ok(loaded) => Ok(loaded.config.cluster_name),
        Err(_) => Ok(cluster.ping(Patience::Restart)?.cluster),
    }
}

impl Reporter {
    fn quit(&mut self) -> Result<()> {
        self.is_done = true;
        Ok(())
    }

    fn execute(&mut self, words: &[String]) -> Result<()> {
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        let command = word::find_supported(name, COMMANDS)?;
        match (
            command.with_context(|| format!("invalid keyword: {name}; `sreport help` lists them"))?,
            arguments,
        ) {
            (Command::Report(_) | Command::Time, []) => bail!("too few arguments for keyword: {name}"),
            (Command::Report(family), [report, words @ ..]) => {
                self.report(&Request::read(family, report, words, &self.settings.clusters)?)?;
            }
            (Command::Time, [format]) => self.settings.time = TimeFormat::read(format)?,
            (Command::Plain(run), []) => run(self)?,
            (Command::Style(style), []) => self.settings.style = style(),
            _ => bail!("too many arguments for keyword: {name}"),
        }
        Ok(())
    }

    /// A command that fails is reported, and the next is read.
    fn read_commands(&mut self) -> Result<ExitCode> {
        let (mut keyboard, mut previous, mut status) = (Keyboard::new()?, String::new(), ExitCode::SUCCESS);
        while !self.is_done {
            if keyboard.is_terminal() {
                session::print("sreport: ")?;
            }
            match keyboard.line()? {
                None => break,
                Some(line) if line.is_empty() => continue,
                Some(line) if line == "!!" => {}
                Some(line) => previous = line,
            }
            match input::words(&previous).map_err(Into::into).and_then(|words| self.execute(&words)) {
                Err(failure) if session::reader_left(&failure) => return Err(failure),
                Err(failure) => {
                    session::error(SYNTAX.name, format_args!("{failure:#}"));
                    status = ExitCode::FAILURE;
                }
                Ok(()) => {}
            }
        }
        Ok(status)
    }

    fn report(&mut self, request: &Request) -> Result<()> {
        let client = &mut self.cluster.client;
        let reply =
            client.accounting(Patience::Restart, async |mut dbd| dbd.read_registry(pb::Empty {}).await);
        let registry = Registry::from_wire(reply.map_err(call_failure)?.into_inner())?;
        let tres = units::resources(&self.settings, request.report, &registry)?;
        let query: pb::UsageQuery = request.query.to_wire();
        let pages = client.accounting(Patience::Restart, async |mut dbd| {
            read_all(dbd.sum_usage(query.clone()).await?).await
        });
        let mut usage = UsagePage::default();
        for page in pages.map_err(call_failure)? {
            let page = UsagePage::from_wire(page)?;
            usage.rows.extend(page.rows);
            usage.clusters.extend(page.clusters);
        }
        let trees = lines::Trees::new(registry, &usage.rows);
        usage.rows = request.narrow(usage.rows);
        if request.report.family() == Family::Job {
            ensure!(tres.len() == 1, "a job report takes one TRES; make a report for each");
            return sizes::print(request, &self.settings, &tres[0], &usage.rows, &trees);
        }
        print::lines(
            request,
            &self.settings,
            &tres,
            &lines::of(request, &usage, &trees, &tres[0]),
            &usage.clusters,
        )
    }
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    for (typed, name) in [("reservation", "reservation"), ("Res", "reservation"), ("fed", "federation")] {
        let refusal = word::find_supported(typed, COMMANDS).err().map(|failure| failure.to_string());
        assert_eq!(refusal, Some(format!("{name} is not supported by Sluice")));
    }
}
