//! `scontrol show job`

use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::gres::GresFlag;
use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::resources::MemoryUnit;
use sluice_model::spec::MailEvent;
use sluice_model::time::long_form;
use sluice_model::tres::format_megabytes;
use sluice_model::view::{JobDetail, JobView};

use super::{Record, Style, time_or};
use crate::format::job::{self as text, or_any};
use crate::format::{Value, gres, joined, timestamp};

/// The order in which Slurm lists them.
const MAIL_ORDER: [MailEvent; 11] = {
    use MailEvent::*;
    [
        ArrayTasks,
        InvalidDependency,
        Begin,
        End,
        Fail,
        Requeue,
        StageOut,
        TimeLimit50,
        TimeLimit80,
        TimeLimit90,
        TimeLimit,
    ]
};

/// The job must have been asked for with its detail, or the record has only its first line.
pub fn job(job: &JobView, style: Style) -> String {
    let mut record = Record::new(style);
    record.put("JobId", job.id);
    if let Some(array) = &job.array {
        record.put("ArrayJobId", array.array).put("ArrayTaskId", text::task_list(array));
        record.put_some("ArrayTaskThrottle", array.throttle);
    }
    if let Some(part) = job.het {
        record.put("HetJobId", part.leader).put("HetJobOffset", part.offset);
    }
    record.put("JobName", &job.name);
    record.line().put_some("HetJobIdSet", job.het.map(text::component_ids));
    if let Some(detail) = &job.detail {
        for part in [standing, times, placement, size, requirements, script, requests] {
            part(&mut record, job, detail);
        }
    }
    record.finish()
}

fn standing(record: &mut Record, job: &JobView, detail: &JobDetail) {
    let (owner, spec) = (&detail.owner, &detail.spec);
    record.line().put("UserId", format_args!("{}({})", owner.user, owner.uid));
    record.put("GroupId", format_args!("{}({})", owner.group, owner.gid)).put("MCS_label", "N/A");
    record.line().put("Priority", job.priority).put("Nice", spec.nice);
    record.put("Account", Value::from(&spec.account)).put("QOS", text::qos(detail));
    record.put_some("WCKey", spec.wckey.as_ref());
    // Readers split records at spaces.
    let reason = text::reason(job).to_string().replace(' ', "_");
    record
        .line()
        .put("JobState", job.state)
        .put("Reason", reason)
        .put("Dependency", text::dependency(detail));
    record.line().put("Requeue", Value::from(spec.requeue == Some(true))).put("Restarts", detail.restarts);
    record.put("BatchFlag", Value::from(spec.holder.is_none())).put("Reboot", 0).put("ExitCode", detail.exit);
    if record.style.details {
        record.line().put("DerivedExitCode", detail.derived_exit);
    }
}

fn times(record: &mut Record, job: &JobView, detail: &JobDetail) {
    record.line().put("RunTime", long_form(job.run_seconds)).put("TimeLimit", job.time_limit);
    record.put("TimeMin", detail.spec.time_min.map_or(Value::NOT_APPLICABLE, Value::shown));
    let eligible = time_or(detail.eligible, "Unknown");
    record.line().put("SubmitTime", timestamp(job.submitted)).put("EligibleTime", &eligible);
    record.line().put(
        "AccrueTime",
        if detail.accruing_since == detail.eligible {
            eligible
        } else {
            Value::time(detail.accruing_since).or("Unknown".into())
        },
    );
    record.line().put_some("ResizeTime", detail.resized.map(timestamp));
    record.line().put("StartTime", time_or(job.start, "Unknown"));
    record
        .put("EndTime", time_or(text::end(job), "Unknown"))
        .put("Deadline", Value::time(detail.spec.deadline));
    if let Some(from) = detail.preemptible_from {
        record.line().put("PreemptEligibleTime", timestamp(from));
        record.put("PreemptTime", time_or(detail.preempted_at, "None"));
    }
    record.line().put("SuspendTime", time_or(detail.suspended_at, "None"));
    record.put("SecsPreSuspend", detail.seconds_before_suspend);
    record.put("LastSchedEval", timestamp(text::last_considered(job))).put("Scheduler", "Main");
}

fn placement(record: &mut Record, job: &JobView, detail: &JobDetail) {
    let (spec, resources) = (&detail.spec, &detail.spec.resources);
    record.line().put("Partition", &job.partition);
    record.put("AllocNode:Sid", format_args!("{}:{}", spec.submit_host, spec.submit_session));
    record.line().put("ReqNodeList", text::hosts(&resources.required_nodes).or(Value::NULL));
    record.put("ExcNodeList", text::hosts(&resources.excluded_nodes).or(Value::NULL));
    record.line().put("NodeList", &job.node_list).put_any("SchedNodeList", &detail.planned_nodes);
    record.line().put_some("BatchHost", text::batch_host(detail));
}

