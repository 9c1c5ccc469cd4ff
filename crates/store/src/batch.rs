//! Writes many rows in few statements, as each statement costs a round trip.

use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe};

use crate::{Engine, Error, Transaction};

/// The rows in a statement. Few sizes keep the statement cache small; the largest allows 500 columns.
const BATCH_SIZES: [usize; 5] = [64, 16, 4, 2, 1];

/// A parameter. A null has a type too, as PostgreSQL fixes the types when it prepares a statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(Some(value.into()))
            }
        }

        impl From<Option<$source>> for Value {
            fn from(value: Option<$source>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )*};
}

value_from!(i64 => Integer, u32 => Integer, String => Text, &str => Text, Vec<u8> => Bytes);

impl Value {
    /// The bytes that it keeps on the heap.
    pub(crate) fn length(&self) -> usize {
        match self {
            Self::Integer(_) => 0,
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Bytes(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }

    /// A query whose parameters are `values`. No user's text may be part of `sql`.
    pub fn query(sql: String, values: impl IntoIterator<Item = Self>) -> Query<'static, Any, AnyArguments> {
        values.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
            Self::Integer(number) => query.bind(number),
            Self::Text(text) => query.bind(text),
            Self::Bytes(bytes) => query.bind(bytes),
        })
    }
}

/// The columns that [`Transaction::upsert`] writes.
pub struct Table {
    pub name: &'static str,
    /// The primary key.
    pub key: &'static [&'static str],
    pub values: &'static [&'static str],
}

impl Transaction<'_> {
    /// Inserts or replaces rows, each the key's columns and then the rest. No two may have the same key.
    pub async fn upsert(&mut self, table: &Table, rows: Vec<Vec<Value>>) -> Result<(), Error> {
        let (name, key) = (table.name, table.key.join(","));
        let columns = [table.key, table.values].concat();
        let updates: Vec<_> =
            table.values.iter().map(|column| format!("{column}=excluded.{column}")).collect();
        let action =
            if updates.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", updates.join(",")) };
        let before = format!("INSERT INTO {name} ({}) VALUES ", columns.join(","));
        self.in_batches(&before, &format!(" ON CONFLICT ({key}) DO {action}"), columns.len(), rows).await
    }

    /// Deletes the rows whose integer `column` holds one of `ids`.
    pub async fn delete(
        &mut self,
        table: &'static str,
        column: &'static str,
        ids: &[i64],
    ) -> Result<(), Error> {
        let rows = ids.iter().map(|id| vec![Value::from(*id)]).collect();
        self.in_batches(&format!("DELETE FROM {table} WHERE {column} IN ("), ")", 1, rows).await
    }

    /// Deletes rows from a table whose key is one column.
    pub async fn delete_keys(&mut self, table: &Table, keys: Vec<Value>) -> Result<(), Error> {
        let before = format!("DELETE FROM {} WHERE {} IN (", table.name, table.key[0]);
        self.in_batches(&before, ")", 1, keys.into_iter().map(|key| vec![key]).collect()).await
    }

    pub(crate) async fn in_batches(
        &mut self,
        before: &str,
        after: &str,
        width: usize,
        rows: Vec<Vec<Value>>,
    ) -> Result<(), Error> {
        assert!(rows.iter().all(|row| row.len() == width), "a row does not fit {before}");
        let mut rows = rows.into_iter();
        while let Some(count) = BATCH_SIZES.into_iter().find(|size| *size <= rows.len()) {
            let sql = format!("{before}{}{after}", placeholders(self.engine, count, width));
            self.execute(Value::query(sql, rows.by_ref().take(count).flatten())).await?;
        }
        Ok(())
    }
}

/// `($1,$2),($3,$4)`
fn placeholders(engine: Engine, rows: usize, width: usize) -> String {
    let mut text = String::from("(");
    for index in 0..rows * width {
        if index > 0 {
            text += if index % width == 0 { "),(" } else { "," };
        }
        match engine {
            // SQLite finds a numbered parameter by a linear search.
            Engine::Sqlite => text.push('?'),
            Engine::Postgres => text += &format!("${}", index + 1),
        }
    }
    text + ")"
}
