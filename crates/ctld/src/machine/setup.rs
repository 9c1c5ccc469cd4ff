//! Builds the machine from its records and a configuration: at start, and again when that changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sluice_config::Config;
use sluice_model::access::{Action, Caller};
use sluice_model::accounts::{Accounts, Registry};
use sluice_model::agent::{Order, TerminationCause};
use sluice_model::ids::JobId;
use sluice_model::node::InitialState;
use sluice_model::rejection::Rejection;
use sluice_model::time::Timestamp;
use sluice_model::usage::UsageRecord;
use sluice_sched::{NodeIndex, Policy, Scheduler};

use super::holders::needs_holder;
use super::listeners::Subject;
use super::{Effect, HookKind, Machine, partitions};
use crate::record::{Header, JobRecord, LiveStep, NodeRecord, Outage, Power, Records};
use crate::state::{Array, Node, State};

fn policy(config: &Config) -> Policy {
    let (scheduling, jobs, priority) = (&config.scheduling, &config.jobs, &config.priority);
    Policy {
        backfill: scheduling.backfill,
        backfill_window: scheduling.backfill_window,
        backfill_depth: scheduling.backfill_depth,
        backfill_array_tasks: scheduling.backfill_array_tasks,
        backfill_interval: scheduling.backfill_interval,
        memory_is_consumed: scheduling.memory_is_consumed,
        whole_nodes: scheduling.whole_nodes,
        least_loaded: scheduling.least_loaded,
        packs: scheduling.packs,
        learns_run_times: scheduling.learns_run_times,
        one_task_per_core: scheduling.one_task_per_core,
        max_tasks_per_node: jobs.max_tasks_per_node,
        gres: config.gres.clone(),
        limits: sluice_sched::limits::LimitPolicy {
            enforcement: config.limits.enforcement,
            stop_at_limit: config.limits.stop_at_limit,
            licenses: config.limits.licenses.clone(),
            plan_licenses: config.limits.plan_licenses,
            review_period: config.priority.calculation_period.max(std::time::Duration::from_secs(1)),
        },
        preemption: config.preemption.clone(),
        default_memory: jobs.default_memory,
        max_memory: jobs.max_memory,
        default_cpus_per_gpu: jobs.default_cpus_per_gpu,
        default_memory_per_gpu_mb: jobs.default_memory_per_gpu_mb,
        priority: priority.clone(),
    }
}

impl Machine {
    /// Takes up where the records leave off, with no node connected.
    pub fn new(config: Arc<Config>, records: Records, now: Timestamp) -> Self {
        let stored: Vec<_> = records.nodes.iter().map(|record| record.name.clone()).collect();
        let known = records
            .nodes
            .into_iter()
            .map(|record| (record.name.clone(), Node::new(Default::default(), record, now)));
        let mut machine = Self::without_jobs(config, records.header, known.collect(), now);
        let registry = records.registry.unwrap_or_default();
        machine.state.accounts = Accounts::new(registry, &machine.state.header.cluster).into();
        records.receipts.into_iter().for_each(|receipt| machine.receipts.push(receipt));
        let arrays = records
            .arrays
            .into_iter()
            .map(|record| (record.id, Array { record: record.into(), ..Array::default() }));
        machine.state.arrays = arrays.collect();
        let reservations =
            records.reservations.into_iter().map(|known| (known.name.clone(), Arc::new(known)));
        machine.state.reservations = reservations.collect();
        // Each owner is stored with each job, but kept once.
        let mut owners = HashSet::new();
        let jobs = records.jobs.into_iter().map(|mut job| {
            owners.insert(job.owner.clone());
            job.owner = owners.get(&job.owner).cloned().unwrap_or(job.owner);
            job
        });
        records.steps.iter().for_each(|step| machine.await_listener(Subject::Step(step.lead())));
        machine.take_in(jobs, records.steps, records.usage, stored);
        for job in machine.state.jobs.clone().values() {
            if needs_holder(job) {
                machine.await_listener(Subject::Job(job.id));
            }
            if job.running().is_some_and(|run| run.in_controller_prolog) {
                machine.run_hook(HookKind::Prolog, job);
            } else if job.cleanup.as_ref().is_some_and(|cleanup| cleanup.in_controller_epilog) {
                machine.run_hook(HookKind::Epilog, job);
            }
        }
        machine
    }

