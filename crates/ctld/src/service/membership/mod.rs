//! The service that brings hosts into the cluster, keeps them current, and shuts them out.

mod administration;
mod issuing;
mod roll;

use std::sync::Arc;

use anyhow::Result;
use sluice_model::access::{Peer, Role};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::pb::membership_server::Membership;
use sluice_rpc::status::rejected;
use sluice_rpc::{membership, pb};
use tokio::sync::Mutex;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response};

use self::roll::{Member, Roll};
use super::{Answer, Stream};
use crate::station::Station;
use crate::storage::Storage;

/// Twice the nodes that a configuration may have.
const MAX_MEMBERS: usize = 1 << 17;

pub struct MembershipService {
    station: Arc<Station>,
    storage: Arc<Storage>,
    epoch: u64,
    roll: Mutex<Roll>,
}

fn invalid(why: impl ToString) -> Rejection {
    RejectionKind::InvalidRequest.because(why.to_string())
}

fn failed(why: impl ToString) -> Rejection {
    RejectionKind::StorageFailed.because(why.to_string())
}

fn reply<T>(result: Result<T, Rejection>) -> Answer<T> {
    result.map(Response::new).map_err(rejected)
}

impl MembershipService {
    pub async fn open(station: Arc<Station>, storage: Arc<Storage>, epoch: u64) -> Result<Self> {
        let roll = Roll::from_records(storage.members().await?);
        let service = Self { station, storage, epoch, roll: roll.into() };
        service.enforce(&*service.roll.lock().await);
        Ok(service)
    }

    /// Changes the roll once the store has.
    async fn store(&self, roll: &mut Roll, changes: Vec<(Peer, Member)>) -> Result<(), Rejection> {
        let newcomers = changes.iter().filter(|(peer, _)| !roll.0.contains_key(peer)).count();
        if roll.0.len() + newcomers > MAX_MEMBERS {
            return Err(invalid(format!("a cluster may have certificates for {MAX_MEMBERS} daemons")));
        }
        let record = |(peer, member): &(Peer, Member)| member.record(peer);
        let stored = self.storage.put_members(self.epoch, changes.iter().map(record).collect()).await;
        stored.map_err(|error| failed(error.root_cause()))?;
        roll.0.extend(changes);
        Ok(())
    }

    async fn noted<T>(
        &self,
        caller: &sluice_model::access::Caller,
        act: &str,
        request: &(dyn std::fmt::Debug + Sync),
        outcome: Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let Some(office) = self.station.duty.borrow().office() else { return outcome };
        office.clients.note(office.clients.audit_entry(caller, act, Some(request)).await, outcome).await
    }

    fn enforce(&self, roll: &Roll) {
        let revoked = roll.0.iter().filter_map(|(peer, member)| Some((peer.clone(), member.revoked?)));
        if let Err(error) = self.station.credentials.revoke(revoked) {
            tracing::warn!("revocations are in force, and kept in the store alone: {error}");
        }
    }
}

#[tonic::async_trait]
impl Membership for MembershipService {
    type FollowStream = Stream<pb::Bulletin>;

    async fn invite(&self, request: Request<pb::InviteRequest>) -> Answer<pb::Invitation> {
        let (caller, relay) = (sluice_rpc::caller(&request)?, sluice_rpc::relayed_by(&request));
        let asked = request.into_inner();
        reply(
            self.noted(&caller, "Invite", &asked, self.invite_as(&caller, relay, asked.clone()).await).await,
        )
    }

    async fn revoke(&self, request: Request<pb::RevokeRequest>) -> Answer<pb::Members> {
        let (caller, asked) = (sluice_rpc::caller(&request)?, request.into_inner());
        reply(self.noted(&caller, "Revoke", &asked, self.revoke_as(&caller, asked.clone()).await).await)
    }

    async fn list(&self, request: Request<pb::Empty>) -> Answer<pb::Members> {
        reply(self.list_as(&sluice_rpc::caller(&request)?).await)
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Answer<pb::JoinReply> {
        reply(self.admit(request.into_inner()).await)
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Answer<pb::Certificate> {
        let old = sluice_rpc::certificate(&request)?;
        reply(self.prolong(&old, &request.get_ref().public_key).await)
    }

    async fn fetch(&self, request: Request<pb::Empty>) -> Answer<pb::ConfigurationFiles> {
        sluice_rpc::peer(&request)?;
        Ok(Response::new(membership::files_to_wire(&self.station.config().bundle.0)))
    }

    async fn follow(&self, request: Request<pb::Empty>) -> Answer<Self::FollowStream> {
        let serves_hosts = |role| matches!(role, Role::Controller | Role::Accounting);
        let (meets_all, station) = (serves_hosts(sluice_rpc::peer(&request)?.role), self.station.clone());
        let revoked = station.credentials.revocations();
        let changes = WatchStream::new(revoked.clone()).map(drop);
        let changes = changes.merge(WatchStream::from_changes(station.configuration.subscribe()).map(drop));
        let bulletin = move |()| {
            let revoked = revoked.borrow();
            let met = revoked.iter().filter(|(peer, _)| meets_all || serves_hosts(peer.role));
            let entry = |(peer, until): (&Peer, sluice_model::time::Timestamp)| pb::Revocation {
                identity: Some(membership::identity(peer)),
                until: until.0,
            };
            let configuration_digest = station.config().bundle.digest().to_vec().into();
            Ok(pb::Bulletin { revocations: met.map(entry).collect(), configuration_digest })
        };
        Ok(Response::new(Box::pin(changes.map(bulletin))))
    }
}
