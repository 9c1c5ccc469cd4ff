//! A supervisor's link to one command, with the windows that keep either end's memory flat.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use sluice_model::link::{FromNode, Output, ToNode, WINDOW_BYTES};
use sluice_rpc::link::NodeLink;

use super::after;
use crate::descriptors::Interests;

/// How long a command has to prove that it holds the permit's key.
pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(60);
/// A command that gets this far ahead is ignoring the window.
const MAX_HELD_INPUT: usize = 2 * WINDOW_BYTES;
/// What a message costs to keep, beside its data.
const MESSAGE_OVERHEAD: usize = 128;
/// How often, in the time that a host may be silent, the kernel is asked about it.
const LOOKS_PER_SILENCE: u32 = 4;

pub struct Client {
    link: NodeLink,
    /// How long the other host may go without answering, and when next to look.
    silence: Option<(Duration, Instant)>,
    /// Bytes of output that the command has yet to answer.
    untaken: usize,
    window: usize,
    /// The socket did not take all of the last flush.
    is_congested: bool,
    /// Output that waits for room in the window.
    backlog: VecDeque<Output>,
    backlog_cost: usize,
    /// Follows the backlog.
    last: Option<FromNode>,
    is_finished: bool,
    /// Bytes of input that have come and are unanswered, and those of them that were passed on.
    held_input: usize,
    passed_input: Rc<Cell<usize>>,
}

/// Some of a command's input. It counts as passed on once it is dropped.
pub struct Piece {
    pub data: Bytes,
    passed: Option<Weak<Cell<usize>>>,
}

impl Piece {
    /// One that no command sent.
    pub fn unowed(data: Bytes) -> Self {
        Self { data, passed: None }
    }

    /// Whether its command has gone, and with it the window that it counted against.
    pub fn is_orphaned(&self) -> bool {
        self.passed.as_ref().is_some_and(|passed| passed.strong_count() == 0)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Some(passed) = self.passed.as_ref().and_then(Weak::upgrade) {
            passed.set(passed.get() + self.data.len());
        }
    }
}

/// What it takes to keep some output.
pub fn cost_of(output: &Output) -> usize {
    output.data.len() + MESSAGE_OVERHEAD
}

/// `silence` is how long the other host may go without answering.
pub fn accept(
    socket: TcpStream,
    own_pem: &str,
    key: &[u8],
    silence: Option<Duration>,
) -> io::Result<NodeLink> {
    let link = NodeLink::accept(socket, own_pem, key)?;
    silence.map_or(Ok(()), |silence| link.keep_alive(silence)).map(|()| link)
}

impl Client {
    pub fn new(link: NodeLink, silence: Option<Duration>) -> Self {
        Self {
            link,
            silence: silence.map(|silence| (silence, after(silence))),
            untaken: 0,
            window: WINDOW_BYTES,
            is_congested: false,
            backlog: VecDeque::new(),
            backlog_cost: 0,
            last: None,
            is_finished: false,
            held_input: 0,
            passed_input: Rc::default(),
        }
    }

    pub fn is_established(&self) -> bool {
        self.link.is_established()
    }

    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    /// Whether output would be sent at once.
    pub fn has_room(&self) -> bool {
        self.untaken < self.window && !self.is_congested
    }

    pub fn backlog_cost(&self) -> usize {
        self.backlog_cost
    }

    pub fn watch<'a>(&'a self, interests: &mut Interests<'a>) {
        interests.add(self.as_fd(), true, self.link.wants_write());
    }

    /// Anything but output overtakes the backlog.
    pub fn send(&mut self, message: FromNode) {
        match message {
            _ if self.is_finished => {}
            FromNode::Output(output) => {
                self.backlog_cost += cost_of(&output);
                self.backlog.push_back(output);
                self.advance();
            }
            other => self.link.send(&other),
        }
    }

    /// Sends `last` after all output. The link then stays open until the command closes it, since closing
    /// it here with an answer unread would make the kernel drop what it has yet to send.
    pub fn finish(&mut self, last: FromNode) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.last = Some(last);
        }
    }

    pub fn drop_backlog(&mut self) {
        (self.backlog, self.backlog_cost) = Default::default();
    }

    /// For the end of a step, when no more can come and there is no time to wait for the reader.
    pub fn lift_window(&mut self) {
        self.window = usize::MAX;
    }

    fn advance(&mut self) {
        while self.has_room()
            && let Some(output) = self.backlog.pop_front()
        {
            self.backlog_cost -= cost_of(&output);
            self.untaken += output.data.len();
            self.link.send(&FromNode::Output(output));
        }
    }

    /// An error is the link's end.
    pub fn receive(&mut self) -> io::Result<Vec<ToNode>> {
        let mut messages = self.link.receive()?;
        messages.retain(|message| {
            match message {
                ToNode::OutputTaken(bytes) => self.untaken = self.untaken.saturating_sub(*bytes as usize),
                ToNode::Input(data) => self.held_input += data.len(),
                _ => {}
            }
            !self.is_finished && !matches!(message, ToNode::OutputTaken(_))
        });
        if self.held_input > MAX_HELD_INPUT {
            return Err(io::Error::other("too much input"));
        }
        Ok(messages)
    }

    /// For the data of each `Input`.
    pub fn piece(&self, data: Bytes) -> Piece {
        Piece { data, passed: Some(Rc::downgrade(&self.passed_input)) }
    }

    /// When [`Self::flush`] is due, though nothing has happened.
    pub fn deadline(&self) -> Option<Instant> {
        self.silence.map(|(_, next_look)| next_look)
    }

    /// Keep-alive does not cover a link with output on its way.
    fn check_silence(&mut self) -> io::Result<()> {
        let Some((silence, next_look)) = self.silence.as_mut().filter(|(_, due)| *due <= Instant::now())
        else {
            return Ok(());
        };
        *next_look = after(*silence / LOOKS_PER_SILENCE);
        if self.link.is_silent(*silence) { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    /// Comes last in each turn of a loop. An error is the link's end.
    pub fn flush(&mut self) -> io::Result<()> {
        self.check_silence()?;
        self.link.flush()?;
        self.is_congested = self.link.wants_write();
        if self.is_congested {
            return Ok(());
        }
        if self.passed_input.get() > 0 {
            let bytes = self.passed_input.take();
            self.held_input = self.held_input.saturating_sub(bytes);
            self.send(FromNode::InputTaken(bytes as u32));
        }
        self.advance();
        if let Some(last) = self.last.take_if(|_| self.backlog.is_empty()) {
            self.link.send(&last);
        }
        self.link.flush()?;
        self.is_congested = self.link.wants_write();
        if self.is_finished && self.last.is_none() && !self.is_congested && self.is_established() {
            // This fails only if the command has gone, which the next read shows.
            let _ = self.link.socket().shutdown(Shutdown::Write);
        }
        Ok(())
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}
