//! One line on a terminal's standard error that says how far a replay has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const REDRAW_PAUSE: Duration = Duration::from_millis(200);
/// Back to the first column, and clear the line.
const WIPE: &str = "\r\x1b[K";
/// With the counts, a name this long fits 80 columns.
const LONGEST_NAME: usize = 24;

pub struct Progress {
    name: String,
    total: usize,
    /// `None` if standard error is no terminal.
    next_draw: Option<Instant>,
}

impl Progress {
    pub fn new(name: &str, total: usize) -> Self {
        let name = name.chars().skip(name.chars().count().saturating_sub(LONGEST_NAME)).collect();
        Self { name, total, next_draw: io::stderr().is_terminal().then(Instant::now) }
    }

    pub fn show(&mut self, done: usize, waiting: usize) {
        if self.next_draw.is_some_and(|due| due <= Instant::now()) {
            let Self { name, total, .. } = self;
            let percent = 100 * done / (*total).max(1);
            let _ =
                write!(io::stderr(), "{WIPE}{name}: {percent}%, {done} of {total} jobs, {waiting} waiting");
            self.next_draw = Some(Instant::now() + REDRAW_PAUSE);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.next_draw.is_some() {
            let _ = write!(io::stderr(), "{WIPE}");
        }
    }
}
