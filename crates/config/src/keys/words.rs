//! The words that the values of slurm.conf's cluster-wide keys are made of.

use super::reasons::*;
use super::{Key, alias, extension, honoured, not_needed, unsupported};

const WHOLE_CORES: &str = "whole cores are allocated, so a node with several threads a core is a warning";
const TOPOLOGY_TREE: &str = "Slurm ignores it too; TopologyPlugin=topology/tree describes the network, and Links= in gres.conf the GPUs'";
const NAME_ORDER: &str = "a job's nodes are ranked in name order";
const ONE_PLAN: &str = "each job gets its earliest plan, on the closest nodes that it can have then";
const FLAT: &str = "placement treats the network as flat";

pub const ACCOUNTING_TYPES: &[Key] =
    &[honoured("accounting_storage/slurmdbd"), honoured("accounting_storage/none")];

pub const ENFORCEMENT: &[Key] = &[
    honoured("all"),
    honoured("associations"),
    honoured("limits"),
    honoured("nojobs"),
    honoured("none"),
    honoured("nosteps"),
    honoured("qos"),
    honoured("safe"),
    honoured("wckeys"),
    alias("0", "none"),
    alias("1", "associations"),
    alias("2", "limits"),
];

pub const STORE_FLAGS: &[Key] = &[
    not_needed("job_comment", "comments are always recorded"),
    unsupported("job_env", "scripts, environments and extra fields are not recorded"),
    unsupported("job_extra", "scripts, environments and extra fields are not recorded"),
    unsupported("job_script", "scripts, environments and extra fields are not recorded"),
    unsupported("no_stdio", "the names of a job's output files are recorded"),
];

pub const BROADCAST: &[Key] = &[honoured("Compression"), honoured("DestDir"), honoured("send_libs")];

pub const DEPENDENCY: &[Key] = &[
    honoured("kill_invalid_depend"),
    not_needed("max_depend_depth", TUNING),
    unsupported("disable_remote_singleton", FEDERATION),
];

pub const GATHER_TYPES: &[Key] =
    &[honoured("jobacct_gather/cgroup"), honoured("jobacct_gather/linux"), honoured("jobacct_gather/none")];

pub const GATHER: &[Key] = &[
    unsupported("DisableGPUAcct", "GPU use is always sampled"),
    unsupported("NoShared", "memory use is measured in one way only"),
    unsupported("UsePss", "memory use is measured in one way only"),
    unsupported("no_file_cache", "memory use is measured in one way only"),
    unsupported("OverMemoryKill", "only ConstrainRAMSpace in cgroup.conf enforces memory limits"),
    not_needed("NoOverMemoryKill", REMOVED),
];

pub const SPARED_STATES: &[Key] = &[
    honoured("CLOUD"),
    honoured("DOWN"),
    honoured("DRAIN"),
    honoured("FAIL"),
    honoured("INVALID_REG"),
    honoured("MAINTENANCE"),
    honoured("NOT_RESPONDING"),
    honoured("RESERVED"),
    not_needed("DYNAMIC_FUTURE", "no node is in this state"),
    not_needed("DYNAMIC_NORM", "no node is in this state"),
    not_needed("PERFCTRS", "no node is in this state"),
    unsupported("PLANNED", "a node that a job is planned on may be powered down"),
];

pub const HEALTH_CHECK_STATES: &[Key] = &[
    honoured("ALLOC"),
    honoured("ANY"),
    honoured("CYCLE"),
    honoured("IDLE"),
    honoured("MIXED"),
    honoured("NONDRAINED_IDLE"),
    honoured("START_ONLY"),
    unsupported("REBOOT_ONLY", "it runs at every start of the agent").read_as("START_ONLY"),
];

pub const JOB_DEFAULTS: &[Key] = &[honoured("DefCpuPerGPU"), honoured("DefMemPerGPU")];

