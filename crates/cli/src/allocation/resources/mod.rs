//! The options that say what a job needs.

mod gres;
pub mod network;

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::hostlist::sort_key;
use sluice_model::rejection::RejectionKind;
use sluice_model::resources::{Memory, MemoryUnit, Resources, Sharing};
use sluice_model::tres::parse_megabytes;

pub use self::gres::gpu_count;
use super::refused;
use crate::input;
use crate::options::{Given, Options, Origin};

const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
const CORE_LAYOUT: [&str; 3] = ["threads-per-core", "ntasks-per-core", "extra-node-info"];

/// Options of which a job may have only one.
const RIVALS: [&[&str]; 7] = [
    &MEMORY,
    &["cpus-per-task", "cpus-per-gpu"],
    &["ntasks-per-gpu", "gpus-per-task"],
    &["ntasks-per-gpu", "gpus-per-socket"],
    &["ntasks-per-gpu", "ntasks-per-node"],
    &["exclusive", "oversubscribe"],
    &["quiet", "verbose"],
];

/// Refuses rival options. As in Slurm, one from a variable gives way to one that was written out, even
/// in the script.
pub fn settle_conflicts(options: &mut Options) -> Result<()> {
    for rivals in RIVALS {
        let is_written =
            |long: &&str| options.all(long).any(|given| !matches!(given.origin, Origin::Environment(_)));
        let (written, inherited): (Vec<_>, Vec<_>) = rivals.iter().copied().partition(is_written);
        if !written.is_empty() {
            options.remove(&inherited);
        }
        let uses = rivals.iter().filter_map(|long| options.last(long));
        let named: Vec<_> = uses.map(|given| format!("--{}{}", given.spec.long, given.origin)).collect();
        ensure!(named.len() < 2, "{} are mutually exclusive", named.join(" and "));
    }
    let rank = |longs: &[&str]| options.last_of(longs).map(|given| given.origin.rank());
    match (rank(&["hint"]), rank(&CORE_LAYOUT)) {
        (Some(hint), Some(layout)) if hint > layout => options.remove(&CORE_LAYOUT),
        (Some(hint), Some(layout)) if hint < layout => options.remove(&["hint"]),
        _ => {}
    }
    Ok(())
}

/// Reads options whose conflicts are settled. What it had to adjust is added to `warnings`.
pub fn read(options: &Options, warnings: &mut Vec<String>) -> Result<Resources> {
    let count = |long| options.read(long, input::count);
    let features = |long| {
        let given = options.last(long).filter(|given| !given.text().is_empty());
        let constraint = given.map(|given| given.read(str::parse).map(Box::new)).transpose();
        constraint.map_err(refused(RejectionKind::InvalidFeature))
    };
    if let Some(given) = options.last("profile").filter(|given| !given.text().eq_ignore_ascii_case("none")) {
        bail!("--profile={}{} is not supported by Sluice", given.text(), given.origin);
    }
    let licenses = options.last("licenses").filter(|given| !given.text().is_empty());
    let licenses = licenses.map(|given| given.read(str::parse).map(Box::new)).transpose();
    let nodes = options.read("nodes", input::node_range)?;
    let mut resources = Resources {
        min_nodes: nodes.map(|(least, _)| least),
        max_nodes: nodes.map(|(_, most)| most),
        tasks: count("ntasks")?,
        tasks_per_node: count("ntasks-per-node")?,
        tasks_per_socket: count("ntasks-per-socket")?,
        tasks_per_core: count("ntasks-per-core")?,
        tasks_per_gpu: count("ntasks-per-gpu")?,
        cpus_per_task: count("cpus-per-task")?,
        cpus_per_gpu: count("cpus-per-gpu")?,
        min_cpus_per_node: count("mincpus")?,
        memory: options.last_of(&MEMORY).map(memory).transpose()?,
        tmp_disk_mb: options.read("tmp", parse_megabytes)?.unwrap_or(0),
        sharing: options.last_of(&["exclusive", "oversubscribe"]).map_or(Ok(Sharing::Default), sharing)?,
        overcommit: options.has("overcommit"),
        contiguous: options.has("contiguous"),
        spread: options.has("spread-job"),
        use_min_nodes: options.has("use-min-nodes"),
        constraint: features("constraint")?,
        prefer: features("prefer")?,
        licenses: licenses.map_err(refused(RejectionKind::InvalidLicenses))?,
        reservations: options.value("reservation").map(input::names).unwrap_or_default(),
        ..Resources::default()
    };
    gres::read(options, &mut resources).map_err(refused(RejectionKind::InvalidGres))?;
    read_hosts(options, &mut resources).map_err(refused(RejectionKind::InvalidNodeName))?;
    read_core_layout(options, &mut resources)?;
    network::read(options, &mut resources)?;
    if let (Some(tasks), Some(nodes)) = (resources.tasks, resources.min_nodes)
        && tasks < nodes
    {
        warnings.push(format!("can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"));
        (resources.min_nodes, resources.max_nodes) = (Some(tasks), Some(tasks));
    }
    Ok(resources)
}

