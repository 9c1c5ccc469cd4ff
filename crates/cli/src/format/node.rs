//! The parts of a node that sinfo and scontrol word alike.

use sluice_model::gres::{GPU, Gres, format_count};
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

/// `gpu:h100:8,scratch:4G`. GPUs are followed by the sockets that they are near, if known: `(S:0-1)`.
pub fn gres(node: &NodeView) -> Value<'static> {
    let term = |gres: &Gres| {
        let cores = gpus_of(node, gres).flat_map(|(_, gpu)| gpu.cores.iter());
        let sockets: IndexSet = cores.map(|core| core / node.spec.hardware.cores_per_socket.max(1)).collect();
        let sockets = if sockets.is_empty() { String::new() } else { format!("(S:{sockets})") };
        let no_consume = node.spec.gres_rule(&gres.name).is_some_and(|rule| rule.no_consume);
        let mark = if no_consume { ":no_consume" } else { "" };
        format!("{}{mark}:{}{sockets}", gres.label(), format_count(gres.count))
    };
    Value::from(joined(node.spec.gres.iter().map(term))).or(Value::NULL)
}

/// `gpu:h100:1(IDX:1),shard:h100:3(3/4,-/4),scratch:1024`
pub fn gres_used(node: &NodeView) -> Value<'static> {
    let used = |gres: &Gres| {
        let kind = Value::from(&gres.kind);
        if gres.name == GPU {
            let indexes = gpus_of(node, gres).map(|(index, _)| index);
            let busy: IndexSet = indexes.filter(|index| node.gpus_in_use.contains(*index)).collect();
            let shown = Value::shown(&busy).or(Value::NOT_APPLICABLE);
            return format!("{GPU}:{kind}:{}(IDX:{shown})", busy.len());
        }
        let in_use = node.gres_in_use.iter().find(|used| used.name == gres.name && used.kind == gres.kind);
        let count = in_use.map_or(0, |used| used.count);
        if gres.is_counted() {
            return format!("{}:{count}", gres.label());
        }
        let of_gpu = |(index, gpu): (u32, &Gpu)| {
            let own = node.portions_in_use.iter().filter(|own| own.name == gres.name && own.device == index);
            match node.gpus_in_use.contains(index) {
                true => format!("-/{}", gpu.capacity(&gres.name)),
                false => format!("{}/{}", own.map(|own| own.count).sum::<u64>(), gpu.capacity(&gres.name)),
            }
        };
        format!("{}:{kind}:{count}({})", gres.name, joined(gpus_of(node, gres).map(of_gpu)))
    };
    Value::from(joined(node.spec.gres.iter().map(used))).or(Value::NULL)
}

/// In the form of `GresUsed`.
pub fn gres_drained(node: &NodeView) -> String {
    let out = |gres: &Gres| {
        let out: IndexSet = gpus_of(node, gres)
            .map(|(index, _)| index)
            .filter(|index| node.gpus_out.contains(*index))
            .collect();
        (!out.is_empty()).then(|| format!("{GPU}:{}:{}(IDX:{out})", Value::from(&gres.kind), out.len()))
    };
    let terms = joined(node.spec.gres.iter().filter(|gres| gres.name == GPU).filter_map(out));
    if terms.is_empty() { "N/A".into() } else { terms }
}

/// The GPUs that a term of the node's `Gres=` counts or divides, with their indexes.
fn gpus_of<'a>(node: &'a NodeView, gres: &'a Gres) -> impl Iterator<Item = (u32, &'a Gpu)> {
    let has_it = |gpu: &Gpu| gres.name == GPU || gpu.capacity(&gres.name) > 0;
    (0..)
        .zip(&node.gpus)
        .filter(move |(_, gpu)| has_it(gpu) && (gres.kind.is_none() || gpu.kind == gres.kind))
}
