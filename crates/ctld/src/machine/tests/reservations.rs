//! Reservations from their making to their end.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::command::{EditKind, JobAction, NodeChanges, NodeTransition};
use sluice_model::ids::{Gid, JobId, RequestId, Uid};
use sluice_model::job::Owner;
use sluice_model::rejection::RejectionKind;
use sluice_model::reservation::ReservationFlag::{self, *};
use sluice_model::reservation::{
    GroupMembers, NamesChange, Reservation, ReservationChanges, ReservationEdit,
};
use sluice_model::resources::Sharing;
use sluice_model::spec::Submission;
use sluice_model::time::{TimeLimit, Timestamp};

use super::rig::{ALICE, ROOT, Rig, attempt, caller, config};
use crate::machine::{Effect, KnownNames};

pub fn names(text: &str) -> Option<NamesChange> {
    Some(NamesChange {
        replaces: true,
        added: text.split(',').map(Into::into).collect(),
        removed: Vec::new(),
    })
}

fn team(users: &[&str]) -> GroupMembers {
    GroupMembers {
        name: "team".into(),
        gid: Gid(7),
        users: users.iter().map(|user| (*user).into()).collect(),
    }
}

fn edit(
    rig: &mut Rig,
    uid: u32,
    kind: EditKind,
    name: &str,
    changes: ReservationChanges,
) -> Result<(), RejectionKind> {
    rig.requests += 1;
    let edit = ReservationEdit { request: RequestId(rig.requests), kind, name: name.into(), changes };
    let user =
        Owner { uid: Uid(uid), user: if uid == ALICE { "alice" } else { "bob" }.into(), ..Owner::default() };
    let known = KnownNames { users: ["alice", "ann", "bob"].map(Into::into).into(), groups: vec![team(&[])] };
    let mut send = || rig.call(|machine| machine.edit_reservation(&caller(uid), &user, &edit, &known));
    let answer = send();
    if answer.is_ok() && kind != EditKind::Delete {
        assert_eq!(send(), answer, "a request that is sent again acts once");
    }
    answer.map(drop).map_err(|rejection| rejection.kind)
}

fn after(rig: &Rig, seconds: u64) -> Option<Timestamp> {
    Some(rig.now + Duration::from_secs(seconds))
}

/// Alice's, on n1.
pub fn terms(rig: &Rig, start: u64, end: u64, flags: &[ReservationFlag]) -> ReservationChanges {
    let (start, end, added_flags) = (after(rig, start), after(rig, end), flags.into());
    ReservationChanges {
        start,
        end,
        added_flags,
        nodes: names("n1"),
        users: names("alice"),
        ..Default::default()
    }
}

pub fn create(rig: &mut Rig, name: &str, changes: ReservationChanges) -> Result<(), RejectionKind> {
    edit(rig, ROOT, EditKind::Create, name, changes)
}

fn reserve(rig: &mut Rig, start: u64, end: u64, flags: &[ReservationFlag]) {
    create(rig, "r", terms(rig, start, end, flags)).unwrap();
}

fn known(rig: &Rig) -> Option<Arc<Reservation>> {
    rig.machine.state().reservations.get("r").cloned()
}

fn inside(job: &mut Submission) {
    let resources = Arc::make_mut(&mut job.spec.resources);
    (resources.reservations, resources.sharing) = (vec!["r".into()], Sharing::Exclusive);
}

fn hooks(rig: &mut Rig) -> Vec<String> {
    let describe = |effect| match effect {
        Effect::ReservationHook(kind, name) => Some(format!("{kind:?} {name}")),
        _ => None,
    };
    rig.effects.drain(..).filter_map(describe).collect()
}

fn set_node(rig: &mut Rig, node: &str, state: NodeTransition) {
    let changes = NodeChanges {
        nodes: vec![node.into()],
        state: Some(state),
        reason: Some("fan".into()),
        ..Default::default()
    };
    rig.call(|machine| machine.update_nodes(&caller(ROOT), &changes)).unwrap();
}

