//! `sluice hardware-check`: proves on a machine's real GPUs what tests can only show on stand-ins.

mod cuda;
mod trial;
mod watching;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

use self::cuda::Probe;
use crate::gpu::{Device, nvml};

/// The options of `sluice hardware-check`.
#[derive(Debug, Clone, clap::Args)]
pub struct HardwareCheck {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// The NVML library, if libnvidia-ml.so.1 is not on the library path
    #[arg(long, value_name = "FILE")]
    nvml_library: Option<PathBuf>,
    /// The CUDA driver's library
    #[arg(long, value_name = "FILE", default_value = "libcuda.so.1")]
    cuda_library: PathBuf,
    /// The folder whose dev/ and proc/driver/ hold the driver's files
    #[arg(long, value_name = "DIR", default_value = "/")]
    driver_root: PathBuf,
}

#[derive(Serialize)]
struct Findings {
    passed: bool,
    gpus: Vec<GpuFinding>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct GpuFinding {
    r#type: Option<String>,
    uuid: Option<String>,
    files: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    passed: bool,
    detail: String,
}

impl Check {
    fn new(name: &'static str, result: Result<String, String>) -> Self {
        Self { name, passed: result.is_ok(), detail: result.unwrap_or_else(|why| why) }
    }
}

/// Prints its findings, and returns whether every check passed.
pub fn hardware_check(options: &HardwareCheck) -> anyhow::Result<bool> {
    let (devices, discovery) = discover(options);
    let mut checks = vec![Check::new("discovery", discovery)];
    if !devices.is_empty() {
        checks.push(Check::new("health", watching::health(options, &devices)));
        checks.extend(run_jobs(options, &devices));
    }
    let gpu =
        |device: Device| GpuFinding { r#type: device.own_kind(), uuid: device.uuid, files: device.files };
    let passed = checks.iter().all(|check| check.passed);
    let findings = Findings { passed, gpus: devices.into_iter().map(gpu).collect(), checks };
    let mut out = std::io::stdout().lock();
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
        return Ok(passed);
    }
    for (number, GpuFinding { r#type, uuid, files }) in findings.gpus.into_iter().enumerate() {
        let files = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(",");
        writeln!(out, "GPU {number}: {} {} {files}", r#type.unwrap_or_default(), uuid.unwrap_or_default())?;
    }
    for Check { name, passed, detail } in findings.checks {
        writeln!(out, "{} {name}: {detail}", if passed { "ok    " } else { "FAILED" })?;
    }
    Ok(passed)
}

fn discover(options: &HardwareCheck) -> (Vec<Device>, Result<String, String>) {
    let found = match nvml::discover(options.nvml_library.as_deref(), &options.driver_root) {
        Ok(found) => found,
        Err(error) => {
            return (Vec::new(), Err(format!("this check needs an NVIDIA GPU and its driver: {error:#}")));
        }
    };
    let result = match (found.devices.len(), found.warnings.is_empty()) {
        (_, false) => Err(found.warnings.join("; ")),
        (0, true) => Err("NVML finds no GPU or MIG instance".into()),
        (count, true) => Ok(format!("NVML finds {count}")),
    };
    (found.devices, result)
}

fn run_jobs(options: &HardwareCheck, devices: &[Device]) -> Vec<Check> {
    if !nix::unistd::geteuid().is_root() {
        return vec![Check::new(
            "cluster",
            Err("confining a job needs root: run this again with sudo".into()),
        )];
    }
    let trial = match trial::run(options, devices) {
        Ok(trial) => trial,
        Err(error) => return vec![Check::new("cluster", Err(format!("{error:#}")))],
    };
    let given = trial.given.and_then(|number| devices.get(number)?.uuid.as_deref()).unwrap_or("no GPU");
    let bound = match trial.bound {
        Probe::Ran { devices: 1, uuid } if given.replace('-', "").ends_with(&uuid) => {
            Ok(format!("a job that asked for one GPU ran a CUDA kernel on {given}"))
        }
        Probe::Ran { devices, uuid } => {
            Err(format!("the job was given {given}, but saw {devices} and ran on {uuid}"))
        }
        Probe::Refused(why) | Probe::Failed(why) => Err(why),
    };
    let unbound = match trial.unbound {
        Probe::Refused(_) if bound.is_err() => {
            Err("a refusal proves nothing while CUDA fails with a GPU too".into())
        }
        Probe::Refused(why) => Ok(format!("a job that asked for none was refused: {why}")),
        Probe::Ran { uuid, .. } => Err(format!("a job that asked for no GPU ran a kernel on {uuid}")),
        Probe::Failed(why) => Err(why),
    };
    vec![
        Check::new("binding", bound),
        Check::new("confinement", unbound),
        Check::new("telemetry", watching::profile(&trial.profile)),
    ]
}

/// The program that the check's jobs run.
pub fn probe(library: Option<OsString>) -> anyhow::Result<()> {
    let probe = cuda::probe(&library.context("the CUDA library is not named")?);
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&probe)?)?)
}