    pub(super) fn without_jobs(
        config: Arc<Config>,
        header: Header,
        mut known: HashMap<String, Node>,
        now: Timestamp,
    ) -> Self {
        let in_service = config.nodes.iter().filter(|spec| spec.state != InitialState::Future);
        let nodes: imbl::Vector<_> = in_service
            .map(|spec| match known.remove(&spec.name) {
                Some(node) => Node {
                    spec: spec.clone().into(),
                    jobs: Default::default(),
                    due: None,
                    fixed_layouts: Default::default(),
                    ..node
                },
                None => Node::new(
                    spec.clone(),
                    NodeRecord { name: spec.name.clone(), ..NodeRecord::default() },
                    now,
                ),
            })
            .map(|node| {
                Arc::new(Node {
                    price: config.power.as_ref().and_then(|power| power.prices.get(&node.spec.name).copied()),
                    ..node
                })
            })
            .collect();
        let partitions = partitions::edited(&config, &header.partition_edits);
        let setups = nodes.iter().map(|node| node.setup()).collect();
        Self {
            now,
            scheduler: Scheduler::new(policy(&config), setups, partitions.clone(), now)
                .with_topology(&config.topology),
            state: State {
                node_indexes: Arc::new(
                    nodes.iter().zip(0..).map(|(node, index)| (node.spec.name.clone(), index)).collect(),
                ),
                config,
                configured_at: now,
                header,
                partitions: partitions.into(),
                accounts: Arc::default(),
                rules: Arc::default(),
                waste: Arc::default(),
                reservations: Default::default(),
                jobs: Default::default(),
                jobs_by_owner: Default::default(),
                steps: Default::default(),
                arrays: Default::default(),
                nodes,
            },
            run_times: Default::default(),
            capacity: Default::default(),
            receipts: Default::default(),
            texts: Default::default(),
            reserved: Default::default(),
            timers: Default::default(),
            dependents: Default::default(),
            namesakes: Default::default(),
            blob_users: Default::default(),
            unfinished: 0,
            gpu_launches: 0,
            unsettled: Default::default(),
            stirred: Default::default(),
            news_due: Default::default(),
            overridden: Vec::new(),
            listeners: Default::default(),
            elastic: Default::default(),
            gang: Default::default(),
            switchboard: Default::default(),
            layout_grounds: Default::default(),
            waiting_steps: Default::default(),
            step_indexes: Default::default(),
            has_more_to_start: false,
            changes: Default::default(),
            effects: Vec::new(),
        }
    }

    /// Indexes the jobs, then deals with what the configuration has changed beneath them.
    pub(super) fn take_in(
        &mut self,
        jobs: impl Iterator<Item = JobRecord>,
        steps: Vec<LiveStep>,
        usage: Vec<UsageRecord>,
        former_nodes: Vec<String>,
    ) {
        self.scheduler.set_accounts(self.state.accounts.clone(), self.now);
        self.state.rules = self.scheduler.books().rules.clone();
        self.scheduler.restore_usage(usage, self.now);
        (0..self.state.nodes.len()).for_each(|index| self.edit_node(index, |_| {}));
        (0..self.state.nodes.len()).for_each(|index| self.plan_health_check(index));
        self.cut_priorities();
        self.book_reservations();
        self.unsettle_reservations();
        let mut orphaned: Vec<(JobId, String)> = Vec::new();
        for record in jobs {
            let (_, job) = self.index_job(record);
            let gone = job.shares().filter(|(_, share)| !self.state.node_indexes.contains_key(&share.node));
            orphaned.extend(gone.map(|(_, share)| (job.id, share.node.clone())));
            if job.is_pending() && !job.dependency.is_empty() {
                self.unsettled.push_back(job.id);
            }
        }
        steps.into_iter().for_each(|step| self.index_step(step));
        orphaned.iter().for_each(|(id, node)| self.lose_node(*id, node));
        (0..self.state.nodes.len()).for_each(|index| self.apply_configured_state(index));
        self.take_in_power();
        for name in former_nodes.into_iter().filter(|name| !self.state.node_indexes.contains_key(name)) {
            self.changes.nodes.insert(name.clone());
            self.effects.push(Effect::Disconnect(name));
        }
        self.effects.push(Effect::RosterChanged);
    }

