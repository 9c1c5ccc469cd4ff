//! Which field of the model goes in which field of the protocol. The compiler checks that none is missed.

mod dataset;
mod diagnostics;
mod explanation;
mod gpu;
mod identity;
mod limits;
mod link;
mod priority;
mod registry;
mod registry_edit;
mod report;
mod reservation;
mod step;
mod task;
mod topology;

use sluice_model::{
    access, accounting, agent, allocation, command, dependency, gres, ids, job, node, partition, reason,
    rejection, resources, signal, spec, tres, view,
};

use crate::{pb, wire_enum, wire_message, wire_oneof};

wire_message!(ids::AttemptId <=> pb::AttemptId { job, number });
wire_message!(ids::JobRef <=> pb::JobRef { id, tasks, step, component });

wire_enum!(signal::SignalScope <=> pb::SignalScope { Steps, BatchShell, Full, Handlers });
wire_message!(signal::ExitStatus <=> pb::ExitStatus { code, signal });

wire_message!(tres::NamedCount <=> pb::NamedCount { name, count });
wire_message!(tres::Tres <=> pb::Tres { cpus, memory_mb, nodes, billing, named });

wire_message!(gres::Gres <=> pb::Gres { name, kind, count });
wire_message!(gres::Portion <=> pb::Portion { name, device, count });
wire_message!(gres::GresRule <=> pb::GresRule { name, no_consume, explicit, has_devices, one_sharing });
wire_enum!(gres::GresFlag <=> pb::GresFlag {
    EnforceBinding, DisableBinding, OneTaskPerSharing, MultipleTasksPerSharing, AllowTaskSharing, TopologyFit,
});

wire_enum!(rejection::RejectionKind <=> pb::RejectionKind {
    AccessDenied, InvalidUser, InvalidJobId, AlreadyDone, AlreadyFinished, JobPending, JobNotPending,
    JobNotRunning, JobNotSuspended, Disabled, InvalidPartition, NoDefaultPartition, PartitionUnavailable,
    PartitionInUse, GroupNotPermitted, InvalidNodeName, InvalidNodeState, InvalidNodeCount,
    NodeConfigUnavailable, TooManyCpus, InvalidMemory, InvalidGres, InvalidFeature, InvalidTimeLimit,
    InvalidQos, InvalidArray, InvalidDependency, CircularDependency, TooLarge, InvalidConfiguration,
    InvalidRequest, QueueFull, StorageFailed, LoneComponent, StepLimit, PortsBusy, InvalidDistribution,
    BatchOnly, NoScript, InvalidTaskCount, TooManyThreads, InsufficientGres, TooManyPorts, InvalidReservation,
    ReservationDenied, ReservationInUse, ReservationOverlap, ReservationExists, ReservationEmpty,
    ReservationStarted, NotSkippable, CoreReservation, NodesBusy, InvalidTime, InvalidGroup, NotSupported,
    InvalidAccount, PartitionAssociation, InvalidWcKey, InvalidLicenses, AccountingPolicy, InvalidDataset,
    Other, MissingTimeLimit, MissingSize,
});
wire_message!(rejection::Rejection <=> pb::Rejection { kind, detail });

wire_enum!(dependency::DependencyKind <=> pb::DependencyKind {
    After, AfterAny, AfterOk, AfterNotOk, AfterCorr, Singleton,
});
wire_message!(dependency::Condition <=> pb::Condition {
    kind, job, task, whole_array, delay_minutes, failed,
});
wire_message!(dependency::Dependency <=> pb::Dependency { conditions, any });

