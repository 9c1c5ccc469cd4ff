//! Lists of nodes, as partitions and other lines name them.

use std::cell::Cell;
use std::collections::HashMap;

use sluice_model::hostlist;
use sluice_model::node::NodeSpec;

use crate::problems::excerpt;
use crate::values::Parsed;
use crate::{NodeSet, nodes};

/// The most names that all of a configuration's lists may stand for together.
const MAX_NAMES: usize = 1 << 22;

/// Keeps many short lists with long ranges from filling memory.
#[derive(Default)]
pub(crate) struct NameBudget {
    spent: Cell<usize>,
}

impl NameBudget {
    pub fn spend(&self, names: usize) -> Parsed<()> {
        self.spent.set(self.spent.get().saturating_add(names));
        if self.spent.get() > MAX_NAMES {
            return Err(format!("the configuration's lists stand for more than {MAX_NAMES} names together"));
        }
        Ok(())
    }

    pub fn expand(&self, text: &str) -> Parsed<Vec<String>> {
        self.spend(0)?;
        let names = hostlist::expand(text).map_err(|error| error.why)?;
        self.spend(names.len())?;
        Ok(names)
    }
}

pub(crate) struct NodeNames<'a> {
    nodes: &'a [NodeSpec],
    sets: HashMap<&'a str, &'a [String]>,
    pub budget: &'a NameBudget,
}

impl<'a> NodeNames<'a> {
    pub fn new(nodes: &'a [NodeSpec], sets: &'a [NodeSet], budget: &'a NameBudget) -> Self {
        Self {
            nodes,
            sets: sets.iter().map(|set| (set.name.as_str(), set.nodes.as_slice())).collect(),
            budget,
        }
    }

    /// The nodes of a list of host ranges, node sets and `ALL`, in name order.
    pub fn resolve(&self, text: &str) -> Parsed<Vec<String>> {
        let (mut found, mut unknown) = (Vec::new(), Vec::new());
        for name in self.budget.expand(text)? {
            if nodes::position(self.nodes, &name).is_some() {
                found.push(name);
            } else if let Some(set) = self.sets.get(name.as_str()) {
                self.budget.spend(set.len())?;
                found.extend_from_slice(set);
            } else if name.eq_ignore_ascii_case("all") {
                self.budget.spend(self.nodes.len())?;
                found.extend(self.nodes.iter().map(|node| node.name.clone()));
            } else {
                unknown.push(name);
            }
        }
        if !unknown.is_empty() {
            return Err(format!(
                "no NodeName or NodeSet line defines {}",
                excerpt(&hostlist::fold_sorted(unknown))
            ));
        }
        Ok(in_name_order(found))
    }
}

/// Sorts names and drops duplicates.
pub(crate) fn in_name_order(mut names: Vec<String>) -> Vec<String> {
    names.sort_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b)));
    names.dedup();
    names
}
