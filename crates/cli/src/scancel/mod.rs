//! scancel: ends jobs, or sends them a signal.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use sluice_model::command::{JobAction, JobChanges, JobFailure, SignalRequest};
use sluice_model::ids::{JobRef, StepId};
use sluice_model::job::JobState;
use sluice_model::rejection::RejectionKind;
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::view::{JobFilter, JobQuery, JobView};

use crate::input;
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};

const NAME: &str = "scancel";
const KILL_SCRIPT: JobAction =
    JobAction::Signal(SignalRequest { signal: Signal::KILL, scope: SignalScope::BatchShell });

pub const SYNTAX: Syntax = Syntax {
    operands: "[JOB[_INDEX|+COMPONENT][.STEP]...]",
    after_help: "A job must match every filter. Cancelling sends SIGTERM, and SIGKILL after KillWait seconds.\n\n\
                 Examples:\n  scancel 7 '8_[1-4]'\n  scancel --me --state=PENDING\n  scancel --batch --signal=USR1 7",
    ..Syntax::new(NAME, "Cancel jobs, or send them a signal", OPTIONS)
};

type O = OptionSpec;

#[rustfmt::skip]
const OPTIONS: &[OptionSpec] = &[
    O::flag("me", "Your own jobs").heading("Filters"),
    O::value("user", "USER", "This user's jobs").short('u').env(&["SCANCEL_USER"]),
    O::value("name", "NAME", "Jobs with this name").short('n').aliases(&["jobname"]).env(&["SCANCEL_NAME"]),
    O::value("state", "STATE", "Jobs that are PENDING, RUNNING or SUSPENDED").short('t').env(&["SCANCEL_STATE"]),
    O::value("partition", "NAME", "Jobs in this partition").short('p').env(&["SCANCEL_PARTITION"]),
    O::value("nodelist", "HOSTS", "Jobs on any of these nodes; a value with a slash is a file of them").short('w'),
    O::value("account", "NAME", "Jobs of this account").short('A').env(&["SCANCEL_ACCOUNT"]),
    O::value("qos", "NAME", "Jobs with this quality of service").short('q').env(&["SCANCEL_QOS"]),
    O::value("wckey", "KEY", "Jobs with this accounting label").env(&["SCANCEL_WCKEY"]),
    O::value("reservation", "NAME", "Jobs in this reservation").short('R'),
    O::value("clusters", "NAMES", "The clusters to act on, or all").short('M').aliases(&["cluster"])
        .env(&["SLURM_CLUSTERS"]),

    O::value("signal", "SIGNAL", "Send this signal to the job's steps instead of cancelling it").short('s')
        .heading("Signals"),
    O::flag("batch", "Signal the batch script alone, with KILL unless --signal is given").short('b').env(&["SCANCEL_BATCH"]),
    O::flag("full", "Signal the steps, the script and its children").short('f').env(&["SCANCEL_FULL"]),

    O::flag("interactive", "Ask about each job").short('i').env(&["SCANCEL_INTERACTIVE"]).heading("This command"),
    O::value("admin-comment", "TEXT", "Record this on the jobs first (administrators only)"),
    O::flag("quiet", "Say nothing of jobs that are unknown or have ended").short('Q'),
    O::flag("verbose", "Say what was done, and name jobs that are unknown or have ended").short('v')
        .env(&["SCANCEL_VERBOSE"]),
    O::flag("ctld", "Go through the controller").env(&["SCANCEL_CTLD"]).not_needed("every request does"),
    O::flag("hurry", "Skip burst buffer stage-out").short('H').env(&["SCANCEL_HURRY"])
        .not_needed("there are no burst buffers"),

    O::flag("cron", "Cancel scrontab jobs").short('c').env(&["SCANCEL_CRON"]).unsupported(),
    O::value("sibling", "CLUSTER", "A federated job's sibling").unsupported(),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| crate::clusters::in_each(SYNTAX.name, &options, run))
}

fn run(options: &Options) -> Result<ExitCode> {
    let mut filter = filter(options)?;
    let action = action(options, &filter)?;
    ensure!(filter != JobFilter::default(), "No job identification provided");
    let mut cluster = Cluster::new(NAME)?;
    cluster.select(options.value("clusters"))?;
    if options.has("interactive") {
        filter.jobs = confirmed(&mut cluster, &filter, &action)?;
        if filter.jobs.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
    }
    if let Some(comment) = options.value("admin-comment") {
        let changes = JobChanges { admin_comment: Some(comment.into()), ..JobChanges::default() };
        let mut failures = cluster.command_jobs(filter.clone(), JobAction::Update(changes.into()))?.failures;
        failures.retain(|failure| !is_gone(failure));
        if !failures.is_empty() {
            return Ok(report(&failures, options, &action));
        }
    }
    if action == KILL_SCRIPT && (filter.states.is_empty() || filter.states.contains(&JobState::Pending)) {
        // A waiting job has no script to kill. One that cannot be cancelled fails again below.
        let waiting = JobFilter { states: vec![JobState::Pending], ..filter.clone() };
        cluster.command_jobs(waiting, JobAction::Cancel)?;
    }
    let outcomes = cluster.command_jobs(filter, action.clone())?;
    if options.has("verbose") {
        let verb = if action == JobAction::Cancel { "Cancelled" } else { "Signalled" };
        session::note(format_args!("{NAME}: {verb} {} job record(s)", outcomes.succeeded));
    }
    Ok(report(&outcomes.failures, options, &action))
}

