//! The commands that address the controller itself.

use std::time::{Duration, Instant};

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
    let answer = ping_each(control);
    let load = || Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() }).ok();
    let config = (answer.is_err() || control.json).then(load).flatten().map(|loaded| loaded.config);
    let pings = match &answer {
        Ok(pings) => pings,
        Err(failure) => {
            let (latency, failure) = (began.elapsed(), Some(format!("{failure:#}")));
            // Of several, nothing is known if this host's own daemon is down.
            let settings =
                config.iter().map(|config| &config.controller).filter(|settings| !settings.takes_turns());
            let hosts = settings.flat_map(|settings| settings.all());
            &hosts.map(|known| Ping { host: known.host.clone(), latency, failure: failure.clone() }).collect()
        }
    };
    if control.json && !pings.is_empty() {
        Printer::of_files(NAME, config.as_ref()).print(json::pings(pings))?;
    }
    for (index, ping) in pings.iter().enumerate().filter(|_| !control.json) {
        let mode = match (index, pings.len()) {
            (0, _) => "primary".into(),
            (_, 2) => "backup".into(),
            _ => format!("backup{index}"),
        };
        let state = if ping.failure.is_none() { "UP" } else { "DOWN" };
        session::print(format!("Slurmctld({mode}) at {} is {state}\n", ping.host))?;
    }
    let failures = answer?.into_iter().map(|ping| Some(format!("{}: {}", ping.host, ping.failure?)));
    match failures.collect::<Option<Vec<_>>>() {
        Some(all) => bail!("no controller answers ({})", all.join("; ")),
        None => Ok(()),
    }
}

fn ping_each(control: &mut Control) -> Result<Vec<Ping>> {
    let probes = control.cluster.client.survey().map_err(session::call_failure)?;
    if probes.is_empty() {
        let began = Instant::now();
        let host = control.cluster.ping(Patience::Once)?.host;
        return Ok(vec![Ping { host, latency: began.elapsed(), failure: None }]);
    }
    let ping = |probe: pb::ControllerProbe| Ping {
        host: probe.host,
        latency: Duration::from_micros(probe.latency_us),
        failure: probe.standing.is_none().then_some(probe.failure),
    };
    Ok(probes.into_iter().map(ping).collect())
}

pub fn takeover(control: &mut Control, words: &[String]) -> Result<()> {
    let index = match words {
        [] => 1,
        [word] => word.parse().ok().with_context(|| format!("invalid takeover index: {word}"))?,
        _ => bail!("too many arguments for keyword: takeover"),
    };
    let request = pb::TakeoverRequest { index };
    let reply =
        control.cluster.call(Patience::Restart, async |mut controller| controller.takeover(request).await);
    reply.map(drop).context("slurm_takeover error")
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
