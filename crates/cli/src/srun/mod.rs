//! srun: runs a program as the tasks of one step, in the job that it was run in or in a job of its own.

mod exchange;
mod hooks;
mod inherited;
mod launch;
mod multi_prog;
mod part;
mod policy;
mod program;
mod request;
mod shape;
mod step;
mod streams;
mod table;
pub mod tasks;
mod torch;
mod variables;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use self::part::Part;
use self::policy::Policy;
use self::request::{Busy, Granted};
use self::step::{Outcome, Sources};
pub use self::table::SYNTAX;
use self::tasks::Fate;
use crate::allocation::components::{self, Operands};
use crate::allocation::hold::{self, Asker, Held};
use crate::allocation::{self, chosen_status, job};
use crate::console::UserTerminal;
use crate::options::{InvalidOption, Options};
use crate::session::{self, Cluster};
use crate::signals::{self, Signals};
use anyhow::{Result, anyhow, ensure};
use sluice_model::ids::{JobId, JobRef};
use sluice_model::interactive::{Release, RunningJob};
use sluice_model::launch_settings::Mpi;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::Holder;
use sluice_model::step::StepAsk;

const NAME: &str = SYNTAX.name;

/// Slurm's srun takes a bad value of these for a usage error, and that of others for a plain failure.
#[rustfmt::skip]
const USAGE_OPTIONS: [&str; 12] = [
    "begin", "deadline", "distribution", "gpu-bind", "mem", "mem-per-cpu", "mem-per-gpu", "nodes", "signal", "time",
    "time-min", "tmp",
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let submit_line = job::submit_line(NAME, &arguments);
    let parts = match components::read(&SYNTAX, arguments, Operands::InEach) {
        Ok(parts) => components::carry_over(parts),
        Err(status) => return status,
    };
    session::finish(NAME, run(parts, submit_line).or_else(report))
}

fn report(failure: anyhow::Error) -> Result<ExitCode> {
    if failure.is::<Busy>() {
        session::error(NAME, failure);
        return Ok(chosen_status("SLURM_EXIT_IMMEDIATE", 1));
    }
    let option = failure.downcast_ref::<InvalidOption>().and_then(|invalid| invalid.long);
    let status =
        if option.is_some_and(|long| USAGE_OPTIONS.contains(&long)) { SYNTAX.usage_status } else { 1 };
    allocation::report(&SYNTAX, "Unable to allocate resources", status, failure)
}

/// A command line that has been read and checked.
struct Srun {
    cluster: Cluster,
    parts: Vec<Part>,
    policy: Policy,
    /// `--immediate`
    patience: Option<Duration>,
    terminal: Option<UserTerminal>,
    submit_line: String,
}

fn run(mut typed: Vec<Options>, submit_line: String) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    if typed[0].value("mpi") == Some("list") {
        let names: String = Mpi::ALL.iter().map(|mpi| format!("\t{mpi}\n")).collect();
        return session::print(format!("MPI plugin types are...\n{names}")).map(|()| ExitCode::SUCCESS);
    } else if typed[0].value("gres") == Some("help") {
        return allocation::list_gres(&mut cluster);
    }
    let whole = components::whole(&typed)?;
    if let Some(last) = typed.last_mut().filter(|last| last.has("test-only") && last.operands.is_empty()) {
        last.operands.push(NAME.into());
    }
    inherited::share_programs(&mut typed)?;
    cluster.select(whole.value("clusters"))?;
    let policy = Policy::read(&whole, cluster.launch_settings()?)?;
    let job = whole.read("jobid", job_ref)?;
    ensure!(job.is_none() || !whole.has("test-only"), "--test-only is for a new job, and this is inside one");
    let of_step = |failure| match &job {
        Some(job) => refusal(job.id, failure),
        None => failure,
    };
    let (jobs, options) = match &job {
        Some(job) => settle_in(&mut cluster, job, typed).map_err(of_step)?.into_iter().unzip(),
        None => (Vec::new(), typed.into_iter().map(|options| settle(options, None)).collect::<Result<_>>()?),
    };
    let parts = read_parts(options, &policy).map_err(of_step)?;
    let (patience, terminal) = (hold::patience(&whole)?, streams::terminal(&whole)?);
    let mut srun = Srun { cluster, parts, policy, patience, terminal, submit_line };
    if job.is_none() {
        return srun.run_alone(whole.has("test-only"));
    }
    let asks = srun.parts.iter().zip(jobs).map(|(part, job)| part.ask_in(job)).collect::<Result<_>>()?;
    let signals = Signals::new(signals::OF_CONSOLE, srun.policy.ignored)?;
    srun.run_step(asks, &signals, None).map(conclude)
}

fn job_ref(text: &str) -> Result<JobRef> {
    let job: JobRef = text.parse()?;
    ensure!(job.step.is_none(), "it names a step, and not a job");
    Ok(job)
}

