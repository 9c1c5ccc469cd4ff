//! Holds gres.conf against the nodes' `Gres=`.
//!
//! gres.conf may differ from host to host, so a mismatch is a warning: the node agent has the last word.

use std::collections::{BTreeMap, HashMap, HashSet};

use sluice_model::gres::{GPU, Gres, MAX_GPUS_PER_NODE};
use sluice_model::hostlist;
use sluice_model::node::NodeSpec;

use crate::gres::Located;
use crate::nodes::{self, Defined};
use crate::problems::{Place, Report, Severity, excerpt};
use crate::{AutoDetect, GpuLine};

/// The lines that apply to one node, or to every node.
#[derive(Default)]
struct Applying<'a> {
    autodetect: Option<AutoDetect>,
    gpus: Vec<(&'a GpuLine, &'a Place)>,
}

impl<'a> Applying<'a> {
    fn add(&mut self, located: &'a Located) {
        self.autodetect = located.line.autodetect.or(self.autodetect);
        // One line too many is enough to find the node over its limit.
        if self.gpus.len() <= MAX_GPUS_PER_NODE {
            self.gpus.extend(located.line.gpus.as_ref().map(|gpus| (gpus, &located.place)));
        }
    }
}

type Finding = (Severity, Place, String);

/// Reports mismatches, and gives untyped GPUs the types that gres.conf has for them.
pub(crate) fn match_nodes(nodes: &mut [Defined], lines: &[Located], report: &Report) {
    let known: HashSet<_> = nodes.iter().map(|node| node.spec.name.as_str()).collect();
    let (mut everywhere, mut by_node) = (Applying::default(), HashMap::<&str, Applying>::new());
    for located in lines {
        let Some(names) = &located.line.nodes else {
            everywhere.add(located);
            continue;
        };
        let (names, unknown): (Vec<_>, Vec<_>) = names.iter().partition(|name| known.contains(name.as_str()));
        names.into_iter().for_each(|name| by_node.entry(name).or_default().add(located));
        if !unknown.is_empty() {
            report.warn(
                &located.place,
                format!("slurm.conf does not define {}", excerpt(&hostlist::fold_sorted(unknown))),
            );
        }
    }

    let mut findings: BTreeMap<Finding, Vec<String>> = BTreeMap::new();
    for node in nodes {
        let own = by_node.remove(node.spec.name.as_str()).unwrap_or_default();
        if node.spec.gres.iter().all(|gres| gres.name != GPU) && own.gpus.is_empty() {
            continue;
        }
        let gpus = [everywhere.gpus.as_slice(), &own.gpus].concat();
        let is_detected = own.autodetect.or(everywhere.autodetect).is_some_and(|how| how != AutoDetect::Off);
        let finding = check_lines(&node.spec, &gpus).or_else(|| {
            let mismatch = if is_detected { None } else { match_counts(&mut node.spec, &gpus) };
            mismatch.map(|message| (Severity::Warning, node.place.clone(), message))
        });
        if let Some(finding) = finding {
            findings.entry(finding).or_default().push(node.spec.name.clone());
        }
    }
    for ((severity, place, message), names) in findings {
        report.add(severity, &place, &format!("on {}, {message}", excerpt(&hostlist::fold(&names))));
    }
}

fn listed(lines: &[(&GpuLine, &Place)]) -> Vec<Gres> {
    Gres::count_gpus(lines.iter().flat_map(|(line, _)| line.devices.iter().map(|_| line.kind.as_deref())))
}

fn check_lines(node: &NodeSpec, lines: &[(&GpuLine, &Place)]) -> Option<Finding> {
    let (_, last) = lines.last()?;
    if let Err(why) = nodes::gres::check_gpu_limits(&listed(lines)) {
        return Some((Severity::Error, (*last).clone(), format!("gres.conf lists too many: {why}")));
    }
    let mut seen = HashSet::new();
    for (line, place) in lines {
        if let Some(files) = line.devices.iter().find(|files| !files.is_empty() && !seen.insert(*files)) {
            return Some((
                Severity::Error,
                (*place).clone(),
                format!("{} is listed twice", files[0].display()),
            ));
        }
    }
    let cores = node.hardware.cores();
    let (_, place) = lines.iter().find(|(line, _)| line.cores.last() >= Some(cores))?;
    let message = format!("Cores goes beyond core {}: it counts cores, not threads", cores - 1);
    Some((Severity::Warning, (*place).clone(), message))
}

fn match_counts(node: &mut NodeSpec, lines: &[(&GpuLine, &Place)]) -> Option<String> {
    let listed = listed(lines);
    let (configured, others): (Vec<_>, Vec<_>) = node.gres.iter().cloned().partition(|gres| gres.name == GPU);
    let total = |gpus: &[Gres]| gpus.iter().map(|gres| gres.count).sum::<u64>();
    let show = |gpus: &[Gres]| gpus.iter().map(Gres::to_string).collect::<Vec<_>>().join(",");
    let (wanted, has) = (show(&configured), show(&listed));
    let has_type =
        |gres: &Gres| listed.iter().any(|other| other.kind == gres.kind && other.count >= gres.count);
    if configured.is_empty() {
        (!listed.is_empty()).then(|| format!("gres.conf lists {has}, but without Gres= no job can use them"))
    } else if listed.is_empty() {
        Some(format!("Gres={wanted} needs AutoDetect=nvml or File= in gres.conf"))
    } else if total(&listed) < total(&configured)
        || !configured.iter().all(|gres| gres.kind.is_none() || has_type(gres))
    {
        Some(format!("Gres={wanted} is more than gres.conf lists, {has}: such a node is drained"))
    } else if total(&listed) > total(&configured) {
        Some(format!("Gres={wanted} is less than gres.conf lists, {has}"))
    } else {
        if configured.iter().any(|gres| gres.kind.is_none()) {
            node.gres = [listed, others].concat();
        }
        None
    }
}
