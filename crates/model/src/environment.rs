//! The variables that describe a job and a step, whichever node or task reads them.

use std::ffi::OsStr;
use std::time::Duration;

use crate::hostlist;
use crate::interactive::RunningJob;
use crate::job::{ArrayPart, ArrayShape};
use crate::resources::{MemoryUnit, Resources};
use crate::spec::Holder;
use crate::step::{StepKind, StepLayout};
use crate::time::Timestamp;

/// Names the file that lists an elastic job's nodes as they are now.
pub const HOST_FILE_VARIABLE: &str = "SLUICE_HOSTFILE";

/// How far off Slurm puts the end of a job without a time limit.
const UNLIMITED_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

const TASK_COUNTS: [&str; 2] = ["SLURM_NTASKS", "SLURM_NPROCS"];

/// These make the launchers of MPICH, Intel MPI and Open MPI start their daemons with srun, beside any
/// other steps. Unlike the rest, they are set only where the user has not set them.
const LAUNCHER_DEFAULTS: [(&str, &str); 6] = [
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
];

/// The settings for MPI launchers that an environment lacks. `get` gives its value of a variable.
pub fn launcher_defaults<V: AsRef<OsStr>>(
    get: impl Fn(&str) -> Option<V>,
) -> Vec<(&'static str, &'static str)> {
    // srun's option would be an error to another launcher, such as ssh.
    let uses_srun = |name: &str| {
        let choice = match name {
            "HYDRA_LAUNCHER_EXTRA_ARGS" => get("HYDRA_LAUNCHER").or_else(|| get("HYDRA_BOOTSTRAP")),
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS" => get("I_MPI_HYDRA_BOOTSTRAP"),
            _ => None,
        };
        choice.is_none_or(|launcher| launcher.as_ref() == "slurm")
    };
    LAUNCHER_DEFAULTS.into_iter().filter(|(name, _)| get(name).is_none() && uses_srun(name)).collect()
}

/// Names and values. Of two with one name, the later counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Variables(pub Vec<(String, String)>);

