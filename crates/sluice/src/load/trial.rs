//! The measurements on one cluster. Each checks that the work was done.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sluice_model::access::Role;
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::view::JobFilter;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::figures::{Figure, Figures, Phase, Times};
use super::fleet::{Event, Fleet};
use super::login::Login;
use super::workload::{GAP_NODE, Job, REFILL_NODE};
use super::{Measurement, Options, Size, patiently, until};
use crate::tell;

/// Refills use up the queue, so each needs this many jobs in it.
const JOBS_FOR_A_SAMPLE: u32 = 50;
/// The jobs whose lives are timed are this part of the queue's length.
const JOBS_FOR_A_LIFE: u32 = 20;

pub struct Trial<'a> {
    pub cluster: &'a Cluster,
    pub size: Size,
    pub samples: u32,
    pub figures: &'a mut Figures,
    pub fleet: Fleet,
    pub login: Login,
    /// When the current phase began, and the CPU seconds by then.
    phase: (Instant, [f64; 3]),
}

/// A pause of random length, so that samples fall in step with nothing periodic.
pub async fn pause(most_ms: u64) {
    sleep(Duration::from_micros(fastrand::u64(..=most_ms * 1000))).await;
}

async fn next<T>(
    events: &mut UnboundedReceiver<Event>,
    what: &str,
    pick: impl Fn(Event) -> Option<T>,
) -> Result<T> {
    patiently(what, async {
        loop {
            if let Some(found) = pick(events.recv().await.context("the nodes have stopped")?) {
                return Ok(found);
            }
        }
    })
    .await
}

async fn launch(events: &mut UnboundedReceiver<Event>, wanted: Option<JobId>) -> Result<Instant> {
    next(events, "a job to start", |event| match event {
        Event::Launched(job, at) if wanted.is_none_or(|wanted| wanted == job) => Some(at),
        _ => None,
    })
    .await
}

async fn forgetting(events: &mut UnboundedReceiver<Event>, ended: &[JobId]) -> Result<()> {
    let is_ours = |event| matches!(event, Event::Forgotten(job) if ended.contains(&job)).then_some(());
    next(events, "the end of a job to be stored", is_ours).await
}

impl<'a> Trial<'a> {
    /// Loads the accounts and registers the nodes.
    pub async fn begin(cluster: &'a Cluster, samples: u32, figures: &'a mut Figures) -> Result<Self> {
        let Size { nodes, jobs, users } = figures.size;
        let pid = cluster.controller_pid()?;
        tell(format_args!("{nodes} nodes, {jobs} jobs, {users} users; ctld is process {pid}"));
        let login = Login::open(cluster, "login1")?;
        login.await_registry().await?;
        cluster.load_accounts().await?;
        let names: Vec<_> = cluster.site.config.nodes.iter().map(|node| node.name.as_str()).collect();
        let credentials = cluster.credentials(Role::Compute, &names)?;
        let phase = (Instant::now(), cluster.cpu_seconds());
        let fleet = Fleet::start(cluster, &credentials)?;
        fleet.await_registration().await?;
        let samples = samples.min(jobs / JOBS_FOR_A_SAMPLE);
        let mut trial = Self { cluster, size: figures.size, samples, figures, fleet, login, phase };
        let took = trial.done("register")?;
        trial.figures.set(Figure::RegisterS, took.as_secs_f64());
        Ok(trial)
    }

    /// Ends a phase, and begins the next.
    pub fn done(&mut self, name: &'static str) -> Result<Duration> {
        let (began, before) =
            std::mem::replace(&mut self.phase, (Instant::now(), self.cluster.cpu_seconds()));
        let [ctld, dbd, generator] = std::array::from_fn(|at| self.phase.1[at] - before[at]);
        let (took, seconds) = (began.elapsed(), began.elapsed().as_secs_f64());
        tell(format_args!(
            "  {name:<9}{seconds:7.1} s    CPU: ctld {ctld:.2} s, dbd {dbd:.2} s, generator {generator:.2} s"
        ));
        self.figures.phases.push(Phase { name, seconds, ctld, dbd, generator });
        self.fleet.lock().check().map(|()| took)
    }

    pub async fn with_empty_queue(&mut self) -> Result<()> {
        self.lives("lives", Figure::LivesPerS).await
    }

    pub async fn with_full_queue(&mut self, options: &Options) -> Result<()> {
        self.fill_nodes().await?;
        self.fill_queue().await?;
        if options.wants(Measurement::Submit) {
            self.submits().await?;
        }
        if options.wants(Measurement::Gap) {
            self.gaps().await?;
        }
        if options.wants(Measurement::Refill) {
            self.refills().await?;
        }
        if options.wants(Measurement::Restart) {
            self.restart().await?;
        }
        if options.wants(Measurement::Flood) {
            self.flood().await?;
        }
        if options.wants(Measurement::Backlog) {
            self.lives("backlog", Figure::BacklogLivesPerS).await?;
        }
        Ok(())
    }

    async fn fill_nodes(&mut self) -> Result<()> {
        let mut count = 0;
        for group in Job::fillers(self.size) {
            count += group.len() as u64;
            self.login.submit_many(group.len() as u32, move |at| group[at as usize]).await?;
            until("jobs to fill the nodes", async || Ok(self.fleet.lock().launched == count)).await?;
        }
        self.login.await_accounting(self.size).await?;
        self.done("fill").map(drop)
    }

