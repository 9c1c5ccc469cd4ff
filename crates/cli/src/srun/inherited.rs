//! Which job each part of a step runs in, and which of the variables that srun inherits count for it.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::container::OPTIONS_VARIABLE;
use sluice_model::environment::{HOST_FILE_VARIABLE, describes_job};
use sluice_model::gres::Gres;
use sluice_model::ids::JobRef;
use sluice_model::index_set::IndexSet;
use sluice_model::interactive::RunningJob;

use super::table::SYNTAX;
use crate::allocation::{container, resources};
use crate::options::{Given, Options, Origin};

const GPU_REQUESTS: [&str; 7] =
    ["gpus", "gpus-per-node", "gpus-per-task", "ntasks-per-gpu", "cpus-per-gpu", "mem-per-gpu", "tres-bind"];
/// What a launcher's daemons or salloc's shell have no use for, since they get all that the job has.
#[rustfmt::skip]
const SIZES: [&str; 12] = [
    "cpus-per-task", "tres-per-task", "gres", "mem", "mem-per-cpu", "threads-per-core", "hint", "ntasks-per-core",
    "ntasks-per-socket", "gpu-bind", "cpu-bind", "mem-bind",
];

fn is_inherited(given: &Given) -> bool {
    matches!(given.origin, Origin::Environment(_))
}

pub fn is_typed(options: &Options, long: &str) -> bool {
    options.last(long).is_some_and(|given| !is_inherited(given))
}

pub fn drop_inherited(options: &mut Options, longs: &[&str]) {
    options.retain(|given| !(is_inherited(given) && longs.contains(&given.spec.long)));
}

pub fn drop_variable(options: &mut Options, name: &'static str) {
    options.retain(|given| given.origin != Origin::Environment(name));
}

/// `--gres=none`, or a count of zero.
pub fn wants_no_gres(options: &Options) -> bool {
    let is_zero = |list: Result<Vec<Gres>, _>| list.is_ok_and(|list| list.iter().all(|gres| gres.count == 0));
    options.last_of(&["gres", "gpus", "gpus-per-node"]).is_some_and(|given| match given.spec.long {
        "gres" => given.text().eq_ignore_ascii_case("none") || is_zero(Gres::parse_list(given.text())),
        _ => is_zero(Gres::parse_gpu_list(given.text())),
    })
}

/// Adds options as if they had been typed last.
pub fn imply(options: &mut Options, words: &[&str]) -> Result<()> {
    options.extend(SYNTAX.parse(words)?);
    Ok(())
}

/// One part for each component of `job` that each of `parts` names. `components` may be empty if there is one
/// part and it names none.
pub fn place(parts: Vec<Options>, job: &JobRef, components: &[RunningJob]) -> Result<Vec<(JobRef, Options)>> {
    let has_groups = parts.iter().any(|options| options.has("het-group"));
    if components.len() < 2 {
        ensure!(!has_groups, "--het-group expected to be used within an HetJob allocation");
        let is_split = parts.len() > 1;
        let place = |mut options| {
            if is_split {
                drop_inherited(&mut options, &["nodes", "ntasks"]);
            }
            (job.clone(), options)
        };
        return Ok(parts.into_iter().map(place).collect());
    }
    let mut placed: Vec<(JobRef, Options)> = Vec::new();
    for (options, position) in parts.into_iter().zip(0..) {
        let named = options.read("het-group", |text| text.trim_matches(['[', ']']).parse::<IndexSet>())?;
        let default = job.component.filter(|_| position == 0).unwrap_or(position);
        for group in named.unwrap_or_else(|| [default].into_iter().collect()).iter() {
            let count = components.len();
            ensure!(
                (group as usize) < count,
                "Attempt to run a job step with het group value of {group}, but the job allocation has maximum value of {}",
                count - 1
            );
            ensure!(
                placed.iter().all(|(job, _)| job.component != Some(group)),
                "Duplicate het groups in single srun not supported"
            );
            let leader = components[0].attempt.job;
            let job = JobRef { id: leader, tasks: None, step: None, component: Some(group) };
            placed.push((job, for_component(options.clone(), group, |name| std::env::var_os(name))?));
        }
    }
    placed.sort_by_key(|(job, _)| job.component);
    Ok(placed)
}

