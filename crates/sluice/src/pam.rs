//! `sluice pam`: what pam_exec runs, so that only users with a job on a node log in to it, and inside that job.

use std::ffi::CString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use nix::unistd::{Group, User, getgrouplist, getppid};
use sluice_config::Source;
use sluice_model::ids::Uid;
use sluice_noded::{Lodging, NoLodging};

use crate::daemon::{load, which_node};

#[derive(clap::Args)]
pub struct Options {
    /// Its members log in without a job, and outside any, as root does
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',')]
    allow_group: Vec<String>,
    /// slurm.conf [default: /etc/slurm/slurm.conf]
    #[arg(
        long,
        short = 'f',
        value_name = "FILE",
        default_value = "/etc/slurm/slurm.conf",
        hide_default_value = true
    )]
    config: PathBuf,
    /// The agent's spool, in place of slurm.conf's SlurmdSpoolDir
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    spool: Option<PathBuf>,
}

/// Asked before the options are read, so that a mistake in them does not lock root out.
pub fn is_for_root() -> bool {
    std::env::var_os("PAM_USER").is_some_and(|user| user == "root")
}

/// pam_exec shows the user what is printed.
pub fn run(options: &Options) -> Result<ExitCode> {
    let Err(error) = check(options) else { return Ok(ExitCode::SUCCESS) };
    writeln!(io::stdout(), "Access denied: {error:#}")?;
    Ok(ExitCode::FAILURE)
}

fn check(options: &Options) -> Result<()> {
    let variable =
        |name| std::env::var(name).with_context(|| format!("{name} is not set: pam_exec runs this"));
    let adopts = match variable("PAM_TYPE")?.as_str() {
        "account" => false,
        "open_session" => true,
        "close_session" => return Ok(()),
        other => bail!("this belongs on PAM's account and session lines, not {other}"),
    };
    let name = variable("PAM_USER")?;
    let user = User::from_name(&name)?.with_context(|| format!("there is no user {name}"))?;
    // Before any file is read, so that a broken one does not lock out those who could mend it.
    if user.uid.is_root() || is_in_any(&user, &options.allow_group)? {
        return Ok(());
    }
    let host = nix::unistd::gethostname().context("cannot read the host's name")?;
    let host = host.to_string_lossy();
    match Lodging::find(&spool(options, &host)?, Uid(user.uid.as_raw()))? {
        // The parent is the process that goes on to start the user's shell.
        Ok(lodging) if adopts => lodging.admit(getppid()),
        Ok(_) => Ok(()),
        Err(NoLodging::NoJob) => bail!("{name} has no running job on {host}"),
        Err(NoLodging::Suspended(job)) => bail!("job {job} is suspended"),
        Err(NoLodging::Uncontained(job)) => bail!(
            "job {job} has no extern step to log in to: it is still starting, or slurm.conf lacks \
             PrologFlags=Contain or ProctrackType=proctrack/cgroup"
        ),
    }
}

fn is_in_any(user: &User, groups: &[String]) -> Result<bool> {
    if groups.is_empty() {
        return Ok(false);
    }
    let own = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    Ok(groups.iter().filter_map(|name| Group::from_name(name).ok()?).any(|group| own.contains(&group.gid)))
}

fn spool(options: &Options, host: &str) -> Result<PathBuf> {
    if let Some(spool) = &options.spool {
        return Ok(spool.clone());
    }
    let config = load(&Source { file: options.config.clone(), ..Source::default() })?.config;
    Ok(config.agent.daemon.for_node(&which_node(&config.nodes, None, host)).state_dir)
}
