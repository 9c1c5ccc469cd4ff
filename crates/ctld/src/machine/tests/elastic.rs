//! Elastic jobs, and the nodes that a job's datasets draw it to.

use std::sync::Arc;

use sluice_model::agent::Report;
use sluice_model::command::{JobAction, JobChanges};
use sluice_model::dataset::{CachedVersions, DatasetUse};
use sluice_model::ids::JobId;
use sluice_model::time::TimeLimit;

use super::preemption::{ask, noticed, submit};
use super::rig::{ALICE, Rig, attempt};

const NODES: &str = "NodeName=n[1-4] CPUs=16 RealMemory=4000 Gres=gpu:8\nSlurmdTimeout=10";
const TIERS: &str = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE
    PartitionName=high Nodes=ALL PriorityTier=9\nPartitionName=low Nodes=ALL GraceTime=30";

fn submit_range(rig: &mut Rig, partition: &str, (min, max): (u32, u32)) -> u32 {
    rig.submit(|job| {
        ask(job, partition, 8, "");
        let asked = Arc::make_mut(&mut job.spec.resources);
        (asked.min_nodes, asked.max_nodes, asked.is_elastic) = (Some(min), Some(max), min < max);
    })
}

fn sizes(rig: &Rig, job: u32) -> Vec<u64> {
    let record = rig.ledger.iter().rfind(|record| record.attempt.job == JobId(job)).unwrap();
    record
        .earlier_sizes
        .iter()
        .map(|size| &size.allocated)
        .chain([&record.allocated])
        .map(|tres| tres.nodes)
        .collect()
}

#[test]
fn it_grows_and_gives_back_what_a_waiting_job_needs() {
    let mut rig = Rig::new(NODES);
    submit_range(&mut rig, "main", (2, 2));
    submit_range(&mut rig, "main", (2, 4));
    rig.pass(1);
    rig.outgoing();
    rig.finish("1", 0);
    rig.pass(2);
    assert_eq!(rig.outgoing().iter().filter(|order| order.contains("allocate 2-0")).count(), 4);

    submit(&mut rig, "main", 8, "");
    rig.pass(5);
    assert_eq!(rig.outgoing()[0], "n1 terminate 2-0 Preempted");
    assert_eq!(rig.queue()[1..], ["2 R n[3-4,2]", "3 PD Resources"]);
    rig.restart();
    for node in ["n1", "n2", "n3", "n4"] {
        rig.register(node, |agent| agent.held = vec![attempt(2, 0)]);
    }
    assert_eq!(rig.queue()[2], "3 PD Resources");
    rig.release("n1", attempt(2, 0));
    assert_eq!(rig.queue()[2], "3 R n1");
    rig.finish("3", 0);
    rig.pass(45);
    assert_eq!(sizes(&rig, 2), [2, 4, 3]);
    rig.pass(15);
    assert_eq!(sizes(&rig, 2), [2, 4, 3, 4]);
    assert_eq!(rig.machine.state().jobs[&JobId(2)].run.as_ref().unwrap().allocation.shares.len(), 4);
}

#[test]
fn it_neither_grows_nor_shrinks_for_a_job_that_would_wait_all_the_same() {
    let mut rig = Rig::new(NODES);
    submit(&mut rig, "main", 8, "");
    submit_range(&mut rig, "main", (2, 4));
    submit_range(&mut rig, "main", (4, 4));
    rig.finish("1", 0);
    rig.pass(70);
    assert_eq!(sizes(&rig, 2), [2, 3]);
    rig.command(ALICE, "3", JobAction::Cancel).unwrap();
    rig.pass(1);
    assert_eq!(sizes(&rig, 2), [2, 3, 4]);
}