/// The plain variables describe the first component, and those of the others carry their number.
fn for_component(
    mut options: Options,
    group: u32,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<Options> {
    let is_of_first = |name: &str| {
        let prefixes =
            ["SLURM_NNODES", "SLURM_GPU", "SLURM_NTASKS", "SLURM_CPUS_", "SLURM_MEM_PER", "SLURM_TRES_"];
        describes_job(name.as_bytes()) || prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    let own = |name: &str| {
        let plain = || variable(name).filter(|_| group == 0 || !is_of_first(name));
        variable(&format!("{name}_HET_GROUP_{group}")).or_else(plain)
    };
    options.retain(|given| !is_inherited(given) || given.spec.long == "jobid");
    Ok(options.over(SYNTAX.environment(own)?))
}

/// Drops the inherited options that give way to typed ones, and refuses what contradicts itself.
pub fn settle(options: &mut Options) -> Result<()> {
    let is_in_job = options.has("jobid");
    if is_in_job {
        drop_inherited(options, &["job-name", "dependency"]);
        ensure!(
            !options.has("dataset"),
            "--dataset is for sbatch or salloc: every step of a job has the job's datasets"
        );
        if std::env::var_os(HOST_FILE_VARIABLE).is_some() {
            // They give the size at which an elastic job started.
            drop_inherited(options, &["nodes", "ntasks"]);
        }
        inherit_container(options, &std::env::var(OPTIONS_VARIABLE).unwrap_or_default())?;
        if is_typed(options, "gpus") {
            drop_inherited(options, &["gpus-per-node"]);
        }
        if wants_no_gres(options) {
            drop_inherited(options, &GPU_REQUESTS);
            drop_inherited(options, &["gpu-bind"]);
            drop_variable(options, "SLURM_TRES_PER_TASK");
        }
    } else if let Some(given) = options.last_of(&["relative", "het-group", "interactive"]) {
        match given.spec.long {
            "het-group" => bail!("--het-group expected to be used within an HetJob allocation"),
            long => bail!("--{long} option invalid for job allocation request"),
        }
    }
    if is_in_job && options.last_of(&["external-launcher", "interactive"]).is_some() {
        options.remove(&[&SIZES[..], &GPU_REQUESTS].concat());
        drop_inherited(
            options,
            &["ntasks-per-node", "distribution", "nodefile", "nodelist", "mpi", "exclusive", "label"],
        );
    }
    if options.has("interactive") {
        options.remove(&["ntasks-per-node"]);
        imply(options, &["--nodes=1", "--ntasks=1", "--preserve-env"])?;
    }
    if is_typed(options, "nodes") && options.has("ntasks-per-node") {
        drop_inherited(options, &["ntasks"]);
    }
    if is_typed(options, "gpus-per-task") || options.has("torch") {
        // The job put the binding there that its own GPUs for each task imply.
        drop_inherited(options, &["tres-bind"]);
    }
    if options.has("cpu-bind") && is_typed(options, "hint") {
        drop_inherited(options, &["cpu-bind"]);
    }
    settle_hosts(options)?;
    settle_sharing(options)?;
    resources::settle_conflicts(options)
}

/// Puts the options of the container that srun is run in, or of salloc's, beneath those that were typed.
fn inherit_container(options: &mut Options, lines: &str) -> Result<()> {
    if lines.is_empty() || options.last("container-image").is_some_and(|given| given.text().is_empty()) {
        return Ok(());
    }
    let mut inherited = SYNTAX.parse(lines.lines()).context(OPTIONS_VARIABLE)?;
    inherited.retain(container::is_option);
    if options.has("container-image") {
        inherited.remove(&["container-name", "container-save"]);
    }
    *options = options.clone().over(inherited);
    Ok(())
}

fn settle_hosts(options: &mut Options) -> Result<()> {
    let hosts = options.last_of(&["nodelist", "nodefile"]).map(|given| given.origin.clone());
    if hosts == Some(Origin::Environment("SLURM_HOSTFILE")) {
        imply(options, &["--distribution=arbitrary"])?;
    }
    if options
        .value("distribution")
        .is_some_and(|method| method.to_ascii_lowercase().starts_with("arbitrary"))
    {
        drop_inherited(options, &["nodes", "ntasks-per-node"]);
    } else {
        drop_inherited(options, &["nodelist"]);
    }
    let has_hosts = options.last_of(&["nodelist", "nodefile", "exclude"]).is_some();
    ensure!(
        !(has_hosts && options.has("relative")),
        "-r,--relative not allowed with -w,--nodelist or -x,--exclude."
    );
    Ok(())
}

fn settle_sharing(options: &mut Options) -> Result<()> {
    for (typed, rival) in [("overlap", "exclusive"), ("exclusive", "overlap")] {
        if is_typed(options, typed) {
            drop_inherited(options, &[rival]);
        }
    }
    let Some(value) = options.last("exclusive").map(|given| given.text().to_ascii_lowercase()) else {
        return Ok(());
    };
    match value.as_str() {
        "" | "exclusive" => {
            ensure!(!options.has("overlap"), "--exclusive and --overlap are mutually exclusive");
            imply(options, &["--exact"])
        }
        "allocation" => imply(options, &["--exclusive"]),
        _ => Ok(()),
    }
}

/// A part without a program runs that of the next part that has one.
pub fn share_programs(parts: &mut [Options]) -> Result<()> {
    let mut next = None;
    for options in parts.iter_mut().rev() {
        if options.operands.is_empty() {
            options.operands = next.clone().context("No command given to execute.")?;
        }
        next = Some(options.operands.clone());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(variables: &str) -> impl Fn(&str) -> Option<OsString> {
        move |name| {
            variables.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=').map(Into::into))
        }
    }

    fn settled(variables: &str, typed: &str) -> Result<Options> {
        let mut options =
            SYNTAX.parse(typed.split_whitespace())?.over(SYNTAX.environment(lookup(variables))?);
        imply(&mut options, &["--jobid=1"])?;
        settle(&mut options).map(|()| options)
    }

    #[test]
    fn fewer_nodes_mean_fewer_tasks_only_where_the_job_counts_tasks_by_node() {
        assert!(settled("SLURM_NTASKS=4", "-N1").unwrap().has("ntasks"));
        assert!(!settled("SLURM_NTASKS=4 SLURM_NTASKS_PER_NODE=2", "-N1").unwrap().has("ntasks"));
    }

    #[test]
    fn a_step_without_gpus_inherits_no_request_for_them() {
        let options = settled("SLURM_GPUS=4 SLURM_CPUS_PER_GPU=2 SLURM_NTASKS=2", "--gres=none").unwrap();
        assert_eq!(
            options.iter().map(|given| given.spec.long).collect::<Vec<_>>(),
            ["ntasks", "gres", "jobid"]
        );
    }

    #[test]
    fn exclusive_is_exact_and_cannot_overlap() {
        assert!(settled("", "--exclusive").unwrap().has("exact"));
        assert!(!settled("", "--exclusive=allocation").unwrap().has("exact"));
        assert!(
            settled("SLURM_OVERLAP=1", "--exclusive").is_ok()
                && settled("", "--exclusive --overlap").is_err()
        );
    }

    #[test]
    fn a_component_reads_its_own_variables() {
        let variables = "SLURM_NTASKS=1 SLURM_NTASKS_HET_GROUP_1=8 SLURM_CPUS_PER_TASK=4 SLURM_LABELIO=1";
        let options = for_component(settled(variables, "").unwrap(), 1, lookup(variables)).unwrap();
        assert_eq!(options.value("ntasks"), Some("8"));
        assert!(options.has("label") && !options.has("cpus-per-task"));
    }
}
