//! Nodes, one by one and in sinfo's groups.

use std::collections::HashMap;

use serde::Serialize;
use sluice_model::node::NodeFlag;
use sluice_model::time::Timestamp;
use sluice_model::view::{NodeView, PartitionView};

use super::Document;
use super::partition::partition;
use super::value::{List, NO_ITEMS, Number, Text, merged, or_empty, seconds};
use crate::format::{Value, census, joined, node as text, user_name};

/// Nodes of one partition that are alike in state, features and generic resources.
pub struct NodeGroup<'a> {
    pub partition: &'a PartitionView,
    pub nodes: &'a [&'a NodeView],
}

/// `partitions` are all of the cluster's.
pub fn nodes(nodes: &[&NodeView], partitions: &[PartitionView], now: Timestamp) -> Document<impl Serialize> {
    let mut names: HashMap<&str, Vec<&str>> = HashMap::new();
    for own in partitions.iter().map(|view| &view.partition) {
        own.nodes.iter().for_each(|node| names.entry(node).or_default().push(&own.name));
    }
    let each = nodes.iter().map(move |node| {
        let partitions = names.get(node.spec.name.as_str()).cloned().unwrap_or_default();
        merged(merged(hardware(node), standing(node, partitions)), unused())
    });
    Document::new(object! { nodes: List(each), last_update: Number::time(Some(now)) })
        .warning_if(nodes.is_empty(), "No nodes to dump")
}

pub fn node_groups(groups: &[NodeGroup<'_>]) -> Document<impl Serialize> {
    Document::new(object! { sinfo: List(groups.iter().map(group)) })
}

fn state(node: &NodeView) -> Vec<&'static str> {
    let mut flags = node.flags.clone();
    flags.sort_by_key(|flag| *flag != NodeFlag::Reserved);
    std::iter::once(node.state.name()).chain(flags.iter().map(|flag| flag.name())).collect()
}

fn without_null(value: Value<'_>) -> String {
    if value == Value::NULL { String::new() } else { value.to_string() }
}

fn load_in_hundredths(node: &NodeView) -> u64 {
    node.agent.as_ref().map_or(0, |agent| (agent.load.cpu_load * 100.0).round() as u64)
}

fn free_memory(node: &NodeView) -> Option<u64> {
    node.agent.as_ref().map(|agent| agent.load.free_memory_mb)
}

fn reason_text(node: &NodeView) -> String {
    node.reason.as_ref().map(|reason| reason.text.clone()).unwrap_or_default()
}

fn reason_author(node: &NodeView) -> String {
    node.reason.as_ref().map(|reason| user_name(reason.by).to_string()).unwrap_or_default()
}

fn hardware(node: &NodeView) -> impl Serialize {
    let (spec, hardware, agent) = (&node.spec, &node.spec.hardware, node.agent.as_ref());
    let reserved_cpus = census::reserved_cpus(spec);
    object! {
        name: &spec.name,
        address: &spec.address,
        hostname: &spec.hostname,
        port: spec.port,
        architecture: agent.map_or("", |agent| &agent.architecture),
        operating_system: agent.map_or("", |agent| &agent.operating_system),
        version: agent.map_or("", |agent| &agent.version),
        boards: 1,
        sockets: hardware.sockets,
        cores: hardware.cores_per_socket,
        threads: hardware.threads_per_core,
        cpus: hardware.cpus(),
        effective_cpus: hardware.cpus().saturating_sub(reserved_cpus.len()),
        specialized_cores: spec.reserved_cores.len(),
        specialized_cpus: Text(reserved_cpus),
        specialized_memory: spec.reserved_memory_mb,
        real_memory: hardware.memory_mb,
        temporary_disk: hardware.tmp_disk_mb,
        features: &spec.features,
        active_features: &node.active_features,
        gres: without_null(text::gres(node)),
        tres: Text(&node.configured),
        weight: spec.weight,
    }
}

