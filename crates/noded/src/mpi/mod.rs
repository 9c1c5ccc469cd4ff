//! The server through which the ranks of an MPI program find each other: one for a step on a node.
//!
//! ```text
//! task <-> server <-> supervisor <-> srun <-> the other peers
//! ```
//!
//! It is a process of its own, the user's and inside the step, since libpmix has threads and loads plugins
//! that the user can choose. This file is the supervisor's side, and trusts nothing that the server says.

mod channel;
mod pmi;
mod pmix;
mod serve;
mod stream;
mod world;

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use bytes::Bytes;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{self, Pid};
use sluice_model::launch_settings::Mpi;
use sluice_model::link::{Abort, FromNode, TaskEnded, ToNode};
use sluice_model::step::Permit;

use self::channel::{Channel, Order, Variables};
pub use self::serve::serve;
use self::world::World;
use crate::helper::Helper;
use crate::launch::plan::Account;
use crate::{descriptors, processes};

pub struct Setup<'a> {
    pub kind: Mpi,
    pub permit: &'a Permit,
    pub peer: u32,
    /// The step's, whose `PMIX_MCA_*` entries also tune the server.
    pub environment: &'a [Bytes],
    /// In their container, and so that is who they say they are.
    pub tasks_are_root: bool,
}

/// It never blocks. Poll it for reading, and for writing while [`Self::wants_write`], until [`Self::is_over`].
pub struct Server {
    pid: Pid,
    channel: Channel,
    ports: Vec<Option<TaskPort>>,
    first_rank: u32,
    running_tasks: usize,
    is_over: bool,
    folder: Option<Folder>,
}

/// Dropping it removes it only if it is empty: root must not walk a tree that the user controls.
pub struct Folder(PathBuf);

