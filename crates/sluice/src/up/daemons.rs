//! The daemons' processes: starting them, starting them again, and stopping them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use sluice_model::access::Role;
use sluice_rpc::local;

use super::process;
use super::site::{Site, loopback_listener};
use crate::daemon::files;
use crate::tell;

/// A daemon that fails sooner than this is taken to be unable to start.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const STOP_WAIT: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 8192;
const TAIL_LINES: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Daemon {
    Controller,
    Accounting,
    Web,
    Agent(String),
}

impl Daemon {
    fn name(&self) -> String {
        match self {
            Self::Controller => local::Daemon::Controller,
            Self::Accounting => local::Daemon::Accounting,
            Self::Web => return "web".into(),
            Self::Agent(node) => local::Daemon::Agent(node),
        }
        .to_string()
    }
}

#[derive(Default)]
struct Process {
    pid: Option<Pid>,
    /// When it was last started or, while it is not running, when it is due to be.
    start: Option<Instant>,
    /// How many times in a row it has failed to start.
    failures: u32,
    /// Its node has left the configuration.
    is_retired: bool,
    /// An agent's. Held here, so that the node keeps its port across a restart and no other cluster takes it.
    listener: Option<TcpListener>,
}

/// A daemon could not start.
pub struct Failure {
    pub in_a_row: u32,
    pub account: String,
}

pub struct Daemons<'a> {
    site: &'a Site,
    processes: BTreeMap<Daemon, Process>,
}

impl<'a> Daemons<'a> {
    pub fn new(site: &'a Site) -> Self {
        let processes =
            [Daemon::Controller, Daemon::Accounting, Daemon::Web].map(|daemon| (daemon, Process::default()));
        Self { site, processes: processes.into() }
    }

    /// Has an agent run for each of these nodes, and for no other.
    pub fn set_nodes(&mut self, nodes: impl IntoIterator<Item = String>) {
        let wanted: BTreeSet<Daemon> = nodes.into_iter().map(Daemon::Agent).collect();
        for (daemon, process) in &mut self.processes {
            process.is_retired = matches!(daemon, Daemon::Agent(_)) && !wanted.contains(daemon);
            if let Some(pid) = process.pid.filter(|_| process.is_retired) {
                ask_to_stop(pid);
            }
        }
        for daemon in wanted {
            self.processes.entry(daemon).or_default();
        }
    }

    /// Notes which daemons have ended, and starts those that are due.
    pub fn tend(&mut self) -> Vec<Failure> {
        let mut failures = self.note_endings();
        self.processes.retain(|_, process| process.pid.is_some() || !process.is_retired);
        let now = Instant::now();
        for (daemon, process) in &mut self.processes {
            if process.pid.is_none() && process.start.is_none_or(|due| due <= now) {
                process.start = Some(now);
                match start(self.site, daemon, &mut process.listener) {
                    Ok(pid) => process.pid = Some(pid),
                    Err(error) => failures.push(process.failed(format!("{}: {error:#}", daemon.name()))),
                }
            }
        }
        failures
    }

    /// When [`Self::tend`] has a daemon to start.
    pub fn next_due(&self) -> Option<Instant> {
        self.processes
            .values()
            .filter(|process| process.pid.is_none())
            .filter_map(|process| process.start)
            .min()
    }

    /// Stops the chosen daemons, and returns once they have ended or been killed.
    pub fn stop(&mut self, is_chosen: impl Fn(&Daemon) -> bool) {
        let running = |daemons: &Self| -> Vec<Pid> {
            let chosen = daemons.processes.iter().filter(|(daemon, _)| is_chosen(daemon));
            chosen.filter_map(|(_, process)| process.pid).collect()
        };
        running(self).into_iter().for_each(ask_to_stop);
        let deadline = Instant::now() + STOP_WAIT;
        while !running(self).is_empty() && Instant::now() < deadline {
            std::thread::sleep(process::POLL_INTERVAL);
            self.note_endings();
        }
        for pid in running(self) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }

