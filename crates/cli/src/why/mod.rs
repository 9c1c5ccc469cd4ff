//! `sluice why`: what holds a job, when it should start, and what would start it now.

mod json;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::explanation::Explanation;
use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_model::view::{JobFilter, JobQuery};
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};

use crate::session::{self, Cluster};
use crate::{format, input};

const NAME: &str = "sluice why";
/// How many of a user's waiting jobs are explained when none is named.
const MAX_UNNAMED: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Jobs, array tasks (7_3) or components (7+1); without any, your first waiting jobs
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Print one JSON object a job, each on a line of its own
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(NAME, explain_all(options))
}

fn explain_all(options: &Options) -> Result<ExitCode> {
    let lists = options.jobs.iter().map(|list| JobRef::parse_list(list)).collect::<Result<Vec<_>, _>>()?;
    let mut cluster = Cluster::new(NAME)?;
    let jobs = if lists.is_empty() { own_waiting_jobs(&mut cluster)? } else { lists.concat() };
    let mut status = ExitCode::SUCCESS;
    for (at, job) in jobs.iter().enumerate() {
        match explain(&mut cluster, job) {
            Ok(explanation) if options.json => session::print(format!("{}\n", json::of(&explanation)))?,
            Ok(explanation) => {
                let gap = if at == 0 { "" } else { "\n" };
                session::print(format!("{gap}{}", text::of(&explanation, format::now())))?;
            }
            Err(failure) => {
                session::error(NAME, format_args!("{failure:#}"));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn explain(cluster: &mut Cluster, job: &JobRef) -> Result<Explanation> {
    let asked: pb::JobRef = job.to_wire();
    let answer =
        cluster.call(Patience::Restart, async |mut controller| controller.explain_job(asked.clone()).await);
    Ok(Explanation::from_wire(answer.with_context(|| format!("job {job}"))?)?)
}

fn own_waiting_jobs(cluster: &mut Cluster) -> Result<Vec<JobRef>> {
    let filter =
        JobFilter { users: vec![input::me()], states: vec![JobState::Pending], ..JobFilter::default() };
    let mut jobs = cluster.jobs(&JobQuery { filter, all_partitions: true, detail: false })?;
    jobs.retain(|job| job.het.is_none_or(|het| het.offset == 0));
    match jobs.len() {
        0 => session::note("None of your jobs is waiting."),
        1..=MAX_UNNAMED => {}
        count => {
            session::note(format_args!("These are the first {MAX_UNNAMED} of your {count} waiting jobs."))
        }
    }
    Ok(jobs.iter().take(MAX_UNNAMED).map(|job| job.id.into()).collect())
}

/// As squeue names it.
fn job_name(explanation: &Explanation) -> String {
    let job = &explanation.job;
    match (&job.array, job.het) {
        (Some(array), _) => array.to_string(),
        (None, Some(het)) => het.to_string(),
        (None, None) => job.id.to_string(),
    }
}
