//! Limits as sacctmgr reads and writes them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use sluice_model::accounts::edit::{LimitChange, Operator};
use sluice_model::accounts::{LimitName, Limits};
use sluice_model::time::{TimeLimit, long_form};
use sluice_model::tres::{GPU, format_megabytes};

use super::word::{self, Pair};
use crate::input;

/// A word for a limit, as a key and as a field of `format=`.
pub struct LimitKey {
    spellings: &'static str,
    pub name: LimitName,
    /// The one resource that an old key such as `GrpCPUs` is about.
    pub tres: &'static str,
    pub heading: &'static str,
    pub width: usize,
}

const fn key(spellings: &'static str, name: LimitName, heading: &'static str, width: usize) -> LimitKey {
    LimitKey { spellings, name, tres: "", heading, width }
}

impl LimitKey {
    const fn of(self, tres: &'static str) -> Self {
        Self { tres, ..self }
    }

    pub fn find(typed: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| word::is(typed, key.spellings))
    }
}

use LimitName as L;

#[rustfmt::skip]
const KEYS: &[LimitKey] = &[
    key("GrpJ.obs", L::GrpJobs, "GrpJobs", 7),
    key("GrpJobsA.ccrue", L::GrpJobsAccrue, "GrpJobsAccrue", 13),
    key("GrpS.ubmitJobs", L::GrpSubmitJobs, "GrpSubmit", 9),
    key("GrpTRES", L::GrpTres, "GrpTRES", 13),
    key("GrpTRESM.ins", L::GrpTresMins, "GrpTRESMins", 13),
    key("GrpTRESR.unMins", L::GrpTresRunMins, "GrpTRESRunMins", 13),
    key("GrpW.all", L::GrpWall, "GrpWall", 11),
    key("MaxJ.obs", L::MaxJobs, "MaxJobs", 7),
    key("MaxJobsA.ccrue|MaxJobsPrioAcc", L::MaxJobsAccrue, "MaxJobsAccrue", 13),
    key("MaxJobsAccruePerA.ccount|MaxJobsAccruePerAcct|MaxJobsAccruePA", L::MaxJobsAccruePerAccount, "MaxJobsAccruePA", 15),
    key("MaxJobsAccruePerU.ser|MaxJobsAccruePU", L::MaxJobsAccruePerUser, "MaxJobsAccruePU", 15),
    key("MaxJobsPerA.ccount|MaxJobsPerAcct|MaxJobsPA", L::MaxJobsPerAccount, "MaxJobsPA", 9),
    key("MaxJobsP.erUser|MaxJobsPU", L::MaxJobsPerUser, "MaxJobsPU", 9),
    key("MaxS.ubmitJobs", L::MaxSubmitJobs, "MaxSubmit", 9),
    key("MaxSubmitJobsPerA.ccount|MaxSubmitJobsPerAcct|MaxSubmitJobsPA|MaxSubmitPA", L::MaxSubmitJobsPerAccount, "MaxSubmitPA", 11),
    key("MaxSubmitJobsP.erUser|MaxSubmitJobsPU|MaxSubmitP.U", L::MaxSubmitJobsPerUser, "MaxSubmitPU", 11),
    key("MaxTRES.PerJob|MaxTRESPJ", L::MaxTresPerJob, "MaxTRES", 13),
    key("MaxTRESM.insPerJob|MaxTRESMinsPJ", L::MaxTresMinsPerJob, "MaxTRESMins", 13),
    key("MaxTRESPerN.ode|MaxTRESPN", L::MaxTresPerNode, "MaxTRESPerNode", 14),
    key("MaxTRESPerA.ccount|MaxTRESPerAcct|MaxTRESPA", L::MaxTresPerAccount, "MaxTRESPA", 13),
    key("MaxTRESPerU.ser|MaxTRESPU", L::MaxTresPerUser, "MaxTRESPU", 13),
    key("MaxTRESR.unMinsPerUser|MaxTRESRunMinsPU", L::MaxTresRunMinsPerUser, "MaxTRESRunMinsPU", 16),
    key("MaxTRESRunMinsPerA.ccount|MaxTRESRunMinsPerAcct|MaxTRESRunMinsPA", L::MaxTresRunMinsPerAccount, "MaxTRESRunMinsPA", 16),
    key("MaxW.allDurationPerJob", L::MaxWall, "MaxWall", 11),
    key("MinP.rioThreshold", L::MinPrioThreshold, "MinPrioThres", 12),
    key("MinTRES.PerJob|MinTRESPJ", L::MinTresPerJob, "MinTRES", 13),
    key("GrpCPU.s", L::GrpTres, "GrpCPUs", 8).of("cpu"),
    key("GrpCPUM.ins", L::GrpTresMins, "GrpCPUMins", 11).of("cpu"),
    key("GrpCPUR.unMins", L::GrpTresRunMins, "GrpCPURunMins", 13).of("cpu"),
    key("GrpM.emory", L::GrpTres, "GrpMem", 7).of("mem"),
    key("GrpN.odes", L::GrpTres, "GrpNodes", 8).of("node"),
    key("MaxCPUs.PerJob", L::MaxTresPerJob, "MaxCPUs", 8).of("cpu"),
    key("MaxCPUM.insPerJob", L::MaxTresMinsPerJob, "MaxCPUMins", 11).of("cpu"),
    key("MaxCPUsPerU.ser|MaxCPUsPU", L::MaxTresPerUser, "MaxCPUsPU", 9).of("cpu"),
    key("MaxCPUR.unMinsPerUser|MaxCPURunMinsPU", L::MaxTresRunMinsPerUser, "MaxCPURunMinsPU", 15).of("cpu"),
    key("MaxN.odesPerJob", L::MaxTresPerJob, "MaxNodes", 8).of("node"),
    key("MaxNodesPerU.ser|MaxNodesPU", L::MaxTresPerUser, "MaxNodesPU", 10).of("node"),
    key("MinCPUs.PerJob", L::MinTresPerJob, "MinCPUs", 8).of("cpu"),
];

