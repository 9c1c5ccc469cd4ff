//! What each task of a step gets on this node: its variables, its CPUs and GPUs, and where its memory lies.

use std::io;

use serde::{Deserialize, Serialize};
use sluice_model::agent::Grant;
use sluice_model::link::TaskLaunch;
use sluice_rpc::link::Admitted;

use super::plan::Environment;
use crate::node::Node;

/// What the agent knows of a step's part of its node, before srun has said how to start the tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskLayout {
    /// The same for all tasks.
    variables: Environment,
    ranks: Vec<u32>,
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
    verbose: Vec<String>,
}

impl TaskSetup {
    /// The lines that `verbose` bindings write to the task's standard error, each with its newline.
    pub fn report(&self, pid: u32) -> String {
        self.verbose.iter().map(|line| line.replace("[]", &format!("[{pid}]")) + "\n").collect()
    }
}

/// The NUMA nodes that a task's memory comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemoryPolicy {
    mode: libc::c_int,
    mask: Vec<libc::c_ulong>,
}

impl MemoryPolicy {
    /// Sets it for the calling thread and what that executes. It allocates nothing, so may follow a fork.
    pub fn apply(&self) -> io::Result<()> {
        let bits = self.mask.len() * libc::c_ulong::BITS as usize + 1;
        // SAFETY: the kernel reads one bit fewer than `bits` from the mask, which has that many.
        let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, self.mode, self.mask.as_ptr(), bits) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl TaskLayout {
    /// An error is the node's fault.
    pub fn new(node: &Node, grant: &Grant, admitted: &Admitted) -> anyhow::Result<Self> {
        let share = &admitted.share().share;
        let mut variables = Environment::default();
        variables.set("SLURMD_NODENAME", &grant.share.node);
        variables.set("SLURM_NODEID", admitted.peer());
        variables.set("SLURM_CPUS_ON_NODE", share.cpus);
        let gpus = node.gpus.variables(&share.gpus, node.confines_devices());
        gpus.into_iter().flatten().for_each(|(name, value)| variables.set(name, value));
        Ok(Self { variables, ranks: admitted.share().ranks.iter().collect() })
    }

    /// In order of rank. The error is for the user.
    pub fn tasks(&self, launch: &TaskLaunch) -> Result<Vec<TaskSetup>, String> {
        let mut common = Environment::default();
        launch.context.environment.iter().for_each(|entry| common.put(entry));
        common.merge(self.variables.clone());
        let task = |(local, rank): (usize, &u32)| {
            let mut environment = common.clone();
            environment.set("SLURM_PROCID", rank);
            environment.set("SLURM_LOCALID", local);
            TaskSetup { rank: *rank, environment, cpus: None, memory: None, verbose: Vec::new() }
        };
        Ok(self.ranks.iter().enumerate().map(task).collect())
    }
}
