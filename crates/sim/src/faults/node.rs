//! A node: the agent's real machine, over a spool and processes that are models.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_model::agent::{Order, Registration, Report, StepOutcome, TerminationCause};
use sluice_model::ids::AttemptId;
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, NodeSpec};
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;
use sluice_model::view::{AgentView, Load};
use sluice_noded::machine::{
    Allegiance, Call, CallId, Effect, Event, History, Machine, Policy, Progress, Start,
};
use sluice_noded::task::{Task, TaskEnd};

use super::menu::{Fault, GPUS, Sabotage};
use super::world::World;

const KILLED: StepOutcome = StepOutcome::Exited(ExitStatus { code: 0, signal: 9 });

pub struct Node {
    pub spec: NodeSpec,
    agent: Option<Agent>,
    pub spool: BTreeMap<AttemptId, History>,
    /// As much of the spool as a reboot is sure to leave, since nothing in it is synced.
    synced: BTreeMap<AttemptId, History>,
    incarnation: u64,
    allegiance: Option<Allegiance>,
    pub processes: BTreeMap<u64, Process>,
    booted: Timestamp,
    pub cut_until: Timestamp,
    /// How far its clock is ahead, in milliseconds.
    pub skew: i64,
}

struct Agent {
    machine: Machine,
    stream: Option<usize>,
    started: Timestamp,
    /// The commands that have called, each with the GPUs of its step here.
    callers: BTreeMap<CallId, (usize, IndexSet)>,
}

pub struct Process {
    pub attempt: AttemptId,
    pub task: Task,
    pub gpus: IndexSet,
}

impl Node {
    pub fn new(spec: NodeSpec, booted: Timestamp) -> Self {
        let (agent, spool, synced, allegiance, processes, cut_until) = Default::default();
        Self { spec, agent, spool, synced, incarnation: 0, allegiance, processes, booted, cut_until, skew: 0 }
    }

    pub fn stream(&self) -> Option<usize> {
        self.agent.as_ref()?.stream
    }

    pub fn is_welcomed(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.machine.is_welcomed())
    }

    fn clock(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 + self.skew)
    }

    fn registration(&self, agent: &Agent) -> Registration {
        Registration {
            node: self.spec.name.clone(),
            incarnation: self.incarnation,
            store: agent.machine.store(),
            held: agent.machine.held(),
            hardware: self.spec.hardware,
            gpus: vec![Gpu::default(); GPUS as usize],
            agent: AgentView {
                booted: self.clock(self.booted),
                started: agent.started,
                ..AgentView::default()
            },
            ..Registration::default()
        }
    }
}

impl World {
    pub fn start_agent(&mut self, index: usize) {
        let settings = &self.config.agent;
        let (serial_hooks, contain) = (settings.prolog_flags.serial, settings.prolog_flags.contain);
        let policy = Policy { has_epilog: !settings.epilog.is_empty(), serial_hooks, contain };
        let node = &mut self.nodes[index];
        node.spool.retain(|_, history| *history != History::default());
        let (held, started) = (node.spool.clone().into_iter().collect(), node.clock(self.now));
        let (machine, effects) = Machine::recover(policy, node.allegiance, held, started);
        node.agent = Some(Agent { machine, stream: None, started, callers: BTreeMap::new() });
        self.carry_out(index, effects);
        self.connect(index);
    }

    /// Returns false if it was not running.
    fn end_agent(&mut self, index: usize) -> bool {
        let Some(agent) = self.nodes[index].agent.take() else { return false };
        agent.stream.into_iter().for_each(|stream| self.send_up(stream, None));
        agent.callers.into_values().for_each(|(command, _)| self.kill_command(command));
        true
    }

    pub fn kill_agent(&mut self, index: usize) {
        if self.end_agent(index) {
            self.tell(|| format!("n{}'s agent is killed", index + 1));
            let pause = if self.rng.u8(0..4) == 0 { 0..90_000 } else { 0..2000 };
            self.after(pause, move |world| world.start_agent(index));
        }
    }

