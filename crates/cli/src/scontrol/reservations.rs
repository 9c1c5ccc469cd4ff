//! `scontrol create`, `update` and `delete` of a reservation.

use anyhow::{Context, Result, ensure};
use sluice_model::command::EditKind;
use sluice_model::reservation::{ReservationChanges, ReservationEdit};
use sluice_rpc::client::Patience;
use sluice_rpc::{ToWire, pb};

use super::keyword::Pair;
use super::{Control, reservation_changes};
use crate::session::request_id;

pub fn edit(control: &mut Control, pairs: &[Pair<'_>], kind: EditKind) -> Result<()> {
    let (name, changes) = reservation_changes::read(pairs)?;
    ensure!(kind == EditKind::Create || !name.is_empty(), "Reservation must be given");
    let is_bare = changes == ReservationChanges::default();
    ensure!(kind != EditKind::Update || !is_bare, "No changes specified");
    ensure!(kind != EditKind::Delete || is_bare, "too many arguments for keyword: delete");
    let failure = match kind {
        EditKind::Create => "Error creating the reservation".into(),
        EditKind::Update => "slurm_update error".into(),
        EditKind::Delete => format!("delete_reservation ReservationName={name}"),
    };
    let edit: pb::ReservationEdit = ReservationEdit { request: request_id()?, kind, name, changes }.to_wire();
    let reply = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.edit_reservation(edit.clone()).await);
    let name = reply.context(failure)?.name;
    match kind {
        EditKind::Create => crate::session::print(format!("Reservation created: {name}\n")),
        EditKind::Update => crate::session::print("Reservation updated.\n"),
        EditKind::Delete => Ok(()),
    }
}
