//! The settings of the three daemons.

use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use sluice_model::ids::Uid;
use sluice_model::node::NodeSpec;
use sluice_model::spec::LimitKind;

use crate::fields::Fields;
use crate::problems::excerpt;
use crate::settings::*;
use crate::sluice_toml;
use crate::values::{self, Parsed, absolute_path, host_address, is_any_of};

/// Slurm's `PrologEpilogTimeout` for no timeout.
const NO_SCRIPT_TIMEOUT: &str = "65534";
/// The resources that Slurm lists without being asked.
pub(crate) const BUILT_IN_TRES: &[&str] =
    &["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];

pub(crate) struct Inputs<'a> {
    pub global: &'a Fields<'a>,
    pub toml: &'a Fields<'a>,
    pub source: &'a Source,
}

impl Inputs<'_> {
    /// Whether this is `sluice up` without root, which serves one user and cannot count on cgroups.
    fn is_personal(&self) -> bool {
        self.source.state.is_some() && !geteuid().is_root()
    }

    pub fn slurm_user(&self) -> Uid {
        if self.is_personal() { Uid(geteuid().as_raw()) } else { self.global.value("SlurmUser", user) }
    }

    /// A path in sluice.toml starts from that file's folder.
    pub fn toml_path(&self, key: &str) -> Option<PathBuf> {
        Some(self.source.file.parent()?.join(self.toml.text(key)?))
    }

    pub fn keys(&self) -> PathBuf {
        let overridden = self.source.state.as_ref().map(|state| state.join("keys"));
        overridden.or_else(|| self.toml_path("tls.keys")).unwrap_or_default()
    }

    /// Moves a daemon's files beneath `--state`, if that is given.
    pub fn relocate(&self, daemon: DaemonSettings, folder: &str, name: &str) -> DaemonSettings {
        let Some(state) = &self.source.state else { return daemon };
        DaemonSettings {
            state_dir: state.join(folder),
            pid_file: Some(state.join(format!("run/{name}.pid"))),
            log_file: Some(state.join(format!("log/{name}.log"))),
            log_level: daemon.log_level,
        }
    }

    fn slurm_daemon(&self, state_key: &str, prefix: &str) -> DaemonSettings {
        DaemonSettings {
            state_dir: self.global.value(state_key, absolute_path),
            pid_file: Some(self.global.value(&format!("{prefix}PidFile"), absolute_path)),
            log_file: self.global.given(&format!("{prefix}LogFile"), absolute_path),
            log_level: self.global.given(&format!("{prefix}Debug"), log_level).unwrap_or(LogLevel::Info),
        }
    }

    pub fn controller(&self) -> ControllerSettings {
        let global = self.global;
        let store_url = sluice_toml::store_url(self.toml, "controller.store");
        let (endpoint, mut standbys) = self.controller_hosts(store_url.as_deref());
        // One address leads to one controller, as under `sluice up`.
        standbys.retain(|_| self.source.controller_address.is_none());
        ControllerSettings {
            daemon: self.relocate(self.slurm_daemon("StateSaveLocation", "Slurmctld"), "ctld", "ctld"),
            endpoint: redirect(endpoint, self.source.controller_address),
            standbys,
            lease: self.lease(),
            store_url,
            node_timeout: global.value("SlurmdTimeout", values::timeout),
            return_to_service: match global.value("ReturnToService", values::within(0..=2u8)) {
                0 => ReturnToService::Never,
                1 => ReturnToService::IfItWasUnresponsive,
                _ => ReturnToService::Always,
            },
            mail_program: global.value("MailProg", absolute_path),
            mail_domain: global.given("MailDomain", values::text),
            prolog: global.each("PrologSlurmctld", absolute_path),
            epilog: global.each("EpilogSlurmctld", absolute_path),
            keep_partition_edits: global.words("ReconfigFlags").has("KeepPartInfo"),
        }
    }

    pub fn accounting(&self) -> AccountingSettings {
        let global = self.global;
        let host = global.value("AccountingStorageHost", host_address);
        let port = global.value("AccountingStoragePort", values::port);
        let daemon = DaemonSettings {
            state_dir: self.toml_path("accounting.state_dir").unwrap_or_default(),
            pid_file: self.toml_path("accounting.pid_file"),
            log_file: self.toml_path("accounting.log_file"),
            log_level: LogLevel::Info,
        };
        let enabled =
            self.source.state.is_some() || global.is("AccountingStorageType", "accounting_storage/slurmdbd");
        if !enabled {
            let needed = "AccountingStorageType=accounting_storage/slurmdbd";
            self.toml.warn("accounting.store", format!("no history is kept without {needed} in slurm.conf"));
        }
        AccountingSettings {
            enabled,
            daemon: self.relocate(daemon, "dbd", "dbd"),
            endpoint: redirect(
                Endpoint { address: host.clone(), host, port },
                self.source.accounting_address,
            ),
            store_url: sluice_toml::store_url(self.toml, "accounting.store"),
            tracked_gres: tracked_gres(global),
        }
    }

    pub fn agent(&self) -> AgentSettings {
        let global = self.global;
        let task_plugins = global.words("TaskPlugin");
        let script_timeout = |key: &str| {
            let parse = |text: &str| if text == NO_SCRIPT_TIMEOUT { Ok(None) } else { values::timeout(text) };
            let both = global.value("PrologEpilogTimeout", parse);
            global.given(key, parse).unwrap_or(both)
        };
        AgentSettings {
            daemon: self.relocate(self.slurm_daemon("SlurmdSpoolDir", "Slurmd"), "spool/%n", "noded-%n"),
            config_overrides: global.words("SlurmdParameters").has("config_overrides"),
            track_with_cgroup: global.is("ProctrackType", "proctrack/cgroup")
                && (global.has("ProctrackType") || !self.is_personal()),
            confine_with_cgroup: task_plugins.has("task/cgroup"),
            bind_with_affinity: task_plugins.has("task/affinity"),
            gather_usage: global.has("JobAcctGatherType")
                && !global.is("JobAcctGatherType", "jobacct_gather/none"),
            prolog: global.each("Prolog", absolute_path),
            epilog: global.each("Epilog", absolute_path),
            prolog_flags: prolog_flags(global),
            prolog_timeout: script_timeout("PrologTimeout"),
            epilog_timeout: script_timeout("EpilogTimeout"),
            task_prolog: global.given("TaskProlog", absolute_path),
            task_epilog: global.given("TaskEpilog", absolute_path),
            kill_wait: global.value("KillWait", values::seconds),
            unkillable_timeout: global.value("UnkillableStepTimeout", values::seconds),
            unkillable_program: global.given("UnkillableStepProgram", absolute_path),
            propagated_limits: propagated_limits(global),
            append_output: global.value("JobFileAppend", values::yes_or_no),
            tmp_fs: global.value("TmpFS", absolute_path),
            // A bare name is for the dynamic loader to find.
            nvml_library: match self.toml.text("gpu.nvml_library") {
                Some(name) if !name.contains('/') => Some(name.into()),
                _ => self.toml_path("gpu.nvml_library"),
            },
            driver_root: self.toml_path("gpu.driver_root").unwrap_or_default(),
        }
    }
}

