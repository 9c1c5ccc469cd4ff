//! The service that the commands call.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::access::{Action, Caller, Concerned, Private};
use sluice_model::command::{JobCommand, NodeChanges, PartitionEdit, SubmitRequest};
use sluice_model::gpu::GpuChange;
use sluice_model::ids::{JobId, JobRef};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::view::{ConfigView, JobFilter, JobQuery, JobSearch};
use sluice_rpc::ToWire;
use sluice_rpc::pb;
use sluice_rpc::pb::accounting_client::AccountingClient;
use sluice_rpc::pb::controller_server::Controller;
use sluice_rpc::status::rejected;
use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::turns::Turns;
use super::{Answer, Stream, answer, done, paged};
use crate::directory::Directory;
use crate::engine::now;
use crate::handle::{Handle, Message};
use crate::machine::Machine;
use crate::state::{Listing, State};
use crate::station::Station;
use crate::storage::Storage;

/// The most entries in any list of a filter but its nodes.
const MAX_FILTER_ENTRIES: usize = 100_000;
/// How long `sbatch --wait` also waits for dbd, so that the sacct after it finds the job ended.
const ACCOUNTING_WAIT: Duration = Duration::from_secs(1);

pub(super) fn check_filter(filter: &JobFilter) -> Result<(), Status> {
    let texts = [
        &filter.partitions,
        &filter.names,
        &filter.accounts,
        &filter.qos,
        &filter.wckeys,
        &filter.reservations,
    ]
    .map(Vec::len);
    if filter.jobs.len() > MAX_FILTER_ENTRIES
        || [filter.users.len(), filter.except_users.len(), filter.states.len()]
            .iter()
            .chain(&texts)
            .any(|length| *length > MAX_FILTER_ENTRIES / 100)
    {
        let why = format!(
            "a filter may list {MAX_FILTER_ENTRIES} jobs, and {} of anything else",
            MAX_FILTER_ENTRIES / 100
        );
        return Err(rejected(RejectionKind::TooLarge.because(why)));
    }
    Ok(())
}

pub struct ClientService {
    pub handle: Handle,
    pub storage: Arc<Storage>,
    pub station: Arc<Station>,
    pub directory: Directory,
    pub rules: crate::rules::Rules,
    pub dbd: AccountingClient<Channel>,
    /// For calls to the machine, of which a batch takes 1,024, and for the pages of listings.
    pub call_turns: Turns<128>,
    /// By uid, for the audit log.
    pub denials: sluice_rpc::tally::Tally,
    pub page_turns: Turns<1>,
    pub why_turns: super::why::Turns,
}

impl ClientService {
    /// For a request with a receipt. A commit that seemed to fail may have succeeded; asking again tells.
    pub(super) async fn call_twice<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Machine) -> T + Clone + Send + 'static,
    ) -> Result<T, Rejection> {
        match self.handle.call(work.clone()).await {
            Err(_) => self.handle.call(work).await,
            result => result,
        }
    }
}

#[tonic::async_trait]
impl Controller for ClientService {
    type ListJobsStream = Stream<pb::JobPage>;
    type ListPrioritiesStream = Stream<pb::PriorityPage>;
    type ListSharesStream = Stream<pb::SharePage>;
    type ListGpusStream = Stream<pb::GpuPage>;
    type WatchNodesStream = Stream<pb::Roster>;

    async fn ping(&self, request: Request<pb::Empty>) -> Answer<pb::Pong> {
        sluice_rpc::caller(&request)?;
        let config = &self.handle.snapshot().state.config;
        Ok(sluice_rpc::wire::release::stamped(pb::Pong {
            cluster: config.cluster_name.clone(),
            host: self.station.own.host.clone(),
        }))
    }

    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Answer<pb::Submitted> {
        let (caller, request): (_, SubmitRequest) = self.open(request).await?;
        let _turn = self.call_turns.of(caller.uid).take().await;
        answer(self.submit_as(caller, request).await)
    }

