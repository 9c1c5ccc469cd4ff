//! The half of `sluice up` that keeps the daemons running, and clears everything away at the end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stdin, dup2_stdout, setsid};
use sluice_model::command::{JobAction, JobCommand};
use sluice_model::hostlist;
use sluice_model::identity::{TokenKind, TokenRequest};
use sluice_model::ids::RequestId;
use sluice_model::node::{InitialState, NodeFlag};
use sluice_model::view::{ClusterView, JobQuery};
use sluice_rpc::client::{Client, Patience, read_all};
use sluice_rpc::{FromWire, ToWire, local, pb};

use super::daemons::{Daemon, Daemons, with_log};
use super::site::Site;
use super::{Options, process};
use crate::tell;

/// How long the start may go without any daemon reporting.
const START_WAIT: Duration = Duration::from_secs(90);
/// How long cancelled jobs get to end by themselves.
const CANCEL_WAIT: Duration = Duration::from_secs(6);
/// A running cluster's user hears of a daemon when it has failed this many times in a row.
const FAILURES_TO_TELL: u32 = 4;
/// The threads that watch wait when this many events are unread.
const MAX_EVENTS: usize = 64;
const LINK_LIFE: Duration = Duration::from_secs(24 * 3600);

enum Event {
    ChildEnded,
    AccountingAnswers,
    Nodes(pb::Roster),
    Stop,
}

pub fn run(options: &Options, to_command: UnixStream) -> Result<()> {
    setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    umask(Mode::from_bits_truncate(0o022));
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?;

    let site = Site::prepare(options)?;
    let events = watch(&site, to_command.try_clone()?)?;
    let mut daemons = Daemons::new(&site);
    let present = site.config.nodes.iter().filter(|node| node.state != InitialState::Future);
    let present = present.filter(|node| node.state != InitialState::Cloud);
    daemons.set_nodes(present.map(|node| node.name.clone()));
    let started = start(&site, &mut daemons, &events);
    if let Ok(Some(nodes)) = &started {
        if !options.quiet {
            announce(&site, options, nodes);
        }
        if site.entrance.send(&to_command).is_ok() {
            keep(&mut daemons, &events);
        }
        if site.state.is_temporary() {
            // Those that this misses are killed below.
            let _ = cancel_jobs(&site);
        }
    }
    take_down(&site, &mut daemons);
    started.map(drop)
}

/// Returns the nodes once every daemon is ready, or `None` if told to stop before that.
fn start(site: &Site, daemons: &mut Daemons<'_>, events: &Receiver<Event>) -> Result<Option<Vec<String>>> {
    let (mut accounting_answers, mut roster) = (false, None::<pb::Roster>);
    loop {
        if let Some(failure) = daemons.tend().into_iter().next() {
            bail!(failure.account);
        }
        let awaited = match &roster {
            None => Daemon::Controller,
            Some(roster) if !accounting_answers || !roster.has_registry => Daemon::Accounting,
            Some(roster) => match roster.configured.iter().find(|node| !roster.connected.contains(node)) {
                Some(node) => Daemon::Agent(node.clone()),
                None => return Ok(Some(roster.configured.clone())),
            },
        };
        let late = |_| anyhow!(with_log(site, &awaited, &format!("is not ready after {START_WAIT:?}")));
        match events.recv_timeout(START_WAIT).map_err(late)? {
            Event::ChildEnded => {}
            Event::AccountingAnswers => accounting_answers = true,
            Event::Nodes(nodes) => {
                daemons.set_nodes(nodes.configured.clone());
                roster = Some(nodes);
            }
            Event::Stop => return Ok(None),
        }
    }
}

fn keep(daemons: &mut Daemons<'_>, events: &Receiver<Event>) {
    loop {
        let wait =
            daemons.next_due().map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match events.recv_timeout(wait) {
            Ok(Event::Stop) => return,
            Ok(Event::Nodes(roster)) => daemons.set_nodes(roster.configured),
            _ => {}
        }
        for failure in daemons.tend().iter().filter(|failure| failure.in_a_row == FAILURES_TO_TELL) {
            tell(format_args!("sluice up: still trying to start a daemon: {}", failure.account));
        }
    }
}

/// Ends the jobs in good order, with their signals and epilogs.
fn cancel_jobs(site: &Site) -> Result<()> {
    let mut client = Client::at(&site.sockets.folder.socket(local::Daemon::Controller))?;
    let request = RequestId(fastrand::u64(..));
    let cancel: pb::JobCommand =
        JobCommand { request, filter: Default::default(), action: JobAction::Cancel }.to_wire();
    client
        .controller(Patience::Once, async |mut controller| controller.command_jobs(cancel.clone()).await)?;
    let mut query = JobQuery { all_partitions: true, ..JobQuery::default() };
    query.filter.states = vec![sluice_model::job::JobState::Completing];
    let query: pb::JobQuery = query.to_wire();
    let deadline = Instant::now() + CANCEL_WAIT;
    while Instant::now() < deadline {
        let pages = client.controller(Patience::Once, async |mut controller| {
            read_all(controller.list_jobs(query.clone()).await?).await
        })?;
        if pages.iter().all(|page| page.jobs.is_empty()) {
            break;
        }
        thread::sleep(process::POLL_INTERVAL);
    }
    Ok(())
}

