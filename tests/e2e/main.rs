//! The end-to-end tests: the built programs, driven as their users drive them.

mod accounting;
mod agent_confinement;
mod agent_gpus;
mod agent_jobs;
mod agent_permits;
mod agent_restart;
mod agent_steps;
mod allocations;
mod check;
mod cloud;
mod clusters;
mod completions;
mod conformance;
mod console;
mod containers;
mod containers_images;
mod controller;
mod datasets;
mod deployment;
mod diagnostics;
mod durability;
mod elastic;
mod fair_share;
mod faults;
mod fuzz;
mod gpu_health;
mod gpu_profiles;
mod gpu_sharing;
mod gpu_waste;
mod hosts;
mod hosts_steps;
mod identity;
mod load;
mod login;
mod membership;
mod metrics;
mod mpi;
mod preemption;
mod registry;
mod reports;
mod reservations;
mod rest;
mod sacctmgr;
mod security;
mod srun;
mod srun_terminal;
mod standby;
mod stores;
mod submit;
mod submit_rules;
mod teams;
mod training;
mod up;
mod whole_path;
mod why;

fn main() -> std::process::ExitCode {
    let modules = [
        accounting::tests(),
        agent_confinement::tests(),
        agent_gpus::tests(),
        agent_jobs::tests(),
        agent_permits::tests(),
        agent_restart::tests(),
        agent_steps::tests(),
        allocations::tests(),
        check::tests(),
        conformance::tests(),
        rest::tests(),
        identity::tests(),
        console::tests(),
        submit_rules::tests(),
        metrics::tests(),
        completions::tests(),
        clusters::tests(),
        containers::tests(),
        containers_images::tests(),
        controller::tests(),
        datasets::tests(),
        elastic::tests(),
        deployment::tests(),
        diagnostics::tests(),
        durability::tests(),
        fair_share::tests(),
        faults::tests(),
        fuzz::tests(),
        gpu_health::tests(),
        gpu_profiles::tests(),
        gpu_sharing::tests(),
        gpu_waste::tests(),
        cloud::tests(),
        hosts::tests(),
        hosts_steps::tests(),
        load::tests(),
        login::tests(),
        membership::tests(),
        mpi::tests(),
        registry::tests(),
        reservations::tests(),
        sacctmgr::tests(),
        reports::tests(),
        preemption::tests(),
        security::tests(),
        srun::tests(),
        srun_terminal::tests(),
        standby::tests(),
        stores::tests(),
        submit::tests(),
        teams::tests(),
        training::tests(),
        up::tests(),
        whole_path::tests(),
        why::tests(),
    ];
    sluice_tests::harness::run(env!("CARGO_BIN_EXE_sluice"), modules.into_iter().flatten())
}