    async fn fill_queue(&mut self) -> Result<()> {
        let (size, login) = (self.size, self.login.clone());
        let (bytes, pending) = (self.cluster.controller_resident_bytes()?, login.pending_jobs().await?);
        login.submit_many(size.jobs, move |number| Job::mixed(size, number)).await?;
        let took = self.done("queue")?;
        self.figures.set(Figure::SubmitsPerS, f64::from(size.jobs) / took.as_secs_f64());
        let added = login.pending_jobs().await?.saturating_sub(pending);
        ensure!(added == u64::from(size.jobs), "of {} jobs, {added} are pending", size.jobs);
        login.await_accounting(size).await?;
        let resident = self.cluster.controller_resident_bytes()?;
        self.figures.set(Figure::BytesPerJob, (resident - bytes) / f64::from(size.jobs));
        self.figures.set(Figure::ResidentMb, resident / f64::from(1 << 20));
        self.done("record").map(drop)
    }

    async fn submits(&mut self) -> Result<()> {
        let mut times = Times::default();
        for number in 0..5 * self.samples {
            pause(2).await;
            let began = Instant::now();
            self.login.submit(&Job::mixed(self.size, self.size.jobs + number)).await?;
            times.add(began.elapsed());
        }
        self.figures.set(Figure::SubmitMs, times.percentile(50));
        self.figures.set(Figure::SubmitP99Ms, times.percentile(99));
        self.done("submit").map(drop)
    }

    /// One job finds the gap open. The next waits at the end of the queue until the first has ended.
    async fn gaps(&mut self) -> Result<()> {
        let (mut events, job) = (self.fleet.lock().watch(GAP_NODE), Job::for_the_gap(self.size));
        let (mut found, mut opened) = (Times::default(), Times::default());
        for _ in 0..self.samples.div_ceil(4) {
            pause(10).await;
            let began = Instant::now();
            let first = self.login.submit(&job).await?;
            found.add(launch(&mut events, Some(first)).await? - began);
            let second = self.login.submit(&job).await?;
            pause(10).await;
            let began = Instant::now();
            self.fleet.lock().end_scripts(GAP_NODE, |job| job == first);
            opened.add(launch(&mut events, Some(second)).await? - began);
            self.fleet.lock().end_scripts(GAP_NODE, |job| job == second);
            forgetting(&mut events, &[second]).await?;
        }
        self.figures.set(Figure::GapFoundMs, found.percentile(50));
        self.figures.set(Figure::GapOpenedMs, opened.percentile(50));
        self.done("gap").map(drop)
    }

    /// From the end of every job on a node until the next script reaches it. It is always the same node, since
    /// two free nodes may rightly stand idle for a wider job.
    pub async fn refill(&self) -> Result<Duration> {
        let mut events = self.fleet.lock().watch(REFILL_NODE);
        let began = Instant::now();
        let ended = self.fleet.lock().end_scripts(REFILL_NODE, |_| true);
        // A launch that comes before this was decided before the node was freed.
        forgetting(&mut events, &ended).await?;
        Ok(launch(&mut events, None).await? - began)
    }

    async fn restart(&mut self) -> Result<()> {
        let before = self.login.unfinished_jobs().await?;
        let killed = Instant::now();
        self.cluster.kill_controller();
        self.fleet.lock().disconnect_all();
        self.phase = (killed, self.cluster.cpu_seconds());
        self.cluster.start_controller()?;
        self.login.submit(&Job::held(self.size)).await?;
        let serving = self.done("restart")?;
        self.fleet.await_registration().await?;
        let whole = serving + self.done("rejoin")?;
        self.figures.set(Figure::RestartS, serving.as_secs_f64());
        self.figures.set(Figure::RejoinS, whole.as_secs_f64());
        let after = self.login.unfinished_jobs().await?;
        ensure!(after == before + 1, "of {before} jobs and one more, {after} are left");
        Ok(())
    }

    /// Submits jobs while as many start and end at once, and stops the clock when dbd has them all.
    async fn lives(&mut self, phase: &'static str, figure: Figure) -> Result<()> {
        let (size, count) = (self.size, self.size.jobs / JOBS_FOR_A_LIFE);
        let completed = JobFilter { states: vec![JobState::Completed], ..JobFilter::default() };
        self.login.await_accounting(size).await?;
        let before = self.login.recorded(completed.clone()).await?;
        self.phase = (Instant::now(), self.cluster.cpu_seconds());
        self.fleet.lock().quick_left = count.into();
        // On a full cluster, these nodes take the quick jobs. What they held is not counted.
        let nodes = 0..(size.nodes / 10).max(size.nodes.min(40)) as usize;
        let displaced: usize = nodes.map(|node| self.fleet.lock().end_scripts(node, |_| true).len()).sum();
        self.login.submit_many(count, move |number| Job::mixed(size, number)).await?;
        until("jobs to end", async || Ok(self.fleet.lock().quick_forgotten == u64::from(count))).await?;
        self.login.await_accounting(size).await?;
        let took = self.done(phase)?;
        self.figures.set(figure, f64::from(count) / took.as_secs_f64());
        let ended = count as usize + displaced;
        let has_all = async || Ok(self.login.recorded(completed.clone()).await? - before >= ended);
        until("dbd to have every job that ended", has_all).await
    }
}
