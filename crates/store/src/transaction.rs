//! A transaction on the store's writing connection.

use std::ops::{Deref, DerefMut};

use sqlx::AnyConnection;
use tokio::sync::MutexGuard;

use crate::{Engine, Error};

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

    /// Returns once the changes are on disk. After an error they may or may not be.
    ///
    /// Do not commit after a statement has failed: PostgreSQL then rolls back and reports success.
    pub async fn commit(mut self) -> Result<(), Error> {
        sqlx::query("COMMIT").execute(&mut self.connection).await?;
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
