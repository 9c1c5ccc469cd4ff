//! Opens, migrates and transacts on SQLite or PostgreSQL.
//!
//! Callers write one SQL text for both engines, with `$1` for parameters and the column types `BIGINT`,
//! `TEXT` and `BYTEA`. A [`Store`] has one writing connection, and a few reading ones that never block it.

mod batch;
mod copy;
mod location;
mod schema;
mod session;
mod transaction;

use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Connection};
use tokio::sync::Mutex;

pub use batch::{Table, Value};
pub use copy::TableLayout;
pub use location::{Engine, Location};
pub use schema::Schema;
pub use transaction::Transaction;

const MAX_READERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than SQLite waits for its lock.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(6);
const READER_WAIT: Duration = Duration::from_secs(30);

/// No message holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the store URL is invalid: {0}")]
    Url(String),
    #[error("cannot create the database {location}: {cause}")]
    Create { location: Location, cause: std::io::Error },
    #[error("cannot open the database {location}: {cause}")]
    Open { location: Location, cause: Box<sqlx::Error> },
    #[error("the database {location} has migration {version}, from a newer release of Sluice")]
    Newer { location: Location, version: i64 },
    #[error("migration {version} of the database {location} differs from the one in this release of Sluice")]
    Changed { location: Location, version: i64 },
    #[error("the database {location} is of another release of Sluice: use the release that its daemon runs")]
    OtherRelease { location: Location },
    #[error("the database {location} is no store of {owner}: {cause}")]
    NotAStore { location: Location, owner: &'static str, cause: Box<Self> },
    #[error(
        "the database {location} is empty, and {} is there: run `sluice store move {owner}`, or move that file away \
         to begin afresh",
        file.display()
    )]
    NotMoved { location: Location, file: std::path::PathBuf, owner: &'static str },
    #[error("cannot migrate the database {location}: {cause}")]
    Migrate { location: Location, cause: Box<sqlx::migrate::MigrateError> },
    #[error(
        "the database {location} has the encoding {encoding}, which cannot hold all text; create it as UTF8"
    )]
    Encoding { location: Location, encoding: String },
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
}

pub struct Store {
    location: Location,
    options: AnyConnectOptions,
    /// Empty after a failure, until the next transaction reconnects.
    writer: Mutex<Option<AnyConnection>>,
    readers: AnyPool,
}

impl Store {
    /// Connects, creating a SQLite file if there is none, and applies the migrations that are missing.
    pub async fn open(location: Location, schema: &Schema) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        location.prepare()?;
        let options = location.options()?.disable_statement_logging();
        let engine = location.engine();
        let readers = AnyPoolOptions::new()
            .max_connections(MAX_READERS)
            .acquire_timeout(READER_WAIT)
            .after_connect(move |connection, _| Box::pin(configure(connection, engine.reader_settings())))
            .connect_lazy_with(options.clone());
        let mut store = Self { location, options, writer: Mutex::new(None), readers };
        let mut writer = store.connect().await?;
        store.check_encoding(&mut writer).await?;
        schema.migrate(&mut writer, &store.location).await?;
        *store.writer.get_mut() = Some(writer);
        Ok(store)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Starts a transaction on the writing connection, once the previous one has ended.
    pub async fn write(&self) -> Result<Transaction<'_>, Error> {
        let engine = self.location.engine();
        let mut slot = self.writer.lock().await;
        // BEGIN doubles as the check that a kept connection outlived any restart of the server.
        let mut kept = slot.take();
        if let Some(connection) = &mut kept
            && let Err(error) = within(BEGIN_TIMEOUT, sqlx::query(engine.begin()).execute(connection)).await
        {
            tracing::info!("reconnecting to the database {}: {error}", self.location);
            kept = None;
        }
        let connection = match kept {
            Some(connection) => connection,
            None => {
                let mut connection = self.connect().await?;
                sqlx::query(engine.begin()).execute(&mut connection).await?;
                connection
            }
        };
        Ok(Transaction::new(connection, slot, engine))
    }

    /// Lends a read-only connection. There are few, so give it back before waiting for a client.
    pub async fn read(&self) -> Result<PoolConnection<Any>, Error> {
        self.readers.acquire().await.map_err(|cause| self.cannot_open(cause))
    }

    /// Waits for the connections to close, which folds SQLite's log into its file.
    pub async fn close(&self) {
        self.readers.close().await;
        if let Some(writer) = self.writer.lock().await.take()
            && let Err(error) = writer.close().await
        {
            tracing::debug!("closing the database {}: {error}", self.location);
        }
    }

    async fn connect(&self) -> Result<AnyConnection, Error> {
        let connecting = async {
            let mut connection = AnyConnection::connect_with(&self.options).await?;
            configure(&mut connection, self.location.engine().writer_settings()).await?;
            Ok(connection)
        };
        within(CONNECT_TIMEOUT, connecting).await.map_err(|cause| self.cannot_open(cause))
    }

    /// Otherwise one job's name could make every transaction fail.
    async fn check_encoding(&self, connection: &mut AnyConnection) -> Result<(), Error> {
        if self.location.engine() == Engine::Postgres {
            let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(connection).await?;
            if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
                return Err(Error::Encoding { location: self.location.clone(), encoding });
            }
        }
        Ok(())
    }

    fn cannot_open(&self, cause: sqlx::Error) -> Error {
        Error::Open { location: self.location.clone(), cause: Box::new(cause) }
    }
}

/// A server that has vanished, or a firewall that has forgotten the connection, would leave a call waiting for as
/// long as TCP keeps trying.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, sqlx::Error>>,
) -> Result<T, sqlx::Error> {
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())))
}

async fn configure(connection: &mut AnyConnection, settings: &'static str) -> Result<(), sqlx::Error> {
    sqlx::Executor::execute(connection, settings).await.map(drop)
}
