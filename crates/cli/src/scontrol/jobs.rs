//! The commands that act on jobs.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::command::{JobAction, RequeueRequest};
use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_model::rejection::RejectionKind;
use sluice_model::view::{JobFilter, JobQuery};
use sluice_rpc::client::Patience;
use sluice_rpc::{ToWire, pb};

use super::keyword::{self, Pair};
use super::{Control, NAME};
use crate::session;

/// A list of one or more jobs.
pub fn references(text: &str) -> Result<Vec<JobRef>> {
    let jobs =
        JobRef::parse_list(text).map_err(|why| RejectionKind::InvalidJobId.because(why.to_string()))?;
    ensure!(!jobs.is_empty(), RejectionKind::InvalidJobId.because("the list of jobs is empty"));
    Ok(jobs)
}

pub fn command(control: &mut Control, filter: JobFilter, action: JobAction) -> Result<()> {
    let outcomes = control.cluster.command_jobs(filter, action)?;
    for failure in outcomes.failures {
        let (kind, detail) = (failure.rejection.kind, failure.rejection.detail);
        let separator = if detail.is_empty() { "" } else { ": " };
        control.fail(format_args!("{kind} for job {}{separator}{detail}", failure.job));
    }
    if control.verbose {
        session::note(format_args!("{NAME}: acted on {} job record(s)", outcomes.succeeded));
    }
    Ok(())
}

/// Each word is a list of jobs, `JobId=LIST` or `Name=NAME`.
pub fn act(control: &mut Control, words: &[String], action: JobAction) -> Result<()> {
    let (mut by_id, mut by_name) = (JobFilter::default(), JobFilter::default());
    for word in words {
        match Pair::read(word)
            .map(|pair| (keyword::find(pair.key, &[("Job|JobId", true), ("Name|JobName", false)]), pair))
        {
            None => by_id.jobs.extend(references(word)?),
            Some((Some((_, true)), pair)) => by_id.jobs.extend(references(pair.value)?),
            Some((Some((_, false)), pair)) => by_name.names.push(pair.value.into()),
            Some((None, _)) => bail!("Invalid input: {word}; expected jobs, JobId=LIST or Name=NAME"),
        }
    }
    if !by_name.names.is_empty() {
        if matches!(action, JobAction::Hold | JobAction::UserHold | JobAction::Release) {
            by_name.states = vec![JobState::Pending, JobState::SpecialExit];
        }
        command(control, by_name, action.clone())?;
        if by_id.jobs.is_empty() {
            return Ok(());
        }
    }
    command(control, by_id, action)
}

/// The jobs may follow `Incomplete` and `State=SpecialExit`.
pub fn requeue(control: &mut Control, words: &[String], hold: bool) -> Result<()> {
    let mut request = RequeueRequest { hold, ..RequeueRequest::default() };
    let mut jobs = Vec::new();
    for word in words {
        match word.to_ascii_lowercase().as_str() {
            "incomplete" => request.only_incomplete = true,
            "state=specialexit" | "state=se" if hold => request.special_exit = true,
            _ => jobs.push(word.clone()),
        }
    }
    act(control, &jobs, JobAction::Requeue(request))
}

pub fn notify(control: &mut Control, words: &[String]) -> Result<()> {
    act(control, &words[..1], JobAction::Notify(words[1..].join(" ")))
}

/// No node is ever started for a job, and a step waits for the prolog by itself, so there is nothing to wait for.
pub fn wait(control: &mut Control, words: &[String]) -> Result<()> {
    let [job] = words else { bail!("too many arguments for keyword: wait_job") };
    let filter = JobFilter { jobs: references(job)?, ..JobFilter::default() };
    let views = control.cluster.jobs(&JobQuery { filter, all_partitions: true, detail: false });
    let views = views.with_context(|| format!("Problem running job {job}"))?;
    let is_ready = |state| matches!(state, JobState::Running | JobState::Suspended);
    ensure!(views.iter().any(|view| is_ready(view.state)), "Job {job} is not running");
    if !control.quiet {
        session::note(format_args!("{NAME}: Nodes are ready for job {job}"));
    }
    Ok(())
}

pub fn write(control: &mut Control, words: &[String]) -> Result<()> {
    keyword::supported("thing to write", &words[0], &[("batch_script", Some(())), ("config", None)])?;
    let (job, file) = match &words[1..] {
        [job] => (job, format!("slurm-{job}.sh")),
        [job, file] => (job, file.clone()),
        _ => bail!("expected write batch_script JOB [FILE]"),
    };
    let reference: pb::JobRef = job.parse::<JobRef>()?.to_wire();
    let reply = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.get_script(reference.clone()).await);
    let script = reply.context("job script retrieval failed")?.text;
    if file == "-" {
        return session::print(script);
    }
    std::fs::write(&file, script).with_context(|| format!("cannot write {file}"))?;
    control.notice(format_args!("batch script for job {job} written to {file}"))
}
