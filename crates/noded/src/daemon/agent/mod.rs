//! A compute node's event loop: it feeds the machine with orders, calls and the ends of tasks.

mod effects;
mod gpus;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sluice_config::Config;
use sluice_model::agent::{Order, Registration, Report};
use sluice_model::dataset::VersionId;
use sluice_model::node::NodeSpec;
use sluice_model::time::Timestamp;
use sluice_rpc::wire::release::Unreadable;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Interval, MissedTickBehavior};
use tracing::{info, warn};

use super::controller::{Controller, Disowned};
use super::door::{Caller, Door, Listen};
use super::front::Contacts;
use super::link::Link;
use super::runner::{Ended, News, Runner};
use super::switching::Switch;
use super::{Request, Signals, programs};
use crate::host;
use crate::machine::{Call, CallId, Event, Machine};
use crate::node::Node;
use crate::spool::Spool;
use crate::telemetry::{self, Monitor};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// After a link that lasted this long, retries start from the shortest again.
const STEADY_LINK: Duration = Duration::from_secs(3);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);

pub struct Agent {
    node: Node,
    machine: Machine,
    runner: Runner,
    door: Door,
    monitor: Monitor,
    courier: JoinSet<()>,
    step_gpus: gpus::StepGpus,
    /// Those of failed steps, until their GPUs have been looked at.
    suspect_ends: JoinSet<Ended>,
    health_check: JoinSet<()>,
    /// The node and its GPUs have been checked since the agent started.
    is_checked: bool,
    /// Those that the machine has yet to decide on.
    callers: HashMap<CallId, Caller>,
    calls_taken: u64,
    started: Timestamp,
    controller: Controller,
    link: Option<Link>,
    /// The link was registered under an earlier configuration.
    link_is_outdated: bool,
    link_opened: Instant,
    retry: Duration,
    heartbeat: Interval,
    /// Logged once, however often a retry meets it.
    link_error: Option<String>,
    is_retiring: bool,
    /// What the controller knows of the datasets in the cache.
    told_cached: Vec<VersionId>,
    board: super::metrics::Board,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn survey(config: &Arc<Config>, spec: &NodeSpec, runner: &Runner) -> JoinHandle<anyhow::Result<Node>> {
    let (config, spec, name) = (config.clone(), spec.clone(), runner.identity().cgroup_name.clone());
    tokio::task::spawn_blocking(move || Node::survey(config, spec, &name))
}

impl Agent {
    pub async fn start(
        config: &Arc<Config>,
        spec: &NodeSpec,
        contacts: &Contacts,
        listen: &Listen,
    ) -> anyhow::Result<Self> {
        let (mut runner, held) = Runner::open(Spool::open(&config.agent.daemon.for_node(spec).state_dir)?)?;
        let (controller, door) =
            (contacts.controller.clone(), Door::open(listen, spec, &contacts.credentials)?);
        let mut node = survey(config, spec, &runner).await??;
        info!("{} has {} GPUs, and {} jobs from before", spec.name, node.gpus.registered().len(), held.len());
        let (machine, effects) = Machine::recover(node.policy(), runner.identity().allegiance(), held, now());
        runner.prepare(&mut node, machine.grants());
        let occupants = gpus::occupants(&machine, runner.spool(), &HashMap::new());
        let mut agent = Self {
            monitor: Monitor::start(&node, runner.spool().root(), occupants)?,
            courier: JoinSet::new(),
            step_gpus: HashMap::new(),
            suspect_ends: JoinSet::new(),
            health_check: JoinSet::new(),
            is_checked: false,
            node,
            machine,
            runner,
            door,
            callers: HashMap::new(),
            calls_taken: 0,
            started: now(),
            controller,
            link: None,
            link_is_outdated: false,
            link_opened: Instant::now(),
            retry: Duration::ZERO,
            heartbeat: tokio::time::interval(LONGEST_RETRY),
            link_error: None,
            is_retiring: false,
            told_cached: Vec::new(),
            board: super::metrics::Board::open(config, &spec.name),
        };
        agent.send_courier(contacts)?;
        agent.carry_out(effects);
        Ok(agent)
    }

