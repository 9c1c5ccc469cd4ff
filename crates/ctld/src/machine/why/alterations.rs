//! The changes to a waiting job that are worth trying.

use std::rc::Rc;

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::command::{JobAction, JobChanges, Replacement};
use sluice_model::gres::Gres;
use sluice_model::resources::{Memory, MemoryUnit, Resources, Sharing};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::format_megabytes;

use super::sees_terms;
use crate::state::{Job, State};

/// What giving up an option, or moving the job elsewhere, counts as: half of something that it asked for.
const DISCRETE_LOSS: f64 = 0.5;
/// How many other partitions, QOS and accounts are tried, of each.
const MAX_ALTERNATIVES: usize = 16;
/// How many more of a resource are tried, for a job that is below a minimum.
const MAX_INCREASE: u64 = 7;
const MINUTES_A_DAY: u32 = 24 * 60;

pub struct Alteration {
    /// As in `Remedy::change`.
    pub words: String,
    /// What follows `scontrol update JobId=N`; `None` for a release.
    pub setting: Option<String>,
    pub action: JobAction,
    /// The part of the request that it gives up, from 0 to 1.
    pub loss: f64,
}

/// Changes of one kind, from the smallest to the largest.
pub struct Ladder {
    pub rungs: u64,
    pub rung: Box<dyn Fn(u64) -> Alteration>,
}

fn update(words: String, setting: String, loss: f64, changes: JobChanges) -> Alteration {
    Alteration { words, setting: Some(setting), action: JobAction::Update(changes.into()), loss }
}

fn single(make: impl Fn() -> Alteration + 'static) -> Ladder {
    Ladder { rungs: 1, rung: Box::new(move |_| make()) }
}

fn discrete(words: String, setting: String, changes: JobChanges) -> Ladder {
    single(move || update(words.clone(), setting.clone(), DISCRETE_LOSS, changes.clone()))
}

/// Each multiple of `step` below `now`. `make` gives sbatch's options, scontrol's settings and the changes.
fn fewer(now: u64, step: u64, make: impl Fn(u64) -> (String, String, JobChanges) + 'static) -> Ladder {
    let rungs = now.saturating_sub(1) / step;
    let rung = move |at: u64| {
        let value = (rungs - at) * step;
        let (option, setting, changes) = make(value);
        update(format!("with {option}"), setting, 1.0 - value as f64 / now as f64, changes)
    };
    Ladder { rungs, rung: Box::new(rung) }
}

/// `3:00:00`, or `2-12:00:00`.
fn clock(minutes: u32) -> String {
    match (minutes / MINUTES_A_DAY, minutes / 60 % 24, minutes % 60) {
        (0, hours, minutes) => format!("{hours}:{minutes:02}:00"),
        (days, hours, minutes) => format!("{days}-{hours:02}:{minutes:02}:00"),
    }
}

/// The limits that a person would type, which are the coarser the longer they are.
fn shorter(limit: TimeLimit) -> Ladder {
    let (day, week) = (MINUTES_A_DAY, 7 * MINUTES_A_DAY);
    let tidy = (1..15)
        .chain((15..120).step_by(5))
        .chain((120..day).step_by(15))
        .chain((day..week).step_by(60))
        .chain((week..=365 * day).step_by(day as usize));
    let tidy: Vec<_> = tidy.take_while(|minutes| *minutes < limit.0).collect();
    let rungs = tidy.len() as u64;
    let rung = move |at: u64| {
        let minutes = tidy[(rungs - 1 - at) as usize];
        // A job without a limit has asked for no time in particular.
        let loss = limit.minutes().map_or(0.0, |now| 1.0 - f64::from(minutes) / f64::from(now));
        let changes = JobChanges { time_limit: Some(TimeLimit(minutes)), ..JobChanges::default() };
        update(
            format!("with --time={}", clock(minutes)),
            format!("TimeLimit={}", clock(minutes)),
            loss,
            changes,
        )
    };
    Ladder { rungs, rung: Box::new(rung) }
}

