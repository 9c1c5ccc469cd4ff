//! `ping` and `show configuration`.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use sluice_config::{Config, Source};
use sluice_model::SLURM_VERSION;
use sluice_rpc::client::Patience;
use sluice_rpc::pb;

use super::{Manager, NAME};
use crate::format::{self, joined};
use crate::json::{self, Ping};
use crate::json_option::Printer;
use crate::session;

pub fn config() -> Result<Config> {
    Ok(Config::load(&Source { file: sluice_config::conf_file(), ..Source::default() })?.config)
}

pub fn ping(manager: &mut Manager) -> Result<()> {
    let config = config()?;
    let (host, began) = (config.accounting.endpoint.host.clone(), Instant::now());
    let answer =
        manager.cluster.client.accounting(Patience::Once, async |mut dbd| dbd.ping(pb::Empty {}).await);
    if manager.json {
        let ping =
            Ping { host, latency: began.elapsed(), failure: answer.as_ref().err().map(ToString::to_string) };
        Printer::of_files(NAME, Some(&config)).print(json::pings(&[ping]))?;
    } else {
        let state = if answer.is_ok() { "UP" } else { "DOWN" };
        session::print(format!("slurmdbd(primary) at {host} is {state}\n"))?;
    }
    Ok(answer.map(drop)?)
}

/// What the files on this host say.
pub fn configuration(manager: &mut Manager, words: &[String]) -> Result<()> {
    ensure!(words.is_empty(), "too many arguments for show configuration");
    ensure!(!manager.json, "--json is not supported for this listing");
    let config = config()?;
    let shown = config.shown.iter().filter(|setting| {
        setting.key.starts_with("AccountingStor")
            || ["AuthType", "MessageTimeout", "PrivateData", "TrackWCKey"].contains(&setting.key.as_str())
    });
    let mut client = Vec::from_iter(shown.map(|setting| (setting.key.as_str(), setting.value.clone())));
    client
        .extend([("SLURM_CONF", config.file.display().to_string()), ("SLURM_VERSION", SLURM_VERSION.into())]);
    let (endpoint, private) = (&config.accounting.endpoint, config.private_in_accounting()?);
    let daemon = [
        ("DbdAddr", endpoint.address.clone()),
        ("DbdHost", endpoint.host.clone()),
        ("DbdPort", endpoint.port.to_string()),
        (
            "PrivateData",
            if private.is_empty() { "none".into() } else { joined(BTreeSet::from_iter(private)) },
        ),
        ("SLURMDBD_VERSION", SLURM_VERSION.into()),
    ];
    let lines = |settings: &[(&str, String)]| {
        String::from_iter(settings.iter().map(|(key, value)| format!("{key:22} = {value}\n")))
    };
    let now = format::timestamp(format::now());
    session::print(format!(
        "Configuration data as of {now}\n{}\nSlurmDBD configuration:\n{}",
        lines(&client),
        lines(&daemon)
    ))
}
