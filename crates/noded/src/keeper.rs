//! The keeper: a small process with one thread, from which supervisors are forked.
//!
//! Forking it is several times cheaper than starting a program. It outlives the agent for as long as
//! it has supervisors. The keeper of steps is a subreaper: if a supervisor is killed, the job's
//! processes fall to the keeper, which kills them before it lets the task's control pipe close.
//! Prologs and epilogs have a keeper that is not, since they may start daemons on purpose.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::sys::signal::SigSet;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::Pid;
use sluice_model::signal::{ExitStatus, Signal};

use crate::cgroup::Shelter;
use crate::descriptors::{self, Received};
use crate::helper::Helper;
use crate::processes::{self, Reaped};
use crate::supervisor;

/// How long the agent waits for a keeper whose queue is full.
const SEND_TIMEOUT: TimeVal = TimeVal::new(5, 0);
/// How long a task is held open for strays that will not die.
const SWEEP_LIMIT: Duration = Duration::from_secs(60);

/// The agent's hold on a keeper, which is started when first needed and again if it dies.
pub struct Keeper {
    role: Helper,
    process: Option<(Child, OwnedFd)>,
}

impl Keeper {
    pub fn new(role: Helper) -> Self {
        Self { role, process: None }
    }

    /// Has a supervisor carry out the plan in the file `plan`, taking orders from the first of `fds`.
    pub fn hand_over(&mut self, plan: &File, fds: &[BorrowedFd<'_>]) -> anyhow::Result<()> {
        let fds = [&[plan.as_fd()], fds].concat();
        let send = |socket: &OwnedFd| descriptors::send(socket.as_fd(), b"+", &fds);
        match send(self.start()?) {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
            {
                if let Some((mut dead, _)) = self.process.take() {
                    tracing::warn!("the keeper of supervisors ended with {}", dead.wait()?);
                }
                send(self.start()?)
            }
            sent => sent,
        }
        .context("cannot reach the keeper of supervisors")
    }

    pub fn start(&mut self) -> anyhow::Result<&OwnedFd> {
        let process = match self.process.take() {
            Some(process) => process,
            None => self.spawn().context("cannot start the keeper of supervisors")?,
        };
        Ok(&self.process.insert(process).1)
    }

    fn spawn(&self) -> io::Result<(Child, OwnedFd)> {
        let (ours, theirs) = descriptors::pair()?;
        setsockopt(&ours, sockopt::SendTimeout, &SEND_TIMEOUT)?;
        // This path holds even after an upgrade has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sluice-step").args(self.role.arguments()).current_dir("/");
        let shelter = Shelter::find()?;
        let mut keeper = command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        if let Some(Err(error)) = shelter.map(|shelter| shelter.admit(keeper.id())) {
            let _ = keeper.kill().and_then(|()| keeper.wait());
            return Err(error);
        }
        Ok((keeper, ours))
    }
}

/// The keeper's own program. Its standard input is the socket to the agent.
pub fn serve(adopts_strays: bool) -> anyhow::Result<()> {
    let mut agent = Some(detach()?);
    nix::sys::prctl::set_child_subreaper(adopts_strays)?;
    let children = processes::child_signals()?;
    let mut wards = Wards::default();
    while agent.is_some() || !wards.supervisors.is_empty() || !wards.orphaned.is_empty() {
        let sources = agent.iter().map(AsFd::as_fd).chain([children.as_fd()]);
        descriptors::wait(sources, wards.orphaned.first().map(|(_, deadline)| *deadline));
        match agent.as_ref().map(|socket| descriptors::receive(socket.as_fd())) {
            Some(Received::Message(_, fds)) => wards.fork_supervisor(fds),
            Some(Received::Closed) => agent = None,
            Some(Received::Nothing) | None => {}
        }
        if children.read_signal()?.is_some() {
            wards.reap();
        }
        wards.sweep();
    }
    Ok(())
}

/// Sheds all that came from the agent and whoever started it, and returns the socket.
fn detach() -> io::Result<OwnedFd> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"sluice-keeper")?;
    // Keepers and supervisors take no signal but KILL. Their children need only unblock them all.
    SigSet::all().thread_block()?;
    for number in 1..=64 {
        let default_action = [0_u64; 4];
        // SAFETY: zeroes are the kernel's `sigaction` for the default, and no architecture's is longer.
        // libc would refuse the two signals that it keeps for itself, which may be inherited as ignored.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, number, default_action.as_ptr(), 0_usize, 8_usize) };
    }
    // SAFETY: nothing in this process has opened a descriptor yet.
    unsafe { descriptors::close_all_but(&[]) };
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket)
}

#[derive(Default)]
struct Wards {
    /// Each with its task's control pipe.
    supervisors: HashMap<Pid, OwnedFd>,
    /// The control pipes of supervisors that died, and when to stop waiting for their processes.
    orphaned: Vec<(OwnedFd, Instant)>,
}

impl Wards {
    /// On failure the pipe closes with nothing in the journal, which tells the agent.
    fn fork_supervisor(&mut self, fds: Vec<OwnedFd>) {
        let mut fds = fds.into_iter();
        let Some((plan, control)) = fds.next().zip(fds.next()) else { return };
        let forked = processes::fork(|| {
            let others = fds.as_slice().iter().map(AsFd::as_fd);
            let kept: Vec<_> = others.chain([plan.as_fd(), control.as_fd()]).collect();
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&kept) };
            i32::from(supervisor::run(plan, control.as_fd(), fds.collect()).is_err())
        });
        if let Ok(pid) = forked {
            self.supervisors.insert(pid, control);
        }
    }

    fn reap(&mut self) {
        while let Reaped::Child(pid, status, _) = processes::reap() {
            if let Some(control) = self.supervisors.remove(&pid).filter(|_| status != ExitStatus::SUCCESS) {
                self.orphaned.push((control, Instant::now() + SWEEP_LIMIT));
            }
        }
    }

    fn sweep(&mut self) {
        if !self.orphaned.is_empty() {
            let strays = processes::descendants(|pid| self.supervisors.contains_key(&pid));
            self.orphaned.retain(|(_, deadline)| !strays.is_empty() && Instant::now() < *deadline);
            processes::signal(strays, Signal::KILL);
        }
    }
}
