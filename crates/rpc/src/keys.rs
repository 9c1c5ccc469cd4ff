//! The keys folder: the cluster's authority, and the certificates that name each host and its role.
//!
//! It holds `ca.crt`, which every host needs, `ca.key`, which only issuing needs, and one
//! `ROLE-HOST.pem` for each daemon, with its certificate and private key.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use sluice_model::access::{Peer, Role};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

pub const AUTHORITY_CERTIFICATE: &str = "ca.crt";
pub const AUTHORITY_KEY: &str = "ca.key";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{} does not exist: make the cluster's keys with `sluice init`, and copy this one here", .0.display())]
    Missing(PathBuf),
    #[error("{} is open to other users: a private key must have mode 600", .0.display())]
    Exposed(PathBuf),
    #[error("{}: {why}", path.display())]
    Unusable { path: PathBuf, why: String },
    #[error("{0:?} cannot name a host")]
    BadHost(String),
}

fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> KeyError {
    move |why| KeyError::Unusable { path: path.into(), why: why.to_string() }
}

/// The file that holds a daemon's certificate and key.
pub fn key_file(folder: &Path, role: Role, host: &str) -> PathBuf {
    folder.join(format!("{role}-{host}.pem"))
}

/// The name that a client expects of a server with this role.
pub(crate) fn server_name(role: Role) -> String {
    format!("{role}.sluice.invalid")
}

/// Whom a certificate names. It says nothing of whether the certificate is genuine.
pub(crate) fn named_in(certificate: &CertificateDer<'_>) -> Option<Peer> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    let role = subject.iter_organizational_unit().next()?.as_str().ok()?.parse().ok()?;
    let host = subject.iter_common_name().next()?.as_str().ok()?.into();
    Some(Peer { role, host })
}

/// What a daemon proves itself with, and the authority that it checks others against.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) authority_pem: String,
    pub(crate) own_pem: String,
}

impl Credentials {
    pub fn load(folder: &Path, role: Role, host: &str) -> Result<Self, KeyError> {
        let (own, authority) = (key_file(folder, role, host), folder.join(AUTHORITY_CERTIFICATE));
        let credentials = Self {
            authority_pem: read(&authority, Secrecy::Public)?,
            own_pem: read(&own, Secrecy::Private)?,
        };
        let root = first_certificate(&credentials.authority_pem).map_err(unusable(&authority))?;
        let certificate = first_certificate(&credentials.own_pem).map_err(unusable(&own))?;
        PrivateKeyDer::from_pem_slice(credentials.own_pem.as_bytes())
            .map_err(|_| unusable(&own)("it holds no private key"))?;
        if named_in(&certificate) != Some(Peer { role, host: host.into() }) {
            return Err(unusable(&own)(format!("it is not the {role} certificate of {host}")));
        }
        if !is_issued_by(&certificate, &root) {
            return Err(unusable(&own)(format!("{} did not issue it", authority.display())));
        }
        Ok(credentials)
    }

    /// The certificate and the private key.
    pub fn own_pem(&self) -> &str {
        &self.own_pem
    }
}

pub(crate) fn first_certificate(pem: &str) -> Result<CertificateDer<'static>, &'static str> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| "it holds no certificate")
}

/// Catches a mix of two clusters' files at start. The handshake checks the signature.
fn is_issued_by(certificate: &CertificateDer<'_>, root: &CertificateDer<'_>) -> bool {
    matches!(
        (parse_x509_certificate(certificate), parse_x509_certificate(root)),
        (Ok((_, certificate)), Ok((_, root))) if certificate.issuer() == root.subject()
    )
}

