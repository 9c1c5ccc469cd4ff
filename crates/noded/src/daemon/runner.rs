//! Starts supervisors, adopts those of an earlier agent, passes them orders and collects their results.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use sluice_model::agent::{Grant, Order, StepOutcome};
use sluice_model::ids::AttemptId;
use sluice_model::signal::{ExitStatus, Signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;
use tracing::{debug, error, info, warn};

use crate::helper::Helper;
use crate::keeper::Keeper;
use crate::launch::plan::Account;
use crate::launch::{self, Accounts};
use crate::machine::{Allegiance, History, Progress, Start};
use crate::node::Node;
use crate::spool::{Identity, Record, Remote, Spool};
use crate::task::{Task, TaskEnd};
use crate::{cgroup, host, processes};

/// How long the processes of a supervisor that vanished get to die.
const CLEAR_LIMIT: Duration = Duration::from_secs(60);

pub type Ended = (AttemptId, Task, TaskEnd);

/// What the runner's background work comes back with.
enum Done {
    /// A script can start, as its user is known. With it is the reading end of its control pipe.
    LookedUp(Start, OwnedFd, anyhow::Result<Account>),
    /// A task's control pipe has closed.
    Exited(AttemptId, Task),
    /// A task is over that has no result from a supervisor.
    Failed(Ended),
}

pub struct Runner {
    spool: Spool,
    identity: Identity,
    /// A new incarnation is due, and is not yet in the spool.
    owes_incarnation: bool,
    steps: Keeper,
    hooks: Keeper,
    accounts: Accounts,
    remotes: HashMap<(AttemptId, Task), Arc<AsyncFd<Remote>>>,
    background: JoinSet<Done>,
}

impl Runner {
    /// Also returns what the spool holds. Each task that runs there will come back from [`Self::next`].
    pub fn open(spool: Spool) -> anyhow::Result<(Self, Vec<(AttemptId, History)>)> {
        let (identity, rebooted) = Identity::renew(Identity::read(spool.root())?, &host::boot_id()?)?;
        if rebooted {
            spool.write_off()?;
        }
        identity.write(spool.root())?;
        let found = spool.scan()?;
        let (steps, hooks) = (Keeper::new(Helper::StepKeeper), Keeper::new(Helper::HookKeeper));
        let (accounts, remotes, background) = Default::default();
        let mut runner =
            Self { spool, identity, owes_incarnation: false, steps, hooks, accounts, remotes, background };
        let mut held = Vec::new();
        for mut attempt in found {
            for task in attempt.history.running() {
                match attempt.alive.remove(&task) {
                    Some(remote) => runner.watch(attempt.id, task, remote)?,
                    None => runner.clear_after(attempt.id, task),
                }
            }
            held.push((attempt.id, attempt.history));
        }
        Ok((runner, held))
    }

    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn save_allegiance(&mut self, allegiance: Allegiance) -> anyhow::Result<()> {
        self.identity.set_allegiance(allegiance);
        self.identity.write(self.spool.root())
    }

    pub fn renew_incarnation(&mut self) -> anyhow::Result<()> {
        self.owes_incarnation = true;
        self.store_incarnation()
    }

    /// Finishes a renewal that failed, if any.
    pub fn store_incarnation(&mut self) -> anyhow::Result<()> {
        if self.owes_incarnation {
            self.identity.draw_incarnation()?;
            self.identity.write(self.spool.root())?;
            self.owes_incarnation = false;
        }
        Ok(())
    }

    /// Readies for jobs under a new configuration. A failure makes the node unfit, and spares its jobs.
    pub fn prepare<'a>(&mut self, node: &mut Node, mut held: impl Iterator<Item = &'a Grant>) {
        self.accounts = Accounts::default();
        // The controller knows a job's GPUs by position, and would hand out one that has moved.
        let changed = node.gpus.changed_since(&self.identity.gpus);
        match held.find(|grant| !grant.share.gpus.intersection(&changed).is_empty()) {
            Some(grant) => {
                node.gpus.disputed = changed;
                let job = grant.attempt.job;
                node.fault(format!("GPUs changed while job {job} holds them; reconfigure after it ends"));
            }
            None => self.identity.gpus = node.gpus.files(),
        }
        let current = node.cgroups.iter().flatten().flat_map(cgroup::Cgroups::folders);
        self.identity.cgroups.retain(|folder| folder.exists());
        self.identity.cgroups.extend(current.map(PathBuf::from));
        if let Err(error) = self.identity.write(self.spool.root()).and_then(|()| self.steps.start()) {
            node.fault(format!("{error:#}"));
        }
    }

    /// Removes the agent's cgroups, unless a task runs or is about to.
    pub fn leave(&self) {
        if self.remotes.is_empty() {
            cgroup::remove_if_unused(&self.identity.cgroup_roots());
        }
    }

    fn watch(&mut self, id: AttemptId, task: Task, remote: Remote) -> anyhow::Result<()> {
        // SAFETY: a `Remote` owns one descriptor, which stays open for as long as it lives.
        let registered = unsafe { AsyncFd::register_with_interest(remote, Interest::ERROR) };
        let remote = Arc::new(registered.map_err(std::io::Error::from)?);
        self.remotes.insert((id, task), remote.clone());
        self.background.spawn(async move {
            // This fails only when the runtime is shutting down.
            let _ = remote.ready(Interest::ERROR).await;
            Done::Exited(id, task)
        });
        Ok(())
    }

    pub fn start(&mut self, node: &Node, start: Start) {
        let (id, task, owner) = (start.grant.attempt, start.task, &start.grant.owner);
        debug!("job {id}: starting {task}");
        let own_uid = nix::unistd::geteuid();
        if task == Task::BATCH && !own_uid.is_root() && own_uid.as_raw() != owner.uid.0 {
            let why = format!("the node agent is not root, so it cannot run a job of user {}", owner.user);
            return self.fail((id, task, TaskEnd::now(StepOutcome::JobFault(why))));
        }
        // The pipe comes first, so that orders can wait in it until there is a supervisor.
        let path = self.spool.folder(id).control(task);
        let created = Remote::create(&path).with_context(|| format!("cannot make {}", path.display()));
        match created.and_then(|(remote, reader)| self.watch(id, task, remote).map(|()| reader)) {
            Err(error) => self.fail((id, task, TaskEnd::node_fault(&error))),
            Ok(reader) if task == Task::BATCH => {
                let account = self.accounts.find(owner);
                self.background.spawn(async move { Done::LookedUp(start, reader, account.await) });
            }
            Ok(reader) => self.hand_over(node, &start, &reader, Ok(None)),
        }
    }

    fn fail(&mut self, ended: Ended) {
        self.background.spawn(std::future::ready(Done::Failed(ended)));
    }

    fn hand_over(
        &mut self,
        node: &Node,
        start: &Start,
        reader: &OwnedFd,
        account: anyhow::Result<Option<Account>>,
    ) {
        let (id, task) = (start.grant.attempt, start.task);
        let keeper = if task.is_hook() { &mut self.hooks } else { &mut self.steps };
        let handed = account.and_then(|account| {
            let plan = launch::plan(node, start, account, self.spool.folder(id), &self.identity.cgroup_name)?;
            let script = start.launch.as_ref().map_or(&[][..], |launch| &launch.script);
            keeper.hand_over(&plan.to_file(script)?, reader)
        });
        if let Err(error) = handed {
            self.remotes.remove(&(id, task));
            self.fail((id, task, TaskEnd::node_fault(&error)));
        }
    }

    pub fn tell(&self, id: AttemptId, task: Task, order: Order) {
        if let Some(Err(error)) = self.remotes.get(&(id, task)).map(|remote| remote.get_ref().send(order)) {
            warn!("job {id}: the supervisor of {task} takes no orders: {error}");
        }
    }

    /// The next task to end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self, node: &Node) -> anyhow::Result<Ended> {
        loop {
            let Some(done) = self.background.join_next().await else { return std::future::pending().await };
            let (id, task, end) = match done? {
                Done::LookedUp(start, reader, account) => {
                    account.iter().for_each(|account| log_start(&start.grant, account));
                    self.hand_over(node, &start, &reader, account.map(Some));
                    continue;
                }
                Done::Exited(id, task) => match self.collect(id, task) {
                    Some(end) => (id, task, end),
                    None => continue,
                },
                Done::Failed((id, task, end)) => {
                    if let Err(error) = self.spool.folder(id).append(&Record::Ended(task, end.clone())) {
                        error!("{error:#}");
                    }
                    (id, task, end)
                }
            };
            log_end(id, task, &end.outcome);
            return Ok((id, task, end));
        }
    }

    /// The task's result, if its supervisor left one. If not, one follows as [`Done::Failed`].
    fn collect(&mut self, id: AttemptId, task: Task) -> Option<TaskEnd> {
        self.remotes.remove(&(id, task))?;
        let fault = |why: String| TaskEnd::now(StepOutcome::NodeFault(why));
        match self.spool.folder(id).history().map(|mut history| history.tasks.remove(&task)) {
            Ok(Some(Progress::Ended(end))) => return Some(end),
            Ok(Some(Progress::Running)) => self.clear_after(id, task),
            Ok(None) => self.fail((id, task, fault("its supervisor could not start".into()))),
            Err(error) => self.fail((id, task, fault(format!("cannot read the spool: {error}")))),
        }
        None
    }

    /// Kills what a supervisor that vanished has left. Its keeper has, unless that was killed too.
    fn clear_after(&mut self, id: AttemptId, task: Task) {
        warn!("job {id}: the supervisor of {task} is gone and left no result");
        let roots = self.identity.cgroup_roots();
        let mark =
            format!("{}={}", launch::STEP_MARK, launch::step_mark(&self.identity.cgroup_name, id, task));
        self.background.spawn_blocking(move || {
            let deadline = Instant::now() + CLEAR_LIMIT;
            let emptied = cgroup::destroy_step(&roots, id, &task.to_string(), deadline);
            let mut marked = processes::with_variable(&mark);
            while !marked.is_empty() && Instant::now() < deadline {
                processes::signal(marked, Signal::KILL);
                std::thread::sleep(Duration::from_millis(10));
                marked = processes::with_variable(&mark);
            }
            let unkillable = !emptied || !marked.is_empty();
            Done::Failed((id, task, TaskEnd { unkillable, ..TaskEnd::now(StepOutcome::Lost) }))
        });
    }
}

