//! The time between srun's greeting and its word to launch.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt};
use sluice_model::agent::{Order, StepOutcome};
use sluice_model::link::{FromNode, TaskLaunch, ToNode};
use sluice_model::signal::Signal;

use super::is_fatal;
use crate::descriptors::Interests;
use crate::spool::Inbox;
use crate::supervisor::client::{Client, HANDSHAKE_LIMIT};
use crate::supervisor::{after, describe};

/// More than this many orders and messages before the launch are a peer's mistake.
const MAX_EARLY: usize = 4096;

/// What came ahead of the tasks.
#[derive(Default)]
pub struct Lobby {
    pub orders: Vec<Order>,
    pub messages: Vec<ToNode>,
    /// Held until the step ends.
    port: Option<OwnedFd>,
}

impl Lobby {
    /// The error is the step's outcome, and what to tell srun.
    pub fn await_launch(
        &mut self,
        srun: &mut Client,
        inbox: &Inbox,
    ) -> Result<Box<TaskLaunch>, (StepOutcome, String)> {
        let gone = |error: io::Error| (StepOutcome::Abandoned, error.to_string());
        let handshake_deadline = after(HANDSHAKE_LIMIT);
        loop {
            self.orders.extend(inbox.take());
            let mut messages = srun.receive().map_err(gone)?.into_iter();
            while let Some(message) = messages.next() {
                match message {
                    ToNode::Launch(launch) => {
                        self.check()?;
                        self.messages.extend(messages);
                        return Ok(launch);
                    }
                    ToNode::ReservePort if self.port.is_none() => self.reserve_port(srun)?,
                    other => self.messages.push(other),
                }
            }
            self.check()?;
            let deadline = (!srun.is_established()).then_some(handshake_deadline);
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late {
                return Err(gone(io::Error::other("no launch came")));
            }
            srun.flush().map_err(gone)?;
            let mut interests = Interests::default();
            interests.add(inbox.as_fd(), true, false);
            srun.watch(&mut interests);
            interests.wait(deadline.into_iter().chain(srun.deadline()).min());
        }
    }

    /// Whether what has come is reason not to start.
    pub fn check(&self) -> Result<(), (StepOutcome, String)> {
        let is_end = |message: &ToNode| matches!(message, ToNode::Terminate | ToNode::Signal(Signal::KILL));
        // Input has a window of its own.
        let others = self
            .messages
            .iter()
            .filter(|message| !matches!(message, ToNode::Input(data) if !data.is_empty()));
        if self.orders.iter().any(is_fatal) {
            Err((StepOutcome::NeverStarted, "the step was cancelled before it started".into()))
        } else if others.clone().any(is_end) {
            Err((StepOutcome::NeverStarted, "the step was ended before it started".into()))
        } else if self.orders.len() + others.count() > MAX_EARLY {
            Err((StepOutcome::Abandoned, "too many messages came before the step had started".into()))
        } else {
            Ok(())
        }
    }

    fn reserve_port(&mut self, srun: &mut Client) -> Result<(), (StepOutcome, String)> {
        let bound = bind_free_port(AddressFamily::Inet6, (Ipv6Addr::UNSPECIFIED, 0).into())
            .or_else(|_| bind_free_port(AddressFamily::Inet, (Ipv4Addr::UNSPECIFIED, 0).into()));
        let (socket, port) = bound.map_err(|error| {
            let why = format!("cannot find a free port: {}", describe(&error));
            (StepOutcome::JobFault(why.clone()), why)
        })?;
        self.port = Some(socket);
        srun.send(FromNode::Port(port.into()));
        Ok(())
    }
}

/// The kernel gives a bound port to nobody who asks for any port. As the socket does not listen, a task
/// that sets `SO_REUSEADDR`, as servers do, can still bind it.
fn bind_free_port(family: AddressFamily, any: SocketAddr) -> io::Result<(OwnedFd, u16)> {
    let socket = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    if any.is_ipv6() {
        socket::setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
    }
    socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(any))?;
    let socket = std::net::TcpListener::from(socket);
    let port = socket.local_addr()?.port();
    Ok((socket.into(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_can_listen_on_a_reserved_port() {
        let (_held, port) = bind_free_port(AddressFamily::Inet, (Ipv4Addr::UNSPECIFIED, 0).into()).unwrap();
        let server = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
    }
}
