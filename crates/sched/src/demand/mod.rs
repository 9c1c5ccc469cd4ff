//! A job's options, resolved against one partition into what placement needs.

mod counts;
mod exact;
mod share;
mod wants;

use std::collections::BTreeMap;

use sluice_model::constraint::Constraint;
use sluice_model::dataset::VersionId;
use sluice_model::gres::Gres;
use sluice_model::hostlist;
use sluice_model::rejection::RejectionKind;
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_model::tres::Tres;

pub use self::counts::Counts;
pub use self::share::{Room, Taken};
pub use self::wants::{GpuWant, SharedWant, Want};
use crate::calendar::{Barrier, Permit};
use crate::cluster::{Cluster, NodeSet, PartitionIndex};
use crate::node::{Availability, Node, NodeIndex};
use crate::obstacle::{GpuShortage, Obstacle, Unfit};
use crate::offer::Offer;
use crate::placement::place;
use crate::policy::Policy;
use crate::topology::{Rule, Waiver};

/// The least that a job needs, as squeue shows it and priority weighs it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Size {
    pub tasks: u32,
    /// As asked for, or the default that applies. `None` is all of each node's.
    pub memory: Option<Memory>,
    pub whole_nodes: bool,
    pub exclusive_user: bool,
    /// It asks for a reservation, and so goes before those that do not.
    pub is_reserved: bool,
    pub tres: Tres,
}

/// Nodes that a job may be placed among.
#[derive(Debug, Clone)]
pub struct Pool {
    pub nodes: NodeSet,
    /// At least so many of its nodes come from each of these.
    pub quotas: Vec<(NodeSet, u32)>,
    pub permit: Permit,
}

#[derive(Debug)]
pub struct Demand {
    pub counts: Counts,
    pub required: Vec<NodeIndex>,
    /// The tasks on each required node, if the job says.
    pub fixed_tasks: BTreeMap<NodeIndex, u32>,
    /// In order of preference. All of a job's nodes come from one.
    pub pools: Vec<Pool>,
    pub barrier: Option<Barrier>,
    /// How close together its nodes must be, unless the network is flat.
    pub rule: Option<Rule>,
    pub waiver: Option<Box<Waiver>>,
    /// Each with its size.
    pub datasets: Vec<(VersionId, u64)>,
}

impl Demand {
    /// The job's size, and what it needs or else why it cannot run here as things stand.
    pub fn resolve(
        resources: &Resources,
        partition: PartitionIndex,
        cluster: &Cluster,
        policy: &Policy,
    ) -> (Size, Result<Self, Obstacle>) {
        if let Some(insisting) = Self::resolve_insisting(resources, partition, cluster, policy) {
            return insisting;
        }
        let (size, demand) = Self::as_if_open(resources, partition, cluster, policy);
        let checked = |demand: Self| {
            demand.check_open(cluster)?;
            Ok(Self { barrier: cluster.calendar.barrier(&demand, partition, cluster), ..demand })
        };
        (size, demand.and_then(checked))
    }

    /// As if every node and GPU were in service, and there were no reservation in the way.
    pub(crate) fn as_if_open(
        resources: &Resources,
        partition: PartitionIndex,
        cluster: &Cluster,
        policy: &Policy,
    ) -> (Size, Result<Self, Obstacle>) {
        let counts = match Counts::new(resources, &cluster.partitions[partition], policy) {
            Ok(counts) => counts,
            Err(rejection) => {
                let nodes = resources.min_nodes.unwrap_or(1).into();
                let size = Size { tasks: 1, tres: Tres { nodes, ..Tres::default() }, ..Size::default() };
                return (size, Err(Obstacle::Invalid(rejection)));
            }
        };
        let mut demand = Self {
            counts,
            required: Vec::new(),
            fixed_tasks: BTreeMap::new(),
            pools: Vec::new(),
            barrier: None,
            rule: None,
            waiver: None,
            datasets: resources.datasets.iter().map(|wanted| (wanted.id(), wanted.bytes.max(1))).collect(),
        };
        let fewest_nodes = demand.find_nodes(resources, partition, cluster);
        let fewest_nodes = fewest_nodes.and_then(|nodes| demand.confine(resources, nodes, cluster));
        let mut size = demand.size(
            resources,
            *fewest_nodes.as_ref().unwrap_or(&demand.counts.min_nodes),
            partition,
            cluster,
        );
        let licenses = resources.licenses.iter().flat_map(|wanted| wanted.choices().take(1)).flatten();
        licenses.for_each(|license| license.add_to(&mut size.tres));
        size.tres.billing =
            policy.priority.billing.billing(&cluster.partitions[partition].billing_weights, &size.tres);
        let checked = match fewest_nodes {
            Err(unfit @ Obstacle::NeverFits { .. }) => {
                Err(demand.limit_passed(&size, partition, cluster).unwrap_or(unfit))
            }
            Err(obstacle) => Err(obstacle),
            Ok(_) => Ok(demand),
        };
        (size, checked)
    }

