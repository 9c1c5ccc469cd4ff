//! A scheduler with the little bookkeeping that its caller owes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::gres::{Gres, GresPolicy};
use sluice_model::ids::{AttemptId, JobId, Uid};
use sluice_model::job::HetPart;
use sluice_model::node::{Gpu, Hardware};
use sluice_model::partition::Partition;
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::{Availability, Holding, NodeSetup, Obstacle, Policy, Scheduler, Standing, Start};

pub const PARTITION: &str = "main";

pub fn policy() -> Policy {
    Policy {
        backfill: true,
        backfill_window: Duration::from_secs(365 * 86_400),
        backfill_depth: 500,
        backfill_array_tasks: 20,
        backfill_interval: Duration::from_secs(30),
        memory_is_consumed: true,
        whole_nodes: false,
        least_loaded: false,
        packs: true,
        learns_run_times: false,
        one_task_per_core: false,
        limits: Default::default(),
        max_tasks_per_node: 512,
        gres: GresPolicy {
            names: ["shard", "mps", "scratch", "nic"].map(Into::into).into(),
            ..GresPolicy::default()
        },
        preemption: Default::default(),
        default_memory: Some(Memory { megabytes: 1000, per: MemoryUnit::Cpu }),
        max_memory: None,
        default_cpus_per_gpu: None,
        default_memory_per_gpu_mb: None,
        priority: Default::default(),
    }
}

/// Nodes n1, n2... of 16 cores, 64000 MB and 8 H100s.
pub fn nodes(count: usize) -> Vec<NodeSetup> {
    let node = |number| NodeSetup {
        name: format!("n{number}"),
        hardware: Hardware {
            sockets: 2,
            cores_per_socket: 8,
            threads_per_core: 1,
            memory_mb: 64_000,
            tmp_disk_mb: 0,
        },
        gpus: vec![Gpu { kind: Some("h100".into()), ..Gpu::default() }; 8],
        ..NodeSetup::default()
    };
    (1..=count).map(node).collect()
}

/// The same, with four of the GPUs near each socket.
pub fn local_nodes(count: usize) -> Vec<NodeSetup> {
    let mut nodes = nodes(count);
    for (index, gpu) in nodes.iter_mut().flat_map(|node| node.gpus.iter_mut().enumerate()) {
        gpu.cores = if index < 4 { 0..8 } else { 8..16 }.collect();
    }
    nodes
}

/// Resources from sbatch-like words: `N=2 n=4 gres=gpu:8 exclusive`.
pub fn ask(words: &str) -> Resources {
    let mut resources = Resources::default();
    for word in words.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let number = value.parse().ok();
        let memory = |per| Some(Memory { megabytes: value.parse().unwrap(), per });
        match key {
            "N" => {
                let (min, max) = value.split_once('-').unwrap_or((value, value));
                (resources.min_nodes, resources.max_nodes) = (min.parse().ok(), max.parse().ok());
            }
            "n" => resources.tasks = number,
            "c" => resources.cpus_per_task = number,
            "per-node" => resources.tasks_per_node = number,
            "per-gpu" => resources.tasks_per_gpu = number,
            "threads" => resources.threads_per_core = number,
            "mem" => resources.memory = memory(MemoryUnit::Node),
            "mem-per-cpu" => resources.memory = memory(MemoryUnit::Cpu),
            "gres" => resources.gres_per_node = Gres::parse_list(value).unwrap(),
            "gpus" => resources.gres_per_job = Gres::parse_gpu_list(value).unwrap(),
            "gpus-per-task" => resources.gres_per_task = Gres::parse_gpu_list(value).unwrap(),
            "gpus-per-socket" => resources.gres_per_socket = Gres::parse_gpu_list(value).unwrap(),
            "per-task" => resources.gres_per_task = Gres::parse_list(value).unwrap(),
            "per-socket" => resources.tasks_per_socket = number,
            "sockets" => resources.min_sockets = number,
            "flag" => resources.gres_flags.push(value.parse().unwrap()),
            "C" => resources.constraint = Some(Box::new(value.parse().unwrap())),
            "prefer" => resources.prefer = Some(Box::new(value.parse().unwrap())),
            "w" => resources.required_nodes = sluice_model::hostlist::expand(value).unwrap(),
            "x" => resources.excluded_nodes = sluice_model::hostlist::expand(value).unwrap(),
            "exclusive" => resources.sharing = sluice_model::resources::Sharing::Exclusive,
            "exclusive-user" => resources.sharing = sluice_model::resources::Sharing::ExclusiveUser,
            "contiguous" => resources.contiguous = true,
            "spread" => resources.spread = true,
            "overcommit" => resources.overcommit = true,
            _ => panic!("unknown word {word}"),
        }
    }
    resources
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    pub running: BTreeMap<u32, Start>,
    pub jobs: Vec<(Standing, Arc<Resources>)>,
    pub nodes: Vec<NodeSetup>,
}

