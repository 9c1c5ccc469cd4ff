//! One output stream of a task, read in whole lines.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};

use sluice_model::link::{CHUNK_BYTES, Output, Stream};

/// More than a pipe holds. Only a process outside the step can still be writing once it has ended.
const MAX_LAST_BYTES: usize = 4 << 20;

pub struct Outlet {
    pub rank: u32,
    pub stream: Stream,
    /// Does not block.
    source: File,
    whole_lines: bool,
    /// The start of a line.
    partial: Vec<u8>,
    has_ended: bool,
}

/// What outlets are read into.
pub struct Buffer(Vec<u8>);

impl Default for Buffer {
    fn default() -> Self {
        Self(vec![0; CHUNK_BYTES])
    }
}

impl Outlet {
    pub fn new(rank: u32, stream: Stream, source: File, whole_lines: bool) -> Self {
        Self { rank, stream, source, whole_lines, partial: Vec::new(), has_ended: false }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// `None` if there is nothing more to send for now.
    pub fn read(&mut self, buffer: &mut Buffer) -> Option<Output> {
        while !self.has_ended {
            let room = CHUNK_BYTES - self.partial.len();
            let fresh = match self.source.read(&mut buffer.0[..room]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // A terminal's end is an error.
                Ok(0) | Err(_) => return self.end(),
                Ok(count) => &buffer.0[..count],
            };
            let cut = match self.whole_lines {
                // `contains` is by far the faster on data without lines.
                true if fresh.contains(&b'\n') => {
                    fresh.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1)
                }
                true => Some(room).filter(|_| fresh.len() == room),
                false => Some(fresh.len()),
            };
            let Some(cut) = cut else {
                self.partial.extend_from_slice(fresh);
                continue;
            };
            let data = [&self.partial, &fresh[..cut]].concat();
            self.partial = fresh[cut..].to_vec();
            return Some(self.output(data));
        }
        None
    }

    /// All that is left, once the step has no process.
    pub fn drain(&mut self, buffer: &mut Buffer) -> Vec<Output> {
        let (mut rest, mut bytes) = (Vec::new(), 0);
        while let Some(output) = (bytes < MAX_LAST_BYTES).then(|| self.read(buffer)).flatten() {
            bytes += output.data.len();
            rest.push(output);
        }
        rest.extend(self.end());
        rest
    }

    fn end(&mut self) -> Option<Output> {
        self.has_ended = true;
        let rest = std::mem::take(&mut self.partial);
        (!rest.is_empty()).then(|| self.output(rest))
    }

    fn output(&self, data: Vec<u8>) -> Output {
        Output { rank: self.rank, stream: self.stream, data: data.into() }
    }
}

impl AsFd for Outlet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// What is sent after each write, and at the end.
    fn sent(whole_lines: bool, writes: &[&str]) -> Vec<String> {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let mut outlet = Outlet::new(0, Stream::Output, OwnedFd::from(ours).into(), whole_lines);
        let (mut buffer, mut sent) = (Buffer::default(), Vec::new());
        for text in writes {
            theirs.write_all(text.as_bytes()).unwrap();
            sent.extend(std::iter::from_fn(|| outlet.read(&mut buffer)));
        }
        sent.extend(outlet.drain(&mut buffer));
        sent.iter().map(|output| String::from_utf8_lossy(&output.data).into()).collect()
    }

    #[test]
    fn a_line_waits_for_its_end_unless_unbuffered() {
        assert_eq!(sent(true, &["a\nb", "c", "\nd\ne"]), ["a\n", "bc\nd\n", "e"]);
        assert_eq!(sent(false, &["a\nb", "c"]), ["a\nb", "c"]);
    }

    #[test]
    fn only_a_line_longer_than_a_chunk_is_split() {
        let lengths = |line: usize| -> Vec<_> {
            sent(true, &["a\nx", &("x".repeat(line - 2) + "\n")]).iter().map(String::len).collect()
        };
        assert_eq!(lengths(CHUNK_BYTES), [2, CHUNK_BYTES]);
        assert_eq!(lengths(CHUNK_BYTES + 5), [2, CHUNK_BYTES, 5]);
    }
}
