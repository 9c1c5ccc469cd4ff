//! What a daemon proves itself with, and what it checks others against.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sluice_model::access::{Peer, Role};
use sluice_model::time::Timestamp;
use tokio::sync::watch;
use tokio_rustls::rustls::SignatureScheme;
use tokio_rustls::rustls::client::ResolvesClientCert;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;

use super::certificate::is_issued_by;
use super::{
    AUTHORITY_CERTIFICATE, Facts, KeyError, Revocations, Secrecy, first_certificate, key_file, read,
    unusable, write,
};
use crate::tls::provider;

/// Clones share one certificate and one list of revocations, so a change reaches every later handshake.
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    authority_pem: String,
    authority: CertificateDer<'static>,
    own: watch::Sender<Own>,
    revoked: watch::Sender<Revocations>,
}

struct Own {
    pem: String,
    facts: Facts,
    key: Arc<CertifiedKey>,
}

impl Own {
    fn new(pem: String, peer: &Peer, authority: &CertificateDer<'static>) -> Result<Self, String> {
        let certificate = first_certificate(&pem)?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| "it holds no private key")?;
        let facts = Facts::of(&certificate)
            .filter(|facts| facts.peer == *peer)
            .ok_or_else(|| format!("it is not the {} certificate of {}", peer.role, peer.host))?;
        if !is_issued_by(&certificate, authority) {
            return Err(format!("the {AUTHORITY_CERTIFICATE} beside it did not issue it"));
        }
        let mut chain = vec![certificate];
        // A host that joins knows the authority only by its hash.
        chain.extend((peer.role == Role::Controller).then(|| authority.clone()));
        let key = CertifiedKey::from_der(chain, key, &provider()).map_err(|error| error.to_string())?;
        Ok(Self { pem, facts, key: key.into() })
    }
}

impl Credentials {
    pub fn load(folder: &Path, role: Role, host: &str) -> Result<Self, KeyError> {
        let (own_file, authority_file) = (key_file(folder, role, host), folder.join(AUTHORITY_CERTIFICATE));
        let (authority_pem, own_pem) =
            (read(&authority_file, Secrecy::Public)?, read(&own_file, Secrecy::Private)?);
        let authority = first_certificate(&authority_pem).map_err(unusable(&authority_file))?;
        let own =
            Own::new(own_pem, &Peer { role, host: host.into() }, &authority).map_err(unusable(&own_file))?;
        Ok(Self(Arc::new(Shared {
            folder: folder.into(),
            authority_pem,
            authority,
            own: watch::Sender::new(own),
            revoked: watch::Sender::new(Revocations::read(folder)?),
        })))
    }

    /// The certificate and the private key.
    pub fn own_pem(&self) -> String {
        self.0.own.borrow().pem.clone()
    }

    pub(crate) fn certified_key(&self) -> Arc<CertifiedKey> {
        self.0.own.borrow().key.clone()
    }

    pub fn facts(&self) -> Facts {
        self.0.own.borrow().facts.clone()
    }

    pub fn authority_pem(&self) -> &str {
        &self.0.authority_pem
    }

    pub fn authority(&self) -> &CertificateDer<'static> {
        &self.0.authority
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub fn file(&self) -> PathBuf {
        let Peer { role, host } = self.facts().peer;
        key_file(&self.0.folder, role, &host)
    }

    /// Takes up the certificate of `other` if it is a later one. Says whether the two are of one daemon,
    /// folder and authority; if not, nothing changes.
    pub fn catch_up_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.facts(), other.facts());
        let is_same = (self.folder(), self.authority(), &ours.peer)
            == (other.folder(), other.authority(), &theirs.peer);
        let is_later = (theirs.admitted, theirs.issued) > (ours.admitted, ours.issued);
        is_same && (!is_later || self.replace(other.own_pem()).is_ok())
    }

    pub(crate) fn replace(&self, pem: String) -> Result<(), String> {
        self.0.own.send_replace(Own::new(pem, &self.facts().peer, &self.0.authority)?);
        Ok(())
    }

    pub(crate) fn save(&self) -> Result<(), KeyError> {
        write(&self.file(), &self.own_pem(), Secrecy::Private)
    }

    /// Ends once the certificate is no longer that of `facts`.
    pub(crate) async fn replaced(&self, facts: &Facts) {
        let _ = self.0.own.subscribe().wait_for(|own| own.facts != *facts).await;
    }

    pub fn revocations(&self) -> watch::Receiver<Revocations> {
        self.0.revoked.subscribe()
    }

    pub fn is_revoked(&self) -> bool {
        self.0.revoked.borrow().covers(&self.facts())
    }

    /// They apply at once, and are written down for the next start. An error is only about the writing.
    pub fn revoke(&self, entries: impl IntoIterator<Item = (Peer, Timestamp)>) -> Result<(), KeyError> {
        if !self.0.revoked.send_if_modified(|known| known.merge(entries)) {
            return Ok(());
        }
        let all = self.0.revoked.borrow().clone();
        all.add_to_file(&self.0.folder)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.facts().fmt(f)
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.certified_key())
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.certified_key())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
