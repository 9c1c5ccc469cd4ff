//! GPU time held and waited for in each of some periods, against what was in service.

use super::bill::USUAL_SLICES;
use anyhow::Result;
use sluice_model::accounting::HistoryEntry;
use sluice_model::gpu::profile_size;
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::profile::Stretch;
use sluice_model::report::{ClusterUsage, UsagePage, UsageQuery};
use sluice_model::time::long_form;
use sluice_model::tres::{GPU, Tres};
use sluice_model::view::JobFilter;
use sluice_model::waste::GpuTime;
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use super::groups::{hours, wasted_hours};
use super::{NAME, Scope, holdings, period};
use crate::format::sheet::{Cell, Sheet};
use crate::session::{self, Cluster};

pub const PERCENTILES: [usize; 3] = [50, 90, 99];

#[derive(Clone)]
pub struct Day {
    pub period: Stretch,
    pub time: GpuTime,
    /// Of the GPUs that jobs held, and that those which were free to start asked for, as the capacity counts GPUs.
    pub held_seconds: f64,
    pub waiting_seconds: f64,
    /// Of the jobs with GPUs that started.
    pub waits: Vec<u64>,
}

pub struct Days {
    scope: Scope,
    pub days: Vec<Day>,
    /// The entry before was an earlier size of the same run, so this one did not wait.
    is_continued: bool,
}

/// The GPU-seconds of the nodes that were in service in each period; `None` before the cluster's records begin.
pub fn capacity(cluster: &str, periods: &[Stretch]) -> Result<Vec<Option<u64>>> {
    let in_service = |own: ClusterUsage| {
        own.reported.get(GPU).saturating_sub(own.down.get(GPU)).saturating_sub(own.planned_down.get(GPU))
    };
    Ok(cluster_usage(cluster, periods)?.into_iter().map(|usage| usage.map(in_service)).collect())
}

pub fn cluster_usage(cluster: &str, periods: &[Stretch]) -> Result<Vec<Option<ClusterUsage>>> {
    let mut client = Cluster::new(NAME)?.client;
    let mut of = |period: &Stretch| {
        // No job has this id, which spares dbd summing any.
        let filter = JobFilter { jobs: vec![JobId::default().into()], ..JobFilter::default() };
        let query = UsageQuery {
            clusters: vec![cluster.into()],
            from: period.from,
            until: period.until,
            filter,
            ..UsageQuery::default()
        };
        let query: pb::UsageQuery = query.to_wire();
        let pages = client.accounting(Patience::Restart, async |mut dbd| {
            read_all(dbd.sum_usage(query.clone()).await?).await
        });
        let pages: Vec<UsagePage> = Vec::from_wire(pages.map_err(session::call_failure)?)?;
        Ok(pages.into_iter().flat_map(|page| page.clusters).next())
    };
    periods.iter().map(&mut of).collect()
}

impl Day {
    fn new(period: Stretch) -> Self {
        Self { period, time: GpuTime::default(), held_seconds: 0.0, waiting_seconds: 0.0, waits: Vec::new() }
    }

    /// By nearest rank.
    pub fn wait_percentiles(&self) -> [Option<u64>; 3] {
        let mut waits = self.waits.clone();
        waits.sort_unstable();
        PERCENTILES.map(|percent| waits.get((waits.len() * percent).div_ceil(100).checked_sub(1)?).copied())
    }
}

pub fn percent_of(seconds: f64, capacity: Option<u64>) -> Cell {
    Cell::decimal(capacity.map(|capacity| 100.0 * seconds / capacity as f64), 0)
}

impl Days {
    /// The periods follow one another.
    pub fn new(periods: Vec<Stretch>, scope: &Scope) -> Self {
        Self { scope: scope.clone(), days: periods.into_iter().map(Day::new).collect(), is_continued: false }
    }

    pub fn periods(&self) -> Vec<Stretch> {
        self.days.iter().map(|day| day.period).collect()
    }

    /// An instance that is made on demand is its share of the whole GPU, which is all that the capacity has.
    fn cards(&self, tres: &Tres) -> f64 {
        let less = |profile: &String| {
            let slices = profile_size(profile).map_or(USUAL_SLICES, |(slices, _)| slices);
            tres.get(&format!("{GPU}:{profile}")) as f64 * (1.0 - f64::from(slices) / f64::from(USUAL_SLICES))
        };
        tres.get(GPU) as f64 - self.scope.on_demand.iter().map(less).sum::<f64>()
    }

