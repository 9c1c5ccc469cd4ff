//! The private cluster: its files, and ctld and dbd as processes.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use sluice_model::access::Role;
use sluice_rpc::keys::Credentials;
use tempfile::TempDir;
use tonic::transport::Channel;

use super::{Size, workload};
use crate::up::daemons::{self, Daemon};
use crate::up::site::Site;

/// Each key is synced, and the file system takes many syncs at once.
const ISSUING_THREADS: usize = 32;
/// The unit of the times in /proc, which Linux fixes whatever its own tick is.
const TICKS_PER_SECOND: f64 = 100.0;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub struct Cluster {
    controller: Process,
    accounting: Process,
    pub site: Site,
    folder: TempDir,
}

/// Killed on drop.
struct Process {
    daemon: Daemon,
    pid: Cell<Option<Pid>>,
}

impl Process {
    fn start(site: &Site, daemon: Daemon) -> Result<Self> {
        Ok(Self { pid: Some(daemons::start(site, &daemon, &mut None)?).into(), daemon })
    }

    fn kill(&self) {
        if let Some(pid) = self.pid.take() {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }

    fn has_ended(&self) -> bool {
        let is_reaped = |pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)).is_ok_and(|end| end.pid().is_some());
        self.pid.set(self.pid.get().filter(|pid| !is_reaped(*pid)));
        self.pid.get().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Cluster {
    pub fn start(size: Size, parent: Option<&Path>, store: Option<&str>) -> Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        let folder = tempfile::Builder::new()
            .prefix("sluice-load.")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let file = |name| folder.path().join(name);
        fs::write(file("slurm.conf"), workload::slurm_conf(size))?;
        fs::write(file("accounts.cfg"), workload::accounts(size))?;
        if let Some(url) = store.map(serde_json::to_string).transpose()? {
            fs::write(
                file("sluice.toml"),
                format!("[controller]\nstore = {url}\n[accounting]\nstore = {url}\n"),
            )?;
        }
        let site = Site::prepare(&crate::up::Options::quietly(file("slurm.conf"), file("state")))?;
        let (controller, accounting) =
            (Process::start(&site, Daemon::Controller)?, Process::start(&site, Daemon::Accounting)?);
        Ok(Self { controller, accounting, site, folder })
    }

    /// Through the real sacctmgr, which returns once the controller has them.
    pub async fn load_accounts(&self) -> Result<()> {
        let mut command = Command::new(self.site.entrance.bin.join("sacctmgr"));
        self.site.entrance.admit(&mut command);
        command.args(["-i", "load"]).arg(self.folder.path().join("accounts.cfg")).stdin(Stdio::null());
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
        Ok(())
    }

    /// Issues a certificate of its own to each host.
    pub fn credentials(&self, role: Role, hosts: &[&str]) -> Result<Vec<Credentials>> {
        let (authority, keys) = (&self.site.authority, &self.site.config.keys);
        let issue = |host: &&str| {
            authority.issue(role, host)?;
            Ok(Credentials::load(keys, role, host)?)
        };
        std::thread::scope(|scope| {
            let parts = hosts.chunks(hosts.len().div_ceil(ISSUING_THREADS));
            let threads: Vec<_> = parts
                .map(|part| scope.spawn(|| part.iter().map(issue).collect::<Result<Vec<_>>>()))
                .collect();
            let parts = threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("no keys"))?);
            Ok(parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }

    /// A connection of its own to the daemon that has this role.
    pub fn channel(&self, credentials: &Credentials, role: Role) -> Result<Channel> {
        let Site { controller_listener, accounting_listener, .. } = &self.site;
        let address =
            if role == Role::Accounting { accounting_listener } else { controller_listener }.local_addr()?;
        Ok(sluice_rpc::channel(credentials, role, &address.ip().to_string(), address.port())?)
    }

    pub fn kill_controller(&self) {
        self.controller.kill();
    }

    pub fn start_controller(&self) -> Result<()> {
        self.controller.pid.set(Some(daemons::start(&self.site, &Daemon::Controller, &mut None)?));
        Ok(())
    }

    /// Returns only if a daemon ends by itself.
    pub async fn death(&self) -> anyhow::Error {
        loop {
            if let Some(dead) = [&self.controller, &self.accounting].into_iter().find(|one| one.has_ended()) {
                return anyhow!(daemons::with_log(&self.site, &dead.daemon, "has ended"));
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    pub fn controller_resident_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.controller_pid()?))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("ctld has no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    pub fn controller_pid(&self) -> Result<Pid> {
        self.controller.pid.get().context("ctld is not running")
    }

    /// The CPU seconds that ctld, dbd and this process have used.
    pub fn cpu_seconds(&self) -> [f64; 3] {
        let of = |pid: Pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
            Some(ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
        };
        [self.controller.pid.get(), self.accounting.pid.get(), Some(Pid::this())]
            .map(|pid| pid.and_then(of).unwrap_or(0.0))
    }
}
