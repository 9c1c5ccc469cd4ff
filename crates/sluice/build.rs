//! Links `sluice`, which is every command, at a fixed address.
//!
//! Relocating its tables at each start would be a third of what an sbatch takes. It is not setuid. The daemons,
//! which others can reach, stay position-independent.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-arg-bin=sluice=-no-pie");
    }
}
