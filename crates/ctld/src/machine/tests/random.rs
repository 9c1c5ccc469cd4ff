//! Seeded storms of submissions, commands, failed GPUs, restarts and lost connections, with agents that keep the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use sluice_model::agent::{Order, Report, StepOutcome};
use sluice_model::command::{JobAction, JobChanges, NodeChanges, NodeTransition, RequeueRequest};
use sluice_model::gpu::{FaultReach, GpuChange, GpuFault, GpuRef};
use sluice_model::gres::Gres;
use sluice_model::ids::AttemptId;
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::ArraySpec;
use sluice_model::time::TimeLimit;

use super::rig::{ROOT, Rig, caller};
use crate::machine::Effect;

const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// An attempt as a node holds it.
#[derive(Default)]
struct Held {
    gpus: BTreeSet<u32>,
    is_launched: bool,
    is_terminated: bool,
    is_released: bool,
    exit: Option<ExitStatus>,
}

struct Storm {
    rig: Rig,
    rng: Rng,
    held: BTreeMap<(String, AttemptId), Held>,
    launched: BTreeSet<AttemptId>,
    jobs: Vec<u32>,
    broken: BTreeSet<(String, u32)>,
}

impl Storm {
    fn take_orders(&mut self) {
        for effect in std::mem::take(&mut self.rig.effects) {
            match effect {
                Effect::Order { node, order: Order::Allocate(grant) } => {
                    let others = self
                        .held
                        .iter()
                        .filter(|(key, held)| key.0 == node && key.1 != grant.attempt && !held.is_released);
                    let clash =
                        others.flat_map(|(_, held)| &held.gpus).find(|gpu| grant.share.gpus.contains(**gpu));
                    assert_eq!(clash, None, "{} was given a GPU in use on {node}", grant.attempt);
                    let is_broken = |gpu| self.broken.contains(&(node.clone(), gpu));
                    assert!(
                        !grant.share.gpus.iter().any(is_broken),
                        "{} was given a broken GPU",
                        grant.attempt
                    );
                    self.held.entry((node, grant.attempt)).or_default().gpus =
                        grant.share.gpus.iter().collect();
                }
                Effect::Launch { node, attempt, .. } => {
                    let held = self.held.get_mut(&(node, attempt)).expect("a launch without a grant");
                    if !held.is_terminated && !std::mem::replace(&mut held.is_launched, true) {
                        assert!(self.launched.insert(attempt), "{attempt} ran twice");
                    }
                }
                Effect::Order { node, order: Order::Terminate(order) } => {
                    self.held.entry((node, order.attempt)).or_default().is_terminated = true
                }
                Effect::Order { node, order: Order::Forget(attempt) } => {
                    drop(self.held.remove(&(node, attempt)))
                }
                Effect::Disconnect(node) => self.rig.alive.retain(|alive| *alive != node),
                _ => {}
            }
        }
    }

    /// Lets an attempt end on a node, if it can, and reports that if the node is connected.
    fn end_on_node(&mut self, key: &(String, AttemptId)) {
        let code = self.rng.u32(0..2);
        let Some(held) = self.held.get_mut(key).filter(|held| held.is_launched || held.is_terminated) else {
            return;
        };
        held.is_released = true;
        held.exit = held.exit.or(held.is_launched.then_some(ExitStatus { code, signal: 0 }));
        let exit = held.exit;
        if self.rig.alive.contains(&key.0) {
            exit.inspect(|exit| self.rig.end_script(&key.0, key.1, StepOutcome::Exited(*exit)));
            self.rig.release(&key.0, key.1);
        }
        self.take_orders();
    }

    fn connect(&mut self, node: &str) {
        let held: Vec<_> = self.held.keys().filter(|key| key.0 == node).cloned().collect();
        self.rig.register(node, |registration| registration.held = held.iter().map(|key| key.1).collect());
        self.take_orders();
        for key in &held {
            if self.held.get(key).is_some_and(|held| held.is_released) {
                self.end_on_node(key);
            }
        }
    }

    fn submit(&mut self) {
        let (rng, earlier) = (&mut self.rng, &self.jobs);
        let submitted = self.rig.try_submit(0, |job| {
            let resources = Arc::make_mut(&mut job.spec.resources);
            (resources.min_nodes, resources.gres_per_node) =
                (Some(rng.u32(1..=2)), vec![Gres::gpus(None, rng.u64(1..=4))]);
            (job.spec.no_kill, job.spec.requeue, job.hold) =
                (rng.bool(), Some(rng.u8(0..4) > 0), rng.u8(0..6) == 0);
            job.spec.time_limit = Some(TimeLimit(rng.u32(1..4)));
            job.array = (rng.u8(0..3) == 0).then(|| ArraySpec {
                indexes: "0-3".parse().unwrap(),
                throttle: rng.choice([None, Some(2)]).unwrap(),
            });
            let kind =
                rng.choice(["after", "afterany", "afterok", "aftercorr", "singleton", "", ""]).unwrap();
            let on =
                rng.choice(earlier).filter(|_| kind.starts_with("after")).map(|job| format!("{kind}:{job}"));
            job.dependency =
                on.as_deref().unwrap_or(if kind == "singleton" { kind } else { "" }).parse().unwrap();
        });
        self.jobs.extend(submitted.map(|submitted| submitted.job.0));
    }

