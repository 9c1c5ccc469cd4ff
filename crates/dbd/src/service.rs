//! The `Accounting` service: who may call, and what a failure tells them.

use std::sync::Arc;

use prost::Message;
use sluice_model::access::{Action, Role};
use sluice_model::accounting::HistoryQuery;
use sluice_model::ids::Uid;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::status::rejected;
use sluice_rpc::{FromWire, ToWire, pb};
use sluice_store::Store;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::history::{self, History};
use crate::ingest;

/// A page is sent once it holds this much.
const PAGE_BYTES: usize = 1 << 20;

pub struct Service {
    pub store: Arc<Store>,
    pub slurm_user: Uid,
}

type Pages = mpsc::Sender<Result<pb::HistoryPage, Status>>;

#[tonic::async_trait]
impl pb::accounting_server::Accounting for Service {
    type HistoryStream = ReceiverStream<Result<pb::HistoryPage, Status>>;
    type SumUsageStream = ReceiverStream<Result<pb::UsagePage, Status>>;
    type TransactionsStream = ReceiverStream<Result<pb::TransactionPage, Status>>;
    type FollowRegistryStream = ReceiverStream<Result<pb::FollowerOrder, Status>>;

    async fn read_registry(&self, _: Request<pb::Empty>) -> Result<Response<pb::Registry>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn change_registry(
        &self,
        _: Request<pb::RegistryChange>,
    ) -> Result<Response<pb::RegistryOutcome>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn transactions(
        &self,
        _: Request<pb::TransactionQuery>,
    ) -> Result<Response<Self::TransactionsStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn follow_registry(
        &self,
        _: Request<tonic::Streaming<pb::FollowerReport>>,
    ) -> Result<Response<Self::FollowRegistryStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn ping(&self, _: Request<pb::Empty>) -> Result<Response<pb::Empty>, Status> {
        Ok(Response::new(pb::Empty {}))
    }

    async fn deliver(&self, request: Request<pb::Delivery>) -> Result<Response<pb::Delivered>, Status> {
        if sluice_rpc::peer(&request)?.role != Role::Controller {
            return Err(rejected(RejectionKind::AccessDenied.because("only a controller may record jobs")));
        }
        let highest_sequence =
            ingest::deliver(&self.store, request.into_inner()).await.map_err(unavailable)?;
        Ok(Response::new(pb::Delivered { highest_sequence }))
    }

    async fn sum_usage(&self, _: Request<pb::UsageQuery>) -> Result<Response<Self::SumUsageStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn history(
        &self,
        request: Request<pb::HistoryQuery>,
    ) -> Result<Response<Self::HistoryStream>, Status> {
        sluice_rpc::caller(&request)?.check(Action::ReadPublic, self.slurm_user).map_err(rejected)?;
        let query = HistoryQuery::from_wire(request.into_inner())?;
        let (pages, receiver) = mpsc::channel(1);
        let store = Arc::clone(&self.store);
        tokio::spawn(async move {
            if let Err(error) = send_history(&store, query, &pages).await {
                let _ = pages.send(Err(error.into())).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}

/// Holds no connection while it waits for the reader, and stops once the reader has left.
async fn send_history(store: &Store, query: HistoryQuery, pages: &Pages) -> Result<(), history::Error> {
    let mut history = History::start(store, query).await?;
    while !pages.is_closed()
        && let Some(entries) = history.next_batch().await?
    {
        let (mut page, mut bytes) = (pb::HistoryPage::default(), 0);
        for entry in entries {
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