pub const LAUNCH: &[Key] = &[
    unsupported("batch_step_set_cpu_freq", FREQUENCY),
    unsupported("cray_net_exclusive", SWITCH),
    not_needed("disable_send_gids", TUNING),
    not_needed("send_gids", TUNING),
    not_needed("lustre_no_flush", TUNING),
    not_needed("mem_sort", TUNING),
    not_needed("slurmstepd_memlock", TUNING),
    not_needed("slurmstepd_memlock_all", TUNING),
    unsupported("enable_nss_slurm", "each node looks users up itself"),
    unsupported("mpir_use_nodeaddr", "srun has no MPIR interface for debuggers"),
    honoured("test_exec"),
    honoured("use_interactive_step"),
    unsupported("ulimit_pam_adopt", "jobs start without a PAM session"),
];

pub const MPI_TYPES: &[Key] = &[
    honoured("none"),
    honoured("pmi2"),
    honoured("pmix"),
    alias("mpi/none", "none"),
    alias("mpi/pmi2", "pmi2"),
    alias("mpi/pmix", "pmix"),
    alias("pmix_v2", "pmix"),
    alias("pmix_v3", "pmix"),
    alias("pmix_v4", "pmix"),
    alias("pmix_v5", "pmix"),
    alias("pmix_v6", "pmix"),
    unsupported("cray_shasta", "steps get no MPI support unless they ask with --mpi"),
    unsupported("openmpi", "steps get no MPI support unless they ask with --mpi"),
];

pub const MPI: &[Key] = &[
    honoured("ports"),
    unsupported("disable_slurm_hydra_bootstrap", "set HYDRA_BOOTSTRAP in the job to choose another launcher"),
];

pub const PRIORITY_FLAGS: &[Key] = &[
    honoured("ACCRUE_ALWAYS"),
    honoured("NO_NORMAL_ALL"),
    honoured("NO_NORMAL_PART"),
    honoured("NO_NORMAL_TRES"),
    honoured("SMALL_RELATIVE_TO_TIME"),
    unsupported("CALCULATE_RUNNING", "a waiting job's priority is what its factors give, up or down"),
    unsupported("INCR_ONLY", "a waiting job's priority is what its factors give, up or down"),
    honoured("DEPTH_OBLIVIOUS"),
    honoured("FAIR_TREE"),
    honoured("NO_FAIR_TREE"),
    honoured("NO_NORMAL_ASSOC"),
    honoured("NO_NORMAL_QOS"),
    honoured("MAX_TRES"),
    honoured("MAX_TRES_GRES"),
];

pub const PRIORITY_TYPES: &[Key] = &[honoured("priority/basic"), honoured("priority/multifactor")];

pub const PROCTRACK_TYPES: &[Key] = &[
    honoured("proctrack/cgroup"),
    honoured("proctrack/linuxproc"),
    alias("proctrack/pgid", "proctrack/linuxproc"),
];

pub const PROLOG_FLAGS: &[Key] = &[
    honoured("Alloc"),
    honoured("Contain").note("implies `Alloc`"),
    honoured("DeferBatch").note("implies `Alloc`"),
    honoured("ForceRequeueOnFail"),
    honoured("NoHold"),
    honoured("RunInJob"),
    honoured("Serial"),
    unsupported("X11", "X11 is not forwarded").read_as("Contain"),
];

pub const RECONFIG_FLAGS: &[Key] = &[
    honoured("KeepPartInfo"),
    unsupported("KeepPartState", "without KeepPartInfo, partitions return to their configured state"),
    unsupported("KeepNodeStateFuture", "a node's FUTURE state comes from slurm.conf"),
    not_needed("KeepPowerSaveSettings", "scontrol does not change them"),
];