    async fn test_submit(&self, request: Request<pb::Submission>) -> Answer<pb::Forecast> {
        let (caller, submission) = self.open(request).await?;
        let _turn = self.call_turns.of(caller.uid).take().await;
        answer(self.test_submit_as(caller, submission).await)
    }

    async fn search_jobs(&self, request: Request<pb::JobSearch>) -> Answer<pb::JobMatches> {
        let (caller, search): (_, JobSearch) = self.open(request).await?;
        check_filter(&search.filter)?;
        let (snapshot, _turn) = (self.handle.snapshot(), self.page_turns.of(caller.uid).take().await);
        let sight = self
            .sight(caller, &JobQuery { filter: search.filter.clone(), ..JobQuery::default() }, &snapshot)
            .await;
        let found = tokio::task::spawn_blocking(move || snapshot.search(search, &sight, now())).await;
        answer(Ok(found.map_err(|error| Status::internal(error.to_string()))?))
    }

    async fn show_trend(&self, request: Request<pb::Empty>) -> Answer<pb::Trend> {
        let _turn = self.page_turns.of(sluice_rpc::caller(&request)?.uid).take().await;
        Ok(Response::new(pb::Trend { pulses: self.handle.trend().await.to_wire() }))
    }

    async fn list_jobs(&self, request: Request<pb::JobQuery>) -> Answer<Self::ListJobsStream> {
        let (caller, query): (_, JobQuery) = self.open(request).await?;
        check_filter(&query.filter)?;
        let snapshot = self.handle.snapshot();
        let (places, sight) = (self.page_turns.of(caller.uid), self.sight(caller, &query, &snapshot).await);
        Ok(paged(places, Listing::new(snapshot, query, sight, now()).map_err(rejected)?))
    }

    async fn list_priorities(&self, request: Request<pb::JobQuery>) -> Answer<Self::ListPrioritiesStream> {
        let (caller, query): (_, JobQuery) = self.open(request).await?;
        check_filter(&query.filter)?;
        let snapshot = self.handle.snapshot();
        let (places, sight) = (self.page_turns.of(caller.uid), self.sight(caller, &query, &snapshot).await);
        Ok(paged(places, snapshot.priority_pages(query.filter, sight, now())))
    }

    async fn list_shares(&self, request: Request<pb::ShareQuery>) -> Answer<Self::ListSharesStream> {
        let (caller, query) = self.open(request).await?;
        Ok(paged(
            self.page_turns.of(caller.uid),
            self.handle.snapshot().share_pages(&caller, &query, now()).into_iter(),
        ))
    }

    async fn await_job(&self, request: Request<pb::JobNumber>) -> Answer<pb::JobEnding> {
        let (caller, id) = (self.caller(&request).await?, JobId(request.get_ref().id));
        let is_shown =
            |state: &State| state.first_record(id).map_or(Ok(()), |job| state.check_shown(&caller, job));
        is_shown(&self.handle.snapshot().state).map_err(rejected)?;
        let (sender, ended) = oneshot::channel();
        let _ = self.handle.messages.send(Message::AwaitJob(id, sender)).await;
        let ending = ended.await.map_err(|_| Status::unavailable("the controller is reloading its state"))?;
        let (written, mut delivered) =
            (*self.handle.ledger_written.borrow(), self.handle.ledger_delivered.clone());
        let _ = tokio::time::timeout(ACCOUNTING_WAIT, delivered.wait_for(|delivered| *delivered >= written))
            .await;
        answer(ending)
    }

    async fn command_jobs(&self, request: Request<pb::JobCommand>) -> Answer<pb::JobOutcomes> {
        let (caller, command): (_, JobCommand) = self.open(request).await?;
        check_filter(&command.filter)?;
        let _turn = self.call_turns.of(caller.uid).take().await;
        answer(self.command_as(caller, command).await)
    }

    async fn explain_job(&self, request: Request<pb::JobRef>) -> Answer<pb::Explanation> {
        let (caller, job) = self.open(request).await?;
        answer(self.explain(caller, job).await)
    }

