//! scancel and scontrol on one step, and what a node that was away has missed of them.

use sluice_model::access::Caller;
use sluice_model::agent::{Order, SignalOrder};
use sluice_model::command::{JobAction, JobChanges, SignalRequest};
use sluice_model::ids::{JobId, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::{Signal, SignalScope};
use sluice_model::time::TimeLimit;

use crate::machine::Machine;
use crate::machine::signals::{check_signal, keep_missed, take_missed};
use crate::record::{JobRecord, LiveStep};

impl Machine {
    pub(in crate::machine) fn act_on_step(
        &mut self,
        caller: &Caller,
        job: &JobRecord,
        step: StepId,
        action: &JobAction,
    ) -> Result<(), Rejection> {
        self.state.check_command(caller, job)?;
        if job.ending.is_some() {
            return Err(RejectionKind::AlreadyDone.into());
        }
        let step = self.state.step_of(job, step).cloned().ok_or(RejectionKind::InvalidJobId)?;
        if job.owner.uid != caller.uid {
            self.overridden.push((job.id, job.owner.clone()));
        }
        match action {
            JobAction::Cancel => self.kill_step(step.id(), caller.uid),
            JobAction::Signal(SignalRequest { signal, .. }) => {
                check_signal(*signal)?;
                for part in step.part_ids() {
                    self.step(part).inspect(|part| self.signal_step(part, *signal));
                }
            }
            JobAction::Update(changes) => return self.change_step_limit(job, &step, changes),
            _ => return Err(RejectionKind::InvalidRequest.because("that is done to a job, not to a step")),
        }
        Ok(())
    }

    fn signal_step(&mut self, step: &LiveStep, signal: Signal) {
        let id = step.id();
        let order =
            SignalOrder { attempt: id.attempt, signal, scope: SignalScope::Steps, step: Some(id.step) };
        self.order_step(step, &Order::Signal(order));
        let away = step.named(&step.nodes).filter(|(_, node)| !self.is_connected(node));
        let away: IndexSet = away.map(|(position, _)| position).collect();
        if !away.is_empty() {
            self.edit_step(id, |step| keep_missed(&mut step.missed_signals, order, away));
        }
    }

    /// The job's limit still applies, so an owner may also raise a step's.
    fn change_step_limit(
        &mut self,
        job: &JobRecord,
        step: &LiveStep,
        changes: &JobChanges,
    ) -> Result<(), Rejection> {
        let &JobChanges { time_limit, add_minutes, .. } = changes;
        if *changes != (JobChanges { time_limit, add_minutes, ..JobChanges::default() }) {
            return Err(RejectionKind::InvalidRequest.because("only a step's time limit can be changed"));
        }
        let old = step.record.time_limit.unwrap_or(self.state.time_limit(job));
        let added = || old.minutes()?.checked_add_signed(add_minutes?).filter(|sum| *sum > 0).map(TimeLimit);
        let invalid = || RejectionKind::InvalidTimeLimit.because("the limit must be at least a minute");
        let limit = time_limit.or_else(added).ok_or_else(invalid)?;
        let limit = Some(limit).filter(|limit| limit.minutes().is_some_and(|minutes| minutes > 0));
        for id in step.part_ids() {
            self.edit_step(id, |part| part.record.time_limit = limit);
            self.changes.steps.extend(self.step(id).map(|part| part.opening_record()));
        }
        Ok(())
    }

    /// Repeats the orders about a running job's steps to a node that has registered.
    pub(in crate::machine) fn reconcile_steps(&mut self, job: JobId, node: &str) {
        self.stirred.insert(job);
        let has_orders = |step: &LiveStep| step.stop.is_some() || !step.missed_signals.is_empty();
        let steps: Vec<_> = self.state.steps_of(job).filter(|step| has_orders(step)).cloned().collect();
        for step in steps {
            let (id, Some(position)) = (step.id(), step.position_on(node)) else { continue };
            let mut missed = Vec::new();
            self.edit_step(id, |step| missed = take_missed(&mut step.missed_signals, position));
            missed.into_iter().for_each(|order| self.order(node, Order::Signal(order)));
            if let Some(stop) = step.stop {
                self.order(node, stop.order(id));
            }
        }
    }
}
