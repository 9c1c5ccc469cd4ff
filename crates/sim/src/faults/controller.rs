//! The controller's event loop around its real machine and links, with a chance to fail at every commit.

use std::collections::{BTreeMap, BTreeSet};

use sluice_ctld::links::{LinkId, Links, MAX_QUEUED_ORDERS};
use sluice_ctld::machine::{Batch, Effect, ListenerId, Machine, Parting};
use sluice_ctld::rows::{Commit, JOBS, OutboxMarks};
use sluice_model::agent::{BatchLaunch, Order, Report};
use sluice_model::time::Timestamp;
use sluice_rpc::{ToWire, pb};
use tokio::sync::mpsc::{self, error::TryRecvError};
use tonic::Status;

use super::menu::{Fault, Sabotage};
use super::rules::Rule;
use super::world::{Action, World};

pub enum Message {
    /// On the stream of this number. `None` is its end.
    Report(usize, Option<Report>),
    /// Returns what happens once the batch is stored.
    Call(Box<dyn FnOnce(&mut Machine) -> Action>),
    Listen(ListenerId, Box<dyn FnOnce(&mut Machine)>),
    HangUp(ListenerId, Parting),
}

pub struct Controller {
    pub machine: Machine,
    epoch: u64,
    links: Links,
    /// What `links` has for each stream.
    outlets: BTreeMap<usize, mpsc::Receiver<Result<pb::Order, Status>>>,
    listeners: BTreeSet<ListenerId>,
    inbox: Vec<Message>,
    marks: OutboxMarks,
    pub delivered: u64,
    pub frozen_until: Timestamp,
    next_turn: Timestamp,
}

impl World {
    pub fn leader(&mut self) -> Option<&mut Controller> {
        self.controllers.get_mut(&self.store.epoch)
    }

    /// Any that ran before runs on until it tries to commit, and its nodes leave it in their own time.
    pub fn start_controller(&mut self) {
        if let Err(error) = self.store.take_over(&self.config.cluster_name) {
            return self.fail(Rule::StoreReadsBack, format!("{error:#}"));
        }
        let epoch = self.store.epoch;
        self.tell(|| format!("controller {epoch} starts"));
        self.load_controller(epoch);
        self.drop_lines(|line| line < epoch);
        self.leave_controllers_before(epoch);
    }

    fn load_controller(&mut self, epoch: u64) {
        let records = match self.store.load() {
            Ok(records) => records,
            Err(error) => return self.fail(Rule::StoreReadsBack, format!("{error:#}")),
        };
        self.check_loaded(&records);
        let marks = OutboxMarks { written: records.header.ledger_sequence, deleted: 0 };
        let machine = Machine::new(self.config.clone(), records, self.store.clock(self.now));
        let (links, outlets, listeners, inbox, delivered, frozen_until) = Default::default();
        let next_turn = Timestamp::NEVER;
        let controller = Controller {
            machine,
            epoch,
            links,
            outlets,
            listeners,
            inbox,
            marks,
            delivered,
            frozen_until,
            next_turn,
        };
        self.controllers.insert(epoch, controller);
        self.plan_turn(epoch, self.now);
    }

    pub fn kill_leader(&mut self) {
        if let Some(controller) = self.controllers.remove(&self.store.epoch) {
            self.bury(controller);
        }
    }

    fn bury(&mut self, controller: Controller) {
        let epoch = controller.epoch;
        self.tell(|| format!("controller {epoch} ends"));
        self.hang_up_on_all(epoch);
        let pause = if self.rng.u8(0..8) == 0 { 0..90_000 } else { 0..3000 };
        self.after(pause, move |world| {
            if world.store.epoch == epoch {
                world.start_controller();
            }
        });
    }

    fn hang_up_on_all(&mut self, epoch: u64) {
        self.drop_lines(|line| line == epoch);
        self.close_streams_of(epoch);
    }

    /// It is lost if that controller has ended.
    pub fn post(&mut self, epoch: u64, message: Message) {
        if let Some(controller) = self.controllers.get_mut(&epoch) {
            controller.inbox.push(message);
            let due = self.now + self.span(0..8);
            self.plan_turn(epoch, due);
        }
    }

    pub fn plan_turn(&mut self, epoch: u64, due: Timestamp) {
        let Some(controller) = self.controllers.get_mut(&epoch) else { return };
        let due = due.max(controller.frozen_until).max(self.now);
        if due < controller.next_turn {
            controller.next_turn = due;
            self.at(due, move |world| world.turn(epoch));
        }
    }

