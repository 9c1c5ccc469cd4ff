//! A job's datasets: found in the node's cache or copied to it, and mounted.

mod copy;

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use sluice_model::dataset::{DatasetUse, MAX_CACHED, VersionId};

use super::Request;
use super::mounts::{self, NO_DEVICES, READ_ONLY, Tree};
use super::request::dataset_folder;
use super::shelf::{Claim, Limit, Shelf};
use crate::launch::plan::Account;

pub struct Cached {
    pub wanted: DatasetUse,
    pub target: PathBuf,
    /// Whether a user has a say in where `target` leads.
    pub is_chosen: bool,
    data: PathBuf,
    /// Made by root, since users cannot reach the cache.
    tree: Option<Tree>,
}

fn key_of(id: VersionId) -> String {
    format!("{:016x}-{}", id.dataset, id.number)
}

fn version_of(key: &str) -> Option<VersionId> {
    let (dataset, number) = key.split_once('-')?;
    Some(VersionId { dataset: u64::from_str_radix(dataset, 16).ok()?, number: number.parse().ok()? })
}

/// In order.
pub fn cached_versions(cache: &Path) -> Vec<VersionId> {
    let shelf = Shelf { folder: dataset_folder(cache), limit: Limit::Percent(100), setting: "" };
    let mut versions: Vec<_> = shelf
        .entries()
        .filter(|entry| entry.is_ready())
        .filter_map(|entry| version_of(entry.key()))
        .collect();
    versions.sort();
    versions.truncate(MAX_CACHED);
    versions
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether no user can put a link in this folder, or in its place.
fn is_closed_to_users(folder: &Path) -> bool {
    let mut has_child = false;
    folder.ancestors().all(|path| {
        let (Ok(own), Ok(found)) = (path.symlink_metadata(), path.metadata()) else {
            return !path.is_symlink();
        };
        let is_shut = found.mode() & 0o022 == 0 || (has_child && found.mode() & libc::S_ISVTX != 0);
        has_child = true;
        !is_root() || (own.uid() == 0 && found.uid() == 0 && is_shut)
    })
}

pub fn obtain_all(request: &Request) -> Result<Vec<Cached>> {
    let shelf = request.plan.datasets();
    let obtain = |wanted: DatasetUse| {
        let title = format!("dataset {}", wanted.title());
        let entry = match shelf.claim(&key_of(wanted.id()), request.folder.path(), None, &title)? {
            Claim::Ready(entry) => entry,
            Claim::Missing(draft) => copy::fill(request, &shelf, draft, &wanted)
                .with_context(|| format!("cannot fetch {title}"))?,
        };
        let target =
            wanted.path.as_ref().map_or_else(|| request.plan.dataset_root.join(&wanted.name), PathBuf::from);
        let is_chosen = wanted.path.is_some() || !is_closed_to_users(&request.plan.dataset_root);
        let mut cached = Cached { wanted, target, is_chosen, data: entry.data(), tree: None };
        cached.tree = is_root()
            .then(|| cached.new_tree())
            .transpose()
            .with_context(|| format!("cannot mount {title}"))?;
        Ok(cached)
    };
    let mut all = request.plan.wanted_datasets()?.into_iter().map(obtain).collect::<Result<Vec<_>>>()?;
    // One that is within another comes after it.
    all.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(all)
}

impl Cached {
    fn new_tree(&self) -> io::Result<Tree> {
        Tree::of(&self.data, READ_ONLY | NO_DEVICES, true)
    }

    pub fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        self.tree.as_ref().map(AsFd::as_fd)
    }

    pub fn mount(&self, attach: impl FnOnce(&Tree, &Path) -> io::Result<()>) -> Result<()> {
        let attached = match &self.tree {
            Some(tree) => attach(tree, &self.target),
            None => self.new_tree().and_then(|tree| attach(&tree, &self.target)),
        };
        attached.with_context(|| {
            format!("cannot mount dataset {} on {}", self.wanted.title(), self.target.display())
        })
    }
}

/// Returns the namespaces. Only an agent without root needs a user namespace, in which others' files would
/// seem to be nobody's.
pub fn mount_on_host(request: &Request, datasets: &[Cached]) -> Result<Vec<OwnedFd>> {
    let make = |cached: &Cached| {
        fs::create_dir_all(&cached.target).with_context(|| {
            let (title, target) = (cached.wanted.title(), cached.target.display());
            format!("outside a container, dataset {title} needs a folder {target} that exists or can be made")
        })
    };
    datasets.iter().filter(|cached| !cached.is_chosen).try_for_each(make)?;
    let mut chosen = datasets.iter().filter(|cached| cached.is_chosen).peekable();
    if chosen.peek().is_some() {
        request.as_user(|| chosen.try_for_each(make))?;
    }
    let open = |target: &Path| {
        Ok(rustix::fs::open(target, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    };
    if !is_root() {
        let mount_all =
            || datasets.iter().try_for_each(|cached| cached.mount(|tree, target| tree.attach(open(target)?)));
        return request.in_namespaces(false, &[], mount_all).map(|((), namespaces)| namespaces);
    }
    // From here on no path is to be trusted, since the user has chosen what some of them show.
    let namespace = mounts::unshare_mounts().context("cannot make a mount namespace")?;
    Credentials::join_groups(&request.account)?;
    for cached in datasets {
        cached
            .mount(|tree, target| tree.attach(Credentials::acting_as(&request.account, || open(target))?))?;
    }
    Ok(vec![namespace.into()])
}

/// Lets one of root's threads open files with a user's rights. Without root they change nothing.
struct Credentials;

impl Credentials {
    /// For this thread, and those that it starts.
    fn join_groups(account: &Account) -> io::Result<()> {
        use rustix::thread::{Gid, set_thread_groups, set_thread_res_gid};
        if is_root() {
            set_thread_groups(&Vec::from_iter(account.groups.iter().copied().map(Gid::from_raw_unchecked)))?;
            set_thread_res_gid(None, Gid::from_raw_unchecked(account.gid), None)?;
        }
        Ok(())
    }

    fn acting_as<T>(account: &Account, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        use rustix::thread::{Uid, set_thread_res_uid};
        if !is_root() {
            return work();
        } else if account.uid == u32::MAX {
            // To the call below, it means "leave as it is".
            return Err(io::ErrorKind::InvalidInput.into());
        }
        set_thread_res_uid(None, Uid::from_raw(account.uid), None)?;
        let result = work();
        set_thread_res_uid(None, Uid::ROOT, None)?;
        result
    }
}
