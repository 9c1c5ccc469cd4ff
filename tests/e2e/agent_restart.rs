//! Jobs across the death of the agent, of its helpers, and of the machine.

use nix::sys::signal::Signal;
use sluice_tests::{Cluster, Test, eventually, is_alive};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_job_that_ends_while_the_agent_is_dead_keeps_its_status,
        an_adopted_job_takes_signals_and_can_be_cancelled,
        a_prolog_and_an_epilog_in_flight_run_once,
        no_script_runs_twice_or_is_lost_however_often_the_agent_dies,
        a_job_whose_supervisor_and_keeper_are_killed_is_cleared_and_requeued,
        a_reboot_requeues_the_nodes_jobs,
        an_agent_that_cannot_write_its_spool_still_adopts_its_jobs,
        no_signal_is_lost_across_a_reconfiguration,
        a_node_that_leaves_the_cluster_kills_the_jobs_that_were_requeued,
        a_node_with_another_clusters_keys_says_what_to_do,
        a_store_that_returns_requeues_the_job_that_was_killed_for_another,
    ]
}

fn a_job_that_ends_while_the_agent_is_dead_keeps_its_status() {
    let cluster = Cluster::start();
    let job =
        cluster.submit("-w n1 --wrap 'echo $PPID >supervisor; until [ -e go ]; do sleep 0.01; done; exit 7'");
    let supervisor = cluster.await_file("supervisor");
    cluster.signal("noded-n1", Signal::SIGSTOP);
    cluster.run("touch go");
    eventually("the job's end", || (!is_alive(&supervisor)).then_some(()));
    cluster.crash("noded-n1");
    cluster.await_output(&format!("sacct -nPX -j {job} -o State,ExitCode"), "FAILED|7:0");
}

fn an_adopted_job_takes_signals_and_can_be_cancelled() {
    let cluster = Cluster::start();
    let job = cluster
        .submit("-w n1 --wrap 'trap \"echo USR1 >got\" USR1; echo >ready; while :; do sleep 0.1; done'");
    cluster.await_file("ready");
    cluster.crash("noded-n1");
    cluster.run(&format!("sbatch -W -w n1 --wrap true; scancel -b -s USR1 {job}"));
    assert_eq!(cluster.await_file("got"), "USR1");
    cluster.run(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    assert!(
        cluster.run(&format!("cat slurm-{job}.out")).contains(&format!("*** JOB {job} ON n1 CANCELLED AT"))
    );
}

fn a_prolog_and_an_epilog_in_flight_run_once() {
    let hook = "#!/bin/sh\ncd $SLURM_JOB_WORK_DIR\necho $SLURM_SCRIPT_CONTEXT | tee -a log >$SLURM_SCRIPT_CONTEXT\n\
                while [ -e $SLURM_SCRIPT_CONTEXT ]; do sleep 0.01; done\n";
    let cluster =
        Cluster::setup().conf("Prolog={etc}/hook").conf("Epilog={etc}/hook").file("hook", hook).start();
    let job = cluster.submit("-w n1 --wrap 'echo script >>log'");
    for hook in ["prolog_slurmd", "epilog_slurmd"] {
        cluster.await_file(hook);
        cluster.crash("noded-n1");
        cluster.run(&format!("rm {hook}"));
    }
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.run("cat log; sinfo -hR"), "prolog_slurmd\nscript\nepilog_slurmd");
}

fn no_script_runs_twice_or_is_lost_however_often_the_agent_dies() {
    let cluster = Cluster::start();
    // Every fortieth task kills the agent, in the midst of the others' starts and ends.
    let pid_file = cluster.state("run/noded-n1.pid");
    let kill = format!("[ $((SLURM_ARRAY_TASK_ID % 40)) != 0 ] || kill -KILL $(cat {})", pid_file.display());
    cluster.submit(&format!(
        "-w n1 -a 1-200 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>ran; {kill}; exit 3'"
    ));
    cluster.await_output("sacct -nPX --duplicates -o State,ExitCode | uniq -c | xargs", "200 FAILED|3:0");
    assert_eq!(cluster.run("sort -n ran"), cluster.run("seq 200"));
    cluster.await_output(&format!("ls {}", cluster.state("spool/n1/jobs").display()), "");
}

