//! The agent's dealings with its GPUs' watcher, and the orders that later ones must wait for.

use std::collections::HashMap;

use sluice_model::agent::{Notice, Order, Report};
use sluice_model::gpu::Repartition;
use sluice_model::ids::{AttemptId, StepId};
use sluice_model::index_set::IndexSet;
use tracing::warn;

use super::{Agent, survey};
use crate::daemon::front::Contacts;
use crate::daemon::runner::Ended;
use crate::daemon::switching::{self, Switch};
use crate::machine::{Event, Machine};
use crate::spool::Spool;
use crate::task::Task;
use crate::telemetry::Occupant;
use crate::telemetry::courier::Courier;

pub(super) type StepGpus = HashMap<(AttemptId, StepId), IndexSet>;

pub(super) fn occupants(machine: &Machine, spool: &Spool, step_gpus: &StepGpus) -> Vec<Occupant> {
    let occupant = |(history, is_suspended): (&crate::machine::History, bool)| {
        let grant = history.grant.clone()?;
        let step = |task| match task {
            Task::Step(step) if task.is_linked() => {
                Some((step, step_gpus.get(&(grant.attempt, step)).cloned()))
            }
            _ => None,
        };
        let (steps, folder) = (history.running().filter_map(step).collect(), spool.folder(grant.attempt));
        Some(Occupant { is_suspended, is_ending: history.terminating.is_some(), steps, folder, grant })
    };
    machine.unreleased().filter_map(occupant).collect()
}

impl Agent {
    pub(super) fn send_courier(&mut self, contacts: &Contacts) -> anyhow::Result<()> {
        let config = &self.node.config;
        let courier = Courier {
            spool: self.runner.spool().root().into(),
            cluster: config.cluster_name.clone(),
            dbd: config.accounting.enabled.then(|| contacts.accounting_client()).transpose()?,
            written: self.monitor.profiles_written(),
        };
        self.courier = tokio::task::JoinSet::new();
        self.courier.spawn(courier.run());
        Ok(())
    }

    pub(super) fn tell_occupants(&mut self) {
        let occupants = occupants(&self.machine, self.runner.spool(), &self.step_gpus);
        self.step_gpus.retain(|&(attempt, step), _| {
            let runs = |own: &Occupant| {
                own.grant.attempt == attempt && own.steps.iter().any(|(other, _)| *other == step)
            };
            occupants.iter().any(runs)
                || self.callers.values().any(|caller| caller.admitted.layout().attempt == attempt)
        });
        self.monitor.set_occupants(occupants);
    }

    pub(super) fn send_faults(&mut self) {
        self.monitor.faults().into_iter().for_each(|fault| self.send(&Report::GpuFault(fault)));
    }

    pub(super) fn send_faults_if_welcomed(&mut self) {
        if self.machine.is_welcomed() {
            self.send_faults();
        }
    }

    /// A GPU's fault can crash a step before it is noticed, and the controller must hear of the fault first.
    pub(super) fn take_end(&mut self, (id, task, end): Ended) {
        let has_gpus = || {
            self.machine.grants().any(|grant| grant.attempt == id && !grant.share.visible_gpus().is_empty())
        };
        if self.monitor.has_driver() && !task.is_hook() && !end.succeeded() && has_gpus() {
            let checked = self.monitor.check();
            self.suspect_ends.spawn(async move {
                checked.await;
                (id, task, end)
            });
        } else {
            self.handle(Event::TaskEnded(id, task, end));
        }
    }

    /// The next job's turn must not begin until the last has left the GPUs, so no other order is taken meanwhile.
    pub(super) async fn switch(&mut self, attempt: AttemptId, switch: Switch) -> anyhow::Result<()> {
        let grant = self
            .machine
            .unreleased()
            .filter(|(history, _)| history.terminating.is_none())
            .find_map(|(history, _)| history.grant.as_deref().filter(|grant| grant.attempt == attempt));
        let folder = self.runner.spool().folder(attempt);
        let command = grant
            .filter(|_| self.machine.is_welcomed())
            .and_then(|grant| switching::command(&self.node, grant, folder, switch));
        if switch == Switch::In {
            self.handle(Event::Order(Order::Resume(attempt)));
        }
        if let Some(command) = command
            && let Err(error) = self.meanwhile(command).await?
        {
            warn!("job {attempt}: {error:#}");
            let text = format!("{error} on {}; see the node's log", self.node.spec.name);
            self.handle(Event::Order(Order::Notify(Notice { attempt, text })));
        }
        if switch == Switch::Out {
            self.handle(Event::Order(Order::Suspend(attempt)));
        }
        Ok(())
    }

    /// The registration that follows tells the controller what came of it.
    pub(super) async fn repartition(&mut self, order: Repartition) -> anyhow::Result<()> {
        // Once the controller has a registration that is under way, it decides afresh.
        if self.link.as_ref().is_none_or(|link| !link.is_welcomed()) {
            return Ok(());
        }
        let card = self.node.gpus.flexible_card(order.gpu);
        if !card.is_empty()
            && self.machine.grants().all(|grant| grant.share.visible_gpus().intersection(&card).is_empty())
        {
            self.meanwhile(self.monitor.repartition(order)).await?;
            match self.meanwhile(survey(&self.node.config, &self.node.spec, &self.runner)).await?? {
                Ok(node) => self.adopt(node),
                Err(error) => self.node.fault(format!("{error:#}")),
            }
            self.send_faults_if_welcomed();
        }
        self.register_again();
        Ok(())
    }
}
