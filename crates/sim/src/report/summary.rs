//! The figures of one replay. Their names are the keys of the JSON.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;
use sluice_model::accounts::{Accounts, Shares};
use sluice_model::job::JobState;

use crate::replay::{Fate, History, Outcome};
use crate::site::Site;
use crate::tally::{Group, Tally};
use crate::trace::Trace;

/// How many causes an error gives for there being no job that ran.
const MOST_CAUSES: usize = 5;

/// What sizes, shares and the plain utilisation count: GPUs, if any job had one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Gpu,
}

/// Of jobs that ran to an end. Percentiles are nearest-rank.
#[derive(Debug, Default, Serialize)]
pub struct Waits {
    pub jobs: usize,
    pub mean_wait_s: f64,
    pub median_wait_s: f64,
    pub p95_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
}

#[derive(Debug, Serialize)]
pub struct SizeBand {
    pub min: u64,
    pub max: u64,
    #[serde(flatten)]
    pub waits: Waits,
    /// Of the jobs of this band and all above it.
    pub mean_wait_and_larger_s: f64,
}

#[derive(Debug, Serialize)]
pub struct AccountUse {
    pub account: String,
    /// Its `Fairshare`; none if that is `parent`.
    pub configured_shares: Option<u32>,
    /// Its fraction of all that was used of the [`Resource`].
    pub share: f64,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    #[serde(flatten)]
    pub waits: Waits,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub config: String,
    #[serde(flatten)]
    pub waits: Waits,
    pub jobs_in_trace: usize,
    /// Those that are not among `jobs`, for the causes in `skipped`.
    pub jobs_skipped: usize,
    pub jobs_cut_at_limit: usize,
    pub jobs_preempted: usize,
    pub makespan_s: f64,
    pub resource: Resource,
    pub utilisation: f64,
    pub cpu_utilisation: f64,
    pub gpu_utilisation: Option<f64>,
    /// The fraction of all use that went to attempts that were requeued or cancelled.
    pub lost_to_preemption: f64,
    pub by_size: Vec<SizeBand>,
    pub accounts: Vec<AccountUse>,
    pub skipped: Vec<Group>,
    pub notes: Vec<Group>,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Not `Iterator::sum`, whose empty sum is a negative zero.
fn sum(amounts: impl Iterator<Item = f64>) -> f64 {
    amounts.fold(0.0, |sum, amount| sum + amount)
}

pub fn sorted_waits<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> Vec<f64> {
    let mut waits: Vec<_> = outcomes.filter_map(Outcome::wait).map(|wait| wait.as_secs_f64()).collect();
    waits.sort_by(f64::total_cmp);
    waits
}

pub fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

impl Waits {
    fn of<'a>(outcomes: impl Iterator<Item = &'a Outcome> + Clone) -> Self {
        let waits = sorted_waits(outcomes.clone());
        let count = waits.len() as f64;
        Self {
            jobs: waits.len(),
            mean_wait_s: ratio(sum(waits.iter().copied()), count),
            median_wait_s: percentile(&waits, 50),
            p95_wait_s: percentile(&waits, 95),
            max_wait_s: percentile(&waits, 100),
            mean_bounded_slowdown: ratio(sum(outcomes.filter_map(Outcome::bounded_slowdown)), count),
        }
    }
}

impl Resource {
    fn held(self, outcome: &Outcome) -> u64 {
        if self == Self::Gpu { outcome.size.gpus } else { outcome.size.cpus }
    }

    fn seconds<'a>(self, outcomes: impl IntoIterator<Item = &'a Outcome>) -> f64 {
        sum(outcomes.into_iter().map(|own| if self == Self::Gpu { own.gpu_seconds } else { own.cpu_seconds }))
    }

    /// What a job used, but for the attempt that finished it or was still running.
    fn lost_seconds(self, outcome: &Outcome) -> f64 {
        let lost = match outcome.fate {
            Fate::Ended(JobState::Completed | JobState::Timeout, _) | Fate::Unfinished => {
                outcome.total_run - outcome.last_run
            }
            _ => outcome.total_run,
        };
        self.seconds([outcome]) * ratio(lost.as_secs_f64(), outcome.total_run.as_secs_f64())
    }
}

impl Fate {
    /// Why a job has no part in the figures.
    pub(super) fn cause(&self) -> Option<String> {
        match self {
            Self::Ended(..) => None,
            Self::Unfinished => {
                Some("the replay stopped first, when an account's backlog could not be kept".into())
            }
            Self::Refused(why) => Some(format!("refused at submission: {why}")),
            Self::NeverRan(why) => Some(format!("never ran: {why}")),
        }
    }
}

