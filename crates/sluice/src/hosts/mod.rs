//! The commands that make a cluster's keys, and bring a host in with a token.

pub mod init;
pub mod join;

use std::os::unix::fs::lchown;
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use sluice_config::Config;
use sluice_model::access::Role;

/// Whether the daemon with this certificate runs as `SlurmUser`, and not as root.
fn is_slurm_users(role: Role) -> bool {
    matches!(role, Role::Controller | Role::Accounting)
}

fn give_to_slurm_user(path: &Path, config: &Config) -> Result<()> {
    let owner = geteuid().is_root().then_some(config.slurm_user.0);
    lchown(path, owner, None).with_context(|| format!("cannot give {} to SlurmUser", path.display()))
}
