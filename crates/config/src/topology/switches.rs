//! `SwitchName=` lines.

use std::collections::{HashMap, HashSet};

use sluice_model::topology::Domain;

use super::{Inputs, new_name};
use crate::fields::Fields;
use crate::keys;
use crate::node_names::in_name_order;
use crate::problems::excerpt;
use crate::syntax::Line;
use crate::values::number;

const MAX_LEVELS: u32 = 16;

pub(super) fn read(lines: Vec<Line>, inputs: &Inputs<'_>) -> Vec<Domain> {
    let (mut switches, mut written, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for line in lines {
        let fields = Fields::new(&keys::SWITCH, line, inputs.report);
        let Some(name) = fields.given("SwitchName", |text| new_name(text, &mut taken)) else { continue };
        let [nodes, children] = ["Nodes", "Switches"].map(|key| fields.text(key).unwrap_or_default());
        match (nodes, children) {
            ("", "") => fields.warn("SwitchName", format!("switch {name} has neither Nodes nor Switches")),
            ("", _) | (_, "") => {}
            _ => fields.error("Switches", format!("switch {name} may have Nodes or Switches, not both")),
        }
        let (nodes, link_speed) = (inputs.nodes_of(&fields), fields.value("LinkSpeed", number));
        switches.push(Domain { name, nodes, switches: children.into(), link_speed, ..Domain::default() });
        written.push(fields);
    }
    let positions: HashMap<_, _> = switches.iter().map(|switch| switch.name.clone()).zip(0..).collect();
    let children_of = |text: &str| {
        let unknown = |name| format!("no SwitchName line defines {}", excerpt(name));
        let names = inputs.budget.expand(text)?;
        names.iter().map(|name| positions.get(name).copied().ok_or_else(|| unknown(name))).collect()
    };
    let children: Vec<Vec<usize>> =
        written.iter().map(|fields| fields.value("Switches", children_of)).collect();
    if let Some((at, why)) = stack(&mut switches, &children, inputs) {
        written[at].error("Switches", format!("switch {}: {why}", switches[at].name));
    }
    switches
}

/// Gives each switch its level and the nodes beneath it, or returns one that can have none, and why.
fn stack(switches: &mut [Domain], children: &[Vec<usize>], inputs: &Inputs<'_>) -> Option<(usize, String)> {
    let mut is_settled: Vec<_> = children.iter().map(Vec::is_empty).collect();
    for level in 1..MAX_LEVELS {
        let is_ready = |at: &usize| !is_settled[*at] && children[*at].iter().all(|child| is_settled[*child]);
        for at in (0..switches.len()).filter(is_ready).collect::<Vec<_>>() {
            let beneath = || children[at].iter().map(|child| &switches[*child].nodes);
            if let Err(why) = inputs.budget.spend(beneath().map(Vec::len).sum()) {
                return Some((at, why));
            }
            let nodes = in_name_order(beneath().flatten().cloned().collect());
            (switches[at].level, switches[at].nodes, is_settled[at]) = (level, nodes, true);
        }
    }
    let why = format!("its Switches lead round in a loop, or through more than {MAX_LEVELS} levels");
    is_settled.iter().position(|is_settled| !is_settled).map(|at| (at, why))
}
