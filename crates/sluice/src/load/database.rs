//! A schema of its own for each cluster, so that a run never touches what a PostgreSQL database holds.

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

pub struct Schema {
    database: String,
    name: String,
}

impl Schema {
    pub async fn create(url: &str) -> Result<Self> {
        let is_postgres = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        ensure!(is_postgres, "--postgres takes a URL like postgres://USER@HOST/DATABASE");
        let schema = Self { database: url.into(), name: format!("sluice_load_{:016x}", fastrand::u64(..)) };
        schema.execute(format!("CREATE SCHEMA {}", schema.name)).await?;
        Ok(schema)
    }

    /// What the daemons take as their store.
    pub fn url(&self) -> String {
        let separator = if self.database.contains('?') { '&' } else { '?' };
        format!("{}{separator}options=-csearch_path%3D{}", self.database, self.name)
    }

    pub async fn remove(self) -> Result<()> {
        self.execute(format!("DROP SCHEMA {} CASCADE", self.name)).await
    }

    async fn execute(&self, sql: String) -> Result<()> {
        let mut connection =
            PgConnection::connect(&self.database).await.context("cannot connect to PostgreSQL")?;
        sqlx::query(AssertSqlSafe(sql.as_str())).execute(&mut connection).await.context(sql.clone())?;
        Ok(connection.close().await?)
    }
}