fn counts(resources: &Resources) -> Vec<Ladder> {
    let mut ladders = Vec::new();
    if let Some(nodes) = resources.min_nodes {
        // Each node keeps its tasks.
        let tasks_each = resources.tasks.map(|tasks| tasks.div_ceil(nodes.max(1)));
        ladders.push(fewer(nodes.into(), 1, move |nodes| {
            let (nodes, tasks) = (nodes as u32, tasks_each.map(|each| each * nodes as u32));
            let and = |key: &str| tasks.map(|tasks| format!(" {key}={tasks}")).unwrap_or_default();
            let changes =
                JobChanges { min_nodes: Some(nodes), max_nodes: Some(nodes), tasks, ..JobChanges::default() };
            (
                format!("--nodes={nodes}{}", and("--ntasks")),
                format!("NumNodes={nodes}-{nodes}{}", and("NumTasks")),
                changes,
            )
        }));
    }
    type Setter = fn(&mut JobChanges) -> &mut Option<u32>;
    let plain: [(_, _, _, Setter); 3] = [
        (resources.tasks, "--ntasks", "NumTasks", |changes| &mut changes.tasks),
        (resources.tasks_per_node, "--ntasks-per-node", "TasksPerNode", |changes| {
            &mut changes.tasks_per_node
        }),
        (resources.cpus_per_task, "--cpus-per-task", "CPUsPerTask", |changes| &mut changes.cpus_per_task),
    ];
    for (now, option, key, field) in plain {
        ladders.push(fewer(now.unwrap_or(0).into(), 1, move |count| {
            let mut changes = JobChanges::default();
            *field(&mut changes) = Some(count as u32);
            (format!("{option}={count}"), format!("{key}={count}"), changes)
        }));
    }
    ladders
}

fn less_memory(Memory { megabytes, per }: Memory) -> Option<Ladder> {
    let (option, key) = match per {
        MemoryUnit::Node => ("--mem", "MinMemoryNode"),
        MemoryUnit::Cpu => ("--mem-per-cpu", "MinMemoryCPU"),
        MemoryUnit::Gpu => return None,
    };
    Some(fewer(megabytes, if megabytes > 4096 { 1024 } else { 100 }, move |megabytes| {
        let changes = JobChanges { memory: Some(Memory { megabytes, per }), ..JobChanges::default() };
        let size = if megabytes % 1024 == 0 { format_megabytes(megabytes) } else { format!("{megabytes}M") };
        (format!("{option}={size}"), format!("{key}={megabytes}"), changes)
    }))
}

/// Fewer, more, or any type, of each generic resource.
fn generic(resources: &Resources) -> Vec<Ladder> {
    type Setter = fn(&mut JobChanges) -> &mut Option<Replacement<Gres>>;
    let lists: [(_, _, _, Setter); 3] = [
        (&resources.gres_per_node, "--gres=", "Gres", |changes| &mut changes.gres_per_node),
        (&resources.gres_per_job, "--gpus=", "TresPerJob", |changes| &mut changes.gres_per_job),
        (&resources.gres_per_task, "--tres-per-task=", "TresPerTask", |changes| &mut changes.gres_per_task),
    ];
    let mut ladders = Vec::new();
    for (list, option, key, field) in lists {
        for (at, asked) in list.iter().cloned().enumerate() {
            let list = list.clone();
            let with = Rc::new(move |gres: Gres| {
                let (mut items, mut changes) = (list.clone(), JobChanges::default());
                items[at] = gres;
                let text =
                    |prefix| items.iter().map(|gres| format!("{prefix}{gres}")).collect::<Vec<_>>().join(",");
                let (plain, tres) = (text(""), text("gres/"));
                *field(&mut changes) = Some(Replacement { items });
                match key {
                    "Gres" => (format!("{option}{plain}"), format!("{key}={plain}"), changes),
                    "TresPerJob" => {
                        (format!("{option}{}", plain.replace("gpu:", "")), format!("{key}={tres}"), changes)
                    }
                    _ => (format!("{option}{tres}"), format!("{key}={tres}"), changes),
                }
            });
            if asked.kind.is_some() {
                let (option, setting, changes) = with(Gres { kind: None, ..asked.clone() });
                ladders.push(discrete(format!("with {option}"), setting, changes));
            }
            let now = asked.count;
            let with_count = Rc::new(move |count| with(Gres { count, ..asked.clone() }));
            let with_more = with_count.clone();
            ladders.push(fewer(now, 1, move |count| with_count(count)));
            let rung = move |at: u64| {
                let (option, setting, changes) = with_more(now.saturating_add(at + 1));
                update(format!("with {option}"), setting, DISCRETE_LOSS, changes)
            };
            ladders.push(Ladder { rungs: MAX_INCREASE, rung: Box::new(rung) });
        }
    }
    ladders
}