#[test]
fn jobs_start_when_it_begins_and_are_ended_or_held_when_it_ends() {
    let mut rig = Rig::new("");
    reserve(&mut rig, 10, 20, &[]);
    (0..2).for_each(|_| _ = rig.submit(inside));
    rig.pass(9);
    assert_eq!(rig.queue(), ["1 PD Reservation", "2 PD Reservation"]);
    assert_eq!(rig.node_state("n1"), "IDLE");
    rig.pass(1);
    assert_eq!(rig.queue(), ["1 R n1", "2 PD Resources"]);
    assert_eq!(
        (rig.node_state("n1"), hooks(&mut rig)),
        ("ALLOCATED+RESERVED".into(), vec!["Prolog r".into()])
    );
    assert_eq!(
        edit(&mut rig, ROOT, EditKind::Delete, "r", Default::default()),
        Err(RejectionKind::ReservationInUse)
    );

    rig.pass(10);
    rig.release("n1", attempt(1, 0));
    assert_eq!(rig.queue(), ["1 TO TimeLimit n1", "2 RD Reservation"]);
    assert_eq!((known(&rig), hooks(&mut rig)), (None, vec!["Epilog r".into()]));
    rig.command(ALICE, "2", JobAction::Release).unwrap();
    assert_eq!(rig.queue()[1], "2 R n1");
    assert_eq!(rig.machine.state().jobs[&JobId(2)].spec.reservation, None);
}

#[test]
fn its_end_can_be_moved_and_overrun_and_need_not_hold_jobs() {
    let mut rig = Rig::new("ResvOverRun=1");
    reserve(&mut rig, 0, 10, &[NoHoldAfter]);
    (0..2).for_each(|_| _ = rig.submit(inside));
    let later = ReservationChanges { end: after(&rig, 20), ..Default::default() };
    edit(&mut rig, ROOT, EditKind::Update, "r", later).unwrap();
    rig.pass(19);
    assert_eq!(rig.queue(), ["1 R n1", "2 PD Resources"]);
    rig.pass(60);
    assert_eq!(rig.queue(), ["1 R n1", "2 R n2"]);
    rig.pass(1);
    assert_eq!(rig.queue(), ["1 CG TimeLimit n1", "2 R n2"]);
}

#[test]
fn a_recurring_one_ends_its_running_jobs_and_keeps_the_waiting_ones_for_next_time() {
    let mut rig = Rig::new("");
    reserve(&mut rig, 0, 10, &[Hourly]);
    let (next, skip) = (after(&rig, 3600), ReservationChanges { skip: true, ..Default::default() });
    (0..2).for_each(|_| _ = rig.submit(inside));
    assert_eq!(
        edit(&mut rig, ROOT, EditKind::Update, "r", skip.clone()),
        Err(RejectionKind::ReservationInUse)
    );
    rig.pass(10);
    rig.release("n1", attempt(1, 0));
    assert_eq!((known(&rig).map(|known| known.start), &*rig.queue()[1]), (next, "2 PD Reservation"));
    edit(&mut rig, ROOT, EditKind::Update, "r", skip).unwrap();

    // The controller is away for several occurrences, and comes back within one.
    rig.now = next.unwrap() + Duration::from_secs(5 * 3600 + 2);
    rig.restart();
    rig.register("n1", |_| {});
    assert_eq!(rig.queue().last().unwrap(), "2 R n1");
}

#[test]
fn it_survives_a_restart_and_follows_the_configuration() {
    let mut rig = Rig::new("");
    let all = ReservationChanges { nodes: names("ALL"), ..terms(&rig, 600, 900, &[Maintenance]) };
    create(&mut rig, "r", all).unwrap();
    let before = known(&rig);
    rig.restart();
    assert_eq!(known(&rig), before);
    rig.call(|machine| machine.reconfigure(&caller(ROOT), config("NodeName=n[2-3] CPUs=4 RealMemory=4000")))
        .unwrap();
    assert_eq!(known(&rig).unwrap().nodes, ["n2", "n3"]);
    rig.register("n3", |_| {});
    [11, 10].into_iter().for_each(|limit| _ = rig.submit(|job| job.spec.time_limit = Some(TimeLimit(limit))));
    assert_eq!(rig.queue(), ["1 PD ReqNodeNotAvail", "2 R n3"]);
}

