//! The report as tables, with the replays side by side.

use std::collections::BTreeSet;

use super::summary::{AccountUse, Resource, SizeBand, Summary};
use crate::tally::Group;

/// The JSON has them all.
const MOST_ACCOUNTS: usize = 12;
const MOST_CAUSES: usize = 10;

type Rows = Vec<Vec<String>>;
type Figure = (&'static str, fn(&Summary) -> Option<f64>, fn(f64) -> String);

const FIGURES: [Figure; 13] = [
    ("Jobs run", |run| Some(run.waits.jobs as f64), whole),
    ("Jobs skipped", |run| Some(run.jobs_skipped as f64), whole),
    ("Jobs cut at their limit", |run| Some(run.jobs_cut_at_limit as f64), whole),
    ("Jobs preempted", |run| (run.jobs_preempted > 0).then_some(run.jobs_preempted as f64), whole),
    ("Work lost to preemption", |run| (run.jobs_preempted > 0).then_some(run.lost_to_preemption), percent),
    ("Makespan", |run| Some(run.makespan_s), seconds),
    ("CPU utilisation", |run| Some(run.cpu_utilisation), percent),
    ("GPU utilisation", |run| run.gpu_utilisation, percent),
    ("Mean wait", |run| Some(run.waits.mean_wait_s), seconds),
    ("Median wait", |run| Some(run.waits.median_wait_s), seconds),
    ("95th percentile wait", |run| Some(run.waits.p95_wait_s), seconds),
    ("Maximum wait", |run| Some(run.waits.max_wait_s), seconds),
    ("Mean bounded slowdown", |run| Some(run.waits.mean_bounded_slowdown), |value| format!("{value:.1}")),
];

/// `353,928`
fn whole(value: f64) -> String {
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

fn seconds(value: f64) -> String {
    format!("{} s", whole(value))
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// Replays are A, B and so on, since their paths are too long for headings.
fn letter(position: usize) -> String {
    ('A'..='Z').nth(position).map_or_else(|| (position + 1).to_string(), String::from)
}

pub fn text(runs: &[&Summary]) -> String {
    let label = |position| if runs.len() > 1 { format!("{}: ", letter(position)) } else { String::new() };
    let names = runs.iter().enumerate().map(|(at, run)| format!("{}{}", label(at), run.config));
    let mut parts = vec![names.collect::<Vec<_>>().join("\n")];
    parts.extend([figures(runs), sizes(runs, &label), accounts(runs, &label)].iter().map(aligned));
    if runs[0].accounts.len() > MOST_ACCOUNTS {
        let rest = runs[0].accounts.len() - MOST_ACCOUNTS;
        parts
            .last_mut()
            .into_iter()
            .for_each(|table| *table += &format!("\n... and {rest} more, which --json lists"));
    }
    for (at, run) in runs.iter().enumerate() {
        parts.extend(listed(&format!("{}Skipped", label(at)), &run.skipped));
        parts.extend(listed(&format!("{}Notes", label(at)), &run.notes));
    }
    parts.join("\n\n")
}

fn figures(runs: &[&Summary]) -> Rows {
    let later = 1..runs.len();
    let headings =
        (0..runs.len()).map(letter).chain(later.clone().map(|at| format!("{} against A", letter(at))));
    let mut rows =
        Rows::from_iter((runs.len() > 1).then(|| [String::new()].into_iter().chain(headings).collect()));
    for (name, read, show) in FIGURES {
        let values: Vec<_> = runs.iter().map(|run| read(run)).collect();
        let change = |at: usize| match values[0].zip(values[at]) {
            Some((base, value)) if base > 0.0 && base != value => {
                format!("{:+.1}%", 100.0 * (value / base - 1.0))
            }
            _ => String::new(),
        };
        if values.iter().any(Option::is_some) {
            let shown = values.iter().map(|value| value.map_or_else(|| "-".into(), show));
            rows.push([name.into()].into_iter().chain(shown).chain(later.clone().map(change)).collect());
        }
    }
    rows
}

/// A row for each key, with the same columns for each replay.
fn side_by_side<K, const N: usize>(
    runs: &[&Summary],
    label: &dyn Fn(usize) -> String,
    (corner, headings): (&str, [&str; N]),
    keys: impl Iterator<Item = (String, K)>,
    cells: impl Fn(&Summary, &K) -> Option<[String; N]>,
) -> Rows {
    let labelled = |at| {
        headings.iter().zip(0..).map(move |(own, column)| match column {
            0 => format!("{}{own}", label(at)),
            _ => (*own).into(),
        })
    };
    let mut rows = vec![[corner.into()].into_iter().chain((0..runs.len()).flat_map(labelled)).collect()];
    for (name, key) in keys {
        let of_run = |run: &&Summary| cells(run, &key).unwrap_or_else(|| std::array::from_fn(|_| "-".into()));
        rows.push([name].into_iter().chain(runs.iter().flat_map(of_run)).collect());
    }
    rows
}

fn sizes(runs: &[&Summary], label: &dyn Fn(usize) -> String) -> Rows {
    let resource = runs[0].resource;
    let bands: BTreeSet<_> =
        runs.iter().flat_map(|run| &run.by_size).map(|band| (band.min, band.max)).collect();
    let keys = bands
        .into_iter()
        .map(|(min, max)| (if min == max { min.to_string() } else { format!("{min}-{max}") }, min));
    let headings =
        (if resource == Resource::Gpu { "GPUs" } else { "CPUs" }, ["Jobs", "Mean wait", "With larger"]);
    side_by_side(runs, label, headings, keys, |run, min| {
        let band = run.by_size.iter().find(|band| band.min == *min && run.resource == resource);
        let SizeBand { waits, mean_wait_and_larger_s, .. } = band?;
        Some([whole(waits.jobs as f64), seconds(waits.mean_wait_s), seconds(*mean_wait_and_larger_s)])
    })
}

fn accounts(runs: &[&Summary], label: &dyn Fn(usize) -> String) -> Rows {
    let has_gpus = runs[0].resource == Resource::Gpu;
    let names = runs[0].accounts.iter().take(MOST_ACCOUNTS).map(|own| &own.account);
    let headings = ("Account", [if has_gpus { "GPU-hours" } else { "CPU-hours" }, "Share", "Mean wait"]);
    side_by_side(
        runs,
        label,
        headings,
        names.map(|name| (name.escape_debug().to_string(), name)),
        |run, name| {
            let AccountUse { cpu_hours, gpu_hours, share, waits, .. } =
                run.accounts.iter().find(|own| own.account == **name)?;
            let hours = if has_gpus { *gpu_hours } else { *cpu_hours };
            let hours = if hours < 100.0 { format!("{hours:.2}") } else { whole(hours) };
            Some([hours, percent(*share), seconds(waits.mean_wait_s)])
        },
    )
}

fn listed(heading: &str, groups: &[Group]) -> Option<String> {
    let mut lines: Vec<_> = groups.iter().take(MOST_CAUSES).map(Group::to_string).collect();
    if let Some(rest) = groups.get(MOST_CAUSES..).filter(|rest| !rest.is_empty()) {
        let count: usize = rest.iter().map(|group| group.count).sum();
        lines.push(format!("{count} more for {} other causes, which --json lists", rest.len()));
    }
    (!lines.is_empty()).then(|| format!("{heading}\n  {}", lines.join("\n  ")))
}

/// The first column to the left, and the others to the right.
fn aligned(rows: &Rows) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match (column, width(column).min(80)) {
            (0, width) => format!("{cell:<width$}"),
            (_, width) => format!("   {cell:>width$}"),
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
