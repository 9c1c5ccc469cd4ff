//! The process that writes labelled output to files. It is the user's, since with root's rights a write
//! could pass a quota, and it is not the supervisor, since a write may hang.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::signal::SigSet;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;
use sluice_model::label::label;

use super::outlet::{Buffer, Outlet};
use crate::descriptors::{self, Interests, Received};
use crate::launch::plan::Account;
use crate::processes;
use crate::supervisor::{describe, user};

pub struct Scribe {
    pub pid: Pid,
    /// Its shutting tells the scribe to write what is left, and exit. `None` once the scribe has gone.
    leash: Option<OwnedFd>,
}

/// A stream, and the file that it goes to.
pub struct Transcript {
    outlet: Outlet,
    file: File,
    mid_line: bool,
}

impl Transcript {
    pub fn new(outlet: Outlet, file: File) -> Self {
        Self { outlet, file, mid_line: false }
    }

    fn write(&mut self, data: &[u8], tasks: u32) -> io::Result<()> {
        let mut labelled = Vec::new();
        label(&mut labelled, data, self.outlet.rank, tasks, &mut self.mid_line);
        // The next label must start a line.
        if self.outlet.has_ended() && self.mid_line && !data.is_empty() {
            labelled.push(b'\n');
        }
        self.file.write_all(&labelled)
    }
}

impl Scribe {
    /// `tasks` is the whole step's number.
    pub fn start(account: &Account, mut transcripts: Vec<Transcript>, tasks: u32) -> io::Result<Self> {
        let (leash, theirs) = descriptors::pair()?;
        let pid = processes::fork(|| {
            let own = transcripts.iter().flat_map(|each| [each.outlet.as_fd(), each.file.as_fd()]);
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&own.chain([theirs.as_fd()]).collect::<Vec<_>>()) };
            processes::expose_to_oom_killer();
            if user::assume(account).is_err() || SigSet::all().thread_block().is_err() {
                return 1;
            }
            copy(&mut transcripts, &theirs, tasks);
            0
        })?;
        Ok(Self { pid, leash: Some(leash) })
    }

    pub fn release(&self) {
        // This fails only if the scribe has gone.
        self.leash.iter().for_each(|leash| _ = shutdown(leash.as_raw_fd(), Shutdown::Write));
    }

    /// Readable when [`Self::listen`] has work.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.leash.as_ref().map(AsFd::as_fd)
    }

    /// What the user must be told of output that was lost.
    pub fn listen(&mut self) -> Option<String> {
        match descriptors::receive(self.fd()?) {
            Received::Message(text, _) => return Some(String::from_utf8_lossy(&text).into()),
            Received::Closed => self.leash = None,
            Received::Nothing => {}
        }
        None
    }
}

/// What a file does not take is dropped, as a full disk must not kill the tasks, and may have room later.
fn copy(transcripts: &mut Vec<Transcript>, leash: &OwnedFd, tasks: u32) {
    let (mut buffer, mut has_complained) = (Buffer::default(), false);
    while !transcripts.is_empty() {
        let mut interests = Interests::default();
        for fd in transcripts.iter().map(|each| each.outlet.as_fd()).chain([leash.as_fd()]) {
            interests.add(fd, true, false);
        }
        let ready = interests.wait(None);
        let is_last = ready.has(leash);
        transcripts.retain_mut(|each| {
            let data = match (is_last, ready.has(&each.outlet)) {
                (true, _) => {
                    each.outlet.drain(&mut buffer).into_iter().flat_map(|output| output.data).collect()
                }
                (false, true) => each.outlet.read(&mut buffer).map(|output| output.data).unwrap_or_default(),
                (false, false) => return true,
            };
            match each.write(&data, tasks) {
                // A named pipe has lost its reader, and so must the task's own.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return false,
                Err(error) if !std::mem::replace(&mut has_complained, true) => {
                    let (rank, why) = (each.outlet.rank, describe(&error));
                    let text = format!("output of task {rank} is lost, as its file cannot be written: {why}");
                    // Without its supervisor the step is over anyway.
                    let _ = descriptors::send(leash.as_fd(), text.as_bytes(), &[]);
                }
                _ => {}
            }
            !each.outlet.has_ended()
        });
    }
}
