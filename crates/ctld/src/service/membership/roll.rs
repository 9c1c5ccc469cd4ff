//! The hosts that were invited, have joined or were revoked. No I/O: each change is returned, to be stored first.

use std::collections::BTreeMap;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use sluice_config::Config;
use sluice_model::access::{Peer, Role};
use sluice_model::time::Timestamp;
use sluice_rpc::{membership, pb};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    pub admitted: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
    pub invitation: Option<Invitation>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invitation {
    /// Of the secret, so that a copy of the store invites nobody.
    hash: Bytes,
    until: Timestamp,
}

impl Invitation {
    pub fn new(secret: &[u8], until: Timestamp) -> Self {
        Self { hash: Bytes::copy_from_slice(digest(&SHA256, secret).as_ref()), until }
    }
}

#[derive(Default)]
pub struct Roll(pub BTreeMap<Peer, Member>);

impl Roll {
    /// A member with a role of a later release stays in the store, and is left out here.
    pub fn from_records(records: Vec<pb::MemberRecord>) -> Self {
        let entry = |record: pb::MemberRecord| {
            let (stored, hash) = (record.member?, record.invitation);
            let member = Member {
                admitted: stored.admitted.map(Timestamp),
                expires: stored.expires.map(Timestamp),
                revoked: stored.revoked.map(Timestamp),
                invitation: stored.invited_until.map(|until| Invitation { hash, until: Timestamp(until) }),
            };
            Some((membership::peer_of(&stored.identity?)?, member))
        };
        Self(records.into_iter().filter_map(entry).collect())
    }

    pub fn member(&self, peer: &Peer) -> Member {
        self.0.get(peer).cloned().unwrap_or_default()
    }

    /// Whom the holder of `secret` may be, as the host of this name.
    pub fn invited(&self, host: &str, secret: &[u8], now: Timestamp) -> Vec<Peer> {
        let shown = Invitation::new(secret, now).hash;
        let is_open = |peer: &Peer| {
            let invitation = self.0.get(peer).and_then(|member| member.invitation.as_ref());
            invitation.is_some_and(|open| open.hash == shown && now <= open.until)
        };
        every_role(host).filter(is_open).collect()
    }
}

impl Member {
    pub fn record(&self, peer: &Peer) -> pb::MemberRecord {
        let invitation = self.invitation.as_ref().map(|open| open.hash.clone()).unwrap_or_default();
        pb::MemberRecord { member: Some(self.shown(peer, Timestamp(i64::MIN))), invitation }
    }

    pub fn shown(&self, peer: &Peer, now: Timestamp) -> pb::Member {
        let millis = |time: Option<Timestamp>| time.map(|time| time.0);
        pb::Member {
            identity: Some(membership::identity(peer)),
            admitted: millis(self.admitted),
            expires: millis(self.expires),
            revoked: millis(self.revoked),
            invited_until: millis(
                self.invitation.as_ref().map(|open| open.until).filter(|until| now <= *until),
            ),
        }
    }
}

pub fn every_role(host: &str) -> impl Iterator<Item = Peer> {
    Role::ALL.iter().map(move |&role| Peer { role, host: host.into() })
}

/// The daemons that the configuration puts on a host. With `login`, one that is no node is also a login host.
pub fn configured(config: &Config, host: &str, login: bool) -> Vec<Peer> {
    let is_node = config.node(host).is_some();
    let is_there = |peer: &Peer| match peer.role {
        Role::Controller => config.controller.all().any(|known| known.host == host),
        Role::Accounting => config.accounting.enabled && config.accounting.endpoint.host == host,
        Role::Compute => is_node,
        Role::Login => login && !is_node,
        Role::Web => config.web.host.as_deref() == Some(host),
    };
    every_role(host).filter(is_there).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_is_for_one_secret_and_host_until_its_end_and_outlasts_the_store() {
        let peer = Peer { role: Role::Compute, host: "n1".into() };
        let member =
            Member { invitation: Some(Invitation::new(b"open", Timestamp(10))), ..Member::default() };
        let roll = Roll::from_records(vec![member.record(&peer), pb::MemberRecord::default()]);
        assert_eq!(roll.invited("n1", b"open", Timestamp(10)), [peer]);
        for (host, secret, now) in
            [("n2", "open", 10), ("n1", "shut", 10), ("n1", "", 10), ("n1", "open", 11)]
        {
            assert_eq!(roll.invited(host, secret.as_bytes(), Timestamp(now)), []);
        }
    }
}
