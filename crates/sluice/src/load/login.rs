//! An emulated login host. Like noded, it relays its users' calls over one connection to each daemon, and
//! its certificate vouches for who they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sluice_model::access::Role;
use sluice_model::accounting::HistoryQuery;
use sluice_model::command::SubmitRequest;
use sluice_model::ids::{Gid, JobId, RequestId};
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_model::view::{JobFilter, JobQuery};
use sluice_rpc::pb::controller_client::ControllerClient;
use sluice_rpc::{MAX_MESSAGE_BYTES, ToWire, client, pb, services, status};
use tokio::task::JoinSet;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::cluster::Cluster;
use super::workload::{self, Job, PROBER};
use super::{POLL_INTERVAL, Size, patiently};

/// How many users submit at once when the queue is filled.
const SUBMITTERS: u32 = 1000;
const HISTORY_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Login {
    controller: Channel,
    accounting: Channel,
}

fn from<T>(user: u32, message: T) -> Request<T> {
    let uid = workload::uid(user);
    let mut request = Request::new(message);
    request.metadata_mut().insert("sluice-uid", uid.0.into());
    request.metadata_mut().insert("sluice-gid", Gid(uid.0).0.into());
    request
}

pub fn plain(status: Status) -> anyhow::Error {
    anyhow!(client::causes(&status))
}

impl Login {
    /// Its connections are served by the current runtime.
    pub fn open(cluster: &Cluster, host: &str) -> Result<Self> {
        let credentials = cluster.credentials(Role::Login, &[host])?.pop().context("no key was issued")?;
        Ok(Self {
            controller: cluster.channel(&credentials, Role::Controller)?,
            accounting: cluster.channel(&credentials, Role::Accounting)?,
        })
    }

    fn controller(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.controller.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Repeats the request until the controller accepts or refuses it, as sbatch does.
    pub async fn try_submit(&self, job: &Job) -> Result<JobId, Status> {
        let (request, submission) = (RequestId(fastrand::u64(1..)), job.submission());
        let request = SubmitRequest { request, submission, components: Vec::new() };
        loop {
            match self.controller().submit(from::<pb::SubmitRequest>(job.user, request.to_wire())).await {
                Ok(submitted) => return Ok(JobId(submitted.into_inner().job)),
                Err(refusal) if status::rejection(&refusal).is_some() => return Err(refusal),
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub async fn submit(&self, job: &Job) -> Result<JobId> {
        let submit = async { self.try_submit(job).await.map_err(plain).context("a job was refused") };
        patiently("the answer to a submit", submit).await
    }

    /// One call for each job, from many users at once.
    pub async fn submit_many(
        &self,
        count: u32,
        job: impl Fn(u32) -> Job + Send + Sync + 'static,
    ) -> Result<()> {
        let (shared, mut submitters) = (Arc::new((AtomicU32::new(0), job, self.clone())), JoinSet::new());
        for _ in 0..SUBMITTERS.min(count) {
            let shared = shared.clone();
            submitters.spawn(async move {
                let (next, job, login) = &*shared;
                while let Some(number) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|next| *next < count)
                {
                    login.submit(&job(number)).await?;
                }
                anyhow::Ok(())
            });
        }
        while let Some(outcome) = submitters.join_next().await {
            outcome??;
        }
        Ok(())
    }

    /// The call that squeue makes, with `--me` or without. Returns how many jobs came.
    pub async fn squeue(&self, user: u32, only_own: bool) -> Result<usize, Status> {
        let filter = JobFilter {
            users: only_own.then(|| workload::uid(user)).into_iter().collect(),
            states: JobState::ALL.iter().copied().filter(|state| state.is_active()).collect(),
            ..JobFilter::default()
        };
        let query: pb::JobQuery = JobQuery { filter, ..JobQuery::default() }.to_wire();
        let (mut pages, mut jobs) = (self.controller().list_jobs(from(user, query)).await?.into_inner(), 0);
        while let Some(page) = pages.message().await? {
            jobs += page.jobs.len();
        }
        Ok(jobs)
    }

    pub async fn pending_jobs(&self) -> Result<u64> {
        let diagnostics = self.controller().show_diagnostics(from(PROBER, pb::Empty {})).await;
        Ok(diagnostics.map_err(plain)?.into_inner().pending_jobs)
    }

    pub async fn unfinished_jobs(&self) -> Result<u64> {
        let diagnostics = self.controller().show_diagnostics(from(PROBER, pb::Empty {})).await;
        let counts = diagnostics.map_err(plain)?.into_inner();
        Ok(counts.pending_jobs + counts.running_jobs)
    }

    /// Waits until the controller has introduced the cluster to dbd.
    pub async fn await_registry(&self) -> Result<()> {
        patiently("the controller to reach dbd", async {
            let rosters = self.controller().watch_nodes(from(PROBER, pb::Empty {})).await;
            let mut rosters = rosters.map_err(plain)?.into_inner();
            while !rosters.message().await.map_err(plain)?.context("the controller stopped")?.has_registry {}
            Ok(())
        })
        .await
    }

    /// How many jobs dbd has that match.
    pub async fn recorded(&self, filter: JobFilter) -> Result<usize> {
        let query: pb::HistoryQuery =
            HistoryQuery { filter, from: Some(Timestamp(0)), ..HistoryQuery::default() }.to_wire();
        let pages = services::accounting_client(self.accounting.clone()).history(from(PROBER, query)).await;
        let (mut pages, mut jobs) = (pages.map_err(plain)?.into_inner(), 0);
        while let Some(page) = pages.message().await.map_err(plain)? {
            jobs += page.entries.len();
        }
        Ok(jobs)
    }

    /// Waits until dbd has all that has happened. Records reach it in order, so a held job marks the end.
    pub async fn await_accounting(&self, size: Size) -> Result<()> {
        let jobs = vec![self.submit(&Job::held(size)).await?.into()];
        patiently("dbd to catch up", async {
            while self.recorded(JobFilter { jobs: jobs.clone(), ..JobFilter::default() }).await? == 0 {
                tokio::time::sleep(HISTORY_POLL_INTERVAL).await;
            }
            Ok(())
        })
        .await
    }
}
