//! The process that writes labelled output to files. It is the user's, since with root's rights a write
//! could pass a quota, and it is not the supervisor, since a write may hang.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use sluice_model::label::label;

use super::outlet::{Buffer, Outlet};
use crate::descriptors::{self, Interests};
use crate::launch::plan::Account;
use crate::processes;
use crate::supervisor::user;

pub struct Scribe {
    pub pid: Pid,
    /// Its closing tells the scribe to write what is left, and exit.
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

    /// False if the file takes no more. Its task then finds its pipe broken.
    fn write(&mut self, data: &[u8], tasks: u32) -> bool {
        let mut labelled = Vec::new();
        label(&mut labelled, data, self.outlet.rank, tasks, &mut self.mid_line);
        // The next label must start a line.
        if self.outlet.has_ended() && self.mid_line && !data.is_empty() {
            labelled.push(b'\n');
        }
        self.file.write_all(&labelled).is_ok()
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

    pub fn release(&mut self) {
        self.leash = None;
    }
}

fn copy(transcripts: &mut Vec<Transcript>, leash: &OwnedFd, tasks: u32) {
    let mut buffer = Buffer::default();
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
            each.write(&data, tasks) && !each.outlet.has_ended()
        });
    }
}
