//! A private cluster for one test, on `sluice up`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Files, Shell, eventually, is_alive, open_folder, program, send_signal};

const SLURM_CONF: &str = "\
ClusterName=test
SlurmctldHost=localhost
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageTRES=gres/gpu,gres/gpu:h100
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:h100:8
NodeName=n1
NodeName=n2
PartitionName=main Nodes=ALL Default=YES
";
const GRES_CONF: &str = "Name=gpu Type=h100 Count=8\n";
const LOG_LINES_ON_FAILURE: usize = 15;

/// The configuration of a cluster to be started: at first, nodes `n1` and `n2` with 16 cores and 8
/// pretend GPUs each, in the partition `main`.
pub struct Setup {
    files: Files,
    variables: Vec<(String, String)>,
    descriptors: Option<usize>,
}

impl Setup {
    /// Replaces the line of slurm.conf with the same key (or node, or partition), or adds this one.
    pub fn conf(mut self, line: &str) -> Self {
        self.files.set(line);
        self
    }

    /// Removes a line of slurm.conf, such as `NodeName=n2`.
    pub fn without(mut self, line: &str) -> Self {
        self.files.unset(line);
        self
    }

    /// A file beside slurm.conf, executable if it is a script. `{etc}` in any file stands for their folder.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.files.add(name, text);
        self
    }

    /// A variable for the daemons and the commands.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The most files that each daemon may have open.
    pub fn descriptors(self, limit: usize) -> Self {
        Self { descriptors: Some(limit), ..self }
    }

    pub fn start(self) -> Cluster {
        let root = open_folder();
        let (work, etc) = (root.path().join("work"), root.path().join("etc"));
        fs::create_dir(&work).unwrap();
        fs::set_permissions(&work, fs::Permissions::from_mode(0o1777)).unwrap();
        self.files.write_to(&etc);
        let shell =
            Shell::new(&work, &root.path().join("state/bin")).with("SLURM_CONF", etc.join("slurm.conf"));
        let shell = self.variables.iter().fold(shell, |shell, (name, value)| shell.with(name, value));
        let mut cluster = Cluster { shell, files: self.files, descriptors: self.descriptors, up: None, root };
        cluster.resume();
        cluster
    }
}

/// A running cluster, and through `Deref` a [`Shell`] in it. Dropping it removes everything.
pub struct Cluster {
    shell: Shell,
    files: Files,
    descriptors: Option<usize>,
    up: Option<Child>,
    root: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::setup().start()
    }

    pub fn setup() -> Setup {
        Setup { files: Files::new(SLURM_CONF, GRES_CONF), variables: Vec::new(), descriptors: None }
    }

    /// A file beside slurm.conf.
    pub fn etc(&self, name: &str) -> PathBuf {
        self.root.path().join("etc").join(name)
    }

    /// A file under `sluice up --state`, such as `log/ctld.log`.
    pub fn state(&self, name: &str) -> PathBuf {
        self.root.path().join("state").join(name)
    }

    /// Rewrites the configuration files. The daemons are not told.
    pub fn edit(&mut self, change: impl FnOnce(&mut Files)) {
        change(&mut self.files);
        self.files.write_to(&self.etc(""));
    }

    /// The process of `ctld`, `dbd` or `noded-NODE`, once there is one.
    #[track_caller]
    pub fn pid(&self, daemon: &str) -> Pid {
        let file = self.state(&format!("run/{daemon}.pid"));
        let read = || fs::read_to_string(&file).ok()?.trim().parse().ok().map(Pid::from_raw);
        eventually(daemon, || read().filter(|pid| is_alive(pid)))
    }

    pub fn signal(&self, daemon: &str, signal: Signal) {
        send_signal(self.pid(daemon), signal);
    }

    /// Kills a daemon, and returns once `sluice up` has started it again.
    pub fn crash(&self, daemon: &str) {
        let old = self.pid(daemon);
        kill(old, Signal::SIGKILL).unwrap();
        eventually("a restart", || (self.pid(daemon) != old).then_some(()));
    }

    /// Ends `sluice up`, keeping its state for [`Self::resume`].
    pub fn stop(&mut self) {
        if let Some(mut up) = self.up.take() {
            // `wait` closes standard input, which ends the command. So does any death of this process.
            let status = up.wait().unwrap();
            assert!(status.success() || std::thread::panicking(), "sluice up ended with {status}");
        }
    }

    /// Starts a stopped cluster, and returns when it is ready.
    pub fn resume(&mut self) {
        let mut up = self.command("prlimit");
        up.args(self.descriptors.map(|limit| format!("--nofile={limit}"))).arg(program("sluice"));
        up.args(["up", "--quiet", "--config"]).arg(self.etc("slurm.conf")).arg("--state").arg(self.state(""));
        up.args(["--", "sh", "-c", "echo ready; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let output = self.up.insert(up.spawn().unwrap()).stdout.take().unwrap();
        assert!(BufReader::new(output).lines().next().is_some(), "the cluster did not start");
    }
}

/// The end of each log in a folder.
pub(crate) fn log_tails(folder: &Path) -> String {
    let logs = fs::read_dir(folder).into_iter().flatten().flatten();
    logs.filter(|log| log.path().extension().is_some_and(|extension| extension == "log"))
        .map(|log| {
            let text = fs::read_to_string(log.path()).unwrap_or_default();
            let tail: Vec<_> =
                text.lines().skip(text.lines().count().saturating_sub(LOG_LINES_ON_FAILURE)).collect();
            format!("--- {}\n{}\n", log.file_name().display(), tail.join("\n"))
        })
        .collect()
}

impl Deref for Cluster {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if crate::harness::is_failing() {
            eprint!("{}", log_tails(&self.state("log")));
        }
        self.stop();
    }
}
