//! What each daemon does before its own work: read the configuration, take its state, start its log.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{Backlog, listen};
use nix::sys::stat::{Mode, umask};
use sluice_config::{Config, DaemonSettings, Endpoint, Loaded, Source};
use sluice_model::VERSION;
use sluice_model::access::Role;
use sluice_model::node::NodeSpec;
use sluice_rpc::keys::key_file;
use sluice_rpc::local::Folder;
use tracing::{info, warn};

use crate::tell;

pub(crate) mod files;
mod log;

/// Scripts, environments and history are for the daemon alone; job users pass through the spool.
pub(crate) const PRIVATE_STATE: u32 = 0o700;
const SPOOL: u32 = 0o755;

const CTLD_SIGNALS: &str = "SIGTERM stops it, and jobs run on. SIGHUP does what `scontrol reconfigure` does. \
                            Its systemd unit is sluice-ctld.";
const DBD_SIGNALS: &str = "SIGTERM stops it, and the controller keeps the records meanwhile. It reads its \
                           configuration only when it starts. Its systemd unit is sluice-dbd.";
const NODED_SIGNALS: &str = "SIGTERM stops it, and jobs run on. SIGHUP makes it read the configuration again. \
                             SLUICE_JOBS_CGROUP may name a cgroup to keep jobs in, in place of its own. Its \
                             systemd unit is sluice-noded.";

#[derive(Args)]
struct Common {
    /// slurm.conf [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    #[arg(long, short = 'f', value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep state, keys, pid file and log under this folder, whatever slurm.conf says
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The controller's address, in place of slurm.conf's
    #[arg(long, value_name = "IP:PORT")]
    controller_address: Option<SocketAddr>,
    /// The accounting daemon's address, in place of slurm.conf's
    #[arg(long, value_name = "IP:PORT")]
    accounting_address: Option<SocketAddr>,
}

#[derive(Args)]
pub(crate) struct Listening {
    #[command(flatten)]
    common: Common,
    /// Standard input is the listening TCP socket
    #[arg(long)]
    listen_on_stdin: bool,
}

/// Sluice's controller: it keeps the queue and places jobs. It stays in the foreground.
#[derive(Parser)]
#[command(name = "ctld", version = VERSION, after_long_help = CTLD_SIGNALS)]
struct Ctld {
    #[command(flatten)]
    options: Listening,
}

/// Sluice's accounting daemon: it keeps the history of jobs. It stays in the foreground.
#[derive(Parser)]
#[command(name = "dbd", version = VERSION, after_long_help = DBD_SIGNALS)]
struct Dbd {
    #[command(flatten)]
    options: Listening,
}

/// Sluice's node agent: it runs a node's jobs, and connects a host's commands to the cluster. It stays
/// in the foreground.
#[derive(Parser)]
#[command(name = "noded", version = VERSION, after_long_help = NODED_SIGNALS)]
struct Noded {
    #[command(flatten)]
    common: Common,
    /// The node to run as [default: this host]. A name that is no node in slurm.conf is a login host
    #[arg(long, short = 'N', value_name = "NAME")]
    node: Option<String>,
    /// Standard input is the listening TCP socket, in place of the node's Port
    #[arg(long)]
    listen_on_stdin: bool,
}

pub(crate) fn commands() -> [clap::Command; 3] {
    [Ctld::command(), Dbd::command(), Noded::command()]
}

pub fn ctld() -> ExitCode {
    let Ctld { options } = Ctld::parse();
    run("ctld", &options.common, |source, Loaded { config, warnings }| {
        let _held = start("ctld", &config.controller.daemon, PRIVATE_STATE, &warnings)?;
        share_sockets(&source, &config)?;
        let listener = options.listener(source.controller_address, &config.controller.endpoint)?;
        sluice_ctld::run(source, config, listener)
    })
}

pub fn dbd() -> ExitCode {
    let Dbd { options } = Dbd::parse();
    run("dbd", &options.common, |source, Loaded { config, warnings }| {
        let _held = start("dbd", &config.accounting.daemon, PRIVATE_STATE, &warnings)?;
        share_sockets(&source, &config)?;
        let listener = options.listener(source.accounting_address, &config.accounting.endpoint)?;
        sluice_dbd::run(source, config, listener)
    })
}

