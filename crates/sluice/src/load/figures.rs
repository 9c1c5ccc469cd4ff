//! The figures of a run, their targets, and how they are printed.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::Size;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    RegisterS,
    SubmitsPerS,
    SubmitMs,
    SubmitP99Ms,
    RefillMs,
    RefillP99Ms,
    PolledRefillMs,
    PollingAddsPercent,
    GapFoundMs,
    GapOpenedMs,
    BytesPerJob,
    ResidentMb,
    RestartS,
    RejoinS,
    FloodedSubmitMs,
    FloodedSqueueMs,
    FloodedRefillMs,
    LivesPerS,
    BacklogLivesPerS,
}

#[derive(Clone, Copy)]
enum Target {
    None,
    /// At most so many times the figure at a tenth of the size.
    Ratio(f64),
    AtMost(f64),
    /// At least so many times what the machine runs with no scheduler.
    Floors(f64),
}

impl Figure {
    fn describe(self) -> (&'static str, Target) {
        match self {
            Self::RegisterS => ("All nodes register, s", Target::None),
            Self::SubmitsPerS => ("Submits a second", Target::None),
            Self::SubmitMs => ("Submit, median ms", Target::None),
            Self::SubmitP99Ms => ("Submit, p99 ms", Target::Ratio(2.0)),
            Self::RefillMs => ("Refill a node, median ms", Target::Ratio(2.0)),
            Self::RefillP99Ms => ("Refill a node, p99 ms", Target::None),
            Self::PolledRefillMs => ("Refill while polled, median ms", Target::None),
            Self::PollingAddsPercent => ("Polling adds, %", Target::AtMost(25.0)),
            Self::GapFoundMs => ("Submit into a gap, median ms", Target::Ratio(2.0)),
            Self::GapOpenedMs => ("Last job into a new gap, median ms", Target::Ratio(2.0)),
            Self::BytesPerJob => ("Bytes for a pending job", Target::AtMost(1536.0)),
            Self::ResidentMb => ("Controller resident, MiB", Target::None),
            Self::RestartS => ("Restart until a submit, s", Target::Ratio(10.0)),
            Self::RejoinS => ("Restart until all nodes, s", Target::None),
            Self::FloodedSubmitMs => ("Submit in a flood, p99 ms", Target::AtMost(1000.0)),
            Self::FloodedSqueueMs => ("squeue --me in a flood, p99 ms", Target::AtMost(1000.0)),
            Self::FloodedRefillMs => ("Refill in a flood, p99 ms", Target::AtMost(1000.0)),
            Self::LivesPerS => ("Job lives a second, empty queue", Target::Floors(2.0)),
            Self::BacklogLivesPerS => ("Job lives a second, full queue", Target::Floors(2.0)),
        }
    }
}

#[derive(Default)]
pub struct Times(Vec<Duration>);

impl Times {
    pub fn add(&mut self, time: Duration) {
        self.0.insert(self.0.partition_point(|other| *other <= time), time);
    }

    /// In milliseconds, by nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        let rank = (self.0.len() * percent).div_ceil(100).saturating_sub(1);
        self.0.get(rank).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
    }
}

/// How long a part of the run took, and the CPU seconds that each process used in it.
#[derive(Serialize)]
pub struct Phase {
    pub name: &'static str,
    pub seconds: f64,
    pub ctld: f64,
    pub dbd: f64,
    pub generator: f64,
}

/// What was measured at one size.
#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub size: Size,
    pub phases: Vec<Phase>,
    #[serde(skip)]
    values: BTreeMap<Figure, f64>,
}

impl Figures {
    pub fn new(size: Size) -> Self {
        Self { size, phases: Vec::new(), values: BTreeMap::new() }
    }

    pub fn set(&mut self, figure: Figure, value: f64) {
        self.values.insert(figure, value);
    }
}

#[derive(Serialize)]
struct Row {
    tenth: Option<f64>,
    full: f64,
    ratio: Option<f64>,
    target: Option<String>,
    /// `None` if it has no target, or what the target needs was not measured.
    met: Option<bool>,
}

