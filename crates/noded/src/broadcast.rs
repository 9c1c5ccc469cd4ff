//! The node's end of sbcast. It runs as the job's user, and a file has its name only once it is whole.

use std::fs::{self, DirBuilder, File, FileTimes, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sluice_model::link::{CHUNK_BYTES, FileHeader, FromNode, ToNode};
use sluice_model::time::Timestamp;
use sluice_rpc::link::NodeLink;
use tempfile::TempPath;

/// How long a command may send nothing. It pauses only for its slowest node or its own disk.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);
/// How long it has to prove that it holds the permit's key. Meanwhile it takes one of its job's turns.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(20);
const PARTIAL_PREFIX: &str = ".sbcast-";

/// Writes the files that come, until the command hangs up.
pub fn receive(mut link: NodeLink) -> io::Result<()> {
    let (mut receiver, mut has_failed) = (Receiver::default(), false);
    let start = Instant::now();
    loop {
        let messages = match link.receive() {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(());
            }
            messages => messages?,
        };
        // After a failure the rest is read and dropped, or closing would reset the link and lose the reason.
        for message in messages {
            if let Some(answer) = (!has_failed).then(|| receiver.answer(message)).flatten() {
                has_failed = matches!(answer, FromNode::Failed(_));
                link.send(&answer);
            }
        }
        link.flush()?;
        let room = if link.wants_write() { PollFlags::POLLOUT } else { PollFlags::empty() };
        let limit = match link.is_established() {
            true => IDLE_LIMIT,
            false => HANDSHAKE_LIMIT.checked_sub(start.elapsed()).ok_or(ErrorKind::TimedOut)?,
        };
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN | room)], limit) {
            Ok(0) => return Err(ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[derive(Default)]
struct Receiver {
    /// Of the latest file, for errors.
    path: String,
    partial: Option<Partial>,
}

impl Receiver {
    fn answer(&mut self, message: ToNode) -> Option<FromNode> {
        self.take(message).unwrap_or_else(|error| {
            let why =
                error.raw_os_error().map_or(error.to_string(), |code| Errno::from_raw(code).desc().into());
            Some(FromNode::Failed(format!("{}: {why}", self.path)))
        })
    }

    fn take(&mut self, message: ToNode) -> io::Result<Option<FromNode>> {
        match (message, self.partial.take()) {
            (ToNode::File(header), None) => {
                self.path.clone_from(&header.path);
                if !Path::new(&header.path).is_absolute() {
                    return Err(io::Error::other("the path is not absolute"));
                }
                if header.make_folder {
                    return make_folder(&header).map(|()| Some(FromNode::FileWritten));
                }
                self.partial = Some(Partial::create(header)?);
            }
            (ToNode::FileData(data), Some(mut partial)) => {
                partial.append(&data)?;
                self.partial = Some(partial);
            }
            (ToNode::FileEnd, Some(partial)) => {
                return partial.finish().map(|()| Some(FromNode::FileWritten));
            }
            _ => return Err(io::Error::other("a message came that is no part of sending a file")),
        }
        Ok(None)
    }
}

fn make_folder(header: &FileHeader) -> io::Result<()> {
    match DirBuilder::new().mode(header.mode & 0o777).create(&header.path) {
        Err(_) if header.overwrite && Path::new(&header.path).is_dir() => Ok(()),
        outcome => outcome,
    }
}

/// A file that is still coming. Dropping it leaves nothing behind.
struct Partial {
    header: FileHeader,
    target: PathBuf,
    file: File,
    /// Only on a file system without nameless files, such as NFS.
    name: Option<TempPath>,
    written: u64,
}

impl Partial {
    fn create(header: FileHeader) -> io::Result<Self> {
        let target = target(&header)?;
        let folder = target.parent().ok_or(Errno::EISDIR)?;
        let open =
            |path: &Path, flags| OpenOptions::new().write(true).mode(0o600).custom_flags(flags).open(path);
        let (file, name) = match open(folder, libc::O_TMPFILE) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let (file, name) = with_spare_name(folder, |path| open(path, libc::O_CREAT | libc::O_EXCL))?;
                (file, Some(name))
            }
            file => (file?, None),
        };
        Ok(Self { header, target, file, name, written: 0 })
    }

    fn append(&mut self, data: &[u8]) -> io::Result<()> {
        let expanded = self.header.compressed.then(|| expand(data)).transpose()?;
        let data = expanded.as_deref().unwrap_or(data);
        self.written += data.len() as u64;
        if self.written > self.header.size {
            return Err(io::Error::other(format!("more than its {} bytes came", self.header.size)));
        }
        self.file.write_all(data)
    }

    fn finish(self) -> io::Result<()> {
        let Self { header, target, file, name, written } = self;
        if written < header.size {
            return Err(io::Error::other(format!("only {written} of its {} bytes came", header.size)));
        }
        // A network file system reports a failed write when the file is closed.
        nix::unistd::close(file.try_clone()?)?;
        file.set_permissions(Permissions::from_mode(header.mode & 0o777))?;
        if let Some((accessed, modified)) = header.accessed.zip(header.modified) {
            file.set_times(FileTimes::new().set_accessed(moment(accessed)?).set_modified(moment(modified)?))?;
        }
        let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |path: &Path| {
            Ok(nix::unistd::linkat(
                AT_FDCWD,
                descriptor.as_str(),
                AT_FDCWD,
                path,
                AtFlags::AT_SYMLINK_FOLLOW,
            )?)
        };
        match (name, header.overwrite) {
            (None, false) => link(&target),
            (None, true) => {
                Ok(with_spare_name(target.parent().ok_or(Errno::EISDIR)?, link)?.1.persist(&target)?)
            }
            (Some(name), false) => Ok(name.persist_noclobber(&target)?),
            (Some(name), true) => Ok(name.persist(&target)?),
        }
    }
}

