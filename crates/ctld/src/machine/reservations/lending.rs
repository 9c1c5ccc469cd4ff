//! Takes reserved nodes back from the jobs that ran into a reservation with `--signal=R:`.

use std::collections::BTreeSet;
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::reservation::Reservation;

use super::conflicts::is_in_the_way;
use crate::machine::Machine;

impl Machine {
    /// After a pass: a job of a reservation that is still waiting then has the borrowers preempted.
    pub(in crate::machine) fn recall_lent_nodes(&mut self) {
        if self.reserved.borrowers.is_empty() {
            return;
        }
        let lends = |known: &&Arc<Reservation>| known.has_begun && known.max_start_delay.is_some();
        for reservation in self.state.reservations.clone().values().filter(lends) {
            let waiting = self.jobs_of(reservation).find(|job| job.is_pending() && job.gate.is_none());
            let Some(waiting) = waiting.map(|job| job.id) else { continue };
            self.borrowers_of(reservation).into_iter().for_each(|id| self.evict(id, waiting));
        }
    }

    fn borrowers_of(&self, reservation: &Reservation) -> BTreeSet<JobId> {
        let nodes = reservation.nodes.iter().enumerate();
        let nodes = nodes.filter_map(|(position, name)| Some((position, self.state.node_named(name)?)));
        let on_node = |(position, node)| {
            let part = reservation.parts.get(position);
            self.outsiders(reservation, node).filter(move |(_, share)| is_in_the_way(part, share))
        };
        let jobs = nodes.flat_map(on_node).map(|(job, _)| job.id);
        jobs.filter(|id| self.reserved.borrowers.contains(id)).collect()
    }
}
