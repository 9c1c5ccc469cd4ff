//! A command's links to the peers of one ticket, driven by one thread that blocks only in [`Links::wait`].
//!
//! A peer is contacted once something is sent to it, at most `TreeWidth` at a time. Messages are held back
//! until its handshake is done, so a try that fails has had no effect and is repeated.

mod access;
mod dial;
mod mailbox;
mod socket;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::mem;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::link::{FromNode, ToNode};
use sluice_model::step::Permit;
use sluice_rpc::link::{ClientLink, Dialer, Frame};

pub use self::mailbox::{Mailbox, Poster};
use self::socket::RaisedLimit;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LINKS_PER_TURN: usize = 256;

/// What a peer did. After `Lost`, [`FromNode::Done`] or [`FromNode::Failed`] its link is closed.
#[derive(Debug)]
pub enum Event {
    Message(FromNode),
    /// It could not be reached, it refused the link, or the link broke. The text says which, without its name.
    Lost(String),
}

/// What one wait brought, which may be nothing.
#[derive(Debug)]
pub struct Turn {
    pub events: Vec<(u32, Event)>,
    /// For each of the caller's own descriptors, whether it can be read.
    pub readable: Vec<bool>,
}

enum State {
    /// Nothing has been sent to it.
    Unused,
    Queued,
    LookingUp,
    /// Connecting, or waiting for the node's handshake, which comes after the job's prolog.
    Greeting(Box<ClientLink>),
    /// Between two tries.
    Pausing,
    Open(Box<ClientLink>),
    Closed,
}

struct Peer {
    node: String,
    host: String,
    port: u16,
    state: State,
    held: Vec<ToNode>,
    /// Those of its addresses that this round of tries has not had.
    addresses: VecDeque<SocketAddr>,
    first_try: Option<Instant>,
    pause: Duration,
    /// Its entry in `Links::alarms`.
    alarm: Option<Instant>,
    awaits_room: bool,
}

/// Making one raises this process's limit on open files until it is dropped, so read the limits first.
pub struct Links {
    dialer: Dialer,
    peers: Vec<Peer>,
    width: usize,
    connect_wait: Duration,
    silence: Duration,
    queue: VecDeque<u32>,
    /// Peers being looked up or greeted.
    starting: usize,
    /// Peers that are in use and not closed.
    active: usize,
    alarms: BTreeSet<(Instant, u32)>,
    unflushed: BTreeSet<u32>,
    events: Vec<(u32, Event)>,
    epoll: Epoll,
    lookups: Mailbox<(u32, io::Result<VecDeque<SocketAddr>>)>,
    _limit: RaisedLimit,
}

