//! The parts of a node that sinfo and scontrol word alike.

use sluice_model::gres::{GPU, Gres};
use sluice_model::index_set::IndexSet;
use sluice_model::node::Gpu;
use sluice_model::view::NodeView;

use super::{Value, joined};

/// `MIXED+DRAIN`
pub fn full_state(node: &NodeView) -> String {
    node.flags.iter().fold(node.state.name().to_owned(), |text, flag| text + "+" + flag.name())
}

/// `a,b`, or `(null)`.
pub fn features(names: &[String]) -> Value<'static> {
    Value::from(joined(names)).or(Value::NULL)
}

/// `gpu:h100:8`, followed by the sockets that the GPUs are near if the node knows them: `(S:0-1)`.
pub fn gres(node: &NodeView) -> Value<'static> {
    let with_sockets = |gres: &Gres| {
        let cores = gpus_of(node, gres).flat_map(|(_, gpu)| gpu.cores.iter());
        let sockets: IndexSet = cores.map(|core| core / node.spec.hardware.cores_per_socket.max(1)).collect();
        if sockets.is_empty() { gres.to_string() } else { format!("{gres}(S:{sockets})") }
    };
    Value::from(joined(node.spec.gres.iter().map(with_sockets))).or(Value::NULL)
}

/// `gpu:h100:3(IDX:0-2)`
pub fn gres_used(node: &NodeView) -> Value<'static> {
    let used = |gres: &Gres| {
        let indexes = gpus_of(node, gres).map(|(index, _)| index);
        let busy: IndexSet = indexes.filter(|index| node.gpus_in_use.contains(*index)).collect();
        let kind = Value::from(&gres.kind);
        format!("{}:{kind}:{}(IDX:{})", gres.name, busy.len(), Value::shown(&busy).or(Value::NOT_APPLICABLE))
    };
    Value::from(joined(node.spec.gres.iter().map(used))).or(Value::NULL)
}

/// The GPUs that a term of the node's `Gres=` counts, with their indexes.
fn gpus_of<'a>(node: &'a NodeView, gres: &'a Gres) -> impl Iterator<Item = (u32, &'a Gpu)> {
    (0..)
        .zip(&node.gpus)
        .filter(|(_, gpu)| gres.name == GPU && (gres.kind.is_none() || gpu.kind == gres.kind))
}
