//! A step's options, with what they leave out taken from its job.

use std::collections::{HashMap, HashSet};

use sluice_model::constraint::Constraint;
use sluice_model::distribution::NodeOrder;
use sluice_model::gres::{GPU, Gres};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_model::step::{MAX_TASKS, StepKind, StepShape};

use super::Job;
use super::stock::Stock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Per {
    Node,
    Task,
    Step,
}

pub(super) struct Want<'a> {
    pub shape: &'a StepShape,
    pub asked: &'a Resources,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// Positions in the job.
    pub required: Vec<usize>,
    /// The positions of the other nodes that it may have.
    pub optional: Vec<usize>,
    /// For the arbitrary distribution: the position of each rank's node.
    pub task_nodes: Vec<usize>,
    /// `None` leaves it to the nodes that are chosen.
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: u32,
    pub cpus_per_gpu: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub exact: bool,
    /// `None` is all of the job's, shared with its other steps.
    pub memory: Option<Memory>,
    /// Those with a type come first.
    pub gres: Vec<(Gres, Per)>,
}

impl<'a> Want<'a> {
    pub fn new(job: &Job<'_>, shape: &'a StepShape) -> Result<Self, Rejection> {
        let asked = &*shape.resources;
        let is_sized = asked.cpus_per_task.or(asked.cpus_per_gpu).is_some();
        let mut want = Self {
            shape,
            asked,
            min_nodes: 0,
            max_nodes: 0,
            required: Vec::new(),
            optional: Vec::new(),
            task_nodes: Vec::new(),
            tasks: asked.tasks,
            tasks_per_node: asked.tasks_per_node.filter(|tasks| *tasks > 0),
            tasks_per_gpu: asked.tasks_per_gpu.filter(|tasks| *tasks > 0),
            cpus_per_task: asked.cpus_per_task.unwrap_or(1).max(1),
            cpus_per_gpu: asked.cpus_per_gpu.filter(|_| asked.cpus_per_task.is_none()),
            threads_per_core: threads_per_core(job, asked)?,
            exact: shape.exact || (is_sized && !asked.overcommit),
            memory: asked.memory.filter(|memory| memory.megabytes > 0),
            gres: if shape.without_gres {
                Vec::new()
            } else {
                gres(asked).or_else(|| gres(job.resources)).unwrap_or_default()
            },
        };
        want.gres.retain(|(gres, _)| gres.count > 0);
        want.find_nodes(job)?;
        if want.takes_all() {
            want.tasks = (shape.kind == StepKind::Interactive).then_some(1).or(want.tasks);
            (want.exact, want.memory, want.tasks_per_gpu, want.cpus_per_gpu) = (false, None, None, None);
            want.gres.clear();
        }
        want.count_nodes()?;
        want.match_tasks_with_gpus();
        want.tasks.map(u64::from).map(checked_tasks).transpose()?;
        Ok(want)
    }

    /// One task on each node, with all that the job has there.
    pub fn takes_all(&self) -> bool {
        matches!(self.shape.kind, StepKind::ExternalLauncher | StepKind::Interactive)
    }

    /// `-c` without a count of tasks starts as many as there are CPUs for.
    pub fn fills_cpus(&self) -> bool {
        self.tasks.or(self.tasks_per_node).is_none()
            && self.asked.cpus_per_task.is_some()
            && !self.takes_all()
    }

    pub fn packs(&self) -> bool {
        self.shape.distribution.pack == Some(true)
    }

    fn find_nodes(&mut self, job: &Job<'_>) -> Result<(), Rejection> {
        let (shape, asked) = (self.shape, self.asked);
        let is_arbitrary = shape.distribution.nodes == Some(NodeOrder::Arbitrary);
        let named = if is_arbitrary { &shape.task_nodes } else { &asked.required_nodes };
        self.required = positions(job, named)?;
        if is_arbitrary {
            let (listed, tasks) =
                (self.required.len(), self.tasks.map_or(self.required.len(), |n| n as usize));
            if listed < tasks.max(1) {
                let detail =
                    format!("the arbitrary distribution needs a node for each task, and has {listed}");
                return Err(RejectionKind::InvalidDistribution.because(detail));
            }
            self.required.truncate(tasks);
            (self.task_nodes, self.tasks) = (self.required.clone(), Some(tasks as u32));
            (self.tasks_per_node, self.tasks_per_gpu) = (None, None);
        }
        self.required.sort_unstable();
        self.required.dedup();
        let constraint = asked.constraint.as_deref().filter(|_| asked.constraint != job.resources.constraint);
        if constraint.is_some_and(|constraint| !constraint.counts.is_empty()) {
            return Err(RejectionKind::InvalidFeature.because("a step's features cannot have counts"));
        }
        let excluded: HashSet<_> = asked.excluded_nodes.iter().collect();
        let first = shape.first_node.unwrap_or(0) as usize;
        for (position, (share, node)) in job.allocation.shares.iter().zip(&job.nodes).enumerate() {
            let is_allowed = !excluded.contains(&share.node)
                && constraint.is_none_or(|constraint| passes(constraint, &node.spec.features));
            match self.required.binary_search(&position) {
                Ok(_) if !is_allowed => {
                    return Err(unavailable(format!("{} is both required and ruled out", share.node)));
                }
                Err(_) if is_allowed && position >= first && !is_arbitrary => self.optional.push(position),
                _ => {}
            }
        }
        if constraint.is_some() && self.optional.is_empty() && self.required.is_empty() {
            return Err(RejectionKind::InvalidFeature.because("none of the job's nodes has these features"));
        }
        Ok(())
    }

