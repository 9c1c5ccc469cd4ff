//! Works out node, task, CPU and GPU counts from the options given and the defaults that apply.

use std::collections::BTreeSet;

use sluice_model::partition::Partition;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::{Memory, MemoryUnit, Resources, Sharing};

use super::wants::{GpuWant, Wants, bad_gres};
use crate::policy::Policy;

#[derive(Debug)]
pub struct Counts {
    /// The fewest that the job's own options allow.
    pub asked_nodes: u32,
    /// These two also respect the partition's limits, so they cross if the job does not.
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// How many it takes if they are free.
    pub wanted_nodes: u32,
    /// The tasks to spread over its nodes. Without it, each has `least_tasks_per_node`.
    pub tasks: Option<u32>,
    pub least_tasks_per_node: u32,
    pub most_tasks_per_node: u32,
    /// Whether tasks are dealt out in turn, instead of filling one node after another.
    pub even_tasks: bool,
    /// Whether the options fix the tasks at all; if not, a node has as many as its CPUs allow.
    pub tasks_are_given: bool,
    /// These three are zero if they do not apply.
    pub tasks_per_gpu: u32,
    pub cpus_per_gpu: u32,
    pub min_cpus_per_node: u32,
    pub cpus_per_task: u32,
    /// The most threads of a core that count as its CPUs for tasks, and for memory.
    pub task_threads: u32,
    pub memory_threads: u32,
    pub overcommit: bool,
    /// `None` is all of each node's.
    pub memory: Option<Memory>,
    pub memory_is_consumed: bool,
    /// `MaxMemPerNode`
    pub max_memory_per_node_mb: u64,
    pub wants: Wants,
    /// The fewest sockets of each node that its GPUs per socket are on; zero without any.
    pub sockets: u32,
    pub tasks_per_socket: Option<u32>,
    pub whole_nodes: bool,
    pub exclusive_user: bool,
    pub contiguous: bool,
    /// Its node list is longer than its node count, so it takes some of those nodes and no others.
    pub chooses_among_listed: bool,
    pub least_loaded: bool,
    pub packs: bool,
}

/// `dividend / divisor`, which must be exact.
fn exactly(dividend: u32, divisor: u32, what: &str) -> Result<u32, Rejection> {
    dividend
        .is_multiple_of(divisor)
        .then(|| dividend / divisor)
        .ok_or_else(|| bad_gres(format!("{what} must divide evenly")))
}

impl Counts {
    pub fn new(resources: &Resources, partition: &Partition, policy: &Policy) -> Result<Self, Rejection> {
        let given = |count: Option<u32>| count.filter(|count| *count > 0);
        let cpus_per_task = given(resources.cpus_per_task);
        let memory_threads = given(resources.threads_per_core).unwrap_or(u32::MAX);
        let tasks_per_core = given(resources.tasks_per_core).or(policy.one_task_per_core.then_some(1));
        let task_threads =
            tasks_per_core.map_or(u32::MAX, |tasks| tasks.saturating_mul(cpus_per_task.unwrap_or(1)));
        let default_cpus_per_gpu = partition.default_cpus_per_gpu.or(policy.default_cpus_per_gpu);
        let whole_nodes =
            resources.sharing == Sharing::Exclusive || partition.whole_nodes || policy.whole_nodes;
        let mut counts = Self {
            asked_nodes: 1,
            min_nodes: 1,
            max_nodes: u32::MAX,
            wanted_nodes: 1,
            tasks: given(resources.tasks),
            least_tasks_per_node: 1,
            most_tasks_per_node: policy.max_tasks_per_node,
            even_tasks: whole_nodes || resources.overcommit || resources.spread,
            tasks_are_given: false,
            tasks_per_gpu: resources.tasks_per_gpu.unwrap_or(0),
            cpus_per_gpu: resources
                .cpus_per_gpu
                .or(default_cpus_per_gpu.filter(|_| cpus_per_task.is_none()))
                .unwrap_or(0),
            min_cpus_per_node: resources.min_cpus_per_node.unwrap_or(0),
            cpus_per_task: cpus_per_task.unwrap_or(1),
            task_threads: task_threads.min(memory_threads),
            memory_threads,
            overcommit: resources.overcommit,
            memory: None,
            memory_is_consumed: policy.memory_is_consumed,
            max_memory_per_node_mb: u64::MAX,
            wants: Wants::new(resources, &policy.gres)?,
            sockets: 0,
            tasks_per_socket: given(resources.tasks_per_socket),
            whole_nodes,
            exclusive_user: !whole_nodes
                && (resources.sharing == Sharing::ExclusiveUser || partition.exclusive_user),
            contiguous: resources.contiguous,
            chooses_among_listed: false,
            least_loaded: partition.least_loaded || policy.least_loaded,
            packs: policy.packs && !partition.least_loaded && !policy.least_loaded,
        };
        counts.relate_sockets(resources)?;
        let implied_nodes = counts.relate_gpus(resources)?;
        let tasks_per_node = counts.tasks_per_node(resources)?;
        counts.count_nodes(resources, implied_nodes, tasks_per_node, partition)?;
        counts.choose_memory(resources, partition, policy)?;
        Ok(counts)
    }

