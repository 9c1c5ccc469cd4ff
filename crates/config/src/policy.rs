//! The cluster's rules for jobs, scheduling and priority.

use std::time::Duration;

use sluice_model::ids::JobId;
use sluice_model::index_set::{IndexSet, MAX_INDEX};
use sluice_model::node::NodeSpec;
use sluice_model::partition::TresWeight;
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::time::TimeLimit;

use crate::fields::Fields;
use crate::problems::excerpt;
use crate::values::{self, Parsed, number, or_unlimited, positive, within, yes_or_no};
use crate::{EnforcePartitionLimits, JobSettings, SchedulingSettings};

const MAX_JOB_ID: u32 = (1 << 26) - 1;
const MAX_SCRIPT_BYTES: usize = 512 << 20;
const MAX_WEIGHTS: usize = 64;

pub(crate) fn jobs(global: &Fields) -> JobSettings {
    let scheduler = global.words("SchedulerParameters");
    let job_defaults = global.words("JobDefaults");
    let with = |key: &str| if global.has(key) { global } else { &job_defaults };
    let [first_id, max_id] =
        ["FirstJobId", "MaxJobId"].map(|key| JobId(global.value(key, within(1..=MAX_JOB_ID))));
    if first_id > max_id {
        global.error("FirstJobId", format!("FirstJobId={first_id} is above MaxJobId={max_id}"));
    }
    JobSettings {
        first_id,
        max_id,
        max_count: global.value("MaxJobCount", positive),
        max_array_size: global.value("MaxArraySize", within(0..=MAX_INDEX + 1)),
        max_array_tasks: scheduler.given("max_array_tasks", positive),
        max_script_bytes: scheduler.value("max_script_size", within(1..=MAX_SCRIPT_BYTES)),
        max_tasks_per_node: global.value("MaxTasksPerNode", within(1..=65_533)),
        keep_ended: global.value("MinJobAge", values::timeout),
        requeue_by_default: global.value("JobRequeue", yes_or_no),
        requeue_delay: scheduler.value("requeue_delay", values::seconds),
        max_batch_requeue: global.value("MaxBatchRequeue", number),
        requeue_exit: global.value("RequeueExit", exit_codes),
        requeue_exit_hold: global.value("RequeueExitHold", exit_codes),
        no_hold_on_prolog_fail: scheduler.has("nohold_on_prolog_fail"),
        kill_invalid_dependencies: global.words("DependencyParameters").has("kill_invalid_depend")
            || scheduler.has("kill_invalid_depend"),
        enforce_partition_limits: global
            .given("EnforcePartLimits", enforcement)
            .unwrap_or(EnforcePartitionLimits::No),
        over_time_limit: global.given("OverTimeLimit", over_time).unwrap_or(TimeLimit(0)),
        disable_root_jobs: global.value("DisableRootJobs", yes_or_no),
        may_shrink: !scheduler.has("disable_job_shrink"),
        users_may_top: scheduler.has("enable_user_top"),
        default_memory: memory(global, "DefMem").flatten(),
        max_memory: memory(global, "MaxMem").flatten(),
        default_cpus_per_gpu: with("DefCpuPerGPU").value("DefCpuPerGPU", cpus_per_gpu),
        default_memory_per_gpu_mb: with("DefMemPerGPU").value("DefMemPerGPU", values::memory_limit),
    }
}

fn exit_codes(text: &str) -> Parsed<IndexSet> {
    let codes: IndexSet = values::parsed(text)?;
    if codes.last() > Some(255) { Err("exit codes go up to 255".into()) } else { Ok(codes) }
}

fn enforcement(text: &str) -> Parsed<EnforcePartitionLimits> {
    match yes_or_no(text) {
        Ok(false) => Ok(EnforcePartitionLimits::No),
        Ok(true) => Ok(EnforcePartitionLimits::Any),
        _ if text.eq_ignore_ascii_case("any") => Ok(EnforcePartitionLimits::Any),
        _ if text.eq_ignore_ascii_case("all") => Ok(EnforcePartitionLimits::All),
        _ => Err("expected ALL, ANY or NO".into()),
    }
}

pub(crate) fn over_time(text: &str) -> Parsed<TimeLimit> {
    Ok(or_unlimited(within(0..=65_533))(text)?.map_or(TimeLimit::UNLIMITED, TimeLimit))
}

pub(crate) fn cpus_per_gpu(text: &str) -> Parsed<Option<u32>> {
    Ok(Some(within(0..=sluice_model::node::MAX_CPUS_PER_NODE)(text)?).filter(|cpus| *cpus > 0))
}

/// `{prefix}PerNode` or `{prefix}PerCPU`; `None` if neither is written.
pub(crate) fn memory(fields: &Fields, prefix: &str) -> Option<Option<Memory>> {
    let read = |key: &str, per| {
        fields.given(key, values::memory_limit).map(|limit| limit.map(|megabytes| Memory { megabytes, per }))
    };
    let (node_key, cpu_key) = (format!("{prefix}PerNode"), format!("{prefix}PerCPU"));
    match (read(&node_key, MemoryUnit::Node), read(&cpu_key, MemoryUnit::Cpu)) {
        (per_node @ Some(Some(_)), Some(Some(_))) => {
            fields.warn(&cpu_key, format!("{cpu_key} has no effect beside {node_key}"));
            per_node
        }
        (Some(None) | None, per_cpu @ Some(_)) => per_cpu,
        (per_node, _) => per_node,
    }
}