    pub fn reboot(&mut self, index: usize) {
        self.nodes[index].stream().into_iter().for_each(|stream| self.break_stream(stream));
        if !self.end_agent(index) {
            return;
        }
        self.tell(|| format!("n{} reboots", index + 1));
        let (is_lost, goes_back) = (self.strikes(Fault::SpoolLost, 3), self.strikes(Fault::SpoolGoesBack, 2));
        let (incarnation, keeps_it) = (self.serial(), self.is_sabotaged(Sabotage::LostSpoolKeepsIncarnation));
        let (now, node) = (self.now, &mut self.nodes[index]);
        node.processes.clear();
        (node.booted, node.incarnation) = (now, if keeps_it { node.incarnation } else { incarnation });
        if is_lost {
            (node.spool, node.synced, node.allegiance) = Default::default();
        } else if goes_back {
            node.spool = node.synced.clone();
        }
        let at = node.clock(now);
        for history in node.spool.values_mut() {
            history.terminating = Some(TerminationCause::NodeFailure);
            for task in Vec::from_iter(history.running()) {
                let outcome = if task.is_hook() { TaskEnd::SUCCESS } else { StepOutcome::Lost };
                history.tasks.insert(task, Progress::Ended(TaskEnd::new(outcome, at)));
            }
        }
        self.after(1000..120_000, move |world| world.start_agent(index));
    }

    fn connect(&mut self, index: usize) {
        let node = &self.nodes[index];
        let Some(agent) = node.agent.as_ref().filter(|agent| agent.stream.is_none()) else { return };
        let is_reachable = node.cut_until <= self.now && self.controllers.contains_key(&self.store.epoch);
        if !is_reachable || !agent.machine.may_register() {
            return self.after(10..1000, move |world| world.connect(index));
        }
        let (registration, stream) = (node.registration(agent), self.open_stream(index));
        self.nodes[index].agent.iter_mut().for_each(|agent| agent.stream = Some(stream));
        if self.strikes(Fault::StreamStalls, 10) {
            self.stall_stream(stream);
        }
        self.report(index, Report::Register(registration.into()));
    }

    fn detach(&mut self, index: usize) {
        if let Some(stream) = self.nodes[index].agent.as_mut().and_then(|agent| agent.stream.take()) {
            self.send_up(stream, None);
            self.handle(index, Event::Disconnected);
            self.after(0..20, move |world| world.connect(index));
        }
    }

    fn report(&mut self, index: usize, report: Report) {
        let Some(stream) = self.nodes[index].stream() else { return };
        if !matches!(report, Report::Heartbeat(_)) {
            self.tell(|| format!("n{} on stream {stream} says {}", index + 1, describe_report(&report)));
        }
        self.send_up(stream, Some(report));
    }

    /// `None` is the stream's end.
    pub fn receive(&mut self, stream: usize, order: Option<Order>) {
        let index = self.streams[stream].node;
        if self.nodes[index].stream() != Some(stream) {
            return;
        }
        self.tell(|| format!("n{} on stream {stream} hears {}", index + 1, describe_order(order.as_ref())));
        match order {
            None | Some(Order::Reconfigure) => self.detach(index),
            Some(order) => {
                if let Order::Welcome(welcome) = order {
                    self.beat(index, stream, welcome.heartbeat_ms.into());
                }
                self.handle(index, Event::Order(order));
            }
        }
    }

    fn beat(&mut self, index: usize, stream: usize, period: u64) {
        self.after(period..period + 1, move |world| {
            if world.nodes[index].stream() == Some(stream) {
                world.report(index, Report::Heartbeat(Load::default()));
                world.handle(index, Event::Time);
                world.beat(index, stream, period);
            }
        });
    }

    /// A command shows its permit. It gives up if it cannot reach the node.
    pub fn take_call(&mut self, index: usize, command: usize, call: Call) {
        let is_reachable = self.nodes[index].cut_until <= self.now;
        match self.nodes[index].agent.as_mut().filter(|_| is_reachable) {
            Some(agent) => {
                agent.callers.insert(call.id, (command, call.share.gpus.clone()));
                self.handle(index, Event::Called(call));
            }
            None => self.kill_command(command),
        }
    }

    fn handle(&mut self, index: usize, event: Event) {
        let now = self.nodes[index].clock(self.now);
        let effects = self.nodes[index].agent.as_mut().map(|agent| agent.machine.handle(event, now));
        self.carry_out(index, effects.unwrap_or_default());
    }

    fn carry_out(&mut self, index: usize, effects: Vec<Effect>) {
        for effect in effects {
            if self.strikes(Fault::AgentKilledAmidWrites, 100) {
                self.kill_agent(index);
            }
            if self.nodes[index].agent.is_none() {
                return;
            }
            self.apply(index, effect);
            if self.rng.u8(0..20) == 0 {
                self.nodes[index].synced = self.nodes[index].spool.clone();
            }
        }
    }