/// An association's limits on jobs, and what a QOS calls them.
const PER_USER: [(LimitName, LimitName); 3] = [
    (L::MaxJobs, L::MaxJobsPerUser),
    (L::MaxJobsAccrue, L::MaxJobsAccruePerUser),
    (L::MaxSubmitJobs, L::MaxSubmitJobsPerUser),
];

/// What a limit's name means on a QOS.
pub fn on_qos(name: LimitName) -> LimitName {
    PER_USER.iter().find(|(plain, _)| *plain == name).map_or(name, |(_, per_user)| *per_user)
}

fn is_for_qos_only(name: LimitName) -> bool {
    name > L::MaxSubmitJobs
}

fn is_wall(name: LimitName) -> bool {
    matches!(name, L::GrpWall | L::MaxWall)
}

/// The changes that a word asks for, or `None` if its key is no limit.
pub fn read(pair: Pair, is_qos: bool) -> Result<Option<Vec<LimitChange>>> {
    let (typed, key_is_per_user) = without_per_user(pair.key);
    let Some(key) = LimitKey::find(typed) else { return Ok(None) };
    let (text, value_is_per_user) = without_per_user(pair.assigned()?);
    let name = match key_is_per_user || value_is_per_user {
        true => per_user(key.name, is_qos).with_context(|| format!("{typed} has no limit for each user"))?,
        false if is_qos => on_qos(key.name),
        false => key.name,
    };
    ensure!(is_qos || !is_for_qos_only(name), "Unknown option: {}; only a QOS has {name}", pair.key);
    let change = |value| vec![LimitChange { name, tres: key.tres.into(), operator: Operator::Set, value }];
    let changes = match key.tres {
        "" if name.is_by_tres() => tres_changes(name, text),
        "" if is_wall(name) => minutes(text).map(change),
        "" => count(text).map(|count| change(count.map(u64::from))),
        tres => amount(tres, text).map(change),
    };
    changes.map(Some).with_context(|| format!("Invalid value for {name} ({})", pair.value))
}

