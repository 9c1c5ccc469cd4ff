//! The daemon's life: start, reconfiguration and exit.

mod agent;
mod controller;
mod door;
mod front;
mod greetings;
mod link;
mod log;
mod metrics;
mod programs;
mod runner;
mod switching;

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use sluice_config::{Config, Source, bundle};
use sluice_model::agent::{Order, Termination, TerminationCause};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{error, info, warn};

use self::agent::Agent;
pub use self::door::Listen;
use self::front::{Contacts, Front};
use crate::spool::{Identity, Spool};
use crate::{cgroup, descriptors, processes, supervisor};

/// How long [`end_jobs`] waits for processes to die.
const END_LIMIT: Duration = Duration::from_secs(10);
/// How long a reconfiguration waits for its files, which may be on a server that is away.
const READ_LIMIT: Duration = Duration::from_secs(30);

/// Serves as the agent of `host` until told to stop. Its jobs keep running.
pub fn run(source: Source, config: Config, host: &str, listen: Listen) -> anyhow::Result<()> {
    // Users must be able to pass through the spool's folders.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    supervisor::raise_own_limits();
    if config.node(host).is_some() {
        supervisor::warn_of_locked_memory_limit();
    }
    processes::shield_from_oom_killer();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(&source, Arc::new(config), host, listen));
    // A directory server that does not answer must not hold up the exit.
    runtime.shutdown_background();
    result
}

enum Request {
    Reconfigure,
    /// The host is no longer a node, and its last job is gone.
    Retire,
    Stop,
}

struct Signals {
    hang_up: Signal,
    terminate: Signal,
    interrupt: Signal,
    /// Of the controller's configuration, and of this host's if it follows that.
    told_digest: watch::Receiver<Bytes>,
    own_digest: Option<[u8; 8]>,
}

impl Signals {
    fn new(told_digest: watch::Receiver<Bytes>) -> std::io::Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            terminate,
            interrupt,
            told_digest,
            own_digest: None,
        })
    }

    async fn next(&mut self) -> Request {
        let outdated = async {
            while self.told_digest.changed().await.is_ok() {
                if self.own_digest.is_some_and(|own| *self.told_digest.borrow() != own[..]) {
                    return Some(());
                }
            }
            None
        };
        tokio::select! {
            _ = self.hang_up.recv() => Request::Reconfigure,
            Some(()) = outdated => Request::Reconfigure,
            _ = self.terminate.recv() => Request::Stop,
            _ = self.interrupt.recv() => Request::Stop,
        }
    }
}

struct Daemon<'a> {
    host: &'a str,
    listen: Listen,
    front: Option<Front>,
    told_digest: watch::Sender<Bytes>,
    own_digest: Option<[u8; 8]>,
    /// A login host has none.
    agent: Option<Agent>,
}

async fn serve(source: &Source, config: Arc<Config>, host: &str, listen: Listen) -> anyhow::Result<()> {
    let told_digest = watch::Sender::default();
    let mut signals = Signals::new(told_digest.subscribe())?;
    let mut daemon = Daemon { host, listen, front: None, told_digest, own_digest: None, agent: None };
    let served = async {
        let contacts = Contacts::load(&config, host)?;
        daemon.configure(config, contacts).await?;
        sluice_rpc::local::announce_ready();
        loop {
            signals.own_digest = daemon.own_digest;
            let request = match &mut daemon.agent {
                Some(agent) => agent.run(&mut signals).await?,
                None => signals.next().await,
            };
            match request {
                Request::Stop => return Ok(()),
                Request::Retire => daemon.agent.take().into_iter().for_each(Agent::leave),
                Request::Reconfigure => {
                    if let Err(error) = daemon.reload(source).await {
                        error!("the new configuration is not in use: {error:#}");
                        daemon.agent.iter_mut().for_each(Agent::register_again);
                    }
                }
            }
        }
    };
    let result = served.await;
    daemon.agent.into_iter().for_each(Agent::leave);
    if let Some(front) = daemon.front {
        front.close().await;
    }
    result
}

impl Daemon<'_> {
    async fn reload(&mut self, source: &Source) -> anyhow::Result<()> {
        info!("reading the configuration again");
        let (source, host) = (source.clone(), self.host.to_owned());
        let followed = self.front.as_ref().filter(|_| bundle::is_fetched(&source.file));
        let followed = followed.map(|front| front.contacts.clone());
        let read = async move {
            let fetched = match followed {
                Some(contacts) => Some(contacts.fetch_configuration().await?),
                None => None,
            };
            let reading = tokio::task::spawn_blocking(move || {
                let loaded = match fetched {
                    Some(files) => files.install(&source)?,
                    None => Config::load(&source)?,
                };
                loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
                anyhow::Ok((Contacts::load(&loaded.config, &host)?, loaded.config))
            });
            reading.await?
        };
        let read = tokio::time::timeout(READ_LIMIT, read);
        let read = match &mut self.agent {
            Some(agent) => agent.meanwhile(read).await?,
            None => read.await,
        };
        let (contacts, config) = read.context("its files cannot be read")??;
        self.configure(Arc::new(config), contacts).await
    }

    async fn configure(&mut self, config: Arc<Config>, contacts: Contacts) -> anyhow::Result<()> {
        let kept =
            self.front.as_ref().map(|front| &front.contacts).filter(|old| old.catch_up_with(&contacts));
        let (is_rerouted, contacts) = (kept.is_none(), kept.cloned().unwrap_or(contacts));
        match (config.node(self.host), &mut self.agent) {
            (Some(spec), Some(agent)) => agent.reconfigure(&config, spec, &contacts, &self.listen).await?,
            (Some(spec), None) => {
                self.agent = Some(Agent::start(&config, spec, &contacts, &self.listen).await?)
            }
            (None, agent) => {
                info!("{} is not a node, so it only relays its users' commands", self.host);
                agent.iter_mut().for_each(Agent::retire);
            }
        }
        if is_rerouted {
            if let Some(outdated) = self.front.take() {
                outdated.close().await;
            }
            self.front = Some(Front::open(contacts, &config, self.host, self.told_digest.clone())?);
        }
        self.own_digest = bundle::is_fetched(&config.file).then(|| config.bundle.digest());
        Ok(())
    }
}

/// Kills the jobs of an agent that has exited, and removes its cgroups.
pub fn end_jobs(spool: &Path) -> anyhow::Result<()> {
    let Some(identity) = Identity::read(spool)? else { return Ok(()) };
    let (spool, deadline) = (Spool::open(spool)?, Instant::now() + END_LIMIT);
    let mut steps = Vec::new();
    for found in spool.scan()? {
        let kill = Termination { attempt: found.id, cause: TerminationCause::Superseded };
        for remote in found.alive.into_values() {
            remote.send(Order::Terminate(kill))?;
            steps.push(remote);
        }
    }
    let ended = steps.iter().all(|remote| descriptors::wait([remote.as_fd()], Some(deadline)));
    let emptied = cgroup::destroy(&identity.cgroup_roots(), Instant::now() + END_LIMIT);
    anyhow::ensure!(
        ended && emptied,
        "a job, prolog or epilog of {} is still running",
        spool.root().display()
    );
    Ok(())
}
