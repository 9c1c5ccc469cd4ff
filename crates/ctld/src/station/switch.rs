//! Sends each call to the term that this controller leads in, or else to the controller that does lead.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use sluice_rpc::leader::{EPOCH_HEADER, Upstream, until};
use sluice_rpc::pb::agents_server::AgentsServer;
use sluice_rpc::pb::controller_server::ControllerServer;
use sluice_rpc::pb::membership_server::MembershipServer;
use sluice_rpc::pb::steps_server::StepsServer;
use sluice_rpc::{Line, relay};
use tokio::sync::watch;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{BoxFuture, Service};
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::ServiceExt;

use super::Duty;

/// A route for every service that only the leader has.
pub fn routes(cluster: &str, duty: watch::Receiver<Duty>, leader: Upstream) -> Routes {
    let relays = Routes::new(relay::controller(leader.clone()))
        .add_service(relay::steps(leader.clone()))
        .add_service(relay::membership(leader));
    let ways = Arc::new(Ways { cluster: cluster.into(), duty, relays: relays.prepare() });
    Routes::new(Switch::<ControllerServer<()>>(ways.clone(), PhantomData))
        .add_service(Switch::<StepsServer<()>>(ways.clone(), PhantomData))
        .add_service(Switch::<AgentsServer<()>>(ways.clone(), PhantomData))
        .add_service(Switch::<MembershipServer<()>>(ways, PhantomData))
}

struct Ways {
    cluster: String,
    duty: watch::Receiver<Duty>,
    relays: Routes,
}

impl Ways {
    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let pass = |routes: &Routes, request| {
            let call = routes.clone().oneshot(request);
            async { call.await.map_err(|never| match never {}) }
        };
        let is_foreign = sluice_rpc::clusters::foreign(request.headers(), &self.cluster).is_some();
        let office = self.duty.borrow().office().filter(|_| !is_foreign);
        let Some(office) = office else {
            return match request.extensions().get().is_some_and(Line::is_local) {
                true => pass(&self.relays, request).await,
                false => Err(Status::unavailable("this controller stands by")),
            };
        };
        let (epoch, mut duty) = (office.epoch, self.duty.clone());
        if request.headers().get(EPOCH_HEADER).is_some_and(|meant| *meant != epoch.to_string()) {
            return Err(Status::unavailable("the controller has begun another epoch"));
        }
        let call = pass(&office.routes, request);
        let Some(tenure) = office.tenure.clone() else { return call.await };
        let ended = async move {
            let _ = duty.wait_for(|duty| duty.office().is_none_or(|office| office.epoch != epoch)).await;
            Status::unavailable("the controller has ceased to lead")
        };
        // A leader that wakes from a freeze says nothing more, even before it has found out.
        until(call, ended, move || tenure.holds()).await
    }
}

struct Switch<S>(Arc<Ways>, PhantomData<fn() -> S>);

impl<S> Clone for Switch<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<S: NamedService> NamedService for Switch<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Switch<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Response<Body>, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let ways = self.0.clone();
        Box::pin(async move { Ok(ways.send(request).await.unwrap_or_else(Status::into_http)) })
    }
}
