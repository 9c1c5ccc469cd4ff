//! The socket through which an agent hands a running supervisor the connection of an sattach or sstat.
//!
//! A supervisor may be of an earlier release than the agent, so the message is protobuf.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;

use crate::descriptors::{self, Received};

/// What a supervisor needs to take a connection over.
#[derive(Message)]
pub struct Introduction {
    /// The node's certificate and key.
    #[prost(string, tag = "1")]
    pub own_pem: String,
    /// The permit's.
    #[prost(bytes = "bytes", tag = "2")]
    pub key: Bytes,
    /// If not, it may only measure.
    #[prost(bool, tag = "3")]
    pub may_attach: bool,
    /// This node's, in the step.
    #[prost(uint32, tag = "4")]
    pub position: u32,
}

/// The supervisor's end.
pub struct Hatch(OwnedFd);

/// A socket's address holds about 100 bytes, and the spool's path may be longer.
fn with_short_path<T>(path: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    act(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}

impl Hatch {
    /// The agent's umask keeps other users from sending to it.
    pub fn create(path: &Path) -> io::Result<OwnedFd> {
        super::or_default_if_missing(std::fs::remove_file(path))?;
        with_short_path(path, UnixDatagram::bind).map(OwnedFd::from)
    }

    pub fn new(socket: OwnedFd) -> Self {
        Self(socket)
    }

    /// Never waits.
    pub fn pass(path: &Path, introduction: &Introduction, connection: BorrowedFd<'_>) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        with_short_path(path, |path| socket.connect(path))?;
        descriptors::send(socket.as_fd(), &introduction.encode_to_vec(), &[connection])
    }

    pub fn take(&self) -> Option<(Introduction, TcpStream)> {
        let Received::Message(message, mut fds) = descriptors::receive(self.as_fd()) else { return None };
        Some((Introduction::decode(message.as_slice()).ok()?, fds.pop()?.into()))
    }
}

impl AsFd for Hatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