/// Guides write `GrpJobs=50/user` and `MaxJobs/user=10`.
fn without_per_user(text: &str) -> (&str, bool) {
    match text.rsplit_once('/') {
        Some((rest, suffix)) if suffix.eq_ignore_ascii_case("user") => (rest, true),
        _ => (text, false),
    }
}

fn per_user(name: LimitName, is_qos: bool) -> Option<LimitName> {
    let plain = match name {
        L::GrpJobs | L::MaxJobs => L::MaxJobs,
        L::GrpJobsAccrue | L::MaxJobsAccrue => L::MaxJobsAccrue,
        L::GrpSubmitJobs | L::MaxSubmitJobs => L::MaxSubmitJobs,
        _ => return None,
    };
    Some(if is_qos { on_qos(plain) } else { plain })
}

/// A negative number clears a value.
pub fn clears(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|number| number < 0.0) || word::is(text, "unlimited|infinite")
}

pub fn count(text: &str) -> Result<Option<u32>> {
    let number = || text.parse().map_err(|_| anyhow!("expected a whole number up to {}, or -1", u32::MAX));
    (!clears(text)).then(number).transpose()
}

fn minutes(text: &str) -> Result<Option<u64>> {
    if clears(text) {
        return Ok(None);
    }
    let limit: TimeLimit = match text.strip_suffix(['h', 'H']) {
        Some(hours) => format!("{hours}:00:00").parse()?,
        None => text.parse()?,
    };
    Ok(limit.minutes().map(u64::from))
}

fn tres_changes(name: LimitName, text: &str) -> Result<Vec<LimitChange>> {
    const EXPECTED: &str = "expected a list such as cpu=8,gres/gpu=2, where cpu=-1 lifts a limit";
    let read = |item| {
        let Some(Pair { key, operator, value }) = Pair::read(item) else { bail!(EXPECTED) };
        let tres = tres_name(key);
        let value = amount(&tres, value)?;
        ensure!(value.is_some() || operator == Operator::Set, "{operator} needs a positive number");
        Ok(LimitChange { name, tres, operator, value })
    };
    let changes = input::items(text).map(read).collect::<Result<Vec<_>>>()?;
    ensure!(!changes.is_empty(), EXPECTED);
    Ok(changes)
}

/// `gpu` and `gpu:h100` stand for `gres/gpu` and `gres/gpu:h100`.
fn tres_name(typed: &str) -> String {
    let name = typed.to_lowercase();
    match name.strip_prefix("gpu") {
        Some(kind) if kind.is_empty() || kind.starts_with(':') => format!("{GPU}{kind}"),
        _ => name,
    }
}

/// A number with K, M, G, T or P, each 1,024 of the last. Memory counts from megabytes.
fn amount(tres: &str, text: &str) -> Result<Option<u64>> {
    if clears(text) {
        return Ok(None);
    }
    let invalid = || anyhow!("{text:?} is not a whole amount of {tres}, or is too large");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let plain = if tres == "mem" { 2 } else { 0 };
    let power = match unit {
        "" => plain,
        _ => {
            ["K.B", "M.B", "G.B", "T.B", "P.B"]
                .iter()
                .position(|known| word::is(unit, known))
                .ok_or_else(invalid)? as i32
                + 1
        }
    };
    if let (Ok(whole), Ok(steps)) = (number.parse::<u64>(), u32::try_from(power - plain)) {
        return whole.checked_mul(1024u64.pow(steps)).map(Some).ok_or_else(invalid);
    }
    // A dump writes 1536 megabytes as `1.50G`.
    let scaled = number.parse::<f64>().map_err(|_| invalid())? * 1024f64.powi(power - plain);
    ensure!(!unit.is_empty() && (0.0..u64::MAX as f64).contains(&scaled), invalid());
    Ok(Some(scaled.ceil() as u64))
}

