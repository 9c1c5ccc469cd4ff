//! What every command does around its work: reach the cluster, report errors, exit.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::input;
use crate::options::{Options, Syntax};

/// The status that a shell reports for a command ended by SIGPIPE.
const READER_LEFT: u8 = 128 + libc::SIGPIPE as u8;

/// Reads the options and runs a command's body. An error is printed as `NAME: error: ...`, with status 1.
pub fn run(
    syntax: &Syntax,
    arguments: Vec<OsString>,
    body: impl AsyncFnOnce(Options) -> Result<ExitCode>,
) -> ExitCode {
    let options = match syntax.read(arguments) {
        Ok(options) => options,
        Err(status) => return status,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    finish(syntax.name, runtime.context("cannot start").and_then(|runtime| runtime.block_on(body(options))))
}

/// SIGPIPE stays ignored, or a daemon's restart could end the command. A reader that left shows as a
/// bare `io::Error` instead, and ends the command quietly.
pub fn finish(command: &str, outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|failure| {
        if failure.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(READER_LEFT);
        }
        error(command, format_args!("{failure:#}"));
        ExitCode::FAILURE
    })
}

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_ref()).and_then(|()| output.flush()).context("cannot write the output")
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn error(command: &str, message: impl Display) {
    note(format_args!("{command}: error: {message}"));
}

/// Checks the value of `--clusters`, which may name only this cluster, or `all`.
pub fn check_clusters(asked: &str, cluster_name: &str) -> Result<()> {
    for name in input::items(asked) {
        let is_ours = name.eq_ignore_ascii_case(cluster_name) || name.eq_ignore_ascii_case("all");
        ensure!(is_ours, "No cluster '{name}' known: this cluster is '{cluster_name}'");
    }
    Ok(())
}
