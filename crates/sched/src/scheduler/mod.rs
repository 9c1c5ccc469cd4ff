//! The scheduler's face: changes go in, starts come out.

/// What a pass reads. It is a macro so that the pass itself can be borrowed beside it.
macro_rules! world {
    ($scheduler:ident, $now:expr) => {
        $crate::pass::World {
            now: $now,
            cluster: &$scheduler.cluster,
            queue: &$scheduler.queue,
            policy: &$scheduler.policy,
            priorities: &$scheduler.priorities,
            accounts: &$scheduler.accounts,
            running: &$scheduler.running,
            census: &$scheduler.census,
            earmarks: &$scheduler.earmarks,
            books: &$scheduler.books,
            usage: &$scheduler.tally.usage,
            gpu_jobs_may_start: $scheduler.gpu_jobs_may_start,
        }
    };
}

mod elastic;
mod limits;
mod network;
mod passes;
mod preempting;
mod questions;
mod rehearsal;
mod reservations;
mod shares;
mod survey;
mod wishes;

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::Accounts;
use sluice_model::allocation::Allocation;
use sluice_model::dataset::VersionId;
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::job::HetPart;
use sluice_model::licenses::License;
use sluice_model::partition::Partition;
use sluice_model::reservation::Reservation;
use sluice_model::resources::Resources;
use sluice_model::time::{TimeLimit, Timestamp};

pub use self::elastic::Loan;
use self::passes::{SLICE, describe};
pub use self::questions::Assessment;
pub use self::survey::{NodeVerdict, Survey};
pub use self::wishes::GpuWish;
use crate::cluster::Cluster;
use crate::demand::Size;
use crate::limits::Books;
use crate::node::{Availability, Holding, Node, NodeIndex, NodeSetup};
use crate::outlook::PlannedStart;
use crate::pass::{Decision, Pass, Plans};
use crate::policy::Policy;
use crate::preemption::{Census, Earmarks};
use crate::priority::{Priorities, Standing};
use crate::queue::{ClassId, Entry, Queue, Shape};
use crate::running::{Running, RunningJobs};
use crate::usage::Tally;

#[derive(Debug, Clone)]
pub struct Start {
    pub job: JobId,
    pub at: Timestamp,
    pub partition: String,
    pub size: Arc<Size>,
    pub allocation: Allocation,
    pub licenses: Vec<License>,
    pub limit: TimeLimit,
    pub priority: u32,
    pub reservation: Option<Arc<Reservation>>,
}

pub struct Scheduler {
    policy: Policy,
    cluster: Cluster,
    queue: Queue,
    priorities: Arc<Priorities>,
    accounts: Arc<Accounts>,
    running: RunningJobs,
    census: Census,
    earmarks: Earmarks,
    books: Books,
    /// A job has started since the plans were held against the limits.
    limits_are_tighter: bool,
    /// When fair-share is next held against `UsageThreshold`.
    thresholds_due: Option<Timestamp>,
    tally: Tally,
    /// `None` once it is spoilt; the next is begun when it is needed.
    pass: Option<Pass>,
    /// The last pass's, until the next takes them over.
    plans: Plans,
    /// What is left to start of a heterogeneous job, last component first.
    starting: Vec<Decision>,
    /// When the pass began, or was last finished.
    planned_at: Timestamp,
    /// When a plan was last finished.
    shown_at: Timestamp,
    /// The starts of the last pass that was finished, and whether that is the present one.
    planned: Arc<HashMap<JobId, PlannedStart>>,
    planned_is_current: bool,
    next_planning: Timestamp,
    /// The last time that it was told.
    as_of: Timestamp,
    demands_are_stale: bool,
    /// Some node or GPU has, which changes nothing for most shapes.
    has_opened_or_closed: bool,
    totals_are_stale: bool,
    /// The accounts or their usage have changed since priorities were calculated.
    factors_are_stale: bool,
    /// The part of their priority that these accounts' jobs lose.
    priority_cuts: HashMap<String, f64>,
    gpu_jobs_may_start: bool,
    generation: u64,
}

