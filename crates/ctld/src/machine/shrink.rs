//! A running job gives nodes back: `scontrol update` with `NumNodes` or `NodeList`.

use std::sync::Arc;

use sluice_model::accounting::EarlierSize;
use sluice_model::agent::TerminationCause;
use sluice_model::allocation::Allocation;
use sluice_model::command::JobChanges;
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};

use super::Machine;
use crate::record::{JobRecord, Run};

impl Machine {
    /// The positions of the nodes that a running job would keep, if the changes say.
    pub(super) fn kept_nodes(
        &self,
        job: &JobRecord,
        changes: &JobChanges,
    ) -> Result<Option<IndexSet>, Rejection> {
        let Some(run) = job.running() else { return Ok(None) };
        if run.awaits_nodes
            && (changes.required_nodes.is_some() || changes.max_nodes.or(changes.min_nodes).is_some())
        {
            return Err(RejectionKind::JobPending.because("its nodes are still starting"));
        }
        let kept: IndexSet = match (&changes.required_nodes, changes.max_nodes.or(changes.min_nodes)) {
            (Some(names), _) => {
                let position = |name: &String| {
                    let why = || {
                        RejectionKind::InvalidNodeName
                            .because(format!("{name} is not one of the job's nodes"))
                    };
                    job.position_on(job.attempt(), name).ok_or_else(why)
                };
                names.items.iter().map(position).collect::<Result<_, _>>()?
            }
            (None, _) if changes.min_nodes > Some(run.nodes.len()) => {
                return Err(RejectionKind::JobNotPending.because("a running job can shrink, but not grow"));
            }
            (None, Some(count)) => run.nodes.iter().take(count as usize).collect(),
            (None, None) => return Ok(None),
        };
        if kept.is_empty() {
            return Err(RejectionKind::InvalidNodeCount.because("the job must keep a node"));
        }
        if job.has_script() && !kept.contains(0) {
            let why = format!("the job must keep {}, which runs its script", run.allocation.shares[0].node);
            return Err(RejectionKind::InvalidNodeName.because(why));
        }
        if kept != run.nodes && !self.state.config.jobs.may_shrink {
            return Err(RejectionKind::Disabled.because("SchedulerParameters has disable_job_shrink"));
        }
        Ok(Some(kept))
    }

    /// The run on other nodes. From now on it is charged and accounted for those alone.
    pub(super) fn resized(&self, old: &Run, allocation: Arc<Allocation>, nodes: IndexSet) -> Run {
        let suspended_ms =
            old.suspended_ms + old.suspended_at.map_or(0, |since| self.now.since(since).as_millis() as u64);
        let (node_list, allocated) = (old.granted().node_list(), old.allocated.clone());
        let mut run = Run { in_prolog: old.in_prolog.intersection(&nodes), allocation, nodes, ..old.clone() };
        run.earlier_sizes.push(EarlierSize { until: self.now, suspended_ms, node_list, allocated });
        let licenses: Vec<_> = sluice_model::licenses::License::all_in(&run.allocated).collect();
        run.allocated = self.billed(&run.granted(), &licenses, &run.partition);
        run
    }

    /// The nodes that it leaves take other work once they have killed its processes and run its epilog.
    pub(super) fn shrink(&mut self, job: &JobRecord, kept: IndexSet, cause: TerminationCause) {
        let Some(old) = job.running().filter(|run| run.nodes != kept) else { return };
        for (_, share) in job.shares().filter(|(position, _)| !kept.contains(*position)) {
            self.abandon(&share.node, job.attempt(), cause);
        }
        let run = self.resized(old, old.allocation.clone(), kept);
        let job = JobRecord { run: Some(run.into()), ..job.clone() };
        self.put_job(job.clone());
        self.grant_all(&job);
        if !job.leads() && !old.in_prolog.is_empty() {
            self.launch_script_if_ready(&job);
        }
    }
}
