//! Preemption by partition and by QOS.

use std::sync::Arc;

use sluice_model::accounts::{Qos, Registry};
use sluice_model::agent::StepOutcome;
use sluice_model::command::JobAction;
use sluice_model::gres::Gres;
use sluice_model::ids::{JobId, QosId};
use sluice_model::job::JobState;
use sluice_model::licenses::Licenses;
use sluice_model::preemption::PreemptMode;
use sluice_model::signal::{ExitStatus, Signal};
use sluice_model::spec::{ArraySpec, Submission, WarningSignal};
use sluice_model::time::TimeLimit;
use sluice_sched::Wait;

use super::components::submit_on;
use super::rig::{ROOT, Rig, attempt};

const NODES: &str = "NodeName=n[1-2] CPUs=16 RealMemory=4000 Gres=gpu:8";

/// `low` has the grace time.
pub fn by_partition(mode: &str, grace: u32, more: &str) -> Rig {
    Rig::new(&format!(
        "{NODES}\nPreemptType=preempt/partition_prio\nPreemptMode={mode}\n{more}
        PartitionName=high Nodes=ALL PriorityTier=9\nPartitionName=low Nodes=ALL GraceTime={grace}"
    ))
}

pub fn ask(job: &mut Submission, partition: &str, gpus: u64, node: &str) {
    job.spec.partitions = vec![partition.into()];
    let resources = Arc::make_mut(&mut job.spec.resources);
    resources.gres_per_node = (gpus > 0).then(|| Gres::gpus(None, gpus)).into_iter().collect();
    resources.required_nodes = node.split_whitespace().map(Into::into).collect();
}

pub fn submit(rig: &mut Rig, partition: &str, gpus: u64, node: &str) -> u32 {
    rig.submit(|job| ask(job, partition, gpus, node))
}

pub fn noticed(rig: &Rig) -> Vec<u32> {
    let jobs = rig.machine.state().jobs.values();
    jobs.filter(|job| job.running().is_some_and(|run| run.eviction.is_some())).map(|job| job.id.0).collect()
}

pub fn by_qos(mode: &str, adjust: impl FnOnce(&mut [Qos; 3])) -> Rig {
    let mut rig = Rig::new(&format!("{NODES}\nPreemptType=preempt/qos\nPreemptMode={mode}"));
    let qos = |(id, name)| Qos { priority: id, grace_seconds: 30, ..Qos::named(QosId(id), name) };
    let mut all = [(1, "low"), (2, "normal"), (3, "prod")].map(qos);
    adjust(&mut all);
    rig.call(|machine| machine.set_registry(Registry { qos: all.into(), ..Registry::default() }.into()));
    rig
}

pub fn submit_as(rig: &mut Rig, qos: &str, gpus: u64, node: &str) -> u32 {
    rig.submit(|job| {
        ask(job, "main", gpus, node);
        (job.spec.qos, job.spec.time_limit) = (Some(qos.into()), Some(TimeLimit(60)));
    })
}

#[test]
fn a_victim_has_its_grace_time_and_is_then_requeued() {
    let mut rig = by_partition("REQUEUE", 30, "");
    submit(&mut rig, "low", 8, "n1");
    rig.outgoing();
    submit(&mut rig, "high", 8, "n1");
    assert_eq!(rig.outgoing(), ["n1 signal 1-0 TERM"]);
    rig.pass(29);
    assert_eq!(rig.queue(), ["1 R n1", "2 PD Resources"]);
    let snapshot = rig.machine.snapshot();
    let job = &snapshot.state.jobs[&JobId(2)];
    let wait = snapshot.outlook.wait(&snapshot.state.standing(job), &job.spec.resources, &job.size, "high");
    let Some(Wait::Preempting(wait)) = wait else { panic!("{wait:?}") };
    assert_eq!((wait.planned.nodes.as_str(), &wait.victims[..]), ("n1", &[JobId(1)][..]));
    assert_eq!(wait.planned.start.since(rig.now).as_secs(), 1);

    rig.pass(1);
    assert_eq!(rig.outgoing(), ["n1 terminate 1-0 Preempted"]);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 PD Resources", "2 R n1"]);
    assert!(rig.ledger.iter().any(|one| one.attempt == attempt(1, 0) && one.state == JobState::Preempted));
}

