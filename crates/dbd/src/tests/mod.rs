//! One suite, run on SQLite and on PostgreSQL.

pub mod build;
mod ingest;
mod keeper;
mod queries;
mod reports;
mod service;

use std::path::Path;
use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, Delivery, HistoryEntry, HistoryQuery, LedgerEntry};
use sluice_model::ids::StoreId;
use sluice_rpc::ToWire;
use sluice_store::{Location, Store};
use sluice_tests::postgres::Postgres;
use sqlx::AssertSqlSafe;

use crate::SCHEMA;
use crate::history::History;

/// Runs each `async fn(&Database)` as one test for each engine.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                $crate::tests::on_sqlite(super::$test).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                $crate::tests::on_postgres(super::$test).await;
            }
        )*}
    };
}
use on_both_engines;

async fn on_sqlite(test: impl AsyncFnOnce(&Database)) {
    let folder = tempfile::tempdir().unwrap();
    test(&Database::open(Location::file(&folder.path().join("dbd.sqlite"))).await).await;
}

async fn on_postgres(test: impl AsyncFnOnce(&Database)) {
    let server = Postgres::start();
    test(&Database::open(Location::new(Some(&server.url()), Path::new("unused")).unwrap()).await).await;
}

struct Database {
    store: Arc<Store>,
}

impl Database {
    async fn open(location: Location) -> Self {
        Self { store: Arc::new(Store::open(location, &SCHEMA).await.unwrap()) }
    }

    async fn deliver_from(&self, cluster: &str, store: u64, entries: Vec<LedgerEntry>) -> u64 {
        let delivery = Delivery { cluster: cluster.into(), store: StoreId(store), entries };
        crate::ingest::deliver(&self.store, delivery.to_wire()).await.unwrap()
    }

    async fn deliver(&self, entries: Vec<LedgerEntry>) -> u64 {
        self.deliver_from("alpha", 1, entries).await
    }

    async fn history(&self, query: HistoryQuery) -> Vec<HistoryEntry> {
        let (mut history, mut entries) = (History::start(&self.store, query).await.unwrap(), Vec::new());
        while let Some(batch) = history.next_batch().await.unwrap() {
            entries.extend(batch);
        }
        entries
    }

    async fn attempts(&self, query: HistoryQuery) -> Vec<AttemptRecord> {
        self.history(query).await.into_iter().map(|entry| entry.attempt).collect()
    }

    async fn ids(&self, query: HistoryQuery) -> Vec<u32> {
        self.attempts(query).await.iter().map(|record| record.attempt.job.0).collect()
    }

    async fn number(&self, sql: &str) -> i64 {
        let sql = AssertSqlSafe(format!("SELECT CAST(({sql}) AS BIGINT)"));
        sqlx::query_scalar(sql).fetch_one(&mut *self.store.read().await.unwrap()).await.unwrap()
    }

    async fn execute(&self, sql: &'static str) {
        let mut transaction = self.store.write().await.unwrap();
        sqlx::query(sql).execute(&mut *transaction).await.unwrap();
        transaction.commit().await.unwrap();
    }
}
