//! Made-up records, for the REST API's schemas and the tests of what is printed.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::accounting::AttemptRecord;
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::gres::Gres;
use sluice_model::ids::{AttemptId, Gid, JobId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, ArrayTasks, JobState, Owner};
use sluice_model::node::{Gpu, Hardware, NodeBaseState, NodeFlag, NodeReason, NodeSpec};
use sluice_model::partition::Partition;
use sluice_model::reason::Reason;
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_model::spec::JobSpec;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;
use sluice_model::view::{AgentView, ClusterView, JobDetail, JobView, Load, NodeView, PartitionView};

/// Every time in the samples, but for a running job's end.
const TIME: Timestamp = Timestamp(0);
const END: Duration = Duration::from_secs(5400);

/// Replaces the samples' times, whose text depends on the environment.
#[cfg(test)]
pub fn mask_times(text: &str) -> String {
    [TIME, TIME + END]
        .iter()
        .fold(text.into(), |text, time| text.replace(&super::timestamp(*time).to_string(), "<time>"))
}

/// `sbatch --hold -N2 -c4 --mem=1536 --gres=gpu:2 -t90`
pub fn waiting(id: u32) -> JobView {
    JobView {
        id: JobId(id),
        array: None,
        name: "train".into(),
        uid: Uid(1000),
        user: "ada".into(),
        partition: "main".into(),
        state: JobState::Pending,
        reason: Reason::JobHeldUser,
        reason_suffix: String::new(),
        priority: 0,
        time_limit: TimeLimit(90),
        run_seconds: 0,
        submitted: TIME,
        start: None,
        end: None,
        node_list: String::new(),
        node_count: 2,
        cpu_count: 8,
        detail: Some(Box::new(detail())),
        het: None,
    }
}

fn detail() -> JobDetail {
    let memory = Some(Memory { megabytes: 1536, per: MemoryUnit::Node });
    let resources = Resources {
        min_nodes: Some(2),
        max_nodes: Some(2),
        cpus_per_task: Some(4),
        memory,
        gres_per_node: vec![Gres::gpus(None, 2)],
        ..Resources::default()
    };
    let spec = JobSpec {
        resources: Arc::new(resources),
        qos: Some("normal".into()),
        requeue: Some(true),
        work_dir: "/home/ada".into(),
        submit_line: "sbatch --wrap train".into(),
        submit_host: "login".into(),
        submit_session: 77,
        ..JobSpec::default()
    };
    let mut requested = Tres { cpus: 8, memory_mb: 3072, nodes: 2, ..Tres::default() };
    requested.add_gpus(None, 4);
    JobDetail {
        owner: Owner { uid: Uid(1000), gid: Gid(100), user: "ada".into(), group: "lab".into() },
        spec: Arc::new(spec),
        dependency: Default::default(),
        eligible: Some(TIME),
        suspended_at: None,
        seconds_before_suspend: 0,
        restarts: 0,
        exit: Default::default(),
        tasks: 2,
        memory,
        whole_nodes: false,
        requested,
        allocated: Tres::default(),
        allocation: Allocation::default(),
        planned_nodes: String::new(),
        system_comment: None,
        derived_exit: Default::default(),
        attempt_state: JobState::Pending,
        failed_node: None,
        resized: None,
        preemptible_from: None,
        preempted_at: None,
        core_sharing: Default::default(),
        licenses: Vec::new(),
        accruing_since: Some(TIME),
        priorities: Vec::new(),
        billing_millionths: 0,
        association: Some(sluice_model::ids::AssociationId(7)),
    }
}

/// The same job, 65 seconds into its run on `n[1-2]`.
pub fn running(id: u32) -> JobView {
    let share = |node: &str| NodeShare {
        node: node.into(),
        cores: [1, 2].into_iter().collect(),
        cpus: 4,
        tasks: 1,
        memory_mb: 1536,
        gpus: IndexSet::below(2),
        gres: vec![Gres::gpus(Some("h100"), 2)],
        ..NodeShare::default()
    };
    let mut detail =
        JobDetail { allocation: Allocation { shares: ["n1", "n2"].map(share).into() }, ..detail() };
    detail.allocation.shares.iter().for_each(|share| detail.allocated.add(&share.tres()));
    JobView {
        state: JobState::Running,
        reason: Reason::None,
        priority: 1,
        run_seconds: 65,
        start: Some(TIME),
        end: Some(TIME + END),
        node_list: "n[1-2]".into(),
        detail: Some(Box::new(detail)),
        ..waiting(id)
    }
}