    fn count_nodes(&mut self) -> Result<(), Rejection> {
        let (required, usable) =
            (self.required.len() as u32, (self.required.len() + self.optional.len()) as u32);
        let (least, most) = match self.asked.min_nodes {
            _ if !self.task_nodes.is_empty() => (required, required),
            Some(least) => (least, self.asked.max_nodes.unwrap_or(least).max(least)),
            None if required > 0 => (required, required),
            // Slurm counts one node's tasks, and then takes no more nodes than that.
            None => {
                let nodes =
                    self.tasks_per_node.filter(|_| self.tasks.is_none()).map_or(usable, |n| n.min(usable));
                (nodes, nodes)
            }
        };
        let tasks = self.tasks.unwrap_or(u32::MAX).max(1);
        (self.min_nodes, self.max_nodes) = (least.min(tasks).max(1), most.min(tasks).min(usable).max(1));
        if self.min_nodes > usable {
            let detail =
                format!("the step asks for {} nodes, and may use {usable} of the job's", self.min_nodes);
            return Err(RejectionKind::InvalidNodeCount.because(detail));
        }
        if required > self.max_nodes {
            return Err(unavailable(format!(
                "the step names {required} nodes, and is to run on {}",
                self.max_nodes
            )));
        }
        if self.takes_all() {
            (self.tasks, self.tasks_per_node) = (None, Some(1));
            self.task_nodes.clear();
        }
        // A total that cannot be reached otherwise overrules the count for each node.
        let (tasks, nodes) = (self.tasks.unwrap_or(0), self.max_nodes);
        self.tasks_per_node = self.tasks_per_node.filter(|each| each.saturating_mul(nodes) >= tasks);
        Ok(())
    }

    /// `--ntasks-per-gpu` raises the tasks to suit the GPUs, or else gives the tasks their GPUs.
    fn match_tasks_with_gpus(&mut self) {
        let Some(each) = self.tasks_per_gpu else { return };
        let gpus = self.gres.iter().filter(|(gres, _)| gres.name == GPU).map(|(gres, per)| match per {
            Per::Node => gres.count.saturating_mul(self.min_nodes.into()),
            Per::Step | Per::Task => gres.count,
        });
        let tasks = self.tasks.unwrap_or(self.min_nodes);
        match gpus.fold(0, u64::saturating_add) {
            0 if self.shape.without_gres => self.tasks_per_gpu = None,
            0 => self.gres.push((Gres::gpus(None, tasks.div_ceil(each).into()), Per::Step)),
            gpus => {
                let needed = u32::try_from(gpus.saturating_mul(each.into())).unwrap_or(u32::MAX);
                self.tasks = Some(tasks.max(needed));
                self.tasks_per_gpu = self.tasks_per_gpu.filter(|_| needed >= tasks);
            }
        }
    }

    /// The threads that the step may use of each of a node's cores.
    pub fn threads(&self, stock: &Stock<'_>) -> u32 {
        self.threads_per_core.map_or(stock.threads(), |most| most.clamp(1, stock.threads()))
    }

    /// The CPUs that each task takes up, which `--ntasks-per-core` may make more than it uses.
    pub fn task_width(&self, stock: &Stock<'_>) -> u32 {
        let threads = self.threads(stock);
        match self.asked.tasks_per_core {
            Some(1) => self.cpus_per_task.div_ceil(threads).saturating_mul(threads),
            Some(tasks) => self.cpus_per_task.max(threads / tasks.max(1)),
            None => self.cpus_per_task,
        }
    }

