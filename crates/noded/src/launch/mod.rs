//! Turns a decision to start a task into a supervisor's plan.

mod accounts;
mod environment;
pub mod plan;
pub mod tasks;

use std::ffi::CString;

use anyhow::Context;
use sluice_model::agent::{BatchLaunch, Grant};
use sluice_model::spec::{LimitKind, OpenMode};

pub use self::accounts::Accounts;
use self::environment::Site;
pub use self::environment::{STEP_MARK, step_mark};
use self::plan::{Account, Environment, HookPlan, Plan, ScriptPlan, StepPlan, Work};
use crate::cgroup::{Confinement, MemoryLimit};
use crate::machine::Start;
use crate::node::Node;
use crate::spool::AttemptFolder;
use crate::task::Task;

/// `account` is needed for the batch step only. An error is the node's fault.
pub fn plan(
    node: &Node,
    start: &Start,
    account: Option<Account>,
    folder: AttemptFolder,
    agent_name: &str,
) -> anyhow::Result<Plan> {
    let Start { task, grant, launch, script_end } = start;
    let agent = &node.config.agent;
    let site = Site { cluster: &node.config.cluster_name, conf_file: &node.config.file };
    let confined = !task.is_hook() || agent.prolog_flags.run_in_job;
    let mut environment = match launch {
        Some(launch) => environment::for_batch(&site, grant, launch),
        None if task.is_hook() => environment::for_hook(&site, grant, *task, script_end.as_ref()),
        None => Environment::default(),
    };
    match node.gpus.variables(&grant.share.gpus, confined && node.confines_devices()) {
        Some(variables) => variables.into_iter().for_each(|(name, value)| environment.set(name, value)),
        // The epilog must still clean up after a job whose GPU has gone.
        None if *task == Task::Epilog => {}
        None => anyhow::bail!("the job was given GPUs {} that the node does not have", grant.share.gpus),
    }
    let hook = |programs: &[_], timeout| Work::Hook(HookPlan { programs: programs.to_vec(), timeout });
    let work = match task {
        Task::Prolog => hook(&agent.prolog, agent.prolog_timeout),
        Task::Epilog => hook(&agent.epilog, agent.epilog_timeout),
        Task::Step(_) => {
            environment.set(STEP_MARK, step_mark(agent_name, grant.attempt, *task));
            let script =
                launch.as_ref().zip(account).map(|(launch, account)| script(node, grant, launch, account));
            Work::Step(Box::new(StepPlan {
                script,
                kill_wait: agent.kill_wait,
                unkillable_timeout: agent.unkillable_timeout,
                unkillable_program: agent.unkillable_program.clone(),
                gather_usage: agent.gather_usage,
            }))
        }
    };
    let confinement = if confined { confinement(node, grant, *task)? } else { None };
    let (job, node) = (grant.attempt.job.0, grant.share.node.clone());
    Ok(Plan { job, task: task.to_string(), node, folder, environment, confinement, work })
}

fn script(node: &Node, grant: &Grant, launch: &BatchLaunch, account: Account) -> ScriptPlan {
    let (agent, context) = (&node.config.agent, &launch.context);
    let files = environment::standard_files(grant);
    let propagated = context.propagate.as_ref().map_or(&agent.propagated_limits, |choice| &choice.kinds);
    let limits = context.limits.iter().filter(|limit| propagated.contains(&limit.kind));
    // Linux does not enforce this one, but programs read it to size themselves.
    let memory = Some(grant.share.memory_mb.saturating_mul(1 << 20)).filter(|bytes| *bytes > 0);
    let limits = limits
        .map(|limit| (limit.kind, limit.value))
        .chain(memory.map(|bytes| (LimitKind::ResidentSet, bytes)));
    // As in a C string, a zero byte ends an argument.
    let argument = |bytes: &bytes::Bytes| CString::new(bytes.split(|byte| *byte == 0).next()?).ok();
    ScriptPlan {
        account,
        arguments: context.arguments.iter().filter_map(argument).collect(),
        work_dir: grant.spec.work_dir.clone(),
        input: files.input,
        output: files.output,
        error: files.error,
        append: grant.spec.open_mode.map_or(agent.append_output, |mode| mode == OpenMode::Append),
        umask: context.umask,
        limits: limits.map(|(kind, value)| (kind.to_string(), value)).collect(),
        limits_requested: context.propagate.is_some(),
        cpus: node.affinity(&grant.share.cores).map(|cpus| cpus.iter().collect()),
        login_environment: context.login_environment,
        task_prolog: agent.task_prolog.clone(),
        task_epilog: agent.task_epilog.clone(),
    }
}

fn confinement(node: &Node, grant: &Grant, task: Task) -> anyhow::Result<Option<Confinement>> {
    let Some(cgroups) = node.cgroups.clone().map_err(anyhow::Error::msg)? else { return Ok(None) };
    let denied = match node.confines_devices() {
        true => node.gpus.denied(&grant.share.gpus).context("cannot confine the job to its GPUs")?,
        false => Vec::new(),
    };
    Ok(Some(Confinement {
        cgroups,
        job: crate::cgroup::job_name(grant.attempt),
        step: task.to_string(),
        cpus: node.cpus_of(&grant.share.cores).to_string(),
        memory: MemoryLimit::new(&node.config.cgroup, grant.share.memory_mb, node.spec.hardware.memory_mb),
        denied,
    }))
}
