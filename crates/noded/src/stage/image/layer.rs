//! Unpacks an image's layers, one over another, and lets none of them reach beyond the root.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use sluice_model::size_text;
use tar::EntryType;

use crate::stage::progress::Progress;
use crate::stage::root::{Root, Spot};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const BUFFER_BYTES: usize = 256 << 10;
/// What any entry counts for, so that empty ones are limited too.
const ENTRY_BYTES: u64 = 256;

pub struct Unpacker {
    root: Root,
    limit: u64,
    written: u64,
    /// The paths of the layer at hand, which its own whiteouts spare.
    own: HashSet<PathBuf>,
}

struct Counted<'a, R>(R, &'a Progress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.add(*length as u64))
    }
}

/// Relative, and with each `..` taken as far as the root.
fn within_root(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut kept, part| {
        match part {
            Component::Normal(name) => kept.push(name),
            Component::ParentDir => _ = kept.pop(),
            _ => {}
        }
        kept
    })
}

/// No setuid or setgid bit, and nothing that its owner cannot read or remove.
fn tamed(mode: u32, is_folder: bool) -> Permissions {
    Permissions::from_mode(if is_folder { mode & 0o1777 | 0o700 } else { mode & 0o777 | 0o600 })
}

impl Unpacker {
    /// All layers together may have `limit` bytes.
    pub fn new(root: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir(root)?;
        Ok(Self { root: Root::new(root)?, limit, written: 0, own: HashSet::new() })
    }

    /// A tar archive, plain or in gzip or zstd. It is read to its end.
    pub fn apply(&mut self, layer: impl Read, progress: &Progress) -> Result<()> {
        let mut packed = BufReader::with_capacity(BUFFER_BYTES, Counted(layer, progress));
        let plain: Box<dyn Read + '_> = match packed.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(&mut packed)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(&mut packed)?),
            _ => Box::new(&mut packed),
        };
        self.own.clear();
        for entry in tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, plain)).entries()? {
            let mut entry = entry?;
            self.written = self.written.saturating_add(entry.size()).saturating_add(ENTRY_BYTES);
            ensure!(
                self.written <= self.limit,
                "it has more than the {} that cache.images allows",
                size_text(self.limit)
            );
            let path = within_root(&entry.path()?);
            self.take(&path, &mut entry).with_context(|| format!("/{}", path.display()))?;
        }
        Ok(io::copy(&mut packed, &mut io::sink()).map(drop)?)
    }

    fn take(&mut self, path: &Path, entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
        let (Some(name), Some(above)) = (path.file_name().map(OsStr::as_bytes), path.parent()) else {
            return Ok(());
        };
        if name == OPAQUE {
            return self.hide_lower(above);
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            let path = above.join(OsStr::from_bytes(hidden));
            let is_void = matches!(hidden, b"" | b"." | b"..") || self.own.contains(&path);
            return if is_void { Ok(()) } else { self.root.spot(&path)?.vacate() };
        }
        for known in path.ancestors() {
            if !self.own.insert(known.into()) {
                break;
            }
        }
        let (spot, mode) = (self.root.spot(path)?, entry.header().mode().unwrap_or(0o644));
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => {
                if !spot.path().symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    spot.vacate().and_then(|()| fs::create_dir(spot.path()))?;
                }
                fs::set_permissions(spot.path(), tamed(mode, true))
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = spot.vacate().and_then(|()| File::create_new(spot.path()))?;
                let size = entry.size();
                if io::copy(
                    &mut BufReader::with_capacity(size.clamp(1, BUFFER_BYTES as u64) as usize, &mut *entry),
                    &mut file,
                )? != size
                {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                file.set_permissions(tamed(mode, false))?;
                // Python trusts its compiled files by their sources' times.
                let modified = SystemTime::UNIX_EPOCH
                    .checked_add(Duration::from_secs(entry.header().mtime().unwrap_or(0)));
                modified.map_or(Ok(()), |modified| file.set_modified(modified))
            }
            EntryType::Symlink => {
                spot.vacate().and_then(|()| std::os::unix::fs::symlink(target, spot.path()))
            }
            EntryType::Link => {
                let target = within_root(&target);
                let original = self.root.spot(&target)?;
                // A link to a file that the image lacks, as one that aimed outside it does, is left out.
                match target != path && original.path().symlink_metadata().is_ok_and(|found| !found.is_dir())
                {
                    true => spot.vacate().and_then(|()| fs::hard_link(original.path(), spot.path())),
                    false => Ok(()),
                }
            }
            // Devices and pipes.
            _ => Ok(()),
        }
    }

    /// Removes from a folder all that earlier layers put there.
    fn hide_lower(&self, folder: &Path) -> io::Result<()> {
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            let Ok(opened) = self.root.open(&folder, OFlags::PATH | OFlags::DIRECTORY) else { continue };
            let itself = Spot { folder: opened, name: ".".as_ref() };
            for child in fs::read_dir(itself.path())? {
                let (child, above) = (child?, itself.folder.try_clone()?);
                let path = folder.join(child.file_name());
                if !self.own.contains(&path) {
                    Spot { folder: above, name: &child.file_name() }.vacate()?;
                } else if child.file_type()?.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }
}