    pub fn add(&mut self, entry: &HistoryEntry) {
        let (job, Scope { period, now, .. }) = (&entry.attempt, &self.scope);
        let is_continued = std::mem::replace(&mut self.is_continued, job.state == JobState::Resizing);
        let (held, tasks) =
            (job.allocated.get(GPU), job.array.as_ref().map_or(1, |part| part.indexes().len()));
        let (cards, asked) = (self.cards(&job.allocated), self.cards(&job.requested) * f64::from(tasks));
        let wait =
            job.eligible.map(|from| Stretch { from, until: job.start.or(job.end).unwrap_or(*now).min(*now) });
        let last = job.end.unwrap_or(*now);
        for day in
            self.days.iter_mut().filter(|day| day.period.until > job.submitted && day.period.from <= last)
        {
            let waited = wait
                .map(|wait| wait.within(day.period))
                .map_or(0, |wait| wait.until.whole_seconds_since(wait.from));
            let seconds = holdings::seconds_in_part(entry, day.period, *period, *now);
            day.waiting_seconds += asked * waited as f64;
            day.held_seconds += cards * seconds as f64;
            let held_seconds = held.saturating_mul(seconds);
            day.time += GpuTime { held_seconds, ..GpuTime::measured(entry, day.period, |_| true) };
            if held > 0
                && !is_continued
                && job.start.is_some_and(|start| (day.period.from..day.period.until).contains(&start))
            {
                day.waits.push(job.planned_seconds(*now));
            }
        }
    }

    fn sheet(&self, capacity: &[Option<u64>], figures: impl Fn(&Day, Option<u64>) -> Vec<Cell>) -> Sheet {
        let row =
            |name: String, day: &Day, capacity| [vec![Cell::text(name)], figures(day, capacity)].concat();
        let date = |day: &Day| {
            period::date_of(day.period.from, &self.scope.zone)
                .map(|date| date.to_string())
                .unwrap_or_default()
        };
        let mut whole = Day::new(self.scope.period);
        for day in &self.days {
            whole.time += day.time;
            whole.held_seconds += day.held_seconds;
            whole.waiting_seconds += day.waiting_seconds;
            whole.waits.extend(&day.waits);
        }
        Sheet {
            rows: self
                .days
                .iter()
                .zip(capacity)
                .map(|(day, capacity)| row(date(day), day, *capacity))
                .collect(),
            total: Some(row(
                "Total".into(),
                &whole,
                capacity.iter().flatten().copied().reduce(u64::saturating_add),
            )),
            ..Sheet::default()
        }
    }

    pub fn daily(&self, capacity: &[Option<u64>]) -> Sheet {
        let figures = |day: &Day, capacity| {
            let (time, waits) = (&day.time, day.wait_percentiles());
            let mut cells = vec![
                Cell::count(time.held_seconds),
                hours(time.held_seconds as f64),
                percent_of(day.held_seconds, capacity),
                Cell::decimal(time.busy_percent(), 0),
                wasted_hours(time),
                Cell::count(day.waits.len() as u64),
            ];
            cells.extend(waits.map(|wait| wait.map_or(Cell::Blank, Cell::count)));
            cells.extend(waits.map(|wait| Cell::text(wait.map(long_form).unwrap_or_default())));
            cells
        };
        let columns = vec![
            ("day", "Day"),
            ("gpu_seconds", ""),
            ("gpu_hours", "GPU-hours"),
            ("held_percent", "Held%"),
            ("busy_percent", "Busy%"),
            ("wasted_hours", "Wasted"),
            ("starts", "Starts"),
            ("wait_p50_seconds", ""),
            ("wait_p90_seconds", ""),
            ("wait_p99_seconds", ""),
            ("wait_p50", "Wait p50"),
            ("wait_p90", "p90"),
            ("wait_p99", "p99"),
        ];
        Sheet {
            name: "daily",
            title: "Utilisation and waits by day".into(),
            columns,
            ..self.sheet(capacity, figures)
        }
    }

    pub fn demand(&self, capacity: &[Option<u64>]) -> Sheet {
        let figures = |day: &Day, capacity: Option<u64>| {
            let (held, waiting) = (day.held_seconds, day.waiting_seconds);
            let in_service = capacity.map_or(Cell::Blank, |seconds| hours(seconds as f64));
            vec![in_service, hours(held), hours(waiting), percent_of(held + waiting, capacity)]
        };
        let columns = vec![
            ("day", "Day"),
            ("capacity_hours", "In service"),
            ("gpu_hours", "Held"),
            ("waiting_hours", "Waited for"),
            ("demand_percent", "Demand%"),
        ];
        Sheet {
            name: "demand",
            title: "Demand against capacity, in GPU-hours".into(),
            columns,
            ..self.sheet(capacity, figures)
        }
    }
}
