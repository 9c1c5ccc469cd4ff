//! Where reservations meet licences, and the partitions and QOS that require them.

use sluice_model::reservation::ReservationChanges;
use sluice_model::reservation::ReservationFlag::{self, AnyNodes, Magnetic, NoHoldAfter};
use sluice_model::tres::NamedCount;

use super::super::reservations::{create, names, terms};
use super::*;

const HOUR: u64 = 3600;

fn reserve_licenses(site: &mut Site, name: &str, user: &str, count: u64, start: u64, flag: ReservationFlag) {
    let changes = ReservationChanges {
        nodes: None,
        users: names(user),
        licenses: Some(Replacement { items: vec![NamedCount { name: "nim".into(), count }] }),
        ..terms(&site.rig, start, start + HOUR, &[AnyNodes, flag])
    };
    create(&mut site.rig, name, changes).unwrap();
}

fn reserve_node(site: &mut Site, seconds: u64) {
    let changes = ReservationChanges {
        nodes: names("a1"),
        users: names("bob"),
        ..terms(&site.rig, 0, seconds, &[NoHoldAfter])
    };
    create(&mut site.rig, "node", changes).unwrap();
}

#[test]
fn jobs_that_are_drawn_in_take_their_own_licences_and_the_spare_ones() {
    let mut site = Site::new("Licenses=nim:4");
    reserve_licenses(&mut site, "own", "bob", 1, 0, Magnetic);
    reserve_licenses(&mut site, "other", "ann", 2, 0, AnyNodes);
    (0..3).for_each(|_| _ = site.submit("bob", "t=5 L=nim"));
    assert_eq!(site.reasons(), ["R", "R", "Licenses"]);
    site.restart();
    site.submit("ann", "t=5 L=nim:2 reservation=other");
    assert_eq!(site.reasons(), ["R", "R", "Licenses", "R"]);
}

#[test]
fn a_reservation_that_has_not_begun_gives_no_licences() {
    let mut site = Site::new("Licenses=nim:4");
    reserve_node(&mut site, HOUR);
    reserve_licenses(&mut site, "later", "bob", 4, 24 * HOUR, AnyNodes);
    reserve_licenses(&mut site, "other", "ann", 3, 0, AnyNodes);
    site.submit("bob", "t=5 L=nim:4 reservation=node,later");
    site.submit("ann", "t=5 L=nim:3 reservation=other");
    assert_eq!(site.reasons(), ["Licenses", "R"]);
}

#[test]
fn a_job_that_loses_a_required_reservation_waits() {
    let mut site = Site::new("PartitionName=booked Nodes=ALL ReqResv=YES");
    site.qos("guest", "RequiresReservation");
    reserve_node(&mut site, 120);
    for options in ["p=booked", "qos=guest", ""] {
        site.submit("bob", &format!("{options} t=1 reservation=node hold"));
    }
    site.rig.pass(121);
    for job in ["1", "2", "3"] {
        site.rig.command(1001, job, JobAction::Release).unwrap();
    }
    assert_eq!(site.reasons(), ["PartitionConfig", "InvalidQOS", "R"]);
}
