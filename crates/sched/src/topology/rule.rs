//! How close together a job's nodes must be, and why they cannot be.

use std::fmt;

use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;
use sluice_model::topology::TopologyKind;

use super::Network;
use crate::cluster::Cluster;
use crate::demand::{Demand, Pool};
use crate::obstacle::Obstacle;
use crate::offer::Offer;
use crate::placement;

/// `--segment`, where it divides the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segments {
    pub size: u32,
    pub spread: bool,
    pub consolidate: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Under one switch, and at most so many leaves.
    Tree { leaves: u32 },
    /// `nodes` is what the job takes of an empty cluster, so that a busy one does not loosen the rule.
    Block { nodes: u32, segments: Option<Segments> },
}

/// A [`Rule`], in the terms of the configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confinement {
    /// Under one top switch.
    Fabric,
    /// `--switches`
    Leaves(u32),
    /// In one block of `size`, unless the job is larger than any; and in so many smaller ones of a size.
    Block {
        size: Option<u32>,
        parts: Option<(u32, u32)>,
    },
    Segments {
        size: u32,
        spread: bool,
        consolidate: bool,
    },
}

/// There are nodes enough for a job, but not close enough together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scattered {
    pub rule: Confinement,
    pub needed: u32,
    /// The nodes with room for part of it, and the most of them that the rule lets it have at once.
    pub suitable: u32,
    pub together: u32,
}

impl Rule {
    pub(super) fn confinement(&self, network: &Network) -> Confinement {
        match *self {
            Self::Tree { leaves: u32::MAX } => Confinement::Fabric,
            Self::Tree { leaves } => Confinement::Leaves(leaves),
            Self::Block { segments: Some(Segments { size, spread, consolidate }), .. } => {
                Confinement::Segments { size, spread, consolidate }
            }
            Self::Block { nodes, segments: None } => {
                let level = network.level_for(nodes) as usize;
                Confinement::Block {
                    size: Some(network.sizes[level]).filter(|size| *size < u32::MAX),
                    parts: level
                        .checked_sub(1)
                        .map(|below| (network.most_parts(nodes), network.sizes[below])),
                }
            }
        }
    }
}

impl Demand {
    /// Sets the rule for a job that takes `nodes` empty nodes of a flat network, and returns how many it then
    /// takes. `--switches` is no part of it yet, as it never makes a job impossible.
    pub(crate) fn confine(
        &mut self,
        resources: &Resources,
        nodes: u32,
        cluster: &Cluster,
    ) -> Result<u32, Obstacle> {
        let network = &cluster.network;
        let rule = match network.kind {
            TopologyKind::Flat => return Ok(nodes),
            TopologyKind::Tree if network.optional && resources.switches.is_none() => return Ok(nodes),
            TopologyKind::Tree => Rule::Tree { leaves: u32::MAX },
            TopologyKind::Block => self.block_rule(resources, nodes).map_err(Obstacle::Invalid)?,
        };
        self.rule = Some(rule);
        let flat_pools = self.pools.clone();
        let is_listed = matches!(rule, Rule::Block { segments: Some(_), .. }) && !self.required.is_empty();
        for pool in &mut self.pools {
            pool.nodes.intersect_with(&network.connected);
            if is_listed {
                pool.nodes.intersect_with(&self.required.iter().copied().collect());
            }
        }
        self.fewest_empty_nodes(cluster).ok_or_else(|| {
            let offer = |node: usize| {
                let node = &cluster.nodes[node];
                Some(Offer::all_of(node, self.counts.is_exact_on(node)))
            };
            let in_pool = |pool: &Pool| {
                placement::scattered(self, pool, cluster, &pool.nodes.ones().collect::<Vec<_>>(), offer)
            };
            let rule = rule.confinement(network);
            let unknown = Scattered { rule, needed: self.counts.min_nodes, suitable: 0, together: 0 };
            Obstacle::Topology(flat_pools.iter().find_map(in_pool).unwrap_or(unknown))
        })
    }

    fn block_rule(&mut self, resources: &Resources, nodes: u32) -> Result<Rule, Rejection> {
        let Some(size) = resources.segment_size.filter(|size| (1..nodes).contains(size)) else {
            return Ok(Rule::Block { nodes, segments: None });
        };
        let invalid = |why: String| Err(RejectionKind::NodeConfigUnavailable.because(why));
        let whole = nodes.next_multiple_of(size);
        if whole > self.counts.max_nodes {
            return invalid(format!("{nodes} nodes do not divide into segments of {size}"));
        } else if ![0, whole as usize].contains(&self.required.len()) {
            return invalid(format!("with --segment, --nodelist must name at least the job's {whole} nodes"));
        } else if self.counts.contiguous || self.pools.iter().any(|pool| !pool.quotas.is_empty()) {
            return invalid("--segment is not supported beside --contiguous or counted features".into());
        }
        (self.counts.min_nodes, self.counts.wanted_nodes) = (whole, whole);
        let (spread, consolidate) = (resources.spread_segments, resources.consolidate_segments);
        Ok(Rule::Block { nodes: whole, segments: Some(Segments { size, spread, consolidate }) })
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fabric => f.write_str("under a common switch"),
            Self::Leaves(1) => f.write_str("under one leaf switch"),
            Self::Leaves(leaves) => write!(f, "under at most {leaves} leaf switches"),
            Self::Block { size, parts } => {
                let parts = parts.map(|(count, size)| format!("in at most {count} blocks of {size}"));
                let whole = size.map(|size| format!("in one block of {size}"));
                f.write_str(&Vec::from_iter(whole.into_iter().chain(parts)).join(" and "))
            }
            Self::Segments { size, spread, consolidate } => {
                write!(f, "in segments of {size}, each within a block")?;
                f.write_str(if spread { " of its own" } else { "" })?;
                f.write_str(if consolidate { " and all within a larger one" } else { "" })
            }
        }
    }
}

impl fmt::Display for Scattered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, needed, suitable, together } = self;
        write!(
            f,
            "it needs {needed} node{} {rule}; {suitable} have room, ",
            if *needed == 1 { "" } else { "s" }
        )?;
        match together < needed {
            true => write!(f, "but at most {together} of them are that close"),
            false => f.write_str("but none that close meet the rest of its request"),
        }
    }
}