fn dropped_options(resources: &Resources) -> impl Iterator<Item = Ladder> {
    let none = JobChanges::default;
    let options = [
        (
            resources.switches.is_some(),
            "--switches",
            "Switches=0",
            JobChanges { switches: Some(0), ..none() },
        ),
        (
            resources.constraint.is_some(),
            "--constraint",
            "Features=",
            JobChanges { constraint: Some(Replacement { items: Vec::new() }), ..none() },
        ),
        (
            !resources.required_nodes.is_empty(),
            "--nodelist",
            "ReqNodeList=",
            JobChanges { required_nodes: Some(Replacement::default()), ..none() },
        ),
        (
            !resources.excluded_nodes.is_empty(),
            "--exclude",
            "ExcNodeList=",
            JobChanges { excluded_nodes: Some(Replacement::default()), ..none() },
        ),
        (
            resources.contiguous,
            "--contiguous",
            "Contiguous=no",
            JobChanges { contiguous: Some(false), ..none() },
        ),
        (
            matches!(resources.sharing, Sharing::Exclusive | Sharing::ExclusiveUser),
            "--exclusive",
            "OverSubscribe=yes",
            JobChanges { sharing: Some(Sharing::Oversubscribe), ..none() },
        ),
    ];
    let given = options.into_iter().filter(|option| option.0);
    given.map(|(_, option, setting, changes)| discrete(format!("without {option}"), setting.into(), changes))
}

/// Only what the asker may know of is tried.
fn elsewhere(state: &State, job: &Job, asker: &Caller) -> Vec<Ladder> {
    let (accounts, none) = (&state.accounts, JobChanges::default);
    let sees_partitions = state.shows(asker, Private::Partitions, Concerned::default());
    let shown = state.partitions.iter().filter(|partition| sees_partitions && !partition.hidden);
    let other_partitions =
        shown.map(|partition| &partition.name).filter(|name| !job.spec.partitions.contains(name));
    let in_partition = other_partitions.take(MAX_ALTERNATIVES).map(|name| {
        let changes = JobChanges { partitions: Some(Replacement { items: vec![name.clone()] }), ..none() };
        discrete(format!("with --partition={name}"), format!("Partition={name}"), changes)
    });
    if !sees_terms(state, asker, Concerned { uid: Some(job.owner.uid), ..Concerned::default() }) {
        return in_partition.collect();
    }
    let allowed = state.charge(job).association.map(|id| accounts.allowed_qos(id)).unwrap_or_default();
    let other_qos = allowed.into_iter().filter(|name| job.spec.qos.as_deref() != Some(name));
    let with_qos = other_qos.take(MAX_ALTERNATIVES).map(|name| {
        discrete(
            format!("with --qos={name}"),
            format!("QOS={name}"),
            JobChanges { qos: Some(name.into()), ..none() },
        )
    });
    let mut other_accounts: Vec<_> = accounts.of_user(&job.owner.user).map(|found| &found.account).collect();
    other_accounts.sort();
    other_accounts.dedup();
    other_accounts.retain(|name| job.spec.account.as_deref() != Some(name.as_str()));
    let with_account = other_accounts.into_iter().take(MAX_ALTERNATIVES).map(|name| {
        let changes = JobChanges { account: Some(name.clone()), ..none() };
        discrete(format!("with --account={name}"), format!("Account={name}"), changes)
    });
    in_partition.chain(with_qos).chain(with_account).collect()
}

pub fn ladders(state: &State, job: &Job, asker: &Caller, now: Timestamp) -> Vec<Ladder> {
    if job.hold.is_some() {
        let words = "once released";
        return vec![single(|| Alteration {
            words: words.into(),
            setting: None,
            action: JobAction::Release,
            loss: 0.0,
        })];
    }
    if job.begin.is_some_and(|begin| begin > now) {
        let changes = JobChanges { begin: Some(now), ..JobChanges::default() };
        return vec![discrete("without --begin".into(), "StartTime=now".into(), changes)];
    }
    if !job.dependency.is_empty() {
        let changes = JobChanges { dependency: Some(Default::default()), ..JobChanges::default() };
        return vec![discrete("without --dependency".into(), "Dependency=".into(), changes)];
    }
    let resources = &job.spec.resources;
    let mut ladders = vec![shorter(state.time_limit(job))];
    ladders.extend(generic(resources));
    ladders.extend(counts(resources));
    ladders.extend(resources.memory.and_then(less_memory));
    ladders.extend(dropped_options(resources));
    ladders.extend(elsewhere(state, job, asker));
    ladders
}
