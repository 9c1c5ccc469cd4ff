//! A reservation's fields as text, and the table of `sinfo -T`.

use std::fmt::Write;

use sluice_model::hostlist;
use sluice_model::reservation::{GuestList, Reservation, ReservationView};
use sluice_model::time::long_form;
use sluice_model::tres::Tres;
use sluice_model::view::JobDetail;

use super::{joined, timestamp};

pub fn state(view: &ReservationView) -> &'static str {
    if view.is_active { "ACTIVE" } else { "INACTIVE" }
}

pub fn duration(reservation: &Reservation) -> String {
    long_form(reservation.end.whole_seconds_since(reservation.start))
}

pub fn guests(list: &GuestList) -> String {
    joined(list.names.iter().map(|name| format!("{}{name}", if list.denies { "-" } else { "" })))
}

pub fn groups(reservation: &Reservation) -> String {
    joined(reservation.groups.iter().map(|group| &group.name))
}

pub fn licenses(reservation: &Reservation) -> String {
    joined(reservation.licenses.iter().map(|license| format!("{}:{}", license.name, license.count)))
}

pub fn tres(tres: &Tres) -> String {
    joined(tres.entries().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}={count}")))
}

/// Those that a job names, or the one that drew it in.
pub fn of_job(detail: &JobDetail) -> String {
    match detail.spec.resources.reservations.as_slice() {
        [] => joined(
            detail
                .spec
                .reservation
                .iter()
                .filter(|_| !detail.allocation.shares.is_empty())
                .map(|own| &own.name),
        ),
        named => joined(named),
    }
}

pub fn table(views: &[ReservationView], has_header: bool) -> String {
    let header = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"].map(String::from);
    let width = views.iter().map(|view| view.reservation.name.len()).fold(header[0].len(), usize::max);
    let rows = views.iter().map(|view| {
        let own = &view.reservation;
        let [start, end] = [own.start, own.end].map(|time| timestamp(time).to_string());
        [own.name.clone(), state(view).into(), start, end, duration(own), hostlist::fold(&own.nodes)]
    });
    let mut text = String::new();
    for [name, state, start, end, duration, nodes] in has_header.then_some(header).into_iter().chain(rows) {
        let _ = writeln!(text, "{name:<width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}");
    }
    text
}
