//! Finds the closest nodes that a job's rule allows and that hold it.

use std::collections::HashSet;

use super::gather::{Spot, Supply};
use super::rule::Segments;
use super::{Network, Rule, Scattered};
use crate::cluster::Cluster;
use crate::demand::{Demand, Room};
use crate::node::NodeIndex;

/// How many node weights are tried one at a time, before all that remain.
const WEIGHTS: usize = 3;

type Nodes = Vec<NodeIndex>;

pub struct Search<'a> {
    pub demand: &'a Demand,
    pub cluster: &'a Cluster,
    /// How much of the job a node can hold.
    pub room: &'a dyn Fn(NodeIndex) -> Option<Room>,
    /// Which of these nodes the job would take on a flat network, if it wanted so many.
    pub choose: &'a dyn Fn(&[NodeIndex], u32) -> Option<Nodes>,
}

fn nodes_of(spots: &[Spot]) -> Nodes {
    spots.iter().map(|spot| spot.node).collect()
}

impl Search<'_> {
    fn network(&self) -> &Network {
        &self.cluster.network
    }

    fn need(&self, nodes: u32) -> Supply {
        Supply { nodes, required: self.demand.required.len() as u32, room: self.demand.counts.whole() }
    }

    fn spots(&self, order: &[NodeIndex]) -> Vec<Spot> {
        let spot = |&node: &NodeIndex| {
            let is_required = self.demand.required.binary_search(&node).is_ok();
            Some(Spot {
                node,
                room: (self.room)(node)?,
                weight: self.cluster.nodes[node].setup.rank(),
                is_required,
            })
        };
        order.iter().filter_map(spot).collect()
    }

    /// `flat` is what the job would take of `order` without the rule. A lower weight comes before closeness.
    pub fn closest(&self, rule: &Rule, order: &[NodeIndex], flat: Nodes, wanted: u32) -> Option<Nodes> {
        let counts = &self.demand.counts;
        if let [node] = flat[..]
            && (counts.max_nodes == 1
                || counts.least_loaded
                || (counts.packs && !self.cluster.nodes[node].holdings.is_empty()))
        {
            return Some(flat);
        }
        let spots = self.spots(order);
        let least = flat.iter().map(|node| self.cluster.nodes[*node].setup.rank()).max()?;
        let mut weights: Vec<_> =
            spots.iter().map(|spot| spot.weight).filter(|weight| *weight >= least).collect();
        weights.sort_unstable();
        weights.dedup();
        let heaviest = weights.pop()?;
        weights.into_iter().take(WEIGHTS).chain([heaviest]).find_map(|weight| {
            let light = spots.iter().filter(|spot| spot.weight <= weight).copied().collect();
            let ways = self.ways(light, flat.len() as u32);
            match *rule {
                Rule::Tree { leaves } => self.in_tree(&ways, leaves, wanted.min(flat.len() as u32)),
                Rule::Block { nodes, segments: None } => {
                    ways.iter().find_map(|spots| self.in_block(spots, nodes))
                }
                Rule::Block { nodes, segments: Some(segments) } => {
                    ways.iter().find_map(|spots| self.in_segments(spots, nodes, segments))
                }
            }
        })
    }

    /// First the spots that hold an even part of the job, since with them it needs no more than `nodes`.
    fn ways(&self, all: Vec<Spot>, nodes: u32) -> Vec<Vec<Spot>> {
        let Room { tasks, gpus } = self.demand.counts.whole();
        let room = Room { tasks: tasks.div_ceil(nodes), gpus: gpus.map(|gpus| gpus.div_ceil(nodes)) };
        let is_roomy = |spot: &&Spot| {
            spot.is_required || Supply::of(&[**spot]).covers(&Supply { room, ..Supply::default() })
        };
        let roomy: Vec<_> = all.iter().filter(is_roomy).copied().collect();
        if roomy.len() == all.len() { vec![all] } else { vec![roomy, all] }
    }

    /// Under the lowest switch. With a range of nodes it takes as many as the rule lets it.
    fn in_tree(&self, ways: &[Vec<Spot>], leaves: u32, wanted: u32) -> Option<Nodes> {
        let (levels, least) = (0..self.network().sizes.len() as u32, self.demand.counts.min_nodes);
        let lowest = |nodes| {
            let at_level = |level| ways.iter().find_map(|spots| self.within(spots, level, 0, leaves, nodes));
            levels.clone().find_map(at_level)
        };
        lowest(wanted.max(least)).or_else(|| {
            let all = ways.last().filter(|_| wanted > least)?;
            lowest(self.most_in_tree(all, leaves).clamp(least, wanted)).or_else(|| lowest(least))
        })
    }

    fn most_in_tree(&self, spots: &[Spot], leaves: u32) -> u32 {
        let levels = 0..self.network().sizes.len() as u32;
        levels.map(|level| self.network().most_together(spots, level, 0, leaves)).max().unwrap_or(0)
    }

    fn in_block(&self, spots: &[Spot], nodes: u32) -> Option<Nodes> {
        let (level, parts) = (self.network().level_for(nodes), self.network().most_parts(nodes));
        self.within(spots, level, level.saturating_sub(1), parts, nodes)
    }

    /// In the best domain of `level`, and in at most `parts` of `part_level`.
    fn within(&self, spots: &[Spot], level: u32, part_level: u32, parts: u32, nodes: u32) -> Option<Nodes> {
        let (network, need) = (self.network(), self.need(nodes));
        let mut groups = network.groups(spots, level);
        groups.retain(|group| group.supply.covers(&need));
        groups.sort_by_key(|group| network.fit(group));
        let gathered = groups.iter().map(|group| (network.gather(&group.spots, part_level, need), group));
        // One part cannot be bettered, so the rest need no look then.
        let gathered: Box<dyn Iterator<Item = _>> = if level == part_level {
            Box::new(gathered)
        } else {
            let mut all: Vec<_> = gathered.filter(|((_, used), _)| *used <= parts).collect();
            all.sort_by_key(|((_, used), group)| (group.spots[0].weight, *used));
            Box::new(all.into_iter())
        };
        gathered.into_iter().find_map(|((fewest, _), group)| {
            (self.choose)(&nodes_of(&fewest), nodes).or_else(|| {
                // Sums miss counted features, `--contiguous` and a cap on nodes.
                let chosen = (self.choose)(&nodes_of(&group.spots), nodes)?;
                let spots = self.spots(&chosen);
                (network.gather(&spots, part_level, Supply::of(&spots)).1 <= parts).then_some(chosen)
            })
        })
    }

    fn in_segments(&self, spots: &[Spot], nodes: u32, segments: Segments) -> Option<Nodes> {
        self.segmented(spots, nodes, segments)
            .filter(|chosen| chosen.len() == nodes as usize)
            .find_map(|chosen| (self.choose)(&chosen, nodes))
    }

    /// For each block that all segments may be in, best first: as many segments as it has room for.
    fn segmented(&self, spots: &[Spot], nodes: u32, segments: Segments) -> impl Iterator<Item = Nodes> {
        let network = self.network();
        let mut wholes =
            network.groups(spots, network.level_for(if segments.consolidate { nodes } else { u32::MAX }));
        wholes.sort_by_key(|whole| network.fit(whole));
        wholes.into_iter().map(move |whole| self.segments_of(&whole.spots, nodes, segments))
    }

    fn segments_of(&self, spots: &[Spot], nodes: u32, segments: Segments) -> Nodes {
        let (network, need) = (self.network(), Supply { nodes: segments.size, ..Supply::default() });
        let (level, parts) = (network.level_for(segments.size), network.most_parts(segments.size));
        let (mut groups, mut chosen) = (network.groups(spots, level), Nodes::new());
        while chosen.len() < nodes as usize {
            groups.retain(|group| group.supply.covers(&need));
            groups.sort_by_key(|group| network.fit(group));
            let Some(group) = groups.first_mut() else { break };
            let (mut segment, used) = network.gather(&group.spots, level.saturating_sub(1), need);
            if used > parts {
                groups.remove(0);
                continue;
            }
            segment.truncate(segments.size as usize);
            let taken: HashSet<_> = segment.iter().map(|spot| spot.node).collect();
            let spread_over = segment.iter().filter(|_| segments.spread);
            let closed: HashSet<_> = spread_over.flat_map(|spot| network.domains_of(spot.node, 0)).collect();
            group.retain(|spot| {
                !taken.contains(&spot.node)
                    && network.domains_of(spot.node, 0).all(|own| !closed.contains(&own))
            });
            chosen.extend(nodes_of(&segment));
        }
        chosen
    }

    /// The numbers behind a failure of [`Self::closest`].
    pub fn scattered(&self, rule: &Rule, order: &[NodeIndex], needed: u32) -> Scattered {
        let (network, suitable) = (self.network(), self.spots(order));
        let spots = &suitable
            .iter()
            .filter(|spot| network.connected.contains(spot.node))
            .copied()
            .collect::<Vec<_>>();
        let together = match *rule {
            Rule::Tree { leaves } => self.most_in_tree(spots, leaves),
            Rule::Block { nodes, segments: None } => {
                let level = network.level_for(nodes);
                network.most_together(spots, level, level.saturating_sub(1), network.most_parts(nodes))
            }
            Rule::Block { nodes, segments: Some(segments) } => {
                self.segmented(spots, nodes, segments).map(|chosen| chosen.len() as u32).max().unwrap_or(0)
            }
        };
        Scattered { rule: rule.confinement(network), needed, suitable: suitable.len() as u32, together }
    }
}
