//! sbatch: submits a batch script.

mod directives;
mod foreign;
mod job;
mod script;
mod table;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::command::JobEnding;
use sluice_model::ids::JobId;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, pb};
pub use table::{OPTIONS, SYNTAX};

use self::script::{Script, Source};
use crate::allocation::{self, environment, resources};
use crate::options::Options;
use crate::session::{self, Cluster};

const NAME: &str = SYNTAX.name;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let submit_line = allocation::job::submit_line(NAME, &arguments);
    session::run(&SYNTAX, arguments, |options| {
        run(options, submit_line).or_else(|failure| {
            allocation::report(&SYNTAX, "Batch job submission failed", SYNTAX.usage_status, failure)
        })
    })
}

fn run(mut options: Options, submit_line: String) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    if options.value("gres") == Some("help") {
        return allocation::list_gres(&mut cluster);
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
        allocation::list_options(NAME, &options);
    }
    let mut submission = job::submission(&options, &script, &submit_line, &mut warnings)?;
    submission.context = environment::context(&options, &submission.spec, script.arguments)?;
    submission.script = script.text;
    let cluster_name = cluster.select(options.value("clusters"))?;
    if options.has("test-only") {
        return allocation::forecast(NAME, &mut cluster, &[submission]);
    }

    let submitted =
        allocation::submit(&mut cluster, vec![submission]).context("Batch job submission failed")?;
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

/// The job's exit code, or 1 if it failed without one.
fn wait(cluster: &mut Cluster, job: JobId) -> Result<ExitCode> {
    let number = pb::JobNumber { id: job.0 };
    let reply = cluster.call(Patience::Unlimited, async |mut controller| controller.await_job(number).await);
    let ending =
        JobEnding::from_wire(reply.map_err(|why| anyhow::anyhow!("cannot wait for job {job}: {why:#}"))?)?;
    let code = u8::try_from(ending.exit.code).unwrap_or(u8::MAX);
    Ok(ExitCode::from(code.max(u8::from(!ending.succeeded))))
}
