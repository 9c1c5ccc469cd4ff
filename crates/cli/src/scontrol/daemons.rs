//! The commands that address the controller itself.

use anyhow::{Context, Result, bail};
use sluice_config::{Config, Source};
use sluice_rpc::client::Patience;
use sluice_rpc::pb;

use super::{Control, NAME, keyword};
use crate::session;

pub fn ping(control: &mut Control) -> Result<()> {
    match control.cluster.ping(Patience::Once) {
        Ok(pong) => session::print(format!("Slurmctld(primary) at {} is UP\n", pong.host)),
        Err(failure) => {
            if let Ok(loaded) =
                Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() })
            {
                let host = loaded.config.controller.endpoint.host;
                session::print(format!("Slurmctld(primary) at {host} is DOWN\n"))?;
            }
            Err(failure)
        }
    }
}

pub fn reconfigure(control: &mut Control) -> Result<()> {
    let reply = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.reconfigure(pb::Empty {}).await);
    for warning in reply.context("slurm_reconfigure error")?.warnings.iter().filter(|_| !control.quiet) {
        session::note(format_args!("{NAME}: {warning}"));
    }
    Ok(())
}

pub fn shutdown(control: &mut Control, words: &[String]) -> Result<()> {
    let agents = match words {
        [] => true,
        [word] if keyword::find(word, &[("slurmctld|controller|ctld", ())]).is_some() => false,
        _ => bail!("invalid shutdown argument: {}; expected controller, or none", words.join(" ")),
    };
    // Retrying would stop a controller that has just been restarted.
    let request = pb::ShutdownRequest { agents };
    let reply =
        control.cluster.call(Patience::Once, async |mut controller| controller.shutdown(request).await);
    reply.map(drop).context("slurm_shutdown error")
}
