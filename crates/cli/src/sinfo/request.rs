//! What sinfo's options ask for.

use std::collections::HashSet;

use anyhow::Result;
use sluice_model::hostlist;
use sluice_model::node::{NodeBaseState, NodeFlag};
use sluice_model::view::{NodeView, PartitionView};

use super::fields::{FIELDS, Get};
use super::options::SYNTAX;
use super::state::StateFilter;
use crate::format::listing::{Listing, typed_format};
use crate::format::{Layout, SortKey, census};
use crate::input;
use crate::options::Options;

pub struct Request {
    partitions: Option<Vec<String>>,
    all_partitions: bool,
    nodes: Option<HashSet<String>>,
    states: Option<StateFilter>,
    only_dead: bool,
    only_responding: bool,
    only_unavailable: bool,
    with_future: bool,
    pub layout: Layout<Get>,
    /// Whether the columns of partitions and nodes grow to fit their values.
    pub fits_names: bool,
    pub sort: Vec<SortKey<Get>>,
    pub listing: Listing,
    pub each_node: bool,
    pub exact: bool,
}

impl Request {
    pub fn read(options: &Options) -> Result<Self> {
        let chosen = typed_format(options)?.or(options.last("format"));
        let each_node = options.has("Node");
        let sort = match options.read("sort", |keys| FIELDS.sort_keys(keys))? {
            Some(keys) => keys,
            None => FIELDS.sort_keys(if each_node { "N" } else { "#P,-t" })?,
        };
        Ok(Self {
            partitions: options.value("partition").map(input::names),
            all_partitions: options.last_of(&["all", "hide"]).is_some_and(|given| given.spec.long == "all"),
            nodes: options.read("nodes", hostlist::expand)?.map(HashSet::from_iter),
            states: options.parse("states")?,
            only_dead: options.has("dead"),
            only_responding: options.has("responding"),
            only_unavailable: options.has("list-reasons"),
            with_future: options.has("future"),
            layout: match chosen {
                Some(given) => FIELDS.layout(SYNTAX.name, given)?,
                None => FIELDS.by_letters(preset(options))?,
            },
            fits_names: chosen.is_none(),
            sort,
            listing: Listing::read(options)?,
            each_node,
            exact: options.has("exact"),
        })
    }

    /// A partition that is named is shown even if it is hidden.
    pub fn wants_partition(&self, view: &PartitionView) -> bool {
        match &self.partitions {
            Some(names) => names.contains(&view.partition.name),
            None => view.visible || self.all_partitions,
        }
    }

    pub fn wants_node(&self, node: &NodeView) -> bool {
        let is_dead = census::has(node, NodeFlag::NotResponding);
        self.nodes.as_ref().is_none_or(|names| names.contains(&node.spec.name))
            && self.states.as_ref().is_none_or(|states| states.passes(node))
            && (self.with_future || node.state != NodeBaseState::Future)
            && (!self.only_dead || is_dead)
            && (!self.only_responding || !is_dead)
            && (!self.only_unavailable || census::is_withdrawn(node) || census::has(node, NodeFlag::Fail))
    }
}

fn preset(options: &Options) -> &'static str {
    let kind = ["summarize", "Node", "list-reasons"].into_iter().find(|long| options.has(long));
    match (kind, options.has("long")) {
        (Some("summarize"), _) => "%9P %.5a %.10l %.16F %N",
        (Some("Node"), false) => "%9N %.6D %.9P %6t",
        (Some("Node"), true) => "%9N %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (Some(_), false) => "%20E %9u %19H %N",
        (Some(_), true) => "%20E %12U %19H %6t %N",
        (None, false) => "%9P %.5a %.10l %.6D %.6t %N",
        (None, true) => "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
    }
}
