//! Puts a version in the cache: links the files that other versions there have, and copies the rest, checking
//! each against its hash.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use ring::digest::{self, SHA256};
use sluice_model::dataset::{DataFile, DatasetUse, Version};
use sluice_model::{counted, in_parallel, size_text};
use sluice_rpc::client::{CallError, Client, Patience};

use super::{Credentials, version_of};
use crate::launch::plan::Account;
use crate::stage::Request;
use crate::stage::progress::{Progress, say};
use crate::stage::shelf::{Draft, Entry, Shelf};

/// Shared file systems answer many readers far faster than one.
const COPIERS: usize = 16;
const BUFFER_BYTES: usize = 1 << 20;
/// What a file or folder is counted as, beside its bytes.
const ENTRY_BYTES: u64 = 4096;
/// A file can have only so many names: 65,000 on ext4.
const NAMES_OF_A_COPY: usize = 30_000;
/// In an entry: each content's hash, and a path that has it.
const INDEX: &str = "index";

/// The files that have one content, by its hash.
type Twins<'a> = HashMap<(&'a [u8], u64), Vec<&'a DataFile>>;

fn path_of(file: &DataFile) -> &Path {
    OsStr::from_bytes(&file.path).as_ref()
}

pub fn fill(request: &Request, shelf: &Shelf, draft: Draft<'_>, wanted: &DatasetUse) -> Result<Entry> {
    let (began, data) = (Instant::now(), draft.entry.data());
    let (version, files) = manifest(request, wanted)?;
    let mut twins = Twins::new();
    files.iter().for_each(|file| twins.entry((&file.sha256, file.size)).or_default().push(file));
    let folders = BTreeSet::from_iter(files.iter().filter_map(|file| path_of(file).parent()));
    let further_copies =
        |same: &Vec<&DataFile>| same[0].size.saturating_mul(((same.len() - 1) / NAMES_OF_A_COPY) as u64);
    let own_bytes = (files.len() + folders.len()) as u64 * ENTRY_BYTES;
    let own = (getrandom::u64()?, twins.values().map(further_copies).fold(own_bytes, u64::saturating_add));
    draft.reserve(&[own], own.1)?;
    for folder in folders {
        fs::create_dir_all(data.join(folder)).context("cannot make its folders")?;
    }
    let missing = link_from_other_versions(shelf, wanted, &twins, &data);
    let bytes = missing.iter().map(|file| file.size).fold(0, u64::saturating_add);
    // Knowing a hash must not be enough to get another dataset's file, so nothing is shared between datasets.
    let contents: Vec<_> = twins
        .values()
        .map(|same| (same[0].fingerprint() ^ wanted.dataset, same[0].size))
        .chain([own])
        .collect();
    draft.reserve(&contents, bytes.saturating_add(own.1))?;
    let (title, count) = (wanted.title(), counted(missing.len() as u64, "file"));
    let shared = Some(twins.len() - missing.len())
        .filter(|count| *count > 0)
        .map(|count| format!("; {count} more here already"));
    say(format_args!("copying dataset {title}: {count}, {}{}", size_text(bytes), shared.unwrap_or_default()));
    copy_all(&version, missing, &data, &Progress::new("copied", bytes))?;
    for same in twins.values() {
        name_twins(same, &data).context("cannot write in the node's cache")?;
    }
    let index: Vec<_> = twins.iter().map(|((hash, size), same)| (*hash, *size, &same[0].path[..])).collect();
    fs::write(draft.entry.file(INDEX), postcard::to_extend(&index, Vec::new())?)
        .context("cannot write in the node's cache")?;
    let entry = draft.finish()?;
    say(format_args!("dataset {title} is ready after {:.1} s", began.elapsed().as_secs_f64()));
    Ok(entry)
}

