//! What sacctmgr asks dbd to change, what it answers, and the log of those changes.

use super::{AdminLevel, LimitName, Shares, WcKey};
use crate::ids::RequestId;
use crate::time::Timestamp;

/// Edits that are made in order, all or none.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RegistryChange {
    pub request: RequestId,
    pub edits: Vec<RegistryEdit>,
    /// Only say what would change.
    pub dry_run: bool,
    /// Refuse it if the registry has changed since this version.
    pub if_version: Option<u64>,
}

word_enum!(RegistryVerb, "verb" {
    Add = "Add",
    Modify = "Modify",
    Remove = "Remove",
});

word_enum!(Entity, "entity" {
    Cluster = "cluster",
    Account = "account",
    User = "user",
    Coordinator = "coordinator",
    Qos = "qos",
    WcKey = "wckey",
});

#[derive(Debug, Clone, PartialEq)]
pub struct RegistryEdit {
    pub verb: RegistryVerb,
    pub entity: Entity,
    /// For `Add`, the names to add and where.
    pub selection: Selection,
    pub terms: Terms,
}

/// sacctmgr's `where`. A record must match one entry of every list that is not empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub clusters: Vec<String>,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    /// An empty name matches an association without a partition.
    pub partitions: Vec<String>,
    pub parents: Vec<String>,
    /// The names of QOS; for other entities, a QOS that the association may use.
    pub qos: Vec<String>,
    pub wckeys: Vec<String>,
    pub ids: Vec<u32>,
    pub descriptions: Vec<String>,
    pub organizations: Vec<String>,
    pub admin_levels: Vec<AdminLevel>,
    pub default_accounts: Vec<String>,
    pub default_qos: Vec<String>,
}

word_enum!(Operator, "operator" {
    Set = "=",
    Add = "+=",
    Subtract = "-=",
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LimitChange {
    pub name: LimitName,
    pub tres: String,
    pub operator: Operator,
    /// `None` lifts the limit.
    pub value: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListChange {
    pub operator: Operator,
    pub names: Vec<String>,
}

/// A number to set, or `None` for sacctmgr's `-1`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Clearable {
    pub value: Option<f64>,
}

/// sacctmgr's `set`. `None` leaves a value as it is, and an empty text clears it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    pub description: Option<String>,
    pub organization: Option<String>,
    pub new_name: Option<String>,
    pub admin_level: Option<AdminLevel>,
    pub default_account: Option<String>,
    pub default_wckey: Option<String>,
    pub wckeys: Vec<String>,
    pub parent: Option<String>,
    pub comment: Option<String>,
    pub shares: Option<Shares>,
    pub default_qos: Option<String>,
    pub qos: Vec<ListChange>,
    pub priority: Option<Clearable>,
    pub limits: Vec<LimitChange>,
    pub raw_usage: Option<f64>,
    pub flags: Vec<ListChange>,
    /// A lone `yes` or `no` sets [`super::Qos::preemptible`], unless a QOS has that name.
    pub preempts: Vec<ListChange>,
    pub preempt_mode: Option<ListChange>,
    pub preempt_exempt_seconds: Option<Clearable>,
    pub grace_seconds: Option<Clearable>,
    pub usage_factor: Option<Clearable>,
    pub usage_threshold: Option<Clearable>,
    pub limit_factor: Option<Clearable>,
}

/// Names an association.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub cluster: String,
    pub account: String,
    pub user: Option<String>,
    pub partition: Option<String>,
}

/// What one edit added, modified or removed. It is no error if that is nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EditOutcome {
    /// Records of the edit's own entity.
    pub names: Vec<String>,
    pub associations: Vec<Place>,
    /// Things the user should know.
    pub notes: Vec<String>,
    pub wckeys: Vec<WcKey>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RegistryOutcome {
    /// The registry's, after the change unless it was a dry run.
    pub version: u64,
    /// One for each edit.
    pub edits: Vec<EditOutcome>,
    /// Clusters whose controller is away, and will apply the change when it returns.
    pub unapplied: Vec<String>,
}

/// One line of the log of changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Transaction {
    pub id: u64,
    pub at: Timestamp,
    /// `Add Accounts`, `Modify QOS` and so on.
    pub action: String,
    pub actor: String,
    /// sacctmgr's `Where` and `Info`.
    pub target: String,
    pub info: String,
    pub clusters: Vec<String>,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
}

/// A transaction must match one entry of every list that is not empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TransactionQuery {
    pub ids: Vec<u64>,
    pub actions: Vec<String>,
    pub actors: Vec<String>,
    pub clusters: Vec<String>,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Part of the answer to a [`TransactionQuery`], oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TransactionPage {
    pub transactions: Vec<Transaction>,
}
