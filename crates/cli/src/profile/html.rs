//! A profile as one page, with its charts drawn in SVG.

use std::fmt::Write;

use sluice_model::profile::MAX_POINTS;
use sluice_model::time::short_form;

use super::charts::{Axis, Chart};
use super::{Subject, facts};
use crate::format::html::{self, escaped};

/// The plot's edges within a picture of 320 by 120.
const LEFT: f64 = 66.0;
const RIGHT: f64 = 316.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 100.0;

pub fn page(subject: &Subject) -> String {
    let mut body = String::from("<h2>Diagnosis</h2>\n");
    let findings = subject.findings.as_deref().unwrap_or_default();
    for own in findings {
        let (title, evidence, remedy) =
            (own.pattern.title(), escaped(&own.evidence), escaped(own.pattern.remedy()));
        let _ = writeln!(
            body,
            "<section class=finding><h3>{title}</h3><p>{evidence}</p><p class=quiet>{remedy}</p></section>"
        );
    }
    if findings.is_empty() {
        let _ = writeln!(body, "<p>{}</p>", facts::verdict(subject));
    }
    let _ = writeln!(
        body,
        "{}<p>{}</p>",
        facts::resources(subject).html(),
        escaped(&facts::remarks(subject).join(" "))
    );
    let axis = Axis::new(&subject.entry.profiles, MAX_POINTS);
    let overview = ("Over time, with each GPU figure the mean of them all".into(), axis.overview());
    for (title, charts) in [overview, axis.each_gpu()].into_iter().filter(|(_, charts)| !charts.is_empty()) {
        let figures = String::from_iter(charts.iter().map(|chart| figure(chart, axis.millis / 1000)));
        let _ = writeln!(body, "<h2>{title}</h2>\n<div class=charts>\n{figures}</div>");
    }
    html::page(&facts::title(subject), &facts::subtitle(subject), &body)
}

fn figure(chart: &Chart, seconds: u64) -> String {
    let (mut path, mut is_drawing) = (String::new(), false);
    for (column, value) in chart.values.iter().enumerate() {
        let x = LEFT + (RIGHT - LEFT) * (column as f64 + 0.5) / chart.values.len() as f64;
        if let Some(y) = value.map(|value| BOTTOM - (BOTTOM - TOP) * value / chart.top) {
            // A line of no length shows as a dot, for a point between two gaps.
            let _ =
                if is_drawing { write!(path, "L{x:.1} {y:.1}") } else { write!(path, "M{x:.1} {y:.1}h0") };
        }
        is_drawing = value.is_some();
    }
    let (title, mean, top, end) =
        (escaped(&chart.title), chart.amount(chart.mean), chart.amount(chart.top), short_form(seconds));
    let (middle, labels) = (TOP.midpoint(BOTTOM), LEFT - 5.0);
    format!(
        "<figure><figcaption>{title} <span>mean {mean}</span></figcaption>\
         <svg viewBox=\"0 0 320 120\" role=img aria-label=\"{title} over time, mean {mean}\">\
         <path class=grid d=\"M{LEFT} {TOP}H{RIGHT}M{LEFT} {middle}H{RIGHT}M{LEFT} {BOTTOM}H{RIGHT}\"/>\
         <text x={labels} y=12 text-anchor=end>{top}</text><text x={labels} y=103 text-anchor=end>0</text>\
         <text x={LEFT} y=115>0:00</text><text x={RIGHT} y=115 text-anchor=end>{end}</text>\
         <path class=mean d=\"{path}\"/></svg></figure>\n"
    )
}
