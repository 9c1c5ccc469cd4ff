//! salloc, sbcast and sstat beyond the conformance cases: restarts, terminals, and nodes that stall.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use sluice_tests::{Cluster, Test, eventually, need_program};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        salloc_outlasts_controller_crashes,
        a_killed_salloc_frees_its_job,
        sigterm_goes_to_the_command_and_sigint_is_left_to_it,
        salloc_tells_of_the_time_limit,
        a_shell_has_job_control_and_the_terminal_is_restored,
        revocation_hangs_up_the_shells_work,
        the_shell_can_be_an_interactive_step,
        each_component_is_forecast,
        sbcast_holds_little_of_a_large_file,
        sbcast_names_a_node_that_stalls_and_serves_the_others,
        sstat_names_a_node_that_does_not_answer,
    ]
}

const UNTIL_GO: &str = "echo started >started; until [ -e go ]; do sleep 0.1; done";

fn salloc(cluster: &Cluster, options: &[&str], script: &str) -> Child {
    let said = File::create(cluster.path("said")).unwrap();
    cluster.command("salloc").args(options).args(["sh", "-c", script]).stderr(said).spawn().unwrap()
}

fn salloc_outlasts_controller_crashes() {
    let cluster = Cluster::start();
    let mut salloc = salloc(&cluster, &["--hold"], &format!("srun true; {UNTIL_GO}; srun true && exit 7"));
    cluster.await_output("grep -c queued said", "1");
    cluster.crash("ctld");
    cluster.run("scontrol release 1");
    cluster.await_file("started");
    cluster.crash("ctld");
    cluster.run("touch go");
    assert_eq!(salloc.wait().unwrap().code(), Some(7));
    cluster.await_output("sacct -nPX -o State,ExitCode", "FAILED|7:0");
    cluster.await_output(r"sacct -nP -o JobID | grep -c '^1\.[01]$'", "2");
    assert_eq!(cluster.run("grep -c queued said"), "1");
}

fn a_killed_salloc_frees_its_job() {
    let cluster = Cluster::start();
    let mut salloc = salloc(&cluster, &[], "echo started >started; while kill -0 $PPID; do sleep 0.1; done");
    cluster.await_file("started");
    salloc.kill().unwrap();
    salloc.wait().unwrap();
    cluster.await_output("squeue -h | wc -l", "0");
}

fn sigterm_goes_to_the_command_and_sigint_is_left_to_it() {
    let cluster = Cluster::start();
    let mut salloc = salloc(&cluster, &[], &format!("trap 'squeue -ho %T >state; exit 5' TERM; {UNTIL_GO}"));
    cluster.await_file("started");
    cluster.run(&format!("kill -INT {0}; kill -TERM {0}", salloc.id()));
    assert_eq!(salloc.wait().unwrap().code(), Some(5));
    assert_eq!(cluster.await_file("state"), "RUNNING");
}

fn salloc_tells_of_the_time_limit() {
    let cluster = Cluster::start();
    cluster.refused("salloc -t1 --kill-command sleep 200", "Job 1 has exceeded its time limit");
    cluster.await_state(1, "TIMEOUT");
}

/// A user at a terminal, in a shell with job control.
struct Session {
    script: Child,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Session {
    fn start(cluster: &Cluster) -> Self {
        let mut command = cluster.command(need_program("script"));
        command.args(["-qefc", "bash --norc -i", "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = command.spawn().unwrap();
        let (mut output, screen) = (script.stdout.take().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let written = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut block = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut block) {
                written.lock().unwrap().extend(&block[..count]);
            }
        });
        Self { script, screen }
    }

    /// Types `keys`, and waits until `answer` is shown.
    #[track_caller]
    fn enter(&mut self, keys: &str, answer: &str) {
        self.screen.lock().unwrap().clear();
        self.script.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        eventually(answer, || self.shown().contains(answer).then_some(()));
    }

    fn shown(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal shows:\n{}", self.shown());
        }
        let _ = self.script.kill();
        let _ = self.script.wait();
    }
}

