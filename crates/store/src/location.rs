//! Where a database is, and what differs between the two engines.

use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sqlx::any::AnyConnectOptions;

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

impl Engine {
    pub(crate) fn writer_settings(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = 67108864"
            }
            // `remote_apply` is the one setting that promises more than `on`. Without the time-out, a writer
            // whose host died in a transaction would keep its locks until TCP gave up, hours later.
            Self::Postgres => {
                "SET client_min_messages = warning;
                 SET idle_in_transaction_session_timeout = '30s';
                 SELECT set_config('synchronous_commit', 'on', false)
                 WHERE current_setting('synchronous_commit') <> 'remote_apply'"
            }
        }
    }

    pub(crate) fn reader_settings(self) -> &'static str {
        match self {
            Self::Sqlite => "PRAGMA busy_timeout = 5000; PRAGMA query_only = ON",
            // Compiling a plan takes longer than the short queries that daemons make.
            Self::Postgres => "SET default_transaction_read_only = on; SET jit = off",
        }
    }

    pub(crate) fn begin(self) -> &'static str {
        match self {
            // Taking the write lock later would fail at once, without the busy time-out.
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN",
        }
    }
}

/// A SQLite file or a PostgreSQL database. It is shown without its password.
#[derive(Clone)]
pub struct Location(Place);

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Server(Box<AnyConnectOptions>),
}

impl Location {
    /// Reads a `postgres://` or `sqlite://PATH` URL. Without one, the database is `default_file`.
    pub fn new(url: Option<&str>, default_file: &Path) -> Result<Self, Error> {
        let Some(url) = url else { return Ok(Self::file(default_file)) };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "sqlite" if !rest.is_empty() => Ok(Self::file(Path::new(rest))),
            "postgres" | "postgresql" => {
                let options: AnyConnectOptions =
                    url.parse().map_err(|error: sqlx::Error| Error::Url(error.to_string()))?;
                // A bare `/`, `?` or `#` in a password would move its tail to a part that is shown.
                let parsed = &options.database_url;
                if rest.contains('@')
                    && parsed.username().is_empty()
                    && !parsed.query().is_some_and(names_user)
                {
                    return Err(Error::Url("percent-encode the user name and the password".into()));
                }
                Ok(Self(Place::Server(Box::new(options))))
            }
            _ => Err(Error::Url("expected postgres://HOST/DATABASE or sqlite://PATH".into())),
        }
    }

    pub fn file(path: &Path) -> Self {
        Self(Place::File(std::path::absolute(path).unwrap_or_else(|_| path.into())))
    }

    pub fn engine(&self) -> Engine {
        match self.0 {
            Place::File(_) => Engine::Sqlite,
            Place::Server(_) => Engine::Postgres,
        }
    }

    pub(crate) fn options(&self) -> Result<AnyConnectOptions, Error> {
        match &self.0 {
            Place::Server(options) => Ok((**options).clone()),
            Place::File(path) => {
                let escape = |byte: &u8| format!("%{byte:02X}");
                let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(escape).collect();
                Ok(format!("sqlite:{escaped}").parse()?)
            }
        }
    }

    /// SQLite's own error would not say that the file is missing.
    pub(crate) fn check_exists(&self) -> Result<(), Error> {
        let Place::File(path) = &self.0 else { return Ok(()) };
        fs::metadata(path)
            .map(drop)
            .map_err(|cause| Error::Open { location: self.clone(), cause: Box::new(sqlx::Error::Io(cause)) })
    }

    pub(crate) fn prepare(&self) -> Result<(), Error> {
        let Place::File(path) = &self.0 else { return Ok(()) };
        create_private(path).map_err(|cause| Error::Create { location: self.clone(), cause })
    }
}

fn names_user(query: &str) -> bool {
    query.split('&').any(|pair| pair.starts_with("user="))
}

/// SQLite gives its log the mode of the file. A folder that exists keeps its mode, as it may be shared.
fn create_private(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // An existing file is not opened: closing it would release this process's locks on it.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Ok(_) => {
            let mut readable = folder.ancestors().take(2).filter_map(|folder| File::open(folder).ok());
            readable.try_for_each(|folder| folder.sync_all())
        }
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if path.is_file() => fs::set_permissions(path, Permissions::from_mode(0o600)),
        Err(_) => Err(io::Error::other("it is not a file")),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            Place::Server(options) => {
                let url = &options.database_url;
                write!(f, "postgres://{}", url.host_str().unwrap_or_default())?;
                url.port().map_or(Ok(()), |port| write!(f, ":{port}"))?;
                f.write_str(url.path())
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        let urls = [
            "postgres://ada:secret@db:5433/sluice",
            "postgres://db/sluice?user=ada&password=secret",
            "postgres://ada:12/secret@db/sluice",
            "postgres://ada:secret#x@db/sluice",
            "mysql://ada:secret@db/sluice",
            "ada:secret@db",
        ];
        for url in urls {
            let shown = format!("{:?}", Location::new(Some(url), Path::new("unused")));
            assert!(!shown.contains("secret"), "{shown}");
        }
        let location = Location::new(Some(urls[0]), Path::new("unused")).unwrap();
        assert_eq!(location.to_string(), "postgres://db:5433/sluice");
    }
}
