//! Which resources a report counts, and in what unit of time.

use anyhow::{Context, Result, ensure};
use sluice_model::accounts::Registry;

use super::Settings;
use super::request::Report;
use crate::input;
use crate::sacctmgr::word;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeFormat {
    /// Its name and its seconds.
    unit: Option<(&'static str, u32)>,
    pub percent: bool,
}

const SECONDS: Option<(&str, u32)> = Some(("Seconds", 1));
const MINUTES: Option<(&str, u32)> = Some(("Minutes", 60));
const HOURS: Option<(&str, u32)> = Some(("Hours", 3600));

impl Default for TimeFormat {
    fn default() -> Self {
        Self { unit: MINUTES, percent: false }
    }
}

impl TimeFormat {
    pub fn read(text: &str) -> Result<Self> {
        let formats = [
            ("S.econds", (SECONDS, false)),
            ("M.inutes", (MINUTES, false)),
            ("H.ours", (HOURS, false)),
            ("SecP.er", (SECONDS, true)),
            ("MinP.er", (MINUTES, true)),
            ("HourP.er", (HOURS, true)),
            ("P.ercent", (None, true)),
        ];
        let expected = "expected Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer";
        let (unit, percent) =
            word::find(text, &formats).with_context(|| format!("unknown time format {text}: {expected}"))?;
        Ok(Self { unit, percent })
    }

    /// `of` goes before a unit of time.
    pub fn name(self, of: &str) -> String {
        let unit = self.unit.map(|(name, _)| format!("{of}{name}"));
        Vec::from_iter(unit.into_iter().chain(self.percent.then(|| "Percentage of Total".into()))).join("/")
    }

    pub fn shows_both(self) -> bool {
        self.percent && self.unit.is_some()
    }

    pub fn show(self, seconds: u64, whole: u64) -> String {
        match self.unit.map(|(_, unit)| seconds as f64 / f64::from(unit)) {
            Some(time) if self.percent => format!("{time:.0}({})", percent(seconds, whole)),
            Some(time) => format!("{time:.0}"),
            None => percent(seconds, whole),
        }
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 })
}

/// The names of the resources to report, at least one.
pub(super) fn resources(settings: &Settings, report: Report, registry: &Registry) -> Result<Vec<String>> {
    // Jobs that share a node each count it, so nodes are no part of a whole.
    let has_whole = settings.time.percent || report == Report::Utilization;
    let tracked = || registry.tres.iter().map(|tres| tres.name.clone());
    let names: Vec<_> = match settings.tres.as_deref() {
        None => vec!["cpu".into()],
        Some(all) if all.eq_ignore_ascii_case("all") => {
            tracked().filter(|name| name != "node" || !has_whole).collect()
        }
        Some(list) => {
            let named = |typed: &str| {
                let known = || Vec::from_iter(tracked()).join(", ");
                let found = tracked().find(|name| name.eq_ignore_ascii_case(typed));
                let found = found
                    .or_else(|| tracked().find(|name| name.eq_ignore_ascii_case(&format!("gres/{typed}"))));
                found.with_context(|| format!("No valid TRES given: {typed} is none of {}", known()))
            };
            input::items(list).map(named).collect::<Result<_>>()?
        }
    };
    ensure!(!names.is_empty(), "No valid TRES given");
    let why = "jobs share nodes, so node time is no part of a whole; use cpu or gres/gpu";
    ensure!(!has_whole || names.iter().all(|name| name != "node"), why);
    Ok(names)
}

#[test]
fn time_is_rounded_and_shown_beside_its_share() {
    let shown = ["s", "min", "HOURS", "p", "minper"]
        .map(|name| TimeFormat::read(name).unwrap().show(18_924, 5_529_600));
    assert_eq!(shown, ["18924", "315", "5", "0.34%", "315(0.34%)"]);
    assert!(TimeFormat::read("days").is_err());
}