#[test]
fn counted_nodes_are_replaced_when_they_go_down_or_with_replace_when_they_are_used() {
    for (flag, when_used, when_down) in
        [(ReplaceDown, "n1", "n2"), (Static, "n1", "n1"), (Replace, "n2", "n2")]
    {
        let mut rig = Rig::new("");
        let counted = ReservationChanges { nodes: None, node_count: Some(1), ..terms(&rig, 0, 600, &[flag]) };
        create(&mut rig, "r", counted).unwrap();
        rig.submit(inside);
        assert_eq!(known(&rig).unwrap().nodes, [when_used], "{flag}");
        set_node(&mut rig, "n1", NodeTransition::Drain);
        assert_eq!(known(&rig).unwrap().nodes, [when_down], "{flag}");
    }
}

#[test]
fn a_replacement_is_taken_as_soon_as_one_is_free() {
    let mut rig = Rig::new("");
    let counted = ReservationChanges { nodes: None, node_count: Some(1), ..terms(&rig, 0, 600, &[]) };
    create(&mut rig, "r", counted).unwrap();
    rig.submit(|_| {});
    set_node(&mut rig, "n1", NodeTransition::Down);
    assert_eq!(known(&rig).unwrap().nodes, ["n1"]);
    rig.finish("1", 0);
    assert_eq!(known(&rig).unwrap().nodes, ["n2"]);
}

#[test]
fn purge_comp_counts_from_the_end_of_its_last_job() {
    let mut rig = Rig::new("");
    let purged =
        ReservationChanges { purge_after: Some(TimeLimit(1)), ..terms(&rig, 0, 600, &[PurgeWhenIdle]) };
    create(&mut rig, "r", purged).unwrap();
    rig.pass(50);
    rig.submit(inside);
    rig.pass(70);
    rig.finish("1", 0);
    rig.pass(59);
    assert!(known(&rig).is_some());
    rig.pass(1);
    assert_eq!(known(&rig), None);
}

#[test]
fn it_cannot_take_what_a_job_or_another_reservation_has_at_the_time() {
    use RejectionKind::{NodesBusy, ReservationOverlap};
    let mut rig = Rig::new("");
    rig.submit(|job| job.spec.time_limit = Some(TimeLimit(10)));
    let mut make = |name: &str, start, flags: &[ReservationFlag]| {
        let changes = terms(&rig, start, start + 100, flags);
        create(&mut rig, name, changes)
    };
    assert_eq!(make("early", 599, &[]), Err(NodesBusy));
    assert_eq!(make("r", 600, &[Daily]), Ok(()));
    assert_eq!(make("tomorrow", 86_400 + 650, &[]), Err(ReservationOverlap));
    assert_eq!(make("after", 700, &[]), Ok(()));
    assert_eq!(make("work", 550, &[IgnoreJobs, Maintenance]), Ok(()));
    let longer = ReservationChanges { add_minutes: Some(1), ..Default::default() };
    assert_eq!(edit(&mut rig, ROOT, EditKind::Update, "r", longer), Err(ReservationOverlap));
}

#[test]
fn reservations_of_cores_share_a_node_until_it_is_full() {
    let mut rig = Rig::new("");
    rig.submit(|_| {});
    let cores = |rig: &Rig, count| ReservationChanges { cores: Some(count), ..terms(rig, 0, 600, &[]) };
    let (one, two) = (cores(&rig, 1), cores(&rig, 2));
    create(&mut rig, "first", one.clone()).unwrap();
    create(&mut rig, "r", two).unwrap();
    assert_eq!(known(&rig).unwrap().parts[0].cores.to_string(), "2-3");
    assert_eq!(create(&mut rig, "third", one), Err(RejectionKind::NodesBusy));
}

