//! `sluice init`: the cluster's authority, and a key for each daemon that slurm.conf calls for.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use sluice_config::{Config, Source};
use sluice_model::access::Role;
use sluice_model::hostlist;
use sluice_rpc::keys::{AUTHORITY_CERTIFICATE, AUTHORITY_KEY, Authority, key_file};

use super::{give_to_slurm_user, is_slurm_users};

#[derive(clap::Args)]
pub struct Options {
    /// slurm.conf [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    #[arg(long, short = 'f', value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also make keys for these login hosts, such as login[1-2]
    #[arg(long, value_name = "HOSTS")]
    login: Vec<String>,
    /// Also make keys for these nodes, which slurm.conf does not list yet
    #[arg(long, value_name = "NODES")]
    compute: Vec<String>,
    /// Print the files as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    authority_certificate: PathBuf,
    authority_key: PathBuf,
    new_authority: bool,
    keys: Vec<Key>,
}

#[derive(Serialize)]
struct Key {
    role: String,
    host: String,
    file: PathBuf,
    new: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let file = options.config.clone().unwrap_or_else(sluice_config::conf_file);
    let config = crate::daemon::load(&Source { file, ..Source::default() })?.config;
    let mut wanted = services(&config);
    wanted.extend(config.nodes.iter().map(|node| (Role::Compute, node.name.clone())));
    for (role, lists) in [(Role::Compute, &options.compute), (Role::Login, &options.login)] {
        for list in lists {
            let hosts = hostlist::expand(list).with_context(|| format!("--{role}"))?;
            wanted.extend(hosts.into_iter().map(|host| (role, host)));
        }
    }
    let report = issue(&config, wanted)?;
    let mut out = io::stdout().lock();
    match options.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => describe(&report, &config.keys, &mut out)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The certificates of each ctld, of dbd, and of the console.
pub fn services(config: &Config) -> Vec<(Role, String)> {
    let controllers = config.controller.all().map(|known| (Role::Controller, known.host.clone()));
    let web = config.web.host.clone().map(|host| (Role::Web, host));
    controllers.chain([(Role::Accounting, config.accounting.endpoint.host.clone())]).chain(web).collect()
}

fn issue(config: &Config, wanted: Vec<(Role, String)>) -> Result<Report> {
    let (authority, new_authority) = Authority::open_or_create(&config.keys)?;
    // The controller issues certificates to hosts that join, and notes those that are revoked.
    give_to_slurm_user(&config.keys, config)?;
    give_to_slurm_user(&config.keys.join(AUTHORITY_KEY), config)?;
    let mut keys = Vec::new();
    for (role, host) in wanted {
        let (new, file) = (authority.issue(role, &host)?, key_file(&config.keys, role, &host));
        if new && is_slurm_users(role) {
            give_to_slurm_user(&file, config)?;
        }
        keys.push(Key { role: role.to_string(), host, file, new });
    }
    Ok(Report {
        authority_certificate: config.keys.join(AUTHORITY_CERTIFICATE),
        authority_key: config.keys.join(AUTHORITY_KEY),
        new_authority,
        keys,
    })
}

fn describe(report: &Report, folder: &Path, out: &mut impl Write) -> io::Result<()> {
    let new: Vec<&Key> = report.keys.iter().filter(|key| key.new).collect();
    let verb = if report.new_authority { "Made" } else { "Kept" };
    writeln!(out, "{verb} the cluster's authority in {}.", folder.display())?;
    writeln!(out, "Keys: {} new, {} kept.", new.len(), report.keys.len() - new.len())?;
    if new.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "\nStart ctld here, and bring the other hosts in with `sluice invite`. Or copy {AUTHORITY_CERTIFICATE}"
    )?;
    writeln!(
        out,
        "to the same folder on each, and each key to its own host only, keeping its owner and mode:"
    )?;
    let width = new.iter().map(|key| key.host.len()).max().unwrap_or(0);
    for key in new {
        writeln!(out, "  {:width$}  {}", key.host, key.file.display())?;
    }
    writeln!(out, "\nCopy {AUTHORITY_KEY} to standby controllers alone: it can make any key.")
}