    /// A `State=` in slurm.conf acts when it first appears, so that resuming the node is not undone.
    fn apply_configured_state(&mut self, index: NodeIndex) {
        let node = self.state.nodes[index].clone();
        let state = node.spec.state;
        if state == node.record.configured_state {
            return;
        }
        let reason = self.own_reason(node.spec.reason.as_deref().unwrap_or("Set in slurm.conf"));
        self.edit_node(index, |node| {
            let record = node.record_mut();
            record.configured_state = state;
            record.drain |= state == InitialState::Drain;
            record.fail |= state == InitialState::Fail;
            if matches!(state, InitialState::Drain | InitialState::Fail) {
                record.reason = Some(reason.clone());
            }
        });
        if state == InitialState::Down {
            self.take_down(index, Outage::Ordered, reason);
        }
    }

    /// Derives everything afresh, keeping the records, the nodes' connections and the batch so far.
    pub(super) fn rebuild(&mut self, config: Arc<Config>) {
        let inheritance = self.inheritance();
        self.store_usage_for(&config, &inheritance.usage);
        let (old, mut rebuilt) = (self.state.clone(), inheritance.heir(config));
        rebuilt.receipts = std::mem::take(&mut self.receipts);
        rebuilt.switchboard = std::mem::take(&mut self.switchboard);
        rebuilt.stirred = std::mem::take(&mut self.stirred);
        rebuilt.news_due = std::mem::take(&mut self.news_due);
        rebuilt.listeners = std::mem::take(&mut self.listeners);
        rebuilt.waiting_steps = std::mem::take(&mut self.waiting_steps);
        rebuilt.waiting_steps.wake_all();
        rebuilt.changes = std::mem::take(&mut self.changes);
        rebuilt.effects = std::mem::take(&mut self.effects);
        rebuilt.take_in(
            old.jobs.values().map(|job| job.record.clone()),
            old.steps.values().map(|step| step.live.clone()).collect(),
            inheritance.usage,
            old.node_indexes.keys().cloned().collect(),
        );
        *self = rebuilt;
    }

    /// Goes over to the accounts and QOS that dbd has sent.
    pub fn set_registry(&mut self, registry: Arc<Registry>) {
        let old = self.state.accounts.clone();
        self.effects.extend((old.registry.version == 0).then_some(Effect::RosterChanged));
        self.changes.registry = true;
        self.state.accounts = Accounts::new(registry, &self.state.header.cluster).into();
        self.scheduler.set_accounts(self.state.accounts.clone(), self.now);
        self.state.rules = self.scheduler.books().rules.clone();
        for job in self.state.jobs_affected_since(&old) {
            self.put_job(job.record.clone());
        }
        self.cancel_jobs_of_offboarded(&old.registry);
    }

    /// Goes over to a configuration that has been read and checked.
    pub fn reconfigure(&mut self, caller: &Caller, config: Arc<Config>) -> Result<(), Rejection> {
        self.check(caller, Action::Administer)?;
        if !config.controller.keep_partition_edits {
            self.state.header.partition_edits.clear();
            self.changes.header = true;
        }
        for index in 0..self.state.nodes.len() {
            let now = self.now;
            self.edit_node(index, |node| {
                // A shorter SlurmdTimeout counts from now.
                node.heard = if node.is_silent || node.record.power != Power::Up { node.heard } else { now };
                let record = node.record_mut();
                if config.power.is_none() {
                    (record.given_address, record.given_hostname) = (None, None);
                }
                (record.available_features, record.active_features, record.weight) = (None, None, None);
            });
        }
        // Before the rebuild, so that the agent of a node that is being removed hears of these too.
        let stays = |name: &str| config.node(name).is_some_and(|spec| spec.state != InitialState::Future);
        for node in self.state.nodes.clone().iter().filter(|node| !stays(&node.spec.name)) {
            let attempts: Vec<_> =
                node.jobs.iter().filter_map(|id| Some(self.state.jobs.get(id)?.occupation()?.0)).collect();
            attempts
                .into_iter()
                .for_each(|attempt| self.abandon(&node.spec.name, attempt, TerminationCause::Superseded));
        }
        self.order_every_node(&Order::Reconfigure);
        self.rebuild(config);
        self.note_configuration_read();
        Ok(())
    }
}
