//! Jobs inside and outside advance reservations.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use sluice_model::index_set::IndexSet;
use sluice_model::reservation::ReservationFlag::{self, Flex, Maintenance, Overlap, TimeFloat};
use sluice_model::reservation::{Reservation, ReservedPart};
use sluice_model::resources::Resources;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::{Booking, Policy, Start, Wait};

use crate::rig::{PARTITION, Rig, ask, nodes, policy};

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

fn booking(rig: &Rig, name: &str, nodes: &[usize], during: Range<u64>, flags: &[ReservationFlag]) -> Booking {
    let window = rig.now + minutes(during.start)..rig.now + minutes(during.end);
    let reservation = Reservation {
        name: name.into(),
        nodes: nodes.iter().map(|node| format!("n{node}")).collect(),
        flags: flags.into(),
        start: window.start,
        end: window.end,
        lead_seconds: 60 * during.start as u32,
        ..Reservation::default()
    };
    Booking { reservation: reservation.into(), windows: vec![window] }
}

/// The first cores and GPUs of each of its nodes.
fn partial(booking: Booking, cores: u32, gpus: u32) -> Booking {
    let (cores, gpus) = (IndexSet::below(cores), IndexSet::below(gpus));
    let part = |node: &String| ReservedPart { node: node.clone(), cores: cores.clone(), gpus: gpus.clone() };
    let parts = booking.reservation.nodes.iter().map(part).collect();
    Booking { reservation: Reservation { parts, ..(*booking.reservation).clone() }.into(), ..booking }
}

fn book(rig: &mut Rig, bookings: &[Booking]) {
    rig.scheduler.set_reservations(bookings.into(), TimeLimit(0), rig.now);
    rig.schedule();
}

fn submit_to(rig: &mut Rig, names: &[&str], words: &str, limit: u32) -> u32 {
    let reservations = names.iter().map(|name| (*name).into()).collect();
    rig.submit_with(Resources { reservations, ..ask(words) }, |job| job.limit = Some(TimeLimit(limit)))
}

fn place(rig: &Rig, job: u32) -> (String, Option<&str>) {
    let start = &rig.running[&job];
    (start.allocation.node_list(), start.reservation.as_ref().map(|own| own.name.as_str()))
}

