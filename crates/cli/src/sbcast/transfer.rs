//! Sends files to a job's nodes, for sbcast and `srun --bcast`.
//!
//! Each block goes to every node before the next is read, so memory holds one block for each node. A node that
//! fails or stalls is dropped, and the others still get their copies.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sluice_model::hostlist;
use sluice_model::ids::JobRef;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::link::{CHUNK_BYTES, FileHeader, FromNode, ToNode};
use sluice_model::step::Purpose;
use sluice_model::time::Timestamp;

use super::libraries;
use crate::links::{Event, Links};
use crate::session::{self, Cluster};
use crate::signals::Signals;

/// Enough for a node's agent to restart, or for a busy disk to catch up.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Transfer {
    pub source: PathBuf,
    /// Absolute.
    pub destination: String,
    pub force: bool,
    pub preserve: bool,
    pub compress: bool,
    /// Send the source's shared libraries too, but for those beneath the `excluded` folders.
    pub libraries: bool,
    pub excluded: Vec<String>,
    /// If not all of the job's.
    pub nodes: Option<Vec<String>>,
    pub block_bytes: usize,
    /// How long a node may take nothing.
    pub patience: Duration,
    pub verbose: bool,
}

impl Transfer {
    /// With the site's defaults.
    pub fn new(source: PathBuf, destination: String, settings: &LaunchSettings) -> Self {
        Self {
            source,
            destination,
            force: false,
            preserve: false,
            compress: settings.broadcast_compressed,
            libraries: settings.broadcast_libraries,
            excluded: settings.broadcast_excluded.clone(),
            nodes: None,
            block_bytes: CHUNK_BYTES,
            patience: DEFAULT_PATIENCE.max(Duration::from_secs(settings.message_timeout_seconds.into())),
            verbose: false,
        }
    }
}

/// Where a program's libraries go.
pub fn library_folder(destination: &str) -> String {
    format!("{destination}_libs")
}

/// The error names each node that did not get everything, and why. A command that catches `signals` passes them.
pub fn send(
    command: &str,
    cluster: &mut Cluster,
    settings: &LaunchSettings,
    job: &JobRef,
    transfer: &Transfer,
    signals: Option<&Signals>,
) -> Result<()> {
    let source = open(&transfer.source)?;
    let libraries =
        transfer.libraries.then(|| libraries::of(&transfer.source, &transfer.excluded)).and_then(|found| {
            let name = transfer.source.display();
            found
                .map_err(|why| {
                    session::error(command, format_args!("sending {name} without libraries: {why:#}"))
                })
                .ok()
        });
    let links = cluster.access(job, Purpose::Broadcast, settings);
    let links = links.map_err(|why| anyhow!("Slurm job {job} lookup error: {why:#}"))?;
    let peers = choose_peers(&links, job, transfer.nodes.as_deref())?;
    let mut sender = Sender {
        command,
        transfer,
        signals,
        links,
        peers,
        unanswered: BTreeSet::new(),
        failures: BTreeMap::new(),
    };

    sender.file(source, &transfer.source, transfer.destination.clone())?;
    if let Some(libraries) = libraries {
        let folder = library_folder(&transfer.destination);
        sender.folder(folder.clone())?;
        for path in libraries {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            sender.file(open(&path)?, &path, format!("{folder}/{name}"))?;
        }
    }
    sender
        .failures
        .values_mut()
        .for_each(|nodes| nodes.sort_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b))));
    let failures = sender.failures.iter().map(|(why, nodes)| format!("{}: {why}", hostlist::fold(nodes)));
    ensure!(sender.failures.is_empty(), "cannot copy to {}", failures.collect::<Vec<_>>().join("; "));
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    // Without the flag, opening a pipe would wait for its writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.with_context(|| format!("Can't open `{}`", path.display()))?;
    ensure!(file.metadata()?.is_file(), "`{}` is not a regular file", path.display());
    Ok(file)
}

