//! What squeue can show of a job.

use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::resources::Resources;
use sluice_model::time::{Timestamp, short_form};
use sluice_model::tres::format_megabytes;
use sluice_model::view::{JobDetail, JobView};
use sluice_model::{file_pattern::StandardFiles, hostlist};

use self::Get::{Cluster, Detail, Fixed, Job};
use super::request::Request;
use crate::format::job::{self as text, or_any};
use crate::format::{Field, Fields, Value};

/// What is the same for every row.
pub struct Scene<'a> {
    pub request: &'a Request,
    pub cluster: &'a str,
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub scene: &'a Scene<'a>,
    pub job: &'a JobView,
    /// The one task that this row shows of a folded array.
    pub task: Option<u32>,
    /// With `--priority`, one of the job's partitions, and its tier.
    pub partition: &'a str,
    pub tier: u32,
}

/// Where a field's value comes from.
#[derive(Clone, Copy)]
pub enum Get {
    Job(for<'a> fn(Row<'a>) -> Value<'a>),
    /// Needs the job's detail, which costs more to fetch.
    Detail(for<'a> fn(Row<'a>, &'a JobDetail) -> Value<'a>),
    Cluster,
    /// What Slurm shows for a job that does not use the feature.
    Fixed(&'static str),
}

impl Get {
    pub fn of(self, row: Row<'_>) -> Value<'_> {
        match self {
            Job(get) => get(row),
            Detail(get) => row.job.detail.as_deref().map_or(NA, |detail| get(row, detail)),
            Cluster => row.scene.cluster.into(),
            Fixed(text) => text.into(),
        }
    }
}

const NA: Value = Value::NOT_APPLICABLE;
const NULL: Get = Fixed("(null)");

pub const FIELDS: Fields<Get> = Fields(&[IDENTITY, STANDING, TIMES, NODES, REQUESTS, SCRIPT, UNUSED]);

const fn field(name: &'static str, heading: &'static str, value: Get) -> Field<Get> {
    Field::new(name, heading, value)
}

#[rustfmt::skip]
const IDENTITY: &[Field<Get>] = &[
    field("JobArrayId", "JOBID", Job(full_id)).letter('i').order(Job(id_order)),
    field("JobId", "JOBID", Job(|row| row.job.id.0.into())).letter('A'),
    field("ArrayJobId", "ARRAY_JOB_ID", Job(|row| array_id(row.job).into())).letter('F'),
    field("ArrayTaskId", "ARRAY_TASK_ID", Job(tasks)).letter('K'),
    field("HetJobId", "HET_JOB_ID", Job(|row| row.job.het.map_or(NA, |part| part.leader.0.into()))),
    field("HetJobIdSet", "HET_JOB_ID_SET", Job(|row| row.job.het.map_or(NA, |part| text::component_ids(part).into()))),
    field("HetJobOffset", "HET_JOB_OFFSET", Job(|row| row.job.het.map_or(NA, |part| part.offset.into()))),
    field("Name", "NAME", Job(|row| row.job.name.as_str().into())).letter('j'),
    field("UserName", "USER", Job(|row| row.job.user.as_str().into())).letter('u'),
    field("UserId", "UID", Job(|row| row.job.uid.0.into())).letter('U'),
    field("GroupName", "GROUP", Detail(|_, job| job.owner.group.as_str().into())).letter('g'),
    field("GroupId", "GROUP", Detail(|_, job| job.owner.gid.0.into())).letter('G'),
    field("Account", "ACCOUNT", Detail(|_, job| (&job.spec.account).into())).letter('a'),
    field("QOS", "QOS", Detail(|_, job| text::qos(job))).letter('q'),
    field("WCKey", "WCKEY", Detail(|_, job| (&job.spec.wckey).into())).letter('w'),
    field("Reservation", "RESERVATION", Detail(|_, job| Value::from(crate::format::reservation::of_job(job)).or(Value::NULL))).letter('v'),
    field("Comment", "COMMENT", Detail(|_, job| (&job.spec.comment).into())).letter('k'),
    field("admin_comment", "ADMIN_COMMENT", Detail(|_, job| (&job.spec.admin_comment).into())),
    field("system_comment", "SYSTEM_COMMENT", Detail(|_, job| (&job.system_comment).into())),
    field("Cluster", "CLUSTER", Cluster),
];

#[rustfmt::skip]
const STANDING: &[Field<Get>] = &[
    field("State", "STATE", Job(|row| row.job.state.name().into())).letter('T'),
    field("StateCompact", "ST", Job(|row| row.job.state.code().into())).letter('t'),
    field("Reason", "REASON", Job(|row| text::reason(row.job))).letter('r'),
    field("ReasonList", "NODELIST(REASON)", Job(nodes_or_reason)).letter('R'),
    field("Partition", "PARTITION", Job(|row| row.partition.into())).letter('P'),
    field("Priority", "PRIORITY", Job(priority_fraction)).letter('p').order(Job(priority_order)),
    field("PriorityLong", "PRIORITY", Job(|row| row.job.priority.into())).letter('Q').order(Job(priority_order)),
    field("Nice", "NICE", Detail(|_, job| Value::Number(job.spec.nice.into()))).letter('y'),
    field("Dependency", "DEPENDENCY", Detail(|_, job| text::dependency(job))).letter('E'),
    field("Requeue", "REQUEUE", Detail(|_, job| (job.spec.requeue == Some(true)).into())),
    field("RestartCnt", "RESTART_COUNT", Detail(|_, job| job.restarts.into())),
    field("exit_code", "EXIT_CODE", Detail(|_, job| Value::shown(job.exit))),
    field("DerivedEC", "DERIVED_EC", Detail(|_, job| Value::shown(job.derived_exit))),
];

#[rustfmt::skip]
const TIMES: &[Field<Get>] = &[
    field("SubmitTime", "SUBMIT_TIME", Job(|row| Value::time(Some(row.job.submitted)))).letter('V'),
    field("PreemptTime", "PREEMPT_TIME", Detail(|_, job| Value::time(job.preempted_at))),
    field("EligibleTime", "ELIGIBLE_TIME", Detail(|_, job| Value::time(job.eligible))),
    field("AccrueTime", "ACCRUE_TIME", Detail(|_, job| Value::time(job.accruing_since))),
    field("LastSchedEval", "LAST_SCHED_EVAL", Job(|row| Value::time(Some(text::last_considered(row.job))))),
    field("StartTime", "START_TIME", Job(start)).letter('S'),
    field("EndTime", "END_TIME", Job(end)).letter('e'),
    field("ResizeTime", "RESIZE_TIME", Detail(|_, job| Value::time(job.resized))),
    field("Deadline", "DEADLINE", Detail(|_, job| Value::time(job.spec.deadline))),
    field("PendingTime", "PENDING_TIME", Job(seconds_waited)),
    field("TimeUsed", "TIME", Job(|row| Value::Seconds(row.job.run_seconds))).letter('M').overflowing(),
    field("TimeLimit", "TIME_LIMIT", Job(|row| limit_less(row.job, 0))).letter('l').overflowing(),
    field("TimeLeft", "TIME_LEFT", Job(|row| limit_less(row.job, row.job.run_seconds))).letter('L').overflowing(),
    field("MinTime", "TIME_MIN", Detail(least_time)),
];

#[rustfmt::skip]
const NODES: &[Field<Get>] = &[
    field("NodeList", "NODELIST", Job(|row| row.job.node_list.as_str().into())).letter('N').order(Job(node_order)),
    field("BatchHost", "EXEC_HOST", Detail(executing_host)).letter('B'),
    field("SchedNodes", "SCHEDNODES", Detail(|_, job| Value::word(&job.planned_nodes).or(Value::NULL))).letter('Y'),
    field("ReqNodes", "REQ_NODES", Detail(|_, job| text::hosts(&asked(job).required_nodes))).letter('n'),
    field("ExcNodes", "EXC_NODES", Detail(|_, job| text::hosts(&asked(job).excluded_nodes))).letter('x'),
    field("NumNodes", "NODES", Job(|row| row.job.node_count.into())).letter('D'),
    field("MaxNodes", "MAX_NODES", Detail(most_nodes)),
    field("NumCPUs", "CPUS", Job(|row| row.job.cpu_count.into())).letter('C'),
    field("MaxCPUs", "MAX_CPUS", Job(|row| row.job.cpu_count.into())),
    field("NumTasks", "TASKS", Detail(|_, job| job.tasks.into())),
    field("tres-alloc", "TRES_ALLOC", Detail(|_, job| Value::shown(&job.allocated).or(Value::shown(&job.requested))))
        .alias("tres"),
];

#[rustfmt::skip]
const REQUESTS: &[Field<Get>] = &[
    field("MinCPUs", "MIN_CPUS", Detail(|_, job| text::min_cpus_per_node(asked(job)).into())).letter('c'),
    field("MinMemory", "MIN_MEMORY", Detail(|row, job| size(row, text::memory(job).megabytes))).letter('m'),
    field("MinTmpDisk", "MIN_TMP_DISK", Detail(|row, job| size(row, asked(job).tmp_disk_mb))).letter('d'),
    field("Feature", "FEATURES", Detail(|_, job| text::features(asked(job)))).letter('f'),
    field("Prefer", "PREFER", Detail(|_, job| asked(job).prefer.as_ref().map_or(Value::NULL, Value::shown))),
    field("OverSubscribe", "OVER_SUBSCRIBE", Detail(|_, job| job.core_sharing.name().into())).letter('h'),
    field("Exclusive", "EXCLUSIVE", Detail(|_, job| text::exclusive(job).into())),
    field("Contiguous", "CONTIGUOUS", Detail(|_, job| asked(job).contiguous.into())).letter('O'),
    field("Sockets", "SOCKETS_PER_NODE", Detail(|_, job| or_any(asked(job).min_sockets))).letter('H'),
    field("Cores", "CORES_PER_SOCKET", Detail(|_, job| or_any(asked(job).min_cores_per_socket))).letter('I'),
    field("Threads", "THREADS_PER_CORE", Detail(|_, job| or_any(asked(job).threads_per_core))).letter('J'),
    field("SCT", "S:C:T", Detail(sockets_cores_threads)).letter('z'),
    field("CPUsPerTask", "CPUS_PER_TASK", Detail(|_, job| text::cpus_per_task(asked(job)).into())),
    field("cpus-per-task", "CPUS_PER_TASK", Detail(|_, job| text::cpus_per_task(asked(job)).into())),
    field("NTPerCore", "NTASKS_PER_CORE", Detail(|_, job| asked(job).tasks_per_core.map_or(NA, Value::from))),
    field("NTPerNode", "NTASKS_PER_NODE", Detail(|_, job| asked(job).tasks_per_node.unwrap_or(0).into())),
    field("NTPerSocket", "NTASKS_PER_SOCKET", Detail(|_, job| asked(job).tasks_per_socket.map_or(NA, Value::from))),
    field("cpus-per-tres", "CPUS_PER_TRES", Detail(|_, job| text::cpus_per_tres(asked(job)).or(NA))),
    field("mem-per-tres", "MEM_PER_TRES", Detail(|_, job| text::memory_per_tres(asked(job)).or(NA))),
    field("tres-per-job", "TRES_PER_JOB", Detail(|_, job| text::gres_request(&asked(job).gres_per_job).or(NA))),
    field("tres-per-node", "TRES_PER_NODE", Detail(|_, job| text::gres_request(&asked(job).gres_per_node).or(NA)))
        .letter('b').alias("gres"),
    field("tres-per-socket", "TRES_PER_SOCKET", Detail(|_, job| text::gres_request(&asked(job).gres_per_socket).or(NA))),
    field("tres-per-task", "TRES_PER_TASK", Detail(|_, job| text::tres_per_task(asked(job)).or(NA))),
];

#[rustfmt::skip]
const SCRIPT: &[Field<Get>] = &[
    field("Command", "COMMAND", Detail(|_, job| (&job.spec.command).into())).letter('o'),
    field("WorkDir", "WORK_DIR", Detail(|_, job| job.spec.work_dir.as_str().into())).letter('Z'),
    field("StdIn", "STDIN", Detail(|row, job| Value::from(files(row, job).input).or(Value::NULL))),
    field("StdOut", "STDOUT", Detail(|row, job| Value::from(files(row, job).output).or(Value::NULL))),
    field("StdErr", "STDERR", Detail(|row, job| Value::from(files(row, job).error).or(Value::NULL))),
    field("AllocNodes", "ALLOC_NODES", Detail(|_, job| job.spec.submit_host.as_str().into())),
    field("AllocSID", "ALLOC_SID", Detail(|_, job| job.spec.submit_session.into())),
    field("BatchFlag", "BATCH_FLAG", Detail(|_, job| job.spec.holder.is_none().into())),
];

const UNUSED: &[Field<Get>] = &[
    field("AssocId", "ASSOC_ID", Fixed("0")),
    field("BoardsPerNode", "BOARDS_PER_NODE", Fixed("0")),
    field("BurstBuffer", "BURST_BUFFER", NULL),
    field("BurstBufferState", "BURST_BUFFER_STATE", NULL),
    field("ClusterFeature", "CLUSTER_FEATURES", NULL),
    field("Container", "CONTAINER", Detail(|_, job| (&job.spec.image).into())),
    field("ContainerId", "CONTAINERID", NULL),
    field("ContainerType", "CONTAINERTYPE", NULL),
    field("CoreSpec", "CORE_SPEC", Fixed("N/A")).letter('X'),
    field("CronJob", "CRON_JOB", Fixed("No")),
    field("DelayBoot", "DELAY_BOOT", Fixed("0:00")),
    field(
        "Licenses",
        "LICENSES",
        Detail(|_, job| Value::from(text::licenses(&job.spec.resources)).or(Value::NULL)),
    )
    .letter('W'),
    field(
        "LicensesAlloc",
        "LICENSES_ALLOC",
        Detail(|_, job| Value::from(text::licenses_given(job)).or(Value::NULL)),
    ),
    field("MCSLabel", "MCSLABEL", NULL),
    field("Network", "NETWORK", NULL),
    field("NTPerBoard", "NTASKS_PER_BOARD", Fixed("0")),
    field("Origin", "ORIGIN", Fixed("NA")),
    field("OriginRaw", "ORIGIN_RAW", Fixed("NA")),
    field("Profile", "PROFILE", Fixed("NotSet")),
    field("Reboot", "REBOOT", Fixed("0")),
    field("ReqSwitch", "REQ_SWITCH", Detail(|_, job| asked(job).switches.map_or(0, |it| it.count).into())),
    field("SegmentSize", "SEGMENT_SIZE", Detail(|_, job| asked(job).segment_size.map_or(NA, Into::into))),
    field("SiblingsActive", "ACTIVE_SIBLINGS", Fixed("NA")),
    field("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", Fixed("NA")),
    field("SiblingsViable", "VIABLE_SIBLINGS", Fixed("NA")),
    field("SiblingsViableRaw", "VIABLE_SIBLINGS_RAW", Fixed("NA")),
    field("SLUID", "SLUID", Fixed("N/A")).letter('s'),
    field("SPerBoard", "SOCKETS_PER_BOARD", Fixed("0")),
    field("tres-bind", "TRES_BIND", Fixed("N/A")),
    field("tres-freq", "TRES_FREQ", Fixed("N/A")),
    field(
        "Wait4Switch",
        "WAIT4SWITCH",
        Detail(|_, job| short_form(asked(job).switches.map_or(0, |it| it.wait_seconds.into())).into()),
    ),
];

fn asked(detail: &JobDetail) -> &Resources {
    &detail.spec.resources
}

fn array_id(job: &JobView) -> u32 {
    job.array.as_ref().map_or(job.id, |array| array.array).0
}

/// `7`, `7+1`, `7_3` or `7_[1-4%2]`.
fn full_id(row: Row<'_>) -> Value<'_> {
    let Some(array) = &row.job.array else { return row.job.het.map_or(row.job.id.0.into(), Value::shown) };
    match row.task.or(array.index()) {
        Some(index) => format!("{}_{index}", array.array).into(),
        None => format!("{}_[{}]", array.array, text::task_list(array)).into(),
    }
}

/// By array and then by task, with the folded tasks last.
fn id_order(row: Row<'_>) -> Value<'_> {
    let task = row.job.array.as_ref().map_or(0, |array| array.index().unwrap_or(u32::MAX));
    pair(array_id(row.job), task)
}

fn pair(major: u32, minor: u32) -> Value<'static> {
    Value::Ranked(u64::from(major) << 32 | u64::from(minor), "".into())
}

fn tasks(row: Row<'_>) -> Value<'_> {
    match (row.task, &row.job.array) {
        (Some(index), _) => index.into(),
        (None, Some(array)) => match array.tasks {
            ArrayTasks::One(index) => index.into(),
            ArrayTasks::Folded(_) => Value::Ranked(0, text::task_list(array).into()),
        },
        (None, None) => NA,
    }
}

fn nodes_or_reason(row: Row<'_>) -> Value<'_> {
    use JobState::{Deadline, Failed, OutOfMemory, Timeout};
    let job = row.job;
    if text::is_waiting(job) || matches!(job.state, Failed | Timeout | OutOfMemory | Deadline) {
        format!("({})", text::reason(job)).into()
    } else {
        job.node_list.as_str().into()
    }
}

/// Where the script, or the command that holds the allocation, runs.
fn executing_host<'a>(_: Row<'a>, detail: &'a JobDetail) -> Value<'a> {
    let holder = detail.spec.holder.map(|_| detail.spec.submit_host.as_str());
    holder.or(text::batch_host(detail)).unwrap_or("n/a").into()
}

fn node_order(row: Row<'_>) -> Value<'_> {
    let nodes = hostlist::expand(&row.job.node_list).unwrap_or_default();
    Value::host_order(nodes.first().map(String::as_str))
}

fn priority_fraction(row: Row<'_>) -> Value<'_> {
    format!("{:.14}", f64::from(row.job.priority) / f64::from(u32::MAX)).into()
}

fn priority_order(row: Row<'_>) -> Value<'_> {
    pair(row.tier, row.job.priority)
}

/// Jobs whose start is unknown sort last, oldest first.
fn start(row: Row<'_>) -> Value<'_> {
    row.job.start.map_or(Value::Ranked(row.job.id.0.into(), "N/A".into()), |start| Value::time(Some(start)))
}

fn end(row: Row<'_>) -> Value<'_> {
    match text::end(row.job) {
        None if !text::is_waiting(row.job) => Value::greatest("NONE"),
        end => Value::time(end),
    }
}

fn seconds_waited(row: Row<'_>) -> Value<'_> {
    let until = row.job.start.filter(|_| !text::is_waiting(row.job)).unwrap_or(row.scene.now);
    until.whole_seconds_since(row.job.submitted).into()
}

fn limit_less(job: &JobView, used: u64) -> Value<'static> {
    let left = job.time_limit.seconds().map(|limit| limit.saturating_sub(used));
    left.map_or(Value::greatest("UNLIMITED"), Value::Seconds)
}

fn least_time<'a>(_: Row<'a>, detail: &'a JobDetail) -> Value<'a> {
    Value::Seconds(detail.spec.time_min.and_then(|least| least.seconds()).unwrap_or(0))
}

fn most_nodes<'a>(row: Row<'a>, detail: &'a JobDetail) -> Value<'a> {
    asked(detail).max_nodes.filter(|_| text::is_waiting(row.job)).unwrap_or(row.job.node_count).into()
}

fn size(row: Row<'_>, megabytes: u64) -> Value<'static> {
    let convert = row.scene.request.convert_units || megabytes == 0;
    Value::Ranked(
        megabytes,
        if convert { format_megabytes(megabytes) } else { format!("{megabytes}M") }.into(),
    )
}

fn sockets_cores_threads<'a>(_: Row<'a>, detail: &'a JobDetail) -> Value<'a> {
    let asked = asked(detail);
    let [sockets, cores, threads] =
        [asked.min_sockets, asked.min_cores_per_socket, asked.threads_per_core].map(or_any);
    format!("{sockets}:{cores}:{threads}").into()
}

fn files(row: Row<'_>, detail: &JobDetail) -> StandardFiles {
    text::standard_files(row.job, detail, row.task, row.scene.request.expand_patterns)
}