fn size(record: &mut Record, job: &JobView, detail: &JobDetail) {
    let resources = &detail.spec.resources;
    let nodes = match text::most_nodes(job, resources) {
        Some(most) => format!("{}-{}", job.node_count, most.max(job.node_count)),
        None => job.node_count.to_string(),
    };
    record.line().put("NumNodes", nodes).put("NumCPUs", job.cpu_count).put("NumTasks", detail.tasks);
    record.put("CPUs/Task", text::cpus_per_task(resources));
    let (cores, threads) = (or_any(resources.min_cores_per_socket), or_any(resources.threads_per_core));
    record.put("ReqB:S:C:T", format_args!("0:0:{cores}:{threads}"));
    record.line().put("ReqTRES", &detail.requested);
    record.line().put("AllocTRES", Value::shown(&detail.allocated).or(Value::NULL));
    let (per_node, per_core) = (resources.tasks_per_node.unwrap_or(0), or_any(resources.tasks_per_core));
    record.line().put("Socks/Node", or_any(resources.min_sockets));
    let per_socket = or_any(resources.tasks_per_socket);
    record.put("NtasksPerN:B:S:C", format_args!("{per_node}:0:{per_socket}:{per_core}")).put("CoreSpec", "*");
    if record.style.details && !detail.allocation.shares.is_empty() {
        shares(record, &detail.allocation);
    }
}

/// A line for each run of nodes on which the job holds the same.
fn shares(record: &mut Record, allocation: &Allocation) {
    record.line().put("JOB_GRES", Value::from(gres::of_job(allocation)).or(Value::NULL));
    let held = |share: &NodeShare| (cpu_ids(share), share.memory_mb, gres::of_share(share));
    for run in allocation.shares.chunk_by(|a, b| held(a) == held(b)) {
        let names: Vec<_> = run.iter().map(|share| &share.node).collect();
        let (cpus, memory, gpus) = held(&run[0]);
        record.line().put("  Nodes", hostlist::fold(&names));
        record.put("CPU_IDs", cpus).put("Mem", memory).put("GRES", gpus);
    }
}

fn cpu_ids(share: &NodeShare) -> IndexSet {
    crate::format::census::threads_of(&share.cores, share.cpus.checked_div(share.cores.len()).unwrap_or(1))
}

fn requirements(record: &mut Record, _: &JobView, detail: &JobDetail) {
    let (resources, memory) = (&detail.spec.resources, text::memory(detail));
    let memory_key = match memory.per {
        MemoryUnit::Node => "MinMemoryNode",
        MemoryUnit::Cpu => "MinMemoryCPU",
        MemoryUnit::Gpu => "MinMemoryTRES",
    };
    record.line().put("MinCPUsNode", text::min_cpus_per_node(resources));
    record.put(memory_key, format_megabytes(memory.megabytes));
    record.put("MinTmpDiskNode", format_megabytes(resources.tmp_disk_mb));
    record.line().put("Features", text::features(resources)).put("DelayBoot", long_form(0));
    record.line().put_some("Prefer", resources.prefer.as_ref());
    record.line().put_any("Reservation", crate::format::reservation::of_job(detail));
    record.line().put("OverSubscribe", detail.core_sharing.name()).put("Exclusive", text::exclusive(detail));
    record.put("Contiguous", Value::from(resources.contiguous));
    record.put("Licenses", Value::from(text::licenses(resources)).or(Value::NULL));
    record.put("LicensesAlloc", Value::from(text::licenses_given(detail)).or(Value::NULL));
    record.put("Network", Value::NULL);
}

fn script(record: &mut Record, job: &JobView, detail: &JobDetail) {
    let spec = &detail.spec;
    record.line().put("Command", Value::from(&spec.command));
    record.line().put_any("SubmitLine", &spec.submit_line);
    record.line().put("WorkDir", &spec.work_dir);
    let comments = [
        ("AdminComment", spec.admin_comment.as_deref()),
        ("SystemComment", detail.system_comment.as_deref()),
        ("Comment", spec.comment.as_deref()),
    ];
    for (key, comment) in comments {
        record.line().put_some(key, comment.map(|comment| format!("{comment} ")));
    }
    if spec.holder.is_some() {
        return;
    }
    let files = text::standard_files(job, detail, None, true);
    record
        .line()
        .put("StdErr", files.error)
        .line()
        .put("StdIn", files.input)
        .line()
        .put("StdOut", files.output);
}

