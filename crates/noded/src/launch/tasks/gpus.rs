//! `--gpu-bind`: which of its step's GPUs each task is shown. All of them stay open to it, which NCCL and
//! CUDA's sharing of memory between processes need.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use sluice_model::binding::{GpuBind, GpuBindKind, mask_text};
use sluice_model::index_set::IndexSet;

use super::{comma_list, entry};
use crate::gpu::VISIBILITY_VARIABLES;
use crate::launch::plan::Environment;
use crate::node::Node;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct StepGpus {
    pub gpus: Vec<StepGpu>,
    /// Those that list the GPUs for their vendor's libraries.
    pub variables: Vec<String>,
    /// The step can open no others, so that its GPUs are numbered from zero.
    pub confined: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StepGpu {
    /// Among all of the node's.
    pub ordinal: u32,
    /// A number or UUID, as CUDA knows it in this step.
    pub name: String,
    /// Empty if all are equally near.
    pub cores: Vec<u32>,
}

/// One task's GPUs.
pub(super) struct TaskGpus {
    /// Positions among the step's.
    chosen: Vec<usize>,
    pub lines: Vec<String>,
}

impl StepGpus {
    pub fn new(node: &Node, share: &IndexSet, confined: bool) -> anyhow::Result<Self> {
        let lists = node.gpus.variables(share, confined);
        let lists =
            lists.with_context(|| format!("the step was given GPUs {share} that the node does not have"))?;
        let (visible, ordinals): (Vec<_>, Vec<_>) =
            lists.into_iter().partition(|(name, _)| VISIBILITY_VARIABLES.contains(name));
        let ordinals = ordinals.first().map_or("", |(_, list)| list);
        let names = visible.first().map_or(ordinals, |(_, list)| list);
        let registered = node.gpus.registered();
        let gpu = |((position, ordinal), name): ((u32, &str), &str)| {
            let cores = registered.get(position as usize)?.cores.iter().collect();
            Some(StepGpu { ordinal: ordinal.parse().ok()?, name: name.into(), cores })
        };
        let gpus = share.iter().zip(ordinals.split(',')).zip(names.split(',')).filter_map(gpu).collect();
        Ok(Self { gpus, variables: visible.iter().map(|(name, _)| (*name).into()).collect(), confined })
    }

    /// `cores` has the cores of each task, if it is bound to any.
    pub fn bind(&self, bind: &GpuBind, cores: &[Option<&IndexSet>]) -> Result<Vec<TaskGpus>, String> {
        let count = self.count(bind, cores.len())?;
        let mut users = vec![0; self.gpus.len()];
        let mut bind_task = |(local, cores): (usize, &Option<&IndexSet>)| {
            let mut task =
                TaskGpus { chosen: self.choose(bind, count, local, *cores, &users), lines: Vec::new() };
            if self.gpus.is_empty() {
                return task;
            }
            if task.chosen.is_empty() {
                task.chosen.push(0);
                task.lines.push(format!(
                    "error: --gpu-bind={bind} leaves local task {local} no GPU, so it gets the step's first"
                ));
            } else if bind.kind == Some(GpuBindKind::PerTask) && task.chosen.len() < count {
                task.lines.push(format!("error: Not enough gres to bind {count} per task"));
            }
            task.chosen.sort_unstable();
            task.chosen.iter().for_each(|gpu| users[*gpu] += 1);
            task.lines.extend(bind.verbose.then(|| self.verbose_line(&task.chosen)));
            task
        };
        Ok(cores.iter().enumerate().map(&mut bind_task).collect())
    }

    /// The number after `per_task` or `single`.
    fn count(&self, bind: &GpuBind, tasks: usize) -> Result<usize, String> {
        let gpus = self.gpus.len();
        match (bind.kind, bind.count) {
            (Some(GpuBindKind::PerTask), 0) if gpus.is_multiple_of(tasks) => Ok(gpus / tasks.max(1)),
            (Some(GpuBindKind::PerTask), 0) => {
                Err(format!("{gpus} GPUs do not divide among {tasks} tasks; give --gpu-bind=per_task:N"))
            }
            (_, count) => Ok(count.max(1) as usize),
        }
    }

    /// `users` counts the earlier tasks on each GPU.
    fn choose(
        &self,
        bind: &GpuBind,
        count: usize,
        local: usize,
        cores: Option<&IndexSet>,
        users: &[usize],
    ) -> Vec<usize> {
        let all = 0..self.gpus.len();
        let is_near = |gpu: &usize| {
            let near = &self.gpus[*gpu].cores;
            near.is_empty() || cores.is_none_or(|cores| near.iter().any(|core| cores.contains(*core)))
        };
        let nearest_first = all.clone().filter(is_near).chain(all.clone().filter(|gpu| !is_near(gpu)));
        match bind.kind {
            None | Some(GpuBindKind::None) => all.collect(),
            Some(GpuBindKind::Closest) if all.clone().any(|gpu| is_near(&gpu)) => {
                all.filter(is_near).collect()
            }
            Some(GpuBindKind::Closest) => Vec::new(),
            Some(GpuBindKind::PerTask) => nearest_first.filter(|gpu| users[*gpu] == 0).take(count).collect(),
            // Once all are full, they are filled again in the same order.
            Some(GpuBindKind::Single) => {
                nearest_first.min_by_key(|gpu| users[*gpu] / count).into_iter().collect()
            }
            Some(GpuBindKind::Map | GpuBindKind::Mask) => {
                let named = entry(&bind.list, local);
                all.filter(|gpu| named.contains(self.number(*gpu))).collect()
            }
        }
    }

    /// What maps and masks call a GPU.
    fn number(&self, gpu: usize) -> u32 {
        if self.confined { gpu as u32 } else { self.gpus[gpu].ordinal }
    }

    fn verbose_line(&self, chosen: &[usize]) -> String {
        let usable = chosen.iter().map(|gpu| self.number(*gpu));
        format!(
            "gpu-bind: usable_gres={}; bit_alloc={}; local_inx=0; global_list={}; local_list={}",
            mask_text(&usable.clone().collect(), 0),
            mask_text(&self.gpus.iter().map(|gpu| gpu.ordinal).collect(), 0),
            comma_list(chosen.iter().map(|gpu| self.gpus[*gpu].ordinal)),
            comma_list(usable),
        )
    }

    pub fn describe(&self, env: &mut Environment, task: &TaskGpus) {
        let chosen = || task.chosen.iter().map(|gpu| &self.gpus[*gpu]);
        if !task.chosen.is_empty() {
            env.set("SLURM_STEP_GPUS", comma_list(chosen().map(|gpu| gpu.ordinal)));
            self.variables.iter().for_each(|name| env.set(name, comma_list(chosen().map(|gpu| &gpu.name))));
        }
    }
}
