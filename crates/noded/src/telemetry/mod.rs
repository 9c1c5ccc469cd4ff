//! Watches the node's GPUs and jobs, on a thread of its own, since a failed GPU can hang whoever asks it.
//!
//! ```text
//! agent --who holds what--> watcher --faults, readings--> agent --> controller
//!                              +--> spool/profiles --> courier --> dbd
//! ```

pub mod courier;
pub mod driver;
mod health;
mod network;
mod nvidia;
mod pretend;
pub mod processes;
mod recorder;
mod sysfs;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant, SystemTime};

use sluice_config::Config;
use sluice_model::agent::Grant;
use sluice_model::gpu::{GpuFault, Readings, Repartition};
use sluice_model::ids::StepId;
use sluice_model::index_set::IndexSet;
use sluice_model::time::Timestamp;
use tokio::sync::{Notify, oneshot, watch};

use crate::gpu::{Device, Source};
use crate::node::Node;
use crate::spool::AttemptFolder;

/// How long the end of a failed step waits for a look at the GPUs, and the agent's exit for the last profiles.
const CHECK_LIMIT: Duration = Duration::from_secs(3);
/// A driver that has not answered for this long is stuck.
const ANSWER_LIMIT: Duration = Duration::from_secs(90);

/// An attempt that holds part of the node.
#[derive(Debug, Clone)]
pub struct Occupant {
    pub grant: Arc<Grant>,
    pub folder: AttemptFolder,
    pub is_suspended: bool,
    pub is_ending: bool,
    /// srun's steps that run, with their GPUs if this agent started them.
    pub steps: Vec<(StepId, Option<IndexSet>)>,
}

/// What there is to watch.
pub struct Setup {
    pub config: Arc<Config>,
    pub source: Source,
    /// By their registered positions.
    pub devices: Vec<Device>,
    /// The positions that meant another device when a job was given them.
    pub disputed: IndexSet,
}

enum Command {
    Configure(Setup),
    /// An attempt is ending, and its profile can be closed.
    Wake,
    Check(oneshot::Sender<()>),
    ForgetFault(u64),
    Repartition(Repartition, oneshot::Sender<()>),
    Stop(mpsc::Sender<()>),
}

/// What the agent and the watcher both see.
struct Board {
    spool: PathBuf,
    occupants: Mutex<Vec<Occupant>>,
    /// Those that the controller has yet to store.
    faults: watch::Sender<Vec<GpuFault>>,
    readings: watch::Sender<Readings>,
    in_driver_since: Mutex<Option<Instant>>,
    profiles_written: Arc<Notify>,
}

pub enum News {
    Faults,
    Readings(Readings),
}

pub struct Monitor {
    board: Arc<Board>,
    commands: mpsc::Sender<Command>,
    faults: watch::Receiver<Vec<GpuFault>>,
    readings: watch::Receiver<Readings>,
    has_driver: bool,
    thread: std::thread::JoinHandle<()>,
    interval: Duration,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Replaces a file, so that a kill leaves either the old or the new.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    use std::io::Write;
    let mut draft = tempfile::Builder::new().prefix(".draft").tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

impl Setup {
    fn of(node: &Node) -> Self {
        Self {
            config: node.config.clone(),
            source: node.gpus.source(),
            devices: node.gpus.devices(),
            disputed: node.gpus.disputed.clone(),
        }
    }
}

impl Monitor {
    pub fn start(node: &Node, spool: &Path, occupants: Vec<Occupant>) -> anyhow::Result<Self> {
        let board = Arc::new(Board {
            spool: spool.into(),
            occupants: occupants.into(),
            faults: watch::Sender::default(),
            readings: watch::Sender::default(),
            in_driver_since: Mutex::default(),
            profiles_written: Arc::default(),
        });
        let (faults, readings) = (board.faults.subscribe(), board.readings.subscribe());
        let ((commands, inbox), setup) = (mpsc::channel(), Setup::of(node));
        let (has_driver, interval) = (setup.source != Source::Files, node.config.gpus.sample_interval);
        let watcher = watcher::Watcher::new(board.clone(), inbox)?;
        let thread =
            std::thread::Builder::new().name("telemetry".into()).spawn(move || watcher.run(setup))?;
        Ok(Self { board, commands, faults, readings, has_driver, thread, interval })
    }

    /// A watcher that is stuck or gone takes no commands, which [`Self::is_stuck`] tells of.
    fn command(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub fn configure(&mut self, node: &Node) {
        (self.has_driver, self.interval) =
            (node.gpus.source() != Source::Files, node.config.gpus.sample_interval);
        self.command(Command::Configure(Setup::of(node)));
    }

    pub fn set_occupants(&self, occupants: Vec<Occupant>) {
        let runs = |all: &[Occupant], grant: &Grant| {
            all.iter().any(|own| own.grant.attempt == grant.attempt && !own.is_ending)
        };
        let mut known = locked(&self.board.occupants);
        // One that ran for less than an interval has no profile, and a flood of such jobs wakes nobody.
        let mut sampled =
            known.iter().filter(|old| !old.is_ending && now().since(old.grant.start) >= self.interval);
        let is_one_over = sampled.any(|old| !runs(&occupants, &old.grant));
        *known = occupants;
        if is_one_over && !self.is_stuck() {
            self.command(Command::Wake);
        }
    }

    pub fn has_driver(&self) -> bool {
        self.has_driver
    }

    /// Ends once every fault up to now is in [`Self::faults`], or the driver has had its time.
    pub fn check(&self) -> impl Future<Output = ()> + use<> {
        let (done, checked) = oneshot::channel();
        if self.has_driver && !self.is_stuck() {
            self.command(Command::Check(done));
        }
        async move { drop(tokio::time::timeout(CHECK_LIMIT, checked).await) }
    }

    /// A failure is told as a fault.
    pub fn repartition(&self, order: Repartition) -> impl Future<Output = ()> + use<> {
        let (done, finished) = oneshot::channel();
        self.command(Command::Repartition(order, done));
        async move { drop(tokio::time::timeout(ANSWER_LIMIT, finished).await) }
    }

    pub fn faults(&mut self) -> Vec<GpuFault> {
        self.faults.borrow_and_update().clone()
    }

    /// Unlike [`Self::faults`], this leaves a change still to be heard of.
    pub fn pending_faults(&self) -> Vec<GpuFault> {
        self.faults.borrow().clone()
    }

    pub fn forget_fault(&self, id: u64) {
        self.command(Command::ForgetFault(id));
    }

    pub fn is_stuck(&self) -> bool {
        self.thread.is_finished()
            || locked(&self.board.in_driver_since).is_some_and(|since| since.elapsed() > ANSWER_LIMIT)
    }

    pub fn profiles_written(&self) -> Arc<Notify> {
        self.board.profiles_written.clone()
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> News {
        tokio::select! {
            _ = self.faults.changed() => News::Faults,
            _ = self.readings.changed() => News::Readings(self.readings.borrow_and_update().clone()),
        }
    }

    /// Leaves the profiles in the spool, for the next agent to go on with.
    pub fn stop(&self) {
        let (done, stopped) = mpsc::channel();
        self.command(Command::Stop(done));
        let _ = stopped.recv_timeout(CHECK_LIMIT);
    }
}