#[test]
fn a_victim_that_exits_early_is_requeued_and_the_preemptor_starts_at_once() {
    let mut rig = by_partition("REQUEUE", 30, "");
    submit(&mut rig, "low", 8, "n1");
    submit(&mut rig, "high", 8, "n1");
    rig.finish("1", 0);
    assert_eq!(rig.queue(), ["1 PD Resources", "2 R n1"]);
}

#[test]
fn the_users_signal_comes_instead_of_sigterm() {
    let warning = WarningSignal { signal: Signal(12), seconds_before_end: 30, batch_shell: true };
    for (setting, warning, signals) in [
        ("", Some(warning), &["TERM"][..]),
        ("PreemptParameters=send_user_signal", Some(warning), &["USR2"]),
        ("PreemptParameters=send_user_signal=USR1", None, &["TERM"]),
        ("send_user_signal=USR1", Some(warning), &["USR2"]),
        ("send_user_signal=USR1", None, &["USR1", "USR1"]),
    ] {
        let mut rig = by_partition("REQUEUE", 30, setting);
        rig.submit(|job| {
            ask(job, "low", 8, "n1");
            job.spec.warning = warning;
        });
        rig.outgoing();
        submit(&mut rig, "high", 8, "n1");
        let expected: Vec<_> = signals.iter().map(|signal| format!("n1 signal 1-0 {signal}")).collect();
        assert_eq!(rig.outgoing(), expected, "{setting}");
    }
}

#[test]
fn the_fewest_victims_go_and_of_equals_the_youngest() {
    let mut rig = by_partition("CANCEL", 30, "");
    for (gpus, node) in [(4, "n1"), (2, "n1"), (2, "n1"), (4, "n2"), (2, "n2"), (2, "n2")] {
        submit(&mut rig, "low", gpus, node);
        rig.pass(10);
    }
    submit(&mut rig, "high", 4, "");
    assert_eq!(noticed(&rig), [4]);
    submit(&mut rig, "high", 2, "");
    assert_eq!(noticed(&rig), [4, 6]);
}

#[test]
fn one_wide_victim_is_fewer_than_one_on_each_node() {
    let mut rig = by_partition("CANCEL", 30, "");
    submit(&mut rig, "low", 4, "n1 n2");
    rig.pass(100);
    submit(&mut rig, "low", 4, "n1");
    submit(&mut rig, "low", 4, "n2");
    submit(&mut rig, "high", 4, "n1 n2");
    assert_eq!(noticed(&rig), [1]);
}

#[test]
fn nobody_is_preempted_in_vain() {
    let mut rig = by_partition("CANCEL", 30, "");
    submit(&mut rig, "high", 1, "n1");
    submit(&mut rig, "low", 7, "n1");
    submit(&mut rig, "high", 8, "n1");
    assert!(noticed(&rig).is_empty());
    rig.finish("1", 0);
    assert_eq!(noticed(&rig), [2]);
}

#[test]
fn a_second_preemptor_takes_the_rest_of_what_a_victim_frees() {
    let mut rig = by_partition("CANCEL", 30, "");
    submit(&mut rig, "low", 8, "n2");
    rig.pass(5);
    submit(&mut rig, "low", 8, "n1");
    submit(&mut rig, "high", 4, "");
    submit(&mut rig, "high", 4, "");
    assert_eq!(noticed(&rig), [2]);
    rig.finish("2", 0);
    assert_eq!(rig.queue(), ["1 R n2", "2 PR n1", "3 R n1", "4 R n1"]);
}