    /// Fills in the pools, and returns how many empty nodes the job would take.
    fn find_nodes(
        &mut self,
        resources: &Resources,
        partition: PartitionIndex,
        cluster: &Cluster,
    ) -> Result<u32, Obstacle> {
        self.required = indexes(&resources.required_nodes, cluster)?;
        self.fix_tasks(resources, cluster);
        let mut allowed = cluster.members[partition].clone();
        let members = allowed.count_ones(..) as u32;
        // One that has since been removed is excluded well enough.
        resources
            .excluded_nodes
            .iter()
            .filter_map(|name| cluster.node_named(name))
            .for_each(|index| allowed.remove(index));
        if self.counts.chooses_among_listed {
            let mut listed = cluster.no_nodes();
            listed.extend(self.required.drain(..));
            allowed.intersect_with(&listed);
        }
        if let Some(&index) = self.required.iter().find(|index| !allowed.contains(**index)) {
            let (node, partition) = (&cluster.nodes[index].setup.name, &cluster.partitions[partition].name);
            let why = format!("required node {node} is excluded, or not in partition {partition}");
            return Err(Obstacle::Invalid(RejectionKind::NodeConfigUnavailable.because(why)));
        }

        let mut unfit = BTreeMap::from([(Unfit::Excluded, members - allowed.count_ones(..) as u32)]);
        let suitable = cluster.nodes_where(&allowed, |node| {
            let verdict = self.suits(node, resources);
            verdict.map_err(|why| *unfit.entry(why).or_default() += 1).is_ok()
        });
        if let Some(prefer) = &resources.prefer {
            self.add_pools(Some(prefer), &suitable, cluster);
        }
        let featured = self.add_pools(resources.constraint.as_deref(), &suitable, cluster);
        unfit.insert(Unfit::Features, suitable.count_ones(..) as u32 - featured);
        self.pools = cluster.calendar.narrow(std::mem::take(&mut self.pools), resources);
        if !resources.reservations.is_empty() {
            let mut usable = cluster.no_nodes();
            self.pools.iter().for_each(|pool| usable.union_with(&pool.nodes));
            unfit.insert(Unfit::Unreserved, featured.saturating_sub(usable.count_ones(..) as u32));
        }
        unfit.retain(|_, count| *count > 0);
        self.fewest_empty_nodes(cluster).ok_or_else(|| Obstacle::NeverFits {
            nodes: members,
            unfit,
            shortage: self.gpu_shortage(&suitable, cluster),
        })
    }

    fn gpu_shortage(&self, suitable: &NodeSet, cluster: &Cluster) -> Option<GpuShortage> {
        let asked = self.counts.wants.gpus.iter().map(|want| u64::from(want.per_job)).sum();
        let mut gpus: Vec<_> =
            suitable.ones().map(|index| cluster.nodes[index].setup.gpus.len() as u64).collect();
        let lacks_tasks = self
            .counts
            .tasks
            .is_some_and(|tasks| tasks == self.counts.max_nodes && (tasks as usize) < gpus.len());
        gpus.sort_unstable_by(|a, b| b.cmp(a));
        gpus.truncate(self.counts.max_nodes as usize);
        let (nodes, found) = (gpus.len() as u32, gpus.iter().sum());
        (nodes > 0 && found < asked).then_some(GpuShortage { asked, nodes, found, lacks_tasks })
    }

