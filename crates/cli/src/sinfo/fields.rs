//! What sinfo can show of a group of nodes, and which fields keep nodes apart.

use sluice_model::hostlist;
use sluice_model::node::NodeReason;
use sluice_model::partition::{Partition, PartitionState};
use sluice_model::time::TimeLimit;
use sluice_model::view::NodeView;

use self::Get::{Fixed, Node, OfPartition, Range, Total};
use super::state;
use crate::format::census::{cpu_counts, node_counts};
use crate::format::partition::{oversubscribe, preempt_mode};
use crate::format::{Field, Fields, Value, joined, node as text, user_name};

/// Nodes that share a line. There are none if the line stands for a partition with no node to show.
pub struct Row<'a> {
    /// The first of the partitions that the line covers, and its place in the configuration.
    pub partition: &'a Partition,
    pub position: usize,
    pub nodes: Vec<&'a NodeView>,
}

/// Where a field's value comes from.
#[derive(Clone, Copy)]
pub enum Get {
    /// Partitions that differ in this have lines of their own.
    OfPartition(fn(&Partition) -> Value<'_>),
    /// So do nodes that differ in this. The text is for a line without nodes.
    Node(fn(&NodeView) -> Value<'_>, &'static str),
    /// Describes several nodes at once; with `--exact`, nodes that differ in it are kept apart.
    Range(fn(&[&NodeView]) -> Value<'static>),
    /// Counts or lists the nodes.
    Total(fn(&[&NodeView]) -> Value<'static>),
    /// What Slurm shows when the feature is not used.
    Fixed(&'static str),
}

impl Get {
    pub fn of<'a>(self, row: &Row<'a>) -> Value<'a> {
        match self {
            OfPartition(get) => get(row.partition),
            Node(get, otherwise) => row.nodes.first().map_or(otherwise.into(), |node| get(node)),
            Range(get) | Total(get) => get(&row.nodes),
            Fixed(text) => text.into(),
        }
    }

    /// What a node must have in common with the others on its line.
    pub fn shared<'a>(self, partition: &'a Partition, node: &'a NodeView, exact: bool) -> Option<Value<'a>> {
        match self {
            OfPartition(get) => Some(get(partition)),
            Node(get, _) => Some(get(node)),
            Range(get) if exact => Some(get(&[node])),
            Range(_) | Total(_) | Fixed(_) => None,
        }
    }
}

const NULL: &str = "(null)";
const UNKNOWN: &str = "Unknown";
const STATE_ORDER: Get = Node(state::rank, "");

pub const FIELDS: Fields<Get> = Fields(&[PARTITIONS, NODES, SIZES]);

const fn field(name: &'static str, heading: &'static str, value: Get) -> Field<Get> {
    Field::new(name, heading, value)
}

#[rustfmt::skip]
const PARTITIONS: &[Field<Get>] = &[
    field("Partition", "PARTITION", OfPartition(marked_name)).letter('P').order(OfPartition(name)),
    field("PartitionName", "PARTITION", OfPartition(name)).letter('R'),
    field("Available", "AVAIL", OfPartition(availability)).letter('a'),
    field("Time", "TIMELIMIT", OfPartition(|own| limit(own.max_time))).letter('l'),
    field("DefaultTime", "DEFAULTTIME", OfPartition(|own| own.default_time.map_or("n/a".into(), limit))).letter('L'),
    field("Size", "JOB_SIZE", OfPartition(job_size)).letter('s'),
    field("Root", "ROOT", OfPartition(|own| if own.root_only { "yes" } else { "no" }.into())).letter('r'),
    field("OverSubscribe", "OVERSUBSCRIBE", OfPartition(|own| oversubscribe(own).into())).letter('h'),
    field("Groups", "GROUPS", OfPartition(|own| or_all(joined(&own.allow_groups)))).letter('g'),
    field("AllocNodes", "ALLOCNODES", OfPartition(|own| or_all(hostlist::fold(&own.alloc_nodes)))).letter('S'),
    field("PriorityTier", "PRIO_TIER", OfPartition(|own| own.priority_tier.into())).letter('p'),
    field("PriorityJobFactor", "PRIO_JOB_FACTOR", OfPartition(|own| own.priority_job_factor.into())).letter('I'),
    field("MaxCPUsPerNode", "MAX_CPUS_PER_NODE", Fixed("UNLIMITED")).letter('B'),
    field("PreemptMode", "PREEMPT_MODE", OfPartition(|own| preempt_mode(own).into())).letter('M'),
    field("Reservation", "RESERVATION", Node(|node| node.reservation.as_deref().unwrap_or_default().into(), NULL)).letter('i'),
    field("Cluster", "CLUSTER", Fixed("N/A")).letter('V'),
];

#[rustfmt::skip]
const NODES: &[Field<Get>] = &[
    field("NodeList", "NODELIST", Total(node_list)).letter('N')
        .order(Total(|nodes| Value::host_order(nodes.first().map(|node| node.spec.name.as_str())))),
    field("NodeHost", "HOSTNAMES", Node(|node| node.spec.hostname.as_str().into(), "")).letter('n')
        .order(Node(|node| Value::host_order(Some(&node.spec.hostname)), "")),
    field("NodeAddr", "NODE_ADDR", Node(|node| node.spec.address.as_str().into(), "")).letter('o')
        .order(Node(|node| Value::host_order(Some(&node.spec.address)), "")),
    field("Port", "PORT", Range(|nodes| nodes.iter().map(|node| node.spec.port).min().unwrap_or(0).into())),
    field("StateLong", "STATE", Node(state::long_name, "n/a")).letter('T').order(STATE_ORDER),
    field("StateCompact", "STATE", Node(state::short_name, "n/a")).letter('t').order(STATE_ORDER),
    field("StateComplete", "STATECOMPLETE", Node(|node| text::full_state(node).to_lowercase().into(), "n/a"))
        .order(STATE_ORDER),
    field("Reason", "REASON", Node(|node| why(node, "none", |why| why.text.as_str().into()), "none")).letter('E'),
    field("TimeStamp", "TIMESTAMP", Node(|node| why(node, UNKNOWN, |why| Value::time(Some(why.at))), UNKNOWN))
        .letter('H'),
    field("User", "USER", Node(|node| why(node, UNKNOWN, |why| Value::shown(user_name(why.by))), UNKNOWN)).letter('u'),
    field("UserLong", "USER", Node(|node| why(node, UNKNOWN, user_and_id), UNKNOWN)).letter('U'),
    field("Comment", "COMMENT", Node(|node| (&node.comment).into(), NULL)),
    field("Extra", "EXTRA", Node(|node| (&node.extra).into(), NULL)),
    field("Features", "AVAIL_FEATURES", Node(|node| text::features(&node.spec.features), NULL)).letter('f'),
    field("features_act", "ACTIVE_FEATURES", Node(|node| text::features(&node.active_features), NULL)).letter('b'),
    field("Gres", "GRES", Node(text::gres, NULL)).letter('G'),
    field("GresUsed", "GRES_USED", Node(text::gres_used, NULL)),
    field("Version", "VERSION", Node(version, "N/A")).letter('v'),
];

#[rustfmt::skip]
const SIZES: &[Field<Get>] = &[
    field("Nodes", "NODES", Total(|nodes| (nodes.len() as u64).into())).letter('D'),
    field("NodeAI", "NODES(A/I)", Total(|nodes| counts(&node_counts(nodes)[..2]))).letter('A'),
    field("NodeAIOT", "NODES(A/I/O/T)", Total(|nodes| counts(&node_counts(nodes)))).letter('F'),
    field("CPUsState", "CPUS(A/I/O/T)", Total(|nodes| counts(&cpu_counts(nodes)))).letter('C'),
    field("CPUs", "CPUS", Range(|nodes| least(nodes, |node| node.spec.hardware.cpus()))).letter('c'),
    field("Sockets", "SOCKETS", Range(sockets)).letter('X'),
    field("Cores", "CORES", Range(cores)).letter('Y'),
    field("Threads", "THREADS", Range(threads)).letter('Z'),
    field("SocketCoreThread", "S:C:T", Range(sockets_cores_threads)).letter('z'),
    field("Memory", "MEMORY", Range(|nodes| least(nodes, |node| node.spec.hardware.memory_mb))).letter('m'),
    field("AllocMem", "ALLOCMEM", Node(|node| node.allocated.memory_mb.into(), "0")),
    field("FreeMem", "FREE_MEM", Range(free_memory)).letter('e'),
    field("Disk", "TMP_DISK", Range(|nodes| least(nodes, |node| node.spec.hardware.tmp_disk_mb))).letter('d'),
    field("Weight", "WEIGHT", Range(|nodes| least(nodes, |node| node.spec.weight))).letter('w'),
    field("CPUsLoad", "CPU_LOAD", Range(cpu_load)).letter('O'),
];

fn name(partition: &Partition) -> Value<'_> {
    partition.name.as_str().into()
}

fn marked_name(partition: &Partition) -> Value<'_> {
    if partition.is_default { format!("{}*", partition.name).into() } else { name(partition) }
}

