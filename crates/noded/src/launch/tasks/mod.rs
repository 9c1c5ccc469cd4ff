//! What each task of a step gets on this node: its variables, its CPUs and GPUs, and where its memory lies.

mod cpus;
mod gpus;
mod memory;
mod numa;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use sluice_model::agent::Grant;
use sluice_model::index_set::IndexSet;
use sluice_model::link::TaskLaunch;
use sluice_rpc::link::Admitted;

use self::cpus::StepCpus;
use self::gpus::StepGpus;
pub use self::memory::MemoryPolicy;
use super::environment::{self, Site};
use super::plan::Environment;
use crate::node::Node;

/// Stands for the process id in a line that is made before the process is.
const PID: &str = "[pid]";

/// What the agent knows of a step's part of its node, before srun has said how to start the tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskLayout {
    node: String,
    /// The same for all tasks.
    variables: Environment,
    ranks: Vec<u32>,
    /// These three count through all parts of the step.
    peer: u32,
    peer_count: u32,
    task_count: u32,
    cpus: StepCpus,
    gpus: StepGpus,
}

/// One task, ready to start.
#[derive(Debug, Clone)]
pub struct TaskSetup {
    pub rank: u32,
    /// Whole, but for `SLURM_TASK_PID`, `TMPDIR`, the step's mark and what MPI adds.
    pub environment: Environment,
    /// For `sched_setaffinity`.
    pub cpus: Option<Vec<u32>>,
    pub memory: Option<MemoryPolicy>,
    lines: Vec<String>,
}

impl TaskSetup {
    /// What its bindings have to say on the task's standard error, in whole lines.
    pub fn report(&self, pid: u32) -> String {
        self.lines.iter().map(|line| line.replace(PID, &format!("[{pid}]")) + "\n").collect()
    }
}

impl TaskLayout {
    /// An error is the node's fault.
    pub fn new(node: &Node, grant: &Grant, admitted: &Admitted) -> anyhow::Result<Self> {
        let (permit, share) = (admitted.permit(), admitted.share());
        let site = Site {
            cluster: &node.config.cluster_name,
            conf_file: &node.config.file,
            topology: &node.config.topology,
        };
        let mut variables = environment::for_step(&site, grant, &share.share);
        node.gpus
            .portion_variables(&share.share)
            .into_iter()
            .for_each(|(name, value)| variables.set(name, value));
        let mps_folder = node.mps_folder(grant);
        mps_folder.iter().for_each(|folder| variables.set(crate::gpu::MPS_FOLDER_VARIABLE, folder.display()));
        Ok(Self {
            node: grant.share.node.clone(),
            variables,
            ranks: share.ranks.iter().collect(),
            peer: admitted.peer(),
            peer_count: permit.peers().count() as u32,
            task_count: permit.task_count(),
            cpus: StepCpus::new(node, admitted.layout(), &share.share),
            gpus: StepGpus::new(
                node,
                &share.share.visible_gpus(),
                mps_folder.is_some() || node.confines_devices(),
            )?,
        })
    }

    /// In order of rank. The error is for the user.
    pub fn tasks(&self, launch: &TaskLaunch) -> Result<Vec<TaskSetup>, String> {
        let mut common = self.common_variables(launch);
        let per_socket = common.get("SLURM_NTASKS_PER_SOCKET").and_then(|count| count.to_str()?.parse().ok());
        let bound = self.cpus.bind(&launch.cpu_bind, self.ranks.len(), per_socket)?;
        let cores: Vec<_> = bound.tasks.iter().map(|task| task.cores.as_ref()).collect();
        let gpus = self.gpus.bind(&launch.gpu_bind, &cores)?;
        describe_binding(&mut common, "SLURM_CPU_BIND", bound.described.as_ref());
        describe_binding(&mut common, "SLURM_MEM_BIND", memory::described(&launch.memory_bind).as_ref());
        let mut setups = Vec::new();
        for (local, ((&rank, cpus), gpus)) in self.ranks.iter().zip(&bound.tasks).zip(gpus).enumerate() {
            let mut environment = common.clone();
            self.describe_task(&mut environment, launch, rank, local);
            self.gpus.describe(&mut environment, &gpus);
            let who = format!("{}, task {rank:2} {local:2} {PID}", self.node);
            let (memory, memory_line) = match self.cpus.binds() {
                true => memory::bind(&launch.memory_bind, local, cpus.cpus.as_ref(), &who)?,
                false => (None, None),
            };
            let lines = bound.line(cpus, &who).into_iter().chain(memory_line).chain(gpus.lines).collect();
            let cpus = cpus.cpus.as_ref().map(|cpus| cpus.iter().collect());
            setups.push(TaskSetup { rank, environment, cpus, memory, lines });
        }
        Ok(setups)
    }

    fn common_variables(&self, launch: &TaskLaunch) -> Environment {
        let mut env = Environment::default();
        env.set("SLURM_OOM_KILL_STEP", 0);
        launch.context.environment.iter().for_each(|entry| env.put(entry));
        env.remove_if(|name| environment::describes_share(name) || name.starts_with(b"SLURM_MEM_BIND"));
        env.merge(self.variables.clone());
        env.set("SLURM_NODEID", self.peer);
        env.set("SLURM_GTIDS", comma_list(self.ranks.iter()));
        if launch.torch {
            env.set("WORLD_SIZE", self.task_count);
            env.set("LOCAL_WORLD_SIZE", self.ranks.len());
            env.set("GROUP_WORLD_SIZE", self.peer_count);
            env.set("GROUP_RANK", self.peer);
            env.set("NODE_RANK", self.peer);
        }
        env
    }

    fn describe_task(&self, env: &mut Environment, launch: &TaskLaunch, rank: u32, local: usize) {
        env.set("SLURM_PROCID", rank);
        env.set("SLURM_LOCALID", local);
        if launch.torch {
            env.set("RANK", rank);
            env.set("LOCAL_RANK", local);
        }
    }
}

/// A binding as tasks are told of it.
#[derive(Debug, Default)]
struct Described {
    verbose: bool,
    prefer: bool,
    kind: &'static str,
    list: String,
}

fn describe_binding(env: &mut Environment, name: &str, binding: Option<&Described>) {
    let Some(Described { verbose, prefer, kind, list }) = binding else { return };
    let verbosity = if *verbose { "verbose" } else { "quiet" };
    let kind = format!("{kind}{}", if list.is_empty() { "" } else { ":" });
    let words = [verbosity, if *prefer { "prefer" } else { "" }, &kind];
    env.set(name, comma_list(words.iter().filter(|word| !word.is_empty())) + list);
    env.set(&format!("{name}_VERBOSE"), verbosity);
    env.set(&format!("{name}_TYPE"), kind);
    env.set(&format!("{name}_LIST"), list);
    env.set_some(&format!("{name}_PREFER"), prefer.then_some("prefer"));
}

fn comma_list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A task's entry in a map or list of masks, which starts again when it runs out.
fn entry(list: &[IndexSet], local: usize) -> IndexSet {
    local.checked_rem(list.len()).map(|at| list[at].clone()).unwrap_or_default()
}