    fn note_endings(&mut self) -> Vec<Failure> {
        let mut failures = Vec::new();
        for status in process::reap() {
            // Any other child is an orphan, such as the supervisor of a dead agent's job.
            let found = self.processes.iter_mut().find(|(_, process)| process.pid == status.pid());
            let Some((daemon, process)) = found else { continue };
            process.pid = None;
            if let (Daemon::Agent(node), true) = (daemon, process.is_retired) {
                end_jobs(&self.site.state.spool_of(node));
            }
            let has_settled = process.start.is_some_and(|start| start.elapsed() > SETTLING_TIME);
            match fault(status).filter(|_| !has_settled && !process.is_retired) {
                Some(fault) => failures.push(process.failed(with_log(self.site, daemon, &fault))),
                None => process.failures = 0,
            }
        }
        failures
    }
}

impl Process {
    fn failed(&mut self, account: String) -> Failure {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures));
        self.start = Some(Instant::now() + pause.min(LONGEST_PAUSE));
        self.failures = self.failures.saturating_add(1);
        Failure { in_a_row: self.failures, account }
    }
}

/// Kills what an agent that has exited for good left running.
pub fn end_jobs(spool: &Path) {
    if let Err(error) = sluice_noded::end_jobs(spool) {
        tell(format_args!("sluice up: cannot clear {}: {error:#}", spool.display()));
    }
}

/// What went wrong, unless the daemon was told to stop or was killed.
fn fault(status: WaitStatus) -> Option<String> {
    match status {
        WaitStatus::Exited(_, code) if code != 0 => Some(format!("exited with status {code}")),
        WaitStatus::Signaled(_, Signal::SIGKILL | Signal::SIGTERM, _) => None,
        WaitStatus::Signaled(_, signal, _) => Some(format!("was ended by {signal}")),
        _ => None,
    }
}

/// What happened to a daemon, followed by the end of its log.
pub fn with_log(site: &Site, daemon: &Daemon, what: &str) -> String {
    let name = daemon.name();
    format!("{name} {what}. Its log ends:{}", tail(&site.state.log_of(&name)).unwrap_or_default())
}

fn tail(log: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let skipped = text.lines().count().saturating_sub(TAIL_LINES);
    Ok(text.lines().skip(skipped).flat_map(|line| ["\n  ", line]).collect())
}

fn ask_to_stop(pid: Pid) {
    let _ = kill(pid, Signal::SIGTERM).and_then(|()| kill(pid, Signal::SIGCONT));
}

pub fn start(site: &Site, daemon: &Daemon, own_listener: &mut Option<TcpListener>) -> Result<Pid> {
    let (program, first_word, listener) = match daemon {
        Daemon::Controller => ("ctld", None, &site.controller_listener),
        Daemon::Accounting => ("dbd", None, &site.accounting_listener),
        Daemon::Web => ("sluice", Some("web".into()), &site.web_listener),
        Daemon::Agent(node) => {
            site.authority.issue(Role::Compute, node)?;
            let listener = own_listener.take().map_or_else(loopback_listener, Ok)?;
            ("noded", Some(format!("--node={node}")), &*own_listener.insert(listener))
        }
    };
    let log = site.state.log_of(&daemon.name());
    let log = files::make_parent(&log)
        .and_then(|()| files::open_private(&log))
        .with_context(|| format!("cannot open {}", log.display()))?;
    let mut command = Command::new(site.programs.join(program));
    site.entrance.admit(&mut command);
    command
        .args(first_word)
        .arg("--listen-on-stdin")
        .args([Path::new("--config"), &site.entrance.conf_file, Path::new("--state"), &site.state.path])
        .arg(format!("--controller-address={}", site.controller_listener.local_addr()?))
        .arg(format!("--accounting-address={}", site.accounting_listener.local_addr()?))
        .current_dir("/")
        .stdin(OwnedFd::from(listener.try_clone()?))
        .stdout(log.try_clone()?)
        .stderr(log);
    process::spawn(&mut command, Signal::SIGTERM).with_context(|| format!("cannot run {program}"))
}
