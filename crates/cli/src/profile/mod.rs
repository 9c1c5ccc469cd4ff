//! `sluice profile`: what a job did with what it asked for, and what kept its GPUs waiting.

mod charts;
mod facts;
mod html;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use sluice_model::accounting::{HistoryEntry, HistoryQuery};
use sluice_model::hostlist;
use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_model::profile::diagnosis::{Finding, diagnose};
use sluice_model::profile::{GpuProfile, NodeProfile, ProfileQuery, Series};
use sluice_model::time::Timestamp;
use sluice_model::view::JobFilter;
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use crate::sacct::Entries;
use crate::session::{self, Cluster};

const NAME: &str = "sluice profile";

#[derive(clap::Args)]
pub struct Options {
    /// A job, an array's task (7_3) or a component (7+1), running or finished
    job: String,
    /// An earlier run of a job that was requeued, counting from 0 [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Write a page that needs nothing else to this file, or with - to standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Print the diagnosis and every series as JSON
    #[arg(long)]
    json: bool,
}

/// One run of a job, with its profiles whole.
struct Subject {
    entry: HistoryEntry,
    /// `None` if too little was measured.
    findings: Option<Vec<Finding>>,
    now: Timestamp,
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(NAME, show(options).map(|()| ExitCode::SUCCESS))
}

/// A job's runs, oldest first, each at its last size and from its first start.
pub(crate) fn runs_of(command: &str, job: &JobRef) -> Result<Vec<HistoryEntry>> {
    ensure!(job.step.is_none(), "name a job, not a step");
    let query = HistoryQuery {
        filter: JobFilter { jobs: vec![job.clone()], ..JobFilter::default() },
        clusters: Vec::from_iter(session::read_config().as_ref().map(crate::clusters::name_in_history)),
        from: Some(Timestamp(0)),
        duplicates: true,
        steps: true,
        profiles: true,
        whole_het: Some(false),
        ..HistoryQuery::default()
    };
    let mut runs: Vec<HistoryEntry> = Vec::new();
    for entry in Entries::fetch(command, &query)? {
        let mut entry = entry?;
        if let Some(earlier) = runs.pop_if(|last| last.attempt.state == JobState::Resizing) {
            entry.attempt.start = earlier.attempt.start;
            entry.attempt.suspended_ms += earlier.attempt.suspended_ms;
            entry.steps.extend(earlier.steps);
        }
        runs.push(entry);
    }
    // An array's id is also that of its last task.
    runs.retain(|run| job.tasks.is_some() || job.component.is_some() || run.attempt.attempt.job == job.id);
    let last = runs.iter().map(|run| run.attempt.created).max();
    runs.retain(|run| Some(run.attempt.created) == last);
    ensure!(
        runs.windows(2).all(|pair| pair[0].attempt.attempt.job == pair[1].attempt.attempt.job),
        "{job} is several jobs; name one"
    );
    Ok(runs)
}

fn show(options: &Options) -> Result<()> {
    let job: JobRef = options.job.parse()?;
    let mut runs = runs_of(NAME, &job)?;
    ensure!(!runs.is_empty(), "the history has no job {job}");
    runs.retain(|run| {
        run.attempt.start.is_some()
            && options.attempt.is_none_or(|number| number == run.attempt.attempt.number)
    });
    let Some(mut entry) = runs.pop() else {
        match options.attempt {
            Some(number) => bail!("job {job} has had no run {number}"),
            None => bail!("job {job} has not run; `sluice why {job}` says what it waits for"),
        }
    };
    entry.profiles = fetch(&entry)?;
    let subject = Subject { findings: diagnose(&entry.profiles), entry, now: crate::format::now() };
    match &options.html {
        Some(file) if file.as_os_str() == "-" => session::print(html::page(&subject)),
        Some(file) => std::fs::write(file, html::page(&subject))
            .with_context(|| format!("cannot write {}", file.display())),
        None if options.json => session::print(format!("{}\n", as_json(&subject))),
        None => session::print(text::of(&subject)),
    }
}

fn fetch(HistoryEntry { cluster, attempt: job, .. }: &HistoryEntry) -> Result<Vec<NodeProfile>> {
    let query: pb::ProfileQuery =
        ProfileQuery { cluster: cluster.clone(), attempt: job.attempt, created: job.created }.to_wire();
    let read = Cluster::new(NAME)?.client.accounting(Patience::Restart, async |mut dbd| {
        read_all(dbd.read_profiles(query.clone()).await?).await
    });
    let mut profiles: Vec<NodeProfile> = Vec::from_wire(read.map_err(session::call_failure)?)?;
    profiles.sort_by(|a, b| hostlist::sort_key(&a.node).cmp(&hostlist::sort_key(&b.node)));
    Ok(profiles)
}

fn as_json(subject: &Subject) -> Value {
    let series = |all: &[Series]| {
        let one =
            |own: &Series| json!({ "mean": own.total.mean(), "peak": own.total.peak, "points": own.points });
        Map::from_iter(all.iter().map(|own| (own.metric.clone(), one(own))))
    };
    let gpu = |gpu: &GpuProfile| {
        json!({
            "gpu": gpu.gpu,
            "type": gpu.kind,
            "uuid": gpu.uuid,
            "is_shared": gpu.is_shared,
            "memory_mb": gpu.memory_mb,
            "joules": gpu.joules,
            "wasted": Vec::from_iter(gpu.wasted.iter().map(|spell| json!({ "from_ms": spell.from.0, "until_ms": spell.until.0 }))),
            "series": series(&gpu.series),
        })
    };
    let node = |node: &NodeProfile| {
        json!({
            "node": node.node,
            "start_ms": node.start.0,
            "until_ms": node.until.0,
            "step_ms": node.step_ms,
            "is_final": node.is_final,
            "cpus": node.cpus,
            "memory_mb": node.memory_mb,
            "series": series(&node.series),
            "gpus": Vec::from_iter(node.gpus.iter().map(gpu)),
        })
    };
    let finding = |own: &Finding| json!({ "pattern": own.pattern.name(), "evidence": own.evidence, "remedy": own.pattern.remedy() });
    let job = &subject.entry.attempt;
    json!({
        "job_id": job.attempt.job.0,
        "attempt": job.attempt.number,
        "name": job.spec.name,
        "user": job.owner.user,
        "state": job.state.name(),
        "resources": facts::resources(subject).json_rows(),
        "diagnosis": subject.findings.as_ref().map(|findings| Vec::from_iter(findings.iter().map(finding))),
        "nodes": Vec::from_iter(subject.entry.profiles.iter().map(node)),
    })
}
