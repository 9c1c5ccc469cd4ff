//! Reaching a peer: its name's lookup, each of its addresses in turn, and further tries.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::{Event, Links, State, interest, socket};

/// How long a node is tried for: enough for its agent to restart.
const RETRY_WINDOW: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const SILENCE_CHECKS: u32 = 4;

impl Links {
    fn set_alarm(&mut self, peer: u32, after: Duration) {
        let when = Instant::now() + after;
        self.peers[peer as usize].alarm = Some(when);
        self.alarms.insert((when, peer));
    }

    pub(super) fn listen_for_silence(&mut self, peer: u32) {
        if !self.silence.is_zero() {
            self.set_alarm(peer, self.silence / SILENCE_CHECKS);
        }
    }

    pub(super) fn ring_alarms(&mut self) {
        while let Some(&(_, peer)) = self.alarms.first().filter(|(when, _)| *when <= Instant::now()) {
            self.alarms.pop_first();
            match self.state(peer) {
                State::Pausing => drop(self.enter(peer, State::Queued)),
                State::Greeting(link) if link.socket().peer_addr().is_err() => {
                    self.fail(peer, &ErrorKind::TimedOut.into());
                }
                State::Greeting(link) | State::Open(link)
                    if !self.silence.is_zero() && link.is_silent(self.silence) =>
                {
                    let why = format!("no answer for {} s", self.silence.as_secs());
                    self.fail(peer, &io::Error::new(ErrorKind::TimedOut, why));
                }
                _ => self.listen_for_silence(peer),
            }
        }
    }

    pub(super) fn start_queued(&mut self) {
        while self.starting < self.width
            && let Some(peer) = self.queue.pop_front()
        {
            if matches!(self.state(peer), State::Queued)
                && let Err(error) = self.start(peer)
            {
                self.fail(peer, &error);
            }
        }
    }

    fn start(&mut self, number: u32) -> io::Result<()> {
        let peer = &mut self.peers[number as usize];
        peer.first_try.get_or_insert_with(Instant::now);
        let literal = peer.host.parse().ok().map(|address: IpAddr| SocketAddr::new(address, peer.port));
        if let Some(address) = peer.addresses.pop_front().or(literal) {
            return self.connect(number, address);
        }
        let (name, poster) = ((peer.host.clone(), peer.port), self.lookups.poster());
        let look_up = move || poster.post((number, name.to_socket_addrs().map(Iterator::collect)));
        std::thread::Builder::new().spawn(look_up)?;
        self.enter(number, State::LookingUp);
        Ok(())
    }

    pub(super) fn looked_up(&mut self, peer: u32, found: io::Result<VecDeque<SocketAddr>>) {
        if !matches!(self.state(peer), State::LookingUp) {
            return;
        }
        let connected = found.and_then(|mut addresses| {
            let first = addresses.pop_front().ok_or(ErrorKind::AddrNotAvailable)?;
            self.peers[peer as usize].addresses = addresses;
            self.connect(peer, first)
        });
        connected.unwrap_or_else(|error| self.fail(peer, &error));
    }

    fn connect(&mut self, peer: u32, address: SocketAddr) -> io::Result<()> {
        let mut link = self.dialer.open(socket::connect(address)?, peer)?;
        if !self.silence.is_zero() {
            link.keep_alive(self.silence)?;
        }
        link.flush()?;
        self.peers[peer as usize].awaits_room = link.wants_write();
        self.epoll.add(&link, interest(&link, peer))?;
        self.enter(peer, State::Greeting(Box::new(link)));
        self.set_alarm(peer, self.connect_wait);
        Ok(())
    }

    pub(super) fn fail(&mut self, number: u32, error: &io::Error) {
        let peer = &mut self.peers[number as usize];
        let has_time = peer.first_try.is_some_and(|first| first.elapsed() < RETRY_WINDOW);
        let why = match error.kind() {
            _ if matches!(peer.state, State::Open(_)) => error.to_string(),
            ErrorKind::PermissionDenied | ErrorKind::InvalidData => error.to_string(),
            _ if !peer.addresses.is_empty() => return drop(self.enter(number, State::Queued)),
            _ if has_time => {
                let pause = peer.pause;
                peer.pause = LONGEST_PAUSE.min(pause * 2);
                self.enter(number, State::Pausing);
                return self.set_alarm(number, pause);
            }
            _ => format!("cannot reach {}:{}: {error}", peer.host, peer.port),
        };
        self.close(number);
        self.events.push((number, Event::Lost(why)));
    }
}