/// Its answer differs from its own echo.
const SLEEPER: &str = "sh -c 'echo a$((1))sleep; exec sleep 100'\n";

fn a_shell_has_job_control_and_the_terminal_is_restored() {
    let cluster = Cluster::start();
    let mut session = Session::start(&cluster);
    // Without job control of its own, sh leaves the terminal as salloc does.
    let line = "sh -c 'a=$(stty -g); salloc --bell env PS1=in$((2))side bash --norc; test $a = $(stty -g); \
                echo same=$?'\n";
    session.enter(line, "in2side");
    assert!(session.shown().contains('\x07'), "{}", session.shown());
    session.enter(SLEEPER, "a1sleep");
    session.enter("\x1a", "Stopped");
    session.enter("kill -KILL %1; suspend\n", "Stopped");
    session.enter("fg\n", "in2side");
    session.enter(SLEEPER, "a1sleep");
    session.enter("\x03", "in2side");
    assert_eq!(cluster.run("squeue -ho %T"), "RUNNING");
    session.enter("stty -echo; kill -KILL $$\n", "same=0");
}

fn revocation_hangs_up_the_shells_work() {
    let cluster = Cluster::start();
    let mut session = Session::start(&cluster);
    session.enter("salloc env PS1=in$((2))side bash --norc\n", "in2side");
    session.enter(SLEEPER, "a1sleep");
    session.screen.lock().unwrap().clear();
    cluster.run("scancel 1");
    eventually("the shell's prompt", || session.shown().contains("in2side").then_some(()));
    session.enter("echo job=$SLURM_JOB_ID\n", "job=1");
}

fn the_shell_can_be_an_interactive_step() {
    let cluster =
        Cluster::setup().conf("LaunchParameters=use_interactive_step").env("SHELL", "/bin/sh").start();
    let mut session = Session::start(&cluster);
    session.enter("PS1=in$((2))side salloc -w n2; echo status=$?\n", "in2side");
    session.enter("echo on=$SLURMD_NODENAME/$(srun printenv SLURM_STEP_ID </dev/null)\n", "on=n2/0");
    assert_eq!(cluster.run("squeue -hs -o %i"), "1.interactive");
    session.enter("exit 3\n", "status=3");
}

fn each_component_is_forecast() {
    let cluster = Cluster::start();
    let forecast =
        cluster.run("sbatch --test-only -w n1 : -w n2 -n3 --wrap true 2>&1 | grep -o 'using.*n[12]'");
    assert_eq!(forecast, "using 1 processors on nodes n1\nusing 3 processors on nodes n2");
}

fn sbcast_holds_little_of_a_large_file() {
    let cluster = Cluster::start();
    cluster.run("salloc --no-shell -N2; head -c 1M /dev/urandom >large; truncate -s 200M large");
    cluster.run("(ulimit -d 65536; sbcast -j1 --force large copy); cmp large copy");
}

fn sbcast_names_a_node_that_stalls_and_serves_the_others() {
    let cluster = Cluster::start();
    cluster.run("salloc --no-shell -N2; seq 100000 >data");
    cluster.signal("noded-n2", Signal::SIGSTOP);
    cluster.refused("sbcast -j1 --timeout=5 data copy", "cannot copy to n2: no progress for 5 s");
    cluster.signal("noded-n2", Signal::SIGCONT);
    cluster.run("cmp data copy");
}

fn sstat_names_a_node_that_does_not_answer() {
    let cluster =
        Cluster::setup().conf("JobAcctGatherType=jobacct_gather/linux").conf("MessageTimeout=3").start();
    cluster.submit("-N2 --wrap 'srun sleep 100'");
    cluster.await_output("sstat -nP -j 1.0 -o Nodelist,NTasks", "n[1-2]|2");
    cluster.signal("noded-n2", Signal::SIGSTOP);
    let outcome = cluster.attempt("sstat -nP -j 1.0 -o Nodelist,NTasks");
    cluster.signal("noded-n2", Signal::SIGCONT);
    assert_eq!(outcome.stdout, "n1|1");
    assert_eq!(outcome.stderr, "sstat: error: StepId=1.0 on n2: no answer in 3 s");
}
