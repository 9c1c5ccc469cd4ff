//! A task's standard input, fed as fast as the task reads it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use crate::supervisor::client::Piece;

pub struct Inlet {
    pub rank: u32,
    /// Does not block.
    sink: File,
    /// Each is shared with the other tasks that have yet to read it.
    waiting: VecDeque<Rc<Piece>>,
    /// Of the first piece.
    written: usize,
    is_closing: bool,
}

impl Inlet {
    pub fn new(rank: u32, sink: File) -> Self {
        Self { rank, sink, waiting: VecDeque::new(), written: 0, is_closing: false }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push(&mut self, piece: &Rc<Piece>) {
        if !self.is_closing && !piece.data.is_empty() {
            self.waiting.push_back(piece.clone());
        }
    }

    pub fn drop_orphaned(&mut self) {
        if self.waiting.front().is_some_and(|piece| piece.is_orphaned()) {
            self.written = 0;
        }
        self.waiting.retain(|piece| !piece.is_orphaned());
    }

    /// Once what waits has been written.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    /// Writes what the task has room for. False once there is no more use for the inlet.
    pub fn feed(&mut self) -> bool {
        while let Some(piece) = self.waiting.front() {
            match self.sink.write(&piece.data[self.written..]) {
                Ok(count) if self.written + count < piece.data.len() => self.written += count,
                Ok(_) => (_, self.written) = (self.waiting.pop_front(), 0),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        !self.is_closing
    }
}

impl AsFd for Inlet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sink.as_fd()
    }
}
