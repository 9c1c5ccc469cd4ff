//! How tasks are bound to CPUs when srun does not say: `TaskPluginParam` and the nodes' `CpuBind`.

use std::collections::BTreeMap;

use sluice_model::binding::CpuBindKind;

use crate::fields::Fields;
use crate::nodes::Defined;
use crate::values::Parsed;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DefaultBinding {
    /// These two replace automatic binding, and a node's own comes first.
    pub nodes: BTreeMap<String, CpuBindKind>,
    pub site: Option<CpuBindKind>,
    /// `Autobind`: for a step in which automatic binding finds no match.
    pub fallback: Option<CpuBindKind>,
    pub verbose: bool,
}

impl DefaultBinding {
    pub(crate) fn read(global: &Fields, nodes: &[Defined]) -> Self {
        let words = global.words("TaskPluginParam");
        let named: Vec<_> =
            ["None", "Threads", "Cores", "Sockets"].into_iter().filter(|word| words.has(word)).collect();
        if named.len() > 1 {
            global.error("TaskPluginParam", format!("TaskPluginParam has both {}", named.join(" and ")));
        }
        Self {
            nodes: nodes.iter().filter_map(|node| Some((node.spec.name.clone(), node.cpu_bind?))).collect(),
            site: named.first().and_then(|word| word.parse().ok()),
            fallback: words.given("Autobind", unit).flatten(),
            verbose: words.has("Verbose"),
        }
    }

    pub fn on(&self, node: &str) -> Option<CpuBindKind> {
        self.nodes.get(node).copied().or(self.site)
    }
}

pub(crate) fn unit(text: &str) -> Parsed<Option<CpuBindKind>> {
    Ok(Some(match text.to_ascii_lowercase().trim_end_matches('s') {
        "" | "off" => return Ok(None),
        "none" => CpuBindKind::None,
        "thread" => CpuBindKind::Threads,
        "core" => CpuBindKind::Cores,
        "socket" => CpuBindKind::Sockets,
        "ldom" => CpuBindKind::Domains,
        _ => return Err("expected none, thread, core, socket or ldom".into()),
    }))
}
