//! Seeded storms of allocations and steps, with commands that die or are cut off, nodes that fail, and
//! restarts between any two commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use sluice_model::agent::{Order, PrologEnded, Report, StepEnded, StepOfAttempt, StepOutcome};
use sluice_model::allocation::NodeShare;
use sluice_model::command::{JobAction, JobChanges, NodeChanges, NodeTransition, RequeueRequest};
use sluice_model::gres::Gres;
use sluice_model::ids::AttemptId;
use sluice_model::spec::{Holder, Submission};
use sluice_model::step::{StepAsk, StepKind, StepNews, StepRequest};
use sluice_model::time::TimeLimit;

use super::components::submit_on;
use super::rig::{ROOT, Rig, caller};
use super::srun::{ask, exited};
use crate::machine::{Effect, ListenerId, News, Parting};
use crate::state::Voucher;

const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// A step as a node holds it.
enum Tasks {
    Running(StepKind, NodeShare),
    Ended(StepOutcome),
    Forgotten,
}

/// An attempt as a node holds it.
#[derive(Default)]
struct Held {
    share: NodeShare,
    is_in_prolog: bool,
    has_run_prolog: bool,
    is_terminated: bool,
    steps: BTreeMap<StepOfAttempt, Tasks>,
}

struct Srun {
    request: StepRequest,
    listener: Option<ListenerId>,
}

struct Storm {
    rig: Rig,
    rng: Rng,
    held: BTreeMap<(String, AttemptId), Held>,
    sruns: Vec<Srun>,
    holders: BTreeMap<u32, Option<ListenerId>>,
    jobs: Vec<u32>,
    ticketed: BTreeSet<StepOfAttempt>,
}

impl Storm {
    fn take_orders(&mut self) {
        for effect in std::mem::take(&mut self.rig.effects) {
            match effect {
                Effect::Order { node, order } => self.obey(node, order),
                Effect::Disconnect(node) => self.rig.alive.retain(|alive| *alive != node),
                _ => {}
            }
        }
    }

    fn obey(&mut self, node: String, order: Order) {
        let (id, outcome) = match order {
            Order::Allocate(grant) => {
                let held = self.held.entry((node, grant.attempt)).or_default();
                held.share = grant.share;
                return held.is_in_prolog |= grant.run_prolog;
            }
            Order::Terminate(order) => {
                return self.held.entry((node, order.attempt)).or_default().is_terminated = true;
            }
            Order::Forget(attempt) => return drop(self.held.remove(&(node, attempt))),
            Order::TerminateStep(order) => {
                (StepOfAttempt { attempt: order.attempt, step: order.step }, Tasks::Ended(exited(0, 9)))
            }
            Order::RevokeStep(id) => (id, Tasks::Ended(StepOutcome::NeverStarted)),
            Order::ForgetStep(id) => (id, Tasks::Forgotten),
            _ => return,
        };
        let Some(held) = self.held.get_mut(&(node, id.attempt)) else { return };
        match (held.steps.get(&id), &outcome) {
            (Some(_), Tasks::Ended(StepOutcome::NeverStarted)) => {}
            (Some(Tasks::Running(..)), Tasks::Forgotten) => panic!("{id:?} was forgotten while it ran"),
            _ => _ = held.steps.insert(id, outcome),
        }
    }

    /// Starts a step on the nodes that would take its ticket, and checks that nothing there has its share.
    fn launch(&mut self, voucher: &Voucher) {
        for (layout, own) in voucher.permit.peers() {
            let (id, own) = (StepOfAttempt { attempt: layout.attempt, step: layout.step }, &own.share);
            self.ticketed.insert(id);
            let key = (own.node.clone(), id.attempt);
            let Some(held) =
                self.held.get(&key).filter(|held| !held.is_terminated && !held.steps.contains_key(&id))
            else {
                continue;
            };
            assert!(held.has_run_prolog, "{id:?} came before the prolog on {}", own.node);
            assert!(
                own.gpus.difference(&held.share.gpus).is_empty()
                    && own.cores.difference(&held.share.cores).is_empty()
            );
            let here =
                self.held.iter().filter(|(key, _)| key.0 == own.node).flat_map(|(_, held)| &held.steps);
            for (other, tasks) in here {
                let Tasks::Running(kind, share) = tasks else { continue };
                let both_exclude =
                    [*kind, layout.kind] == [StepKind::Ordinary; 2] && other.attempt == id.attempt;
                let shares_gpus = !share.gpus.intersection(&own.gpus).is_empty();
                let shares_cores = !share.cores.intersection(&own.cores).is_empty();
                assert!(!(shares_gpus && other.attempt != id.attempt), "{id:?} has a GPU of {other:?}");
                assert!(!(both_exclude && (shares_gpus || shares_cores)), "{id:?} overlaps {other:?}");
            }
            self.held.get_mut(&key).unwrap().steps.insert(id, Tasks::Running(layout.kind, own.clone()));
        }
    }

