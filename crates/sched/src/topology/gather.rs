//! Groups nodes by switch or block, and finds the fewest groups that have enough.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use sluice_model::topology::TopologyKind;

use super::{DomainIndex, Network};
use crate::demand::Room;
use crate::node::NodeIndex;

/// A node that could take part of the job.
#[derive(Debug, Clone, Copy)]
pub struct Spot {
    pub node: NodeIndex,
    pub room: Room,
    pub weight: u64,
    pub is_required: bool,
}

/// What some nodes have for a job, or what it needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Supply {
    pub nodes: u32,
    pub required: u32,
    pub room: Room,
}

impl Supply {
    pub fn of(spots: &[Spot]) -> Self {
        let mut sum = Self { nodes: spots.len() as u32, ..Self::default() };
        for spot in spots {
            sum.required += u32::from(spot.is_required);
            sum.room.tasks = sum.room.tasks.saturating_add(spot.room.tasks);
            sum.room.gpus.iter_mut().zip(spot.room.gpus).for_each(|(sum, gpus)| *sum += gpus);
        }
        sum
    }

    pub fn covers(&self, need: &Self) -> bool {
        need.less(self) == Self::default()
    }

    fn less(&self, other: &Self) -> Self {
        let gpus = std::array::from_fn(|want| self.room.gpus[want].saturating_sub(other.room.gpus[want]));
        Self {
            nodes: self.nodes.saturating_sub(other.nodes),
            required: self.required.saturating_sub(other.required),
            room: Room { tasks: self.room.tasks.saturating_sub(other.room.tasks), gpus },
        }
    }
}

/// The spots beneath one switch or block, best first.
pub struct Group {
    domain: DomainIndex,
    pub spots: Vec<Spot>,
    pub supply: Supply,
}

impl Group {
    pub fn retain(&mut self, keep: impl FnMut(&Spot) -> bool) {
        self.spots.retain(keep);
        self.supply = Supply::of(&self.spots);
    }
}

impl Network {
    pub(super) fn domains_of(&self, node: NodeIndex, level: u32) -> impl Iterator<Item = DomainIndex> {
        self.above[node].iter().filter(move |above| above.0 == level).map(|above| above.1)
    }

    pub(super) fn groups(&self, spots: &[Spot], level: u32) -> Vec<Group> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for spot in spots {
            self.domains_of(spot.node, level)
                .for_each(|domain| groups.entry(domain).or_default().push(*spot));
        }
        groups
            .into_iter()
            .map(|(domain, spots)| Group { domain, supply: Supply::of(&spots), spots })
            .collect()
    }

    /// Of equals, Slurm takes the first switch but the last block.
    fn turn(&self, group: &Group) -> DomainIndex {
        if self.kind == TopologyKind::Block { DomainIndex::MAX - group.domain } else { group.domain }
    }

    /// Least for the group with the lightest node, and then for the one that leaves least over.
    pub(super) fn fit(&self, group: &Group) -> impl Ord + use<> {
        (group.spots.first().map(|spot| spot.weight), group.supply.nodes, self.turn(group))
    }

    /// Enough of `spots` for `need`, or else all, from the fewest domains of `level`; and how many those are.
    pub(super) fn gather(&self, spots: &[Spot], level: u32, mut need: Supply) -> (Vec<Spot>, u32) {
        let mut groups = self.groups(spots, level);
        let (mut gathered, mut used, mut parents) = (Vec::new(), 0, HashSet::new());
        let parents_of = |group: &Group| {
            let first = group.spots.first().map(|spot| spot.node);
            first.into_iter().flat_map(move |node| self.domains_of(node, level + 1))
        };
        while need != Supply::default() {
            // Those that the job names, then the best fit for the rest, or else the largest.
            let rank = |(_, group): &(usize, &Group)| {
                let is_far = !parents_of(group).any(|parent| parents.contains(&parent));
                let rest = group.supply.covers(&need).then(|| (is_far, self.fit(group)));
                let size = Reverse(group.supply.nodes);
                (Reverse(group.supply.required), rest.is_none(), rest, size, is_far, self.turn(group))
            };
            let Some((at, _)) = groups.iter().enumerate().min_by_key(rank) else { break };
            let group = groups.swap_remove(at);
            parents.extend(parents_of(&group));
            if self.overlaps {
                let is_left = |spot: &Spot| self.domains_of(spot.node, level).all(|own| own != group.domain);
                groups.iter_mut().for_each(|other| other.retain(is_left));
                groups.retain(|other| !other.spots.is_empty());
            }
            gathered.extend(
                level
                    .checked_sub(1)
                    .map_or_else(|| group.spots.clone(), |below| self.gather(&group.spots, below, need).0),
            );
            (need, used) = (need.less(&group.supply), used + 1);
        }
        (gathered, used)
    }

    /// The most of `spots` that are in one domain of `level`, and in at most `parts` of `part_level`.
    pub(super) fn most_together(&self, spots: &[Spot], level: u32, part_level: u32, parts: u32) -> u32 {
        let in_group = |group: Group| {
            let mut parts_by_size = self.groups(&group.spots, part_level);
            parts_by_size.sort_by_key(|part| Reverse(part.supply.nodes));
            let largest = parts_by_size.iter().take(parts as usize).flat_map(|part| &part.spots);
            largest.map(|spot| spot.node).collect::<HashSet<_>>().len() as u32
        };
        self.groups(spots, level).into_iter().map(in_group).max().unwrap_or(0)
    }
}
