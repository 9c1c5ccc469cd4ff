//! The variables through which a job's steps, and its script, learn of sbatch's options.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::resources::{MemoryUnit, Resources};
use sluice_model::spec::{JobSpec, OpenMode};

use super::resources::{gpu_count, listed_nodes};
use crate::input;
use crate::options::Options;

/// Options that are passed on as they were typed.
const ECHOED: [(&str, &str); 8] = [
    ("dependency", "SLURM_JOB_DEPENDENCY"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("ntasks-per-core", "SLURM_NTASKS_PER_CORE"),
    ("hint", "SLURM_HINT"),
];

pub type Variables = Vec<(&'static str, String)>;

pub fn variables(options: &Options, spec: &JobSpec) -> Result<Variables> {
    let resources = &*spec.resources;
    let gpu_memory = resources.memory.filter(|memory| memory.per == MemoryUnit::Gpu);
    let gpu_bind = options.read("gpu-bind", |text| gpu_binding(text, resources))?;
    let tres_bind = options.read("tres-bind", |text| tres_binding(text, resources))?;
    let per_task = Some(gpu_count(&resources.gres_per_task)).filter(|count| *count > 0);
    let implied = gpu_bind.clone().or(per_task.map(|count| format!("per_task:{count}")));
    let derived = [
        ("SLURM_MEM_PER_GPU", gpu_memory.map(|memory| memory.megabytes.to_string())),
        (
            "SLURM_OPEN_MODE",
            spec.open_mode.map(|mode| if mode == OpenMode::Append { "a" } else { "t" }.into()),
        ),
        ("SLURM_GPU_BIND", gpu_bind),
        ("SLURM_TRES_BIND", tres_bind.or(implied.map(|binding| format!("gres/gpu:{binding}")))),
    ];
    let echoed = ECHOED.map(|(long, name)| (name, options.value(long).map(str::to_owned)));
    let mut variables: Variables =
        echoed.into_iter().chain(derived).filter_map(|(name, value)| Some((name, value?))).collect();
    variables.extend(options.read("mem-bind", memory_binding)?.unwrap_or_default());
    variables.extend(options.read("distribution", distribution)?.unwrap_or_default());
    if variables.iter().any(|(name, value)| *name == "SLURM_DISTRIBUTION" && value.starts_with("arbitrary")) {
        variables.push(("SLURM_ARBITRARY_NODELIST", listed_nodes(options)?.join(",")));
    }
    Ok(variables)
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`, where `*` is the default of its level.
fn distribution(text: &str) -> Result<Variables> {
    let expected = "expected block, cyclic, arbitrary or plane=N, then :block, :cyclic or :fcyclic, then ,Pack or ,NoPack";
    let text = text.to_ascii_lowercase();
    let (methods, packing) = text.split_at(text.find(',').unwrap_or(text.len()));
    ensure!(["", ",pack", ",nopack"].contains(&packing), expected);
    if let Some(size) = methods.strip_prefix("plane=") {
        let size = input::count(size)?.to_string();
        return Ok(vec![("SLURM_DISTRIBUTION", format!("plane{packing}")), ("SLURM_DIST_PLANESIZE", size)]);
    }
    let mut levels: Vec<&str> = Vec::new();
    for method in methods.split(':') {
        levels.push(match (&levels[..], method) {
            ([], "*") => "block",
            ([_], "*") => "cyclic",
            ([_, sockets], "*") => *sockets,
            ([], "block" | "cyclic" | "arbitrary") | ([_] | [_, _], "block" | "cyclic" | "fcyclic") => method,
            _ => bail!(expected),
        });
    }
    Ok(vec![("SLURM_DISTRIBUTION", format!("{}{packing}", levels.join(":")))])
}

/// Checks a list of numbers or masks, each of which may be repeated as in `0*4,1*4`.
fn check_map(list: &str, is_mask: bool) -> Result<()> {
    for item in list.split(',') {
        let (value, repeats) = item.split_once('*').unwrap_or((item, "1"));
        let hexadecimal = value.strip_prefix("0x").or(is_mask.then_some(value));
        let (digits, radix) = hexadecimal.map_or((value, 10), |digits| (digits, 16));
        ensure!(u128::from_str_radix(digits, radix).is_ok(), "\"{value}\" is not a number");
        input::count(repeats)?;
    }
    Ok(())
}

fn gpu_binding(text: &str, resources: &Resources) -> Result<String> {
    let binding = text.strip_prefix("verbose,").unwrap_or(text);
    match binding.split_once(':').unwrap_or((binding, "")) {
        ("closest" | "none" | "verbose", "") => {}
        ("per_task", "") => {
            let count =
                gpus_per_task(resources).context("the GPUs for each task are not known; give per_task:N")?;
            return Ok(format!("{}:{count}", text.trim_end_matches(':')));
        }
        ("per_task" | "single", count) => drop(input::count(count)?),
        ("map_gpu", list) => check_map(list, false)?,
        ("mask_gpu", list) => check_map(list, true)?,
        _ => bail!(
            "expected [verbose,] and closest, none, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST"
        ),
    }
    Ok(text.into())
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

/// `gres/NAME:BINDING`, joined by `+`.
fn tres_binding(text: &str, resources: &Resources) -> Result<String> {
    for item in text.split('+') {
        let named = item.strip_prefix("gres/").and_then(|rest| rest.split_once(':'));
        let (_, binding) = named.context("expected gres/NAME:BINDING")?;
        gpu_binding(&binding.replacen("map:", "map_gpu:", 1).replacen("mask:", "mask_gpu:", 1), resources)?;
    }
    Ok(text.into())
}

fn memory_binding(text: &str) -> Result<Variables> {
    let mut verbosity = "quiet";
    let mut rest = text;
    while !rest.is_empty() {
        if let Some(list) = rest.strip_prefix("map_mem:").or_else(|| rest.strip_prefix("mask_mem:")) {
            check_map(list, rest.starts_with("mask"))?;
            break;
        }
        let (word, after) = rest.split_once(',').unwrap_or((rest, ""));
        match word {
            "v" | "verbose" => verbosity = "verbose",
            "q" | "quiet" | "p" | "prefer" | "no" | "none" | "rank" | "local" | "sort" | "nosort" => {}
            _ => bail!("expected [verbose,][prefer,] and none, rank, local, map_mem:LIST or mask_mem:LIST"),
        }
        rest = after;
    }
    Ok(vec![("SLURM_MEM_BIND", text.into()), ("SLURM_MEM_BIND_VERBOSE", verbosity.into())])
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
