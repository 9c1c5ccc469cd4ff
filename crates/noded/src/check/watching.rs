//! The hardware check's look at what the agent could measure of the GPUs, and at what that costs.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;
use sluice_model::profile::Metric;

use super::HardwareCheck;
use crate::gpu::{Device, Source};
use crate::telemetry::driver::{self, Driver};

const ROUNDS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(200);

fn cpu_time() -> Duration {
    let used = getrusage(UsageWho::RUSAGE_SELF)
        .map(|used| (used.user_time() + used.system_time()).num_microseconds());
    Duration::from_micros(used.unwrap_or(0).unsigned_abs())
}

pub fn health(options: &HardwareCheck, devices: &[Device]) -> Result<String, String> {
    let look = |driver: &mut dyn Driver| {
        let (before, mut took) = (cpu_time(), Duration::ZERO);
        for _ in 0..ROUNDS {
            std::thread::sleep(PAUSE);
            let began = Instant::now();
            (0..devices.len()).for_each(|position| drop(driver.sample(position, None)));
            took += began.elapsed();
        }
        let cost = [took, cpu_time() - before].map(|time| (time / ROUNDS).as_secs_f64() * 1000.0);
        let vitals: Vec<_> = (0..devices.len()).map(|position| driver.vitals(position)).collect();
        if let Some(lost) = vitals.iter().position(|own| own.is_lost) {
            return Err(format!("GPU {lost} has fallen off the bus"));
        }
        let errors = vitals.iter().filter_map(|own| own.uncorrectable_errors).max();
        let links = vitals
            .iter()
            .filter(|own| own.links_up | own.links_down != 0)
            .map(|own| own.links_up.count_ones())
            .min();
        Ok(format!(
            "{}; {}; one sample of them all takes {:.1} ms, and {:.1} ms of CPU",
            errors.map_or("no ECC count".into(), |count| format!(
                "at most {count} uncorrectable ECC errors a GPU"
            )),
            links.map_or("no NVLinks".into(), |count| format!("at least {count} NVLinks up on each")),
            cost[0],
            cost[1]
        ))
    };
    driver::with(Source::Nvml, devices, options.nvml_library.as_deref(), look)
        .map_err(|error| format!("{error:#}"))?
}

/// Judges what `sluice profile --json` printed for the job that ran kernels.
pub fn profile(printed: &str) -> Result<String, String> {
    let profile: Value = serde_json::from_str(printed).map_err(|_| "the job has no profile".to_owned())?;
    let series = &profile["nodes"][0]["gpus"][0]["series"];
    let peak = |metric: Metric| series[metric.name()]["peak"].as_f64();
    let names: Vec<_> = series.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    let names = names.join(", ");
    match (peak(Metric::Busy), peak(Metric::GpuMemory)) {
        (Some(0.0), _) => Err("the job ran kernels, and its profile shows an idle GPU".into()),
        (_, None | Some(0.0)) => {
            Err(format!("the job's profile shows no GPU memory in use; it has: {names}"))
        }
        (_, Some(_)) => Ok(format!("the job's profile shows its work, in {names}")),
    }
}
