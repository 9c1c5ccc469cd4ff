//! topology.conf, read as `TopologyPlugin` says.

mod blocks;
mod switches;

use std::collections::HashSet;
use std::path::Path;

use sluice_model::hostlist;
use sluice_model::node::NodeSpec;
use sluice_model::topology::{Topology, TopologyKind};

use crate::fields::Fields;
use crate::node_names::{NameBudget, in_name_order};
use crate::problems::{Place, Report, excerpt};
use crate::syntax::Line;
use crate::values::{self, Parsed};
use crate::{nodes, text_file};

const PLUGIN: &str = "TopologyPlugin";
/// The most switches or blocks.
const MAX_DOMAINS: usize = 65_536;
const MAX_NAME_BYTES: usize = 64;

struct Inputs<'a> {
    nodes: &'a [NodeSpec],
    budget: &'a NameBudget,
    report: &'a Report,
}

impl Inputs<'_> {
    /// As in Slurm, one file may describe the network of several clusters, so other names are passed over.
    fn nodes_of(&self, fields: &Fields) -> Vec<String> {
        let names = fields.value("Nodes", |text| self.budget.expand(text));
        let (known, unknown): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| nodes::position(self.nodes, name).is_some());
        if !unknown.is_empty() {
            let unknown = excerpt(&hostlist::fold_sorted(unknown));
            fields.warn("Nodes", format!("no NodeName line defines {unknown}: left out"));
        }
        in_name_order(known)
    }
}

/// A name that no other switch or block has.
fn new_name(text: &str, taken: &mut HashSet<String>) -> Parsed<String> {
    match values::name(text)? {
        name if name.len() > MAX_NAME_BYTES => Err(format!("a name has at most {MAX_NAME_BYTES} characters")),
        _ if taken.len() == MAX_DOMAINS => Err(format!("there are more than {MAX_DOMAINS} of them")),
        name if taken.insert(name.clone()) => Ok(name),
        _ => Err("an earlier line has this name".into()),
    }
}

pub(crate) fn warn_of_yaml(path: &Path, report: &Report) {
    if !text_file::is_absent(path) {
        let instead = "TopologyPlugin and topology.conf apply, to every partition";
        report.warn(&Place::file(path), format!("topology.yaml is not supported: {instead}"));
    }
}

pub(crate) fn read(
    mut lines: Vec<Line>,
    global: &Fields,
    nodes: &[NodeSpec],
    budget: &NameBudget,
) -> Topology {
    let report = global.report;
    let kind: TopologyKind = global.value(PLUGIN, values::parsed);
    let optional = global.words("TopologyParam").has("TopoOptional");
    let Some(first) = lines.first().map(|line| line[0].place.clone()) else {
        if kind != TopologyKind::Flat {
            global
                .warn(PLUGIN, format!("{kind} needs a topology.conf: placement treats the network as flat"));
        }
        return Topology { kind, domains: Vec::new(), optional };
    };
    lines.retain(|line| kind == TopologyKind::Flat || suits(line, kind, report));
    let inputs = Inputs { nodes, budget, report };
    let domains = match kind {
        TopologyKind::Tree => switches::read(lines, &inputs),
        TopologyKind::Block => blocks::read(lines, &inputs),
        TopologyKind::Flat => {
            report.warn(
                &first,
                "this file has no effect without TopologyPlugin=topology/tree or topology/block",
            );
            return Topology { optional, ..Topology::default() };
        }
    };
    let placed: HashSet<_> =
        domains.iter().filter(|domain| domain.level == 0).flat_map(|leaf| &leaf.nodes).collect();
    let outside: Vec<_> = nodes.iter().map(|node| &node.name).filter(|name| !placed.contains(name)).collect();
    let may_lie_outside = optional && kind == TopologyKind::Tree;
    if !outside.is_empty() && !may_lie_outside && !report.has_errors() {
        let outside = excerpt(&hostlist::fold(&outside));
        global.warn(PLUGIN, format!("topology.conf leaves out {outside}, so no job can run there"));
    }
    Topology { kind, domains, optional }
}

/// Refuses a line that is meant for the other plugin.
fn suits(line: &Line, kind: TopologyKind, report: &Report) -> bool {
    let has = |key| line.iter().any(|entry| entry.is(key));
    let advice = match kind {
        TopologyKind::Block if has("SwitchName") => {
            "SwitchName= lines need TopologyPlugin=topology/tree; topology/block takes BlockName= lines"
        }
        TopologyKind::Tree if has("BlockName") || has("BlockSizes") => {
            "blocks need TopologyPlugin=topology/block; topology/tree takes SwitchName= lines"
        }
        TopologyKind::Block if !has("BlockName") && !has("BlockSizes") => {
            "expected BlockName= or BlockSizes="
        }
        TopologyKind::Tree if !has("SwitchName") => "expected SwitchName=",
        _ => return true,
    };
    report.error(&line[0].place, advice);
    false
}
