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