wire_enum!(resources::MemoryUnit <=> pb::MemoryUnit { Node, Cpu, Gpu });
wire_message!(resources::Memory <=> pb::Memory { megabytes, per });
wire_enum!(resources::Sharing <=> pb::Sharing { Default, Exclusive, ExclusiveUser, Oversubscribe });
wire_message!(resources::Resources <=> pb::Resources {
    min_nodes, max_nodes, tasks, tasks_per_node, tasks_per_core, tasks_per_gpu, cpus_per_task, cpus_per_gpu,
    min_cpus_per_node, min_sockets, min_cores_per_socket, threads_per_core, memory, tmp_disk_mb,
    gres_per_node, gres_per_job, gres_per_task, sharing, overcommit, contiguous, spread, use_min_nodes,
    constraint, prefer, required_nodes, excluded_nodes, tasks_per_socket, gres_per_socket, gres_flags,
    required_tasks, switches, segment_size, spread_segments, consolidate_segments, reservations, reservation_is_optional, yields_after_seconds, licenses, waives_min_nodes, waives_max_nodes, declines_gpus,
    is_immediate, datasets, is_elastic,
});

wire_enum!(spec::MailEvent <=> pb::MailEvent {
    Begin, End, Fail, Requeue, InvalidDependency, StageOut, TimeLimit, TimeLimit90, TimeLimit80,
    TimeLimit50, ArrayTasks,
});
wire_enum!(spec::OpenMode <=> pb::OpenMode { Append, Truncate });
wire_enum!(spec::Holder <=> pb::Holder { Srun, Salloc, Nobody });
wire_message!(spec::WarningSignal <=> pb::WarningSignal { signal, seconds_before_end, batch_shell });
wire_message!(spec::JobSpec <=> pb::JobSpec {
    name, partitions, account, qos, wckey, comment, admin_comment, resources, time_limit, time_min,
    deadline, nice, priority, requeue, no_kill, kill_on_invalid_dependency, warning, mail_events, mail_user,
    work_dir, stdin, stdout, stderr, open_mode, command, submit_line, submit_host, submit_session, holder, reservation, site_factor, image,
});
wire_enum!(spec::LimitKind <=> pb::LimitKind {
    AddressSpace, Core, Cpu, Data, FileSize, LockedMemory, OpenFiles, Processes, ResidentSet, Stack,
});
wire_message!(spec::SoftLimit <=> pb::SoftLimit { kind, value });
wire_message!(spec::ProcessContext <=> pb::ProcessContext {
    environment, arguments, umask, limits, propagate, login_environment, container,
});
wire_message!(spec::LimitChoice <=> pb::LimitChoice { kinds });
wire_message!(spec::ArraySpec <=> pb::ArraySpec { indexes, throttle });
wire_message!(spec::Submission <=> pb::Submission {
    spec, array, dependency, begin, hold, as_user, as_group, script, context,
});

wire_message!(allocation::NodeShare <=> pb::NodeShare {
    node, cores, cpus, tasks, memory_mb, gpus, gres, portions, gpu_capacities,
});
wire_message!(allocation::Allocation <=> pb::Allocation { shares });

wire_enum!(job::JobState <=> pb::JobState {
    Pending, Running, Suspended, Completed, Cancelled, Failed, Timeout, NodeFail, Preempted, BootFail,
    Deadline, OutOfMemory, Completing, Requeued, SpecialExit, Resizing, ReservationDeleted, Configuring,
});
wire_message!(job::Owner <=> pb::Owner { uid, gid, user, group });
wire_oneof!(job::ArrayTasks <=> pb::ArrayTasks, pb::array_tasks::Kind { One, Folded });
wire_message!(job::ArrayPart <=> pb::ArrayPart { array, tasks, throttle });
wire_message!(job::HetPart <=> pb::HetPart { leader, offset, size });
wire_message!(job::ArrayShape <=> pb::ArrayShape { count, min, max, step });

