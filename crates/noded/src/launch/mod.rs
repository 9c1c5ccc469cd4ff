//! Turns a decision to start a task into a supervisor's plan.

mod accounts;
mod environment;
pub mod plan;
mod process;
pub mod tasks;

use std::path::Path;

use anyhow::Context;
use sluice_model::agent::{BatchLaunch, Grant};
use sluice_model::allocation::NodeShare;
use sluice_model::index_set::IndexSet;
use sluice_rpc::link::Admitted;

pub use self::accounts::{Accounts, account_of};
use self::environment::Site;
pub use self::environment::{STEP_MARK, step_mark};
use self::plan::{
    Account, BroadcastPlan, Duty, Environment, FileNames, HookPlan, LinkPlan, Plan, ScriptPlan, StepPlan,
    TasksPlan, Work,
};
use self::process::ProcessRules;
use self::tasks::TaskLayout;
use crate::cgroup::{Confinement, MemoryLimit};
use crate::gpu::MPS_FOLDER_VARIABLE;
use crate::machine::Start;
use crate::node::Node;
use crate::spool::AttemptFolder;
use crate::stage::{Request, StagePlan};
use crate::task::Task;
use sluice_model::environment::HOST_FILE_VARIABLE;

/// A command's permit, and the node's key.
type Link<'a> = (&'a Admitted, &'a str);

/// `account` is for a step that runs something, and `link` for a command's. An error is the node's fault.
pub fn plan(
    node: &Node,
    start: &Start,
    account: Option<Account>,
    link: Option<Link<'_>>,
    folder: AttemptFolder,
    agent_name: &str,
) -> anyhow::Result<Plan> {
    let Start { task, grant, launch, .. } = start;
    let agent = &node.config.agent;
    let confined = !task.is_hook() || agent.prolog_flags.run_in_job;
    let mut environment =
        if task.has_caller() { Environment::default() } else { job_environment(node, start, confined)? };
    let share =
        link.filter(|_| task.is_linked()).map_or(&grant.share, |(admitted, _)| &admitted.share().share);
    let hook = |programs: &[_], timeout| Work::Hook(HookPlan { programs: programs.to_vec(), timeout });
    let work = match task {
        Task::Prolog => hook(&agent.prolog, agent.prolog_timeout),
        Task::Epilog => hook(&agent.epilog, agent.epilog_timeout),
        Task::Step(_) | Task::Broadcast(_) => {
            environment.set(STEP_MARK, step_mark(agent_name, grant.attempt, *task));
            environment.set_some(
                HOST_FILE_VARIABLE,
                grant.spec.resources.is_elastic.then(|| folder.host_file().display().to_string()),
            );
            let duty = match (account, launch, link) {
                (Some(account), Some(launch), _) => {
                    Duty::Script(Box::new(script(node, grant, launch, account)))
                }
                (Some(account), _, Some((admitted, own_pem))) if task.is_broadcast() => {
                    Duty::Broadcast(Box::new(BroadcastPlan {
                        link: LinkPlan::new(admitted, own_pem),
                        account,
                    }))
                }
                (Some(account), _, Some(link)) => Duty::Tasks(Box::new(tasks(node, grant, link, account)?)),
                _ => Duty::Hold,
            };
            Work::Step(Box::new(StepPlan {
                duty,
                stage: StagePlan::new(node, grant, share),
                kill_wait: agent.kill_wait,
                unkillable_timeout: agent.unkillable_timeout,
                unkillable_program: agent.unkillable_program.clone(),
                gather_usage: agent.gather_usage,
                silence: node.config.controller.node_timeout,
            }))
        }
    };
    let confinement = if confined { confinement(node, grant, share, *task)? } else { None };
    let (job, node) = (grant.attempt.job.0, grant.share.node.clone());
    Ok(Plan { job, task: task.to_string(), node, folder, environment, confinement, work })
}