/// The file to make or replace. As with cp, that is the one that a symbolic link leads to.
fn target(header: &FileHeader) -> io::Result<PathBuf> {
    let path = Path::new(&header.path);
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(path.into()),
        Err(error) => Err(error),
        Ok(_) if !header.overwrite => Err(Errno::EEXIST.into()),
        Ok(found) if found.is_dir() => Err(Errno::EISDIR.into()),
        Ok(found) if found.is_file() => fs::canonicalize(path),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
    }
}

fn with_spare_name<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(folder, make)?.into_parts())
}

fn expand(block: &[u8]) -> io::Result<Vec<u8>> {
    let (size, rest) = lz4_flex::block::uncompressed_size(block).map_err(io::Error::other)?;
    if size > CHUNK_BYTES {
        return Err(io::Error::other(format!("a block of {size} bytes is over the limit of {CHUNK_BYTES}")));
    }
    lz4_flex::block::decompress(rest, size).map_err(io::Error::other)
}

fn moment(time: Timestamp) -> io::Result<SystemTime> {
    let (span, epoch) = (Duration::from_secs(time.seconds().unsigned_abs()), SystemTime::UNIX_EPOCH);
    let moment = if time.seconds() < 0 { epoch.checked_sub(span) } else { epoch.checked_add(span) };
    moment.ok_or_else(|| io::Error::other("its time is out of range"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(path: &Path, size: u64) -> FileHeader {
        FileHeader { path: path.to_str().unwrap().into(), mode: 0o4750, size, ..FileHeader::default() }
    }

    /// The last answer.
    fn send(header: FileHeader, blocks: &[&[u8]]) -> Result<(), String> {
        let data = blocks.iter().map(|block| ToNode::FileData(block.to_vec().into()));
        let mut receiver = Receiver::default();
        let mut messages = [ToNode::File(header)].into_iter().chain(data).chain([ToNode::FileEnd]);
        match messages.find_map(|message| receiver.answer(message)) {
            Some(FromNode::FileWritten) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    }

    #[test]
    fn a_file_is_replaced_only_on_request_and_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("file"), folder.path().join("link"));
        send(header(&path, 4), &[b"ab", b"cd"]).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o750);
        assert!(send(header(&path, 1), &[b"x"]).unwrap_err().contains("File exists"));
        assert_eq!(fs::read(&path).unwrap(), b"abcd");

        std::os::unix::fs::symlink(&path, &link).unwrap();
        let block = lz4_flex::compress_prepend_size(b"new");
        send(FileHeader { overwrite: true, compressed: true, ..header(&link, 3) }, &[&block]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert!(link.is_symlink());
    }

    #[test]
    fn a_transfer_that_goes_wrong_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let forced = FileHeader { overwrite: true, ..header(&path, 4) };
        let compressed = FileHeader { compressed: true, ..forced.clone() };
        assert!(send(forced.clone(), &[b"ab"]).unwrap_err().contains("only 2 of its 4 bytes"));
        assert!(send(forced, &[b"abc", b"de"]).unwrap_err().contains("more than its 4 bytes"));
        assert!(send(compressed, &[b"\xff\xff\xff\xff\0"]).unwrap_err().contains("over the limit"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn only_a_regular_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let forced = |path| FileHeader { overwrite: true, ..header(path, 0) };
        assert!(send(forced(&pipe), &[]).unwrap_err().contains("not a regular file"));
        assert!(send(forced(folder.path()), &[]).unwrap_err().contains("Is a directory"));
    }
}
