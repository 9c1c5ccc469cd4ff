//! The records of `scontrol show`.
