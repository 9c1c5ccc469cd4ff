//! The variables through which a job's steps, and its script or command, learn of its options.

use anyhow::{Context, Result};
use sluice_model::binding::{GpuBind, GpuBindKind, MemoryBind};
use sluice_model::distribution::{Distribution, NodeOrder};
use sluice_model::resources::{MemoryUnit, Resources};
use sluice_model::spec::{JobSpec, OpenMode};

use super::resources::{gpu_count, listed_nodes};
use crate::input;
use crate::options::Options;

/// Options that are passed on as they were typed.
const ECHOED: [(&str, &str); 11] = [
    ("dependency", "SLURM_JOB_DEPENDENCY"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-socket", "SLURM_GPUS_PER_SOCKET"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("ntasks-per-core", "SLURM_NTASKS_PER_CORE"),
    ("ntasks-per-socket", "SLURM_NTASKS_PER_SOCKET"),
    ("hint", "SLURM_HINT"),
    ("mem-bind", "SLURM_MEM_BIND"),
];

const OF_WHOLE_JOB: [&str; 5] = [
    "SLURM_JOB_DEPENDENCY",
    "SLURM_MEM_BIND",
    "SLURM_MEM_BIND_VERBOSE",
    "SLURM_OOM_KILL_STEP",
    "SLURM_OPEN_MODE",
];

pub type Variables = Vec<(&'static str, String)>;

/// Those of a job's components. With several, each name ends in its component's number.
pub fn of_job<'a>(
    components: impl ExactSizeIterator<Item = (&'a Options, &'a JobSpec)>,
) -> Result<Vec<(String, String)>> {
    let is_heterogeneous = components.len() > 1;
    let mut named = Vec::new();
    for (offset, (options, spec)) in components.enumerate() {
        for (name, value) in variables(options, spec)? {
            if is_heterogeneous && !OF_WHOLE_JOB.contains(&name) {
                named.extend(
                    ["HET", "PACK"].map(|word| (format!("{name}_{word}_GROUP_{offset}"), value.clone())),
                );
            } else {
                named.push((name.into(), value));
            }
        }
    }
    Ok(named)
}

pub fn variables(options: &Options, spec: &JobSpec) -> Result<Variables> {
    let resources = &*spec.resources;
    let gpu_memory = resources.memory.filter(|memory| memory.per == MemoryUnit::Gpu);
    let gpu_bind = options.read("gpu-bind", |text| gpu_binding(text, resources))?;
    let tres_bind =
        options.read("tres-bind", |text| GpuBind::from_tres_bind(text).map(|_| text.to_owned()))?;
    let per_task = Some(gpu_count(&resources.gres_per_task)).filter(|count| *count > 0);
    let implied = gpu_bind.clone().or(per_task.map(|count| format!("per_task:{count}")));
    let memory_bind: Option<MemoryBind> = options.parse("mem-bind")?;
    let dies_whole = options
        .read("oom-kill-step", |text| if text.is_empty() { Ok(true) } else { input::yes_or_no(text) })?;
    let derived = [
        ("SLURM_OOM_KILL_STEP", dies_whole.map(|wanted| u8::from(wanted).to_string())),
        ("SLURM_MEM_PER_GPU", gpu_memory.map(|memory| memory.megabytes.to_string())),
        (
            "SLURM_OPEN_MODE",
            spec.open_mode.map(|mode| if mode == OpenMode::Append { "a" } else { "t" }.into()),
        ),
        ("SLURM_GPU_BIND", gpu_bind),
        ("SLURM_TRES_BIND", tres_bind.or(implied.map(|binding| format!("gres/gpu:{binding}")))),
        (
            "SLURM_MEM_BIND_VERBOSE",
            memory_bind.map(|bind| if bind.verbose { "verbose" } else { "quiet" }.into()),
        ),
    ];
    let echoed = ECHOED.map(|(long, name)| (name, options.value(long).map(str::to_owned)));
    let mut variables: Variables =
        echoed.into_iter().chain(derived).filter_map(|(name, value)| Some((name, value?))).collect();
    let plane_size = std::env::var("SLURM_DIST_PLANESIZE").ok();
    let read = |text: &str| Distribution::parse_with_plane(text, plane_size.as_deref());
    if let Some(distribution) = options.read("distribution", read)? {
        variables.extend(distribution.variables());
        if distribution.nodes == Some(NodeOrder::Arbitrary) {
            variables.push(("SLURM_ARBITRARY_NODELIST", listed_nodes(options)?.join(",")));
        }
    }
    Ok(variables)
}

/// As typed, but a bare `per_task` is given its count.
fn gpu_binding(text: &str, resources: &Resources) -> Result<String> {
    let binding: GpuBind = text.parse()?;
    if binding.kind != Some(GpuBindKind::PerTask) || binding.count > 0 {
        return Ok(text.into());
    }
    let count = gpus_per_task(resources).context("the GPUs for each task are not known; give per_task:N")?;
    Ok(format!("{}:{count}", text.trim_end_matches(':')))
}

/// `--gpus-per-task`, or else the GPUs divided among the tasks if that leaves none over.
fn gpus_per_task(resources: &Resources) -> Option<u64> {
    let share = |gpus: u64, tasks: Option<u32>| {
        let tasks = u64::from(tasks?);
        (gpus > 0 && gpus.is_multiple_of(tasks)).then(|| gpus / tasks)
    };
    let per_node = gpu_count(&resources.gres_per_node);
    let nodes = resources.min_nodes.unwrap_or(1);
    let tasks = resources.tasks.or_else(|| resources.tasks_per_node.unwrap_or(1).checked_mul(nodes));
    share(gpu_count(&resources.gres_per_task), Some(1))
        .or_else(|| share(gpu_count(&resources.gres_per_job), tasks))
        .or_else(|| share(per_node.saturating_mul(nodes.into()), tasks))
}

#[cfg(test)]
mod tests {
    use super::super::resources;
    use super::*;
    use crate::sbatch::SYNTAX;

    fn exported(typed: &str) -> Result<String> {
        let options = SYNTAX.parse(typed.split(' '))?;
        let spec =
            JobSpec { resources: resources::read(&options, &mut Vec::new())?.into(), ..JobSpec::default() };
        let variables = variables(&options, &spec)?;
        Ok(variables.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn options_become_variables() {
        let cases = [
            ("-m *:fcyclic,Pack", "SLURM_DISTRIBUTION=block:fcyclic,pack"),
            ("-m plane=2", "SLURM_DISTRIBUTION=plane SLURM_DIST_PLANESIZE=2"),
            ("-G h100:2 --mem-per-gpu=1G", "SLURM_GPUS=h100:2 SLURM_MEM_PER_GPU=1024"),
            (
                "--gres=gpu:4 -N2 -n4 --gpu-bind=per_task",
                "SLURM_GPU_BIND=per_task:2 SLURM_TRES_BIND=gres/gpu:per_task:2",
            ),
            ("--tres-bind=gres/gpu:verbose,mask:0x3*2,c", "SLURM_TRES_BIND=gres/gpu:verbose,mask:0x3*2,c"),
            ("--mem-bind=v,map_mem:0,1", "SLURM_MEM_BIND=v,map_mem:0,1 SLURM_MEM_BIND_VERBOSE=verbose"),
        ];
        for (typed, expected) in cases {
            assert_eq!(exported(typed).unwrap(), expected);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in [
            "-m fcyclic",
            "-m plane",
            "--gpu-bind=near",
            "--gpu-bind=map_gpu:a",
            "-G3 -n2 --gpu-bind=per_task",
            "--mem-bind=far",
        ] {
            assert!(exported(bad).is_err(), "{bad}");
        }
    }
}
