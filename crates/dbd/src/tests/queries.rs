use std::sync::Arc;

use sluice_model::accounting::{AttemptRecord, Bounds, HistoryQuery};
use sluice_model::ids::{Gid, JobId, JobRef, StepId, Uid};
use sluice_model::job::{ArrayTasks, HetPart, JobState};
use sluice_store::{Engine, Value};
use sqlx::Row;

use super::build::{at, entry, everything, in_array, job, naming, ran, running, step, window};
use super::{Database, on_both_engines};
use crate::history::{Filter, search};

on_both_engines!(
    a_window_holds_the_jobs_that_were_eligible_in_it,
    states_are_those_within_the_window,
    the_last_matching_attempt_stands_for_a_job,
    arrays_and_steps_are_selected_by_name,
    components_are_selected_together_or_alone,
    every_list_narrows_the_answer,
    a_long_history_comes_in_order_and_through_indexes,
);

fn in_states(states: &[JobState], mut query: HistoryQuery) -> HistoryQuery {
    query.filter.states = states.into();
    query
}

async fn a_window_holds_the_jobs_that_were_eligible_in_it(database: &Database) {
    let lives = [0, 1, 59, 60, 61, 240, 241, 100_000, 15_728_640, 15_728_641, 90_000_000];
    let reaching_in = (1..).zip(lives).map(|(id, life)| ran(job(id, -life), -life, 0));
    let just_missing = (21..).zip(lives).map(|(id, life)| ran(job(id, -life - 1), -1, -1));
    let held = AttemptRecord { eligible: None, ..job(40, 1) };
    let others = [held, job(41, -99_000_000), job(42, 9), job(43, 10)];
    database.deliver(vec![entry(1, reaching_in.chain(just_missing).chain(others))]).await;
    assert_eq!(database.ids(window(0, 10)).await, [41, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 42]);
    assert_eq!(database.ids(naming("40")).await, [40]);
}

async fn states_are_those_within_the_window(database: &Database) {
    use JobState::{Cancelled, Completed, Pending, Running, Suspended};
    let cancelled = AttemptRecord { state: Cancelled, end: Some(at(5)), ..job(2, 0) };
    let suspended = AttemptRecord { state: Suspended, suspended_at: Some(at(30)), ..running(job(3, 0), 0) };
    database.deliver(vec![entry(1, [ran(job(1, 0), 10, 20), cancelled, suspended, job(4, 0)])]).await;
    let cases: [(&[JobState], i64, &[u32]); 8] = [
        (&[Pending], 4, &[1, 2, 4]),
        (&[Pending], 10, &[4]),
        (&[Running], 9, &[]),
        (&[Running], 10, &[1]),
        (&[Running], 20, &[]),
        (&[Completed, Cancelled], 20, &[1]),
        (&[Completed, Cancelled], 21, &[]),
        (&[Suspended], 30, &[3]),
    ];
    for (states, time, ids) in cases {
        assert_eq!(
            database.ids(in_states(states, window(time, time + 1))).await,
            ids,
            "{states:?} at {time}"
        );
    }
}

async fn the_last_matching_attempt_stands_for_a_job(database: &Database) {
    let first = AttemptRecord { state: JobState::Requeued, ..ran(job(1, 0), 1, 5) };
    let mut second = AttemptRecord { created: first.created, ..ran(job(1, 5), 6, 9) };
    second.attempt.number = 1;
    database.deliver(vec![entry(1, [first.clone()]), entry(2, [second.clone()])]).await;
    let both = [first, second];
    assert_eq!(database.attempts(everything()).await, both[1..]);
    assert_eq!(database.attempts(window(0, 3)).await, both[..1]);
    assert_eq!(database.attempts(in_states(&[JobState::Requeued], naming("1"))).await, both[..1]);
    assert_eq!(database.attempts(HistoryQuery { duplicates: true, ..naming("1") }).await, both);
}

async fn arrays_and_steps_are_selected_by_name(database: &Database) {
    let waiting = in_array(job(1, 0), 1, ArrayTasks::Folded("2-9".parse().unwrap()));
    let task = |id, index| in_array(running(job(id, 0), 1), 1, ArrayTasks::One(index));
    let mut first = entry(1, [waiting, job(2, 0), task(3, 1), task(4, 0)]);
    first.steps.extend([10, 2].map(|number| step(&task(3, 1), StepId::Numbered(number))));
    database.deliver(vec![first]).await;
    let cases = [
        ("2,1", "1_0 batch; 1_1 batch 2 10; 1_[2-9]; 2"),
        ("3", "1_1 batch 2 10"),
        ("1_1.2,1_0", "1_0 batch; 1_1 2"),
        ("1_[1-3].batch,1_7", "1_1 batch; 1_[2-3,7]"),
        ("2_0,3_1,1_10", ""),
    ];
    for (jobs, expected) in cases {
        let entries = database.history(naming(jobs)).await.into_iter().map(|entry| {
            let id =
                entry.attempt.array.map_or(entry.attempt.attempt.job.to_string(), |part| part.to_string());
            entry.steps.iter().fold(id, |text, step| format!("{text} {}", step.step))
        });
        assert_eq!(entries.collect::<Vec<_>>().join("; "), expected);
    }
}