    /// Turns GPUs per socket into GPUs per node, and with GPUs per task into tasks per socket.
    fn relate_sockets(&mut self, resources: &Resources) -> Result<(), Rejection> {
        for want in self.wants.gpus.iter_mut().filter(|want| want.per_socket > 0) {
            let sockets = resources.min_sockets.filter(|sockets| *sockets > 0);
            self.sockets = sockets.ok_or_else(|| bad_gres("--gpus-per-socket needs --sockets-per-node"))?;
            let per_node = want.per_socket.saturating_mul(self.sockets);
            if ![0, per_node].contains(&std::mem::replace(&mut want.per_node, per_node)) {
                return Err(bad_gres("the GPUs per node must be --gpus-per-socket times --sockets-per-node"));
            }
            if want.per_task > 0 {
                let tasks = exactly(want.per_socket, want.per_task, "--gpus-per-socket by --gpus-per-task")?;
                if self.tasks_per_socket.replace(tasks).is_some_and(|given| given != tasks) {
                    return Err(bad_gres(
                        "--gpus-per-socket must be --ntasks-per-socket times --gpus-per-task",
                    ));
                }
            }
        }
        Ok(())
    }

    /// As given, or as follows from a resource that is counted both for each node and for each task.
    fn tasks_per_node(&self, resources: &Resources) -> Result<Option<u32>, Rejection> {
        let mut tasks = resources.tasks_per_node.filter(|count| *count > 0);
        for (per_task, per_node) in self.wants.by_task().filter(|(_, per_node)| *per_node > 0) {
            let implied =
                u32::try_from(per_node / per_task).ok().filter(|_| per_node.is_multiple_of(per_task));
            if implied.is_none() || tasks.is_some_and(|tasks| Some(tasks) != implied) {
                return Err(bad_gres(
                    "a count for each node must be the count for each task times its tasks",
                ));
            }
            tasks = implied;
        }
        Ok(tasks)
    }

    /// Turns a total of GPUs that another option divides into a task or node count, which it returns.
    fn relate_gpus(&mut self, resources: &Resources) -> Result<Option<u32>, Rejection> {
        if self.tasks_per_gpu > 0 {
            let tasks = self.tasks.take();
            if self.wants.gpus.iter().any(|want| want.per_task > 0) {
                return Err(bad_gres("--ntasks-per-gpu and --gpus-per-task exclude each other"));
            } else if self.wants.gpus.is_empty() {
                let tasks = tasks.ok_or_else(|| bad_gres("--ntasks-per-gpu needs GPUs or --ntasks"))?;
                let per_job = exactly(tasks, self.tasks_per_gpu, "--ntasks by --ntasks-per-gpu")?;
                self.wants.gpus.push(GpuWant { per_job, ..GpuWant::default() });
            }
        }
        let mut nodes = None;
        for want in self.wants.gpus.iter_mut().filter(|want| want.per_job > 0) {
            if want.per_node > 0 {
                nodes = Some(exactly(want.per_job, want.per_node, "--gpus by the GPUs per node")?);
            }
            if want.per_task > 0 {
                let tasks = exactly(want.per_job, want.per_task, "--gpus by --gpus-per-task")?;
                if self.tasks.replace(tasks).is_some_and(|given| given != tasks) {
                    return Err(bad_gres("--gpus must be --ntasks times --gpus-per-task"));
                }
            }
            if want.per_node > 0 || want.per_task > 0 {
                want.per_job = 0;
            }
        }
        let per_task = self.wants.by_task().next().is_some();
        let counted = self.tasks.is_some() || resources.tasks_per_node.is_some();
        if per_task && !counted && resources.min_nodes.is_none() {
            return Err(bad_gres("a count for each task needs --ntasks, --ntasks-per-node or --gpus"));
        }
        self.tasks_are_given = per_task || counted || self.tasks_per_gpu > 0;
        Ok(nodes)
    }

