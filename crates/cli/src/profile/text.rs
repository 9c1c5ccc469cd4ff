//! A profile for the terminal.

use sluice_model::profile::gpus_of;
use sluice_model::time::long_form;

use super::charts::{Axis, Chart};
use super::{Subject, facts};
use crate::format::{self, chart};

/// What a chart's line needs beside its bars.
const MARGIN: usize = 54;

pub fn of(subject: &Subject) -> String {
    let mut lines = vec![format!("{}: {}", facts::title(subject), facts::subtitle(subject)), String::new()];
    lines.extend(facts::resources(subject).text().lines().map(String::from));
    lines.extend(facts::remarks(subject));
    let axis = Axis::new(&subject.entry.profiles, chart::terminal_size().0.saturating_sub(MARGIN).max(20));
    let mean =
        gpus_of(&subject.entry.profiles).nth(1).map_or("", |_| "; a GPU's figure is the mean of them all");
    let overview = format!("Over {}{mean}", long_form(axis.millis / 1000));
    for (title, charts) in
        [(overview, axis.overview()), axis.each_gpu()].into_iter().filter(|(_, charts)| !charts.is_empty())
    {
        lines.extend([String::new(), title]);
        lines.extend(format::aligned(charts.iter().map(chart_line)).lines().map(String::from));
    }
    lines.extend([String::new(), "Diagnosis".into()]);
    let findings = subject.findings.as_deref().unwrap_or_default();
    for finding in findings {
        lines.push(format!("  {}. {}", finding.pattern.title(), finding.evidence));
        lines.push(format!("    {}", finding.pattern.remedy()));
    }
    lines.extend(findings.is_empty().then(|| format!("  {}", facts::verdict(subject))));
    let mut text = String::new();
    for line in lines {
        format::push_printable(&mut text, &line);
        text.push('\n');
    }
    text
}

fn chart_line(own: &Chart) -> [String; 4] {
    let bars = chart::sparkline(&own.values, own.top);
    [
        format!("  {}", own.title),
        bars,
        format!("mean {}", own.amount(own.mean)),
        format!("█ {}", own.amount(own.top)),
    ]
}
