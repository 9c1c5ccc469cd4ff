//! A node as the controller knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sluice_config::power::{PowerSaving, PowerTimes};
use sluice_model::allocation::NodeShare;
use sluice_model::dataset::VersionId;
use sluice_model::gpu::{GpuOutage, Readings, Repartition};
use sluice_model::gres::{GPU, MPS, SHARD};
use sluice_model::hostlist::sort_key;
use sluice_model::ids::{AttemptId, JobId};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, InitialState, NodeFlag, NodeReason, NodeSpec};
use sluice_model::partition::Partition;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;
use sluice_model::view::AgentView;
use sluice_sched::{Availability, NodeSetup};

use super::{Job, State};
use crate::record::{NodeRecord, Power, PowerRequest};

#[derive(Debug, Clone)]
pub struct Node {
    pub spec: Arc<NodeSpec>,
    pub record: Arc<NodeRecord>,
    /// The jobs that hold part of it.
    pub jobs: BTreeSet<JobId>,
    pub last_busy: Timestamp,
    /// Of an hour, in millionths.
    pub price: Option<u64>,
    pub is_connected: bool,
    pub registered: Timestamp,
    /// When its agent last spoke, or this controller began to listen.
    pub heard: Timestamp,
    /// It has missed several heartbeats.
    pub is_silent: bool,
    pub agent: Option<Arc<AgentView>>,
    /// The fingerprint of the configuration that it registered with.
    pub configuration: u64,
    /// Attempts that were given up but may still run there. It takes no work until they are gone.
    pub strays: BTreeSet<AttemptId>,
    pub due: Option<Timestamp>,
    /// Its last, and when they came.
    pub readings: Option<(Timestamp, Arc<Readings>)>,
    /// The whole GPUs that are wanted in another MIG layout once their jobs have ended.
    pub closing: IndexSet,
    /// Those that were ordered since it last registered.
    pub repartitions: Vec<Repartition>,
    /// The whole GPUs whose repartitioning has lately failed, and why.
    pub fixed_layouts: BTreeMap<u32, NodeReason>,
    /// The datasets that it has said it has, in order.
    pub cached: Arc<[VersionId]>,
}

impl Node {
    pub fn new(spec: NodeSpec, record: NodeRecord, now: Timestamp) -> Self {
        Self {
            spec: spec.into(),
            record: record.into(),
            jobs: BTreeSet::new(),
            last_busy: now,
            price: None,
            is_connected: false,
            registered: now,
            heard: now,
            is_silent: false,
            agent: None,
            configuration: 0,
            strays: BTreeSet::new(),
            due: None,
            readings: None,
            closing: IndexSet::default(),
            repartitions: Vec::new(),
            fixed_layouts: BTreeMap::new(),
            cached: Arc::default(),
        }
    }

    pub fn record_mut(&mut self) -> &mut NodeRecord {
        Arc::make_mut(&mut self.record)
    }

    pub fn availability(&self) -> Availability {
        let record = &self.record;
        if record.down.is_some()
            || record.drain
            || record.fail
            || record.invalid
            || self.is_silent
            || record.power_request == Some(PowerRequest::Asap)
        {
            Availability::Closed
        } else if matches!(record.power, Power::Down | Power::Wanted | Power::Resuming) {
            Availability::Open
        } else if !self.is_connected || !self.strays.is_empty() || record.power == Power::Suspending {
            Availability::Away
        } else {
            Availability::Open
        }
    }

    /// Those that do not come from its jobs or reservations.
    pub fn flags(&self) -> Vec<NodeFlag> {
        let record = &self.record;
        let flags = [
            (NodeFlag::Cloud, self.spec.state == InitialState::Cloud),
            (NodeFlag::Drain, record.drain || record.power_request == Some(PowerRequest::Asap)),
            (NodeFlag::Fail, record.fail),
            (NodeFlag::InvalidRegistration, record.invalid),
            (NodeFlag::NotResponding, self.is_silent),
            (NodeFlag::PowerDown, record.power_request.is_some()),
            (NodeFlag::PoweredDown, record.power == Power::Down),
            (NodeFlag::PoweringDown, record.power == Power::Suspending),
            (NodeFlag::PoweringUp, matches!(record.power, Power::Wanted | Power::Resuming)),
        ];
        flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect()
    }

    /// A node that runs comes before one that is starting, and that before one that is off. Then the cheaper does.
    fn reluctance(&self) -> u32 {
        const PRICE_BITS: u32 = 30;
        let delay: u32 = match self.record.power {
            Power::Up => 0,
            Power::Wanted | Power::Resuming => 1,
            Power::Down | Power::Suspending => 2,
        };
        delay << PRICE_BITS | (self.price.unwrap_or(0) / 100).min((1 << PRICE_BITS) - 1) as u32
    }

    pub fn available_features(&self) -> &[String] {
        self.record.available_features.as_ref().map_or(&self.spec.features, |list| &list.items)
    }

    pub fn active_features(&self) -> &[String] {
        self.record.active_features.as_ref().map_or(self.available_features(), |list| &list.items)
    }