/// Runs until killed at first, and ends at once when requeued.
const UNTIL_REQUEUED: &str = "-w n1 --wrap '[ -z \"$SLURM_RESTART_COUNT\" ] || exit 0
echo $(awk \"/^PPid/ {print \\$2}\" /proc/$PPID/status) $PPID >helpers; echo $$ >pid; exec sleep 600'";

fn a_job_whose_supervisor_and_keeper_are_killed_is_cleared_and_requeued() {
    let cluster = Cluster::start();
    let job = cluster.submit(UNTIL_REQUEUED);
    let pid = cluster.await_file("pid");
    cluster.run("kill -KILL $(cat helpers)");
    cluster.await_state(job, "COMPLETED");
    assert!(!is_alive(pid));
}

fn a_reboot_requeues_the_nodes_jobs() {
    let cluster = Cluster::start();
    let job = cluster.submit(UNTIL_REQUEUED);
    cluster.await_file("pid");
    cluster.signal("noded-n1", Signal::SIGSTOP);
    cluster.run("kill -KILL $(cat helpers pid)");
    let identity = cluster.state("spool/n1/identity.json");
    cluster
        .run(&format!("sed -i \"s/$(cat /proc/sys/kernel/random/boot_id)/earlier/\" {}", identity.display()));
    cluster.crash("noded-n1");
    cluster.await_output(&format!("sacct -nPX --duplicates -j {job} -o State"), "NODE_FAIL\nCOMPLETED");
}

fn an_agent_that_cannot_write_its_spool_still_adopts_its_jobs() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n1 --wrap 'echo >ready; exec sleep 600'");
    cluster.await_file("ready");
    // Fails the write as a full disk would.
    std::fs::create_dir(cluster.state("spool/n1/identity.json.new")).unwrap();
    cluster.crash("noded-n1");
    cluster.run(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
}

fn no_signal_is_lost_across_a_reconfiguration() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n1 -e notices --wrap 'echo >ready; exec sleep 600'");
    cluster.await_file("ready");
    // Notices take the way that signals do, and can be counted.
    let hang_up =
        format!("while kill -HUP {} && [ ! -e sent ]; do sleep 0.01; done", cluster.pid("noded-n1"));
    cluster.run(&format!(
        "{hang_up} & for n in $(seq 100); do scontrol notify {job} $n; done; touch sent; wait"
    ));
    cluster.await_output("cut -d' ' -f3 notices", &cluster.run("seq 100"));
}

fn a_node_that_leaves_the_cluster_kills_the_jobs_that_were_requeued() {
    let mut cluster = Cluster::setup().conf("KillWait=600").start();
    cluster.submit("-w n1 --wrap 'trap \"\" TERM; echo $$ >pid; exec sleep 600'");
    let pid = cluster.await_file("pid");
    cluster.edit(|files| files.unset("NodeName=n1"));
    // On a real cluster nobody stops the agent, as `sluice up` would.
    let up = cluster.run(&format!("awk '/^PPid/ {{print $2}}' /proc/{}/status", cluster.pid("noded-n1")));
    cluster.run(&format!(
        "trap 'kill -CONT {up}' EXIT; kill -STOP {up}; scontrol reconfigure
         while [ -e /proc/{pid} ]; do sleep 0.01; done"
    ));
}

fn a_node_with_another_clusters_keys_says_what_to_do() {
    let (cluster, other) = (Cluster::start(), Cluster::start());
    let (keys, log) = (cluster.state("keys"), cluster.state("log/noded-n1.log"));
    let (keys, log) = (keys.display(), log.display());
    cluster.run(&format!("cp {}/{{ca.crt,*-n1.pem}} {keys}", other.state("keys").display()));
    cluster.crash("noded-n1");
    let line =
        format!("port [0-9]*: its certificate and those in {keys} are from different authorities: move");
    cluster.await_output(&format!("grep -c '{line}' {log}"), "1");
}

fn a_store_that_returns_requeues_the_job_that_was_killed_for_another() {
    let cluster = Cluster::start();
    cluster.submit("-w n1 --wrap 'echo ${SLURM_RESTART_COUNT:-0} >>runs; echo $$ >pid; exec sleep 600'");
    let pid = cluster.await_file("pid");
    let change_store = |moves: &str| {
        cluster.signal("ctld", Signal::SIGSTOP);
        cluster.run(&format!("cd {}; {moves}", cluster.state("").display()));
        cluster.crash("ctld");
    };
    let count = |text: &str| format!("grep -c '{text}' {}", cluster.state("log/noded-n1.log").display());
    change_store("mv ctld first");
    cluster.await_output(&count("it refuses this node"), "1");
    assert!(is_alive(&pid));
    cluster.run("scontrol update NodeName=n1 State=DOWN Reason=store");
    cluster.await_output(&format!("ls {}", cluster.state("spool/n1/jobs").display()), "");
    assert!(!is_alive(pid));
    change_store("mv ctld second; mv first ctld");
    cluster.await_output("scontrol show job 1 | grep -o 'Restarts=[0-9]*'", "Restarts=1");
    assert_eq!(cluster.run("grep -c 0 runs"), "1");
    assert_eq!(
        cluster.run(&format!("{}; {}", count("it refuses this node"), count("1-0: abandoned"))),
        "1\n1"
    );
}
