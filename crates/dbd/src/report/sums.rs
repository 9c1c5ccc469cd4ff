//! The arithmetic of a report. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use sluice_model::accounting::HistoryEntry;
use sluice_model::job::JobState;
use sluice_model::report::{CapacityRecord, ClusterUsage, Rent, UsageKey, UsageQuery, UsageRow};
use sluice_model::time::Timestamp;

const HOUR: i64 = 3600;
/// How far back hours are told apart, which bounds them whatever times a record holds.
const MAX_HOURS: i64 = 200_000;

/// CPU seconds of one hour, within which a waiting job could have used what was idle.
#[derive(Default)]
struct Hour {
    up: u64,
    allocated: u64,
    waiting: u64,
}

#[derive(Default)]
struct Cluster {
    /// `None` until it is known to have existed in the period.
    usage: Option<ClusterUsage>,
    hours: HashMap<i64, Hour>,
}

pub struct Sums<'a> {
    query: &'a UsageQuery,
    now: Timestamp,
    pub rows: HashMap<UsageKey, UsageRow>,
    clusters: BTreeMap<String, Cluster>,
}

impl<'a> Sums<'a> {
    pub fn new(query: &'a UsageQuery, now: Timestamp) -> Self {
        Self { query, now, rows: HashMap::new(), clusters: BTreeMap::new() }
    }

    /// The whole seconds of a stretch that are in the period, and past.
    fn within(&self, start: Timestamp, end: Option<Timestamp>) -> Range<i64> {
        start.max(self.query.from).seconds()
            ..end.unwrap_or(self.now).min(self.query.until).min(self.now).seconds()
    }

    fn add_hourly(&mut self, cluster: &str, during: Range<i64>, cpus: u64, sum: fn(&mut Hour) -> &mut u64) {
        if !self.query.with_waiting || during.is_empty() {
            return;
        }
        let hours = &mut self.clusters.entry(cluster.into()).or_default().hours;
        let first = during.start.div_euclid(HOUR).max(self.now.seconds() / HOUR - MAX_HOURS);
        for hour in first..=(during.end - 1).div_euclid(HOUR) {
            let seconds = during.end.min((hour + 1) * HOUR) - during.start.max(hour * HOUR);
            let sum = sum(hours.entry(hour).or_default());
            *sum = sum.saturating_add(cpus.saturating_mul(seconds.unsigned_abs()));
        }
    }

    /// Takes an entry of [`HistoryEntry::by_size`].
    pub fn add_job(&mut self, HistoryEntry { cluster, attempt: job, .. }: &HistoryEntry) {
        let UsageQuery { from, until, .. } = *self.query;
        if let Some(eligible) = job.eligible.filter(|_| self.query.with_waiting) {
            let tasks = job.array.as_ref().map_or(1, |part| part.indexes().len());
            let cpus = job.requested.cpus.saturating_mul(tasks.into());
            self.add_hourly(cluster, self.within(eligible, job.start.or(job.end)), cpus, |hour| {
                &mut hour.waiting
            });
        }
        let ran_then = |start: &Timestamp| {
            *start < until && (*start >= from || job.end.is_none_or(|end| end.seconds() > from.seconds()))
        };
        let Some(start) = job.start.filter(ran_then) else { return };
        self.add_hourly(cluster, self.within(start, job.end), job.allocated.cpus, |hour| &mut hour.allocated);
        let label =
            |is_asked: bool, text: Option<&str>| text.filter(|_| is_asked).unwrap_or_default().to_owned();
        let key = UsageKey {
            cluster: cluster.clone(),
            uid: job.owner.uid,
            user: job.owner.user.clone(),
            account: label(true, job.spec.account.as_deref()),
            qos: label(self.query.by_qos, job.spec.qos.as_deref()),
            wckey: label(self.query.by_wckey, job.spec.wckey.as_deref()),
            cpus: if self.query.by_cpus { job.allocated.cpus } else { 0 },
        };
        let row = self
            .rows
            .entry(key)
            .or_insert_with_key(|key| UsageRow { key: key.clone(), ..UsageRow::default() });
        row.used.add_held(
            &job.allocated,
            job.run_time(None, self.now, Some((from, until.min(self.now)))).elapsed,
        );
        // An attempt that was resized counts once, at its last size in the period.
        row.jobs += u64::from(job.state != JobState::Resizing || job.end.is_some_and(|end| end >= until));
    }

