//! Sums how users and teams have used their GPUs, for the controller's policies.

use std::collections::BTreeMap;

use sluice_model::accounting::HistoryQuery;
use sluice_model::ids::Uid;
use sluice_model::time::Timestamp;
use sluice_model::waste::{GpuTime, TeamWaste, UserUse, WasteQuery, WasteReview};
use sluice_store::Store;

use crate::history::{Error, History};

pub async fn review(store: &Store, query: WasteQuery, now: Timestamp) -> Result<WasteReview, Error> {
    let periods = || query.users.iter().chain(&query.teams);
    let jobs = HistoryQuery {
        clusters: vec![query.cluster.clone()],
        from: periods().map(|period| period.from).min().or(Some(now)),
        until: periods().map(|period| period.until).max(),
        duplicates: true,
        profiles: true,
        ..HistoryQuery::default()
    };
    let (mut users, mut teams) = (BTreeMap::<Uid, GpuTime>::new(), BTreeMap::<String, Vec<GpuTime>>::new());
    let mut history = History::start(store, jobs).await?;
    while let Some(entries) = history.next_batch().await? {
        for entry in entries.iter().filter(|entry| entry.attempt.start.is_some()) {
            if let Some(period) = query.users {
                *users.entry(entry.attempt.owner.uid).or_default() += GpuTime::of(entry, period, now);
            }
            if let Some(account) = &entry.attempt.spec.account {
                let sums = teams
                    .entry(account.to_string())
                    .or_insert_with(|| vec![GpuTime::default(); query.teams.len()]);
                sums.iter_mut()
                    .zip(&query.teams)
                    .for_each(|(sum, period)| *sum += GpuTime::of(entry, *period, now));
            }
        }
    }
    let user = |(uid, time): (Uid, GpuTime)| {
        Some(UserUse {
            uid,
            busy_percent: time.busy_percent()?,
            measured_hours: time.measured_seconds / 3600.0,
        })
    };
    let team = |(account, sums): (String, Vec<GpuTime>)| TeamWaste {
        account,
        percents: sums.iter().map(|sum| sum.wasted_percent().unwrap_or(0.0)).collect(),
    };
    Ok(WasteReview {
        users: users.into_iter().filter_map(user).collect(),
        teams: teams.into_iter().map(team).collect(),
    })
}
