//! Starts supervisors, adopts those of an earlier agent, passes them orders and collects their results.

mod guests;
mod mps;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use sluice_model::agent::{Grant, Order, StepOutcome};
use sluice_model::ids::AttemptId;
use sluice_model::job::Owner;
use sluice_model::signal::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;
use tracing::{debug, error, warn};

use super::door::Caller;
use super::log::{log_end, log_start};
use crate::helper::Helper;
use crate::keeper::Keeper;
use crate::launch::plan::Account;
use crate::launch::{self, Accounts};
use crate::machine::{Allegiance, History, Progress, Start};
use crate::node::Node;
use crate::spool::{Hatch, Identity, Record, Remote, Spool};
use crate::task::{Task, TaskEnd};
use crate::{cgroup, host, processes};

/// How long the processes of a supervisor that vanished get to die.
const CLEAR_LIMIT: Duration = Duration::from_secs(60);

pub type Ended = (AttemptId, Task, TaskEnd);

pub enum News {
    Ended(Ended),
    /// A command that must be told why nothing is done for it.
    Unserved(Box<Caller>, String),
}

/// A task on its way to a supervisor.
struct Pending {
    start: Start,
    /// The reading end of its control pipe, and a step's hatch.
    fds: Vec<OwnedFd>,
    caller: Option<Caller>,
}

/// What the runner's background work comes back with.
enum Done {
    /// A step can start, as its user is known.
    LookedUp(Box<Pending>, anyhow::Result<Account>),
    Unserved(Box<Caller>, String),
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
    pub mps: mps::Daemons,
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
        let (accounts, mps, remotes, background) = Default::default();
        let mut runner = Self {
            spool,
            identity,
            owes_incarnation: false,
            steps,
            hooks,
            accounts,
            mps,
            remotes,
            background,
        };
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
        match held.find(|grant| !grant.share.visible_gpus().intersection(&changed).is_empty()) {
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

    /// `caller` is the srun or sbcast whose task it is.
    pub fn start(&mut self, node: &Node, start: Start, caller: Option<Caller>) {
        let (id, task) = (start.grant.attempt, start.task);
        debug!("job {id}: starting {task}");
        let needs_account = task == Task::BATCH || task.has_caller();
        if let Some(Err(error)) = needs_account.then(|| may_become(&start.grant.owner)) {
            let end = TaskEnd::now(StepOutcome::JobFault(error.to_string()));
            return self.give_up((id, task, end), caller, &error);
        }
        match self.open_ears(id, task) {
            Err(error) => self.give_up((id, task, TaskEnd::node_fault(&error)), caller, &error),
            Ok(fds) if needs_account => {
                let (account, mps) =
                    (self.accounts.find(&start.grant.owner), self.mps.ensure(node, &start.grant));
                let pending = Box::new(Pending { start, fds, caller });
                self.background.spawn(async move { Done::LookedUp(pending, mps.await.and(account.await)) });
            }
            Ok(fds) => self.hand_over(node, Pending { start, fds, caller }, Ok(None)),
        }
    }

    /// These come first, so that orders and visitors can wait in them until there is a supervisor.
    fn open_ears(&mut self, id: AttemptId, task: Task) -> anyhow::Result<Vec<OwnedFd>> {
        let (control, hatch) = (self.spool.folder(id).control(task), self.spool.folder(id).hatch(task));
        let cannot_make = |path: &PathBuf| format!("cannot make {}", path.display());
        let (remote, reader) = Remote::create(&control).with_context(|| cannot_make(&control))?;
        let made = (!task.is_hook())
            .then(|| Hatch::create(&hatch))
            .transpose()
            .with_context(|| cannot_make(&hatch))?;
        self.watch(id, task, remote)?;
        Ok([reader].into_iter().chain(made).collect())
    }

    fn fail(&mut self, ended: Ended) {
        self.background.spawn(std::future::ready(Done::Failed(ended)));
    }

    fn turn_away(&mut self, caller: Caller, why: String) {
        self.background.spawn(std::future::ready(Done::Unserved(Box::new(caller), why)));
    }

    fn give_up(&mut self, ended: Ended, caller: Option<Caller>, error: &anyhow::Error) {
        caller.into_iter().for_each(|caller| self.turn_away(caller, format!("{error:#}")));
        self.fail(ended);
    }

    fn hand_over(&mut self, node: &Node, pending: Pending, account: anyhow::Result<Option<Account>>) {
        let Pending { start, fds, caller } = pending;
        let (id, task) = (start.grant.attempt, start.task);
        let keeper = if task.is_hook() { &mut self.hooks } else { &mut self.steps };
        let handed = account.and_then(|account| {
            let link = caller.as_ref().map(Caller::link);
            let plan =
                launch::plan(node, &start, account, link, self.spool.folder(id), &self.identity.cgroup_name)?;
            let script = start.launch.as_ref().map_or(&[][..], |launch| &launch.script);
            let fds = fds.iter().map(AsFd::as_fd).chain(caller.as_ref().map(|caller| caller.socket.as_fd()));
            keeper.hand_over(&plan.to_file(script)?, &fds.collect::<Vec<_>>())
        });
        if let Err(error) = handed {
            self.remotes.remove(&(id, task));
            self.give_up((id, task, TaskEnd::node_fault(&error)), caller, &error);
        }
    }

    pub fn tell(&self, id: AttemptId, task: Task, order: Order) {
        if let Some(Err(error)) = self.remotes.get(&(id, task)).map(|remote| remote.get_ref().send(order)) {
            warn!("job {id}: the supervisor of {task} takes no orders: {error}");
        }
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self, node: &Node) -> anyhow::Result<News> {
        loop {
            let Some(done) = self.background.join_next().await else { return std::future::pending().await };
            let (id, task, end) = match done? {
                Done::LookedUp(pending, account) => {
                    account.iter().for_each(|account| log_start(&pending.start, account));
                    self.hand_over(node, *pending, account.map(Some));
                    continue;
                }
                Done::Unserved(caller, why) => return Ok(News::Unserved(caller, why)),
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
            return Ok(News::Ended((id, task, end)));
        }
    }

    /// The task's result, if its supervisor left one. If not, one follows as [`Done::Failed`].
    fn collect(&mut self, id: AttemptId, task: Task) -> Option<TaskEnd> {
        self.remotes.remove(&(id, task))?;
        let fault = |why: String| TaskEnd::now(StepOutcome::NodeFault(why));
        match self.spool.folder(id).progress_of(task) {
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

fn may_become(owner: &Owner) -> anyhow::Result<()> {
    let own_uid = nix::unistd::geteuid();
    let may = own_uid.is_root() || own_uid.as_raw() == owner.uid.0;
    anyhow::ensure!(may, "the node agent is not root, so it cannot run a job of user {}", owner.user);
    Ok(())
}
