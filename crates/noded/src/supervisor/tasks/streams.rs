//! Where each task's standard streams lead, and the supervisor's ends of those that pass through it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use sluice_model::link::{Route, Stream, TaskLaunch, WindowSize};

use super::audience::Audience;
use super::inlet::Inlet;
use super::outlet::{Buffer, Outlet};
use super::terminal;
use crate::descriptors::{self, Interests, Ready};
use crate::launch::plan::Account;
use crate::supervisor::client::Piece;
use crate::supervisor::user;

/// Ctrl-D, which is how a terminal's input ends.
const END_OF_TEXT: Bytes = Bytes::from_static(b"\x04");

/// What one stream of a task is connected to. With neither, it is `/dev/null`.
#[derive(Default)]
pub struct Wire {
    /// Of a pipe or terminal.
    pub end: Option<OwnedFd>,
    /// For the task to open. With an end too, the scribe writes it.
    pub file: Option<PathBuf>,
}

/// A task's input, output and error.
pub struct Wiring {
    pub wires: [Wire; 3],
    pub has_terminal: bool,
}

#[derive(Default)]
pub struct Streams {
    inlets: Vec<Inlet>,
    outlets: Vec<Outlet>,
    /// Those that are for files, until the tasks have opened these.
    pub for_scribe: Vec<Outlet>,
    /// The rank that has `--pty`.
    terminal: Option<u32>,
    buffer: Buffer,
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

impl Streams {
    /// `expand` fills in a pattern for the task.
    pub fn wire(
        &mut self,
        launch: &TaskLaunch,
        rank: u32,
        account: &Account,
        expand: impl Fn(&str) -> String,
    ) -> io::Result<Wiring> {
        let terminal = launch.terminal.as_ref().filter(|terminal| terminal.rank == rank);
        let wires = match terminal {
            Some(terminal) => {
                let (ours, theirs) = terminal::like(terminal)?;
                descriptors::set_nonblocking(&ours)?;
                self.terminal = Some(rank);
                self.inlets.push(Inlet::new(rank, ours.try_clone()?));
                self.outlets.push(Outlet::new(rank, Stream::Output, ours, false));
                [theirs.try_clone()?, theirs.try_clone()?, theirs]
                    .map(|end| Wire { end: Some(end), file: None })
            }
            None => {
                let file = |route: &Route| match route {
                    Route::File(pattern) => {
                        Some(Path::new(OsStr::from_bytes(&launch.work_dir)).join(expand(pattern)))
                    }
                    _ => None,
                };
                [
                    Wire { end: self.wire_input(&launch.input, rank)?, file: file(&launch.input) },
                    Wire { end: self.wire_output(launch, Stream::Output, rank)?, file: file(&launch.output) },
                    Wire { end: self.wire_output(launch, Stream::Error, rank)?, file: file(&launch.error) },
                ]
            }
        };
        // Or the task could not open /dev/stdout.
        wires.iter().flat_map(|wire| &wire.end).try_for_each(|end| user::give_to(account, end))?;
        Ok(Wiring { wires, has_terminal: terminal.is_some() })
    }

    fn wire_input(&mut self, route: &Route, rank: u32) -> io::Result<Option<OwnedFd>> {
        if !leads_to_client(route, rank) {
            return Ok(None);
        }
        let (theirs, ours) = pipe()?;
        descriptors::set_nonblocking(&ours)?;
        self.inlets.push(Inlet::new(rank, ours.into()));
        Ok(Some(theirs))
    }

    fn wire_output(&mut self, launch: &TaskLaunch, stream: Stream, rank: u32) -> io::Result<Option<OwnedFd>> {
        let route = if stream == Stream::Output { &launch.output } else { &launch.error };
        let outlets = match route {
            Route::File(_) if launch.label => &mut self.for_scribe,
            _ if leads_to_client(route, rank) => &mut self.outlets,
            _ => return Ok(None),
        };
        let (ours, theirs) = match launch.unbuffered && stream == Stream::Output {
            true => terminal::transparent()?,
            false => pipe().map(|(ours, theirs)| (File::from(ours), theirs))?,
        };
        descriptors::set_nonblocking(&ours)?;
        outlets.push(Outlet::new(rank, stream, ours, !launch.unbuffered));
        Ok(Some(theirs))
    }

