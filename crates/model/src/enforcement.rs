//! What the controller makes of accounts and QOS, and how near their limits they are.

use crate::accounts::LimitName;
use crate::licenses::LicenseView;

/// `AccountingStorageEnforce`, with all that each word implies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Enforcement {
    pub associations: bool,
    pub limits: bool,
    pub qos: bool,
    /// Start a job only if its budgets cover its whole time limit, and never end one for a budget.
    pub safe: bool,
    pub wckeys: bool,
    pub no_jobs: bool,
    pub no_steps: bool,
}

/// One limit, or one TRES of it, whether it is set or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LimitUse {
    pub name: LimitName,
    pub tres: String,
    pub bound: Option<u64>,
    /// `None` for a limit on each job alone.
    pub used: Option<u64>,
}

/// The limits of an association or of a QOS. Beside a `qos`, an account or a user narrows it to theirs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LimitsInUse {
    pub id: u32,
    pub qos: Option<String>,
    pub account: Option<String>,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub limits: Vec<LimitUse>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LimitsView {
    pub cluster: String,
    pub holders: Vec<LimitsInUse>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LicensesView {
    pub licenses: Vec<LicenseView>,
}
