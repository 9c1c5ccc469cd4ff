//! Who is behind a request: what the kernel or a certificate says, never what a client says.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use sluice_model::access::{Caller, Peer, Role, Witness};
use sluice_model::identity::Mandate;
use sluice_model::ids::{Gid, Uid};
use sluice_model::rejection::RejectionKind;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

use crate::keys::Facts;
use crate::status::rejected;

const UID_HEADER: HeaderName = HeaderName::from_static("sluice-uid");
const GID_HEADER: HeaderName = HeaderName::from_static("sluice-gid");
/// What the console found its user to be. No other host's word for that counts.
const MANDATE_HEADER: HeaderName = HeaderName::from_static("sluice-mandate");
const JOIN_PATH: &str = "/sluice.v1.Membership/Join";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct User {
    pub uid: Uid,
    pub gid: Gid,
}

impl User {
    pub fn write_to(self, headers: &mut HeaderMap) {
        headers.insert(UID_HEADER, self.uid.0.into());
        headers.insert(GID_HEADER, self.gid.0.into());
    }
}

/// Attached to every request by the server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A process on this host.
    Local(User),
    /// A daemon speaking for itself.
    Daemon(Peer),
    /// A daemon speaking for a process on its host; `None` if it does not say clearly for whom.
    Relayed(Peer, Option<User>),
    /// A host with no certificate.
    Stranger,
    /// A host whose certificate is void.
    Revoked(Peer),
}

impl Origin {
    /// Why a request for `path` goes to no service at all.
    pub fn refusal(&self, path: &str) -> Option<Status> {
        match self {
            Self::Stranger if path != JOIN_PATH => {
                Some(denied("this call needs a certificate of the cluster"))
            }
            Self::Revoked(Peer { role, host }) => Some(denied(&format!(
                "the {role} certificate of {host} is revoked; `sluice invite` and `sluice join` make a new one"
            ))),
            _ => None,
        }
    }

    /// The origin of one request on a connection from `self`. Removes the identity headers.
    pub fn of_request(&self, headers: &mut HeaderMap) -> Self {
        let number = |value: Option<HeaderValue>| value?.to_str().ok()?.parse().ok();
        match (self, headers.remove(UID_HEADER), headers.remove(GID_HEADER)) {
            (Self::Daemon(peer), uid, gid) if uid.is_some() || gid.is_some() => {
                let user =
                    number(uid).zip(number(gid)).map(|(uid, gid)| User { uid: Uid(uid), gid: Gid(gid) });
                Self::Relayed(peer.clone(), user)
            }
            _ => self.clone(),
        }
    }
}

/// A request as a relay would pass it on. It counts for as much as the sender's certificate lets it.
pub fn on_behalf_of<T>(uid: Uid, gid: Gid, message: T) -> Request<T> {
    let mut headers = HeaderMap::new();
    User { uid, gid }.write_to(&mut headers);
    Request::from_parts(MetadataMap::from_headers(headers), Default::default(), message)
}

/// A mandate that does not fit in a header is a viewer's.
pub fn write_mandate(mandate: &Mandate, headers: &mut HeaderMap) {
    let value = HeaderValue::from_bytes(mandate.to_string().as_bytes());
    headers.insert(MANDATE_HEADER, value.unwrap_or(HeaderValue::from_static("viewer")));
}

pub(crate) fn denied(why: &str) -> Status {
    rejected(RejectionKind::AccessDenied.because(why))
}

/// The user who makes a request, and on whose word.
pub fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    caller_in(request.extensions(), request.metadata().as_ref())
}

/// As [`caller`], for a request that no service has decoded yet.
pub fn caller_in(extensions: &http::Extensions, headers: &HeaderMap) -> Result<Caller, Status> {
    let (user, witness) = match extensions.get() {
        Some(Origin::Local(user)) => (user, Witness::Trusted),
        Some(Origin::Relayed(peer, Some(user))) => match peer.role {
            Role::Controller | Role::Login | Role::Web => (user, Witness::Trusted),
            Role::Compute => (user, Witness::ComputeNode { node: peer.host.clone(), has_job: false }),
            Role::Accounting => return Err(denied("an accounting host speaks for no user")),
        },
        _ => return Err(denied("the request comes from no user")),
    };
    let mut caller = Caller::new(user.uid, user.gid, witness);
    if let Some(Origin::Relayed(Peer { role: Role::Web, .. }, _)) = extensions.get() {
        let mandate =
            headers.get(MANDATE_HEADER).and_then(|value| str::from_utf8(value.as_bytes()).ok()?.parse().ok());
        caller.mandate = Some(mandate.ok_or_else(|| denied("the console names no role"))?);
    }
    Ok(caller)
}

/// The role of the host that a user's request came from; `None` if that is this host.
pub fn relayed_by<T>(request: &Request<T>) -> Option<Role> {
    match request.extensions().get() {
        Some(Origin::Relayed(peer, _)) => Some(peer.role),
        _ => None,
    }
}

/// The daemon that makes a request in its own name. Fails for local and relayed requests.
pub fn peer<T>(request: &Request<T>) -> Result<Peer, Status> {
    match request.extensions().get() {
        Some(Origin::Daemon(peer)) => Ok(peer.clone()),
        _ => Err(denied("only the cluster's daemons may make this call")),
    }
}

/// As [`peer`], with all that the daemon's certificate says.
pub fn certificate<T>(request: &Request<T>) -> Result<Arc<Facts>, Status> {
    peer(request)?;
    request.extensions().get().cloned().ok_or_else(|| denied("the daemon showed no certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: User = User { uid: Uid(1000), gid: Gid(100) };
    const ROOT: User = User { uid: Uid::ROOT, gid: Gid(0) };

    fn daemon(role: Role) -> Origin {
        Origin::Daemon(Peer { role, host: "n1".into() })
    }

    fn request(connection: &Origin, claimed: Option<User>) -> Request<()> {
        let mut headers = HeaderMap::new();
        claimed.inspect(|user| user.write_to(&mut headers));
        let mut request = Request::new(());
        request.extensions_mut().insert(connection.of_request(&mut headers));
        assert!(headers.is_empty());
        request
    }

    #[test]
    fn a_local_client_cannot_say_who_it_is() {
        let forged = request(&Origin::Local(USER), Some(ROOT));
        assert_eq!(caller(&forged).unwrap().uid, USER.uid);
        assert!(peer(&forged).is_err());
    }

    #[test]
    fn a_relays_word_weighs_what_its_role_does() {
        let witness = |role| caller(&request(&daemon(role), Some(USER))).ok().map(|caller| caller.witness);
        assert_eq!(witness(Role::Login), Some(Witness::Trusted));
        assert_eq!(witness(Role::Compute), Some(Witness::ComputeNode { node: "n1".into(), has_job: false }));
        assert_eq!(witness(Role::Accounting), None);
    }

    #[test]
    fn a_request_is_a_users_or_a_daemons_but_never_both() {
        let own = request(&daemon(Role::Controller), None);
        assert!(peer(&own).is_ok() && caller(&own).is_err());
        assert!(peer(&request(&daemon(Role::Controller), Some(ROOT))).is_err());
    }
}