#[derive(Serialize)]
pub struct Report {
    store: &'static str,
    floor_scripts_per_s: Option<f64>,
    figures: BTreeMap<Figure, Row>,
    tenth: Option<Figures>,
    full: Figures,
}

impl Report {
    pub fn new(store: &'static str, floor: Option<f64>, tenth: Option<Figures>, full: Figures) -> Self {
        let row = |(&figure, &full): (&Figure, &f64)| {
            let tenth = tenth.as_ref().and_then(|tenth| tenth.values.get(&figure).copied());
            let ratio = tenth.filter(|_| figure != Figure::PollingAddsPercent).map(|tenth| full / tenth);
            let (target, met) = match figure.describe().1 {
                Target::None => (None, None),
                Target::Ratio(most) => {
                    (Some(format!("ratio at most {most}")), ratio.map(|ratio| ratio <= most))
                }
                Target::AtMost(most) => (Some(format!("at most {most}")), Some(full <= most)),
                Target::Floors(least) => {
                    (Some(format!("at least {least} floors")), floor.map(|floor| full >= least * floor))
                }
            };
            (figure, Row { tenth, full, ratio, target, met })
        };
        Self {
            store,
            floor_scripts_per_s: floor,
            figures: full.values.iter().map(row).collect(),
            tenth,
            full,
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "The nodes and users are emulated. ctld and dbd are real, with TLS, on {}.",
            self.store
        )?;
        if let Some(floor) = self.floor_scripts_per_s {
            writeln!(out, "The floor: with no scheduler, this machine runs {floor:.0} scripts a second.")?;
        }
        let mut line = |label: &str, [tenth, full, ratio]: [String; 3], rest: &str| {
            writeln!(out, "{}", format!("{label:<35}{tenth:>10}{full:>10}{ratio:>7}  {rest}").trim_end())
        };
        line("", Default::default(), "")?;
        for (at, label) in ["Nodes", "Pending jobs", "Users"].into_iter().enumerate() {
            let of = |figures: &Figures| {
                [figures.size.nodes, figures.size.jobs, figures.size.users][at].to_string()
            };
            let (ratio, target) = if at == 0 { ("Ratio", "Target") } else { ("", "") };
            line(
                label,
                [self.tenth.as_ref().map(of).unwrap_or_default(), of(&self.full), ratio.into()],
                target,
            )?;
        }
        for (figure, row) in &self.figures {
            let verdict = row.met.map_or("", |met| if met { ": met" } else { ": MISSED" });
            let cells =
                [row.tenth, Some(row.full), row.ratio].map(|value| value.map(rounded).unwrap_or_default());
            line(
                figure.describe().0,
                cells,
                &format!("{}{verdict}", row.target.as_deref().unwrap_or_default()),
            )?;
        }
        Ok(())
    }
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|bound| value.abs() < *bound).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut times = Times::default();
        (1..=200).rev().for_each(|ms| times.add(Duration::from_millis(ms)));
        assert_eq!([times.percentile(50), times.percentile(99)], [100.0, 198.0]);
    }

    #[test]
    fn each_kind_of_target_is_met_or_missed() {
        let figures = |values: [f64; 4]| {
            let kinds = [Figure::SubmitP99Ms, Figure::RefillMs, Figure::BytesPerJob, Figure::LivesPerS];
            let size = Size { nodes: 1, jobs: 1, users: 1 };
            Figures { values: kinds.into_iter().zip(values).collect(), ..Figures::new(size) }
        };
        let verdicts = |tenth| {
            let report = Report::new("", Some(1000.0), tenth, figures([2.0, 2.1, 1536.0, 1999.0]));
            Vec::from_iter(report.figures.values().map(|row| row.met))
        };
        assert_eq!(verdicts(Some(figures([1.0; 4]))), [true, false, true, false].map(Some));
        assert_eq!(verdicts(None), [None, None, Some(true), Some(false)]);
    }
}
