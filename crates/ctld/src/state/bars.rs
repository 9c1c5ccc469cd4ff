//! What keeps a job out of a partition because of whose it is.

use std::fmt;

use sluice_model::accounts::{NORMAL_QOS, QosFlag};
use sluice_model::partition::Partition;
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::JobSpec;

use super::State;
use crate::record::JobRecord;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bar<'a> {
    NoAssociation {
        user: &'a str,
        account: Option<&'a str>,
        partition: &'a str,
    },
    NoSuchQos {
        qos: &'a str,
    },
    QosNotGranted {
        qos: &'a str,
        user: &'a str,
        account: &'a str,
    },
    /// Its limits are percentages of a partition.
    QosOfPartition {
        qos: &'a str,
        partition: &'a str,
    },
    Group {
        partition: &'a Partition,
    },
    Account {
        account: &'a str,
        partition: &'a Partition,
    },
    Qos {
        qos: &'a str,
        partition: &'a Partition,
    },
    PartitionNeedsReservation {
        partition: &'a str,
    },
    QosNeedsReservation {
        qos: &'a str,
    },
}

impl<'a> Bar<'a> {
    pub fn without_reservation(spec: &JobSpec, partition: &'a Partition) -> Option<Self> {
        (partition.requires_reservation && spec.resources.reservations.is_empty())
            .then_some(Self::PartitionNeedsReservation { partition: &partition.name })
    }

    /// Whether it is one of the partition's lists, which `EnforcePartLimits` governs.
    pub fn is_partition_limit(&self) -> bool {
        matches!(self, Self::Group { .. } | Self::Account { .. } | Self::Qos { .. })
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::NoAssociation { .. } => Reason::InvalidAccount,
            Self::NoSuchQos { .. }
            | Self::QosNotGranted { .. }
            | Self::QosOfPartition { .. }
            | Self::QosNeedsReservation { .. } => Reason::InvalidQos,
            Self::Group { .. } | Self::Account { .. } | Self::PartitionNeedsReservation { .. } => {
                Reason::PartitionConfig
            }
            Self::Qos { .. } => Reason::QosNotAllowed,
        }
    }

    /// The words that squeue shows in place of the reason's name, if Slurm has any.
    pub fn description(&self, job: &JobRecord) -> String {
        match self {
            Self::Group { partition: Partition { name, allow_groups, .. } } => {
                let (uid, groups) = (job.owner.uid, allow_groups.join(","));
                format!(
                    "uid {uid} not in group permitted to use this partition ({name}). groups allowed: {groups}"
                )
            }
            Self::Qos { qos, partition: Partition { name, allow_qos, deny_qos, .. } } => {
                let rule = match allow_qos.is_empty() {
                    true => format!("denies {} including", deny_qos.join(",")),
                    false => format!("allows {} not", allow_qos.join(",")),
                };
                format!("Job's QOS not permitted to use this partition ({name} {rule} {qos})")
            }
            _ => String::new(),
        }
    }

    pub fn rejection(&self) -> Rejection {
        let kind = match self {
            Self::NoAssociation { .. } | Self::Account { .. } => RejectionKind::InvalidAccount,
            Self::Group { .. } => RejectionKind::GroupNotPermitted,
            Self::PartitionNeedsReservation { .. } => RejectionKind::AccessDenied,
            _ => RejectionKind::InvalidQos,
        };
        kind.because(self.to_string())
    }
}

impl fmt::Display for Bar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut listed = |partition: &Partition, what: &str, name: &str, allowed: &[String]| match allowed {
            [] => write!(f, "partition {} is closed to {what} {name}", partition.name),
            _ => write!(f, "partition {} is for {what} {}, not {name}", partition.name, allowed.join(" or ")),
        };
        match *self {
            Self::Account { account, partition } => {
                listed(partition, "account", account, &partition.allow_accounts)
            }
            Self::Qos { qos, partition } => listed(partition, "QOS", qos, &partition.allow_qos),
            Self::Group { partition } => {
                write!(f, "partition {} is for {}", partition.name, partition.allow_groups.join(", "))
            }
            Self::NoAssociation { user, account: None, .. } => write!(f, "user {user} has no account"),
            Self::NoAssociation { user, account: Some(account), partition } => {
                write!(f, "user {user} is not in account {account} for partition {partition}")
            }
            Self::NoSuchQos { qos } => write!(f, "there is no QOS named {qos}"),
            Self::QosNotGranted { qos, user, account } => {
                write!(f, "user {user} may not use QOS {qos} in account {account}")
            }
            Self::QosOfPartition { qos, partition } => {
                write!(f, "QOS {qos} is relative to partition {partition}, and not for jobs to name")
            }
            Self::PartitionNeedsReservation { partition } => {
                write!(f, "partition {partition} is only for jobs in a reservation")
            }
            Self::QosNeedsReservation { qos } => write!(f, "QOS {qos} is only for jobs in a reservation"),
        }
    }
}

