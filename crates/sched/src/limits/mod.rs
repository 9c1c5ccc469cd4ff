//! The limits of QOS and associations, and the cluster's licences.
//!
//! [`Rules`] says which limits bind a job. The [`Ledger`] counts what is in use under each and judges a
//! request; a copy of it costs nothing, so readers work out a job's reason with the very same test as a pass.

mod books;
mod findings;
mod ledger;
mod licenses;
mod refusal;
mod report;
mod rules;
mod verdict;

pub use self::books::{Books, Submitted};
pub use self::findings::Findings;
pub use self::ledger::Ledger;
pub use self::licenses::{LicensePlan, LicenseShortage};
pub use self::refusal::{BelowThreshold, LimitRefusal, Setter};
pub use self::report::report;
pub use self::rules::{Rules, Subject};
pub use self::verdict::{Gauge, Request};

use std::time::Duration;

use sluice_model::enforcement::Enforcement;
use sluice_model::licenses::License;

#[derive(Debug, Clone, Default)]
pub struct LimitPolicy {
    pub enforcement: Enforcement,
    /// `assoc_limit_stop`: nothing overtakes a job that waits for room under a limit.
    pub stop_at_limit: bool,
    pub licenses: Vec<License>,
    /// `bf_licenses`: licences are kept for the jobs that wait for them.
    pub plan_licenses: bool,
    /// How often limits that time alone eases are looked at again.
    pub review_period: Duration,
}