impl Rig {
    pub fn new(count: usize) -> Self {
        Self::with(nodes(count), policy())
    }

    pub fn with(nodes: Vec<NodeSetup>, policy: Policy) -> Self {
        let partition = Partition {
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            ..Partition::named(PARTITION)
        };
        let mut scheduler = Scheduler::new(policy, nodes.clone(), vec![partition], Timestamp(0));
        nodes
            .iter()
            .enumerate()
            .for_each(|(index, node)| scheduler.set_node(index, node.clone(), Availability::Open));
        Self { scheduler, now: Timestamp(0), running: BTreeMap::new(), jobs: Vec::new(), nodes }
    }

    pub fn set(&mut self, index: usize, availability: Availability) {
        self.scheduler.set_node(index, self.nodes[index].clone(), availability);
        self.schedule();
    }

    pub fn obstacle(&mut self, words: &str) -> Option<Obstacle> {
        self.scheduler.assess(&ask(words).into(), PARTITION).unwrap().obstacle
    }

    pub fn submit(&mut self, words: &str, minutes: u32) -> u32 {
        self.submit_with(ask(words), |job| job.limit = Some(TimeLimit(minutes)))
    }

    pub fn submit_with(&mut self, resources: Resources, adjust: impl FnOnce(&mut Standing)) -> u32 {
        self.enqueue(resources, None, adjust)
    }

    pub fn submit_together(&mut self, components: &[&str], minutes: u32) {
        let (leader, size) = (JobId(self.jobs.len() as u32 + 1), components.len() as u32);
        for (words, offset) in components.iter().zip(0..) {
            self.enqueue(ask(words), Some(HetPart { leader, offset, size }), |job| {
                job.limit = Some(TimeLimit(minutes))
            });
        }
    }

    fn enqueue(
        &mut self,
        resources: Resources,
        het: Option<HetPart>,
        adjust: impl FnOnce(&mut Standing),
    ) -> u32 {
        let job = JobId(self.jobs.len() as u32 + 1);
        let mut standing = Standing {
            charge: Default::default(),
            job,
            user: Uid(1),
            submitted: self.now,
            position: (job, 0),
            accruing_since: Some(self.now),
            tasks: 1,
            nice: 0,
            fixed_priority: None,
            limit: Some(TimeLimit(60)),
            least_limit: None,
            expectation: None,
        };
        adjust(&mut standing);
        let resources = Arc::new(resources);
        self.scheduler.enqueue(standing, het, &resources, [PARTITION].into_iter());
        self.jobs.push((standing, resources));
        self.schedule();
        job.0
    }

    pub fn end(&mut self, job: u32) {
        for share in self.running.remove(&job).unwrap().allocation.shares {
            self.scheduler.release(self.scheduler.node_named(&share.node).unwrap(), attempt(job));
        }
    }

    pub fn schedule(&mut self) {
        loop {
            while let Some(start) = self.scheduler.next_start(self.now) {
                for share in &start.allocation.shares {
                    let holding = Holding {
                        attempt: attempt(start.job.0),
                        user: self.jobs[start.job.0 as usize - 1].0.user,
                        exclusive_user: start.size.exclusive_user,
                        cores: share.cores.clone(),
                        gpus: share.gpus.clone(),
                        counted: share.counted().cloned().collect(),
                        portions: share.portions.clone(),
                        memory_mb: share.memory_mb,
                        until: start.limit.end(self.now),
                    };
                    self.scheduler.hold(self.scheduler.node_named(&share.node).unwrap(), holding);
                }
                self.running.insert(start.job.0, start);
            }
            self.scheduler.plan_ahead(self.now);
            if self.scheduler.next_wakeup(self.now).is_none_or(|due| due > self.now) {
                return;
            }
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.schedule();
    }

    pub fn running_ids(&self) -> Vec<u32> {
        self.running.keys().copied().collect()
    }

    /// `n1:4t/4c/2g n2:...`: tasks, CPUs and GPUs on each node.
    pub fn layout(&self, job: u32) -> String {
        let shares = self.running[&job].allocation.shares.iter();
        shares
            .map(|share| format!("{}:{}t/{}c/{}g", share.node, share.tasks, share.cpus, share.gpus.len()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn planned_minute(&self, job: u32) -> Option<i64> {
        self.scheduler.outlook().planned(JobId(job)).map(|planned| planned.start.seconds() / 60)
    }
}

pub fn attempt(job: u32) -> AttemptId {
    AttemptId { job: JobId(job), number: 0 }
}
