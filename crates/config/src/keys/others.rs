//! The keys of slurm.conf's records, and of the files beside it.

use super::reasons::*;
use super::{Key, alias, extension, honoured, not_needed, unsupported};

const NEEDS_ASSOCIATIONS: &str = "as in Slurm, it acts only with AccountingStorageEnforce=associations";
const ALL_CPUS: &str = "the partition's jobs may use all of a node's CPUs";
const OWN_CGROUP: &str = "jobs' cgroups go beneath the one that noded was started in";

pub const NODE: &[Key] = &[
    honoured("NodeName"),
    not_needed("BcastAddr", TRANSPORT),
    honoured("Boards").or("1"),
    honoured("CoreSpecCount"),
    honoured("CoresPerSocket").or("1"),
    honoured("CpuBind"),
    honoured("CPUs"),
    honoured("CpuSpecList"),
    alias("Feature", "Features"),
    honoured("Features"),
    honoured("Gres"),
    honoured("MemSpecLimit"),
    honoured("NodeAddr"),
    honoured("NodeHostname"),
    unsupported("Parameters", "SlurmdParameters applies to every node"),
    honoured("Port"),
    alias("Procs", "CPUs"),
    honoured("RealMemory").or("1"),
    honoured("Reason"),
    unsupported("RestrictedCoresPerGPU", "any job may use any core"),
    honoured("Sockets"),
    honoured("SocketsPerBoard"),
    honoured("State").one_of(NODE_STATES),
    honoured("ThreadsPerCore").or("1"),
    honoured("TmpDisk").or("0"),
    unsupported("Topology", TOPOLOGY),
    unsupported("TRESWeights", "Weight alone orders nodes"),
    honoured("Weight").or("1"),
];

pub const NODE_STATES: &[Key] = &[
    honoured("DOWN"),
    honoured("DRAIN"),
    honoured("FAIL"),
    honoured("FUTURE"),
    honoured("UNKNOWN"),
    alias("DRAINED", "DRAIN"),
    alias("FAILING", "FAIL"),
    alias("IDLE", "UNKNOWN"),
    honoured("CLOUD"),
    unsupported("EXTERNAL", "every node runs noded"),
];

pub const NODE_SET: &[Key] = &[honoured("NodeSet"), honoured("Feature"), honoured("Nodes")];

pub const DOWN_NODES: &[Key] =
    &[honoured("DownNodes"), honoured("Reason"), honoured("State").or("DOWN").one_of(NODE_STATES)];

pub const PARTITION: &[Key] = &[
    honoured("PartitionName"),
    honoured("AllocNodes"),
    honoured("AllowAccounts").note(NEEDS_ASSOCIATIONS).or("ALL"),
    honoured("AllowGroups"),
    honoured("AllowQos").or("ALL"),
    unsupported("Alternate", "a partition that takes no jobs refuses them"),
    unsupported("CpuBind", "the nodes' CpuBind or TaskPluginParam applies"),
    honoured("Default"),
    honoured("DefaultTime"),
    honoured("DefCpuPerGPU"),
    honoured("DefMemPerCPU"),
    honoured("DefMemPerGPU"),
    honoured("DefMemPerNode"),
    honoured("DenyAccounts").note(NEEDS_ASSOCIATIONS),
    honoured("DenyQos"),
    honoured("DisableRootJobs"),
    honoured("Exclusive").one_of(EXCLUSIVE),
    unsupported("ExclusiveTopo", "jobs may share a block"),
    honoured("ExclusiveUser"),
    extension("Feature", "adds these features to the partition's nodes"),
    alias("Features", "Feature"),
    honoured("GraceTime"),
    honoured("Hidden"),
    honoured("LLN"),
    unsupported("MaxCPUsPerNode", ALL_CPUS).or("UNLIMITED"),
    unsupported("MaxCPUsPerSocket", ALL_CPUS).or("UNLIMITED"),
    honoured("MaxMemPerCPU"),
    honoured("MaxMemPerNode"),
    honoured("MaxNodes"),
    honoured("MaxTime"),
    honoured("MinNodes"),
    honoured("Nodes"),
    honoured("OverSubscribe").one_of(OVERSUBSCRIBE),
    honoured("OverTimeLimit"),
    unsupported("PowerDownOnIdle", "a node is powered down after its SuspendTime"),
    honoured("PreemptMode"),
    honoured("Priority").note("sets both `PriorityJobFactor` and `PriorityTier`"),
    honoured("PriorityJobFactor"),
    honoured("PriorityTier"),
    honoured("QOS"),
    honoured("ReqResv"),
    honoured("ResumeTimeout"),
    honoured("RootOnly"),
    unsupported("SelectTypeParameters", "the cluster's SelectTypeParameters applies"),
    alias("Shared", "OverSubscribe"),
    honoured("State"),
    honoured("SuspendTime"),
    honoured("SuspendTimeout"),
    unsupported("Topology", TOPOLOGY),
    honoured("TRESBillingWeights"),
];

