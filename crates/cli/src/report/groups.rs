//! GPU time summed by user, team, project, partition, type or job.

use std::collections::{BTreeMap, HashSet};

use clap::ValueEnum;
use sluice_model::accounting::{AttemptRecord, HistoryEntry};
use sluice_model::ids::JobId;
use sluice_model::time::Timestamp;
use sluice_model::waste::GpuTime;

use super::{Scope, holdings};
use crate::format::record;
use crate::format::sheet::{Cell, Sheet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum By {
    User,
    /// The job's account
    #[value(alias = "account")]
    Team,
    /// The job's wckey
    #[value(alias = "wckey")]
    Project,
    Partition,
    #[value(alias = "type")]
    GpuType,
    Job,
}

impl By {
    /// Their columns. A job is shown with its name, and whose it is.
    pub fn columns(all: &[Self]) -> Vec<(&'static str, &'static str)> {
        let column = |by: Option<Self>| match by {
            Some(Self::User) => ("user", "User"),
            Some(Self::Team) => ("team", "Team"),
            Some(Self::Project) => ("project", "Project"),
            Some(Self::Partition) => ("partition", "Partition"),
            Some(Self::GpuType) => ("gpu_type", "GPU type"),
            Some(Self::Job) => ("job", "Job"),
            None => ("name", "Name"),
        };
        Self::spelt_out(all).into_iter().map(column).collect()
    }

    /// `None` is the job's name.
    fn spelt_out(all: &[Self]) -> Vec<Option<Self>> {
        let mut spelt = Vec::new();
        let of_job =
            [None, Some(Self::User), Some(Self::Team)].into_iter().filter(|_| all.contains(&Self::Job));
        for by in all.iter().copied().map(Some).chain(of_job) {
            if !spelt.contains(&by) {
                spelt.push(by);
            }
        }
        spelt
    }

    pub fn key(all: &[Self], job: &AttemptRecord, kind: &str) -> Vec<String> {
        let value = |by: Option<Self>| match by {
            Some(Self::User) => job.owner.user.clone(),
            Some(Self::Team) => job.spec.account.as_deref().unwrap_or_default().into(),
            // A star marks a user's default.
            Some(Self::Project) => {
                job.spec.wckey.as_deref().unwrap_or_default().trim_start_matches('*').into()
            }
            Some(Self::Partition) => job.partition.clone(),
            Some(Self::GpuType) => kind.into(),
            Some(Self::Job) => record::job_label(job),
            None => job.spec.name.clone(),
        };
        Self::spelt_out(all).into_iter().map(value).collect()
    }
}

#[derive(Default)]
pub struct Sum {
    /// A job counts once, however often it was requeued or resized.
    jobs: HashSet<(JobId, Timestamp)>,
    pub time: GpuTime,
}

impl Sum {
    pub fn jobs(&self) -> u64 {
        self.jobs.len() as u64
    }
}

pub struct Groups {
    by: Vec<By>,
    scope: Scope,
    sums: BTreeMap<Vec<String>, Sum>,
    pub total: Sum,
}

pub fn hours(seconds: f64) -> Cell {
    Cell::decimal(Some(seconds / 3600.0), 2)
}

pub fn wasted_hours(time: &GpuTime) -> Cell {
    if time.is_measured() { hours(time.wasted_seconds) } else { Cell::Blank }
}

impl Groups {
    pub fn new(by: Vec<By>, scope: &Scope) -> Self {
        Self { by, scope: scope.clone(), sums: BTreeMap::new(), total: Sum::default() }
    }

    pub fn add(&mut self, entry: &HistoryEntry) {
        let (job, Scope { period, now, .. }) = (&entry.attempt, &self.scope);
        let ran_then = |start: Timestamp| {
            start < period.until
                && (start >= period.from || job.end.is_none_or(|end| end.seconds() > period.from.seconds()))
        };
        if !job.start.is_some_and(ran_then) {
            return;
        }
        let seconds = entry.seconds_within(*period, *now);
        for own in holdings::of(job).into_iter().filter(|own| own.is_gpu) {
            let measured =
                GpuTime::measured(entry, *period, |gpu| gpu.kind.as_deref().unwrap_or_default() == own.kind);
            for sum in [self.sums.entry(By::key(&self.by, job, own.kind)).or_default(), &mut self.total] {
                sum.jobs.insert((job.attempt.job, job.created));
                sum.time += GpuTime { held_seconds: own.count.saturating_mul(seconds), ..measured };
            }
        }
    }

    /// The most GPU-hours first.
    pub fn usage(&self) -> Sheet {
        self.sheet("usage", "GPU-hours", |time| Some(time.held_seconds as f64))
    }

    /// Only those that wasted any.
    pub fn waste(&self) -> Sheet {
        let mut sheet = self.sheet("waste", "Wasted GPU time", |time| {
            Some(time.wasted_seconds).filter(|seconds| *seconds > 0.0)
        });
        sheet.total.iter_mut().for_each(|total| total[0] = Cell::text("All jobs"));
        sheet
    }

    fn sheet(&self, name: &'static str, title: &str, weight: fn(&GpuTime) -> Option<f64>) -> Sheet {
        let row = |key: Vec<Cell>, sum: &Sum| {
            let time = &sum.time;
            let figures = [
                Cell::count(sum.jobs()),
                Cell::count(time.held_seconds),
                hours(time.held_seconds as f64),
                Cell::decimal(time.busy_percent(), 0),
                Cell::decimal(time.is_measured().then_some(time.wasted_seconds), 1),
                wasted_hours(time),
                Cell::decimal(time.wasted_percent(), 0),
                Cell::decimal(time.joules.map(|joules| joules / 3.6e6), 2),
            ];
            key.into_iter().chain(figures).collect()
        };
        let mut sums: Vec<_> =
            self.sums.iter().filter_map(|(key, sum)| Some((weight(&sum.time)?, key, sum))).collect();
        sums.sort_by(|a, b| b.0.total_cmp(&a.0));
        let keys = By::columns(&self.by);
        let figures = [
            ("jobs", "Jobs"),
            ("gpu_seconds", ""),
            ("gpu_hours", "GPU-hours"),
            ("busy_percent", "Busy%"),
            ("wasted_seconds", ""),
            ("wasted_hours", "Wasted"),
            ("wasted_percent", "Wasted%"),
            ("energy_kwh", "kWh"),
        ];
        Sheet {
            name,
            title: format!("{title} by {}", keys[0].0.replace('_', " ")),
            rows: sums
                .into_iter()
                .map(|(_, key, sum)| row(key.iter().map(Cell::text).collect(), sum))
                .collect(),
            total: Some(row(total_key(keys.len()), &self.total)),
            columns: [&keys[..], &figures].concat(),
        }
    }
}

pub fn total_key(columns: usize) -> Vec<Cell> {
    std::iter::once(Cell::text("Total")).chain(std::iter::repeat(Cell::Blank)).take(columns).collect()
}
