//! Answers `sluice why`. All the work is done on a snapshot and on copies of the machine, so it can be
//! done on another thread while scheduling goes on.

mod alterations;
mod causes;
mod turn;
mod twin;

use std::time::Duration;

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::explanation::{Cause, Explanation, Remedy};
use sluice_model::ids::JobRef;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_sched::Wait;

use self::alterations::{Alteration, Ladder};
use self::causes::Inquirer;
use self::twin::{Seed, Success, Twin};
use super::Machine;
use super::inheritance::Inheritance;
use crate::state::{Job, Selected, Snapshot, State};

/// Plans take a job without a limit to run for a year, so a start near that is no forecast.
const HORIZON: Duration = Duration::from_secs(300 * 24 * 3600);
const MAX_REMEDIES: usize = 3;
/// A ladder this short is tried rung by rung.
const FEW_RUNGS: u64 = 8;

pub struct Question {
    pub asker: Caller,
    pub subject: Selected,
    /// Changes are tried with the rights of the job's owner, whoever asks.
    pub owner: Caller,
    /// The partitions that the owner's groups may not use.
    pub closed: Vec<String>,
}

/// The cluster at one moment. It is cheap to take.
pub struct Inquiry {
    snapshot: Snapshot,
    inheritance: Inheritance,
    now: Timestamp,
}

impl State {
    /// The record that a question about a job is about: one that waits, if the reference covers any.
    pub fn subject_of(&self, asker: &Caller, reference: &JobRef) -> Result<Selected, Rejection> {
        if reference.step.is_some() {
            return Err(RejectionKind::InvalidRequest.because("name a job, not a step"));
        }
        let named = self.resolve(reference).into_iter();
        let subject = named
            .min_by_key(|selected| !self.jobs[&selected.id].is_pending())
            .filter(|selected| self.shows_job(asker, &self.jobs[&selected.id]));
        subject.ok_or_else(|| RejectionKind::InvalidJobId.into())
    }
}

impl Machine {
    pub fn inquiry(&mut self) -> Inquiry {
        Inquiry { snapshot: self.snapshot(), inheritance: self.inheritance(), now: self.now }
    }
}

impl Inquiry {
    /// Once `has_time` is false, it answers with what it has found.
    pub fn explain(self, question: &Question, has_time: impl Fn() -> bool) -> Result<Explanation, Rejection> {
        let Self { snapshot, inheritance, now } = self;
        let Selected { id, tasks } = &question.subject;
        let job = snapshot.state.jobs.get(id).ok_or(RejectionKind::InvalidJobId)?;
        let view = snapshot.job_view(job, tasks.clone(), false, now);
        if !job.is_pending() {
            let (causes, remedies) = (Vec::from_iter(causes::interruption(job)), Vec::new());
            return Ok(Explanation { job: view, causes, expected_start: None, remedies, is_complete: true });
        }
        let seed = Seed::new(inheritance, &snapshot, job);
        let mut twin = Twin::new(&seed, question);
        let mut causes =
            Inquirer { snapshot: &snapshot, machine: &mut twin.machine, asker: &question.asker }.causes(job);
        let concerned =
            Concerned { uid: Some(job.owner.uid), user: None, account: job.spec.account.as_deref() };
        let cut = snapshot
            .state
            .cut_text(job)
            .filter(|_| snapshot.state.shows(&question.asker, Private::Usage, concerned));
        causes.extend(cut.map(|text| Cause { reason: "Priority".into(), ..causes::said(text, &[]) }));
        let is_under_way = job.earmark.is_some() || twin.has_started();
        let remedies = if is_under_way {
            Vec::new()
        } else {
            remedies(&mut twin, &snapshot.state, question, job, &has_time)
        };
        // A plan is for an array's first task.
        let is_first = tasks
            .as_ref()
            .zip(job.array.as_ref())
            .is_none_or(|(tasks, part)| tasks.contains(part.first_index()));
        let planned = snapshot.outlook.planned(job.id).filter(|_| is_first).map(|plan| plan.start.max(now));
        let can_be_foreseen =
            may_start_in_time(&snapshot, job) && (job.dependency.is_empty() || !seed.is_partial);
        // A plan takes no account of victims whose exempt time will end first.
        let exempt_until =
            twin.next_exemption_end().filter(|end| !is_under_way && planned.is_none_or(|start| *end < start));
        let foreseen = (can_be_foreseen && (planned.is_none() || exempt_until.is_some()))
            .then(|| twin.foresee(&has_time))
            .flatten();
        if let Some(until) = foreseen.and_then(|foreseen| foreseen.preempts_at).filter(|_| job.gate.is_none())
        {
            let cause = causes::said("the jobs that it could preempt are exempt", &[]);
            causes.push(Cause {
                reason: view.reason.with(&view.reason_suffix).into_owned(),
                until: Some(until),
                ..cause
            });
        }
        let starts = planned.into_iter().chain(foreseen.map(|foreseen| foreseen.start));
        let expected_start = starts.min().filter(|start| start.since(now) < HORIZON);
        Ok(Explanation { job: view, causes, expected_start, remedies, is_complete: has_time() })
    }
}

