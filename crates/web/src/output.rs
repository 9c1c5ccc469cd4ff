//! Reads part of a job's output. It is a process of its own, which is the job's owner.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::libc;
use schemars::JsonSchema;
use serde::Serialize;

const MAX_BYTES: u64 = 256 << 10;

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    /// False until the job has made the file, or if the console's host cannot see it.
    exists: bool,
    /// Where the text begins, in bytes.
    offset: u64,
    text: String,
    /// The offset to go on from.
    next: u64,
    size: u64,
}

/// Without an offset, or with one beyond a file that has begun afresh, it reads the end.
fn read(path: &Path, offset: Option<u64>) -> Result<Output> {
    let mut file = match File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
    {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Output::default()),
        opened => opened?,
    };
    let (found, mut bytes) = (file.metadata()?, Vec::new());
    ensure!(found.is_file(), "it is not a file");
    let offset =
        offset.filter(|offset| *offset <= found.len()).unwrap_or(found.len().saturating_sub(MAX_BYTES));
    file.seek(SeekFrom::Start(offset))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    // A character that is cut in two is left for the next read.
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    let length = bytes.len() - if is_cut { tail.len() } else { 0 };
    Ok(Output {
        exists: true,
        offset,
        text: String::from_utf8_lossy(&bytes[..length]).into(),
        next: offset + length as u64,
        size: found.len(),
    })
}

pub fn print(path: &Path, offset: Option<u64>) -> Result<()> {
    let output = read(path, offset).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(serde_json::to_writer(io::BufWriter::new(io::stdout()), &output)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_character_waits_for_its_rest_and_a_shorter_file_is_read_afresh() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"a\xffb\xe2\x82").unwrap();
        let output = read(file.path(), Some(99)).unwrap();
        assert_eq!((output.offset, &*output.text, output.next), (0, "a\u{fffd}b", 3));
    }
}
