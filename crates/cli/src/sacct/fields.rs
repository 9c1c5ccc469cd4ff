//! Every field that `--format` can name.

use std::fmt::Display;

use sluice_model::dataset::DatasetUse;
use sluice_model::ids::StepId;
use sluice_model::time::{Timestamp, long_form};

use super::line::Line;
use super::{gpus, usage};
use crate::format::usage::Measure::{Cpu, DiskRead, DiskWrite, Memory, Pages, VirtualMemory};
use crate::format::usage::OUTWARD;
use crate::format::usage::Summary::{Average, Least, LeastNode, LeastTask, Most, MostNode, MostTask, Total};
use crate::format::{self, Align, timestamp};
use crate::input;

const UNKNOWN: &str = "Unknown";

/// `None` is blank.
type Value = fn(&Line<'_>) -> Option<String>;

pub struct Field {
    pub name: &'static str,
    pub width: usize,
    pub align: Align,
    /// A time is cut to its column without a `+`.
    pub is_time: bool,
    /// A job's value is worked out from its steps.
    pub needs_steps: bool,
    pub needs_profiles: bool,
    pub value: Value,
}

const fn field(name: &'static str, width: usize, value: Value) -> Field {
    Field {
        name,
        width,
        align: Align::Right,
        is_time: false,
        needs_steps: false,
        needs_profiles: false,
        value,
    }
}

impl Field {
    const fn left(self) -> Self {
        Self { align: Align::Left, ..self }
    }

    const fn time(self) -> Self {
        Self { is_time: true, ..self }
    }

    const fn of_profiles(self) -> Self {
        Self { needs_profiles: true, ..self }
    }

    const fn of_steps(self) -> Self {
        Self { needs_steps: true, ..self }
    }
}

/// In Slurm's order, which decides what an abbreviation means.
pub const FIELDS: &[Field] = &[
    field("Account", 10, |line| line.record().spec.account.as_deref().map(String::from)),
    field("AdminComment", 15, |line| line.job()?.spec.admin_comment.as_deref().map(String::from)),
    field("AllocCPUS", 10, |line| shown(line.allocated().cpus)),
    field("AllocNodes", 10, |line| shown(line.allocated().nodes)),
    field("AllocTRES", 10, |line| Some(line.tres(line.allocated()))),
    field("AssocID", 7, |line| shown(line.record().association.unwrap_or_default())),
    field("AveCPU", 10, |line| usage::one(line, Cpu, Average)),
    field("AveCPUFreq", 10, blank),
    field("AveDiskRead", 14, |line| usage::one(line, DiskRead, Average)),
    field("AveDiskWrite", 14, |line| usage::one(line, DiskWrite, Average)),
    field("AvePages", 10, |line| usage::one(line, Pages, Average)),
    field("AveRSS", 10, |line| usage::one(line, Memory, Average)),
    field("AveVMSize", 10, |line| usage::one(line, VirtualMemory, Average)),
    field("BlockID", 16, blank),
    field("Cluster", 10, |line| shown(&line.entry.cluster)),
    field("Comment", 14, |line| line.job()?.spec.comment.as_deref().map(String::from)),
    field("Constraints", 19, |line| shown(line.job()?.spec.resources.constraint.as_ref()?)),
    field("ConsumedEnergy", 14, |line| gpus::energy(line).map(gpus::energy_text)).of_profiles(),
    field("ConsumedEnergyRaw", 17, |line| shown(gpus::energy(line)?)).of_profiles(),
    field("Container", 19, |line| line.job()?.spec.image.as_deref().map(String::from)),
    field("CPUTime", 10, |line| Some(long_form(cpu_seconds(line)))),
    field("CPUTimeRAW", 10, |line| shown(cpu_seconds(line))),
    field("DBIndex", 10, blank).left(),
    field("DerivedExitCode", 15, |line| shown(line.job()?.derived_exit)),
    field("Elapsed", 10, |line| Some(long_form(line.run().elapsed))),
    field("ElapsedRaw", 10, |line| shown(line.run().elapsed)),
    field("Eligible", 19, |line| time(line.job().map_or(line.run().start, |job| job.eligible))).time(),
    field("End", 19, |line| time(line.run().end)).time(),
    field("Exclusive", 9, |line| shown(format::record::exclusive(&line.job()?.spec.resources))),
    field("ExitCode", 8, |line| shown(line.step.map_or(line.record().exit, |step| step.exit))),
    field("Extra", 14, blank),
    field("FailedNode", 10, |line| line.job()?.failed_node.clone()),
    field("Flags", 19, blank),
    field("GID", 6, |line| shown(line.job()?.owner.gid)),
    field("Group", 9, |line| shown(&line.job()?.owner.group)),
    field("JobID", 12, |line| Some(line.id())).left(),
    field("JobIDRaw", 12, |line| Some(line.raw_id())).left(),
    field("JobName", 10, |line| shown(line.step.map_or(&line.record().spec.name, |step| &step.name))),
    field("Layout", 9, |line| line.step.map(format::step::distribution)),
    field("Licenses", 10, |line| Some(line.job()?.spec.resources.licenses.as_ref()?.to_string())),
    field("MaxDiskRead", 12, |line| usage::one(line, DiskRead, Most)),
    field("MaxDiskReadNode", 15, |line| usage::one(line, DiskRead, MostNode)),
    field("MaxDiskReadTask", 15, |line| usage::one(line, DiskRead, MostTask)),
    field("MaxDiskWrite", 12, |line| usage::one(line, DiskWrite, Most)),
    field("MaxDiskWriteNode", 16, |line| usage::one(line, DiskWrite, MostNode)),
    field("MaxDiskWriteTask", 16, |line| usage::one(line, DiskWrite, MostTask)),
    field("MaxPages", 8, |line| usage::one(line, Pages, Most)),
    field("MaxPagesNode", 12, |line| usage::one(line, Pages, MostNode)),
    field("MaxPagesTask", 14, |line| usage::one(line, Pages, MostTask)),
    field("MaxRSS", 10, |line| usage::one(line, Memory, Most)),
    field("MaxRSSNode", 10, |line| usage::one(line, Memory, MostNode)),
    field("MaxRSSTask", 10, |line| usage::one(line, Memory, MostTask)),
    field("MaxVMSize", 10, |line| usage::one(line, VirtualMemory, Most)),
    field("MaxVMSizeNode", 14, |line| usage::one(line, VirtualMemory, MostNode)),
    field("MaxVMSizeTask", 14, |line| usage::one(line, VirtualMemory, MostTask)),
    field("McsLabel", 12, blank),
    field("MinCPU", 10, |line| usage::one(line, Cpu, Least)),
    field("MinCPUNode", 10, |line| usage::one(line, Cpu, LeastNode)),
    field("MinCPUTask", 10, |line| usage::one(line, Cpu, LeastTask)),
    field("NCPUS", 10, |line| shown(line.allocated().cpus)),
    field("NNodes", 8, node_count),
    field("NodeList", 15, |line| shown(line.node_list())),
    field("NTasks", 8, |line| shown(line.step?.tasks)),
    field("OriginalSLUID", 14, blank),
    field("OverSubscribe", 13, |line| shown(format::job::oversubscribe(&line.job()?.spec.resources))),
    field("Partition", 10, |line| shown(&line.job()?.partition)),
    field("Planned", 10, |line| line.planned_seconds().map(long_form)),
    field("PlannedCPU", 10, |line| planned_cpu_seconds(line).map(long_form)),
    field("PlannedCPURAW", 10, |line| shown(planned_cpu_seconds(line)?)),
    field("Priority", 10, |line| shown(line.job()?.priority)),
    field("QOS", 10, |line| line.job()?.spec.qos.as_deref().map(String::from)),
    field("QOSRAW", 6, |line| shown(line.job()?.qos?)),
    field("QOSREQ", 10, blank),
    field("Reason", 22, |line| shown(line.job()?.recorded_reason())),
    field("ReqCPUFreq", 10, frequency),
    field("ReqCPUFreqGov", 13, frequency),
    field("ReqCPUFreqMax", 13, frequency),
    field("ReqCPUFreqMin", 13, frequency),
    field("ReqCPUS", 8, |line| shown(line.requested().cpus)),
    field("ReqMem", 10, |line| Some(line.display.units.megabytes(line.job()?.requested.memory_mb))),
    field("ReqNodes", 8, |line| shown(line.requested().nodes)),
    field("ReqTRES", 10, |line| Some(line.tres(&line.job()?.requested))),
    field("Reservation", 20, |line| Some(line.job()?.spec.reservation.as_ref()?.name.clone())),
    field("ReservationId", 8, |line| shown(line.job()?.spec.reservation.as_ref()?.id)),
    field("ReqReservation", 20, |line| Some(line.job()?.spec.resources.reservations.join(","))),
    field("Restarts", 8, |line| shown(line.job()?.attempt.number)),
    field("SegmentSize", 11, |line| shown(line.job()?.spec.resources.segment_size?)),
    field("SLUID", 14, blank),
    field("Start", 19, start).time(),
    field("State", 10, |line| Some(line.state())),
    field("StdErr", 20, |line| Some(line.files()?.error)),
    field("StdIn", 20, |line| Some(line.files()?.input)),
    field("StdOut", 20, |line| Some(line.files()?.output)),
    field("Submit", 19, |line| time(line.job().map_or(line.run().start, |job| Some(job.submitted)))).time(),
    field("SubmitLine", 20, submit_line),
    field("Suspended", 10, |line| Some(long_form(line.run().suspended))),
    field("SystemComment", 15, |line| line.job()?.system_comment.clone()),
    field("SystemCPU", 10, |line| usage::cpu(line, |usage| usage.system_cpu_us)).of_steps(),
    field("Timelimit", 10, |line| time_limit(line, |minutes| long_form(minutes * 60))),
    field("TimelimitRaw", 10, |line| time_limit(line, |minutes| minutes.to_string())),
    field("TotalCPU", 10, |line| usage::cpu(line, usage::total_cpu)).of_steps(),
    field("TRESUsageInAve", 14, |line| usage::inward(line, Average)).of_profiles(),
    field("TRESUsageInMax", 14, |line| usage::inward(line, Most)).of_profiles(),
    field("TRESUsageInMaxNode", 18, |line| usage::inward(line, MostNode)).of_profiles(),
    field("TRESUsageInMaxTask", 18, |line| usage::inward(line, MostTask)).of_profiles(),
    field("TRESUsageInMin", 14, |line| usage::inward(line, Least)).of_profiles(),
    field("TRESUsageInMinNode", 18, |line| usage::inward(line, LeastNode)).of_profiles(),
    field("TRESUsageInMinTask", 18, |line| usage::inward(line, LeastTask)).of_profiles(),
    field("TRESUsageInTot", 14, |line| usage::inward(line, Total)).of_profiles(),
    field("TRESUsageOutAve", 15, |line| usage::list(line, OUTWARD, Average)),
    field("TRESUsageOutMax", 15, |line| usage::list(line, OUTWARD, Most)),
    field("TRESUsageOutMaxNode", 19, |line| usage::list(line, OUTWARD, MostNode)),
    field("TRESUsageOutMaxTask", 19, |line| usage::list(line, OUTWARD, MostTask)),
    field("TRESUsageOutMin", 15, |line| usage::list(line, OUTWARD, Least)),
    field("TRESUsageOutMinNode", 19, |line| usage::list(line, OUTWARD, LeastNode)),
    field("TRESUsageOutMinTask", 19, |line| usage::list(line, OUTWARD, LeastTask)),
    field("TRESUsageOutTot", 15, |line| usage::list(line, OUTWARD, Total)),
    field("UID", 6, uid),
    field("User", 9, |line| shown(&line.job()?.owner.user)),
    field("UserCPU", 10, |line| usage::cpu(line, |usage| usage.user_cpu_us)).of_steps(),
    field("WCKey", 10, |line| line.job()?.spec.wckey.as_deref().map(String::from)),
    field("WCKeyID", 10, blank),
    field("WorkDir", 20, |line| shown(&line.job()?.spec.work_dir)),
    // Last, so that they take no abbreviation from Slurm's.
    field("GPUFrac", 7, gpus::fraction).of_profiles(),
    field("Datasets", 19, |line| {
        shown(format::joined(line.job()?.spec.resources.datasets.iter().map(DatasetUse::title)))
    }),
];

/// Sluice does not measure or record it.
fn blank(_: &Line<'_>) -> Option<String> {
    None
}

fn shown(value: impl Display) -> Option<String> {
    Some(value.to_string())
}

fn time(time: Option<Timestamp>) -> Option<String> {
    time.map_or_else(|| shown(UNKNOWN), |time| shown(timestamp(time)))
}

fn start(line: &Line<'_>) -> Option<String> {
    let run = line.run();
    if run.start.is_none() && run.end.is_some() { shown("None") } else { time(run.start) }
}

fn cpu_seconds(line: &Line<'_>) -> u64 {
    line.run().elapsed.saturating_mul(line.allocated().cpus)
}

fn planned_cpu_seconds(line: &Line<'_>) -> Option<u64> {
    Some(line.planned_seconds()?.saturating_mul(line.requested().cpus))
}

fn node_count(line: &Line<'_>) -> Option<String> {
    shown(if line.record().start.is_some() { line.allocated() } else { line.requested() }.nodes)
}

fn time_limit(line: &Line<'_>, write: fn(u64) -> String) -> Option<String> {
    if let Some(step) = line.step {
        return Some(write(step.time_limit?.minutes()?.into()));
    }
    let job = line.record();
    match job.time_limit.minutes() {
        _ if job.spec.time_limit.is_none() && job.start.is_none() => shown("Partition_Limit"),
        Some(minutes) => Some(write(minutes.into())),
        None => shown(job.time_limit),
    }
}

fn uid(line: &Line<'_>) -> Option<String> {
    let owner = &line.job()?.owner;
    let local = line.display.local_uids.then(|| input::user(&owner.user).ok());
    shown(local.flatten().unwrap_or(owner.uid))
}

fn submit_line(line: &Line<'_>) -> Option<String> {
    match line.step {
        Some(step) => shown(&step.origin.as_ref()?.submit_line),
        None => shown(&line.record().spec.submit_line),
    }
}

/// No frequency can be asked for. These are Slurm's two ways of saying that none was.
fn frequency(line: &Line<'_>) -> Option<String> {
    shown(if line.step.is_some_and(|step| step.step == StepId::Batch) { "0" } else { UNKNOWN })
}
