//! What sbatch, salloc and srun have in common: the options that describe a job, and asking for it.

pub mod environment;
pub mod resources;
pub mod step_defaults;

use sluice_model::rejection::RejectionKind;

/// Words an error that Slurm's controller would have found as its refusal, which clients match on.
pub fn refused(kind: RejectionKind) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |cause| kind.because(format!("{cause:#}")).into()
}