    fn take_news(&mut self) {
        for mut srun in std::mem::take(&mut self.sruns) {
            let news = srun.listener.and_then(|listener| self.rig.news.remove(&listener)).unwrap_or_default();
            for news in &news {
                match news {
                    News::Created(voucher) => {
                        assert_eq!(
                            srun.request.resumed.replace(voucher.permit.parts[0].step),
                            None,
                            "two tickets"
                        );
                        self.launch(voucher);
                    }
                    News::Step(StepNews::Ended) => assert!(srun.request.resumed.is_some(), "it ended unmade"),
                    _ => {}
                }
            }
            self.sruns.extend((!news.iter().any(News::is_last)).then_some(srun));
        }
    }

    /// Lets an attempt make progress on a node, and reports all that it has to if the node is connected.
    fn work_on_node(&mut self, key: &(String, AttemptId)) {
        let (rng, (node, attempt)) = (&mut self.rng, key.clone());
        let Some(held) = self.held.get_mut(key) else { return };
        let mut reports = Vec::new();
        held.has_run_prolog |= held.is_in_prolog;
        reports.extend(
            held.has_run_prolog.then_some(Report::PrologEnded(PrologEnded { attempt, succeeded: true })),
        );
        for (id, tasks) in &mut held.steps {
            if matches!(tasks, Tasks::Running(..)) && (held.is_terminated || rng.bool()) {
                let outcomes = [exited(0, 0), exited(1, 0), StepOutcome::Abandoned, StepOutcome::Lost];
                *tasks = Tasks::Ended(rng.choice(outcomes).unwrap());
            }
            if let Tasks::Ended(outcome) = tasks {
                let report = StepEnded {
                    attempt,
                    step: id.step,
                    outcome: outcome.clone(),
                    ended: self.rig.now,
                    usage: None,
                };
                reports.push(Report::StepEnded(report.into()));
            }
        }
        let is_released = held.is_terminated;
        if self.rig.alive.contains(&node) {
            reports.into_iter().for_each(|report| self.rig.report(&node, report));
            is_released.then(|| self.rig.release(&node, attempt));
        }
    }

    fn connect(&mut self, node: &str) {
        let held = self.held.keys().filter(|key| key.0 == node).map(|key| key.1).collect();
        self.rig.register(node, |registration| registration.held = held);
    }

    fn submit(&mut self) {
        let rng = &mut self.rng;
        let holder = rng.choice([None, Some(Holder::Salloc), Some(Holder::Nobody)]).unwrap();
        let pair = rng.choice([None, None, Some(["n1", "n2"]), Some(["n3", "n3"])]).unwrap();
        let (nodes, no_kill) = (if pair.is_some() { 1 } else { rng.u32(1..=3) }, rng.bool());
        let describe = |job: &mut Submission| {
            let resources = Arc::make_mut(&mut job.spec.resources);
            (resources.min_nodes, resources.tasks) = (Some(nodes), Some(2 * nodes));
            resources.gres_per_node = vec![Gres::gpus(None, 2)];
            (job.spec.holder, job.spec.no_kill) = (holder, no_kill);
        };
        let job = match pair {
            Some(nodes) => submit_on(&mut self.rig, &nodes, describe).unwrap(),
            None => self.rig.submit(describe),
        };
        self.jobs.push(job);
        self.holders.extend(holder.map(|_| (job, Some(self.rig.attend(job)))));
    }

    fn srun(&mut self) {
        let running = self.rig.machine.state().jobs.values().filter(|job| job.running().is_some());
        let Some(job) = self.rng.choice(running.cloned().collect::<Vec<_>>()) else { return };
        let (rng, nodes) = (&mut self.rng, 1 + u32::from(self.rig.requests.is_multiple_of(3)));
        let mut ask = ask(&job.id.to_string(), nodes, nodes * rng.u32(1..=2));
        ask.shape.kind = if rng.u8(0..4) == 0 { StepKind::Overlapping } else { StepKind::Ordinary };
        Arc::make_mut(&mut ask.shape.resources).gres_per_node = vec![Gres::gpus(None, rng.u64(1..=2))];
        let ask = StepAsk { no_kill: rng.bool(), time_limit: rng.bool().then_some(TimeLimit(1)), ..ask };
        let parts = match job.het.filter(|_| rng.bool()) {
            Some(het) => het.components().map(|id| StepAsk { job: id.into(), ..ask.clone() }).collect(),
            None => vec![ask],
        };
        let request = self.rig.step_request(parts);
        self.sruns.push(Srun { listener: Some(self.rig.send_step(&request)), request });
    }

