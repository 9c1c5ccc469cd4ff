//! The SQL that finds candidates for a query through the indexes. [`Filter`] has the last word.
//!
//! Numbers stand in the text, so that the planner sees them. Users' text is always a parameter.

use std::collections::BTreeMap;

use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_store::Value;

use super::filter::Filter;
use crate::rows::{self, UNBOUNDED_CLASS, longest_life_ms, number_list};

/// A longer list of names is left to the filter.
const MAX_NAMES: usize = 16;
const ORDER: &str = "submitted_ms, sort_key, id";

/// A row's place in the answer: its values of [`ORDER`].
pub type Place = (i64, i64, i64);

pub struct Statement {
    pub sql: String,
    pub parameters: Vec<Value>,
}

/// The places of the jobs that are named, and of their fellow components. Named tasks cost a statement for each array.
pub fn named(jobs: &[JobRef], limit: usize) -> Vec<Statement> {
    let whole = number_list(jobs.iter().filter(|job| job.tasks.is_none()).map(|job| job.id.0));
    let mut ranges = BTreeMap::new();
    for job in jobs {
        if let Some((first, last)) = job.tasks.as_ref().and_then(|tasks| tasks.first().zip(tasks.last())) {
            let range = ranges.entry(job.id).or_insert((first, last));
            *range = (range.0.min(first), range.1.max(last));
        }
    }
    let tasks = ranges.into_iter().map(|(array, (first, last))| {
        vec![
            format!("array_id = {array} AND array_task BETWEEN {first} AND {last}"),
            format!("array_id = {array} AND array_task IS NULL"),
        ]
    });
    let components = format!("het_id IN (SELECT het_id FROM jobs named WHERE named.job_id IN ({whole}))");
    std::iter::once(vec![format!("job_id IN ({whole})"), format!("array_id IN ({whole})"), components])
        .chain(tasks)
        .map(|conditions| Statement { sql: union(conditions, limit), parameters: Vec::new() })
        .collect()
}

/// The places of the jobs that were submitted before the window and lived into it. A job's `life_class`
/// says how far back to look, so the cost does not grow with the length of the history.
pub fn carried_over(filter: &Filter, limit: usize) -> Statement {
    // `uid + 0` keeps the planner from choosing the index that holds all of a user's history.
    let (narrowing, parameters) = narrowing(filter, "uid + 0");
    let from = filter.from.0;
    let conditions = (0..=UNBOUNDED_CLASS).map(|class| {
        let earliest = match class {
            UNBOUNDED_CLASS => String::new(),
            _ => format!(" AND submitted_ms >= {}", from.saturating_sub(longest_life_ms(class))),
        };
        format!(
            "life_class = {class}{earliest} AND submitted_ms < {from} AND COALESCE(ended_ms, {from}) >= {from}{narrowing}"
        )
    });
    Statement { sql: union(conditions, limit), parameters }
}

/// The next rows after `place` that were submitted by the window's end.
pub fn submitted_after(filter: &Filter, place: Place, limit: usize) -> Statement {
    let (narrowing, parameters) = narrowing(filter, "uid");
    let latest = filter.until.0.saturating_add(1000);
    let condition = format!("({ORDER}) > {place:?} AND submitted_ms < {latest}{narrowing}");
    Statement { sql: format!("{} LIMIT {limit}", rows_where(&condition).sql), parameters }
}

/// Selects the place, the cluster, the record, and whether its job id has a later row.
pub fn rows_where(condition: &str) -> Statement {
    let sql = format!(
        "SELECT {ORDER}, cluster, record,
             (SELECT COUNT(*) FROM jobs later WHERE later.job_id = jobs.job_id AND later.id + 0 > jobs.id)
         FROM jobs WHERE {condition} ORDER BY {ORDER}"
    );
    Statement { sql, parameters: Vec::new() }
}

fn union(conditions: impl IntoIterator<Item = String>, limit: usize) -> String {
    let selects: Vec<_> = conditions
        .into_iter()
        .map(|condition| format!("SELECT {ORDER} FROM jobs WHERE {condition}"))
        .collect();
    format!("{} LIMIT {limit}", selects.join(" UNION ALL "))
}

/// Conditions that spare reading most of the records that the filter would turn down.
fn narrowing(filter: &Filter, uid: &str) -> (String, Vec<Value>) {
    let wanted = &filter.query.filter;
    let (mut sql, mut parameters) = (String::new(), Vec::new());
    if !wanted.users.is_empty() {
        sql += &format!(" AND {uid} IN ({})", number_list(wanted.users.iter().map(|user| user.0)));
    }
    if (1..=MAX_NAMES).contains(&wanted.names.len()) {
        parameters.extend(wanted.names.iter().map(|name| Value::from(rows::text(name))));
        let names: Vec<_> = (1..=parameters.len()).map(|number| format!("lower(${number})")).collect();
        sql += &format!(" AND lower(name) IN ({})", names.join(","));
    }
    if !wanted.states.is_empty() && !wanted.states.contains(&JobState::Pending) {
        sql += " AND state <> 'PENDING'";
    }
    (sql, parameters)
}