    fn command(&mut self) {
        let Some(job) = self.rng.choice(&self.jobs) else { return };
        let tasks = self.rng.choice(["", "", "_1", "_[2-3]"]).unwrap();
        let rename = JobChanges {
            name: Some(self.rng.choice(["train", "other"]).unwrap().into()),
            ..JobChanges::default()
        };
        let (requeue, rename) =
            (JobAction::Requeue(RequeueRequest::default()), JobAction::Update(rename.into()));
        let actions = [
            JobAction::Cancel,
            JobAction::Hold,
            JobAction::Release,
            JobAction::Suspend,
            JobAction::Resume,
            requeue,
            rename,
        ];
        let _ = self.rig.command(ROOT, &format!("{job}{tasks}"), self.rng.choice(actions).unwrap());
    }

    fn set_node(&mut self, node: &str, state: NodeTransition) {
        let changes = NodeChanges {
            nodes: vec![node.into()],
            state: Some(state),
            reason: Some("storm".into()),
            ..NodeChanges::default()
        };
        let _ = self.rig.call(|machine| machine.update_nodes(&caller(ROOT), &changes));
    }

    /// The node does not always know who has it yet.
    fn break_a_gpu(&mut self, node: &str) {
        if !self.rig.alive.iter().any(|alive| alive == node) {
            return;
        }
        let (gpu, knows) = (self.rng.u32(0..4), self.rng.bool());
        let holders =
            self.held.iter().filter(|(key, held)| knows && key.0 == node && held.gpus.contains(&gpu));
        let attempts = holders.map(|(key, _)| key.1).collect();
        let fault =
            GpuFault { id: 1, gpu, uuid: None, reach: FaultReach::Gpu, cause: "storm".into(), attempts };
        self.rig.report(node, Report::GpuFault(fault));
        self.broken.insert((node.into(), gpu));
    }

    fn mend_gpus(&mut self, node: &str) {
        let gpus = vec![GpuRef { node: node.into(), gpus: IndexSet::below(4) }];
        self.broken.retain(|(other, _)| other != node);
        self.rig
            .call(|machine| machine.update_gpus(&caller(ROOT), &GpuChange { gpus, reason: None }))
            .unwrap();
    }

    fn step(&mut self) {
        let node = self.rng.choice(NODES).unwrap();
        match self.rng.u8(0..22) {
            0..4 => self.submit(),
            4..8 => self.command(),
            8..12 => _ = self.rng.choice(self.held.keys()).cloned().inspect(|key| self.end_on_node(key)),
            12..15 => self.connect(node),
            15 => self.rig.restart(),
            16 => {
                self.rig.alive.retain(|alive| alive != node);
                self.rig.call(|machine| machine.disconnect(node));
            }
            17 => {
                let state = self
                    .rng
                    .choice([NodeTransition::Down, NodeTransition::Drain, NodeTransition::Resume])
                    .unwrap();
                self.set_node(node, state);
            }
            18 => self.break_a_gpu(node),
            19 => self.mend_gpus(node),
            _ => self.rig.pass(self.rng.u64(1..25)),
        }
        self.take_orders();
    }

    /// Mends everything, and lets every job that can run do so.
    fn calm(&mut self) {
        for node in NODES {
            self.connect(node);
            self.set_node(node, NodeTransition::Resume);
            self.mend_gpus(node);
        }
        for job in self.jobs.clone() {
            let _ = self.rig.command(ROOT, &job.to_string(), JobAction::Release);
        }
        loop {
            self.rig.pass(1);
            self.take_orders();
            if self.held.is_empty() {
                return;
            }
            self.held.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.end_on_node(key));
        }
    }
}

#[test]
fn no_gpu_is_shared_no_attempt_runs_twice_and_no_job_is_left_stuck() {
    for seed in 0..150 {
        println!("seed {seed}");
        let rig = Rig::new(
            "NodeName=n[1-3] CPUs=4 RealMemory=4000 Gres=gpu:4\nSlurmdTimeout=20\nKillWait=3\nMinJobAge=30",
        );
        let mut storm = Storm {
            rig,
            rng: Rng::with_seed(seed),
            held: BTreeMap::new(),
            launched: BTreeSet::new(),
            jobs: Vec::new(),
            broken: BTreeSet::new(),
        };
        (0..100).for_each(|_| storm.step());
        storm.calm();

        let Storm { mut rig, launched, .. } = storm;
        let before = rig.queue();
        rig.restart();
        assert_eq!(
            rig.queue(),
            before,
            "a restart, which looks at every job afresh, found one that had been missed"
        );
        for job in rig.machine.state().jobs.values().filter(|job| job.finished().is_none()) {
            assert!(
                matches!(job.gate, Some(Reason::Dependency | Reason::DependencyNeverSatisfied)),
                "{before:#?}"
            );
        }
        let accounted: BTreeMap<_, _> =
            rig.ledger.iter().map(|record| (record.attempt, record.state)).collect();
        assert!(launched.iter().all(|attempt| !JobState::is_active(accounted[attempt])));
    }
}
