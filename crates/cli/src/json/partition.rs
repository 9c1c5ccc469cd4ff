//! Partitions.

use serde::Serialize;
use sluice_model::hostlist;
use sluice_model::resources::Memory;
use sluice_model::time::Timestamp;
use sluice_model::view::PartitionView;

use super::value::{List, NO_ITEMS, Number, Text, flags};
use super::{Document, job, older};
use crate::format::{joined, partition as text};

pub fn partitions(partitions: &[PartitionView], now: Timestamp) -> Document<impl Serialize> {
    Document::new(object! {
        partitions: List(partitions.iter().map(partition)),
        last_update: Number::time(Some(now)),
    })
    .warning_if(partitions.is_empty(), "No partitions to dump")
}

/// The flags for a mode as scontrol shows it.
pub(super) fn preempt_mode(shown: &str) -> Vec<&'static str> {
    let words = ["OFF", "SUSPEND", "REQUEUE", "CANCEL", "WITHIN", "PRIORITY", "GANG"].into_iter();
    words
        .filter(|word| shown.contains(word))
        .map(|word| if word == "OFF" { "DISABLED" } else { word })
        .collect()
}

fn memory(memory: Option<Memory>) -> (Number, Number) {
    memory.map_or((Number::UNSET, Number::ZERO), job::memory)
}

pub(super) fn partition(view: &PartitionView) -> impl Serialize {
    let own = &view.partition;
    let (default_memory, most_memory) = (memory(own.default_memory), memory(own.max_memory));
    object! {
        nodes: object! {
            allowed_allocation: hostlist::fold(&own.alloc_nodes),
            configured: hostlist::fold_sorted(&own.nodes),
            total: own.nodes.len(),
        },
        accounts: object! { allowed: joined(&own.allow_accounts), deny: joined(&own.deny_accounts) },
        groups: object! { allowed: joined(&own.allow_groups) },
        qos: object! {
            allowed: joined(&own.allow_qos),
            deny: joined(&own.deny_qos),
            assigned: own.qos.as_deref().unwrap_or(""),
        },
        alternate: "",
        tres: object! { billing_weights: text::billing_weights(own), configured: Text(&view.total) },
        cluster: "",
        select_type: older::select_type("NONE"),
        cpus: object! { task_binding: older::task_binding(), total: view.total.cpus },
        defaults: object! {
            memory_per_cpu: 0,
            partition_memory_per_cpu: default_memory.0,
            partition_memory_per_node: default_memory.1,
            time: own.default_time.map_or(Number::UNSET, Number::minutes),
            job: text::job_defaults(own),
        },
        flags: flags([
            (own.is_default, "DEFAULT"),
            (own.hidden, "HIDDEN"),
            (own.disable_root_jobs == Some(true), "NO_ROOT"),
            (own.root_only, "ROOT_ONLY"),
            (own.requires_reservation, "REQ_RESV"),
            (own.least_loaded, "LLN"),
        ]),
        partition: object! {
            exclusive: text::exclusive(own),
            oversubscribe: own.oversubscription.map_or("NO".into(), |rule| rule.to_string()),
            state: [own.state.name()],
        },
        grace_time: own.grace_seconds,
        maximums: object! {
            cpus_per_node: Number::INFINITE,
            cpus_per_socket: Number::INFINITE,
            memory_per_cpu: 0,
            partition_memory_per_cpu: most_memory.0,
            partition_memory_per_node: most_memory.1,
            nodes: Number::or_infinite(own.max_nodes),
            shares: 0,
            oversubscribe: object! { jobs: 0, flags: NO_ITEMS },
            time: Number::minutes(own.max_time),
            over_time_limit: own.over_time_limit.map_or(Number::UNSET, Number::minutes),
        },
        minimums: object! { nodes: own.min_nodes },
        name: &own.name,
        node_sets: "",
        preempt_mode: match view.inherits_preempt_mode {
            true => vec!["CLUSTER_GLOBAL"],
            false => preempt_mode(&text::preempt_mode(own)),
        },
        priority: object! { job_factor: own.priority_job_factor, tier: own.priority_tier },
        timeouts: object! { resume: Number::or_unset(own.resume_timeout), suspend: Number::or_unset(own.suspend_timeout) },
        topology: "",
        suspend_time: if own.suspend_time == Some(sluice_config::power::NEVER) { Number::INFINITE } else { Number::or_unset(own.suspend_time) },
    }
}