    fn count_nodes(
        &mut self,
        resources: &Resources,
        implied: Option<u32>,
        tasks_per_node: Option<u32>,
        partition: &Partition,
    ) -> Result<(), Rejection> {
        let listed = resources.required_nodes.iter().collect::<BTreeSet<_>>().len() as u32;
        self.chooses_among_listed = resources.max_nodes.is_some_and(|max| max < listed);
        let required = if self.chooses_among_listed { 0 } else { listed };
        let mut min = resources.min_nodes.unwrap_or(1).max(required).max(1);
        let mut max = resources.max_nodes.filter(|max| *max > 0).unwrap_or(u32::MAX);
        let range_given = resources.max_nodes.is_some() && !resources.use_min_nodes && !resources.is_elastic;
        if let Some(tasks) = self.tasks {
            // As in Slurm, nodes that would have no task are left out.
            (min, max) = (min.min(tasks.max(required)), max.min(tasks.max(required)));
            self.tasks = Some(tasks.max(required));
        }
        match (tasks_per_node, self.tasks) {
            (Some(per_node), Some(tasks)) => {
                self.most_tasks_per_node = self.most_tasks_per_node.min(per_node);
                self.even_tasks = true;
                min = min.max(tasks.div_ceil(per_node));
                max = if resources.max_nodes.is_some() { max } else { min };
            }
            (Some(per_node), None) => self.least_tasks_per_node = per_node,
            (None, _) => {}
        }
        if min > max {
            let why = format!("the job needs at least {min} nodes and allows at most {max}");
            return Err(RejectionKind::InvalidNodeCount.because(why));
        }
        let job_gpus = self.wants.gpus.iter().fold(0_u32, |sum, want| sum.saturating_add(want.per_job));
        let most_for_gpus = implied.or((job_gpus > 0).then_some(job_gpus)).unwrap_or(u32::MAX);
        if most_for_gpus < min || implied.is_some_and(|nodes| nodes > max) {
            return Err(bad_gres("--gpus does not match the node count: each node has at least one GPU"));
        }
        self.asked_nodes = implied.unwrap_or(min);
        self.min_nodes =
            self.asked_nodes.max(if resources.waives_min_nodes { 0 } else { partition.min_nodes });
        self.max_nodes = max
            .min(most_for_gpus)
            .min(partition.max_nodes.filter(|_| !resources.waives_max_nodes).unwrap_or(u32::MAX));
        let takes_more = range_given || (resources.spread && self.tasks.is_some());
        self.wanted_nodes = if takes_more { self.max_nodes } else { self.min_nodes };
        Ok(())
    }

    fn choose_memory(
        &mut self,
        resources: &Resources,
        partition: &Partition,
        policy: &Policy,
    ) -> Result<(), Rejection> {
        let per_gpu = partition.default_memory_per_gpu_mb.or(policy.default_memory_per_gpu_mb);
        let per_gpu = per_gpu.map(|megabytes| Memory { megabytes, per: MemoryUnit::Gpu });
        let applies = |memory: &Memory| memory.per != MemoryUnit::Gpu || !self.wants.gpus.is_empty();
        if resources.memory.is_some_and(|memory| !applies(&memory)) {
            return Err(bad_gres("--mem-per-gpu needs GPUs"));
        }
        let choices = [resources.memory, per_gpu, partition.default_memory, policy.default_memory];
        self.memory = choices.into_iter().flatten().find(applies).filter(|memory| memory.megabytes > 0);

        let Some(limit) = partition.max_memory.or(policy.max_memory).filter(|limit| limit.megabytes > 0)
        else {
            return Ok(());
        };
        let memory = self.memory.get_or_insert(limit);
        let times_over = u32::try_from(memory.megabytes.div_ceil(limit.megabytes)).unwrap_or(u32::MAX);
        // Past MaxMemPerCPU, Slurm gives the memory and charges more CPUs for it.
        match (limit.per, memory.per) {
            (MemoryUnit::Cpu, MemoryUnit::Node) => {
                self.min_cpus_per_node = self.min_cpus_per_node.max(times_over)
            }
            (MemoryUnit::Cpu, MemoryUnit::Gpu) => self.cpus_per_gpu = self.cpus_per_gpu.max(times_over),
            (MemoryUnit::Cpu, MemoryUnit::Cpu) => {
                self.cpus_per_task = self.cpus_per_task.saturating_mul(times_over);
                memory.megabytes = memory.megabytes.div_ceil(times_over.into());
            }
            _ => self.max_memory_per_node_mb = limit.megabytes,
        }
        Ok(())
    }

    /// The CPUs for this many tasks and GPUs on this many nodes.
    pub fn cpus_for(&self, tasks: u64, gpus: u64, nodes: u64) -> u64 {
        let for_tasks = if self.overcommit { nodes } else { tasks }.saturating_mul(self.cpus_per_task.into());
        let for_gpus = gpus.saturating_mul(self.cpus_per_gpu.into());
        for_tasks.max(for_gpus).max(nodes.saturating_mul(self.min_cpus_per_node.into()))
    }

    /// The whole GPUs on each node, if the job is divided evenly among the fewest.
    pub fn usual_gpus_per_node(&self) -> u32 {
        let nodes = self.min_nodes.max(1);
        let tasks = self.tasks.map_or(self.least_tasks_per_node, |tasks| tasks.div_ceil(nodes));
        let of_want = |want: &GpuWant| {
            want.per_node.max(want.per_task.saturating_mul(tasks)).max(want.per_job.div_ceil(nodes))
        };
        self.wants.gpus.iter().map(of_want).fold(0, u32::saturating_add)
    }

    /// Whether it asks for whole ones.
    pub fn wants_gpus(&self) -> bool {
        !self.wants.gpus.is_empty()
    }
}