#[test]
fn what_is_freed_is_kept_for_the_preemptor_across_a_restart() {
    let mut rig = by_qos("REQUEUE", |[_, _, prod]| prod.preempts = vec!["low".into()]);
    let registry = rig.machine.state().accounts.registry.clone();
    submit_as(&mut rig, "low", 4, "n1");
    submit_as(&mut rig, "low", 4, "n1");
    submit_as(&mut rig, "prod", 8, "n1");
    rig.submit(|job| {
        ask(job, "main", 1, "n1");
        (job.spec.qos, job.spec.time_limit) = (Some("low".into()), Some(TimeLimit(1)));
    });
    rig.finish("1", 0);
    rig.pass(10);
    rig.restart();
    rig.call(|machine| machine.set_registry(registry));
    rig.register("n1", |node| node.held = vec![attempt(2, 0)]);
    assert!(rig.queue().iter().filter(|line| line.contains(" R ")).eq(["2 R n1"]));
    rig.pass(20);
    rig.end_script("n1", attempt(2, 0), StepOutcome::Exited(ExitStatus { code: 0, signal: 15 }));
    rig.release("n1", attempt(2, 0));
    assert!(rig.queue().iter().filter(|line| line.contains(" R ")).eq(["3 R n1"]));
}

#[test]
fn a_cancelled_preemptor_gives_its_earmark_up() {
    let mut rig = by_partition("REQUEUE", 30, "");
    submit(&mut rig, "low", 4, "n1");
    submit(&mut rig, "high", 8, "n1");
    submit(&mut rig, "low", 4, "n1");
    rig.command(ROOT, "2", JobAction::Cancel).unwrap();
    assert_eq!(rig.queue(), ["1 R n1", "2 CA", "3 R n1"]);
}

#[test]
fn a_job_is_left_alone_for_its_exempt_time() {
    let mut rig = by_partition("CANCEL", 30, "PreemptExemptTime=1:00");
    submit(&mut rig, "low", 8, "n1");
    submit(&mut rig, "high", 8, "n1");
    rig.pass(59);
    assert!(noticed(&rig).is_empty());
    rig.pass(1);
    assert_eq!(noticed(&rig), [1]);
}

#[test]
fn a_throttled_array_preempts_only_for_the_tasks_that_may_run() {
    let mut rig = by_partition("CANCEL", 30, "");
    (0..8).for_each(|_| _ = submit(&mut rig, "low", 2, ""));
    rig.submit(|job| {
        ask(job, "high", 2, "");
        job.array = Some(ArraySpec { indexes: "1-6".parse().unwrap(), throttle: Some(2) });
    });
    assert_eq!(noticed(&rig).len(), 2);
    noticed(&rig).into_iter().for_each(|victim| rig.finish(&victim.to_string(), 0));
    assert_eq!(rig.queue().iter().filter(|line| line.starts_with("9_") && line.contains(" R ")).count(), 2);
    assert!(noticed(&rig).is_empty());
}

#[test]
fn heterogeneous_jobs_go_and_come_whole() {
    let mut rig = by_partition("REQUEUE", 0, "");
    let in_partition = |partition: &'static str| {
        move |job: &mut Submission| {
            let node = job.spec.resources.required_nodes[0].clone();
            ask(job, partition, 8, &node);
        }
    };
    submit_on(&mut rig, &["n1", "n2"], in_partition("low")).unwrap();
    submit_on(&mut rig, &["n2", "n1"], in_partition("high")).unwrap();
    rig.release("n1", attempt(1, 0));
    assert!(rig.queue().iter().all(|line| !line.contains(" R ")));
    rig.release("n2", attempt(2, 0));
    assert_eq!(rig.queue()[2..], ["3 R n2", "4 R n1"]);
}

