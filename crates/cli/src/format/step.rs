//! The parts of a step that squeue, sacct and scontrol word alike.

use sluice_model::accounting::StepRecord;
use sluice_model::distribution::{CpuOrder, NodeOrder};
use sluice_model::ids::{JobRef, StepId};
use sluice_model::step::StepView;
use sluice_model::tres::Tres;

use super::units::Units;
use super::{Value, job, joined};

/// `7.0`, or `7_3.batch`. A component of a heterogeneous job goes by its own id.
pub fn id(step: &StepView) -> String {
    match &step.array {
        Some(task) => format!("{task}.{}", step.record.step),
        None => raw_id(&step.record),
    }
}

pub fn raw_id(step: &StepRecord) -> String {
    format!("{}.{}", step.attempt.job, step.step)
}

/// What it holds against the job's other steps: nothing, for those that srun did not start.
pub fn held(step: &StepRecord) -> Option<&Tres> {
    (!matches!(step.step, StepId::Batch | StepId::Extern)).then_some(&step.allocated)
}

pub fn cpus(step: &StepRecord) -> u64 {
    held(step).map_or(0, |tres| tres.cpus)
}

/// In the order of the text, so `gres/gpu:h100=2` is before `gres/gpu=2`.
pub fn sorted_tres<'a>(entries: impl Iterator<Item = (&'a str, u64)>, units: Units) -> String {
    let mut entries = Vec::from_iter(entries.map(|(name, count)| match name {
        "mem" => format!("{name}={}", units.megabytes(count)),
        _ => format!("{name}={count}"),
    }));
    entries.sort_unstable();
    entries.join(",")
}

/// Empty if it holds nothing. Steps are not billed.
pub fn held_tres(step: &StepRecord) -> String {
    let entries = held(step).into_iter().flat_map(Tres::entries);
    sorted_tres(entries.filter(|entry| entry.0 != "billing"), Units::Exact)
}

/// `Cyclic`, `BCyclic` for `block:cyclic`, or `Block,Pack`.
pub fn distribution(step: &StepRecord) -> String {
    let Some(asked) = step.distribution else { return "Unknown".into() };
    let nodes = match asked.nodes.unwrap_or_default() {
        NodeOrder::Block => "Block",
        NodeOrder::Cyclic => "Cyclic",
        NodeOrder::Plane => "Plane",
        NodeOrder::Arbitrary => "Arbitrary",
    };
    let levels = [asked.sockets.or(asked.cores.and(Some(CpuOrder::Cyclic))), asked.cores];
    let within = String::from_iter(levels.into_iter().flatten().map(|order| match order {
        CpuOrder::Block => "Block",
        CpuOrder::Cyclic => "Cyclic",
        CpuOrder::FullyCyclic => "FCyclic",
    }));
    let packing = asked.pack.map_or("", |pack| if pack { ",Pack" } else { ",NoPack" });
    [if within.is_empty() { nodes } else { &nodes[..1] }, &within, packing].concat()
}

/// `cpu:2,gres/gpu:1`, for a step that asked for less than its job has.
pub fn tres_per_step(step: &StepView) -> Value<'static> {
    let asked = &step.resources;
    let is_exact = asked.cpus_per_task.or(asked.cpus_per_gpu).is_some() || !asked.gres_per_task.is_empty();
    let cpus = is_exact.then(|| format!("cpu:{}", cpus(&step.record)));
    let gres = Some(job::gres_request(&asked.gres_per_job).to_string()).filter(|text| !text.is_empty());
    joined(cpus.into_iter().chain(gres)).into()
}

/// Whether `named` means this step, or its job. A component goes by its own id, or by its leader's and its offset.
pub fn is_named(step: &StepView, named: &JobRef) -> bool {
    let is_job = match (&named.tasks, named.component) {
        (_, Some(offset)) => step.het.is_some_and(|part| (part.leader, part.offset) == (named.id, offset)),
        (None, _) if named.id == step.record.attempt.job => true,
        (tasks, _) => step.array.as_ref().is_some_and(|part| {
            part.array == named.id && tasks.as_ref().is_none_or(|tasks| tasks.contains(part.first_index()))
        }),
    };
    is_job && named.step.is_none_or(|id| id == step.record.step)
}