#[test]
fn a_preemptor_takes_loans_before_any_victim_and_the_whole_job_only_if_it_must() {
    let mut rig = Rig::new(&format!("{NODES}\n{TIERS}"));
    submit(&mut rig, "low", 8, "n1");
    submit_range(&mut rig, "low", (2, 4));
    submit(&mut rig, "high", 8, "");
    assert_eq!((noticed(&rig), &*rig.queue()[1]), (vec![], "2 R n[2-3]"));
    rig.release("n4", attempt(2, 0));
    assert_eq!(rig.queue()[2], "3 R n4");
    submit(&mut rig, "high", 8, "n3");
    assert_eq!(noticed(&rig), [2]);
}

#[test]
fn a_preemptor_that_names_a_node_gets_that_one() {
    let mut rig = Rig::new(&format!("{NODES}\n{TIERS}"));
    submit_range(&mut rig, "low", (3, 4));
    submit(&mut rig, "high", 8, "n2");
    rig.release("n2", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 R n[1,3-4]", "2 R n2"]);
}

#[test]
fn a_second_elastic_job_takes_back_only_its_minimum() {
    let mut rig = Rig::new(NODES);
    submit_range(&mut rig, "main", (1, 4));
    submit_range(&mut rig, "main", (1, 4));
    rig.pass(1);
    assert_eq!(sizes(&rig, 1), [1, 4, 3]);
}

#[test]
fn a_wide_job_gathers_nodes_beside_the_loans_that_it_will_get() {
    let mut rig = Rig::new(NODES);
    let submit_for = |rig: &mut Rig, minutes, nodes| {
        rig.submit(|job| {
            ask(job, "main", 8, "");
            (job.spec.time_limit, Arc::make_mut(&mut job.spec.resources).min_nodes) =
                (Some(TimeLimit(minutes)), Some(nodes));
        })
    };
    submit_for(&mut rig, 10, 1);
    submit_for(&mut rig, 20, 1);
    submit_range(&mut rig, "main", (1, 2));
    rig.pass(1);
    submit_for(&mut rig, 60, 3);
    submit_for(&mut rig, 60, 1);
    rig.finish("1", 0);
    rig.pass(1);
    assert!(rig.queue()[4].starts_with("5 PD"), "{:?}", rig.queue());
    rig.finish("2", 0);
    rig.pass(1);
    rig.release("n4", attempt(3, 0));
    assert_eq!(rig.queue()[3], "4 R n[1-2,4]");
}

#[test]
fn it_outlives_lost_nodes_down_to_its_minimum() {
    let mut rig = Rig::new(NODES);
    submit_range(&mut rig, "main", (3, 4));
    rig.alive.retain(|node| node != "n2");
    rig.pass(15);
    assert_eq!(rig.queue(), ["1 R n[1,3-4]"]);
    rig.alive.retain(|node| node != "n3");
    rig.pass(15);
    assert_eq!(rig.machine.state().jobs[&JobId(1)].restarts, 1);
}

#[test]
fn shrinking_it_by_hand_lowers_its_maximum() {
    let mut rig = Rig::new(NODES);
    submit_range(&mut rig, "main", (2, 4));
    rig.command(
        ALICE,
        "1",
        JobAction::Update(JobChanges { min_nodes: Some(3), ..JobChanges::default() }.into()),
    )
    .unwrap();
    rig.release("n4", attempt(1, 0));
    rig.pass(70);
    assert_eq!(sizes(&rig, 1), [2, 4, 3]);
}

#[test]
fn a_job_goes_where_most_of_its_data_is_but_does_not_wait_for_that() {
    let mut rig = Rig::new(NODES);
    let [small, large] = [(1, 10), (2, 1000)].map(|(dataset, bytes)| DatasetUse {
        dataset,
        bytes,
        version: Some(1),
        ..DatasetUse::default()
    });
    for (node, cached) in [("n2", &small), ("n3", &large)] {
        rig.report(node, Report::Cached(CachedVersions { versions: vec![cached.id()] }));
    }
    for _ in 0..3 {
        rig.submit(|job| {
            ask(job, "main", 8, "");
            Arc::make_mut(&mut job.spec.resources).datasets = vec![small.clone(), large.clone()];
        });
    }
    assert_eq!(rig.queue(), ["1 R n3", "2 R n2", "3 R n1"]);
}
