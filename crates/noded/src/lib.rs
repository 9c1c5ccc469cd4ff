//! The node agent: it registers a node, runs its jobs and reports on them.
//!
//! ```text
//! controller <-> daemon <-> machine            decides, without I/O
//!                  |  ^
//!                  |  +----- srun -------+     greets the agent, and then talks to the supervisor
//!                  |                     |
//!                launch -> keeper -> supervisor -> tasks, script, prolog or epilog
//!                  |                     |
//!                  +------- spool -------+     orders one way, results the other
//! ```

mod adoption;
mod broadcast;
mod cgroup;
mod check;
mod daemon;
mod descriptors;
#[cfg(test)]
mod fixtures;
mod gpu;
mod helper;
mod host;
mod keeper;
mod launch;
pub mod machine;
mod mpi;
mod node;
mod processes;
mod spool;
mod stage;
mod supervisor;
pub mod task;
mod telemetry;

pub use adoption::{Lodging, NoLodging};
pub use check::{HardwareCheck, hardware_check};
pub use daemon::{end_jobs, run};
pub use helper::run_helper_if_asked;
pub use host::{Host, describe_host};
