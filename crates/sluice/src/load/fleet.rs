//! All the emulated nodes: what they hold, how they obey, and what a measurement can see and ask of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use sluice_model::access::Role;
use sluice_model::agent::{Order, Registration};
use sluice_model::ids::{JobId, StoreId};
use sluice_rpc::keys::Credentials;
use sluice_rpc::pb;
use tokio::sync::mpsc;

use super::agent::{self, Attempt, Node, Stage};
use super::cluster::Cluster;
use super::{Hosts, until};

/// An order as it reached its node.
#[derive(Debug, Clone, Copy)]
pub enum Event {
    Launched(JobId, Instant),
    Forgotten(JobId),
}

#[derive(Default)]
pub struct Shared(Mutex<State>);

#[derive(Default)]
pub struct State {
    nodes: Vec<Node>,
    pub registered: usize,
    pub launched: u64,
    /// How many more scripts will end as soon as they start.
    pub quick_left: u64,
    /// How many of those the controller has stored the end of.
    pub quick_forgotten: u64,
    watcher: Option<(usize, mpsc::UnboundedSender<Event>)>,
    /// The first thing that a controller must never do.
    fault: Option<String>,
    last_disconnection: String,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    pub fn registration(&self, position: usize) -> Registration {
        let Node { registration, attempts, .. } = &self.nodes[position];
        Registration { held: attempts.iter().map(|attempt| attempt.id).collect(), ..registration.clone() }
    }

    pub fn welcome(&mut self, position: usize, store: StoreId, link: mpsc::UnboundedSender<pb::Report>) {
        let node = &mut self.nodes[position];
        (node.registration.store, node.link) = (Some(store), Some(link));
        node.attempts.iter().for_each(|attempt| node.report(attempt));
        self.registered += 1;
    }

    /// Says whether it was registered.
    pub fn disconnect(&mut self, position: usize, cause: &anyhow::Error) -> bool {
        self.last_disconnection = cause.root_cause().to_string();
        let was_registered = self.nodes[position].link.take().is_some();
        self.registered -= usize::from(was_registered);
        was_registered
    }

    /// As when the controller is known to be dead, before each node has noticed.
    pub fn disconnect_all(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.link = None);
        self.registered = 0;
    }

    pub fn obey(&mut self, position: usize, order: Order) {
        let node = &mut self.nodes[position];
        let find = |node: &Node, id| node.attempts.iter().position(|attempt| attempt.id == id);
        match order {
            Order::Allocate(grant) if find(node, grant.attempt).is_none() => {
                let (id, gpus) = (grant.attempt, grant.share.gpus);
                let clashes =
                    |other: &&Attempt| !other.is_over() && !other.gpus.intersection(&gpus).is_empty();
                if let Some(other) = node.attempts.iter().find(clashes) {
                    let (node, jobs) = (&node.registration.node, [other.id.job, id.job]);
                    self.fault
                        .get_or_insert(format!("jobs {} and {} have one GPU of {node}", jobs[0], jobs[1]));
                }
                node.attempts.push(Attempt { id, gpus, stage: Stage::Granted, is_quick: false });
            }
            Order::LaunchBatch(launch) => {
                let at = Instant::now();
                let is_new = |held: &usize| node.attempts[*held].stage == Stage::Granted;
                let Some(held) = find(node, launch.attempt).filter(is_new) else { return };
                (node.attempts[held].stage, node.attempts[held].is_quick) =
                    (Stage::Running, self.quick_left > 0);
                if self.quick_left > 0 {
                    self.quick_left -= 1;
                    node.end(held);
                }
                self.launched += 1;
                self.tell(position, Event::Launched(launch.attempt.job, at));
            }
            Order::Terminate(termination) => match find(node, termination.attempt) {
                Some(held) if node.attempts[held].is_over() => {}
                Some(held) => node.end(held),
                None => node.release(termination.attempt),
            },
            Order::Forget(id) => {
                let Some(held) = find(node, id) else { return };
                self.quick_forgotten += u64::from(node.attempts.swap_remove(held).is_quick);
                self.tell(position, Event::Forgotten(id.job));
            }
            _ => {}
        }
    }

    fn tell(&self, position: usize, event: Event) {
        if let Some((_, watcher)) = self.watcher.as_ref().filter(|(watched, _)| *watched == position) {
            let _ = watcher.send(event);
        }
    }

    /// Ends the chosen scripts that run on a node, and returns their jobs.
    pub fn end_scripts(&mut self, position: usize, is_chosen: impl Fn(JobId) -> bool) -> Vec<JobId> {
        let (node, mut ended) = (&mut self.nodes[position], Vec::new());
        for held in 0..node.attempts.len() {
            let Attempt { id, stage, .. } = node.attempts[held];
            if stage == Stage::Running && is_chosen(id.job) {
                node.end(held);
                ended.push(id.job);
            }
        }
        ended
    }

    /// What happens on one node from now on. Any earlier watch ends.
    pub fn watch(&mut self, position: usize) -> mpsc::UnboundedReceiver<Event> {
        let (sender, events) = mpsc::unbounded_channel();
        self.watcher = Some((position, sender));
        events
    }

    pub fn check(&self) -> Result<()> {
        match &self.fault {
            Some(fault) => bail!("{fault}"),
            None => Ok(()),
        }
    }
}

pub struct Fleet {
    shared: Arc<Shared>,
    hosts: Hosts,
}

impl Fleet {
    /// Starts an agent for each node, all at once.
    pub fn start(cluster: &Cluster, credentials: &[Credentials]) -> Result<Self> {
        let config = &cluster.site.config;
        let fleet = Self { shared: Arc::default(), hosts: Hosts::new("nodes")? };
        fleet.lock().nodes = config.nodes.iter().map(|spec| Node::new(spec, config.fingerprint)).collect();
        for (position, credentials) in credentials.iter().enumerate() {
            let _there = fleet.hosts.handle.enter();
            let channel = cluster.channel(credentials, Role::Controller)?;
            tokio::spawn(agent::run(fleet.shared.clone(), position, channel));
        }
        Ok(fleet)
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.shared.lock()
    }

    pub async fn await_registration(&self) -> Result<()> {
        let nodes = self.lock().nodes.len();
        let waiting = until("every node to register", async || Ok(self.lock().registered == nodes));
        waiting.await.with_context(|| format!("the last failure was: {}", self.lock().last_disconnection))
    }
}