#[test]
fn a_qos_preempts_what_it_lists_or_what_is_preemptible() {
    let victims = |adjust: fn(&mut [Qos; 3]), victim, preemptor| {
        let mut rig = by_qos("REQUEUE", adjust);
        submit_as(&mut rig, victim, 8, "n1");
        submit_as(&mut rig, preemptor, 8, "n1");
        noticed(&rig).len()
    };
    assert_eq!(victims(|_| {}, "low", "prod"), 0);
    assert_eq!(victims(|[_, _, prod]| prod.preempts = vec!["low".into()], "low", "prod"), 1);
    assert_eq!(victims(|[_, _, prod]| prod.preempts = vec!["low".into()], "normal", "prod"), 0);
    assert_eq!(victims(|[_, normal, _]| normal.preemptible = Some(true), "normal", "prod"), 1);
    assert_eq!(victims(|[_, normal, _]| normal.preemptible = Some(true), "normal", "low"), 0);
    let protected = |[low, _, prod]: &mut [Qos; 3]| {
        (low.preemptible, prod.preempts) = (Some(false), vec!["low".into()]);
    };
    assert_eq!(victims(protected, "low", "prod"), 0);
}

#[test]
fn within_a_qos_only_a_higher_priority_preempts() {
    let mut rig = by_qos("REQUEUE\nPriorityType=priority/basic", |[low, ..]| {
        low.preempt_mode = vec![PreemptMode::Within]
    });
    rig.submit(|job| {
        ask(job, "main", 8, "n1");
        (job.spec.qos, job.spec.nice) = (Some("low".into()), 100);
    });
    submit_as(&mut rig, "low", 8, "n2");
    submit_as(&mut rig, "low", 8, "n2");
    assert!(noticed(&rig).is_empty());
    submit_as(&mut rig, "low", 8, "n1");
    assert_eq!(noticed(&rig), [1]);
}

#[test]
fn a_waiting_job_that_could_be_preempted_holds_no_preemptor_back() {
    let mut rig = by_qos("REQUEUE", |[_, _, prod]| prod.preempts = vec!["low".into()]);
    submit_as(&mut rig, "low", 8, "n1");
    submit_as(&mut rig, "low", 8, "n1");
    submit_as(&mut rig, "prod", 8, "n1");
    assert_eq!(noticed(&rig), [1]);

    submit_as(&mut rig, "normal", 8, "n2");
    submit_as(&mut rig, "low", 8, "n2");
    submit_as(&mut rig, "prod", 8, "n2");
    rig.finish("4", 0);
    assert!(rig.queue().contains(&"6 R n2".into()), "{:?}", rig.queue());
}

#[test]
fn licences_are_reclaimed_only_if_that_is_set() {
    for (setting, victims) in [("", &[][..]), ("PreemptParameters=reclaim_licenses", &[2])] {
        let mut rig = by_partition("REQUEUE", 30, &format!("Licenses=nim:3\n{setting}"));
        for (partition, node, licenses) in
            [("low", "n1", "nim:1"), ("low", "n1", "nim:2"), ("high", "n2", "nim:2")]
        {
            rig.submit(|job| {
                ask(job, partition, 0, node);
                Arc::make_mut(&mut job.spec.resources).licenses =
                    Some(licenses.parse::<Licenses>().unwrap().into());
            });
        }
        assert_eq!(noticed(&rig), victims);
        rig.finish("2", 0);
        assert!(rig.queue().contains(&"3 R n2".into()), "{:?}", rig.queue());
    }
}

#[test]
fn no_more_jobs_preempt_than_have_licences_to_start() {
    let mut rig = by_partition("REQUEUE", 30, "Licenses=nim:2");
    (0..8).for_each(|_| _ = submit(&mut rig, "low", 2, ""));
    for _ in 0..4 {
        rig.submit(|job| {
            ask(job, "high", 2, "");
            Arc::make_mut(&mut job.spec.resources).licenses = Some("nim".parse::<Licenses>().unwrap().into());
        });
    }
    assert_eq!(noticed(&rig).len(), 2);
}
