//! The `Accounting` service: who may call, and what a failure tells them.

use std::sync::Arc;

use prost::Message;
use sluice_model::access::{Action, Caller, Concerned, Private, Role};
use sluice_model::accounting::{AttemptRecord, HistoryQuery};
use sluice_model::accounts::edit::{RegistryChange, TransactionQuery};
use sluice_model::ids::Uid;
use sluice_model::profile::{ProfileDelivery, ProfileQuery};
use sluice_model::rejection::RejectionKind;
use sluice_model::report::UsageQuery;
use sluice_model::waste::WasteQuery;
use sluice_rpc::status::rejected;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::Store;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::catalogue::Catalogue;
use crate::history::{self, History};
use crate::keeper::{self, Keeper, Sight};
use crate::profiles::{self, MAX_PROFILE_BYTES, Profiles};
use crate::{ingest, report};

/// A page is sent once it holds this much.
const PAGE_BYTES: usize = 1 << 20;

pub struct Service {
    pub store: Arc<Store>,
    pub keeper: Arc<Keeper>,
    pub slurm_user: Uid,
    catalogue: Catalogue,
}

type Pages = mpsc::Sender<Result<pb::HistoryPage, Status>>;

#[tonic::async_trait]
impl pb::accounting_server::Accounting for Service {
    type HistoryStream = ReceiverStream<Result<pb::HistoryPage, Status>>;
    type SumUsageStream = ReceiverStream<Result<pb::UsagePage, Status>>;
    type ReadProfilesStream = ReceiverStream<Result<pb::NodeProfile, Status>>;
    type TransactionsStream = ReceiverStream<Result<pb::TransactionPage, Status>>;
    type FollowRegistryStream = ReceiverStream<Result<pb::FollowerOrder, Status>>;
    type ListDatasetsStream = tokio_stream::Iter<std::vec::IntoIter<Result<pb::Dataset, Status>>>;
    type ReadManifestStream = ReceiverStream<Result<pb::ManifestPage, Status>>;

    async fn ping(&self, _: Request<pb::Empty>) -> Result<Response<pb::Empty>, Status> {
        Ok(sluice_rpc::wire::release::stamped(pb::Empty {}))
    }

    async fn deliver(&self, request: Request<pb::Delivery>) -> Result<Response<pb::Delivered>, Status> {
        check_controller(&request)?;
        let highest_sequence =
            ingest::deliver(&self.store, request.into_inner()).await.map_err(unavailable)?;
        Ok(Response::new(pb::Delivered { highest_sequence }))
    }

