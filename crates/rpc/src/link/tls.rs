//! The link's TLS: the node shows its certificate, and the command a bare public key (RFC 7250).

use std::sync::Arc;

use sluice_model::access::Role;
use sluice_model::step::{RevokedNode, Ticket};
use sluice_model::time::Timestamp;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, alg_id,
};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, public_key_to_spki};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct, DistinguishedName,
    Error, PeerIncompatible, RootCertStore, ServerConfig, ServerConnection, SignatureScheme, crypto, version,
};
use tower::BoxError;

use super::StepKey;
use crate::keys::{Facts, first_certificate, server_name};
use crate::tls::provider;

type Signed = Result<HandshakeSignatureValid, Error>;

pub fn verifier(authority: CertificateDer<'static>) -> Result<Arc<WebPkiServerVerifier>, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add(authority)?;
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?)
}

/// Whether the authority issued `certificate` for `role`.
pub fn check_role(
    authority: &WebPkiServerVerifier,
    certificate: &CertificateDer<'_>,
    role: Role,
) -> Result<(), Error> {
    let name = ServerName::try_from(server_name(role)).map_err(|error| Error::General(error.to_string()))?;
    authority.verify_server_cert(certificate, &[], &name, &[], UnixTime::now()).map(drop)
}

fn spki(key: &[u8]) -> SubjectPublicKeyInfoDer<'static> {
    public_key_to_spki(&alg_id::ED25519, key)
}

pub struct Client {
    provider: Arc<CryptoProvider>,
    authority: Arc<WebPkiServerVerifier>,
    revoked: Vec<RevokedNode>,
    key: Arc<AlwaysResolvesClientRawPublicKeys>,
}

impl Client {
    pub fn new(key: &StepKey, ticket: &Ticket) -> Result<Self, BoxError> {
        let provider = provider();
        let signer = provider.key_provider.load_private_key(key.private.clone_key().into())?;
        let certified = CertifiedKey::new(vec![spki(&key.public()).to_vec().into()], signer);
        let key = Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified.into()));
        let authority = verifier(ticket.authority.to_vec().into())?;
        Ok(Self { provider, authority, revoked: ticket.revoked.clone(), key })
    }

    pub fn connection(&self, node: &str) -> Result<Connection, BoxError> {
        let revoked_until =
            self.revoked.iter().find(|revoked| revoked.node == node).map(|revoked| revoked.until);
        let expected = ExpectedNode { authority: self.authority.clone(), node: node.into(), revoked_until };
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(expected))
            .with_client_cert_resolver(self.key.clone());
        config.resumption = Resumption::disabled();
        Ok(ClientConnection::new(config.into(), server_name(Role::Compute).try_into()?)?.into())
    }
}

pub fn server(own_pem: &str, key: &[u8]) -> Result<Connection, BoxError> {
    let provider = provider();
    let expected = ExpectedKey { key: spki(key), algorithms: provider.signature_verification_algorithms };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])?
        .with_client_cert_verifier(Arc::new(expected))
        .with_single_cert(
            vec![first_certificate(own_pem)?],
            PrivateKeyDer::from_pem_slice(own_pem.as_bytes())?,
        )?;
    config.send_tls13_tickets = 0;
    Ok(ServerConnection::new(config.into())?.into())
}

/// Adds the node's name to the usual checks, so that one node cannot take another's tasks.
#[derive(Debug)]
struct ExpectedNode {
    authority: Arc<WebPkiServerVerifier>,
    node: String,
    revoked_until: Option<Timestamp>,
}

impl ServerCertVerifier for ExpectedNode {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        check_role(&self.authority, certificate, Role::Compute)?;
        match Facts::of(certificate).filter(|facts| facts.peer.host == self.node) {
            Some(facts) if Some(facts.admitted) <= self.revoked_until => {
                Err(CertificateError::Revoked.into())
            }
            Some(_) => Ok(ServerCertVerified::assertion()),
            None => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.authority.verify_tls13_signature(text, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authority.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct ExpectedKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for ExpectedKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match key.as_ref() == self.key.as_ref() {
            true => Ok(ClientCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        crypto::verify_tls13_signature_with_raw_key(text, &self.key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
