//! Runs the site's programs that belong to no task: the health check, MPS's daemon and the gang's commands.

use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use sluice_model::signal::Signal;
use tokio::process::Command;

use crate::node::Node;
use crate::processes;

const QUOTED_OUTPUT_BYTES: usize = 500;

/// With the agent's `PATH`, and what a command needs to find the cluster.
pub fn command(program: impl AsRef<std::ffi::OsStr>, node: &Node) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
    command.env("SLURM_CONF", &node.config.file).env("SLURMD_NODENAME", &node.spec.name);
    command
}

/// Kills its process group once its time is up. The error quotes the end of its output.
pub async fn run(command: &mut Command, input: &str, timeout: Duration) -> Result<()> {
    // Files and not pipes, which a daemon that it starts would hold open.
    let (mut stdin, output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    command.stdin(Stdio::from(stdin)).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
    let pid = Pid::from_raw(child.id().context("it has no process id")?.cast_signed());
    processes::expose_child_to_oom_killer(pid);
    let Ok(status) = tokio::time::timeout(timeout, child.wait()).await else {
        processes::signal_group(pid, Signal::KILL);
        anyhow::bail!("it was killed after {} s", timeout.as_secs());
    };
    let (status, mut tail) = (status?, [0; QUOTED_OUTPUT_BYTES]);
    let length =
        output.read_at(&mut tail, output.metadata()?.len().saturating_sub(QUOTED_OUTPUT_BYTES as u64))?;
    ensure!(
        status.success(),
        "{status}; its output ends with {:?}",
        String::from_utf8_lossy(&tail[..length]).trim()
    );
    Ok(())
}

/// As in Slurm, its exit status changes nothing: the program itself drains what it finds unfit.
pub fn check_health(node: &Node) -> impl Future<Output = ()> + use<> {
    let check = node.config.health_check.clone().map(|check| (command(&check.program, node), check));
    async move {
        if let Some((mut command, check)) = check
            && let Err(error) = run(&mut command, "", check.timeout).await
        {
            tracing::warn!("HealthCheckProgram {}: {error:#}", check.program.display());
        }
    }
}