fn availability(partition: &Partition) -> Value<'_> {
    let (rank, name) = match partition.state {
        PartitionState::Inactive => (0, "inactive"),
        PartitionState::Down => (1, "down"),
        PartitionState::Drain => (2, "drain"),
        PartitionState::Up => (3, "up"),
    };
    Value::Ranked(rank, name.into())
}

fn limit(limit: TimeLimit) -> Value<'static> {
    limit.seconds().map_or(Value::greatest("infinite"), Value::Seconds)
}

fn job_size(partition: &Partition) -> Value<'_> {
    let least = partition.min_nodes.max(1);
    let text = match partition.max_nodes {
        None => format!("{least}-infinite"),
        Some(most) if most <= least => most.to_string(),
        Some(most) => format!("{least}-{most}"),
    };
    Value::Ranked(partition.max_nodes.map_or(u64::MAX, u64::from), text.into())
}

fn or_all(list: String) -> Value<'static> {
    Value::from(list).or("all".into())
}

fn node_list(nodes: &[&NodeView]) -> Value<'static> {
    hostlist::fold_sorted(nodes.iter().map(|node| &node.spec.name)).into()
}

fn why<'a>(node: &'a NodeView, otherwise: &'a str, get: fn(&NodeReason) -> Value<'_>) -> Value<'a> {
    node.reason.as_ref().map_or(otherwise.into(), get)
}

