//! `sluice up`, `sluice link` and `sluice --version`.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, geteuid};
use sluice_tests::{
    BOB, Cluster, Shell, Test, eventually, is_alive, open_folder, programs_for_anyone, tests,
};
use tempfile::TempDir;

pub fn tests() -> Vec<Test> {
    tests![
        the_demo_runs_a_gpu_job_without_root,
        without_a_configuration_the_cluster_is_this_machine,
        its_exit_status_is_the_commands,
        what_keeps_a_cluster_from_starting_is_named,
        drained_nodes_are_listed_at_the_start,
        a_killed_daemon_is_started_again,
        daemons_survive_the_user_signals_and_jobs_do_not_ignore_them,
        a_command_says_that_it_waits_for_a_frozen_daemon,
        agents_follow_the_nodes_that_reconfigure_adds_and_removes,
        one_configuration_or_state_folder_has_one_cluster,
        a_later_cluster_on_the_same_state_runs_the_interrupted_job_again,
        nothing_is_left_when_the_command_ends,
        nothing_is_left_after_sigterm,
        nothing_is_left_after_sigkill,
        an_interrupt_of_the_process_group_spares_the_daemons,
        links_are_slurms_commands_and_replace_nothing_unasked,
    ]
}

/// A shell with `sluice` and no cluster, as a user other than root. Temporary files go to `tmp`.
fn plain_user() -> (Shell, TempDir) {
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
    let shell = if geteuid().is_root() { shell.as_user(BOB) } else { shell };
    shell.run("mkdir tmp");
    (shell.with("TMPDIR", shell.path("tmp")), scratch)
}

fn the_demo_runs_a_gpu_job_without_root() {
    let (shell, _scratch) = plain_user();
    let outcome = shell.attempt(
        r#"sluice up --demo <<'END'
           sinfo -h -o '%N %G %f %T'
           sbatch -QW --gres=gpu:h100:4 --wrap 'echo $CUDA_VISIBLE_DEVICES'
           cat slurm-1.out
           until sacct -nPX -o State | grep -q COMPLETED; do sleep 0.1; done
           sacct -nPX -o AllocTRES | grep -o 'gres/gpu=[0-9]*'
END"#,
    );
    let expected = "pretend-dgx[1-4] gpu:h100:8 pretend,h100 idle\n0,1,2,3\ngres/gpu=4";
    assert!(outcome.stdout == expected && outcome.stderr.contains("no real GPU"), "{outcome:?}");
}

fn without_a_configuration_the_cluster_is_this_machine() {
    let (shell, _scratch) = plain_user();
    let host = shell.run("uname -n | cut -d. -f1");
    assert_eq!(shell.run("sluice up -q -- sinfo -h -o '%N %T'"), format!("{host} idle"));
}

fn its_exit_status_is_the_commands() {
    let (shell, _scratch) = plain_user();
    for (command, status) in
        [("sh -c 'exit 7'", 7), ("sh -c 'kill -USR1 $$'", 138), ("./no-such-program", 127)]
    {
        assert_eq!(shell.attempt(&format!("sluice up -q --demo -- {command}")).status, Some(status));
    }
}

fn what_keeps_a_cluster_from_starting_is_named() {
    let (shell, _scratch) = plain_user();
    shell.run("printf 'ClusterName=x\\nSlurmctldHost=localhost\\nKillWait=soon\\n' >slurm.conf");
    shell.refused("sluice up --config slurm.conf -- touch ran", "slurm.conf:3");

    shell.run("mkdir state && touch state/dbd");
    let outcome = shell.attempt("sluice up --demo --state state -- touch ran");
    assert_eq!(outcome.status, Some(125));
    assert!(outcome.stderr.contains("dbd: error: cannot keep state in"), "{outcome:?}");
    assert!(!shell.path("ran").exists());
}

