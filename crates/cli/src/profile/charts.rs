//! A job's series, brought onto one time axis.

use sluice_model::profile::{Measured, Metric, NodeProfile, Series, Tally, bytes_text, gpus_of};

/// Of more GPUs than this, the least busy are shown.
const MAX_GPU_CHARTS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Percent,
    Bytes,
    BytesASecond,
    Watts,
    Cpus,
}

/// Those of GPUs are means over the GPUs, and the others sums over the nodes.
const OF_GPUS: [(Metric, &str, Unit); 8] = [
    (Metric::Busy, "GPU busy", Unit::Percent),
    (Metric::SmActive, "SMs active", Unit::Percent),
    (Metric::TensorActive, "Tensor cores", Unit::Percent),
    (Metric::MemoryBusy, "GPU memory busy", Unit::Percent),
    (Metric::GpuMemory, "GPU memory", Unit::Bytes),
    (Metric::Power, "GPU power", Unit::Watts),
    (Metric::NvLink, "NVLink", Unit::BytesASecond),
    (Metric::Pcie, "PCIe", Unit::BytesASecond),
];
const OF_NODES: [(Metric, &str, Unit); 6] = [
    (Metric::Cpu, "CPUs busy", Unit::Cpus),
    (Metric::Memory, "Memory", Unit::Bytes),
    (Metric::DiskRead, "Disk read", Unit::BytesASecond),
    (Metric::DiskWrite, "Disk write", Unit::BytesASecond),
    (Metric::NetworkIn, "Network in", Unit::BytesASecond),
    (Metric::NetworkOut, "Network out", Unit::BytesASecond),
];

pub struct Chart {
    pub title: String,
    pub values: Vec<Option<f64>>,
    /// The value at the chart's upper edge.
    pub top: f64,
    pub mean: f64,
    unit: Unit,
}

impl Chart {
    pub fn amount(&self, value: f64) -> String {
        match self.unit {
            Unit::Percent => format!("{value:.0}%"),
            Unit::Bytes => bytes_text(value),
            Unit::BytesASecond => bytes_text(value) + "/s",
            Unit::Watts => format!("{value:.0} W"),
            Unit::Cpus => format!("{value:.1}"),
        }
    }
}

pub struct Axis<'a> {
    profiles: &'a [NodeProfile],
    pub millis: u64,
    columns: usize,
}

type Source<'a> = (&'a NodeProfile, &'a Series);

impl<'a> Axis<'a> {
    pub fn new(profiles: &'a [NodeProfile], most_columns: usize) -> Self {
        let millis =
            profiles.iter().map(|node| node.until.since(node.start).as_millis() as u64).max().unwrap_or(0);
        let points = profiles.iter().map(|node| millis / node.step_ms.max(1)).max().unwrap_or(0);
        Self { profiles, millis, columns: (points as usize).clamp(1, most_columns.max(1)) }
    }

    fn at(&self, (node, series): Source<'_>, column: usize) -> Option<f64> {
        let point = |column: usize| {
            (self.millis as f64 * column as f64 / self.columns as f64 / node.step_ms.max(1) as f64).round()
                as usize
        };
        let within = series.points.iter().take(point(column + 1).max(point(column) + 1)).skip(point(column));
        let mut tally = Tally::default();
        within.filter(|value| value.is_finite()).for_each(|value| tally.add((*value).into(), 1.0));
        tally.mean()
    }

    /// `full` is the most that there could be, if that is known.
    fn chart(
        &self,
        title: String,
        unit: Unit,
        sources: &[Source<'_>],
        is_summed: bool,
        full: Option<f64>,
    ) -> Option<Chart> {
        let combine = |values: &mut dyn Iterator<Item = f64>| {
            let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
            (count > 0.0).then(|| if is_summed { sum } else { sum / count })
        };
        let values: Vec<_> = (0..self.columns)
            .map(|column| combine(&mut sources.iter().filter_map(|own| self.at(*own, column))))
            .collect();
        let mean = combine(&mut sources.iter().filter_map(|(_, series)| series.total.mean()))?;
        let full = if unit == Unit::Percent { Some(100.0) } else { full };
        let top = values.iter().flatten().copied().chain(full).fold(1.0, f64::max);
        Some(Chart { title, values, top, mean, unit })
    }

    pub fn overview(&self) -> Vec<Chart> {
        let profiles = self.profiles;
        let of_gpus = OF_GPUS.into_iter().filter_map(|(metric, title, unit)| {
            let sources = profiles.iter().flat_map(|node| {
                node.gpus.iter().filter_map(move |gpu| Some((node, gpu.series_of(metric)?)))
            });
            let size = gpus_of(profiles)
                .filter_map(|gpu| gpu.memory_mb)
                .max()
                .filter(|_| metric == Metric::GpuMemory);
            self.chart(
                title.into(),
                unit,
                &Vec::from_iter(sources),
                false,
                size.map(|size| size as f64 * 1_048_576.0),
            )
        });
        let of_nodes = OF_NODES.into_iter().filter_map(|(metric, title, unit)| {
            let sources = profiles.iter().filter_map(|node| Some((node, node.series_of(metric)?)));
            let full = |node: &NodeProfile| match metric {
                Metric::Cpu => Some(f64::from(node.cpus)),
                Metric::Memory => Some(node.memory_mb as f64 * 1_048_576.0),
                Metric::NetworkIn | Metric::NetworkOut => node.network_bytes_per_second,
                _ => None,
            };
            self.chart(title.into(), unit, &Vec::from_iter(sources), true, profiles.iter().map(full).sum())
        });
        of_gpus.chain(of_nodes).collect()
    }

    /// Their title, and how busy each GPU was; none for a job with one.
    pub fn each_gpu(&self) -> (String, Vec<Chart>) {
        let gpus = self.profiles.iter().flat_map(|node| node.gpus.iter().map(move |gpu| (node, gpu)));
        let mut gpus: Vec<_> =
            gpus.filter_map(|(node, gpu)| Some((gpu.gpu, (node, gpu.series_of(Metric::Busy)?)))).collect();
        let mut title = "How busy each GPU was".to_owned();
        if gpus.len() > MAX_GPU_CHARTS {
            title = format!("The {MAX_GPU_CHARTS} least busy of {} GPUs", gpus.len());
            gpus.sort_by(|a, b| {
                a.1.1.total.mean().unwrap_or(0.0).total_cmp(&b.1.1.total.mean().unwrap_or(0.0))
            });
        }
        let chart = |(gpu, source): &(u32, Source<'_>)| {
            self.chart(format!("{}:{gpu}", source.0.node), Unit::Percent, &[*source], false, None)
        };
        (title, gpus.iter().filter(|_| gpus.len() > 1).take(MAX_GPU_CHARTS).filter_map(chart).collect())
    }
}
