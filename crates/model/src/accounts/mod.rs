//! Who shares the cluster, and on what terms: accounts, users, their associations, and QOS.
//!
//! dbd owns the [`Registry`]. The controller keeps a copy, and reads its own cluster's through [`Accounts`].

pub mod edit;
mod index;
mod limits;
mod qos;

pub use self::index::{Accounts, MAX_DEPTH};
pub use self::limits::{Limit, LimitName, Limits};
pub use self::qos::{NORMAL_QOS, Qos, QosFlag};
use crate::command::Replacement;
use crate::ids::{AssociationId, QosId, StoreId};
use crate::tres::Tres;

/// The account at the top of every cluster's tree, and the user who is in it from the start.
pub const ROOT: &str = "root";

word_enum!(
    #[derive(Default)]
    AdminLevel, "admin level" {
    #[default]
    None = "None",
    Operator = "Operator",
    Administrator = "Administrator" | "Admin",
});

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cluster {
    pub name: String,
    /// The rest is as its controller last told it, and empty until one has.
    pub control_host: String,
    pub control_port: u32,
    /// The sum over its nodes.
    pub tres: Tres,
    /// Folded.
    pub node_list: String,
}

/// A resource that limits may name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrackedTres {
    /// Slurm's: 1 to 8 for those that always exist, and from 1001 for the rest.
    pub id: u32,
    /// `cpu`, `fs/disk`, `gres/gpu:h100`, `license/matlab`.
    pub name: String,
}

/// The highest id of each kind that was ever given out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LastIds {
    pub association: u32,
    pub qos: u32,
    pub wckey: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub description: String,
    pub organization: String,
    /// The users who manage it and the accounts beneath it.
    pub coordinators: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub admin_level: AdminLevel,
}

/// An association's part of what its parent has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shares {
    Own(u32),
    /// `Fairshare=parent`
    Parent,
}

impl Default for Shares {
    fn default() -> Self {
        Self::Own(1)
    }
}

/// The QOS that an association may use: its own list or else its parent's, with some added and removed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QosList {
    pub own: Option<Replacement<String>>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

/// `RawUsage=`. The controller keeps usage, and acts once on each serial number.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct UsageReset {
    pub serial: u64,
    pub raw_usage: f64,
}

/// A place in one cluster's tree: an account, or a user in an account and perhaps one partition.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Association {
    /// Never used again, on any cluster.
    pub id: AssociationId,
    pub cluster: String,
    pub account: String,
    pub user: Option<String>,
    pub partition: Option<String>,
    /// A user's is their account's association. Only a cluster's root has none.
    pub parent: Option<AssociationId>,
    pub shares: Shares,
    /// This, the default QOS and the `Max` limits are the parent's where they are not set.
    pub priority: Option<u32>,
    pub default_qos: Option<String>,
    pub qos: QosList,
    pub limits: Limits,
    /// Whether its account is its user's default on this cluster.
    pub is_default: bool,
    pub comment: String,
    pub usage_reset: Option<UsageReset>,
}

impl Association {
    /// sacctmgr folds the name, and slurm.conf does not.
    pub fn is_for_partition(&self, name: &str) -> bool {
        self.partition.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }
}

/// A project name that a user may give their jobs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WcKey {
    pub id: u32,
    pub name: String,
    pub cluster: String,
    pub user: String,
    pub is_default: bool,
}

/// All that sacctmgr manages. Names of clusters, accounts and QOS are in lower case.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Registry {
    /// Counts the changes.
    pub version: u64,
    pub clusters: Vec<Cluster>,
    pub accounts: Vec<Account>,
    pub users: Vec<User>,
    pub associations: Vec<Association>,
    pub qos: Vec<Qos>,
    pub wckeys: Vec<WcKey>,
    pub tres: Vec<TrackedTres>,
    pub last_ids: LastIds,
    /// Drawn when dbd's database is made. Ids and versions mean nothing in a registry of another store.
    pub store: StoreId,
    /// The users who may have neither jobs nor tokens, in name order.
    pub offboarded: Vec<String>,
}

impl Registry {
    pub fn has_offboarded(&self, user: &str) -> bool {
        self.offboarded.binary_search_by(|own| own.as_str().cmp(user)).is_ok()
    }
}

/// What a job's limits and usage are counted under.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Charge {
    /// `None` for a user who has none, where that is allowed.
    pub association: Option<AssociationId>,
    pub qos: Option<QosId>,
}