fn drained_nodes_are_listed_at_the_start() {
    let (shell, _scratch) = plain_user();
    let conf = "ClusterName=c\nSlurmctldHost=localhost\nNodeName=n[1-3]\n\
                DownNodes=n[2-3] State=DRAIN Reason=fan\nPartitionName=p Nodes=ALL\n";
    fs::write(shell.path("slurm.conf"), conf).unwrap();
    let said = shell.run("sluice up -f slurm.conf -- true 2>&1");
    assert!(said.contains("drained: n[2-3] (fan)"), "{said}");
    assert_eq!(shell.run("sluice up -qf slurm.conf -- true 2>&1"), "");
}

fn daemons_survive_the_user_signals_and_jobs_do_not_ignore_them() {
    let (cluster, daemons) = (Cluster::start(), ["ctld", "dbd", "noded-n1"]);
    let before = daemons.map(|daemon| cluster.pid(daemon));
    for pid in before {
        kill(pid, Signal::SIGUSR1).and_then(|()| kill(pid, Signal::SIGUSR2)).unwrap();
    }
    let job = cluster.submit("-w n1 --wrap 'kill -USR2 $$; true'");
    cluster.await_output(&format!("sacct -nPX -j {job} -o ExitCode"), "0:12");
    assert_eq!(daemons.map(|daemon| cluster.pid(daemon)), before);
}

fn a_command_says_that_it_waits_for_a_frozen_daemon() {
    let cluster = Cluster::start();
    cluster.signal("ctld", Signal::SIGSTOP);
    cluster.run("sinfo -h -o %T >out 2>said &");
    let said = cluster.await_file("said");
    cluster.signal("ctld", Signal::SIGCONT);
    assert_eq!(said, "sinfo: waiting for slurm controller: no answer yet");
    assert_eq!(cluster.await_file("out"), "idle");
}

fn a_killed_daemon_is_started_again() {
    let cluster = Cluster::start();
    for daemon in ["ctld", "dbd", "noded-n1"] {
        cluster.crash(daemon);
        let job = cluster.submit("-W -w n1 --wrap true");
        cluster.await_output(&format!("sacct -nPX -j {job} -o State"), "COMPLETED");
    }
}

fn agents_follow_the_nodes_that_reconfigure_adds_and_removes() {
    let mut cluster = Cluster::start();
    let removed = cluster.pid("noded-n2");
    cluster.edit(|files| {
        files.unset("NodeName=n2");
        files.set("NodeName=n3");
        // A partition's nodes are looked up among those above it.
        files.unset("PartitionName=main");
        files.set("PartitionName=main Nodes=ALL Default=YES");
    });
    cluster.run("scontrol reconfigure");
    cluster.await_output("sinfo -h -o '%N %T'", "n[1,3] idle");
    assert_eq!(cluster.run("sbatch -QW -w n3 -o out --wrap 'echo $SLURMD_NODENAME'; cat out"), "n3");
    eventually("the removed node's agent to end", || (!is_alive(removed)).then_some(()));
}

fn one_configuration_or_state_folder_has_one_cluster() {
    let cluster = Cluster::start();
    let shell = cluster.with("STATE", cluster.state(""));
    shell.refused("sluice up --config $SLURM_CONF -- true", "already running");
    shell.refused("sluice up --demo --state $STATE -- true", "another cluster is using");
    let ctld = sluice_tests::program("ctld");
    shell.with("CTLD", ctld).refused(r#""$CTLD" --state $STATE"#, "another ctld is using");
    assert_eq!(cluster.run("sinfo -h -o %T"), "idle");
}

fn a_later_cluster_on_the_same_state_runs_the_interrupted_job_again() {
    let mut cluster = Cluster::start();
    let job = cluster.submit("--wrap '[ -e pid ] || { echo $$ >pid; exec sleep 1000; }'");
    let process = cluster.await_file("pid");
    cluster.stop();
    assert!(!is_alive(process));
    cluster.resume();
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.submit("--wrap true"), job + 1);
}

/// `sluice up --demo` with a running job that has detached a process, and a command that reads its input.
struct Busy {
    up: Child,
    /// The job's and the daemons'.
    processes: Vec<String>,
    shell: Shell,
    _scratch: TempDir,
}

