//! The parts of a partition that scontrol's record and JSON word alike.

use sluice_model::partition::{Partition, TresWeight};

use super::joined;

pub fn oversubscribe(partition: &Partition) -> String {
    let otherwise = if partition.whole_nodes { "EXCLUSIVE" } else { "NO" };
    partition.oversubscription.map_or(otherwise.into(), |rule| rule.to_string())
}

pub fn preempt_mode(partition: &Partition) -> String {
    sluice_model::preemption::PreemptMode::list(&partition.preempt_mode)
}

pub fn exclusive(partition: &Partition) -> &'static str {
    match (partition.whole_nodes, partition.exclusive_user) {
        (true, _) => "NODE",
        (false, true) => "USER",
        (false, false) => "NO",
    }
}

pub fn job_defaults(partition: &Partition) -> String {
    let cpus = partition.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}"));
    let memory = partition.default_memory_per_gpu_mb.map(|megabytes| format!("DefMemPerGPU={megabytes}"));
    joined(cpus.into_iter().chain(memory))
}

pub fn billing_weights(partition: &Partition) -> String {
    joined(partition.billing_weights.iter().map(billing_weight))
}

/// As it is usually written, with memory's weight for a gigabyte.
fn billing_weight(term: &TresWeight) -> String {
    match term.name.as_str() {
        "cpu" => format!("CPU={}", term.weight),
        "mem" => format!("Mem={}G", term.weight * 1024.0),
        "node" => format!("Node={}", term.weight),
        name => {
            let name = name.replacen("gres/", "GRES/", 1).replacen("license/", "License/", 1);
            format!("{name}={}", term.weight)
        }
    }
}
