//! Lists and hashes a folder's files.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use ring::digest::{self, SHA256};
use sluice_model::dataset::{DataFile, MAX_FILES};
use sluice_model::size_text;

use crate::session;

/// Shared file systems answer many readers far faster than one.
const READERS: usize = 16;
const BUFFER_BYTES: usize = 1 << 20;
const PROGRESS_PAUSE: Duration = Duration::from_secs(5);

/// In the manifest's order, and without their hashes. A link stands for what it leads to.
pub fn list(folder: &Path) -> Result<Vec<DataFile>> {
    let is_folder = folder.metadata().with_context(|| format!("cannot read {}", folder.display()))?.is_dir();
    ensure!(is_folder, "{} is not a folder", folder.display());
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true) {
        let unreadable = |error: walkdir::Error| match (error.path(), error.io_error()) {
            (Some(path), Some(cause)) => anyhow!("cannot read {}: {cause}", path.display()),
            _ => error.into(),
        };
        let entry = entry.map_err(unreadable)?;
        if !entry.file_type().is_dir() {
            ensure!(entry.file_type().is_file(), "{} is neither a file nor a folder", entry.path().display());
            ensure!((files.len() as u64) < MAX_FILES, "a version may have {MAX_FILES} files");
            let path = Bytes::copy_from_slice(entry.path().strip_prefix(folder)?.as_os_str().as_bytes());
            files.push(DataFile {
                path,
                size: entry.metadata().map_err(unreadable)?.len(),
                sha256: Bytes::new(),
            });
        }
    }
    files.sort_unstable();
    Ok(files)
}

fn hash(path: &Path, file: &mut DataFile, buffer: &mut [u8], mut count: impl FnMut(u64)) -> Result<()> {
    let (mut source, mut context) = (File::open(path)?, digest::Context::new(&SHA256));
    let stamp = |found: Metadata| (found.len(), found.mtime(), found.mtime_nsec());
    let before = stamp(source.metadata()?);
    file.size = 0;
    while let length @ 1.. = source.read(buffer)? {
        context.update(&buffer[..length]);
        file.size += length as u64;
        count(length as u64);
    }
    ensure!(stamp(source.metadata()?) == before, "it changed while it was being read");
    file.sha256 = Bytes::copy_from_slice(context.finish().as_ref());
    Ok(())
}

pub fn hash_all(folder: &Path, mut files: Vec<DataFile>) -> Result<Vec<DataFile>> {
    let total = size_text(files.iter().map(|file| file.size).sum());
    let (done, told) = (AtomicU64::new(0), Mutex::new(Instant::now()));
    let shows_progress = std::io::stderr().is_terminal();
    let count = |bytes| {
        let done = done.fetch_add(bytes, Relaxed);
        if let Some(mut told) =
            told.try_lock().ok().filter(|told| shows_progress && told.elapsed() > PROGRESS_PAUSE)
        {
            *told = Instant::now();
            session::note(format_args!("{}: hashed {} of {total}", super::NAME, size_text(done)));
        }
    };
    sluice_model::in_parallel(
        READERS,
        files.iter_mut(),
        || vec![0; BUFFER_BYTES],
        |buffer, file| {
            let path = folder.join(OsStr::from_bytes(&file.path));
            hash(&path, file, buffer, count).with_context(|| format!("cannot read {}", path.display()))
        },
    )?;
    Ok(files)
}
