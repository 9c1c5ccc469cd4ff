//! Advance reservations: nodes, or parts of them, and licences that are kept for some jobs for a time.

use crate::command::{EditKind, Replacement};
use crate::constraint::Constraint;
use crate::gres::Gres;
use crate::ids::{Gid, RequestId};
use crate::index_set::IndexSet;
use crate::time::{TimeLimit, Timestamp};
use crate::tres::{NamedCount, Tres};

pub const MAX_RESERVATIONS: usize = 1000;
/// The most that one job may name.
pub const MAX_RESERVATIONS_PER_JOB: usize = 32;
/// The most users, groups, accounts, QOS, partitions or licences of one reservation.
pub const MAX_LISTED: usize = 10_000;

word_enum!(
    /// In the order that scontrol prints them.
    ReservationFlag, "reservation flag" {
    Maintenance = "MAINT" | "MAINTENANCE",
    Flex = "FLEX",
    Overlap = "OVERLAP",
    IgnoreJobs = "IGNORE_JOBS",
    Hourly = "HOURLY",
    Daily = "DAILY",
    Weekday = "WEEKDAY",
    Weekend = "WEEKEND",
    Weekly = "WEEKLY",
    /// Its nodes were named, not counted.
    NamedNodes = "SPEC_NODES",
    AllNodes = "ALL_NODES",
    AnyNodes = "ANY_NODES" | "LICENSE_ONLY",
    Static = "STATIC" | "STATIC_ALLOC",
    PartitionNodes = "PART_NODES",
    TimeFloat = "TIME_FLOAT",
    Replace = "REPLACE",
    ReplaceDown = "REPLACE_DOWN",
    PurgeWhenIdle = "PURGE_COMP",
    NoHoldAfter = "NO_HOLD_JOBS_AFTER_END" | "NO_HOLD_JOBS_AFTER",
    Magnetic = "MAGNETIC",
    UserDelete = "USER_DELETE",
    ForceStart = "FORCE_START",
});

impl ReservationFlag {
    pub fn is_recurrence(self) -> bool {
        matches!(self, Self::Hourly | Self::Daily | Self::Weekday | Self::Weekend | Self::Weekly)
    }
}

/// Those who may use a reservation, or those who may not. An empty one lets all in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GuestList {
    pub names: Vec<String>,
    pub denies: bool,
}

impl GuestList {
    pub fn admits(&self, is_listed: impl Fn(&str) -> bool) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| is_listed(name)) != self.denies
    }
}

/// A group of the system's directory, as it was last looked up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GroupMembers {
    pub name: String,
    pub gid: Gid,
    pub users: Vec<String>,
}

/// What a reservation has of a node that it does not have whole.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservedPart {
    pub node: String,
    pub cores: IndexSet,
    pub gpus: IndexSet,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reservation {
    pub id: u32,
    pub name: String,
    /// Of the present or next occurrence.
    pub start: Timestamp,
    pub end: Timestamp,
    /// Where occurrences are counted from, so that a change of the clocks does not move them for good.
    pub first_start: Timestamp,
    /// With `TIME_FLOAT`, it is always this far off.
    pub lead_seconds: u32,
    /// In order.
    pub flags: Vec<ReservationFlag>,
    pub nodes: Vec<String>,
    /// One for each node; none if it has them whole.
    pub parts: Vec<ReservedPart>,
    /// How many nodes it is to have. It has fewer while one that was removed cannot be replaced.
    pub node_count: u32,
    pub partition: Option<String>,
    pub features: Option<Constraint>,
    pub licenses: Vec<NamedCount>,
    pub users: GuestList,
    pub groups: Vec<GroupMembers>,
    pub accounts: GuestList,
    pub qos: GuestList,
    pub partitions: GuestList,
    pub comment: Option<String>,
    pub max_start_delay: Option<TimeLimit>,
    pub purge_after: Option<TimeLimit>,
    /// Its start has been acted on.
    pub has_begun: bool,
    /// When it began, or its last job ended.
    pub last_used: Timestamp,
    /// The last edit, which a client that missed the answer sends again.
    pub request: RequestId,
}

impl Reservation {
    pub fn has(&self, flag: ReservationFlag) -> bool {
        self.flags.contains(&flag)
    }

    pub fn recurrence(&self) -> Option<ReservationFlag> {
        self.flags.iter().copied().find(|flag| flag.is_recurrence())
    }

    /// Its start and end as of `now`, which matters if it floats.
    pub fn times(&self, now: Timestamp) -> (Timestamp, Timestamp) {
        if !self.has(ReservationFlag::TimeFloat) {
            return (self.start, self.end);
        }
        let start = Timestamp::from_seconds(now.seconds() + i64::from(self.lead_seconds));
        (start, start + self.end.since(self.start))
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        let (start, end) = self.times(now);
        (start..end).contains(&now)
    }

    pub fn reference(&self) -> ReservationRef {
        ReservationRef { id: self.id, name: self.name.clone() }
    }
}

/// A name may be used again, but never an id.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservationRef {
    pub id: u32,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservationView {
    /// With its times as of the answer, and without its groups' members.
    pub reservation: Reservation,
    pub is_active: bool,
    pub core_count: u32,
    pub tres: Tres,
}

/// In the order they were made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservationList {
    pub reservations: Vec<ReservationView>,
}

/// `Key=a,b` replaces a list; `Key+=a`, `Key-=b` and `Key=+a,-b` change it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NamesChange {
    pub replaces: bool,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

/// `None` leaves a value as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReservationChanges {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub duration: Option<TimeLimit>,
    /// `Duration+=` and `Duration-=`
    pub add_minutes: Option<i32>,
    pub added_flags: Vec<ReservationFlag>,
    pub removed_flags: Vec<ReservationFlag>,
    /// Node names, node sets, or `ALL`.
    pub nodes: Option<NamesChange>,
    pub node_count: Option<u32>,
    pub cores: Option<u32>,
    /// `TRES=cpu=`, which counts threads.
    pub cpus: Option<u32>,
    pub gpus: Option<Gres>,
    /// The last three are for each node.
    pub is_per_node: bool,
    pub partition: Option<String>,
    /// One constraint, or none.
    pub features: Option<Replacement<Constraint>>,
    pub licenses: Option<Replacement<NamedCount>>,
    pub users: Option<NamesChange>,
    pub groups: Option<NamesChange>,
    pub accounts: Option<NamesChange>,
    pub qos: Option<NamesChange>,
    pub partitions: Option<NamesChange>,
    pub comment: Option<String>,
    pub max_start_delay: Option<TimeLimit>,
    pub purge_after: Option<TimeLimit>,
    /// Go on to the next occurrence.
    pub skip: bool,
}

/// `scontrol create`, `update` or `delete` of a reservation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservationEdit {
    pub request: RequestId,
    pub kind: EditKind,
    /// Empty to have one made up.
    pub name: String,
    pub changes: ReservationChanges,
}