wire_enum!(reason::Reason <=> pb::Reason {
    None, Resources, Priority, Dependency, DependencyNeverSatisfied, BeginTime, JobHeldUser, JobHeldAdmin,
    RequeuedHeld, LaunchFailedHeld, JobHoldMaxRequeue, JobArrayTaskLimit, PartitionDown, PartitionInactive,
    PartitionNodeLimit, PartitionTimeLimit, PartitionConfig, BadConstraints, ReqNodeNotAvail,
    NodesUnavailable, Prolog, NonZeroExitCode, RaisedSignal, JobLaunchFailure, TimeLimit, Deadline, NodeDown,
    OutOfMemory, InactiveLimit, Reservation, ReservationDeleted,
    InvalidAccount, InvalidQos, QosNotAllowed, QosUsageThreshold, Licenses, Limit,
});

wire_message!(node::Hardware <=> pb::Hardware {
    sockets, cores_per_socket, threads_per_core, memory_mb, tmp_disk_mb,
});
wire_enum!(node::InitialState <=> pb::InitialState { Unknown, Down, Drain, Fail, Future, Cloud });
wire_message!(node::NodeSpec <=> pb::NodeSpec {
    name, address, hostname, port, hardware, reserved_cores, reserved_memory_mb, gres, features, weight,
    state, reason, gres_rules,
});
wire_message!(node::Gpu <=> pb::Gpu { kind, uuid, cores, links, shards, mps, instance, is_flexible, is_absent });
wire_message!(node::NodeReason <=> pb::NodeReason { text, by, at });
wire_enum!(node::NodeBaseState <=> pb::NodeBaseState { Unknown, Down, Idle, Allocated, Mixed, Future });
wire_enum!(node::NodeFlag <=> pb::NodeFlag {
    Completing, Drain, Fail, InvalidRegistration, NotResponding, Maintenance, Reserved,
    Cloud, PowerDown, PoweredDown, PoweringDown, PoweringUp,
});

wire_enum!(partition::PartitionState <=> pb::PartitionState { Up, Down, Drain, Inactive });
wire_message!(partition::TresWeight <=> pb::TresWeight { name, weight });
wire_message!(sluice_model::preemption::Oversubscription <=> pb::Oversubscription { forced, jobs });
wire_enum!(sluice_model::preemption::CoreSharing <=> pb::CoreSharing { No, Possible, Yes });
wire_message!(sluice_model::preemption::Eviction <=> pb::Eviction { by, at, until, requeue });
wire_message!(sluice_model::preemption::Earmark <=> pb::Earmark {
    partition, allocation, awaited, suspended, until,
});
wire_message!(partition::Partition <=> pb::Partition {
    name, nodes, is_default, state, hidden, root_only, disable_root_jobs, allow_groups, alloc_nodes,
    max_time, default_time, over_time_limit, min_nodes, max_nodes, whole_nodes, exclusive_user,
    least_loaded, priority_job_factor, priority_tier, default_memory, max_memory, default_cpus_per_gpu,
    default_memory_per_gpu_mb, billing_weights, requires_reservation, grace_seconds, preempt_mode, oversubscription, allow_accounts, deny_accounts, allow_qos, deny_qos, qos,
    suspend_time, resume_timeout, suspend_timeout,
});

