//! The variables that tell a script, prolog or epilog about its job.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sluice_model::agent::{BatchLaunch, Grant, StepOutcome};
use sluice_model::allocation::NodeShare;
use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::ids::AttemptId;
use sluice_model::resources::{MemoryUnit, Resources, Sharing};
use sluice_model::signal::ExitStatus;

use super::plan::Environment;
use crate::gpu::VISIBILITY_VARIABLES;
use crate::task::{Task, TaskEnd};

/// Marks a step's processes, so that they can be found after all else that tracks them was killed.
pub const STEP_MARK: &str = "SLUICE_STEP";
/// How far off Slurm puts the end of a job without a time limit.
const UNLIMITED_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

/// What describes the job that sbatch was run in, if any, and would mislead this one.
const STALE_PREFIXES: [&str; 6] =
    ["SLURM_ARRAY_", "SLURM_CPU_BIND", "SLURM_JOB_", "SLURM_PTY_", "SLURM_SRUN_COMM_", "SLURM_STEP"];
const STALE_NAMES: [&str; 14] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_GPUS_ON_NODE",
    "SLURM_LAUNCH_NODE_IPADDR",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_NODE",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_OVERCOMMIT",
    "SLURM_RESTART_COUNT",
    "SLURM_SCRIPT_CONTEXT",
    "SLURM_THREADS_PER_CORE",
    "SLURM_TRES_PER_TASK",
    "SLURM_UMASK",
];
/// Has a stale prefix, but comes from sbatch.
const DEPENDENCY: &str = "SLURM_JOB_DEPENDENCY";

/// The cluster, as jobs are told of it.
pub struct Site<'a> {
    pub cluster: &'a str,
    pub conf_file: &'a Path,
}

pub fn step_mark(agent_name: &str, attempt: AttemptId, task: Task) -> String {
    format!("{agent_name}/{attempt}/{task}")
}

pub fn standard_files(grant: &Grant) -> StandardFiles {
    let values = PatternValues {
        job: grant.attempt.job,
        array: grant.array.as_ref().map(|part| (part.array, part.index())),
        name: &grant.spec.name,
        user: &grant.owner.user,
        node: Some(&grant.share.node),
        restarts: grant.attempt.number,
    };
    StandardFiles::expanded(&grant.spec, &values)
}

fn is_stale(name: &[u8]) -> bool {
    let has_prefix = STALE_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    (has_prefix && name != DEPENDENCY.as_bytes())
        || STALE_NAMES.iter().chain(&VISIBILITY_VARIABLES).any(|stale| stale.as_bytes() == name)
}

fn describe_job(env: &mut Environment, site: &Site<'_>, grant: &Grant) {
    for name in ["SLURM_CONF", "SLUICE_CONF"] {
        env.set_bytes(name.as_bytes(), site.conf_file.as_os_str().as_bytes());
    }
    env.set("SLURM_CLUSTER_NAME", site.cluster);
    env.set("SLURMD_NODENAME", &grant.share.node);
    env.set("SLURM_JOB_ID", grant.attempt.job);
    env.set("SLURM_JOBID", grant.attempt.job);
    env.set("SLURM_JOB_NAME", &grant.spec.name);
    env.set("SLURM_JOB_USER", &grant.owner.user);
    env.set("SLURM_JOB_UID", grant.owner.uid);
    env.set("SLURM_JOB_GID", grant.owner.gid);
    env.set("SLURM_JOB_GROUP", &grant.owner.group);
    env.set("SLURM_JOB_PARTITION", &grant.partition);
    env.set_some("SLURM_JOB_ACCOUNT", grant.spec.account.as_ref());
    env.set_some("SLURM_JOB_QOS", grant.spec.qos.as_ref());
    env.set("SLURM_JOB_NODELIST", &grant.node_list);
    env.set("SLURM_NODELIST", &grant.node_list);
    env.set("SLURM_JOB_NUM_NODES", grant.node_count);
    env.set("SLURM_JOB_START_TIME", grant.start.seconds());
    env.set("SLURM_JOB_END_TIME", grant.end.unwrap_or(grant.start + UNLIMITED_SPAN).seconds());
    let exclusive = match grant.spec.resources.sharing {
        Sharing::Exclusive => "NODE",
        Sharing::ExclusiveUser => "USER",
        Sharing::Default | Sharing::Oversubscribe => "NO",
    };
    env.set("SLURM_JOB_EXCLUSIVE", exclusive);
    env.set("SLURM_JOB_OVERSUBSCRIBE", "NO");
    if let Some(part) = &grant.array {
        env.set("SLURM_ARRAY_JOB_ID", part.array);
        env.set_some("SLURM_ARRAY_TASK_ID", part.index());
    }
    if let Some(shape) = grant.array_shape {
        env.set("SLURM_ARRAY_TASK_COUNT", shape.count);
        env.set("SLURM_ARRAY_TASK_MIN", shape.min);
        env.set("SLURM_ARRAY_TASK_MAX", shape.max);
        env.set("SLURM_ARRAY_TASK_STEP", shape.step);
    }
}

