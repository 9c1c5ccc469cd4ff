//! Reading the tasks' input, on a thread, one chunk each time that it is asked for.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use bytes::Bytes;
use sluice_model::link::CHUNK_BYTES;

use super::{Progress, terminal};
use crate::links::{Poster, wait_readable};

/// Nothing tells a running process that it was brought to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(200);

pub struct Source {
    /// The peers whose tasks read it.
    pub readers: Vec<u32>,
    /// A chunk is being read, or the input has ended.
    pub is_busy: bool,
    requests: Sender<()>,
}

impl Source {
    /// Each request is answered with [`Progress::Read`] and `number`.
    pub fn new(
        mut file: File,
        readers: Vec<u32>,
        number: usize,
        progress: Poster<Progress>,
    ) -> io::Result<Self> {
        let (requests, asked) = channel();
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            for () in asked {
                let chunk =
                    read(&mut file, &mut buffer).map(|count| Bytes::copy_from_slice(&buffer[..count]));
                progress.post(Progress::Read(number, chunk));
            }
        })?;
        Ok(Self { readers, is_busy: false, requests })
    }

    pub fn request(&mut self) {
        self.is_busy = true;
        // The thread ends only when the source is dropped.
        let _ = self.requests.send(());
    }
}

fn read(file: &mut File, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match file.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                drop(wait_readable(&[file.as_fd()], None)?)
            }
            // With SIGTTIN blocked, a read from the background fails where it would have stopped srun.
            Err(error) if error.raw_os_error() == Some(libc::EIO) && terminal::is_in_background(&*file) => {
                std::thread::sleep(FOREGROUND_CHECK);
            }
            // nohup leaves an input that cannot be read.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => return Ok(0),
            outcome => return outcome,
        }
    }
}
