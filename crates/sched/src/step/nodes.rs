//! Which of a job's nodes a step runs on.

use std::cmp::Reverse;

use sluice_model::gres::{GPU, Gres};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::MemoryUnit;

use super::stock::Stock;
use super::want::{Per, Want};
use super::{Held, Job};

/// The most tasks that a node can take, and what keeps it from taking more.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub tasks: u32,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Limit {
    Cpus,
    Memory,
    Gres,
}

impl Limit {
    fn rejection(self, place: &str, tasks: u64) -> Rejection {
        let (kind, what) = match self {
            Self::Cpus => (RejectionKind::TooManyCpus, "CPUs"),
            Self::Memory => (RejectionKind::InvalidMemory, "memory"),
            Self::Gres if tasks > 0 => (RejectionKind::InsufficientGres, "generic resources"),
            Self::Gres => (RejectionKind::InvalidGres, "generic resources"),
        };
        match tasks {
            0 => kind.because(format!("the job lacks the {what} for a task on {place}")),
            _ => kind.because(format!("the job has the {what} for only {tasks} of the tasks on {place}")),
        }
    }
}

impl Room {
    pub fn of(want: &Want<'_>, stock: &Stock<'_>) -> Self {
        let has_cores = if want.exact { !stock.cores.is_empty() } else { stock.cores == stock.whole.cores };
        let by_cpus = match want.tasks_in(stock.cores.len(), stock) {
            _ if !has_cores => 0,
            _ if want.takes_all() => u32::MAX,
            0 if want.cpus_per_task > stock.whole.cpus && want.fills_cpus() => 0,
            _ if want.asked.overcommit => u32::MAX,
            tasks => tasks,
        };
        let mut room =
            Self { tasks: by_cpus.min(want.tasks_per_node.unwrap_or(u32::MAX)), limit: Limit::Cpus };
        let mut lower = |tasks: u64, limit| {
            if tasks < room.tasks.into() {
                room = Self { tasks: tasks as u32, limit };
            }
        };
        if want.memory_per(MemoryUnit::Node).is_some_and(|megabytes| megabytes > stock.memory_mb) {
            lower(0, Limit::Memory);
        }
        if let Some(megabytes) = want.memory_per(MemoryUnit::Cpu).filter(|_| !want.asked.overcommit) {
            lower(stock.memory_mb / megabytes / u64::from(want.cpus_per_task), Limit::Memory);
        }
        let gpus = want.least_gpus_on_a_node();
        let cpus = u64::from(stock.cores.len() * want.threads(stock));
        if !want.asked.overcommit
            && want.cpus_per_gpu.is_some_and(|each| gpus.saturating_mul(each.into()) > cpus)
        {
            lower(0, Limit::Cpus);
        }
        if want.memory_per(MemoryUnit::Gpu).is_some_and(|each| gpus.saturating_mul(each) > stock.memory_mb) {
            lower(0, Limit::Memory);
        }
        for (gres, per) in &want.gres {
            let has = stock.count(gres);
            match (per, want.tasks_per_gpu.filter(|_| gres.name == GPU && gres.kind.is_none())) {
                (Per::Node, _) if has < gres.count => lower(0, Limit::Gres),
                (Per::Task, _) => lower(has / gres.count, Limit::Gres),
                (Per::Node, Some(each)) => lower(gres.count.saturating_mul(each.into()), Limit::Gres),
                (Per::Step, Some(each)) => lower(has.saturating_mul(each.into()), Limit::Gres),
                (Per::Node | Per::Step, None) => {}
            }
        }
        room
    }
}

/// A node that can take at least one task.
struct Candidate<'a> {
    stock: Stock<'a>,
    room: Room,
}

