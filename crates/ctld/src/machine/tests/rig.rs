//! A machine whose every batch is applied to a copy of the store, from which it can be restarted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sluice_config::Config;
use sluice_model::access::{Caller, Witness};
use sluice_model::accounting::{AttemptRecord, StepRecord};
use sluice_model::agent::{Order, Registration, Released, Report, StepEnded, StepOfAttempt, StepOutcome};
use sluice_model::command::{JobAction, JobCommand, Submitted};
use sluice_model::ids::{AttemptId, Gid, JobId, JobRef, RequestId, StepId, Uid};
use sluice_model::job::Owner;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{JobSpec, Submission};
use sluice_model::time::Timestamp;
use sluice_model::view::{JobFilter, Load};
use sluice_rpc::{FromWire, ToWire, pb};

use crate::machine::{Applicant, Effect, ListenerId, Machine, News};
use crate::record::{ArrayRecord, Blob, BlobId, JobRecord, LiveStep, NodeRecord, Records};
use crate::state::Job;

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 1000;

pub fn caller(uid: u32) -> Caller {
    Caller::new(Uid(uid), Gid(uid), Witness::Trusted)
}

pub fn attempt(job: u32, number: u32) -> AttemptId {
    AttemptId { job: JobId(job), number }
}

pub fn config(settings: &str) -> Arc<Config> {
    let nodes = if settings.contains("NodeName") { "" } else { "NodeName=n[1-2] CPUs=4 RealMemory=4000" };
    let common = "AccountingStorageType=accounting_storage/slurmdbd\nDefMemPerCPU=100\nGresTypes=gpu";
    Config::from_text(&format!("{common}\n{nodes}\n{settings}\nPartitionName=main Nodes=ALL Default=YES\n"))
        .unwrap()
        .into()
}

#[derive(Default)]
struct Store {
    records: Records,
    jobs: BTreeMap<JobId, pb::JobRecord>,
    steps: BTreeMap<StepOfAttempt, pb::LiveStep>,
    latest_steps: BTreeMap<JobId, StepOfAttempt>,
    arrays: BTreeMap<JobId, ArrayRecord>,
    nodes: BTreeMap<String, NodeRecord>,
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

pub struct Rig {
    pub machine: Machine,
    pub now: Timestamp,
    store: Store,
    pub blobs: BTreeMap<BlobId, bytes::Bytes>,
    pub effects: Vec<Effect>,
    pub ledger: Vec<AttemptRecord>,
    pub step_ledger: Vec<StepRecord>,
    /// What each listener has been told and has yet to be asked for.
    pub news: BTreeMap<ListenerId, Vec<News>>,
    /// The nodes whose agents send heartbeats.
    pub alive: Vec<String>,
    pub requests: u64,
}

impl Rig {
    /// Two nodes of four CPUs, unless the settings have their own, all registered.
    pub fn new(settings: &str) -> Self {
        let now = Timestamp::from_seconds(1_000_000);
        let machine = Machine::new(config(settings), Records::default(), now);
        let (store, blobs, effects, ledger, step_ledger, news, alive) = Default::default();
        let mut rig =
            Self { machine, now, store, blobs, effects, ledger, step_ledger, news, alive, requests: 0 };
        rig.machine.state().config.clone().nodes.iter().for_each(|node| rig.register(&node.name, |_| {}));
        rig.effects.clear();
        rig
    }

