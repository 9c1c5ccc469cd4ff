//! Sluice's vocabulary: jobs, nodes, resources, permissions and their text forms.
//!
//! Nothing here does I/O or reads a clock.

#[macro_use]
mod words;

pub mod access;
pub mod accounting;
pub mod accounts;
pub mod agent;
pub mod allocation;
pub mod binding;
pub mod command;
pub mod constraint;
pub mod container;
pub mod dataset;
pub mod dependency;
pub mod diagnostics;
pub mod distribution;
pub mod enforcement;
pub mod environment;
pub mod explanation;
pub mod file_pattern;
pub mod gpu;
pub mod gres;
pub mod hostlist;
pub mod identity;
pub mod ids;
pub mod index_set;
pub mod interactive;
pub mod job;
pub mod label;
pub mod launch_settings;
pub mod licenses;
pub mod link;
pub mod named_jobs;
pub mod node;
mod parallel;
pub mod partition;
pub mod preemption;
pub mod priority;
pub mod profile;
pub mod reason;
pub mod rejection;
pub mod report;
pub mod reservation;
pub mod resources;
pub mod signal;
pub mod spec;
pub mod statistics;
pub mod step;
pub mod time;
pub mod topology;
pub mod tres;
pub mod usage;
pub mod view;
pub mod waste;

pub use parallel::in_parallel;
pub use words::{ParseError, counted, hex, size_text, without_error_numbers};

/// The Slurm release whose behaviour Sluice follows. Clients parse it from `--version`.
pub const SLURM_VERSION: &str = "26.05.0";
/// Sluice's own version. A package's build adds the commit.
pub const VERSION: &str = match option_env!("SLUICE_VERSION") {
    Some(version) => version,
    None => env!("CARGO_PKG_VERSION"),
};
