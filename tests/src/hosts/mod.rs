//! A cluster set up as an administrator would, with `sluice init` and each daemon started by itself.
//!
//! Every host is a [`Network`] host, and a folder of its name in the working folder. That holds its
//! slurm.conf, its `keys`, its daemons' `state`, `dbd` and `spool`, and their `log`. So a host's commands
//! find only its own sockets, and everything between hosts crosses a network.

mod setup;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::TempDir;

pub use self::setup::HostsSetup;
use crate::cluster::log_tails;
use crate::network::Network;
use crate::postgres::Postgres;
use crate::{Files, Shell, eventually, send_signal};

/// The host of PostgreSQL.
pub const DATABASE: &str = "db";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Ctld,
    Dbd,
    Noded,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ctld => "ctld",
            Self::Dbd => "dbd",
            Self::Noded => "noded",
        }
    }
}

struct Running {
    host: String,
    program: Program,
    process: Child,
}

/// Dropping it ends every process on its hosts, and prints the end of each log if the test failed.
pub struct Hosts {
    running: Vec<Running>,
    plan: Vec<(&'static str, Program)>,
    files: Files,
    shell: Shell,
    postgres: Option<Postgres>,
    pub network: Network,
    _scratch: TempDir,
}

impl Hosts {
    pub fn setup() -> HostsSetup {
        HostsSetup::new()
    }

    /// Root's shell on a host. Every host's works in the same folder.
    pub fn on(&self, host: &str) -> Shell {
        let shell = self.shell.on(self.network.host(host));
        match self.configured().contains(host) {
            true => shell.with("SLURM_CONF", self.shell.path(host).join("slurm.conf")),
            false => shell,
        }
    }

    pub fn postgres(&mut self) -> &mut Postgres {
        self.postgres.as_mut().expect("a cluster that was set up with PostgreSQL")
    }

    /// Rewrites every host's configuration files. The daemons are not told.
    pub fn edit(&mut self, change: impl FnOnce(&mut Files)) {
        change(&mut self.files);
        self.write_files();
    }

    /// Starts the daemons that do not run.
    pub fn start_daemons(&mut self) {
        for (host, program) in self.plan.clone() {
            if self.position(host, program).is_none() {
                self.start(host, program);
            }
        }
    }

    /// The same, and returns once every node is idle.
    pub fn start_all(&mut self) {
        self.start_daemons();
        let (last, _) = self.plan[self.plan.len() - 1];
        self.on(last).await_output("sinfo -h -o %T", "idle");
    }

    /// Returns once the daemon's socket takes connections.
    #[track_caller]
    pub fn start(&mut self, host: &str, program: Program) {
        self.start_as(host, program, &[program.name()]);
    }

    /// The same for another command line, which must `exec` the daemon.
    #[track_caller]
    pub fn start_as(&mut self, host: &str, program: Program, words: &[&str]) {
        self.spawn(host, program, words);
        eventually("a daemon's socket", || {
            assert!(self.is_running(host, program), "{} ended on {host}", program.name());
            UnixStream::connect(self.socket(host, program)?).ok()
        });
    }

    /// Does not wait for the daemon.
    #[track_caller]
    pub fn spawn(&mut self, host: &str, program: Program, words: &[&str]) {
        assert!(!self.is_running(host, program), "{} runs on {host} already", program.name());
        self.kill(host, program);
        let process =
            self.on(host).command(words[0]).args(&words[1..]).stdout(Stdio::null()).spawn().unwrap();
        self.running.push(Running { host: host.into(), program, process });
    }

    /// Nothing starts a daemon again that has ended.
    pub fn is_running(&mut self, host: &str, program: Program) -> bool {
        self.position(host, program).is_some_and(|at| self.running[at].process.try_wait().unwrap().is_none())
    }

    #[track_caller]
    pub fn pid(&self, host: &str, program: Program) -> Pid {
        let Some(at) = self.position(host, program) else { panic!("no {} on {host}", program.name()) };
        Pid::from_raw(self.running[at].process.id() as i32)
    }

    /// After SIGSTOP, returns once every thread has stopped.
    #[track_caller]
    pub fn signal(&self, host: &str, program: Program, signal: Signal) {
        send_signal(self.pid(host, program), signal);
    }

    /// Sends SIGKILL, and returns once the daemon is gone.
    pub fn kill(&mut self, host: &str, program: Program) {
        if let Some(at) = self.position(host, program) {
            self.running.remove(at).kill();
        }
    }

    /// Kills a daemon and starts it again.
    #[track_caller]
    pub fn crash(&mut self, host: &str, program: Program) {
        self.kill(host, program);
        self.start(host, program);
    }

    /// The daemon's socket, by a path that works on every host and in the test itself.
    pub fn socket(&self, host: &str, program: Program) -> Option<PathBuf> {
        let clusters = fs::read_dir(self.network.host(host).path("/run/sluice")).ok()?.flatten();
        clusters.flat_map(|cluster| fs::read_dir(cluster.path())).flatten().flatten().find_map(|file| {
            let name = file.file_name().into_string().ok()?;
            (name.starts_with(program.name()) && name.ends_with(".sock")).then(|| file.path())
        })
    }

    fn position(&self, host: &str, program: Program) -> Option<usize> {
        self.running.iter().position(|daemon| daemon.host == host && daemon.program == program)
    }

    fn configured(&self) -> BTreeSet<&'static str> {
        self.plan.iter().map(|(host, _)| *host).collect()
    }

    fn write_files(&self) {
        self.configured().iter().for_each(|host| self.files.write_to(&self.shell.path(host)));
    }
}

impl Running {
    fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let hosts =
            self.configured().into_iter().chain(self.running.iter().map(|daemon| daemon.host.as_str()));
        for host in BTreeSet::from_iter(hosts).into_iter().filter(|_| crate::harness::is_failing()) {
            let folders = [self.shell.path(host).join("log"), "/var/log/sluice".into()];
            let tails = folders.map(|folder| log_tails(&self.network.host(host).path(folder)));
            eprint!("=== {host}\n{}", tails.concat());
        }
        self.running.iter_mut().for_each(Running::kill);
    }
}
