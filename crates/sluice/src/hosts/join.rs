//! `sluice join`: gets this host its certificates and the cluster's configuration, for a token.

use std::io::{self, Read, Write};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use sluice_config::bundle::{self, Bundle};
use sluice_config::{Config, Source};
use sluice_model::access::{Peer, Role};
use sluice_rpc::client::causes;
use sluice_rpc::keys::{self, AUTHORITY_CERTIFICATE, AUTHORITY_KEY, NewKey, Secrecy, key_file};
use sluice_rpc::{membership, pb, services, status};

use super::{give_to_slurm_user, is_slurm_users};

const MAX_TOKEN_BYTES: u64 = 64 << 10;
const ANSWER_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// What `sluice invite` printed [default: read from standard input, where other users cannot see it]
    token: Option<String>,
    /// The name that this host was invited by [default: its own]
    #[arg(long, short = 'N', value_name = "NAME")]
    name: Option<String>,
    /// Where slurm.conf is, or is to be [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    #[arg(long, short = 'f', value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    cluster: String,
    host: String,
    roles: Vec<String>,
    configuration: PathBuf,
    /// Whether the files follow the controller's.
    fetched: bool,
    keys: PathBuf,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let token = read_token(options)?;
    let file = path::absolute(options.config.clone().unwrap_or_else(sluice_config::conf_file))?;
    let mut request =
        pb::JoinRequest { secret: token.secret.clone(), names: names(options)?, public_keys: Vec::new() };

    // The invitation stays open until all that can fail here has been tried.
    let preview = ask(&token, &request)?;
    let peers: Option<Vec<Peer>> = preview.identities.iter().map(membership::peer_of).collect();
    let peers = peers.context("the invitation is for a role that this release does not know")?;
    let host = peers.first().context("the controller named no role")?.host.clone();
    let config = configure(&file, preview.configuration.unwrap_or_default(), &peers)?;
    prepare_keys(&config, &preview.authority_pem, &peers)?;

    let new_keys = peers.iter().map(|_| NewKey::new()).collect::<Result<Vec<_>, _>>()?;
    request.public_keys = new_keys.iter().map(|key| key.public().into()).collect();
    let issued = ask(&token, &request)?;
    ensure!(issued.identities == preview.identities, "the invitation has changed meanwhile");
    for ((peer, key), certificate) in iter::zip(&peers, new_keys).zip(issued.certificates) {
        let file = key_file(&config.keys, peer.role, &peer.host);
        keys::write(&file, &key.with_certificate(&certificate.pem), Secrecy::Private)?;
        if is_slurm_users(peer.role) {
            give_to_slurm_user(&file, &config)?;
        }
    }
    if !issued.authority_key_pem.is_empty() {
        keys::write(&config.keys.join(AUTHORITY_KEY), &issued.authority_key_pem, Secrecy::Private)?;
        give_to_slurm_user(&config.keys.join(AUTHORITY_KEY), &config)?;
    }

    let roles = peers.iter().map(|peer| peer.role.to_string()).collect();
    let (cluster, keys, fetched) = (config.cluster_name, config.keys, bundle::is_fetched(&file));
    let report = Report { cluster, host, roles, configuration: file, fetched, keys };
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { describe(&report, &peers) };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn read_token(options: &Options) -> Result<pb::JoinToken> {
    let mut text = options.token.clone().unwrap_or_default();
    if options.token.is_none() {
        io::stdin().take(MAX_TOKEN_BYTES).read_to_string(&mut text).context("cannot read the token")?;
    }
    membership::token_from_text(&text).map_err(anyhow::Error::msg)
}

fn names(options: &Options) -> Result<Vec<String>> {
    if let Some(name) = &options.name {
        return Ok(vec![name.clone()]);
    }
    let host = nix::unistd::gethostname().context("cannot read the host's name")?;
    let host = host.to_string_lossy();
    Ok(vec![host.split('.').next().unwrap_or_default().into(), host.into()])
}

/// Asks each controller in turn, since only the one that leads answers.
fn ask(token: &pb::JoinToken, request: &pb::JoinRequest) -> Result<pb::JoinReply> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut failures = Vec::new();
    for address in &token.controllers {
        let answer = runtime.block_on(async {
            let mut controller =
                services::membership_client(membership::channel_to_join(address, token.authority.clone())?);
            tokio::time::timeout(ANSWER_WAIT, controller.join(request.clone()))
                .await
                .map_err(|_| anyhow!("no answer"))
        });
        match answer {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(failure)) => match status::rejection(&failure) {
                Some(refusal) => bail!("{} cannot join: {}", request.names[0], refusal.detail),
                None => failures.push(format!("{address}: {}", causes(&failure))),
            },
            Err(error) => failures.push(format!("{address}: {error}")),
        }
    }
    bail!("cannot reach a controller ({})", failures.join("; "))
}

/// A slurm.conf that an administrator put here stays. A controller gets a copy that is then its own.
fn configure(file: &Path, files: pb::ConfigurationFiles, peers: &[Peer]) -> Result<Config> {
    let source = Source { file: file.into(), ..Source::default() };
    if file.exists() && !bundle::is_fetched(file) {
        return Ok(Config::load(&source)?.config);
    }
    let config = Bundle(membership::files_from_wire(files)).install(&source)?.config;
    if peers.iter().any(|peer| peer.role == Role::Controller) {
        let list = file.with_file_name(bundle::FETCHED_LIST);
        fs::remove_file(&list).with_context(|| format!("cannot remove {}", list.display()))?;
    }
    Ok(config)
}

fn prepare_keys(config: &Config, authority_pem: &str, peers: &[Peer]) -> Result<()> {
    let authority = config.keys.join(AUTHORITY_CERTIFICATE);
    ensure!(
        fs::read_to_string(&authority).ok().is_none_or(|known| known == authority_pem),
        "{} holds another cluster's keys: move it away first",
        config.keys.display()
    );
    keys::make_folder(&config.keys)?;
    keys::write(&authority, authority_pem, Secrecy::Public)?;
    // Its daemons store their renewed certificates there.
    if peers.iter().any(|peer| is_slurm_users(peer.role)) {
        give_to_slurm_user(&config.keys, config)?;
    }
    Ok(())
}

fn describe(report: &Report, peers: &[Peer]) -> String {
    let daemon = |peer: &Peer| match peer.role {
        Role::Controller => "ctld",
        Role::Accounting => "dbd",
        Role::Web => "sluice web",
        _ => "noded",
    };
    let Report { cluster, host, .. } = report;
    let whose =
        if report.fetched { "follows the controller's" } else { "is this host's own to keep current" };
    format!(
        "{host} has joined {cluster}, as {}.\n{} {whose}.\nNow start {}.",
        report.roles.join(" and "),
        report.configuration.display(),
        Vec::from_iter(peers.iter().map(daemon)).join(" and ")
    )
}