    /// The counts lapse once the job's nodes or tasks have been changed so that they no longer add up.
    fn fix_tasks(&mut self, resources: &Resources, cluster: &Cluster) {
        let (names, tasks) = (&resources.required_nodes, &resources.required_tasks);
        let total = tasks.iter().fold(0_u32, |sum, tasks| sum.saturating_add(*tasks));
        if names.len() == tasks.len() && self.counts.tasks == Some(total) && !self.counts.chooses_among_listed
        {
            let index = |(name, tasks): (&String, &u32)| Some((cluster.node_named(name)?, *tasks));
            self.fixed_tasks = names.iter().zip(tasks).filter_map(index).collect();
        }
    }

    pub fn suits(&self, node: &Node, resources: &Resources) -> Result<(), Unfit> {
        let hardware = &node.setup.hardware;
        let lacks = |least: Option<u32>, has: u32| least.is_some_and(|least| has < least);
        if lacks(resources.min_sockets, hardware.sockets)
            || lacks(resources.min_cores_per_socket, hardware.cores_per_socket)
            || lacks(resources.threads_per_core, hardware.threads_per_core)
        {
            return Err(Unfit::Layout);
        }
        if hardware.tmp_disk_mb < resources.tmp_disk_mb {
            return Err(Unfit::TmpDisk);
        }
        if !node.has_cards_for(&self.counts.wants.gpus, self.counts.max_nodes) {
            return Err(Unfit::Gpus);
        }
        self.counts.room(node, &Offer::as_built(node, self.counts.is_exact_on(node))).map(drop)
    }

    /// Returns how many nodes pass the constraint.
    fn add_pools(&mut self, constraint: Option<&Constraint>, suitable: &NodeSet, cluster: &Cluster) -> u32 {
        let Some(constraint) = constraint else {
            self.pools.push(Pool { nodes: suitable.clone(), quotas: Vec::new(), permit: Permit::default() });
            return suitable.count_ones(..) as u32;
        };
        let passing = |among: &NodeSet, test: &sluice_model::constraint::Test| {
            cluster.nodes_where(among, |node| test.passes(&node.setup.features))
        };
        let featured = passing(suitable, &constraint.each);
        let pool = |nodes: NodeSet| Pool {
            quotas: constraint.counts.iter().map(|(test, count)| (passing(&nodes, test), *count)).collect(),
            nodes,
            permit: Permit::default(),
        };
        match constraint.alternatives.as_slice() {
            [] => self.pools.push(pool(featured.clone())),
            alternatives => self.pools.extend(alternatives.iter().map(|test| pool(passing(&featured, test)))),
        }
        featured.count_ones(..) as u32
    }

    pub(crate) fn fewest_empty_nodes(&self, cluster: &Cluster) -> Option<u32> {
        self.fewest_among(cluster, |_| true, Offer::as_built)
    }

    fn fewest_among(
        &self,
        cluster: &Cluster,
        usable: impl Fn(&Node) -> bool,
        empty: fn(&Node, bool) -> Offer,
    ) -> Option<u32> {
        let in_pool = |pool: &Pool| {
            let order: Vec<_> = pool.nodes.ones().filter(|index| usable(&cluster.nodes[*index])).collect();
            let offer = |index: NodeIndex| {
                let node = &cluster.nodes[index];
                Some(cluster.calendar.most_of(
                    pool.permit,
                    (index, node),
                    self.counts.is_exact_on(node),
                    empty,
                ))
            };
            place(self, pool, cluster, &order, self.counts.min_nodes, offer).map(|parts| parts.len() as u32)
        };
        self.pools.iter().filter_map(in_pool).min()
    }

