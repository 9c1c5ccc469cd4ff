//! The node as configured and as found: worked out at the start and at each reconfiguration.

use std::path::PathBuf;
use std::sync::Arc;

use sluice_config::Config;
use sluice_model::agent::Grant;
use sluice_model::allocation::NodeShare;
use sluice_model::gres::MPS;
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Hardware, NodeSpec};

use crate::cgroup::Cgroups;
use crate::gpu::Inventory;
use crate::host::{self, Topology};
use crate::machine::Policy;

pub struct Node {
    pub config: Arc<Config>,
    pub spec: NodeSpec,
    /// What the node registers.
    pub hardware: Hardware,
    pub gpus: Inventory,
    /// An error refuses every job, which would otherwise run unconfined.
    pub cgroups: Result<Option<Cgroups>, String>,
    /// Why the node is unfit for work.
    pub problem: Option<String>,
    /// The CPUs of each configured core.
    cores: Vec<IndexSet>,
}

impl From<&Config> for Policy {
    fn from(Config { agent, .. }: &Config) -> Self {
        Self {
            has_epilog: !agent.epilog.is_empty(),
            serial_hooks: agent.prolog_flags.serial,
            contain: agent.prolog_flags.contain,
        }
    }
}

impl Node {
    /// Blocks, for seconds if NVML has to wake the GPUs.
    pub fn survey(config: Arc<Config>, spec: NodeSpec, cgroup_name: &str) -> anyhow::Result<Self> {
        let topology = Topology::read()?;
        let found = host::hardware(&topology, &config.agent.tmp_fs_of(&spec))?;
        let hardware = if config.agent.config_overrides { spec.hardware } else { found };
        let cores = topology.map_cores(&spec.hardware);
        let cgroups = Cgroups::set_up(&config, &spec, cgroup_name)
            .map_err(|error| format!("cannot use cgroups: {error:#}"));
        let (gpus, gpu_problem) = match Inventory::take(&config, &spec, &cores) {
            Ok(gpus) => (gpus, None),
            Err(error) => (Inventory::default(), Some(format!("{error:#}"))),
        };
        let problem = cgroups.clone().err().or(gpu_problem).or(gpus.shortfall());
        let mut node = Self { config, spec, hardware, gpus, cgroups, problem, cores };
        if node.problem.is_none() && node.confines_devices() {
            node.problem = node
                .gpus
                .denied_to(&NodeShare::default())
                .err()
                .map(|error| format!("cannot confine GPUs: {error:#}"));
        }
        node.problem.iter().for_each(|problem| tracing::error!("{problem}"));
        Ok(node)
    }

    /// Makes the node unfit for work. The controller is told the first cause.
    pub fn fault(&mut self, why: String) {
        tracing::error!("{why}");
        self.problem.get_or_insert(why);
    }

    pub fn policy(&self) -> Policy {
        Policy::from(&*self.config)
    }

    pub fn cache(&self) -> PathBuf {
        self.config.staging.cache_of(&self.spec, &self.config.agent.daemon.for_node(&self.spec).state_dir)
    }

    pub fn mps_root(&self) -> PathBuf {
        self.config.agent.daemon.for_node(&self.spec).state_dir.join("mps")
    }

    /// Where a job finds its MPS daemon, if the agent runs one for it.
    pub fn mps_folder(&self, grant: &Grant) -> Option<PathBuf> {
        let has_mps = grant.share.portions.iter().any(|portion| portion.name == MPS);
        let name = || format!("{}-{}", grant.owner.uid, grant.share.visible_gpus());
        (has_mps && self.config.gpus.runs_mps(&self.spec.name)).then(|| self.mps_root().join(name()))
    }

    pub fn confines_devices(&self) -> bool {
        self.config.agent.confine_with_cgroup && self.config.cgroup.constrain_devices
    }

    /// A share without cores, or with none that the node has now, may use all that are not reserved.
    pub fn cpus_of(&self, cores: &IndexSet) -> IndexSet {
        let cpus = |cores: &IndexSet| -> IndexSet {
            cores.iter().filter_map(|core| self.cores.get(core as usize)).flat_map(IndexSet::iter).collect()
        };
        Some(cpus(cores)).filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| {
            cpus(&IndexSet::below(self.cores.len() as u32).difference(&self.spec.reserved_cores))
        })
    }

    /// The CPUs to bind a job to. Even one that is not bound to its cores keeps off the reserved ones.
    pub fn affinity(&self, cores: &IndexSet) -> Option<IndexSet> {
        let agent = &self.config.agent;
        if agent.bind_with_affinity || (agent.confine_with_cgroup && self.config.cgroup.constrain_cores) {
            return Some(self.cpus_of(cores));
        }
        (!self.spec.reserved_cores.is_empty()).then(|| self.cpus_of(&IndexSet::default()))
    }
}
