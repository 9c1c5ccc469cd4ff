//! The emulated nodes. They obey at once, and a job on them only counts down its run time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sluice_ctld::machine::Machine;
use sluice_model::agent::{Registration, Released, Report, StepEnded, StepOutcome};
use sluice_model::allocation::Allocation;
use sluice_model::ids::{AttemptId, StepId};
use sluice_model::node::InitialState;
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;

use super::history::{Outcome, Size};

/// Registers every node as it is configured. Returns what those in service have for jobs.
pub fn register(machine: &mut Machine) -> Result<Size> {
    let state = machine.state().clone();
    let in_a_partition: BTreeSet<_> =
        state.partitions.iter().flat_map(|partition| &partition.nodes).collect();
    let mut capacity = Size::default();
    for node in &state.nodes {
        let (spec, gpus) = (&node.spec, node.gpus());
        if spec.state == InitialState::Unknown && in_a_partition.contains(&spec.name) {
            let cores = spec.hardware.cores().saturating_sub(spec.reserved_cores.len());
            capacity.nodes += 1;
            capacity.cpus += u64::from(cores) * u64::from(spec.hardware.threads_per_core);
            capacity.gpus += gpus.len() as u64;
        }
        let (node, hardware) = (spec.name.clone(), spec.hardware);
        machine.register(&Registration {
            node,
            incarnation: 1,
            hardware,
            gpus,
            ..Registration::default()
        })?;
    }
    Ok(capacity)
}

pub fn release(node: &str, attempt: AttemptId, machine: &mut Machine) {
    machine.report(node, Report::Released(Released { attempt, epilog_failed: false }));
}

struct Process {
    /// Its job's position in the trace.
    index: usize,
    allocation: Arc<Allocation>,
    /// What it had left to run when it last started, resumed or stopped.
    left: Duration,
    /// `None` while it is suspended.
    running_since: Option<Timestamp>,
}

#[derive(Default)]
pub struct Nodes {
    processes: BTreeMap<AttemptId, Process>,
    exits: BTreeSet<(Timestamp, AttemptId)>,
    pub busy: Size,
}

impl Nodes {
    pub fn next_exit(&self) -> Option<(Timestamp, AttemptId)> {
        self.exits.first().copied()
    }

    pub fn process_count(&self) -> usize {
        self.processes.len()
    }

    /// A job that was requeued begins again from nothing.
    pub fn launch(
        &mut self,
        attempt: AttemptId,
        allocation: Arc<Allocation>,
        (index, run): (usize, Duration),
        now: Timestamp,
        outcomes: &mut [Outcome],
    ) {
        if self.processes.contains_key(&attempt) {
            return;
        }
        let (outcome, shares) = (&mut outcomes[index], &allocation.shares);
        outcome.first_start.get_or_insert(now);
        (outcome.node_list, outcome.last_run) = (allocation.node_list(), Duration::ZERO);
        outcome.size = Size {
            nodes: shares.len() as u64,
            cpus: shares.iter().map(|share| u64::from(share.cpus)).sum(),
            gpus: shares.iter().map(|share| u64::from(share.gpus.len())).sum(),
        };
        self.processes.insert(attempt, Process { index, allocation, left: run, running_since: None });
        self.resume(attempt, now, outcomes);
    }

    pub fn resume(&mut self, attempt: AttemptId, now: Timestamp, outcomes: &[Outcome]) {
        let Some(process) = self.processes.get_mut(&attempt).filter(|own| own.running_since.is_none()) else {
            return;
        };
        process.running_since = Some(now);
        self.exits.insert((now + process.left, attempt));
        let size = outcomes[process.index].size;
        (self.busy.cpus, self.busy.gpus) = (self.busy.cpus + size.cpus, self.busy.gpus + size.gpus);
    }

    /// Counts what the attempt has used. Returns its job's outcome if it was running.
    pub fn pause<'a>(
        &mut self,
        attempt: AttemptId,
        now: Timestamp,
        outcomes: &'a mut [Outcome],
    ) -> Option<&'a mut Outcome> {
        let process = self.processes.get_mut(&attempt)?;
        let since = process.running_since.take()?;
        self.exits.remove(&(since + process.left, attempt));
        let (outcome, ran) = (&mut outcomes[process.index], now.since(since));
        process.left = process.left.saturating_sub(ran);
        (outcome.last_run, outcome.total_run) = (outcome.last_run + ran, outcome.total_run + ran);
        outcome.cpu_seconds += outcome.size.cpus as f64 * ran.as_secs_f64();
        outcome.gpu_seconds += outcome.size.gpus as f64 * ran.as_secs_f64();
        (self.busy.cpus, self.busy.gpus) =
            (self.busy.cpus - outcome.size.cpus, self.busy.gpus - outcome.size.gpus);
        Some(outcome)
    }

    /// Ends an attempt that is still here, and has all its nodes say so.
    pub fn end(
        &mut self,
        attempt: AttemptId,
        exit: ExitStatus,
        now: Timestamp,
        machine: &mut Machine,
        outcomes: &mut [Outcome],
    ) {
        self.pause(attempt, now, outcomes);
        let Some(Process { allocation, .. }) = self.processes.remove(&attempt) else { return };
        let outcome = StepOutcome::Exited(exit);
        let ended = StepEnded { attempt, step: StepId::Batch, outcome, ended: now, usage: None };
        machine.report(&allocation.shares[0].node, Report::StepEnded(ended.into()));
        allocation.nodes().for_each(|node| release(node, attempt, machine));
    }

    pub fn holds(&self, attempt: AttemptId) -> bool {
        self.processes.contains_key(&attempt)
    }
}
