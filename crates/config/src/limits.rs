//! `AccountingStorageEnforce`, `Licenses`, and the GPUs that a job gets if it asks for none.

use sluice_model::enforcement::Enforcement;
use sluice_model::licenses::{License, Licenses};
use sluice_model::tres::NamedCount;

use crate::fields::Fields;
use crate::values::{self, Parsed, within, yes_or_no};

const ENFORCE: &str = "AccountingStorageEnforce";
const MAX_DEFAULTS: usize = 1024;
const MAX_DEFAULT_GPUS: u64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LimitSettings {
    pub enforcement: Enforcement,
    /// `TrackWCKey`: a job without a wckey gets its user's default.
    pub track_wckeys: bool,
    /// `assoc_limit_stop`
    pub stop_at_limit: bool,
    pub licenses: Vec<License>,
    /// `bf_licenses`
    pub plan_licenses: bool,
    /// `allow_zero_lic`: a job may wait for a licence of which there are none.
    pub allow_zero_licenses: bool,
    /// The GPUs of a job that asks for none, by its QOS or else by its partition.
    pub default_gpus_by_qos: Vec<NamedCount>,
    pub default_gpus_by_partition: Vec<NamedCount>,
}

pub(crate) fn read(global: &Fields, toml: &Fields, has_accounting: bool) -> LimitSettings {
    let scheduler = global.words("SchedulerParameters");
    let enforcement = enforcement(&global.words(ENFORCE));
    if enforcement.associations && !has_accounting {
        global.error(ENFORCE, format!("{ENFORCE} needs AccountingStorageType=accounting_storage/slurmdbd"));
    }
    LimitSettings {
        enforcement,
        track_wckeys: enforcement.wckeys || global.value("TrackWCKey", yes_or_no),
        stop_at_limit: scheduler.has("assoc_limit_stop"),
        licenses: global.value("Licenses", licenses),
        plan_licenses: scheduler.has("bf_licenses"),
        allow_zero_licenses: scheduler.has("allow_zero_lic"),
        default_gpus_by_qos: toml.value("default_gpus.qos", counts),
        default_gpus_by_partition: toml.value("default_gpus.partitions", counts),
    }
}

fn enforcement(words: &Fields) -> Enforcement {
    let has = |word: &str| words.has(word) || words.has("all");
    let (safe, qos, wckeys, no_jobs) = (has("safe"), has("qos"), has("wckeys"), words.has("nojobs"));
    let limits = safe || has("limits");
    let associations = limits || qos || wckeys || has("associations");
    Enforcement {
        associations,
        limits,
        qos,
        safe,
        wckeys,
        no_jobs,
        no_steps: no_jobs || words.has("nosteps"),
    }
}

/// As `scontrol show config` has it.
pub(crate) fn shown(enforcement: Enforcement) -> String {
    let Enforcement { associations, limits, qos, safe, wckeys, no_jobs, no_steps } = enforcement;
    let words = ["associations", "limits", "nojobs", "nosteps", "qos", "safe", "wckeys"];
    let set = words.into_iter().zip([associations, limits, no_jobs, no_steps, qos, safe, wckeys]);
    let list = set.filter_map(|(word, is_set)| is_set.then_some(word)).collect::<Vec<_>>().join(",");
    if list.is_empty() { "none".into() } else { list }
}

fn licenses(text: &str) -> Parsed<Vec<License>> {
    match text {
        "" => Ok(Vec::new()),
        _ if text.contains('|') => Err("expected a list like nim:3,scratch:10".into()),
        _ => Ok(values::parsed::<Licenses>(text)?.terms),
    }
}

/// `training=1, dev=2`
fn counts(text: &str) -> Parsed<Vec<NamedCount>> {
    if values::items(text).count() > MAX_DEFAULTS {
        return Err(format!("the list has more than {MAX_DEFAULTS} names"));
    }
    let count = |item: &str| {
        let (name, count) = item.split_once('=').ok_or("expected a list like \"training=1, dev=2\"")?;
        Ok(NamedCount { name: name.trim().into(), count: within(0..=MAX_DEFAULT_GPUS)(count.trim())? })
    };
    values::items(text).map(count).collect()
}

/// `license/nim`, for a name that is one with its prefix in any case.
pub(crate) fn license_tres(text: &str) -> Option<String> {
    let (kind, name) = text.split_once('/')?;
    (kind.eq_ignore_ascii_case("license") && !name.is_empty()).then(|| format!("license/{name}"))
}
