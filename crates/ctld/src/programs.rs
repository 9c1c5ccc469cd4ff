//! Runs the administrator's programs: `MailProg`, those of power saving, and the controller's prologs and epilogs.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;
use sluice_config::Config;
use sluice_model::hostlist::fold_sorted;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::handle::Handle;
use crate::machine::{Hook, HookKind, Mail, PowerOrder, PowerProgram, ResumedJob};

const MAILS_AT_ONCE: usize = 4;
/// Mail beyond this is dropped, with a line in the log.
const MAX_QUEUED_MAILS: usize = 10_000;
const MAIL_TIMEOUT: Duration = Duration::from_secs(120);
const LEAST_POWER_TIMEOUT: Duration = Duration::from_secs(60);
const HOOKS_AT_ONCE: usize = 256;

pub struct Programs {
    handle: Handle,
    queued_mails: Arc<Semaphore>,
    mails: Arc<Semaphore>,
    hooks: Arc<Semaphore>,
    /// Dropped with the engine, so that no hook begins once another controller may be running it.
    hook_tasks: JoinSet<()>,
}

impl Programs {
    pub fn new(handle: Handle) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            handle,
            queued_mails: permits(MAX_QUEUED_MAILS),
            mails: permits(MAILS_AT_ONCE),
            hooks: permits(HOOKS_AT_ONCE),
            hook_tasks: JoinSet::new(),
        }
    }

    pub fn mail(&self, config: &Config, mail: Mail) {
        let Ok(place) = self.queued_mails.clone().try_acquire_owned() else {
            return tracing::error!(
                "{MAX_QUEUED_MAILS} mails are waiting for MailProg; dropped {:?}",
                mail.subject
            );
        };
        let (program, mails) = (config.controller.mail_program.clone(), self.mails.clone());
        tokio::spawn(async move {
            let (_place, _turn) = (place, mails.acquire().await);
            if let Err(error) =
                run(&program, &["-s", &mail.subject, &mail.to], &mail.environment, Some(MAIL_TIMEOUT)).await
            {
                tracing::error!("cannot mail {:?}: {error:#}", mail.subject);
            }
        });
    }

    /// Nothing waits for it, and its failure is only logged.
    pub fn run_reservation_hook(&self, config: &Config, kind: HookKind, name: String) {
        let (program, timeout) = match kind {
            HookKind::Prolog => (config.reservations.prolog.clone(), config.agent.prolog_timeout),
            HookKind::Epilog => (config.reservations.epilog.clone(), config.agent.epilog_timeout),
        };
        let Some(program) = program else { return };
        let (environment, hooks) = ([("SLURM_CONF", config.file.display().to_string())], self.hooks.clone());
        tokio::spawn(async move {
            let _turn = hooks.acquire().await;
            if let Err(error) = run(&program, &[&name], &environment, timeout).await {
                tracing::error!("reservation {name}: {error:#}");
            }
        });
    }

    /// Its failure is only logged, as the nodes tell what came of it.
    pub fn switch_power(&self, config: &Config, order: PowerOrder) {
        let program =
            config.power.as_ref().filter(|power| power.runs_programs).and_then(|power| match order.program {
                PowerProgram::Resume => Some(power.resume_program.clone()),
                PowerProgram::ResumeFail => power.resume_fail_program.clone(),
                PowerProgram::Suspend => Some(power.suspend_program.clone()),
            });
        let Some(program) = program else { return };
        let (mut environment, hooks) =
            (vec![("SLURM_CONF", config.file.display().to_string())], self.hooks.clone());
        tokio::spawn(async move {
            let (_turn, nodes) = (hooks.acquire().await, fold_sorted(&order.nodes));
            tracing::info!("running {} for {nodes}", program.display());
            let file = (order.program == PowerProgram::Resume).then(|| resume_file(&nodes, &order.jobs));
            let file = file.and_then(|file| {
                file.inspect_err(|error| tracing::error!("cannot write SLURM_RESUME_FILE: {error}")).ok()
            });
            environment
                .extend(file.as_ref().map(|file| ("SLURM_RESUME_FILE", file.path().display().to_string())));
            if let Err(error) =
                run(&program, &[&nodes], &environment, Some(order.timeout.max(LEAST_POWER_TIMEOUT))).await
            {
                tracing::error!("nodes {nodes}: {error:#}");
            }
        });
    }

    pub fn run_hook(&mut self, config: &Config, Hook { kind, attempt, environment }: Hook) {
        let (programs, timeout) = match kind {
            HookKind::Prolog => (config.controller.prolog.clone(), config.agent.prolog_timeout),
            HookKind::Epilog => (config.controller.epilog.clone(), config.agent.epilog_timeout),
        };
        let (handle, hooks) = (self.handle.clone(), self.hooks.clone());
        while self.hook_tasks.try_join_next().is_some() {}
        self.hook_tasks.spawn(async move {
            let _turn = hooks.acquire().await;
            let run_all = async {
                for program in &programs {
                    run(program, &[], &environment, timeout).await?;
                }
                anyhow::Ok(())
            };
            let succeeded =
                run_all.await.inspect_err(|error| tracing::error!("job {}: {error:#}", attempt.job)).is_ok();
            // If this is not stored, the state is reloaded and the hook runs again.
            let _ = handle.call(move |machine| machine.hook_ended(kind, attempt, succeeded)).await;
        });
    }
}

fn resume_file(nodes: &str, jobs: &[ResumedJob]) -> std::io::Result<tempfile::NamedTempFile> {
    let job = |ResumedJob { id, spec, partition, all_nodes, nodes }: &ResumedJob| {
        json!({
            "job_id": id.0,
            "partition": partition,
            "nodes_alloc": all_nodes,
            "nodes_resume": fold_sorted(nodes),
            "features": spec.resources.constraint.as_ref().map(ToString::to_string),
            "reservation": spec.reservation.as_ref().map(|reservation| &reservation.name),
        })
    };
    let file = tempfile::NamedTempFile::with_prefix("sluice-resume-")?;
    let text = json!({ "all_nodes_resume": nodes, "jobs": Vec::from_iter(jobs.iter().map(job)) }).to_string();
    std::fs::write(file.path(), text).map(|()| file)
}

async fn run(
    program: &Path,
    arguments: &[&str],
    environment: &[(&str, String)],
    timeout: Option<Duration>,
) -> Result<()> {
    let name = program.display();
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(environment.iter().map(|(name, value)| (name, value)));
    command
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let Ok(status) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), child.wait()).await else {
        child.id().map(|pid| killpg(Pid::from_raw(pid as i32), Signal::SIGKILL));
        child.wait().await?;
        bail!("{name} took too long, and was killed");
    };
    let status = status?;
    ensure!(status.success(), "{name} failed with {status}");
    Ok(())
}
