//! The checked configuration: what the daemons work from.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::access::Private;
use sluice_model::gres::GresPolicy;
use sluice_model::ids::{JobId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::node::NodeSpec;
use sluice_model::partition::Partition;
use sluice_model::priority::PriorityPolicy;
use sluice_model::resources::Memory;
use sluice_model::spec::LimitKind;
use sluice_model::time::TimeLimit;
use sluice_model::topology::Topology;
use sluice_model::view::Setting;

use crate::GresLine;

/// Where a daemon finds its configuration, and what `sluice up` overrides in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Source {
    /// slurm.conf
    pub file: PathBuf,
    /// Puts everything a daemon writes beneath one folder: `ctld/`, `dbd/`, `spool/NODE/`, `keys/`,
    /// `run/{ctld,dbd,noded-NODE}.pid` and `log/{ctld,dbd,noded-NODE}.log`.
    pub state: Option<PathBuf>,
    pub controller_address: Option<SocketAddr>,
    pub accounting_address: Option<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// slurm.conf, as an absolute path.
    pub file: PathBuf,
    /// A hash of the settings in slurm.conf and cgroup.conf, which should be the same on every host.
    pub fingerprint: u64,
    pub cluster_name: String,
    pub slurm_user: Uid,
    /// `PrivateData`
    pub private: Vec<Private>,
    /// The folder that `sluice init` fills.
    pub keys: PathBuf,
    /// How long the certificate of a host that joined lasts without renewal.
    pub certificate_lifetime: Duration,
    /// The files that this was read from.
    pub bundle: Arc<crate::bundle::Bundle>,
    pub controller: ControllerSettings,
    pub limits: crate::LimitSettings,
    pub accounting: AccountingSettings,
    pub agent: AgentSettings,
    pub gpus: crate::GpuSettings,
    pub health_check: Option<crate::HealthCheck>,
    pub waste: crate::WasteSettings,
    pub staging: crate::staging::StagingSettings,
    /// How long an elastic job keeps a size before it grows.
    pub elastic_pause: Duration,
    pub web: crate::web::WebSettings,
    pub submit_rules: Option<crate::integrations::SubmitRules>,
    pub metrics: Option<crate::integrations::Metrics>,
    /// Where Elasticsearch takes finished jobs in bulk.
    pub completion_sink: Option<url::Url>,
    pub rates: crate::rates::Rates,
    pub power: Option<crate::power::PowerSaving>,
    pub binding: crate::DefaultBinding,
    pub cgroup: CgroupSettings,
    pub jobs: JobSettings,
    pub steps: StepSettings,
    pub scheduling: SchedulingSettings,
    pub priority: PriorityPolicy,
    pub preemption: sluice_model::preemption::PreemptionPolicy,
    pub reservations: crate::ReservationSettings,
    /// In name order.
    pub nodes: Vec<NodeSpec>,
    pub node_sets: Vec<NodeSet>,
    pub partitions: Vec<Partition>,
    pub topology: Arc<Topology>,
    pub gres: GresPolicy,
    pub gres_lines: Vec<GresLine>,
    /// What `scontrol show config` prints.
    pub shown: Vec<Setting>,
}

/// A host and port that a daemon is reached at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    /// A name or an address.
    pub address: String,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Error,
    Info,
    Debug,
}

/// What every daemon has. For node agents the paths may hold `%n` and `%h`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DaemonSettings {
    /// `StateSaveLocation`, `SlurmdSpoolDir`, or dbd's folder.
    pub state_dir: PathBuf,
    pub pid_file: Option<PathBuf>,
    /// Without one, the log goes to standard error.
    pub log_file: Option<PathBuf>,
    pub log_level: LogLevel,
}

