//! sacct: lists jobs and their steps from the accounting daemon.

mod entries;
mod fields;
mod gpus;
mod line;
mod listing;
mod options;
mod query;
#[cfg(test)]
mod tests;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use sluice_model::accounting::HistoryQuery;
use sluice_model::time::Timestamp;

pub(crate) use self::entries::Entries;
use self::line::Display;
use self::listing::Listing;
use self::options::OPTIONS;
use crate::format::units::Units;
use crate::json::{self, HistoryScene};
use crate::json_option::{self, Printer};
use crate::options::{Options, Syntax};
use crate::{format, input, session};

pub const SYNTAX: Syntax = Syntax {
    after_help: "Examples:
  sacct                                     your jobs since midnight
  sacct -j 1234 -o JobID,State,Elapsed,AllocTRES%60
  sacct -X -S now-7days -E now -s FAILED,TIMEOUT,OOM",
    ..Syntax::new("sacct", "List past and present jobs and their steps", OPTIONS)
};

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        match options.has("helpformat") {
            true => session::print(listing::field_names())?,
            false if json_option::lists_versions(&options)? => {}
            false => list(&options)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn list(options: &Options) -> Result<()> {
    let config = session::read_config();
    let cluster = config.as_ref().map(|config| config.cluster_name.as_str());
    let context = query::Context { me: input::me(), now: format::now(), cluster };
    let mut query = query::read(options, &context)?;
    let tracked_gres = config.as_ref().map(|config| config.accounting.tracked_gres.clone());
    let display = Display { tracked_gres, ..display(options, &query, context.now)? };
    if options.has("verbose") {
        let (from, until) = window(&query, context.now);
        session::note(format_args!(
            "sacct: the window is from {} to {}",
            format::date_line(from),
            format::date_line(until)
        ));
    }
    if options.has("json") {
        let scene = HistoryScene {
            now: display.now,
            cut_to: display.cut_to,
            tracked_gres: display.tracked_gres.as_deref(),
            with_steps: std::mem::replace(&mut query.steps, true),
        };
        let entries = Entries::fetch(SYNTAX.name, &query)?;
        Printer::of_files(SYNTAX.name, config.as_ref()).print(json::history(entries, &scene))?;
    } else {
        let mut listing = Listing::new(format::buffered_stdout(), options, display, &query)?;
        query.steps |= listing.needs_steps();
        query.profiles = listing.needs_profiles();
        for entry in Entries::fetch(SYNTAX.name, &query)? {
            listing.add(&entry?)?;
        }
        listing.finish()?;
    }
    if config.is_none() && query.clusters.is_empty() {
        session::note(
            "sacct: warning: jobs of every cluster are listed, as the configuration cannot be read; run `sluice check`",
        );
    }
    Ok(())
}

fn window(query: &HistoryQuery, now: Timestamp) -> (Timestamp, Timestamp) {
    (query.from.unwrap_or_default(), query.until.unwrap_or(now))
}

fn display(options: &Options, query: &HistoryQuery, now: Timestamp) -> Result<Display> {
    let default_units = if options.has("noconvert") { Units::AsRecorded } else { Units::Exact };
    Ok(Display {
        now,
        cut_to: options.has("truncate").then(|| window(query, now)),
        units: options.read("units", Units::parse)?.unwrap_or(default_units),
        tracked_gres: None,
        expand_patterns: options.has("expand-patterns"),
        local_uids: options.has("use-local-uid"),
    })
}
