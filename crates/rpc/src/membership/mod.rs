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

/// Takes each file's name and text.
pub fn files_to_wire(files: &[(String, String)]) -> pb::ConfigurationFiles {
    let file =
        |(name, text): &(String, String)| pb::ConfigurationFile { name: name.clone(), text: text.clone() };
    pb::ConfigurationFiles { files: files.iter().map(file).collect() }
}

pub fn files_from_wire(wire: pb::ConfigurationFiles) -> Vec<(String, String)> {
    wire.files.into_iter().map(|file| (file.name, file.text)).collect()
}
