//! Whether a compute node may speak for a user, which it may while they have a job on it.

use sluice_model::access::{Caller, Witness};
use sluice_model::hostlist;
use sluice_store::{Error, Store};

use crate::rows::UNBOUNDED_CLASS;

/// Goes by the history, so that it holds while the controller is away.
pub async fn examine(store: &Store, caller: &mut Caller) -> Result<(), Error> {
    let Witness::ComputeNode { node, has_job } = &mut caller.witness else { return Ok(()) };
    let running = sqlx::query_scalar(
        "SELECT DISTINCT node_list FROM jobs
         WHERE life_class = $1 AND uid = $2 AND started_ms IS NOT NULL AND ended_ms IS NULL",
    );
    let running = running.bind(i64::from(UNBOUNDED_CLASS)).bind(i64::from(caller.uid.0));
    let lists: Vec<String> = running.fetch_all(&mut *store.read().await?).await?;
    *has_job = lists.iter().any(|list| hostlist::expand(list).is_ok_and(|names| names.contains(node)));
    Ok(())
}
