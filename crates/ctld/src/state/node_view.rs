//! Nodes and partitions as clients see them.

use sluice_model::gres::Gres;
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::node::{NodeBaseState, NodeFlag, NodeSpec};
use sluice_model::partition::Partition;
use sluice_model::tres::Tres;
use sluice_model::view::{ClusterView, NodeView, PartitionView, Setting};

use super::{Node, Snapshot};

impl Snapshot {
    /// `closed` names the partitions that the caller's groups may not use; with `None`, they see hidden ones too.
    pub fn cluster_view(&self, closed: Option<&[String]>) -> ClusterView {
        let state = &self.state;
        let partition_view = |partition: &Partition| PartitionView {
            partition: state.with_preempt_mode(partition),
            inherits_preempt_mode: partition.preempt_mode.is_empty(),
            total: self.tracked(self.outlook.partition_total(&partition.name).cloned().unwrap_or_default()),
            visible: closed.is_none_or(|closed| !partition.hidden && !closed.contains(&partition.name)),
        };
        let future = |spec: &NodeSpec| NodeView {
            spec: spec.clone(),
            state: NodeBaseState::Future,
            ..NodeView::default()
        };
        let node_view = |spec: &NodeSpec| {
            state.node_named(&spec.name).map_or_else(|| future(spec), |node| self.node_view(node))
        };
        ClusterView {
            name: state.config.cluster_name.clone(),
            nodes: state.mark_reserved(state.config.nodes.iter().map(node_view).collect()),
            partitions: state.partitions.iter().map(partition_view).collect(),
            withheld: Vec::new(),
        }
    }

    /// What `scontrol show config` prints. `HASH_VAL` names the nodes whose files differ from the controller's.
    pub fn settings(&self) -> Vec<Setting> {
        let config = &self.state.config;
        let differing = self
            .state
            .nodes
            .iter()
            .filter(|node| node.is_connected && node.configuration != config.fingerprint);
        let verdict = match hostlist::fold_sorted(differing.map(|node| &node.spec.name)) {
            nodes if nodes.is_empty() => "Match".into(),
            nodes => format!("Different on {nodes}"),
        };
        let mut settings = config.shown.clone();
        settings
            .iter_mut()
            .filter(|setting| setting.key == "HASH_VAL")
            .for_each(|setting| setting.value.clone_from(&verdict));
        settings
    }

    fn node_view(&self, node: &Node) -> NodeView {
        let (mut allocated, mut gpus_in_use, mut completing) = (Tres::default(), IndexSet::default(), false);
        let mut shares = Vec::new();
        for (job, share) in self.state.shares_on(node) {
            // As in Slurm, a job that is completing no longer counts as using the node.
            if job.running().is_none() {
                completing = true;
                continue;
            }
            allocated.add(&Tres { nodes: 0, ..share.tres() });
            gpus_in_use = gpus_in_use.union(&share.gpus);
            shares.push(share);
        }

        // Jobs that share a core count it once.
        let cores = shares.iter().fold(IndexSet::default(), |cores, share| cores.union(&share.cores));
        allocated.cpus = allocated.cpus.min((cores.len() * node.spec.hardware.threads_per_core).into());

        let (record, setup) = (&node.record, node.setup());
        let gpus = node.gpus();
        let gres = node.spec.gres_with(&Vec::from_iter(gpus.iter().filter(|gpu| !gpu.is_absent).cloned()));
        let configured = node.configured();
        let mut flags = node.flags();
        if completing {
            flags.insert(usize::from(flags.contains(&NodeFlag::Cloud)), NodeFlag::Completing);
        }
        let times = self.state.config.power.as_ref().map(|power| self.state.power_times(power, node));
        NodeView {
            spec: NodeSpec {
                gres,
                features: node.available_features().to_vec(),
                weight: setup.weight,
                address: record.given_address.as_ref().unwrap_or(&node.spec.address).clone(),
                hostname: record.given_hostname.as_ref().unwrap_or(&node.spec.hostname).clone(),
                ..(*node.spec).clone()
            },
            active_features: setup.features,
            state: match allocated.cpus {
                _ if record.down.is_some() => NodeBaseState::Down,
                0 if record.incarnation.is_none() && record.power == crate::record::Power::Up => {
                    NodeBaseState::Unknown
                }
                0 => NodeBaseState::Idle,
                used if used < configured.cpus => NodeBaseState::Mixed,
                _ => NodeBaseState::Allocated,
            },
            flags,
            suspend_seconds: times.and_then(|times| times.idle).map(|idle| idle.as_secs()),
            reason: record.reason.clone(),
            comment: record.comment.clone(),
            extra: record.extra.clone(),
            gpus_out: (0..)
                .zip(&gpus)
                .filter(|(at, gpu)| !gpu.is_made_on_demand() && node.outage(*at, gpu).is_some())
                .map(|(at, _)| at)
                .collect(),
            gpus,
            gpus_in_use,
            gres_in_use: Gres::sum(shares.iter().flat_map(|share| &share.gres)),
            portions_in_use: shares.iter().flat_map(|share| &share.portions).cloned().collect(),
            configured: self.tracked(configured),
            allocated: self.tracked(allocated),
            agent: node.agent.as_deref().cloned(),
            last_busy: Some(node.last_busy),
            reservation: None,
        }
    }
}
