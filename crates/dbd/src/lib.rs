//! The Sluice accounting daemon.

use sluice_config::{Config, Source};

/// Serves job history until SIGTERM or SIGINT.
pub fn run(_source: Source, _config: Config, _listener: std::net::TcpListener) -> anyhow::Result<()> {
    anyhow::bail!("this build has no accounting service")
}
