//! Daemons that are killed, frozen or cut off, a database that restarts and disks that fill, all under load.

use nix::sys::signal::Signal;
use sluice_tests::hosts::{DATABASE, Program};
use sluice_tests::{ALICE, Hosts, Load, Test, eventually, is_alive, tests};

pub fn tests() -> Vec<Test> {
    tests![
        each_daemon_is_killed_and_frozen,
        postgres_restarts_is_killed_and_is_cut_off,
        each_host_is_cut_off,
        a_node_returns_with_a_job_that_runs_elsewhere_by_then,
        each_daemons_disk_fills_up
    ]
}

/// How often each scenario repeats its faults.
pub fn rounds() -> std::ops::Range<u32> {
    let asked = std::env::var("SLUICE_TEST_FAULT_ROUNDS").ok();
    0..asked.map_or(1, |text| text.parse().expect("SLUICE_TEST_FAULT_ROUNDS is a number"))
}

/// Lets a fault last until a command on the login host has said that it waits.
fn await_silence(hosts: &Hosts, command: &str) {
    hosts.on("login").await_output(&format!("timeout 3 {command} 2>&1 | grep -c 'waiting for'"), "1");
}

fn each_daemon_is_killed_and_frozen() {
    let mut hosts = Hosts::setup().start();
    let load = Load::start(&hosts.on("login").as_user(ALICE));
    let daemons =
        [("head", Program::Ctld), ("head", Program::Dbd), ("n1", Program::Noded), ("login", Program::Noded)];
    for (host, program) in rounds().flat_map(|_| daemons) {
        hosts.crash(host, program);
        load.await_progress();
        hosts.signal(host, program, Signal::SIGSTOP);
        match (host, program) {
            ("n1", _) | (_, Program::Dbd) => load.await_acknowledgements(),
            _ => await_silence(&hosts, "squeue"),
        }
        hosts.signal(host, program, Signal::SIGCONT);
        load.await_progress();
    }
    load.check();
}

fn postgres_restarts_is_killed_and_is_cut_off() {
    let mut hosts = Hosts::setup().postgres().start();
    let load = Load::start(&hosts.on("login").as_user(ALICE));
    for _ in rounds() {
        hosts.postgres().shut_down();
        hosts.postgres().resume();
        load.await_progress();
        hosts.postgres().kill();
        hosts.postgres().resume();
        load.await_progress();
        hosts.network.cut_between("head", DATABASE);
        await_silence(&hosts, "sbatch -H --wrap true");
        hosts.network.mend_between("head", DATABASE);
        load.await_progress();
    }
    load.check();
}

fn each_host_is_cut_off() {
    let hosts = Hosts::setup().accounting("books").start();
    let load = Load::start(&hosts.on("login").as_user(ALICE));
    for host in rounds().flat_map(|_| ["head", "books", "n1", "login"]) {
        hosts.network.cut(host);
        match host {
            "books" | "n1" => load.await_acknowledgements(),
            _ => await_silence(&hosts, "squeue"),
        }
        hosts.network.mend(host);
        load.await_progress();
    }
    load.check();
}

fn a_node_returns_with_a_job_that_runs_elsewhere_by_then() {
    let hosts =
        Hosts::setup().nodes(&["n1", "n2", "n3"]).conf("SlurmdTimeout=10").conf("ReturnToService=1").start();
    let alice = hosts.on("login").as_user(ALICE);
    let script =
        "echo $SLURMD_NODENAME $$ >attempt${SLURM_RESTART_COUNT:-0}; until [ -e go ]; do sleep 0.1; done";
    let job = alice.submit(&format!("--gres=gpu:1 --wrap '{script}'"));
    let load = Load::start(&alice);
    let first = alice.await_file("attempt0");
    let (node, pid) = first.split_once(' ').unwrap();

    hosts.network.cut(node);
    assert!(!alice.await_file("attempt1").starts_with(node) && is_alive(pid));
    hosts.network.mend(node);
    eventually("the first attempt to be killed", || (!is_alive(pid)).then_some(()));
    alice.run(&format!("touch go; sbatch -W -w {node} --gres=gpu:2 --wrap true"));
    alice.await_output(
        &format!("sacct -nPXD -j {job} -o State | sed -n '1p; $p' | xargs"),
        "NODE_FAIL COMPLETED",
    );
    load.check();
}

fn each_daemons_disk_fills_up() {
    let mut hosts = Hosts::setup().build();
    let disks = [("head", "head/state"), ("head", "head/dbd"), ("n1", "n1/spool")];
    for (host, folder) in disks {
        hosts.on(host).run(&format!("mkdir {folder}; mount -t tmpfs -o size=16m,mode=755 tmpfs {folder}"));
    }
    hosts.start_all();
    let (head, alice) = (hosts.on("head"), hosts.on("login").as_user(ALICE));
    let job = alice.submit("-w n1 --wrap 'echo began; until [ -e go ]; do sleep 0.1; done'");
    alice.await_file(&format!("slurm-{job}.out"));
    let load = Load::start(&alice);
    for (host, folder) in rounds().flat_map(|_| disks) {
        hosts.on(host).refused(&format!("cat /dev/zero >{folder}/filler"), "No space left");
        match folder {
            "head/state" => {
                // SQLite's log has some room of its own, which a large script uses up.
                let large = "{ echo '#!/bin/sh'; head -c 2M /dev/urandom | base64; } | sbatch -H";
                alice.await_output(&format!("{large} 2>&1 | grep -c 'disk is full'"), "1");
                assert_eq!(alice.run(&format!("squeue -h -j {job} -o %T")), "RUNNING");
            }
            "head/dbd" => {
                head.await_output("sbatch -H --array=1-99 --wrap true >/dev/null; scancel -n wrap -t PD; grep -cm1 'disk is full' head/log/dbd.log", "1");
                load.await_progress();
            }
            // A job that ends leaves room for the next.
            _ => hosts.on(host).await_output(
                "cat /dev/zero >>n1/spool/filler || true; sinfo -h -n n1 -o %E | grep -c 'No space left'",
                "1",
            ),
        }
        hosts.on(host).run(&format!("rm {folder}/filler"));
        load.await_progress();
        head.attempt("scontrol update NodeName=n1 State=RESUME");
    }
    alice.run("touch go");
    alice.await_output(&format!("sacct -nPXD -j {job} -o State"), "COMPLETED");
    load.check();
}
