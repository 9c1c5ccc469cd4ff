//! A cache on the node's disk, shared by stagers through file locks.
//!
//! ```text
//! lock                 held while entries are claimed, counted or evicted
//! KEY/lock             held by whoever fills the entry
//!     holders/NAME     links; the entry is not evicted while one's target exists. The folder's time is its last use
//!     contents         the id and size of each thing in it; entries that share a thing count it once
//!     data/
//!     ready            only once all of it is on the disk
//! .trash-RANDOM/       on its way out
//! ```

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sluice_model::size_text;

use super::progress::say;
use super::removal::remove;
use crate::launch::plan::Account;

const TRASH: &str = ".trash-";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Limit {
    Bytes(u64),
    /// Of the file system.
    Percent(u64),
}

pub struct Shelf {
    pub folder: PathBuf,
    pub limit: Limit,
    /// The key of sluice.toml that sets the limit.
    pub setting: &'static str,
}

/// An id and a size.
pub type Content = (u64, u64);

#[derive(Debug, Clone)]
pub struct Entry(PathBuf);

pub enum Claim<'a> {
    Ready(Entry),
    Missing(Draft<'a>),
}

/// The sole right to fill an entry. Unless it is finished, what was put in it goes when this does.
pub struct Draft<'a> {
    shelf: &'a Shelf,
    pub entry: Entry,
    _lock: File,
}

pub fn short_hash(bytes: &[u8]) -> String {
    sluice_model::hex(&ring::digest::digest(&ring::digest::SHA256, bytes).as_ref()[..16])
}

/// Users could otherwise hold it.
fn lock_file(folder: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(folder.join("lock"))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_trash(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(TRASH.as_bytes()))
}

impl Entry {
    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// For the stager's own notes.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn key(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn is_ready(&self) -> bool {
        self.file("ready").exists()
    }

    fn link_of(&self, holder: &Path) -> PathBuf {
        self.file("holders").join(short_hash(holder.as_os_str().as_bytes()))
    }

    fn is_held(&self) -> bool {
        children(&self.file("holders")).any(|link| is_alive(&link))
    }

    fn last_use(&self) -> SystemTime {
        self.file("holders").metadata().and_then(|found| found.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    fn contents(&self) -> Vec<Content> {
        let bytes = fs::read(self.file("contents")).unwrap_or_default();
        let (numbers, _) = bytes.as_chunks();
        numbers
            .as_chunks()
            .0
            .iter()
            .map(|[id, size]| (u64::from_le_bytes(*id), u64::from_le_bytes(*size)))
            .collect()
    }

    /// Lets go of it, and makes it the first to be evicted.
    pub fn set_aside(&self, holder: &Path) {
        // At worst it stays for longer.
        let _ = fs::remove_file(self.link_of(holder));
        let _ =
            File::open(self.file("holders")).and_then(|folder| folder.set_modified(SystemTime::UNIX_EPOCH));
    }
}

fn is_alive(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|holder| holder.symlink_metadata().is_ok())
}

