//! The scheduler, driven through its public face on a pretend clock.

mod backfill;
mod fair_share;
mod locality;
mod packing;
mod placement;
mod priority;
mod random;
mod recall;
mod reservations;
mod rig;
mod sharing;
mod shortcuts;
mod together;
mod topology;
