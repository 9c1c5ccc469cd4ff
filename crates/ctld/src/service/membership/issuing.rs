//! Certificates for hosts that join, and for those that renew.

use sluice_config::Config;
use sluice_model::access::Role;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::keys::{Authority, Facts};
use sluice_rpc::{membership, pb};

use super::roll::Member;
use super::{MembershipService, invalid};
use crate::engine::now;

const MAX_NAMES: usize = 4;

/// The names in the configuration that a host may go by, the likeliest first.
fn known_as(config: &Config, name: &str) -> Vec<String> {
    let is_it = |known: &str| known.eq_ignore_ascii_case(name);
    let nodes = config.nodes.iter().filter(|node| is_it(&node.name) || is_it(&node.hostname));
    let daemons = config.controller.all().chain([&config.accounting.endpoint]).map(|known| &known.host);
    let names = nodes.map(|node| &node.name).chain(daemons.filter(|host| is_it(host)));
    std::iter::once(name.into()).chain(names.cloned()).collect()
}

impl MembershipService {
    pub(super) fn authority(&self) -> Result<Authority, Rejection> {
        Authority::open(self.station.credentials.folder()).map_err(|error| {
            RejectionKind::Disabled
                .because(format!("{} cannot issue certificates: {error}", self.station.own.host))
        })
    }

    pub(super) async fn admit(&self, request: pb::JoinRequest) -> Result<pb::JoinReply, Rejection> {
        let (config, now) = (self.station.config(), now());
        let names = request.names.iter().take(MAX_NAMES).flat_map(|name| known_as(&config, name));
        let (names, mut roll) = (Vec::from_iter(names), self.roll.lock().await);
        let mut invited = names.iter().map(|name| roll.invited(name, &request.secret, now));
        let peers = invited.find(|peers| !peers.is_empty()).ok_or_else(|| {
            RejectionKind::AccessDenied.because(
                "the token has expired, was used or replaced, or is not for a host of this name (see --name); \
                 `sluice invite` makes a new one",
            )
        })?;
        let mut reply = pb::JoinReply {
            identities: peers.iter().map(membership::identity).collect(),
            authority_pem: self.station.credentials.authority_pem().into(),
            configuration: Some(membership::files_to_wire(&config.bundle.0)),
            ..Default::default()
        };
        if request.public_keys.is_empty() {
            return Ok(reply);
        }
        if request.public_keys.len() != peers.len() {
            return Err(invalid(format!("the host needs {} keys", peers.len())));
        }
        let (authority, revocations) = (self.authority()?, self.station.credentials.revocations());
        let (expires, mut changes) = (Some(now + config.certificate_lifetime), Vec::new());
        for (peer, key) in peers.iter().zip(&request.public_keys) {
            let admitted = revocations.borrow().admission(peer, now);
            let facts = Facts { peer: peer.clone(), admitted, issued: now, expires };
            reply.certificates.push(pb::Certificate { pem: authority.sign(&facts, key).map_err(invalid)? });
            let member = Member { admitted: Some(admitted), expires, invitation: None, ..roll.member(peer) };
            changes.push((facts.peer, member));
        }
        if peers.iter().any(|peer| peer.role == Role::Controller) {
            reply.authority_key_pem = authority.key_pem();
        }
        self.store(&mut roll, changes).await?;
        peers.iter().for_each(|peer| tracing::info!("{} has joined, as {}", peer.host, peer.role));
        Ok(reply)
    }

    pub(super) async fn prolong(&self, old: &Facts, key: &[u8]) -> Result<pb::Certificate, Rejection> {
        let (mut roll, issued) = (self.roll.lock().await, now());
        let expires = Some(issued + self.station.config().certificate_lifetime);
        let pem = self.authority()?.sign(&Facts { issued, expires, ..old.clone() }, key).map_err(invalid)?;
        let member = roll.member(&old.peer);
        // A host that joined again is listed by its newer certificate.
        if member.admitted.is_none_or(|admitted| admitted <= old.admitted) {
            let member = Member { admitted: Some(old.admitted), expires, ..member };
            self.store(&mut roll, vec![(old.peer.clone(), member)]).await?;
        }
        Ok(pb::Certificate { pem })
    }
}