    /// Takes up a new configuration, and registers again.
    pub async fn reconfigure(
        &mut self,
        config: &Arc<Config>,
        spec: &NodeSpec,
        contacts: &Contacts,
        listen: &Listen,
    ) -> anyhow::Result<()> {
        let spool = |config: &Config, spec| config.agent.daemon.for_node(spec).state_dir;
        if spool(config, spec) != spool(&self.node.config, &self.node.spec) {
            warn!("the new SlurmdSpoolDir applies from the agent's next start");
        }
        let node = self.meanwhile(survey(config, spec, &self.runner)).await???;
        self.door.renew_keys(spec, &contacts.credentials)?;
        if spec.port != self.node.spec.port {
            self.door.move_to(listen, spec)?;
        } else if spec.address != self.node.spec.address {
            warn!("a change of NodeAddr to or from a loopback address applies from the agent's next start");
        }
        self.adopt(node);
        self.send_courier(contacts)?;
        (self.controller, self.retry) = (contacts.controller.clone(), Duration::ZERO);
        (self.is_retiring, self.link_is_outdated) = (false, true);
        Ok(())
    }

    fn adopt(&mut self, node: Node) {
        self.node = node;
        self.runner.prepare(&mut self.node, self.machine.grants());
        self.monitor.configure(&self.node);
        self.handle(Event::Configured(self.node.policy()));
    }

    /// Tells the controller which configuration the node still has.
    pub fn register_again(&mut self) {
        self.link_is_outdated = true;
    }

    /// The configuration no longer has the node. What becomes of its jobs is for the controller to say.
    pub fn retire(&mut self) {
        (self.is_retiring, self.link_is_outdated) = (true, true);
    }

    pub fn leave(self) {
        self.monitor.stop();
        self.runner.leave();
    }

    pub async fn run(&mut self, signals: &mut Signals) -> anyhow::Result<Request> {
        if !std::mem::replace(&mut self.is_checked, true) {
            // As in Slurm, a node takes no job before its first health check is over.
            let (program, gpus) = (programs::check_health(&self.node), self.monitor.check());
            tokio::select! {
                request = signals.next() => return Ok(request),
                checked = self.meanwhile(async { tokio::join!(program, gpus) }) => checked.map(drop)?,
            }
        }
        loop {
            if self.is_retiring && self.machine.held().is_empty() {
                return Ok(Request::Retire);
            }
            self.register_if_due();
            let order = tokio::select! {
                request = signals.next() => return Ok(request),
                order = self.attend(true) => order?,
            };
            match order {
                None => {}
                Some(Order::Reconfigure) => return Ok(Request::Reconfigure),
                Some(Order::Shutdown) => return Ok(Request::Stop),
                Some(Order::Suspend(attempt)) => self.switch(attempt, Switch::Out).await?,
                Some(Order::Resume(attempt)) => self.switch(attempt, Switch::In).await?,
                Some(Order::Repartition(order)) => self.repartition(order).await?,
                Some(order) => self.obey(order),
            }
        }
    }