fn memory(given: &Given) -> Result<Memory> {
    let per = match given.spec.long {
        "mem-per-cpu" => MemoryUnit::Cpu,
        "mem-per-gpu" => MemoryUnit::Gpu,
        _ => MemoryUnit::Node,
    };
    Ok(Memory { megabytes: given.read(parse_megabytes)?, per })
}

fn sharing(given: &Given) -> Result<Sharing> {
    given.read(|text| match text.to_ascii_lowercase().as_str() {
        _ if given.spec.long == "oversubscribe" => Ok(Sharing::Oversubscribe),
        "" | "exclusive" => Ok(Sharing::Exclusive),
        "user" => Ok(Sharing::ExclusiveUser),
        "mcs" | "topo" => Err(format!("{text} is not supported by Sluice")),
        _ => match input::yes_or_no(text) {
            Ok(wanted) => Ok(if wanted { Sharing::Exclusive } else { Sharing::Default }),
            Err(_) => Err(format!("expected user or no value, not \"{text}\"")),
        },
    })
}

/// The required nodes as listed, with any repeats.
pub fn listed_nodes(options: &Options) -> Result<Vec<String>> {
    match options.last_of(&["nodelist", "nodefile"]) {
        Some(given) if given.spec.long == "nodefile" => given.read(input::host_file),
        Some(given) => given.read(input::hosts),
        None => Ok(Vec::new()),
    }
}

fn read_hosts(options: &Options, resources: &mut Resources) -> Result<()> {
    let distinct = |mut names: Vec<String>| {
        names.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
        names.dedup();
        names
    };
    let listed = listed_nodes(options)?;
    resources.required_nodes = distinct(listed.clone());
    if options
        .value("distribution")
        .is_some_and(|method| method.to_ascii_lowercase().starts_with("arbitrary"))
    {
        ensure!(!listed.is_empty(), "--distribution=arbitrary needs --nodelist or --nodefile");
        resources.tasks.get_or_insert(u32::try_from(listed.len())?);
        let mut times_listed = HashMap::<&str, u32>::new();
        listed.iter().for_each(|name| *times_listed.entry(name).or_default() += 1);
        resources.required_tasks =
            resources.required_nodes.iter().map(|name| times_listed[name.as_str()]).collect();
    }
    resources.excluded_nodes = distinct(options.read("exclude", input::hosts)?.unwrap_or_default());
    Ok(())
}

fn read_core_layout(options: &Options, resources: &mut Resources) -> Result<()> {
    let [sockets, cores, threads] =
        options.read("extra-node-info", sockets_cores_threads)?.unwrap_or_default();
    let count = |long, packed: Option<u32>| {
        let is_overridden = packed.is_some()
            && options.last_of(&[long, "extra-node-info"]).is_some_and(|given| given.spec.long != long);
        if is_overridden { Ok(packed) } else { options.read(long, input::count) }
    };
    resources.min_sockets = count("sockets-per-node", sockets)?;
    resources.min_cores_per_socket = count("cores-per-socket", cores)?;
    resources.threads_per_core = count("threads-per-core", threads)?;

    // Slurm takes a described node as a wish for one task on each of its threads.
    let shape = [resources.min_sockets, resources.min_cores_per_socket, resources.threads_per_core];
    let is_fixed = resources.min_nodes == resources.max_nodes
        && (resources.min_nodes.is_some() || options.has("extra-node-info"));
    let has_tasks = resources.tasks.or(resources.tasks_per_node).or(resources.tasks_per_gpu).is_some();
    if is_fixed && !has_tasks && resources.min_sockets.or(resources.min_cores_per_socket).is_some() {
        let tasks = shape.into_iter().flatten().try_fold(resources.min_nodes.unwrap_or(1), u32::checked_mul);
        resources.tasks = Some(tasks.context("the sockets, cores and threads make too many tasks")?);
    }

    if let Some(threads) = options.read("hint", hinted_threads)?.flatten() {
        let asked = *resources.threads_per_core.get_or_insert(threads);
        ensure!(asked == threads, "--hint allows {threads} thread of each core, but {asked} are asked for");
    }
    Ok(())
}

