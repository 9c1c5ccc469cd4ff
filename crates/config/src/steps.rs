//! The settings for srun, salloc and sbcast, and the controller's limits on steps.

use std::time::Duration;

use sluice_model::index_set::IndexSet;
use sluice_model::launch_settings::LaunchSettings;

use crate::StepSettings;
use crate::fields::Fields;
use crate::values::{self, Parsed, number, within, yes_or_no};

/// Stands in for `InactiveLimit=0`: an allocation whose holder's host is gone must not last for ever.
const DEFAULT_INACTIVE_LIMIT: Duration = Duration::from_secs(300);
const MAX_STEP_COUNT: u32 = 1 << 31;

pub(crate) fn read(global: &Fields, kill_wait: Duration, node_timeout: Option<Duration>) -> StepSettings {
    let (launch, broadcast) = (global.words("LaunchParameters"), global.words("BcastParameters"));
    let whole_seconds = |length: Duration| length.as_secs() as u32;
    let launch = LaunchSettings {
        mpi: global.value("MpiDefault", values::parsed),
        width: global.value("TreeWidth", within(1..=65_533)),
        kill_on_bad_exit: global.value("KillOnBadExit", yes_or_no),
        wait_seconds: global.value("WaitTime", number),
        kill_wait_seconds: whole_seconds(kill_wait),
        message_timeout_seconds: global.value("MessageTimeout", number),
        silence_seconds: node_timeout.map_or(0, whole_seconds),
        srun_prolog: global.given("SrunProlog", values::text),
        srun_epilog: global.given("SrunEpilog", values::text),
        interactive_step: launch
            .has("use_interactive_step")
            .then(|| global.value("InteractiveStepOptions", values::text)),
        test_executable: launch.has("test_exec"),
        broadcast_folder: broadcast.given("DestDir", folder),
        broadcast_compressed: broadcast.value("Compression", compression),
        broadcast_libraries: broadcast.has("send_libs"),
        broadcast_excluded: global.value("BcastExclude", folders),
    };
    StepSettings {
        launch,
        max_count: global.value("MaxStepCount", within(1..=MAX_STEP_COUNT)),
        ports: global.words("MpiParams").value("ports", port_range),
        inactive_limit: global.value("InactiveLimit", values::timeout).unwrap_or(DEFAULT_INACTIVE_LIMIT),
    }
}

fn folder(text: &str) -> Parsed<String> {
    values::absolute_path(text).map(|_| text.into())
}

fn folders(text: &str) -> Parsed<Vec<String>> {
    if text.eq_ignore_ascii_case("none") { Ok(Vec::new()) } else { values::items(text).map(folder).collect() }
}

fn compression(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "lz4" => Ok(true),
        "none" => Ok(false),
        _ => Err("expected lz4 or none".into()),
    }
}

fn port_range(text: &str) -> Parsed<IndexSet> {
    let (first, last) = text.split_once('-').ok_or("expected a range like 12000-12999")?;
    let bounds = (values::port(first)?.into(), values::port(last)?.into());
    IndexSet::from_bounds(vec![bounds]).ok_or_else(|| "the first port is above the last".into())
}

#[cfg(test)]
mod tests {
    use sluice_model::launch_settings::Mpi;

    use crate::{Config, StepSettings};

    fn read(text: &str) -> Result<StepSettings, String> {
        let config = Config::from_text(&format!("NodeName=n1\n{text}"));
        config.map(|config| config.steps).map_err(|problems| problems.to_string())
    }

    #[test]
    fn a_sites_settings_reach_the_commands() {
        let plain = read("").unwrap();
        assert_eq!((plain.launch.width, plain.max_count, plain.inactive_limit.as_secs()), (16, 40_000, 300));
        assert_eq!((plain.launch.interactive_step, plain.launch.broadcast_excluded.len()), (None, 4));

        let site = read(
            "MpiDefault=pmix_v4\nMpiParams=ports=12000-12009\nLaunchParameters=use_interactive_step\n\
             InteractiveStepOptions=\"--interactive --pty zsh\"\nBcastExclude=none\nInactiveLimit=7\n\
             BcastParameters=DestDir=/scratch,Compression=LZ4\nKillOnBadExit=1",
        )
        .unwrap();
        assert_eq!((site.ports.to_string(), site.inactive_limit.as_secs()), ("12000-12009".into(), 7));
        let launch = site.launch;
        assert_eq!(launch.mpi, Mpi::Pmix);
        assert_eq!(launch.interactive_step.as_deref(), Some("--interactive --pty zsh"));
        assert_eq!(launch.broadcast_folder.as_deref(), Some("/scratch"));
        assert!(
            launch.broadcast_compressed && launch.kill_on_bad_exit && launch.broadcast_excluded.is_empty()
        );
    }

    #[test]
    fn a_bad_value_is_named() {
        for line in
            ["MpiParams=ports=9-1", "TreeWidth=0", "BcastExclude=lib", "BcastParameters=Compression=zip"]
        {
            let value = line.rsplit('=').next().unwrap();
            assert!(read(line).unwrap_err().contains(&format!("={value}: ")), "{line}");
        }
    }
}
