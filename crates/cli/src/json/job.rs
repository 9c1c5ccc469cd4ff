//! Jobs that the controller knows.

use std::collections::HashMap;

use serde::Serialize;
use sluice_model::gres::GresFlag;
use sluice_model::hostlist;
use sluice_model::job::{ArrayPart, JobState};
use sluice_model::node::Hardware;
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::spec::MailEvent;
use sluice_model::time::Timestamp;
use sluice_model::view::{ClusterView, ConfigView, JobDetail, JobView};

use super::value::{List, NO_ITEMS, Number, Text, exit_code, flags, merged, or_empty};
use super::{Document, allocation, config};
use crate::format::{gres, job as text};

/// What Slurm's `thread_spec` is when no threads are set aside.
const NO_THREAD_SPEC: u32 = 32766;

const MAIL_TYPES: [(MailEvent, &str); 11] = [
    (MailEvent::Begin, "BEGIN"),
    (MailEvent::End, "END"),
    (MailEvent::Fail, "FAIL"),
    (MailEvent::Requeue, "REQUEUE"),
    (MailEvent::TimeLimit, "TIME=100%"),
    (MailEvent::TimeLimit90, "TIME=90%"),
    (MailEvent::TimeLimit80, "TIME=80%"),
    (MailEvent::TimeLimit50, "TIME=50%"),
    (MailEvent::StageOut, "STAGE_OUT"),
    (MailEvent::ArrayTasks, "ARRAY_TASKS"),
    (MailEvent::InvalidDependency, "INVALID_DEPENDENCY"),
];

/// What is the same for every job.
pub struct JobScene<'a> {
    cluster: &'a str,
    pub(super) hardware: HashMap<&'a str, Hardware>,
    pub(super) select_type: Vec<&'a str>,
    now: Timestamp,
}

impl<'a> JobScene<'a> {
    pub fn new(cluster: &'a ClusterView, settings: &'a ConfigView, now: Timestamp) -> Self {
        Self {
            cluster: &cluster.name,
            hardware: cluster
                .nodes
                .iter()
                .map(|node| (node.spec.name.as_str(), node.spec.hardware))
                .collect(),
            select_type: config::items(config::setting(settings, "SelectTypeParameters"))
                .flat_map(super::older::select_type)
                .collect(),
            now,
        }
    }
}

/// The jobs must have been asked for with their detail.
pub fn jobs(jobs: &[JobView], scene: &JobScene<'_>) -> Document<impl Serialize> {
    let each = jobs.iter().filter_map(|job| Some((job, job.detail.as_deref()?))).map(|(job, detail)| {
        let what = merged(merged(identity(job, detail, scene), standing(job, detail)), times(job, detail));
        let how = merged(merged(request(job, detail), given(job, detail, scene)), script(job, detail));
        merged(merged(what, how), unused())
    });
    // Expected starts are kept up to date, so the plan is as new as the listing.
    let now = Number::time(Some(scene.now));
    Document::new(object! { jobs: List(each), last_backfill: now, last_update: now })
        .warning_if(jobs.is_empty(), "Zero jobs to dump")
}

/// The answer to `--only-job-state`, with an entry for each task of an array.
pub fn job_states(jobs: &[JobView]) -> Document<impl Serialize> {
    let each = jobs.iter().flat_map(|job| {
        let ids = match (&job.array, job.het) {
            (Some(part), _) => part.indexes().iter().map(|task| format!("{}_{task}", job.id)).collect(),
            (None, Some(part)) => vec![format!("{}+{}", job.id, part.offset)],
            (None, None) => vec![job.id.to_string()],
        };
        ids.into_iter().map(move |id| (id, job))
    });
    Document::new(object! { jobs: List(each.map(|(id, job)| object! { job_id: id, state: state(job) })) })
}

/// The state, and then the flag that squeue shows in its place.
fn state(job: &JobView) -> impl Serialize + use<> {
    let base = match job.state {
        JobState::SpecialExit | JobState::ReservationDeleted => Some(JobState::Pending),
        JobState::Completing | JobState::Configuring => {
            job.detail.as_ref().map(|detail| detail.attempt_state)
        }
        _ => None,
    };
    List(base.into_iter().chain([job.state]).map(JobState::name))
}

fn identity(job: &JobView, detail: &JobDetail, scene: &JobScene<'_>) -> impl Serialize {
    let (spec, array) = (&detail.spec, job.array.as_ref());
    object! {
        account: or_empty(&spec.account),
        admin_comment: or_empty(&spec.admin_comment),
        array_job_id: Number::or_zero(array.map(|part| part.array.0)),
        array_task_id: Number::or_unset(array.and_then(ArrayPart::index)),
        array_max_tasks: Number::or_zero(array.and_then(|part| part.throttle)),
        array_task_string: array.filter(|part| part.index().is_none()).map(ArrayPart::task_text).unwrap_or_default(),
        association_id: detail.association.map_or(0, |id| id.0),
        cluster: scene.cluster,
        comment: or_empty(&spec.comment),
        container: or_empty(&spec.image),
        group_id: detail.owner.gid.0,
        group_name: &detail.owner.group,
        het_job_id: Number::or_zero(job.het.map(|part| part.leader.0)),
        het_job_id_set: job.het.map(text::component_ids).unwrap_or_default(),
        het_job_offset: Number::or_zero(job.het.map(|part| part.offset)),
        job_id: job.id.0,
        name: &job.name,
        qos: or_empty(&spec.qos),
        step_id: object! {
            sluid: "",
            job_id: Number::of(job.id.0),
            step_het_component: Number::UNSET,
            step_id: "entire",
        },
        system_comment: or_empty(&detail.system_comment),
        user_id: job.uid.0,
        user_name: &job.user,
        wckey: or_empty(&spec.wckey),
    }
}

