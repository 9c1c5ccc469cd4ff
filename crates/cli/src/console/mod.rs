//! The user's end of a step's standard streams, for srun and sattach.
//!
//! Files are read and written on threads, so the poll loop never blocks on one. A node hears that its output
//! was taken only once that is written, and input is read only when every node has room for it.

mod sink;
mod source;
mod terminal;

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use bytes::Bytes;
use nix::sys::signal::Signal;
use sluice_model::link::{CHUNK_BYTES, Output, Stream, ToNode, WINDOW_BYTES};

use self::sink::{Receipt, Sink};
use self::source::Source;
pub use self::terminal::UserTerminal;
use crate::links::{Links, Mailbox};
use crate::signals;

/// The command's own standard error.
const OWN_SINK: usize = 0;

enum Progress {
    Written(Receipt, io::Result<()>),
    /// An empty chunk is the end.
    Read(usize, io::Result<Bytes>),
}

#[derive(Debug)]
pub enum Trouble {
    Reading(io::Error),
    Writing(io::Error),
}

/// Where one peer's streams lead.
#[derive(Clone, Copy, Default)]
struct Wiring {
    output: usize,
    error: usize,
    is_labelled: bool,
    /// Input that was sent and not yet taken.
    input_bytes: usize,
}

pub struct Console {
    sinks: Vec<Sink>,
    sources: Vec<Source>,
    peers: Vec<Wiring>,
    tasks: u32,
    /// Pieces that the sinks have not written yet.
    unwritten: usize,
    last_progress: Instant,
    progress: Mailbox<Progress>,
    /// With the peer that has the other end.
    terminal: Option<(UserTerminal, u32)>,
}