/// `cpu=8,gres/gpu=2,mem=4G`
pub fn tres_list<'a>(amounts: impl Iterator<Item = (&'a str, u64)>) -> String {
    let mut items = Vec::from_iter(amounts.map(|(tres, count)| match tres {
        "mem" => format!("mem={}", format_megabytes(count)),
        _ => format!("{tres}={count}"),
    }));
    items.sort();
    items.join(",")
}

pub fn single_value(name: LimitName, value: u64) -> String {
    if is_wall(name) { long_form(value.saturating_mul(60)) } else { value.to_string() }
}

/// A limit's value, or that of one of its resources. Empty if it is not set.
pub fn text(limits: &Limits, name: LimitName, tres: &str) -> String {
    match tres {
        "" if name.is_by_tres() => {
            tres_list(limits.named(name).map(|limit| (limit.tres.as_str(), limit.value)))
        }
        _ => limits.get(name, tres).map(|value| single_value(name, value)).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(word: &str, is_qos: bool) -> Result<String> {
        let changes = read(Pair::read(word).unwrap(), is_qos)?.context("no limit")?;
        let text = |LimitChange { name, tres, operator, value }: &LimitChange| {
            format!("{name} {tres}{operator}{}", value.map_or(-1, i128::from))
        };
        Ok(crate::format::joined(changes.iter().map(text)))
    }

    #[test]
    fn every_limit_has_a_key_of_its_own_name() {
        for name in LimitName::ALL {
            assert_eq!(LimitKey::find(name.name()).map(|key| (key.name, key.tres)), Some((*name, "")));
        }
    }

    #[test]
    fn values_take_units_and_operators() {
        for (word, expected) in [
            ("grptres=cpu=2K,MEM=1.50G", "GrpTRES cpu=2048,GrpTRES mem=1536"),
            (
                "maxtres=mem-=8GB,gres/gpu+=2,node=-1",
                "MaxTRESPerJob mem-=8192,MaxTRESPerJob gres/gpu+=2,MaxTRESPerJob node=-1",
            ),
            ("GrpMem=2G", "GrpTRES mem=2048"),
            ("maxwall=1:30", "MaxWall =2"),
            ("maxwall=unlimited", "MaxWall =-1"),
            ("maxjobs=0", "MaxJobs =0"),
        ] {
            assert_eq!(changes(word, false).unwrap(), expected);
        }
    }

    #[test]
    fn spellings_from_guides_are_aliases() {
        for (word, expected) in [
            ("maxtres=gpu=64", "MaxTRESPerJob gres/gpu=64"),
            ("GrpTRES=gpu:h100=512", "GrpTRES gres/gpu:h100=512"),
            ("MaxWall=168h", "MaxWall =10080"),
            ("GrpJobs=50/user", "MaxJobsPerUser =50"),
            ("MaxJobs/user=10", "MaxJobsPerUser =10"),
            ("GrpJobs=50", "GrpJobs =50"),
        ] {
            assert_eq!(changes(word, true).unwrap(), expected);
        }
    }

    #[test]
    fn bad_values_are_refused() {
        let words = "maxjobs=x maxjobs= maxjobs+=1 maxjobs=1.5 maxjobs=99999999999 maxtres=-1 maxtres= \
            maxtres=cpu=1.5 maxtres=cpu=1X maxtres=cpu=99999999P maxtres=cpu+=-1 maxtres=cpu=é maxwall=h \
            maxwall=5/user maxjobspu=1 mintres=cpu=1";
        for word in words.split(' ') {
            assert!(changes(word, false).is_err(), "{word}");
        }
    }
}
