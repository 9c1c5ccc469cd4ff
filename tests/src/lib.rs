//! What Sluice's tests share: private clusters and databases, other users, and the test harness.

mod cluster;
mod conf;
mod dgx;
mod directory;
mod fuzz;
pub mod harness;
pub mod hosts;
mod load;
pub mod network;
pub mod postgres;
mod registry;
mod shell;
pub mod web;

pub use cluster::{Cluster, Setup};
pub use conf::Files;
pub use dgx::Dgx;
pub use directory::Directory;
pub use fuzz::Fuzzer;
pub use harness::{Test, need_program, need_root, need_torch, program, skip};
pub use hosts::Hosts;
pub use load::Load;
pub use registry::Registry;
pub use shell::{
    ALICE, BOB, Outcome, Shell, eventually, is_alive, open_folder, programs_for_anyone, send_signal,
};