    /// Records come in order of time, each with the time of the next.
    pub fn add_capacity(&mut self, cluster: &str, record: &CapacityRecord, until: Timestamp) {
        let during = self.within(record.at, Some(until));
        let seconds = u64::try_from(during.end.saturating_sub(during.start)).unwrap_or(0);
        let up =
            record.configured.cpus.saturating_sub(record.down.cpus).saturating_sub(record.planned_down.cpus);
        self.add_hourly(cluster, during, up, |hour| &mut hour.up);
        let usage = self.clusters.entry(cluster.into()).or_default().usage.get_or_insert_default();
        usage.size = record.configured.clone();
        usage.reported.add_held(&record.configured, seconds);
        usage.down.add_held(&record.down, seconds);
        usage.planned_down.add_held(&record.planned_down, seconds);
        for rent in record.rents.iter().filter(|_| seconds > 0) {
            Rent { amount: rent.amount.saturating_mul(seconds), ..*rent }.add_to(&mut usage.rents);
        }
    }

    pub fn clusters(&self) -> Vec<ClusterUsage> {
        let finished = |(name, cluster): (&String, &Cluster)| {
            let mut usage = ClusterUsage { cluster: name.clone(), ..cluster.usage.clone()? };
            for hour in cluster.hours.values() {
                let planned = hour.waiting.min(hour.up.saturating_sub(hour.allocated));
                usage.planned = usage.planned.saturating_add(planned);
                usage.overcommitted = usage.overcommitted.saturating_add(hour.waiting - planned);
            }
            Some(usage)
        };
        self.clusters.iter().filter_map(finished).collect()
    }
}

#[cfg(test)]
mod tests {
    use sluice_model::accounting::{AttemptRecord, EarlierSize};
    use sluice_model::tres::{GPU, Tres};

    use super::*;
    use crate::tests::build::{at, job, ran, running};

    fn period(from: i64, until: i64) -> UsageQuery {
        UsageQuery { from: at(from), until: at(until), with_waiting: true, ..UsageQuery::default() }
    }

    fn summed<'a>(query: &'a UsageQuery, jobs: &[AttemptRecord]) -> Sums<'a> {
        let mut sums = Sums::new(query, at(9000));
        let entry = |job: &AttemptRecord| HistoryEntry {
            cluster: "lab".into(),
            attempt: job.clone(),
            steps: Vec::new(),
            profiles: Vec::new(),
        };
        jobs.iter().flat_map(|job| entry(job).by_size()).for_each(|entry| sums.add_job(&entry));
        sums
    }

    /// Jobs, and GPU seconds.
    fn total(from: i64, until: i64, job: &AttemptRecord) -> (u64, u64) {
        let query = period(from, until);
        let rows = summed(&query, std::slice::from_ref(job)).rows;
        rows.values().fold((0, 0), |sum, row| (sum.0 + row.jobs, sum.1 + row.used.get(GPU)))
    }

    #[test]
    fn neighbouring_periods_share_a_job_and_leave_out_its_suspensions() {
        let job = AttemptRecord { suspended_ms: 400_000, ..ran(job(1, 0), 3000, 4000) };
        assert_eq!([total(0, 3600, &job), total(3600, 7200, &job)], [(1, 720), (1, 480)]);
        assert_eq!(
            [total(0, 7200, &job), total(4000, 7200, &job), total(0, 3000, &job)],
            [(1, 1200), (0, 0), (0, 0)]
        );
    }

    #[test]
    fn a_running_job_counts_until_now() {
        assert_eq!(total(7200, 10_800, &running(job(1, 0), 8000)), (1, 2000));
    }

    #[test]
    fn a_resized_job_counts_once_and_at_each_size() {
        let mut job = ran(job(1, 0), 100, 300);
        let mut allocated = job.allocated.clone();
        allocated.add_gpus(None, 6);
        job.earlier_sizes.push(EarlierSize {
            until: at(200),
            suspended_ms: 0,
            node_list: String::new(),
            allocated,
        });
        assert_eq!([total(0, 3600, &job), total(0, 150, &job)], [(1, 1000), (1, 400)]);
    }

    #[test]
    fn waiting_is_planned_only_as_far_as_cpus_were_idle_in_that_hour() {
        let query = period(0, 7200);
        let mut sums = summed(&query, &[ran(job(1, 0), 0, 3600), ran(job(2, 0), 3600, 3600)]);
        let cpus = |cpus| Tres { cpus, ..Tres::default() };
        let record =
            CapacityRecord { at: at(-50), configured: cpus(8), down: cpus(3), ..CapacityRecord::default() };
        sums.add_capacity("lab", &record, at(3600));
        sums.add_capacity("lab", &CapacityRecord { at: at(3600), down: cpus(0), ..record }, Timestamp::NEVER);
        let usage = &sums.clusters()[0];
        let hours =
            [usage.reported.cpus, usage.down.cpus, usage.planned, usage.overcommitted].map(|it| it / 3600);
        assert_eq!(hours, [16, 3, 1, 3]);
    }
}