    async fn sum_usage(
        &self,
        request: Request<pb::UsageQuery>,
    ) -> Result<Response<Self::SumUsageStream>, Status> {
        let sight = self.keeper.sight(self.reader(&request)?).await?;
        let (store, query) = (self.store.clone(), UsageQuery::from_wire(request.into_inner())?);
        if query.with_waiting && !sight.sees(Private::Usage, Concerned::default()) {
            return Err(rejected(
                RejectionKind::AccessDenied.because("PrivateData hides the cluster's usage"),
            ));
        }
        let (pages, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            if let Err(error) =
                report::send(&store, query, |kind, record| sight.sees(kind, record), &pages).await
            {
                let _ = pages.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn history(
        &self,
        request: Request<pb::HistoryQuery>,
    ) -> Result<Response<Self::HistoryStream>, Status> {
        let sight = self.keeper.sight(self.reader(&request)?).await?;
        let query = HistoryQuery::from_wire(request.into_inner())?;
        let (pages, receiver) = mpsc::channel(1);
        let store = Arc::clone(&self.store);
        tokio::spawn(async move {
            if let Err(error) = send_history(&store, query, &sight, &pages).await {
                let _ = pages.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn deliver_profile(
        &self,
        request: Request<pb::ProfileDelivery>,
    ) -> Result<Response<pb::ProfileReceipt>, Status> {
        let peer = sluice_rpc::peer(&request)?;
        if request.get_ref().encoded_len() > MAX_PROFILE_BYTES {
            return Err(rejected(
                RejectionKind::TooLarge.because(format!("a profile may have {MAX_PROFILE_BYTES} bytes")),
            ));
        }
        let delivery = ProfileDelivery::from_wire(request.into_inner())?;
        if peer.role != Role::Compute || peer.host != delivery.profile.node {
            return Err(rejected(
                RejectionKind::AccessDenied.because("only a node may tell what was done on it"),
            ));
        }
        Ok(Response::new(pb::ProfileReceipt { is_stored: profiles::deliver(&self.store, delivery).await? }))
    }

    async fn read_profiles(
        &self,
        request: Request<pb::ProfileQuery>,
    ) -> Result<Response<Self::ReadProfilesStream>, Status> {
        let sight = self.keeper.sight(self.reader(&request)?).await?;
        let (store, query) = (self.store.clone(), ProfileQuery::from_wire(request.into_inner())?);
        let found = Profiles::open(&store, &query).await?.filter(|found| sees_job(&sight, &found.attempt));
        let mut found = found.ok_or_else(|| rejected(RejectionKind::InvalidJobId.into()))?;
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            while !sender.is_closed() {
                match found.next_batch(&store).await {
                    Ok(batch) if batch.is_empty() => return,
                    Ok(batch) => {
                        for profile in batch {
                            let _ = sender.send(Ok(profile)).await;
                        }
                    }
                    Err(error) => return drop(sender.send(Err(error.into())).await),
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn review_waste(
        &self,
        request: Request<pb::WasteQuery>,
    ) -> Result<Response<pb::WasteReview>, Status> {
        check_controller(&request)?;
        let (query, now) =
            (WasteQuery::from_wire(request.into_inner())?, std::time::SystemTime::now().into());
        Ok(Response::new(report::waste::review(&self.store, query, now).await?.to_wire()))
    }

    async fn read_registry(&self, request: Request<pb::Empty>) -> Result<Response<pb::Registry>, Status> {
        Ok(Response::new(self.keeper.read(self.reader(&request)?).await?))
    }

    async fn change_registry(
        &self,
        request: Request<pb::RegistryChange>,
    ) -> Result<Response<pb::RegistryOutcome>, Status> {
        let (caller, change) =
            (sluice_rpc::caller(&request)?, RegistryChange::from_wire(request.into_inner())?);
        Ok(Response::new(self.keeper.clone().change(caller, change).await?.to_wire()))
    }

    async fn transactions(
        &self,
        request: Request<pb::TransactionQuery>,
    ) -> Result<Response<Self::TransactionsStream>, Status> {
        let sight = self.keeper.sight(self.reader(&request)?).await?;
        let (keeper, query) = (self.keeper.clone(), TransactionQuery::from_wire(request.into_inner())?);
        let (pages, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            if let Err(error) = send_transactions(&keeper, &query, &sight, &pages).await {
                let _ = pages.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn follow_registry(
        &self,
        request: Request<Streaming<pb::FollowerReport>>,
    ) -> Result<Response<Self::FollowRegistryStream>, Status> {
        check_controller(&request)?;
        let (keeper, (orders, receiver)) = (self.keeper.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(status) = keeper.follow(request.into_inner(), orders.clone()).await {
                let _ = orders.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn list_datasets(
        &self,
        request: Request<pb::DatasetQuery>,
    ) -> Result<Response<Self::ListDatasetsStream>, Status> {
        let found = self.catalogue.list(self.reader(&request)?, request.into_inner().name).await?;
        Ok(Response::new(tokio_stream::iter(Vec::from_iter(
            found.iter().map(|dataset| Ok(dataset.to_wire())),
        ))))
    }

    async fn add_dataset_version(
        &self,
        request: Request<Streaming<pb::VersionUpload>>,
    ) -> Result<Response<pb::AddedVersion>, Status> {
        Ok(Response::new(self.catalogue.add(self.reader(&request)?, request.into_inner()).await?.to_wire()))
    }

    async fn change_dataset(
        &self,
        request: Request<pb::DatasetChange>,
    ) -> Result<Response<pb::Empty>, Status> {
        self.catalogue.change(self.reader(&request)?, FromWire::from_wire(request.into_inner())?).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn read_manifest(
        &self,
        request: Request<pb::VersionId>,
    ) -> Result<Response<Self::ReadManifestStream>, Status> {
        let pages = self
            .catalogue
            .manifest(self.reader(&request)?, FromWire::from_wire(request.into_inner())?)
            .await?;
        Ok(Response::new(ReceiverStream::new(pages)))
    }

    async fn list_dataset_quotas(
        &self,
        request: Request<pb::Empty>,
    ) -> Result<Response<pb::DatasetQuotas>, Status> {
        Ok(Response::new(pb::DatasetQuotas {
            quotas: self.catalogue.quotas(self.reader(&request)?).await?.to_wire(),
        }))
    }

    async fn set_dataset_quota(
        &self,
        request: Request<pb::DatasetQuota>,
    ) -> Result<Response<pb::Empty>, Status> {
        self.catalogue.set_quota(self.reader(&request)?, FromWire::from_wire(request.into_inner())?).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn pin_datasets(&self, request: Request<pb::Pinning>) -> Result<Response<pb::Pinning>, Status> {
        check_controller(&request)?;
        Ok(Response::new(self.catalogue.pin(FromWire::from_wire(request.into_inner())?).await?.to_wire()))
    }
}

impl Service {
    pub fn new(store: Arc<Store>, keeper: Arc<Keeper>, slurm_user: Uid) -> Self {
        Self {
            catalogue: Catalogue::new(store.clone(), keeper.clone(), slurm_user),
            store,
            keeper,
            slurm_user,
        }
    }

    fn reader<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let caller = sluice_rpc::caller(request)?;
        caller.check(Action::ReadPublic, self.slurm_user).map_err(rejected)?;
        Ok(caller)
    }
}

fn sees_job(sight: &Sight, attempt: &AttemptRecord) -> bool {
    let (uid, account) = (Some(attempt.owner.uid), attempt.spec.account.as_deref());
    sight.sees(Private::Jobs, Concerned { uid, account, user: None })
}

fn check_controller<T>(request: &Request<T>) -> Result<(), Status> {
    if sluice_rpc::peer(request)?.role != Role::Controller {
        return Err(rejected(RejectionKind::AccessDenied.because("only a controller may make this call")));
    }
    Ok(())
}

async fn send_transactions(
    keeper: &Keeper,
    query: &TransactionQuery,
    sight: &Sight,
    pages: &mpsc::Sender<Result<pb::TransactionPage, Status>>,
) -> Result<(), keeper::Error> {
    let mut after = 0;
    while !pages.is_closed()
        && let Some(lines) = keeper.transactions(query, sight, &mut after).await?
    {
        let mut lines = lines.iter().map(ToWire::<pb::Transaction>::to_wire).peekable();
        while lines.peek().is_some() {
            let (mut page, mut bytes) = (pb::TransactionPage::default(), 0);
            while let Some(line) = lines.next_if(|_| bytes < PAGE_BYTES) {
                bytes += line.encoded_len();
                page.transactions.push(line);
            }
            let _ = pages.send(Ok(page)).await;
        }
    }
    Ok(())
}

/// Holds no connection while it waits for the reader, and stops once the reader has left.
async fn send_history(
    store: &Store,
    query: HistoryQuery,
    sight: &Sight,
    pages: &Pages,
) -> Result<(), history::Error> {
    let mut history = History::start(store, query).await?;
    while !pages.is_closed()
        && let Some(entries) = history.next_batch().await?
    {
        let (mut page, mut bytes) = (pb::HistoryPage::default(), 0);
        for entry in entries.into_iter().filter(|entry| sees_job(sight, &entry.attempt)) {
            if bytes >= PAGE_BYTES {
                bytes = 0;
                let _ = pages.send(Ok(std::mem::take(&mut page))).await;
            }
            let entry: pb::HistoryEntry = entry.to_wire();
            bytes += entry.encoded_len();
            page.entries.push(entry);
        }
        // An empty page tells the reader that a long search goes on.
        let _ = pages.send(Ok(page)).await;
    }
    Ok(())
}

/// Callers try again after this status. The cause is for the admin, so it goes to the log.
fn unavailable(error: sluice_store::Error) -> Status {
    tracing::error!("{error}");
    Status::unavailable("its database failed; see its log")
}

impl From<history::Error> for Status {
    fn from(error: history::Error) -> Self {
        match error {
            history::Error::Store(error) => unavailable(error),
            history::Error::TooLarge { .. } => {
                rejected(RejectionKind::InvalidRequest.because(error.to_string()))
            }
            history::Error::Damaged { .. } => Status::data_loss(error.to_string()),
        }
    }
}

impl From<keeper::Error> for Status {
    fn from(error: keeper::Error) -> Self {
        match error {
            keeper::Error::Refused(rejection) => rejected(rejection),
            keeper::Error::Store(error) => unavailable(error),
            keeper::Error::Task(error) => Status::internal(error.to_string()),
        }
    }
}