fn sockets_cores_threads(text: &str) -> Result<[Option<u32>; 3]> {
    let mut parts = text.split(':');
    let mut counts = [None; 3];
    for (count, part) in counts.iter_mut().zip(&mut parts) {
        *count = (part != "*").then(|| input::count(part)).transpose()?;
    }
    ensure!(parts.next().is_none(), "expected SOCKETS[:CORES[:THREADS]]");
    Ok(counts)
}

fn hinted_threads(text: &str) -> Result<Option<u32>> {
    input::items(text).try_fold(None, |_, hint| match hint.to_ascii_lowercase().as_str() {
        "nomultithread" | "compute_bound" | "memory_bound" => Ok(Some(1)),
        "multithread" => Ok(None),
        _ => bail!("expected multithread, nomultithread, compute_bound or memory_bound"),
    })
}

#[cfg(test)]
mod tests {
    use sluice_model::gres::Gres;

    use super::*;
    use crate::sbatch::SYNTAX;

    fn asked(directives: &str, typed: &str) -> Result<Resources> {
        let origin = Origin::Directive { file: "job.sh".into(), line: 2 };
        let directives = SYNTAX.parse_from(directives.split_whitespace(), &origin)?;
        let mut options = SYNTAX.parse(typed.split_whitespace())?.over(directives);
        settle_conflicts(&mut options)?;
        read(&options, &mut Vec::new())
    }

    #[test]
    fn a_variable_gives_way_to_a_rival_but_a_directive_does_not() {
        let variables =
            SYNTAX.environment(|name| (name == "SBATCH_MEM_PER_NODE").then(|| "1G".into())).unwrap();
        let mut options = SYNTAX.parse(["--mem-per-cpu=2G"]).unwrap().over(variables);
        settle_conflicts(&mut options).unwrap();
        assert!(options.has("mem-per-cpu") && !options.has("mem"));
        let error = asked("--mem=1G", "--mem-per-cpu=2G").unwrap_err().to_string();
        assert_eq!(error, "--mem at job.sh:2 and --mem-per-cpu are mutually exclusive");
    }

    #[test]
    fn a_hint_displaces_a_weaker_thread_count() {
        assert_eq!(asked("--threads-per-core=2", "--hint=nomultithread").unwrap().threads_per_core, Some(1));
        assert_eq!(asked("--hint=nomultithread", "--threads-per-core=2").unwrap().threads_per_core, Some(2));
    }

    #[test]
    fn requests_that_contradict_themselves_are_refused() {
        let cases = [
            "--mem=1G --mem-per-gpu=1G",
            "-c2 --cpus-per-gpu=2",
            "--cpus-per-gpu=2",
            "--gres=gpu:1 --gpus-per-node=1",
            "--gres=gpu:1,shard:1",
            "--gres=gpu:1,gpu:h100:1",
            "--gpus=1 --gres-flags=enforce-binding,disable-binding",
            "--gpus=1 --gres-flags=sideways",
            "--gres=shard:1 --gres-flags=one-task-per-sharing",
            "--gpus-per-socket=1 --ntasks-per-gpu=1 -N1",
            "-n2 --gpus-per-task=1 --tres-per-task=gres/gpu=2",
            "-n2 -c3 --tres-per-task=cpu=2",
            "--exclusive -s",
            "--gpus-per-task=1",
            "--ntasks-per-gpu=2",
            "--hint=nomultithread --threads-per-core=2",
            "-B 1:2:3:4",
            "-w n[0-99999999999]",
        ];
        for typed in cases {
            assert!(asked("", typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn the_later_of_two_gpu_options_decides() {
        let resources = asked("--gres=nic:1", "--gpus-per-node=h100:2").unwrap();
        assert_eq!(resources.gres_per_node, Gres::parse_list("nic:1,gpu:h100:2").unwrap());
        assert_eq!(asked("--gres=gpu:8", "--gres=gpu:0").unwrap().gres_per_node, []);
        let resources = asked("-c2", "-n2 --tres-per-task=cpu=4,gres/gpu:h100=1").unwrap();
        assert_eq!(
            (resources.cpus_per_task, resources.gres_per_task),
            (Some(4), vec![Gres::gpus(Some("h100"), 1)])
        );
    }

    #[test]
    fn counts_follow_from_each_other() {
        assert_eq!(asked("", "-N3 -n2").unwrap().max_nodes, Some(2));
        assert_eq!(asked("", "-B 2:4:*").unwrap().tasks, Some(8));
        let resources = asked("", "-m arbitrary -w b,a,b").unwrap();
        assert_eq!((resources.tasks, resources.required_nodes), (Some(3), vec!["a".into(), "b".into()]));
        assert_eq!(resources.required_tasks, [1, 2]);
    }
}
