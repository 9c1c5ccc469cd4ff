//! sacct: lists jobs and their steps from the accounting daemon.

mod fields;
mod line;
mod listing;
mod options;
mod query;
#[cfg(test)]
mod tests;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_config::{Config, Source};
use sluice_model::accounting::{HistoryEntry, HistoryPage, HistoryQuery};
use sluice_model::time::Timestamp;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};

use self::line::Display;
use self::listing::Listing;
pub use self::options::OPTIONS;
use crate::format::units::Units;
use crate::options::{Options, Syntax};
use crate::session::{self, Cluster};
use crate::{format, input};

const SYNTAX: Syntax = Syntax {
    after_help: "Examples:
  sacct                                     your jobs since midnight
  sacct -j 1234 -o JobID,State,Elapsed,AllocTRES%60
  sacct -X -S now-7days -E now -s FAILED,TIMEOUT,OOM",
    ..Syntax::new("sacct", "List past and present jobs and their steps", OPTIONS)
};

/// Nothing is printed until this many pages are in, so that a short answer can be asked for again if
/// dbd restarts. A longer one is printed as it comes.
const PAGES_HELD_BACK: usize = 8;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        match options.has("helpformat") {
            true => session::print(listing::field_names())?,
            false => list(&options)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn list(options: &Options) -> Result<()> {
    // The daemons outlast a mistake in the configuration, so history can be read in spite of one.
    let source = Source { file: sluice_config::conf_file(), ..Source::default() };
    let config = Config::load(&source).ok().map(|loaded| loaded.config);
    let cluster = config.as_ref().map(|config| config.cluster_name.as_str());
    let context = query::Context { me: input::me(), now: format::now(), cluster };
    let mut query = query::read(options, &context)?;
    let tracked_gres = config.as_ref().map(|config| config.accounting.tracked_gres.clone());
    let display = Display { tracked_gres, ..display(options, &query, context.now)? };
    let mut listing = Listing::new(format::buffered_stdout(), options, display, &query)?;
    query.steps |= listing.needs_steps();

    if options.has("verbose") {
        let (from, until) = window(&query, context.now);
        session::note(format_args!(
            "sacct: the window is from {} to {}",
            format::date_line(from),
            format::date_line(until)
        ));
    }
    fetch(&query, |entry| Ok(listing.add(entry)?))?;
    listing.finish()?;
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

fn fetch(query: &HistoryQuery, mut each: impl FnMut(&HistoryEntry) -> Result<()>) -> Result<()> {
    let mut client = Cluster::new(SYNTAX.name)?.client;
    let query: pb::HistoryQuery = query.to_wire();
    let (first_pages, mut rest) = client.accounting(Patience::Restart, async |mut accounting| {
        let (mut pages, mut stream) = (Vec::new(), accounting.history(query.clone()).await?.into_inner());
        while pages.len() < PAGES_HELD_BACK {
            let Some(page) = stream.message().await? else { return Ok((pages, None)) };
            pages.push(page);
        }
        Ok((pages, Some(stream)))
    })?;
    let mut print = |page| HistoryPage::from_wire(page)?.entries.iter().try_for_each(&mut each);
    first_pages.into_iter().try_for_each(&mut print)?;
    while let Some(stream) = &mut rest {
        // The failure is passed out as a value, since starting again would repeat lines.
        let next = client.accounting(Patience::Restart, async |_| Ok(stream.message().await))?;
        match next
            .map_err(|status| anyhow::anyhow!("{}", status.message()))
            .context("the listing is incomplete")?
        {
            Some(page) => print(page)?,
            None => break,
        }
    }
    Ok(())
}
