//! Runs the administrator's programs: `MailProg`, and the controller's prologs and epilogs.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sluice_config::Config;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::handle::Handle;
use crate::machine::{Hook, HookKind, Mail};

const MAILS_AT_ONCE: usize = 4;
/// Mail beyond this is dropped, with a line in the log.
const MAX_QUEUED_MAILS: usize = 10_000;
const MAIL_TIMEOUT: Duration = Duration::from_secs(120);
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
