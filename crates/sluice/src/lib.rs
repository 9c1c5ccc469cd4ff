//! A Slurm-compatible scheduler for GPU clusters.
