//! The lock on a state folder, and the pid file.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Opens a file for appending. If it is new, only its owner can open it.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// Makes `folder` with `mode` if it is new, and keeps any second `program` out of it while the
/// returned file is open.
pub fn lock_state(folder: &Path, mode: u32, program: &str) -> Result<File> {
    let lock = make_parent(folder)
        .and_then(|()| DirBuilder::new().recursive(true).mode(mode).create(folder))
        .and_then(|()| open_private(&folder.join(format!("{program}.lock"))))
        .with_context(|| format!("cannot keep state in {}", folder.display()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!("another {program} is using {}", folder.display()),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", folder.display()))
        }
    }
}

/// Locked while its daemon lives, and removed on drop.
pub struct PidFile {
    path: PathBuf,
    _lock: File,
}

impl PidFile {
    /// Replaces the file whole: a reader never finds it empty, and a user who locks the old one, as
    /// anyone who can read it may, does not keep the daemon from starting.
    pub fn write(path: &Path) -> Result<Self> {
        let draft = path.with_added_extension(std::process::id().to_string());
        let attempt = || -> io::Result<File> {
            make_parent(path)?;
            let _ = fs::remove_file(&draft);
            let mut file = File::create_new(&draft)?;
            file.try_lock()?;
            writeln!(file, "{}", std::process::id())?;
            fs::rename(&draft, path).map(|()| file)
        };
        let lock = attempt().with_context(|| format!("cannot write the pid file {}", path.display()))?;
        Ok(Self { path: path.into(), _lock: lock })
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
