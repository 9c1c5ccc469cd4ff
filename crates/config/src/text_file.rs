//! Reads a text file however an editor saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    // Opening a FIFO would block, and a device may never end.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(decode(&bytes))
}

/// Whether nothing is at this path. A dangling link or a closed folder is for [`read`] to report.
pub(crate) fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// UTF-8 or marked UTF-16, with `\n` line ends. Other bytes become U+FFFD, which does no harm in a comment.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Byte order marks also turn up inside files that were joined with cat.
    text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{200b}'], "")
}
