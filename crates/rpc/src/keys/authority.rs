//! The cluster's certificate authority.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use ring::rand::{self, SystemRandom};
use sluice_model::access::{Peer, Role};
use sluice_model::time::Timestamp;

use super::certificate::{BACKDATING, serial, server_name};
use super::{
    AUTHORITY_CERTIFICATE, AUTHORITY_KEY, Credentials, Facts, KeyError, Revocations, Secrecy, check_host,
    key_file, make_folder, read, unusable, write,
};

pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Opens the authority in `folder`, making it first if there is none. Says whether it is new.
    pub fn open_or_create(folder: &Path) -> Result<(Self, bool), KeyError> {
        let (certificate, key) = (folder.join(AUTHORITY_CERTIFICATE), folder.join(AUTHORITY_KEY));
        make_folder(folder)?;
        let is_new = !certificate.exists();
        if is_new {
            let (key_pem, certificate_pem) = new_authority()?;
            // The certificate comes last: once it exists, the authority is whole.
            write(&key, &key_pem, Secrecy::Private)?;
            write(&certificate, &certificate_pem, Secrecy::Public)?;
        }
        Ok((Self::open(folder)?, is_new))
    }

    pub fn open(folder: &Path) -> Result<Self, KeyError> {
        let (certificate, key) = (folder.join(AUTHORITY_CERTIFICATE), folder.join(AUTHORITY_KEY));
        if !key.exists() {
            return Err(unusable(&key)("not here: copy it from the host that made the authority"));
        }
        let pair = KeyPair::from_pem(&read(&key, Secrecy::Private)?).map_err(unusable(&key))?;
        let issuer = Issuer::from_ca_cert_pem(&read(&certificate, Secrecy::Public)?, pair)
            .map_err(unusable(&certificate))?;
        Ok(Self { folder: folder.into(), issuer })
    }

    /// Makes sure that [`key_file`] holds a good certificate, and says whether it had to issue one. It does
    /// not expire, since it may go to a host that cannot store another.
    pub fn issue(&self, role: Role, host: &str) -> Result<bool, KeyError> {
        check_host(host)?;
        let path = key_file(&self.folder, role, host);
        if path.exists() && !Credentials::load(&self.folder, role, host)?.is_revoked() {
            return Ok(false);
        }
        let (peer, issued, key) =
            (Peer { role, host: host.into() }, SystemTime::now().into(), NewKey::new()?);
        let admitted = Revocations::read(&self.folder)?.admission(&peer, issued);
        let certificate = self.sign(&Facts { peer, admitted, issued, expires: None }, &key.public())?;
        write(&path, &key.with_certificate(&certificate), Secrecy::Private)?;
        Ok(true)
    }

    /// A certificate, in PEM, for the holder of a [`NewKey::public`].
    pub fn sign(&self, facts: &Facts, public_key: &[u8]) -> Result<String, KeyError> {
        let Peer { role, host } = &facts.peer;
        let mut params = CertificateParams::new([server_name(*role)])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.to_string());
        params.distinguished_name.push(DnType::CommonName, host);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let unique = rand::generate(&SystemRandom::new()).map_err(|_| rcgen::Error::RingUnspecified)?;
        params.serial_number = Some(serial(facts.admitted, unique.expose()).into());
        if let Some(expires) = facts.expires {
            let date = |at: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + at.since(Timestamp(0));
            (params.not_before, params.not_after) = (date(facts.issued - BACKDATING), date(expires));
        }
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?.pem())
    }

    /// What a further controller needs to issue certificates too.
    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }
}

/// A private key that has no certificate yet. It never leaves the host that made it.
pub struct NewKey(KeyPair);

impl NewKey {
    /// Not rcgen's default, P-384, which is several times slower to check: each node of each step checks these.
    pub fn new() -> Result<Self, KeyError> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn public(&self) -> Vec<u8> {
        self.0.subject_public_key_info()
    }

    /// The text of a [`key_file`].
    pub fn with_certificate(&self, certificate_pem: &str) -> String {
        format!("{certificate_pem}{}", self.0.serialize_pem())
    }
}

/// A new authority's key and certificate. Its name holds its key's fingerprint, so no two are alike.
fn new_authority() -> Result<(String, String), KeyError> {
    let NewKey(key) = NewKey::new()?;
    let mut params = CertificateParams::default();
    let name = format!("Sluice authority {}", crate::local::short_hash(key.public_key_raw()));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok((key.serialize_pem(), params.self_signed(&key)?.pem()))
}
