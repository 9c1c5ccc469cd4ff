//! The share of a job for which it matters which cores, GPUs and other resources it gets.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{GPU, Gres, Portion};
use sluice_model::index_set::IndexSet;

use super::{Counts, GpuWant, Room, SharedWant};
use crate::amount::Amount;
use crate::node::Node;
use crate::obstacle::Unfit;
use crate::offer::{Vacancy, shared_gpus, united};
use crate::pick::gpus::Need;
use crate::pick::{self, cores, counted, gpus, shared, sockets};

/// One node's part of a job, as far as counts have settled it.
pub(super) struct Exact<'a> {
    pub counts: &'a Counts,
    pub node: &'a Node,
    pub offered: &'a Amount,
    pub vacancy: &'a Vacancy,
    pub part: &'a Room,
    pub cores: u32,
    pub tasks: u32,
}

impl Counts {
    /// Whether counts alone may fail to tell if the job fits on some node.
    pub fn is_particular(&self) -> bool {
        self.wants.bound || self.has_socket_counts() || self.wants.others().next().is_some()
    }

    /// Whether the job must be told which of this node's resources are vacant.
    pub fn is_exact_on(&self, node: &Node) -> bool {
        (self.wants.bound && node.has_locality)
            || self.has_socket_counts()
            || self.wants.others().next().is_some()
            || (self.whole_nodes && !node.setup.counted.is_empty())
    }

    fn has_socket_counts(&self) -> bool {
        self.sockets > 0 || self.tasks_per_socket.is_some()
    }
}

impl Exact<'_> {
    /// Without its tasks and memory.
    pub fn pick(&self) -> Result<NodeShare, Unfit> {
        let (node, wants, whole_node) = (self.node, &self.counts.wants, self.counts.whole_nodes);
        let mut portions = wants.shared.as_ref().map_or(Ok(Vec::new()), |want| self.portions(want))?;
        let (mut cores, mut gpus) = self.cores_and_gpus(&shared_gpus(&portions).collect())?;
        if whole_node {
            cores = self.vacancy.cores.clone();
            if let Some(shared) = wants.shared.as_ref().filter(|_| !node.is_explicit(GPU)) {
                portions = shared::all(node, &shared.want.name);
            }
            if !node.is_explicit(GPU) {
                gpus = self.vacancy.gpus.difference(&shared_gpus(&portions).collect());
            }
        }
        let mut share = pick::share(node, cores, gpus);
        let of_gpu = |portion: &Portion| Gres {
            name: portion.name.clone(),
            kind: node.gpu(portion.device).kind.clone(),
            count: portion.count,
        };
        share.gres.extend(Gres::sum(&portions.iter().map(of_gpu).collect::<Vec<_>>()));
        if let Some(Portion { name, .. }) = portions.first() {
            share.gpu_capacities = node.setup.gpus.iter().map(|gpu| gpu.capacity(name)).collect();
        }
        share.portions = portions;
        counted::add(&mut share, node, self.vacancy, &wants.counted, self.tasks, whole_node)
            .ok_or(Unfit::Gres)?;
        Ok(share)
    }

    fn is_bound(&self) -> bool {
        self.counts.wants.bound && self.node.has_locality && !self.counts.whole_nodes
    }

    fn portions(&self, want: &SharedWant) -> Result<Vec<Portion>, Unfit> {
        let Self { node, vacancy, .. } = *self;
        let lacks_cores =
            |gpu: u32| node.cores_near(&gpu.into()).intersection(&vacancy.cores).len() < self.cores;
        let search = shared::Search {
            node,
            vacancy,
            whole: self.offered,
            lacks_cores: &lacks_cores,
            bound: self.is_bound(),
        };
        search.run(want, self.tasks).ok_or(Unfit::Shares)
    }

    /// The GPUs of a want's type, leaving out types that the plan has none to spare of.
    fn need(&self, want: &GpuWant, count: u32) -> Need {
        let slots = 0..self.node.kinds.len();
        let suitable =
            slots.filter(|slot| self.offered.gpus[*slot] > 0 && self.node.suits(*slot, &want.kind));
        Need { among: united(suitable.map(|slot| &self.node.gpus_by_kind[slot])), count }
    }

    fn cores_and_gpus(&self, shared: &IndexSet) -> Result<(IndexSet, IndexSet), Unfit> {
        let Self { counts, node, vacancy, part, cores, tasks, .. } = *self;
        let (mut per_socket, mut per_node) = (Vec::new(), Vec::new());
        for (want, of_job) in counts.wants.gpus.iter().zip(part.gpus) {
            match want.per_socket {
                0 => per_node.push(self.need(want, counts.gpus_for(want, node, part.tasks, of_job))),
                count => per_socket.push(self.need(want, count)),
            }
        }
        per_node.retain(|need| need.count > 0);
        let free_cores = match self.is_bound() && !shared.is_empty() {
            true => &node.cores_near(shared).intersection(&vacancy.cores),
            false => &vacancy.cores,
        };
        let bound = self.is_bound() && !(per_node.is_empty() && per_socket.is_empty());
        if !bound && !counts.has_socket_counts() {
            let gpus = gpus::pick(node, &vacancy.gpus, &per_node, free_cores, cores).ok_or(Unfit::Gpus)?;
            return Ok((cores::near(node, free_cores, &gpus.union(shared), cores, tasks), gpus));
        }
        let search = sockets::Search {
            node,
            free_cores,
            free_gpus: &vacancy.gpus,
            cores,
            tasks,
            per_socket: &per_socket,
            per_node: &per_node,
            least_sockets: if per_socket.is_empty() { 1 } else { counts.sockets_for(node, part.tasks) },
            tasks_per_socket: counts.tasks_per_socket,
            bound,
        };
        search.run().ok_or(Unfit::Sockets)
    }
}