    async fn get_script(&self, request: Request<pb::JobRef>) -> Answer<pb::Script> {
        let (caller, reference): (_, JobRef) = self.open(request).await?;
        let snapshot = self.handle.snapshot();
        let state = &snapshot.state;
        let job = state.resolve(&reference).first().map(|selected| &state.jobs[&selected.id]);
        let job = job.ok_or_else(|| rejected(RejectionKind::InvalidJobId.into()))?;
        state.check_control(&caller, job).map_err(rejected)?;
        if !job.is_batch() {
            return Err(rejected(RejectionKind::NoScript.into()));
        }
        let text =
            self.storage.blob(job.script).await.map_err(|error| Status::unavailable(format!("{error:#}")))?;
        Ok(Response::new(pb::Script {
            text: text.ok_or_else(|| rejected(RejectionKind::InvalidJobId.into()))?,
        }))
    }

    async fn show_cluster(&self, request: Request<pb::Empty>) -> Answer<pb::ClusterView> {
        let (caller, snapshot) = (self.caller(&request).await?, self.handle.snapshot());
        let view = snapshot.cluster_view(self.closed_to(&caller, &snapshot).await.as_deref());
        answer(Ok(snapshot.state.withhold_from(&caller, view)))
    }

    async fn show_topology(&self, request: Request<pb::Empty>) -> Answer<pb::Topology> {
        sluice_rpc::caller(&request)?;
        answer(Ok(self.handle.snapshot().state.config.topology.clone()))
    }

    async fn locate_dataset(&self, request: Request<pb::VersionId>) -> Answer<pb::WhereaboutsList> {
        let (caller, snapshot) = (self.caller(&request).await?, self.handle.snapshot());
        let mut versions = super::datasets::whereabouts(&snapshot.state, request.get_ref().dataset);
        versions.retain(|_| snapshot.state.shows(&caller, Private::Nodes, Concerned::default()));
        Ok(Response::new(pb::WhereaboutsList { versions: versions.to_wire() }))
    }

    async fn show_licenses(&self, request: Request<pb::Empty>) -> Answer<pb::LicensesView> {
        sluice_rpc::caller(&request)?;
        answer(Ok(self.handle.snapshot().licenses_view(now())))
    }

    async fn show_limits(&self, request: Request<pb::Empty>) -> Answer<pb::LimitsView> {
        let (caller, snapshot) = (self.caller(&request).await?, self.handle.snapshot());
        answer(Ok(snapshot.limits_view(&caller, now())))
    }

    async fn show_config(&self, request: Request<pb::Empty>) -> Answer<pb::ConfigView> {
        sluice_rpc::caller(&request)?;
        let snapshot = self.handle.snapshot();
        let state = &snapshot.state;
        let next_job_id = state.header.next_job.max(state.config.jobs.first_id);
        answer(Ok(ConfigView {
            settings: snapshot.settings(),
            loaded: state.configured_at,
            booted: self.station.booted,
            next_job_id,
        }))
    }

    async fn watch_nodes(&self, request: Request<pb::Empty>) -> Answer<Self::WatchNodesStream> {
        let (caller, handle) = (self.caller(&request).await?, self.handle.clone());
        if !handle.snapshot().state.shows(&caller, Private::Nodes, Concerned::default()) {
            return Err(rejected(RejectionKind::AccessDenied.because("PrivateData hides the nodes")));
        }
        let rosters = WatchStream::new(handle.roster.clone()).map(move |()| {
            let nodes = &handle.snapshot().state.nodes;
            let names = |connected_only: bool| {
                nodes
                    .iter()
                    .filter(|node| node.is_connected || !connected_only)
                    .filter(|node| node.record.power.is_on())
                    .map(|node| node.spec.name.clone())
                    .collect()
            };
            let has_registry = handle.snapshot().state.accounts.registry.version > 0;
            Ok(pb::Roster { configured: names(false), connected: names(true), has_registry })
        });
        Ok(Response::new(Box::pin(rosters)))
    }

