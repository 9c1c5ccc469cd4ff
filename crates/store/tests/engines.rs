//! The same promises, on both engines.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sluice_store::{Error, Location, Schema, Store, Table, Value};
use sluice_tests::postgres::Postgres;

const CREATE: &str = "CREATE TABLE notes (id BIGINT PRIMARY KEY, title TEXT, body BYTEA);";
const SCHEMA: Schema = Schema { owner: "notes", migrations: &[CREATE] };
const NOTES: Table = Table { name: "notes", key: &["id"], values: &["title", "body"] };

async fn save(store: &Store, ids: std::ops::Range<i64>, title: Option<&str>) -> Result<(), Error> {
    let mut transaction = store.write().await?;
    let rows = ids.map(|id| vec![id.into(), title.into(), Value::from(b"12\0".to_vec())]);
    transaction.upsert(&NOTES, rows.collect()).await?;
    transaction.commit().await
}

async fn notes(store: &Store) -> Vec<(i64, Option<String>, Vec<u8>)> {
    let mut reader = store.read().await.unwrap();
    sqlx::query_as("SELECT id, title, body FROM notes ORDER BY id").fetch_all(&mut *reader).await.unwrap()
}

async fn transactions_are_whole_and_isolated(store: &Store) {
    save(store, 0..87, None).await.unwrap();
    save(store, 86..88, Some("it's $1")).await.unwrap();
    let saved = notes(store).await;
    assert_eq!(saved.len(), 88);
    assert_eq!(saved[85..87], [(85, None, b"12\0".to_vec()), (86, Some("it's $1".into()), b"12\0".to_vec())]);
    for commit in [false, true] {
        let mut transaction = store.write().await.unwrap();
        transaction.delete("notes", "id", &Vec::from_iter(1..88)).await.unwrap();
        assert_eq!(notes(store).await, saved);
        if commit {
            transaction.commit().await.unwrap();
        }
    }
    assert_eq!(notes(store).await, saved[..1]);
    assert!(sqlx::query("DELETE FROM notes").execute(&mut *store.read().await.unwrap()).await.is_err());
}

async fn migrations_only_go_forward(location: &Location) {
    let open = async |owner, migrations| Store::open(location.clone(), &Schema { owner, migrations }).await;
    let changed = open("notes", &["CREATE TABLE notes (id BIGINT)"]).await;
    assert!(matches!(changed, Err(Error::Changed { version: 1, .. })));
    let upgraded = open("notes", &[CREATE, "ALTER TABLE notes ADD COLUMN author TEXT"]).await.unwrap();
    assert_eq!(notes(&upgraded).await.len(), 1);
    open("other", &["CREATE TABLE other (id BIGINT)"]).await.unwrap();
    assert!(matches!(open("notes", &[CREATE]).await, Err(Error::Newer { version: 2, .. })));
}

#[tokio::test]
async fn sqlite_is_private_and_synced() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("100% odd?#/notes.db");
    let store = Store::open(Location::file(&file), &SCHEMA).await.unwrap();
    transactions_are_whole_and_isolated(&store).await;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [file.parent().unwrap(), &file, &file.with_extension("db-wal")].map(mode),
        [0o700, 0o600, 0o600]
    );
    let mut transaction = store.write().await.unwrap();
    let level: i64 = sqlx::query_scalar("PRAGMA synchronous").fetch_one(&mut *transaction).await.unwrap();
    assert_eq!(level, 2);
    transaction.commit().await.unwrap();
    migrations_only_go_forward(store.location()).await;
}

#[tokio::test]
async fn postgres_is_synced_and_reached_again_after_a_restart() {
    let mut server = Postgres::start();
    server.query("ALTER DATABASE postgres SET synchronous_commit = off");
    let location = Location::new(Some(&server.url()), Path::new("unused")).unwrap();
    let store = Store::open(location, &SCHEMA).await.unwrap();
    transactions_are_whole_and_isolated(&store).await;
    server.stop();
    assert!(matches!(save(&store, 0..1, None).await, Err(Error::Open { .. })));
    for title in ["after a failure", "without a failure"] {
        server.stop();
        server.resume();
        save(&store, 0..1, Some(title)).await.unwrap();
        assert_eq!(notes(&store).await[0].1.as_deref(), Some(title));
    }
    let mut transaction = store.write().await.unwrap();
    let level: String =
        sqlx::query_scalar("SHOW synchronous_commit").fetch_one(&mut *transaction).await.unwrap();
    assert_eq!(level, "on");
    let limit: String = sqlx::query_scalar("SHOW idle_in_transaction_session_timeout")
        .fetch_one(&mut *transaction)
        .await
        .unwrap();
    assert_eq!(limit, "30s");
    transaction.commit().await.unwrap();
    migrations_only_go_forward(store.location()).await;
}

#[tokio::test]
async fn postgres_must_hold_any_text() {
    let server = Postgres::start();
    server.query("CREATE DATABASE old ENCODING LATIN1 TEMPLATE template0");
    let location = Location::new(Some(&server.url().replace("/postgres?", "/old?")), Path::new("unused"));
    assert!(matches!(Store::open(location.unwrap(), &SCHEMA).await, Err(Error::Encoding { .. })));
}