/// The cluster's certificate authority.
pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Opens the authority in `folder`, making it first if there is none. Says whether it is new.
    pub fn open_or_create(folder: &Path) -> Result<(Self, bool), KeyError> {
        let (certificate, key) = (folder.join(AUTHORITY_CERTIFICATE), folder.join(AUTHORITY_KEY));
        DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(unusable(folder))?;
        let is_new = !certificate.exists();
        if is_new {
            let (key_pem, certificate_pem) = new_authority().map_err(unusable(&key))?;
            // The certificate comes last: once it exists, the authority is whole.
            write(&key, &key_pem, Secrecy::Private)?;
            write(&certificate, &certificate_pem, Secrecy::Public)?;
        } else if !key.exists() {
            return Err(unusable(&key)("not here: issue certificates on the host that made the authority"));
        }
        let pair = KeyPair::from_pem(&read(&key, Secrecy::Private)?).map_err(unusable(&key))?;
        let issuer = Issuer::from_ca_cert_pem(&read(&certificate, Secrecy::Public)?, pair)
            .map_err(unusable(&certificate))?;
        Ok((Self { folder: folder.into(), issuer }, is_new))
    }

    /// Makes sure that [`key_file`] holds a good certificate, and says whether it had to issue one.
    pub fn issue(&self, role: Role, host: &str) -> Result<bool, KeyError> {
        if host.is_empty() || host.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control()) {
            return Err(KeyError::BadHost(host.into()));
        }
        let path = key_file(&self.folder, role, host);
        if path.exists() {
            return Credentials::load(&self.folder, role, host).map(|_| false);
        }
        write(&path, &self.sign(role, host).map_err(unusable(&path))?, Secrecy::Private)?;
        Ok(true)
    }

    fn sign(&self, role: Role, host: &str) -> Result<String, rcgen::Error> {
        let key = new_key()?;
        let mut params = CertificateParams::new([server_name(role)])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.to_string());
        params.distinguished_name.push(DnType::CommonName, host);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&key, &self.issuer)?.pem() + &key.serialize_pem())
    }
}

/// Not rcgen's default, P-384, which is several times slower to check: each node of each step checks these.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A new authority's key and certificate. Its name holds its key's fingerprint, so no two are alike.
fn new_authority() -> Result<(String, String), rcgen::Error> {
    let key = new_key()?;
    let mut params = CertificateParams::default();
    let name = format!("Sluice authority {}", crate::local::short_hash(key.public_key_raw()));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok((key.serialize_pem(), params.self_signed(&key)?.pem()))
}

#[derive(Clone, Copy, PartialEq)]
enum Secrecy {
    Public,
    Private,
}

fn read(path: &Path, secrecy: Secrecy) -> Result<String, KeyError> {
    let mut file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => KeyError::Missing(path.into()),
        _ => unusable(path)(error),
    })?;
    if secrecy == Secrecy::Private && file.metadata().map_err(unusable(path))?.mode() & 0o077 != 0 {
        return Err(KeyError::Exposed(path.into()));
    }
    let mut text = String::new();
    file.read_to_string(&mut text).map_err(unusable(path))?;
    Ok(text)
}

/// Writes the whole file or none of it.
fn write(path: &Path, text: &str, secrecy: Secrecy) -> Result<(), KeyError> {
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let attempt = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        if secrecy == Secrecy::Public {
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(unusable(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_with_n1() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let (authority, is_new) = Authority::open_or_create(folder.path()).unwrap();
        assert!(is_new && authority.issue(Role::Compute, "n1").unwrap());
        folder
    }

    fn complaint(folder: &Path, role: Role) -> String {
        Credentials::load(folder, role, "n1").err().unwrap().to_string()
    }

    #[test]
    fn issuing_again_keeps_what_is_there() {
        let folder = folder_with_n1();
        let (authority, is_new) = Authority::open_or_create(folder.path()).unwrap();
        assert!(!is_new && !authority.issue(Role::Compute, "n1").unwrap());
        assert!(matches!(authority.issue(Role::Login, "../n1"), Err(KeyError::BadHost(_))));
    }

    #[test]
    fn a_key_that_is_missing_misnamed_foreign_or_exposed_is_refused() {
        let (ours, theirs) = (folder_with_n1(), folder_with_n1());
        let file = key_file(ours.path(), Role::Compute, "n1");
        assert!(complaint(ours.path(), Role::Login).contains("sluice init"));
        fs::copy(&file, key_file(ours.path(), Role::Login, "n1")).unwrap();
        assert!(complaint(ours.path(), Role::Login).contains("not the login certificate"));
        fs::copy(key_file(theirs.path(), Role::Compute, "n1"), &file).unwrap();
        assert!(complaint(ours.path(), Role::Compute).contains("did not issue it"));
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(complaint(ours.path(), Role::Compute).contains("mode 600"));
    }
}
