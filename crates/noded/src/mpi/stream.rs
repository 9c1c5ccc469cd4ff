//! A Unix socket that never blocks, with a buffer each way.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use bytes::{Buf, BytesMut};
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{MsgFlags, send};

/// More than a socket holds by default, so that one call finds all that a process wrote before it ended.
const READ_BYTES: u64 = 1 << 20;

pub struct Stream {
    socket: UnixStream,
    pub inbound: BytesMut,
    pub outbound: BytesMut,
}

impl Stream {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, inbound: BytesMut::new(), outbound: BytesMut::new() })
    }

    /// Adds what has arrived to `inbound`. Returns whether more can come.
    pub fn fill(&mut self) -> bool {
        let mut bytes = Vec::new();
        let read = (&self.socket).take(READ_BYTES).read_to_end(&mut bytes);
        self.inbound.extend_from_slice(&bytes);
        read.map_or_else(
            |error| error.kind() == io::ErrorKind::WouldBlock,
            |count| count as u64 == READ_BYTES,
        )
    }

    /// Writes as much as the socket takes. That the other end has gone shows on reading.
    pub fn flush(&mut self) {
        while !self.outbound.is_empty() {
            match send(self.socket.as_raw_fd(), &self.outbound, MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => self.outbound.advance(count),
                Err(nix::Error::EAGAIN | nix::Error::EINTR) => return,
                Err(_) => self.outbound.clear(),
            }
        }
    }

    /// Waits for input, and for room while there is output.
    pub fn interest(&self) -> PollFd<'_> {
        let room = if self.outbound.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.as_fd(), PollFlags::POLLIN | room)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Waits until one of `polled` is ready, and says which are.
pub fn wait(mut polled: Vec<PollFd<'_>>) -> io::Result<Vec<bool>> {
    match nix::poll::poll(&mut polled, nix::poll::PollTimeout::NONE) {
        Ok(_) | Err(nix::Error::EINTR) => Ok(polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        Err(error) => Err(error.into()),
    }
}
