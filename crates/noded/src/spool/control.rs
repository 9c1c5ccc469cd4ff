//! The named pipe through which an agent gives orders to a supervisor.
//!
//! It also shows whether the task is alive, the same way to the agent that started it and to a later
//! one: the reading end is open from before the supervisor exists until its processes are gone.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bytes::Buf;
use nix::sys::stat::Mode;
use prost::Message;
use sluice_model::agent::Order;
use sluice_rpc::{FromWire, ToWire, pb};

/// Keeps an order below `PIPE_BUF`, so that it is written whole or not at all.
const MAX_NOTICE_BYTES: usize = 4000;

/// The agent's end. Polling it gives an error once the task is over.
pub struct Remote(File);

impl Remote {
    /// Also returns the reading end, for the supervisor.
    pub fn create(path: &Path) -> io::Result<(Self, OwnedFd)> {
        match nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(()) | Err(nix::Error::EEXIST) => {}
            Err(error) => return Err(error.into()),
        }
        // Open for writing too, so that the supervisor sees no end of file between two agents.
        let reader = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let remote = Self::open(path)?.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((remote, reader.into()))
    }

    /// `None` if the task is over.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        match OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
            opened => opened.map(|file| Some(Self(file))),
        }
    }

    /// Fails if 64 KiB of orders are waiting. An order for a task that is over is dropped.
    pub fn send(&self, mut order: Order) -> io::Result<()> {
        if let Order::Notify(notice) = &mut order {
            notice.text.truncate(notice.text.floor_char_boundary(MAX_NOTICE_BYTES));
        }
        let wire: pb::Order = order.to_wire();
        match (&self.0).write_all(&wire.encode_length_delimited_to_vec()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}

impl AsRawFd for Remote {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The supervisor's end.
pub struct Inbox(File);

impl Inbox {
    pub fn new(reader: OwnedFd) -> Self {
        Self(reader.into())
    }

    /// The orders that are waiting. One that a later version added is skipped.
    pub fn take(&self) -> Vec<Order> {
        let mut bytes = Vec::new();
        // The pipe has no end, so this always stops at `WouldBlock`.
        let _ = (&self.0).read_to_end(&mut bytes);
        let mut rest = bytes.as_slice();
        let mut orders = Vec::new();
        while rest.has_remaining()
            && let Ok(wire) = pb::Order::decode_length_delimited(&mut rest)
        {
            orders.extend(Order::from_wire(wire));
        }
        orders
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