pub(crate) fn scheduling(global: &Fields, toml: &Fields, nodes: &[NodeSpec]) -> SchedulingSettings {
    const LONGEST_PASS_SECONDS: u32 = 3600;
    const SELECT: &str = "SelectTypeParameters";
    let scheduler = global.words("SchedulerParameters");
    if scheduler.given("bf_max_time", number) > Some(LONGEST_PASS_SECONDS) {
        let advice = "bf_window, in minutes, sets how far ahead starts are planned";
        scheduler.warn("bf_max_time", format!("bf_max_time limits one of Slurm's backfill passes; {advice}"));
    }
    let interval = scheduler.value("bf_interval", or_unlimited(within(1..=10_800)));

    let select = global.words(SELECT);
    let whole_nodes = global.is("SelectType", "select/linear");
    let units = ["CR_Core", "CR_Core_Memory", "CR_CPU", "CR_CPU_Memory", "CR_Memory"];
    let units: Vec<_> = units.into_iter().filter(|unit| select.has(unit)).collect();
    if let [first, second, ..] = units[..] {
        global.error(SELECT, format!("{SELECT} may have only one of {first} and {second}"));
    }
    let counts_threads = units.iter().any(|unit| unit.starts_with("CR_CPU"));
    if let Some(node) = nodes.iter().find(|node| counts_threads && node.hardware.threads_per_core > 1) {
        let instead = format!("jobs on nodes like {} get whole cores", node.name);
        global.warn(SELECT, format!("allocating single threads (CR_CPU) is not supported: {instead}"));
    }
    SchedulingSettings {
        backfill: global.is("SchedulerType", "sched/backfill") && interval.is_some(),
        backfill_window: Duration::from_secs(60 * scheduler.value("bf_window", within(1..=43_200u64))),
        backfill_depth: scheduler.value("bf_max_job_test", within(1..=1_000_000)),
        backfill_array_tasks: scheduler.value("bf_max_job_array_resv", within(0..=1000)),
        backfill_interval: Duration::from_secs(interval.unwrap_or(30)),
        memory_is_consumed: units.first().map_or(!whole_nodes, |unit| unit.ends_with("Memory")),
        whole_nodes,
        least_loaded: select.has("CR_LLN"),
        max_switch_wait: scheduler.value("max_switch_wait", values::seconds),
        packs: toml.value("scheduler.placement", packs),
        learns_run_times: toml.value("scheduler.run_times", learns),
        one_task_per_core: select.has("CR_ONE_TASK_PER_CORE"),
        max_gpu_launches: scheduler.given("max_gpu_job_launch", positive),
    }
}

fn learns(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "learned" => Ok(true),
        "limits" => Ok(false),
        _ => Err("expected limits or learned".into()),
    }
}

fn packs(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "pack" => Ok(true),
        "first-fit" => Ok(false),
        _ => Err("expected pack or first-fit".into()),
    }
}

/// `CPU=1.0,Mem=0.25G,GRES/gpu=10`
pub(crate) fn tres_weights(fields: &Fields, key: &str) -> Option<Vec<TresWeight>> {
    fields.given(key, |text| {
        let mut weights = Vec::new();
        for item in values::items(text) {
            let (written, weight) =
                item.split_once('=').ok_or("expected a list like CPU=1,Mem=0.25G,GRES/gpu=10")?;
            let (written, weight) = (written.trim(), weight.trim());
            let name = values::gres_tres(written).unwrap_or_else(|| written.to_ascii_lowercase());
            let weight = weight_per_unit(weight, name == "mem")?;
            if ["cpu", "mem", "node"].contains(&name.as_str())
                || name.starts_with("license/")
                || values::gres_tres(written).is_some()
            {
                weights.push(TresWeight { name, weight });
            } else if name.contains('/') || crate::daemons::BUILT_IN_TRES.contains(&name.as_str()) {
                fields
                    .warn(key, format!("{key}: {} is not supported: it carries no weight", excerpt(written)));
            } else {
                return Err(format!("{} is not CPU, Mem, Node, GRES/NAME or License/NAME", excerpt(written)));
            }
        }
        if weights.len() > MAX_WEIGHTS {
            Err(format!("there are more than {MAX_WEIGHTS} weights"))
        } else {
            Ok(weights)
        }
    })
}

/// A suffix says how much the weight is for: `0.25G` is 0.25 for each gigabyte.
fn weight_per_unit(text: &str, is_memory: bool) -> Parsed<f64> {
    let suffix = text.chars().last().and_then(|last| "KMGTP".find(last.to_ascii_uppercase()));
    let Some(position) = suffix else { return values::decimal(text) };
    let power = position as i32 + 1 - if is_memory { 2 } else { 0 };
    Ok(values::decimal(&text[..text.len() - 1])? / 1024f64.powi(power))
}
