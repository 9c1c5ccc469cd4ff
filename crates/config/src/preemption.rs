//! Preemption, oversubscription and time-slicing.

use std::time::Duration;

use sluice_model::partition::Partition;
use sluice_model::preemption::{Oversubscription, PreemptBy, PreemptMode, PreemptionPolicy};
use sluice_model::time::parse_seconds;

use crate::fields::Fields;
use crate::values::{self, Parsed, is_any_of, or_unlimited, parsed, within};

const GPU_SLICING: &str = "gang.gpu_partitions";
/// The `n` of an `OverSubscribe` that gives none.
const USUAL_JOBS_PER_CORE: u32 = 4;

pub(crate) fn read(global: &Fields, toml: &Fields, partitions: &[Partition]) -> PreemptionPolicy {
    let (by, mode) = type_and_mode(global);
    let words = global.words("PreemptParameters");
    if words.text("send_user_signal").is_some_and(|value| !value.is_empty()) {
        let advice =
            "jobs get their own --signal; send_user_signal=USR1 on a line of its own is for the rest";
        words.warn("send_user_signal", format!("send_user_signal takes no value here: {advice}"));
    }
    let default_signal = global.given("send_user_signal", parsed);
    let time_slice = Duration::from_secs(global.value("SchedulerTimeSlice", within(5..=65_533)));
    let mut policy = PreemptionPolicy {
        by,
        exempt_time: global.value("PreemptExemptTime", exempt_time),
        min_exempt_priority: words.given("min_exempt_priority", values::number),
        youngest_first: words.has("youngest_first")
            || global.words("SchedulerParameters").has("preempt_youngest_first"),
        reclaim_licenses: words.has("reclaim_licenses"),
        send_user_signal: words.has("send_user_signal")
            || global.words("SlurmctldParameters").has("preempt_send_user_signal")
            || default_signal.is_some(),
        default_signal,
        time_slice: mode.contains(&PreemptMode::Gang).then_some(time_slice),
        gpu_slicing: Vec::new(),
        mode,
    };
    policy.gpu_slicing = gpu_slicing(toml, &policy, partitions);
    partitions.iter().filter_map(|own| doubt(own, &policy)).for_each(|why| global.warn("PreemptType", why));
    policy
}

fn type_and_mode(global: &Fields) -> (Option<PreemptBy>, Vec<PreemptMode>) {
    let mut mode = global.value("PreemptMode", mode);
    mode.retain(|word| *word != PreemptMode::Off);
    let mut by = match global.text("PreemptType") {
        Some("preempt/partition_prio") => Some(PreemptBy::Partition),
        Some("preempt/qos") => Some(PreemptBy::Qos),
        _ => None,
    };
    let has_mechanism = |mode: &[PreemptMode]| mode.iter().any(|word| word.is_mechanism());
    if global.has("PreemptType") {
        global.warn("GangSchedType", "GangSchedType has no effect beside PreemptType");
    } else if global.has("GangSchedType") {
        let spelling = "PreemptType=preempt/partition_prio and PreemptMode=REQUEUE";
        global.warn(
            "GangSchedType",
            format!("GangSchedType is not a key of Slurm's, which spells it {spelling}"),
        );
        by = Some(PreemptBy::Partition);
        if !has_mechanism(&mode) {
            mode.retain(|word| *word != PreemptMode::Off);
            mode.insert(0, PreemptMode::Requeue);
        }
    }
    if by.is_some() && !has_mechanism(&mode) {
        let why = "PreemptType needs a PreemptMode of CANCEL, REQUEUE or SUSPEND,GANG";
        global.error("PreemptType", format!("{why}; GANG alone only time-slices"));
    } else if by.is_none() && has_mechanism(&mode) {
        global
            .error("PreemptMode", "this PreemptMode needs PreemptType=preempt/partition_prio or preempt/qos");
    } else if mode.contains(&PreemptMode::Suspend) && !mode.contains(&PreemptMode::Gang) {
        global.error("PreemptMode", "PreemptMode=SUSPEND needs GANG too, which resumes the jobs");
    }
    (by, mode)
}

fn mode(text: &str) -> Parsed<Vec<PreemptMode>> {
    let word = |text: &str| match text {
        _ if is_any_of(text, &["on"]) => Ok(PreemptMode::Suspend),
        _ if is_any_of(text, &["cluster"]) => Ok(PreemptMode::Off),
        _ => parsed(text),
    };
    let mut words = values::items(text).map(word).collect::<Parsed<Vec<_>>>()?;
    words.sort();
    words.dedup();
    if words.iter().filter(|word| word.is_mechanism() || **word == PreemptMode::Off).count() > 1 {
        return Err("expected only one of OFF, CANCEL, REQUEUE and SUSPEND".into());
    }
    Ok(words)
}

pub(crate) fn partition_mode(text: &str) -> Parsed<Vec<PreemptMode>> {
    let words = mode(text)?;
    match words.iter().find(|word| matches!(word, PreemptMode::Gang | PreemptMode::Within)) {
        Some(word) => Err(format!("{word} cannot be set for a partition, but can for the cluster")),
        None => Ok(words),
    }
}

fn exempt_time(text: &str) -> Parsed<Duration> {
    let seconds = or_unlimited(|text| parse_seconds(text).map_err(|error| error.why))(text)?;
    Ok(Duration::from_secs(seconds.unwrap_or(0).min(u32::MAX.into())))
}

/// The value is known to begin with one of the table's words.
pub(crate) fn oversubscription(text: &str) -> Parsed<Option<Oversubscription>> {
    let (word, jobs) = text.split_once([':', '=']).map_or((text, None), |(word, jobs)| (word, Some(jobs)));
    let jobs = jobs.map_or(Ok(USUAL_JOBS_PER_CORE), within(1..=32_767))?;
    Ok(matches!(word, "FORCE" | "YES").then_some(Oversubscription { forced: word == "FORCE", jobs }))
}

fn gpu_slicing(toml: &Fields, policy: &PreemptionPolicy, partitions: &[Partition]) -> Vec<String> {
    let names = values::items(toml.text(GPU_SLICING).unwrap_or_default());
    let check = |name: &&str| {
        let lack = match partitions.iter().find(|partition| partition.name == *name) {
            _ if policy.time_slice.is_none() => Some("slurm.conf's PreemptMode lacks GANG"),
            None => Some("slurm.conf has no such partition"),
            Some(partition) if partition.oversubscription.is_none() => Some("it lacks OverSubscribe=FORCE"),
            Some(_) => None,
        };
        lack.inspect(|lack| toml.error(GPU_SLICING, format!("GPUs cannot be time-sliced in {name}: {lack}")));
        lack.is_none()
    };
    names.filter(check).map(Into::into).collect()
}

/// Why a partition's settings will not do what they seem to.
fn doubt(partition: &Partition, policy: &PreemptionPolicy) -> Option<String> {
    let (name, mode) = (&partition.name, &partition.preempt_mode);
    match policy.by? {
        PreemptBy::Qos if partition.grace_seconds > 0 => Some(format!(
            "under preempt/qos, GraceTime is the QOS's, and that of partition {name} has no effect"
        )),
        PreemptBy::Partition if mode.contains(&PreemptMode::Suspend) && policy.time_slice.is_none() => {
            Some(format!("jobs in {name} are never suspended, as the cluster's PreemptMode lacks GANG"))
        }
        PreemptBy::Partition
            if mode.contains(&PreemptMode::Suspend) && partition.oversubscription.is_none() =>
        {
            Some(format!("jobs in {name} are never suspended, as it lacks OverSubscribe=FORCE:1"))
        }
        _ => None,
    }
}