impl Variables {
    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.push((name.into(), value.to_string()));
    }

    fn set_some(&mut self, name: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(name, value));
    }

    fn set_all(&mut self, names: &[&str], value: impl ToString) {
        names.iter().for_each(|name| self.set(name, value.to_string()));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

impl IntoIterator for Variables {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Whether this variable describes the job that a command was run in, and would mislead a new job.
pub fn describes_job(name: &[u8]) -> bool {
    const PREFIXES: [&str; 6] =
        ["SLUICE_DATASET_", "SLURM_ARRAY_", "SLURM_JOB_", "SLURM_PTY_", "SLURM_SRUN_COMM_", "SLURM_STEP"];
    const NAMES: [&str; 17] = [
        HOST_FILE_VARIABLE,
        "SLUICE_RESTART_REASON",
        "SLURM_CPUS_PER_TASK",
        "SLURM_GPUS_ON_NODE",
        "SLURM_HET_SIZE",
        "SLURM_LAUNCH_NODE_IPADDR",
        "SLURM_JOB_SEGMENT_SIZE",
        "SLURM_MEM_PER_CPU",
        "SLURM_MEM_PER_NODE",
        "SLURM_NPROCS",
        "SLURM_NTASKS",
        "SLURM_NTASKS_PER_NODE",
        "SLURM_OVERCOMMIT",
        "SLURM_PACK_SIZE",
        "SLURM_RESTART_COUNT",
        "SLURM_THREADS_PER_CORE",
        "SLURM_TRES_PER_TASK",
    ];
    let has_prefix = PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    // The dependency comes from the new job's own command line.
    (has_prefix && name != b"SLURM_JOB_DEPENDENCY") || NAMES.iter().any(|known| known.as_bytes() == name)
}

/// What salloc's command and a batch script are told of a job, or of all components of a heterogeneous one.
pub fn of_allocation(components: &[RunningJob]) -> Variables {
    let Some(leader) = components.first() else { return Variables::default() };
    let mut variables = of_component(leader);
    variables.set("SLURM_CLUSTER_NAME", &leader.cluster);
    if components.len() > 1 && leader.spec.holder == Some(Holder::Salloc) {
        variables.0.retain(|(name, _)| !TASK_COUNTS.contains(&name.as_str()));
    }
    // Steps read the plain names as their defaults, and the first component's need not suit the others.
    variables.0.extend(if components.len() > 1 {
        of_components(components)
    } else {
        of_step_defaults(leader)
    });
    variables
}

/// `SLURM_HET_SIZE`, and each component's variables with its number after their names.
fn of_components(components: &[RunningJob]) -> Variables {
    let mut variables = Variables::default();
    variables.set_all(&["SLURM_HET_SIZE", "SLURM_PACK_SIZE"], components.len());
    for (position, job) in components.iter().enumerate() {
        let offset = job.het.map_or(position as u32, |het| het.offset);
        for (name, value) in of_component(job).into_iter().chain(of_step_defaults(job)) {
            variables.set(&format!("{name}_HET_GROUP_{offset}"), &value);
            variables.set(&format!("{name}_PACK_GROUP_{offset}"), &value);
        }
    }
    match components.first().map(|leader| (leader.spec.holder, of_options(&leader.spec.resources))) {
        Some((None, options)) => {
            variables.set_some("SLURM_TRES_PER_TASK", options.get("SLURM_TRES_PER_TASK"))
        }
        Some((Some(Holder::Salloc), _)) => {
            // As in Slurm, the total if every component has a count, and else nothing.
            let total: Option<u64> = components.iter().map(counted_tasks).sum();
            total.into_iter().for_each(|total| variables.set_all(&TASK_COUNTS, total));
        }
        _ => {}
    }
    variables
}

fn of_component(job: &RunningJob) -> Variables {
    let mut variables = of_identity(job);
    let shares = &job.allocation.shares;
    variables.set_all(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], job.allocation.node_list());
    variables.set_all(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], shares.len());
    variables.set("SLURM_JOB_CPUS_PER_NODE", run_lengths(shares.iter().map(|share| share.cpus)));
    variables.set("SLURM_TASKS_PER_NODE", run_lengths(shares.iter().map(|share| share.tasks)));
    counted_tasks(job).into_iter().for_each(|tasks| variables.set_all(&TASK_COUNTS, tasks));
    variables
}

/// A job's tasks, if its options fix them.
fn counted_tasks(job: &RunningJob) -> Option<u64> {
    let (asked, shares) = (&job.spec.resources, &job.allocation.shares);
    let follows_from_gpus = !asked.gres_per_task.is_empty() && !asked.gres_per_job.is_empty();
    let is_implied = asked.tasks_per_node.or(asked.tasks_per_gpu).is_some() || follows_from_gpus;
    let implied = || is_implied.then(|| shares.iter().map(|share| u64::from(share.tasks)).sum());
    asked.tasks.map(u64::from).or_else(implied)
}

fn of_step_defaults(job: &RunningJob) -> Variables {
    let mut variables = of_options(&job.spec.resources);
    // Only a batch script is told of a default that applied.
    let memory = if job.spec.holder.is_some() { job.spec.resources.memory } else { job.memory };
    match memory.filter(|memory| memory.megabytes > 0).map(|memory| (memory.per, memory.megabytes)) {
        Some((MemoryUnit::Node, megabytes)) => variables.set("SLURM_MEM_PER_NODE", megabytes),
        Some((MemoryUnit::Cpu, megabytes)) => variables.set("SLURM_MEM_PER_CPU", megabytes),
        Some((MemoryUnit::Gpu, _)) | None => {}
    }
    variables
}

/// A job's id and name, and where it is queued and charged.
pub fn of_identity(job: &RunningJob) -> Variables {
    let mut variables = Variables::default();
    variables.set_all(&["SLURM_JOB_ID", "SLURM_JOBID"], job.attempt.job);
    variables.set("SLURM_JOB_NAME", &job.spec.name);
    variables.set("SLURM_JOB_PARTITION", &job.partition);
    variables.set_some("SLURM_JOB_ACCOUNT", job.spec.account.as_ref());
    variables.set_some("SLURM_JOB_RESERVATION", job.spec.reservation.as_ref().map(|own| &own.name));
    variables.set_some("SLURM_JOB_LICENSES", job.spec.resources.licenses.as_ref());
    variables.set_some("SLURM_JOB_QOS", job.spec.qos.as_ref());
    variables
}

