//! The `Accounting` service: who may call, and where each call goes.

mod failures;
mod pages;

use std::sync::Arc;

use prost::Message;
use sluice_model::access::{Action, Caller, Concerned, Private, Role};
use sluice_model::accounting::HistoryQuery;
use sluice_model::accounts::edit::{RegistryChange, TransactionQuery};
use sluice_model::dataset::{DatasetChange, Quota};
use sluice_model::identity::{AuditEntry, brief};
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

use self::failures::unavailable;
use self::pages::{sees_job, send_history, send_transactions};
use crate::catalogue::Catalogue;
use crate::keeper::{Keeper, TokenPolicy};
use crate::profiles::{self, MAX_PROFILE_BYTES, Profiles};
use crate::{audit, ingest, report};

pub struct Service {
    pub store: Arc<Store>,
    pub keeper: Arc<Keeper>,
    pub slurm_user: Uid,
    catalogue: Catalogue,
    tokens: TokenPolicy,
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl pb::accounting_server::Accounting for Service {
    type HistoryStream = ReceiverStream<Result<pb::HistoryPage, Status>>;
    type SumUsageStream = ReceiverStream<Result<pb::UsagePage, Status>>;
    type ReadProfilesStream = ReceiverStream<Result<pb::NodeProfile, Status>>;
    type TransactionsStream = ReceiverStream<Result<pb::TransactionPage, Status>>;
    type FollowRegistryStream = ReceiverStream<Result<pb::FollowerOrder, Status>>;
    type ListDatasetsStream = tokio_stream::Iter<std::vec::IntoIter<Result<pb::Dataset, Status>>>;
    type ReadManifestStream = ReceiverStream<Result<pb::ManifestPage, Status>>;

    async fn ping(&self, _: Request<pb::Empty>) -> Answer<pb::Empty> {
        Ok(sluice_rpc::wire::release::stamped(pb::Empty {}))
    }

    async fn deliver(&self, request: Request<pb::Delivery>) -> Answer<pb::Delivered> {
        check_peer(&request, Role::Controller)?;
        let highest_sequence =
            ingest::deliver(&self.store, request.into_inner()).await.map_err(unavailable)?;
        Ok(Response::new(pb::Delivered { highest_sequence }))
    }

    async fn sum_usage(&self, request: Request<pb::UsageQuery>) -> Answer<Self::SumUsageStream> {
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

    async fn history(&self, request: Request<pb::HistoryQuery>) -> Answer<Self::HistoryStream> {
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

    async fn deliver_profile(&self, request: Request<pb::ProfileDelivery>) -> Answer<pb::ProfileReceipt> {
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

    async fn read_profiles(&self, request: Request<pb::ProfileQuery>) -> Answer<Self::ReadProfilesStream> {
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

    async fn review_waste(&self, request: Request<pb::WasteQuery>) -> Answer<pb::WasteReview> {
        check_peer(&request, Role::Controller)?;
        let (query, now) =
            (WasteQuery::from_wire(request.into_inner())?, std::time::SystemTime::now().into());
        Ok(Response::new(report::waste::review(&self.store, query, now).await?.to_wire()))
    }

    async fn read_registry(&self, request: Request<pb::Empty>) -> Answer<pb::Registry> {
        Ok(Response::new(self.keeper.read(self.reader(&request)?).await?))
    }

    async fn change_registry(&self, request: Request<pb::RegistryChange>) -> Answer<pb::RegistryOutcome> {
        let (caller, change) =
            (sluice_rpc::caller(&request)?, RegistryChange::from_wire(request.into_inner())?);
        let (keeper, asked) = (self.keeper.clone(), change.edits.clone());
        let outcome = keeper.change(caller.clone(), change).await.map_err(Status::from);
        Ok(Response::new(
            self.noting_refusal(caller, "ChangeRegistry", || brief(&asked), outcome).await?.to_wire(),
        ))
    }

    async fn transactions(&self, request: Request<pb::TransactionQuery>) -> Answer<Self::TransactionsStream> {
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
    ) -> Answer<Self::FollowRegistryStream> {
        check_peer(&request, Role::Controller)?;
        let (keeper, (orders, receiver)) = (self.keeper.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(status) = keeper.follow(request.into_inner(), orders.clone()).await {
                let _ = orders.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn list_datasets(&self, request: Request<pb::DatasetQuery>) -> Answer<Self::ListDatasetsStream> {
        let found = self.catalogue.list(self.reader(&request)?, request.into_inner().name).await?;
        Ok(Response::new(tokio_stream::iter(Vec::from_iter(
            found.iter().map(|dataset| Ok(dataset.to_wire())),
        ))))
    }

    async fn add_dataset_version(
        &self,
        request: Request<Streaming<pb::VersionUpload>>,
    ) -> Answer<pb::AddedVersion> {
        Ok(Response::new(self.catalogue.add(self.reader(&request)?, request.into_inner()).await?.to_wire()))
    }

    async fn change_dataset(&self, request: Request<pb::DatasetChange>) -> Answer<pb::Empty> {
        let (caller, change) = (self.reader(&request)?, DatasetChange::from_wire(request.into_inner())?);
        let detail = brief(&change);
        self.catalogue.change(caller.clone(), change).await?;
        self.keeper.note(caller, "ChangeDataset", detail, None).await;
        Ok(Response::new(pb::Empty {}))
    }

    async fn read_manifest(&self, request: Request<pb::VersionId>) -> Answer<Self::ReadManifestStream> {
        let pages = self
            .catalogue
            .manifest(self.reader(&request)?, FromWire::from_wire(request.into_inner())?)
            .await?;
        Ok(Response::new(ReceiverStream::new(pages)))
    }

    async fn list_dataset_quotas(&self, request: Request<pb::Empty>) -> Answer<pb::DatasetQuotas> {
        Ok(Response::new(pb::DatasetQuotas {
            quotas: self.catalogue.quotas(self.reader(&request)?).await?.to_wire(),
        }))
    }

    async fn set_dataset_quota(&self, request: Request<pb::DatasetQuota>) -> Answer<pb::Empty> {
        let (caller, quota) = (self.reader(&request)?, Quota::from_wire(request.into_inner())?);
        let detail = brief(&(&quota.account, quota.limit_bytes));
        self.catalogue.set_quota(caller.clone(), quota).await?;
        self.keeper.note(caller, "SetDatasetQuota", detail, None).await;
        Ok(Response::new(pb::Empty {}))
    }

    async fn pin_datasets(&self, request: Request<pb::Pinning>) -> Answer<pb::Pinning> {
        check_peer(&request, Role::Controller)?;
        Ok(Response::new(self.catalogue.pin(FromWire::from_wire(request.into_inner())?).await?.to_wire()))
    }

    async fn list_clusters(&self, _: Request<pb::Empty>) -> Answer<pb::ClusterList> {
        Ok(Response::new(pb::ClusterList { clusters: self.keeper.clusters().to_wire() }))
    }

    async fn issue_token(&self, request: Request<pb::TokenRequest>) -> Answer<pb::IssuedToken> {
        let asked = FromWire::from_wire(request.get_ref().clone())?;
        Ok(Response::new(match check_peer(&request, Role::Web) {
            Ok(()) => self.keeper.begin_session(asked).await?,
            Err(_) => self.keeper.issue_token(self.reader(&request)?, asked, self.tokens).await?,
        }))
    }

    async fn verify_token(&self, request: Request<pb::ShownToken>) -> Answer<pb::TokenBearer> {
        check_peer(&request, Role::Web)?;
        Ok(Response::new(self.keeper.verify_token(request.into_inner()).await?.to_wire()))
    }

    async fn list_tokens(&self, request: Request<pb::TokenQuery>) -> Answer<pb::TokenList> {
        let (caller, query) = (self.reader(&request)?, FromWire::from_wire(request.into_inner())?);
        Ok(Response::new(pb::TokenList { tokens: self.keeper.tokens(caller, query, false).await?.to_wire() }))
    }

    async fn revoke_tokens(&self, request: Request<pb::TokenQuery>) -> Answer<pb::TokenList> {
        let query = FromWire::from_wire(request.get_ref().clone())?;
        let tokens = match check_peer(&request, Role::Web) {
            Ok(()) => self.keeper.end_session(query).await.map(|()| Vec::new())?,
            Err(_) => self.keeper.tokens(self.reader(&request)?, query, true).await?,
        };
        Ok(Response::new(pb::TokenList { tokens: tokens.to_wire() }))
    }

    async fn offboard(&self, request: Request<pb::Offboarding>) -> Answer<pb::Offboarded> {
        let (caller, keeper) = (self.reader(&request)?, self.keeper.clone());
        let (asker, user) = (caller.clone(), request.get_ref().user.clone());
        // On a task of its own, so that a caller who leaves cannot stop it between the commit and the showing.
        let done = tokio::spawn(async move { keeper.offboard(caller, request.into_inner()).await }).await;
        let outcome = done.map_err(crate::keeper::Error::from)?.map_err(Status::from);
        Ok(Response::new(self.noting_refusal(asker, "Offboard", || user, outcome).await?))
    }

    async fn record_audit(&self, request: Request<pb::AuditEntry>) -> Answer<pb::Empty> {
        check_peer(&request, Role::Web)?;
        let entry = AuditEntry {
            at: std::time::SystemTime::now().into(),
            ..FromWire::from_wire(request.into_inner())?
        };
        audit::record(&self.store, entry).await.map_err(unavailable)?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn read_audit(&self, request: Request<pb::AuditQuery>) -> Answer<pb::AuditPage> {
        let mut caller = self.reader(&request)?;
        self.keeper.clear(&mut caller).await?;
        caller.check(Action::Operate, self.slurm_user).map_err(rejected)?;
        let entries = audit::read(&self.store, FromWire::from_wire(request.into_inner())?).await;
        Ok(Response::new(pb::AuditPage { entries: entries.map_err(unavailable)?.to_wire() }))
    }
}

impl Service {
    pub fn new(store: Arc<Store>, keeper: Arc<Keeper>, slurm_user: Uid, tokens: TokenPolicy) -> Self {
        Self {
            tokens,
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

    /// With what was asked, and whatever the cause.
    async fn noting_refusal<T>(
        &self,
        caller: Caller,
        act: &str,
        asked: impl FnOnce() -> String,
        outcome: Result<T, Status>,
    ) -> Result<T, Status> {
        if let Some(refusal) = outcome.as_ref().err().and_then(sluice_rpc::status::rejection) {
            self.keeper.note(caller, act, asked(), Some(refusal)).await;
        }
        outcome
    }
}

fn check_peer<T>(request: &Request<T>, role: Role) -> Result<(), Status> {
    if sluice_rpc::peer(request)?.role != role {
        return Err(rejected(
            RejectionKind::AccessDenied.because(format!("only a {role} may make this call")),
        ));
    }
    Ok(())
}