wire_message!(view::JobFilter <=> pb::JobFilter {
    jobs, users, except_users, states, partitions, names, accounts, qos, wckeys, nodes, reservations, licenses,
});
wire_message!(view::JobQuery <=> pb::JobQuery { filter, all_partitions, detail });
wire_message!(view::JobView <=> pb::JobView {
    id, array, name, uid, user, partition, state, reason, reason_suffix, priority,
    time_limit, run_seconds, submitted, start, end, node_list, node_count, cpu_count, detail, het,
});
wire_message!(view::JobDetail <=> pb::JobDetail {
    owner, spec, dependency, eligible, suspended_at, seconds_before_suspend, restarts, exit, tasks, memory,
    whole_nodes, requested, allocated, allocation, planned_nodes, system_comment, derived_exit, resized,
    attempt_state, failed_node, preemptible_from, preempted_at, core_sharing, licenses, accruing_since, association, priorities, billing_millionths,
});
wire_message!(view::JobSearch <=> pb::JobSearch { filter, text, skip, count });
wire_message!(view::JobMatches <=> pb::JobMatches { jobs, total, by_state });
wire_message!(view::Pulse <=> pb::Pulse { at, running_jobs, pending_jobs, gpus, held_gpus, busy_percent });
wire_message!(view::JobPage <=> pb::JobPage { jobs });
wire_message!(view::NodeView <=> pb::NodeView {
    spec, active_features, state, flags, reason, comment, extra, gpus, gpus_in_use, configured, allocated,
    agent, last_busy, gres_in_use, portions_in_use, reservation, gpus_out, suspend_seconds,
});
wire_message!(view::AgentView <=> pb::AgentView {
    version, architecture, operating_system, booted, started, load,
});
wire_message!(view::Load <=> pb::Load { cpu_load, free_memory_mb });
wire_message!(view::PartitionView <=> pb::PartitionView { partition, total, visible, inherits_preempt_mode });
wire_enum!(access::Private <=> pb::Private {
    Accounts, Events, Jobs, Nodes, Partitions, Reservations, Usage, Users,
});
wire_message!(view::ClusterView <=> pb::ClusterView { name, nodes, partitions, withheld });
wire_message!(view::Setting <=> pb::Setting { key, value });
wire_message!(view::ConfigView <=> pb::ConfigView { settings, loaded, booted, next_job_id });
wire_message!(view::Pong <=> pb::Pong { cluster, host });

wire_message!(command::SubmitRequest <=> pb::SubmitRequest { request, submission, components });
wire_message!(command::Submitted <=> pb::Submitted { job, warnings });
wire_message!(command::Forecast <=> pb::Forecast { job, start, cpus, node_list, partition, victims });
wire_message!(command::JobEnding <=> pb::JobEnding { succeeded, exit });
wire_message!(command::JobCommand <=> pb::JobCommand { request, filter, action });
wire_oneof!(command::JobAction <=> pb::JobAction, pb::job_action::Kind {
    Signal, Requeue, Notify, Update,
} bare { Cancel, Hold, UserHold, Release, Suspend, Resume, Top });
wire_message!(command::SignalRequest <=> pb::SignalRequest { signal, scope });
wire_message!(command::RequeueRequest <=> pb::RequeueRequest { hold, special_exit, only_incomplete });
wire_message!(command::JobChanges <=> pb::JobChanges {
    name, comment, admin_comment, account, qos, wckey, partitions, time_limit, add_minutes, end, time_min,
    begin, deadline, dependency, nice, priority, requeue, array_throttle, mail_events, mail_user, work_dir,
    stdin, stdout, stderr, min_nodes, max_nodes, tasks, cpus, tasks_per_node, cpus_per_task,
    min_cpus_per_node, memory, tmp_disk_mb, gres_per_node, gres_per_job, gres_per_task, sharing, contiguous,
    constraint, prefer, required_nodes, excluded_nodes, switches, switch_wait_seconds, reservations, site_factor, licenses,
});
wire_message!(command::JobFailure <=> pb::JobFailure { job, rejection });
wire_message!(command::JobOutcomes <=> pb::JobOutcomes { succeeded, failures });
wire_enum!(command::NodeTransition <=> pb::NodeTransition {
    Down, Drain, Fail, Resume, Undrain, Idle, PowerUp, PowerDown, PowerDownAsap, PowerDownForce,
});
wire_message!(command::NodeChanges <=> pb::NodeChanges {
    nodes, state, reason, resume_after_seconds, available_features, active_features, weight, comment, extra,
    address, hostname,
});
wire_enum!(command::EditKind <=> pb::EditKind { Create, Update, Delete });
wire_message!(command::PartitionEdit <=> pb::PartitionEdit { kind, name, settings });
wire_message!(command::Reconfigured <=> pb::Reconfigured { warnings });