pub const SCHEDULER: &[Key] = &[
    honoured("bf_interval").or("30").note("an upper bound; -1 turns backfill off"),
    honoured("bf_max_job_array_resv").or("20"),
    honoured("bf_max_job_test").or("500"),
    honoured("bf_window").or("1440").note("minutes"),
    honoured("enable_user_top"),
    honoured("max_array_tasks"),
    honoured("max_script_size").or("4194304"),
    honoured("kill_invalid_depend").note("as in `DependencyParameters`"),
    honoured("nohold_on_prolog_fail"),
    honoured("requeue_delay").or("0"),
    extension("max_gpu_job_launch", "the most GPU jobs being launched at once"),
    not_needed("batch_sched_delay", EVENTS),
    not_needed("bf_continue", EVENTS),
    not_needed("bf_max_job_start", EVENTS),
    not_needed("bf_max_time", EVENTS),
    not_needed("bf_yield_interval", EVENTS),
    not_needed("bf_yield_rpc_cnt", EVENTS),
    not_needed("bf_yield_sleep", EVENTS),
    not_needed("build_queue_timeout", EVENTS),
    not_needed("default_queue_depth", EVENTS),
    not_needed("defer", EVENTS),
    not_needed("defer_batch", EVENTS),
    not_needed("max_rpc_cnt", EVENTS),
    not_needed("max_sched_time", EVENTS),
    not_needed("partition_job_depth", EVENTS),
    not_needed("sched_interval", EVENTS),
    not_needed("sched_max_job_start", EVENTS),
    not_needed("sched_min_interval", EVENTS),
    not_needed("bf_node_space_size", "plans use exact times"),
    not_needed("bf_resolution", "plans use exact times"),
    not_needed("bf_running_job_reserve", "plans use exact times"),
    not_needed("bf_window_linear", "plans use exact times"),
    not_needed("correspond_after_task_cnt", TUNING),
    not_needed("no_env_cache", TUNING),
    not_needed("reduce_completing_frag", TUNING),
    unsupported("time_min_as_soft_limit", "--time-min is only a lower bound"),
    honoured("allow_zero_lic"),
    honoured("bf_licenses"),
    not_needed("bf_allow_magnetic_slot", "jobs are always planned in magnetic reservations too"),
    honoured("assoc_limit_stop"),
    not_needed("assoc_limit_continue", "a job that a limit holds keeps no other from starting"),
    unsupported("bb_array_stage_cnt", BURST_BUFFERS),
    unsupported("bf_busy_nodes", PLACEMENT),
    unsupported("Ignore_NUMA", PLACEMENT),
    unsupported("pack_serial_at_end", PLACEMENT),
    not_needed("bf_hetjob_immediate", "a heterogeneous job starts as soon as all of it fits"),
    unsupported("bf_hetjob_prio", "a heterogeneous job has the priority of its lowest component"),
    unsupported("disable_hetjob_steps", "a step may always span components"),
    not_needed("enable_hetjob_steps", "a step may always span components"),
    unsupported("whole_hetjob", "a command that names a component acts on that one"),
    unsupported("bf_job_part_count_reserve", PLANNING),
    unsupported("bf_max_job_assoc", PLANNING),
    unsupported("bf_max_job_part", PLANNING),
    unsupported("bf_max_job_user", PLANNING),
    unsupported("bf_max_job_user_part", PLANNING),
    unsupported("bf_min_age_reserve", PLANNING),
    unsupported("bf_min_prio_reserve", PLANNING),
    unsupported("bf_one_resv_per_job", PLANNING),
    unsupported("bf_topopt_enable", ONE_PLAN),
    unsupported("bf_topopt_iterations", ONE_PLAN),
    honoured("max_switch_wait").or("300"),
    unsupported("delay_boot", REBOOT),
    honoured("disable_job_shrink"),
    not_needed("enable_job_state_cache", TUNING),
    unsupported("extra_constraints", "--extra selects no nodes"),
    unsupported("ignore_constraint_validation", "features are checked at submission"),
    unsupported("ignore_prefer_validation", "features are checked at submission"),
    unsupported("max_submit_line_size", "the limit on a command line is fixed"),
    unsupported("no_backup_scheduling", "a standby that takes over does all that the first controller does"),
    not_needed("preempt_reorder_count", FEWEST_VICTIMS),
    not_needed("preempt_strict_order", FEWEST_VICTIMS),
    honoured("preempt_youngest_first").note("as `PreemptParameters=youngest_first`"),
    not_needed("requeue_on_resume_failure", "a batch job whose node does not come up is always requeued"),
    not_needed("sbatch_wait_nodes", "a job always waits for all its nodes"),
    unsupported(
        "requeue_setup_env_fail",
        "a job whose login environment cannot be read is not requeued for it",
    ),
    not_needed("salloc_wait_nodes", "salloc always waits until its nodes are ready"),
    not_needed("step_retry_count", "a waiting step starts as soon as there is room"),
    not_needed("step_retry_time", "a waiting step starts as soon as there is room"),
    unsupported("spec_cores_first", "CoreSpecCount reserves the last cores"),
];

pub const SCHEDULER_TYPES: &[Key] = &[honoured("sched/backfill"), honoured("sched/builtin")];

