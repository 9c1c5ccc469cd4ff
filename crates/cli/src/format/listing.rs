//! What squeue and sinfo do around their tables: choose the format, print the lines above, repeat.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_model::access::Private;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::view::ClusterView;

use super::{Fields, Layout, buffered_stdout, date_line, now};
use crate::options::{Given, OptionSpec, Options, Origin};
use crate::session;

pub const ITERATE: OptionSpec = OptionSpec::value("iterate", "SECONDS", "Repeat at this interval").short('i');
pub const NO_HEADER: OptionSpec = OptionSpec::flag("noheader", "Leave out the headings").short('h');
pub const VERBOSE: OptionSpec =
    OptionSpec::flag("verbose", "Also show the options in force and where each came from").short('v');
pub const CLUSTERS: OptionSpec = OptionSpec::value("clusters", "NAMES", "The clusters to ask, or \"all\"")
    .short('M')
    .aliases(&["cluster"])
    .env(&["SLURM_CLUSTERS"]);
pub const HELP_LETTERS: OptionSpec =
    OptionSpec::flag("helpformat", "List the letters of --format and --sort");
pub const HELP_NAMES: OptionSpec = OptionSpec::flag("helpFormat", "List the fields of --Format");
pub const NO_FEDERATION: &str = "a Sluice cluster is in no federation";
pub const NO_RESERVATIONS: &str = "No reservations in the system";

/// How a listing is framed.
pub struct Listing {
    pub header: bool,
    dated: bool,
    interval: Option<Duration>,
}

impl Listing {
    pub fn read(options: &Options) -> Result<Self> {
        let seconds = options.read("iterate", |text| {
            text.parse::<NonZeroU32>().map_err(|_| "expected a whole number of seconds, 1 or more")
        })?;
        if options.has("verbose") {
            for given in options.iter() {
                let value = given.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
                session::note(format_args!("--{}{value}{}", given.spec.long, given.origin));
            }
        }
        Ok(Self {
            header: !options.has("noheader"),
            dated: seconds.is_some() || options.has("long") || options.has("verbose"),
            interval: seconds.map(|seconds| Duration::from_secs(seconds.get().into())),
        })
    }

    /// Prints one round: the lines above the table, then what `table` writes. `cluster` is for `--clusters`.
    pub fn print(
        &self,
        cluster: Option<&str>,
        table: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = buffered_stdout();
        if self.header && self.dated {
            writeln!(out, "{}", date_line(now()))?;
        }
        if let Some(cluster) = cluster.filter(|_| self.header) {
            writeln!(out, "CLUSTER: {cluster}")?;
        }
        table(&mut out)?;
        if self.interval.is_some() {
            writeln!(out)?;
        }
        Ok(out.flush()?)
    }

    /// Waits for the next round, if there is one.
    pub fn again(&self) -> bool {
        if let Some(interval) = self.interval {
            std::thread::sleep(interval);
        }
        self.interval.is_some()
    }
}

impl<G> Fields<G> {
    /// The answer to `--helpformat` or `--helpFormat`, if either was given.
    pub fn help(&self, options: &Options) -> Option<String> {
        let asked = options.last_of(&[HELP_LETTERS.long, HELP_NAMES.long])?;
        Some(if asked.spec.long == HELP_NAMES.long { self.name_help() } else { self.letter_help() })
    }

    /// Reads a `--format` or `--Format`, and reports the fields that do not exist.
    pub fn layout(&self, command: &str, given: &Given) -> Result<Layout<G>> {
        let read = if given.spec.long == "format" { Self::by_letters } else { Self::by_names };
        let layout = given.read(|text| read(self, text))?;
        layout.unknown.iter().for_each(|unknown| session::error(command, given.invalid(unknown)));
        Ok(layout)
    }
}

/// The `--format` or `--Format` that was typed, and not taken from the environment.
pub fn typed_format(options: &Options) -> Result<Option<&Given>> {
    let typed = options.last_of(&["format", "Format"]).filter(|given| given.origin == Origin::CommandLine);
    let clashes = typed.is_some_and(|given| given.spec.long == "format") && options.has("long");
    ensure!(!clashes, "Options -o(--format) and -l(--long) are mutually exclusive");
    Ok(typed)
}

/// Whether a query failed because the one job that it names is not known.
pub fn is_unknown_job(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Rejection>().is_some_and(|rejection| rejection.kind == RejectionKind::InvalidJobId)
}

/// A node may also be asked for by its host name, or as `localhost`.
pub fn node_name(view: &ClusterView, asked: &str) -> Result<String> {
    let own_name = (asked == "localhost").then(nix::unistd::gethostname).transpose()?;
    let host = own_name.as_ref().and_then(|name| name.to_str()?.split('.').next()).unwrap_or(asked);
    if view.withheld.contains(&Private::Nodes) {
        return Ok(host.into());
    }
    let specs = || view.nodes.iter().map(|node| &node.spec);
    let spec = specs().find(|spec| spec.name == asked);
    let spec = spec.or_else(|| specs().find(|spec| spec.name == host || spec.hostname == host));
    Ok(spec.with_context(|| format!("Invalid node name {asked}"))?.name.clone())
}