    /// How the GPUs that an agent found fall short of those configured.
    pub fn gpu_shortfall(&self, found: &[Gpu]) -> Option<String> {
        let configured = || self.spec.gres.iter().filter(|gres| gres.name == GPU);
        let typed = configured().filter_map(|gres| {
            let kind = gres.kind.as_ref()?;
            let of_kind = found
                .iter()
                .filter(|gpu| gpu.kind.as_ref().is_some_and(|found| found.eq_ignore_ascii_case(kind)));
            Some((format!("gres/gpu:{kind}"), of_kind.count() as u64, gres.count))
        });
        let cards = found.iter().filter(|gpu| !gpu.is_made_on_demand()).count() as u64;
        let total = ("gres/gpu".to_owned(), cards, configured().map(|gres| gres.count).sum());
        let shared = [SHARD, MPS].map(|name| {
            let needs = self.spec.gres.iter().filter(|gres| gres.name == name).map(|gres| gres.count).sum();
            (format!("gres/{name}"), found.iter().map(|gpu| u64::from(gpu.capacity(name))).sum(), needs)
        });
        let (name, has, needs) =
            [total].into_iter().chain(typed).chain(shared).find(|(_, has, needs)| has < needs)?;
        Some(format!("{name} count reported lower than configured ({has} < {needs})"))
    }

    /// Those it registered, or, until it has registered enough, those configured.
    pub fn gpus(&self) -> Vec<Gpu> {
        if self.gpu_shortfall(&self.record.gpus).is_none() {
            return self.record.gpus.clone();
        }
        self.spec.configured_gpus()
    }

    pub fn outage(&self, position: u32, gpu: &Gpu) -> Option<&GpuOutage> {
        self.record
            .gpu_outages
            .iter()
            .filter(|outage| outage.covers(position, gpu))
            .max_by_key(|outage| outage.is_fault)
    }

    /// The positions of those GPUs, with their instances.
    pub fn closed_for_repartitioning(&self) -> IndexSet {
        let gpus = &self.record.gpus;
        let wholes = self.closing.iter().chain(self.repartitions.iter().map(|order| order.gpu));
        let cards: Vec<_> = wholes.filter_map(|position| gpus.get(position as usize)?.card()).collect();
        let is_closed = |gpu: &Gpu| gpu.card().is_some_and(|card| cards.contains(&card));
        (0..).zip(gpus).filter(|(_, gpu)| is_closed(gpu)).map(|(position, _)| position).collect()
    }

    /// Why the GPU, or the card that it is part of, keeps its layout for now.
    pub fn fixed_layout(&self, gpu: &Gpu) -> Option<&NodeReason> {
        let is_its =
            |at: u32| self.record.gpus.get(at as usize).is_some_and(|whole| whole.card() == gpu.card());
        self.fixed_layouts.iter().find(|(at, _)| is_its(**at)).map(|(_, reason)| reason)
    }

    /// What jobs can have of it, billed by its CPUs.
    pub fn configured(&self) -> Tres {
        let hardware = self.spec.hardware;
        let cores = hardware.cores().saturating_sub(self.spec.reserved_cores.len());
        let cpus = (cores * hardware.threads_per_core).into();
        let mut configured = Tres { cpus, memory_mb: hardware.memory_mb, billing: cpus, ..Tres::default() };
        let gpus = Vec::from_iter(self.gpus().into_iter().filter(|gpu| !gpu.is_made_on_demand()));
        self.spec.gres_with(&gpus).iter().for_each(|gres| configured.add_gres(gres));
        configured
    }

    pub fn setup(&self) -> NodeSetup {
        let mut gpus = self.gpus();
        let out =
            (0..).zip(&gpus).filter(|(position, gpu)| gpu.is_absent || self.outage(*position, gpu).is_some());
        let withheld_gpus =
            out.map(|(position, _)| position).chain(self.closed_for_repartitioning().iter()).collect();
        // To the scheduler a new layout only withholds other GPUs, which spares it ranking the queue again.
        gpus.iter_mut()
            .filter(|gpu| gpu.is_flexible)
            .for_each(|gpu| (gpu.uuid, gpu.is_absent, gpu.links) = (None, false, Vec::new()));
        NodeSetup {
            name: self.spec.name.clone(),
            hardware: self.spec.hardware,
            reserved_cores: self.spec.reserved_cores.clone(),
            reserved_memory_mb: self.spec.reserved_memory_mb,
            gpus,
            withheld_gpus,
            counted: self.spec.gres.iter().filter(|gres| gres.is_counted()).cloned().collect(),
            gres_rules: self.spec.gres_rules.clone(),
            features: self.active_features().to_vec(),
            weight: self.record.weight.unwrap_or(self.spec.weight),
            reluctance: self.reluctance(),
        }
    }
}

impl State {
    /// The jobs that hold part of a node, each with that part.
    pub fn shares_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Job, &'a NodeShare)> {
        let jobs = node.jobs.iter().filter_map(|id| self.jobs.get(id));
        jobs.filter_map(|job| Some((&**job, job.shares().find(|(_, share)| share.node == node.spec.name)?.1)))
    }

    pub fn partitions_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Partition> + Clone {
        self.partitions.iter().filter(|own| {
            own.nodes.binary_search_by(|name| sort_key(name).cmp(&sort_key(&node.spec.name))).is_ok()
        })
    }

    pub fn power_times(&self, settings: &PowerSaving, node: &Node) -> PowerTimes {
        settings.times_in(self.partitions_of(node))
    }
}