pub const SELECT_TYPES: &[Key] =
    &[honoured("select/cons_tres"), honoured("select/linear"), alias("select/cons_res", "select/cons_tres")];

pub const SELECT: &[Key] = &[
    honoured("CR_Core"),
    honoured("CR_Core_Memory"),
    honoured("CR_CPU").note(WHOLE_CORES),
    honoured("CR_CPU_Memory").note(WHOLE_CORES),
    honoured("CR_LLN"),
    honoured("CR_Memory"),
    honoured("CR_ONE_TASK_PER_CORE"),
    alias("CR_GPU", "CR_Core_Memory"),
    unsupported("CR_Socket", "cores are allocated, as with CR_Core").read_as("CR_Core"),
    unsupported("CR_Socket_Memory", "cores are allocated, as with CR_Core_Memory").read_as("CR_Core_Memory"),
    unsupported("CR_CORE_DEFAULT_DIST_BLOCK", PLACEMENT),
    unsupported("CR_NO_DIST_TOPO_BLOCK", PLACEMENT),
    unsupported("CR_Pack_Nodes", PLACEMENT),
    honoured("ENFORCE_BINDING_GRES"),
    honoured("LL_SHARED_GRES"),
    honoured("MULTIPLE_SHARING_GRES_PJ"),
    honoured("ONE_TASK_PER_SHARING_GRES"),
];

pub const CONTROLLER: &[Key] = &[
    unsupported("allow_user_triggers", "there are no triggers"),
    not_needed("cloud_dns", "a node's name is looked up each time"),
    unsupported("cloud_reg_addrs", "use DNS, or have ResumeProgram set NodeAddr with scontrol"),
    honoured("idle_on_node_suspend"),
    unsupported("max_powered_nodes", "any node may be started; limit a QOS with GrpTRES=node=N"),
    not_needed("power_save_interval", "the nodes are looked at every second"),
    not_needed("power_save_min_interval", "the nodes are looked at every second"),
    not_needed("conmgr_connect_timeout", TRANSPORT),
    not_needed("conmgr_max_connections", TRANSPORT),
    not_needed("conmgr_quiesce_timeout", TRANSPORT),
    not_needed("conmgr_read_timeout", TRANSPORT),
    not_needed("conmgr_threads", TRANSPORT),
    not_needed("conmgr_use_poll", TRANSPORT),
    not_needed("conmgr_wait_write_delay", TRANSPORT),
    not_needed("conmgr_write_timeout", TRANSPORT),
    not_needed("disable_triggers", "there are no triggers"),
    not_needed("enable_configless", "a host that came in by `sluice join` fetches these files"),
    not_needed("enable_async_reply", TUNING),
    not_needed("enable_job_state_cache", TUNING),
    not_needed("enable_rpc_queue", TUNING),
    not_needed("enable_stepmgr", TUNING),
    not_needed("no_quick_restart", TUNING),
    unsupported("enable_expedited_requeue", "requeued jobs queue like any other"),
    not_needed("max_dbd_msg_action", "records wait in the controller's store until dbd takes them"),
    unsupported("node_reg_mem_percent", "a node must have all its RealMemory"),
    honoured("preempt_send_user_signal").note("as `PreemptParameters=send_user_signal`"),
    unsupported("reboot_from_controller", REBOOT),
    unsupported("reconfig_on_restart", "node agents reread the files on scontrol reconfigure"),
    not_needed("rl_bucket_size", "queries never hold up scheduling"),
    not_needed("rl_enable", "queries never hold up scheduling"),
    not_needed("rl_log_freq", "queries never hold up scheduling"),
    not_needed("rl_refill_period", "queries never hold up scheduling"),
    not_needed("rl_refill_rate", "queries never hold up scheduling"),
    not_needed("rl_table_size", "queries never hold up scheduling"),
    honoured("user_resv_delete"),
    not_needed("validate_nodeaddr_threads", TUNING),
];

