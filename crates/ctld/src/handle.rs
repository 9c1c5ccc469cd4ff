//! How the services reach the engine: messages go in, snapshots come out.

use std::sync::Arc;

use sluice_model::agent::{Registration, Report};
use sluice_model::command::JobEnding;
use sluice_model::ids::JobId;
use sluice_model::rejection::{Rejection, RejectionKind};
use tokio::sync::{mpsc, oneshot, watch};

use crate::counters::Counters;
use crate::links::{LinkId, Orders};
use crate::machine::{ListenerId, Machine, News, Parting};
use crate::state::Snapshot;

/// Runs once the batch is durable. If the batch cannot be stored, it is dropped.
pub type Reply = Box<dyn FnOnce() + Send>;

pub enum Message {
    Call(Box<dyn FnOnce(&mut Machine) -> Reply + Send>),
    Attach {
        link: LinkId,
        registration: Box<Registration>,
        orders: Orders,
    },
    Report(LinkId, Report),
    Detach(LinkId),
    /// `begin` tells the machine of the listener. When `news` is dropped, the command should call again.
    Listen {
        listener: ListenerId,
        news: mpsc::Sender<News>,
        begin: Box<dyn FnOnce(&mut Machine) + Send>,
    },
    HangUp(ListenerId, Parting),
    AwaitJob(JobId, oneshot::Sender<Result<JobEnding, Rejection>>),
}

#[derive(Clone)]
pub struct Handle {
    pub messages: mpsc::Sender<Message>,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub roster: watch::Receiver<()>,
    /// Why the last commit that failed did.
    pub failure: watch::Receiver<String>,
    /// The sequence numbers of the last entry in the outbox, and of the last that dbd has.
    pub ledger_written: watch::Receiver<u64>,
    pub ledger_delivered: watch::Receiver<u64>,
    pub counters: Arc<Counters>,
}

impl Handle {
    /// The state as of the last commit, which includes every change that has been answered.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Runs a function on the machine, and returns its result once all that it changed is durable.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Machine) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let (answer, answered) = oneshot::channel();
        let call = move |machine: &mut Machine| -> Reply {
            let result = work(machine);
            Box::new(move || drop(answer.send(result)))
        };
        let _ = self.messages.send(Message::Call(Box::new(call))).await;
        answered.await.map_err(|_| RejectionKind::StorageFailed.because(self.failure.borrow().clone()))
    }
}
