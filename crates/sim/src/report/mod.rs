//! Sums up replays, for people and for programs.

mod chart;
mod jobs;
mod summary;
mod text;

use std::fs;

use anyhow::{Result, bail};

pub use self::chart::write_chart;
pub use self::jobs::write_jobs;
pub use self::summary::Summary;
pub use self::text::text;
use crate::Options;
use crate::replay::History;

pub type Run = (Summary, History);

/// One replay's figures are at the top level, and several are a list.
pub fn json(summaries: &[&Summary]) -> Result<String> {
    #[derive(serde::Serialize)]
    struct Comparison<'a> {
        runs: &'a [&'a Summary],
    }
    Ok(match summaries {
        [only] => serde_json::to_string_pretty(only)?,
        runs => serde_json::to_string_pretty(&Comparison { runs })?,
    })
}

/// Refuses, before any time is spent, files to write that have no folder or are among those to read.
pub fn check_outputs(options: &Options) -> Result<()> {
    let inputs = || [&options.trace].into_iter().chain(&options.config).chain(&options.accounts);
    for file in options.chart.iter().chain(&options.jobs) {
        if file.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
            bail!("cannot write {}: its folder does not exist", file.display());
        }
        let real = fs::canonicalize(file).ok();
        if real.is_some() && inputs().any(|input| fs::canonicalize(input).ok() == real) {
            bail!("will not write {}, which is an input", file.display());
        }
    }
    match &options.chart {
        Some(file) if !file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg")) => {
            bail!("the chart is SVG, so the name {} must end in .svg", file.display())
        }
        _ => Ok(()),
    }
}
