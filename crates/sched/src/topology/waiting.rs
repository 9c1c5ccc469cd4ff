//! `--switches`, which holds a job back only for a while.

use std::time::Duration;

use sluice_model::resources::Resources;
use sluice_model::time::Timestamp;
use sluice_model::topology::{Switches, TopologyKind};

use super::Rule;
use crate::cluster::{Cluster, PartitionIndex};
use crate::demand::{Demand, Size};
use crate::obstacle::Obstacle;
use crate::placement::Part;
use crate::policy::Policy;
use crate::priority::Standing;
use crate::timeline::Job;

/// What a job will make do with once it has waited so long.
#[derive(Debug)]
pub struct Waiver {
    after: Duration,
    demand: Demand,
}

impl Demand {
    /// Resolves a request that still waits for its `--switches`. That never makes it impossible.
    pub(crate) fn resolve_insisting(
        resources: &Resources,
        partition: PartitionIndex,
        cluster: &Cluster,
        policy: &Policy,
    ) -> Option<(Size, Result<Self, Obstacle>)> {
        let in_tree = resources.switches.filter(|_| cluster.network.kind == TopologyKind::Tree);
        let switches = in_tree.filter(|switches| !switches.is_waived && switches.count > 0)?;
        let waived =
            Resources { switches: Some(Switches { is_waived: true, ..switches }), ..resources.clone() };
        let resolve = || Self::resolve(&waived, partition, cluster, policy);
        let (size, demand) = resolve();
        let insisting = demand.and_then(|demand| {
            let waiver = Waiver { after: Duration::from_secs(switches.wait_seconds.into()), demand };
            let rule = Some(Rule::Tree { leaves: switches.count });
            Ok(Self { rule, waiver: Some(waiver.into()), ..resolve().1? })
        });
        Some((size, insisting))
    }
}

impl Job<'_> {
    /// The start that `earliest` finds from `from` on, unless the end of the job's wait brings an earlier one.
    pub fn earliest_by(
        &self,
        standing: &Standing,
        from: Timestamp,
        mut earliest: impl FnMut(&Job<'_>, Timestamp) -> Option<(Timestamp, Vec<Part>)>,
    ) -> Option<(Timestamp, Vec<Part>)> {
        let close = earliest(self, from);
        let Some(Waiver { after, demand }) = self.demand.waiver.as_deref() else { return close };
        let wait_ends = from.max(standing.accruing_since.unwrap_or(standing.submitted) + *after);
        close.filter(|close| close.0 <= wait_ends).or_else(|| earliest(&Job { demand, ..*self }, wait_ends))
    }
}
