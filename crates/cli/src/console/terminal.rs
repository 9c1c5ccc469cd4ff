//! The user's terminal under `--pty`.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use bytes::Bytes;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use sluice_model::link::{TerminalModes, WindowSize};

/// Dropping it puts the terminal back as it was found.
pub struct UserTerminal {
    file: File,
    found: Termios,
    is_raw: bool,
}

pub fn is_in_background(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|foreground| foreground != getpgrp())
}

impl UserTerminal {
    /// Fails if the file is no terminal.
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { found: tcgetattr(&file)?, file, is_raw: false })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn is_raw(&self) -> bool {
        self.is_raw
    }

    /// Passes every key on as it is typed. In the background this stops the command until it is brought back.
    pub fn make_raw(&mut self) {
        let mut raw = self.found.clone();
        cfmakeraw(&mut raw);
        self.is_raw |= tcsetattr(&self.file, SetArg::TCSANOW, &raw).is_ok();
    }

    pub fn restore(&mut self) {
        // From the background the terminal is the shell's, which has set it as it likes.
        if std::mem::take(&mut self.is_raw) && !is_in_background(&self.file) {
            let _ = tcsetattr(&self.file, SetArg::TCSANOW, &self.found);
        }
    }

    pub fn modes(&self) -> TerminalModes {
        let found = libc::termios::from(self.found.clone());
        let characters = Bytes::copy_from_slice(&found.c_cc);
        TerminalModes { input: found.c_iflag, output: found.c_oflag, local: found.c_lflag, characters }
    }

    /// Zero if the terminal does not say.
    pub fn size(&self) -> WindowSize {
        let mut size = MaybeUninit::<libc::winsize>::zeroed();
        // SAFETY: TIOCGWINSZ writes one winsize or nothing, and a zeroed one is valid.
        let size = unsafe {
            libc::ioctl(self.file.as_raw_fd(), libc::TIOCGWINSZ, size.as_mut_ptr());
            size.assume_init()
        };
        WindowSize {
            rows: size.ws_row.into(),
            columns: size.ws_col.into(),
            width_pixels: size.ws_xpixel.into(),
            height_pixels: size.ws_ypixel.into(),
        }
    }
}

impl Drop for UserTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}
