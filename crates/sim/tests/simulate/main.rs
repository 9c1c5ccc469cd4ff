//! `sluice simulate` on traces small enough to work out by hand.

mod learned;
mod policies;
mod reading;
mod reports;
mod rig;
