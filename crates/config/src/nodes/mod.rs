//! `NodeName=`, `NodeSet=` and `DownNodes=` lines.

pub(crate) mod gres;
mod hardware;

use std::collections::{HashMap, HashSet};

use sluice_model::binding::CpuBindKind;
use sluice_model::hostlist::sort_key;
use sluice_model::node::{InitialState, NodeSpec};

use crate::fields::Fields;
use crate::node_names::{NameBudget, NodeNames, in_name_order};
use crate::problems::{Place, Report, excerpt};
use crate::syntax::Line;
use crate::values::{self, Parsed};
use crate::{NodeSet, keys};

const MAX_NODES: usize = 1 << 16;
const MAX_FEATURES: usize = 64;
/// For the texts that every node of a line gets a copy of.
const MAX_TEXT_BYTES: usize = 1024;

pub(crate) struct Defined {
    pub spec: NodeSpec,
    pub cpu_bind: Option<CpuBindKind>,
    pub place: Place,
}

/// Finds a node among nodes in name order.
pub(crate) fn position(nodes: &[NodeSpec], name: &str) -> Option<usize> {
    let wanted = sort_key(name);
    nodes.binary_search_by(|node| sort_key(&node.name).cmp(&wanted)).ok()
}

/// Every node, in name order.
pub(crate) fn read(
    lines: Vec<Line>,
    default_port: u16,
    budget: &NameBudget,
    report: &Report,
) -> Vec<Defined> {
    let mut defaults = Fields::new(&keys::NODE, [], report);
    let mut nodes = Vec::new();
    for line in lines {
        let place = line[0].place.clone();
        let mut fields = Fields::new(&keys::NODE, line, report);
        fields.inherit(&defaults);
        if fields.text("NodeName").is_some_and(|name| name.eq_ignore_ascii_case("default")) {
            defaults = fields;
            continue;
        }
        let specs = read_line(&fields, default_port, MAX_NODES - nodes.len(), budget);
        let cpu_bind = fields.given("CpuBind", crate::binding::unit).flatten();
        nodes.extend(specs.into_iter().map(|spec| Defined { spec, cpu_bind, place: place.clone() }));
    }
    nodes.sort_by(|a, b| sort_key(&a.spec.name).cmp(&sort_key(&b.spec.name)));
    let mut reported = HashSet::new();
    nodes.dedup_by(|again, first| {
        let is_repeat = again.spec.name == first.spec.name;
        if is_repeat && reported.insert(again.place.to_string()) {
            report.error(
                &again.place,
                format!("node {} is already defined at {}", first.spec.name, first.place),
            );
        }
        is_repeat
    });
    nodes
}

fn read_line(fields: &Fields, default_port: u16, room: usize, budget: &NameBudget) -> Vec<NodeSpec> {
    let names = fields.value("NodeName", |text| node_names(text, room, budget));
    let hosts = |text: &str| budget.expand(text)?.iter().map(|host| values::host_address(host)).collect();
    let hostnames = one_each(fields, "NodeHostname", names.len(), hosts);
    let addresses = one_each(fields, "NodeAddr", names.len(), hosts);
    let ports = one_each(fields, "Port", names.len(), |text| {
        let list = format!("[{}]", text.trim_start_matches('[').trim_end_matches(']'));
        budget.expand(&list)?.iter().map(|port| values::port(port)).collect()
    });
    let (hardware, reserved_cores, reserved_memory_mb) = hardware::read(fields);
    let (gres, gres_rules) = fields.value("Gres", |text| gres::read(bounded(text)?, fields));
    let shared = NodeSpec {
        hardware,
        reserved_cores,
        reserved_memory_mb,
        gres,
        gres_rules,
        features: fields.value("Features", features),
        weight: fields.value("Weight", values::or_unlimited(values::number)).unwrap_or(u32::MAX),
        state: fields.value("State", values::parsed),
        reason: fields.value("Reason", reason),
        ..NodeSpec::default()
    };
    let node = |(index, name): (usize, String)| {
        let hostname = nth(&hostnames, index).unwrap_or(&name).clone();
        let address = nth(&addresses, index).unwrap_or(&hostname).clone();
        let port = (*nth(&ports, index).unwrap_or(&default_port)).into();
        NodeSpec { name, hostname, address, port, ..shared.clone() }
    };
    names.into_iter().enumerate().map(node).collect()
}

fn node_names(text: &str, room: usize, budget: &NameBudget) -> Parsed<Vec<String>> {
    let names = budget.expand(text)?;
    if names.is_empty() {
        return Err("expected names like dgx[01-04]".into());
    }
    if names.len() > room {
        return Err(format!("a cluster has at most {MAX_NODES} nodes"));
    }
    names.iter().map(|name| record_name(name)).collect()
}

