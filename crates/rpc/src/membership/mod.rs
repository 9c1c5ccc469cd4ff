//! A host's side of its membership: joining, and keeping its certificate and revocations up to date.

mod follow;
mod join;

use sluice_model::access::Peer;

use crate::pb;

pub use follow::follow;
pub use join::{authority_hash, channel_to_join, token_from_text, token_to_text};

pub fn identity(peer: &Peer) -> pb::Identity {
    pb::Identity { role: peer.role.to_string(), host: peer.host.clone() }
}

/// `None` for a role of a later release, or a name that no host can have.
pub fn peer_of(identity: &pb::Identity) -> Option<Peer> {
    crate::keys::check_host(&identity.host).ok()?;
    Some(Peer { role: identity.role.parse().ok()?, host: identity.host.clone() })
}