impl Shelf {
    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        children(&self.folder).filter(|path| !is_trash(path) && !path.ends_with("lock")).map(Entry)
    }

    fn lock(&self) -> io::Result<File> {
        let lock = lock_file(&self.folder)?;
        lock.lock().map(|()| lock)
    }

    /// The limit, and what is free on the disk.
    pub fn room(&self) -> Result<(u64, u64)> {
        let disk = nix::sys::statvfs::statvfs(&self.folder)?;
        let limit = match self.limit {
            Limit::Bytes(bytes) => bytes,
            Limit::Percent(percent) => disk.blocks() * disk.fragment_size() / 100 * percent,
        };
        Ok((limit, disk.blocks_available() * disk.fragment_size()))
    }

    /// For an entry whose size is not known beforehand. It leaves some of the disk to the spool.
    pub fn most_to_write(&self) -> Result<u64> {
        self.room().map(|(limit, free)| limit.min(free / 10 * 9))
    }

    /// Holds an entry for as long as `holder` exists. If another stager is filling it, this waits for that,
    /// and tells the user that it is for `what`. A missing one has an empty `data`, which is `owner`'s if given.
    pub fn claim(&self, key: &str, holder: &Path, owner: Option<&Account>, what: &str) -> Result<Claim<'_>> {
        let entry = Entry(self.folder.join(key));
        let claim = || {
            self.hold(&entry, holder)?;
            if entry.is_ready() {
                return Ok(Claim::Ready(entry));
            }
            let lock = lock_file(&entry.0)?;
            if lock.try_lock().is_err() {
                say(format_args!("waiting for {what}, which another step is fetching"));
                lock.lock()?;
            }
            if entry.is_ready() {
                return Ok(Claim::Ready(entry));
            }
            self.empty(&entry);
            DirBuilder::new().mode(if owner.is_some() { 0o700 } else { 0o755 }).create(entry.data())?;
            owner
                .map_or(Ok(()), |owner| crate::supervisor::user::give_to(owner, File::open(entry.data())?))?;
            io::Result::Ok(Claim::Missing(Draft { shelf: self, entry, _lock: lock }))
        };
        claim().with_context(|| format!("cannot write in the node's cache, {}", self.folder.display()))
    }

    fn hold(&self, entry: &Entry, holder: &Path) -> io::Result<()> {
        let (_lock, own) = (self.lock()?, entry.link_of(holder));
        DirBuilder::new().recursive(true).mode(0o711).create(entry.file("holders"))?;
        for link in children(&entry.file("holders")).filter(|link| *link == own || !is_alive(link)) {
            fs::remove_file(link)?;
        }
        symlink(holder, own)?;
        // The file system's own clock ticks too slowly to order jobs that follow one another.
        File::open(entry.file("holders"))?.set_modified(SystemTime::now())
    }

    fn throw_away(&self, path: &Path) -> Option<PathBuf> {
        let trash = self.folder.join(format!("{TRASH}{:016x}", getrandom::u64().ok()?));
        fs::rename(path, &trash).ok().map(|()| trash)
    }

    /// The caller has the entry's lock.
    fn empty(&self, entry: &Entry) {
        let _ = fs::remove_file(entry.file("contents"));
        remove(self.throw_away(&entry.data()));
    }

    /// Removes what was left half made, and with `is_thorough` every entry that nothing holds.
    pub fn clear(&self, is_thorough: bool) {
        if let Ok(_lock) = self.lock() {
            self.throw_away_leavings(is_thorough);
        }
        self.empty_trash();
    }

    fn throw_away_leavings(&self, is_thorough: bool) {
        for entry in self.entries().filter(|entry| is_thorough || !entry.is_ready()) {
            if !entry.is_held() {
                self.throw_away(&entry.0);
            } else if !is_thorough
                && lock_file(&entry.0).is_ok_and(|lock| {
                    lock.try_lock().is_ok() && !entry.is_ready() && self.throw_away(&entry.data()).is_some()
                })
            {
                let _ = fs::remove_file(entry.file("contents"));
            }
        }
    }

    fn empty_trash(&self) {
        remove(children(&self.folder).filter(|path| is_trash(path)));
    }

    /// Evicts the least recently used until the limit is kept and `unwritten` bytes fit on the disk. If
    /// they never would, it evicts nothing.
    fn make_room(&self, unwritten: u64) -> Result<()> {
        let (limit, mut free) = self.room()?;
        let entries: Vec<_> = self.entries().map(|entry| (entry.contents(), entry)).collect();
        let (mut users, mut used) = (HashMap::<u64, u32>::new(), 0_u64);
        for (id, size) in entries.iter().flat_map(|(contents, _)| contents) {
            used = used.saturating_add(if users.contains_key(id) { 0 } else { *size });
            *users.entry(*id).or_default() += 1;
        }
        let mut idle: Vec<_> = entries.iter().filter(|(_, entry)| !entry.is_held()).collect();
        idle.sort_by_cached_key(|(_, entry)| std::cmp::Reverse(entry.last_use()));
        let mut victims = Vec::new();
        while (used > limit || free < unwritten)
            && let Some((contents, entry)) = idle.pop()
        {
            for (id, size) in contents {
                if *users.entry(*id).and_modify(|count| *count -= 1).or_default() == 0 {
                    (used, free) = (used.saturating_sub(*size), free.saturating_add(*size));
                }
            }
            victims.push(entry);
        }
        let [used_text, limit_text, free_text, unwritten_text] =
            [used, limit, free, unwritten].map(size_text);
        ensure!(
            used <= limit,
            "with it and whatever running jobs hold, the node's cache would have {used_text}, and {} allows {limit_text}",
            self.setting
        );
        ensure!(free >= unwritten, "it needs {unwritten_text}, and the node's disk has {free_text} free");
        victims.into_iter().for_each(|entry| drop(self.throw_away(&entry.0)));
        Ok(())
    }
}