impl Links {
    pub fn new(dialer: Dialer, settings: &LaunchSettings) -> io::Result<Self> {
        let peers = dialer.permit().peers().map(|(_, share)| Peer {
            node: share.share.node.clone(),
            host: share.address.clone(),
            port: u16::try_from(share.port).unwrap_or(0),
            state: State::Unused,
            held: Vec::new(),
            addresses: VecDeque::new(),
            first_try: None,
            pause: FIRST_PAUSE,
            alarm: None,
            awaits_room: false,
        });
        Ok(Self {
            peers: peers.collect(),
            dialer,
            width: settings.width.max(1) as usize,
            connect_wait: Duration::from_secs(settings.message_timeout_seconds.max(1).into()),
            silence: Duration::from_secs(settings.silence_seconds.into()),
            queue: VecDeque::new(),
            starting: 0,
            active: 0,
            alarms: BTreeSet::new(),
            unflushed: BTreeSet::new(),
            events: Vec::new(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            lookups: Mailbox::new()?,
            _limit: RaisedLimit::new()?,
        })
    }

    pub fn permit(&self) -> &Permit {
        self.dialer.permit()
    }

    pub fn peers(&self) -> std::ops::Range<u32> {
        0..self.peers.len() as u32
    }

    pub fn node(&self, peer: u32) -> &str {
        self.peers.get(peer as usize).map_or("", |peer| &peer.node)
    }

    fn state(&self, peer: u32) -> &State {
        self.peers.get(peer as usize).map_or(&State::Closed, |peer| &peer.state)
    }

    /// Whether the peer's handshake is done, so that what was sent to it may have taken effect.
    pub fn is_open(&self, peer: u32) -> bool {
        matches!(self.state(peer), State::Open(_))
    }

    pub fn is_closed(&self, peer: u32) -> bool {
        matches!(self.state(peer), State::Closed)
    }

    /// Whether every peer that was sent something has closed, and all its events were returned.
    pub fn is_idle(&self) -> bool {
        self.active == 0 && self.events.is_empty()
    }

    /// Whether all that was sent to the peer has reached the kernel. A sender of much data waits for this.
    pub fn is_flushed(&self, peer: u32) -> bool {
        match self.state(peer) {
            State::Open(link) => !link.wants_write(),
            State::Unused | State::Closed => true,
            _ => false,
        }
    }

    /// Queues a message for the next wait. One for a closed link is dropped.
    pub fn send(&mut self, peer: u32, message: &ToNode) {
        self.send_to_each([peer], message);
    }

    pub fn send_to_all(&mut self, message: &ToNode) {
        self.send_to_each(self.peers(), message);
    }

    /// The peers share one copy of it, which matters for a collective that holds a part from each of them.
    pub fn send_to_each(&mut self, peers: impl IntoIterator<Item = u32>, message: &ToNode) {
        let mut frame = None;
        for number in peers {
            let Some(peer) = self.peers.get_mut(number as usize) else { continue };
            match &mut peer.state {
                State::Closed => {}
                State::Open(link) => {
                    link.send_frame(frame.get_or_insert_with(|| Frame::new(message)));
                    self.unflushed.insert(number);
                }
                State::Unused => {
                    peer.held.push(message.clone());
                    self.enter(number, State::Queued);
                }
                _ => peer.held.push(message.clone()),
            }
        }
    }

    /// Drops the link, with no event.
    pub fn close(&mut self, peer: u32) {
        if !self.is_closed(peer) {
            self.enter(peer, State::Closed);
            self.peers[peer as usize].held = Vec::new();
        }
    }

    /// Sends what is queued, and waits until a link has moved, one of `own` can be read, or it is `deadline`.
    pub fn wait(&mut self, own: &[BorrowedFd<'_>], deadline: Option<Instant>) -> io::Result<Turn> {
        self.ring_alarms();
        self.start_queued();
        let unflushed = mem::take(&mut self.unflushed);
        unflushed.iter().for_each(|peer| self.flush(*peer));

        // A caller that waits for `is_flushed` must get to look again.
        let has_news = !self.events.is_empty() || !unflushed.is_empty();
        let alarm = self.alarms.first().map(|(when, _)| *when);
        let deadline = [deadline, alarm, has_news.then(Instant::now)].into_iter().flatten().min();
        let mut readable =
            wait_readable(&[own, &[self.lookups.as_fd(), self.epoll.0.as_fd()]].concat(), deadline)?;
        if readable.pop() == Some(true) {
            let mut ready = [EpollEvent::empty(); LINKS_PER_TURN];
            let count = self.epoll.wait(&mut ready, PollTimeout::ZERO).unwrap_or(0);
            ready[..count].iter().for_each(|event| self.serve(event.data() as u32));
        }
        if readable.pop() == Some(true) {
            self.lookups.take().into_iter().for_each(|(peer, found)| self.looked_up(peer, found));
        }
        Ok(Turn { events: mem::take(&mut self.events), readable })
    }

    /// Every change of state goes through here, which keeps the counts. A socket leaves the epoll as it closes.
    fn enter(&mut self, number: u32, state: State) -> State {
        let starts = |state: &State| usize::from(matches!(state, State::LookingUp | State::Greeting(_)));
        let counts = |state: &State| usize::from(!matches!(state, State::Unused | State::Closed));
        let peer = &mut self.peers[number as usize];
        self.starting = self.starting + starts(&state) - starts(&peer.state);
        self.active = self.active + counts(&state) - counts(&peer.state);
        if let Some(when) = peer.alarm.take() {
            self.alarms.remove(&(when, number));
        }
        if matches!(state, State::Queued) {
            self.queue.push_back(number);
        }
        mem::replace(&mut peer.state, state)
    }

    fn serve(&mut self, number: u32) {
        let peer = &mut self.peers[number as usize];
        let (State::Greeting(link) | State::Open(link)) = &mut peer.state else { return };
        let messages = match link.receive() {
            Ok(messages) => messages,
            Err(error) => return self.fail(number, &error),
        };
        if link.is_established() && !self.is_open(number) {
            self.establish(number);
        }
        for message in messages {
            let is_last = matches!(message, FromNode::Done | FromNode::Failed(_));
            self.events.push((number, Event::Message(message)));
            if is_last {
                return self.close(number);
            }
        }
        self.flush(number);
    }

    fn establish(&mut self, peer: u32) {
        if let State::Greeting(mut link) = self.enter(peer, State::Pausing) {
            mem::take(&mut self.peers[peer as usize].held).iter().for_each(|message| link.send(message));
            self.enter(peer, State::Open(link));
            self.listen_for_silence(peer);
        }
    }

    fn flush(&mut self, number: u32) {
        let is_open = self.is_open(number);
        let peer = &mut self.peers[number as usize];
        let (State::Greeting(link) | State::Open(link)) = &mut peer.state else { return };
        let outcome = match link.flush() {
            // The node's last words may still be unread, and reading will find the end too.
            Err(_) if is_open => Ok(()),
            Ok(()) if mem::replace(&mut peer.awaits_room, link.wants_write()) != link.wants_write() => {
                self.epoll.modify(&**link, &mut interest(link, number)).map_err(io::Error::from)
            }
            outcome => outcome,
        };
        outcome.unwrap_or_else(|error| self.fail(number, &error));
    }
}

fn interest(link: &ClientLink, peer: u32) -> EpollEvent {
    let room = if link.wants_write() { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
    EpollEvent::new(EpollFlags::EPOLLIN | room, peer.into())
}

/// For each descriptor, whether it can be read. None can if the deadline or a signal came first.
pub fn wait_readable(descriptors: &[BorrowedFd<'_>], deadline: Option<Instant>) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> = descriptors.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let milliseconds = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1_000_000);
        PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut polled, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        Err(error) => Err(error.into()),
    }
}
