//! What a job takes of one node, and how much of the job one node can hold.

use sluice_model::gres::MAX_GPU_KINDS_PER_NODE;
use sluice_model::resources::{Memory, MemoryUnit};

use super::Counts;
use crate::amount::Amount;
use crate::node::Node;
use crate::obstacle::Unfit;

/// A number of the job's tasks, and of the GPUs that it counts for the whole job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub tasks: u32,
    /// In the order of [`Counts::gpus`].
    pub gpus: [u32; MAX_GPU_KINDS_PER_NODE],
}

/// The largest number in the range that passes a test which the first passes.
fn largest(mut low: u32, mut high: u32, passes: impl Fn(u32) -> bool) -> u32 {
    if high > low && passes(high) {
        return high;
    }
    while high > low.saturating_add(1) {
        let middle = low.midpoint(high);
        *(if passes(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

impl Counts {
    /// What the job has to spread over its nodes.
    pub fn whole(&self) -> Room {
        let per_job = |at: usize| self.gpus.get(at).map_or(0, |want| want.per_job);
        Room { tasks: self.tasks.unwrap_or(0), gpus: std::array::from_fn(per_job) }
    }

    /// A quick test that passes wherever [`Self::room`] would.
    pub fn least_fits(&self, node: &Node, offer: &Amount) -> bool {
        let least = Room { tasks: self.least_tasks_per_node, ..Room::default() };
        (!self.wants_gpus() || offer.gpu_count() > 0) && self.take(node, offer, &least).is_ok()
    }

    /// The most of the job that fits in what a node offers.
    pub fn room(&self, node: &Node, offer: &Amount) -> Result<Room, Unfit> {
        let whole = self.whole();
        let least = Room { tasks: self.least_tasks_per_node, ..Room::default() };
        self.take(node, offer, &least)?;
        let fits = |part: &Room| self.take(node, offer, part).is_ok();
        let mut room = least;
        for (at, wanted) in whole.gpus.into_iter().enumerate().filter(|(_, wanted)| *wanted > 0) {
            room.gpus[at] = largest(0, wanted.min(offer.gpu_count()), |count| {
                let mut part = room;
                part.gpus[at] = count;
                fits(&part)
            });
        }
        if whole.gpus != least.gpus && room.gpus == least.gpus {
            let mut one = least;
            one.gpus[whole.gpus.iter().position(|wanted| *wanted > 0).unwrap_or(0)] = 1;
            return Err(self.take(node, offer, &one).err().unwrap_or(Unfit::Gpus));
        }
        let most_tasks = whole.tasks.min(self.most_tasks_per_node);
        let gpus = room.gpus;
        Ok(Room { tasks: largest(least.tasks, most_tasks, |tasks| fits(&Room { tasks, gpus })), gpus })
    }

    /// What `part` of the job takes out of what a node offers, and how many tasks it has there.
    pub fn take(&self, node: &Node, offer: &Amount, part: &Room) -> Result<(Amount, u32), Unfit> {
        let mut amount = self.take_gpus(node, offer, part)?;
        let gpus_asked = u64::from(amount.gpu_count());
        let mut tasks = u64::from(part.tasks).max(gpus_asked * u64::from(self.tasks_per_gpu));
        let threads = node.setup.hardware.threads_per_core.max(1);
        let task_threads = u64::from(threads.min(self.task_threads));
        let cores = self.cpus_for(tasks, gpus_asked, 1).div_ceil(task_threads);
        if cores > offer.cores.into() || tasks > self.most_tasks_per_node.into() {
            return Err(Unfit::Cpus);
        }
        amount.cores = cores as u32;
        if self.whole_nodes {
            amount = Amount { memory_mb: 0, ..node.total };
            if !offer.covers(&amount) {
                return Err(Unfit::Cpus);
            }
        }
        amount.memory_mb = match self.memory {
            None => node.total.memory_mb,
            Some(Memory { megabytes, per }) => megabytes.saturating_mul(match per {
                MemoryUnit::Node => 1,
                MemoryUnit::Cpu => u64::from(amount.cores) * u64::from(threads.min(self.memory_threads)),
                MemoryUnit::Gpu => amount.gpu_count().into(),
            }),
        };
        let memory_offered = if self.memory_is_consumed { offer.memory_mb } else { node.total.memory_mb };
        if amount.memory_mb > memory_offered.min(self.max_memory_per_node_mb) {
            return Err(Unfit::Memory);
        }
        if !self.tasks_are_given {
            tasks = tasks.max(u64::from(amount.cores) * task_threads / u64::from(self.cpus_per_task));
        }
        Ok((amount, tasks as u32))
    }

    fn take_gpus(&self, node: &Node, offer: &Amount, part: &Room) -> Result<Amount, Unfit> {
        let mut amount = Amount::default();
        for (want, of_job) in self.gpus.iter().zip(part.gpus) {
            let mut missing = want.per_node.max(want.per_task.saturating_mul(part.tasks)).max(of_job);
            let matches = |slot: &usize| want.kind.is_none() || same_kind(&want.kind, &node.kinds[*slot]);
            for slot in (0..node.kinds.len()).filter(matches) {
                let taken = missing.min((offer.gpus[slot] - amount.gpus[slot]).into());
                amount.gpus[slot] += taken as u8;
                missing -= taken;
            }
            if missing > 0 {
                return Err(Unfit::Gpus);
            }
        }
        Ok(amount)
    }
}

fn same_kind(wanted: &Option<String>, found: &Option<String>) -> bool {
    matches!((wanted, found), (Some(wanted), Some(found)) if wanted.eq_ignore_ascii_case(found))
}
