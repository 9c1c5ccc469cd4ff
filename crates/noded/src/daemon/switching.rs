//! The site's commands that move a job off its GPUs and back, when jobs take turns on them.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use sluice_model::agent::Grant;

use super::programs;
use crate::node::Node;
use crate::spool::AttemptFolder;
use crate::telemetry::processes::Lineage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    Out,
    In,
}

/// The command's run, if one is due. An order that comes twice runs it once, unless the agent was killed meanwhile.
pub fn command(
    node: &Node,
    grant: &Grant,
    folder: AttemptFolder,
    switch: Switch,
) -> Option<impl Future<Output = Result<()>> + use<>> {
    let (settings, gpus, mark) = (&node.config.gpus, grant.share.visible_gpus(), folder.switched_out());
    let (name, line) = match switch {
        Switch::Out if gpus.is_empty() || !node.config.preemption.slices_gpus(&grant.partition) => {
            return None;
        }
        Switch::Out => ("gang.suspend_command", settings.suspend_command.as_ref()?),
        Switch::In => ("gang.resume_command", settings.resume_command.as_ref()?),
    };
    (mark.exists() == (switch == Switch::In)).then_some(())?;
    let mut command = programs::command("/bin/sh", node);
    command.arg("-c").arg(line).envs(node.gpus.variables(&gpus, false).unwrap_or_default());
    command.env("SLURM_JOB_ID", grant.attempt.job.to_string()).env("SLURM_JOB_USER", &grant.owner.user);
    let (timeout, files) = (settings.switch_timeout, node.gpus.files_of(&gpus));
    Some(async move {
        let done = mark.clone();
        let listed = tokio::task::spawn_blocking(move || {
            // A process that has been moved off its GPUs no longer has them open, so the list is kept.
            let on_gpus = fs::read_to_string(&mark).ok();
            let families = Lineage::default().families(&HashSet::from_iter(folder.supervisors()));
            let pids: Vec<Pid> = families.into_values().flatten().collect();
            let was_listed = |pid: &&Pid| {
                on_gpus.iter().flat_map(|list| list.split(' ')).any(|own| own == pid.to_string())
            };
            let has_open = |pid: &&Pid| {
                let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
                open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|file| files.contains(&file))
            };
            let text =
                |pids: &mut dyn Iterator<Item = &Pid>| pids.map(Pid::to_string).collect::<Vec<_>>().join(" ");
            let users = text(
                &mut pids
                    .iter()
                    .filter(|pid| if switch == Switch::In { was_listed(pid) } else { has_open(pid) }),
            );
            if switch == Switch::Out {
                fs::write(&mark, &users)?;
            }
            std::io::Result::Ok([("SLUICE_JOB_PIDS", text(&mut pids.iter())), ("SLUICE_GPU_PIDS", users)])
        });
        let run = async { programs::run(command.envs(listed.await??), "", timeout).await };
        let outcome = run.await;
        // Only now, so that the next agent restores the job if this one is killed first.
        if switch == Switch::In {
            let _ = fs::remove_file(done);
        }
        outcome.with_context(|| format!("{name} failed"))
    })
}
