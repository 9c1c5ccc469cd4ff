//! Has sbcast's files received, by a child that is the job's user, for no longer than the job is on the node.

use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use sluice_model::signal::Signal;

use super::{after, client, user};
use crate::launch::plan::BroadcastPlan;
use crate::{descriptors, processes};

/// How long the receiver has to remove a file that is not whole.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(5);

/// `lifeline` closes when the job has gone from the node.
pub fn run(plan: &BroadcastPlan, lifeline: BorrowedFd<'_>, socket: TcpStream) -> anyhow::Result<()> {
    let (admitted, children) = (plan.link.admitted()?, processes::child_signals()?);
    let link = client::accept(socket.try_clone()?, &plan.link.own_pem, &admitted.permit().key, plan.silence)?;
    let pid = processes::fork(|| {
        processes::expose_to_oom_killer();
        let received = user::assume(&plan.account).and_then(|()| crate::broadcast::receive(link));
        i32::from(received.is_err())
    })?;
    descriptors::wait([children.as_fd(), lifeline], None);
    if !descriptors::wait([children.as_fd()], Some(std::time::Instant::now())) {
        // This fails if the command has gone already.
        let _ = socket.shutdown(Shutdown::Both);
        descriptors::wait([children.as_fd()], Some(after(CLEAN_UP_LIMIT)));
    }
    processes::signal([pid], Signal::KILL);
    Ok(nix::sys::wait::waitpid(pid, None).map(drop)?)
}