fn requests(record: &mut Record, job: &JobView, detail: &JobDetail) {
    let (spec, resources) = (&detail.spec, &detail.spec.resources);
    let kills = spec.kill_on_invalid_dependency.map(|kills| if kills { "Yes" } else { "No" });
    let binding = [(GresFlag::EnforceBinding, "Yes"), (GresFlag::DisableBinding, "No")];
    let word_for = |words: [(GresFlag, &'static str); 2]| {
        words.into_iter().find_map(|(flag, word)| resources.gres_flags.contains(&flag).then_some(word))
    };
    record.line().put_some("SegmentSize", resources.segment_size);
    record.put_some("SpreadSegments", resources.spread_segments.then_some("Yes"));
    record.put_some("ConsolidateSegments", resources.consolidate_segments.then_some("Yes"));
    let switches = resources.switches.filter(|switches| switches.count > 0);
    let switches = switches.map(|it| format!("{}@{}", it.count, long_form(it.wait_seconds.into())));
    record.line().put_some("Switches", switches);
    record.line().put_some("GresEnforceBind", word_for(binding));
    let apart = [(GresFlag::OneTaskPerSharing, "Yes"), (GresFlag::MultipleTasksPerSharing, "No")];
    record.put_some("GresOneTaskPerSharing", word_for(apart));
    record.put_some("KillOnInvalidDependent", kills);
    record.put_some("SpreadJob", resources.spread.then_some("Yes"));
    record.line().put_any("CpusPerTres", text::cpus_per_tres(resources));
    record.line().put_any("MemPerTres", text::memory_per_tres(resources));
    record.line().put_any("TresPerJob", text::gres_request(&resources.gres_per_job));
    record.line().put_any("TresPerNode", text::gres_request(&resources.gres_per_node));
    record.line().put_any("TresPerSocket", text::gres_request(&resources.gres_per_socket));
    record.line().put_any("TresPerTask", text::tres_per_task(resources));
    if !spec.mail_events.is_empty() {
        record.line().put("MailUser", spec.mail_user.as_deref().unwrap_or(&job.user));
        record.put("MailType", joined(MAIL_ORDER.iter().filter(|event| spec.mail_events.contains(event))));
    }
    record.line().put_some("NtasksPerTRES", resources.tasks_per_gpu);
    record.line().put_some("Container", spec.image.as_ref());
    record.line().put_any("Datasets", joined(&resources.datasets));
    let range = resources.min_nodes.zip(resources.max_nodes).filter(|_| resources.is_elastic);
    record.line().put_some("Elastic", range.map(|(min, max)| format!("{min}-{max}")));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::samples::{self, mask_times};

    #[test]
    fn a_running_job_in_detail() {
        let expected = "\
JobId=1 JobName=train
   UserId=ada(1000) GroupId=lab(100) MCS_label=N/A
   Priority=1 Nice=0 Account=(null) QOS=normal
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
   DerivedExitCode=0:0
   RunTime=00:01:05 TimeLimit=01:30:00 TimeMin=N/A
   SubmitTime=<time> EligibleTime=<time>
   AccrueTime=<time>
   StartTime=<time> EndTime=<time> Deadline=N/A
   SuspendTime=None SecsPreSuspend=0 LastSchedEval=<time> Scheduler=Main
   Partition=main AllocNode:Sid=login:77
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=n[1-2]
   BatchHost=n1
   NumNodes=2 NumCPUs=8 NumTasks=2 CPUs/Task=4 ReqB:S:C:T=0:0:*:*
   ReqTRES=cpu=8,mem=3G,node=2,gres/gpu=4
   AllocTRES=cpu=8,mem=3G,node=2,gres/gpu=4,gres/gpu:h100=4
   Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*
   JOB_GRES=gpu:h100:4
     Nodes=n[1-2] CPU_IDs=2-5 Mem=1536 GRES=gpu:h100:2(IDX:0-1)
   MinCPUsNode=4 MinMemoryNode=1.50G MinTmpDiskNode=0
   Features=(null) DelayBoot=00:00:00
   OverSubscribe=NO Exclusive=NO Contiguous=0 Licenses=(null) LicensesAlloc=(null) Network=(null)
   Command=(null)
   SubmitLine=sbatch --wrap train
   WorkDir=/home/ada
   StdErr=
   StdIn=/dev/null
   StdOut=/home/ada/slurm-1.out
   TresPerNode=gres/gpu:2
   TresPerTask=cpu=4

";
        assert_eq!(
            mask_times(&job(&samples::running(1), Style { one_line: false, details: true })),
            expected
        );
    }

    #[test]
    fn a_waiting_array_on_one_line_whatever_its_name() {
        let view = JobView { name: "a\nb\x1b".into(), ..samples::array(7, "1,3-5") };
        let line = job(&view, Style { one_line: true, details: true });
        assert!(line.starts_with("JobId=7 ArrayJobId=7 ArrayTaskId=1,3-5 JobName=a?b? UserId="), "{line}");
        assert!(line.contains(" NodeList= NumNodes=2-2 ") && line.contains(" AllocTRES=(null) "), "{line}");
        assert_eq!(line.lines().count(), 1);
    }
}
