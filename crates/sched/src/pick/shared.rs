//! Which GPUs a job's shards or MPS are of.

use sluice_model::gres::{Portion, is_of_kind};
use sluice_model::node::Gpu;

use crate::amount::Amount;
use crate::demand::SharedWant;
use crate::node::Node;
use crate::offer::{Divisible, Vacancy};

/// `whole` is how many GPUs no planned job needs. Those that `lack_cores` come last, or if `bound` never.
pub struct Search<'a> {
    pub node: &'a Node,
    pub vacancy: &'a Vacancy,
    pub whole: &'a Amount,
    pub lacks_cores: &'a dyn Fn(u32) -> bool,
    pub bound: bool,
}

impl Search<'_> {
    pub fn run(&self, want: &SharedWant, tasks: u32) -> Option<Vec<Portion>> {
        let (name, count) = (&want.want.name, want.want.on_node(tasks));
        let portion = |gpu: &Divisible, count| Portion { name: name.clone(), device: gpu.gpu, count };
        let only_one = self.node.rule(name).is_some_and(|rule| rule.one_sharing);
        let candidates = self.candidates(want, only_one);
        let apart = want.one_task_per_gpu && tasks > 1;
        if let Some(gpu) = candidates.iter().find(|gpu| gpu.left >= count).filter(|_| !apart) {
            return Some(vec![portion(gpu, count)]);
        }
        if only_one || !want.may_span_gpus {
            return None;
        }
        // What one task has is of one GPU.
        let unit = want.want.per_task.max(1);
        let (mut portions, mut missing, mut whole) = (Vec::new(), count, *self.whole);
        for gpu in &candidates {
            let units = (gpu.left / unit).min(if apart { 1 } else { u64::MAX });
            let (taken, spare) = ((units * unit).min(missing), &mut whole.gpus[self.node.slot_of(gpu.gpu)?]);
            if taken > 0 && (gpu.used > 0 || *spare > 0) {
                *spare -= u8::from(gpu.used == 0);
                missing -= taken;
                portions.push(portion(gpu, taken));
            }
        }
        portions.sort_by_key(|portion| portion.device);
        (missing == 0).then_some(portions)
    }

    /// Best first. GPUs that are shared already fill up before another is broken into.
    fn candidates(&self, want: &SharedWant, only_one: bool) -> Vec<Divisible> {
        let all = &self.vacancy.divisible;
        let in_use = all.iter().filter(|gpu| gpu.used > 0).count();
        let suits = |gpu: &&Divisible| {
            let found = self.node.gpu(gpu.gpu);
            found.capacity(&want.want.name) > 0
                && is_of_kind(&want.want.kind, &found.kind)
                && (!only_one || in_use == usize::from(gpu.used > 0))
                && !(self.bound && (self.lacks_cores)(gpu.gpu))
        };
        let mut candidates: Vec<_> = all.iter().filter(suits).copied().collect();
        candidates.sort_by_cached_key(|gpu| {
            let load = (u128::from(gpu.used) << 32) / u128::from(gpu.used.saturating_add(gpu.left).max(1));
            (if want.least_loaded { load } else { (gpu.used == 0).into() }, (self.lacks_cores)(gpu.gpu))
        });
        candidates
    }
}

/// All the shards or MPS of a node, for a job that has it whole.
pub fn all(node: &Node, name: &str) -> Vec<Portion> {
    let portion =
        |(device, gpu): (u32, &Gpu)| Portion { name: name.into(), device, count: gpu.capacity(name).into() };
    (0..).zip(&node.setup.gpus).map(portion).filter(|portion| portion.count > 0).collect()
}
