//! A transaction on the store's writing connection.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection};
use tokio::sync::MutexGuard;

use crate::{Engine, Error, within};

/// Longer than the server leaves a dead writer its locks.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(45);

/// Run queries on `&mut *transaction`. Dropping it rolls back by closing the connection, so a failed or
/// cancelled transaction leaves nothing behind for the next.
pub struct Transaction<'store> {
    connection: AnyConnection,
    slot: MutexGuard<'store, Option<AnyConnection>>,
    pub(crate) engine: Engine,
}

impl<'store> Transaction<'store> {
    pub(crate) fn new(
        connection: AnyConnection,
        slot: MutexGuard<'store, Option<AnyConnection>>,
        engine: Engine,
    ) -> Self {
        Self { connection, slot, engine }
    }

    /// Runs a short statement, and counts the rows that it changed. It fails if the server stays silent.
    pub async fn execute(&mut self, query: Query<'_, Any, AnyArguments>) -> Result<u64, Error> {
        let limit = if self.engine == Engine::Postgres { STATEMENT_TIMEOUT } else { Duration::MAX };
        Ok(within(limit, query.execute(&mut self.connection)).await?.rows_affected())
    }

    /// Returns once the changes are on disk. After an error they may or may not be.
    ///
    /// Do not commit after a statement has failed: PostgreSQL then rolls back and reports success.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.execute(sqlx::query("COMMIT")).await?;
        *self.slot = Some(self.connection);
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.connection
    }
}
