//! Forwards local commands' calls to the daemon that answers them, saying who made each.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::Channel;
use tower::{Service, ServiceExt};

use crate::client::causes;
use crate::identity::{Origin, denied};
use crate::pb::accounting_server::AccountingServer;
use crate::pb::controller_server::ControllerServer;
use crate::pb::steps_server::StepsServer;

/// A route for every method of the gRPC service `S`.
///
/// It takes local callers only, and marks what it sends as relayed. So it can neither turn a compute
/// node's word into a trusted one, nor lend a user the rights of this daemon's certificate.
pub struct Relay<S> {
    upstream: Channel,
    service: PhantomData<fn() -> S>,
}

pub fn controller(upstream: Channel) -> Relay<ControllerServer<()>> {
    Relay { upstream, service: PhantomData }
}

pub fn steps(upstream: Channel) -> Relay<StepsServer<()>> {
    Relay { upstream, service: PhantomData }
}

pub fn accounting(upstream: Channel) -> Relay<AccountingServer<()>> {
    Relay { upstream, service: PhantomData }
}

impl<S> Clone for Relay<S> {
    fn clone(&self) -> Self {
        Self { upstream: self.upstream.clone(), service: PhantomData }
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
        let upstream = self.upstream.clone();
        Box::pin(async move { Ok(forward(upstream, request).await.unwrap_or_else(Status::into_http)) })
    }
}

async fn forward(upstream: Channel, mut request: Request<Body>) -> Result<Response<Body>, Status> {
    let Some(Origin::Local(user)) = request.extensions_mut().remove() else {
        return Err(denied("this daemon relays only for its own host's commands"));
    };
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    headers.clear();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    user.write_to(headers);
    upstream.oneshot(request).await.map_err(|error| Status::unavailable(causes(&error)))
}
