//! Sluice's programs: the three daemons' start-up, and the `sluice` command.

mod check;
mod check_host;
mod compatibility;
mod completions;
pub mod daemon;
mod hosts;
mod link;
mod load;
mod manual;
mod pam;
pub mod program;
mod store;
mod up;
mod web;

/// Writes a line to standard error. A closed one is no reason to stop.
fn tell(line: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{line}");
}