    fn call_again(&mut self) {
        for srun in self.sruns.iter_mut().filter(|srun| srun.listener.is_none()) {
            srun.listener = Some(self.rig.send_step(&srun.request));
        }
        for (job, listener) in self.holders.iter_mut().filter(|holder| holder.1.is_none()) {
            *listener = Some(self.rig.attend(*job));
        }
    }

    fn lose_command(&mut self) {
        let parting = if self.rng.bool() { Parting::Died } else { Parting::CutOff };
        let listener = if self.sruns.is_empty() || self.rng.u8(0..4) == 0 {
            self.rng.choice(self.holders.values_mut()).and_then(Option::take)
        } else {
            let at = self.rng.usize(..self.sruns.len());
            let listener = self.sruns[at].listener.take();
            (parting == Parting::Died).then(|| self.sruns.remove(at));
            listener
        };
        listener.inspect(|listener| self.rig.hang_up(*listener, parting));
    }

    fn command(&mut self) {
        let Some(job) = self.rng.choice(&self.jobs) else { return };
        let (step, action) = match self.rng.u8(0..9) {
            0 => (String::new(), JobAction::Cancel),
            1 => (String::new(), JobAction::Suspend),
            2..5 => (String::new(), JobAction::Resume),
            5 => (String::new(), JobAction::Requeue(RequeueRequest::default())),
            6 => (
                String::new(),
                JobAction::Update(JobChanges { min_nodes: Some(1), ..JobChanges::default() }.into()),
            ),
            _ => (format!(".{}", self.rng.u8(0..3)), JobAction::Cancel),
        };
        let _ = self.rig.command(ROOT, &format!("{job}{step}"), action);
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

    fn restart(&mut self) {
        self.rig.restart();
        self.sruns.iter_mut().for_each(|srun| srun.listener = None);
        self.holders.values_mut().for_each(|listener| *listener = None);
    }

    fn step(&mut self) {
        let node = self.rng.choice(NODES).unwrap();
        match self.rng.u8(0..40) {
            0..3 => self.submit(),
            3..12 => self.srun(),
            12..24 => _ = self.rng.choice(self.held.keys()).cloned().inspect(|key| self.work_on_node(key)),
            24..29 => self.connect(node),
            29..31 => self.call_again(),
            31 => self.lose_command(),
            32..34 => self.command(),
            34 => {
                // What the last commit let out is lost with the controller.
                self.srun();
                self.restart();
            }
            35 => {
                self.rig.alive.retain(|alive| alive != node);
                self.rig.call(|machine| machine.disconnect(node));
            }
            36 if self.rng.bool() => self.set_node(node, NodeTransition::Down),
            36..39 => self.set_node(node, NodeTransition::Resume),
            _ => self.rig.pass(self.rng.u64(1..25)),
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        self.take_orders();
        self.take_news();
    }

    /// Mends everything, and lets the steps run out while their jobs go on.
    fn calm(&mut self) {
        for job in self.jobs.clone() {
            let _ = self.rig.command(ROOT, &job.to_string(), JobAction::Resume);
        }
        self.deliver();
        NODES.iter().for_each(|node| self.connect(node));
        self.call_again();
        for _ in 0..200 {
            self.deliver();
            if self.sruns.is_empty() && self.rig.machine.state().steps.is_empty() {
                return;
            }
            self.held.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.work_on_node(key));
            self.deliver();
            self.rig.pass(1);
        }
        panic!("{} sruns wait, and these are left: {:#?}", self.sruns.len(), self.rig.machine.state().steps);
    }
}

#[test]
fn no_step_gets_what_another_holds_and_each_is_accounted_once_and_ends() {
    let mut launches = 0;
    for seed in 0..80 {
        println!("seed {seed}");
        let rig = Rig::new(
            "NodeName=n[1-3] CPUs=4 RealMemory=4000 Gres=gpu:4\nSlurmdTimeout=20\nKillWait=3\nMinJobAge=30\n\
             InactiveLimit=30\nProlog=/bin/true",
        );
        let (held, sruns, holders, jobs, ticketed) = Default::default();
        let mut storm = Storm { rig, rng: Rng::with_seed(seed), held, sruns, holders, jobs, ticketed };
        (0..200).for_each(|_| storm.step());
        storm.calm();

        let mut ends: BTreeMap<_, u32> = BTreeMap::new();
        for record in storm.rig.step_ledger.iter().filter(|record| record.origin.is_some()) {
            *ends.entry(StepOfAttempt { attempt: record.attempt, step: record.step }).or_default() +=
                u32::from(record.end.is_some());
        }
        assert!(ends.values().all(|count| *count == 1), "{ends:?}");
        assert!(storm.ticketed.iter().all(|id| ends.contains_key(id)));
        launches += storm.ticketed.len();
    }
    assert!(launches > 500, "the storms ran only {launches} steps");
}