fn record_name(text: &str) -> Parsed<String> {
    if values::is_any_of(text, &["all", "default"]) {
        Err(format!("the name {text} is reserved"))
    } else if !text.is_ascii() {
        Err("expected a name in ASCII".into())
    } else {
        values::name(text)
    }
}

/// A list with a value for each of a line's nodes, or one for them all.
fn one_each<T>(fields: &Fields, key: &str, nodes: usize, parse: impl Fn(&str) -> Parsed<Vec<T>>) -> Vec<T> {
    fields.value(key, |text| match parse(text)? {
        list if list.len() <= 1 || list.len() == nodes || nodes == 0 => Ok(list),
        list => Err(format!("it has {} values for {nodes} nodes", list.len())),
    })
}

fn nth<T>(list: &[T], index: usize) -> Option<&T> {
    list.get(index).or(list.first())
}

fn bounded(text: &str) -> Parsed<&str> {
    if text.len() > MAX_TEXT_BYTES {
        Err(format!("it is longer than {MAX_TEXT_BYTES} bytes"))
    } else {
        Ok(text)
    }
}

fn reason(text: &str) -> Parsed<Option<String>> {
    Ok(Some(bounded(text)?.to_string()).filter(|text| !text.is_empty()))
}

pub(crate) fn features(text: &str) -> Parsed<Vec<String>> {
    let mut features = Vec::new();
    for feature in values::items(bounded(text)?) {
        if feature.contains(|c: char| c.is_whitespace() || "&|*[]()\"'".contains(c)) {
            return Err(format!(
                "no --constraint could name \"{}\"; separate features with commas",
                excerpt(feature)
            ));
        }
        add_feature(&mut features, feature);
    }
    if features.len() > MAX_FEATURES {
        Err(format!("there are more than {MAX_FEATURES} features"))
    } else {
        Ok(features)
    }
}

fn add_feature(features: &mut Vec<String>, feature: &str) {
    if !features.iter().any(|known| known == feature) {
        features.push(feature.into());
    }
}

pub(crate) fn read_sets(
    lines: Vec<Line>,
    nodes: &[NodeSpec],
    budget: &NameBudget,
    report: &Report,
) -> Vec<NodeSet> {
    let mut by_feature: HashMap<&str, Vec<&String>> = HashMap::new();
    for node in nodes.iter().filter(|_| !lines.is_empty()) {
        node.features.iter().for_each(|feature| by_feature.entry(feature).or_default().push(&node.name));
    }
    let with_features = |text: &str| {
        let features = features(text)?;
        let members = features.iter().filter_map(|feature| by_feature.get(feature.as_str()));
        budget.spend(members.clone().map(Vec::len).sum())?;
        Ok(members.flatten().map(|name| name.to_string()).collect::<Vec<_>>())
    };
    let names = NodeNames::new(nodes, &[], budget);
    let (mut sets, mut taken) = (Vec::new(), HashSet::new());
    for line in lines {
        let fields = Fields::new(&keys::NODE_SET, line, report);
        let name = fields.given("NodeSet", |text| match record_name(text)? {
            name if position(nodes, &name).is_none() && taken.insert(name.clone()) => Ok(name),
            _ => Err("a node or another set has this name".into()),
        });
        let members =
            [fields.value("Nodes", |text| names.resolve(text)), fields.value("Feature", with_features)];
        sets.extend(name.map(|name| NodeSet { name, nodes: in_name_order(members.concat()) }));
    }
    sets
}

/// A `DownNodes=` line.
pub(crate) struct Down {
    nodes: Vec<String>,
    state: InitialState,
    reason: Option<String>,
}

pub(crate) fn read_down(lines: Vec<Line>, names: &NodeNames, report: &Report) -> Vec<Down> {
    let down = |line| {
        let fields = Fields::new(&keys::DOWN_NODES, line, report);
        Down {
            nodes: fields.value("DownNodes", |text| names.resolve(text)),
            state: fields.value("State", values::parsed),
            reason: fields.value("Reason", reason),
        }
    };
    lines.into_iter().map(down).collect()
}

/// A partition's `Feature=`.
pub(crate) struct AddedFeatures {
    pub nodes: Vec<String>,
    pub features: Vec<String>,
}

/// Applies what lines other than a node's own say about it.
pub(crate) fn amend(nodes: &mut [NodeSpec], added: &[AddedFeatures], down: &[Down]) {
    let mut edit = |names: &[String], change: &dyn Fn(&mut NodeSpec)| {
        for name in names {
            if let Some(at) = position(nodes, name) {
                change(&mut nodes[at]);
            }
        }
    };
    for added in added {
        edit(&added.nodes, &|node| {
            added.features.iter().for_each(|feature| add_feature(&mut node.features, feature))
        });
    }
    for down in down {
        edit(&down.nodes, &|node| {
            node.state = down.state;
            node.reason = down.reason.clone().or(node.reason.take());
        });
    }
}