/// An empty value is an error: left out of the filter, it would widen the choice of jobs.
fn filter(options: &Options) -> Result<JobFilter> {
    fn some<T>(values: Result<Vec<T>>) -> Result<Vec<T>> {
        Some(values?).filter(|values| !values.is_empty()).context("it is empty")
    }
    let names = |long| options.read(long, |text| some(Ok(input::names(text)))).map(Option::unwrap_or_default);
    let users = match options.last_of(&["me", "user"]) {
        Some(given) if given.spec.long == "user" => given.read(|text| some(Ok(input::users(text)?)))?,
        Some(_) => vec![input::me()],
        None => Vec::new(),
    };
    let mut jobs = Vec::new();
    for operand in &options.operands {
        let text = operand.to_string_lossy();
        let listed = JobRef::parse_list(&text).ok().filter(|listed| !listed.is_empty());
        jobs.extend(listed.with_context(|| format!("Invalid job id {text}"))?);
    }
    Ok(JobFilter {
        jobs,
        users,
        states: options.read("state", |text| some(Ok(input::list(text)?)))?.unwrap_or_default(),
        partitions: names("partition")?,
        names: options.value("name").map(str::to_owned).into_iter().collect(),
        accounts: names("account")?,
        qos: names("qos")?,
        wckeys: names("wckey")?,
        reservations: names("reservation")?,
        nodes: options.read("nodelist", |text| some(input::hosts(text)))?.unwrap_or_default(),
        ..JobFilter::default()
    })
}

fn action(options: &Options, filter: &JobFilter) -> Result<JobAction> {
    let scope = match (options.has("full"), options.has("batch")) {
        (true, _) => SignalScope::Full,
        (false, true) => SignalScope::BatchShell,
        (false, false) => SignalScope::Steps,
    };
    // To a step, a SIGKILL that is asked for by name is a signal like any other.
    let is_step = |job: &JobRef| job.step.is_some_and(|step| step != StepId::Batch);
    let signals_steps = options.has("signal") && !filter.jobs.is_empty() && filter.jobs.iter().all(is_step);
    Ok(match options.read("signal", input::signal)?.unwrap_or(Signal::KILL) {
        Signal::KILL if scope != SignalScope::BatchShell && !signals_steps => JobAction::Cancel,
        signal => JobAction::Signal(SignalRequest { signal, scope }),
    })
}

fn is_gone(failure: &JobFailure) -> bool {
    use RejectionKind::{AlreadyDone, AlreadyFinished, InvalidJobId};
    matches!(failure.rejection.kind, InvalidJobId | AlreadyDone | AlreadyFinished)
}

/// A job that is gone needs no cancelling, so that is no failure; a signal that missed is one.
fn report(failures: &[JobFailure], options: &Options, action: &JobAction) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for failure in failures {
        let is_whole_job = [JobAction::Cancel, KILL_SCRIPT].contains(action) && failure.job.step.is_none();
        let matters = !is_gone(failure) || !(is_whole_job || options.has("quiet"));
        if matters || options.has("verbose") {
            let what = if failure.job.step.is_some() { "job step" } else { "job" };
            session::error(
                NAME,
                format_args!("Kill job error on {what} id {}: {}", failure.job, failure.rejection),
            );
        }
        if matters {
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// The matching jobs that the user says yes to.
fn confirmed(cluster: &mut Cluster, filter: &JobFilter, action: &JobAction) -> Result<Vec<JobRef>> {
    let verb = if *action == JobAction::Cancel { "Cancel" } else { "Signal" };
    let mut chosen = Vec::new();
    let named = filter.jobs.iter().map(|job| (vec![JobRef { step: None, ..job.clone() }], job.step));
    for (jobs, step) in named.chain(filter.jobs.is_empty().then(|| (Vec::new(), None))) {
        let query =
            JobQuery { filter: JobFilter { jobs, ..filter.clone() }, all_partitions: true, detail: false };
        let views = cluster.jobs(&query)?;
        for view in views.iter().filter(|view| view.state.is_active() && view.state != JobState::Completing) {
            let job = JobRef { step, ..reference(view) };
            if ask(&format!(
                "{verb} job_id={job} name={} partition={} [y/n]? ",
                view.name.escape_debug(),
                view.partition
            ))? {
                chosen.push(job);
            }
        }
    }
    Ok(chosen)
}

fn reference(view: &JobView) -> JobRef {
    match &view.array {
        Some(part) => JobRef { id: part.array, tasks: Some(part.indexes()), step: None, component: None },
        None => match view.het {
            Some(part) => JobRef { component: Some(part.offset), ..part.leader.into() },
            None => view.id.into(),
        },
    }
}

/// The end of the input is no.
fn ask(question: &str) -> Result<bool> {
    loop {
        session::print(question)?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
            return Ok(false);
        }
        if let Ok(is_yes) = input::yes_or_no(answer.trim()) {
            return Ok(is_yes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_of_slurm_is_classed() {
        crate::options::assert_covers(
            OPTIONS,
            "--account --admin-comment --batch --clusters --cron --ctld --full --help --hurry --interactive
             --jobname --me --name --nodelist --partition --qos --quiet --reservation --sibling --signal
             --state --usage --user --verbose --version --wckey",
        );
    }

    #[test]
    fn an_empty_value_never_widens_the_filter() {
        for option in ["--user=", "--state=,", "--partition=", "--nodelist=", "--account= ", ""] {
            assert!(filter(&SYNTAX.parse(["-nold", option]).unwrap()).is_err(), "{option}");
        }
        assert_eq!(filter(&SYNTAX.parse(["--me", "--name="]).unwrap()).unwrap().names, [""]);
    }
}
