//! Memory, cores and processes, with and without cgroups.

use std::fs;
use std::path::{Path, PathBuf};

use sluice_tests::{ALICE, Cluster, Setup, Test, eventually, is_alive, need_root, skip};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_job_over_its_memory_ends_out_of_memory,
        a_cpuset_keeps_a_job_on_its_cores,
        affinity_binds_jobs_to_different_cores,
        no_process_outlives_its_job_without_cgroups,
        no_process_outlives_its_job_in_a_cgroup,
        a_suspended_job_is_frozen_and_can_be_cancelled,
        a_process_that_survives_sigkill_drains_the_node,
        cgroups_that_cannot_be_had_drain_the_node,
        the_agent_removes_its_cgroups_when_it_exits,
        contain_and_run_in_job_put_the_prolog_in_the_jobs_cgroup,
    ]
}

/// Jobs run in cgroups, under this cgroup.conf.
pub fn confined(setup: Setup, cgroup_conf: &str) -> Setup {
    need_root();
    setup
        .conf("ProctrackType=proctrack/cgroup")
        .conf("TaskPlugin=task/cgroup")
        .file("cgroup.conf", cgroup_conf)
}

/// Leaves a process that has left its session, lost its parent, dropped its environment and ignores SIGTERM.
pub const STRAY: &str = r#"(setsid env -i sh -c "trap \"\" TERM; echo \$\$ >stray; exec sleep 600" &)
until [ -s stray ]; do sleep 0.01; done"#;

fn a_job_over_its_memory_ends_out_of_memory() {
    let cluster = confined(Cluster::setup(), "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n").start();
    let fill = "--wrap 'dd if=/dev/zero of=/dev/null bs=100M count=1'";
    let (over, within) =
        (cluster.submit(&format!("--mem=50 {fill}")), cluster.submit(&format!("--mem=200 {fill}")));
    cluster.await_state(over, "OUT_OF_MEMORY");
    cluster.await_state(within, "COMPLETED");
    let output = cluster.await_file(&format!("slurm-{over}.out"));
    assert!(output.contains(&format!("Detected 1 oom_kill event in StepId={over}.batch")), "{output}");
}

/// The CPUs that each of two one-core jobs on a node is left with after `command`.
fn cpus_of_two_jobs(setup: Setup, command: &str) -> [String; 2] {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        skip("needs two CPUs");
    }
    let cluster = setup.conf("NodeName=n1 Sockets=1 CoresPerSocket=2").start();
    let script = format!("{command}; grep Cpus_allowed_list /proc/$$/status | cut -f2; exec sleep 600");
    let jobs = [(); 2].map(|()| cluster.submit(&format!("-w n1 --wrap '{script}'")));
    jobs.map(|job| cluster.await_file(&format!("slurm-{job}.out")))
}

#[track_caller]
fn assert_apart([first, second]: [String; 2]) {
    let [first, second] =
        [first, second].map(|cpus| cpus.parse::<sluice_model::index_set::IndexSet>().unwrap());
    assert!(first.intersection(&second).is_empty(), "{first} and {second}");
}

fn a_cpuset_keeps_a_job_on_its_cores() {
    let setup = confined(Cluster::setup(), "ConstrainCores=yes\n");
    assert_apart(cpus_of_two_jobs(setup, "taskset -pc 0-1023 $$ >/dev/null"));
}

fn affinity_binds_jobs_to_different_cores() {
    assert_apart(cpus_of_two_jobs(Cluster::setup().conf("TaskPlugin=task/affinity"), ":"));
}

fn no_process_outlives_its_job(cluster: &Cluster) {
    // The script's parent is its supervisor.
    for (ending, state) in
        [("exit", "COMPLETED"), ("scancel $SLURM_JOB_ID", "CANCELLED"), ("kill -KILL $PPID", "NODE_FAIL")]
    {
        cluster.run("rm -f stray");
        cluster.await_state(
            cluster.submit(&format!("--no-requeue --wrap '{STRAY}; {ending}; sleep 600'")),
            state,
        );
        assert!(!is_alive(cluster.await_file("stray")), "after {ending}");
    }
}

fn no_process_outlives_its_job_without_cgroups() {
    no_process_outlives_its_job(&Cluster::start());
}

fn no_process_outlives_its_job_in_a_cgroup() {
    no_process_outlives_its_job(&confined(Cluster::setup(), "").start());
}

