//! The measurements that other users disturb, from a second login host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio::time::{interval_at, sleep};

use super::figures::{Figure, Times};
use super::login::{Login, plain};
use super::trial::{Trial, pause};
use super::workload::{FLOODER, Job, PROBER};
use super::{Hosts, patiently, until};
use crate::tell;

const POLLERS: u32 = 100;
const POLL_PERIOD: Duration = Duration::from_secs(2);
/// Refills with and without polling take turns, so that a change in the queue or the machine touches both.
const ROUNDS: u32 = 10;
/// The flood keeps this many calls open: submits, and listings of the whole queue.
const FLOOD_SUBMITS: u32 = 2000;
const FLOOD_LISTINGS: u32 = 50;
/// What it costs to start a command again after a refusal.
const FLOOD_RETRY: Duration = Duration::from_millis(250);

/// The flood's calls that were answered whole, and those that were not.
#[derive(Default)]
struct FloodCounts {
    submits: AtomicU64,
    listings: AtomicU64,
    refusals: AtomicU64,
}

impl Trial<'_> {
    fn other_login(&self) -> Result<(Hosts, Login)> {
        let hosts = Hosts::new("users")?;
        let _there = hosts.handle.enter();
        let login = Login::open(self.cluster, "login2")?;
        Ok((hosts, login))
    }

    async fn time_refills(&self, times: &mut Times) -> Result<()> {
        for _ in 0..self.samples.div_ceil(ROUNDS) {
            pause(40).await;
            times.add(self.refill().await?);
        }
        Ok(())
    }

    pub async fn refills(&mut self) -> Result<()> {
        let (hosts, login) = self.other_login()?;
        let (mut quiet, mut polled) = (Times::default(), Times::default());
        for _ in 0..ROUNDS {
            self.time_refills(&mut quiet).await?;
            let mut pollers = JoinSet::new();
            for poller in 0..POLLERS {
                let first = tokio::time::Instant::now() + POLL_PERIOD * poller / POLLERS;
                pollers.spawn_on(poll(login.clone(), poller % self.size.users, first), &hosts.handle);
            }
            tokio::select! {
                timed = self.time_refills(&mut polled) => timed?,
                Some(failed) = pollers.join_next() => failed??,
            }
            pollers.shutdown().await;
        }
        self.done("refill")?;
        self.figures.set(Figure::RefillMs, quiet.percentile(50));
        self.figures.set(Figure::RefillP99Ms, quiet.percentile(99));
        self.figures.set(Figure::PolledRefillMs, polled.percentile(50));
        self.figures
            .set(Figure::PollingAddsPercent, 100.0 * (polled.percentile(50) / quiet.percentile(50) - 1.0));
        Ok(())
    }

    pub async fn flood(&mut self) -> Result<()> {
        let ((hosts, login), size) = (self.other_login()?, self.size);
        let counts = Arc::new(FloodCounts::default());
        let mut flood = JoinSet::new();
        for lane in 0..(FLOOD_SUBMITS + FLOOD_LISTINGS).min(size.jobs) {
            let (login, counts) = (login.clone(), counts.clone());
            let call_again_and_again = async move {
                loop {
                    let outcome = match lane % (1 + FLOOD_SUBMITS / FLOOD_LISTINGS) {
                        0 => login.squeue(FLOODER, false).await.map(|_| &counts.listings),
                        _ => login
                            .try_submit(&Job::mixed(size, lane).by(FLOODER))
                            .await
                            .map(|_| &counts.submits),
                    };
                    outcome.as_ref().map_or(&counts.refusals, |done| done).fetch_add(1, Ordering::Relaxed);
                    if outcome.is_err() {
                        sleep(FLOOD_RETRY).await;
                    }
                }
            };
            flood.spawn_on(call_again_and_again, &hosts.handle);
        }
        until("the flood to begin", async || Ok(counts.submits.load(Ordering::Relaxed) > 0)).await?;
        let [mut submits, mut listings, mut refills] = [(); 3].map(|()| Times::default());
        for number in 0..self.samples.div_ceil(4) {
            let began = Instant::now();
            self.login.submit(&Job::mixed(size, number).by(PROBER)).await?;
            submits.add(began.elapsed());
            let began = Instant::now();
            let own =
                patiently("squeue", async { self.login.squeue(PROBER, true).await.map_err(plain) }).await?;
            ensure!(own > 0, "squeue --me does not show the job that was just submitted");
            listings.add(began.elapsed());
            refills.add(self.refill().await?);
        }
        flood.shutdown().await;
        let FloodCounts { submits: added, listings: listed, refusals } = &*counts;
        tell(format_args!(
            "  the flood had {added:?} submits, {listed:?} listings and {refusals:?} refusals"
        ));
        self.figures.set(Figure::FloodedSubmitMs, submits.percentile(99));
        self.figures.set(Figure::FloodedSqueueMs, listings.percentile(99));
        self.figures.set(Figure::FloodedRefillMs, refills.percentile(99));
        self.done("flood").map(drop)
    }
}

/// Returns only if a listing fails.
async fn poll(login: Login, user: u32, first: tokio::time::Instant) -> Result<()> {
    let mut period = interval_at(first, POLL_PERIOD);
    loop {
        period.tick().await;
        login.squeue(user, true).await.map_err(plain)?;
    }
}
