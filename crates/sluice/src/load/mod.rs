//! `sluice load`: measures the real daemons under emulated nodes and users, at a size and at a tenth of it.

mod agent;
mod cluster;
mod contention;
mod database;
mod figures;
mod fleet;
mod login;
mod trial;
mod workload;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use self::cluster::Cluster;
use self::figures::{Figures, Report};
use self::trial::Trial;

/// How long any one thing may take before the run is given up.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const FLOOR_SCRIPTS: u32 = 2000;

#[derive(clap::Args)]
pub struct Options {
    /// Emulated nodes, of 8 GPUs each
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(40..=25_000))]
    nodes: u32,
    /// Pending jobs
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..=10_000_000))]
    jobs: u32,
    /// Users who submit them; at most ten for each node
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(30..=100_000))]
    users: u32,
    /// Take only these measurements [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<Measurement>,
    /// How often to time a refill; a submit is timed five times as often
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=100_000))]
    samples: u32,
    /// Leave out the run at a tenth of the size, and so the ratios
    #[arg(long)]
    no_tenth: bool,
    /// Store in this PostgreSQL database, in schemas that are made and dropped [default: SQLite]
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Where to put the temporary folder of databases, keys and logs [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Measurement {
    /// Whole job lives a second, with an empty queue
    Lives,
    /// The controller's memory for each pending job
    Memory,
    /// The latency of a submit
    Submit,
    /// The start of a job that fits a gap, from the end of the queue
    Gap,
    /// The time to refill a freed node, with and without 100 users polling
    Refill,
    /// The time from SIGKILL until the controller takes jobs, and has its nodes again
    Restart,
    /// One user's commands, and a refill, during another's flood
    Flood,
    /// Whole job lives a second, behind the full queue
    Backlog,
}

#[derive(Debug, Clone, Copy, Serialize)]
struct Size {
    nodes: u32,
    jobs: u32,
    users: u32,
}

impl Options {
    fn wants(&self, measurement: Measurement) -> bool {
        self.only.is_empty() || self.only.contains(&measurement)
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let Options { nodes, jobs, users, .. } = *options;
    ensure!(users <= 10 * nodes, "--users may be at most ten times --nodes");
    make_room_for(nodes)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(async {
        let has_rates = options.wants(Measurement::Lives) || options.wants(Measurement::Backlog);
        let floor = has_rates.then(scripts_per_second).transpose()?;
        let tenth = Size { nodes: nodes / 10, jobs: jobs / 10, users: users / 10 };
        let tenth = if options.no_tenth { None } else { Some(measure(options, tenth).await?) };
        let full = measure(options, Size { nodes, jobs, users }).await?;
        let store = if options.postgres.is_some() { "PostgreSQL" } else { "SQLite" };
        anyhow::Ok(Report::new(store, floor, tenth, full))
    })?;
    let mut out = io::stdout().lock();
    match options.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => report.write(&mut out)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn measure(options: &Options, size: Size) -> Result<Figures> {
    let mut figures = Figures::new(size);
    // On a cluster of its own, since the jobs that it leaves would count as the queue's memory.
    if options.wants(Measurement::Lives) {
        on_a_cluster(options, &mut figures, async |trial| trial.with_empty_queue().await).await?;
    }
    if options.only.is_empty() || options.only.iter().any(|chosen| *chosen != Measurement::Lives) {
        on_a_cluster(options, &mut figures, async |trial| trial.with_full_queue(options).await).await?;
    }
    Ok(figures)
}

/// Leaves no process, file or schema behind, also after a failure or a signal.
async fn on_a_cluster(
    options: &Options,
    figures: &mut Figures,
    work: impl AsyncFnOnce(&mut Trial<'_>) -> Result<()>,
) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let schema = match &options.postgres {
        Some(url) => Some(database::Schema::create(url).await?),
        None => None,
    };
    let outcome = async {
        let store = schema.as_ref().map(database::Schema::url);
        let cluster = Cluster::start(figures.size, options.folder.as_deref(), store.as_deref())?;
        let trial = async { work(&mut Trial::begin(&cluster, options.samples, figures).await?).await };
        tokio::select! {
            outcome = trial => outcome,
            death = cluster.death() => Err(death),
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    };
    let outcome = outcome.await;
    match schema {
        Some(schema) => outcome.and(schema.remove().await),
        None => outcome,
    }
}

/// The controller gives hosts five eighths of its descriptors, and inherits this limit.
fn make_room_for(nodes: u32) -> Result<()> {
    let (needed, (_, most)) = (u64::from(nodes) * 8 / 5 + 256, getrlimit(Resource::RLIMIT_NOFILE)?);
    ensure!(most >= needed, "{nodes} nodes need a hard limit of {needed} open files, and it is {most}");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on open files")
}

/// How many empty scripts this machine runs in a second with no scheduler at all.
fn scripts_per_second() -> Result<f64> {
    let (script, began) = (format!("seq {FLOOR_SCRIPTS} | xargs -P4 -n1 sh -c true"), Instant::now());
    let status = Command::new("sh").args(["-c", &script]).status().context("cannot run sh")?;
    ensure!(status.success(), "`{script}` failed: {status}");
    Ok(f64::from(FLOOR_SCRIPTS) / began.elapsed().as_secs_f64())
}

async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.ok().with_context(|| format!("waited {} s for {what}", PATIENCE.as_secs()))?
}

async fn until(what: &str, mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    patiently(what, async {
        while !is_so().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    })
    .await
}

/// A thread for emulated hosts, so that their work does not delay the clocks of others.
struct Hosts {
    /// Taken on drop.
    runtime: Option<tokio::runtime::Runtime>,
    handle: tokio::runtime::Handle,
}

impl Hosts {
    fn new(name: &str) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name(name)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
