//! What dbd tells Prometheus: how the last day's GPU time was used.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sluice_model::accounting::HistoryQuery;
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;
use sluice_model::waste::GpuTime;
use sluice_rpc::metrics::{Figures, MAX_USERS, OTHER_USERS};
use sluice_store::Store;
use tokio::sync::Mutex;

use crate::history::{Error, History};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// The figures are kept for this many times as long as they took to work out.
const REST_FACTOR: u32 = 50;
const SHORTEST_REST: Duration = Duration::from_secs(5);

pub struct Meter {
    store: Arc<Store>,
    names_users: bool,
    /// With when they are stale.
    kept: Mutex<Option<(Instant, Figures)>>,
}

impl Meter {
    pub fn new(store: Arc<Store>, names_users: bool) -> Arc<Self> {
        Arc::new(Self { store, names_users, kept: Mutex::default() })
    }

    pub async fn figures(self: Arc<Self>) -> Figures {
        let (mut kept, began) = (self.kept.lock().await, Instant::now());
        if let Some((_, figures)) = kept.as_ref().filter(|(stale, _)| began < *stale) {
            return figures.clone();
        }
        let (mut figures, usage) = (Figures::default(), self.usage().await);
        figures.gauge(
            "sluice_accounting_database_up",
            "Whether dbd can read its database",
            u8::from(usage.is_ok()).into(),
        );
        let usage = usage.unwrap_or_default();
        let hours = |seconds: fn(&GpuTime) -> f64| {
            usage.iter().map(move |(labels, time)| (labels.clone(), seconds(time) / 3600.0))
        };
        let labels = ["cluster", "user"];
        figures.gauges(
            "sluice_day_held_gpu_hours",
            "GPU-hours that jobs held in the last 24 hours",
            labels,
            hours(|time| time.held_seconds as f64),
        );
        figures.gauges(
            "sluice_day_busy_gpu_hours",
            "Of those, the hours for which the GPUs worked",
            labels,
            hours(|time| time.busy_seconds),
        );
        figures.gauges(
            "sluice_day_wasted_gpu_hours",
            "Of those, the hours in idle spells longer than waste.idle_time",
            labels,
            hours(|time| time.wasted_seconds),
        );
        kept.insert((began + SHORTEST_REST.max(began.elapsed() * REST_FACTOR), figures)).1.clone()
    }

    /// By cluster and user, most first.
    async fn usage(&self) -> Result<Vec<([String; 2], GpuTime)>, Error> {
        let now = Timestamp::from(SystemTime::now());
        let day = Stretch { from: Timestamp(now.0 - DAY_MS), until: now };
        let query = HistoryQuery {
            from: Some(day.from),
            duplicates: true,
            profiles: true,
            ..HistoryQuery::default()
        };
        let (mut history, mut sums) =
            (History::start(&self.store, query).await?, BTreeMap::<_, GpuTime>::new());
        while let Some(entries) = history.next_batch().await? {
            for entry in entries.iter().filter(|entry| entry.attempt.start.is_some()) {
                *sums.entry([entry.cluster.clone(), entry.attempt.owner.user.clone()]).or_default() +=
                    GpuTime::of(entry, day, now);
            }
        }
        let mut usage = Vec::from_iter(sums);
        usage.sort_by_key(|(_, time)| std::cmp::Reverse(time.held_seconds));
        usage
            .iter_mut()
            .skip(if self.names_users { MAX_USERS } else { 0 })
            .for_each(|([_, user], _)| *user = OTHER_USERS.into());
        Ok(usage)
    }
}
