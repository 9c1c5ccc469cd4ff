//! `scontrol show topology`.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use sluice_model::hostlist;
use sluice_model::topology::{Domain, Topology, TopologyKind};

use super::Control;
use crate::session;

/// `words` are `default`, `switch=NAME` (or `block=` or `unit=`) and `node=LIST`.
pub fn show(control: &mut Control, words: &[&str]) -> Result<()> {
    ensure!(!control.json, "--json is not supported for the topology");
    let (mut name, mut nodes) = (None, None);
    for word in words {
        match word.split_once('=').map(|(key, value)| (key.to_ascii_lowercase(), value)) {
            Some((key, value)) if ["switch", "block", "unit"].contains(&&*key) => name = Some(value),
            Some((key, value)) if ["node", "nodes"].contains(&&*key) => nodes = Some(value),
            None if *word == "default" => {}
            _ => bail!("no topology is named {word}; select with switch=NAME, block=NAME or node=LIST"),
        }
    }
    let (topology, wanted) = (control.cluster.topology()?, hostlist::expand(nodes.unwrap_or_default())?);
    let mut lines = lines(&topology);
    lines.retain(|(domain, _)| {
        name.is_none_or(|name| name == domain.name) && wanted.iter().all(|node| domain.contains(node))
    });
    if lines.is_empty() && name.or(nodes).is_some() {
        let what = if topology.kind == TopologyKind::Block { "block" } else { "switch" };
        let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
        let with = nodes.map(|nodes| format!(" with nodes {nodes}")).unwrap_or_default();
        bail!("Topology information contains no {what}{named}{with}");
    }
    session::print(lines.into_iter().map(|(_, line)| line + "\n").collect::<String>())
}

fn lines(topology: &Topology) -> Vec<(&Domain, String)> {
    let part = |key, value: &str| if value.is_empty() { String::new() } else { format!(" {key}={value}") };
    // An aggregate of one block has that block's name, and is not shown.
    let bases: HashSet<_> = topology.domains.iter().filter(|it| it.level == 0).map(|it| &it.name).collect();
    let shown = topology.domains.iter().filter(|it| it.level == 0 || !bases.contains(&it.name));
    let line = |(index, domain): (usize, &Domain)| {
        let Domain { name, level, link_speed, size, .. } = domain;
        let (nodes, switches) =
            (part("Nodes", &hostlist::fold(&domain.nodes)), part("Switches", &domain.switches));
        match (topology.kind, level) {
            (TopologyKind::Block, 0) => {
                format!("BlockName={name} BlockIndex={index}{nodes} BlockSize={size}")
            }
            (TopologyKind::Block, _) => {
                format!("AggregatedBlock={name} BlockIndex={index}{nodes} BlockSize={size}")
            }
            _ => format!("SwitchName={name} Level={level} LinkSpeed={link_speed}{nodes}{switches}"),
        }
    };
    let mut lines: Vec<_> = shown.clone().zip(shown.enumerate().map(line)).collect();
    lines.sort_by_key(|(domain, _)| domain.size);
    lines
}
