//! A channel from other threads to a poll loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// Its descriptor is readable while it may hold something.
pub struct Mailbox<T> {
    receiver: Receiver<T>,
    poster: Poster<T>,
}

pub struct Poster<T> {
    sender: Sender<T>,
    bell: Arc<EventFd>,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = channel();
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        Ok(Self { receiver, poster: Poster { sender, bell } })
    }

    pub fn poster(&self) -> Poster<T> {
        Poster { sender: self.poster.sender.clone(), bell: Arc::clone(&self.poster.bell) }
    }

    /// What has come, without waiting.
    pub fn take(&self) -> Vec<T> {
        // This fails only when the bell has not rung.
        let _ = self.poster.bell.read();
        self.receiver.try_iter().collect()
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poster.bell.as_fd()
    }
}

impl<T> Poster<T> {
    /// Whether the mailbox is still there.
    pub fn post(&self, item: T) -> bool {
        self.sender.send(item).is_ok() && self.bell.write(1).is_ok()
    }
}
