//! Sends each call to the controller that says it leads, in the latest epoch.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderName, Request, Response};
use tokio::sync::watch;
use tonic::body::Body;
use tonic::codegen::BoxFuture;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt};

use super::until;
use crate::client::causes;
use crate::clusters::Neighbours;
use crate::pb;
use crate::pb::leadership_client::LeadershipClient;

/// The epoch that a call is meant for. A controller refuses one for another, so a call that is broken off
/// here was always with a leader that can commit no more, and cannot take that for its command's death.
pub const EPOCH_HEADER: HeaderName = HeaderName::from_static("sluice-epoch");

/// How long a call waits for a leader before it fails with the cause.
const LEADER_WAIT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The epoch in which a controller leads, or why calls do not go to it.
type Heard = Result<u64, Status>;

/// Serves as a [`Channel`] does.
#[derive(Clone)]
pub struct Upstream(Way);

#[derive(Clone)]
enum Way {
    Direct(Channel),
    /// Both are in the controllers' order.
    Leader(Arc<[(String, Channel)]>, watch::Receiver<Vec<Heard>>),
    /// This cluster's, unless a call names another.
    Chosen(Box<Upstream>, Arc<Neighbours>),
}

impl From<Channel> for Upstream {
    fn from(channel: Channel) -> Self {
        Self(Way::Direct(channel))
    }
}

impl Upstream {
    pub fn or_neighbours(self, neighbours: Arc<Neighbours>) -> Self {
        Self(Way::Chosen(self.into(), neighbours))
    }

    /// Watches these hosts until the last clone is dropped.
    pub(super) fn following(hosts: Arc<[(String, Channel)]>) -> Self {
        let (news, heard) = watch::channel(vec![Err(Status::unavailable("no answer yet")); hosts.len()]);
        for (index, (_, channel)) in hosts.iter().enumerate() {
            let (news, controller) = (news.clone(), LeadershipClient::new(channel.clone()));
            tokio::spawn(async move {
                let note = |heard| news.send_modify(|all| all[index] = heard);
                tokio::select! {
                    () = news.closed() => {}
                    () = keep_watch(controller, note) => {}
                }
            });
        }
        Self(Way::Leader(hosts, heard))
    }
}

async fn keep_watch(mut controller: LeadershipClient<Channel>, note: impl Fn(Heard)) {
    let mut pause = FIRST_PAUSE;
    loop {
        let listening = async {
            let mut standings = controller.watch(pb::Empty {}).await?.into_inner();
            while let Some(pb::Standing { epoch, hindrance }) = standings.message().await? {
                note(
                    epoch.ok_or_else(|| Status::unavailable(hindrance.as_deref().unwrap_or("it stands by"))),
                );
                pause = FIRST_PAUSE;
            }
            Ok::<_, Status>(())
        };
        note(match listening.await {
            Ok(()) => Err(Status::unavailable("it has stopped")),
            // Of a release without standbys, so it leads.
            Err(status) if status.code() == Code::Unimplemented => Ok(0),
            Err(status) => Err(status),
        });
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The latest epoch in which any leads, and which that is.
fn leader(all: &[Heard]) -> Option<(u64, usize)> {
    all.iter().enumerate().filter_map(|(index, heard)| Some((*heard.as_ref().ok()?, index))).max()
}

/// A controller's word that this host is not to call at all, as when its certificate is revoked.
fn refusal(all: &[Heard]) -> Option<Status> {
    all.iter()
        .filter_map(|heard| heard.as_ref().err())
        .find(|status| crate::status::rejection(status).is_some())
        .cloned()
}

async fn call_leader(
    hosts: &[(String, Channel)],
    mut heard: watch::Receiver<Vec<Heard>>,
    mut request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let _ = tokio::time::timeout(
        LEADER_WAIT,
        heard.wait_for(|all| leader(all).is_some() || refusal(all).is_some()),
    )
    .await;
    let Some((epoch, index)) = leader(&heard.borrow()) else {
        if let Some(refusal) = refusal(&heard.borrow()) {
            return Err(refusal.into());
        }
        let why = |((host, _), heard): (&(String, _), &Heard)| {
            Some(format!("{host}: {}", causes(heard.as_ref().err()?)))
        };
        let whys: Vec<_> = hosts.iter().zip(heard.borrow().iter()).filter_map(why).collect();
        return Err(Status::unavailable(format!("no controller leads ({})", whys.join("; "))).into());
    };
    request.headers_mut().insert(EPOCH_HEADER, epoch.into());
    let channel = hosts[index].1.clone();
    let succeeded = async move {
        let _ = heard.wait_for(|all| leader(all).is_some_and(|(latest, _)| latest > epoch)).await;
        Status::unavailable("another controller has taken over")
    };
    until(async { Ok(channel.oneshot(request).await?) }, succeeded, || true).await
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<Response<Body>, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.0.clone() {
            Way::Direct(channel) => Box::pin(async move { Ok(channel.oneshot(request).await?) }),
            Way::Leader(hosts, heard) => Box::pin(async move { call_leader(&hosts, heard, request).await }),
            Way::Chosen(own, neighbours) => Box::pin(async move {
                let mut way = neighbours.way_for(request.headers()).await?.map_or(*own, Self::from);
                way.call(request).await
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_that_say_they_lead_the_later_epoch_counts() {
        let away = || Err(Status::unavailable("it stands by"));
        assert_eq!(leader(&[Ok(4), away(), Ok(3)]), Some((4, 0)));
        assert_eq!(leader(&[Ok(4), Ok(5)]), Some((5, 1)));
        assert_eq!(leader(&[away(), away()]), None);
    }
}
