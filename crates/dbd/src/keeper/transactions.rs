//! Reads the log of changes, a page at a time.

use sluice_model::access::{Concerned, Private};
use sluice_model::accounts::edit::{Transaction, TransactionQuery};
use sluice_model::time::Timestamp;
use sluice_rpc::pb;

use super::{Error, Keeper, Sight, tables};

const BATCH_ROWS: usize = 256;

fn admits(query: &TransactionQuery, line: &Transaction) -> bool {
    let names = |wanted: &[String], named: &[String]| {
        wanted.is_empty()
            || named.iter().any(|name| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)))
    };
    (query.ids.is_empty() || query.ids.contains(&line.id))
        && names(&query.actions, std::slice::from_ref(&line.action))
        && names(&query.actors, std::slice::from_ref(&line.actor))
        && names(&query.clusters, &line.clusters)
        && names(&query.accounts, &line.accounts)
        && names(&query.users, &line.users)
}

/// Where accounts or users are private, a line is its actor's.
fn is_seen(sight: &Sight, line: &Transaction) -> bool {
    let actor = Concerned { user: Some(&line.actor), ..Concerned::default() };
    sight.sees(Private::Users, actor) && sight.sees(Private::Accounts, actor)
}

impl Keeper {
    /// The next lines that match after the id `after`, which it moves on. There may be none; `None` is the end.
    pub async fn transactions(
        &self,
        query: &TransactionQuery,
        sight: &Sight,
        after: &mut u64,
    ) -> Result<Option<Vec<Transaction>>, Error> {
        let sql = format!(
            "SELECT record FROM registry_log WHERE id > $1 AND at_ms >= $2 AND at_ms < $3 ORDER BY id LIMIT {BATCH_ROWS}"
        );
        let (from, until) = (query.from.unwrap_or_default(), query.until.unwrap_or(Timestamp::NEVER));
        let bounds = vec![after.cast_signed().into(), from.0.into(), until.0.into()];
        let mut lines: Vec<Transaction> =
            tables::select::<_, pb::Transaction>(&mut *self.store.read().await?, sql, bounds).await?;
        let Some(last) = lines.last() else { return Ok(None) };
        *after = last.id;
        lines.retain(|line| admits(query, line) && is_seen(sight, line));
        Ok(Some(lines))
    }
}
