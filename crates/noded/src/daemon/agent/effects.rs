//! Carries out what the node's machine decides.

use sluice_model::agent::{Report, TerminationCause};
use sluice_model::dataset::CachedVersions;
use tracing::{error, info};

use super::{Agent, now};
use crate::machine::{Effect, Event};
use crate::spool::Record;

impl Agent {
    pub(super) fn handle(&mut self, event: Event) {
        let effects = self.machine.handle(event, now());
        self.carry_out(effects);
    }

    pub(super) fn carry_out(&mut self, effects: Vec<Effect>) {
        self.tell_occupants();
        self.board.post(|standing| {
            (standing.is_registered, standing.jobs) =
                (self.machine.is_welcomed(), self.machine.grants().count())
        });
        if self.node.config.gpus.runs_mps(&self.node.spec.name)
            && effects.iter().any(|effect| matches!(effect, Effect::Erase(_)))
        {
            self.runner.mps.stop_unused(&self.node, self.machine.grants());
        }
        for effect in effects {
            if let Err(error) = self.apply(effect) {
                error!("{error:#}");
                if self.machine.is_welcomed() {
                    self.send(&Report::Drain(format!("{error:#}")));
                }
            }
        }
    }

    pub(super) fn take_readings(&mut self, readings: sluice_model::gpu::Readings) {
        self.board.post(|standing| standing.gpus.clone_from(&readings.gpus));
        if self.machine.is_welcomed() {
            self.send(&Report::Readings(readings));
        }
    }

    pub(super) fn tell_of_cache(&mut self) {
        let versions = crate::stage::cached_versions(&self.node.cache());
        if self.machine.is_welcomed() && versions != self.told_cached {
            self.told_cached.clone_from(&versions);
            self.send(&Report::Cached(CachedVersions { versions }));
        }
    }

    /// An error is the spool's.
    fn apply(&mut self, effect: Effect) -> anyhow::Result<()> {
        let spool = self.runner.spool();
        match effect {
            Effect::SaveGrant(grant) => {
                let folder = spool.folder(grant.attempt);
                if grant.spec.resources.is_elastic {
                    folder.write_hosts(&grant.node_list)?;
                }
                folder.append(&Record::Granted(grant))?
            }
            Effect::SaveTermination(order) => {
                if order.cause == TerminationCause::Superseded {
                    info!(
                        "job {}: abandoned by the controller, so what is left of it is killed",
                        order.attempt
                    );
                }
                spool.folder(order.attempt).append(&Record::Terminating(order))?
            }
            Effect::RenewIncarnation => self.runner.renew_incarnation()?,
            Effect::Erase(id) => spool.folder(id).erase()?,
            Effect::EraseTask(id, task) => spool.folder(id).erase_task(task)?,
            Effect::EraseStep(spent) => spool.folder(spent.attempt).erase_step(spent.step)?,
            Effect::SaveAllegiance(allegiance) => self.runner.save_allegiance(allegiance)?,
            Effect::Send(report) => self.send(&report),
            Effect::Start(start) => {
                let caller = start.call.and_then(|call| self.callers.remove(&call));
                self.runner.start(&self.node, start, caller);
            }
            Effect::Pass(call, id, task) => {
                self.callers.remove(&call).into_iter().for_each(|caller| self.runner.pass(id, task, caller));
            }
            Effect::Refuse(call, why) => {
                self.callers
                    .remove(&call)
                    .into_iter()
                    .for_each(|caller| self.door.refuse(caller, why.clone()));
            }
            Effect::Tell(id, task, order) => self.runner.tell(id, task, order),
            Effect::Detach(why) => self.detach(Some(why.into())),
        }
        Ok(())
    }
}
