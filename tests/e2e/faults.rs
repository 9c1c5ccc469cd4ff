//! Daemons that are killed, frozen or cut off, and a database that restarts, all under load.

use nix::sys::signal::Signal;
use sluice_tests::hosts::{DATABASE, Program};
use sluice_tests::{ALICE, Hosts, Load, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![each_daemon_is_killed_and_frozen, postgres_restarts_is_killed_and_is_cut_off]
}

/// How often each scenario repeats its faults.
pub fn rounds() -> std::ops::Range<u32> {
    let asked = std::env::var("SLUICE_TEST_FAULT_ROUNDS").ok();
    0..asked.map_or(1, |text| text.parse().expect("SLUICE_TEST_FAULT_ROUNDS is a number"))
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
        hosts.network.mend_between("head", DATABASE);
        load.await_progress();
    }
    load.check();
}
