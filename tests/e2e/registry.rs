//! Accounts and QOS on their way from sacctmgr, through dbd's database, to the controller's copy.

use std::fs;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use sluice_tests::postgres::Postgres;
use sluice_tests::{Cluster, Test, need_root};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        on_postgres_a_change_outlasts_both_daemons_and_the_server,
        the_controller_restarts_from_its_copy_while_dbd_is_away,
        a_controller_that_was_away_catches_up_and_its_jobs_count_meanwhile,
        a_lost_or_older_database_is_restored_and_a_foreign_one_is_not_taken,
        private_data_in_slurmdbd_conf_hides_history_and_users,
    ]
}

/// Makes a QOS and an account that may use it, and puts whoever runs the test in that account.
fn add_team(cluster: &Cluster, name: &str) -> String {
    cluster.run(&format!(
        "sacctmgr -i add qos {name} && sacctmgr -i add account {name} qos+={name} &&
         sacctmgr -i add user $(id -un) account={name}"
    ));
    cluster.run(&format!("sacctmgr -nP show assoc account={name} user=$(id -un) format=id"))
}

/// Submits a job for a team. Only a controller that knows the team can record it with its association.
fn submit(cluster: &Cluster, team: &str) -> u32 {
    cluster.submit(&format!("--hold -A {team} -q {team} --wrap true"))
}

fn await_charged(cluster: &Cluster, job: u32, association: &str) {
    cluster.await_output(&format!("sacct -nPX -j {job} -x {association} -o AssocID"), association);
}

const ACCOUNTS: &str = "sacctmgr -nP show account format=account | xargs";

fn on_postgres_a_change_outlasts_both_daemons_and_the_server() {
    let mut server = Postgres::start();
    let stores = format!("[accounting]\nstore = \"{0}\"\n[controller]\nstore = \"{0}\"\n", server.url());
    let cluster = Cluster::setup().file("sluice.toml", &stores).start();
    let vision = add_team(&cluster, "vision");
    cluster.crash("dbd");
    cluster.crash("ctld");
    await_charged(&cluster, submit(&cluster, "vision"), &vision);

    server.stop();
    server.resume();
    let speech = add_team(&cluster, "speech");
    await_charged(&cluster, submit(&cluster, "speech"), &speech);
    let job = cluster.submit("--hold -q normal --wrap true");
    cluster.await_output(&format!("sacct -nPX -j {job} -q 1 -o QOSRAW"), "1");
    assert_eq!(cluster.run(&format!("sacct -nPX -j {job} -q 2,3")), "");
    assert_eq!(server.query("SELECT name FROM registry_qos ORDER BY id"), "normal\nvision\nspeech");
}

fn the_controller_restarts_from_its_copy_while_dbd_is_away() {
    let cluster = Cluster::start();
    let vision = add_team(&cluster, "vision");
    cluster.signal("dbd", SIGSTOP);
    cluster.crash("ctld");
    let job = submit(&cluster, "vision");
    cluster.crash("dbd");
    await_charged(&cluster, job, &vision);
    cluster.refused("sacctmgr -i delete account vision", "Job(s) active");
    cluster.run(&format!("scancel {job} && sacctmgr -i delete qos vision"));
}

fn a_controller_that_was_away_catches_up_and_its_jobs_count_meanwhile() {
    let cluster = Cluster::start();
    let vision = add_team(&cluster, "vision");
    await_charged(&cluster, submit(&cluster, "vision"), &vision);
    cluster.signal("ctld", SIGSTOP);
    cluster.crash("dbd");
    cluster.refused("sacctmgr -i delete account vision", "Job(s) active");
    assert!(cluster.run("sacctmgr -i add account speech 2>&1").contains("controller"));
    cluster.signal("ctld", SIGCONT);
    cluster.await_output(
        "sacctmgr -i modify account speech set maxjobs=1 2>&1 | grep -c controller || true",
        "0",
    );
    cluster.run("sacctmgr -i add user $(id -un) account=speech");
    let job = cluster.submit("--hold -A speech --wrap true");
    await_charged(
        &cluster,
        job,
        &cluster.run("sacctmgr -nP show assoc account=speech user=$(id -un) format=id"),
    );
}

fn a_lost_or_older_database_is_restored_and_a_foreign_one_is_not_taken() {
    const DATABASE: &str = "dbd/dbd.sqlite";
    let mut cluster = Cluster::start();
    add_team(&cluster, "vision");
    cluster.stop();
    let backup = fs::read(cluster.state(DATABASE)).unwrap();
    cluster.resume();
    let speech = add_team(&cluster, "speech");
    let restart_with = |cluster: &mut Cluster, database: &[u8]| {
        cluster.stop();
        fs::write(cluster.state(DATABASE), database).unwrap();
        cluster.resume();
    };
    for database in [backup, Vec::new()] {
        restart_with(&mut cluster, &database);
        cluster.await_output(ACCOUNTS, "root speech vision");
    }

    let mut other = Cluster::setup().conf("ClusterName=other").start();
    other.stop();
    restart_with(&mut cluster, &fs::read(other.state(DATABASE)).unwrap());
    let log = cluster.state("log/ctld.log");
    cluster.await_output(&format!("grep -m1 -o 'another database' {}", log.display()), "another database");
    await_charged(&cluster, submit(&cluster, "speech"), &speech);
    assert_eq!(cluster.run("sacctmgr -nP show cluster format=cluster"), "other");
    cluster.run("sacctmgr -i add cluster test");
    cluster.await_output(&format!("grep -m1 -o 'are replaced' {}", log.display()), "are replaced");
}

fn private_data_in_slurmdbd_conf_hides_history_and_users() {
    need_root();
    let cluster = Cluster::setup().file("slurmdbd.conf", "PrivateData=jobs,users\n").start();
    let vision = add_team(&cluster, "vision");
    cluster.run("sacctmgr -i add user nobody account=vision");
    await_charged(&cluster, submit(&cluster, "vision"), &vision);
    let nobody = cluster.as_user("nobody");
    let seen = "(sacct -nPX -j 1 -o JobID; sacctmgr -nP show assoc format=User; sacctmgr -nP show transaction format=ID) | xargs";
    assert_eq!(nobody.run(seen), "nobody");
    cluster.run("sacctmgr -i add coordinator account=vision names=nobody");
    assert_eq!(nobody.run(seen), "1 nobody root");
}
