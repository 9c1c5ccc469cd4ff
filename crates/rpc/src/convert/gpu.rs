//! Single GPUs, and what jobs did with them.

use sluice_model::{gpu, node, profile, waste};

use crate::{pb, wire_enum, wire_message};

wire_message!(node::MigInstance <=> pb::MigInstance { card, card_kind, slices, card_slices });
wire_enum!(gpu::FaultReach <=> pb::FaultReach { Layout, Job, Gpu, Node });
wire_message!(gpu::GpuFault <=> pb::GpuFault { id, gpu, uuid, reach, cause, attempts });
wire_message!(gpu::GpuOutage <=> pb::GpuOutage { gpu, uuid, reason, is_fault });
wire_message!(gpu::GpuChange <=> pb::GpuChange { gpus, reason });
wire_message!(gpu::GpuRef <=> pb::GpuRef { node, gpus });
wire_message!(gpu::Repartition <=> pb::Repartition { gpu, profile });
wire_message!(gpu::GpuReading <=> pb::GpuReading { gpu, percent, memory_used_mb, memory_mb, watts, idle_seconds });
wire_message!(gpu::IdleAttempt <=> pb::IdleAttempt { attempt, seconds });
wire_message!(gpu::Readings <=> pb::Readings { gpus, idle });
wire_message!(gpu::GpuHolder <=> pb::GpuHolder { job, label, user, name, run_seconds, is_suspended });
wire_enum!(gpu::GpuHealth <=> pb::GpuHealth { Ok, Failed, Drained, Repartitioning, NodeDrained, NodeDown });
wire_message!(gpu::GpuView <=> pb::GpuView { node, gpu, kind, uuid, is_held, holders, reading, health, reason, card });
wire_message!(gpu::GpuQuery <=> pb::GpuQuery { nodes });
wire_message!(gpu::GpuPage <=> pb::GpuPage { gpus });
wire_message!(gpu::GpuWorth <=> pb::GpuWorth { tres, card_kind, parts, whole });

wire_message!(profile::Tally <=> pb::Tally { sum, seconds, peak });
wire_message!(profile::Series <=> pb::MetricSeries { metric, total, points, last_seconds });
wire_message!(profile::Stretch <=> pb::Stretch { from, until });
wire_message!(profile::GpuProfile <=> pb::GpuProfile {
    gpu, kind, uuid, is_shared, memory_mb, series, joules, wasted, idle_ms, not_yet_wasted, stalls,
    stalled_seconds, lull_seconds,
});
wire_message!(profile::StepUse <=> pb::StepUse { step, gpus, busy, memory, joules });
wire_message!(profile::NodeProfile <=> pb::NodeProfile {
    attempt, node, start, until, step_ms, cpus, memory_mb, network_bytes_per_second, series, gpus, steps, is_final,
});
wire_message!(profile::ProfileDelivery <=> pb::ProfileDelivery { cluster, profile });
wire_message!(profile::ProfileQuery <=> pb::ProfileQuery { cluster, attempt, created });

wire_message!(waste::WasteQuery <=> pb::WasteQuery { cluster, users, teams });
wire_message!(waste::UserUse <=> pb::UserUse { uid, busy_percent, measured_hours });
wire_message!(waste::TeamWaste <=> pb::TeamWaste { account, percents });
wire_message!(waste::WasteReview <=> pb::WasteReview { users, teams });
