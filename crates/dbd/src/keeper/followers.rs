//! The controllers that follow the registry: each is sent every new version, and says when it has stored it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounting::AttemptRecord;
use sluice_model::accounts::edit::{Entity, RegistryEdit, RegistryVerb, Transaction};
use sluice_model::accounts::{Charge, Cluster, Registry};
use sluice_model::ids::{AssociationId, JobId, QosId};
use sluice_rpc::pb::follower_order::Kind as Order;
use sluice_rpc::pb::follower_report::Kind as Report;
use sluice_rpc::{FromWire, ToWire, pb};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Status, Streaming};

use super::{Error, Keeper, tables, user_name};
use crate::registry::{self, ActiveJob, Applied, Context};
use crate::rows::UNBOUNDED_CLASS;

/// How long a controller that is connected has to answer.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// How long a controller is waited for after it has left, or dbd has started: enough for a restart of either.
const RETURN_WAIT: Duration = Duration::from_secs(3);
/// Removals that may wait for one controller's list of jobs. Any more wait their turn.
const QUESTIONS: usize = 16;

pub type Orders = mpsc::Sender<Result<pb::FollowerOrder, Status>>;
type Question = oneshot::Sender<pb::ActiveJobs>;

struct Follower {
    questions: mpsc::Sender<Question>,
    applied: u64,
    left: Option<Instant>,
}

pub struct Followers {
    started: Instant,
    by_cluster: watch::Sender<BTreeMap<String, Follower>>,
}

impl Followers {
    pub fn new() -> Self {
        Self { started: Instant::now(), by_cluster: watch::Sender::default() }
    }

    /// A stream that a newer one has replaced changes nothing.
    fn update(&self, cluster: &str, own: &mpsc::Sender<Question>, change: impl FnOnce(&mut Follower)) {
        self.by_cluster.send_modify(|all| {
            all.get_mut(cluster).filter(|follower| follower.questions.same_channel(own)).map(change);
        });
    }

    /// Returns the clusters whose controller has not applied it in time.
    pub async fn await_version(&self, registry: &Registry, version: u64) -> Vec<String> {
        let (mut news, asked) = (self.by_cluster.subscribe(), Instant::now());
        let registered = registry.clusters.iter().filter(|cluster| !cluster.control_host.is_empty());
        let mut behind: BTreeSet<_> = registered.map(|cluster| cluster.name.clone()).collect();
        behind.extend(
            news.borrow()
                .iter()
                .filter(|(_, follower)| follower.left.is_none())
                .map(|(name, _)| name.clone()),
        );
        loop {
            let deadline = {
                let all = news.borrow_and_update();
                behind.retain(|name| all.get(name).is_none_or(|follower| follower.applied < version));
                let left = |name| all.get(name).map_or(Some(self.started), |follower| follower.left);
                behind.iter().map(|name| left(name).map_or(asked + ANSWER_WAIT, |at| at + RETURN_WAIT)).max()
            };
            let Some(deadline) = deadline else { return Vec::new() };
            if timeout_at(deadline.min(asked + ANSWER_WAIT), news.changed()).await.is_err() {
                return behind.into_iter().collect();
            }
        }
    }

    async fn ask(&self, cluster: &str) -> Option<Vec<ActiveJob>> {
        let questions = self.by_cluster.borrow().get(cluster)?.questions.clone();
        let (question, answer) = oneshot::channel();
        let asking = async {
            questions.send(question).await.ok()?;
            answer.await.ok()
        };
        let jobs = timeout(ANSWER_WAIT, asking).await.ok()??.jobs.into_iter().map(|active| ActiveJob {
            job: JobId(active.job),
            charge: Charge { association: active.association.map(AssociationId), qos: active.qos.map(QosId) },
        });
        Some(jobs.collect())
    }
}

/// What a controller says of itself.
struct Introduction {
    cluster: Cluster,
    tres: Vec<String>,
}

impl Introduction {
    fn read(said: pb::Introduction) -> Result<(Self, Option<Registry>), Status> {
        let cluster = Cluster::from_wire(said.cluster.unwrap_or_default())?;
        Ok((Self { cluster, tres: said.tres }, said.copy.map(Registry::from_wire).transpose()?))
    }

    fn listed_in<'a>(&self, registry: &'a Registry) -> Option<&'a Cluster> {
        registry.clusters.iter().find(|cluster| cluster.name == self.cluster.name)
    }
}

impl Keeper {
    /// A new database is left alone for a moment, in case a controller brings a copy to restore it from.
    pub(super) async fn await_first_controller(&self) {
        let mut editions = self.current.subscribe();
        let is_used = editions.wait_for(|edition| edition.registry.version > 0);
        let _ = timeout_at(self.followers.started + RETURN_WAIT, is_used).await;
    }

    /// The jobs that could stand in the way of these edits. The history speaks for a controller that is away,
    /// unless its cluster is to be removed: the end of those jobs may never be heard of.
    pub(super) async fn active_jobs(&self, edits: &[RegistryEdit]) -> Result<Vec<ActiveJob>, Error> {
        let removals: Vec<_> = edits.iter().filter(|edit| edit.verb == RegistryVerb::Remove).collect();
        let jobs_matter = !removals.is_empty() || edits.iter().any(|edit| edit.terms.new_name.is_some());
        let (mut active, edition) = (Vec::new(), self.edition());
        for Cluster { name, .. } in edition.registry.clusters.iter().filter(|_| jobs_matter) {
            let removes = |edit: &&RegistryEdit| {
                edit.entity == Entity::Cluster
                    && edit.selection.clusters.iter().any(|it| it.eq_ignore_ascii_case(name))
            };
            match self.followers.ask(name).await {
                Some(jobs) => active.extend(jobs),
                None if removals.iter().any(removes) => {}
                None => active.extend(self.unended_jobs(name).await?),
            }
        }
        Ok(active)
    }

