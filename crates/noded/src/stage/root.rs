//! A folder within which every path stays, whatever links and `..` it has: an image's root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
/// As in the kernel.
const MAX_LINKS: u32 = 40;
const MAX_TEXT_BYTES: u64 = 16 << 20;

pub struct Root(OwnedFd);

/// A name in a folder of the root. Calls that follow no link in the last part of a path stay within the root.
pub struct Spot<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl Spot<'_> {
    pub fn path(&self) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.folder.as_raw_fd())).join(self.name)
    }

    /// Removes whatever has the name.
    pub fn vacate(&self) -> io::Result<()> {
        match fs::unlinkat(&self.folder, self.name, AtFlags::empty()) {
            Err(Errno::ISDIR) => std::fs::remove_dir_all(self.path()),
            Err(Errno::NOENT) => Ok(()),
            other => Ok(other?),
        }
    }
}

impl Root {
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(fs::open(folder.as_ref(), FOLDER | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o644 } else { 0 });
        let path = if path.as_os_str().is_empty() { Path::new("/") } else { path };
        loop {
            match fs::openat2(
                &self.0,
                path,
                flags | OFlags::CLOEXEC,
                mode,
                ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            ) {
                // Something was renamed or mounted, anywhere on the host, during the lookup.
                Err(Errno::AGAIN) => {}
                opened => return Ok(opened?),
            }
        }
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let opened = self.open(path.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK);
        let _ = opened.and_then(|file| File::from(file).take(MAX_TEXT_BYTES).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// In place of whatever had the name.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        let spot = self.spot(path)?;
        spot.vacate().and_then(|()| File::create_new(spot.path()))
    }

    /// Makes the folders above it.
    pub fn spot<'a>(&self, path: &'a Path) -> io::Result<Spot<'a>> {
        let (above, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidFilename)?;
        Ok(Spot { folder: self.make_folder(above)?, name })
    }

    pub fn make_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.make_through_links(path, MAX_LINKS)
    }

    fn make_through_links(&self, path: &Path, links_left: u32) -> io::Result<OwnedFd> {
        match self.open(path, FOLDER) {
            Err(error) if error.kind() == ErrorKind::NotFound && links_left > 0 => {}
            opened => return opened,
        }
        let above = path.parent().ok_or(ErrorKind::NotFound)?;
        let folder = self.make_through_links(above, links_left)?;
        if let Some(name) = path.file_name() {
            match std::fs::read_link(Spot { folder: folder.try_clone()?, name }.path()) {
                Ok(target) => drop(self.make_through_links(&above.join(target), links_left - 1)?),
                Err(_) => fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755)).or_else(allow_existing)?,
            }
        }
        self.open(path, FOLDER)
    }

    /// Something that a file can be mounted on. A link that leads nowhere will do itself.
    pub fn make_file(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, OFlags::PATH).or_else(|_| {
            let spot = self.spot(path)?;
            fs::mknodat(&spot.folder, spot.name, fs::FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
                .or_else(allow_existing)?;
            self.open(path, OFlags::PATH | OFlags::NOFOLLOW)
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let spot = self.spot(path)?;
        if std::fs::read_link(spot.path()).is_ok_and(|old| old == target) {
            return Ok(());
        }
        spot.vacate()?;
        Ok(fs::symlinkat(target, &spot.folder, spot.name).or_else(allow_existing)?)
    }
}

/// Steps that share a named container make the same things at the same time.
fn allow_existing(error: Errno) -> Result<(), Errno> {
    if error == Errno::EXIST { Ok(()) } else { Err(error) }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
