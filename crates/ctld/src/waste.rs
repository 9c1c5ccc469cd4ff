//! Asks dbd how users and teams have used their GPUs, for the policies that go by that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sluice_config::Config;
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;
use sluice_model::waste::{WasteQuery, WasteReview};
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::{FromWire, ToWire, client, pb};
use tonic::transport::Channel;

use crate::engine::now;
use crate::handle::Handle;

/// How soon a change of the settings is noticed, and a machine that was read back from the store is told again.
const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
/// While dbd is away, its last figures stand for this many reviews.
const REVIEWS_MISSED: u32 = 24;

fn query(config: &Config, now: Timestamp) -> WasteQuery {
    let back = |period: Duration, count: u32| Stretch {
        from: now - period * (count + 1),
        until: now - period * count,
    };
    let periods = config
        .waste
        .priority_cut
        .iter()
        .flat_map(|cut| (0..cut.periods).map(|count| back(cut.period, count)));
    WasteQuery {
        cluster: config.cluster_name.clone(),
        users: config.waste.advice.map(|advice| back(advice.period, 0)),
        teams: periods.collect(),
    }
}

pub async fn follow(handle: Handle, mut dbd: AccountingClient<Channel>) {
    let (mut review, mut heard, mut due) = (Arc::<WasteReview>::default(), Instant::now(), Instant::now());
    let mut settings = handle.snapshot().state.config.waste.clone();
    loop {
        let config = handle.snapshot().state.config.clone();
        let is_changed = std::mem::replace(&mut settings, config.waste.clone()) != settings;
        if (settings.advice.is_some() || settings.priority_cut.is_some())
            && (is_changed || due <= Instant::now())
        {
            match ask(&mut dbd, &query(&config, now())).await {
                Ok(fresh) => {
                    (review, heard, due) =
                        (fresh.into(), Instant::now(), Instant::now() + settings.review_interval)
                }
                Err(error) => {
                    tracing::debug!("cannot review waste: {error:#}");
                    due = Instant::now() + RETRY.min(settings.review_interval);
                    if heard.elapsed() > settings.review_interval * REVIEWS_MISSED {
                        review = Arc::default();
                    }
                }
            }
        }
        if handle.snapshot().state.waste != review {
            let review = review.clone();
            // If it fails, the next tick finds the difference again.
            let _ = handle.call(move |machine| machine.set_waste_review(review)).await;
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn ask(dbd: &mut AccountingClient<Channel>, query: &WasteQuery) -> Result<WasteReview> {
    let asked = dbd.review_waste(ToWire::<pb::WasteQuery>::to_wire(query));
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, asked).await.context("dbd does not answer")?;
    Ok(WasteReview::from_wire(
        answer.map_err(|status| anyhow::anyhow!(client::causes(&status)))?.into_inner(),
    )?)
}
