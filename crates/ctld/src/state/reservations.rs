//! Who may use each reservation, and reservations as clients see them.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::ids::Uid;
use sluice_model::job::Owner;
use sluice_model::node::NodeFlag;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag::{Flex, Magnetic, Maintenance};
use sluice_model::reservation::{Reservation, ReservationList, ReservationView};
use sluice_model::resources::Resources;
use sluice_model::spec::JobSpec;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;
use sluice_model::view::NodeView;

use super::State;
use crate::record::JobRecord;

impl State {
    pub fn no_such_reservation(&self, name: &str) -> Rejection {
        RejectionKind::InvalidReservation.because(format!("no reservation is named {name:.255}"))
    }

    fn is_exempt(&self, user: &Owner) -> bool {
        user.uid == Uid::ROOT || user.uid == self.config.slurm_user
    }

    /// A sub-account counts as its parents do.
    fn admits_account(&self, reservation: &Reservation, account: Option<&str>) -> bool {
        let own = account.and_then(|name| self.accounts.of_account(name));
        reservation.accounts.admits(|listed| {
            account.is_some_and(|account| account.eq_ignore_ascii_case(listed))
                || own.is_some_and(|own| self.accounts.lineage(own.id).any(|above| above.account == listed))
        })
    }

    /// What it is about a job that keeps it out of a reservation.
    pub fn bar_to(&self, reservation: &Reservation, owner: &Owner, spec: &JobSpec) -> Option<&'static str> {
        let has_qos = |listed: &str| spec.qos.as_ref().is_some_and(|qos| qos.eq_ignore_ascii_case(listed));
        let allows = |partition: &String| reservation.partitions.admits(|listed| listed == partition);
        let tests = [
            ("user", admits_user(reservation, owner)),
            ("account", self.admits_account(reservation, spec.account.as_deref())),
            ("QOS", reservation.qos.admits(has_qos)),
            ("partition", spec.partitions.iter().all(allows)),
        ];
        tests.into_iter().find(|(_, passes)| !passes && !self.is_exempt(owner)).map(|(what, _)| what)
    }

    /// Whether a user could run in it under some account of theirs.
    pub fn is_guest_of(&self, reservation: &Reservation, user: &Owner) -> bool {
        let mut own = self.accounts.of_user(&user.user);
        admits_user(reservation, user)
            && (reservation.accounts.names.is_empty()
                || own.any(|association| self.admits_account(reservation, Some(&association.account))))
    }

    /// Those that a job names and may still use.
    pub fn reservations_of<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a Arc<Reservation>> {
        let named = job.spec.resources.reservations.iter().filter_map(|name| self.reservations.get(name));
        named.filter(|reservation| self.bar_to(reservation, &job.owner, &job.spec).is_none())
    }

    /// Whether a job names reservations, and could start in none of them now.
    pub fn awaits_reservation(&self, job: &JobRecord) -> bool {
        !job.spec.resources.reservations.is_empty()
            && !self.reservations_of(job).any(|reservation| reservation.has_begun || reservation.has(Flex))
    }

    /// A job's request as the scheduler has it: with the reservations that it may use, or that would draw it in.
    pub fn queued_resources(&self, job: &JobRecord) -> Arc<Resources> {
        let asked = &job.spec.resources;
        let name = |reservation: &Arc<Reservation>| reservation.name.clone();
        let reservations: Vec<_> = if asked.reservations.is_empty() {
            let magnetic = self.reservations.values().filter(|reservation| reservation.has(Magnetic));
            magnetic
                .filter(|reservation| self.bar_to(reservation, &job.owner, &job.spec).is_none())
                .map(name)
                .collect()
        } else {
            self.reservations_of(job).map(name).collect()
        };
        if reservations.is_empty() || reservations == asked.reservations {
            return asked.clone();
        }
        let reservation_is_optional = asked.reservations.is_empty();
        Resources { reservations, reservation_is_optional, ..Resources::clone(asked) }.into()
    }

    /// The request of a job that has started. Its licences count against the reservations that they were
    /// tested against, those that drew it in too.
    pub fn held_resources(&self, job: &JobRecord) -> Arc<Resources> {
        match job.spec.resources.licenses {
            Some(_) => self.queued_resources(job),
            None => job.spec.resources.clone(),
        }
    }

    /// Under `PrivateData`, a user is shown those that they could run in.
    pub fn reservation_list(&self, caller: &Caller, user: &Owner, now: Timestamp) -> ReservationList {
        let sees_all = self.shows(caller, Private::Reservations, Concerned::default());
        // A compute node does not speak for every user.
        let own = Concerned { uid: Some(caller.uid), ..Concerned::default() };
        let sees_own = self.shows(caller, Private::Reservations, own);
        let all = self.reservations.values();
        let shown = all.filter(|reservation| sees_all || (sees_own && self.is_guest_of(reservation, user)));
        let mut reservations: Vec<_> =
            shown.map(|reservation| self.reservation_view(reservation, now)).collect();
        reservations.sort_by_key(|view| view.reservation.id);
        ReservationList { reservations }
    }

    pub fn reservation_view(&self, reservation: &Reservation, now: Timestamp) -> ReservationView {
        let (mut core_count, mut tres) = (0, Tres::default());
        for (position, name) in reservation.nodes.iter().enumerate() {
            let Some(node) = self.node_named(name) else { continue };
            let (spec, part) = (&node.spec, reservation.parts.get(position));
            let usable = spec.hardware.cores().saturating_sub(spec.reserved_cores.len());
            let cores = part.map_or(usable, |part| part.cores.len());
            core_count += cores;
            tres.cpus += u64::from(cores * spec.hardware.threads_per_core);
            if let Some(part) = part {
                let gpus = node.gpus();
                let own = part.gpus.iter().filter_map(|gpu| gpus.get(gpu as usize));
                own.for_each(|gpu| tres.add_gpus(gpu.kind.as_deref(), 1));
            }
        }
        for license in &reservation.licenses {
            tres.add_named(&format!("license/{}", license.name), license.count);
        }
        let (start, end) = reservation.times(now);
        let mut shown = Reservation { start, end, request: Default::default(), ..reservation.clone() };
        shown.groups.iter_mut().for_each(|group| group.users.clear());
        ReservationView { reservation: shown, is_active: reservation.is_active(now), core_count, tres }
    }

    /// Marks the nodes that a reservation has now.
    pub(super) fn mark_reserved(&self, mut nodes: Vec<NodeView>) -> Vec<NodeView> {
        let mut active: Vec<_> =
            self.reservations.values().filter(|reservation| reservation.has_begun).collect();
        active.sort_by_key(|reservation| (!reservation.has(Maintenance), reservation.id));
        let mut holders = HashMap::new();
        for reservation in active {
            reservation.nodes.iter().for_each(|name| _ = holders.entry(name).or_insert(reservation));
        }
        for node in &mut nodes {
            let Some(reservation) = holders.get(&node.spec.name) else { continue };
            node.flags.extend(reservation.has(Maintenance).then_some(NodeFlag::Maintenance));
            node.flags.push(NodeFlag::Reserved);
            node.reservation = Some(reservation.name.clone());
        }
        nodes
    }
}

fn admits_user(reservation: &Reservation, user: &Owner) -> bool {
    let mut groups = reservation.groups.iter();
    reservation.users.admits(|listed| listed == user.user)
        && (reservation.groups.is_empty()
            || groups.any(|group| group.gid == user.gid || group.users.contains(&user.user)))
}