    fn limit_passed(&self, size: &Size, partition: PartitionIndex, cluster: &Cluster) -> Option<Obstacle> {
        let members = &cluster.members[partition];
        let (counts, limits) = (&self.counts, &cluster.partitions[partition]);
        let max = limits.max_nodes.unwrap_or(u32::MAX).min(members.count_ones(..) as u32);
        if counts.min_nodes > max || counts.max_nodes < limits.min_nodes {
            return Some(Obstacle::NodeLimit { asked: counts.asked_nodes, min: limits.min_nodes, max });
        }
        // A job that no node suits is wrong in itself, however large it also is.
        let some_node_suits = self.pools.iter().any(|pool| !pool.nodes.is_clear());
        let in_partition = cluster.tres_of(members.ones()).cpus;
        (some_node_suits && size.tres.cpus > in_partition)
            .then_some(Obstacle::TooManyCpus { asked: size.tres.cpus, in_partition })
    }

    pub(crate) fn check_open(&self, cluster: &Cluster) -> Result<(), Obstacle> {
        let closed = |node: &Node| node.availability == Availability::Closed;
        let required = self.required.iter().map(|index| &cluster.nodes[*index]);
        let names: Vec<_> = required.filter(|node| closed(node)).map(|node| &node.setup.name).collect();
        if !names.is_empty() {
            return Err(Obstacle::RequiredNodesClosed { nodes: hostlist::fold(&names) });
        }
        self.fewest_among(cluster, |node| !closed(node), Offer::all_of).map(drop).ok_or_else(|| {
            let closed_in = |pool: &Pool| cluster.nodes_where(&pool.nodes, closed).count_ones(..) as u32;
            Obstacle::TooFewOpen { closed: self.pools.iter().map(closed_in).max().unwrap_or(0) }
        })
    }

    fn size(&self, resources: &Resources, nodes: u32, partition: PartitionIndex, cluster: &Cluster) -> Size {
        let counts = &self.counts;
        let nodes = u64::from(nodes.min(counts.max_nodes).max(counts.asked_nodes));
        let mut tres = Tres { nodes, ..Tres::default() };
        let spread_tasks = counts.tasks.map_or(nodes * u64::from(counts.least_tasks_per_node), u64::from);
        for want in &counts.wants.gpus {
            let per_node = nodes.saturating_mul(want.per_node.into());
            let count =
                per_node.max(spread_tasks.saturating_mul(want.per_task.into())).max(want.per_job.into());
            tres.add_gpus(want.kind.as_deref(), count.min(u32::MAX.into()));
        }
        for Want { name, kind, per_node, per_task } in counts.wants.others() {
            let count = nodes.saturating_mul(*per_node).max(spread_tasks.saturating_mul(*per_task));
            tres.add_gres(&Gres { name: name.clone(), kind: kind.clone(), count });
        }
        let gpus = tres.get(sluice_model::tres::GPU);
        let tasks = spread_tasks.max(gpus.saturating_mul(counts.tasks_per_gpu.into()));
        tres.cpus = counts.cpus_for(tasks, gpus, nodes).min(u32::MAX.into());
        tres.memory_mb = match counts.memory {
            Some(Memory { megabytes, per: MemoryUnit::Node }) => megabytes.saturating_mul(nodes),
            Some(Memory { megabytes, per: MemoryUnit::Cpu }) => megabytes.saturating_mul(tres.cpus),
            Some(Memory { megabytes, per: MemoryUnit::Gpu }) => megabytes.saturating_mul(gpus),
            None => {
                let of_members =
                    cluster.members[partition].ones().map(|index| cluster.nodes[index].total.memory_mb);
                of_members.min().unwrap_or(0).saturating_mul(nodes)
            }
        };
        Size {
            tasks: tasks.try_into().unwrap_or(u32::MAX),
            memory: counts.memory,
            whole_nodes: counts.whole_nodes,
            exclusive_user: counts.exclusive_user,
            is_reserved: !resources.reservations.is_empty() && !resources.reservation_is_optional,
            tres,
        }
    }
}

fn indexes(names: &[String], cluster: &Cluster) -> Result<Vec<NodeIndex>, Obstacle> {
    let unknown =
        |name| Obstacle::Invalid(RejectionKind::InvalidNodeName.because(format!("no node is named {name}")));
    let mut found = names
        .iter()
        .map(|name| cluster.node_named(name).ok_or_else(|| unknown(name)))
        .collect::<Result<Vec<_>, _>>()?;
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