impl Draft<'_> {
    /// Counts the entry as having these contents, of which `unwritten` bytes are still to come.
    pub fn reserve(&self, contents: &[Content], unwritten: u64) -> Result<()> {
        let bytes: Vec<u8> =
            contents.iter().flat_map(|(id, size)| [id.to_le_bytes(), size.to_le_bytes()]).flatten().collect();
        self.shelf.clear(false);
        let lock = self.shelf.lock()?;
        let made = fs::write(self.entry.file("contents"), bytes)
            .map_err(Into::into)
            .and_then(|()| self.shelf.make_room(unwritten));
        if made.is_err() {
            // Before the lock goes, or another stager would find the cache fuller than it is.
            let _ = fs::remove_file(self.entry.file("contents"));
        }
        drop(lock);
        self.shelf.empty_trash();
        made
    }

    /// For an entry that shares nothing.
    pub fn reserve_bytes(&self, size: u64, unwritten: u64) -> Result<()> {
        self.reserve(&[(getrandom::u64()?, size)], unwritten)
    }

    pub fn finish(self) -> Result<Entry> {
        // Or a loss of power could leave an entry that is ready, with files that are empty.
        nix::unistd::syncfs(File::open(&self.entry.0)?).context("cannot write the node's cache to disk")?;
        self.finish_unsynced()
    }

    /// For an entry that is synced already, or of no use after a crash.
    pub fn finish_unsynced(self) -> Result<Entry> {
        File::create(self.entry.file("ready"))?;
        Ok(self.entry.clone())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.entry.is_ready() {
            self.shelf.empty(&self.entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Rig(tempfile::TempDir, Shelf);

    impl Rig {
        fn new(limit: u64) -> Self {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join("shelf");
            fs::create_dir(&folder).unwrap();
            Self(root, Shelf { folder, limit: Limit::Bytes(limit), setting: "cache.x" })
        }

        /// The job ends at once unless it `stays`.
        fn run(&self, key: &str, contents: &[Content], stays: bool) -> Result<()> {
            let holder = self.0.path().join(key);
            File::create(&holder).unwrap();
            let filled = match self.1.claim(key, &holder, None, key)? {
                Claim::Ready(_) => Ok(()),
                Claim::Missing(draft) => {
                    draft.reserve(contents, 0).and_then(|()| draft.finish_unsynced().map(drop))
                }
            };
            if !stays {
                fs::remove_file(holder).unwrap();
            }
            filled
        }

        fn keys(&self) -> String {
            let mut keys: Vec<_> =
                self.1.entries().filter(Entry::is_ready).map(|entry| entry.key().to_owned()).collect();
            keys.sort();
            keys.concat()
        }
    }

    #[test]
    fn the_least_recently_used_that_no_job_holds_goes_first() {
        let rig = Rig::new(30);
        for (key, id, stays) in
            [("a", 1, true), ("b", 2, false), ("c", 3, false), ("b", 2, false), ("d", 4, false)]
        {
            rig.run(key, &[(id, 10)], stays).unwrap();
        }
        assert_eq!(rig.keys(), "abd");
        let refusal = rig.run("e", &[(5, 21)], false).unwrap_err().to_string();
        assert!(refusal.ends_with("would have 31 B, and cache.x allows 30 B"), "{refusal}");
        assert_eq!(rig.keys(), "abd");
    }

    #[test]
    fn what_entries_share_is_counted_once_and_freed_with_the_last() {
        let rig = Rig::new(30);
        rig.run("a", &[(1, 20), (2, 5)], false).unwrap();
        rig.run("b", &[(1, 20), (3, 5)], false).unwrap();
        assert_eq!(rig.keys(), "ab");
        rig.run("c", &[(4, 10)], false).unwrap();
        assert_eq!(rig.keys(), "c");
    }
}
