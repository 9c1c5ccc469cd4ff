//! The keys folder: the cluster's authority, and the certificates that name each host and its role.
//!
//! It holds `ca.crt`, which every host needs, `ca.key`, which only issuing needs, one `ROLE-HOST.pem` for
//! each daemon, with its certificate and private key, and `revoked`, which lists the void certificates.

mod authority;
mod certificate;
mod credentials;
mod revocations;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use sluice_model::access::Role;

pub use authority::{Authority, NewKey};
pub use certificate::Facts;
pub(crate) use certificate::{first_certificate, server_name};
pub use credentials::Credentials;
pub use revocations::Revocations;

pub const AUTHORITY_CERTIFICATE: &str = "ca.crt";
pub const AUTHORITY_KEY: &str = "ca.key";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(
        "{} does not exist: make the cluster's keys with `sluice init`, and bring other hosts in with `sluice \
         invite` and `sluice join`",
        .0.display()
    )]
    Missing(PathBuf),
    #[error("{} is open to other users: a private key must have mode 600", .0.display())]
    Exposed(PathBuf),
    #[error("{}: {why}", path.display())]
    Unusable { path: PathBuf, why: String },
    #[error("{0:?} cannot name a host")]
    BadHost(String),
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
}

fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> KeyError {
    move |why| KeyError::Unusable { path: path.into(), why: why.to_string() }
}

/// The file that holds a daemon's certificate and key.
pub fn key_file(folder: &Path, role: Role, host: &str) -> PathBuf {
    folder.join(format!("{role}-{host}.pem"))
}

/// A host's name becomes part of a file's, and a word in the list of revocations.
pub fn check_host(host: &str) -> Result<(), KeyError> {
    const MAX_BYTES: usize = 200;
    let is_odd = |c: char| c == '/' || c.is_whitespace() || c.is_control();
    match host.is_empty() || host.len() > MAX_BYTES || host.contains(is_odd) {
        true => Err(KeyError::BadHost(host.chars().take(MAX_BYTES).collect())),
        false => Ok(()),
    }
}

pub fn make_folder(folder: &Path) -> Result<(), KeyError> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(unusable(folder))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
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

/// Writes the whole file or none of it. Where the writer may, a file that is replaced keeps its owner.
pub fn write(path: &Path, text: &str, secrecy: Secrecy) -> Result<(), KeyError> {
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let attempt = || {
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        if secrecy == Secrecy::Public {
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
        }
        if let Ok(old) = fs::symlink_metadata(path) {
            let _ = fchown(&file, Some(old.uid()), None);
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(unusable(path))
}