fn standing(job: &JobView, detail: &JobDetail) -> impl Serialize {
    let (spec, asked) = (&detail.spec, &detail.spec.resources);
    let is_limit = job.reason == sluice_model::reason::Reason::Limit;
    let name = match job.state {
        JobState::ReservationDeleted => "ReservationDeleted",
        _ if is_limit => &job.reason_suffix,
        _ => job.reason.name(),
    };
    let description = if job.reason_suffix.is_empty() || is_limit { "".into() } else { text::reason(job) };
    object! {
        dependency: Text(&detail.dependency),
        derived_exit_code: exit_code(detail.derived_exit),
        exit_code: exit_code(detail.exit),
        failed_node: or_empty(&detail.failed_node),
        maximum_switch_wait_time: asked.switches.map_or(0, |switches| switches.wait_seconds),
        required_switches: asked.switches.map_or(0, |switches| switches.count),
        segment_size: asked.segment_size.unwrap_or(0),
        flags: flags([
            (spec.kill_on_invalid_dependency == Some(true), "KILL_INVALID_DEPENDENCY"),
            (spec.kill_on_invalid_dependency == Some(false), "NO_KILL_INVALID_DEPENDENCY"),
            (asked.gres_flags.contains(&GresFlag::EnforceBinding), "GRES_BINDING_ENFORCED"),
            (asked.spread, "SPREAD_JOB"),
            (asked.spread_segments, "SPREAD_SEGMENTS"),
            (asked.consolidate_segments, "CONSOLIDATE_SEGMENTS"),
            (asked.use_min_nodes, "PREFER_MINIMUM_NODE_COUNT"),
            (asked.tasks.is_some(), "EXACT_TASK_COUNT_REQUESTED"),
            (asked.cpus_per_task.is_some(), "EXACT_CPU_COUNT_REQUESTED"),
            (asked.gres_flags.contains(&GresFlag::DisableBinding), "GRES_BINDING_DISABLED"),
            (job.state == JobState::Running, "JOB_WAS_RUNNING"),
            (asked.memory.is_some_and(|memory| memory.per != MemoryUnit::Gpu), "EXACT_MEMORY_REQUESTED"),
            (spec.wckey.as_ref().is_none_or(|key| key.starts_with('*')), "USING_DEFAULT_WCKEY"),
            (text::is_waiting(job) && detail.eligible.is_none(), "DEPENDENT"),
        ]),
        hold: text::is_waiting(job) && job.priority == 0,
        job_state: state(job),
        nice: spec.nice,
        partition: &job.partition,
        priority: Number::of(job.priority),
        priority_by_partition: List(detail.priorities.iter().map(|one| object! { partition: &one.name, priority: one.count })),
        requeue: spec.requeue == Some(true),
        restart_cnt: detail.restarts,
        state_description: Text(description),
        state_reason: name,
        resv_name: crate::format::reservation::of_job(detail),
    }
}

fn times(job: &JobView, detail: &JobDetail) -> impl Serialize {
    object! {
        accrue_time: Number::time(detail.accruing_since),
        deadline: Number::time(detail.spec.deadline),
        eligible_time: Number::time(detail.eligible),
        end_time: Number::time(text::end(job)),
        last_sched_evaluation: Number::time(Some(text::last_considered(job))),
        pre_sus_time: Number::of(detail.seconds_before_suspend),
        resize_time: Number::time(detail.resized),
        start_time: Number::time(job.start),
        submit_time: Number::time(Some(job.submitted)),
        suspend_time: Number::time(detail.suspended_at),
        preempt_time: Number::time(detail.preempted_at),
        preemptable_time: Number::time(detail.preemptible_from),
        time_limit: Number::minutes(job.time_limit),
        time_minimum: detail.spec.time_min.map_or(Number::ZERO, Number::minutes),
    }
}

/// The megabytes for each CPU, and for each node; one of them is unset.
pub(super) fn memory(memory: Memory) -> (Number, Number) {
    match memory.per {
        MemoryUnit::Cpu => (Number::of(memory.megabytes), Number::UNSET),
        MemoryUnit::Node => (Number::UNSET, Number::of(memory.megabytes)),
        MemoryUnit::Gpu => (Number::UNSET, Number::ZERO),
    }
}

