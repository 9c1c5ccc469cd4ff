//! What a job takes of one node, and how much of the job one node can hold.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{GPU, MAX_GPU_KINDS_PER_NODE};
use sluice_model::resources::{Memory, MemoryUnit};

use super::exact::Exact;
use super::{Counts, GpuWant};
use crate::amount::Amount;
use crate::node::Node;
use crate::obstacle::Unfit;
use crate::offer::Offer;

/// A number of the job's tasks, and of the GPUs that it counts for the whole job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub tasks: u32,
    /// In the order of the job's wants for GPUs.
    pub gpus: [u32; MAX_GPU_KINDS_PER_NODE],
}

/// What a job takes of one node.
pub struct Taken {
    pub amount: Amount,
    pub tasks: u32,
    /// Only if counts were not enough to tell whether it fits.
    pub share: Option<NodeShare>,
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
        let per_job = |at: usize| self.wants.gpus.get(at).map_or(0, |want| want.per_job);
        Room { tasks: self.tasks.unwrap_or(0), gpus: std::array::from_fn(per_job) }
    }

    /// A quick test that passes wherever [`Self::room`] would.
    pub fn least_fits(&self, node: &Node, offer: &Amount) -> bool {
        let least = Room { tasks: self.least_tasks_per_node, ..Room::default() };
        let gpus =
            self.wants.gpus.iter().map(|want| if want.per_socket > 0 { 1 } else { want.per_node.max(1) });
        offer.cores > 0
            && gpus.max().unwrap_or(0) <= offer.gpu_count()
            && self.take(node, &(*offer).into(), &least).is_ok()
    }

    /// The most of the job that fits in what a node offers.
    pub fn room(&self, node: &Node, offer: &Offer) -> Result<Room, Unfit> {
        let whole = self.whole();
        let least = Room { tasks: self.least_tasks_per_node, ..Room::default() };
        self.take(node, offer, &least)?;
        let fits = |part: &Room| self.take(node, offer, part).is_ok();
        let mut room = least;
        for (at, wanted) in whole.gpus.into_iter().enumerate().filter(|(_, wanted)| *wanted > 0) {
            room.gpus[at] = largest(0, wanted.min(offer.amount.gpu_count()), |count| {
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
    pub fn take(&self, node: &Node, offer: &Offer, part: &Room) -> Result<Taken, Unfit> {
        let offered = &offer.amount;
        let mut amount = self.take_gpus(node, offered, part)?;
        let gpus_asked = u64::from(amount.gpu_count());
        let tasks = u64::from(part.tasks).max(gpus_asked * u64::from(self.tasks_per_gpu));
        let cores = self.cpus_for(tasks, gpus_asked, 1).div_ceil(self.task_threads_on(node));
        if cores > offered.cores.into() || tasks > self.most_tasks_per_node.into() {
            return Err(Unfit::Cpus);
        }
        let (cores, mut tasks) = (cores as u32, tasks as u32);
        amount.cores = cores;
        if self.whole_nodes {
            let gpus = if node.is_explicit(GPU) { amount.gpus } else { node.total.gpus };
            amount = Amount { cores: node.total.cores, memory_mb: 0, gpus };
            if !offered.covers(&amount) {
                return Err(Unfit::Cpus);
            }
        }
        let mut share = None;
        if let Some(vacancy) = offer.vacancy.as_deref().filter(|_| self.is_exact_on(node)) {
            let picked = Exact { counts: self, node, offered, vacancy, part, cores, tasks }.pick()?;
            amount = node.amount(&picked.cores, &picked.gpus, 0);
            if !offered.covers(&amount) {
                return Err(Unfit::Sockets);
            }
            share = Some(picked);
        }
        amount.memory_mb = self.take_memory(node, offered, &amount)?;
        if !self.tasks_are_given {
            let cpus = u64::from(amount.cores) * self.task_threads_on(node);
            tasks = tasks.max((cpus / u64::from(self.cpus_per_task)) as u32);
        }
        let share = share.map(|share| NodeShare { tasks, memory_mb: amount.memory_mb, ..share });
        Ok(Taken { amount, tasks, share })
    }

    fn task_threads_on(&self, node: &Node) -> u64 {
        node.setup.hardware.threads_per_core.max(1).min(self.task_threads).into()
    }

    fn take_memory(&self, node: &Node, offered: &Amount, taken: &Amount) -> Result<u64, Unfit> {
        let threads = node.setup.hardware.threads_per_core.max(1).min(self.memory_threads);
        let memory_mb = match self.memory {
            None => node.total.memory_mb,
            Some(Memory { megabytes, per }) => megabytes.saturating_mul(match per {
                MemoryUnit::Node => 1,
                MemoryUnit::Cpu => u64::from(taken.cores) * u64::from(threads),
                MemoryUnit::Gpu => taken.gpu_count().into(),
            }),
        };
        let offered = if self.memory_is_consumed { offered.memory_mb } else { node.total.memory_mb };
        if memory_mb > offered.min(self.max_memory_per_node_mb) { Err(Unfit::Memory) } else { Ok(memory_mb) }
    }

    /// The fewest of a node's sockets that these tasks are on, at least as many as the job names.
    pub(super) fn sockets_for(&self, node: &Node, tasks: u32) -> u32 {
        let cores = self.cpus_for(tasks.into(), 0, 1).div_ceil(self.task_threads_on(node));
        let for_cores = cores.div_ceil(node.setup.hardware.cores_per_socket.max(1).into());
        self.sockets.max(for_cores.try_into().unwrap_or(u32::MAX))
    }

    /// How many GPUs of a want go with these tasks, and with this many of those counted for the whole job.
    pub(super) fn gpus_for(&self, want: &GpuWant, node: &Node, tasks: u32, of_job: u32) -> u32 {
        match want.per_socket {
            0 => want.per_node.max(want.per_task.saturating_mul(tasks)).max(of_job),
            per_socket => per_socket.saturating_mul(self.sockets_for(node, tasks)),
        }
    }

    fn take_gpus(&self, node: &Node, offer: &Amount, part: &Room) -> Result<Amount, Unfit> {
        let mut amount = Amount::default();
        for (want, of_job) in self.wants.gpus.iter().zip(part.gpus) {
            let mut missing = self.gpus_for(want, node, part.tasks, of_job);
            for slot in (0..node.kinds.len()).filter(|slot| node.suits(*slot, &want.kind)) {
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
