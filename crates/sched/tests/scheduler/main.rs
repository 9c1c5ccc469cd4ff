//! The scheduler, driven through its public face on a pretend clock.

mod backfill;
mod placement;
mod priority;
mod random;
mod rig;
mod together;