/// The submitter's variables with the job's laid over them. GPUs' are added by the caller.
pub fn for_batch(site: &Site<'_>, grant: &Grant, launch: &BatchLaunch) -> Environment {
    let mut env = Environment::default();
    launch.context.environment.iter().for_each(|entry| env.put(entry));
    env.remove_if(is_stale);
    describe_job(&mut env, site, grant);
    describe_layout(&mut env, &grant.spec.resources, &launch.allocation.shares);
    env.set("ENVIRONMENT", "BATCH");
    env.set("SLURM_OOM_KILL_STEP", 0);
    env.set("HOSTNAME", &grant.share.node);
    env.set("SLURM_TOPOLOGY_ADDR", &grant.share.node);
    env.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
    env.set("SLURM_NNODES", grant.node_count);
    env.set("SLURM_CPUS_ON_NODE", grant.share.cpus);
    env.set_some("SLURM_GPUS_ON_NODE", Some(grant.share.gpus.len()).filter(|count| *count > 0));
    env.set_some("SLURM_RESTART_COUNT", Some(grant.attempt.number).filter(|count| *count > 0));
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"] {
        env.set(name, 0);
    }
    match grant.memory.filter(|memory| memory.megabytes > 0).map(|memory| (memory.per, memory.megabytes)) {
        Some((MemoryUnit::Node, megabytes)) => env.set("SLURM_MEM_PER_NODE", megabytes),
        Some((MemoryUnit::Cpu, megabytes)) => env.set("SLURM_MEM_PER_CPU", megabytes),
        Some((MemoryUnit::Gpu, _)) | None => {}
    }
    env
}

fn describe_layout(env: &mut Environment, asked: &Resources, shares: &[NodeShare]) {
    env.set("SLURM_JOB_CPUS_PER_NODE", run_lengths(shares, |share| share.cpus));
    env.set("SLURM_TASKS_PER_NODE", run_lengths(shares, |share| share.tasks));
    let follows_from_gpus = !asked.gres_per_task.is_empty() && !asked.gres_per_job.is_empty();
    if asked.tasks.or(asked.tasks_per_node).or(asked.tasks_per_gpu).is_some() || follows_from_gpus {
        let tasks =
            asked.tasks.map_or_else(|| shares.iter().map(|share| u64::from(share.tasks)).sum(), u64::from);
        env.set("SLURM_NTASKS", tasks);
        env.set("SLURM_NPROCS", tasks);
    }
    env.set_some("SLURM_NTASKS_PER_NODE", asked.tasks_per_node);
    env.set_some("SLURM_CPUS_PER_TASK", asked.cpus_per_task);
    env.set_some("SLURM_THREADS_PER_CORE", asked.threads_per_core);
    env.set_some("SLURM_OVERCOMMIT", asked.overcommit.then_some(1));
    let gres = asked.gres_per_task.iter().map(|gres| match &gres.kind {
        Some(kind) => format!("gres/{}:{kind}={}", gres.name, gres.count),
        None => format!("gres/{}={}", gres.name, gres.count),
    });
    let per_task: Vec<_> =
        asked.cpus_per_task.map(|cpus| format!("cpu={cpus}")).into_iter().chain(gres).collect();
    env.set_some("SLURM_TRES_PER_TASK", Some(per_task.join(",")).filter(|text| !text.is_empty()));
}

