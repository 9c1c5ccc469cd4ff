//! Reads and checks slurm.conf and the files beside it.

mod settings;

pub use settings::*;
