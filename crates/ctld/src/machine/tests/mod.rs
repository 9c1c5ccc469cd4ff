//! Stories told to the machine, on a pretend clock, with pretend agents and a store in memory.

mod allocations;
mod components;
mod elastic;
mod gang;
mod jobs;
mod limits;
mod nodes;
mod preemption;
mod preemption_storm;
mod random;
mod reservations;
mod rig;
mod run_times;
mod srun;
mod step_limits;
mod step_storm;
mod steps;
mod usage;
mod victims;
