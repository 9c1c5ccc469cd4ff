//! sbcast: copies a file to a job's nodes.

mod libraries;
mod transfer;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::ids::JobRef;
pub use transfer::{Transfer, library_folder, send};

use crate::input;
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};

const NAME: &str = SYNTAX.name;

pub const SYNTAX: Syntax = Syntax {
    operands: "SOURCE DESTINATION",
    after_help: "The destination should be on each node's own disk. A relative one is in BcastParameters=DestDir, or \
                 else in this directory.\n\nExample:\n  sbcast --compress weights.pt /tmp/weights.pt",
    ..Syntax::new("sbcast", "Copy a file to the nodes of a job", OPTIONS)
};

type O = OptionSpec;

#[rustfmt::skip]
const OPTIONS: &[OptionSpec] = &[
    O::value("jobid", "JOB[+COMPONENT][.STEP]", "The job or step; by default the job that this runs in").short('j')
        .env(&["SLURM_JOBID", "SLURM_JOB_ID"]),
    O::value("nodelist", "HOSTS", "Only these of its nodes").short('w'),
    O::flag("force", "Replace a file that exists").short('f').env(&["SBCAST_FORCE"]),
    O::flag("preserve", "Keep the file's times as well as its mode").short('p').env(&["SBCAST_PRESERVE"]),
    O::optional("compress", "lz4|none", "Compress the data on its way").short('C').env(&["SBCAST_COMPRESS"]),
    O::optional("send-libs", "yes|no", "Also copy a program's shared libraries, to DESTINATION_libs")
        .env(&["SBCAST_SEND_LIBS"]),
    O::value("exclude", "FOLDERS|NONE", "Leave out the libraries in these folders").env(&["SBCAST_EXCLUDE"]),
    O::value("size", "BYTES", "Send blocks no larger than this, with k or m; the most is 64k").short('s')
        .env(&["SBCAST_SIZE"]),
    O::value("timeout", "SECONDS", "Give up on a node that takes nothing for this long; 60 by default").short('t')
        .env(&["SBCAST_TIMEOUT"]),
    O::value("treewidth", "N|off", "Connect to at most this many nodes at a time").short('F').aliases(&["fanout"])
        .env(&["SBCAST_FANOUT"]),
    O::flag("verbose", "Name each file as it is sent").short('v'),
    O::flag("no-allocation", "Copy to nodes outside any job").short('Z').unsupported(),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, run)
}

fn run(options: Options) -> Result<ExitCode> {
    let [source, destination] = &options.operands[..] else {
        bail!("Need two file names, have {} names", options.operands.len());
    };
    let job: JobRef = options.parse("jobid")?.context(
        "Need a job id to run this command. Run from within a Slurm job or use the --jobid option.",
    )?;
    let destination = destination.to_str().context("the destination's name is not valid UTF-8")?;
    ensure!(!destination.is_empty() && !destination.ends_with('/'), "Target filename cannot be a directory.");
    let mut cluster = Cluster::new(NAME)?;
    let mut settings = cluster.launch_settings()?;
    settings.width = options.read("treewidth", width)?.unwrap_or(settings.width);

    let destination = Path::new(settings.broadcast_folder.as_deref().unwrap_or(".")).join(destination);
    let transfer = read(&options, Transfer::new(source.into(), input::absolute(destination)?, &settings))?;
    send(NAME, &mut cluster, &settings, &job, &transfer, None)?;
    Ok(ExitCode::SUCCESS)
}

fn read(options: &Options, default: Transfer) -> Result<Transfer> {
    let seconds = options.read("timeout", str::parse::<u32>)?.filter(|seconds| *seconds > 0);
    Ok(Transfer {
        force: options.has("force"),
        preserve: options.has("preserve"),
        compress: options.read("compress", compression)?.unwrap_or(default.compress),
        libraries: options.read("send-libs", wanted)?.unwrap_or(default.libraries),
        excluded: options.read("exclude", excluded)?.unwrap_or(default.excluded),
        nodes: options.read("nodelist", input::hosts)?,
        block_bytes: options
            .read("size", block_size)?
            .filter(|size| *size > 0)
            .unwrap_or(default.block_bytes),
        patience: seconds.map_or(default.patience, |seconds| Duration::from_secs(seconds.into())),
        verbose: options.has("verbose"),
        ..default
    })
}

/// `--compress[=lz4|none]`
pub fn compression(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "" | "lz4" => Ok(true),
        "none" => Ok(false),
        _ => bail!("expected lz4 or none"),
    }
}

/// `--send-libs[=yes|no]`
pub fn wanted(text: &str) -> Result<bool> {
    Ok(text.is_empty() || input::yes_or_no(text)?)
}

/// Absolute folders, or `NONE`.
pub fn excluded(text: &str) -> Result<Vec<String>> {
    let folders = if text.eq_ignore_ascii_case("none") { Vec::new() } else { input::names(text) };
    ensure!(folders.iter().all(|folder| folder.starts_with('/')), "expected absolute folders, or NONE");
    Ok(folders)
}

fn width(text: &str) -> Result<u32> {
    Ok(if text.eq_ignore_ascii_case("off") { u32::MAX } else { input::count(text)? })
}

fn block_size(text: &str) -> Result<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" => Some(1),
        "k" => Some(1 << 10),
        "m" => Some(1 << 20),
        _ => None,
    };
    let size = unit.zip(digits.parse().ok()).map(|(unit, count): (usize, usize)| count.saturating_mul(unit));
    size.context("expected a number of bytes, with k or m if you like")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_of_slurm_is_classed() {
        crate::options::assert_covers(
            OPTIONS,
            "--compress --exclude --force --jobid --no-allocation --nodelist --preserve --send-libs --size
             --timeout --treewidth --verbose --version",
        );
    }

    #[test]
    fn block_sizes_take_a_unit() {
        assert_eq!(["512", "4k", "8M"].map(|text| block_size(text).unwrap()), [512, 4096, 8 << 20]);
        assert!(["", "k", "-1", "1g", "1é"].iter().all(|text| block_size(text).is_err()));
    }
}