/// A list that allows overrides one that denies.
fn admits(allowed: &[String], denied: &[String], is_meant: impl Fn(&String) -> bool) -> bool {
    if allowed.is_empty() { !denied.iter().any(is_meant) } else { allowed.iter().any(is_meant) }
}

impl State {
    /// What keeps a waiting job out of one of its partitions: its account, QOS, groups or lack of a reservation.
    pub fn bar<'a>(&'a self, job: &'a JobRecord, partition: &'a Partition) -> Option<Bar<'a>> {
        let (user, spec) = (job.owner.user.as_str(), &*job.spec);
        self.account_bar(user, spec)
            .or_else(|| self.qos_bar(user, spec))
            .or_else(|| self.partition_bar(spec, &job.closed_partitions, partition))
            .or_else(|| self.qos_reservation_bar(spec))
            .or_else(|| Bar::without_reservation(spec, partition))
    }

    pub fn qos_reservation_bar<'a>(&self, spec: &'a JobSpec) -> Option<Bar<'a>> {
        let lacks_one =
            spec.resources.reservations.is_empty() && self.qos_has(spec, QosFlag::RequiresReservation);
        spec.qos.as_deref().filter(|_| lacks_one).map(|qos| Bar::QosNeedsReservation { qos })
    }

    pub fn account_bar<'a>(&self, user: &'a str, spec: &'a JobSpec) -> Option<Bar<'a>> {
        (self.config.limits.enforcement.associations && self.association(user, spec).is_none()).then(|| {
            let partition = spec.partitions.first().map_or("", String::as_str);
            Bar::NoAssociation { user, account: spec.account.as_deref(), partition }
        })
    }

    pub fn qos_bar<'a>(&'a self, user: &'a str, spec: &'a JobSpec) -> Option<Bar<'a>> {
        let association =
            self.config.limits.enforcement.qos.then(|| self.association(user, spec)).flatten()?;
        let qos = spec.qos.as_deref().unwrap_or(NORMAL_QOS);
        let Some(found) = self.accounts.qos_named(qos) else { return Some(Bar::NoSuchQos { qos }) };
        if !self.accounts.allowed_qos(association.id).contains(found.name.as_str()) {
            return Some(Bar::QosNotGranted { qos, user, account: &association.account });
        }
        let mut owners = self.partitions.iter().filter(|_| found.has(QosFlag::Relative));
        let owner = owners.find(|partition| partition.qos.as_ref() == Some(&found.name))?;
        Some(Bar::QosOfPartition { qos, partition: &owner.name })
    }

    /// `closed` names the partitions that the owner's groups may not use.
    pub fn partition_bar<'a>(
        &self,
        spec: &'a JobSpec,
        closed: &[String],
        partition: &'a Partition,
    ) -> Option<Bar<'a>> {
        let (account, qos) =
            (spec.account.as_deref().unwrap_or(""), spec.qos.as_deref().unwrap_or(NORMAL_QOS));
        let is_within = |name: &String| {
            let own = self.accounts.of_account(account).into_iter();
            own.flat_map(|own| self.accounts.lineage(own.id)).any(|above| above.account == *name)
        };
        if !partition.allow_groups.is_empty() && closed.contains(&partition.name) {
            Some(Bar::Group { partition })
        } else if self.config.limits.enforcement.associations
            && !admits(&partition.allow_accounts, &partition.deny_accounts, is_within)
        {
            Some(Bar::Account { account, partition })
        } else if !admits(&partition.allow_qos, &partition.deny_qos, |name| name == qos) {
            Some(Bar::Qos { qos, partition })
        } else {
            None
        }
    }
}