pub const EXCLUSIVE: &[Key] = &[
    honoured("NO"),
    honoured("NODE"),
    honoured("USER"),
    unsupported("TOPO", "jobs get whole nodes, not whole blocks").read_as("NODE"),
];

pub const OVERSUBSCRIBE: &[Key] =
    &[honoured("EXCLUSIVE"), honoured("NO"), honoured("FORCE").counted(), honoured("YES").counted()];

pub const GRES: &[Key] = &[
    honoured("AutoDetect").one_of(AUTODETECT),
    honoured("Cores").note("for GPUs"),
    honoured("Count"),
    alias("CPUs", "Cores"),
    honoured("File"),
    alias("Files", "File"),
    honoured("Flags").list_of(GRES_FLAGS),
    honoured("Links").note("for GPUs"),
    honoured("MultipleFiles"),
    honoured("Name"),
    honoured("NodeName"),
    honoured("Type"),
];

pub const AUTODETECT: &[Key] = &[
    honoured("nvml"),
    honoured("rsmi").note("reads sysfs, and needs no ROCm library"),
    honoured("off"),
    alias("nvidia", "nvml"),
    unsupported("nrt", "only NVIDIA's and AMD's GPUs are detected; list others with File=").read_as("off"),
    unsupported("oneapi", "only NVIDIA's and AMD's GPUs are detected; list others with File=").read_as("off"),
];

pub const GRES_FLAGS: &[Key] = &[
    honoured("amd_gpu_env"),
    honoured("env_uuid"),
    honoured("intel_gpu_env"),
    honoured("no_gpu_env"),
    honoured("nvidia_gpu_env"),
    honoured("opencl_env"),
    not_needed("CountOnly", "a line without File only counts"),
    honoured("all_sharing"),
    honoured("one_sharing"),
    honoured("explicit"),
];

pub const CGROUP: &[Key] = &[
    honoured("AllowedRAMSpace").or("100"),
    honoured("AllowedSwapSpace").or("0"),
    unsupported("CgroupMountpoint", "cgroups are used where they are mounted").or("/sys/fs/cgroup"),
    honoured("CgroupPlugin").or("autodetect").one_of(CGROUP_PLUGINS),
    honoured("ConstrainCores").or("no"),
    honoured("ConstrainDevices").or("no"),
    honoured("ConstrainRAMSpace").or("no"),
    honoured("ConstrainSwapSpace").or("no"),
    not_needed("CgroupSlice", OWN_CGROUP),
    not_needed("EnableControllers", OWN_CGROUP),
    not_needed("IgnoreSystemd", OWN_CGROUP),
    not_needed("IgnoreSystemdOnFailure", OWN_CGROUP),
    not_needed("SystemdTimeout", OWN_CGROUP),
    unsupported("CgroupJobIdPaths", "noded chooses the names and controllers of its cgroups"),
    unsupported("EnableExtraControllers", "noded chooses the names and controllers of its cgroups"),
    honoured("MaxRAMPercent").or("100"),
    honoured("MaxSwapPercent").or("100"),
    honoured("MemorySwappiness"),
    honoured("MinRAMSpace").or("30"),
    unsupported("SignalChildrenProcesses", "a signal for a step always reaches all its processes"),
    not_needed("AllowedDevicesFile", REMOVED),
    not_needed("AllowedKmemSpace", REMOVED),
    not_needed("CgroupAutomount", REMOVED),
    not_needed("CgroupReleaseAgentDir", REMOVED),
    not_needed("ConstrainKmemSpace", REMOVED),
    not_needed("MaxKmemPercent", REMOVED),
    not_needed("MinKmemSpace", REMOVED),
    not_needed("TaskAffinity", REMOVED),
];

pub const CGROUP_PLUGINS: &[Key] =
    &[honoured("autodetect"), honoured("cgroup/v1"), honoured("cgroup/v2"), honoured("disabled")];

pub const SWITCH_LINE: &[Key] = &[
    honoured("SwitchName"),
    honoured("LinkSpeed").or("1").note("only shown, as in Slurm"),
    honoured("Nodes"),
    honoured("Switches"),
];

pub const BLOCK_LINE: &[Key] = &[honoured("BlockName"), honoured("BlockSizes"), honoured("Nodes")];