pub(crate) fn web(options: &Listening) -> ExitCode {
    run("sluice web", &options.common, |_, Loaded { mut config, warnings }| {
        let _held = start("sluice web", &config.web.daemon, PRIVATE_STATE, &warnings)?;
        let listener = match options.listen_on_stdin {
            true => take_stdin().context("standard input is not a TCP socket")?,
            false => TcpListener::bind(config.web.listen)
                .with_context(|| format!("cannot listen on {}", config.web.listen))?,
        };
        if options.listen_on_stdin {
            // A site's name and certificate are not this socket's.
            (config.web.listen, config.web.url, config.web.tls) = (listener.local_addr()?, None, None);
        }
        let url = sluice_web::site_url(&config)?;
        sluice_web::run(config, listener, url)
    })
}

pub fn noded() -> ExitCode {
    let options = Noded::parse();
    run("noded", &options.common, |source, Loaded { config, warnings }| {
        let host = nix::unistd::gethostname().context("cannot read the host's name")?;
        let node = which_node(&config.nodes, options.node.as_deref(), &host.to_string_lossy());
        check_login_key(&config, &node.name)?;
        let _held = start("noded", &config.agent.daemon.for_node(&node), SPOOL, &warnings)?;
        // Without root, an agent can run only its own user's jobs anyway.
        if nix::unistd::geteuid().is_root() {
            share_sockets(&source, &config)?;
        }
        let given = options.listen_on_stdin.then(take_stdin).transpose();
        let given = given.context("standard input is not a TCP socket")?;
        let listen_as = move |node: &NodeSpec| match &given {
            Some(listener) => listener.try_clone(),
            None => bind(None, &node.address, u16::try_from(node.port).map_err(io::Error::other)?),
        };
        sluice_noded::run(source, config, &node.name, Box::new(listen_as))
    })
}

pub(crate) fn load(source: &Source) -> Result<Loaded> {
    Ok(Config::load(source)?)
}

fn run(program: &str, options: &Common, daemon: impl FnOnce(Source, Loaded) -> Result<()>) -> ExitCode {
    umask(Mode::from_bits_truncate(0o022));
    survive_user_signals();
    let outcome = options.source().and_then(|source| load(&source).and_then(|loaded| daemon(source, loaded)));
    let Err(error) = outcome else {
        info!("{program} stopped");
        log::finish();
        return ExitCode::SUCCESS;
    };
    if log::goes_elsewhere_than_stderr() {
        tracing::error!("{error:#}");
    }
    log::finish();
    tell(format_args!("{program}: error: {error:#}"));
    ExitCode::FAILURE
}

/// Slurm's logrotate script sends SIGUSR2, and the log has no need of it. An ignored signal would stay
/// ignored in the programs that a daemon starts; a handler does not outlast `exec`.
fn survive_user_signals() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGUSR1, Signal::SIGUSR2] {
        // SAFETY: the handler touches nothing. The call fails only for a signal that cannot be caught.
        let _ = unsafe { sigaction(signal, &action) };
    }
}

/// Only a cluster under `--state` may settle for sockets that its own user alone can reach.
fn share_sockets(source: &Source, config: &Config) -> Result<()> {
    if source.state.is_none() {
        Folder::create_shared(&config.file, config.slurm_user)?;
    }
    Ok(())
}

/// A login host with no key is more often a node that is misspelt, or missing from slurm.conf.
fn check_login_key(config: &Config, host: &str) -> Result<()> {
    let key = key_file(&config.keys, Role::Login, host);
    if config.node(host).is_none() && matches!(key.try_exists(), Ok(false)) {
        bail!(
            "{host} is no NodeName in {}, so it would be a login host, but there is no key {}. For a node, \
             correct -N or slurm.conf; for a login host, bring it in with `sluice invite --login {host}` and \
             `sluice join`",
            config.file.display(),
            key.display()
        );
    }
    Ok(())
}

