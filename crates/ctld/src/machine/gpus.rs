//! Single GPUs that go out of service, by a fault or by hand, and what becomes of their jobs.

use std::time::Duration;

use sluice_model::access::{Action, Caller};
use sluice_model::agent::{Notice, Order, TerminationCause};
use sluice_model::gpu::{FaultReach, GpuChange, GpuFault, GpuOutage, GpuRef};
use sluice_model::ids::AttemptId;
use sluice_model::index_set::IndexSet;
use sluice_model::job::JobState;
use sluice_model::node::{Gpu, NodeReason};
use sluice_model::reason::Reason;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_sched::NodeIndex;

use super::Machine;
use super::admission::check_length;
use super::ending::Sequel;
use crate::record::{Ending, Hold, JobRecord};

/// A job that loses a GPU this soon after each of so many starts may be what breaks them, and is held.
const EARLY: Duration = Duration::from_secs(3600);
const MOST_EARLY_LOSSES: u32 = 3;
const NOTE_MARK: &str = "; drained: ";

/// The instances of a GPU that is repartitioned come and go, so they are drained with it.
fn identity(gpu: &Gpu) -> Option<String> {
    if gpu.is_flexible { gpu.card().map(Into::into) } else { gpu.uuid.clone() }
}

impl Machine {
    /// It may be told again, which changes nothing.
    pub(super) fn gpu_failed(&mut self, index: NodeIndex, fault: GpuFault) {
        let GpuFault { id, gpu, uuid, reach, cause, mut attempts } = fault;
        let node = self.state.nodes[index].clone();
        let (name, reason) = (&node.spec.name, self.own_reason(&cause));
        let why = format!("GPU {name}:{gpu} failed: {}", reason.text);
        let outage = GpuOutage { gpu, uuid, reason, is_fault: true };
        let gpus = node.gpus();
        let struck: IndexSet =
            (0..).zip(&gpus).filter(|(at, gpu)| outage.covers(*at, gpu)).map(|(at, _)| at).collect();
        let is_same = |known: &GpuOutage| {
            known.uuid == outage.uuid && (known.uuid.is_some() || known.gpu == outage.gpu)
        };
        if reach == FaultReach::Layout {
            self.leave_layout(index, gpu, outage.reason);
        } else if reach >= FaultReach::Gpu
            && !struck.is_empty()
            && !node.record.gpu_outages.iter().any(|known| known.is_fault && is_same(known))
        {
            self.edit_node(index, |node| {
                let outages = &mut node.record_mut().gpu_outages;
                outages.retain(|known| !is_same(known));
                outages.push(outage.clone());
            });
            // A job may have been given it while the news was on its way. Positions mean nothing on an unfit node.
            let holders = self.state.shares_on(&node).filter(|(job, share)| {
                !node.record.invalid
                    && job.running().is_some()
                    && !share.visible_gpus().intersection(&struck).is_empty()
            });
            attempts.extend(holders.map(|(job, _)| job.attempt()));
        }
        if reach == FaultReach::Node {
            self.drain(name, &why);
        }
        attempts.into_iter().for_each(|attempt| self.lose_gpu(attempt, name, &why));
        self.order(name, Order::ForgetFault(id));
    }

    fn lose_gpu(&mut self, attempt: AttemptId, node: &str, why: &str) {
        let is_there = |job: &JobRecord| job.attempt() == attempt && job.position_on(attempt, node).is_some();
        let Some(job) = self.job(attempt.job).filter(|job| is_there(job)) else { return };
        // The fault may have crashed its script on another node before this one could tell.
        let has_crashed = job.ending.as_ref().is_some_and(|ending| ending.state == JobState::Failed);
        if job.running().is_none() && !has_crashed {
            return;
        }
        let leader = self.job(job.leader()).unwrap_or_else(|| job.clone());
        self.notify(&leader, &format!("*** JOB {}: {why} ***", job.id));
        if job.position_on(attempt, node).is_some_and(|position| job.outlives_its_node(position)) {
            self.lose_node(job.id, node);
            return self.set_note(job.id, why);
        }
        let is_early = job.run.as_ref().is_some_and(|run| self.now.since(run.start) < EARLY);
        let losses = if is_early { leader.early_gpu_losses + 1 } else { 0 };
        let hold = (losses >= MOST_EARLY_LOSSES).then_some(Hold::TooManyFailures);
        for id in [job.id, leader.id] {
            self.set_note(id, why);
            self.edit_job(id, |job| (job.lost_a_gpu, job.early_gpu_losses) = (true, losses));
        }
        let at = job.ending.as_ref().map_or(self.now, |ending| ending.at);
        let ending = Ending {
            failed_node: Some(node.into()),
            ..Ending::new(JobState::NodeFail, Reason::NodeDown, at)
        };
        let sequel = if job.may_be_requeued() { Sequel::Requeued(hold) } else { Sequel::Ends };
        if !has_crashed {
            return self.end_attempt(job.id, ending, TerminationCause::NodeFailure, sequel);
        }
        self.edit_job(job.id, |job| job.ending = Some(ending.into()));
        let Some(job) = self.job(job.id).filter(|job| job.may_be_requeued()) else { return };
        for component in self.fellows(&job).into_iter().chain([job]).filter(|job| job.ending.is_some()) {
            self.requeue_ended(&component, hold);
        }
    }

