//! Allocations and steps, as commands ask for them.

use sluice_model::{interactive, launch_settings, step};

use crate::{pb, wire_enum, wire_message, wire_oneof};

wire_message!(interactive::RunningJob <=> pb::RunningJob {
    cluster, attempt, owner, spec, array, array_shape, het, partition, start, end, memory, allocation,
});
wire_message!(interactive::RunningJobs <=> pb::RunningJobs { components });
wire_oneof!(interactive::JobNews <=> pb::JobNews, pb::job_news::Kind {
    Waiting, Started, Message, Ended,
});
wire_message!(interactive::JobOver <=> pb::JobOver { state, cancelled_by, failed_node });
wire_message!(interactive::Release <=> pb::Release { job, exit, interrupted });

wire_enum!(launch_settings::Mpi <=> pb::Mpi { None, Pmi2, Pmix });
wire_message!(launch_settings::LaunchSettings <=> pb::LaunchSettings {
    mpi, width, kill_on_bad_exit, wait_seconds, kill_wait_seconds, message_timeout_seconds, silence_seconds,
    srun_prolog, srun_epilog, interactive_step, test_executable, broadcast_folder, broadcast_compressed,
    broadcast_libraries, broadcast_excluded,
});

wire_enum!(step::StepKind <=> pb::StepKind { Ordinary, Overlapping, ExternalLauncher, Interactive });
wire_message!(step::StepShape <=> pb::StepShape {
    resources, without_gres, exact, kind, first_node, distribution, task_nodes, inherited,
});
wire_message!(step::InheritedTotals <=> pb::InheritedTotals { nodes, tasks, gpus });
wire_message!(step::StepAsk <=> pb::StepAsk { job, name, shape, time_limit, no_kill, ports });
wire_message!(step::StepRequest <=> pb::StepRequest { request, parts, key, origin, resumed });
wire_message!(step::StepOrigin <=> pb::StepOrigin { host, pid, submit_line });
wire_oneof!(step::StepNews <=> pb::StepNews, pb::step_news::Kind {
    Waiting, Created, Terminating, NodeLost, Message,
} bare { Preempted, Ended });
wire_message!(step::StepShare <=> pb::StepShare { share, ranks, address, port });
wire_message!(step::StepLayout <=> pb::StepLayout {
    attempt, step, kind, shares, cpus_per_task, threads_per_core, distribution, ports,
});
wire_enum!(step::Purpose <=> pb::Purpose { Launch, Attach, Measure, Broadcast });
wire_message!(step::Permit <=> pb::Permit { store, purpose, user, key, expires, parts });
wire_message!(step::Credential <=> pb::Credential { permit, signature, certificate });
wire_message!(step::Ticket <=> pb::Ticket { credential, authority, jobs, revoked });
wire_message!(step::RevokedNode <=> pb::RevokedNode { node, until });
wire_message!(step::AccessRequest <=> pb::AccessRequest { job, purpose, key });
wire_message!(step::StepView <=> pb::StepView {
    record, array, het, uid, user, partition, run_seconds, resources, ports,
});
wire_message!(step::StepPage <=> pb::StepPage { steps });