    fn apply(&mut self, index: usize, effect: Effect) {
        let (serial, node) = (self.serial(), &mut self.nodes[index]);
        let mut caller = |call| node.agent.as_mut()?.callers.remove(&call);
        match effect {
            Effect::Send(report) => self.report(index, report),
            Effect::SaveGrant(grant) => {
                node.spool.entry(grant.attempt).or_default().grant = Some(Arc::clone(&grant))
            }
            Effect::SaveTermination(order) => {
                node.spool.entry(order.attempt).or_default().terminating = Some(order.cause)
            }
            Effect::SaveAllegiance(allegiance) => node.allegiance = Some(allegiance),
            Effect::RenewIncarnation => node.incarnation = serial,
            Effect::Erase(attempt) => drop(node.spool.remove(&attempt)),
            Effect::EraseStep(spent) => {
                let history = node.spool.entry(spent.attempt).or_default();
                history.spent.insert(spent.step);
                history.tasks.remove(&Task::Step(spent.step));
            }
            Effect::Start(start) => {
                let gpus = start.call.and_then(caller).map(|(_, gpus)| gpus);
                self.start_process(index, &start, gpus);
            }
            Effect::Tell(attempt, task, Order::Terminate(_) | Order::TerminateStep(_)) => {
                let told = node
                    .processes
                    .iter()
                    .find(|(_, process)| (process.attempt, process.task) == (attempt, task));
                if let Some((&pid, _)) = told {
                    let grace = self.config.agent.kill_wait.as_millis() as u64;
                    self.after(0..grace, move |world| world.end_process(index, pid, KILLED));
                }
            }
            Effect::Refuse(call, _) => {
                caller(call).into_iter().for_each(|(command, _)| self.kill_command(command))
            }
            Effect::Detach(_) => self.detach(index),
            Effect::Tell(..) | Effect::Pass(..) | Effect::EraseTask(..) => {}
        }
    }

    fn start_process(&mut self, index: usize, start: &Start, step_gpus: Option<IndexSet>) {
        let (attempt, task, pid) = (start.grant.attempt, start.task, self.serial());
        let gpus = step_gpus.unwrap_or_else(|| start.grant.share.gpus.clone());
        let process =
            Process { attempt, task, gpus: if task.is_hook() { IndexSet::default() } else { gpus } };
        self.tell(|| format!("n{} starts {attempt}.{task} on GPUs {}", index + 1, process.gpus));
        self.check_start(index, &process);
        self.nodes[index].spool.entry(attempt).or_default().tasks.insert(task, Progress::Running);
        self.nodes[index].processes.insert(pid, process);
        let failed = StepOutcome::Exited(ExitStatus { code: 1, signal: 0 });
        let (length, outcome) = match task {
            Task::EXTERN => return,
            Task::BATCH if self.is_sabotaged(Sabotage::ScriptsNeverEnd) => return,
            _ if self.strikes(Fault::LaunchFails, 30) => (0..50, StepOutcome::NodeFault("it broke".into())),
            _ if task.is_hook() => (0..1500, TaskEnd::SUCCESS),
            _ if self.strikes(Fault::SupervisorVanishes, 20) => (0..10_000, StepOutcome::Lost),
            _ => match self.rng.u8(0..10) {
                0 => (0..10_000, failed),
                1 => (0..100_000, TaskEnd::SUCCESS),
                2..5 => (0..20, TaskEnd::SUCCESS),
                _ => (0..15_000, TaskEnd::SUCCESS),
            },
        };
        self.after(length, move |world| world.end_process(index, pid, outcome));
    }

    fn end_process(&mut self, index: usize, pid: u64, outcome: StepOutcome) {
        let lives_on = outcome == KILLED && self.is_sabotaged(Sabotage::KilledProcessLives);
        let node = &mut self.nodes[index];
        let Some(process) = node.processes.remove(&pid) else { return };
        let (attempt, task, end) =
            (process.attempt, process.task, TaskEnd::new(outcome, node.clock(self.now)));
        node.spool.entry(attempt).or_default().tasks.insert(task, Progress::Ended(end.clone()));
        if lives_on {
            node.processes.insert(u64::MAX - pid, process);
        }
        if task == Task::BATCH && end.succeeded() {
            self.witness.succeeded.insert(attempt);
        }
        self.handle(index, Event::TaskEnded(attempt, task, end));
    }
}

fn describe_report(report: &Report) -> String {
    match report {
        Report::Register(own) => format!("Register, as incarnation {} with {:?}", own.incarnation, own.held),
        other => format!("{other:?}"),
    }
}

fn describe_order(order: Option<&Order>) -> String {
    match order {
        None => "its end".into(),
        Some(Order::Allocate(grant)) => format!("Allocate {} with GPUs {}", grant.attempt, grant.share.gpus),
        Some(Order::LaunchBatch(launch)) => format!("LaunchBatch {}", launch.attempt),
        Some(other) => format!("{other:?}"),
    }
}