/// One for each node, though components of a heterogeneous job may share one.
fn choose_peers(links: &Links, job: &JobRef, only: Option<&[String]>) -> Result<BTreeSet<u32>> {
    let all: HashSet<_> = links.peers().map(|peer| links.node(peer)).collect();
    let mut wanted = only.map_or_else(|| all.clone(), |nodes| nodes.iter().map(String::as_str).collect());
    let strangers: BTreeSet<_> = wanted.difference(&all).collect();
    ensure!(strangers.is_empty(), "job {job} does not have {}", hostlist::fold(&Vec::from_iter(strangers)));
    ensure!(!wanted.is_empty(), "--nodelist names no node");
    Ok(links.peers().filter(|peer| wanted.remove(links.node(*peer))).collect())
}

struct Sender<'a> {
    command: &'a str,
    transfer: &'a Transfer,
    signals: Option<&'a Signals>,
    links: Links,
    /// Those that have not failed.
    peers: BTreeSet<u32>,
    unanswered: BTreeSet<u32>,
    /// Nodes, by what went wrong.
    failures: BTreeMap<String, Vec<String>>,
}

impl Sender<'_> {
    fn folder(&mut self, path: String) -> Result<()> {
        let overwrite = self.transfer.force;
        self.confirm(&ToNode::File(FileHeader {
            path,
            mode: 0o700,
            overwrite,
            make_folder: true,
            ..FileHeader::default()
        }))
    }

    fn file(&mut self, mut file: File, source: &Path, path: String) -> Result<()> {
        let (transfer, about) = (self.transfer, file.metadata()?);
        if transfer.verbose {
            let (command, source, size) = (self.command, source.display(), about.len());
            session::note(format_args!(
                "{command}: {source} -> {path}: {size} bytes to {} nodes",
                self.peers.len()
            ));
        }
        let time = |seconds| transfer.preserve.then(|| Timestamp::from_seconds(seconds));
        self.pass(&ToNode::File(FileHeader {
            path,
            mode: about.mode(),
            size: about.len(),
            overwrite: transfer.force,
            make_folder: false,
            compressed: transfer.compress,
            accessed: time(about.atime()),
            modified: time(about.mtime()),
        }))?;
        let mut left = about.len();
        while left > 0 && !self.peers.is_empty() {
            let mut block = vec![0; left.min(transfer.block_bytes.min(CHUNK_BYTES) as u64) as usize];
            file.read_exact(&mut block)
                .with_context(|| format!("cannot read all of `{}`", source.display()))?;
            left -= block.len() as u64;
            let block = if transfer.compress { lz4_flex::compress_prepend_size(&block) } else { block };
            self.pass(&ToNode::FileData(block.into()))?;
        }
        self.confirm(&ToNode::FileEnd)
    }

    /// Sends a message that each node answers once the file is in place.
    fn confirm(&mut self, message: &ToNode) -> Result<()> {
        self.unanswered = self.peers.clone();
        self.pass(message)
    }

    /// Returns once every node has taken the message, or has been dropped.
    fn pass(&mut self, message: &ToNode) -> Result<()> {
        self.links.send_to_each(self.peers.iter().copied(), message);
        let mut behind = self.peers.clone();
        let mut deadline = Instant::now() + self.transfer.patience;
        while !behind.is_empty() {
            let turn = self.links.wait(self.signals.map(AsFd::as_fd).as_slice(), Some(deadline))?;
            if let Some(signal) = self.signals.filter(|_| turn.readable[0]).and_then(Signals::take_fatal) {
                bail!("interrupted by {signal}");
            }
            for (peer, event) in turn.events {
                match event {
                    Event::Message(FromNode::FileWritten) => drop(self.unanswered.remove(&peer)),
                    Event::Message(FromNode::Failed(why)) | Event::Lost(why) => self.fail(peer, why),
                    Event::Message(_) => self.fail(peer, "it gave an answer that is not sbcast's".into()),
                }
            }
            let count = behind.len();
            behind.retain(|peer| self.unanswered.contains(peer) || !self.links.is_flushed(*peer));
            if behind.len() < count {
                deadline = Instant::now() + self.transfer.patience;
            } else if Instant::now() >= deadline {
                let why = format!("no progress for {} s", self.transfer.patience.as_secs());
                std::mem::take(&mut behind).into_iter().for_each(|peer| self.fail(peer, why.clone()));
            }
        }
        Ok(())
    }

    fn fail(&mut self, peer: u32, why: String) {
        self.links.close(peer);
        self.unanswered.remove(&peer);
        if self.peers.remove(&peer) {
            self.failures.entry(why).or_default().push(self.links.node(peer).into());
        }
    }
}
