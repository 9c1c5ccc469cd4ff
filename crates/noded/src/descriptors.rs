//! Waiting on file descriptors, and passing them between processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, OFlag};
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};

const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Waits until one of `fds` is readable or broken, which is true, or until `deadline`.
pub fn wait<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, deadline: Option<Instant>) -> bool {
    let mut interests = Interests::default();
    fds.into_iter().for_each(|fd| interests.add(fd, true, false));
    !interests.wait(deadline).0.is_empty()
}

/// What one turn of a loop waits for.
#[derive(Default)]
pub struct Interests<'a>(Vec<PollFd<'a>>);

/// The descriptors that a turn found ready or broken, in order.
pub struct Ready(Vec<RawFd>);

impl<'a> Interests<'a> {
    pub fn add(&mut self, fd: BorrowedFd<'a>, to_read: bool, to_write: bool) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, to_read);
        flags.set(PollFlags::POLLOUT, to_write);
        if !flags.is_empty() {
            self.0.push(PollFd::new(fd, flags));
        }
    }

    pub fn wait(mut self, deadline: Option<Instant>) -> Ready {
        poll(&mut self.0, deadline);
        let ready = self.0.iter().filter(|polled| polled.any() != Some(false));
        let mut ready: Vec<_> = ready.map(|polled| polled.as_fd().as_raw_fd()).collect();
        ready.sort_unstable();
        Ready(ready)
    }
}

impl Ready {
    pub fn has(&self, fd: impl AsFd) -> bool {
        self.0.binary_search(&fd.as_fd().as_raw_fd()).is_ok()
    }
}

fn poll(polled: &mut [PollFd<'_>], deadline: Option<Instant>) {
    loop {
        let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
            // poll rounds down to milliseconds, and must not return before the deadline.
            let left = deadline.saturating_duration_since(Instant::now()) + Duration::from_micros(999);
            PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX)
        });
        if nix::poll::poll(polled, timeout) != Err(nix::Error::EINTR) {
            return;
        }
    }
}

pub fn close_on_exec(fd: impl AsFd) -> io::Result<()> {
    Ok(nix::fcntl::fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop)?)
}

pub fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    Ok(nix::fcntl::fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}

/// Two ends of a socket that keeps messages apart.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

/// Sends up to four descriptors with a message, which must not be empty.
pub fn send(socket: BorrowedFd<'_>, message: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let raw: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    let message = [IoSlice::new(&message[..message.len().min(MAX_MESSAGE_BYTES)])];
    socket::sendmsg::<()>(socket.as_raw_fd(), &message, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

pub enum Received {
    Message(Vec<u8>, Vec<OwnedFd>),
    Nothing,
    Closed,
}

/// Takes one message, without waiting.
pub fn receive(socket: BorrowedFd<'_>) -> Received {
    let mut bytes = [0; MAX_MESSAGE_BYTES];
    let mut space = nix::cmsg_space!([RawFd; 4]);
    let mut buffers = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = match socket::recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags) {
        Ok(message) if message.bytes > 0 => message,
        Err(nix::Error::EAGAIN | nix::Error::EINTR) => return Received::Nothing,
        _ => return Received::Closed,
    };
    let mut fds = Vec::new();
    for part in message.cmsgs().into_iter().flatten() {
        if let ControlMessageOwned::ScmRights(raw) = part {
            // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
            fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    let length = message.bytes;
    Received::Message(bytes[..length].to_vec(), fds)
}

/// Closes every descriptor but the standard three and `kept`.
///
/// # Safety
/// Whatever owns one of those closed must never be used or dropped afterwards.
pub unsafe fn close_all_but(kept: &[BorrowedFd<'_>]) {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.iter().copied().chain([u32::MAX]) {
        // SAFETY: the caller vouches for the descriptors.
        if first < end && unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } != 0 {
            // Before Linux 5.9 there is no close_range.
            let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<u32> =
                entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            for fd in open.into_iter().filter(|fd| *fd > 2 && !kept.contains(fd)) {
                // SAFETY: as above.
                unsafe { libc::close(fd as RawFd) };
            }
            return;
        }
        first = first.max(end.saturating_add(1));
    }
}
