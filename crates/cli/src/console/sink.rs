//! Writing to one file, on a thread, since its reader may stall and its flags belong to the shell too.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::mpsc::{Sender, channel};

use bytes::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sluice_model::label::label;

use super::Progress;
use crate::links::Poster;

/// The peer that is owed an answer once some bytes are written, and how many it sent.
pub type Receipt = Option<(u32, u32)>;

pub struct Sink {
    identity: (u64, u64),
    pieces: Sender<(Bytes, Receipt)>,
    /// The rank whose labelled line has not ended.
    open_line: Option<u32>,
}

/// Two descriptors of one file share a sink, which keeps their lines in order.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Sink {
    /// Each piece is answered with [`Progress::Written`].
    pub fn new(mut file: File, progress: Poster<Progress>) -> io::Result<Self> {
        let (identity, is_pipe) = (identity(&file)?, file.metadata()?.file_type().is_fifo());
        let (pieces, queue) = channel::<(Bytes, Receipt)>();
        std::thread::Builder::new().spawn(move || {
            for (data, receipt) in queue {
                let outcome = write(&mut file, &data, is_pipe);
                progress.post(Progress::Written(receipt, outcome));
            }
        })?;
        Ok(Self { identity, pieces, open_line: None })
    }

    pub fn is(&self, identity: (u64, u64)) -> bool {
        self.identity == identity
    }

    pub fn has_open_line(&self) -> bool {
        self.open_line.is_some()
    }

    pub fn write(&mut self, data: Bytes, receipt: Receipt) {
        let data = if self.open_line.take().is_some() { [b"\n", &data[..]].concat().into() } else { data };
        // The thread ends only when the sink is dropped.
        let _ = self.pieces.send((data, receipt));
    }

    /// A line that another rank breaks into is ended, and its rest gets a label of its own.
    pub fn write_labelled(&mut self, data: &[u8], rank: u32, tasks: u32, receipt: Receipt) {
        let (mut labelled, mut mid_line) =
            (Vec::new(), self.open_line.take_if(|open| *open == rank).is_some());
        label(&mut labelled, data, rank, tasks, &mut mid_line);
        self.write(labelled.into(), receipt);
        self.open_line = mid_line.then_some(rank);
    }
}

fn write(file: &mut File, mut data: &[u8], is_pipe: bool) -> io::Result<()> {
    while !data.is_empty() {
        match file.write(if is_pipe { whole_lines(data) } else { data }) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => data = &data[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Another process that shares the file made it non-blocking.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// As many lines as a pipe takes in one piece, so that steps that share it do not tear each other's.
fn whole_lines(data: &[u8]) -> &[u8] {
    let end = data.get(..libc::PIPE_BUF).and_then(|start| start.iter().rposition(|byte| *byte == b'\n'));
    end.map_or(data, |end| &data[..=end])
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;
    use crate::links::Mailbox;

    #[test]
    fn a_labelled_line_is_never_shared() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mailbox = Mailbox::new().unwrap();
        let mut sink = Sink::new(OwnedFd::from(writer).into(), mailbox.poster()).unwrap();
        for (rank, text) in [(0, "a"), (0, "b"), (1, "c\n"), (0, "d")] {
            sink.write_labelled(text.as_bytes(), rank, 2, None);
        }
        sink.write("srun: done\n".into(), None);
        drop(sink);
        let mut written = String::new();
        reader.read_to_string(&mut written).unwrap();
        assert_eq!(written, "0: ab\n1: c\n0: d\nsrun: done\n");
    }
}