/// Whether the asker may know which accounts a user is in, and with what QOS and limits.
fn sees_terms(state: &State, asker: &Caller, concerned: Concerned<'_>) -> bool {
    [Private::Users, Private::Accounts].into_iter().all(|kind| state.shows(asker, kind, concerned))
}

/// Whether waiting alone could ever start a job.
fn may_start_in_time(snapshot: &Snapshot, job: &Job) -> bool {
    let passes = |name| match snapshot.wait_in(job, name) {
        Some(Wait::Obstacle(_)) => false,
        Some(Wait::Limit(refusal)) => !refusal.is_permanent(),
        _ => true,
    };
    job.hold.is_none()
        && !job.dependency.can_never_be_met()
        && snapshot.state.open_partitions(job).any(passes)
}

fn remedies(
    twin: &mut Twin<'_>,
    state: &State,
    question: &Question,
    job: &Job,
    has_time: &impl Fn() -> bool,
) -> Vec<Remedy> {
    let ladders = alterations::ladders(state, job, &question.asker, twin.machine.now);
    let mut found: Vec<_> = ladders.iter().filter_map(|ladder| lowest_rung(twin, ladder, has_time)).collect();
    found.sort_by(|(a, by_a), (b, by_b)| (by_a.preempts.cmp(&by_b.preempts)).then(a.loss.total_cmp(&b.loss)));
    let name = match (&job.array, &question.subject.tasks, job.het) {
        (Some(part), Some(tasks), _) => format!("{}_{}", part.array, tasks.first().unwrap_or_default()),
        (Some(part), None, _) => part.index().map_or(part.array.to_string(), |_| part.to_string()),
        (None, _, Some(het)) => het.to_string(),
        (None, _, None) => job.id.to_string(),
    };
    let remedy = |(alteration, Success { preempts }): (Alteration, _)| Remedy {
        change: alteration.words,
        command: match alteration.setting {
            Some(setting) => format!("scontrol update JobId={name} {setting}"),
            None => format!("scontrol release {name}"),
        },
        preempts,
    };
    found.into_iter().take(MAX_REMEDIES).map(remedy).collect()
}

/// The smallest change of a kind that works. The largest may not, since there are minimums too, so the
/// search comes down from the request, halving it, before it narrows in.
fn lowest_rung(
    twin: &mut Twin<'_>,
    ladder: &Ladder,
    has_time: &impl Fn() -> bool,
) -> Option<(Alteration, Success)> {
    let mut try_rung = |at| {
        let alteration = has_time().then(|| (ladder.rung)(at))?;
        twin.try_out(&alteration).map(|success| (alteration, success))
    };
    let (mut untried, mut at) = (0, 0);
    let mut best = loop {
        if at >= ladder.rungs {
            return None;
        }
        if let Some(found) = try_rung(at) {
            break found;
        }
        untried = at + 1;
        at = if ladder.rungs - at <= FEW_RUNGS { untried } else { at.midpoint(ladder.rungs) };
    };
    while untried < at {
        let middle = untried.midpoint(at);
        match try_rung(middle) {
            Some(found) => (best, at) = (found, middle),
            None => untried = middle + 1,
        }
    }
    Some(best)
}