/// A handle of its own on a standard stream.
pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl Console {
    pub fn new(links: &Links) -> io::Result<Self> {
        let progress = Mailbox::new()?;
        Ok(Self {
            sinks: vec![Sink::new(duplicate(io::stderr())?, progress.poster())?],
            sources: Vec::new(),
            peers: vec![Wiring::default(); links.peers().len()],
            tasks: links.permit().task_count(),
            unwritten: 0,
            last_progress: Instant::now(),
            progress,
            terminal: None,
        })
    }

    pub fn connect_output(
        &mut self,
        peers: &[u32],
        output: File,
        error: File,
        is_labelled: bool,
    ) -> io::Result<()> {
        let (output, error) = (self.sink_for(output)?, self.sink_for(error)?);
        for peer in peers {
            let wiring = &mut self.peers[*peer as usize];
            *wiring = Wiring { output, error, is_labelled, ..*wiring };
        }
        Ok(())
    }

    fn sink_for(&mut self, file: File) -> io::Result<usize> {
        let identity = sink::identity(&file)?;
        if let Some(known) = self.sinks.iter().position(|sink| sink.is(identity)) {
            return Ok(known);
        }
        self.sinks.push(Sink::new(file, self.progress.poster())?);
        Ok(self.sinks.len() - 1)
    }

    /// Nothing is read before [`Self::feed`].
    pub fn connect_input(&mut self, readers: Vec<u32>, file: File) -> io::Result<()> {
        self.sources.push(Source::new(file, readers, self.sources.len(), self.progress.poster())?);
        Ok(())
    }

    /// Makes the terminal raw for as long as the console lives. Its changes of size go to `peer`.
    pub fn take_terminal(&mut self, mut terminal: UserTerminal, peer: u32) {
        terminal.make_raw();
        self.terminal = Some((terminal, peer));
    }

    /// Acts on a signal that is about the terminal.
    pub fn on_signal(&mut self, signal: Signal, links: &mut Links) {
        if signal == Signal::SIGTSTP {
            self.terminal.iter_mut().for_each(|(terminal, _)| terminal.restore());
            signals::suspend();
        }
        let Some((terminal, peer)) = &mut self.terminal else { return };
        if matches!(signal, Signal::SIGTSTP | Signal::SIGCONT) {
            terminal.make_raw();
        }
        if matches!(signal, Signal::SIGCONT | Signal::SIGWINCH) {
            links.send(*peer, &ToNode::Resize(terminal.size()));
        }
    }

    pub fn show(&mut self, peer: u32, Output { rank, stream, data }: Output) {
        self.count_piece();
        let wiring = self.peers[peer as usize];
        let sink = &mut self.sinks[if stream == Stream::Output { wiring.output } else { wiring.error }];
        let receipt = Some((peer, data.len() as u32));
        if wiring.is_labelled {
            sink.write_labelled(&data, rank, self.tasks, receipt);
        } else {
            sink.write(data, receipt);
        }
    }

    /// A line on standard error, after the tasks' output so far.
    pub fn say(&mut self, line: impl Display) {
        let is_raw = self.terminal.as_ref().is_some_and(|(terminal, _)| terminal.is_raw());
        self.count_piece();
        self.sinks[OWN_SINK].write(format!("{line}{}", if is_raw { "\r\n" } else { "\n" }).into(), None);
    }

    pub fn input_taken(&mut self, peer: u32, count: u32) {
        let waiting = &mut self.peers[peer as usize].input_bytes;
        *waiting = waiting.saturating_sub(count as usize);
    }

    /// Asks for more input wherever all of its readers have room.
    pub fn feed(&mut self, links: &Links) {
        let has_room = |peer: &u32| {
            let fits = self.peers[*peer as usize].input_bytes + CHUNK_BYTES <= WINDOW_BYTES;
            links.is_closed(*peer) || fits && links.is_flushed(*peer)
        };
        for source in self.sources.iter_mut().filter(|source| !source.is_busy) {
            if source.readers.iter().all(has_room)
                && !source.readers.iter().all(|peer| links.is_closed(*peer))
            {
                source.request();
            }
        }
    }

    /// Passes on what the threads have done. Call it when the console's descriptor is readable.
    pub fn serve(&mut self, links: &mut Links) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        for progress in self.progress.take() {
            match progress {
                Progress::Written(receipt, outcome) => {
                    (self.unwritten, self.last_progress) = (self.unwritten - 1, Instant::now());
                    receipt
                        .into_iter()
                        .for_each(|(peer, count)| links.send(peer, &ToNode::OutputTaken(count)));
                    // A message of our own that fails must not cause another.
                    troubles.extend(outcome.err().filter(|_| receipt.is_some()).map(Trouble::Writing));
                }
                Progress::Read(source, chunk) => {
                    let chunk = chunk.map_err(|error| troubles.push(Trouble::Reading(error)));
                    self.forward(source, chunk.unwrap_or_default(), links);
                }
            }
        }
        troubles
    }

    fn forward(&mut self, source: usize, chunk: Bytes, links: &mut Links) {
        let (source, count) = (&mut self.sources[source], chunk.len());
        source.is_busy = count == 0;
        let message = if count == 0 { ToNode::EndOfInput } else { ToNode::Input(chunk) };
        for peer in &source.readers {
            self.peers[*peer as usize].input_bytes += count;
        }
        links.send_to_each(source.readers.iter().copied(), &message);
    }

    /// Ends the labelled lines that their tasks left open.
    pub fn end_lines(&mut self) {
        for sink in 0..self.sinks.len() {
            if self.sinks[sink].has_open_line() {
                self.count_piece();
                self.sinks[sink].write(Bytes::new(), None);
            }
        }
    }

    fn count_piece(&mut self) {
        if self.is_drained() {
            self.last_progress = Instant::now();
        }
        self.unwritten += 1;
    }

    /// When a piece was last written, or found none before it. So a quiet spell is no stall.
    pub fn last_progress(&self) -> Instant {
        self.last_progress
    }

    pub fn is_drained(&self) -> bool {
        self.unwritten == 0
    }
}

impl AsFd for Console {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.progress.as_fd()
    }
}
