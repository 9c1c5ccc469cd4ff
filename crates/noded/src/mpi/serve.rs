//! The server's process, from its exec to its exit.

use std::ffi::OsString;
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::SigSet;
use sluice_model::launch_settings::Mpi;
use sluice_model::link::{Abort, FromNode};

use super::channel::{Channel, Order};
use super::world::World;
use super::{pmi, pmix, stream};

/// The server's end of the channel.
pub struct Uplink {
    pub channel: Channel,
    /// Those that came together with `Begin`.
    early: Vec<Order>,
    running_tasks: usize,
}

impl Uplink {
    pub fn has_tasks(&self) -> bool {
        self.running_tasks > 0
    }

    /// Waits for orders or for one of `others`, and says which of those are ready.
    pub fn wait<'a>(&'a self, mut others: Vec<PollFd<'a>>) -> std::io::Result<Vec<bool>> {
        if !self.early.is_empty() {
            return Ok(Vec::new());
        }
        others.push(self.channel.interest());
        let mut ready = stream::wait(others)?;
        ready.pop();
        Ok(ready)
    }

    pub fn orders(&mut self) -> std::io::Result<Vec<Order>> {
        self.channel.flush();
        let mut orders = std::mem::take(&mut self.early);
        orders.append(&mut self.channel.orders()?);
        let ended = orders.iter().filter(|order| matches!(order, Order::TaskEnded(_))).count();
        self.running_tasks = self.running_tasks.saturating_sub(ended);
        Ok(orders)
    }

    /// Waits until the supervisor has all that was reported.
    pub fn drain(&mut self) -> std::io::Result<()> {
        while self.channel.wants_write() {
            stream::wait(vec![PollFd::new(self.channel.as_fd(), PollFlags::POLLOUT)])?;
            self.channel.flush();
        }
        Ok(())
    }
}

/// Takes the kind of MPI, the peer, whether the tasks see themselves as root, a folder, and the descriptors of the channel and of each task.
pub fn serve(arguments: impl Iterator<Item = OsString>) -> anyhow::Result<()> {
    // Signals for the step reach this process too, and it must outlast the tasks.
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_name(c"sluice-mpi")?;
    let arguments: Vec<_> = arguments.collect();
    let [kind, peer, are_root, folder, channel, tasks @ ..] = arguments.as_slice() else {
        bail!("too few arguments")
    };
    let (kind, peer): (Mpi, u32) = (kind.to_string_lossy().parse()?, peer.to_string_lossy().parse()?);
    let tasks = tasks.iter().map(inherited).collect::<anyhow::Result<Vec<_>>>()?;
    let mut channel = Channel::new(inherited(channel)?)?;
    let mut early = Vec::new();
    while early.is_empty() {
        stream::wait(vec![channel.interest()])?;
        early = channel.orders()?;
    }
    let Order::Begin(permit) = early.remove(0) else { bail!("the first order is not the step") };
    let world = World::new(&permit, peer)?;
    ensure!(tasks.len() == world.local_ranks().count(), "each task needs a socket");
    let mut uplink = Uplink { channel, early, running_tasks: tasks.len() };
    let served = match kind {
        Mpi::Pmix => pmix::serve(&world, &folder.to_string_lossy(), are_root == "true", tasks, &mut uplink),
        Mpi::Pmi2 | Mpi::None => pmi::serve(&world, tasks, &mut uplink),
    };
    if let Err(error) = served {
        let rank = world.local_ranks().next().unwrap_or_default();
        let text = format!("MPI: the server on {} has failed: {error:#}", world.here().node);
        uplink.channel.report(&FromNode::Abort(Abort { rank, code: 1, text }));
    }
    Ok(uplink.drain()?)
}

fn inherited(number: &OsString) -> anyhow::Result<UnixStream> {
    let fd: RawFd = number.to_string_lossy().parse().ok().filter(|fd| *fd > 2).context("not a descriptor")?;
    // SAFETY: the supervisor leaves each of these open for this process, and names it once.
    let socket = unsafe { UnixStream::from_raw_fd(fd) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(socket)
}