    /// Waits for `work` without falling silent. Orders wait too, as they may count on its result.
    pub async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                attended = self.attend(false) => attended.map(drop)?,
            }
        }
    }

    /// Deals with one event, or returns an order. Nothing is lost if this is cancelled.
    async fn attend(&mut self, takes_orders: bool) -> anyhow::Result<Option<Order>> {
        // Without a link, the beat brings on the next try to register.
        let beats = self.machine.is_welcomed() || self.link.is_none();
        let link = self.link.as_mut().filter(|_| takes_orders);
        let patience = self.machine.next_deadline().map(|deadline| deadline.since(now()));
        tokio::select! {
            news = self.runner.next(&self.node) => match news? {
                News::Ended(ended) => {
                    // First, so that the job which follows this one can be placed by it.
                    if self.machine.grants().any(|grant| grant.attempt == ended.0 && !grant.spec.resources.datasets.is_empty()) {
                        self.tell_of_cache();
                    }
                    self.take_end(ended)
                }
                News::Unserved(caller, why) => self.door.refuse(*caller, why),
            },
            Some(ended) = self.suspect_ends.join_next() => {
                let (id, task, end) = ended?;
                self.send_faults_if_welcomed();
                self.handle(Event::TaskEnded(id, task, end));
            }
            news = self.monitor.next() => match news {
                telemetry::News::Faults => self.send_faults_if_welcomed(),
                telemetry::News::Readings(readings) => self.take_readings(readings),
            },
            Some(_) = self.health_check.join_next() => {}
            caller = self.door.next(), if takes_orders => self.take_call(caller),
            () = tokio::time::sleep(patience.unwrap_or_default()), if patience.is_some() => self.handle(Event::Time),
            Some(order) = async { Some(link?.next().await) } => match order {
                Some(Ok(order)) => return Ok(Some(order)),
                Some(Err(error)) => self.take_failure(error),
                None => self.detach(None),
            },
            _ = self.heartbeat.tick(), if beats => {
                self.send(&Report::Heartbeat(host::load()));
                self.tell_of_cache();
                if self.monitor.is_stuck() {
                    self.send(&Report::Drain("The GPU driver does not answer".into()));
                }
            }
        }
        Ok(None)
    }

    fn take_failure(&mut self, error: anyhow::Error) {
        match error.downcast::<Unreadable>() {
            Ok(order) => {
                warn!("{order}");
                self.handle(Event::Unreadable(order));
            }
            Err(error) => {
                self.detach(Some(format!("{error:#}")));
                if error.is::<Disowned>() {
                    self.handle(Event::Disowned);
                }
            }
        }
    }

    fn take_call(&mut self, caller: Caller) {
        self.calls_taken += 1;
        let (id, permit, layout) =
            (CallId(self.calls_taken), caller.admitted.permit(), caller.admitted.layout());
        let call = Call {
            id,
            store: permit.store,
            purpose: permit.purpose,
            user: permit.user,
            attempt: layout.attempt,
            step: layout.step,
            share: caller.admitted.share().share.clone(),
        };
        self.step_gpus.insert((call.attempt, call.step), call.share.visible_gpus());
        self.callers.insert(id, caller);
        self.handle(Event::Called(call));
    }

    /// Only a welcomed link is replaced, so that the controller takes registrations in their order.
    fn register_if_due(&mut self) {
        let is_due = self.link.as_ref().is_none_or(|link| self.link_is_outdated && link.is_welcomed());
        if is_due && self.machine.may_register() {
            if let Err(error) = self.runner.store_incarnation() {
                return self.detach(Some(format!("cannot register: {error:#}")));
            }
            self.link = Some(match self.link.take() {
                Some(link) => link.renew(self.registration()),
                None => Link::open(self.controller.clone(), self.registration(), self.retry),
            });
            (self.link_opened, self.link_is_outdated) = (Instant::now(), false);
        }
    }

    fn registration(&self) -> Registration {
        let (address, port) = self.door.address(&self.node.spec);
        Registration {
            node: self.node.spec.name.clone(),
            incarnation: self.runner.identity().incarnation,
            store: self.machine.store(),
            held: self.machine.held(),
            hardware: self.node.hardware,
            gpus: self.node.gpus.registered(),
            problem: self.node.problem.clone(),
            agent: host::agent_view(self.started),
            configuration: self.node.config.fingerprint,
            address,
            port,
            faults: self.monitor.pending_faults(),
        }
    }

    fn obey(&mut self, order: Order) {
        let welcome = match order {
            Order::Welcome(welcome) => welcome,
            Order::ForgetFault(id) => return self.monitor.forget_fault(id),
            Order::CheckHealth if !self.health_check.is_empty() => return,
            Order::CheckHealth => return drop(self.health_check.spawn(programs::check_health(&self.node))),
            _ => return self.handle(Event::Order(order)),
        };
        // Before the ends that they may have caused. Another store's jobs are not those that the faults name.
        if self.machine.store().is_none_or(|store| store == welcome.store) {
            self.send_faults();
        }
        self.handle(Event::Order(order));
        if self.machine.is_welcomed() {
            info!("registered with the controller");
            let period = Duration::from_millis(welcome.heartbeat_ms.into()).max(SHORTEST_HEARTBEAT);
            self.heartbeat = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
            self.heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
            self.link_error = None;
            self.told_cached.clear();
            self.tell_of_cache();
        }
    }

    fn detach(&mut self, why: Option<String>) {
        if let Some(why) = why {
            let steady = self.link_opened.elapsed() > STEADY_LINK && self.link_error.is_none();
            self.retry =
                if steady { FIRST_RETRY } else { (self.retry * 3 / 2).clamp(FIRST_RETRY, LONGEST_RETRY) };
            if self.link_error.as_ref() != Some(&why) {
                warn!("{why}");
            }
            self.link_error = Some(why);
        }
        self.link = None;
        self.handle(Event::Disconnected);
    }

    fn send(&self, report: &Report) {
        self.link.iter().for_each(|link| link.send(report));
    }
}
