//! Tells an onlooker of each call that a service fails, before its caller hears of it.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use sluice_model::access::Caller;
use sluice_model::rejection::{Rejection, RejectionKind};
use tonic::Status;
use tonic::codegen::BoxFuture;
use tonic::server::NamedService;
use tower::Service;

pub struct FailedCall {
    pub caller: Caller,
    /// Such as `Submit`.
    pub method: String,
    pub status: Status,
}

impl FailedCall {
    /// If it failed for want of a right.
    pub fn denial(&self) -> Option<Rejection> {
        crate::status::rejection(&self.status).filter(|rejection| {
            matches!(rejection.kind, RejectionKind::AccessDenied | RejectionKind::GroupNotPermitted)
        })
    }
}

type Onlooker = dyn Fn(FailedCall) -> futures_util::future::BoxFuture<'static, ()> + Send + Sync;

#[derive(Clone)]
pub struct Watched<S>(S, Arc<Onlooker>);

impl<S> Watched<S> {
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        service: S,
        tell: impl Fn(FailedCall) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(service, Arc::new(move |call| Box::pin(tell(call))))
    }
}

impl<S: NamedService> NamedService for Watched<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, B, R> Service<Request<B>> for Watched<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send + 'static, Error: Send>,
    R: Send,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = BoxFuture<Response<R>, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (caller, uri) =
            (crate::caller_in(request.extensions(), request.headers()).ok(), request.uri().clone());
        let (answer, tell) = (self.0.call(request), self.1.clone());
        Box::pin(async move {
            let response = answer.await?;
            if let Some((caller, status)) = caller.zip(Status::from_header_map(response.headers())) {
                let method = uri.path().rsplit('/').next().unwrap_or_default().into();
                tell(FailedCall { caller, method, status }).await;
            }
            Ok(response)
        })
    }
}
