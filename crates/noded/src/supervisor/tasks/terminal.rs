//! Pseudo-terminals, for `--pty` and `--unbuffered`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, InputFlags, LocalFlags, OutputFlags, SetArg, Termios};
use sluice_model::link::{Terminal, WindowSize};

/// Our end and the task's, of a terminal like the user's own.
pub fn like(terminal: &Terminal) -> io::Result<(File, OwnedFd)> {
    open(terminal.size, |settings| {
        let Some(modes) = &terminal.modes else { return };
        settings.input_flags = InputFlags::from_bits_truncate(modes.input);
        settings.output_flags = OutputFlags::from_bits_truncate(modes.output);
        settings.local_flags = LocalFlags::from_bits_truncate(modes.local);
        settings.control_chars.iter_mut().zip(&modes.characters).for_each(|(ours, theirs)| *ours = *theirs);
    })
}

/// One that changes no byte. A C library does not hold back lines written to it.
pub fn transparent() -> io::Result<(File, OwnedFd)> {
    open(WindowSize::default(), termios::cfmakeraw)
}

fn open(size: WindowSize, adjust: impl FnOnce(&mut Termios)) -> io::Result<(File, OwnedFd)> {
    let ends = openpty(&winsize(size), None)?;
    let mut settings = termios::tcgetattr(&ends.slave)?;
    adjust(&mut settings);
    termios::tcsetattr(&ends.slave, SetArg::TCSANOW, &settings)?;
    Ok((ends.master.into(), ends.slave))
}

fn winsize(size: WindowSize) -> Winsize {
    let [ws_row, ws_col, ws_xpixel, ws_ypixel] =
        [size.rows, size.columns, size.width_pixels, size.height_pixels]
            .map(|count| u16::try_from(count).unwrap_or(u16::MAX));
    Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel }
}

/// The kernel signals the program in the foreground.
pub fn resize(ours: impl AsFd, size: WindowSize) {
    // SAFETY: the kernel reads one `winsize`, which outlives the call. It fails only on a closed terminal.
    unsafe { libc::ioctl(ours.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &winsize(size)) };
}

/// Makes standard input the controlling terminal of this process, which leads a session.
pub fn take_control() -> nix::Result<()> {
    // SAFETY: this request takes a number, and no pointer.
    nix::Error::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) }).map(drop)
}