#[test]
fn a_magnetic_one_draws_in_jobs_that_were_already_waiting_once_their_owner_is_in_its_group() {
    let mut rig = Rig::new("");
    let group = ReservationChanges {
        users: None,
        groups: names("team"),
        nodes: names("ALL"),
        ..terms(&rig, 0, 600, &[Magnetic])
    };
    create(&mut rig, "r", group).unwrap();
    assert_eq!(rig.try_submit(100, inside).unwrap_err().kind, RejectionKind::ReservationDenied);
    rig.submit(|job| job.spec.time_limit = Some(TimeLimit(5)));
    assert_eq!(rig.queue(), ["1 PD ReqNodeNotAvail"]);
    rig.call(|machine| machine.set_group_members(&[team(&["alice"])]));
    assert_eq!(rig.queue(), ["1 R n1"]);
    assert_eq!(rig.ledger.last().unwrap().spec.reservation, known(&rig).map(|known| known.reference()));
}

#[test]
fn only_operators_manage_them_but_user_delete_lets_its_users_delete() {
    let mut rig = Rig::new("PrivateData=reservations");
    let changes = terms(&rig, 0, 600, &[]);
    assert_eq!(edit(&mut rig, ALICE, EditKind::Create, "r", changes), Err(RejectionKind::InvalidUser));
    reserve(&mut rig, 0, 600, &[]);
    let seen_by = |user: &str| {
        let user = Owner { user: user.into(), ..Owner::default() };
        rig.machine.state().reservation_list(&caller(ALICE), &user, rig.now).reservations.len()
    };
    assert_eq!([seen_by("alice"), seen_by("bob")], [1, 0]);
    let delete = |rig: &mut Rig, uid| edit(rig, uid, EditKind::Delete, "r", Default::default());
    assert_eq!(delete(&mut rig, ALICE), Err(RejectionKind::InvalidUser));
    let open = ReservationChanges { added_flags: vec![UserDelete], ..Default::default() };
    edit(&mut rig, ROOT, EditKind::Update, "r", open).unwrap();
    assert_eq!(
        [delete(&mut rig, ALICE + 1), delete(&mut rig, ALICE)],
        [Err(RejectionKind::InvalidUser), Ok(())]
    );
}

#[test]
fn times_beyond_the_calendar_are_refused() {
    let mut rig = Rig::new("");
    for (start, end) in
        [(i64::MIN, i64::MAX), (i64::MAX - 1, i64::MAX), (rig.now.0, i64::MAX), (rig.now.0, i64::MIN)]
    {
        let (start, end) = (Some(Timestamp(start)), Some(Timestamp(end)));
        let changes = ReservationChanges { start, end, ..terms(&rig, 0, 0, &[Hourly, ForceStart]) };
        assert_eq!(create(&mut rig, "r", changes), Err(RejectionKind::InvalidTime));
    }
}

#[test]
fn a_partition_can_require_one() {
    let mut rig = Rig::new("PartitionName=booked Nodes=ALL ReqResv=YES");
    let of_partition = ReservationChanges { partition: Some("booked".into()), ..terms(&rig, 0, 600, &[]) };
    create(&mut rig, "r", of_partition).unwrap();
    let refusal = rig.try_submit(100, |job| job.spec.partitions = vec!["booked".into()]).unwrap_err();
    assert_eq!(refusal.kind, RejectionKind::AccessDenied);
    rig.submit(inside);
    assert_eq!(rig.machine.state().jobs[&JobId(1)].running().unwrap().partition, "booked");
}

#[test]
fn of_two_that_have_begun_a_job_waits_for_the_one_with_its_node() {
    let mut rig = Rig::new("");
    for (name, node) in [("a", "n1"), ("b", "n2")] {
        let changes = ReservationChanges { nodes: names(node), ..terms(&rig, 0, 600, &[]) };
        create(&mut rig, name, changes).unwrap();
    }
    rig.submit(|job| Arc::make_mut(&mut job.spec.resources).required_nodes = vec!["n2".into()]);
    let snapshot = rig.machine.snapshot();
    let wait = snapshot.wait_in(&snapshot.state.jobs[&JobId(1)], "main");
    assert!(matches!(wait, Some(sluice_sched::Wait::Reserved(barrier)) if barrier.reservation == "b"));
}