/// Returns the locks that make this the only daemon with its state.
fn start(
    program: &str,
    settings: &DaemonSettings,
    state_mode: u32,
    warnings: &[impl std::fmt::Display],
) -> Result<(File, Option<files::PidFile>)> {
    let state = files::lock_state(&settings.state_dir, state_mode, program)?;
    log::start(settings.log_file.as_deref(), settings.log_level)?;
    // The lock above keeps out a second daemon, and a full disk must not keep out the first.
    let write = |path| files::PidFile::write(path).inspect_err(|error| warn!("{error:#}")).ok();
    let pid_file = settings.pid_file.as_deref().and_then(write);
    info!("{program} {VERSION} starting as process {}", std::process::id());
    warnings.iter().for_each(|warning| warn!("{warning}"));
    raise_descriptor_limit().unwrap_or_else(|error| warn!("cannot raise the limit on open files: {error}"));
    Ok((state, pid_file))
}

fn raise_descriptor_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

impl Common {
    fn source(&self) -> Result<Source> {
        Ok(Source {
            file: std::path::absolute(self.config.clone().unwrap_or_else(sluice_config::conf_file))?,
            state: self.state.as_ref().map(std::path::absolute).transpose()?,
            controller_address: self.controller_address,
            accounting_address: self.accounting_address,
        })
    }
}

impl Listening {
    fn listener(&self, chosen: Option<SocketAddr>, endpoint: &Endpoint) -> Result<TcpListener> {
        let Endpoint { address, port, .. } = endpoint;
        match self.listen_on_stdin {
            true => take_stdin().context("standard input is not a TCP socket"),
            false => bind(chosen, address, *port).with_context(|| format!("cannot listen on port {port}")),
        }
    }
}

/// After a restart every node connects at once, and so may a job's steps.
fn with_long_queue(listener: TcpListener) -> io::Result<TcpListener> {
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// Moves the socket off standard input, so that the programs this daemon runs do not inherit it.
fn take_stdin() -> io::Result<TcpListener> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    listener.local_addr().and_then(|_| with_long_queue(listener))
}

/// Listens on every address, unless the daemon is only ever reached on loopback.
fn bind(chosen: Option<SocketAddr>, address: &str, port: u16) -> io::Result<TcpListener> {
    let at = |ip: IpAddr| SocketAddr::new(ip, port);
    let loopback = address.parse().ok().filter(IpAddr::is_loopback).map(at);
    match chosen.or(loopback) {
        Some(address) => TcpListener::bind(address),
        None => TcpListener::bind(&[at(Ipv6Addr::UNSPECIFIED.into()), at(Ipv4Addr::UNSPECIFIED.into())][..]),
    }
    .and_then(with_long_queue)
}

/// The node that was asked for, or else this host's. Any other name is a login host, with no resources.
pub(crate) fn which_node(nodes: &[NodeSpec], asked: Option<&str>, host: &str) -> NodeSpec {
    let short_host = host.split('.').next().unwrap_or(host);
    let is_here = |name: &str| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(short_host);
    let found = match asked {
        Some(name) => nodes.iter().find(|node| node.name == name),
        None => (nodes.iter().find(|node| is_here(&node.name)))
            .or_else(|| nodes.iter().find(|node| is_here(&node.hostname))),
    };
    found.cloned().unwrap_or_else(|| NodeSpec {
        name: asked.unwrap_or(short_host).into(),
        hostname: short_host.into(),
        ..NodeSpec::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_runs_as_the_node_asked_for_or_on_this_host_or_as_a_login_host() {
        let node = |name: &str, host: &str| NodeSpec {
            name: name.into(),
            hostname: host.into(),
            ..NodeSpec::default()
        };
        let nodes = [node("gpu1", "rack7"), node("gpu2", "gpu2")];
        assert_eq!(which_node(&nodes, Some("gpu2"), "rack7"), nodes[1]);
        assert_eq!(which_node(&nodes, None, "Rack7.example.org"), nodes[0]);
        assert_eq!(which_node(&nodes, None, "login1.example.org"), node("login1", "login1"));
    }
}
