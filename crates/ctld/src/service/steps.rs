//! The service for srun, salloc and the commands that reach a step's nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sluice_model::ids::{JobId, JobRef};
use sluice_model::interactive::Release;
use sluice_model::step::{StepNews, StepRequest, Ticket};
use sluice_model::view::JobQuery;
use sluice_rpc::link::Notary;
use sluice_rpc::pb::steps_server::Steps;
use sluice_rpc::status::rejected;
use sluice_rpc::{Line, ToWire, pb};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::clients::{ClientService, check_filter};
use super::{Answer, Stream, answer, done, paged};
use crate::engine::now;
use crate::handle::Message;
use crate::machine::{ListenerId, Machine, News, Parting};
use crate::state::Voucher;

/// A command that falls this much news behind is cut off, and told how things stand when it calls again.
const MAX_QUEUED_NEWS: usize = 65_536;

pub struct StepService {
    clients: Arc<ClientService>,
    notary: Arc<Notary>,
    listeners: AtomicU64,
}

fn sign(notary: &Notary, voucher: Voucher) -> Result<Ticket, Status> {
    notary.ticket(&voucher.permit, voucher.jobs).map_err(|error| Status::internal(error.to_string()))
}

/// The status for news that is not of a stream's own kind.
fn ending(news: News) -> Status {
    match news {
        News::Refused(rejection) => rejected(rejection),
        _ => Status::aborted("another command has taken this one's place"),
    }
}

impl StepService {
    pub fn new(clients: Arc<ClientService>, notary: Notary) -> Self {
        Self { clients, notary: notary.into(), listeners: AtomicU64::new(0) }
    }

    /// Passes on what the machine tells a new listener, and tells the machine if the command goes first.
    fn follow(
        &self,
        line: Option<Line>,
        begin: impl FnOnce(&mut Machine, ListenerId) + Send + 'static,
    ) -> ReceiverStream<Result<News, Status>> {
        let listener = ListenerId(self.listeners.fetch_add(1, Ordering::Relaxed));
        let messages = self.clients.handle.messages.clone();
        let (news, mut inbox) = mpsc::channel(MAX_QUEUED_NEWS);
        let (outbox, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            let begin = Box::new(move |machine: &mut Machine| begin(machine, listener));
            let _ = messages.send(Message::Listen { listener, news, begin }).await;
            loop {
                let next = tokio::select! {
                    next = inbox.recv() => next,
                    () = outbox.closed() => break,
                };
                let is_last = next.as_ref().is_none_or(News::is_last);
                let next = next.ok_or_else(|| Status::unavailable("the controller is reloading its state"));
                let _ = outbox.send(next).await;
                if is_last {
                    return;
                }
            }
            let has_died = match line {
                Some(line) => line.has_lost_its_command().await,
                None => false,
            };
            let parting = if has_died { Parting::Died } else { Parting::CutOff };
            let _ = messages.send(Message::HangUp(listener, parting)).await;
        });
        ReceiverStream::new(stream)
    }
}

#[tonic::async_trait]
impl Steps for StepService {
    type AttendStream = Stream<pb::JobNews>;
    type RunStepStream = Stream<pb::StepNews>;
    type ListStepsStream = Stream<pb::StepPage>;

    async fn show_launch_settings(&self, request: Request<pb::Empty>) -> Answer<pb::LaunchSettings> {
        sluice_rpc::caller(&request)?;
        Ok(Response::new(self.clients.handle.snapshot().state.config.steps.launch.to_wire()))
    }

    async fn attend(&self, request: Request<pb::JobNumber>) -> Answer<Self::AttendStream> {
        let (caller, job) = (self.clients.caller(&request).await?, JobId(request.get_ref().id));
        let news =
            self.follow(Line::of(&request), move |machine, listener| machine.attend(listener, &caller, job));
        Ok(Response::new(Box::pin(news.map(|news| match news? {
            News::Job(news) => Ok(news.to_wire()),
            other => Err(ending(other)),
        }))))
    }

    async fn release_job(&self, request: Request<pb::Release>) -> Answer<pb::Empty> {
        let (caller, release): (_, Release) = self.clients.open(request).await?;
        done(
            self.clients
                .call_twice(move |machine| machine.release_allocation(&caller, release))
                .await
                .flatten(),
        )
    }

    async fn show_allocation(&self, request: Request<pb::JobRef>) -> Answer<pb::RunningJobs> {
        let (caller, reference): (_, JobRef) = self.clients.open(request).await?;
        let state = &self.clients.handle.snapshot().state;
        let job = state.job_named(&reference);
        answer(job.and_then(|job| state.check_shown(&caller, job).and_then(|()| state.running_jobs(job))))
    }

    async fn run_step(&self, request: Request<pb::StepRequest>) -> Answer<Self::RunStepStream> {
        let (line, notary) = (Line::of(&request), self.notary.clone());
        let (caller, request): (_, StepRequest) = self.clients.open(request).await?;
        let news = self.follow(line, move |machine, listener| machine.run_step(listener, &caller, request));
        Ok(Response::new(Box::pin(news.map(move |news| match news? {
            News::Step(news) => Ok(news.to_wire()),
            News::Created(voucher) => Ok(StepNews::Created(sign(&notary, *voucher)?.into()).to_wire()),
            other => Err(ending(other)),
        }))))
    }

    async fn request_access(&self, request: Request<pb::AccessRequest>) -> Answer<pb::Ticket> {
        let (caller, request) = self.clients.open(request).await?;
        let voucher =
            self.clients.handle.snapshot().state.access(&caller, request, now()).map_err(rejected)?;
        Ok(Response::new(sign(&self.notary, voucher)?.to_wire()))
    }

    async fn list_steps(&self, request: Request<pb::JobQuery>) -> Answer<Self::ListStepsStream> {
        let (caller, query): (_, JobQuery) = self.clients.open(request).await?;
        check_filter(&query.filter)?;
        let snapshot = self.clients.handle.snapshot();
        let places = self.clients.page_turns.of(caller.uid);
        let sight = self.clients.sight(caller, &query, &snapshot).await;
        Ok(paged(places, snapshot.step_pages(query.filter, sight, now())))
    }
}
