//! Reservations.

use serde::Serialize;
use sluice_model::hostlist;
use sluice_model::reservation::ReservationFlag::{self, *};
use sluice_model::reservation::ReservationView;
use sluice_model::time::{TimeLimit, Timestamp};

use super::Document;
use super::value::{List, Number, Text, or_empty};
use crate::format::{joined, reservation as text};

#[rustfmt::skip]
const FLAG_ORDER: &[ReservationFlag] = &[
    Maintenance, Daily, Weekly, IgnoreJobs, AnyNodes, Static, PartitionNodes, Overlap, NamedNodes, TimeFloat,
    Replace, AllNodes, PurgeWhenIdle, Weekday, Weekend, Flex, NoHoldAfter, ReplaceDown, Magnetic, Hourly,
    UserDelete, ForceStart,
];

pub fn reservations(views: &[ReservationView], now: Timestamp) -> Document<impl Serialize> {
    Document::new(object! {
        reservations: List(views.iter().map(reservation)),
        last_update: Number::time(Some(now)),
    })
}

fn reservation(view: &ReservationView) -> impl Serialize {
    let own = &view.reservation;
    let purge_after = own.purge_after.unwrap_or(TimeLimit(5)).seconds();
    object! {
        accounts: text::guests(&own.accounts),
        burst_buffer: "",
        core_count: view.core_count,
        core_specializations: List(own.parts.iter().map(|part| object! { node: &part.node, core: Text(&part.cores) })),
        end_time: Number::time(Some(own.end)),
        features: joined(&own.features),
        flags: List(FLAG_ORDER.iter().filter(|flag| own.has(**flag)).map(|flag| flag.name())),
        groups: text::groups(own),
        licenses: text::licenses(own),
        max_start_delay: own.max_start_delay.and_then(TimeLimit::seconds).unwrap_or(0),
        name: &own.name,
        node_count: own.nodes.len(),
        node_list: hostlist::fold(&own.nodes),
        partition: or_empty(&own.partition),
        purge_completed: object! { time: Number::or_infinite(purge_after) },
        start_time: Number::time(Some(own.start)),
        tres: text::tres(&view.tres),
        users: text::guests(&own.users),
    }
}