/// The first is in place.
fn name_twins(same: &[&DataFile], data: &Path) -> std::io::Result<()> {
    let mut latest = data.join(path_of(same[0]));
    for (at, twin) in same.iter().enumerate().skip(1) {
        let to = data.join(path_of(twin));
        // Other versions may have used up its names.
        if at % NAMES_OF_A_COPY == 0 || fs::hard_link(&latest, &to).is_err() {
            fs::copy(&latest, &to)?;
            latest = to;
        }
    }
    Ok(())
}

/// It waits for dbd as long as the job lasts.
fn manifest(request: &Request, wanted: &DatasetUse) -> Result<(Version, Vec<DataFile>)> {
    let read =
        Client::new("the list of files", &request.plan.conf_file)?.manifest(Patience::Unlimited, wanted.id());
    read.map_err(|error| match error {
        CallError::Rejected(rejection) => anyhow!(rejection.detail),
        other => other.into(),
    })
}

/// Returns a file for each content that none of them has. One that is evicted meanwhile simply has none.
fn link_from_other_versions<'a>(
    shelf: &Shelf,
    wanted: &DatasetUse,
    twins: &Twins<'a>,
    data: &Path,
) -> Vec<&'a DataFile> {
    let mut missing: HashMap<_, _> =
        twins.values().map(|same| ((same[0].sha256.to_vec(), same[0].size), same[0])).collect();
    let is_sibling = |entry: &Entry| {
        version_of(entry.key()).is_some_and(|id| id.dataset == wanted.dataset) && entry.is_ready()
    };
    for sibling in shelf.entries().filter(is_sibling) {
        let index = fs::read(sibling.file(INDEX)).unwrap_or_default();
        for (hash, size, path) in
            postcard::from_bytes::<Vec<(Vec<u8>, u64, &[u8])>>(&index).unwrap_or_default()
        {
            let link = |file: &&DataFile| {
                fs::hard_link(sibling.data().join(OsStr::from_bytes(path)), data.join(path_of(file))).is_ok()
            };
            let content = (hash, size);
            if missing.get(&content).is_some_and(link) {
                missing.remove(&content);
            }
        }
    }
    let mut missing = Vec::from_iter(missing.into_values());
    missing.sort_unstable();
    missing
}

fn copy_all(version: &Version, files: Vec<&DataFile>, data: &Path, progress: &Progress) -> Result<()> {
    let reader = crate::launch::account_of(version.added_by)?;
    let copy_files = || {
        Credentials::join_groups(&reader)?;
        in_parallel(
            COPIERS,
            files.into_iter(),
            || vec![0; BUFFER_BYTES],
            |buffer, file| {
                let source = Path::new(&version.source).join(path_of(file));
                copy(file, &source, &data.join(path_of(file)), &reader, buffer, progress)
            },
        )
    };
    // On a thread of its own, since it keeps the reader's groups.
    std::thread::scope(|scope| scope.spawn(copy_files).join()).map_err(|_| anyhow!("the copying failed"))?
}

fn copy(
    file: &DataFile,
    source: &Path,
    target: &Path,
    reader: &Account,
    buffer: &mut [u8],
    progress: &Progress,
) -> Result<()> {
    const UNWRITABLE: &str = "cannot write in the node's cache";
    let unreadable = || format!("cannot read {} as user {}, who added it", source.display(), reader.name);
    let changed = || format!("{} has changed since this version was added", source.display());
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(source);
    let from = Credentials::acting_as(reader, open).with_context(unreadable)?;
    let found = from.metadata().with_context(unreadable)?;
    ensure!(found.is_file() && found.len() == file.size, changed());
    let mut to = File::options().write(true).create_new(true).mode(0o444).open(target).context(UNWRITABLE)?;
    let (mut from, mut hash) = (from.take(file.size), digest::Context::new(&SHA256));
    while let length @ 1.. = from.read(buffer).with_context(unreadable)? {
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length]).context(UNWRITABLE)?;
        progress.add(length as u64);
    }
    ensure!(from.limit() == 0 && hash.finish().as_ref() == file.sha256, changed());
    Ok(())
}