/// What tells a step, or a step within a step, of these options.
pub fn of_options(asked: &Resources) -> Variables {
    let mut variables = Variables::default();
    variables.set_some("SLURM_NTASKS_PER_NODE", asked.tasks_per_node);
    variables.set_some("SLURM_CPUS_PER_TASK", asked.cpus_per_task);
    variables.set_some("SLURM_THREADS_PER_CORE", asked.threads_per_core);
    variables.set_some("SLURM_JOB_SEGMENT_SIZE", asked.segment_size);
    variables.set_some("SLURM_OVERCOMMIT", asked.overcommit.then_some(1));
    let gres = asked.gres_per_task.iter().map(|gres| match &gres.kind {
        Some(kind) => format!("gres/{}:{kind}={}", gres.name, gres.count),
        None => format!("gres/{}={}", gres.name, gres.count),
    });
    let per_task: Vec<_> =
        asked.cpus_per_task.map(|cpus| format!("cpu={cpus}")).into_iter().chain(gres).collect();
    variables.set_some("SLURM_TRES_PER_TASK", Some(per_task.join(",")).filter(|text| !text.is_empty()));
    variables
}

/// When a job started and will end, and its place in an array.
pub fn of_run(
    start: Timestamp,
    end: Option<Timestamp>,
    array: Option<&ArrayPart>,
    shape: Option<ArrayShape>,
) -> Variables {
    let mut variables = Variables::default();
    variables.set("SLURM_JOB_START_TIME", start.seconds());
    variables.set("SLURM_JOB_END_TIME", end.unwrap_or(start + UNLIMITED_SPAN).seconds());
    if let Some(part) = array {
        variables.set("SLURM_ARRAY_JOB_ID", part.array);
        variables.set_some("SLURM_ARRAY_TASK_ID", part.index());
    }
    if let Some(shape) = shape {
        variables.set("SLURM_ARRAY_TASK_COUNT", shape.count);
        variables.set("SLURM_ARRAY_TASK_MIN", shape.min);
        variables.set("SLURM_ARRAY_TASK_MAX", shape.max);
        variables.set("SLURM_ARRAY_TASK_STEP", shape.step);
    }
    variables
}

/// What all tasks of a step are told of it and of its job. `jobs` has one job for each part.
pub fn of_step(parts: &[StepLayout], jobs: &[RunningJob]) -> Variables {
    let Some((first, job)) = parts.first().zip(jobs.first()) else { return Variables::default() };
    let mut variables = of_identity(job);
    variables.set("SLURM_CLUSTER_NAME", &job.cluster);
    let allocated = || jobs.iter().flat_map(|job| &job.allocation.shares);
    let job_nodes: Vec<_> = allocated().map(|share| &share.node).collect();
    variables.set_all(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], hostlist::fold(&job_nodes));
    variables.set("SLURM_JOB_NUM_NODES", job_nodes.len());
    variables.set("SLURM_JOB_CPUS_PER_NODE", run_lengths(allocated().map(|share| share.cpus)));
    let shares = || parts.iter().flat_map(|part| &part.shares);
    let nodes: Vec<_> = shares().map(|share| &share.share.node).collect();
    let tasks: u64 = shares().map(|share| u64::from(share.ranks.len())).sum();
    let tasks_per_node = run_lengths(shares().map(|share| share.ranks.len()));
    // Programs read it as a number, and this is Slurm's for the interactive step.
    let step = if first.kind == StepKind::Interactive { "-6".into() } else { first.step.to_string() };
    variables.set_all(&["SLURM_STEP_ID", "SLURM_STEPID"], step);
    variables.set("SLURM_STEP_NODELIST", hostlist::fold(&nodes));
    variables.set("SLURM_STEP_NUM_NODES", nodes.len());
    variables.set("SLURM_STEP_NUM_TASKS", tasks);
    variables.set("SLURM_STEP_TASKS_PER_NODE", &tasks_per_node);
    variables.set_some("SLURM_STEP_RESV_PORTS", Some(&first.ports).filter(|ports| !ports.is_empty()));
    if first.kind != StepKind::Interactive {
        variables.set("SLURM_NNODES", nodes.len());
        variables.set_all(&TASK_COUNTS, tasks);
        variables.set("SLURM_TASKS_PER_NODE", &tasks_per_node);
    }
    // A shell that `srun --pty` starts would pass it on to every step that is run there.
    if first.kind != StepKind::Interactive && job.spec.holder != Some(Holder::Srun) {
        first.distribution.variables().into_iter().for_each(|(name, value)| variables.set(name, value));
    }
    variables
}

