//! The service that node agents attach to.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sluice_model::access::Role;
use sluice_model::agent::Report;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::pb::agents_server::Agents;
use sluice_rpc::wire::release;
use sluice_rpc::{pb, status};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Stream;
use crate::handle::{Handle, Message};
use crate::links::{LinkId, MAX_QUEUED_ORDERS};

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct AgentService {
    handle: Handle,
    links: AtomicU64,
}

impl AgentService {
    pub fn new(handle: Handle) -> Self {
        Self { handle, links: AtomicU64::new(0) }
    }
}

/// Skips the kinds of report that only a newer agent knows: it would repeat them on every new stream.
async fn next_report(reports: &mut Streaming<pb::Report>) -> Result<Report, Status> {
    loop {
        let report = reports.message().await?.ok_or_else(|| Status::cancelled("the stream ended"))?;
        if report.kind.is_some() {
            return Ok(release::read_report(report)?);
        }
    }
}

#[tonic::async_trait]
impl Agents for AgentService {
    type AttachStream = Stream<pb::Order>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::Report>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let peer = sluice_rpc::peer(&request)?;
        let mut reports = request.into_inner();
        let first = tokio::time::timeout(REGISTRATION_TIMEOUT, next_report(&mut reports)).await;
        let Some(Report::Register(registration)) = first.ok().transpose()? else {
            return Err(status::rejected(
                RejectionKind::InvalidRequest.because("a node must register first"),
            ));
        };
        if peer.role != Role::Compute || peer.host != registration.node {
            let why = format!(
                "a {} certificate for {} cannot register node {}",
                peer.role, peer.host, registration.node
            );
            return Err(status::rejected(RejectionKind::AccessDenied.because(why)));
        }

        let link = LinkId { node: peer.host.into(), number: self.links.fetch_add(1, Ordering::Relaxed) };
        let (orders, ordered) = mpsc::channel(MAX_QUEUED_ORDERS);
        let messages = self.handle.messages.clone();
        tokio::spawn(async move {
            tracing::debug!("node {} registers", link.node);
            let mut message = Message::Attach { link: link.clone(), registration, orders };
            while messages.send(message).await.is_ok() {
                match next_report(&mut reports).await {
                    Ok(report) => message = Message::Report(link.clone(), report),
                    Err(ending) => {
                        tracing::debug!("node {} is disconnected: {}", link.node, ending.message());
                        return drop(messages.send(Message::Detach(link)).await);
                    }
                }
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(ordered))))
    }
}
