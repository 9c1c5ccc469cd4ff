//! Where a cluster's Unix sockets are on this host.
//!
//! They are in a folder named after slurm.conf's path: under `/run/sluice` for every user, or, where
//! the daemons cannot write there, under `/tmp/sluice-UID` for that user alone. A socket's file stays
//! when its daemon ends, which tells commands that there is something to wait for.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{User, geteuid};
use sluice_model::ids::Uid;

mod find;
mod readiness;

pub(crate) use find::find;
pub use find::serving;
pub use readiness::announce_ready;

const SHARED_ROOT: &str = "/run/sluice";
/// In each folder, a link to the cluster's slurm.conf.
const CONF_LINK: &str = "slurm.conf";

/// A daemon with a local socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Daemon<'a> {
    Controller,
    Accounting,
    /// The agent of the named node or login host.
    Agent(&'a str),
}

impl std::fmt::Display for Daemon<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller => f.write_str("ctld"),
            Self::Accounting => f.write_str("dbd"),
            Self::Agent(node) => write!(f, "noded-{node}"),
        }
    }
}

/// One cluster's folder of sockets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// The folder that this process's daemons serve in, made if need be.
    pub fn create(conf_file: &Path) -> io::Result<Self> {
        let conf_file = real_path(conf_file);
        let name = folder_name(&conf_file);
        Self::linked(create_shared(&name).or_else(|_| create_private(&name))?, &conf_file)
    }

    /// The folder that serves every user, made if need be. Root gives it to `slurm_user`, whose daemons
    /// may start on this host later.
    pub fn create_shared(conf_file: &Path, slurm_user: Uid) -> io::Result<Self> {
        let conf_file = real_path(conf_file);
        let name = folder_name(&conf_file);
        let path = create_shared(&name).map_err(|error| no_shared_folder(&name, &error))?;
        if geteuid().is_root() && slurm_user != Uid(0) {
            lchown(&path, Some(slurm_user.0), None).map_err(about(&path))?;
        }
        Self::linked(path, &conf_file)
    }

    fn linked(path: PathBuf, conf_file: &Path) -> io::Result<Self> {
        allow_existing(symlink(conf_file, path.join(CONF_LINK))).map_err(about(&path))?;
        Ok(Self { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn socket(&self, daemon: Daemon<'_>) -> PathBuf {
        self.path.join(format!("{daemon}.sock"))
    }

    /// Takes the folder for a whole cluster, for as long as the returned file is open. Fails if one
    /// runs there already.
    pub fn claim(&self) -> io::Result<File> {
        let claim = self.lock("cluster")?;
        for name in self.names_ending("sock") {
            self.lock(&name)?;
            fs::remove_file(self.path.join(format!("{name}.sock")))?;
        }
        Ok(claim)
    }

    /// Removes the folder, and the one above it if that was for this cluster alone.
    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.path).map_err(about(&self.path))?;
        if self.sole_user().is_some() {
            let _ = fs::remove_dir(private_root());
        }
        Ok(())
    }

    /// The only user that a private folder's daemons serve.
    pub(crate) fn sole_user(&self) -> Option<Uid> {
        (!self.path.starts_with(SHARED_ROOT)).then(|| Uid(geteuid().as_raw()))
    }

    /// The daemon's socket, and the lock that keeps a second daemon from taking it.
    pub(crate) fn bind(&self, daemon: Daemon<'_>) -> io::Result<(UnixListener, File)> {
        let lock = self.lock(&daemon.to_string())?;
        let socket = self.socket(daemon);
        // Renamed into place, so that commands never find it missing or closed to them.
        let draft = socket.with_extension("new");
        let _ = fs::remove_file(&draft);
        let listener = UnixListener::bind(&draft).map_err(about(&socket))?;
        set_mode(&draft, 0o666).and_then(|()| fs::rename(&draft, &socket)).map_err(about(&socket))?;
        Ok((listener, lock))
    }

    fn lock(&self, name: &str) -> io::Result<File> {
        let path = self.path.join(format!("{name}.lock"));
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(&path)
            .map_err(about(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(about(&path)(error)),
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                ErrorKind::AddrInUse,
                format!("a {name} is already running on this host for {}", self.conf_file().display()),
            )),
        }
    }

    fn conf_file(&self) -> PathBuf {
        fs::read_link(self.path.join(CONF_LINK)).unwrap_or_default()
    }

    /// The stems of the files with this extension, in order.
    fn names_ending(&self, extension: &str) -> Vec<String> {
        let files = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut names: Vec<String> = files
            .filter(|file| file.extension() == Some(OsStr::new(extension)))
            .filter_map(|file| Some(file.file_stem()?.to_str()?.into()))
            .collect();
        names.sort();
        names
    }

    /// The socket through which a command best reaches `wanted`: its own, else the controller's, else
    /// an agent's. An agent may have fewer rights, so it never stands in for a daemon that is restarting.
    pub(crate) fn way_to(&self, wanted: Daemon<'_>) -> Option<PathBuf> {
        let own_node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
        [wanted, Daemon::Controller, Daemon::Agent(&own_node)]
            .into_iter()
            .map(|daemon| self.socket(daemon))
            .find(|socket| socket.exists())
            .or_else(|| {
                let names = self.names_ending("sock");
                Some(self.socket(Daemon::Agent(names.iter().find_map(|name| name.strip_prefix("noded-"))?)))
            })
    }
}

