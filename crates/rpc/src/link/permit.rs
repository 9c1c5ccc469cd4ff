//! Making and checking the credential that carries a permit, and the greeting that shows it to a node.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use ring::rand::SystemRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sluice_model::access::{Peer, Role};
use sluice_model::interactive::RunningJob;
use sluice_model::link::Greeting;
use sluice_model::step::{Credential, Permit, RevokedNode, StepLayout, StepShare, Ticket};
use sluice_model::time::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_rustls::rustls::SignatureScheme;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use x509_parser::parse_x509_certificate;

use super::{invalid, tls};
use crate::keys::Credentials;
use crate::tls::provider;
use crate::{FromWire, ToWire, pb};

/// Room for a step on 20,000 nodes.
pub const MAX_GREETING_BYTES: u32 = 4 << 20;
/// Both keys also sign TLS handshakes, none of which begins like these.
const PERMIT_PREFIX: &[u8] = b"sluice permit\0";
const GREETING_PREFIX: &[u8] = b"sluice greeting\0";

fn unusable(why: impl ToString) -> io::Error {
    io::Error::other(format!("cannot use the key: {}", why.to_string()))
}

/// The key that a command makes for one step. It never leaves the command's memory.
pub struct StepKey {
    pair: Ed25519KeyPair,
    pub(super) private: PrivatePkcs8KeyDer<'static>,
}

impl StepKey {
    pub fn generate() -> io::Result<Self> {
        let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(unusable)?;
        let pair = Ed25519KeyPair::from_pkcs8(document.as_ref()).map_err(unusable)?;
        Ok(Self { pair, private: document.as_ref().to_vec().into() })
    }

    pub fn public(&self) -> Bytes {
        Bytes::copy_from_slice(self.pair.public_key().as_ref())
    }

    pub(super) fn greet(&self, credential: &Credential, peer: u32) -> Greeting {
        let signature = Bytes::copy_from_slice(self.pair.sign(&greeting_text(credential, peer)).as_ref());
        Greeting { credential: credential.clone(), peer, signature }
    }
}

fn greeting_text(credential: &Credential, peer: u32) -> Vec<u8> {
    [GREETING_PREFIX, &peer.to_be_bytes(), &credential.signature].concat()
}

/// Signs permits with the controller's key, whichever that is by then.
pub struct Notary {
    credentials: Credentials,
    schemes: Vec<SignatureScheme>,
}

impl Notary {
    pub fn new(credentials: &Credentials) -> Self {
        let schemes = provider().signature_verification_algorithms.supported_schemes();
        Self { credentials: credentials.clone(), schemes }
    }

    pub fn ticket(&self, permit: &Permit, jobs: Vec<RunningJob>) -> io::Result<Ticket> {
        let (own, revoked) = (self.credentials.certified_key(), self.revoked_nodes(permit));
        let signer =
            own.key.choose_scheme(&self.schemes).ok_or_else(|| unusable("no node could check it"))?;
        let permit = Bytes::from(ToWire::<pb::Permit>::to_wire(permit).encode_to_vec());
        let signature = signer.sign(&[PERMIT_PREFIX, &permit].concat()).map_err(unusable)?.into();
        let certificate = own.end_entity_cert().map_err(unusable)?.to_vec().into();
        let authority = self.credentials.authority().to_vec().into();
        Ok(Ticket { credential: Credential { permit, signature, certificate }, authority, jobs, revoked })
    }

    fn revoked_nodes(&self, permit: &Permit) -> Vec<RevokedNode> {
        let revocations = self.credentials.revocations();
        let revoked = revocations.borrow();
        let entry = |node: &String| {
            let peer = Peer { role: Role::Compute, host: node.clone() };
            revoked.until(&peer).map(|until| RevokedNode { node: peer.host, until })
        };
        permit
            .parts
            .iter()
            .flat_map(|part| &part.shares)
            .filter_map(|share| entry(&share.share.node))
            .collect()
    }
}

/// It says nothing of whether the credential is genuine.
pub(super) fn decode(credential: &Credential) -> Result<Permit, String> {
    let wire = pb::Permit::decode(credential.permit.clone()).map_err(|error| error.to_string())?;
    Permit::from_wire(wire).map_err(|error| error.to_string())
}

/// Reads the greeting and not a byte more. It takes memory only as the bytes come.
pub async fn read_greeting(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Greeting> {
    let length = socket.read_u32().await?;
    if length > MAX_GREETING_BYTES {
        return Err(invalid("this port takes only the commands of a Sluice cluster"));
    }
    let mut bytes = Vec::new();
    if socket.take(length.into()).read_to_end(&mut bytes).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Greeting::from_wire(pb::Greeting::decode(Bytes::from(bytes)).map_err(invalid)?).map_err(invalid)
}

/// A permit that the controller signed, shown by its holder to a node that it names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Admitted {
    permit: Permit,
    peer: u32,
    part: usize,
    position: usize,
}

impl Admitted {
    /// `None` if the permit has no such peer.
    pub fn new(permit: Permit, peer: u32) -> Option<Self> {
        let parts = permit.parts.iter().enumerate();
        let mut places = parts.flat_map(|(part, layout)| (0..layout.shares.len()).map(move |at| (part, at)));
        let (part, position) = places.nth(peer as usize)?;
        Some(Self { permit, peer, part, position })
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    pub fn peer(&self) -> u32 {
        self.peer
    }

    /// The part of the step that this node is in.
    pub fn layout(&self) -> &StepLayout {
        &self.permit.parts[self.part]
    }

    /// This node's position in that part.
    pub fn position(&self) -> u32 {
        self.position as u32
    }

    pub fn share(&self) -> &StepShare {
        &self.layout().shares[self.position]
    }
}

/// A node's check of greetings. The agent still has to match the permit with its store and its grant.
pub struct Gate {
    node: String,
    authority: Arc<WebPkiServerVerifier>,
}

impl Gate {
    pub fn new(credentials: &Credentials, node: &str) -> io::Result<Self> {
        let authority = credentials.authority().clone();
        Ok(Self { node: node.into(), authority: tls::verifier(authority).map_err(unusable)? })
    }

    /// The error is for the user.
    pub fn admit(&self, greeting: &Greeting, now: Timestamp) -> Result<Admitted, String> {
        let Greeting { credential, peer, signature } = greeting;
        if !self.is_genuine(credential) {
            return Err("the credential is not from this cluster's controller".into());
        }
        let permit = decode(credential)?;
        UnparsedPublicKey::new(&ED25519, &permit.key)
            .verify(&greeting_text(credential, *peer), signature)
            .map_err(|_| "the credential is another command's")?;
        if permit.expires < now {
            return Err(format!("the credential has expired by the clock of {}", self.node));
        }
        Admitted::new(permit, *peer)
            .filter(|admitted| admitted.share().share.node == self.node)
            .ok_or_else(|| format!("the credential is not for node {}", self.node))
    }

    fn is_genuine(&self, credential: &Credential) -> bool {
        let certificate = CertificateDer::from(&credential.certificate[..]);
        let text = [PERMIT_PREFIX, &credential.permit].concat();
        tls::check_role(&self.authority, &certificate, Role::Controller).is_ok()
            && parse_x509_certificate(&certificate).is_ok_and(|(_, parsed)| {
                let key = parsed.public_key();
                // An algorithm for another kind of key fails on the key's length.
                provider().signature_verification_algorithms.all.iter().any(|algorithm| {
                    algorithm
                        .verify_signature(&key.subject_public_key.data, &text, &credential.signature)
                        .is_ok()
                })
            })
    }
}