impl DaemonSettings {
    /// These settings with the node's name for `%n` and its host name for `%h`.
    pub fn for_node(&self, node: &NodeSpec) -> Self {
        let expand = |path: &Path| expand_for(node, path);
        Self {
            state_dir: expand(&self.state_dir),
            pid_file: self.pid_file.as_deref().map(expand),
            log_file: self.log_file.as_deref().map(expand),
            log_level: self.log_level,
        }
    }
}

impl AgentSettings {
    /// `TmpFS`, which may hold `%n` and `%h` too.
    pub fn tmp_fs_of(&self, node: &NodeSpec) -> PathBuf {
        expand_for(node, &self.tmp_fs)
    }
}

pub(crate) fn expand_for(node: &NodeSpec, path: &Path) -> PathBuf {
    let (mut rest, mut expanded) = (path.as_os_str().as_bytes(), Vec::new());
    while !rest.is_empty() {
        let (part, taken) = match rest {
            [b'%', b'n', ..] => (node.name.as_bytes(), 2),
            [b'%', b'h', ..] => (node.hostname.as_bytes(), 2),
            _ => (&rest[..1], 1),
        };
        expanded.extend(part);
        rest = &rest[taken..];
    }
    PathBuf::from(std::ffi::OsString::from_vec(expanded))
}

