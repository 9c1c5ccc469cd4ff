//! squeue: the controller selects the jobs, and this folds, sorts and prints them.

mod fields;
mod options;
mod request;
mod rows;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
pub use options::OPTIONS;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::view::ClusterView;

use self::fields::FIELDS;
use self::options::SYNTAX;
use self::request::Request;
use crate::format;
use crate::options::Options;
use crate::session::{self, Cluster};

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| run(&options))
}

fn run(options: &Options) -> Result<ExitCode> {
    if let Some(help) = FIELDS.help(options) {
        return session::print(help).map(|()| ExitCode::SUCCESS);
    }
    let mut request = Request::read(options)?;
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let name = cluster.select(options.value("clusters"))?;
    let view = if request.needs_cluster() { cluster.view()? } else { ClusterView::default() };
    for node in &mut request.query.filter.nodes {
        *node = node_name(&view, node)?;
    }
    loop {
        let jobs = match if request.matches_nothing { Ok(Vec::new()) } else { cluster.jobs(&request.query) } {
            // Clients match this whole line.
            Err(error) if error.downcast_ref().is_some_and(is_unknown_job) => {
                session::note(format_args!("slurm_load_jobs error: {}", RejectionKind::InvalidJobId));
                return Ok(ExitCode::FAILURE);
            }
            outcome => outcome?,
        };
        request
            .listing
            .print(name.as_deref(), |out| rows::write(out, &request, jobs, &view, format::now()))?;
        if !request.listing.again() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn is_unknown_job(rejection: &Rejection) -> bool {
    rejection.kind == RejectionKind::InvalidJobId
}

/// `--nodelist` also takes a node's host name, and `localhost`.
fn node_name(view: &ClusterView, asked: &str) -> Result<String> {
    let own_name = (asked == "localhost").then(nix::unistd::gethostname).transpose()?;
    let host = own_name.as_ref().and_then(|name| name.to_str()?.split('.').next()).unwrap_or(asked);
    let specs = || view.nodes.iter().map(|node| &node.spec);
    let spec = specs().find(|spec| spec.name == asked);
    let spec = spec.or_else(|| specs().find(|spec| spec.name == host || spec.hostname == host));
    Ok(spec.with_context(|| format!("Invalid node name {asked}"))?.name.clone())
}
