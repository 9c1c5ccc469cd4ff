//! `sluice top`: the cluster's GPUs and the jobs on them, live.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sluice_model::gpu::{GpuHolder, GpuView};
use sluice_model::time::short_form;
use sluice_rpc::client::Patience;
use sluice_rpc::pb;

use super::is_out;
use crate::format::sheet::{Cell, Sheet};
use crate::format::{self, chart};
use crate::session::{self, Cluster};

const NAME: &str = "sluice top";
const LEGEND: &str = "GPUs: ▁ to █ held and so busy, ? held and not measured, · free, X out of service. Least busy jobs first.";
/// The lines of a frame that are neither nodes nor jobs.
const FRAME_LINES: usize = 9;
const LONGEST_NAME: usize = 24;

#[derive(clap::Args)]
pub struct Options {
    /// Only these nodes, as dgx[01-04]
    #[arg(value_name = "NODES")]
    nodes: Vec<String>,
    /// The seconds between refreshes
    #[arg(long, short = 'n', default_value = "2", value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,
    /// Print the whole view once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print it once, as JSON
    #[arg(long)]
    json: bool,
}

struct Frame {
    waiting: u64,
    running: u64,
    totals: Sheet,
    nodes: Sheet,
    jobs: Sheet,
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(NAME, show(options).map(|()| ExitCode::SUCCESS))
}

fn show(options: &Options) -> Result<()> {
    let (mut cluster, nodes) = (Cluster::new(NAME)?, super::expand(&options.nodes)?);
    let name = cluster.ping(Patience::Restart)?.cluster;
    loop {
        let queue = cluster.call(Patience::Restart, async |mut controller| {
            controller.show_diagnostics(pb::Empty {}).await
        })?;
        let frame = Frame::new(&super::fetch(&mut cluster, nodes.clone())?, &queue);
        if options.json {
            return session::print(format!("{}\n", frame.json(&name)));
        }
        if options.once || !io::stdout().is_terminal() {
            return session::print(frame.text(&name, usize::MAX));
        }
        let (columns, lines) = chart::terminal_size();
        let text = frame.text(&name, lines.saturating_sub(FRAME_LINES));
        let cut = text.lines().map(|line| line.chars().take(columns - 1).collect::<String>() + "\x1b[K\n");
        // Drawing over the last frame does not flicker, and leaves nothing to undo at Ctrl-C.
        session::print(format!("\x1b[H{}\x1b[J", String::from_iter(cut)))?;
        std::thread::sleep(Duration::from_secs(options.interval));
    }
}

fn glyph(gpu: &GpuView) -> char {
    match gpu.reading.and_then(|reading| reading.percent) {
        Some(percent) if gpu.is_held => chart::bar(f64::from(percent) / 100.0),
        None if gpu.is_held => '?',
        _ if is_out(gpu) => 'X',
        _ => '·',
    }
}

/// The mean of those that are held and measured.
fn busy_percent(gpus: &[&GpuView]) -> Option<f64> {
    let percents: Vec<_> =
        gpus.iter().filter(|gpu| gpu.is_held).filter_map(|gpu| gpu.reading?.percent).collect();
    (!percents.is_empty()).then(|| f64::from(percents.iter().sum::<u32>()) / percents.len() as f64)
}

const LOAD: [(&str, &str); 3] =
    [("busy_percent", "Busy%"), ("memory_used_gib", "Mem GiB"), ("watts", "Watts")];

fn load(gpus: &[&GpuView]) -> [Cell; 3] {
    let readings = || gpus.iter().filter_map(|gpu| gpu.reading);
    let memory = readings().filter_map(|reading| reading.memory_used_mb).reduce(u64::saturating_add);
    let watts = readings().filter_map(|reading| reading.watts.map(f64::from)).reduce(|sum, more| sum + more);
    [
        Cell::decimal(busy_percent(gpus), 0),
        Cell::decimal(memory.map(|count| count as f64 / 1024.0), 1),
        Cell::decimal(watts, 0),
    ]
}