impl Busy {
    fn start() -> Self {
        const COMMAND: &str = r#"
            trap 'echo >interrupted' INT
            sbatch -Q --wrap 'setsid sleep 1000 & echo $$ $! $PPID >job; trap "" TERM; sleep 1000'
            echo $(cat "$TMPDIR"/*/run/*.pid) >daemons
            echo "$SLURM_CONF" >conf
            until read -r line; do [ -e interrupted ] || exit 0; done
            eval "$line""#;
        let (shell, scratch) = plain_user();
        let mut up = shell.command("sluice");
        up.args(["up", "-q", "--demo", "--", "bash", "-c", COMMAND]).stdin(Stdio::piped()).process_group(0);
        let up = up.spawn().unwrap();
        let pids = ["job", "daemons"].map(|file| shell.await_file(file)).join(" ");
        let processes: Vec<String> = pids.split(' ').map(Into::into).collect();
        assert!(processes.len() == 10 && processes.iter().all(is_alive), "{processes:?}");
        assert!(has_sockets(&shell.await_file("conf")));
        Self { up, processes, shell, _scratch: scratch }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.up.id().cast_signed())
    }

    fn is_gone(&self) -> bool {
        !self.processes.iter().any(is_alive)
            && fs::read_dir(self.shell.path("tmp")).unwrap().next().is_none()
            && !has_sockets(&self.shell.await_file("conf"))
    }
}

/// Whether any user has a folder of sockets for this slurm.conf.
fn has_sockets(conf_file: &str) -> bool {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let private =
        entries(Path::new("/tmp")).filter(|root| root.to_string_lossy().starts_with("/tmp/sluice-"));
    let mut folders = private.chain(["/run/sluice".into()]).flat_map(|root| entries(&root));
    folders.any(|folder| fs::read_link(folder.join("slurm.conf")).is_ok_and(|to| to == Path::new(conf_file)))
}

fn nothing_is_left_when_the_command_ends() {
    let mut busy = Busy::start();
    assert!(busy.up.wait().unwrap().success() && busy.is_gone());
}

fn nothing_is_left_after_sigterm() {
    let mut busy = Busy::start();
    let _input = busy.up.stdin.take();
    kill(busy.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(busy.up.wait().unwrap().code(), Some(143));
    assert!(busy.is_gone());
}

fn nothing_is_left_after_sigkill() {
    let mut busy = Busy::start();
    busy.up.kill().unwrap();
    busy.up.wait().unwrap();
    eventually("everything to be cleared away", || busy.is_gone().then_some(()));
}

fn an_interrupt_of_the_process_group_spares_the_daemons() {
    let mut busy = Busy::start();
    killpg(busy.pid(), Signal::SIGINT).unwrap();
    busy.shell.await_file("interrupted");
    let daemons = busy.shell.await_file("daemons");
    writeln!(busy.up.stdin.as_ref().unwrap(), "squeue -h -o %T >state && kill -0 {daemons}").unwrap();
    assert!(busy.up.wait().unwrap().success());
    assert_eq!(busy.shell.await_file("state"), "RUNNING");
}

fn links_are_slurms_commands_and_replace_nothing_unasked() {
    let (shell, _scratch) = plain_user();
    assert_eq!(shell.run("sluice --version"), concat!("sluice ", env!("CARGO_PKG_VERSION")));
    shell.run("sluice link bin; sluice link bin");
    assert_eq!(shell.run("bin/sbatch --version; sluice squeue --version"), "slurm 26.05.0\nslurm 26.05.0");
    shell.run("rm bin/sinfo; echo theirs >bin/sinfo");
    shell.refused("sluice link bin", "bin/sinfo exists");
    assert_eq!(
        shell.run("cat bin/sinfo; sluice link --force bin >/dev/null; bin/sinfo -V"),
        "theirs\nslurm 26.05.0"
    );
}
