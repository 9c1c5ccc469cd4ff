//! Entry points that their crates do not have yet. The glob imports shadow these once they do.
#![allow(unused)]

use sluice_config::{Config, Source};

fn run(_: Source, _: Config, _: std::net::TcpListener) -> anyhow::Result<()> {
    anyhow::bail!("the controller cannot run yet")
}

fn end_jobs(_: &std::path::Path) -> anyhow::Result<()> {
    Ok(())
}

pub fn ctld(source: Source, config: Config, listener: std::net::TcpListener) -> anyhow::Result<()> {
    use sluice_ctld::*;
    run(source, config, listener)
}

pub fn clear(spool: &std::path::Path) -> anyhow::Result<()> {
    use sluice_noded::*;
    end_jobs(spool)
}
