//! Inviting, revoking and listing hosts.

use std::collections::BTreeSet;
use std::time::Duration;

use sluice_model::access::{Action, Caller, Peer, Role};
use sluice_model::hostlist;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::keys::check_host;
use sluice_rpc::{membership, pb};

use super::roll::{self, Invitation, Member};
use super::{MembershipService, failed, invalid};
use crate::engine::now;

const LONGEST_INVITATION: Duration = Duration::from_secs(7 * 24 * 3600);

impl MembershipService {
    /// The caller has no clearance, so an admin level does not count: a login host's key is root's on the cluster.
    fn check_administrator(&self, caller: &Caller) -> Result<(), Rejection> {
        match caller.may(Action::Administer, self.station.config().slurm_user) {
            true => Ok(()),
            false => Err(RejectionKind::AccessDenied
                .because("only root and SlurmUser manage keys, on a controller or a login host")),
        }
    }

    /// What each host of a list may be. A host that is nothing is an error.
    fn peers(&self, hosts: &str, of: impl Fn(&str) -> Vec<Peer>) -> Result<BTreeSet<Peer>, Rejection> {
        let mut all = BTreeSet::new();
        for host in hostlist::expand(hosts).map_err(invalid)? {
            check_host(&host).map_err(invalid)?;
            let peers = of(&host);
            if peers.is_empty() {
                return Err(RejectionKind::InvalidNodeName.because(format!(
                    "the controller's slurm.conf has no node or daemon on {host}: add it and run `scontrol \
                     reconfigure`, or give --login for a login host"
                )));
            }
            all.extend(peers);
        }
        if all.is_empty() { Err(invalid("no host is named")) } else { Ok(all) }
    }

    pub(super) async fn invite_as(
        &self,
        caller: &Caller,
        relay: Option<Role>,
        request: pb::InviteRequest,
    ) -> Result<pb::Invitation, Rejection> {
        self.check_administrator(caller)?;
        let (config, valid) = (self.station.config(), Duration::from_millis(request.valid_ms));
        if valid.is_zero() || valid > LONGEST_INVITATION {
            return Err(invalid("an invitation may be valid for one second up to 7 days"));
        }
        let guests = self.peers(&request.hosts, |host| roll::configured(&config, host, request.login))?;
        check_guests(&guests, relay)?;
        // Better heard now than on the host that joins.
        self.authority()?;
        let (mut secret, until) = ([0; 16], now() + valid);
        getrandom::fill(&mut secret).map_err(failed)?;
        let (mut roll, invitation) = (self.roll.lock().await, Some(Invitation::new(&secret, until)));
        let invited =
            |peer: &Peer| (peer.clone(), Member { invitation: invitation.clone(), ..roll.member(peer) });
        let changes = guests.iter().map(invited).collect();
        self.store(&mut roll, changes).await?;
        tracing::info!("uid {} has invited {}", caller.uid, names(&guests));
        let address =
            |known: &sluice_config::Endpoint| sluice_rpc::socket_address(&known.address, known.port);
        let token = pb::JoinToken {
            controllers: self.station.all.iter().map(address).collect(),
            authority: membership::authority_hash(self.station.credentials.authority()),
            secret: secret.to_vec().into(),
        };
        let guests = guests.iter().map(membership::identity).collect();
        Ok(pb::Invitation { token: Some(token), expires: until.0, guests })
    }

    pub(super) async fn revoke_as(
        &self,
        caller: &Caller,
        request: pb::RevokeRequest,
    ) -> Result<pb::Members, Rejection> {
        self.check_administrator(caller)?;
        let (config, mut roll, now) = (self.station.config(), self.roll.lock().await, now());
        let peers = self.peers(&request.hosts, |host| {
            let known = roll::every_role(host).filter(|peer| roll.0.contains_key(peer));
            known.chain(roll::configured(&config, host, request.login)).collect()
        })?;
        if peers.contains(&self.station.credentials.facts().peer) {
            let host = &self.station.own.host;
            return Err(invalid(format!(
                "{host} is the controller that leads, and cannot revoke its own key"
            )));
        }
        let revoked = |peer: &Peer| {
            let member = roll.member(peer);
            let revoked = [Some(now), member.admitted, member.revoked].into_iter().flatten().max();
            (peer.clone(), Member { revoked, invitation: None, ..member })
        };
        let changes = peers.iter().map(revoked).collect();
        self.store(&mut roll, changes).await?;
        self.enforce(&roll);
        tracing::warn!("uid {} has revoked the certificates of {}", caller.uid, names(&peers));
        Ok(pb::Members { members: peers.iter().map(|peer| roll.member(peer).shown(peer, now)).collect() })
    }

    pub(super) async fn list_as(&self, caller: &Caller) -> Result<pb::Members, Rejection> {
        self.check_administrator(caller)?;
        let (roll, now) = (self.roll.lock().await, now());
        Ok(pb::Members { members: roll.0.iter().map(|(peer, member)| member.shown(peer, now)).collect() })
    }
}

/// Whoever holds a token can join as any host that it names, so none may be worth more than another.
fn check_guests(guests: &BTreeSet<Peer>, relay: Option<Role>) -> Result<(), Rejection> {
    let roles = BTreeSet::from_iter(guests.iter().map(|peer| peer.role));
    let hosts = BTreeSet::from_iter(guests.iter().map(|peer| &peer.host));
    if guests.len() != roles.len() * hosts.len() {
        return Err(invalid(
            "these hosts have different roles, and one could join as another: invite each kind by itself",
        ));
    }
    if roles.contains(&Role::Controller) && relay.is_some_and(|role| role != Role::Controller) {
        let why = "a controller gets the authority's key, so invite it from a controller's host";
        return Err(RejectionKind::AccessDenied.because(why));
    }
    Ok(())
}

fn names(peers: &BTreeSet<Peer>) -> String {
    hostlist::fold_sorted(BTreeSet::from_iter(peers.iter().map(|peer| &peer.host)))
}
