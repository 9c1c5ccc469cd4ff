//! Where the tasks' standard streams lead: `--input`, `--output`, `--error` and `--pty`.
//!
//! A file for the whole step is opened here, and one for each node or task is left to the nodes.

use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_model::file_pattern::{PatternScope, PatternValues, TaskValues};
use sluice_model::interactive::RunningJob;
use sluice_model::link::{Route, TaskLaunch, Terminal};
use sluice_model::spec::OpenMode;
use sluice_model::step::StepLayout;

use super::{NAME, inherited};
use crate::console::{UserTerminal, duplicate};
use crate::options::Options;
use crate::session;

/// The local ends of one part's streams.
pub struct Ends {
    pub input: Option<File>,
    pub output: File,
    pub error: File,
}

/// The terminal of `--pty`. As in Slurm, without one the option is dropped.
pub fn terminal(options: &Options) -> Result<Option<UserTerminal>> {
    let Some(given) = options.last("pty") else { return Ok(None) };
    let is_redirected = ["input", "output", "error"].iter().any(|long| inherited::is_typed(options, long));
    ensure!(!is_redirected, "--error/--input/--output are incompatible with --pty");
    let number = given.read(|text| if text.is_empty() { Ok(0) } else { text.parse::<u16>() })?;
    let number = RawFd::from(number);
    // SAFETY: fcntl only asks whether the descriptor is open.
    ensure!(unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0, given.invalid("that descriptor is not open"));
    // SAFETY: it is open, and nothing closes it while it is duplicated.
    let terminal = UserTerminal::new(duplicate(unsafe { BorrowedFd::borrow_raw(number) })?);
    if terminal.is_err() {
        session::error(NAME, "Not using a pseudo-terminal, disregarding --pty option");
    }
    Ok(terminal.ok())
}

/// Gives rank 0 the terminal, and the other ranks nothing.
pub fn join_terminal(options: &Options, terminal: &UserTerminal, launch: &mut TaskLaunch) -> Result<Ends> {
    launch.terminal = Some(Terminal { rank: 0, size: terminal.size(), modes: Some(terminal.modes()) });
    (launch.input, launch.output, launch.error) = (Route::Rank(0), Route::Rank(0), Route::Rank(0));
    launch.unbuffered = true;
    let has_own_descriptor = options.value("pty").is_some_and(|number| number != "0");
    let output = if has_own_descriptor { duplicate(terminal.file())? } else { duplicate(io::stdout())? };
    Ok(Ends { input: Some(duplicate(terminal.file())?), output, error: duplicate(io::stderr())? })
}

/// One part of a step that has been given its resources.
pub struct Placed<'a> {
    pub layout: &'a StepLayout,
    pub job: &'a RunningJob,
    /// In all parts.
    pub tasks: u32,
}

impl Placed<'_> {
    /// Sets the routes of `launch`, and opens the files that are srun's to open.
    pub fn open(&self, options: &Options, launch: &mut TaskLaunch) -> Result<Ends> {
        let (input, output, error);
        (launch.input, input) = self.route(options.value("input"));
        (launch.output, output) = self.route(options.value("output"));
        (launch.error, error) = self.route(options.value("error").or(options.value("output")));
        let input = match (input, &launch.input) {
            (Some(path), _) => {
                Some(File::open(&path).map_err(|why| anyhow!("Could not open stdin file {path}: {why}"))?)
            }
            (None, Route::Client | Route::Rank(_)) => Some(duplicate(io::stdin())?),
            (None, _) => None,
        };
        let append = launch.open_mode == Some(OpenMode::Append);
        let open = |path: &str, stream| {
            create(Path::new(path), append).with_context(|| format!("Could not open {stream} file {path}"))
        };
        Ok(Ends {
            input,
            output: output.map_or_else(|| Ok(duplicate(io::stdout())?), |path| open(&path, "stdout"))?,
            error: error.map_or_else(|| Ok(duplicate(io::stderr())?), |path| open(&path, "stderr"))?,
        })
    }

    /// With the file that stands in for srun's own stream, if one does.
    fn route(&self, text: Option<&str>) -> (Route, Option<String>) {
        let Some(text) =
            text.filter(|text| !text.is_empty() && *text != "-" && !text.eq_ignore_ascii_case("all"))
        else {
            return (Route::Client, None);
        };
        match text.parse::<u32>() {
            Ok(rank) if rank < self.tasks => (Route::Rank(rank), None),
            _ if text.eq_ignore_ascii_case("none") || text == "/dev/null" => (Route::Nowhere, None),
            _ if PatternScope::of(text) != PatternScope::Step => (Route::File(text.into()), None),
            _ => (Route::Client, Some(self.expand(text))),
        }
    }

    fn expand(&self, pattern: &str) -> String {
        let values = PatternValues {
            job: self.layout.attempt.job,
            array: self.job.array.as_ref().map(|part| (part.array, part.index())),
            name: &self.job.spec.name,
            user: &self.job.owner.user,
            node: None,
            restarts: self.layout.attempt.number,
        };
        values.expand_for_task(pattern, TaskValues { step: self.layout.step, node_index: 0, rank: 0 })
    }
}

/// It is always written at its end, since other steps may have it open too.
fn create(path: &Path, append: bool) -> io::Result<File> {
    let open = || File::options().create(true).append(true).open(path);
    let file = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| open())?
        }
        file => file?,
    };
    if !append && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}