fn wait(rig: &mut Rig, job: u32) -> String {
    let (standing, resources) = rig.jobs[job as usize - 1].clone();
    let size = rig.scheduler.assess(&resources, PARTITION).unwrap().size;
    match rig.scheduler.outlook().wait(&standing, &resources, &size, PARTITION).unwrap() {
        Wait::Reserved(barrier) => format!("{} in {}", barrier.reservation, barrier.longest_limit(rig.now)),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_job_that_would_reach_a_reservation_is_planned_after_it_and_blocks_nobody() {
    for backfill in [true, false] {
        let mut rig = Rig::with(nodes(2), Policy { backfill, ..policy() });
        let work = booking(&rig, "work", &[1, 2], 60..180, &[Maintenance]);
        book(&mut rig, &[work]);
        let long = rig.submit("N=2 exclusive", 61);
        let [short, next] = [(); 2].map(|()| rig.submit("N=2 exclusive", 60));
        assert_eq!(rig.running_ids(), [short]);
        assert_eq!([wait(&mut rig, long), wait(&mut rig, next)], ["work in 01:00:00", "Resources"]);
        assert_eq!(rig.planned_minute(long), backfill.then_some(180));
    }
}

#[test]
fn time_min_shortens_a_job_to_end_at_the_reservation() {
    let mut rig = Rig::new(1);
    let later = booking(&rig, "later", &[1], 45..90, &[]);
    book(&mut rig, &[later]);
    let job = rig.submit_with(ask("n=1"), |job| {
        (job.limit, job.least_limit) = (Some(TimeLimit(600)), Some(TimeLimit(10)));
    });
    assert_eq!(rig.running[&job].limit, TimeLimit(45));
}

#[test]
fn a_floating_reservation_keeps_out_only_what_is_longer_than_its_lead() {
    let mut rig = Rig::new(1);
    let floating = booking(&rig, "float", &[1], 30..90, &[TimeFloat]);
    book(&mut rig, &[floating]);
    rig.pass(minutes(500));
    let (long, short) = (rig.submit("n=1", 31), rig.submit("n=1", 30));
    assert_eq!((rig.running_ids(), rig.planned_minute(long)), (vec![short], None));
    assert_eq!(wait(&mut rig, long), "float in 00:30:00");
}

#[test]
fn a_list_is_tried_in_order_and_flex_spills_over() {
    let mut rig = Rig::new(5);
    let bookings = [("a", 2, &[][..]), ("b", 3, &[]), ("flex", 4, &[Flex])];
    let bookings = bookings.map(|(name, node, flags)| booking(&rig, name, &[node], 0..60, flags));
    book(&mut rig, &bookings);
    let [first, second, third] = [(); 3].map(|()| submit_to(&mut rig, &["b", "a"], "exclusive", 600));
    assert_eq!(
        [place(&rig, first), place(&rig, second)],
        [("n3".into(), Some("b")), ("n2".into(), Some("a"))]
    );
    assert_eq!(wait(&mut rig, third), "Resources");
    let [own, spilt] = ["exclusive", "N=2 exclusive"].map(|words| submit_to(&mut rig, &["flex"], words, 5));
    assert_eq!([place(&rig, own).0, place(&rig, spilt).0], ["n4", "n[1,5]"]);
}

#[test]
fn maintenance_overrides_overlap_which_overrides_the_rest() {
    let mut rig = Rig::new(2);
    let plain = booking(&rig, "plain", &[1, 2], 0..60, &[]);
    let over = booking(&rig, "over", &[1, 2], 0..60, &[Overlap]);
    let work = booking(&rig, "work", &[1], 0..60, &[Maintenance]);
    book(&mut rig, &[plain, over, work]);
    let [_, over, work] = ["plain", "over", "work"].map(|name| submit_to(&mut rig, &[name], "n=1", 5));
    assert_eq!(rig.running_ids(), [over, work]);
    assert_eq!([place(&rig, over).0, place(&rig, work).0], ["n2", "n1"]);
}

#[test]
fn a_magnetic_reservation_draws_in_only_jobs_that_end_within_it() {
    let mut rig = Rig::new(2);
    let magnet = booking(&rig, "magnet", &[2], 0..60, &[]);
    book(&mut rig, &[magnet]);
    let drawn =
        Resources { reservations: vec!["magnet".into()], reservation_is_optional: true, ..ask("n=1") };
    let [short, long] =
        [60, 61].map(|limit| rig.submit_with(drawn.clone(), |job| job.limit = Some(TimeLimit(limit))));
    assert_eq!([place(&rig, short), place(&rig, long)], [("n2".into(), Some("magnet")), ("n1".into(), None)]);
}

#[test]
fn reserved_cores_and_gpus_leave_the_rest_of_the_node_to_others() {
    let mut rig = Rig::new(1);
    let part = partial(booking(&rig, "part", &[1], 0..60, &[]), 4, 2);
    book(&mut rig, &[part]);
    let (greedy, outside) = (rig.submit("gres=gpu:7", 5), rig.submit("gres=gpu:6 c=2", 5));
    let inside = submit_to(&mut rig, &["part"], "gres=gpu:2 c=4", 5);
    let held = |job| {
        let share = &rig.running[&job].allocation.shares[0];
        (share.cores.first(), share.gpus.to_string())
    };
    assert_eq!([held(inside), held(outside)], [(Some(0), "0-1".into()), (Some(4), "2-7".into())]);
    assert_eq!(rig.planned_minute(greedy), Some(60));
    let too_large = Resources { reservations: vec!["part".into()], ..ask("c=5") };
    assert!(rig.scheduler.assess(&too_large.into(), PARTITION).unwrap().obstacle.is_some());
}

/// When a job is ended: by its limit, or by the end of its reservation.
fn end_of(start: &Start) -> Timestamp {
    start.limit.end(start.at).min(start.reservation.as_ref().map_or(Timestamp::NEVER, |own| own.end))
}

fn assert_keeps_to(bookings: &[Booking], start: &Start, seed: u64) {
    for Booking { reservation, .. } in bookings {
        let is_own = start.reservation.as_ref().is_some_and(|own| own.name == reservation.name);
        let meets = start.at < reservation.end && reservation.start < end_of(start);
        for share in &start.allocation.shares {
            let part = reservation.parts.first();
            let touches = reservation.nodes.contains(&share.node)
                && part.is_none_or(|part| {
                    !part.cores.intersection(&share.cores).is_empty()
                        || !part.gpus.intersection(&share.gpus).is_empty()
                });
            let is_within = part.is_none_or(|part| {
                share.cores.difference(&part.cores).is_empty() && share.gpus.difference(&part.gpus).is_empty()
            });
            let is_right = if is_own {
                touches && is_within && reservation.start <= start.at
            } else {
                !(meets && touches)
            };
            assert!(is_right, "seed {seed}: {start:?} against {reservation:?}");
        }
    }
}

/// Reservations follow one another with gaps, on random nodes, whole or in part.
fn random_bookings(rig: &Rig, rng: &mut Rng) -> Vec<Booking> {
    let mut from = 0;
    let one = |number| {
        let start = from + rng.u64(0..200);
        from = start + rng.u64(10..200);
        let count = rng.usize(1..=rig.nodes.len());
        let whole = booking(
            rig,
            &format!("r{number}"),
            &rng.choose_multiple(1..=rig.nodes.len(), count),
            start..from,
            &[],
        );
        if rng.bool() { whole } else { partial(whole, rng.u32(2..=8), rng.u32(2..=4)) }
    };
    (0..4).map(one).collect()
}

fn random_job(rig: &mut Rig, rng: &mut Rng, bookings: &[Booking]) -> Option<u32> {
    let (nodes, gpus, limit) = (rng.usize(1..=rig.nodes.len()), rng.u32(1..=8), rng.u32(1..=150));
    let words = match rng.u32(0..5) {
        0 => {
            let chosen = rng.choice(bookings).filter(|booking| booking.reservation.end > rig.now)?;
            submit_to(rig, &[&chosen.reservation.name], "gres=gpu:2 c=2", limit);
            return None;
        }
        1 => format!("N={nodes} exclusive"),
        2 => format!("w=n{nodes} c={gpus}"),
        _ => format!("N={nodes} gres=gpu:{gpus}"),
    };
    let least = rng.bool().then(|| TimeLimit(rng.u32(1..=limit)));
    Some(rig.submit_with(ask(&words), |job| (job.limit, job.least_limit) = (Some(TimeLimit(limit)), least)))
}

#[test]
fn no_outside_job_runs_in_a_reservation_no_inside_job_strays_and_every_outside_job_runs() {
    for seed in 0..32 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::with(nodes(rng.usize(1..=5)), Policy { backfill: seed % 4 > 0, ..policy() });
        let bookings = random_bookings(&rig, &mut rng);
        let mut waiting = BTreeSet::new();
        book(&mut rig, &bookings);
        for step in 0.. {
            if step < 40 {
                waiting.extend(random_job(&mut rig, &mut rng, &bookings));
            }
            rig.running.values().for_each(|start| assert_keeps_to(&bookings, start, seed));
            waiting.retain(|job| !rig.running.contains_key(job));
            let edges =
                bookings.iter().flat_map(|booking| [booking.reservation.start, booking.reservation.end]);
            let edge = edges.filter(|edge| *edge > rig.now).min();
            let submit = (step < 40).then(|| rig.now + minutes(rng.u64(1..15)));
            let Some(next) = rig.running.values().map(end_of).chain(edge).chain(submit).min() else { break };
            rig.now = next;
            let ended: Vec<_> =
                rig.running.iter().filter(|(_, start)| end_of(start) <= next).map(|job| *job.0).collect();
            ended.into_iter().for_each(|job| rig.end(job));
            // As the controller does, it takes away the jobs whose reservation is over.
            for over in bookings.iter().map(|booking| &booking.reservation).filter(|over| over.end == next) {
                let stranded = rig.jobs.iter().filter(|(_, asked)| asked.reservations.contains(&over.name));
                stranded.for_each(|(job, _)| rig.scheduler.dequeue(job.job));
            }
            if edge == Some(next) { book(&mut rig, &bookings) } else { rig.schedule() }
        }
        assert!(waiting.is_empty(), "seed {seed}: {waiting:?} never ran");
    }
}
