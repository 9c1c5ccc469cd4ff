//! What a step's tasks used, as sacct and sstat word it.

use sluice_model::hostlist;
use sluice_model::statistics::{Spread, TaskStatistics};
use sluice_model::time::long_form;

use super::joined;
use super::units::Units;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Cpu,
    DiskRead,
    DiskWrite,
    Pages,
    Memory,
    VirtualMemory,
}

/// What is told of a measure across a step's tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Summary {
    Total,
    Average,
    Most,
    MostNode,
    MostTask,
    Least,
    LeastNode,
    LeastTask,
}

/// The measures of the `TRESUsageIn` and `TRESUsageOut` fields, by their TRES names.
pub const INWARD: &[(&str, Measure)] = &[
    ("cpu", Measure::Cpu),
    ("fs/disk", Measure::DiskRead),
    ("mem", Measure::Memory),
    ("pages", Measure::Pages),
    ("vmem", Measure::VirtualMemory),
];
pub const OUTWARD: &[(&str, Measure)] = &[("fs/disk", Measure::DiskWrite)];

#[derive(Debug, Clone, Copy)]
pub struct StepUsage<'a> {
    pub statistics: TaskStatistics,
    /// The step's nodes, folded, in the order that the statistics count them.
    pub node_list: &'a str,
    pub units: Units,
}

impl StepUsage<'_> {
    /// A field of its own, such as `MaxRSSNode`. `None` is blank.
    pub fn one(&self, measure: Measure, summary: Summary) -> Option<String> {
        self.summarize(measure, summary, Units::traffic)
    }

    /// `cpu=00:00:02,fs/disk=0,mem=66212K`, of [`INWARD`] or [`OUTWARD`].
    pub fn list(&self, measures: &[(&str, Measure)], summary: Summary) -> String {
        joined(measures.iter().filter_map(|(name, measure)| {
            Some(format!("{name}={}", self.summarize(*measure, summary, Units::bytes)?))
        }))
    }

    fn summarize(
        &self,
        measure: Measure,
        summary: Summary,
        disk: fn(Units, u64) -> String,
    ) -> Option<String> {
        let spread = spread(&self.statistics, measure)?;
        let node = |position: u32| hostlist::expand(self.node_list).ok()?.into_iter().nth(position as usize);
        let amount = match summary {
            Summary::Total => spread.total,
            Summary::Average => spread.total / u64::from(self.statistics.tasks),
            Summary::Most => spread.most.value,
            Summary::Least => spread.least.value,
            Summary::MostNode => return node(spread.most.node),
            Summary::LeastNode => return node(spread.least.node),
            Summary::MostTask => return Some(spread.most.rank.to_string()),
            Summary::LeastTask => return Some(spread.least.rank.to_string()),
        };
        Some(match measure {
            Measure::Cpu => long_form(amount / 1_000_000),
            Measure::DiskRead | Measure::DiskWrite => disk(self.units, amount),
            Measure::Pages => amount.to_string(),
            Measure::Memory | Measure::VirtualMemory => self.units.bytes(amount),
        })
    }
}

/// `None` if it was not measured.
pub fn spread(statistics: &TaskStatistics, measure: Measure) -> Option<Spread> {
    let all = Some(statistics).filter(|all| all.tasks > 0)?;
    Some(match measure {
        Measure::Cpu => all.cpu_us,
        Measure::DiskRead => all.read_bytes,
        Measure::DiskWrite => all.written_bytes,
        Measure::Pages => all.major_faults,
        Measure::Memory => all.resident_bytes,
        // No process has none, so zero is a step that ended before it was sampled.
        Measure::VirtualMemory => Some(all.virtual_bytes).filter(|spread| spread.total > 0)?,
    })
}

#[cfg(test)]
mod tests {
    use sluice_model::statistics::Extreme;

    use super::*;

    #[test]
    fn extremes_name_their_task_and_node() {
        let task = |rank, node, megabytes: u64| TaskStatistics {
            tasks: 1,
            resident_bytes: Spread::of(Extreme { value: megabytes << 20, rank, node }),
            ..TaskStatistics::default()
        };
        let statistics = task(0, 0, 2).merge(task(1, 0, 1)).merge(task(2, 1, 6));
        let usage = StepUsage { statistics, node_list: "n[4,9]", units: Units::Exact };
        use Summary::*;
        let shown = [Total, Average, Most, MostNode, MostTask, Least, LeastNode, LeastTask]
            .map(|summary| usage.one(Measure::Memory, summary).unwrap());
        assert_eq!(shown, ["9M", "3M", "6M", "n9", "2", "1M", "n4", "1"]);
        assert_eq!(usage.list(INWARD, Most), "cpu=00:00:00,fs/disk=0,mem=6M,pages=0");
    }
}
