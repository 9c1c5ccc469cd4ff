//! What a supervisor's children tell it between their fork and their exec.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};
use sluice_model::agent::StepOutcome;

use crate::descriptors::{self, Received};

/// Keeps a message whole, however long a path in it is.
const MAX_FAULT_BYTES: usize = 8 << 10;

/// Why a script or task cannot start, by whose fault it is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Fault {
    Job(String),
    Node(String),
}

impl Fault {
    pub fn text(&self) -> &str {
        let (Self::Job(why) | Self::Node(why)) = self;
        why
    }

    pub fn outcome(self) -> StepOutcome {
        match self {
            Self::Job(why) => StepOutcome::JobFault(why),
            Self::Node(why) => StepOutcome::NodeFault(why),
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Node(format!("{error:#}"))
    }
}

/// A child has become the user, and opened its files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    /// Among the node's tasks.
    pub index: usize,
    pub pid: u32,
}

/// The supervisor's end. It closes once every child has made its exec.
#[derive(Default)]
pub struct Channel(Option<OwnedFd>);

/// The children's end.
pub struct Voice(OwnedFd);

impl Channel {
    pub fn open() -> io::Result<(Self, Voice)> {
        descriptors::pair().map(|(ours, theirs)| (Self(Some(ours)), Voice(theirs)))
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// The next word, with the files that came with it.
    pub fn listen(&mut self) -> Option<(Result<Prepared, Fault>, Vec<File>)> {
        match descriptors::receive(self.fd()?) {
            Received::Message(message, fds) => {
                Some((postcard::from_bytes(&message).ok()?, fds.into_iter().map(File::from).collect()))
            }
            Received::Nothing => None,
            Received::Closed => self.0.take().and(None),
        }
    }
}

impl Voice {
    pub fn prepared(&self, index: usize, files: &[BorrowedFd<'_>]) -> Result<(), Fault> {
        let sent = self.say(&Ok(Prepared { index, pid: std::process::id() }), files);
        sent.map_err(|error| Fault::Node(format!("cannot reach the supervisor: {error}")))
    }

    pub fn failed(&self, mut fault: Fault) {
        let (Fault::Job(why) | Fault::Node(why)) = &mut fault;
        why.truncate(why.floor_char_boundary(MAX_FAULT_BYTES));
        // Without this the supervisor still has the exit code.
        let _ = self.say(&Err(fault), &[]);
    }

    fn say(&self, word: &Result<Prepared, Fault>, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        descriptors::send(
            self.as_fd(),
            &postcard::to_extend(word, Vec::new()).map_err(io::Error::other)?,
            files,
        )
    }
}

impl AsFd for Voice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
