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
use sluice_model::spec::Submission;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};
pub use table::SYNTAX;

use self::script::{Script, Source};
use crate::allocation;
use crate::allocation::components::{self, Operands};
use crate::options::Options;
use crate::session::{self, Cluster};

const NAME: &str = SYNTAX.name;
const REFUSAL: &str = "Batch job submission failed";

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let submit_line = allocation::job::submit_line(NAME, &arguments);
    let typed = match components::read(&SYNTAX, arguments, Operands::AtEnd) {
        Ok(typed) => typed,
        Err(status) => return status,
    };
    let report = |failure| allocation::report(&SYNTAX, REFUSAL, SYNTAX.usage_status, failure);
    session::finish(NAME, run(typed, &submit_line).or_else(report))
}

fn run(typed: Vec<Options>, submit_line: &str) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    let whole = components::whole(&typed)?;
    if whole.value("gres") == Some("help") {
        return allocation::list_gres(&mut cluster);
    }
    let script = Script::load(&whole)?;
    let mut warnings = Vec::new();
    let components =
        components::settle(NAME, with_directives(typed, &script, whole.has("ignore-pbs"), &mut warnings)?)?;
    let options = components::whole(&components)?;
    let submissions = job::submissions(&components, script, submit_line, &mut warnings)?;
    options
        .value("clusters")
        .map_or(Ok(()), |asked| choose_earliest(&mut cluster, asked, &submissions[0]))?;
    let cluster_name = cluster.select(options.value("clusters"))?;
    if options.has("test-only") {
        return allocation::forecast(NAME, &mut cluster, &submissions);
    }

    let submitted = allocation::submit(&mut cluster, submissions).context(REFUSAL)?;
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

/// If every cluster refuses the job, the first one's refusal is heard at its submission.
fn choose_earliest(cluster: &mut Cluster, asked: &str, job: &Submission) -> Result<()> {
    let (mut names, job): (_, pb::Submission) = (cluster.resolve(asked)?, job.to_wire());
    if names.len() > 1 {
        // Of those that would start it at once, the first that is named.
        let soon = crate::format::now().0 + 30_000;
        names.sort_by_cached_key(|name| {
            cluster.choose(name);
            let forecast = cluster
                .call(Patience::Once, async |mut controller| controller.test_submit(job.clone()).await);
            forecast.map_or(i64::MAX, |forecast| forecast.start.max(soon))
        });
    }
    cluster.choose(&names[0]);
    Ok(())
}

/// Puts each component's directives beneath its part of the command line. As in Slurm, the last part serves
/// for all the script's further components too.
fn with_directives(
    mut typed: Vec<Options>,
    script: &Script,
    ignore_foreign: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Options>> {
    let file = match &script.source {
        Source::File(path) => path.to_string_lossy(),
        Source::StandardInput => "standard input".into(),
        Source::Wrap => return Ok(typed),
    };
    let directives = directives::read(&script.text, &file, ignore_foreign, warnings)?;
    if let Some(last) = typed.last().cloned() {
        typed.resize(typed.len().max(directives.len()), last);
    }
    let mut directives = directives.into_iter();
    Ok(typed.into_iter().map(|options| directives.next().into_iter().fold(options, Options::over)).collect())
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