wire_oneof!(agent::Report <=> pb::Report, pb::report::Kind {
    Register, Heartbeat, PrologEnded, StepEnded, Released, Drain, GpuFault, Readings, Cached,
});
wire_message!(agent::Registration <=> pb::Registration {
    node, incarnation, store, held, hardware, gpus, problem, agent, configuration, address, port, faults,
});
wire_message!(agent::PrologEnded <=> pb::PrologEnded { attempt, succeeded });
wire_message!(agent::Usage <=> pb::Usage {
    user_cpu_us, system_cpu_us, max_rss_bytes, major_faults, read_bytes, written_bytes, per_task,
});
wire_oneof!(agent::StepOutcome <=> pb::StepOutcome, pb::step_outcome::Kind {
    Exited, JobFault, NodeFault,
} bare { OutOfMemory, Lost, Abandoned, NeverStarted });
wire_message!(agent::StepEnded <=> pb::StepEnded { attempt, step, outcome, ended, usage });
wire_message!(agent::Released <=> pb::Released { attempt, epilog_failed });
wire_oneof!(agent::Order <=> pb::Order, pb::order::Kind {
    Welcome, Allocate, LaunchBatch, Signal, Notify, Suspend, Resume, Terminate, Forget, TerminateStep,
    RevokeStep, ForgetStep, ForgetFault, Repartition,
} bare { Reconfigure, Shutdown, CheckHealth });
wire_message!(agent::Welcome <=> pb::Welcome { store, epoch, heartbeat_ms });
wire_message!(agent::Grant <=> pb::Grant {
    attempt, owner, spec, array, array_shape, partition, start, end, memory, share, node_list, node_count,
    run_prolog, het, core_sharing, last_state,
    restart_notice,
});
wire_message!(agent::BatchLaunch <=> pb::BatchLaunch { attempt, allocation, script, context, components });
wire_message!(agent::SignalOrder <=> pb::SignalOrder { attempt, signal, scope, step });
wire_message!(agent::Notice <=> pb::Notice { attempt, text });
wire_enum!(agent::TerminationCause <=> pb::TerminationCause {
    Finished, Cancelled, TimeLimit, NodeFailure, Requeued, Superseded, Preempted,
});
wire_message!(agent::StepOfAttempt <=> pb::StepOfAttempt { attempt, step });
wire_message!(agent::StepTermination <=> pb::StepTermination { attempt, step, cause, at_once });
wire_message!(agent::Termination <=> pb::Termination { attempt, cause });

wire_message!(accounting::AttemptRecord <=> pb::AttemptRecord {
    attempt, created, array, owner, spec, partition, state, reason, priority, exit, cancelled_by,
    failed_node, system_comment, time_limit, submitted, eligible, start, end, suspended_ms, suspended_at,
    node_list, requested, allocated, het, derived_exit, earlier_sizes, association, qos,
    gpu_worth, usage_factor_millionths,
});
wire_message!(accounting::EarlierSize <=> pb::EarlierSize { until, suspended_ms, node_list, allocated });
wire_message!(accounting::StepRecord <=> pb::StepRecord {
    attempt, created, step, name, state, exit, start, end, node_list, tasks, allocated, usage, cancelled_by, time_limit, distribution, origin,
    suspended_before_ms, suspended_by_end_ms,
});
wire_message!(accounting::LedgerEntry <=> pb::LedgerEntry { sequence, audit, attempts, steps, capacities });
wire_message!(accounting::Delivery <=> pb::Delivery { cluster, store, entries });
wire_message!(accounting::Bounds <=> pb::Bounds { min, max });
wire_message!(accounting::HistoryQuery <=> pb::HistoryQuery {
    filter, clusters, groups, reasons, constraints, cpus, nodes, time_limit_minutes, from, until,
    duplicates, steps, whole_het, associations,
    profiles,
});
wire_message!(accounting::HistoryEntry <=> pb::HistoryEntry { cluster, attempt, steps, profiles });
wire_message!(accounting::HistoryPage <=> pb::HistoryPage { entries });