    async fn unended_jobs(&self, cluster: &str) -> Result<impl Iterator<Item = ActiveJob>, Error> {
        let sql = format!(
            "SELECT record FROM jobs WHERE id IN (
                 SELECT MAX(id) FROM jobs WHERE life_class = {UNBOUNDED_CLASS} AND ended_ms IS NULL AND cluster = $1
                 GROUP BY uid, account, qos, partition_name)"
        );
        let connection = &mut *self.store.read().await?;
        let records =
            tables::select::<AttemptRecord, pb::AttemptRecord>(connection, sql, vec![cluster.into()]).await?;
        Ok(records.into_iter().map(|record| ActiveJob {
            job: record.attempt.job,
            charge: Charge { association: record.association, qos: record.qos },
        }))
    }

    /// Registers a controller's cluster, after taking over its copy if this database is new or has fallen behind.
    async fn admit(&self, said: &Introduction, copy: Option<Registry>) -> Result<(), Error> {
        let (name, slurm_user) = (&said.cluster.name, self.slurm_user);
        let mut context = Context::default();
        context.caller.clearance.user = tokio::task::spawn_blocking(move || user_name(slurm_user)).await?;
        let _turn = self.turn.lock().await;
        let (transaction, old) = self.begin().await?;
        let is_foreign = copy.as_ref().is_some_and(|copy| copy.store != old.store);
        let newer = copy.filter(|copy| copy.version > old.version && (!is_foreign || old.version == 0));
        if is_foreign && newer.is_none() && said.listed_in(&old).is_none() {
            tracing::error!(
                "cluster {name} has accounts from another database, so it is not registered in this one"
            );
            return Ok(transaction.commit().await?);
        }
        let base = newer.as_ref().unwrap_or(&old);
        let mut applied: Applied = registry::registration(base, said.cluster.clone(), &said.tres, &context)?;
        if let Some(Registry { version, .. }) = newer {
            let info = format!("version {version} in place of {}", old.version);
            tracing::warn!("accounts and QOS are restored from the controller of cluster {name}: {info}");
            let (action, actor) = ("Restore Registry".into(), context.caller.clearance.user);
            let (target, clusters) = (format!("name='{name}'"), vec![name.clone()]);
            applied
                .log
                .insert(0, Transaction { action, actor, target, info, clusters, ..Transaction::default() });
        }
        self.commit(transaction, &old, applied, "ctld").await
    }

    /// Serves one controller until its stream ends.
    pub async fn follow(
        self: Arc<Self>,
        mut reports: Streaming<pb::FollowerReport>,
        orders: Orders,
    ) -> Result<(), Status> {
        let Some(Report::Introduction(first)) = reports.message().await?.and_then(|report| report.kind)
        else {
            return Err(Status::invalid_argument("a controller introduces itself first"));
        };
        let (said, copy) = Introduction::read(first)?;
        let (name, (own, questions)) = (said.cluster.name.clone(), mpsc::channel(QUESTIONS));
        self.admit(&said, copy).await?;
        let follower = Follower { questions: own.clone(), applied: 0, left: None };
        self.followers.by_cluster.send_modify(|all| _ = all.insert(name.clone(), follower));
        let ending = self.converse(said, reports, orders, (&own, questions)).await;
        self.followers.update(&name, &own, |follower| follower.left = Some(Instant::now()));
        ending
    }

    async fn converse(
        &self,
        mut said: Introduction,
        mut reports: Streaming<pb::FollowerReport>,
        orders: Orders,
        (own, mut questions): (&mpsc::Sender<Question>, mpsc::Receiver<Question>),
    ) -> Result<(), Status> {
        let (mut editions, mut asked) = (self.current.subscribe(), VecDeque::<Question>::new());
        editions.mark_changed();
        loop {
            let order = tokio::select! {
                _ = editions.changed() => {
                    // An administrator has added its cluster by hand.
                    if said.listed_in(&self.edition().registry).is_some_and(|it| it.control_host.is_empty()) {
                        self.admit(&said, None).await?;
                    }
                    let registry = editions.borrow_and_update().registry.clone();
                    Order::Registry(registry.as_ref().to_wire())
                }
                Some(question) = questions.recv(), if asked.len() < QUESTIONS => {
                    asked.push_back(question);
                    Order::ListActive(pb::Empty {})
                }
                report = reports.message() => {
                    match report?.and_then(|report| report.kind) {
                        None => return Ok(()),
                        Some(Report::Applied(version)) => {
                            self.followers.update(&said.cluster.name, own, |follower| follower.applied = version);
                        }
                        Some(Report::Active(jobs)) => _ = asked.pop_front().map(|question| question.send(jobs)),
                        Some(Report::Introduction(again)) => {
                            said = Introduction::read(again)?.0;
                            if said.listed_in(&self.edition().registry).is_some() {
                                self.admit(&said, None).await?;
                            }
                        }
                    }
                    continue;
                }
            };
            if orders.send(Ok(pb::FollowerOrder { kind: Some(order) })).await.is_err() {
                return Ok(());
            }
        }
    }
}
