//! The private one-node cluster in which the hardware check runs its two jobs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use sluice_model::gres::Gres;

use super::HardwareCheck;
use super::cuda::Probe;
use crate::gpu::Device;
use crate::helper::Helper;

const CGROUP_CONF: &str = "ConstrainDevices=yes\n";
const GRES_CONF: &str = "AutoDetect=nvml\n";
/// A job that cannot start ends at its deadline, so this never waits for ever.
const COMMANDS: &str = r#"
submit() { sbatch --quiet --wait --no-requeue --time=2 --deadline=now+4minutes "$@"; }
reason=$(sinfo -hR -o %E)
[ -z "$reason" ] || { echo "the node is out of service: $reason" >&2; exit 1; }
submit --gres=gpu:1 --output=bound --error=errors job.sh "$@"
submit --output=unbound --error=errors --open-mode=append job.sh "$@"
for _ in $(seq 50); do
  sluice profile --json 1 >profile 2>/dev/null && grep -q '"is_final":true' profile && break
  sleep 0.1
done
exit 0
"#;
/// A job that was given no GPU tries them all, as no variable hides any.
const JOB: &str = "#!/bin/sh\necho \"$SLURM_JOB_GPUS\"\nexec \"$@\"\n";

pub struct Trial {
    /// The node-wide number of the GPU that the first job was given.
    pub given: Option<usize>,
    pub bound: Probe,
    pub unbound: Probe,
    /// The first job's, as JSON.
    pub profile: String,
}

pub fn run(options: &HardwareCheck, devices: &[Device]) -> anyhow::Result<Trial> {
    let sluice = std::env::current_exe()?;
    let folder = tempfile::Builder::new().prefix("sluice-check-").tempdir()?;
    let path = folder.path();
    configure(path, options, devices)?;
    let mut up = Command::new(&sluice);
    up.args(["up", "--quiet", "--config"])
        .arg(path.join("slurm.conf"))
        .arg("--state")
        .arg(path.join("state"));
    up.args(["--", "/bin/sh", "-c", COMMANDS, "sh"]).arg(sluice.with_file_name("noded"));
    up.args(Helper::CudaProbe.arguments()).arg(library_path(&options.cuda_library)?);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SBATCH_")) {
        up.env_remove(name);
    }
    let output = up.current_dir(path).stdin(Stdio::null()).output().context("cannot run sluice up")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the private cluster failed: {}", said.trim());

    let read = |name| fs::read_to_string(path.join(name)).unwrap_or_default();
    let probe = |text: &str| {
        let silent =
            || Probe::Failed(format!("the job gave no result: {} {}", said.trim(), read("errors").trim()));
        text.lines().nth(1).and_then(|line| serde_json::from_str(line).ok()).unwrap_or_else(silent)
    };
    let bound = read("bound");
    let given = bound.lines().next().and_then(|line| line.parse().ok());
    Ok(Trial { given, bound: probe(&bound), unbound: probe(&read("unbound")), profile: read("profile") })
}

/// A bare name is left for the loader to search for.
fn library_path(library: &Path) -> std::io::Result<PathBuf> {
    if library.components().count() > 1 { std::path::absolute(library) } else { Ok(library.into()) }
}

fn configure(folder: &Path, options: &HardwareCheck, devices: &[Device]) -> anyhow::Result<()> {
    let gres = Gres::gpus(None, devices.len() as u64);
    let slurm_conf = format!(
        "ClusterName=hardware-check\nSlurmctldHost=localhost\nGresTypes=gpu\nSelectType=select/cons_tres\n\
         ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup\n\
         NodeName=check CPUs=1 Gres={gres}\nPartitionName=check Nodes=check Default=YES\n"
    );
    // A JSON string is a TOML string too.
    let mut sluice_toml = format!(
        "[telemetry]\ninterval = 0.25\n[gpu]\ndriver_root = {}\n",
        serde_json::to_string(&std::path::absolute(&options.driver_root)?)?
    );
    if let Some(library) = &options.nvml_library {
        sluice_toml +=
            &format!("nvml_library = {}\n", serde_json::to_string(&std::path::absolute(library)?)?);
    }
    let files = [
        ("slurm.conf", slurm_conf.as_str()),
        ("sluice.toml", &sluice_toml),
        ("gres.conf", GRES_CONF),
        ("cgroup.conf", CGROUP_CONF),
        ("job.sh", JOB),
    ];
    Ok(files.into_iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?)
}
