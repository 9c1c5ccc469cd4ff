//! The link between a command and a step's supervisor, which carries `sluice_model::link`'s messages.
//!
//! The command connects to the node's agent and greets it in the clear. The agent checks the greeting
//! ([`Gate`]) and passes the socket to a supervisor, which then speaks TLS with the command. So the link
//! outlives the agent. The node proves its name, and the command that it has the key in the permit.

mod permit;
mod silence;
pub(crate) mod tls;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use sluice_model::link::{FromNode, ToNode};
use sluice_model::step::{Permit, Ticket};
use tokio_rustls::rustls::Connection;

pub use self::permit::{Admitted, Gate, MAX_GREETING_BYTES, Notary, StepKey, read_greeting};
use crate::{FromWire, MAX_MESSAGE_BYTES, ToWire, pb};

/// Starts an agent's refusal. No TLS record does.
const REFUSAL_MARK: u8 = 0;
const MAX_REFUSAL_BYTES: usize = 1024;
const LENGTH_BYTES: usize = size_of::<u32>();
/// One busy link must leave its owner time for the others.
const READS_PER_TURN: usize = 64;
/// The most that is encrypted ahead of the socket.
const SEALED_BYTES: usize = 64 << 10;

/// A message of the link, and its protobuf form.
pub trait Framed: ToWire<Self::Wire> + FromWire<Self::Wire> {
    type Wire: Message + Default;
}

impl Framed for ToNode {
    type Wire = pb::ToNode;
}

impl Framed for FromNode {
    type Wire = pb::FromNode;
}

/// A message that is encoded once, however many links it is sent on.
pub struct Frame<Out>(Bytes, PhantomData<fn(Out)>);

impl<Out: Framed> Frame<Out> {
    pub fn new(message: &Out) -> Self {
        Self(frame(&message.to_wire()).into(), PhantomData)
    }
}

/// The command's end.
pub type ClientLink = Link<FromNode, ToNode>;
/// The supervisor's end.
pub type NodeLink = Link<ToNode, FromNode>;

/// It never blocks. Poll its descriptor, level-triggered, for reading, and for writing while
/// [`Self::wants_write`]; then call [`Self::receive`] and [`Self::flush`].
pub struct Link<In, Out> {
    socket: TcpStream,
    tls: Connection,
    /// What is left to send of the greeting.
    greeting: Bytes,
    /// Frames that are not encrypted yet. The protocol's windows bound them.
    outbound: VecDeque<Bytes>,
    may_be_refused: bool,
    inbound: BytesMut,
    messages: PhantomData<fn(Out) -> In>,
}

/// Opens a command's links to the peers of one ticket.
pub struct Dialer {
    key: StepKey,
    ticket: Ticket,
    permit: Permit,
    tls: tls::Client,
}

impl Dialer {
    pub fn new(key: StepKey, ticket: Ticket) -> io::Result<Self> {
        let permit = permit::decode(&ticket.credential).map_err(io::Error::other)?;
        let tls = tls::Client::new(&key, &ticket).map_err(io::Error::other)?;
        Ok(Self { key, ticket, permit, tls })
    }

    /// Takes a later ticket for the same key and nodes.
    pub fn renew(self, ticket: Ticket) -> io::Result<Self> {
        Self::new(self.key, ticket)
    }

    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    /// `socket` leads to the peer's address, and may still be connecting. Messages can be sent at once.
    pub fn open(&self, socket: TcpStream, peer: u32) -> io::Result<ClientLink> {
        let (_, share) = self.permit.peers().nth(peer as usize).ok_or(io::ErrorKind::InvalidInput)?;
        let tls = self.tls.connection(&share.share.node).map_err(io::Error::other)?;
        let greeting: pb::Greeting = self.key.greet(&self.ticket.credential, peer).to_wire();
        let greeting = Bytes::from(frame(&greeting));
        Ok(Link { greeting, may_be_refused: true, ..Link::new(socket, tls)? })
    }
}

impl NodeLink {
    /// Takes over a socket whose greeting was admitted. `own_pem` is the node's, and `key` the permit's.
    pub fn accept(socket: TcpStream, own_pem: &str, key: &[u8]) -> io::Result<Self> {
        Self::new(socket, tls::server(own_pem, key).map_err(io::Error::other)?)
    }
}

/// What an agent writes, in place of a handshake, before it closes a connection that it will not serve.
///
/// It should first read what the command has sent, or the kernel resets the connection and the text is lost.
pub fn refusal(why: &str) -> Vec<u8> {
    [&[REFUSAL_MARK], &why.as_bytes()[..why.floor_char_boundary(MAX_REFUSAL_BYTES - 1)]].concat()
}