impl Scheduler {
    /// Nodes begin closed.
    pub fn new(policy: Policy, nodes: Vec<NodeSetup>, partitions: Vec<Partition>, now: Timestamp) -> Self {
        let cluster = Cluster::new(nodes, partitions);
        Self {
            books: Books::new(&policy.limits.licenses),
            limits_are_tighter: false,
            thresholds_due: None,
            priorities: Priorities::new(&policy.priority, &cluster, now).into(),
            tally: Tally::new(&policy.priority),
            policy,
            cluster,
            queue: Queue::default(),
            accounts: Arc::default(),
            running: RunningJobs::new(),
            census: Census::new(),
            earmarks: Earmarks::default(),
            pass: None,
            plans: Plans::new(),
            starting: Vec::new(),
            planned_at: now,
            shown_at: now,
            planned: Arc::default(),
            planned_is_current: true,
            next_planning: now,
            as_of: now,
            demands_are_stale: false,
            has_opened_or_closed: false,
            totals_are_stale: false,
            factors_are_stale: false,
            priority_cuts: HashMap::new(),
            gpu_jobs_may_start: true,
            generation: 0,
        }
    }

    fn spoil_pass(&mut self) {
        self.earmarks.are_stirred = true;
        self.generation += 1;
        if let Some(pass) = self.pass.take() {
            self.plans = pass.plans;
        }
    }

    pub fn node_named(&self, name: &str) -> Option<NodeIndex> {
        self.cluster.node_named(name)
    }

    pub fn set_node(&mut self, index: NodeIndex, setup: NodeSetup, availability: Availability) {
        let node = &self.cluster.nodes[index];
        if node.setup == setup && node.availability == availability {
            return;
        }
        let is_closed = |availability| availability == Availability::Closed;
        self.has_opened_or_closed |= node.setup.withheld_gpus != setup.withheld_gpus;
        let is_changed = node.setup
            != NodeSetup {
                withheld_gpus: node.setup.withheld_gpus.clone(),
                reluctance: node.setup.reluctance,
                ..setup.clone()
            };
        self.totals_are_stale |= is_changed;
        self.demands_are_stale |= is_changed;
        self.has_opened_or_closed |= is_closed(node.availability) != is_closed(availability);
        self.cluster.flexible.set(index, setup.gpus.iter().any(|gpu| gpu.is_flexible));
        self.cluster.change(index, |node| {
            let holdings = std::mem::take(&mut node.holdings);
            *node = Node { cached: node.cached.clone(), ..Node::new(setup, availability, holdings) };
        });
        self.spoil_pass();
        if is_changed {
            self.plans.clear();
        }
    }

    /// It changes no start, only which nodes the next ones prefer.
    pub fn set_cached(&mut self, index: NodeIndex, versions: Arc<[VersionId]>) {
        self.cluster.nodes[index].cached = versions;
    }

    /// Records what an attempt holds on a node, in place of what it held there before.
    pub fn hold(&mut self, index: NodeIndex, mut holding: Holding) {
        if !self.policy.memory_is_consumed {
            holding.memory_mb = 0;
        }
        if !self.cluster.nodes[index].holdings.contains(&holding) {
            self.release(index, holding.attempt);
            self.cluster.change(index, |node| node.holdings.push(holding));
        }
    }

    pub fn release(&mut self, index: NodeIndex, attempt: AttemptId) {
        if self.cluster.nodes[index].holdings.iter().any(|holding| holding.attempt == attempt) {
            self.cluster.change(index, |node| node.holdings.retain(|holding| holding.attempt != attempt));
            self.spoil_pass();
        }
    }

    /// While false, jobs with GPUs keep their place but do not start.
    pub fn let_gpu_jobs_start(&mut self, allowed: bool) {
        if std::mem::replace(&mut self.gpu_jobs_may_start, allowed) != allowed {
            self.spoil_pass();
        }
    }

