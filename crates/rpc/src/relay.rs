//! Forwards local commands' calls to the daemon that answers them, saying who made each.

use std::convert::Infallible;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, Response};
use hyper::body::{Body as _, Frame};
use sluice_model::identity::Mandate;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use crate::client::causes;
use crate::clusters::CLUSTER_HEADER;
use crate::identity::{Origin, denied};
use crate::leader::Upstream;
use crate::line::Line;
use crate::pb::accounting_server::AccountingServer;
use crate::pb::controller_server::ControllerServer;
use crate::pb::membership_server::MembershipServer;
use crate::pb::steps_server::StepsServer;

/// How long a command has to call again when the relay that it used is replaced.
const HANDOVER_TIME: Duration = Duration::from_secs(60);

/// A route for every method of the gRPC service `S`.
///
/// It takes local callers only, and marks what it sends as relayed. So it can neither turn a compute
/// node's word into a trusted one, nor lend a user the rights of this daemon's certificate.
pub struct Relay<S> {
    upstream: Upstream,
    mandate: Option<Mandate>,
    service: PhantomData<fn() -> S>,
}

pub fn controller(upstream: impl Into<Upstream>) -> Relay<ControllerServer<()>> {
    Relay { upstream: upstream.into(), mandate: None, service: PhantomData }
}

pub fn steps(upstream: impl Into<Upstream>) -> Relay<StepsServer<()>> {
    Relay { upstream: upstream.into(), mandate: None, service: PhantomData }
}

pub fn membership(upstream: impl Into<Upstream>) -> Relay<MembershipServer<()>> {
    Relay { upstream: upstream.into(), mandate: None, service: PhantomData }
}

pub fn accounting(upstream: impl Into<Upstream>) -> Relay<AccountingServer<()>> {
    Relay { upstream: upstream.into(), mandate: None, service: PhantomData }
}

impl<S> Relay<S> {
    /// For the console, whose commands have the role that their user signed in with.
    pub fn with_mandate(self, mandate: Mandate) -> Self {
        Self { mandate: Some(mandate), ..self }
    }
}

impl<S> Clone for Relay<S> {
    fn clone(&self) -> Self {
        Self { upstream: self.upstream.clone(), mandate: self.mandate.clone(), service: PhantomData }
    }
}

impl<S: NamedService> NamedService for Relay<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Relay<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { upstream, mandate, .. } = self.clone();
        Box::pin(
            async move { Ok(forward(upstream, mandate, request).await.unwrap_or_else(Status::into_http)) },
        )
    }
}

async fn forward(
    upstream: Upstream,
    mandate: Option<Mandate>,
    mut request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let Some(Origin::Local(user)) = request.extensions_mut().remove() else {
        return Err(denied("this daemon relays only for its own host's commands"));
    };
    let line = request.extensions_mut().remove();
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    let cluster = headers.remove(CLUSTER_HEADER);
    headers.clear();
    headers.extend(cluster.map(|name| (CLUSTER_HEADER, name)));
    mandate.inspect(|mandate| crate::write_mandate(mandate, headers));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    user.write_to(headers);
    let response = upstream.oneshot(request).await.map_err(|error| {
        let refusal = error.downcast_ref().filter(|status| crate::status::rejection(status).is_some());
        refusal.cloned().unwrap_or_else(|| Status::unavailable(causes(&*error)))
    })?;
    Ok(response.map(|body| Body::new(Reply { body, line })))
}

/// Dropping a reply tells the controller that its command has died. A relay that stops must not say so.
struct Reply {
    body: Body,
    line: Option<Line>,
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.line.as_ref().is_some_and(Line::is_stopping)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = std::mem::take(&mut self.body);
            runtime.spawn(async move {
                let read_out = async {
                    while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
                    }
                };
                let _ = tokio::time::timeout(HANDOVER_TIME, read_out).await;
            });
        }
    }
}
