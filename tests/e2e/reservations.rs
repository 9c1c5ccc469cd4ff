//! Reservations with the real daemons: their programs, their store and the controller's time zone.

use sluice_tests::{Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_reservation_outlives_a_crash_and_its_programs_run_as_it_begins_and_ends,
        a_daily_reservation_keeps_its_hour_when_the_controllers_clocks_change,
    ]
}

fn a_reservation_outlives_a_crash_and_its_programs_run_as_it_begins_and_ends() {
    let hook = "#!/bin/sh\necho $(basename $0) $1 >>{etc}/../hooks\n";
    let setup = Cluster::setup().conf("ResvProlog={etc}/begun").conf("ResvEpilog={etc}/ended");
    let cluster = setup.file("begun", hook).file("ended", hook).start();
    let hooks = format!("cat {}", cluster.etc("../hooks").display());
    cluster.run(
        "scontrol create reservation Reservation=demo Start=now+1day Duration=60 Nodes=n2 Users=$(id -u)",
    );
    let [first, second] =
        [(); 2].map(|()| cluster.submit("--reservation=demo --exclusive --wrap 'sleep 1000'"));
    let shown = cluster.run("scontrol show reservation");
    cluster.crash("ctld");
    assert_eq!(cluster.run("scontrol show reservation"), shown);

    cluster.run("scontrol update Reservation=demo StartTime=now");
    cluster.await_state(first, "RUNNING");
    cluster.await_output(&hooks, "begun demo");
    cluster.run("scontrol update Reservation=demo EndTime=now");
    cluster.await_state(first, "TIMEOUT");
    cluster.await_output(&hooks, "begun demo\nended demo");
    let held = cluster.run(&format!("squeue -h -t PD -j {second} -o '%T %r'"));
    assert_eq!(held, "RESV_DEL_HOLD Reservation demo was deleted");
}

fn a_daily_reservation_keeps_its_hour_when_the_controllers_clocks_change() {
    let cluster = Cluster::setup().env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3").start();
    let terms = "Reservation=daily Start=2090-03-25T08:00 Duration=60 Nodes=n1 Users=root Flags=daily";
    cluster
        .run(&format!("TZ=UTC scontrol create reservation {terms}; scontrol update Reservation=daily Skip"));
    assert_eq!(cluster.run("TZ=UTC sinfo -hT | awk '{print $3}'"), "2090-03-26T07:00:00");
}
