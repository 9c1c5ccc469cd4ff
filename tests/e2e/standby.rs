//! Several controllers on one PostgreSQL store, each on a host of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;
use sluice_tests::hosts::{DATABASE, HostsSetup, Program};
use sluice_tests::{ALICE, Hosts, Load, Test, eventually, tests};

use crate::faults::rounds;

pub fn tests() -> Vec<Test> {
    tests![
        a_standby_takes_over_from_a_leader_that_is_killed_frozen_or_cut_off,
        a_leader_that_is_stuck_in_a_commit_does_not_hold_up_the_next,
        a_takeover_keeps_steps_running_and_refuses_nobody,
        an_administrator_pings_reconfigures_and_stops_them_all,
        all_stand_by_while_the_database_is_away,
    ]
}

fn two_controllers() -> HostsSetup {
    Hosts::setup().controllers(&["head", "spare"]).accounting("books").postgres().alike()
}

#[track_caller]
fn await_standing(hosts: &Hosts, expected: &str) {
    hosts
        .on("login")
        .await_output("{ sluice controllers || true; } | awk '{ print $2, $3 }' | xargs", expected);
}

/// A busy machine can cost a leader its lease, so each scenario says who is to lead.
fn let_head_lead(hosts: &Hosts) {
    hosts.on("login").await_output("scontrol takeover 0 && echo done", "done");
    await_standing(hosts, "head leading spare standby");
}

fn a_standby_takes_over_from_a_leader_that_is_killed_frozen_or_cut_off() {
    let mut hosts = two_controllers().start();
    let load = Load::start(&hosts.on("login").as_user(ALICE));
    for _ in rounds() {
        let_head_lead(&hosts);
        hosts.kill("head", Program::Ctld);
        load.await_progress();
        hosts.start("head", Program::Ctld);

        let_head_lead(&hosts);
        hosts.signal("head", Program::Ctld, Signal::SIGSTOP);
        load.await_progress();
        hosts.signal("head", Program::Ctld, Signal::SIGCONT);
        load.await_progress();

        let_head_lead(&hosts);
        hosts.network.cut("head");
        load.await_progress();
        hosts.network.mend("head");

        // The nodes and commands still reach it.
        let_head_lead(&hosts);
        hosts.network.cut_between("head", DATABASE);
        await_standing(&hosts, "head hindered spare leading");
        load.await_progress();
        hosts.network.mend_between("head", DATABASE);
    }
    load.check();
}

fn a_leader_that_is_stuck_in_a_commit_does_not_hold_up_the_next() {
    let mut hosts = two_controllers().start();
    let_head_lead(&hosts);
    let job = hosts.on("login").submit("-H --wrap true");
    hosts.signal("head", Program::Ctld, Signal::SIGSTOP);
    // What its session would hold, had it frozen a moment later.
    let mut psql =
        hosts.postgres().session("controller").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(psql.stdin.as_ref().unwrap(), "BEGIN; UPDATE ctld_header SET epoch = epoch RETURNING id;")
        .unwrap();
    assert_eq!(BufReader::new(psql.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "1");
    hosts.on("login").await_state(job, "PENDING");
    psql.wait().unwrap();
}

fn a_takeover_keeps_steps_running_and_refuses_nobody() {
    let hosts = two_controllers().start();
    let_head_lead(&hosts);
    let login = hosts.on("login");
    let step = "echo >$SLURMD_NODENAME.began; until [ -e go ]; do sleep 0.1; done; echo ended";
    // From the leader's host, the standby's and another: each reaches the leader in its own way.
    for host in ["head", "spare", "login"] {
        let srun = format!("srun -N2 -J {host} sh -c '{}'", step.replace(".began", &format!(".{host}")));
        hosts.on(host).as_user(ALICE).run(&format!("({srun}; echo $?) >{host}.out 2>{host}.err &"));
        login.await_file(&format!("n1.{host}"));
        login.await_file(&format!("n2.{host}"));
    }
    let load = Load::start(&login.as_user(ALICE));
    login.as_user(ALICE).refused("scontrol takeover", "only an administrator");
    login.refused("scontrol takeover 2", "there is no controller 2");
    for index in rounds().flat_map(|_| ["", "0", "1"]) {
        login.run(&format!("scontrol takeover {index}"));
        load.await_progress();
    }
    login.run("touch go");
    login.await_output("cat {head,spare,login}.out | xargs", "ended ended 0 ended ended 0 ended ended 0");
    assert_eq!(load.refusals(), [""; 0]);
    load.check();
}

fn an_administrator_pings_reconfigures_and_stops_them_all() {
    let mut hosts = two_controllers().start();
    let_head_lead(&hosts);
    let login = hosts.on("login");
    assert_eq!(
        login.run("scontrol ping"),
        "Slurmctld(primary) at head is UP\nSlurmctld(backup) at spare is UP"
    );
    hosts.on("n1").refused("ctld", "this host is n1, and SlurmctldHost names only head, spare");

    hosts.kill("spare", Program::Ctld);
    hosts.on("spare").refused(
        "sed -i 's|/controller|/postgres|' spare/sluice.toml; ctld",
        "head leads on another database",
    );
    hosts.edit(|_| {});
    hosts.start("spare", Program::Ctld);

    login.run("echo 'PartitionName=new Nodes=ALL' >>head/slurm.conf");
    assert!(login.run("scontrol reconfigure 2>&1").contains("the standby spare has another configuration"));
    hosts.edit(|files| files.set("PartitionName=new Nodes=ALL"));
    assert!(!login.run("scontrol reconfigure 2>&1").contains("standby"));

    hosts.signal("head", Program::Ctld, Signal::SIGTERM);
    await_standing(&hosts, "head down spare leading");
    assert_eq!(login.run("sinfo -h -p new -o %R"), "new");
    assert_eq!(
        login.run("scontrol ping"),
        "Slurmctld(primary) at head is DOWN\nSlurmctld(backup) at spare is UP"
    );
    login.refused("scontrol takeover 0", "head cannot take over");

    eventually("the leader to exit", || (!hosts.is_running("head", Program::Ctld)).then_some(()));
    hosts.start("head", Program::Ctld);
    login.await_output("sluice controllers | grep -c 'leading\\|standby'", "2");
    login.run("scontrol shutdown controller");
    for host in ["head", "spare"] {
        eventually("a controller to exit", || (!hosts.is_running(host, Program::Ctld)).then_some(()));
    }
    login.refused("scontrol ping", "no controller answers");
}

fn all_stand_by_while_the_database_is_away() {
    let mut hosts = two_controllers().start();
    let load = Load::start(&hosts.on("login").as_user(ALICE));
    for _ in rounds() {
        hosts.postgres().kill();
        await_standing(&hosts, "head hindered spare hindered");
        hosts.postgres().resume();
        load.await_progress();
    }
    load.check();
}
