//! sbatch: submits a batch script.

mod directives;
mod foreign;
mod job;
mod script;
mod table;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::command::{Forecast, JobEnding, SubmitRequest, Submitted};
use sluice_model::ids::JobId;
use sluice_model::rejection::Rejection;
use sluice_model::spec::Submission;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};
pub use table::{OPTIONS, SYNTAX};

use self::script::{Script, Source};
use crate::allocation::resources;
use crate::format;
use crate::options::{InvalidOption, Options};
use crate::session::{self, Cluster};

const NAME: &str = SYNTAX.name;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let submit_line = job::submit_line(&arguments);
    session::run(&SYNTAX, arguments, |options| run(options, submit_line).or_else(report))
}

fn run(mut options: Options, submit_line: String) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    if options.value("gres") == Some("help") {
        return list_gres(&mut cluster);
    }
    let script = Script::load(&options)?;
    let file = match &script.source {
        Source::File(path) => Some(path.to_string_lossy()),
        Source::StandardInput => Some("standard input".into()),
        Source::Wrap => None,
    };
    let mut warnings = Vec::new();
    if let Some(file) = file {
        let directives = directives::read(&script.text, &file, options.has("ignore-pbs"), &mut warnings)?;
        options = options.over(directives);
    }
    resources::settle_conflicts(&mut options)?;
    if options.has("verbose") {
        list_options(&options);
    }
    let submission = job::submission(&options, script, submit_line, &mut warnings)?;
    let cluster_name = cluster.select(options.value("clusters"))?;
    if options.has("test-only") {
        return forecast(&mut cluster, &submission);
    }

    let submitted = submit(&mut cluster, submission)?;
    if !options.has("quiet") {
        for warning in warnings.iter().chain(&submitted.warnings) {
            session::note(format_args!("{NAME}: warning: {warning}"));
        }
        let job = submitted.job;
        let line = match (options.has("parsable"), cluster_name) {
            (true, None) => format!("{job}\n"),
            (true, Some(name)) => format!("{job};{name}\n"),
            (false, None) => format!("Submitted batch job {job}\n"),
            (false, Some(name)) => format!("Submitted batch job {job} on cluster {name}\n"),
        };
        session::print(line).with_context(|| format!("job {job} was submitted"))?;
    }
    if options.has("wait") { wait(&mut cluster, submitted.job) } else { Ok(ExitCode::SUCCESS) }
}

fn report(failure: anyhow::Error) -> Result<ExitCode> {
    let status = if failure.is::<InvalidOption>() { SYNTAX.usage_status } else { 1 };
    match failure.downcast_ref::<Rejection>() {
        Some(Rejection { kind, detail }) => {
            if !detail.is_empty() {
                session::error(NAME, detail);
            }
            session::error(NAME, format_args!("Batch job submission failed: {kind}"));
        }
        None if session::reader_left(&failure) => return Err(failure),
        None => session::error(NAME, format_args!("{failure:#}")),
    }
    let chosen = std::env::var("SLURM_EXIT_ERROR").ok().and_then(|text| text.parse().ok());
    Ok(ExitCode::from(chosen.filter(|status| *status > 0).unwrap_or(status)))
}

fn list_options(options: &Options) {
    let in_force = options.iter().filter(|given| options.last(given.spec.long) == Some(given));
    for given in in_force {
        let value = given.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        session::note(format_args!("{NAME}: --{}{value}{}", given.spec.long, given.origin));
    }
}

fn list_gres(cluster: &mut Cluster) -> Result<ExitCode> {
    let nodes = cluster.view()?.nodes;
    let configured = nodes.iter().flat_map(|node| &node.spec.gres);
    let names: std::collections::BTreeSet<_> = configured.map(|gres| &gres.name).collect();
    let forms: String = names.iter().map(|name| format!("{name}[[:type]:count]\n")).collect();
    session::print(format!("Valid gres options are:\n{forms}"))?;
    Ok(ExitCode::SUCCESS)
}

fn forecast(cluster: &mut Cluster, submission: &Submission) -> Result<ExitCode> {
    let submission: pb::Submission = submission.to_wire();
    let reply = cluster
        .call(Patience::Restart, async |mut controller| controller.test_submit(submission.clone()).await);
    let Forecast { job, start, cpus, node_list, partition } = Forecast::from_wire(reply?)?;
    session::note(format_args!(
        "{NAME}: Job {job} to start at {} using {cpus} processors on nodes {node_list} in partition {partition}",
        format::timestamp(start)
    ));
    Ok(ExitCode::SUCCESS)
}

fn submit(cluster: &mut Cluster, submission: Submission) -> Result<Submitted> {
    let request: pb::SubmitRequest =
        SubmitRequest { request: session::request_id()?, submission, components: Vec::new() }.to_wire();
    let reply =
        cluster.call(Patience::Restart, async |mut controller| controller.submit(request.clone()).await);
    Ok(Submitted::from_wire(reply.context("Batch job submission failed")?)?)
}

/// The job's exit code, or 1 if it failed without one.
fn wait(cluster: &mut Cluster, job: JobId) -> Result<ExitCode> {
    let number = pb::JobNumber { id: job.0 };
    let reply = cluster.call(Patience::Unlimited, async |mut controller| controller.await_job(number).await);
    let ending =
        JobEnding::from_wire(reply.map_err(|why| anyhow::anyhow!("cannot wait for job {job}: {why:#}"))?)?;
    let code = u8::try_from(ending.exit.code).unwrap_or(u8::MAX);
    Ok(ExitCode::from(code.max(u8::from(!ending.succeeded))))
}