/// The folded record of a waiting array.
pub fn array(id: u32, indexes: &str) -> JobView {
    let tasks = ArrayTasks::Folded(indexes.parse().unwrap());
    JobView { array: Some(ArrayPart { array: JobId(id), tasks, throttle: None }), ..waiting(id) }
}

/// A node with 16 CPUs and two GPUs each of two types. A busy one has its second type in use.
pub fn node(name: &str, state: NodeBaseState, flags: &[NodeFlag]) -> NodeView {
    let kinds = ["h100", "h100", "l40s", "l40s"];
    let spec = NodeSpec {
        name: name.into(),
        address: name.into(),
        hostname: name.into(),
        hardware: Hardware {
            sockets: 2,
            cores_per_socket: 8,
            threads_per_core: 1,
            memory_mb: 64000,
            tmp_disk_mb: 0,
        },
        gres: Gres::count_gpus(kinds.map(Some)),
        weight: 1,
        ..NodeSpec::default()
    };
    let agent = AgentView {
        version: "0.1.0".into(),
        architecture: "x86_64".into(),
        operating_system: "Linux".into(),
        load: Load { cpu_load: 0.5, free_memory_mb: 900 },
        ..AgentView::default()
    };
    let busy_cpus = match state {
        NodeBaseState::Allocated => 16,
        NodeBaseState::Mixed => 4,
        _ => 0,
    };
    let reason = NodeReason { text: "bad fan".into(), by: Uid::ROOT, at: TIME };
    NodeView {
        spec,
        state,
        flags: flags.into(),
        reason: flags.contains(&NodeFlag::Drain).then_some(reason),
        gpus: kinds.map(|kind| Gpu { kind: Some(kind.into()), ..Gpu::default() }).into(),
        gpus_in_use: [2, 3].into_iter().filter(|_| busy_cpus > 0).collect(),
        configured: cpus(16),
        allocated: cpus(busy_cpus),
        agent: Some(agent),
        ..NodeView::default()
    }
}

fn cpus(cpus: u64) -> Tres {
    Tres { cpus, ..Tres::default() }
}

/// `main` has every node, and `dev` the last two: n1 is full, n2 idle, n3 draining, and n10 idle and small.
pub fn cluster() -> ClusterView {
    let mut nodes = vec![
        node("n1", NodeBaseState::Allocated, &[]),
        node("n2", NodeBaseState::Idle, &[]),
        node("n3", NodeBaseState::Mixed, &[NodeFlag::Drain]),
        node("n10", NodeBaseState::Idle, &[]),
    ];
    nodes[3].spec.hardware.memory_mb = 8000;
    let view = |partition: Partition, members: &[NodeView]| PartitionView {
        inherits_preempt_mode: true,
        partition: Partition {
            nodes: members.iter().map(|node| node.spec.name.clone()).collect(),
            ..partition
        },
        total: cpus(16 * members.len() as u64),
        visible: true,
    };
    let main = Partition { is_default: true, ..Partition::named("main") };
    let dev = Partition { max_time: TimeLimit(240), priority_tier: 5, ..Partition::named("dev") };
    ClusterView {
        name: "lab".into(),
        partitions: vec![view(main, &nodes), view(dev, &nodes[2..])],
        nodes,
        withheld: Vec::new(),
    }
}

/// [`running`], as the history has it.
pub fn record(id: u32) -> Option<AttemptRecord> {
    let job = running(id);
    let detail = *job.detail?;
    Some(AttemptRecord {
        attempt: AttemptId { job: job.id, number: 0 },
        created: TIME,
        array: None,
        owner: detail.owner,
        spec: detail.spec,
        partition: job.partition,
        state: job.state,
        reason: job.reason,
        priority: job.priority,
        exit: detail.exit,
        cancelled_by: None,
        failed_node: None,
        system_comment: None,
        time_limit: job.time_limit,
        submitted: TIME,
        eligible: detail.eligible,
        start: job.start,
        end: None,
        suspended_ms: 0,
        suspended_at: None,
        node_list: job.node_list,
        requested: detail.requested,
        allocated: detail.allocated,
        derived_exit: detail.derived_exit,
        het: None,
        earlier_sizes: Vec::new(),
        association: None,
        qos: None,
        gpu_worth: Vec::new(),
        usage_factor_millionths: None,
    })
}
