//! What a certificate of the cluster says.

use std::time::Duration;

use sluice_model::access::{Peer, Role};
use sluice_model::time::Timestamp;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_parser::parse_x509_certificate;

/// A certificate is valid from this long before it is issued, for hosts whose clocks are behind.
pub(super) const BACKDATING: Duration = Duration::from_secs(24 * 3600);
/// rcgen's default end, 4096-01-01, which stands for none.
const ENDLESS_SECONDS: i64 = 67_090_118_400;
const SERIAL_MARK: u8 = 1;

/// It says nothing of whether the certificate is genuine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Facts {
    pub peer: Peer,
    /// When the host got its first certificate. A renewal keeps it, so one revocation covers them all.
    pub admitted: Timestamp,
    pub issued: Timestamp,
    pub expires: Option<Timestamp>,
}

impl Facts {
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let (subject, validity) = (certificate.subject(), certificate.validity());
        let role = subject.iter_organizational_unit().next()?.as_str().ok()?.parse().ok()?;
        let host = subject.iter_common_name().next()?.as_str().ok()?.into();
        let end = validity.not_after.timestamp();
        Some(Self {
            peer: Peer { role, host },
            admitted: admission_in(certificate.raw_serial()).unwrap_or_default(),
            issued: Timestamp::from_seconds(validity.not_before.timestamp()) + BACKDATING,
            expires: (end < ENDLESS_SECONDS).then(|| Timestamp::from_seconds(end)),
        })
    }

    /// After a third of its life, so that a host may be away for the other two.
    pub fn renewal_due(&self) -> Option<Timestamp> {
        Some(self.issued + self.expires?.since(self.issued) / 3)
    }
}

/// A mark, the time of admission, and bytes that make it unique.
pub(super) fn serial(admitted: Timestamp, unique: [u8; 8]) -> Vec<u8> {
    [&[SERIAL_MARK][..], &admitted.0.to_be_bytes(), &unique].concat()
}

/// A serial of any other form counts as older than every revocation.
fn admission_in(serial: &[u8]) -> Option<Timestamp> {
    let (time, unique) = serial.strip_prefix(&[SERIAL_MARK])?.split_first_chunk()?;
    (unique.len() == 8).then_some(Timestamp(i64::from_be_bytes(*time)))
}

/// The name that a client expects of a server with this role.
pub(crate) fn server_name(role: Role) -> String {
    format!("{role}.sluice.invalid")
}

pub(crate) fn first_certificate(pem: &str) -> Result<CertificateDer<'static>, &'static str> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| "it holds no certificate")
}

/// Catches a mix of two clusters' files at start. The handshake checks the signature.
pub(super) fn is_issued_by(certificate: &CertificateDer<'_>, root: &CertificateDer<'_>) -> bool {
    matches!(
        (parse_x509_certificate(certificate), parse_x509_certificate(root)),
        (Ok((_, certificate)), Ok((_, root))) if certificate.issuer() == root.subject()
    )
}
