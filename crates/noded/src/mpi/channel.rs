//! What the server says to its supervisor, and to a task that is about to start.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut, Bytes};
use nix::poll::PollFd;
use prost::Message;
use sluice_model::link::{FromNode, Gathered, Letter, TaskEnded};
use sluice_model::step::Permit;
use sluice_rpc::{FromWire, MAX_MESSAGE_BYTES, ToWire, pb};

use super::stream::Stream;

/// The most that waits for an end that does not read.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
const MAX_WELCOME_BYTES: usize = 64 << 10;
/// A frame begins with the length of its body and its kind.
const HEADER_BYTES: usize = 5;

const BEGIN: u8 = b'B';
const GATHERED: u8 = b'G';
const LETTER: u8 = b'L';
const TASK_ENDED: u8 = b'T';
const REPORT: u8 = b'R';

pub type Variables = Vec<(String, String)>;

/// From the supervisor to the server.
pub enum Order {
    /// The first.
    Begin(Permit),
    Gathered(Gathered),
    /// One without data says that its peer has ended.
    Letter(Letter),
    TaskEnded(TaskEnded),
}

/// Either end of the socket between the two.
pub struct Channel {
    stream: Stream,
    has_overflowed: bool,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self { stream: Stream::new(socket)?, has_overflowed: false })
    }

    pub fn order(&mut self, order: &Order) {
        match order {
            Order::Begin(permit) => self.send::<pb::Permit>(BEGIN, permit),
            Order::Gathered(gathered) => self.send::<pb::Gathered>(GATHERED, gathered),
            Order::Letter(letter) => self.send::<pb::Letter>(LETTER, letter),
            Order::TaskEnded(ended) => self.send::<pb::TaskEnded>(TASK_ENDED, ended),
        }
    }

    pub fn orders(&mut self) -> io::Result<Vec<Order>> {
        let read = |(kind, body)| match kind {
            BEGIN => decode::<pb::Permit, _>(body).map(Order::Begin),
            GATHERED => decode::<pb::Gathered, _>(body).map(Order::Gathered),
            LETTER => decode::<pb::Letter, _>(body).map(Order::Letter),
            _ => decode::<pb::TaskEnded, _>(body).map(Order::TaskEnded),
        };
        self.frames()?.into_iter().map(read).collect()
    }

    pub fn report(&mut self, report: &FromNode) {
        self.send::<pb::FromNode>(REPORT, report);
    }

    pub fn reports(&mut self) -> io::Result<Vec<FromNode>> {
        self.frames()?.into_iter().map(|(_, body)| decode::<pb::FromNode, _>(body)).collect()
    }

    pub fn wants_write(&self) -> bool {
        !self.stream.outbound.is_empty()
    }

    pub fn flush(&mut self) {
        self.stream.flush();
    }

    pub fn interest(&self) -> PollFd<'_> {
        self.stream.interest()
    }

    fn send<W: Message>(&mut self, kind: u8, message: &impl ToWire<W>) {
        let outbound = &mut self.stream.outbound;
        if outbound.len() > MAX_BACKLOG_BYTES {
            return self.has_overflowed = true;
        }
        let body = message.to_wire().encode_to_vec();
        outbound.put_u32(u32::try_from(body.len()).unwrap_or(u32::MAX));
        outbound.put_u8(kind);
        outbound.put_slice(&body);
        self.flush();
    }

    /// The channel's end is `UnexpectedEof`, and comes only after every frame before it.
    fn frames(&mut self) -> io::Result<Vec<(u8, Bytes)>> {
        if self.has_overflowed {
            return Err(io::Error::other(format!("over {} MiB have gone unread", MAX_BACKLOG_BYTES >> 20)));
        }
        let is_open = self.stream.fill();
        let (inbound, mut frames) = (&mut self.stream.inbound, Vec::new());
        while let Some(&[a, b, c, d, kind]) = inbound.first_chunk::<HEADER_BYTES>() {
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            if length > MAX_MESSAGE_BYTES {
                return Err(io::Error::other(format!("a message of {length} bytes is over the limit")));
            }
            if inbound.len() < HEADER_BYTES + length {
                break;
            }
            inbound.advance(HEADER_BYTES);
            frames.push((kind, inbound.split_to(length).freeze()));
        }
        if frames.is_empty() && !is_open { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(frames) }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn decode<W: Message + Default, T: FromWire<W>>(body: Bytes) -> io::Result<T> {
    T::from_wire(W::decode(body).map_err(io::Error::other)?).map_err(io::Error::other)
}

/// Lets a task start, with these variables.
pub fn welcome(task: &UnixStream, variables: Variables) {
    answer(task, &Ok(variables));
}

pub fn refuse_tasks(tasks: &[UnixStream], error: &anyhow::Error) {
    tasks.iter().for_each(|task| answer(task, &Err(format!("{error:#}"))));
}

fn answer(mut task: &UnixStream, answer: &Result<Variables, String>) {
    let body = serde_json::to_vec(answer).unwrap_or_default();
    // A task that has already ended needs no answer.
    let _ = task.write_all(&[&(body.len() as u32).to_be_bytes(), body.as_slice()].concat());
}

/// Reads nothing beyond the answer, since PMI goes on over the same socket.
pub fn await_welcome(mut socket: &UnixStream) -> anyhow::Result<Variables> {
    let mut length = [0; 4];
    socket.read_exact(&mut length).ok().context("its server ended while starting")?;
    let length = u32::from_be_bytes(length) as usize;
    ensure!(length <= MAX_WELCOME_BYTES, "its server's variables take {length} bytes");
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    serde_json::from_slice::<Result<Variables, String>>(&body)?.map_err(anyhow::Error::msg)
}
