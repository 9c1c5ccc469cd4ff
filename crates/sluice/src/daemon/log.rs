//! A daemon's log: one line an event, with the local time.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use sluice_config::LogLevel;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::files::{make_parent, open_private};

/// Further lines are dropped while this many wait to be written.
const MAX_QUEUED_LINES: usize = 16_384;

static FILE: OnceLock<PathBuf> = OnceLock::new();
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

pub fn start(file: Option<&Path>, level: LogLevel) -> Result<()> {
    let writer: Box<dyn Write + Send> = match file {
        Some(path) => {
            let file = make_parent(path)
                .and_then(|()| open_private(path))
                .with_context(|| format!("cannot open the log {}", path.display()))?;
            Box::new(LogFile { path: FILE.get_or_init(|| path.into()), file })
        }
        None => Box::new(io::stderr()),
    };
    // On a thread of its own, so that a log on a hung file system stops no scheduling and no heartbeat.
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .thread_name("log")
        .finish(writer);
    *WRITER.lock().unwrap_or_else(PoisonError::into_inner) = Some(guard);
    let ours = match level {
        LogLevel::Error => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let clock: fn(&mut Writer<'_>) -> std::fmt::Result =
        |line| write!(line, "{}", jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%.3f"));
    tracing_subscriber::fmt()
        .with_writer(writer)
        .with_timer(clock)
        .with_target(false)
        .with_max_level(ours)
        .log_internal_errors(false)
        .finish()
        .with(Targets::new().with_target("sluice", ours).with_default(LevelFilter::WARN))
        .try_init()?;
    Ok(())
}

/// Gives the lines that wait a second to be written.
pub fn finish() {
    WRITER.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// Whether the log is a file that standard error does not lead to.
pub fn goes_elsewhere_than_stderr() -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    FILE.get().is_some_and(|log| inode(log) != inode(Path::new("/proc/self/fd/2")))
}

/// Opens its path again for each line, so that rotating the log takes no signal.
struct LogFile {
    path: &'static Path,
    /// The last that could be opened.
    file: File,
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(file) = open_private(self.path) {
            self.file = file;
        }
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