/// `8(x3),4`
fn run_lengths(shares: &[NodeShare], count: impl Fn(&NodeShare) -> u32) -> String {
    let runs = shares.chunk_by(|a, b| count(a) == count(b)).map(|run| match run.len() {
        1 => count(&run[0]).to_string(),
        length => format!("{}(x{length})", count(&run[0])),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Nothing of the submitter's environment, since hooks run as root.
pub fn for_hook(site: &Site<'_>, grant: &Grant, task: Task, script_end: Option<&TaskEnd>) -> Environment {
    let mut env = Environment::default();
    describe_job(&mut env, site, grant);
    let (spec, files) = (&grant.spec, standard_files(grant));
    env.set("SLURM_SCRIPT_CONTEXT", format!("{task}_slurmd"));
    env.set("SLURM_UID", grant.owner.uid);
    env.set("SLURM_JOB_RESTART_COUNT", grant.attempt.number);
    env.set("SLURM_JOB_WORK_DIR", &spec.work_dir);
    env.set("SLURM_JOB_STDIN", files.input);
    env.set("SLURM_JOB_STDOUT", files.output);
    env.set("SLURM_JOB_STDERR", files.error);
    let on_every_node = spec.resources.tasks_per_node.map(|tasks| tasks.saturating_mul(grant.node_count));
    env.set_some("SLURM_JOB_NTASKS", spec.resources.tasks.or(on_every_node));
    env.set_some("SLURM_JOB_CPUS_PER_NODE", (grant.node_count == 1).then_some(grant.share.cpus));
    env.set_some("SLURM_JOB_COMMENT", spec.comment.as_ref());
    env.set_some("SLURM_JOB_CONSTRAINTS", spec.resources.constraint.as_ref());
    env.set_some("SLURM_WCKEY", spec.wckey.as_ref());
    if task == Task::Epilog {
        // Where no script ran, the job ended when the node was told so.
        let ended = script_end.map_or_else(|| SystemTime::now().into(), |end| end.at);
        env.set("SLURM_JOB_END_TIME", ended.seconds());
        let status = match script_end.map(|end| &end.outcome) {
            None => ExitStatus::SUCCESS,
            Some(StepOutcome::Exited(status)) => *status,
            Some(StepOutcome::OutOfMemory) => ExitStatus::OUT_OF_MEMORY,
            Some(_) => ExitStatus::NOT_LAUNCHED,
        };
        env.set("SLURM_JOB_EXIT_CODE", status.code << 8 | status.signal);
        env.set("SLURM_JOB_EXIT_CODE2", status);
        env.set("SLURM_JOB_DERIVED_EC", 0);
    }
    env
}

#[cfg(test)]
mod tests {
    use sluice_model::time::Timestamp;

    use super::*;
    use crate::fixtures::{grant, launch};

    fn site() -> Site<'static> {
        Site { cluster: "lab", conf_file: Path::new("/etc/slurm/slurm.conf") }
    }

    #[test]
    fn a_job_submitted_from_a_job_inherits_none_of_its_description() {
        let grant = grant(7);
        let mut launch = launch(&grant);
        let stale = [
            "SLURM_ARRAY_TASK_ID",
            "CUDA_VISIBLE_DEVICES",
            "SLURM_JOB_GPUS",
            "SLURM_NTASKS",
            "SLURM_STEP_ID",
        ];
        let kept = ["SLURM_SUBMIT_DIR", "SLURM_JOB_DEPENDENCY", "SLURM_NTASKS_PER_GPU", "EDITOR"];
        let names = stale.iter().chain(&kept).chain(&["SLURM_JOB_ID"]);
        launch.context.environment = names.map(|name| format!("{name}=a=1").into()).collect();
        let env = for_batch(&site(), &grant, &launch);
        assert_eq!(stale.map(|name| env.get(name)), [None; 5]);
        assert_eq!(kept.map(|name| env.get(name).unwrap()), ["a=1"; 4]);
        assert_eq!(env.get("SLURM_JOB_ID").unwrap(), "7");
    }

    #[test]
    fn equal_neighbours_are_written_once() {
        let shares = [8, 8, 4, 8].map(|cpus| NodeShare { cpus, ..NodeShare::default() });
        assert_eq!(run_lengths(&shares, |share| share.cpus), "8(x2),4,8");
    }

    #[test]
    fn the_epilog_is_told_how_the_script_ended() {
        let at = Timestamp(0) + Duration::from_secs(42);
        let ended = TaskEnd::new(StepOutcome::Exited(ExitStatus { code: 3, signal: 0 }), at);
        let env = for_hook(&site(), &grant(7), Task::Epilog, Some(&ended));
        assert_eq!(env.get("SLURM_JOB_END_TIME").unwrap(), "42");
        let names =
            ["SLURM_SCRIPT_CONTEXT", "SLURM_JOB_EXIT_CODE", "SLURM_JOB_EXIT_CODE2", "SLURM_JOB_STDOUT"];
        assert_eq!(
            names.map(|name| env.get(name).unwrap()),
            ["epilog_slurmd", "768", "3:0", "/work/slurm-7.out"]
        );
    }
}
