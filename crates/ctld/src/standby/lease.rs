//! The lease on PostgreSQL, which says whose turn it is to lead.
//!
//! It runs on the database's clock, and a holder counts on its own steady clock from before it asked, so no two
//! hosts' clocks are ever compared.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sluice_store::{Engine, Location, Value};
use sqlx::AnyConnection;
use tokio::time::{Instant, sleep, timeout, timeout_at};

const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// The host that has the lease now.
pub async fn leader(location: &Location) -> Result<Option<String>> {
    if location.engine() == Engine::Sqlite {
        return Ok(None);
    }
    let sql = sqlx::AssertSqlSafe(format!("SELECT holder FROM ctld_lease WHERE expires >= {NOW}"));
    Ok(sqlx::query_scalar(sql).fetch_optional(&mut location.connect().await?).await?)
}

/// The times that follow from `controller.lease`, within which a standby is to have taken over.
#[derive(Debug, Clone, Copy)]
struct Timing {
    /// Between renewals.
    pace: Duration,
    /// After a renewal, until the holder stops by itself.
    trusted: Duration,
    /// After a renewal, until others may take the lease.
    granted: Duration,
    /// Between a standby's tries, and a holder's after a failure.
    retry: Duration,
    /// For one statement, after which its connection is replaced.
    patience: Duration,
}

impl Timing {
    fn of(lease: Duration) -> Self {
        let (trusted, granted) = (lease * 17 / 20, lease * 18 / 20);
        Self { pace: lease / 10, trusted, granted, retry: lease / 25, patience: lease / 2 }
    }
}

/// One spell of holding the lease. Once it has run out, no renewal brings it back.
#[derive(Clone)]
pub struct Tenure {
    token: i64,
    end: Arc<Mutex<Instant>>,
}

impl Tenure {
    pub fn token(&self) -> i64 {
        self.token
    }

    pub fn holds(&self) -> bool {
        self.with_end(|end| Instant::now() < *end)
    }

    pub fn end(&self) {
        self.with_end(|end| *end = Instant::now().min(*end));
    }

    fn extend(&self, until: Instant) {
        self.with_end(|end| *end = if Instant::now() < *end { until } else { *end });
    }

    fn with_end<T>(&self, work: impl FnOnce(&mut Instant) -> T) -> T {
        work(&mut self.end.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// It has a connection of its own, so that a renewal never waits behind a commit.
pub struct Lease {
    location: Location,
    host: String,
    timing: Timing,
    connection: Option<AnyConnection>,
}

impl Lease {
    pub fn new(location: Location, host: String, length: Duration) -> Self {
        Self { location, host, timing: Timing::of(length), connection: None }
    }

    pub async fn pause(&self) {
        sleep(self.timing.retry).await;
    }

    /// Takes the lease if it has run out, or is this host's: left by its last run, or handed to it.
    pub async fn try_take(&mut self) -> Result<Option<Tenure>> {
        let (token, asked) = (getrandom::u64()? as i64, Instant::now());
        let sql = format!(
            "UPDATE ctld_lease SET expires = {NOW} + $1, token = $2, holder = $3 WHERE holder = $3 OR expires < {NOW}"
        );
        let is_taken = self.change(sql, [self.granted(), token.into(), self.host.clone().into()]).await?;
        Ok(is_taken.then(|| Tenure { token, end: Arc::new(Mutex::new(asked + self.timing.trusted)) }))
    }

    /// Renews the lease until it is lost, and says why.
    pub async fn keep(mut self, tenure: Tenure) -> anyhow::Error {
        let (mut pause, mut failure) = (self.timing.pace, None);
        while tenure.holds() {
            let renewal = async {
                sleep(pause).await;
                let (sql, asked) =
                    (format!("UPDATE ctld_lease SET expires = {NOW} + $1 WHERE token = $2"), Instant::now());
                anyhow::Ok(self.change(sql, [self.granted(), tenure.token.into()]).await?.then_some(asked))
            };
            match timeout_at(tenure.with_end(|end| *end), renewal).await {
                Ok(Ok(Some(asked))) => {
                    tenure.extend(asked + self.timing.trusted);
                    (pause, failure) = (self.timing.pace, None);
                }
                Ok(Ok(None)) => return anyhow!("another controller has the lease"),
                Ok(Err(error)) => (pause, failure) = (self.timing.retry, Some(error)),
                Err(_) => {}
            }
        }
        let ran_out = "the lease ran out before it was renewed";
        failure.map_or_else(|| anyhow!(ran_out), |failure| failure.context(ran_out))
    }

    /// Spares the next leader its wait. For one lease, only `heir` may be that, if there is one.
    pub async fn give_up(&mut self, tenure: &Tenure, heir: Option<String>) -> Result<()> {
        let reserved = if heir.is_some() { self.granted() } else { Value::from(-1_i64) };
        let sql =
            format!("UPDATE ctld_lease SET expires = {NOW} + $1, token = 0, holder = $3 WHERE token = $2");
        self.change(sql, [reserved, tenure.token.into(), heir.unwrap_or_default().into()]).await.map(drop)
    }

    fn granted(&self) -> Value {
        (self.timing.granted.as_millis() as i64).into()
    }

    /// Says whether the statement changed the row.
    async fn change(&mut self, sql: String, values: impl IntoIterator<Item = Value>) -> Result<bool> {
        let query = Value::query(sql, values);
        let attempt = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.location.connect().await?,
            };
            let changed = query.execute(&mut connection).await.map_err(sluice_store::Error::from)?;
            self.connection = Some(connection);
            anyhow::Ok(changed.rows_affected() == 1)
        };
        let outcome = timeout(self.timing.patience, attempt).await;
        outcome.ok().with_context(|| format!("the database {} does not answer", self.location))?
    }
}
