//! The options that ask for GPUs and other generic resources.

use anyhow::{Result, bail, ensure};
use sluice_model::gres::{GPU, Gres, GresFlag, MPS, SHARD, is_shared};
use sluice_model::resources::Resources;

use crate::input;
use crate::options::{Given, Options, Origin};

const OPPOSITE_FLAGS: [[GresFlag; 2]; 2] = [
    [GresFlag::EnforceBinding, GresFlag::DisableBinding],
    [GresFlag::OneTaskPerSharing, GresFlag::MultipleTasksPerSharing],
];

pub fn read(options: &Options, resources: &mut Resources) -> Result<()> {
    let longs = ["gres", "gpus-per-node", "gpus", "gpus-per-socket", "gpus-per-task", "tres-per-task"];
    let in_force = |given: &&Given| {
        longs.contains(&given.spec.long) && options.last(given.spec.long).is_some_and(|last| last == *given)
    };
    for given in options.iter().filter(in_force) {
        let (list, wanted) = match given.spec.long {
            "gres" => (&mut resources.gres_per_node, given.read(Gres::parse_list)?),
            "gpus-per-node" => (&mut resources.gres_per_node, given.read(Gres::parse_gpu_list)?),
            "gpus" => (&mut resources.gres_per_job, given.read(Gres::parse_gpu_list)?),
            "gpus-per-socket" => (&mut resources.gres_per_socket, given.read(Gres::parse_gpu_list)?),
            "gpus-per-task" => (&mut resources.gres_per_task, given.read(Gres::parse_gpu_list)?),
            _ => {
                let (cpus, gres) = given.read(tres_per_task)?;
                if cpus.is_some() && options.last_of(&["cpus-per-task", "tres-per-task"]) == Some(given) {
                    resources.cpus_per_task = cpus;
                }
                (&mut resources.gres_per_task, gres)
            }
        };
        let mixed = wanted.iter().find(|any| {
            any.kind.is_none() && wanted.iter().any(|typed| typed.name == any.name && typed.kind.is_some())
        });
        if let Some(Gres { name, .. }) = mixed {
            bail!("--{}{} names {name} both with a type and without", given.spec.long, given.origin);
        }
        resources.declines_gpus |= given.text().eq_ignore_ascii_case("none")
            || wanted.iter().any(|gres| gres.name == GPU && gres.count == 0);
        // Where two options name the same resource, the later one decides.
        list.retain(|earlier| wanted.iter().all(|gres| gres.name != earlier.name));
        list.extend(wanted.into_iter().filter(|gres| gres.count > 0));
    }
    let per_node = options.read("gres", Gres::parse_list)?.unwrap_or_default();
    if let (Some(gres), Some(gpus)) = (options.last("gres"), options.last("gpus-per-node")) {
        let (gres, gpus) = (&gres.origin, &gpus.origin);
        ensure!(
            gpu_count(&per_node) == 0,
            "--gpus-per-node{gpus} and --gres=gpu{gres} are mutually exclusive"
        );
    }
    resources.gres_flags = options.read("gres-flags", flags)?.unwrap_or_default();
    check_task_rivals(options)?;
    check_combination(resources)?;
    relate_gres_to_tasks(resources)
}

fn flags(text: &str) -> Result<Vec<GresFlag>> {
    let mut flags = input::items(text).map(str::parse).collect::<Result<Vec<GresFlag>, _>>()?;
    flags.sort_unstable();
    flags.dedup();
    for [one, other] in OPPOSITE_FLAGS {
        ensure!(!flags.contains(&one) || !flags.contains(&other), "{one} and {other} are mutually exclusive");
    }
    Ok(flags)
}

/// `--tres-per-task` may override an option from a weaker source, but not contradict one beside it.
fn check_task_rivals(options: &Options) -> Result<()> {
    let is_written = |given: &&Given| !matches!(given.origin, Origin::Environment(_));
    let Some(given) = options.last("tres-per-task").filter(is_written) else { return Ok(()) };
    let (cpus, gres) = given.read(tres_per_task)?;
    let is_beside = |long| options.last(long).is_some_and(|rival| rival.origin.rank() == given.origin.rank());
    let rivals = [
        ("cpus-per-task", cpus.is_some()),
        ("cpus-per-gpu", cpus.is_some()),
        ("gpus-per-task", gpu_count(&gres) > 0),
    ];
    match rivals.into_iter().find(|(long, overlaps)| *overlaps && is_beside(long)) {
        Some((long, _)) => bail!("--tres-per-task={} and --{long} are mutually exclusive", given.text()),
        None => Ok(()),
    }
}

fn check_combination(resources: &Resources) -> Result<()> {
    let has = |name: &str| resources.all_gres().any(|gres| gres.name == name);
    let has_gpus = has(GPU) || resources.tasks_per_gpu.is_some();
    ensure!(has_gpus || resources.cpus_per_gpu.is_none(), "--cpus-per-gpu needs a request for GPUs");
    let ways = [has_gpus, has(SHARD), has(MPS)].into_iter().filter(|is_asked| *is_asked);
    ensure!(ways.count() < 2, "whole GPUs, shards and MPS are mutually exclusive");
    ensure!(
        !resources.gres_flags.contains(&GresFlag::OneTaskPerSharing)
            || resources.gres_per_task.iter().any(|gres| is_shared(&gres.name)),
        "--gres-flags=one-task-per-sharing needs shards or MPS in --tres-per-task"
    );
    Ok(())
}

/// `cpu=4,gres/gpu:h100=1`
fn tres_per_task(text: &str) -> Result<(Option<u32>, Vec<Gres>)> {
    let (mut cpus, mut gres) = (None, Vec::new());
    for item in input::items(text) {
        match item.split_once(['=', ':']) {
            Some((name, count)) if name.eq_ignore_ascii_case("cpu") => cpus = Some(input::count(count)?),
            _ if item.starts_with("gres/") => gres.push(item.parse()?),
            _ => bail!("expected cpu=N or gres/NAME[:TYPE]=N, not \"{item}\""),
        }
    }
    Ok((cpus, gres))
}

fn relate_gres_to_tasks(resources: &mut Resources) -> Result<()> {
    let has_tasks = resources.tasks.or(resources.tasks_per_node).or(resources.min_nodes).is_some();
    ensure!(
        resources.gres_per_task.is_empty() || has_tasks || !resources.gres_per_job.is_empty(),
        "--gpus-per-task and --tres-per-task need --ntasks, --ntasks-per-node, --nodes or --gpus"
    );
    let has_gpus = gpu_count(&resources.gres_per_node) > 0 || gpu_count(&resources.gres_per_job) > 0;
    ensure!(
        resources.tasks_per_gpu.is_none() || has_tasks || has_gpus,
        "--ntasks-per-gpu needs --ntasks, --nodes or a request for GPUs"
    );
    if let (Some(per_gpu), None, false) = (resources.tasks_per_gpu, resources.tasks, has_gpus) {
        resources.tasks = resources.min_nodes.map(|nodes| nodes.saturating_mul(per_gpu));
    }
    Ok(())
}

pub fn gpu_count(list: &[Gres]) -> u64 {
    list.iter().filter(|gres| gres.name == GPU).fold(0, |sum, gres| sum.saturating_add(gres.count))
}
