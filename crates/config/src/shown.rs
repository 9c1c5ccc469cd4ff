//! What `scontrol show config` prints: the values in effect, so an unsupported key shows its default.

use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::time::long_form;
use sluice_model::view::Setting;

use crate::daemons::BUILT_IN_TRES;
use crate::fields::Fields;
use crate::keys::{self, Key};
use crate::{Config, EnforcePartitionLimits};

const NULL: &str = "(null)";

pub(crate) fn settings(config: &Config, global: &Fields) -> Vec<Setting> {
    let mut settings = Vec::new();
    for key in keys::GLOBAL.keys.iter().filter(|key| key.is_shown) {
        settings.extend(preceding(key.name, config));
        settings.extend(rows(key.name, config, global).unwrap_or_else(|| {
            let value = derived(key.name, config, global).unwrap_or_else(|| written(key, global));
            vec![setting(key.name, value)]
        }));
    }
    settings
}

fn setting(key: &str, value: impl ToString) -> Setting {
    Setting { key: key.into(), value: value.to_string() }
}

/// The lines that are no key of slurm.conf, by the key that they come before.
fn preceding(key: &str, config: &Config) -> Vec<Setting> {
    match key {
        // Only the controller knows whether the nodes' files match.
        "HashPlugin" => vec![setting("HASH_VAL", "")],
        "NamespaceType" => vec![setting("MULTIPLE_SLURMD", "yes")],
        "SrunEpilog" => {
            vec![
                setting("SLURM_CONF", config.file.display()),
                setting("SLURM_VERSION", sluice_model::SLURM_VERSION),
            ]
        }
        _ => Vec::new(),
    }
}

/// The keys that are not always one line under their own name.
fn rows(key: &str, config: &Config, global: &Fields) -> Option<Vec<Setting>> {
    let numbered = |paths: &[PathBuf]| {
        paths
            .iter()
            .enumerate()
            .map(|(index, path)| setting(&format!("{key}[{index}]"), path.display()))
            .collect()
    };
    let memory = |prefix: &str, memory: Option<Memory>| match memory {
        Some(Memory { megabytes, per: MemoryUnit::Cpu }) => {
            vec![setting(&format!("{prefix}PerCPU"), megabytes)]
        }
        Some(Memory { megabytes, .. }) => vec![setting(&format!("{prefix}PerNode"), megabytes)],
        None => vec![setting(&format!("{prefix}PerNode"), "UNLIMITED")],
    };
    Some(match key {
        "DefMemPerCPU" => memory("DefMem", config.jobs.default_memory),
        "MaxMemPerCPU" => memory("MaxMem", config.jobs.max_memory),
        "DefMemPerNode" | "MaxMemPerNode" => Vec::new(),
        "Prolog" => numbered(&config.agent.prolog),
        "Epilog" => numbered(&config.agent.epilog),
        "PrologSlurmctld" => numbered(&config.controller.prolog),
        "EpilogSlurmctld" => numbered(&config.controller.epilog),
        "PrologTimeout" | "EpilogTimeout" => {
            global.text(key).map(|value| setting(key, value)).into_iter().collect()
        }
        "SlurmctldHost" => {
            let written = |known: &crate::Endpoint| match known.host == known.address {
                true => known.host.clone(),
                false => format!("{}({})", known.host, known.address),
            };
            // The first is as in the file, whatever replaces its address.
            let first = crate::values::items(&global.all(key).next()?.value).next()?.to_owned();
            let hosts = std::iter::once(first).chain(config.controller.standbys.iter().map(written));
            hosts.enumerate().map(|(index, host)| setting(&format!("{key}[{index}]"), host)).collect()
        }
        _ => return None,
    })
}

