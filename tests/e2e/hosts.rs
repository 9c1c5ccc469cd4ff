//! A cluster set up as an administrator would, with `sluice init` and each daemon started by itself.
//!
//! Every host is a network namespace, and a folder with its own slurm.conf and only its own key. So its
//! commands find only its own socket, and everything between hosts crosses a network.

use std::process::{Child, Stdio};

use sluice_rpc::local::{Daemon, Folder};
use sluice_tests::network::Network;
use sluice_tests::{ALICE, BOB, Files, Shell, Test, eventually, open_folder, programs_for_anyone, tests};
use tempfile::TempDir;

pub fn tests() -> Vec<Test> {
    tests![
        a_login_host_speaks_for_its_users,
        a_compute_node_speaks_only_for_its_jobs_and_itself,
        a_host_with_another_clusters_key_gets_nothing,
        init_is_safe_to_run_again_and_a_daemon_checks_its_key,
        a_controller_without_root_serves_every_user_or_does_not_start,
        a_command_finds_the_cluster_that_its_file_describes_and_no_other,
    ]
}

pub struct Hosts {
    pub network: Network,
    daemons: Vec<Child>,
    names: Vec<&'static str>,
    files: Files,
    shell: Shell,
    _scratch: TempDir,
}

impl Hosts {
    /// Only `head` has its files and keys, and nothing runs.
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(settings: &[&str]) -> Self {
        let network = Network::new(&["head", "n1", "n2", "login", "stranger"]);
        let [address, n1, n2] = ["head", "n1", "n2"].map(|host| network.address(host));
        // Commands tell the clusters of one machine apart by it.
        let unique = fastrand::u32(..);
        let slurm_conf = format!(
            "ClusterName=hosts{unique}\nSlurmctldHost=head({address})\nSlurmUser={}\n\
             AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost={address}\n\
             StateSaveLocation={{etc}}/state\nSlurmdSpoolDir={{etc}}/spool\n\
             SlurmctldPidFile={{etc}}/ctld.pid\nSlurmdPidFile={{etc}}/noded.pid\n\
             SlurmctldLogFile={{etc}}/ctld.log\nSlurmdLogFile={{etc}}/noded.log\n\
             ProctrackType=proctrack/linuxproc\nSlurmdParameters=config_overrides\nKillWait=1\n\
             GresTypes=gpu\nNodeName=n[1-2] NodeAddr={n1},{n2} CPUs=4 RealMemory=4000 Gres=gpu:2\n\
             DefMemPerCPU=100\nPartitionName=main Nodes=ALL Default=YES",
            nix::unistd::geteuid()
        );
        let mut files = Files::new(&slurm_conf, "");
        settings.iter().for_each(|line| files.set(line));
        files.add("sluice.toml", "[tls]\nkeys = 'keys'\n[accounting]\nstate_dir = 'dbd'\npid_file = 'dbd.pid'\nlog_file = 'dbd.log'\n");
        let scratch = open_folder();
        let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
        files.write_to(&shell.path("head"));
        shell.run("sluice link bin; sluice init -f head/slurm.conf --login login");
        let shell =
            shell.with("PATH", format!("{}:{}", shell.path("bin").display(), shell.run("echo $PATH")));
        Self { network, daemons: Vec::new(), names: vec!["head"], files, shell, _scratch: scratch }
    }

    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With these lines in slurm.conf. The login host's agent is started last.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut hosts = Self::with(settings);
        hosts.spawn("head", &["dbd"], Daemon::Accounting);
        hosts.spawn("head", &["ctld"], Daemon::Controller);
        for (host, role) in [("n1", "compute"), ("n2", "compute"), ("login", "login")] {
            hosts.add(host);
            hosts
                .shell
                .run(&format!("mkdir {host}/keys; cp -p head/keys/{{ca.crt,{role}-{host}.pem}} {host}/keys"));
            hosts.spawn(host, &["noded", "-N", host], Daemon::Agent(host));
        }
        hosts.on("login").await_output("sinfo -h -o '%N %T'", "n[1-2] idle");
        hosts
    }

    fn add(&mut self, host: &'static str) {
        self.files.write_to(&self.shell.path(host));
        self.names.push(host);
    }

    pub fn on(&self, host: &str) -> Shell {
        let shell = self.shell.in_network(self.network.namespace(host));
        shell.with("SLURM_CONF", self.shell.path(host).join("slurm.conf"))
    }

    fn sockets(&self, host: &str) -> Folder {
        Folder::create(&self.shell.path(host).join("slurm.conf")).unwrap()
    }

    pub fn kill_last(&mut self) {
        let mut daemon = self.daemons.pop().unwrap();
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
    }

    pub fn spawn(&mut self, host: &str, words: &[&str], daemon: Daemon<'_>) {
        let mut command = self.on(host).command("setpriv");
        self.daemons
            .push(command.args(["--pdeathsig", "TERM"]).args(words).stdout(Stdio::null()).spawn().unwrap());
        let socket = self.sockets(host).socket(daemon);
        eventually("a daemon's socket", || socket.exists().then_some(()));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        for host in &self.names {
            let _ = self.sockets(host).remove();
        }
    }
}

fn a_login_host_speaks_for_its_users() {
    let hosts = Hosts::start();
    let login = hosts.on("login");
    let job = login.as_user(ALICE).submit("-H -o out --wrap 'id -un'");
    login.as_user(BOB).refused(&format!("scancel {job}"), "permission denied");
    login.as_user(ALICE).run(&format!("scontrol release {job}"));
    assert_eq!(login.await_file("out"), ALICE);
    login.as_user(ALICE).await_output("sacct -nPX -o User,State", &format!("{ALICE}|COMPLETED"));
    login.run("scontrol update NodeName=n2 State=DRAIN Reason=test");
}