    /// Runs one batch.
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Machine) -> T) -> T {
        self.machine.advance(self.now);
        let result = work(&mut self.machine);
        let batch = self.machine.finish_batch();
        let (state, changes, store) = (&batch.snapshot.state, batch.changes, &mut self.store);
        if !changes.is_empty() {
            store.records.header = state.header.clone();
            if changes.registry {
                store.records.registry = Some(state.accounts.registry.clone());
            }
            changes
                .jobs
                .iter()
                .for_each(|id| put(&mut store.jobs, *id, state.jobs.get(id).map(|job| job.record.to_wire())));
            changes.live_steps.iter().for_each(|id| {
                put(&mut store.steps, *id, state.steps.get(id).map(|step| step.live.to_wire()))
            });
            changes.latest_steps.into_iter().for_each(|(id, step)| put(&mut store.latest_steps, id, step));
            changes.arrays.iter().for_each(|id| {
                put(&mut store.arrays, *id, state.arrays.get(id).map(|array| (*array.record).clone()))
            });
            changes.nodes.into_iter().for_each(|name| {
                put(
                    &mut store.nodes,
                    name.clone(),
                    state.node_named(&name).map(|node| (*node.record).clone()),
                )
            });
            store.records.usage.retain(|known| !changes.usage.contains_key(&known.bearer));
            store.records.usage.extend(changes.usage.into_values().flatten());
            for name in changes.reservations {
                store.records.reservations.retain(|known| known.name != name);
                store
                    .records
                    .reservations
                    .extend(state.reservations.get(&name).map(|known| (**known).clone()));
            }
            changes.blobs.into_iter().for_each(|(id, bytes)| put(&mut self.blobs, id, bytes));
            store.records.receipts.extend(changes.receipts);
            self.ledger.extend(changes.attempts);
            self.step_ledger.extend(changes.steps);
        }
        for effect in batch.effects {
            match effect {
                Effect::Tell(listener, news) => self.news.entry(listener).or_default().push(news),
                effect => self.effects.push(effect),
            }
        }
        let in_memory: Vec<_> = state.jobs.values().map(|job| job.record.clone()).collect();
        let stored = self.stored();
        assert_eq!(stored.jobs, in_memory, "the store and the state differ");
        assert!(
            stored.steps.iter().eq(state.steps.values().map(|step| &step.live)),
            "the stored steps differ"
        );
        assert!(in_memory.iter().all(|job| self.blobs.contains_key(&job.script)), "a script is lost");
        result
    }

    fn stored(&self) -> Records {
        Records {
            jobs: self.store.jobs.values().map(|job| JobRecord::from_wire(job.clone()).unwrap()).collect(),
            steps: self.store.steps.values().map(|step| LiveStep::from_wire(step.clone()).unwrap()).collect(),
            arrays: self.store.arrays.values().cloned().collect(),
            nodes: self.store.nodes.values().cloned().collect(),
            ..self.store.records.clone()
        }
        .count_steps(self.store.latest_steps.values().copied())
    }

    /// Loses all that is not stored. No node is connected afterwards.
    pub fn restart(&mut self) {
        self.machine = Machine::new(self.machine.state().config.clone(), self.stored(), self.now);
        (self.effects, self.alive) = Default::default();
        self.call(|_| {});
    }

    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            let alive = self.alive.clone();
            self.call(|machine| {
                alive.iter().for_each(|node| machine.report(node, Report::Heartbeat(Load::default())))
            });
        }
    }

    pub fn register(&mut self, node: &str, adjust: impl FnOnce(&mut Registration)) {
        let known = self.machine.state().node_named(node).unwrap();
        let mut registration = Registration {
            node: node.into(),
            incarnation: 1,
            address: format!("{node}.example"),
            port: 6818,
            hardware: known.spec.hardware,
            gpus: known.gpus(),
            ..Registration::default()
        };
        adjust(&mut registration);
        self.call(|machine| machine.register(&registration)).unwrap();
        self.alive.push(node.into());
    }

    pub fn report(&mut self, node: &str, report: Report) {
        self.call(|machine| machine.report(node, report));
    }

    pub fn try_submit(
        &mut self,
        request: u64,
        adjust: impl FnOnce(&mut Submission),
    ) -> Result<Submitted, Rejection> {
        let owner = Owner { uid: Uid(ALICE), gid: Gid(ALICE), user: "alice".into(), group: "staff".into() };
        let applicant = Applicant::new(caller(ALICE), owner.into());
        let spec = JobSpec { name: "train".into(), work_dir: "/".into(), ..JobSpec::default() };
        let mut submission = Submission { spec, ..Submission::default() };
        adjust(&mut submission);
        let (script, context) = (Blob::new(b"#!/bin/sh".to_vec()), Blob::new(Vec::new()));
        self.call(|machine| machine.submit(&applicant, RequestId(request), submission, script, context))
    }

    pub fn submit(&mut self, adjust: impl FnOnce(&mut Submission)) -> u32 {
        self.requests += 1;
        self.try_submit(self.requests, adjust).unwrap().job.0
    }

    pub fn command(&mut self, uid: u32, jobs: &str, action: JobAction) -> Result<(), RejectionKind> {
        self.requests += 1;
        let filter = JobFilter { jobs: JobRef::parse_list(jobs).unwrap(), ..JobFilter::default() };
        let command = JobCommand { request: RequestId(self.requests), filter, action };
        let outcomes = self.call(|machine| machine.command(&caller(uid), &Default::default(), &command));
        outcomes.failures.first().map_or(Ok(()), |failure| Err(failure.rejection.kind))
    }

    pub fn end_script(&mut self, node: &str, attempt: AttemptId, outcome: StepOutcome) {
        self.report(
            node,
            Report::StepEnded(
                StepEnded { attempt, step: StepId::Batch, outcome, ended: self.now, usage: None }.into(),
            ),
        );
    }

    pub fn release(&mut self, node: &str, attempt: AttemptId) {
        self.report(node, Report::Released(Released { attempt, epilog_failed: false }));
    }

    /// Has a running job's script exit, and all its nodes release it.
    pub fn finish(&mut self, job: &str, code: u32) {
        let state = self.machine.state();
        let job = state.jobs[&state.resolve(&job.parse().unwrap())[0].id].clone();
        let nodes: Vec<_> = job.shares().map(|(_, share)| share.node.clone()).collect();
        self.end_script(&nodes[0], job.attempt(), StepOutcome::Exited(ExitStatus { code, signal: 0 }));
        nodes.iter().for_each(|node| self.release(node, job.attempt()));
    }

    /// `ID STATE REASON NODES` for each job, without what is empty.
    pub fn queue(&self) -> Vec<String> {
        let snapshot = self.machine.snapshot();
        let line = |job: &Arc<Job>| {
            let view = snapshot.job_view(job, None, false, self.now);
            let name = view.array.map_or(view.id.to_string(), |part| part.to_string());
            let words = [&name, view.state.code(), view.reason.name(), &view.node_list];
            words.into_iter().filter(|word| !["", "None"].contains(word)).collect::<Vec<_>>().join(" ")
        };
        let mut lines: Vec<_> = snapshot.state.jobs.values().map(line).collect();
        lines.sort();
        lines
    }

    /// What has been ordered, mailed and run since last asked.
    pub fn outgoing(&mut self) -> Vec<String> {
        let describe = |effect: Effect| match effect {
            Effect::Order { node, order } => Some(match order {
                Order::Allocate(grant) => format!("{node} allocate {}", grant.attempt),
                Order::Terminate(order) => format!("{node} terminate {} {:?}", order.attempt, order.cause),
                Order::Signal(order) => {
                    let step = order.step.map(|step| format!(".{step}")).unwrap_or_default();
                    format!("{node} signal {}{step} {}", order.attempt, order.signal)
                }
                Order::TerminateStep(order) => {
                    let verb = if order.at_once { "kill" } else { "terminate" };
                    format!("{node} {verb} {}.{} {:?}", order.attempt, order.step, order.cause)
                }
                Order::RevokeStep(order) => format!("{node} revoke {}.{}", order.attempt, order.step),
                Order::Suspend(attempt) => format!("{node} suspend {attempt}"),
                Order::Resume(attempt) => format!("{node} resume {attempt}"),
                _ => return None,
            }),
            Effect::Launch { node, attempt, .. } => Some(format!("{node} launch {attempt}")),
            Effect::Mail(mail) => Some(format!("{}: {}", mail.to, mail.subject)),
            Effect::Hook(hook) => Some(format!("{:?} {}", hook.kind, hook.attempt)),
            _ => None,
        };
        self.effects.drain(..).filter_map(describe).collect()
    }

    pub fn node_state(&self, node: &str) -> String {
        let cluster = self.machine.snapshot().cluster_view(None);
        let node = cluster.nodes.into_iter().find(|view| view.spec.name == node).unwrap();
        let flags: String = node.flags.iter().map(|flag| format!("+{flag}")).collect();
        format!(
            "{}{flags}{}",
            node.state,
            node.reason.map(|reason| format!(" {}", reason.text)).unwrap_or_default()
        )
    }
}
