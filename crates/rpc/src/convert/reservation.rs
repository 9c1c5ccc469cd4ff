//! Advance reservations.

use sluice_model::command::Replacement;
use sluice_model::reservation;
use sluice_model::tres::NamedCount;

use crate::{FromWire, ToWire, WireError, pb, wire_enum, wire_message};

impl ToWire<pb::LicenseList> for Replacement<NamedCount> {
    fn to_wire(&self) -> pb::LicenseList {
        pb::LicenseList { items: self.items.to_wire() }
    }
}

impl FromWire<pb::LicenseList> for Replacement<NamedCount> {
    fn from_wire(wire: pb::LicenseList) -> Result<Self, WireError> {
        Ok(Self { items: FromWire::from_wire(wire.items)? })
    }
}

wire_enum!(reservation::ReservationFlag <=> pb::ReservationFlag {
    Maintenance, Flex, Overlap, IgnoreJobs, Hourly, Daily, Weekday, Weekend, Weekly, NamedNodes, AllNodes,
    AnyNodes, Static, PartitionNodes, TimeFloat, Replace, ReplaceDown, PurgeWhenIdle, NoHoldAfter, Magnetic,
    UserDelete, ForceStart,
});
wire_message!(reservation::GuestList <=> pb::GuestList { names, denies });
wire_message!(reservation::GroupMembers <=> pb::GroupMembers { name, gid, users });
wire_message!(reservation::ReservedPart <=> pb::ReservedPart { node, cores, gpus });
wire_message!(reservation::Reservation <=> pb::Reservation {
    id, name, start, end, first_start, lead_seconds, flags, nodes, parts, node_count, partition, features,
    licenses, users, groups, accounts, qos, partitions, comment, max_start_delay, purge_after, has_begun,
    last_used, request,
});
wire_message!(reservation::ReservationRef <=> pb::ReservationRef { id, name });
wire_message!(reservation::ReservationView <=> pb::ReservationView {
    reservation, is_active, core_count, tres,
});
wire_message!(reservation::ReservationList <=> pb::ReservationList { reservations });
wire_message!(reservation::NamesChange <=> pb::NamesChange { replaces, added, removed });
wire_message!(reservation::ReservationChanges <=> pb::ReservationChanges {
    start, end, duration, add_minutes, added_flags, removed_flags, nodes, node_count, cores, cpus, gpus,
    is_per_node, partition, features, licenses, users, groups, accounts, qos, partitions, comment,
    max_start_delay, purge_after, skip,
});
wire_message!(reservation::ReservationEdit <=> pb::ReservationEdit { request, kind, name, changes });
