//! What a cluster needs on disk before its daemons start, and the removal of what should not outlast it.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{Backlog, listen};
use nix::unistd::geteuid;
use sluice_config::{Config, Source};
use sluice_rpc::keys::Authority;
use sluice_rpc::local::Folder;
use tempfile::TempDir;

use super::command::Entrance;
use super::{Options, sample};
use crate::daemon::{files, load};
use crate::hosts::init;
use crate::{link, tell};

const DAEMONS: [&str; 3] = ["ctld", "dbd", "noded"];

pub struct Site {
    pub config: Config,
    pub entrance: Entrance,
    pub authority: Authority,
    /// The folder with the daemons' programs.
    pub programs: PathBuf,
    /// Held here, so that a daemon has the same port after a restart and no other cluster can take it.
    pub controller_listener: TcpListener,
    pub accounting_listener: TcpListener,
    pub web_listener: TcpListener,
    pub sockets: Sockets,
    pub state: State,
}

pub struct State {
    pub path: PathBuf,
    _lock: File,
    temporary: Option<TempDir>,
}

/// The cluster's folder of sockets, removed on drop.
pub struct Sockets {
    pub folder: Folder,
    _claim: File,
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.folder.remove().unwrap_or_else(|error| tell(format_args!("sluice up: cannot remove {error}")));
    }
}

impl Site {
    pub fn prepare(options: &Options) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let programs = program.parent().unwrap_or(&program).to_owned();
        for daemon in DAEMONS {
            ensure!(
                programs.join(daemon).exists(),
                "{daemon} must be beside sluice, in {}",
                programs.display()
            );
        }
        let state = State::open(options.state.as_deref())?;
        let file = match &options.config {
            Some(file) => std::path::absolute(file)?,
            None if options.demo => sample::keep_or_write(&state.path.join("demo"), || Ok(sample::demo()))?,
            None => sample::keep_or_write(&state.path.join("etc"), || {
                Ok(sample::one_node(&sluice_noded::describe_host()?))
            })?,
        };
        let loaded =
            load(&Source { file: file.clone(), state: Some(state.path.clone()), ..Source::default() })?;
        if !options.quiet {
            loaded.warnings.iter().for_each(tell);
        }
        let folder = Folder::create(&file)?;
        let sockets = Sockets { _claim: folder.claim()?, folder };
        let (authority, _) = Authority::open_or_create(&loaded.config.keys)?;
        for (role, host) in init::services(&loaded.config) {
            authority.issue(role, &host)?;
        }
        let bin = state.path.join("bin");
        fill_bin(&bin, &program, &programs)?;
        if options.demo {
            let (script, text) = (bin.join(sample::PRETEND_LOAD.0), sample::PRETEND_LOAD.1);
            fs::write(&script, text)
                .and_then(|()| fs::set_permissions(&script, Permissions::from_mode(0o755)))?;
        }
        let web_listener = loopback_listener()?;
        fs::write(
            sockets.folder.path().join(crate::web::URL_FILE),
            format!("http://{}", web_listener.local_addr()?),
        )?;
        Ok(Self {
            web_listener,
            config: loaded.config,
            entrance: Entrance { conf_file: file, bin },
            authority,
            programs,
            controller_listener: loopback_listener()?,
            accounting_listener: loopback_listener()?,
            sockets,
            state,
        })
    }
}

impl State {
    fn open(chosen: Option<&Path>) -> Result<Self> {
        let (path, temporary) = match chosen {
            Some(path) => (std::path::absolute(path)?, None),
            None => {
                let folder = tempfile::Builder::new()
                    .prefix("sluice-up.")
                    .permissions(Permissions::from_mode(0o700))
                    .tempdir()
                    .context("cannot make a temporary folder")?;
                (folder.path().into(), Some(folder))
            }
        };
        ensure!(
            !path.to_string_lossy().contains(':'),
            "{} has a colon, so it cannot go in PATH",
            path.display()
        );
        // Root's cluster serves every user, and they must get to the commands and their jobs' scripts.
        if geteuid().is_root() && path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            fs::set_permissions(&path, Permissions::from_mode(path.metadata()?.mode() | 0o011))?;
        }
        Ok(Self { _lock: files::lock_state(&path, 0o755, "cluster")?, path, temporary })
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    pub fn log_of(&self, daemon: &str) -> PathBuf {
        self.path.join("log").join(format!("{daemon}.log"))
    }

    pub fn spool_of(&self, node: &str) -> PathBuf {
        self.path.join("spool").join(node)
    }

    pub fn spools(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.path.join("spool")).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

pub fn loopback_listener() -> Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on 127.0.0.1")?;
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

fn fill_bin(bin: &Path, program: &Path, programs: &Path) -> Result<()> {
    link::link_commands(Path::new("sluice"), bin)?;
    if bin.canonicalize()? == programs {
        return Ok(());
    }
    let own = bin.join("sluice");
    let is_open = |path: &Path| path.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
    if !geteuid().is_root() || program.ancestors().all(is_open) {
        return link::replace_link(program, &own);
    }
    // Installed where other users cannot follow a link, such as in root's home.
    let _ = fs::remove_file(&own);
    if !is_open(program) || fs::hard_link(program, &own).is_err() {
        fs::copy(program, &own)
            .and_then(|_| fs::set_permissions(&own, Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot copy sluice to {}", bin.display()))?;
    }
    DAEMONS.iter().try_for_each(|daemon| link::replace_link(&programs.join(daemon), &bin.join(daemon)))
}
