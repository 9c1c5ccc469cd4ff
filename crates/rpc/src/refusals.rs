//! What the log says of failed TLS handshakes. A node with a wrong key tries again without end.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio_rustls::rustls::{AlertDescription, CertificateError, Error};
use tracing::warn;

const QUIET_MINUTES: u64 = 10;
const QUIET_TIME: Duration = Duration::from_secs(60 * QUIET_MINUTES);
/// The most addresses that are named within [`QUIET_TIME`].
const MAX_ADDRESSES: usize = 4096;

/// When each address was last named.
#[derive(Default)]
pub(crate) struct Refusals(Mutex<HashMap<IpAddr, Instant>>);

impl Refusals {
    pub fn log(&self, address: IpAddr, error: &io::Error) {
        if self.is_news(address, Instant::now()) {
            let (address, why) = (address.to_canonical(), explain(error));
            warn!(
                "refused a connection from {address}: {why} (not logged again for {QUIET_MINUTES} minutes)"
            );
        }
    }

    fn is_news(&self, address: IpAddr, now: Instant) -> bool {
        let mut named = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        named.retain(|_, at| now.duration_since(*at) < QUIET_TIME);
        named.len() < MAX_ADDRESSES && !named.contains_key(&address) && named.insert(address, now).is_none()
    }
}

fn explain(error: &io::Error) -> String {
    use {AlertDescription as Alert, CertificateError as Certificate};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature)) => {
            "its key is not from this cluster's `sluice init`".into()
        }
        Some(Error::AlertReceived(Alert::UnknownCA | Alert::DecryptError)) => {
            "its ca.crt is not this cluster's".into()
        }
        Some(Error::InvalidCertificate(Certificate::ExpiredContext { .. })) => {
            "its certificate has expired by this host's clock".into()
        }
        Some(Error::InvalidMessage(_)) => "it does not speak TLS, so it is no Sluice daemon".into(),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_named_once_in_a_while() {
        let (refusals, start) = (Refusals::default(), Instant::now());
        let is_news = |host: u8, after: Duration| refusals.is_news([10, 0, 0, host].into(), start + after);
        assert!(is_news(1, Duration::ZERO) && !is_news(1, QUIET_TIME / 2) && is_news(2, QUIET_TIME / 2));
        assert!(is_news(1, QUIET_TIME) && !is_news(2, QUIET_TIME));
    }
}
