//! The scripts with which a job that has just shrunk brings its environment up to date.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use sluice_model::environment;
use sluice_model::ids::{JobId, JobRef};
use sluice_model::interactive::RunningJobs;
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, ToWire, pb};

use super::Control;

const CHANGED: [&str; 5] = [
    "SLURM_NODELIST",
    "SLURM_JOB_NODELIST",
    "SLURM_NNODES",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_CPUS_PER_NODE",
];
const OUTDATED: [&str; 4] = ["SLURM_NPROCS", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE", "SLURM_GPUS"];

/// Writes them in the working folder, if this runs inside one of `changed`.
pub fn write_scripts(control: &mut Control, changed: &[JobRef]) -> Result<()> {
    let own = std::env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok()).map(JobId);
    let Some(id) = own.filter(|id| changed.contains(&(*id).into())) else { return Ok(()) };
    let reference: pb::JobRef = JobRef::from(id).to_wire();
    let reply = control
        .cluster
        .client
        .steps(Patience::Restart, async |mut steps| steps.show_allocation(reference.clone()).await);
    let mut jobs = RunningJobs::from_wire(reply?.into_inner())?.components;
    jobs.retain(|job| job.attempt.job == id);
    let variables = environment::of_allocation(&jobs);
    for (shell, [set, between, unset]) in
        [("sh", ["export", "=", "unset"]), ("csh", ["setenv", " ", "unsetenv"])]
    {
        let assignment = |name| Some(format!("{set} {name}{between}\"{}\"\n", variables.get(name)?));
        let lines = CHANGED
            .into_iter()
            .filter_map(assignment)
            .chain(OUTDATED.map(|name| format!("{unset} {name}\n")));
        let path = format!("slurm_job_{id}_resize.{shell}");
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o700).open(&path);
        file.and_then(|mut file| file.write_all(lines.collect::<String>().as_bytes()))
            .with_context(|| format!("the job has its new size, but {path} cannot be written"))?;
    }
    control.notice(format_args!(
        "To reset Slurm environment variables, execute\n  \
         For bash or sh shells:  . ./slurm_job_{id}_resize.sh\n  \
         For csh shells:         source ./slurm_job_{id}_resize.csh"
    ))
}
