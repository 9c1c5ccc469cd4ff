//! The machine's one owner: takes the messages that have arrived, commits what they changed, and only
//! then lets anything out. Messages that arrive during a commit make the next batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use prost::Message as _;
use sluice_config::Config;
use sluice_model::agent::Order;
use sluice_model::command::JobEnding;
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};

use crate::blobs::BlobCache;
use crate::counters::Counters;
use crate::handle::{Handle, Message, Reply};
use crate::links::Links;
use crate::machine::{Batch, Effect, ListenerId, Machine, News, Parting};
use crate::programs::Programs;
use crate::record::BlobId;
use crate::state::Snapshot;
use crate::storage::{OutboxMarks, Storage, Superseded};

/// Senders wait while this many messages are queued. It is also the largest batch.
const QUEUE: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The longest sleep, so that a change of the clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub struct Engine {
    machine: Machine,
    storage: Arc<Storage>,
    messages: mpsc::Receiver<Message>,
    replies: Vec<Reply>,
    links: Links,
    listeners: HashMap<ListenerId, mpsc::Sender<News>>,
    blobs: BlobCache,
    programs: Programs,
    awaiters: HashMap<JobId, Vec<oneshot::Sender<Result<JobEnding, Rejection>>>>,
    /// Jobs that began to be awaited in this batch, which may have finished already.
    newly_awaited: Vec<JobId>,
    outbox: OutboxMarks,
    last_failure: Option<Instant>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    roster: watch::Sender<()>,
    failure: watch::Sender<String>,
    ledger_written: watch::Sender<u64>,
    ledger_delivered: watch::Receiver<u64>,
    counters: Arc<Counters>,
}

impl Engine {
    pub async fn new(
        config: Arc<Config>,
        storage: Arc<Storage>,
        epoch: u64,
        ledger_delivered: watch::Receiver<u64>,
    ) -> Result<(Self, Handle)> {
        let records = storage.load().await?;
        anyhow::ensure!(records.header.epoch == epoch, Superseded);
        tracing::info!("{} jobs in {}", records.jobs.len(), storage.location());
        let outbox = OutboxMarks { written: records.header.ledger_sequence, deleted: 0 };
        let mut machine = Machine::new(config, records, now()).in_zone(jiff::tz::TimeZone::system());
        machine.note_configuration_read();
        let (sender, messages) = mpsc::channel(QUEUE);
        let (snapshots, roster) = (watch::Sender::new(Arc::new(machine.snapshot())), watch::Sender::new(()));
        let ledger_written = watch::Sender::new(outbox.written);
        let failure = watch::Sender::new("the controller is stopping".into());
        let handle = Handle {
            failure: failure.subscribe(),
            messages: sender,
            snapshots: snapshots.subscribe(),
            roster: roster.subscribe(),
            ledger_written: ledger_written.subscribe(),
            ledger_delivered: ledger_delivered.clone(),
            counters: Counters::new(machine.state()).into(),
        };
        let engine = Self {
            machine,
            storage,
            messages,
            replies: Vec::new(),
            links: Links::default(),
            listeners: HashMap::new(),
            blobs: BlobCache::default(),
            programs: Programs::new(handle.clone()),
            awaiters: HashMap::new(),
            newly_awaited: Vec::new(),
            outbox,
            last_failure: None,
            snapshots,
            roster,
            failure,
            ledger_written,
            ledger_delivered,
            counters: handle.counters.clone(),
        };
        Ok((engine, handle))
    }