pub const SLUICE_TOML: &[Key] = &[
    extension("tls.keys", "the folder that `sluice init` fills").or("sluice-keys"),
    extension("tls.lifetime", "how long the certificate of a host that joined lasts without renewal")
        .or("365-0"),
    extension("controller.store", "the URL of the controller's database"),
    extension("controller.lease", "the seconds that a standby waits for a silent leader").or("5"),
    extension("accounting.store", "the URL of the accounting database"),
    extension("accounting.state_dir", "dbd's folder").or("/var/lib/sluice/dbd"),
    extension("accounting.log_file", "dbd's log"),
    extension("accounting.pid_file", "dbd's pid file"),
    extension(
        "scheduler.placement",
        "`pack` gives a job the fullest nodes that hold it, `first-fit` the first",
    )
    .or("pack"),
    extension(
        "scheduler.run_times",
        "`learned` orders and backfills by users' past run times as well as limits",
    )
    .or("limits"),
    extension("gang.gpu_partitions", "the partitions whose jobs take turns on GPUs as well as cores").list(),
    extension("gang.suspend_command", "a shell command to run before such a job is suspended"),
    extension("gang.resume_command", "a shell command to run after it is resumed"),
    extension("gang.command_timeout", "the seconds that either may take").or("60"),
    extension("default_gpus.partitions", "the GPUs of a job that asks for none, as `\"training=1, dev=2\"`"),
    extension("default_gpus.qos", "the same by QOS, which goes before the partition"),
    extension("gpu.nvml_library", "the NVML library to load"),
    extension(
        "gpu.driver_root",
        "the folder that holds the drivers' `dev/`, `proc/driver/` and `sys/class/`",
    )
    .or("/"),
    extension("gpu.pretend", "make up GPUs and their load, as `sluice up --demo` does").or("no"),
    extension("telemetry.interval", "the seconds between samples of GPUs and jobs").or("2"),
    extension("health.job_xids", "the XIDs that restart the GPU's job").list().or("94"),
    extension("health.gpu_xids", "those that also take the GPU out of service")
        .list()
        .or("46,48,62,64,74,95,110,119,120,136,140,143,158"),
    extension("health.node_xids", "those that also drain the node; a GPU that vanishes counts as 79")
        .list()
        .or("79"),
    extension("mig.nodes", "the nodes whose idle GPUs are repartitioned for the jobs that wait").list(),
    extension("mig.profiles", "the MIG profiles that they offer, as `\"1g.10gb, 3g.40gb\"`").list(),
    extension("mps.nodes", "the nodes on which noded runs the MPS control daemon").list(),
    extension("mps.control_program", "that daemon's program").or("nvidia-cuda-mps-control"),
    extension("waste.idle_percent", "a GPU that is less busy than this is idle").or("5"),
    extension("waste.idle_time", "an idle spell that is longer than this is waste").or("30"),
    extension("waste.warn_idle_jobs", "warn a job once all its GPUs have been idle that long").or("no"),
    extension("waste.end_idle_jobs", "warn it, and then end it").or("no"),
    extension("waste.grace_time", "the time from the warning to the end").or("15"),
    extension(
        "waste.advise_users",
        "at submission, suggest fewer GPUs to a user who made little use of them",
    )
    .or("no"),
    extension("waste.advice_percent", "the mean use below which it does").or("40"),
    extension("waste.advice_period", "the time over which that is taken").or("7-0"),
    extension("waste.advice_gpu_hours", "the fewest measured GPU-hours that it goes by").or("1"),
    extension("waste.cut_priority", "lower the priority of a team that keeps wasting GPUs").or("no"),
    extension("waste.cut_percent", "by how much").or("10"),
    extension("waste.team_percent", "the part of its GPU time that a team may waste").or("20"),
    extension("waste.team_period", "the time over which that is taken").or("7-0"),
    extension("waste.team_periods", "how many such periods running bring the cut").or("2"),
    extension("waste.review_interval", "how often users and teams are judged again").or("60"),
    extension(
        "chargeback.rates",
        "the price of a GPU-hour, as `[\"h100=2.50\", \"h100=3.00 from 2027-01-01\"]`",
    )
    .list(),
    extension(
        "cloud.prices",
        "the price of an hour of a node that is started on demand, as `[\"cloud[1-8]=32.77\"]`",
    )
    .list(),
    extension("chargeback.currency", "the name of their currency").or("USD"),
    extension("cache.dir", "where nodes keep images and datasets, if not in `SlurmdSpoolDir`"),
    extension("cache.images", "the most that a node keeps of images, as a size or a part of that disk")
        .or("25%"),
    extension("cache.datasets", "the same for datasets").or("50%"),
    extension("datasets.mount_root", "the folder in which a job finds its datasets").or("/datasets"),
    extension("containers.mount_home", "the default of `--container-mount-home`").or("no"),
    extension("containers.remap_root", "the default of `--container-remap-root`").or("no"),
    extension("containers.writable", "the default of `--container-writable`").or("yes"),
    extension("containers.entrypoint", "the default of `--container-entrypoint`").or("no"),
    extension(
        "containers.http_registries",
        "the registries that are reached without TLS, as those on loopback are",
    )
    .list(),
    extension("containers.cdi_dirs", "the folders of the CDI specs that name the GPU driver's files")
        .list()
        .or("/etc/cdi,/var/run/cdi"),
    extension("elastic.pause", "the seconds that an elastic job keeps a size before it grows").or("60"),
];
