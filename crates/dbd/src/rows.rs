//! Records as rows. `record` holds each whole; the other columns are for SQL, and hold only what both
//! engines accept, so that no record can be refused.

use std::collections::BTreeMap;

use prost::Message;
use sluice_model::accounting::{AttemptRecord, StepRecord};
use sluice_model::index_set::MAX_INDEX;
use sluice_model::time::Timestamp;
use sluice_model::tres::{GPU, Tres};
use sluice_rpc::{ToWire, pb};
use sluice_store::{Table, Value};

/// PostgreSQL refuses an index entry of more than about 2,700 bytes.
const MAX_KEY_BYTES: usize = 512;

/// The `life_class` of attempts that have not ended, or lived longer than any other class allows.
pub const UNBOUNDED_CLASS: u32 = 10;

/// The longest time from submission to end in a bounded `life_class`.
pub fn longest_life_ms(class: u32) -> i64 {
    60_000 << (2 * class)
}

/// Declares a table and the function that gives its row, so that names and values cannot drift apart.
macro_rules! table {
    ($table:ident = $name:literal, fn $row:ident($($parameter:ident: $type:ty),*)
        key { $($key:ident: $key_value:expr),* $(,)? } values { $($column:ident: $value:expr),* $(,)? }) => {
        pub const $table: Table =
            Table { name: $name, key: &[$(stringify!($key)),*], values: &[$(stringify!($column)),*] };

        pub fn $row($($parameter: $type),*) -> Vec<Value> {
            vec![$($key_value.into(),)* $($value.into()),*]
        }
    };
}

table!(JOBS = "jobs", fn job(id: i64, cluster: &str, record: &AttemptRecord) key { id: id } values {
    cluster: cluster,
    job_id: record.attempt.job.0,
    created_ms: record.created.0,
    attempt: record.attempt.number,
    array_id: record.array.as_ref().map(|part| part.array.0),
    array_task: record.array.as_ref().and_then(|part| part.index()),
    het_id: record.het.map(|part| part.leader.0),
    het_offset: record.het.map(|part| part.offset),
    name: text(&record.spec.name),
    uid: record.owner.uid.0,
    gid: record.owner.gid.0,
    user_name: text(&record.owner.user),
    group_name: text(&record.owner.group),
    account: record.spec.account.as_deref().map(text),
    qos: record.spec.qos.as_deref().map(text),
    wckey: record.spec.wckey.as_deref().map(text),
    partition_name: text(&record.partition),
    state: record.state.name(),
    exit_code: record.exit.code,
    exit_signal: record.exit.signal,
    time_limit_minutes: record.time_limit.minutes(),
    submitted_ms: record.submitted.0,
    eligible_ms: millis(record.eligible),
    started_ms: millis(record.start),
    ended_ms: millis(record.end),
    run_seconds: run_seconds(record).map(count),
    node_list: text(&record.node_list),
    requested_cpus: count(record.requested.cpus),
    requested_memory_mb: count(record.requested.memory_mb),
    requested_nodes: count(record.requested.nodes),
    requested_gpus: count(record.requested.get(GPU)),
    requested_billing: count(record.requested.billing),
    allocated_cpus: count(record.allocated.cpus),
    allocated_memory_mb: count(record.allocated.memory_mb),
    allocated_nodes: count(record.allocated.nodes),
    allocated_gpus: count(record.allocated.get(GPU)),
    allocated_billing: count(record.allocated.billing),
    sort_key: sort_key(record),
    life_class: life_class(record),
    record: ToWire::<pb::AttemptRecord>::to_wire(record).encode_to_vec(),
});

table!(STEPS = "steps", fn step(job: i64, record: &StepRecord) key { job: job, step: record.step.to_string() } values {
    name: text(&record.name),
    state: record.state.name(),
    exit_code: record.exit.code,
    exit_signal: record.exit.signal,
    started_ms: record.start.0,
    ended_ms: millis(record.end),
    node_list: text(&record.node_list),
    tasks: record.tasks,
    allocated_cpus: count(record.allocated.cpus),
    allocated_memory_mb: count(record.allocated.memory_mb),
    allocated_nodes: count(record.allocated.nodes),
    allocated_gpus: count(record.allocated.get(GPU)),
    user_cpu_us: record.usage.map(|usage| count(usage.user_cpu_us)),
    system_cpu_us: record.usage.map(|usage| count(usage.system_cpu_us)),
    max_rss_bytes: record.usage.map(|usage| count(usage.max_rss_bytes)),
    record: ToWire::<pb::StepRecord>::to_wire(record).encode_to_vec(),
});

pub const JOB_TRES: Table =
    Table { name: "job_tres", key: &["job", "tres"], values: &["requested", "allocated"] };
pub const STEP_TRES: Table =
    Table { name: "step_tres", key: &["job", "step", "tres"], values: &["allocated"] };

pub fn job_tres(job: i64, record: &AttemptRecord) -> impl Iterator<Item = Vec<Value>> {
    named([&record.requested, &record.allocated]).into_iter().map(move |(name, [requested, allocated])| {
        vec![job.into(), name.into(), requested.into(), allocated.into()]
    })
}

pub fn step_tres(job: i64, record: &StepRecord) -> impl Iterator<Item = Vec<Value>> {
    named([&record.allocated]).into_iter().map(move |(name, [allocated])| {
        vec![job.into(), record.step.to_string().into(), name.into(), allocated.into()]
    })
}

/// Each name once, with its amount in each list.
fn named<const N: usize>(lists: [&Tres; N]) -> BTreeMap<String, [i64; N]> {
    let mut amounts = BTreeMap::new();
    for (position, list) in lists.iter().enumerate() {
        for entry in &list.named {
            amounts.entry(key_text(&entry.name)).or_insert([0; N])[position] = count(entry.count);
        }
    }
    amounts
}

/// PostgreSQL refuses NUL in text.
pub fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub fn key_text(whole: &str) -> String {
    text(&whole[..whole.floor_char_boundary(MAX_KEY_BYTES)])
}

fn count(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn millis(time: Option<Timestamp>) -> Option<i64> {
    time.map(|time| time.0)
}

/// sacct's `ElapsedRaw`, once the attempt has ended.
fn run_seconds(record: &AttemptRecord) -> Option<u64> {
    record.end.map(|end| record.run_time(None, end, None).elapsed)
}

/// By job id, with an array's tasks together in index order and its waiting ones last.
fn sort_key(record: &AttemptRecord) -> i64 {
    const WAITING: u32 = MAX_INDEX + 1;
    let (id, task) = match &record.array {
        Some(part) => (part.array, part.index().unwrap_or(WAITING)),
        None => (record.attempt.job, 0),
    };
    i64::from(id.0) * i64::from(WAITING + 1) + i64::from(task)
}

fn life_class(record: &AttemptRecord) -> u32 {
    let life = record.end.map_or(i64::MAX, |end| end.0.saturating_sub(record.submitted.0));
    (0..UNBOUNDED_CLASS).find(|class| life <= longest_life_ms(*class)).unwrap_or(UNBOUNDED_CLASS)
}

/// `1,2,3`, to stand in a query as it is. It is `NULL`, which equals nothing, if there are none.
pub fn number_list<T: Into<i64>>(numbers: impl IntoIterator<Item = T>) -> String {
    let numbers: Vec<_> = numbers.into_iter().map(|number| number.into().to_string()).collect();
    if numbers.is_empty() { "NULL".into() } else { numbers.join(",") }
}