impl Frame {
    fn new(gpus: &[GpuView], queue: &pb::Diagnostics) -> Self {
        let count =
            |test: fn(&GpuView) -> bool| Cell::count(gpus.iter().filter(|gpu| test(gpu)).count() as u64);
        let counts = [
            count(|_| true),
            count(|gpu| gpu.is_held),
            count(|gpu| !gpu.is_held && !is_out(gpu)),
            count(is_out),
        ];
        let totals = Sheet {
            columns: [
                &[("gpus", "GPUs"), ("held", "Held"), ("free", "Free"), ("out_of_service", "Out")],
                &LOAD[..],
            ]
            .concat(),
            rows: vec![counts.into_iter().chain(load(&Vec::from_iter(gpus))).collect()],
            ..Sheet::default()
        };
        let node = |gpus: &[GpuView]| {
            let trouble = gpus.iter().find_map(|gpu| gpu.reason.as_ref()).map(|reason| reason.text.clone());
            let names = [Cell::text(&gpus[0].node), Cell::text(String::from_iter(gpus.iter().map(glyph)))];
            names
                .into_iter()
                .chain(load(&Vec::from_iter(gpus)))
                .chain([Cell::text(trouble.unwrap_or_default())])
                .collect()
        };
        let nodes = Sheet {
            columns: [&[("node", "Node"), ("gpus", "GPUs")], &LOAD[..], &[("reason", "Note")]].concat(),
            rows: gpus.chunk_by(|a, b| a.node == b.node).map(node).collect(),
            ..Sheet::default()
        };
        Self { waiting: queue.pending_jobs, running: queue.running_jobs, totals, nodes, jobs: jobs(gpus) }
    }

    /// Nodes and jobs share so many lines.
    fn text(mut self, cluster: &str, lines: usize) -> String {
        let for_nodes =
            self.nodes.rows.len().min((lines / 2).max(lines.saturating_sub(self.jobs.rows.len())));
        let hidden =
            [self.nodes.rows.len() - for_nodes, self.jobs.rows.len().saturating_sub(lines - for_nodes)];
        self.nodes.rows.truncate(for_nodes);
        self.jobs.rows.truncate(lines - for_nodes);
        let more = if hidden == [0, 0] {
            String::new()
        } else {
            format!("; {} nodes and {} jobs do not fit", hidden[0], hidden[1])
        };
        let (now, Self { waiting, running, totals, nodes, jobs }) = (format::timestamp(format::now()), &self);
        let head = format!("{cluster} at {now}: {running} running, {waiting} waiting{more}");
        format!("{head}\n{}\n{}\n{}{LEGEND}\n", totals.text(), nodes.text(), jobs.text())
    }

    fn json(&self, cluster: &str) -> serde_json::Value {
        json!({
            "cluster": cluster,
            "running_jobs": self.running,
            "waiting_jobs": self.waiting,
            "total": self.totals.json_rows()[0],
            "nodes": self.nodes.json_rows(),
            "jobs": self.jobs.json_rows(),
        })
    }
}

fn jobs(gpus: &[GpuView]) -> Sheet {
    let mut by_job = BTreeMap::<_, (&GpuHolder, Vec<&GpuView>)>::new();
    for (holder, gpu) in gpus.iter().flat_map(|gpu| gpu.holders.iter().map(move |holder| (holder, gpu))) {
        by_job.entry(holder.job).or_insert((holder, Vec::new())).1.push(gpu);
    }
    let mut jobs = Vec::from_iter(by_job.into_values());
    jobs.sort_by_cached_key(|(job, gpus)| {
        (job.is_suspended, busy_percent(gpus).map_or(u32::MAX, |percent| percent as u32 / 10))
    });
    let row = |(job, gpus): (&GpuHolder, Vec<&GpuView>)| {
        // What its GPUs do while it is suspended is another job's doing.
        let working = if job.is_suspended { &[] } else { &gpus[..] };
        let idle = working.iter().filter_map(|gpu| Some(gpu.reading?.idle_seconds)).min();
        let name = String::from_iter(job.name.chars().take(LONGEST_NAME));
        let state = if job.is_suspended { "S" } else { "R" };
        let who = [job.label.clone(), job.user.clone(), name, state.into(), short_form(job.run_seconds)]
            .map(Cell::text);
        let counts = [job.run_seconds, gpus.len() as u64].map(Cell::count);
        let idle = [
            Cell::text(idle.filter(|idle| *idle > 0).map(short_form).unwrap_or_default()),
            idle.map_or(Cell::Blank, Cell::count),
        ];
        who.into_iter().chain(counts).chain(load(working)).chain(idle).collect()
    };
    let who = [
        ("job", "Job"),
        ("user", "User"),
        ("name", "Name"),
        ("state", "St"),
        ("time", "Time"),
        ("run_seconds", ""),
        ("gpus", "GPUs"),
    ];
    let columns = [&who[..], &LOAD, &[("idle", "Idle for"), ("idle_seconds", "")]].concat();
    Sheet { columns, rows: jobs.into_iter().map(row).collect(), ..Sheet::default() }
}