    /// Runs until `stop` ends, between two batches, or another controller takes the store.
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut inbox, mut stop) = (Vec::with_capacity(QUEUE), std::pin::pin!(stop));
        loop {
            self.machine.advance(now());
            inbox.drain(..).for_each(|message| self.take(message));
            let began = Instant::now();
            let (batch, took) = (self.machine.finish_batch(), began.elapsed());
            match self.commit(&batch).await {
                Ok(()) => {
                    self.counters.batch(&batch, &self.snapshots.borrow().state, took);
                    self.let_out(batch).await;
                }
                Err(error) if error.is::<Superseded>() => return Err(error),
                Err(error) => tokio::select! {
                    recovered = self.recover(error) => recovered?,
                    () = &mut stop => return Ok(()),
                },
            }
            if self.messages.is_empty() && !self.machine.has_output() {
                self.plan_ahead();
            }
            let pause =
                self.machine.next_wakeup().map_or(LONGEST_SLEEP, |due| due.since(now()).min(LONGEST_SLEEP));
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                _ = self.messages.recv_many(&mut inbox, QUEUE) => {}
                () = tokio::task::yield_now(), if pause.is_zero() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    fn plan_ahead(&mut self) {
        let began = Instant::now();
        if let Some(snapshot) = self.machine.plan_ahead() {
            self.counters.plan(&snapshot, began.elapsed());
            self.snapshots.send_replace(snapshot.into());
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Call(call) => self.replies.push(call(&mut self.machine)),
            Message::Attach { link, registration, orders } => {
                self.links.attach(link, orders, || self.machine.register(&registration))
            }
            Message::Report(link, report) if self.links.is_current(&link) => {
                self.machine.report(&link.node, report)
            }
            Message::Detach(link) if self.links.is_current(&link) => self.drop_link(&link.node),
            Message::Report(..) | Message::Detach(_) => {}
            Message::Listen { listener, news, begin } => {
                self.listeners.insert(listener, news);
                begin(&mut self.machine);
            }
            Message::HangUp(listener, parting) => self.hang_up(listener, parting),
            Message::AwaitJob(job, answer) => {
                let awaiters = self.awaiters.entry(job).or_default();
                awaiters.retain(|awaiter| !awaiter.is_closed());
                awaiters.push(answer);
                self.newly_awaited.push(job);
            }
        }
    }

    fn hang_up(&mut self, listener: ListenerId, parting: Parting) {
        self.listeners.remove(&listener);
        self.machine.hang_up(listener, parting);
    }

    fn tell(&mut self, listener: ListenerId, news: News) {
        let is_last = news.is_last();
        let sent = self.listeners.get(&listener).map(|sender| sender.try_send(news));
        // If the queue is closed, its task is about to say how the command parted.
        if is_last || matches!(sent, Some(Err(TrySendError::Full(_)))) {
            self.hang_up(listener, Parting::CutOff);
        }
    }

    fn drop_link(&mut self, node: &str) {
        self.links.close(node);
        self.machine.disconnect(node);
    }

    async fn commit(&mut self, batch: &Batch) -> Result<()> {
        if batch.changes.is_empty() {
            return Ok(());
        }
        let delivered = *self.ledger_delivered.borrow();
        self.storage.commit(&batch.changes, &batch.snapshot.state, &mut self.outbox, delivered).await
    }

    /// Forgets all since the last commit, and starts again from the store. Requests are refused meanwhile.
    async fn recover(&mut self, mut error: anyhow::Error) -> Result<()> {
        self.failure.send_replace(error.root_cause().to_string());
        (self.replies, self.links, self.awaiters, self.listeners) = Default::default();
        let (config, epoch) = {
            let state = &self.snapshots.borrow().state;
            (state.config.clone(), state.header.epoch)
        };
        let records = loop {
            tracing::error!("cannot store changes in {}: {error:#}", self.storage.location());
            // The first failure in a while is retried at once, so that a lost connection refuses nobody.
            if self.last_failure.replace(Instant::now()).is_some_and(|last| last.elapsed() < 2 * RETRY_AFTER)
            {
                let refuse_all = async { while self.messages.recv().await.is_some() {} };
                let _ = tokio::time::timeout(RETRY_AFTER, refuse_all).await;
            }
            match self.storage.load().await {
                Ok(records) => break records,
                Err(next) => error = next,
            }
        };
        anyhow::ensure!(records.header.epoch == epoch, Superseded);
        self.outbox.written = records.header.ledger_sequence;
        self.machine = Machine::new(config, records, now()).in_zone(jiff::tz::TimeZone::system());
        Ok(())
    }

    async fn let_out(&mut self, Batch { snapshot, changes, effects }: Batch) {
        let snapshot = Arc::new(snapshot);
        let before = self.snapshots.send_replace(snapshot.clone());
        crate::journal::log_changes(&changes, &before.state, &snapshot.state);
        changes
            .blobs
            .into_iter()
            .for_each(|(id, bytes)| bytes.map_or((), |bytes| self.blobs.keep(id, bytes)));
        let written = self.outbox.written;
        self.ledger_written.send_if_modified(|known| std::mem::replace(known, written) != written);
        let mut finished = std::mem::take(&mut self.newly_awaited);
        for effect in effects {
            match effect {
                Effect::Order { node, order } => {
                    let is_welcome = matches!(order, Order::Welcome(_));
                    if is_welcome {
                        crate::journal::log_registration(&node, &snapshot.state);
                    }
                    self.send(&node, is_welcome, order.to_wire());
                }
                Effect::Launch { node, attempt, allocation, script, context } => {
                    let job = snapshot.state.jobs.get(&attempt.job).filter(|job| job.het.is_some());
                    let components =
                        job.and_then(|job| snapshot.state.running_jobs(job).ok()).unwrap_or_default();
                    self.launch(
                        &node,
                        attempt,
                        allocation.to_wire(),
                        components.components.to_wire(),
                        [script, context],
                    )
                    .await;
                }
                Effect::Disconnect(node) => self.links.close_if_welcomed(&node),
                Effect::RosterChanged => self.roster.send_replace(()),
                Effect::Finished(job) => finished.push(job),
                Effect::Tell(listener, news) => self.tell(listener, news),
                Effect::Mail(mail) => self.programs.mail(&snapshot.state.config, mail),
                Effect::ReservationHook(kind, name) => {
                    self.programs.run_reservation_hook(&snapshot.state.config, kind, name)
                }
                Effect::Power(order) => self.programs.switch_power(&snapshot.state.config, order),
                Effect::Hook(hook) => self.programs.run_hook(&snapshot.state.config, hook),
            }
        }
        self.replies.drain(..).for_each(|reply| reply());
        finished.into_iter().for_each(|job| self.answer_awaiters(job, &snapshot));
    }

    fn send(&mut self, node: &str, is_welcome: bool, order: pb::Order) {
        if !self.links.send(node, is_welcome, order) {
            self.drop_link(node);
        }
    }

    async fn launch(
        &mut self,
        node: &str,
        attempt: AttemptId,
        allocation: pb::Allocation,
        components: Vec<pb::RunningJob>,
        [script, context]: [BlobId; 2],
    ) {
        let fetch = async {
            anyhow::Ok(
                self.blobs
                    .get(script, &self.storage)
                    .await?
                    .zip(self.blobs.get(context, &self.storage).await?),
            )
        };
        match fetch.await.map(|found| {
            found.and_then(|(script, context)| Some((script, pb::ProcessContext::decode(context).ok()?)))
        }) {
            Ok(Some((script, context))) => {
                let launch = pb::BatchLaunch {
                    attempt: attempt.to_wire(),
                    allocation: Some(allocation),
                    script,
                    context: Some(context),
                    components,
                };
                self.send(node, false, pb::Order { kind: Some(pb::order::Kind::LaunchBatch(launch)) });
            }
            Ok(None) => self
                .machine
                .cannot_launch(attempt, "its script or environment is missing from the controller's store"),
            Err(error) => {
                // The node will register again, and be sent the job then.
                tracing::error!("cannot read the script of job {}: {error:#}", attempt.job);
                self.drop_link(node);
            }
        }
    }

    fn answer_awaiters(&mut self, job: JobId, snapshot: &Snapshot) {
        if !self.awaiters.contains_key(&job) {
            return;
        }
        let answer = match snapshot.state.ending_of(job) {
            Some(None) => return,
            Some(Some(ending)) => Ok(ending),
            None => Err(RejectionKind::InvalidJobId.into()),
        };
        self.awaiters
            .remove(&job)
            .into_iter()
            .flatten()
            .for_each(|awaiter| drop(awaiter.send(answer.clone())));
    }
}