fn standing(node: &NodeView, partitions: Vec<&str>) -> impl Serialize {
    let agent = node.agent.as_ref();
    object! {
            state: state(node),
            partitions: partitions,
            alloc_cpus: node.allocated.cpus,
            alloc_idle_cpus: u64::from(node.spec.hardware.cpus()).saturating_sub(node.allocated.cpus),
            alloc_memory: node.allocated.memory_mb,
            gres_used: without_null(text::gres_used(node)),
    gres_drained: text::gres_drained(node),
            tres_used: Text(&node.allocated),
            cpu_load: load_in_hundredths(node),
            free_mem: Number::or_unset(free_memory(node)),
            boot_time: Number::time(agent.map(|agent| agent.booted)),
            slurmd_start_time: Number::time(agent.map(|agent| agent.started)),
            last_busy: Number::time(node.last_busy),
            comment: or_empty(&node.comment),
            extra: or_empty(&node.extra),
            reservation: or_empty(&node.reservation),
            reason: reason_text(node),
            reason_changed_at: Number::time(node.reason.as_ref().map(|reason| reason.at)),
            reason_set_by_user: reason_author(node),
        }
}

fn unused() -> impl Serialize {
    object! {
        burstbuffer_network_address: "",
        cert_flags: NO_ITEMS,
        cluster_name: "",
        cpu_binding: 0,
        energy: object! {
            average_watts: 0,
            base_consumed_energy: 0,
            consumed_energy: 0,
            current_watts: Number::ZERO,
            previous_consumed_energy: 0,
            last_collected: 0,
        },
        gpu_spec: "",
        instance_id: "",
        instance_type: "",
        mcs_label: "",
        next_state_after_reboot: ["INVALID"],
        owner: "",
        res_cores_per_gpu: 0,
        resume_after: Number::ZERO,
        suspend_time: Number::INFINITE,
        tls_cert_last_renewal: Number::ZERO,
        topology: "",
    }
}

fn range<F: Fn(&NodeView) -> u64>(nodes: &[&NodeView], measure: F) -> impl Serialize + use<F> {
    let values = || nodes.iter().map(|node| measure(node));
    object! { minimum: values().min().unwrap_or(0), maximum: values().max().unwrap_or(0) }
}

fn counts([allocated, idle, other, total]: [u64; 4]) -> impl Serialize {
    object! { allocated: allocated, idle: idle, other: other, total: total }
}

fn group(group: &NodeGroup<'_>) -> impl Serialize {
    let (nodes, first) = (group.nodes, group.nodes.first().copied());
    let shared = |text: fn(&NodeView) -> String| first.map(text).unwrap_or_default();
    let free = || nodes.iter().filter_map(|node| free_memory(node));
    object! {
        port: first.map_or(0, |node| node.spec.port),
        node: object! { state: first.map_or(vec!["UNKNOWN"], state) },
        nodes: merged(counts(census::node_counts(nodes)), object! {
            hostnames: NO_ITEMS,
            addresses: NO_ITEMS,
            nodes: List(nodes.iter().map(|node| &node.spec.name)),
        }),
        cpus: merged(
            merged(counts(census::cpu_counts(nodes)), range(nodes, |node| node.spec.hardware.cpus().into())),
            object! { load: range(nodes, load_in_hundredths), per_node: object! { max: Number::INFINITE } },
        ),
        sockets: range(nodes, |node| node.spec.hardware.sockets.into()),
        cores: range(nodes, |node| node.spec.hardware.cores_per_socket.into()),
        threads: range(nodes, |node| node.spec.hardware.threads_per_core.into()),
        disk: range(nodes, |node| node.spec.hardware.tmp_disk_mb),
        memory: merged(range(nodes, |node| node.spec.hardware.memory_mb), object! {
            free: object! { minimum: Number::or_unset(free().min()), maximum: Number::or_unset(free().max()) },
            allocated: first.map_or(0, |node| node.allocated.memory_mb),
        }),
        weight: range(nodes, |node| node.spec.weight.into()),
        features: object! {
            total: shared(|node| joined(&node.spec.features)),
            active: shared(|node| joined(&node.active_features)),
        },
        gres: object! {
            total: shared(|node| without_null(text::gres(node))),
            used: shared(|node| without_null(text::gres_used(node))),
        },
        cluster: "",
        comment: shared(|node| or_empty(&node.comment).into()),
        extra: shared(|node| or_empty(&node.extra).into()),
        reason: object! {
            description: shared(reason_text),
            time: seconds(first.and_then(|node| node.reason.as_ref()).map(|reason| reason.at)),
        },
        reservation: shared(|node| or_empty(&node.reservation).into()),
        reason_set_by_user: shared(reason_author),
        resource_spec: object! {
            cpus: shared(|node| census::reserved_cpus(&node.spec).to_string()),
            memory: first.map_or(0, |node| node.spec.reserved_memory_mb),
        },
        partition: partition(group.partition),
    }
}
