//! Job history, from sbatch through the database to sacct.

use sluice_tests::postgres::Postgres;
use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![history_catches_up_after_postgres_restarts, a_hang_up_does_not_end_dbd]
}

fn history_catches_up_after_postgres_restarts() {
    let mut server = Postgres::start();
    let settings = format!("[accounting]\nstore = \"{}\"\n", server.url());
    let cluster = Cluster::setup().file("sluice.toml", &settings).start();
    let listing = "sacct -nP -S now-1hour -o JobID,State";
    cluster.submit("--gres=gpu:2 --wrap true");
    cluster.await_output(listing, "1|COMPLETED\n1.batch|COMPLETED");

    server.stop();
    cluster.await_state(cluster.submit("--gres=gpu:4 --wrap false"), "FAILED");
    server.resume();
    cluster.await_output(listing, "1|COMPLETED\n1.batch|COMPLETED\n2|FAILED\n2.batch|FAILED");
    assert_eq!(server.query("SELECT job_id, allocated_gpus FROM jobs ORDER BY id"), "1|2\n2|4");
}

fn a_hang_up_does_not_end_dbd() {
    let cluster = Cluster::start();
    let dbd = cluster.pid("dbd");
    cluster.signal("dbd", nix::sys::signal::SIGHUP);
    cluster.run("sacct");
    assert_eq!(cluster.pid("dbd"), dbd);
}
