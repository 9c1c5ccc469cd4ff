//! Making room for a job that does not fit in what is free: by preempting others, or by sharing their cores.
//!
//! A preemptor does not start at once. What its victims will free is earmarked for it, and it starts on its
//! earmark when they are gone, whatever its place in the queue is by then.

mod earmarks;
mod licenses;
mod rules;
mod search;
mod sharing;
mod sketch;
mod subsets;
mod tenants;

use std::collections::HashMap;

use sluice_model::ids::JobId;
use sluice_model::preemption::Earmark;

pub use self::earmarks::{Earmarks, Preempting, Readiness};
pub use self::licenses::reclaim;
pub use self::rules::{Party, Right, Rules, Terms};
pub use self::search::{Displaced, Search};
pub use self::sharing::share;
pub use self::sketch::Sketch;
pub use self::tenants::{Outlay, Tenants};

/// How many jobs run in each partition under each QOS, which tells at a glance that none could be a victim.
pub type Census = HashMap<Party, u32>;

/// The caller gives notice to the victims, and records each earmark with `Scheduler::set_earmark`.
#[derive(Debug, Clone, Default)]
pub struct Preemption {
    /// The jobs to requeue or cancel. A heterogeneous one is named by its leader.
    pub victims: Vec<JobId>,
    /// One for each component of the preemptor.
    pub earmarks: Vec<(JobId, Earmark)>,
}
