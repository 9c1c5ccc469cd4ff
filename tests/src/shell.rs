//! Running shell commands, as ourselves or as another user, and waiting for things to happen.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use tempfile::TempDir;

use crate::network::Host;
use crate::{need_root, program};

/// Two ordinary users that every Linux system has.
pub const ALICE: &str = "daemon";
pub const BOB: &str = "nobody";

/// These only turn a hang into a failure. No test passes or fails by being fast.
const WAIT_LIMIT: Duration = Duration::from_secs(90);
const COMMAND_LIMIT: &str = "300";

/// A folder, a user and a clean environment to run bash commands in.
#[derive(Clone)]
pub struct Shell {
    folder: PathBuf,
    user: Option<User>,
    host: Option<Host>,
    environment: BTreeMap<OsString, OsString>,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub status: Option<i32>,
    /// Each without its last line ending.
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    /// Works in `folder`, with the programs in `bin` first on `PATH`.
    pub fn new(folder: &Path, bin: &Path) -> Self {
        let mut path = bin.as_os_str().to_owned();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let shell = Self { folder: folder.into(), user: None, host: None, environment: BTreeMap::new() };
        shell.with("PATH", path).with("HOME", folder).with("TZ", "UTC").with("LC_ALL", "C")
    }

    /// The same shell with one more variable.
    pub fn with(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut shell = self.clone();
        shell.environment.insert(name.into(), value.as_ref().into());
        shell
    }

    /// The same shell as [`ALICE`], [`BOB`] or another user. Skips the test without root.
    pub fn as_user(&self, name: &str) -> Self {
        need_root();
        let user = User::from_name(name).unwrap().unwrap_or_else(|| panic!("there is no user {name}"));
        Self { user: Some(user), ..self.with("USER", name) }
    }

    /// The same shell on a host of a [`crate::network::Network`].
    pub fn on(&self, host: Host) -> Self {
        Self { host: Some(host), ..self.clone() }
    }

    /// For a program that the test keeps running.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command_in(self.host, self.user.as_ref(), &self.folder, program.as_ref());
        command.env_clear().envs(&self.environment).stdin(Stdio::null());
        command
    }

    pub fn attempt(&self, script: &str) -> Outcome {
        let bash = ["-k5", COMMAND_LIMIT, "bash", "-e", "-o", "pipefail", "-c", script];
        let output = self.command("timeout").args(bash).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').into();
        Outcome { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// What a script prints. Each of its commands must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.attempt(script);
        assert_eq!(outcome.status, Some(0), "{script}\n{}\n{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    /// Checks that a script fails, and that what it prints holds `words`.
    #[track_caller]
    pub fn refused(&self, script: &str, words: &str) {
        let outcome = self.attempt(script);
        let says_why = outcome.stderr.contains(words) || outcome.stdout.contains(words);
        assert!(
            outcome.status != Some(0) && says_why,
            "{script}\nwas not refused with {words:?}: {outcome:?}"
        );
    }

    /// Runs a script until it prints `expected`.
    #[track_caller]
    pub fn await_output(&self, script: &str, expected: &str) {
        let mut last = None;
        let printed = poll(|| (last.insert(self.attempt(script)).stdout == expected).then_some(()));
        assert!(printed.is_some(), "{script}\nnever printed {expected:?}; last: {last:?}");
    }

    /// Submits a job with these arguments of sbatch, and returns its id.
    #[track_caller]
    pub fn submit(&self, arguments: &str) -> u32 {
        self.run(&format!("sbatch --parsable {arguments}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_state(&self, job: u32, state: &str) {
        self.await_output(&format!("squeue -h -t all -j {job} -o %T"), state);
    }

    /// A file in the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// What a file in the working folder holds, once it ends with a line ending.
    #[track_caller]
    pub fn await_file(&self, name: &str) -> String {
        eventually(name, || Some(fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.into()))
    }
}

/// With `None`, on the test's own host or as its own user.
pub(crate) fn command_in(host: Option<Host>, user: Option<&User>, folder: &Path, program: &OsStr) -> Command {
    let mut command = Command::new(if host.is_some() { "nsenter".as_ref() } else { program });
    if let Some(host) = host {
        command.arg(format!("--target={}", host.keeper)).args(["--net", "--uts", "--ipc", "--mount"]);
        command.args(user.iter().flat_map(|user| [format!("-S{}", user.uid), format!("-G{}", user.gid)]));
        command.args(["env", "--chdir"]).arg(folder).arg(program);
    } else {
        command.current_dir(folder);
        if let Some(user) = user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
    }
    command
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, ask: impl FnMut() -> Option<T>) -> T {
    let Some(answer) = poll(ask) else { panic!("gave up waiting for {what}") };
    answer
}

fn poll<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        match ask() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(40)),
            answer => return answer,
        }
    }
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

/// After SIGSTOP, returns once the whole process has stopped.
#[track_caller]
pub fn send_signal(pid: Pid, signal: Signal) {
    kill(pid, signal).unwrap();
    if signal == Signal::SIGSTOP {
        // Its other threads run on, and answer calls, until the one that takes the signal has had a core.
        let is_stopped = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.map_or(true, |status| status.contains("State:\tT"))
        };
        let threads = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        eventually("a process to stop", || threads().all(is_stopped).then_some(()));
    }
}

/// A temporary folder that every user can reach and write in.
pub fn open_folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("sluice-test-").tempdir_in("/tmp").unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o1777)).unwrap();
    folder
}

/// A folder from which any user can run the built programs: their own, or else a new one in `scratch`.
pub fn programs_for_anyone(scratch: &Path) -> PathBuf {
    if program("sluice").ancestors().all(|path| path.metadata().is_ok_and(|found| found.mode() & 0o001 != 0))
    {
        return program("");
    }
    let folder = scratch.join("programs");
    // By another process: a file that this one is writing while another test forks cannot be run.
    let mut install = Command::new("install");
    install.args(["-D", "-m755", "-t"]).arg(&folder).args(["sluice", "ctld", "noded", "dbd"].map(program));
    assert!(install.status().unwrap().success());
    folder
}
