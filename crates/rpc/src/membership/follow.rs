//! Keeps a daemon's credentials current, for as long as it runs.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use sluice_model::access::Peer;
use sluice_model::time::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::{debug, error, info, warn};

use super::peer_of;
use crate::client::causes;
use crate::keys::{Credentials, Facts, NewKey};
use crate::leader::Upstream;
use crate::{pb, services};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest sleep towards a time on the wall clock, which may jump.
const LONGEST_NAP: Duration = Duration::from_secs(3600);

/// Renews the certificate and learns of revocations. `told` gets the digest of the controller's configuration,
/// on each connection and at each change. It never ends.
pub async fn follow(credentials: Credentials, controller: Upstream, told: impl Fn(Bytes)) {
    tokio::join!(keep_renewing(&credentials, &controller), keep_listening(&credentials, &controller, told));
}

async fn keep_listening(credentials: &Credentials, controller: &Upstream, told: impl Fn(Bytes)) {
    let mut pause = FIRST_RETRY;
    loop {
        let listening = async {
            let mut client = services::membership_client(controller.clone());
            let mut bulletins = client.follow(pb::Empty {}).await?.into_inner();
            while let Some(bulletin) = bulletins.message().await? {
                pause = FIRST_RETRY;
                revoke(credentials, bulletin.revocations).await;
                told(bulletin.configuration_digest);
            }
            Ok::<_, tonic::Status>(())
        };
        if let Err(status) = listening.await {
            debug!("no bulletins from the controller: {}", causes(&status));
        }
        sleep(pause).await;
        pause = LONGEST_RETRY.min(pause * 2);
        take_up_new_key(credentials).await;
    }
}

async fn revoke(credentials: &Credentials, revocations: Vec<pb::Revocation>) {
    if revocations.is_empty() {
        return;
    }
    let entry = |wire: pb::Revocation| Some((peer_of(&wire.identity?)?, Timestamp(wire.until)));
    let credentials = credentials.clone();
    let revoked = spawn_blocking(move || credentials.revoke(revocations.into_iter().filter_map(entry)));
    if let Ok(Err(error)) = revoked.await {
        warn!("revocations are in force, but after a restart only once the controller is reached: {error}");
    }
}

/// A host that was refused may have joined again meanwhile.
async fn take_up_new_key(credentials: &Credentials) {
    let (ours, Peer { role, host }) = (credentials.clone(), credentials.facts().peer);
    let read = move || Credentials::load(ours.folder(), role, &host).map(|found| ours.catch_up_with(&found));
    let _ = spawn_blocking(read).await;
}

async fn keep_renewing(credentials: &Credentials, controller: &Upstream) {
    let (mut is_saved, mut last_complaint) = (true, None::<Timestamp>);
    loop {
        let (facts, now) = (credentials.facts(), Timestamp::from(SystemTime::now()));
        let mut nap = facts.renewal_due().map_or(LONGEST_NAP, |due| due.since(now).min(LONGEST_NAP));
        if nap.is_zero() {
            nap = retry_pause(&facts);
            match renew(credentials, controller).await {
                Ok(()) => (is_saved, last_complaint) = (false, None),
                Err(_) if last_complaint.is_some_and(|at| now.since(at) < LONGEST_NAP) => {}
                Err(error) => {
                    warn!("cannot renew the certificate, {}: {}", time_left(&facts, now), causes(&*error));
                    last_complaint = Some(now);
                }
            }
        }
        if !is_saved {
            is_saved = save(credentials).await;
            // With a clock far ahead of the controller's, the new certificate is due at once.
            sleep(retry_pause(&facts)).await;
            if is_saved {
                continue;
            }
        }
        let _ = timeout(nap, credentials.replaced(&facts)).await;
    }
}

fn retry_pause(facts: &Facts) -> Duration {
    let life = facts.expires.map_or(Duration::MAX, |end| end.since(facts.issued));
    (life / 100).clamp(FIRST_RETRY, Duration::from_secs(60))
}

fn time_left(facts: &Facts, now: Timestamp) -> String {
    match facts.expires.map_or(0, |end| end.whole_seconds_since(now)) {
        0 => "which has expired, so this host must join again".into(),
        seconds => format!("which expires in {}", sluice_model::time::long_form(seconds)),
    }
}

async fn renew(credentials: &Credentials, controller: &Upstream) -> Result<(), BoxError> {
    let (key, mut client) = (NewKey::new()?, services::membership_client(controller.clone()));
    let asking = client.renew(pb::RenewRequest { public_key: key.public().into() });
    let certificate =
        timeout(RENEWAL_TIMEOUT, asking).await.map_err(|_| "the controller does not answer")??;
    Ok(credentials.replace(key.with_certificate(&certificate.into_inner().pem))?)
}

async fn save(credentials: &Credentials) -> bool {
    let credentials = credentials.clone();
    let saving = spawn_blocking(move || {
        credentials
            .save()
            .inspect(|()| info!("renewed the certificate in {}", credentials.file().display()))
            .inspect_err(|error| {
                error!("a renewed certificate is in use, but would not outlast a restart: {error}")
            })
            .is_ok()
    });
    saving.await.unwrap_or(false)
}
