//! What slurm.conf and gres.conf say together of generic resources: their names, and the rules for each.

use std::collections::{BTreeMap, HashSet};

use sluice_model::gres::{GPU, GresPolicy, GresRule, MAX_DEVICES_PER_GRES, MPS, is_shared};
use sluice_model::node::NodeSpec;

use crate::fields::Fields;
use crate::gres::Located;
use crate::problems::Place;
use crate::{GresLine, values};

/// Also puts each node's resources in the order of `GresTypes`, as Slurm shows them, and adds its rules.
pub(crate) fn settle(global: &Fields, nodes: &mut [NodeSpec], lines: &[Located], file: &Place) -> GresPolicy {
    let names = names(global, nodes, file);
    let described: Vec<_> = names.iter().map(|name| Described::of(name, lines, global)).collect();
    for node in nodes {
        node.gres.sort_by_key(|gres| names.iter().position(|name| *name == gres.name));
        node.gres_rules = described.iter().filter_map(|described| described.rule_on(node)).collect();
    }
    const SELECT: &str = "SelectTypeParameters";
    let select = global.words(SELECT);
    let policy = GresPolicy {
        names,
        enforce_binding: select.has("ENFORCE_BINDING_GRES"),
        one_task_per_sharing: select.has("ONE_TASK_PER_SHARING_GRES"),
        multiple_sharing: select.has("MULTIPLE_SHARING_GRES_PJ"),
        least_loaded_sharing: select.has("LL_SHARED_GRES"),
    };
    if policy.one_task_per_sharing && !policy.multiple_sharing {
        global.warn(SELECT, "ONE_TASK_PER_SHARING_GRES has no effect without MULTIPLE_SHARING_GRES_PJ");
    }
    policy
}

/// `GresTypes`, and after those any other that a node has.
fn names(global: &Fields, nodes: &[NodeSpec], file: &Place) -> Vec<String> {
    let declared: Vec<_> =
        global.value("GresTypes", |text| values::items(text).map(values::gres_name).collect());
    let mut seen = HashSet::new();
    let mut names: Vec<_> = declared.iter().filter(|name| seen.insert(*name)).cloned().collect();
    for name in
        nodes.iter().flat_map(|node| &node.gres).map(|gres| &gres.name).filter(|name| seen.insert(*name))
    {
        let place = global.entry("GresTypes").map_or(file, |entry| &entry.place);
        let what = if name == GPU { "GPUs" } else { name };
        global.report.warn(place, format!("nodes have {what}, so GresTypes={name} is assumed"));
        names.push(name.clone());
    }
    names
}

/// What gres.conf says of one name. As in Slurm, a flag on any line holds on every node.
struct Described<'a> {
    name: &'a str,
    explicit: bool,
    one_sharing: bool,
    /// Whether it has files on every node (under `None`), or on the one named.
    with_files: HashSet<Option<&'a str>>,
}

impl<'a> Described<'a> {
    fn of(name: &'a str, lines: &'a [Located], global: &Fields) -> Self {
        let own = || lines.iter().filter(|located| located.line.name() == Some(name));
        let sharing: BTreeMap<_, _> =
            own().filter_map(|Located { line, place }| Some((line.one_sharing?, place))).collect();
        if let (true, Some(place)) = (sharing.contains_key(&true), sharing.get(&false)) {
            global
                .report
                .error(place, format!("{name} has all_sharing here, and one_sharing on another line"));
        }
        let has_files = |line: &&GresLine| line.other.as_ref().is_some_and(|other| !other.devices.is_empty());
        let nodes_of = |line: &'a GresLine| match &line.nodes {
            Some(nodes) => nodes.iter().map(|node| Some(node.as_str())).collect(),
            None => vec![None],
        };
        Self {
            name,
            explicit: own().any(|located| located.line.explicit),
            one_sharing: is_shared(name) && sharing.keys().next().copied().unwrap_or(name == MPS),
            with_files: own().map(|located| &located.line).filter(has_files).flat_map(nodes_of).collect(),
        }
    }

    fn rule_on(&self, node: &NodeSpec) -> Option<GresRule> {
        let own = node.gres.iter().filter(|gres| gres.name == self.name);
        let count = own.map(|gres| gres.count).reduce(u64::saturating_add)?;
        let has_files =
            self.with_files.contains(&None) || self.with_files.contains(&Some(node.name.as_str()));
        let plain = GresRule { name: self.name.into(), ..GresRule::default() };
        let rule = GresRule {
            no_consume: node.gres_rule(self.name).is_some_and(|rule| rule.no_consume),
            explicit: self.explicit,
            // A node cannot have more, and is drained for lacking them.
            has_devices: has_files && !is_shared(self.name) && count <= MAX_DEVICES_PER_GRES as u64,
            one_sharing: self.one_sharing,
            ..plain.clone()
        };
        (rule != plain).then_some(rule)
    }
}
