//! Brings a database up to the tables that this release expects.

use std::path::{Path, PathBuf};

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlSafeStr};

use crate::{Error, Location};

/// One daemon's tables.
pub struct Schema {
    /// The daemon's name. Applied migrations are listed in the table `OWNER_migrations`, so daemons can
    /// share a database as long as their own tables' names differ.
    pub owner: &'static str,
    /// The files of `migrations/OWNER`, in order, through `include_str!`. A released one never changes.
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Where the daemon keeps its store, unless it is told of another.
    pub fn file_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.sqlite", self.owner))
    }

    pub(crate) fn log_table(&self) -> String {
        format!("{}_migrations", self.owner)
    }

    pub(crate) async fn migrate(
        &self,
        connection: &mut AnyConnection,
        location: &Location,
    ) -> Result<(), Error> {
        let migrations = (1..).zip(self.migrations).map(|(version, sql)| {
            Migration::new(version, self.owner.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        migrator.dangerous_set_table_name(self.log_table());
        let location = location.clone();
        // `run` gives a future that cannot be shown to be `Send`.
        migrator.run_direct(None, connection, false).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => Error::Newer { location, version },
            MigrateError::VersionMismatch(version) => Error::Changed { location, version },
            cause => Error::Migrate { location, cause: Box::new(cause) },
        })
    }
}