impl Summary {
    pub fn new(site: &Site, trace: &Trace, history: &History) -> Result<Self> {
        let (outcomes, capacity) = (&history.outcomes, history.capacity);
        let (waits, skipped) = (Waits::of(outcomes.iter()), skipped(trace, history));
        if waits.jobs == 0 {
            let causes: String =
                skipped.iter().take(MOST_CAUSES).map(|group| format!("\n  {group}")).collect();
            bail!("no job of the trace ran to its end on {}:{causes}", site.name);
        }
        let resource =
            if outcomes.iter().any(|own| own.size.gpus > 0) { Resource::Gpu } else { Resource::Cpu };
        let makespan_s = history.span().as_secs_f64();
        let utilisation =
            |resource: Resource, count: u64| ratio(resource.seconds(outcomes), count as f64 * makespan_s);
        let cpu_utilisation = utilisation(Resource::Cpu, capacity.cpus);
        let gpu_utilisation = (capacity.gpus > 0).then(|| utilisation(Resource::Gpu, capacity.gpus));
        let jobs_in_trace = trace.jobs.len() + trace.unusable.len();
        let is_cut = |outcome: &&Outcome| matches!(outcome.fate, Fate::Ended(JobState::Timeout, _));
        let lost = sum(outcomes.iter().map(|outcome| resource.lost_seconds(outcome)));
        Ok(Self {
            config: site.name.clone(),
            jobs_in_trace,
            jobs_skipped: jobs_in_trace - waits.jobs,
            waits,
            jobs_cut_at_limit: outcomes.iter().filter(is_cut).count(),
            jobs_preempted: outcomes.iter().filter(|outcome| outcome.interruptions > 0).count(),
            makespan_s,
            resource,
            utilisation: gpu_utilisation.filter(|_| resource == Resource::Gpu).unwrap_or(cpu_utilisation),
            cpu_utilisation,
            gpu_utilisation,
            lost_to_preemption: ratio(lost, resource.seconds(outcomes)),
            by_size: by_size(outcomes, resource),
            accounts: by_account(site, history, resource),
            skipped,
            notes: history.remarks.groups(),
        })
    }
}

fn skipped(trace: &Trace, history: &History) -> Vec<Group> {
    let mut tally = Tally::default();
    trace.unusable.iter().for_each(|row| tally.add(row.cause, &row.id));
    for (job, outcome) in trace.jobs.iter().zip(&history.outcomes) {
        outcome.fate.cause().inspect(|cause| tally.add(cause, &job.id));
    }
    tally.groups()
}

/// In bands of 0, 1, 2 to 3, 4 to 7 and so on.
fn by_size(outcomes: &[Outcome], resource: Resource) -> Vec<SizeBand> {
    let largest = outcomes.iter().map(|outcome| resource.held(outcome)).max().unwrap_or_default();
    let band = |min: u64| {
        let max = (2 * min).saturating_sub(1);
        let from_here = outcomes.iter().filter(|outcome| resource.held(outcome) >= min);
        let waits = Waits::of(from_here.clone().filter(|outcome| resource.held(outcome) <= max));
        (waits.jobs > 0).then(|| SizeBand {
            min,
            max,
            waits,
            mean_wait_and_larger_s: Waits::of(from_here).mean_wait_s,
        })
    };
    let least_sizes = std::iter::successors(Some(0), |min| Some((2 * min).max(1)));
    least_sizes.take_while(|min| *min <= largest).filter_map(band).collect()
}

/// The largest first.
fn by_account(site: &Site, history: &History, resource: Resource) -> Vec<AccountUse> {
    let mut grouped: BTreeMap<&str, Vec<&Outcome>> = BTreeMap::new();
    for (member, outcome) in history.members.iter().zip(&history.outcomes) {
        grouped.entry(&member.account).or_default().push(outcome);
    }
    let configured = Accounts::new(site.registry.clone().into(), &site.config.cluster_name);
    let total = resource.seconds(&history.outcomes);
    let use_of = |(account, outcomes): (&str, Vec<&Outcome>)| {
        let seconds = |resource: Resource| resource.seconds(outcomes.iter().copied());
        AccountUse {
            account: account.into(),
            configured_shares: match configured.of_account(account).map(|own| own.shares).unwrap_or_default()
            {
                Shares::Own(shares) => Some(shares),
                Shares::Parent => None,
            },
            share: ratio(seconds(resource), total),
            cpu_hours: seconds(Resource::Cpu) / 3600.0,
            gpu_hours: seconds(Resource::Gpu) / 3600.0,
            waits: Waits::of(outcomes.iter().copied()),
        }
    };
    let mut accounts: Vec<_> = grouped.into_iter().map(use_of).collect();
    accounts.sort_by(|one, other| other.share.total_cmp(&one.share));
    accounts
}
