//! Lists of trackable resources in history: what was asked for, given and used.

use serde::Serialize;
use sluice_model::statistics::{Extreme, Spread, TaskStatistics};
use sluice_model::tres::Tres;

use super::value::{List, merged};
use crate::format::record;
use crate::format::usage::{INWARD, Measure, OUTWARD, spread};

/// In the order of their ids, from 1.
const BUILT_IN: [&str; 8] = ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];
/// The others are numbered from here, in the order of `AccountingStorageTRES`.
const FIRST_OTHER_ID: usize = 1001;

fn amount(name: &str, count: u64, tracked: Option<&[String]>) -> impl Serialize {
    let built_in = BUILT_IN.iter().position(|known| *known == name).map(|index| index + 1);
    let other = || tracked?.iter().position(|known| known.eq_ignore_ascii_case(name));
    let id = built_in.or_else(|| Some(FIRST_OTHER_ID + other()?)).unwrap_or(0);
    let (kind, name) = name.split_once('/').unwrap_or((name, ""));
    object! { r#type: kind, name: name, id: id, count: count }
}

pub fn amounts<'a>(tres: &'a Tres, tracked: Option<&'a [String]>, is_step: bool) -> impl Serialize {
    Vec::from_iter(record::tracked(tres, tracked, is_step).map(|(name, count)| amount(name, count, tracked)))
}

/// What a step's tasks took in, and what they put out, under Slurm's names for those.
pub fn usage(statistics: Option<TaskStatistics>, nodes: &[String]) -> impl Serialize + use<> {
    let summary = |measures| summary(measures, statistics.unwrap_or_default(), nodes);
    object! { requested: summary(INWARD), consumed: summary(OUTWARD) }
}

fn summary(
    measures: &'static [(&'static str, Measure)],
    statistics: TaskStatistics,
    nodes: &[String],
) -> impl Serialize + use<> {
    let measured = measures.iter().filter_map(move |&(name, measure)| {
        // CPU time is in milliseconds.
        Some((name, spread(&statistics, measure)?, if measure == Measure::Cpu { 1000 } else { 1 }))
    });
    let extremes = |pick: fn(Spread) -> Extreme| {
        Vec::from_iter(measured.clone().map(|(name, spread, unit)| {
            let task = pick(spread);
            let node = nodes.get(task.node as usize).cloned().unwrap_or_default();
            merged(amount(name, task.value / unit, None), object! { task: task.rank, node: node })
        }))
    };
    let shared_by = |tasks: u64| {
        List(
            measured.clone().map(move |(name, spread, unit)| amount(name, spread.total / unit / tasks, None)),
        )
    };
    object! {
        max: extremes(|spread| spread.most),
        min: extremes(|spread| spread.least),
        average: shared_by(statistics.tasks.max(1).into()),
        total: shared_by(1),
    }
}