/// In the job's order. The search among the nodes that are left open begins at position `turn`.
pub(super) fn choose<'a>(
    job: &Job<'a>,
    want: &Want<'_>,
    others: Option<&Held>,
    turn: usize,
) -> Result<Vec<Stock<'a>>, Rejection> {
    let examine = |position: &usize| {
        let whole = &job.allocation.shares[*position];
        let stock =
            Stock::new(job.nodes[*position], whole, *position, others.and_then(|held| held.on(&whole.node)));
        let room = Room::of(want, &stock);
        if room.tasks > 0 { Ok(Candidate { stock, room }) } else { Err((room.limit, &whole.node)) }
    };
    let refuse = |(limit, node): (Limit, &String)| limit.rejection(node, 0);
    let mut chosen = want.required.iter().map(examine).collect::<Result<Vec<_>, _>>().map_err(refuse)?;
    let (earlier, later) = want.optional.split_at(want.optional.partition_point(|position| *position < turn));
    let mut passed_over = None;
    let mut rest =
        later.iter().chain(earlier).filter_map(|at| examine(at).map_err(|why| passed_over = Some(why)).ok());
    chosen.extend(rest.by_ref().take((want.min_nodes as usize).saturating_sub(chosen.len())));
    let (tasks, mut room) = (want.tasks.map_or(u64::MAX, u64::from), total_room(&chosen));
    while chosen.len() < want.max_nodes as usize
        && !(want.packs() && room >= tasks && check(want, &chosen).is_ok())
    {
        let Some(next) = rest.next() else { break };
        room += u64::from(next.room.tasks);
        chosen.push(next);
    }
    if check(want, &chosen).is_err() {
        chosen.extend(rest);
        keep_roomiest(want, &mut chosen);
    }
    match (check(want, &chosen), passed_over) {
        (Ok(()), _) => {}
        (Err(_), Some(why)) if chosen.len() < want.max_nodes as usize => return Err(refuse(why)),
        (Err(rejection), _) => return Err(rejection),
    }
    chosen.sort_by_key(|candidate| candidate.stock.position);
    Ok(chosen.into_iter().map(|candidate| candidate.stock).collect())
}

fn total_room(chosen: &[Candidate<'_>]) -> u64 {
    chosen.iter().map(|candidate| u64::from(candidate.room.tasks)).sum()
}

fn for_whole_step<'a>(want: &'a Want<'_>) -> impl Iterator<Item = &'a Gres> {
    want.gres.iter().filter(|(_, per)| *per == Per::Step).map(|(gres, _)| gres)
}

/// Keeps the required nodes, which come first, and the best of the others.
fn keep_roomiest(want: &Want<'_>, all: &mut Vec<Candidate<'_>>) {
    let most_tasks = want.tasks.or(want.tasks_per_node).map_or(1, |tasks| tasks.div_ceil(want.max_nodes));
    all[want.required.len()..].sort_by_cached_key(|Candidate { stock, room }| {
        let gres =
            for_whole_step(want).map(|gres| stock.count(gres).min(gres.count)).fold(0, u64::saturating_add);
        let is_idle = stock.cores == stock.whole.cores;
        Reverse((want.fills_cpus() && is_idle, room.tasks >= most_tasks, gres, room.tasks))
    });
    all.truncate(want.max_nodes as usize);
}

/// Whether these nodes are enough for the step.
fn check(want: &Want<'_>, chosen: &[Candidate<'_>]) -> Result<(), Rejection> {
    if chosen.len() < want.min_nodes as usize {
        return Err(RejectionKind::InvalidNodeCount.into());
    }
    let mut named = vec![0; want.required.len()];
    want.task_nodes
        .iter()
        .filter_map(|at| want.required.binary_search(at).ok())
        .for_each(|at| named[at] += 1);
    for (at, Candidate { stock, room }) in chosen.iter().enumerate() {
        let least =
            if want.tasks.is_some() { named.get(at).copied().unwrap_or(1) } else { want.tasks_on(stock) };
        if room.tasks < least {
            return Err(room.limit.rejection(&stock.whole.node, room.tasks.into()));
        }
    }
    let room = total_room(chosen);
    if let Some(tightest) = chosen.first().filter(|_| want.tasks.is_some_and(|tasks| room < tasks.into())) {
        return Err(tightest.room.limit.rejection("the step's nodes", room));
    }
    for gres in for_whole_step(want) {
        let has = chosen.iter().map(|candidate| candidate.stock.count(gres)).fold(0, u64::saturating_add);
        if has < gres.count {
            let detail = format!("the step asks for {gres}, and the job has {has} on the step's nodes");
            return Err(RejectionKind::InvalidGres.because(detail));
        }
    }
    Ok(())
}
