//! The environment that srun gives all tasks of one part. The nodes add what differs between them.

use std::ffi::OsStr;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use bytes::Bytes;
use sluice_model::environment::{describes_job, launcher_defaults, of_allocation, of_options, of_step};
use sluice_model::interactive::RunningJob;
use sluice_model::launch_settings::Mpi;
use sluice_model::spec::{JobSpec, MAX_ENVIRONMENT_BYTES};
use sluice_model::step::{Permit, StepShare};

use super::inherited::is_typed;
use super::part::Part;
use crate::allocation::environment::{self, Environment};
use crate::allocation::{job, step_defaults};
use crate::input;

/// Slurm's sbatch and salloc set these, and its srun does not.
const OF_JOBS_ONLY: [&str; 4] =
    ["SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU", "SLURM_HINT"];
/// What `--preserve-env` leaves as the job has it.
const COUNTS: [&str; 4] = ["SLURM_NNODES", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"];

/// `jobs` has the job of each of the permit's parts, and `is_own_job` says that srun made them.
pub fn for_tasks(part: &Part, permit: &Permit, jobs: &[RunningJob], is_own_job: bool) -> Result<Environment> {
    let options = &part.options;
    let mut ours = environment::ours();
    if is_own_job {
        ours.retain(|name, _| !describes_job(name));
    }
    let exported = environment::export(options.value("export").unwrap_or("ALL"), ours.clone());
    let mut environment = exported.environment;
    if options
        .value("export")
        .is_some_and(|list| input::items(list).any(|item| item.eq_ignore_ascii_case("ALL")))
    {
        // Unlike sbatch, Slurm's srun lets the caller's value beat one that follows ALL.
        environment.extend(ours);
    }
    let defaults =
        launcher_defaults(|name| environment.get(name.as_bytes()).map(|value| OsStr::from_bytes(value)));
    let mut defaults: Vec<_> = defaults.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
    defaults.push(("SLURM_OOM_KILL_STEP", "0".into()));
    let origin = [
        ("SLURM_SUBMIT_DIR", input::absolute(".").unwrap_or_default()),
        ("SLURM_SUBMIT_HOST", job::short_host_name()?),
    ];
    if is_own_job {
        set(&mut environment, of_allocation(jobs));
        set(&mut environment, origin);
    } else {
        defaults.extend(origin);
    }
    defaults.retain(|(name, _)| !environment.contains_key(name.as_bytes()));
    set(&mut environment, defaults);

    let mut of_step = of_step(&permit.parts, jobs).0;
    of_step.retain(|(name, _)| match name.as_str() {
        "SLURM_JOB_NAME" => !environment.contains_key(name.as_bytes()),
        name => !(options.has("preserve-env") && COUNTS.contains(&name)),
    });
    let spec = JobSpec {
        resources: part.shape.resources.clone(),
        open_mode: part.launch.open_mode,
        ..JobSpec::default()
    };
    let defaults = step_defaults::variables(options, &spec)?;
    set(&mut environment, defaults.into_iter().filter(|(name, _)| !OF_JOBS_ONLY.contains(name)));
    set(&mut environment, of_options(&part.shape.resources));
    set(&mut environment, of_step);
    set(&mut environment, of_command(part, permit));
    Ok(environment)
}

fn of_command(part: &Part, permit: &Permit) -> Vec<(&'static str, String)> {
    let (options, launch) = (&part.options, &part.launch);
    let address =
        permit.peers().next().and_then(|(_, share)| own_address(share)).map(|address| address.to_string());
    let level = if options.has("quiet") { 2 } else { 3 + options.all("verbose").count() };
    let variables = [
        (
            "SLURM_JOB_NAME",
            options.value("job-name").filter(|_| is_typed(options, "job-name")).map(str::to_owned),
        ),
        ("SLURM_PRIO_PROCESS", Some(environment::niceness().to_string())),
        ("SLURM_UMASK", (!options.has("interactive")).then(|| format!("{:04o}", launch.context.umask))),
        ("SLURM_LAUNCH_NODE_IPADDR", address.clone()),
        ("SLURM_SRUN_COMM_HOST", address),
        ("SLURM_LABELIO", launch.label.then(|| "1".into())),
        ("SLURM_MPI_TYPE", (launch.mpi != Mpi::None).then(|| launch.mpi.to_string())),
        ("SRUN_DEBUG", Some(level.to_string())),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The address by which this host reaches the node. Connecting a datagram socket sends nothing.
fn own_address(share: &StepShare) -> Option<IpAddr> {
    let node = (share.address.as_str(), u16::try_from(share.port).ok()?).to_socket_addrs().ok()?.next()?;
    let socket = UdpSocket::bind(if node.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(node).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

pub fn set<N: Into<String>>(environment: &mut Environment, variables: impl IntoIterator<Item = (N, String)>) {
    environment
        .extend(variables.into_iter().map(|(name, value)| (name.into().into_bytes(), value.into_bytes())));
}

/// As `NAME=value`.
pub fn entries(environment: &Environment, arguments: &[Bytes]) -> Result<Vec<Bytes>> {
    let entries: Vec<Bytes> =
        environment.iter().map(|(name, value)| [&name[..], value].join(&b'=').into()).collect();
    let size: usize = entries.iter().chain(arguments).map(|entry| entry.len() + 1).sum();
    ensure!(
        size <= MAX_ENVIRONMENT_BYTES,
        "the environment and arguments hold {size} bytes; the limit is {MAX_ENVIRONMENT_BYTES}"
    );
    Ok(entries)
}