/// `8(x3),4`
fn run_lengths(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<_> = counts.collect();
    let runs = counts.chunk_by(u32::eq).map(|run| match run.len() {
        1 => run[0].to_string(),
        length => format!("{}(x{length})", run[0]),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocation::{Allocation, NodeShare};
    use crate::distribution::Distribution;
    use crate::ids::{AttemptId, JobId, StepId};
    use crate::index_set::IndexSet;
    use crate::spec::JobSpec;
    use crate::step::StepShare;

    fn job(id: u32, nodes: &[&str], cpus_per_task: Option<u32>) -> RunningJob {
        let share =
            |node: &&str| NodeShare { node: (*node).into(), cpus: 4, tasks: 2, ..NodeShare::default() };
        let resources = Resources { cpus_per_task, ..Resources::default() }.into();
        RunningJob {
            attempt: AttemptId { job: JobId(id), number: 0 },
            spec: JobSpec { resources, ..JobSpec::default() }.into(),
            allocation: Allocation { shares: nodes.iter().map(share).collect() },
            ..RunningJob::default()
        }
    }

    fn part(job: &RunningJob, ranks: &[&str]) -> StepLayout {
        let share = |(share, ranks): (&NodeShare, &&str)| StepShare {
            share: share.clone(),
            ranks: ranks.parse().unwrap(),
            ..StepShare::default()
        };
        StepLayout {
            attempt: job.attempt,
            step: StepId::Numbered(3),
            kind: StepKind::Ordinary,
            shares: job.allocation.shares.iter().zip(ranks).map(share).collect(),
            cpus_per_task: 1,
            threads_per_core: None,
            distribution: Distribution::default(),
            ports: IndexSet::default(),
        }
    }

    #[test]
    fn components_keep_their_options_apart_and_share_their_ranks() {
        let jobs = [job(7, &["n1"], Some(2)), job(8, &["n2", "n3"], None)];
        assert_eq!(of_allocation(&jobs[..1]).get("SLURM_CPUS_PER_TASK"), Some("2"));
        let both = of_allocation(&jobs);
        let names = [
            "SLURM_HET_SIZE",
            "SLURM_JOB_ID",
            "SLURM_NODELIST_HET_GROUP_1",
            "SLURM_CPUS_PER_TASK_HET_GROUP_0",
        ];
        assert_eq!(names.map(|name| both.get(name).unwrap()), ["2", "7", "n[2-3]", "2"]);
        assert_eq!(both.get("SLURM_CPUS_PER_TASK"), None);
        let step = of_step(&[part(&jobs[0], &["0-1"]), part(&jobs[1], &["2-3", "4"])], &jobs);
        let names = ["SLURM_STEP_ID", "SLURM_NTASKS", "SLURM_STEP_NODELIST", "SLURM_TASKS_PER_NODE"];
        assert_eq!(names.map(|name| step.get(name).unwrap()), ["3", "5", "n[1-3]", "2(x2),1"]);
    }

    #[test]
    fn a_launcher_that_the_user_chose_gets_no_option_of_srun() {
        let defaults = launcher_defaults(|name| (name == "HYDRA_BOOTSTRAP").then_some("ssh"));
        assert_eq!(defaults, LAUNCHER_DEFAULTS[2..]);
    }

    #[test]
    fn equal_neighbours_are_written_once() {
        assert_eq!(run_lengths([8, 8, 4, 8].into_iter()), "8(x2),4,8");
    }
}