impl Folder {
    /// For PMIx's files. `temporary` is `TmpFS`.
    pub fn make(temporary: &Path, account: &Account) -> anyhow::Result<Self> {
        let make = || -> std::io::Result<Self> {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder = Self(
                tempfile::Builder::new().prefix("pmix.").permissions(private).tempdir_in(temporary)?.keep(),
            );
            if unistd::geteuid().is_root() {
                std::os::unix::fs::lchown(&folder.0, Some(account.uid), Some(account.gid))?;
            }
            Ok(folder)
        };
        make().with_context(|| format!("cannot make a folder for PMIx in TmpFS, {}", temporary.display()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // As a rule the user has removed it already.
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl Server {
    /// `enter` runs in the new process, and makes it one of the step's.
    pub fn start(
        setup: &Setup,
        folder: Option<Folder>,
        enter: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<Self>> {
        if setup.kind == Mpi::None {
            return Ok(None);
        }
        let world = World::new(setup.permit, setup.peer)?;
        let (ours, theirs) = UnixStream::pair()?;
        let (mut ports, mut sockets) = (Vec::new(), vec![theirs]);
        for _ in world.local_ranks() {
            let (socket, served) = UnixStream::pair().context("cannot make a task's PMI socket")?;
            ports.push(Some(TaskPort { socket, kind: setup.kind }));
            sockets.push(served);
        }
        let mut command = command(setup, folder.as_ref().map(|folder| folder.0.as_path()), &sockets);
        let child = || {
            let Err(error) = become_server(&mut command, &sockets, enter);
            channel::refuse_tasks(&sockets[1..], &error);
            1
        };
        let pid = processes::fork(child).context("cannot start the MPI server")?;
        let mut channel = Channel::new(ours)?;
        channel.order(&Order::Begin(setup.permit.clone()));
        let (first_rank, running_tasks) = (world.local_ranks().next().unwrap_or_default(), ports.len());
        Ok(Some(Self { pid, channel, ports, first_rank, running_tasks, is_over: false, folder }))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// For the supervisor to clear when the step has no process, since the server may be killed.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| folder.0.as_path())
    }

    /// `local` counts this peer's tasks in order of rank.
    pub fn take_port(&mut self, local: usize) -> anyhow::Result<TaskPort> {
        self.ports.get_mut(local).and_then(Option::take).context("the MPI server has no such task")
    }

    /// Takes `Gathered` and `Letter`.
    pub fn deliver(&mut self, message: ToNode) {
        match message {
            ToNode::Gathered(gathered) => self.channel.order(&Order::Gathered(gathered)),
            ToNode::Letter(letter) => self.channel.order(&Order::Letter(letter)),
            _ => {}
        }
    }

    /// After the last task, the server says what it still has to and exits.
    pub fn task_ended(&mut self, ended: TaskEnded) {
        self.running_tasks = self.running_tasks.saturating_sub(1);
        self.channel.order(&Order::TaskEnded(ended));
    }

    pub fn wants_write(&self) -> bool {
        !self.is_over && self.channel.wants_write()
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Writes what waits, and returns what the server has said for srun.
    pub fn exchange(&mut self) -> Vec<FromNode> {
        if self.is_over {
            return Vec::new();
        }
        self.channel.flush();
        let error = match self.channel.reports() {
            Ok(reports) => return reports.into_iter().filter(is_for_srun).collect(),
            Err(error) => error,
        };
        self.is_over = true;
        // Without a word: the server has given its reason, or was killed together with the step.
        if self.running_tasks == 0 || error.kind() == std::io::ErrorKind::UnexpectedEof {
            return Vec::new();
        }
        let text = format!("MPI: the server has failed: {error}");
        vec![FromNode::Abort(Abort { rank: self.first_rank, code: 1, text })]
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

fn is_for_srun(report: &FromNode) -> bool {
    matches!(report, FromNode::Gather(_) | FromNode::Letter(_) | FromNode::Abort(_) | FromNode::Notice(_))
}

/// A rank's own call of `MPI_Abort`.
fn aborted(rank: u32, code: i32, why: &str) -> FromNode {
    let why = Some(why.trim()).filter(|why| !matches!(*why, "" | "N/A"));
    let text =
        format!("MPI: rank {rank} aborted the step{}", why.map_or(String::new(), |why| format!(": {why}")));
    FromNode::Abort(Abort { rank, code: code.cast_unsigned(), text })
}

/// The arguments are those of [`serve`].
fn command(setup: &Setup, folder: Option<&Path>, sockets: &[UnixStream]) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("sluice-mpi").args(Helper::Mpi.arguments());
    command
        .args([setup.kind.to_string(), setup.peer.to_string(), setup.tasks_are_root.to_string()])
        .arg(folder.unwrap_or(Path::new("")));
    command.args(sockets.iter().map(|socket| socket.as_raw_fd().to_string()));
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.envs(folder.into_iter().flat_map(|folder| [("HOME", folder), ("TMPDIR", folder)]));
    // The agent's own, by which a site chooses its libpmix.
    command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    command.envs(setup.environment.iter().filter_map(|entry| tuning(entry)));
    command
}

fn tuning(entry: &[u8]) -> Option<(OsString, OsString)> {
    let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
    let pair = || (OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned());
    name.starts_with(b"PMIX_MCA_").then(pair)
}

/// The exec leaves the supervisor's memory behind, and the node's key in it.
fn become_server(
    command: &mut Command,
    sockets: &[UnixStream],
    enter: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<std::convert::Infallible> {
    enter()?;
    // SAFETY: the child never returns to the owners of the others.
    unsafe { descriptors::close_all_but(&sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>()) };
    for socket in sockets {
        fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    Err(command.exec()).context("users cannot run the agent's program")
}

/// A task's way to the server.
pub struct TaskPort {
    socket: UnixStream,
    kind: Mpi,
}

impl TaskPort {
    /// For the task's own process, which must keep this until its exec. Waits until the server is ready.
    pub fn open(&self) -> anyhow::Result<Variables> {
        let mut variables = channel::await_welcome(&self.socket).context("cannot set up MPI")?;
        if self.kind == Mpi::Pmi2 {
            fcntl(&self.socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
            variables.push(("PMI_FD".into(), self.socket.as_raw_fd().to_string()));
        }
        Ok(variables)
    }
}

impl AsFd for TaskPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