fn a_suspended_job_is_frozen_and_can_be_cancelled() {
    let cluster = confined(Cluster::setup(), "").start();
    let job =
        cluster.submit("--wrap 'trap \"echo TERM >got; exit\" TERM; echo $$ >pid; while :; do :; done'");
    let pid = cluster.await_file("pid");
    cluster.run(&format!("scontrol suspend {job}"));
    // The loop never sleeps of its own accord.
    cluster.await_output(&format!("grep -c '^State:.[DS]' /proc/{pid}/status"), "1");
    cluster.run(&format!("scancel {job}"));
    assert_eq!(cluster.await_file("got"), "TERM");
}

/// A version 1 freezer cgroup beneath the test's own. A process frozen in it outlasts SIGKILL.
struct Freezer(PathBuf);

impl Freezer {
    fn holding(pid: &str) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let Some((_, own)) = own.lines().find_map(|line| line.split_once(":freezer:")) else {
            skip("needs the version 1 freezer")
        };
        let freezer = Self(format!("/sys/fs/cgroup/freezer{own}/sluice-test-{pid}").into());
        fs::create_dir(&freezer.0).unwrap();
        fs::write(freezer.0.join("cgroup.procs"), pid).unwrap();
        let state = freezer.0.join("freezer.state");
        fs::write(&state, "FROZEN").unwrap();
        eventually("the freeze", || (fs::read_to_string(&state).unwrap() == "FROZEN\n").then_some(()));
        freezer
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        fs::write(self.0.join("freezer.state"), "THAWED").unwrap();
        eventually("an empty cgroup", || fs::remove_dir(&self.0).ok());
    }
}

fn a_process_that_survives_sigkill_drains_the_node() {
    need_root();
    let setup = Cluster::setup().conf("UnkillableStepTimeout=1").conf("UnkillableStepProgram={etc}/alarm");
    let cluster = setup.file("alarm", "#!/bin/sh\necho $SLURM_JOB_ID >{etc}/../work/alarm\n").start();
    let job = cluster.submit("-w n1 --wrap 'echo $$ >pid; exec sleep 600'");
    let _frozen = Freezer::holding(&cluster.await_file("pid"));
    cluster.run(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    assert_eq!(cluster.run("sinfo -hR -o '%N %E'; cat alarm"), format!("n1 Kill task failed\n{job}"));
}

fn cgroups_that_cannot_be_had_drain_the_node() {
    let folder = sluice_tests::open_folder();
    let shell = sluice_tests::Shell::new(folder.path(), &sluice_tests::programs_for_anyone(folder.path()));
    let conf = "ClusterName=c\nSlurmctldHost=localhost\nProctrackType=proctrack/cgroup\nNodeName=n1\nPartitionName=p Nodes=n1\n";
    fs::write(shell.path("slurm.conf"), conf).unwrap();
    let reason = shell.as_user(ALICE).run("sluice up --quiet --config slurm.conf -- sinfo -hR -o %E");
    assert!(reason.starts_with("cannot use cgroups") && reason.contains("Permission denied"), "{reason}");
}

fn the_agent_removes_its_cgroups_when_it_exits() {
    let mut cluster = confined(Cluster::setup(), "ConstrainRAMSpace=yes\nConstrainCores=yes\n").start();
    cluster.run("sbatch -W -w n1 --wrap true; sbatch -w n2 --wrap 'echo $$ >pid; exec sleep 600'");
    let pid = cluster.await_file("pid");
    let cgroups = ["n1", "n2"].map(|node| {
        let identity = fs::read(cluster.state(&format!("spool/{node}/identity.json"))).unwrap();
        let identity: serde_json::Value = serde_json::from_slice(&identity).unwrap();
        serde_json::from_value::<Vec<String>>(identity["cgroups"].clone()).unwrap()
    });
    let exist = || cgroups.concat().iter().filter(|cgroup| Path::new(cgroup).exists()).count();
    assert!(exist() >= 2);
    cluster.stop();
    eventually("the job's end", || (!is_alive(&pid)).then_some(()));
    assert_eq!(exist(), 0);
}

fn contain_and_run_in_job_put_the_prolog_in_the_jobs_cgroup() {
    let prolog =
        "#!/bin/sh\ngrep -om1 \"job-$SLURM_JOB_ID.*\" /proc/$$/cgroup >{etc}/../work/$SLURMD_NODENAME\n";
    let setup = Cluster::setup().conf("Prolog={etc}/prolog").conf("PrologFlags=Contain,RunInJob");
    let cluster = confined(setup.file("prolog", prolog), "").start();
    let job = cluster.submit("-N2 --wrap true");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(
        ["n1", "n2"].map(|node| cluster.await_file(node)),
        [(); 2].map(|()| format!("job-{job}-0/prolog"))
    );
}