fn real_path(file: &Path) -> PathBuf {
    fs::canonicalize(file).or_else(|_| std::path::absolute(file)).unwrap_or_else(|_| file.into())
}

fn folder_name(real_conf_file: &Path) -> String {
    short_hash(real_conf_file.as_os_str().as_bytes())
}

pub(crate) fn short_hash(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    sluice_model::hex(&digest.as_ref()[..8])
}

fn private_root() -> PathBuf {
    format!("/tmp/sluice-{}", geteuid()).into()
}

/// Anyone can make a folder in /tmp, so it counts only if it is ours and closed to others.
fn is_private(folder: &Path) -> bool {
    fs::symlink_metadata(folder)
        .is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0)
}

fn create_shared(name: &str) -> io::Result<PathBuf> {
    let root = Path::new(SHARED_ROOT);
    if make_folder(root)? {
        set_mode(root, 0o755)?;
    }
    let (path, above) = (root.join(name), fs::metadata(root)?);
    if make_folder(&path)? {
        // Whoever may make the folder may serve in it, even if root's agent got there first.
        let _ = lchown(&path, Some(above.uid()), Some(above.gid()));
        set_mode(&path, 0o755 | above.mode() & 0o020)?;
    }
    nix::unistd::eaccess(&path, nix::unistd::AccessFlags::W_OK)?;
    Ok(path)
}

/// Says whether the folder is new.
fn make_folder(path: &Path) -> io::Result<bool> {
    let made = fs::create_dir(path);
    let is_new = made.is_ok();
    allow_existing(made).map(|()| is_new)
}

fn no_shared_folder(name: &str, error: &io::Error) -> io::Error {
    let uid = geteuid();
    let user = User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    let text = format!(
        "cannot write in {SHARED_ROOT}/{name}, where users' commands look for this daemon: {error}. As root, \
         run `mkdir -p {SHARED_ROOT} && chown -R {user} {SHARED_ROOT}`, and for later boots put \
         `d {SHARED_ROOT} 0755 {user} - -` in /etc/tmpfiles.d/sluice.conf"
    );
    io::Error::new(error.kind(), text)
}

fn create_private(name: &str) -> io::Result<PathBuf> {
    let root = private_root();
    let make = |path: &Path| allow_existing(DirBuilder::new().mode(0o700).create(path));
    loop {
        make(&root).map_err(about(&root))?;
        if root.symlink_metadata().is_ok() && !is_private(&root) {
            return Err(about(&root)(io::Error::other("it must be a folder of yours with mode 700")));
        }
        match make(&root.join(name)) {
            // Another cluster, on its way out, has just removed the empty root.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            made => return made.map(|()| root.join(name)).map_err(about(&root)),
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    Ok(fchmodat(AT_FDCWD, path, Mode::from_bits_truncate(mode), FchmodatFlags::NoFollowSymlink)?)
}

fn allow_existing(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