/// With the agents stopped first, a job that is killed here is never reported as having failed: a later
/// cluster on the same state finds that its node has lost it, as after a reboot.
fn take_down(site: &Site, daemons: &mut Daemons<'_>) {
    daemons.stop(|daemon| matches!(daemon, Daemon::Agent(_) | Daemon::Web));
    daemons.stop(|daemon| *daemon == Daemon::Controller);
    daemons.stop(|daemon| *daemon == Daemon::Accounting);
    for pid in process::kill_descendants() {
        tell(format_args!("sluice up: process {pid} does not end"));
    }
    site.state.spools().for_each(|spool| super::daemons::end_jobs(&spool));
}

fn announce(site: &Site, options: &Options, nodes: &[String]) {
    let kind = if options.demo { " (pretend: jobs run on this machine, with no real GPU)" } else { "" };
    let lifetime = if site.state.is_temporary() { " (removed at the end)" } else { "" };
    tell(format_args!("Cluster {} is up: {}{kind}", site.config.cluster_name, hostlist::fold(nodes)));
    tell(format_args!("  SLURM_CONF={}", site.entrance.conf_file.display()));
    tell(format_args!("  state and logs: {}{lifetime}", site.state.path.display()));
    tell(format_args!("  console: {}", sign_in_link(site).unwrap_or_else(|error| format!("{error:#}"))));
    if let Err(error) = list_unusable_nodes(site) {
        tell(format_args!("sluice up: cannot read the nodes' states: {error:#}"));
    }
    if options.command.is_empty() {
        tell("Try sinfo, sbatch, squeue and sacct in this shell. Leaving it stops the cluster.");
    }
}

fn sign_in_link(site: &Site) -> Result<String> {
    let seconds = Some(LINK_LIFE.min(site.config.web.longest_token).as_secs());
    let request: pb::TokenRequest =
        TokenRequest { kind: TokenKind::Link, seconds, ..TokenRequest::default() }.to_wire();
    let issued = Client::at(&site.sockets.folder.socket(local::Daemon::Accounting))?
        .accounting(Patience::Once, async |mut dbd| dbd.issue_token(request.clone()).await)?;
    Ok(sluice_web::link(
        &format!("http://{}", site.web_listener.local_addr()?).parse()?,
        &issued.into_inner().secret,
    ))
}

/// Jobs would wait for these nodes with no word of why.
fn list_unusable_nodes(site: &Site) -> Result<()> {
    let view = Client::at(&site.sockets.folder.socket(local::Daemon::Controller))?
        .controller(Patience::Once, async |mut controller| controller.show_cluster(pb::Empty {}).await)?;
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for node in ClusterView::from_wire(view.into_inner())?.nodes {
        let state = if node.flags.contains(&NodeFlag::Drain) { "drained" } else { "down" };
        if let Some(reason) = node.reason {
            groups.entry((state, reason.text)).or_default().push(node.spec.name);
        }
    }
    for ((state, reason), nodes) in groups {
        tell(format_args!("  {state}: {} ({reason})", hostlist::fold(&nodes)));
    }
    Ok(())
}

/// Starts a thread for each source of events. They end with the process.
fn watch(site: &Site, mut to_command: UnixStream) -> Result<Receiver<Event>> {
    let (sender, receiver) = sync_channel(MAX_EVENTS);
    let spawn = |watcher: Box<dyn FnOnce(SyncSender<Event>) -> Result<()> + Send>| {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || watcher(sender)).map(drop)
    };
    let socket = |daemon| site.sockets.folder.socket(daemon);
    let (controller, accounting) = (socket(local::Daemon::Controller), socket(local::Daemon::Accounting));
    spawn(Box::new(watch_signals))?;
    spawn(Box::new(|events| watch_nodes(controller, events)))?;
    spawn(Box::new(|events| await_accounting(accounting, events)))?;
    spawn(Box::new(move |events| {
        let _ = to_command.read(&mut [0]);
        Ok(events.send(Event::Stop)?)
    }))?;
    Ok(receiver)
}

fn watch_signals(events: SyncSender<Event>) -> Result<()> {
    loop {
        let signal = process::watched_signals().wait()?;
        events.send(if signal == Signal::SIGCHLD { Event::ChildEnded } else { Event::Stop })?;
    }
}

fn watch_nodes(socket: PathBuf, events: SyncSender<Event>) -> Result<()> {
    let mut client = Client::at(&socket)?;
    loop {
        // It fails until the socket is first made, and ends when the controller stops.
        let _ = client.controller(Patience::Unlimited, async |mut controller| {
            let mut rosters = controller.watch_nodes(pb::Empty {}).await?.into_inner();
            while let Some(roster) = rosters.message().await? {
                let _ = events.send(Event::Nodes(roster));
            }
            Ok(())
        });
        thread::sleep(process::POLL_INTERVAL);
    }
}

fn await_accounting(socket: PathBuf, events: SyncSender<Event>) -> Result<()> {
    let mut client = Client::at(&socket)?;
    while client
        .accounting(Patience::Unlimited, async |mut accounting| accounting.ping(pb::Empty {}).await)
        .is_err()
    {
        thread::sleep(process::POLL_INTERVAL);
    }
    Ok(events.send(Event::AccountingAnswers)?)
}