    fn turn(&mut self, epoch: u64) {
        let now = self.now;
        let Some(due) = self.controllers.get_mut(&epoch).filter(|controller| controller.next_turn == now)
        else {
            return;
        };
        due.next_turn = Timestamp::NEVER;
        if now < due.frozen_until {
            return self.plan_turn(epoch, now);
        }
        let Some(mut controller) = self.controllers.remove(&epoch) else { return };
        controller.machine.advance(self.store.clock(now));
        let inbox = std::mem::take(&mut controller.inbox);
        let replies =
            Vec::from_iter(inbox.into_iter().filter_map(|message| self.take(&mut controller, message)));
        let mut batch = controller.machine.finish_batch();
        if !batch.changes.is_empty() && epoch != self.store.epoch {
            return self.bury(controller);
        }
        match self.commit(&mut controller, &batch) {
            Some(Fault::DeathBeforeCommit | Fault::DeathAfterCommit) => return self.bury(controller),
            Some(Fault::DeathAmidOrders) => {
                batch.effects.truncate(self.rng.usize(..=batch.effects.len()));
                self.let_out(&mut controller, batch);
                return self.bury(controller);
            }
            Some(Fault::CommitFails | Fault::CommitSeemsToFail) => {
                self.hang_up_on_all(epoch);
                return self.load_controller(epoch);
            }
            Some(_) => {
                controller.frozen_until = now + self.span(1000..40_000);
                self.stall_orders_of(epoch, controller.frozen_until);
                self.after(0..5000, Self::start_controller);
            }
            None => {}
        }
        self.let_out(&mut controller, batch);
        let thaw = controller.frozen_until;
        replies.into_iter().for_each(|reply| self.at(thaw, reply));
        if self.rng.bool() {
            controller.machine.plan_ahead();
        }
        let wait = controller.machine.next_wakeup().map(|due| due.since(self.store.clock(now)).as_millis());
        self.controllers.insert(epoch, controller);
        self.plan_turn(epoch, Timestamp(now.0 + wait.unwrap_or(5000).clamp(1, 5000) as i64));
    }

    fn take(&mut self, controller: &mut Controller, message: Message) -> Option<Action> {
        let Controller { machine, links, outlets, listeners, .. } = controller;
        match message {
            Message::Report(stream, report) => {
                let node = self.nodes[self.streams[stream].node].spec.name.as_str();
                let link = LinkId { node: node.into(), number: stream as u64 };
                match report {
                    Some(Report::Register(registration)) => {
                        let (orders, outlet) = mpsc::channel(MAX_QUEUED_ORDERS);
                        outlets.insert(stream, outlet);
                        links.attach(link, orders, || machine.register(&registration));
                    }
                    _ if !links.is_current(&link) => {}
                    Some(report) => machine.report(node, report),
                    None => {
                        links.close(node);
                        machine.disconnect(node);
                    }
                }
            }
            Message::Call(call) => return Some(call(machine)),
            Message::Listen(listener, begin) => {
                listeners.insert(listener);
                begin(machine);
            }
            Message::HangUp(listener, parting) => {
                listeners.remove(&listener);
                machine.hang_up(listener, parting);
            }
        }
        None
    }

    /// Returns the fault that struck, if any.
    fn commit(&mut self, controller: &mut Controller, batch: &Batch) -> Option<Fault> {
        if batch.changes.is_empty() {
            return None;
        }
        self.store.commits += 1;
        self.count("commits");
        let scripted =
            self.script.only.filter(|(_, number)| *number == self.store.commits).map(|only| only.0);
        scripted.inspect(|fault| self.note(*fault));
        let fault =
            scripted.or_else(|| Fault::OF_A_COMMIT.into_iter().find(|fault| self.strikes(*fault, 80)));
        if !matches!(fault, Some(Fault::DeathBeforeCommit | Fault::CommitFails)) {
            let mut commit =
                Commit::new(&batch.changes, &batch.snapshot.state, controller.marks, controller.delivered);
            commit
                .writes
                .retain(|(table, _)| table.name != JOBS.name || !self.is_sabotaged(Sabotage::StoreDropsJobs));
            controller.marks = commit.marks;
            self.store.write(commit);
            self.check_committed(batch);
        }
        fault
    }

    fn let_out(&mut self, controller: &mut Controller, batch: Batch) {
        let epoch = controller.epoch;
        for effect in batch.effects {
            match effect {
                Effect::Order { node, order } => controller.send(&node, &order),
                Effect::Launch { node, attempt, allocation, script, context } => {
                    if epoch == self.store.epoch
                        && !(self.store.has_blob(script) && self.store.has_blob(context))
                    {
                        self.fail(Rule::NoJobLost, format!("the script of {attempt} is not in the store"));
                    }
                    let (allocation, (script, context, components)) =
                        ((*allocation).clone(), Default::default());
                    let launch = BatchLaunch { attempt, allocation, script, context, components };
                    controller.send(&node, &Order::LaunchBatch(launch.into()));
                }
                Effect::Disconnect(node) => controller.links.close_if_welcomed(&node),
                Effect::Tell(listener, news) if controller.listeners.contains(&listener) => {
                    if news.is_last() {
                        controller.listeners.remove(&listener);
                        controller.machine.hang_up(listener, Parting::CutOff);
                    }
                    self.at(controller.frozen_until, move |world| world.hear(listener, news));
                }
                Effect::Hook(hook) => {
                    let succeeded = !self.strikes(Fault::LaunchFails, 20);
                    let ended = move |machine: &mut Machine| -> Action {
                        machine.hook_ended(hook.kind, hook.attempt, succeeded);
                        Box::new(|_| {})
                    };
                    self.after(0..2000, move |world| world.post(epoch, Message::Call(Box::new(ended))));
                }
                _ => {}
            }
        }
        controller.outlets.retain(|stream, outlet| {
            loop {
                match outlet.try_recv() {
                    Ok(Ok(order)) => self.send_down(*stream, Some(order)),
                    Err(TryRecvError::Empty) => return true,
                    Ok(Err(_)) | Err(TryRecvError::Disconnected) => {
                        self.send_down(*stream, None);
                        return false;
                    }
                }
            }
        });
    }
}

impl Controller {
    fn send(&mut self, node: &str, order: &Order) {
        if !self.links.send(node, matches!(order, Order::Welcome(_)), order.to_wire()) {
            self.links.close(node);
            self.machine.disconnect(node);
        }
    }
}
