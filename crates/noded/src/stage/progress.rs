//! Telling the user what takes time.

use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sluice_model::size_text;

/// The pause between lines doubles, so that a long copy does not fill the job's output.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub fn say(line: impl Display) {
    // Without a listener the work is about to be killed.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub struct Progress {
    verb: &'static str,
    total: u64,
    done: AtomicU64,
    /// When the next line is due, and the pause before it.
    next: Mutex<(Instant, Duration)>,
}

impl Progress {
    pub fn new(verb: &'static str, total: u64) -> Self {
        Self { verb, total, done: 0.into(), next: (Instant::now() + FIRST_PAUSE, FIRST_PAUSE).into() }
    }

    pub fn add(&self, bytes: u64) {
        let done = (self.done.fetch_add(bytes, Relaxed) + bytes).min(self.total);
        if let Some(mut next) = self.next.try_lock().ok().filter(|next| next.0 <= Instant::now()) {
            let pause = LONGEST_PAUSE.min(next.1 * 2);
            *next = (Instant::now() + pause, pause);
            let percent = u128::from(done) * 100 / u128::from(self.total.max(1));
            say(format_args!("{} {} of {} ({percent}%)", self.verb, size_text(done), size_text(self.total)));
        }
    }

    /// For a try that has failed.
    pub fn take_back(&self, bytes: u64) {
        self.done.fetch_sub(bytes, Relaxed);
    }
}
