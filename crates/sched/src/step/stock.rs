//! What a job has on one node that a new step could be given.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{GPU, Gres, is_of_kind, is_shared};
use sluice_model::index_set::IndexSet;

use super::JobNode;
use super::held::{HeldOnNode, Source};

pub(super) struct Stock<'a> {
    pub node: JobNode<'a>,
    /// All that the job has on the node.
    pub whole: &'a NodeShare,
    /// Among the job's nodes.
    pub position: usize,
    pub cores: IndexSet,
    pub memory_mb: u64,
    pub items: Vec<Item>,
}

/// Some of a generic resource.
#[derive(Clone)]
pub(super) struct Item {
    pub source: Source,
    pub kind: Option<String>,
    pub count: u64,
}

impl Item {
    pub fn serves(&self, asked: &Gres) -> bool {
        self.source.name() == asked.name && is_of_kind(&asked.kind, &self.kind)
    }
}

impl<'a> Stock<'a> {
    pub fn new(node: JobNode<'a>, whole: &'a NodeShare, position: usize, held: Option<&HeldOnNode>) -> Self {
        let item = |(source, count): (Source, u64)| {
            let taken = held.and_then(|held| held.gres.get(&source)).map_or(0, |taken| *taken);
            Item { kind: kind_of(&source, node, whole), count: count.saturating_sub(taken), source }
        };
        Self {
            node,
            whole,
            position,
            cores: held.map_or_else(|| whole.cores.clone(), |held| whole.cores.difference(&held.cores)),
            memory_mb: whole.memory_mb.saturating_sub(held.map_or(0, |held| held.memory_mb)),
            items: Source::all_in(whole).map(item).collect(),
        }
    }

    /// The CPUs in each core.
    pub fn threads(&self) -> u32 {
        (self.whole.cpus / self.whole.cores.len().max(1)).max(1)
    }

    /// Whether using this resource takes none of it away.
    pub fn is_endless(&self, asked: &Gres) -> bool {
        self.node.spec.gres_rule(&asked.name).is_some_and(|rule| rule.no_consume)
            && self.items.iter().any(|item| item.serves(asked))
    }

    /// How many there are of the name and type of `asked`.
    pub fn count(&self, asked: &Gres) -> u64 {
        if self.is_endless(asked) {
            return u64::MAX;
        }
        self.items.iter().filter(|item| item.serves(asked)).map(|item| item.count).sum()
    }
}

fn kind_of(source: &Source, node: JobNode<'_>, whole: &NodeShare) -> Option<String> {
    let (name, position) = match source {
        Source::Count { kind, .. } => return kind.clone(),
        Source::Device { name, position } if name == GPU => return whole.gpu_kind(*position).map(Into::into),
        Source::Device { name, position } => (name, *position),
    };
    let counted: Vec<_> = whole.gres.iter().filter(|gres| gres.name == *name).collect();
    match counted[..] {
        [only] => only.kind.clone(),
        _ if is_shared(name) => node.gpus.get(position as usize)?.kind.clone(),
        _ => {
            let configured = node.spec.gres.iter().filter(|gres| gres.name == *name);
            configured.flat_map(|gres| (0..gres.count).map(|_| &gres.kind)).nth(position as usize)?.clone()
        }
    }
}
