//! What the agent tells Prometheus: its link, its jobs, and each GPU's latest reading.

use std::sync::{Arc, Mutex, PoisonError};

use sluice_config::Config;
use sluice_model::gpu::GpuReading;
use sluice_rpc::metrics::{self, Figures};

#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub is_registered: bool,
    pub jobs: usize,
    pub gpus: Vec<GpuReading>,
}

#[derive(Default)]
pub struct Board(Arc<Mutex<Standing>>);

impl Board {
    pub fn open(config: &Config, node: &str) -> Self {
        let board = Self::default();
        if let Some(settings) = &config.metrics {
            let (standing, name) = (board.0.clone(), node.to_owned());
            let measure = move || {
                std::future::ready(figures(&name, &standing.lock().unwrap_or_else(PoisonError::into_inner)))
            };
            metrics::serve(settings.endpoint(&format!("noded-{node}")), "noded", measure);
        }
        board
    }

    pub fn post(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

fn figures(node: &str, standing: &Standing) -> Figures {
    let mut figures = Figures::default();
    figures.gauges(
        "sluice_node_registered",
        "Whether the agent has its link to the controller",
        ["node"],
        [([node], u8::from(standing.is_registered).into())],
    );
    figures.gauges("sluice_node_jobs", "Jobs on the node", ["node"], [([node], standing.jobs as f64)]);
    let mut add = |name, help, value: fn(&GpuReading) -> Option<f64>| {
        let rows =
            standing.gpus.iter().filter_map(|own| Some(([node.into(), own.gpu.to_string()], value(own)?)));
        figures.gauges(name, help, ["node", "gpu"], rows);
    };
    add("sluice_gpu_busy_ratio", "How busy the GPU is", |own| Some(f64::from(own.percent?) / 100.0));
    add("sluice_gpu_memory_used_bytes", "Its memory in use", |own| {
        Some(own.memory_used_mb? as f64 * f64::from(1 << 20))
    });
    add("sluice_gpu_power_watts", "What it draws", |own| own.watts.map(f64::from));
    add("sluice_gpu_idle_seconds", "For how long it has been idle", |own| Some(own.idle_seconds as f64));
    figures
}
