//! Reaches the controllers of the other clusters that share this one's dbd, and so its authority.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName};
use sluice_model::access::Role;
use sluice_model::rejection::RejectionKind;
use tokio::sync::Mutex;
use tonic::Status;
use tonic::transport::Channel;

use crate::keys::Credentials;
use crate::status::rejected;
use crate::{pb, services};

/// The cluster that a call is for, if a command has chosen one.
pub const CLUSTER_HEADER: HeaderName = HeaderName::from_static("sluice-cluster");
/// A cluster's address is that of its leader, so it changes with a takeover.
const FRESH_FOR: Duration = Duration::from_secs(3);
const DBD_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Known {
    read: Option<Instant>,
    /// Each with the host and port that it leads to.
    channels: HashMap<String, ((String, u32), Channel)>,
}

pub struct Neighbours {
    own: String,
    credentials: Credentials,
    dbd: Channel,
    known: Mutex<Known>,
}

/// The cluster that a call names, unless that is `own`.
pub fn foreign<'a>(headers: &'a HeaderMap, own: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(CLUSTER_HEADER)?.as_bytes())
        .ok()
        .filter(|name| !name.eq_ignore_ascii_case(own))
}

impl Neighbours {
    pub fn new(own: &str, credentials: &Credentials, dbd: Channel) -> Arc<Self> {
        Arc::new(Self { own: own.into(), credentials: credentials.clone(), dbd, known: Mutex::default() })
    }

    /// `None` for a call to this cluster. While dbd is away, the addresses that it last gave hold.
    pub(crate) async fn way_for(&self, headers: &HeaderMap) -> Result<Option<Channel>, Status> {
        let Some(name) = foreign(headers, &self.own).map(str::to_lowercase) else { return Ok(None) };
        let mut known = self.known.lock().await;
        if known.read.is_none_or(|at| at.elapsed() > FRESH_FOR) || !known.channels.contains_key(&name) {
            let refreshed = self.refresh(&mut known).await;
            known.read = Some(Instant::now());
            refreshed.or_else(|failure| known.channels.contains_key(&name).then_some(()).ok_or(failure))?;
        }
        let unknown = || {
            rejected(
                RejectionKind::InvalidRequest.because(format!("no cluster named {name} has reported to dbd")),
            )
        };
        known.channels.get(&name).map(|(_, channel)| Some(channel.clone())).ok_or_else(unknown)
    }

    async fn refresh(&self, known: &mut Known) -> Result<(), Status> {
        let mut dbd = services::accounting_client(self.dbd.clone());
        let listed = tokio::time::timeout(DBD_WAIT, dbd.list_clusters(pb::Empty {})).await;
        let listed = listed.map_err(|_| Status::unavailable("dbd does not answer"))??.into_inner();
        let mut old = std::mem::take(&mut known.channels);
        for pb::Cluster { name, control_host, control_port, .. } in listed.clusters {
            let place = (control_host, control_port);
            let open = || {
                crate::channel(&self.credentials, Role::Controller, &place.0, place.1.try_into().ok()?).ok()
            };
            let kept = old.remove(&name).filter(|(before, _)| *before == place).map(|(_, channel)| channel);
            if let Some(channel) = kept.or_else(open).filter(|_| !place.0.is_empty()) {
                known.channels.insert(name, (place, channel));
            }
        }
        Ok(())
    }
}
