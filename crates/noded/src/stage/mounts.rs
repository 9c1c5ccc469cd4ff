//! Namespaces, and mounts that are made apart and then attached.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};

use super::root::Root;

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub const NO_PROGRAMS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;

/// Returns the new namespace. The host's later mounts show in it, as an automounter needs, and none of its own leave it.
pub fn unshare_mounts() -> io::Result<File> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    File::open("/proc/self/ns/mnt")
}

/// Returns the new mount and user namespaces. The user is the only one in them, as themselves or `as_root`.
pub fn unshare_as_user(as_root: bool) -> Result<[File; 2]> {
    let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    let enter = || {
        // Otherwise the maps are not the user's to write.
        nix::sys::prctl::set_dumpable(true)?;
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        for (file, id) in [("uid_map", uid), ("gid_map", gid)] {
            fs::write(format!("/proc/self/{file}"), format!("{} {id} 1", if as_root { 0 } else { id }))?;
        }
        io::Result::Ok([unshare_mounts()?, File::open("/proc/self/ns/user")?])
    };
    enter().context("this node does not let users make user namespaces")
}

/// Adds to the attributes of a mount, and with `is_deep` of those beneath it. No setuid bit counts in it.
pub fn restrict(
    tree: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    is_deep: bool,
    is_private: bool,
) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: (attributes | MountAttrFlags::MOUNT_ATTR_NOSUID).bits().into(),
        attr_clr: 0,
        propagation: if is_private { libc::MS_PRIVATE } else { 0 },
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if is_deep { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and the kernel reads no more of `change` than the size that it is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    };
    Ok(nix::Error::result(result).map(drop)?)
}

/// A file or folder with all that is mounted beneath it, ready to be attached.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn of(source: &Path, attributes: MountAttrFlags, is_private: bool) -> io::Result<Self> {
        let flags =
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let tree = mount::open_tree(CWD, source, flags)?;
        restrict(tree.as_fd(), attributes, true, is_private).map(|()| Self(tree))
    }

    /// An empty one, in the memory of whoever writes to it.
    pub fn in_memory(attributes: MountAttrFlags) -> io::Result<Self> {
        let system = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&system)?;
        let attributes = attributes | NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOSUID;
        Ok(Self(mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?))
    }

    pub fn attach(&self, point: impl AsFd) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(&self.0, "", point, "", flags)?)
    }

    /// Makes the mount point if need be.
    pub fn attach_in(&self, root: &Root, target: &Path) -> io::Result<()> {
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&self.0)?.st_mode) == FileType::Directory;
        self.attach(if is_folder { root.make_folder(target) } else { root.make_file(target) }?)
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