fn settle_in(cluster: &mut Cluster, job: &JobRef, typed: Vec<Options>) -> Result<Vec<(JobRef, Options)>> {
    // A plain step needs nothing of its job that the controller will not fill in.
    let leads_components = std::env::var("SLURM_JOB_ID_HET_GROUP_0").is_ok_and(|id| id == job.id.to_string());
    let needs_job = leads_components || typed.len() > 1 || typed[0].has("het-group") || typed[0].has("torch");
    let leader = JobRef { component: None, ..job.clone() };
    let components =
        needs_job.then(|| cluster.allocation(&leader)).transpose()?.unwrap_or_default().components;
    let settle = |(job, options): (JobRef, Options)| {
        let own = components.get(job.component.unwrap_or(0) as usize);
        Ok((job, settle(options, own)?))
    };
    inherited::place(typed, job, &components)?.into_iter().map(settle).collect()
}

/// `job` is the allocation that srun was run in, if it had to ask for that.
fn settle(mut options: Options, job: Option<&RunningJob>) -> Result<Options> {
    inherited::settle(&mut options)?;
    if let Some(job) = job.filter(|_| options.has("torch")) {
        torch::claim_gpus(&mut options, job)?;
    }
    if torch::lacks_count(&options) {
        torch::count_tasks(&mut options, job)?;
    }
    Ok(options)
}

fn read_parts(options: Vec<Options>, policy: &Policy) -> Result<Vec<Part>> {
    let read = |options: Options| {
        if policy.verbose {
            allocation::list_options(NAME, &options);
        }
        let mut warnings = Vec::new();
        let part = Part::read(options, &policy.settings, &mut warnings);
        for warning in warnings.iter().filter(|_| !policy.quiet) {
            session::note(format_args!("{NAME}: warning: {warning}"));
        }
        part
    };
    options.into_iter().map(read).collect()
}

/// Words the controller's refusal of a step as Slurm does.
fn refusal(job: JobId, failure: anyhow::Error) -> anyhow::Error {
    let Some(Rejection { kind, detail }) = failure.downcast_ref() else { return failure };
    let advice = format!("\n{NAME}: Check SLURM_JOB_ID environment variable. Expired or invalid job {job}");
    match kind {
        RejectionKind::InvalidJobId => anyhow!("Unable to confirm allocation for job {job}: {kind}{advice}"),
        RejectionKind::AlreadyDone => anyhow!("Slurm job {job} has expired{advice}"),
        _ => {
            if !detail.is_empty() {
                session::error(NAME, detail);
            }
            anyhow!("Unable to create step for job {job}: {kind}")
        }
    }
}

fn conclude(outcome: Outcome) -> ExitCode {
    if let Some(line) = outcome.first_failure {
        session::error(NAME, line);
    }
    ExitCode::from(outcome.fate.status())
}

impl Srun {
    fn run_alone(&mut self, only_tests: bool) -> Result<ExitCode> {
        let components = self.parts.iter().map(|part| part.submission(&self.submit_line));
        let components: Vec<_> = components.collect::<Result<_>>()?;
        if only_tests {
            return allocation::forecast(NAME, &mut self.cluster, &components);
        }
        let asker = Asker { holder: Holder::Srun, quiet: self.policy.quiet, patience: self.patience.take() };
        let catch = || Signals::new(signals::OF_CONSOLE, self.policy.ignored);
        let (mut held, signals) = match asker.acquire(&mut self.cluster, components, catch)? {
            Ok(acquired) => acquired,
            Err(status) => return Ok(status),
        };
        let asks = self.parts.iter().zip(&held.jobs.components).map(|(part, job)| part.ask_of(job));
        let outcome =
            asks.collect::<Result<_>>().and_then(|asks| self.run_step(asks, &signals, Some(&mut held)));
        // Should the controller be away, the user can now end the wait for it.
        signals.allow(signals::ENDING);
        let (exit, interrupted) = match &outcome {
            Ok(Outcome { interrupted: true, .. }) => (Fate::SUCCESS.exit(), true),
            Ok(outcome) => (outcome.fate.exit(), false),
            Err(_) => (Fate::FAILURE.exit(), false),
        };
        if let Err(failure) = hold::release(&mut self.cluster, Release { job: held.job, exit, interrupted }) {
            session::error(NAME, format_args!("{failure:#}"));
        }
        outcome.map(conclude)
    }

    fn run_step(
        &mut self,
        asks: Vec<StepAsk>,
        signals: &Signals,
        held: Option<&mut Held>,
    ) -> Result<Outcome> {
        let (job, quiet) = (asks[0].job.id, self.policy.quiet);
        let granted = request::request(asks, self.submit_line.clone(), self.patience, quiet, signals);
        let Granted { dialer, news, has_waited } = granted.map_err(|failure| refusal(job, failure))?;
        if has_waited && held.is_none() && !quiet {
            session::note(format_args!("{NAME}: Step created for {}", launch::title(dialer.permit())));
        }
        let (terminal, sources) = (self.terminal.take(), Sources { signals, news: &news, held });
        let has_terminal = terminal.is_some();
        let mut outcome =
            launch::run(&mut self.cluster, &self.parts, &self.policy, dialer, terminal, sources)?;
        // A shell's status is that of its last command, and no failure to look into.
        outcome.first_failure.take_if(|_| has_terminal);
        Ok(outcome)
    }
}
