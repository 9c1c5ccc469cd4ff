//! squeue: the controller selects the jobs, and this folds, sorts and prints them.

mod fields;
mod options;
mod request;
mod rows;
mod steps;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use sluice_model::rejection::RejectionKind;
use sluice_model::view::{ClusterView, JobFilter};

use self::fields::FIELDS;
pub use self::options::SYNTAX;
use self::request::Request;
use crate::format::{
    self,
    listing::{is_unknown_job, node_name},
};
use crate::json::{self, JobScene};
use crate::json_option::{self, Printer};
use crate::options::Options;
use crate::session::{self, Cluster};

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| crate::clusters::in_each(SYNTAX.name, &options, run))
}

fn run(options: &Options) -> Result<ExitCode> {
    let help = if options.has("steps") { steps::FIELDS.help(options) } else { FIELDS.help(options) };
    match help {
        Some(help) => session::print(help)?,
        None if json_option::lists_versions(options)? => {}
        None if options.has("steps") => list_steps(options)?,
        None => return list_jobs(options),
    }
    Ok(ExitCode::SUCCESS)
}

fn list_jobs(options: &Options) -> Result<ExitCode> {
    let mut request = Request::read(options)?;
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let name = cluster.select(options.value("clusters"))?;
    let settings = options.has("json").then(|| cluster.config()).transpose()?;
    let needs_view = request.needs_cluster() || settings.is_some();
    let view = view(&mut cluster, needs_view, &mut request.query.filter)?;
    loop {
        let mut jobs =
            match if request.matches_nothing { Ok(Vec::new()) } else { cluster.jobs(&request.query) } {
                // Clients match this whole line.
                Err(error) if is_unknown_job(&error) => {
                    session::note(format_args!("slurm_load_jobs error: {}", RejectionKind::InvalidJobId));
                    return Ok(ExitCode::FAILURE);
                }
                outcome => outcome?,
            };
        if let Some(settings) = &settings {
            rows::narrow(&mut jobs, &request);
            jobs.iter_mut().for_each(|job| format::job::unfold_chosen_task(job, &request.query.filter.jobs));
            let printer = Printer::of_controller(SYNTAX.name, settings);
            match options.has("only-job-state") {
                true => printer.print(json::job_states(&jobs))?,
                false => printer.print(json::jobs(&jobs, &JobScene::new(&view, settings, format::now())))?,
            }
        } else {
            let listing = &request.listing;
            listing.print(name.as_deref(), |out| rows::write(out, &request, jobs, &view, format::now()))?;
        }
        if !request.listing.again() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn list_steps(options: &Options) -> Result<()> {
    let mut request = Request::for_steps(options)?;
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let name = cluster.select(options.value("clusters"))?;
    let settings = options.has("json").then(|| cluster.config()).transpose()?;
    let printer = settings.map(|settings| Printer::of_controller(SYNTAX.name, &settings));
    let view = view(&mut cluster, request.needs_cluster(), &mut request.query.filter)?;
    loop {
        let mut found =
            match if request.matches_nothing { Ok(Vec::new()) } else { cluster.steps(&request.query) } {
                Err(error) if is_unknown_job(&error) => Vec::new(),
                outcome => outcome?,
            };
        steps::narrow(&mut found, &request);
        match &printer {
            Some(printer) => printer.print(json::steps(&found, printer.cluster(), format::now()))?,
            None => request
                .listing
                .print(name.as_deref(), |out| steps::write(out, &request, &found, &view.name))?,
        }
        if !request.listing.again() {
            return Ok(());
        }
    }
}

/// The cluster's nodes and partitions if they are needed. The filter's nodes are given their own names.
fn view(cluster: &mut Cluster, is_needed: bool, filter: &mut JobFilter) -> Result<ClusterView> {
    let view = if is_needed { cluster.view()? } else { ClusterView::default() };
    for node in &mut filter.nodes {
        *node = node_name(&view, node)?;
    }
    Ok(view)
}
