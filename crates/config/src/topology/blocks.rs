//! `BlockName=` and `BlockSizes=` lines.

use std::collections::{HashMap, HashSet};

use sluice_model::hostlist;
use sluice_model::topology::Domain;

use super::{Inputs, new_name};
use crate::fields::Fields;
use crate::keys;
use crate::node_names::in_name_order;
use crate::syntax::Line;
use crate::values::{self, Parsed};

pub(super) fn read(lines: Vec<Line>, inputs: &Inputs<'_>) -> Vec<Domain> {
    let (sizes, lines): (Vec<_>, Vec<Vec<_>>) = lines
        .into_iter()
        .map(|line| line.into_iter().partition::<Vec<_>, _>(|entry| entry.is("BlockSizes")))
        .unzip();
    let sizing = Fields::new(&keys::BLOCK, sizes.into_iter().flatten(), inputs.report);
    let sizes = sizing.given("BlockSizes", block_sizes);
    let (mut blocks, mut taken, mut block_of) = (Vec::new(), HashSet::new(), HashMap::new());
    for line in lines.into_iter().filter(|line| !line.is_empty()) {
        let place = line[0].place.clone();
        let fields = Fields::new(&keys::BLOCK, line, inputs.report);
        if !fields.has("BlockName") {
            inputs.report.error(&place, "expected BlockName=");
        }
        let Some(name) = fields.given("BlockName", |text| new_name(text, &mut taken)) else { continue };
        let nodes = inputs.nodes_of(&fields);
        let shared =
            nodes.iter().filter_map(|node| Some((node, block_of.insert(node.clone(), name.clone())?)));
        if let Some((node, other)) = shared.min() {
            fields.error("Nodes", format!("{node} is in block {other} already"));
        }
        if let Some(&[size, ..]) = sizes.as_deref()
            && nodes.len() < size as usize
        {
            let has = nodes.len();
            fields.warn(
                "Nodes",
                format!("block {name} has {has} of the {size} nodes that BlockSizes plans for"),
            );
        }
        blocks.push(Domain { name, nodes, ..Domain::default() });
    }
    let sizes = sizes.unwrap_or_else(|| default_sizes(&blocks));
    blocks.iter_mut().for_each(|block| block.size = sizes[0]);
    if let Err(why) = inputs.budget.spend(block_of.len() * (sizes.len() - 1)) {
        sizing.error("BlockSizes", why);
        return blocks;
    }
    let aggregates = aggregate(&blocks, &sizes);
    blocks.extend(aggregates);
    blocks
}

fn block_sizes(text: &str) -> Parsed<Vec<u32>> {
    let sizes = values::items(text).map(values::positive).collect::<Parsed<Vec<_>>>()?;
    let doubles = |pair: &[u32]| {
        pair[1] > pair[0] && pair[1].is_multiple_of(pair[0]) && (pair[1] / pair[0]).is_power_of_two()
    };
    match !sizes.is_empty() && sizes.windows(2).all(doubles) {
        true => Ok(sizes),
        false => Err("expected sizes that are each 2, 4, 8... times the one before, like 18,36,144".into()),
    }
}

/// The size of the first block, doubled until one aggregate holds every block.
fn default_sizes(blocks: &[Domain]) -> Vec<u32> {
    let base = blocks.iter().map(|block| block.nodes.len() as u32).find(|size| *size > 0).unwrap_or(1);
    (0..=blocks.len().next_power_of_two().ilog2()).map_while(|level| base.checked_mul(1 << level)).collect()
}

/// Runs of neighbouring blocks, by their first block and then by size.
fn aggregate(blocks: &[Domain], sizes: &[u32]) -> Vec<Domain> {
    let mut aggregates = Vec::new();
    for first in 0..blocks.len() {
        for (level, &size) in (1..).zip(&sizes[1..]) {
            let width = (size / sizes[0]) as usize;
            if first.is_multiple_of(width) {
                let members = || blocks[first..].iter().take(width);
                let name = hostlist::fold(&members().map(|block| &block.name).collect::<Vec<_>>());
                let nodes = in_name_order(members().flat_map(|block| block.nodes.clone()).collect());
                aggregates.push(Domain { name, level, nodes, size, ..Domain::default() });
            }
        }
    }
    aggregates
}