/// Leaves only folders, links and [`tamed`] files in a tree, and returns what they take on the disk.
pub fn tame(root: &Path) -> Result<u64> {
    let (mut paths, mut bytes) = (vec![root.to_owned()], 0);
    while let Some(path) = paths.pop() {
        let found = path.symlink_metadata().with_context(|| path.display().to_string())?;
        bytes += found.blocks() * 512 / if found.is_dir() { 1 } else { found.nlink().max(1) };
        let mode = tamed(found.mode(), found.is_dir());
        if found.is_symlink() {
            continue;
        } else if !found.is_file() && !found.is_dir() {
            fs::remove_file(&path)?;
        } else if mode.mode() != found.mode() & 0o7777 {
            fs::set_permissions(&path, mode)?;
        }
        if found.is_dir() {
            fs::read_dir(&path)?.try_for_each(|child| child.map(|child| paths.push(child.path())))?;
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a type, a path, and its text or its link's target. The builder would refuse some.
    fn layer(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(kind, path, text) in entries {
            let (mut header, is_file) = (tar::Header::new_gnu(), kind == EntryType::Regular);
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(if is_file { "" } else { text }).unwrap();
            header.set_entry_type(kind);
            header.set_mode(0o6555);
            header.set_size(if is_file { text.len() as u64 } else { 0 });
            header.set_cksum();
            builder.append(&header, if is_file { text.as_bytes() } else { b"" }).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn unpack(folder: &Path, layers: &[Vec<u8>]) -> Vec<String> {
        let mut unpacker = Unpacker::new(&folder.join("root"), 1 << 20).unwrap();
        layers.iter().for_each(|layer| unpacker.apply(&layer[..], &Progress::new("", 1)).unwrap());
        let files = walkdir::WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        files.map(|entry| entry.path().strip_prefix(folder).unwrap().display().to_string()).collect()
    }

    #[test]
    fn a_hostile_layer_stays_within_its_root() {
        use EntryType::*;
        let folder = tempfile::tempdir().unwrap();
        let (outside, secret) = (folder.path().to_str().unwrap(), folder.path().join("secret"));
        fs::write(&secret, "mine").unwrap();
        let hostile = layer(&[
            (Regular, "../escaped", "x"),
            (Symlink, "up", ".."),
            (Regular, "up/secret", "overwritten"),
            (Symlink, "out", outside),
            (Regular, "out/.wh.secret", ""),
            (Regular, "out/.wh..wh..opq", ""),
            (Link, "stolen", secret.to_str().unwrap()),
            (Symlink, "trap", secret.to_str().unwrap()),
            (Regular, "trap", "overwritten"),
            (Regular, ".wh...", ""),
            (Char, "null", ""),
        ]);
        let files = unpack(folder.path(), &[hostile]);
        assert_eq!(files, ["root/escaped", "root/out", "root/secret", "root/trap", "root/up", "secret"]);
        assert_eq!(fs::read_to_string(&secret).unwrap(), "mine");
        assert_eq!(folder.path().join("root/trap").metadata().unwrap().mode() & 0o7777, 0o755);
    }

    #[test]
    fn later_layers_replace_and_hide_what_earlier_ones_have() {
        let file = |path| (EntryType::Regular, path, "x");
        let lower = layer(&["a/old", "a/sub/old", "b/gone", "b/kept", "c/was-a-folder"].map(file));
        let upper = layer(&["a/sub/new", "a/.wh..wh..opq", "b/.wh.gone", "c"].map(file));
        let folder = tempfile::tempdir().unwrap();
        let files = unpack(folder.path(), &[zstd::encode_all(&lower[..], 1).unwrap(), upper]);
        assert_eq!(files, ["root/a/sub/new", "root/b/kept", "root/c"]);
    }
}
