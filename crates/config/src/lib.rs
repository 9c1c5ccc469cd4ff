//! Reads and checks slurm.conf and the files beside it.
//!
//! `syntax` turns files into lines of `KEY=VALUE` entries. `fields` holds each entry against the table
//! in [`keys`], which settles what is unknown or unsupported. The other modules build one part of a
//! [`Config`] each from what is left. Nothing stops at a mistake: all of them go into one report.

use std::env;
use std::path::PathBuf;

mod binding;
pub mod bundle;
mod cgroup;
mod controllers;
mod daemons;
mod fields;
mod gpus;
mod gres;
mod gres_check;
mod gres_rules;
pub mod integrations;
pub mod keys;
mod limits;
mod load;
mod node_names;
mod nodes;
mod partitions;
mod policy;
pub mod power;
mod preemption;
mod priority;
mod privacy;
mod problems;
pub mod rates;
mod reservations;
mod settings;
mod shown;
mod sluice_toml;
pub mod staging;
mod steps;
mod syntax;
mod text_file;
mod topology;
mod values;
mod waste;
pub mod web;

pub use binding::DefaultBinding;
pub use gpus::{GpuSettings, HealthCheck};
pub use gres::{AutoDetect, GpuEnvironment, GpuLine, GresLine, Links, ResourceLine};
pub use limits::LimitSettings;
pub use load::Loaded;
pub use problems::{Place, Problem, Problems, Severity};
pub use reservations::ReservationSettings;
pub use settings::*;
pub use text_file::decode as decode_text;
pub use waste::{Advice, PriorityCut, WasteSettings};

/// Where slurm.conf is: `SLURM_CONF`, else `SLUICE_CONF` (set in every job), else Slurm's usual place.
pub fn conf_file() -> PathBuf {
    let named =
        ["SLURM_CONF", "SLUICE_CONF"].into_iter().filter_map(env::var_os).find(|path| !path.is_empty());
    named.map_or_else(|| "/etc/slurm/slurm.conf".into(), PathBuf::from)
}