fn frame(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(LENGTH_BYTES + length);
    bytes.extend_from_slice(&u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes());
    // A vector always has room.
    let _ = message.encode(&mut bytes);
    bytes
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// `None` for an operation that would block.
fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

impl<In: Framed, Out: Framed> Link<In, Out> {
    fn new(socket: TcpStream, mut tls: Connection) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        tls.set_buffer_limit(None);
        let (greeting, outbound, inbound) = Default::default();
        Ok(Self { socket, tls, greeting, outbound, may_be_refused: false, inbound, messages: PhantomData })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Queues a message for [`Self::flush`].
    pub fn send(&mut self, message: &Out) {
        self.send_frame(&Frame::new(message));
    }

    pub fn send_frame(&mut self, frame: &Frame<Out>) {
        self.outbound.push_back(frame.0.clone());
    }

    /// Whether both ends have proved who they are.
    pub fn is_established(&self) -> bool {
        !self.tls.is_handshaking()
    }

    pub fn wants_write(&self) -> bool {
        !self.greeting.is_empty()
            || self.tls.wants_write()
            || self.is_established() && !self.outbound.is_empty()
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.greeting.is_empty() {
            let Some(count) = ready(self.socket.write(&self.greeting))? else { return Ok(()) };
            self.greeting.advance(count);
        }
        // An emptied buffer would keep its memory, which grows with the step's nodes.
        self.greeting = Bytes::new();
        loop {
            if !self.tls.wants_write() && self.is_established() {
                self.seal()?;
            }
            if !self.tls.wants_write() || ready(self.tls.write_tls(&mut self.socket))?.is_none() {
                return Ok(());
            }
        }
    }

    /// Encrypts the start of what is queued.
    fn seal(&mut self) -> io::Result<()> {
        let mut room = SEALED_BYTES;
        while room > 0
            && let Some(frame) = self.outbound.front_mut()
        {
            let piece = frame.split_to(frame.len().min(room));
            room -= piece.len();
            self.tls.writer().write_all(&piece)?;
            self.outbound.pop_front_if(|frame| frame.is_empty());
        }
        Ok(())
    }

    /// The messages that have arrived, which may be none. One of a kind that a later version added is
    /// skipped. The link's end is an error, `UnexpectedEof` if it was closed and `PermissionDenied` if the
    /// agent refused it, and comes only after every message before it.
    pub fn receive(&mut self) -> io::Result<Vec<In>> {
        let mut messages = Vec::new();
        for _ in 0..READS_PER_TURN {
            let read = self.read();
            self.decode(&mut messages)?;
            match read {
                Ok(true) => {}
                Err(error) if messages.is_empty() => return Err(error),
                // The descriptor stays readable, and the next call fails.
                Ok(false) | Err(_) => break,
            }
        }
        Ok(messages)
    }

    /// Whether there may be more to read.
    fn read(&mut self) -> io::Result<bool> {
        if self.may_be_refused {
            let mut start = [0; MAX_REFUSAL_BYTES];
            let Some(count) = ready(self.socket.peek(&mut start))? else { return Ok(false) };
            if let [REFUSAL_MARK, why @ ..] = &start[..count] {
                // Anyone on the way could have written it, and it goes to a terminal.
                let why = String::from_utf8_lossy(why).replace(char::is_control, " ");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
            }
            self.may_be_refused = false;
        }
        match ready(self.tls.read_tls(&mut self.socket))? {
            None => return Ok(false),
            Some(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            Some(_) => {}
        }
        let count = self.tls.process_new_packets().map_err(invalid)?.plaintext_bytes_to_read();
        let start = self.inbound.len();
        self.inbound.resize(start + count, 0);
        self.tls.reader().read_exact(&mut self.inbound[start..])?;
        Ok(true)
    }

    fn decode(&mut self, messages: &mut Vec<In>) -> io::Result<()> {
        while let Some(length) = self.inbound.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
        {
            if length > MAX_MESSAGE_BYTES {
                return Err(invalid(format!("a message of {length} bytes is over the limit")));
            }
            if self.inbound.len() < LENGTH_BYTES + length {
                break;
            }
            let body = self.inbound.split_to(LENGTH_BYTES + length).freeze().split_off(LENGTH_BYTES);
            let wire = In::Wire::decode(body).map_err(invalid)?;
            if wire.encoded_len() > 0 {
                messages.push(In::from_wire(wire).map_err(invalid)?);
            }
        }
        Ok(())
    }
}

impl<In, Out> AsFd for Link<In, Out> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
