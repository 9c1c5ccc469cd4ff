//! Three panels, with a line for each replay: utilisation and the queue over time, and waits by percentile.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Run;
use super::summary::{Resource, percentile, sorted_waits};
use crate::replay::{History, Sample};

const SIZE: (u32, u32) = (960, 900);
/// How many stretches time is averaged over.
const STRETCHES: usize = 200;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

type Line = Vec<(f64, f64)>;

/// The unit in which this many seconds is a handy number.
fn unit_for(seconds: f64) -> (&'static str, f64) {
    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    units.into_iter().find(|unit| seconds >= 3.0 * unit.1).unwrap_or(("seconds", 1.0))
}

pub fn write_chart(file: &Path, runs: &[Run]) -> Result<()> {
    let longest = |read: fn(&Run) -> f64| runs.iter().map(read).fold(0.0, f64::max);
    let (time_name, time_unit) = unit_for(longest(|run| run.0.makespan_s));
    let (wait_name, wait_unit) = unit_for(longest(|run| run.0.waits.max_wait_s));
    let has_gpus = runs[0].0.resource == Resource::Gpu;
    let utilisation = |history: &History| {
        averages(history, time_unit, |sample| {
            let (busy, all) = (sample.busy, history.capacity);
            let (busy, all) = if has_gpus { (busy.gpus, all.gpus) } else { (busy.cpus, all.cpus) };
            100.0 * busy as f64 / all.max(1) as f64
        })
    };
    let queue = |history: &History| averages(history, time_unit, |sample| sample.waiting as f64);
    let waits = |history: &History| {
        let sorted = sorted_waits(history.outcomes.iter());
        (0..=100).map(|percent| (percent as f64, percentile(&sorted, percent) / wait_unit)).collect()
    };
    let time = format!("{time_name} since the first job");
    type Plot<'a> = &'a dyn Fn(&History) -> Line;
    let panels: [(&str, &str, Plot<'_>); 3] = [
        (if has_gpus { "GPUs in use, %" } else { "CPUs in use, %" }, &time, &utilisation),
        ("Jobs waiting", &time, &queue),
        (&format!("Wait, {wait_name}"), "percentile of jobs", &waits),
    ];
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        root.fill(&WHITE)?;
        for (area, (title, across, line)) in root.split_evenly((3, 1)).iter().zip(panels) {
            let lines: Vec<_> =
                runs.iter().map(|(summary, history)| (&summary.config[..], line(history))).collect();
            draw_panel(area, title, across, lines)?;
        }
        root.present()?;
    }
    Ok(std::fs::write(file, svg)?)
}

/// The mean of `value` in each stretch, at the stretch's middle.
fn averages(history: &History, unit: f64, value: impl Fn(&Sample) -> f64) -> Line {
    let width = history.span().as_secs_f64().max(1.0) / STRETCHES as f64;
    let place = |sample: &Sample| sample.at.since(history.samples[0].at).as_secs_f64() / width;
    let mut means = [0.0; STRETCHES];
    for pair in history.samples.windows(2) {
        let (from, to) = (place(&pair[0]), place(&pair[1]));
        for (at, mean) in means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            *mean += value(&pair[0]) * (to.min(at as f64 + 1.0) - from.max(at as f64));
        }
    }
    means.into_iter().enumerate().map(|(at, mean)| ((at as f64 + 0.5) * width / unit, mean)).collect()
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    across: &str,
    lines: Vec<(&str, Line)>,
) -> Result<()> {
    let points = lines.iter().flat_map(|line| &line.1);
    let (right, top) = points.fold((1.0, 1.0), |(right, top), (x, y)| (x.max(right), y.max(top)));
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 20))
        .margin(14)
        .x_label_area_size(42)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..right, 0.0..top * 1.05)?;
    let plain = |value: &f64| ((value * 100.0).round() / 100.0).to_string();
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .y_labels(6)
        .label_style((FONT, 15))
        .x_label_formatter(&plain)
        .y_label_formatter(&plain)
        .x_desc(across)
        .draw()?;
    for ((name, line), colour) in lines.into_iter().zip(COLOURS.into_iter().cycle()) {
        let style = colour.stroke_width(2);
        let series = chart.draw_series(LineSeries::new(line, style))?;
        series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 15))
        .background_style(WHITE.mix(0.8))
        .draw()?)
}