fn log_start(grant: &Grant, account: &Account) {
    let (id, Account { name, uid, .. }, gpus) = (grant.attempt, account, &grant.share.gpus);
    let gpus = if gpus.is_empty() { "no GPUs".into() } else { format!("GPUs {gpus}") };
    info!("job {id}: starts for {name} (uid {uid}) with {gpus}");
    if !account.is_known {
        warn!("job {id}: this node does not know uid {uid}, so the job has none of the user's other groups");
    }
}

fn log_end(id: AttemptId, task: Task, outcome: &StepOutcome) {
    let how = match outcome {
        StepOutcome::JobFault(why) | StepOutcome::NodeFault(why) => {
            return warn!("job {id}: {task} failed: {why}");
        }
        StepOutcome::Exited(ExitStatus { code, signal: 0 }) => format!("with exit code {code}"),
        StepOutcome::Exited(ExitStatus { signal, .. }) => format!("by signal {signal}"),
        StepOutcome::OutOfMemory => "out of memory".into(),
        StepOutcome::Abandoned => "with its srun".into(),
        StepOutcome::NeverStarted => "before it started".into(),
        StepOutcome::Lost => "without a result".into(),
    };
    match task {
        Task::BATCH => info!("job {id}: ended {how}"),
        _ => debug!("job {id}: {task} ended {how}"),
    }
}
