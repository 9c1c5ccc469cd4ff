//! The variables that tell a script, prolog or epilog about its job.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use sluice_model::agent::{BatchLaunch, Grant, StepOutcome};
use sluice_model::allocation::NodeShare;
use sluice_model::environment::{self, Variables};
use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::ids::AttemptId;
use sluice_model::interactive::RunningJob;
use sluice_model::resources::Sharing;
use sluice_model::signal::ExitStatus;
use sluice_model::topology::Topology;

use super::plan::Environment;
use crate::gpu::{PORTION_VARIABLES, VISIBILITY_VARIABLES};
use crate::task::{Task, TaskEnd};

/// Marks a step's processes, so that they can be found after all else that tracks them was killed.
pub const STEP_MARK: &str = "SLUICE_STEP";

/// The cluster, as jobs are told of it.
pub struct Site<'a> {
    pub cluster: &'a str,
    pub conf_file: &'a Path,
    pub topology: &'a Topology,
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

/// Whether this variable tells of the CPUs or GPUs of the script or task that a command was run in.
pub fn describes_share(name: &[u8]) -> bool {
    let names = VISIBILITY_VARIABLES
        .iter()
        .chain(&PORTION_VARIABLES)
        .chain(&["SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"]);
    name.starts_with(b"SLURM_CPU_BIND") || names.into_iter().any(|known| known.as_bytes() == name)
}

fn is_stale(name: &[u8]) -> bool {
    environment::describes_job(name)
        || describes_share(name)
        || matches!(name, b"SLURM_SCRIPT_CONTEXT" | b"SLURM_UMASK")
}

fn set_all(env: &mut Environment, variables: Variables) {
    variables.into_iter().for_each(|(name, value)| env.set(&name, value));
}

/// What the node tells everything that it runs for a job.
fn describe_run(env: &mut Environment, site: &Site<'_>, grant: &Grant) {
    for name in ["SLURM_CONF", "SLUICE_CONF"] {
        env.set_bytes(name.as_bytes(), site.conf_file.as_os_str().as_bytes());
    }
    env.set("SLURM_CLUSTER_NAME", site.cluster);
    env.set("SLURMD_NODENAME", &grant.share.node);
    env.set("SLURM_JOB_USER", &grant.owner.user);
    env.set("SLURM_JOB_UID", grant.owner.uid);
    env.set("SLURM_JOB_GID", grant.owner.gid);
    env.set("SLURM_JOB_GROUP", &grant.owner.group);
    set_all(env, environment::of_run(grant.start, grant.end, grant.array.as_ref(), grant.array_shape));
}

/// What the node tells a job's script and tasks, whose step has this `share` of it.
pub fn for_step(site: &Site<'_>, grant: &Grant, share: &NodeShare) -> Environment {
    let mut env = Environment::default();
    describe_run(&mut env, site, grant);
    let (address, pattern) = site.topology.address(&grant.share.node);
    env.set("SLURM_TOPOLOGY_ADDR", address);
    env.set("SLURM_TOPOLOGY_ADDR_PATTERN", pattern);
    env.set("SLURM_CPUS_ON_NODE", share.cpus);
    env.set_some("SLURM_GPUS_ON_NODE", Some(share.visible_gpus().len()).filter(|count| *count > 0));
    env
}

fn describe_sharing(env: &mut Environment, grant: &Grant) {
    let exclusive = match grant.spec.resources.sharing {
        Sharing::Exclusive => "NODE",
        Sharing::ExclusiveUser => "USER",
        Sharing::Default | Sharing::Oversubscribe => "NO",
    };
    env.set("SLURM_JOB_EXCLUSIVE", exclusive);
    env.set("SLURM_JOB_OVERSUBSCRIBE", grant.core_sharing.unwrap_or_default());
}

/// The job as far as its grant tells, which is without its nodes.
fn running_job(site: &Site<'_>, grant: &Grant) -> RunningJob {
    RunningJob {
        cluster: site.cluster.into(),
        attempt: grant.attempt,
        spec: grant.spec.clone(),
        partition: grant.partition.clone(),
        memory: grant.memory,
        ..RunningJob::default()
    }
}

/// The submitter's variables with the job's laid over them. GPUs' are added by the caller.
pub fn for_batch(site: &Site<'_>, grant: &Grant, launch: &BatchLaunch) -> Environment {
    let mut env = Environment::default();
    launch.context.environment.iter().for_each(|entry| env.put(entry));
    env.remove_if(is_stale);
    let defaults = environment::launcher_defaults(|name| env.get(name));
    defaults.into_iter().for_each(|(name, value)| env.set(name, value));
    let alone = [RunningJob { allocation: launch.allocation.clone(), ..running_job(site, grant) }];
    let components = if launch.components.is_empty() { &alone[..] } else { &launch.components };
    set_all(&mut env, environment::of_allocation(components));
    env.merge(for_step(site, grant, &grant.share));
    describe_sharing(&mut env, grant);
    env.set("ENVIRONMENT", "BATCH");
    env.set("HOSTNAME", &grant.share.node);
    env.set_some("SLURM_RESTART_COUNT", Some(grant.attempt.number).filter(|count| *count > 0));
    env.set_some("SLUICE_RESTART_REASON", grant.last_state);
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"] {
        env.set(name, 0);
    }
    env
}

/// Nothing of the submitter's environment, since hooks run as root.
pub fn for_hook(site: &Site<'_>, grant: &Grant, task: Task, script_end: Option<&TaskEnd>) -> Environment {
    let mut env = Environment::default();
    describe_run(&mut env, site, grant);
    describe_sharing(&mut env, grant);
    set_all(&mut env, environment::of_identity(&running_job(site, grant)));
    env.set("SLURM_JOB_NODELIST", &grant.node_list);
    env.set("SLURM_NODELIST", &grant.node_list);
    env.set("SLURM_JOB_NUM_NODES", grant.node_count);
    if let Some(het) = grant.het {
        env.set("SLURM_HET_JOB_ID", het.leader);
        env.set("SLURM_HET_JOB_OFFSET", het.offset);
    }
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
    use std::time::Duration;

    use sluice_model::time::Timestamp;

    use super::*;
    use crate::fixtures::{grant, launch};

    fn site() -> Site<'static> {
        Site {
            cluster: "lab",
            conf_file: Path::new("/etc/slurm/slurm.conf"),
            topology: Box::leak(Box::default()),
        }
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