pub const AGENT: &[Key] = &[
    honoured("config_overrides"),
    unsupported("allow_ecores", "sockets and cores are counted as the kernel lists them"),
    unsupported("l3cache_as_socket", "sockets and cores are counted as the kernel lists them"),
    unsupported("numa_node_as_socket", "sockets and cores are counted as the kernel lists them"),
    not_needed("conmgr_connect_timeout", TRANSPORT),
    not_needed("conmgr_max_connections", TRANSPORT),
    not_needed("conmgr_quiesce_timeout", TRANSPORT),
    not_needed("conmgr_read_timeout", TRANSPORT),
    not_needed("conmgr_threads", TRANSPORT),
    not_needed("conmgr_use_poll", TRANSPORT),
    not_needed("conmgr_wait_write_delay", TRANSPORT),
    not_needed("conmgr_write_timeout", TRANSPORT),
    unsupported("contain_spank", SITE_CODE),
    unsupported("shutdown_on_reboot", REBOOT),
];

pub const TASK_OPTIONS: &[Key] = &[
    honoured("Autobind"),
    honoured("Cores"),
    honoured("None"),
    honoured("Sockets"),
    honoured("Threads"),
    honoured("Verbose"),
    unsupported("OOMKillStep", "each job or step chooses, with --oom-kill-step"),
    unsupported("SlurmdOffSpec", "the agent runs on any CPU"),
    unsupported("SlurmdSpecOverride", "CpuSpecList and MemSpecLimit are as configured"),
];

pub const TASK_PLUGINS: &[Key] = &[honoured("task/affinity"), honoured("task/cgroup"), honoured("task/none")];

pub const TOPOLOGY_PLUGINS: &[Key] = &[
    honoured("topology/block"),
    honoured("topology/flat"),
    honoured("topology/tree"),
    alias("topology/default", "topology/flat"),
    alias("topology/none", "topology/flat"),
    unsupported("topology/3d_torus", FLAT).read_as("topology/flat"),
    unsupported("topology/ring", FLAT).read_as("topology/flat"),
    unsupported("topology/torus3d", FLAT).read_as("topology/flat"),
];

pub const TOPOLOGY_OPTIONS: &[Key] = &[
    unsupported("BlockAsNodeRank", NAME_ORDER),
    unsupported("Dragonfly", "a job that no leaf switch holds gets as few as it can"),
    unsupported("SwitchAsNodeRank", NAME_ORDER),
    unsupported("TopoMaxSizeUnroll", "in blocks, a job with a range of nodes gets the fewest"),
    honoured("TopoOptional").note("for `topology/tree`"),
    not_needed("RoutePart", TRANSPORT),
    not_needed("RouteTree", TRANSPORT),
    unsupported("TopologyTree", TOPOLOGY_TREE),
];

pub const TOKEN_TYPES: &[Key] = &[not_needed("auth/jwt", "`scontrol token` always works")];

const OWN_TOKENS: &str = "only tokens from `scontrol token` are taken, since only those can be revoked";

pub const TOKEN_PARAMETERS: &[Key] = &[
    honoured("disable_token_creation"),
    honoured("max_token_lifespan").or("31536000"),
    unsupported("jwks", OWN_TOKENS),
    unsupported("jwt_key", OWN_TOKENS),
    unsupported("use_jwt_client_ids", OWN_TOKENS),
    unsupported("use_jwt_client_ids_only", OWN_TOKENS),
    unsupported("userclaimfield", OWN_TOKENS),
];

pub const COMPLETION_TYPES: &[Key] = &[
    honoured("jobcomp/elasticsearch"),
    honoured("jobcomp/none"),
    unsupported("jobcomp/filetxt", COMPLETION_LOG),
    unsupported("jobcomp/kafka", COMPLETION_LOG),
    unsupported("jobcomp/lua", COMPLETION_LOG),
    unsupported("jobcomp/mysql", COMPLETION_LOG),
    unsupported("jobcomp/script", COMPLETION_LOG),
];

pub const SUBMIT_PLUGINS: &[Key] = &[
    honoured("job_submit/lua"),
    unsupported("job_submit/all_partitions", SITE_CODE),
    unsupported("job_submit/defaults", SITE_CODE),
    unsupported("job_submit/logging", SITE_CODE),
    unsupported("job_submit/partition", SITE_CODE),
    unsupported("job_submit/pbs", SITE_CODE),
    unsupported("job_submit/require_timelimit", SITE_CODE),
    unsupported("job_submit/throttle", SITE_CODE),
];