    /// Tells a running job something, in its output or through its srun or salloc, if either can be reached.
    pub(super) fn notify(&mut self, job: &JobRecord, text: &str) {
        match job.running() {
            Some(run) if job.is_batch() => {
                let notice = Notice { attempt: job.attempt(), text: text.into() };
                self.order(&run.allocation.shares[0].node, Order::Notify(notice));
            }
            Some(_) => _ = self.notify_allocation(job, text),
            None => {}
        }
    }

    /// Changes all of the GPUs or none. A job that has one keeps it.
    pub fn update_gpus(&mut self, caller: &Caller, change: &GpuChange) -> Result<(), Rejection> {
        if let Some(reason) = &change.reason {
            check_length("the reason", reason)?;
            if reason.trim().is_empty() {
                return Err(RejectionKind::InvalidRequest.because("a reason is needed to drain a GPU"));
            }
        }
        let indexes =
            change.gpus.iter().map(|named| self.find_gpus(caller, named)).collect::<Result<Vec<_>, _>>()?;
        let reason = change.reason.clone().map(|text| NodeReason { text, by: caller.uid, at: self.now });
        for (index, named) in indexes.into_iter().zip(&change.gpus) {
            let gpus = self.state.nodes[index].gpus();
            self.edit_node(index, |node| {
                let outages = &mut node.record_mut().gpu_outages;
                for (position, gpu) in named.gpus.iter().map(|position| (position, &gpus[position as usize]))
                {
                    let uuid = identity(gpu);
                    let is_lifted =
                        |known: &GpuOutage| reason.is_none() || (!known.is_fault && known.uuid == uuid);
                    outages.retain(|known| !(known.covers(position, gpu) && is_lifted(known)));
                    // The cause of a fault stays, with the last reason after it.
                    let faults =
                        outages.iter_mut().filter(|known| known.is_fault && known.covers(position, gpu));
                    for (known, reason) in faults.zip(&reason) {
                        let cause = known.reason.text.split(NOTE_MARK).next().unwrap_or_default();
                        known.reason.text = format!("{cause}{NOTE_MARK}{}", reason.text);
                    }
                    if let Some(reason) =
                        reason.clone().filter(|_| !outages.iter().any(|known| known.covers(position, gpu)))
                    {
                        outages.push(GpuOutage { gpu: position, uuid, reason, is_fault: false });
                    }
                }
            });
        }
        Ok(())
    }

    fn find_gpus(&self, caller: &Caller, GpuRef { node, gpus }: &GpuRef) -> Result<NodeIndex, Rejection> {
        let unknown =
            || RejectionKind::InvalidNodeName.because(format!("no node in service is named {node}"));
        self.check(caller, Action::ChangeNode(node))?;
        let index = *self.state.node_indexes.get(node).ok_or_else(unknown)?;
        let count = self.state.nodes[index].gpus().len() as u32;
        match gpus.last().filter(|last| *last >= count) {
            Some(_) if count == 0 => {
                Err(RejectionKind::InvalidRequest.because(format!("{node} has no GPUs")))
            }
            Some(last) => Err(RejectionKind::InvalidRequest
                .because(format!("{node} has no GPU {last}; its last is {}", count - 1))),
            None => Ok(index),
        }
    }
}
