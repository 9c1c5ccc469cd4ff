//! cgroup.conf.

use crate::fields::Fields;
use crate::problems::Report;
use crate::syntax::Line;
use crate::values::{self, yes_or_no};
use crate::{AgentSettings, CgroupSettings, CgroupVersion, keys};

const CONSTRAINTS: [&str; 4] =
    ["ConstrainCores", "ConstrainDevices", "ConstrainRAMSpace", "ConstrainSwapSpace"];

pub(crate) fn read(
    lines: Vec<Line>,
    agent: &AgentSettings,
    global: &Fields,
    report: &Report,
) -> CgroupSettings {
    let fields = Fields::new(&keys::CGROUP, lines.into_iter().flatten(), report);
    let percent = |key: &str| fields.value(key, |text| values::decimal(text.trim_end_matches('%')));
    let constraints = CONSTRAINTS.map(|key| fields.value(key, yes_or_no));
    let [constrain_cores, constrain_devices, constrain_memory, constrain_swap] = constraints;
    let settings = CgroupSettings {
        version: match fields.text("CgroupPlugin") {
            Some("cgroup/v1") => CgroupVersion::V1,
            Some("cgroup/v2") => CgroupVersion::V2,
            Some("disabled") => CgroupVersion::Disabled,
            _ => CgroupVersion::Detect,
        },
        constrain_cores,
        constrain_devices,
        constrain_memory,
        constrain_swap,
        allowed_memory_percent: percent("AllowedRAMSpace"),
        allowed_swap_percent: percent("AllowedSwapSpace"),
        max_memory_percent: percent("MaxRAMPercent"),
        max_swap_percent: percent("MaxSwapPercent"),
        min_memory_mb: fields.value("MinRAMSpace", values::megabytes),
        swappiness: fields.given("MemorySwappiness", values::within(0..=200)),
    };

    if !agent.confine_with_cgroup {
        for (key, _) in CONSTRAINTS.into_iter().zip(constraints).filter(|(_, is_on)| *is_on) {
            fields.warn(key, format!("{key} has no effect without TaskPlugin=task/cgroup in slurm.conf"));
        }
    } else if !constraints.contains(&true) {
        global.warn(
            "TaskPlugin",
            "task/cgroup confines nothing until cgroup.conf has a line like ConstrainDevices=yes",
        );
    }
    if settings.version == CgroupVersion::Disabled && (agent.confine_with_cgroup || agent.track_with_cgroup) {
        let needed = "ProctrackType=proctrack/linuxproc, and a TaskPlugin without task/cgroup";
        fields.error("CgroupPlugin", format!("CgroupPlugin=disabled needs {needed}"));
    }
    settings
}
