//! Priority, placement and backfill, without I/O or a clock.
//!
//! The [`Scheduler`] is told which jobs are free to start and what running jobs hold, and is asked for
//! the next start. One routine, `placement::place`, decides where a job fits, whether it is offered what
//! is free now, what will be free later, or whole empty nodes.

mod amount;
mod calendar;
mod cluster;
mod demand;
mod fair_share;
mod heads;
pub mod limits;
mod node;
mod obstacle;
mod offer;
mod outlook;
mod packing;
mod pass;
mod pick;
mod placement;
mod policy;
mod preemption;
mod priority;
mod profile;
mod queue;
mod run_times;
mod running;
mod scheduler;
pub mod step;
mod timeline;
mod topology;
pub mod usage;

pub use calendar::{Barrier, Booking, notice_of_recall};
pub use demand::Size;
pub use fair_share::fair_shares;
pub use node::{Availability, Holding, NodeIndex, NodeSetup};
pub use obstacle::{GpuShortage, Obstacle, Unfit};
pub use outlook::{Outlook, PlannedStart, Wait};
pub use policy::Policy;
pub use preemption::{Preempting, Preemption, Rules as PreemptionRules, Terms};
pub use priority::Rank;
pub use priority::Standing;
pub use run_times::{Expectation, LONGEST_DEFERRAL, PATIENCE, RunTimes};
pub use running::Running;
pub use scheduler::{Assessment, GpuWish, Loan, NodeVerdict, Scheduler, Start, Survey};
pub use topology::{Confinement, Scattered};