    /// How many tasks these cores of a node have CPUs for.
    pub fn tasks_in(&self, cores: u32, stock: &Stock<'_>) -> u32 {
        cores * self.threads(stock) / self.task_width(stock)
    }

    pub fn least_gpus_on_a_node(&self) -> u64 {
        let certain = self
            .gres
            .iter()
            .filter(|(gres, per)| gres.name == GPU && (*per != Per::Step || self.max_nodes == 1));
        certain.map(|(gres, _)| gres.count).fold(0, u64::saturating_add)
    }

    pub fn memory_per(&self, unit: MemoryUnit) -> Option<u64> {
        self.memory.filter(|memory| memory.per == unit).map(|memory| memory.megabytes)
    }

    /// A node's tasks, when the step gives no total.
    pub fn tasks_on(&self, stock: &Stock<'_>) -> u32 {
        match self.fills_cpus() {
            true => self.tasks_in(stock.whole.cores.len(), stock).max(1),
            false => self.tasks_per_node.unwrap_or(1),
        }
    }

    /// The step's tasks, if it runs on these nodes.
    pub fn task_count(&self, chosen: &[Stock<'_>]) -> Result<u32, Rejection> {
        let on_nodes = || chosen.iter().map(|stock| u64::from(self.tasks_on(stock))).sum();
        checked_tasks(self.tasks.map_or_else(on_nodes, u64::from))
    }
}

fn checked_tasks(tasks: u64) -> Result<u32, Rejection> {
    let tasks = u32::try_from(tasks).ok().filter(|tasks| (1..=MAX_TASKS).contains(tasks));
    tasks.ok_or_else(|| RejectionKind::InvalidTaskCount.because(format!("a step has 1 to {MAX_TASKS} tasks")))
}

fn unavailable(detail: String) -> Rejection {
    RejectionKind::NodeConfigUnavailable.because(detail)
}

fn positions(job: &Job<'_>, names: &[String]) -> Result<Vec<usize>, Rejection> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let known: HashMap<_, _> = job.allocation.nodes().zip(0..job.nodes.len()).collect();
    let find = |name: &String| {
        known
            .get(name.as_str())
            .copied()
            .ok_or_else(|| unavailable(format!("{name} is not one of the job's nodes")))
    };
    names.iter().map(find).collect()
}

fn passes(constraint: &Constraint, features: &[String]) -> bool {
    let choices = &constraint.alternatives;
    constraint.each.passes(features)
        && (choices.is_empty() || choices.iter().any(|test| test.passes(features)))
}

fn threads_per_core(job: &Job<'_>, asked: &Resources) -> Result<Option<u32>, Rejection> {
    let of_nodes = || job.nodes.iter().map(|node| node.spec.hardware.threads_per_core).max().unwrap_or(1);
    match asked
        .threads_per_core
        .map(|threads| (threads, job.resources.threads_per_core.unwrap_or_else(of_nodes)))
    {
        Some((threads, most)) if threads > most.max(1) => {
            Err(RejectionKind::TooManyThreads.because(format!("the job has {most} threads per core")))
        }
        _ => Ok(asked.threads_per_core.or(job.resources.threads_per_core)),
    }
}

/// As for a job, a later count of the same name and type replaces an earlier one.
fn last_of_each(list: &[Gres]) -> Vec<Gres> {
    let mut seen = HashSet::new();
    let mut kept: Vec<_> =
        list.iter().rev().filter(|gres| seen.insert((&gres.name, &gres.kind))).cloned().collect();
    kept.reverse();
    kept
}

/// `None` if these options name none. A resource that is named in several ways counts in the first of them.
fn gres(asked: &Resources) -> Option<Vec<(Gres, Per)>> {
    let sockets = asked.min_sockets.unwrap_or(1).into();
    let ways = [
        (&asked.gres_per_node, Per::Node, 1),
        (&asked.gres_per_socket, Per::Node, sockets),
        (&asked.gres_per_task, Per::Task, 1),
        (&asked.gres_per_job, Per::Step, 1),
    ];
    let mut all: Vec<(Gres, Per)> = Vec::new();
    for (list, per, times) in ways {
        let mut list = last_of_each(list);
        list.retain(|gres| all.iter().all(|(earlier, _)| earlier.name != gres.name));
        all.extend(
            list.into_iter().map(|gres| (Gres { count: gres.count.saturating_mul(times), ..gres }, per)),
        );
    }
    all.sort_by_key(|(gres, _)| gres.kind.is_none());
    Some(all).filter(|all| !all.is_empty())
}
