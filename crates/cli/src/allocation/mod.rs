//! What sbatch, salloc and srun have in common: the options that describe a job, and asking for it.

pub mod components;
pub mod container;
pub mod environment;
pub mod feed;
pub mod hold;
pub mod job;
pub mod resources;
pub mod step_defaults;
pub mod table;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::access::Private;
use sluice_model::command::{Forecast, SubmitRequest, Submitted};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::Submission;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};

use crate::format;
use crate::options::{InvalidOption, Options, Syntax};
use crate::session::{self, Cluster};

/// Words an error that Slurm's controller would have found as its refusal, which clients match on.
pub fn refused(kind: RejectionKind) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |cause| kind.because(format!("{cause:#}")).into()
}

/// Prints a failure and gives its exit status. `refusal` goes before Slurm's words for a rejection, and
/// `invalid_status` is for an option's bad value.
pub fn report(
    syntax: &Syntax,
    refusal: &str,
    invalid_status: u8,
    failure: anyhow::Error,
) -> Result<ExitCode> {
    match failure.downcast_ref::<Rejection>() {
        Some(Rejection { kind, detail }) => {
            if !detail.is_empty() {
                session::error(syntax.name, detail);
            }
            session::error(syntax.name, format_args!("{refusal}: {kind}"));
        }
        None if session::reader_left(&failure) => return Err(failure),
        None => session::error(syntax.name, format_args!("{failure:#}")),
    }
    Ok(chosen_status("SLURM_EXIT_ERROR", if failure.is::<InvalidOption>() { invalid_status } else { 1 }))
}

/// The status that the user has put in `variable`, by which a script tells our failures from its job's.
pub fn chosen_status(variable: &str, default: u8) -> ExitCode {
    let chosen = std::env::var(variable).ok().and_then(|text| text.parse().ok());
    ExitCode::from(chosen.filter(|status| *status > 0).unwrap_or(default))
}

/// `--verbose`
pub fn list_options(command: &str, options: &Options) {
    let in_force = options.iter().filter(|given| options.last(given.spec.long) == Some(given));
    for given in in_force {
        let value = given.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        session::note(format_args!("{command}: --{}{value}{}", given.spec.long, given.origin));
    }
}

/// `--gres=help`
pub fn list_gres(cluster: &mut Cluster) -> Result<ExitCode> {
    let nodes = cluster.view_of(&[Private::Nodes])?.nodes;
    let configured = nodes.iter().flat_map(|node| &node.spec.gres);
    let names: BTreeSet<_> = configured.map(|gres| &gres.name).collect();
    let forms: String = names.iter().map(|name| format!("{name}[[:type]:count]\n")).collect();
    session::print(format!("Valid gres options are:\n{forms}"))?;
    Ok(ExitCode::SUCCESS)
}

/// `--test-only`. Each component is tried by itself.
pub fn forecast(command: &str, cluster: &mut Cluster, components: &[Submission]) -> Result<ExitCode> {
    for component in components {
        let script = components[0].script.clone();
        let submission: pb::Submission = Submission { script, ..component.clone() }.to_wire();
        let reply = cluster
            .call(Patience::Restart, async |mut controller| controller.test_submit(submission.clone()).await);
        let Forecast { job, start, cpus, node_list, partition, victims } = Forecast::from_wire(reply?)?;
        session::note(format_args!(
            "{command}: Job {job} to start at {} using {cpus} processors on nodes {node_list} in partition {partition}",
            format::timestamp(start)
        ));
        if !victims.is_empty() {
            session::note(format_args!("{command}:   Preempts: {}", format::joined(&victims)));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Submits a job, which is heterogeneous if it has several components.
pub fn submit(cluster: &mut Cluster, components: Vec<Submission>) -> Result<Submitted> {
    let mut components = components.into_iter();
    let submission = components.next().context("the job has no component")?;
    let request: pb::SubmitRequest =
        SubmitRequest { request: session::request_id()?, submission, components: components.collect() }
            .to_wire();
    let reply =
        cluster.call(Patience::Restart, async |mut controller| controller.submit(request.clone()).await);
    Ok(Submitted::from_wire(reply?)?)
}
