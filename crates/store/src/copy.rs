//! Copies a daemon's tables between databases, of either engine.

use std::path::Path;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};
use tokio_stream::StreamExt;

use crate::{Engine, Error, Location, Schema, Store, Transaction, Value};

/// Rows are held until there are this many, or this many bytes of them.
const ROWS_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 16 << 20;

/// A table as the migrations leave it.
pub struct TableLayout {
    pub name: String,
    /// Each one's name and declared type.
    columns: Vec<(String, String)>,
    /// The rows that the migrations put in it.
    seeded: i64,
}

async fn count(connection: &mut AnyConnection, table: &str) -> Result<i64, Error> {
    let sql = AssertSqlSafe(format!("SELECT count(*) FROM {table}"));
    Ok(sqlx::query_scalar(sql).fetch_one(connection).await?)
}

impl Schema {
    /// Each table before those that refer to it. They are read off an empty database, so none can be forgotten.
    pub async fn tables(&self) -> Result<Vec<TableLayout>, Error> {
        sqlx::any::install_default_drivers();
        let mut empty = AnyConnection::connect("sqlite::memory:").await?;
        self.migrate(&mut empty, &Location::file(":memory:".as_ref())).await?;
        let names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> $1 ORDER BY rowid";
        let names: Vec<String> =
            sqlx::query_scalar(names).bind(self.log_table()).fetch_all(&mut empty).await?;
        let mut tables = Vec::new();
        for name in names {
            let columns = sqlx::query_as("SELECT name, type FROM pragma_table_info($1)").bind(&name);
            let columns = columns.fetch_all(&mut empty).await?;
            tables.push(TableLayout { seeded: count(&mut empty, &name).await?, name, columns });
        }
        Ok(tables)
    }

    /// A connection that sees the database as it is now, whatever its daemon goes on to write.
    pub async fn snapshot(&self, location: &Location) -> Result<AnyConnection, Error> {
        location.check_exists()?;
        let mut connection = location.connect().await?;
        let begin = match location.engine() {
            Engine::Sqlite => "BEGIN",
            Engine::Postgres => {
                "SET idle_in_transaction_session_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ"
            }
        };
        sqlx::Executor::execute(&mut connection, begin).await?;
        let (location, owner) = (location.clone(), self.owner);
        match count(&mut connection, &self.log_table()).await {
            Ok(applied) if applied == self.migrations.len() as i64 => Ok(connection),
            Ok(_) => Err(Error::OtherRelease { location }),
            Err(cause) => Err(Error::NotAStore { location, owner, cause: cause.into() }),
        }
    }

    /// Opens a database that holds these tables already, and migrates it.
    pub async fn open_existing(&self, location: Location) -> Result<Store, Error> {
        match self.snapshot(&location).await {
            Ok(connection) => connection.close().await?,
            Err(Error::OtherRelease { .. }) => {}
            Err(error) => return Err(error),
        }
        Store::open(location, self).await
    }
}

impl TableLayout {
    /// Inserts the rows that meet `condition`, which holds no user's text, and counts them.
    pub async fn copy(
        &self,
        from: &mut AnyConnection,
        to: &mut Transaction<'_>,
        condition: &str,
    ) -> Result<u64, Error> {
        let names = Vec::from_iter(self.columns.iter().map(|column| column.0.as_str())).join(",");
        let insert = format!("INSERT INTO {} ({names}) VALUES ", self.name);
        let select = AssertSqlSafe(format!("SELECT {names} FROM {} WHERE {condition}", self.name));
        let (mut rows, mut held, mut bytes, mut total) =
            (sqlx::query(select).persistent(false).fetch(from), Vec::new(), 0, 0);
        while let Some(row) = rows.try_next().await? {
            let values = self.values(&row)?;
            bytes += values.iter().map(Value::length).sum::<usize>();
            total += 1;
            held.push(values);
            if held.len() == ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
                to.in_batches(&insert, "", self.columns.len(), std::mem::take(&mut held)).await?;
                bytes = 0;
            }
        }
        to.in_batches(&insert, "", self.columns.len(), held).await.map(|()| total)
    }

    fn values(&self, row: &AnyRow) -> Result<Vec<Value>, sqlx::Error> {
        let value = |(index, (_, kind)): (usize, &(String, String))| match kind.as_str() {
            "BIGINT" => row.try_get(index).map(Value::Integer),
            "TEXT" => row.try_get(index).map(Value::Text),
            _ => row.try_get(index).map(Value::Bytes),
        };
        self.columns.iter().enumerate().map(value).collect()
    }
}

impl Store {
    /// Whether no daemon has written in these tables.
    pub async fn is_unused(&self, tables: &[TableLayout]) -> Result<bool, Error> {
        let mut connection = self.read().await?;
        for table in tables {
            if count(&mut connection, &table.name).await? != table.seeded {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails for a new PostgreSQL store while the daemon's SQLite file is still in `folder`.
    pub async fn check_moved(&self, schema: &Schema, folder: &Path) -> Result<(), Error> {
        let file = schema.file_in(folder);
        let is_left = self.location().engine() == Engine::Postgres && file.exists();
        match is_left && self.is_unused(&schema.tables().await?).await? {
            true => Err(Error::NotMoved { location: self.location().clone(), file, owner: schema.owner }),
            false => Ok(()),
        }
    }

    /// Makes the tables those of `from`, in one transaction, and counts their rows.
    pub async fn replace(&self, tables: &[TableLayout], from: &mut AnyConnection) -> Result<u64, Error> {
        let (mut transaction, mut rows) = (self.write().await?, 0);
        for table in tables.iter().rev() {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {}", table.name)))
                .execute(&mut *transaction)
                .await?;
        }
        for table in tables {
            rows += table.copy(from, &mut transaction, "TRUE").await?;
        }
        transaction.commit().await.map(|()| rows)
    }
}