    async fn update_nodes(&self, request: Request<pb::NodeChanges>) -> Answer<pb::Empty> {
        let change = |machine: &mut Machine, caller: &Caller, changes: NodeChanges| {
            machine.update_nodes(caller, &changes)
        };
        done(self.administer(self.open(request).await?, "UpdateNodes", change).await)
    }

    async fn list_gpus(&self, request: Request<pb::GpuQuery>) -> Answer<Self::ListGpusStream> {
        let (caller, query) = self.open(request).await?;
        let places = self.page_turns.of(caller.uid);
        Ok(paged(places, self.handle.snapshot().gpu_pages(caller, &query, now()).map_err(rejected)?))
    }

    async fn update_gpus(&self, request: Request<pb::GpuChange>) -> Answer<pb::Empty> {
        let change =
            |machine: &mut Machine, caller: &Caller, change: GpuChange| machine.update_gpus(caller, &change);
        done(self.administer(self.open(request).await?, "UpdateGpus", change).await)
    }

    async fn edit_partition(&self, request: Request<pb::PartitionEdit>) -> Answer<pb::Empty> {
        let (caller, edit): (_, PartitionEdit) = self.open(request).await?;
        let witness = caller.witness.clone();
        self.administer((caller, edit), "EditPartition", Machine::edit_partition).await.map_err(rejected)?;
        done(self.review_groups(witness).await)
    }

    async fn list_reservations(&self, request: Request<pb::Empty>) -> Answer<pb::ReservationList> {
        answer(Ok(self.reservations_for(self.caller(&request).await?).await))
    }

    async fn edit_reservation(&self, request: Request<pb::ReservationEdit>) -> Answer<pb::ReservationRef> {
        let (caller, edit) = self.open(request).await?;
        let entry = self.audit_entry(&caller, "EditReservation", Some(&edit)).await;
        answer(self.note(entry, self.edit_reservation_as(caller, edit).await).await)
    }

    async fn reconfigure(&self, request: Request<pb::Empty>) -> Answer<pb::Reconfigured> {
        let caller = self.caller(&request).await?;
        let entry = self.audit_entry(&caller, "Reconfigure", None).await;
        answer(self.note(entry, self.reconfigure_as(caller).await).await)
    }

    async fn show_diagnostics(&self, request: Request<pb::Empty>) -> Answer<pb::Diagnostics> {
        sluice_rpc::caller(&request)?;
        answer(Ok(self.handle.diagnostics()))
    }

    async fn reset_diagnostics(&self, request: Request<pb::Empty>) -> Answer<pb::Empty> {
        let (caller, slurm_user) =
            (self.caller(&request).await?, self.handle.snapshot().state.config.slurm_user);
        let reset = caller.check(Action::Operate, slurm_user).map(|()| self.handle.counters.reset());
        done(self.note(self.audit_entry(&caller, "ResetDiagnostics", None).await, reset).await)
    }

    async fn shutdown(&self, request: Request<pb::ShutdownRequest>) -> Answer<pb::Empty> {
        let stop = |machine: &mut Machine, caller: &Caller, asked: pb::ShutdownRequest| {
            machine.shut_down(caller, asked.agents)
        };
        self.administer((self.caller(&request).await?, request.into_inner()), "Shutdown", stop)
            .await
            .map_err(rejected)?;
        self.stop_controllers().await;
        done(Ok(()))
    }

    async fn takeover(&self, request: Request<pb::TakeoverRequest>) -> Answer<pb::Empty> {
        let (caller, slurm_user) =
            (self.caller(&request).await?, self.handle.snapshot().state.config.slurm_user);
        // Beforehand, since afterwards this controller can commit nothing.
        let entry = self.audit_entry(&caller, "Takeover", Some(request.get_ref())).await;
        self.note(entry, caller.check(Action::Administer, slurm_user)).await.map_err(rejected)?;
        done(self.hand_over(&caller, request.get_ref().index).await)
    }
}