/// The values that are not simply what the file says.
fn derived(key: &str, config: &Config, global: &Fields) -> Option<String> {
    let Config { controller, accounting, agent, jobs, priority, .. } = config;
    let path = |path: Option<&Path>| path.map_or_else(|| NULL.into(), |path| path.display().to_string());
    let yes_or_no = |is_on: bool| if is_on { "yes" } else { "no" }.to_string();
    Some(match key {
        "AccountingStorageEnforce" => crate::limits::shown(config.limits.enforcement),
        "TrackWCKey" => yes_or_no(config.limits.track_wckeys),
        "AccountingStoragePort" => accounting.endpoint.port.to_string(),
        "AccountingStorageTRES" => {
            format!("{},{}", BUILT_IN_TRES.join(","), accounting.tracked_gres.join(","))
        }
        "AccountingStorageType" if accounting.enabled => "accounting_storage/slurmdbd".into(),
        "ClusterName" => config.cluster_name.clone(),
        "DisableRootJobs" => yes_or_no(jobs.disable_root_jobs),
        "EnforcePartLimits" => match jobs.enforce_partition_limits {
            EnforcePartitionLimits::No => "NO".into(),
            EnforcePartitionLimits::Any => "ANY".into(),
            EnforcePartitionLimits::All => "ALL".into(),
        },
        "GresTypes" => list(config.gres.names.iter().cloned().map(Some)),
        "JobDefaults" => list([
            jobs.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}")),
            jobs.default_memory_per_gpu_mb.map(|megabytes| format!("DefMemPerGPU={megabytes}")),
        ]),
        "JobFileAppend" => u8::from(agent.append_output).to_string(),
        "JobRequeue" => u8::from(jobs.requeue_by_default).to_string(),
        "KillOnBadExit" => u8::from(config.steps.launch.kill_on_bad_exit).to_string(),
        "MaxArraySize" => jobs.max_array_size.to_string(),
        "MaxDBDMsgs" if !global.has(key) => {
            (2 * jobs.max_count as usize + 4 * config.nodes.len()).max(10_000).to_string()
        }
        "MaxJobCount" => jobs.max_count.to_string(),
        "MaxNodeCount" if !global.has(key) => config.nodes.len().to_string(),
        "MpiDefault" if global.is(key, "none") => NULL.into(),
        "OverTimeLimit" if jobs.over_time_limit.minutes().is_none() => "UNLIMITED".into(),
        "PreemptExemptTime" => long_form(config.preemption.exempt_time.as_secs()),
        "PreemptMode" => sluice_model::preemption::PreemptMode::list(&config.preemption.mode),
        "PreemptType" if config.preemption.by.is_some() && !global.has(key) => {
            "preempt/partition_prio".into()
        }
        "PriorityCalcPeriod" => long_form(priority.calculation_period.as_secs()),
        "PriorityDecayHalfLife" => long_form(priority.half_life.map_or(0, |length| length.as_secs())),
        "PriorityUsageResetPeriod" => priority.reset_period.to_string(),
        "PriorityFavorSmall" => yes_or_no(priority.favor_small),
        "PriorityMaxAge" => long_form(priority.max_age.as_secs()),
        "ProctrackType" if !agent.track_with_cgroup && !global.has(key) => "proctrack/linuxproc".into(),
        "PrologFlags" => prolog_flags(config),
        "PropagateResourceLimits" if global.has("PropagateResourceLimitsExcept") && !global.has(key) => {
            NULL.into()
        }
        "SelectTypeParameters" if config.scheduling.whole_nodes && !global.has(key) => "NONE".into(),
        "SelectTypeParameters" => global.text(key)?.to_uppercase(),
        "SlurmUser" => {
            let user = User::from_uid(Uid::from_raw(config.slurm_user.0)).ok().flatten();
            format!("{}({})", user.as_ref().map_or("nobody", |user| &user.name), config.slurm_user)
        }
        "SlurmctldLogFile" => path(controller.daemon.log_file.as_deref()),
        "SlurmctldPidFile" => path(controller.daemon.pid_file.as_deref()),
        "SlurmctldPort" => controller.endpoint.port.to_string(),
        "SlurmdLogFile" => path(agent.daemon.log_file.as_deref()),
        "SlurmdPidFile" => path(agent.daemon.pid_file.as_deref()),
        "SlurmdSpoolDir" => path(Some(&agent.daemon.state_dir)),
        "StateSaveLocation" => path(Some(&controller.daemon.state_dir)),
        _ => return None,
    })
}

fn list(items: impl IntoIterator<Item = Option<String>>) -> String {
    let items: Vec<_> = items.into_iter().flatten().collect();
    if items.is_empty() { NULL.into() } else { items.join(",") }
}

fn prolog_flags(config: &Config) -> String {
    let flags = config.agent.prolog_flags;
    let named = [
        (flags.alloc, "Alloc"),
        (flags.contain, "Contain"),
        (flags.run_in_job, "RunInJob"),
        (flags.no_hold, "NoHold"),
        (flags.force_requeue_on_fail, "ForceRequeueOnFail"),
        (flags.serial, "Serial"),
    ];
    list(named.map(|(is_on, name)| is_on.then(|| name.into())))
}

fn written(key: &Key, global: &Fields) -> String {
    match global.text(key.name).filter(|text| !text.ends_with("/none") || key.default == Some(text)) {
        None => NULL.into(),
        Some(text) if key.unit.is_empty() => text.into(),
        Some(text) => format!("{text} {}", key.unit),
    }
}