    /// The caller then queues again each job whose charge has changed.
    pub fn set_accounts(&mut self, accounts: Arc<Accounts>, now: Timestamp) {
        self.charge_under(accounts.clone(), now);
        self.accounts = accounts;
        self.compile_limits(now);
        self.count_earmarks();
        self.factors_are_stale = true;
        self.spoil_pass();
    }

    /// Records that a job runs, in place of what was known of it, or with `None` that it does not.
    pub fn set_running(&mut self, job: JobId, running: Option<Running>, now: Timestamp) {
        if self.running.get(&job) == running.as_ref() {
            return;
        }
        self.count_in_census(job, running.as_ref());
        let was_running = self.running.contains_key(&job);
        self.tally.set_running(job, running.as_ref(), &self.cluster.partitions, now);
        let _old = match running {
            Some(running) => self.running.insert(job, running),
            None => self.running.remove(&job),
        };
        self.count_running(job, was_running, now);
    }

    fn shape_of(&mut self, resources: &Arc<Resources>, partition: &str) -> Option<Arc<Shape>> {
        let key = (resources.clone(), self.cluster.partition_named(partition)?);
        Some(self.queue.shape_of(key, &self.cluster, &self.policy))
    }

    fn class_of(&mut self, job: &Standing, resources: &Arc<Resources>, partition: &str) -> Option<ClassId> {
        let shape = self.shape_of(resources, partition)?;
        Some(self.queue.class_of(shape, job))
    }

    fn refresh_classes(&mut self) {
        if std::mem::take(&mut self.has_opened_or_closed) && !self.demands_are_stale {
            self.demands_are_stale = self.queue.minds_closed_nodes(&self.cluster);
        }
        if std::mem::take(&mut self.demands_are_stale) {
            self.queue.resolve_again(&self.cluster, &self.policy);
        } else if self.queue.has_many_idle_classes() {
            self.queue.drop_idle_classes();
            self.spoil_pass();
        }
    }

    /// Queues a job that is free to start in these partitions, or updates it.
    pub fn enqueue<'a>(
        &mut self,
        standing: Standing,
        het: Option<HetPart>,
        resources: &Arc<Resources>,
        partitions: impl Iterator<Item = &'a str>,
    ) {
        let class = |name| {
            self.class_of(&standing, resources, name).filter(|class| self.is_within_wall(&standing, *class))
        };
        let classes: Box<[_]> = partitions.filter_map(class).collect();
        if self
            .queue
            .jobs
            .get(&standing.job)
            .is_some_and(|old| old.standing == standing && old.classes == classes)
        {
            return;
        }
        self.dequeue(standing.job);
        self.generation += 1;
        if let Some(het) = het {
            self.queue.heterogeneous.insert(standing.job, het);
            // The pass may have gone by the component whose turn it is.
            self.spoil_pass();
        }
        for (rank, class) in self.queue.insert(Entry { standing, classes }.into(), &self.priorities) {
            if self.pass.as_mut().is_some_and(|pass| !pass.admit(rank, class, &self.queue)) {
                self.spoil_pass();
            }
        }
        self.planned_is_current &=
            !self.pass.as_ref().is_some_and(|pass| pass.has_plans_to_make(&self.policy));
    }

    pub fn dequeue(&mut self, job: JobId) {
        for (rank, class) in self.queue.remove(job, &self.priorities) {
            self.generation += 1;
            if self.pass.as_mut().is_some_and(|pass| !pass.dismiss(rank, class, &self.queue)) {
                self.spoil_pass();
            }
        }
        self.pass.as_mut().map_or(&mut self.plans, |pass| &mut pass.plans).remove(&job);
        if self.planned.contains_key(&job) {
            Arc::make_mut(&mut self.planned).remove(&job);
        }
    }
}
