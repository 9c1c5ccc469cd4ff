//! Input that may come from a file.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, anyhow};
use sluice_model::hostlist;

const MAX_HOST_FILE_BYTES: usize = 16 << 20;

/// Reads to the end, but gives up as soon as there are more than `limit` bytes.
pub fn read_limited(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// A host list, or the path of a file of them if the text holds a slash.
pub fn hosts(text: &str) -> Result<Vec<String>> {
    if text.contains('/') { host_file(text) } else { Ok(hostlist::expand(text)?) }
}

/// Host lists on any number of lines, with `#` comments.
pub fn host_file(path: &str) -> Result<Vec<String>> {
    let bytes = File::open(path).and_then(|file| read_limited(file, MAX_HOST_FILE_BYTES));
    let bytes = bytes.map_err(|why| anyhow!("cannot read {path}: {why}"))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut names = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let list = line.split_once('#').map_or(line, |(list, _)| list);
        names.extend(hostlist::expand(list).map_err(|why| anyhow!("{path}:{number}: {why}"))?);
        anyhow::ensure!(
            names.len() <= hostlist::MAX_HOSTS,
            "{path} names more than {} hosts",
            hostlist::MAX_HOSTS
        );
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_file_reads_as_people_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}a[1-2] # rack one\r\n\r\n b1, b2\r\n").unwrap();
        assert_eq!(hosts(file.path().to_str().unwrap()).unwrap(), ["a1", "a2", "b1", "b2"]);
    }

    #[test]
    fn endless_input_is_refused() {
        assert!(read_limited(io::repeat(b'a'), 1 << 20).unwrap_err().to_string().contains("1 MiB"));
    }
}