/// What happens when a node that is DOWN registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReturnToService {
    Never,
    IfItWasUnresponsive,
    Always,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ControllerSettings {
    pub daemon: DaemonSettings,
    /// The first `SlurmctldHost`, and the others.
    pub endpoint: Endpoint,
    pub standbys: Vec<Endpoint>,
    /// How long after a leader's last word to the store a standby may take over.
    pub lease: Duration,
    /// A `postgres://` or `sqlite://` URL; without one, SQLite in the daemon's folder.
    pub store_url: Option<String>,
    /// `SlurmdTimeout`; `None` never gives a node up.
    pub node_timeout: Option<Duration>,
    pub return_to_service: ReturnToService,
    /// `MailProg`
    pub mail_program: PathBuf,
    pub mail_domain: Option<String>,
    /// `PrologSlurmctld` and `EpilogSlurmctld`
    pub prolog: Vec<PathBuf>,
    pub epilog: Vec<PathBuf>,
    /// `ReconfigFlags=KeepPartInfo`
    pub keep_partition_edits: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AccountingSettings {
    /// Whether history is kept: `AccountingStorageType=accounting_storage/slurmdbd`, or under `sluice up`.
    pub enabled: bool,
    pub daemon: DaemonSettings,
    pub endpoint: Endpoint,
    /// As for the controller.
    pub store_url: Option<String>,
    /// The `gres/...` and `license/...` names in `AccountingStorageTRES`. Only these are shown in TRES lists, with
    /// `gres/gpu` always among them.
    pub tracked_gres: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PrologFlags {
    /// Run the prolog on every node at allocation. `Contain` implies it.
    pub alloc: bool,
    pub contain: bool,
    /// Start the script without waiting for the other nodes' prologs.
    pub no_hold: bool,
    /// Run one prolog or epilog at a time on a node.
    pub serial: bool,
    /// After a failed prolog, requeue the job even if it is `--no-requeue`, and do not hold it.
    pub force_requeue_on_fail: bool,
    /// Run the prolog and epilog inside the job's cgroup.
    pub run_in_job: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AgentSettings {
    pub daemon: DaemonSettings,
    /// `SlurmdParameters=config_overrides`: believe the configuration over the hardware.
    pub config_overrides: bool,
    /// `ProctrackType=proctrack/cgroup`
    pub track_with_cgroup: bool,
    /// `TaskPlugin` has `task/cgroup`, so cgroup.conf's limits apply.
    pub confine_with_cgroup: bool,
    /// `TaskPlugin` has `task/affinity`.
    pub bind_with_affinity: bool,
    /// `JobAcctGatherType` is set.
    pub gather_usage: bool,
    /// These two may be glob patterns.
    pub prolog: Vec<PathBuf>,
    pub epilog: Vec<PathBuf>,
    pub prolog_flags: PrologFlags,
    pub prolog_timeout: Option<Duration>,
    pub epilog_timeout: Option<Duration>,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    pub kill_wait: Duration,
    pub unkillable_timeout: Duration,
    pub unkillable_program: Option<PathBuf>,
    /// `PropagateResourceLimits`, less `PropagateResourceLimitsExcept`.
    pub propagated_limits: Vec<LimitKind>,
    /// `JobFileAppend`
    pub append_output: bool,
    pub tmp_fs: PathBuf,
    /// sluice.toml's `[gpu] nvml_library`; without one, `libnvidia-ml.so.1` on the library path.
    pub nvml_library: Option<PathBuf>,
    /// sluice.toml's `[gpu] driver_root`: the folder whose `dev/` and `proc/driver/` hold the NVIDIA
    /// driver's files. `/` unless the driver runs in a container.
    pub driver_root: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupVersion {
    Detect,
    V1,
    V2,
    Disabled,
}

/// cgroup.conf
#[derive(Debug, Clone, PartialEq)]
pub struct CgroupSettings {
    pub version: CgroupVersion,
    pub constrain_cores: bool,
    pub constrain_devices: bool,
    pub constrain_memory: bool,
    pub constrain_swap: bool,
    /// Percent of the job's memory.
    pub allowed_memory_percent: f64,
    pub allowed_swap_percent: f64,
    /// Percent of the node's memory.
    pub max_memory_percent: f64,
    pub max_swap_percent: f64,
    pub min_memory_mb: u64,
    pub swappiness: Option<u32>,
}

/// `EnforcePartLimits`: whether a job beyond its partitions' limits is refused or waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EnforcePartitionLimits {
    No,
    Any,
    All,
}

#[derive(Debug, Clone, PartialEq)]
pub struct JobSettings {
    pub first_id: JobId,
    pub max_id: JobId,
    pub max_count: u32,
    /// One more than the highest index.
    pub max_array_size: u32,
    /// `SchedulerParameters=max_array_tasks`
    pub max_array_tasks: Option<u32>,
    /// `SchedulerParameters=max_script_size`
    pub max_script_bytes: usize,
    pub max_tasks_per_node: u32,
    /// `MinJobAge`; `None` keeps ended jobs for ever.
    pub keep_ended: Option<Duration>,
    pub requeue_by_default: bool,
    /// `SchedulerParameters=requeue_delay`; none unless set, as no credential has to expire first.
    pub requeue_delay: Duration,
    pub max_batch_requeue: u32,
    pub requeue_exit: IndexSet,
    pub requeue_exit_hold: IndexSet,
    /// `SchedulerParameters=nohold_on_prolog_fail`
    pub no_hold_on_prolog_fail: bool,
    /// `DependencyParameters=kill_invalid_depend`
    pub kill_invalid_dependencies: bool,
    pub enforce_partition_limits: EnforcePartitionLimits,
    pub over_time_limit: TimeLimit,
    pub disable_root_jobs: bool,
    /// `SchedulerParameters=enable_user_top`
    pub users_may_top: bool,
    /// Not under `disable_job_shrink`.
    pub may_shrink: bool,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu_mb: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StepSettings {
    pub launch: LaunchSettings,
    /// `MaxStepCount`
    pub max_count: u32,
    /// `MpiParams=ports`
    pub ports: IndexSet,
    /// How long srun or salloc has to call again, once a daemon's restart or the network has cut it off.
    pub inactive_limit: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SchedulingSettings {
    /// `SchedulerType=sched/backfill`
    pub backfill: bool,
    /// `bf_window`: how far ahead starts are planned.
    pub backfill_window: Duration,
    /// `bf_max_job_test`: how many waiting jobs get a planned start.
    pub backfill_depth: u32,
    /// `bf_max_job_array_resv`: how many of an array's tasks do.
    pub backfill_array_tasks: u32,
    /// `bf_interval`: the longest that planned starts go without being renewed.
    pub backfill_interval: Duration,
    /// `CR_Memory` and the like.
    pub memory_is_consumed: bool,
    /// `SelectType=select/linear`
    pub whole_nodes: bool,
    /// `CR_LLN`
    pub least_loaded: bool,
    /// `scheduler.placement` is `pack`, not `first-fit`.
    pub packs: bool,
    /// `scheduler.run_times` is `learned`, not `limits`.
    pub learns_run_times: bool,
    /// The longest that a job waits for its `--switches`.
    pub max_switch_wait: Duration,
    /// `CR_ONE_TASK_PER_CORE`
    pub one_task_per_core: bool,
    /// `SchedulerParameters=max_gpu_job_launch`
    pub max_gpu_launches: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeSet {
    pub name: String,
    pub nodes: Vec<String>,
}
