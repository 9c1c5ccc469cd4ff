//! The commands that address the controller itself.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use sluice_config::{Config, Source};
use sluice_rpc::client::Patience;
use sluice_rpc::pb;

use super::{Control, NAME, keyword};
use crate::json::{self, Ping};
use crate::json_option::Printer;
use crate::session;

pub fn ping(control: &mut Control) -> Result<()> {
    let began = Instant::now();
    let (answer, latency) = (control.cluster.ping(Patience::Once), began.elapsed());
    let load = || Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() }).ok();
    let config = (answer.is_err() || control.json).then(load).flatten().map(|loaded| loaded.config);
    let configured = config.as_ref().map(|config| &config.controller.endpoint.host);
    match answer.as_ref().ok().map(|pong| &pong.host).or(configured) {
        Some(host) if control.json => {
            let failure = answer.as_ref().err().map(|failure| format!("{failure:#}"));
            let ping = Ping { host: host.clone(), latency, failure };
            Printer::of_files(NAME, config.as_ref()).print(json::pings(&ping))?;
        }
        Some(host) => {
            let state = if answer.is_ok() { "UP" } else { "DOWN" };
            session::print(format!("Slurmctld(primary) at {host} is {state}\n"))?;
        }
        None => {}
    }
    answer.map(drop)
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