fn user_and_id(reason: &NodeReason) -> Value<'_> {
    format!("{}({})", user_name(reason.by), reason.by).into()
}

fn version(node: &NodeView) -> Value<'_> {
    node.agent.as_ref().map_or(Value::NOT_APPLICABLE, |agent| agent.version.as_str().into())
}

/// `1/3/0/4`, sorted by the first.
fn counts(counts: &[u64]) -> Value<'static> {
    Value::Ranked(counts[0], joined(counts).replace(',', "/").into())
}

fn bounds(values: impl Iterator<Item = u64> + Clone) -> Option<(u64, u64)> {
    values.clone().min().zip(values.max())
}

/// The least value, with `+` if some node has more.
fn least<T: Into<u64>>(nodes: &[&NodeView], get: fn(&NodeView) -> T) -> Value<'static> {
    let (least, most) = bounds(nodes.iter().map(|node| get(node).into())).unwrap_or_default();
    Value::Ranked(least, format!("{least}{}", if most > least { "+" } else { "" }).into())
}

fn sockets(nodes: &[&NodeView]) -> Value<'static> {
    least(nodes, |node| node.spec.hardware.sockets)
}

fn cores(nodes: &[&NodeView]) -> Value<'static> {
    least(nodes, |node| node.spec.hardware.cores_per_socket)
}

fn threads(nodes: &[&NodeView]) -> Value<'static> {
    least(nodes, |node| node.spec.hardware.threads_per_core)
}

fn sockets_cores_threads(nodes: &[&NodeView]) -> Value<'static> {
    format!("{}:{}:{}", sockets(nodes), cores(nodes), threads(nodes)).into()
}

/// `LEAST-MOST` over the nodes that have reported.
fn span(values: impl Iterator<Item = u64> + Clone, show: fn(u64) -> String) -> Value<'static> {
    match bounds(values) {
        None => Value::NOT_APPLICABLE,
        Some((least, most)) if least == most => Value::Ranked(least, show(least).into()),
        Some((least, most)) => Value::Ranked(least, format!("{}-{}", show(least), show(most)).into()),
    }
}

fn free_memory(nodes: &[&NodeView]) -> Value<'static> {
    let megabytes = nodes.iter().filter_map(|node| Some(node.agent.as_ref()?.load.free_memory_mb));
    span(megabytes, |megabytes| megabytes.to_string())
}

fn cpu_load(nodes: &[&NodeView]) -> Value<'static> {
    let hundredths =
        nodes.iter().filter_map(|node| Some((node.agent.as_ref()?.load.cpu_load * 100.0).round() as u64));
    span(hundredths, |load| format!("{}.{:02}", load / 100, load % 100))
}