    /// Without room for output the tasks' pipes fill up, and the tasks wait.
    pub fn watch<'a>(&'a self, interests: &mut Interests<'a>, has_room: bool) {
        self.inlets.iter().for_each(|inlet| interests.add(inlet.as_fd(), false, inlet.is_waiting()));
        self.outlets.iter().for_each(|outlet| interests.add(outlet.as_fd(), has_room, false));
    }

    pub fn relay(&mut self, ready: &Ready, audience: &mut Audience) {
        let mut served = 0;
        for outlet in &mut self.outlets {
            if !audience.has_room() {
                break;
            }
            served += 1;
            if let Some(output) = ready.has(&*outlet).then(|| outlet.read(&mut self.buffer)).flatten() {
                audience.show(output);
            }
        }
        // The next turn starts with those that had no room in this one.
        self.outlets.rotate_left(served);
        self.outlets.retain(|outlet| !outlet.has_ended());
    }

    /// Sends what a task that has ended wrote last, if there is room, so that it comes before the news.
    pub fn task_ended(&mut self, rank: u32, audience: &mut Audience) {
        self.inlets.retain(|inlet| inlet.rank != rank);
        for outlet in self.outlets.iter_mut().filter(|outlet| outlet.rank == rank) {
            // A line, the rest without a newline, and the end. Its children may write for ever.
            for _ in 0..3 {
                if let Some(output) = audience.has_room().then(|| outlet.read(&mut self.buffer)).flatten() {
                    audience.show(output);
                }
            }
        }
    }

    /// Whether any stream for srun has yet to be read to its end.
    pub fn has_outlets(&self) -> bool {
        self.outlets.iter().any(|outlet| !outlet.has_ended())
    }

    /// Once the step has no process.
    pub fn drain(&mut self, audience: &mut Audience) {
        self.inlets.clear();
        for mut outlet in self.outlets.drain(..) {
            outlet.drain(&mut self.buffer).into_iter().for_each(|output| audience.show(output));
        }
    }

    /// For one rank, or for all.
    pub fn give(&mut self, rank: Option<u32>, piece: Piece) {
        let (piece, inlets) = (Rc::new(piece), self.inlets.iter_mut());
        inlets
            .filter(|inlet| rank.is_none_or(|rank| rank == inlet.rank))
            .for_each(|inlet| inlet.push(&piece));
    }

    pub fn end_input(&mut self) {
        for inlet in &mut self.inlets {
            match self.terminal == Some(inlet.rank) {
                true => inlet.push(&Rc::new(Piece::unowed(END_OF_TEXT))),
                false => inlet.close(),
            }
        }
    }

    /// What the tasks have had no room for, from commands that have gone.
    pub fn drop_orphaned_input(&mut self) {
        self.inlets.iter_mut().for_each(Inlet::drop_orphaned);
    }

    pub fn feed(&mut self) {
        self.inlets.retain_mut(Inlet::feed);
    }

    pub fn resize(&self, size: WindowSize) {
        if let Some(outlet) = self.outlets.iter().find(|outlet| self.terminal == Some(outlet.rank)) {
            terminal::resize(outlet, size);
        }
    }

    /// A shell ignores SIGTERM, but ends when its terminal goes.
    pub fn hang_up(&mut self) {
        self.inlets.retain(|inlet| self.terminal != Some(inlet.rank));
        self.outlets.retain(|outlet| self.terminal != Some(outlet.rank));
    }
}

fn leads_to_client(route: &Route, rank: u32) -> bool {
    *route == Route::Client || *route == Route::Rank(rank)
}