fn job_environment(node: &Node, start: &Start, confined: bool) -> anyhow::Result<Environment> {
    let Start { task, grant, launch, script_end, .. } = start;
    let site = Site {
        cluster: &node.config.cluster_name,
        conf_file: &node.config.file,
        topology: &node.config.topology,
    };
    let mut environment = match launch {
        Some(launch) => environment::for_batch(&site, grant, launch),
        None if task.is_hook() => environment::for_hook(&site, grant, *task, script_end.as_ref()),
        None => Environment::default(),
    };
    let gpus = grant.share.visible_gpus();
    let mps_folder = node.mps_folder(grant).filter(|_| !task.is_hook());
    mps_folder.iter().for_each(|folder| environment.set(MPS_FOLDER_VARIABLE, folder.display()));
    // The daemon sees only the job's GPUs, and numbers them as confinement does.
    match node.gpus.variables(&gpus, mps_folder.is_some() || (confined && node.confines_devices())) {
        Some(variables) => variables.into_iter().for_each(|(name, value)| environment.set(name, value)),
        // The epilog must still clean up after a job whose GPU has gone.
        None if *task == Task::Epilog => {}
        None => anyhow::bail!("the job was given GPUs {gpus} that the node does not have"),
    }
    node.gpus
        .portion_variables(&grant.share)
        .into_iter()
        .for_each(|(name, value)| environment.set(name, value));
    Ok(environment)
}

fn script(node: &Node, grant: &Grant, launch: &BatchLaunch, account: Account) -> ScriptPlan {
    let files = environment::standard_files(grant);
    let rules = ProcessRules::new(&node.config.agent, account, grant.share.memory_mb);
    ScriptPlan {
        process: rules.apply(&launch.context, Path::new(&*grant.spec.work_dir), grant.spec.open_mode),
        arguments: plan::arguments(&launch.context.arguments),
        input: files.input,
        output: files.output,
        error: files.error,
        container: launch.context.container.as_deref().map(Request::encode),
        notice: grant.restart_notice.clone(),
        cpus: node.affinity(&grant.share.cores).map(|cpus| cpus.iter().collect()),
    }
}

fn tasks(
    node: &Node,
    grant: &Grant,
    (admitted, own_pem): Link<'_>,
    account: Account,
) -> anyhow::Result<TasksPlan> {
    let (agent, share) = (&node.config.agent, &admitted.share().share);
    Ok(TasksPlan {
        link: LinkPlan::new(admitted, own_pem),
        layout: TaskLayout::new(node, grant, admitted)?,
        rules: ProcessRules::new(
            agent,
            account,
            own_memory_mb(grant, share).unwrap_or(grant.share.memory_mb),
        ),
        names: FileNames::of(grant),
        cpus: node.affinity(own_cores(grant, share)).map(|cpus| cpus.iter().collect()),
        temporary: agent.tmp_fs_of(&node.spec),
    })
}

/// A step that was given no memory in particular has only its job's limit.
fn own_memory_mb(grant: &Grant, share: &NodeShare) -> Option<u64> {
    Some(share.memory_mb).filter(|megabytes| ![0, grant.share.memory_mb].contains(megabytes))
}

/// No cores would otherwise mean all of the node's.
fn own_cores<'a>(grant: &'a Grant, share: &'a NodeShare) -> &'a IndexSet {
    if share.cores.is_empty() { &grant.share.cores } else { &share.cores }
}

fn confinement(
    node: &Node,
    grant: &Grant,
    share: &NodeShare,
    task: Task,
) -> anyhow::Result<Option<Confinement>> {
    let Some(cgroups) = node.cgroups.clone().map_err(anyhow::Error::msg)? else { return Ok(None) };
    let denied = match node.confines_devices() {
        true => node.gpus.denied_to(share).context("cannot confine the job to its GPUs")?,
        false => Vec::new(),
    };
    let limit = |megabytes| MemoryLimit::new(&node.config.cgroup, megabytes, node.spec.hardware.memory_mb);
    Ok(Some(Confinement {
        cgroups,
        job: crate::cgroup::job_name(grant.attempt),
        step: task.to_string(),
        cpus: node.cpus_of(own_cores(grant, share)).to_string(),
        job_memory: limit(grant.share.memory_mb),
        step_memory: own_memory_mb(grant, share).map(limit),
        denied,
    }))
}
