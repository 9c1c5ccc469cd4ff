//! Stories told to the machine, on a pretend clock, with pretend agents and a store in memory.

mod allocations;
mod components;
mod jobs;
mod limits;
mod nodes;
mod random;
mod reservations;
mod rig;
mod srun;
mod step_limits;
mod step_storm;
mod steps;
mod usage;
