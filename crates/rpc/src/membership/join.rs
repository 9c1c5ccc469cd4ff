//! The join token, and the connection of a host that has nothing else.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use prost::Message;
use ring::digest::{SHA256, digest};
use sluice_model::access::Role;
use tokio::sync::watch;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, PeerIncompatible, SignatureScheme, version,
};
use tonic::transport::Channel;

use crate::link::tls::{check_role, verifier};
use crate::{pb, tls};

const PREFIX: &str = "sluice1.";
const CHECK_BYTES: usize = 3;

pub fn authority_hash(authority: &CertificateDer<'_>) -> Bytes {
    Bytes::copy_from_slice(digest(&SHA256, authority).as_ref())
}

/// It ends in a check sum, so that a bad paste is told from a wrong token.
pub fn token_to_text(token: &pb::JoinToken) -> String {
    let body = token.encode_to_vec();
    let sum = digest(&SHA256, &body);
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode([&body, &sum.as_ref()[..CHECK_BYTES]].concat()))
}

/// White space, as from a terminal that wrapped the line, does not count.
pub fn token_from_text(text: &str) -> Result<pb::JoinToken, &'static str> {
    let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
    let code =
        text.strip_prefix(PREFIX).ok_or("that is no token: `sluice invite` on the controller prints one")?;
    let decode = || {
        let bytes = URL_SAFE_NO_PAD.decode(code).ok()?;
        let (body, sum) = bytes.split_last_chunk::<CHECK_BYTES>()?;
        digest(&SHA256, body).as_ref().starts_with(sum).then(|| pb::JoinToken::decode(body).ok())?
    };
    decode().ok_or("the token is damaged: part of it is missing or mistyped")
}

/// A channel on which only the controller proves itself, under the authority with this hash.
pub fn channel_to_join(address: &str, authority: Bytes) -> io::Result<Channel> {
    let provider = tls::provider();
    let pinned = Pinned { authority, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned))
        .with_no_client_auth();
    tls::dial(config, Role::Controller, address, watch::Sender::default().subscribe())
        .map_err(io::Error::other)
}

#[derive(Debug)]
struct Pinned {
    authority: Bytes,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let foreign = || Error::General("it is not the controller of the cluster that made the token".into());
        let authority =
            chain.iter().find(|link| authority_hash(link) == self.authority).ok_or_else(foreign)?;
        let authority = verifier(authority.clone().into_owned()).map_err(|_| foreign())?;
        check_role(&authority, certificate, Role::Controller).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(text, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_wrapping_and_a_bad_paste_is_named() {
        let token = pb::JoinToken {
            controllers: vec!["head:6817".into()],
            authority: vec![7; 32].into(),
            secret: vec![9; 16].into(),
        };
        let text = token_to_text(&token);
        assert_eq!(token_from_text(&format!(" {}\r\n{}\n", &text[..40], &text[40..])), Ok(token));
        for end in PREFIX.len()..text.len() {
            assert!(token_from_text(&text[..end]).unwrap_err().contains("damaged"));
        }
        assert!(token_from_text("dgx01").unwrap_err().contains("sluice invite"));
    }
}