fn a_compute_node_speaks_only_for_its_jobs_and_itself() {
    let hosts = Hosts::start();
    let (head, n1) = (hosts.on("head"), hosts.on("n1"));
    // It ends by itself if the test's folder goes.
    let job =
        head.as_user(ALICE).submit("-w n1 --wrap 'echo >running; while [ -e running ]; do sleep 0.1; done'");
    head.await_file("running");
    let bobs = head.as_user(BOB).submit("-H --wrap true");

    assert_eq!(n1.as_user(BOB).run("squeue -h -o %i | sort"), format!("{job}\n{bobs}"));
    let next = n1.as_user(ALICE).submit("-H --wrap true");
    n1.as_user(ALICE).run(&format!("scancel {next}"));
    for (shell, command) in [
        (hosts.on("n2").as_user(ALICE), "sbatch --wrap true".to_owned()),
        (n1.as_user(BOB), "sbatch --wrap true".into()),
        (n1.as_user(BOB), format!("scancel {bobs}")),
        (n1.clone(), "sbatch --wrap true".into()),
        (n1.clone(), format!("sbatch --uid={ALICE} --wrap true")),
        (n1.clone(), format!("scancel {bobs}")),
        (n1.clone(), format!("scontrol write batch_script {bobs} -")),
        (n1.clone(), "scontrol update NodeName=n2 State=DRAIN Reason=test".into()),
        (n1.clone(), "scontrol update NodeName=n[1-2] State=DRAIN Reason=test".into()),
        (n1.clone(), "scontrol reconfigure".into()),
    ] {
        let outcome = shell.attempt(&command);
        assert!(outcome.status != Some(0) && !outcome.stderr.is_empty(), "{command}: {outcome:?}");
    }
    n1.run("scontrol update NodeName=n1 State=DRAIN Reason=test");
    assert_eq!(head.run("sinfo -hR -o %N"), "n1");
    head.run("rm running");
    head.await_output("squeue -h -o %i", &bobs.to_string());
}

fn a_host_with_another_clusters_key_gets_nothing() {
    let mut hosts = Hosts::start();
    hosts.add("stranger");
    hosts.on("stranger").run("sluice init --login login");
    // It trusts both authorities, so the refusal has to come from the controller.
    hosts.shell.run("cat head/keys/ca.crt >>stranger/keys/ca.crt");
    hosts.spawn("stranger", &["noded", "-N", "login"], Daemon::Agent("login"));
    hosts.on("stranger").refused("scontrol ping", "DOWN");
    hosts.on("stranger").refused("scontrol ping", "DOWN");
    hosts.shell.await_output("grep -c 'refused a connection.*key is not from this' head/ctld.log", "1");
    assert!(hosts.on("login").run("scontrol ping").contains("UP"));
}

fn init_is_safe_to_run_again_and_a_daemon_checks_its_key() {
    let hosts = Hosts::new();
    let (head, sums) = (hosts.on("head"), "cksum head/keys/{ca*,con*,*n1.pem}");
    let before = head.run(sums);
    let report: serde_json::Value =
        serde_json::from_str(&head.run("sluice init --json --compute n3")).unwrap();
    let new = report["keys"].as_array().unwrap().iter().filter(|key| key["new"] == true);
    assert_eq!(new.map(|key| &key["host"]).collect::<Vec<_>>(), ["n3"]);
    assert_eq!(head.run(sums), before);

    head.refused("chmod 644 head/keys/controller-head.pem; ctld", "mode 600");
    head.refused("noded -N n02", "n02 is no NodeName");
    head.refused("rm head/keys/compute-n2.pem; noded -N n2", "sluice init");
}

fn a_controller_without_root_serves_every_user_or_does_not_start() {
    let mut hosts = Hosts::new();
    let head = hosts.on("head");
    head.run(&format!("sed -i s/^SlurmUser=.*/SlurmUser={ALICE}/ head/slurm.conf; chown -R {ALICE} head"));
    // Root's, as an agent leaves it while SlurmUser is root.
    let sockets = hosts.sockets("head");
    for daemon in ["ctld", "dbd"] {
        head.as_user(ALICE).refused(daemon, &format!("cannot write in {}", sockets.path().display()));
    }
    hosts.spawn("head", &["noded", "-N", "n1"], Daemon::Agent("n1"));
    hosts.spawn("head", &["--reuid", ALICE, "ctld"], Daemon::Controller);
    head.as_user(BOB).await_output("sinfo -h -n n1 -o %T", "idle");
}

fn a_command_finds_the_cluster_that_its_file_describes_and_no_other() {
    let mut hosts = Hosts::new();
    hosts.on("head").refused("squeue", "no Sluice daemon runs on this host");
    hosts.on("nowhere").refused("squeue", "No such file");
    hosts.spawn("head", &["ctld"], Daemon::Controller);

    hosts.shell.run(
        "mkdir copy other; cp head/slurm.conf copy; sed s/=hosts/=other/ head/slurm.conf >other/slurm.conf",
    );
    assert_eq!(hosts.on("copy").run("sinfo -h -o %N"), "n[1-2]");
    let in_job = hosts.shell.with("SLUICE_CONF", hosts.shell.path("head/slurm.conf"));
    assert_eq!(in_job.run("env -i bin/sinfo -h -o %N; true"), "n[1-2]");
    in_job.refused("SLURM_CONF=other/slurm.conf sinfo", "no Sluice daemon runs on this host");
    let named = hosts.on("nowhere").with("SLUICE_SOCKET", hosts.sockets("head").socket(Daemon::Controller));
    assert_eq!(named.run("sinfo -h -o %N"), "n[1-2]");
}