async fn components_are_selected_together_or_alone(database: &Database) {
    let part = |offset| AttemptRecord {
        het: Some(HetPart { leader: JobId(1), offset, size: 2 }),
        ..job(1 + offset, 0)
    };
    database.deliver(vec![entry(1, [part(0), part(1), job(3, 0)])]).await;
    let cases: [(&str, Option<bool>, &[u32]); 7] = [
        ("1", None, &[1, 2]),
        ("2", None, &[2]),
        ("1+1", None, &[2]),
        ("1+2,2+1,3+0", None, &[]),
        ("1", Some(false), &[1]),
        ("2", Some(true), &[1, 2]),
        ("1+0,3", Some(true), &[1, 2, 3]),
    ];
    for (jobs, whole_het, expected) in cases {
        let found = database.attempts(HistoryQuery { whole_het, ..naming(jobs) }).await;
        assert_eq!(Vec::from_iter(found.iter().map(|record| record.attempt.job.0)), expected, "{jobs}");
    }
}

async fn every_list_narrows_the_answer(database: &Database) {
    let mut wanted = AttemptRecord { partition: "dev,debug".into(), ..ran(job(1, 0), 1, 2) };
    (wanted.owner.uid, wanted.owner.gid, wanted.time_limit.0) = (Uid::ROOT, Gid(7), 5);
    let spec = Arc::make_mut(&mut wanted.spec);
    (spec.qos, spec.wckey) = (Some("high".into()), Some("llm".into()));
    Arc::make_mut(&mut spec.resources).constraint = Some(Box::new("ib&nvlink".parse().unwrap()));
    database.deliver(vec![entry(1, [wanted, job(2, 0)])]).await;
    let edits: [fn(&mut HistoryQuery); 13] = [
        |query| query.filter.users = vec![Uid(5), Uid::ROOT],
        |query| query.filter.except_users = vec![Uid(1000)],
        |query| query.groups = vec![Gid(7)],
        |query| query.filter.names = vec!["other".into(), "JOB1".into()],
        |query| query.filter.partitions = vec!["debug".into()],
        |query| query.filter.accounts = vec!["root".into()],
        |query| query.filter.qos = vec!["high".into()],
        |query| query.filter.wckeys = vec!["llm".into()],
        |query| query.filter.nodes = vec!["dgx02".into()],
        |query| query.constraints = vec!["nvlink".into(), "ib".into()],
        |query| query.cpus = Some(Bounds { min: 4, max: 4 }),
        |query| query.nodes = Some(Bounds { min: 1, max: 8 }),
        |query| query.time_limit_minutes = Some(Bounds { min: 0, max: 59 }),
    ];
    for (edit, from) in edits.iter().flat_map(|edit| [(edit, 0), (edit, 1)]) {
        let mut query = window(from, 10);
        edit(&mut query);
        assert_eq!(database.ids(query.clone()).await, [1], "{query:?}");
    }
}

async fn a_long_history_comes_in_order_and_through_indexes(database: &Database) {
    let jobs = (1..=3000).rev().map(|id| {
        let submitted = i64::from(id / 7) * 600;
        let mut record = ran(job(id, submitted), submitted, submitted + 30);
        record.owner.uid = Uid(id % 50);
        record
    });
    database.deliver(vec![entry(1, jobs)]).await;
    assert_eq!(database.ids(everything()).await, Vec::from_iter(1..=3000));

    let engine = database.store.location().engine();
    if engine == Engine::Postgres {
        database.execute("ANALYZE").await;
    }
    let mut day = window(6000, 9000);
    day.filter.users = vec![Uid(7)];
    let day = Filter::new(day);
    let mut statements = search::named(&JobRef::parse_list("5,6_1").unwrap(), 100);
    statements
        .extend([search::carried_over(&day, 100), search::submitted_after(&day, (day.from.0, -1, -1), 100)]);
    let indexes = ["jobs_by_job_id", "jobs_by_array", "jobs_by_life", "jobs_by_user"];
    for (statement, index) in statements.into_iter().zip(indexes) {
        let (explain, column) =
            if engine == Engine::Sqlite { ("EXPLAIN QUERY PLAN", 3) } else { ("EXPLAIN", 0) };
        let query = Value::query(format!("{explain} {}", statement.sql), statement.parameters);
        let rows = query.fetch_all(&mut *database.store.read().await.unwrap()).await.unwrap();
        let plan = rows.iter().map(|row| row.get(column)).collect::<Vec<String>>().join("\n");
        assert!(plan.contains(index) && !plan.contains("Seq Scan") && !plan.contains("SCAN "), "{plan}");
    }
}