fn request(job: &JobView, detail: &JobDetail) -> impl Serialize {
    let asked = &detail.spec.resources;
    let (memory_per_cpu, memory_per_node) = memory(text::memory(detail));
    object! {
        contiguous: asked.contiguous,
        cores_per_socket: Number::or_unset(asked.min_cores_per_socket),
        cpus_per_task: Number::of(text::cpus_per_task(asked)),
        cpus_per_tres: Text(text::cpus_per_tres(asked)),
        excluded_nodes: hostlist::fold(&asked.excluded_nodes),
        features: asked.constraint.as_ref().map(ToString::to_string).unwrap_or_default(),
        max_nodes: Number::or_zero(text::most_nodes(job, asked)),
        memory_per_cpu: memory_per_cpu,
        memory_per_node: memory_per_node,
        memory_per_tres: Text(text::memory_per_tres(asked)),
        minimum_cpus_per_node: Number::of(text::min_cpus_per_node(asked)),
        minimum_tmp_disk_per_node: Number::of(asked.tmp_disk_mb),
        prefer: asked.prefer.as_ref().map(ToString::to_string).unwrap_or_default(),
        required_nodes: hostlist::fold(&asked.required_nodes),
        sockets_per_node: Number::or_unset(asked.min_sockets),
        tasks_per_core: Number::or_infinite(asked.tasks_per_core),
        tasks_per_node: Number::or_zero(asked.tasks_per_node),
        tasks_per_socket: Number::or_infinite(asked.tasks_per_socket),
        tasks_per_tres: Number::or_zero(asked.tasks_per_gpu),
        threads_per_core: Number::or_unset(asked.threads_per_core),
        tres_bind: Text(text::tres_binding(asked)),
        tres_per_job: Text(text::gres_request(&asked.gres_per_job)),
        tres_per_node: Text(text::gres_request(&asked.gres_per_node)),
        tres_per_socket: Text(text::gres_request(&asked.gres_per_socket)),
        tres_per_task: Text(text::tres_per_task(asked)),
        tres_req_str: Text(&detail.requested),
    }
}

fn given(job: &JobView, detail: &JobDetail, scene: &JobScene<'_>) -> impl Serialize {
    let shares = &detail.allocation.shares;
    let has_gres = shares.iter().any(|share| !share.gres.is_empty());
    object! {
        licenses: text::licenses(&detail.spec.resources),
        licenses_allocated: text::licenses_given(detail),
        batch_host: text::batch_host(detail).unwrap_or_default(),
        billable_tres: Number { set: !shares.is_empty(), infinite: false, number: detail.billing_millionths as f64 / 1e6 },
        cpus: Number::of(job.cpu_count),
        gres_detail: List(shares.iter().filter(move |_| has_gres).map(gres::of_share)),
        job_resources: (!shares.is_empty()).then(|| allocation::resources(detail, scene)),
        node_count: Number::of(job.node_count),
        nodes: &job.node_list,
        scheduled_nodes: &detail.planned_nodes,
        tasks: Number::of(detail.tasks),
        tres_alloc_str: Text(&detail.allocated),
    }
}

fn script<'a>(job: &'a JobView, detail: &'a JobDetail) -> impl Serialize {
    let spec = &detail.spec;
    let [patterns, paths] = [false, true].map(|expand| text::standard_files(job, detail, None, expand));
    let mail_types = MAIL_TYPES.iter().filter(|(event, _)| spec.mail_events.contains(event));
    object! {
        allocating_node: &spec.submit_host,
        batch_flag: spec.holder.is_none(),
        command: or_empty(&spec.command),
        current_working_directory: &spec.work_dir,
        mail_type: List(mail_types.map(|(_, name)| name)),
        mail_user: spec.mail_user.as_deref().unwrap_or(&job.user),
        standard_input: patterns.input,
        standard_output: patterns.output,
        standard_error: patterns.error,
        stdin_expanded: paths.input,
        stdout_expanded: paths.output,
        stderr_expanded: paths.error,
        submit_line: &spec.submit_line,
    }
}

fn unused() -> impl Serialize {
    object! {
        batch_features: "",
        burst_buffer: "",
        burst_buffer_state: "",
        cluster_features: "",
        container_id: "",
        container_type: "",
        core_spec: 0,
        cpu_frequency_governor: Number::UNSET,
        cpu_frequency_maximum: Number::UNSET,
        cpu_frequency_minimum: Number::UNSET,
        cron: "",
        delay_boot: Number::ZERO,
        extra: "",
        federation_origin: "",
        federation_siblings_active: "",
        federation_siblings_viable: "",
        job_size_str: NO_ITEMS,
        max_cpus: Number::ZERO,
        mcs_label: "",
        memory_update_delay: 0,
        memory_update_margin: 0,
        network: "",
        profile: ["NOT_SET"],
        reboot: false,
        selinux_context: "",
        shared: NO_ITEMS,
        sockets_per_board: 0,
        tasks_per_board: Number::ZERO,
        thread_spec: NO_THREAD_SPEC,
        tres_freq: "",
    }
}
