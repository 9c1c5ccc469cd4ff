//! `sluice simulate`: replays a trace through the controller's own state machine, in virtual time.
//!
//! `trace` reads jobs from a file, `site` and `request` turn them into submissions to one cluster, `replay`
//! plays the nodes and the clock, and `report` sums up what happened.

mod accounts;
pub mod faults;
mod progress;
mod replay;
mod report;
mod request;
mod site;
mod tally;
mod trace;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::progress::Progress;
use crate::replay::Replay;
use crate::report::Summary;
use crate::site::Site;
use crate::trace::{Choice, Trace};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// SWF, `sacct -P` output or CSV, plain or gzipped; `-` is standard input
    trace: PathBuf,
    /// slurm.conf or its folder, with sluice.toml and the rest beside it; repeat it to compare
    /// [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Accounts, shares, limits and QOS, as `sacctmgr dump` writes them; repeat it to compare
    /// [default: the trace's accounts, with equal shares]
    #[arg(long, value_name = "FILE")]
    accounts: Vec<PathBuf>,
    /// Read a field from this column, or with `FIELD=` from none. The fields: job, submit, run, limit,
    /// nodes, cpus, gpus, memory, user, account, qos, partition, start, end, tres
    #[arg(long, value_name = "FIELD=COLUMN")]
    column: Vec<Choice>,
    /// Deal the jobs out to these accounts in turn, each with one user of the same name
    #[arg(long, value_name = "ACCOUNT,...", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    deal: Vec<String>,
    /// Ignore submit times: keep this many jobs of each account waiting, until one account runs out
    #[arg(long, value_name = "JOBS")]
    backlog: Option<NonZeroU32>,
    /// Draw utilisation, the queue and waits in this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// Write what became of each job to this file
    #[arg(long, value_name = "FILE.csv")]
    jobs: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    simulate(options, &mut io::stdout().lock()).map(|()| ExitCode::SUCCESS)
}

/// Writes the report to `out`, and warnings and progress to standard error.
pub fn simulate(options: &Options, out: &mut impl Write) -> Result<()> {
    let sites = sites(options)?;
    report::check_outputs(options)?;
    let mut trace = Trace::read(&options.trace, &options.column)?;
    trace.deal(&options.deal);
    let mut runs = Vec::new();
    for site in &sites {
        let mut progress = Progress::new(&site.name, trace.jobs.len());
        let history = Replay::new(site, &trace, options.backlog)?.play(&mut progress);
        drop(progress);
        let history = history.with_context(|| site.name.clone())?;
        runs.push((Summary::new(site, &trace, &history)?, history));
    }
    let summaries: Vec<_> = runs.iter().map(|run| &run.0).collect();
    // The figures come first, so that a file that cannot be written does not lose them.
    let text = if options.json { report::json(&summaries)? } else { report::text(&summaries) };
    let printed = writeln!(out, "{text}");
    if let Some(file) = &options.jobs {
        report::write_jobs(file, &trace, &runs)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if let Some(file) = &options.chart {
        report::write_chart(file, &runs).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(printed?)
}

/// A lone configuration or file of accounts goes with each of the other kind; several pair up in order.
fn sites(options: &Options) -> Result<Vec<Site>> {
    let usual = [sluice_config::conf_file()];
    let configs = if options.config.is_empty() { &usual[..] } else { &options.config };
    let accounts = &options.accounts;
    let count = configs.len().max(accounts.len());
    if configs.len() > 1 && accounts.len() > 1 && configs.len() != accounts.len() {
        bail!("give one --accounts, or one for each --config");
    }
    let site = |at: usize| {
        let dump = accounts.get(at).or(accounts.first());
        let mut site = Site::load(&configs[at.min(configs.len() - 1)], dump.map(PathBuf::as_path))?;
        match dump.filter(|_| accounts.len() > 1) {
            Some(dump) if configs.len() == 1 => site.name = dump.display().to_string(),
            Some(dump) => site.name = format!("{} + {}", site.name, dump.display()),
            None => {}
        }
        Ok(site)
    };
    (0..count).map(site).collect()
}