fn redirect(endpoint: Endpoint, to: Option<SocketAddr>) -> Endpoint {
    match to {
        Some(to) => Endpoint { address: to.ip().to_string(), port: to.port(), ..endpoint },
        None => endpoint,
    }
}

fn user(name: &str) -> Parsed<Uid> {
    match User::from_name(name) {
        Ok(Some(user)) => Ok(Uid(user.uid.as_raw())),
        Ok(None) => name.parse().map(Uid).map_err(|_| "this host has no such user".into()),
        Err(error) => Err(format!("cannot look up the user: {error}")),
    }
}

fn log_level(text: &str) -> Parsed<LogLevel> {
    const NAMES: [&str; 10] =
        ["quiet", "fatal", "error", "info", "verbose", "debug", "debug2", "debug3", "debug4", "debug5"];
    match NAMES.iter().position(|name| name.eq_ignore_ascii_case(text)).or_else(|| text.parse().ok()) {
        Some(0..=2) => Ok(LogLevel::Error),
        Some(3..=4) => Ok(LogLevel::Info),
        Some(_) => Ok(LogLevel::Debug),
        None => Err(format!("expected one of {}", NAMES.join(", "))),
    }
}

fn tracked_gres(global: &Fields) -> Vec<String> {
    const KEY: &str = "AccountingStorageTRES";
    let mut tracked = vec![sluice_model::tres::GPU.to_string()];
    for item in values::items(global.text(KEY).unwrap_or_default()) {
        if let Some(name) = values::gres_tres(item).or_else(|| crate::limits::license_tres(item)) {
            tracked.push(name);
        } else if item.contains('/') && !is_any_of(item, BUILT_IN_TRES) {
            global.warn(KEY, format!("{KEY}={} is not supported: it is not recorded", excerpt(item)));
        } else if !is_any_of(item, BUILT_IN_TRES) {
            global.error(
                KEY,
                format!("{KEY}={} is unknown; expected a name like gres/gpu:h100", excerpt(item)),
            );
        }
    }
    tracked.sort();
    tracked.dedup();
    tracked
}

fn prolog_flags(global: &Fields) -> PrologFlags {
    let words = global.words("PrologFlags");
    let (no_hold, run_in_job) = (words.has("NoHold"), words.has("RunInJob"));
    let contain = run_in_job || words.has("Contain");
    if no_hold && contain {
        global.error("PrologFlags", "PrologFlags=NoHold cannot be combined with Contain, RunInJob or X11");
    }
    let force_requeue_on_fail = words.has("ForceRequeueOnFail");
    PrologFlags {
        alloc: contain || no_hold || force_requeue_on_fail || words.has("Alloc") || words.has("DeferBatch"),
        contain,
        no_hold,
        serial: words.has("Serial"),
        force_requeue_on_fail,
        run_in_job,
    }
}

fn propagated_limits(global: &Fields) -> Vec<LimitKind> {
    let kinds = |text: &str| match text.to_ascii_uppercase().as_str() {
        "ALL" => Ok(LimitKind::ALL.to_vec()),
        "NONE" => Ok(Vec::new()),
        list => values::items(list).map(|item| values::parsed(item.trim_start_matches("RLIMIT_"))).collect(),
    };
    let wanted: Vec<LimitKind> = global.value("PropagateResourceLimits", kinds);
    let excepted = global.value("PropagateResourceLimitsExcept", kinds);
    LimitKind::ALL.iter().copied().filter(|kind| wanted.contains(kind) && !excepted.contains(kind)).collect()
}
