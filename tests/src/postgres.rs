//! A private PostgreSQL server for one test.
//!
//! It listens only on a socket in its own folder, so there is no port to race for, unless it has a host to
//! itself.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

use crate::network::Host;
use crate::shell::command_in;
use crate::{eventually, is_alive, send_signal};

/// Names the folder that holds `postgres`, `initdb` and `psql`.
const BINARIES_VARIABLE: &str = "SLUICE_TEST_POSTGRES_BIN";

/// Runs the server until standard input closes, which happens however the test process ends.
const KEEPER: &str = r#"exec 3<&0; "$@" & server=$!
(read -r _ <&3; kill -QUIT $server) >/dev/null 2>&1 &
wait $server"#;

pub struct Postgres {
    binaries: PathBuf,
    /// Whom the server runs as when the test is root, which PostgreSQL refuses to be.
    user: Option<User>,
    host: Option<Host>,
    keeper: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    /// The folder of the server's programs, if they are installed.
    fn binaries() -> Option<PathBuf> {
        if let Some(folder) = env::var_os(BINARIES_VARIABLE) {
            return Some(folder.into());
        }
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(versions.map(|version| version.path().join("bin")))
            .find(|folder| ["postgres", "initdb", "psql"].iter().all(|name| folder.join(name).is_file()))
    }

    /// Returns once an empty database accepts connections. Panics if PostgreSQL is not installed.
    pub fn start() -> Self {
        Self::create(None)
    }

    /// The same, but it also lets in the user `sluice` from every host of the network.
    pub fn start_on(host: Host) -> Self {
        Self::create(Some(host))
    }

    fn create(host: Option<Host>) -> Self {
        let binaries = Self::binaries().unwrap_or_else(|| {
            panic!("PostgreSQL's server is not installed; install it or set {BINARIES_VARIABLE}")
        });
        // Under /tmp whatever TMPDIR says: a socket's path is short, and another user must reach it.
        let folder = tempfile::Builder::new().prefix("sluice-postgres-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        let user =
            Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().expect("no user nobody"));
        if let Some(user) = &user {
            nix::unistd::chown(folder.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        let mut server = Self { binaries, user, host, keeper: None, folder };
        let arguments =
            ["-D", "data", "-U", "sluice", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        succeed(server.command(&server.binaries.join("initdb")).args(arguments));
        if host.is_some() {
            let rules = "local all all trust\nhost all all samenet trust\n";
            fs::write(server.folder.path().join("data/pg_hba.conf"), rules).unwrap();
        }
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://sluice@localhost:5432/postgres?host={}", self.folder.path().display())
    }

    /// The rows that `sql` gives, one a line, with `|` between columns.
    pub fn query(&self, sql: &str) -> String {
        succeed(self.command(&self.binaries.join("psql")).args(["-XAtq", "-d", &self.url(), "-c", sql]))
    }

    /// psql on one of the databases, for a test that keeps a transaction open.
    pub fn session(&self, database: &str) -> Command {
        let mut command = self.command(&self.binaries.join("psql"));
        command.args(["-XAtq", "-U", "sluice", "-d", database, "-h"]).arg(self.folder.path());
        command
    }

    /// Stops the server as a crash would.
    pub fn stop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            // `wait` closes standard input first.
            keeper.wait().unwrap();
        }
    }

    /// Stops the server as `pg_ctl stop` does: it ends each session, and writes a checkpoint.
    pub fn shut_down(&mut self) {
        let server = self.pid();
        send_signal(server, Signal::SIGINT);
        eventually("PostgreSQL to stop", || (!is_alive(server)).then_some(()));
        self.stop();
    }

    /// Sends SIGKILL to each of the server's processes.
    pub fn kill(&mut self) {
        let server = self.pid();
        // Stopped, it starts no more.
        send_signal(server, Signal::SIGSTOP);
        let children = succeed(Command::new("pgrep").arg(format!("-P{server}")));
        let children = children.lines().map(|pid| Pid::from_raw(pid.parse().unwrap()));
        let processes: Vec<_> = children.chain([server]).collect();
        processes.iter().for_each(|pid| kill(*pid, Signal::SIGKILL).unwrap());
        eventually("PostgreSQL to die", || (!processes.iter().any(is_alive)).then_some(()));
        self.stop();
    }

    fn pid(&self) -> Pid {
        let file = fs::read_to_string(self.folder.path().join("data/postmaster.pid")).unwrap();
        Pid::from_raw(file.lines().next().unwrap().parse().unwrap())
    }

    /// Starts a stopped server, and returns once it accepts connections.
    pub fn resume(&mut self) {
        assert!(self.keeper.is_none(), "the server is running");
        let mut command = self.command(Path::new("/bin/sh"));
        command.args(["-c", KEEPER, "keeper"]).arg(self.binaries.join("postgres"));
        let address = self.host.map(|host| host.address.to_string()).unwrap_or_default();
        command
            .args(["-D", "data", "-h", &address, "-F", "-c", "shared_buffers=16MB", "-k"])
            .arg(self.folder.path());
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let keeper = self.keeper.insert(command.spawn().unwrap());
        let mut log = BufReader::new(keeper.stderr.take().unwrap());
        let mut said = String::new();
        while !said.contains("ready to accept connections") {
            assert!(log.read_line(&mut said).unwrap() > 0, "PostgreSQL did not start:\n{said}");
        }
        thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = command_in(self.host, self.user.as_ref(), self.folder.path(), program.as_ref());
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
