//! Logging in to a node through PAM, with the lines of etc/ssh/pam-sshd. su stands where sshd would.

use std::fs;

use sluice_tests::{ALICE, BOB, Cluster, Test, eventually, is_alive, need_program, tests};

use crate::agent_confinement::confined;

pub fn tests() -> Vec<Test> {
    tests![a_login_needs_a_job_and_ends_with_it, a_job_without_an_extern_step_takes_no_login]
}

/// Writes `./login USER COMMAND`, which logs in to n1.
fn prepare(cluster: &Cluster, group: &str) {
    need_program("su");
    let program =
        format!("{} pam --spool {}", cluster.run("command -v sluice"), cluster.state("spool/n1").display());
    let lines = include_str!("../../etc/ssh/pam-sshd").replace("/usr/bin/sluice pam", &program);
    fs::write(cluster.path("pam"), format!("auth required pam_rootok.so\n{}", lines.replace("sudo", group)))
        .unwrap();
    let login =
        r#"exec unshare -m sh -c 'mount --bind pam /etc/pam.d/su && exec su -s /bin/sh "$0" -c "$1"' "$@""#;
    cluster.run(&format!("cat >login <<'END'\n#!/bin/sh\n{login}\nEND\nchmod +x login"));
}

fn start_job(cluster: &Cluster, node: &str) -> u32 {
    let job = cluster.as_user(ALICE).submit(&format!("-w {node} --wrap 'echo began; exec sleep 600'"));
    cluster.await_file(&format!("slurm-{job}.out"));
    job
}

fn a_login_needs_a_job_and_ends_with_it() {
    let cluster = confined(Cluster::setup(), "").conf("PrologFlags=Contain").start();
    prepare(&cluster, "nogroup");
    let alices_job = format!("./login {ALICE} 'grep -om1 job-.*/extern /proc/self/cgroup'");
    start_job(&cluster, "n2");
    cluster.refused(&alices_job, &format!("{ALICE} has no running job on"));
    for exempt in ["root", BOB] {
        assert!(!cluster.run(&format!("./login {exempt} 'cat /proc/self/cgroup'")).contains("/extern"));
    }

    let [older, newer] = [start_job(&cluster, "n1"), start_job(&cluster, "n1")];
    cluster.await_output(&alices_job, &format!("job-{newer}-0/extern"));
    cluster
        .run(&format!("./login {ALICE} 'setsid sleep 600 >/dev/null 2>&1 & echo $! >left'; scancel {newer}"));
    let left = cluster.await_file("left");
    eventually("what the login left to end", || (!is_alive(&left)).then_some(()));
    assert_eq!(cluster.run(&alices_job), format!("job-{older}-0/extern"));

    cluster.run(&format!("scontrol suspend {older}"));
    let check =
        format!("PAM_TYPE=account PAM_USER={ALICE} $(awk '/^account/ {{ print $6, $7, $8, $9 }}' pam)");
    cluster.await_output(&check, &format!("Access denied: job {older} is suspended"));
    cluster.run(&format!("scancel {older}"));
}

fn a_job_without_an_extern_step_takes_no_login() {
    let cluster = confined(Cluster::setup(), "").start();
    prepare(&cluster, "no-such-group");
    start_job(&cluster, "n1");
    cluster.refused(&format!("./login {ALICE} true"), "lacks PrologFlags=Contain");
    cluster.run("sed -i s/--allow-group/--mistyped/ pam; ./login root true");
}
