//! The job reports: time or jobs, in a column for each size of job.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use sluice_model::report::{UsageKey, UsageRow};

use super::Settings;
use super::lines::{Trees, depth_of_asked};
use super::print::title;
use super::request::{Report, Request};
use super::units::percent;
use crate::format::{self, Align, Column, Table};
use crate::input::field_list::name_and_shape;
use crate::sacctmgr::word;

/// The name of the line that a row counts in.
fn line_name(request: &Request, key: &UsageKey, trees: &Trees) -> Option<String> {
    let path = trees.path(key);
    let asked = depth_of_asked(request, &path)?;
    let account = match request.report {
        Report::SizesByWckey => return Some(key.wckey.clone()),
        _ if request.flat => &key.account,
        _ => path.get(asked + usize::from(request.accounts_as_parents))?,
    };
    Some(if request.report == Report::SizesByAccount {
        account.clone()
    } else {
        format!("{account}:{}", key.wckey)
    })
}

/// The least CPUs of each column, and its heading. As in Slurm, size is in CPUs whatever resource is counted.
fn groups(request: &Request, sizes: BTreeSet<u64>, unit: &str) -> (Vec<u64>, Vec<String>) {
    let Some(bounds) = &request.grouping else {
        return sizes.into_iter().map(|size| (size, format!("{size} {unit}"))).unzip();
    };
    let heading = |(at, least): (usize, &u64)| match bounds.get(at) {
        Some(next) => (*least, format!("{least}-{} {unit}", next - 1)),
        None => (*least, format!(">= {least} {unit}")),
    };
    [0].iter().chain(bounds).enumerate().map(heading).unzip()
}

/// The columns before the sizes, each with whether it shows the cluster.
fn labels(request: &Request) -> Result<(Vec<bool>, Vec<Column>)> {
    let own = match request.report {
        Report::SizesByWckey => Column::new("Wckey", 9, Align::Right),
        Report::SizesByAccount => Column::new("Account", 9, Align::Right),
        _ => Column::new("Account", 20, Align::Left),
    };
    let usual = ["Cluster".into(), own.heading.clone()];
    let label = |item: &String| {
        let (name, shape) = name_and_shape(item)?;
        let names =
            [("C.luster", true), (if own.heading == "Wckey" { "W.ckey" } else { "A.ccounts" }, false)];
        let is_cluster = word::find(name, &names).with_context(|| format!("Unknown field '{name}'"))?;
        let column = if is_cluster { Column::new("Cluster", 9, Align::Right) } else { own.clone() };
        let (width, align) = shape.unwrap_or((column.width, column.align));
        Ok((is_cluster, Column { width, align, ..column }))
    };
    if request.format.is_empty() { &usual[..] } else { &request.format }.iter().map(label).collect()
}

pub(super) fn print(
    request: &Request,
    settings: &Settings,
    tres: &str,
    rows: &[UsageRow],
    trees: &Trees,
) -> Result<()> {
    let rows: Vec<_> =
        rows.iter().filter_map(|row| Some((line_name(request, &row.key, trees)?, row))).collect();
    let unit = if tres == "cpu" { "CPUs" } else { "TRES" };
    let (least, headings) = groups(request, rows.iter().map(|(_, row)| row.key.cpus).collect(), unit);
    let (mut lines, mut totals) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
    for (name, UsageRow { key, jobs, used }) in &rows {
        let amount = if request.counts_jobs { *jobs } else { used.get(tres) };
        let sums = lines.entry((&key.cluster, name)).or_insert_with(|| vec![0_u64; least.len()]);
        for sum in [
            &mut sums[least.partition_point(|least| *least <= key.cpus) - 1],
            totals.entry(&key.cluster).or_default(),
        ] {
            *sum = sum.saturating_add(amount);
        }
    }

    let (is_cluster, mut columns) = labels(request)?;
    let width = if settings.time.shows_both() && !request.counts_jobs { 20 } else { 13 };
    columns.extend(headings.into_iter().map(|heading| Column::new(heading, width, Align::Right)));
    let total_width = if width == 20 { width } else { 11 };
    columns.extend([
        Column::new("Total Count", total_width, Align::Right),
        Column::new("% of cluster", 12, Align::Right),
    ]);
    let mut out = format::buffered_stdout();
    if settings.has_header {
        let name = if request.report == Report::SizesByWckey { "Job Sizes by Wckey" } else { "Job Sizes" };
        let resource = settings.tres.as_ref().map(|_| format!("TRES type is {tres}\n")).unwrap_or_default();
        let units = match request.counts_jobs {
            true => "Units are in number of jobs ran".into(),
            false => format!("Time reported in {}", settings.time.name("")),
        };
        title(&mut out, request, name, &(resource + &units))?;
    }
    let mut table = Table::new(out, settings.style.clone(), columns);
    if settings.has_header {
        table.header()?;
    }
    for ((cluster, name), sums) in lines {
        let total = sums.iter().copied().fold(0, u64::saturating_add);
        let show =
            |sum: &u64| if request.counts_jobs { sum.to_string() } else { settings.time.show(*sum, total) };
        let labels =
            is_cluster.iter().map(|is_cluster| if *is_cluster { cluster.clone() } else { name.clone() });
        table.row(
            labels.chain(sums.iter().chain([&total]).map(show)).chain([percent(total, totals[cluster])]),
        )?;
    }
    Ok(table.finish()?)
}
