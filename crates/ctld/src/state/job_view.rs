//! Jobs as clients see them. Priority, reason and expected start are worked out here, on reading.

use std::sync::Arc;

use sluice_model::hostlist;
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayPart, ArrayTasks};
use sluice_model::licenses::License;
use sluice_model::reason::Reason;
use sluice_model::signal::Signal;
use sluice_model::time::Timestamp;
use sluice_model::tres::{NamedCount, Tres};
use sluice_model::view::{JobDetail, JobView};
use sluice_sched::Standing;

use super::{Job, Snapshot};
use crate::record::{Hold, Run};

impl Snapshot {
    pub fn priority(&self, job: &Job) -> u32 {
        let computed = || {
            let standing = self.state.standing(job);
            job.partitions().iter().filter_map(|name| self.outlook.priority(&standing, &job.size, name)).max()
        };
        match &job.run {
            _ if job.hold.is_some() => 0,
            Some(run) => run.priority,
            None => computed().unwrap_or(1),
        }
    }

    /// Slurm's `Reason`, and what follows its name.
    pub fn reason(&self, job: &Job) -> (Reason, String) {
        let reason = match (&job.ending, &job.run, job.gate) {
            (Some(ending), ..) if ending.reason == Reason::RaisedSignal => {
                let signal = Signal(ending.exit.signal);
                return (ending.reason, format!(":{}({})", signal.0, signal.description()));
            }
            (Some(ending), ..) => ending.reason,
            (None, Some(run), _) if run.awaits_nodes => Reason::None,
            (None, Some(run), _) if run.in_controller_prolog || !run.in_prolog.is_empty() => Reason::Prolog,
            (None, Some(_), _) => job.hold.map_or(Reason::None, Hold::reason),
            (None, None, Some(Reason::ReservationDeleted)) if let Some(lost) = &job.spec.reservation => {
                return (Reason::Reservation, format!(" {} was deleted", lost.name));
            }
            (None, None, Some(gate)) => return (gate, self.state.gate_description(job, gate)),
            // It waits for a fellow component, whose hold is not its own.
            (None, None, None)
                if job.het.is_some()
                    && let Some(other) = self.state.components(job).find(|other| other.gate.is_some()) =>
            {
                other.gate.filter(|_| other.hold.is_none()).unwrap_or_default()
            }
            (None, None, None) => return self.queue_reason(job),
        };
        (reason, String::new())
    }

    fn start_and_end(&self, job: &Job, now: Timestamp) -> (Option<Timestamp>, Option<Timestamp>) {
        let ended = job.ending.as_ref().map(|ending| ending.at);
        let start = match &job.run {
            Some(run) => {
                return (
                    Some(run.start),
                    ended.or(Some(run.expected_end()).filter(|end| *end != Timestamp::NEVER)),
                );
            }
            None if ended.is_some() => return (ended, ended),
            None if job.gate == Some(Reason::BeginTime) => job.begin,
            None => self.outlook.planned(job.id).map(|planned| planned.start.max(now)),
        };
        (
            start,
            start.map(|start| self.state.time_limit(job).end(start)).filter(|end| *end != Timestamp::NEVER),
        )
    }

    /// `tasks` narrows a record of folded array tasks.
    pub fn job_view(&self, job: &Job, tasks: Option<IndexSet>, with_detail: bool, now: Timestamp) -> JobView {
        let (reason, reason_suffix) = self.reason(job);
        let (start, end) = self.start_and_end(job, now);
        let past = job.run.as_ref().filter(|_| !job.is_active()).map(|run| run.granted());
        let nodes: Vec<&str> = match &past {
            Some(allocation) => allocation.nodes().collect(),
            None => job.shares().map(|(_, share)| share.node.as_str()).collect(),
        };
        let tres = job.run.as_ref().map_or(&job.size.tres, |run| &run.allocated);
        let narrowed = |part: &ArrayPart| match tasks {
            Some(tasks) => ArrayPart { tasks: ArrayTasks::Folded(tasks), ..*part },
            None => part.clone(),
        };
        JobView {
            id: job.id,
            array: job.array.as_deref().map(narrowed),
            name: job.spec.name.clone(),
            uid: job.owner.uid,
            user: job.owner.user.clone(),
            partition: job.partitions().join(","),
            state: job.state(),
            reason,
            reason_suffix,
            priority: self.priority(job),
            time_limit: self.state.time_limit(job),
            run_seconds: job
                .run
                .as_ref()
                .map_or(0, |run| run.seconds_by(job.ending.as_ref().map_or(now, |ending| ending.at))),
            submitted: job.submitted,
            start,
            end,
            node_list: hostlist::fold(&nodes),
            node_count: if nodes.is_empty() { tres.nodes as u32 } else { nodes.len() as u32 },
            cpu_count: tres.cpus as u32,
            detail: with_detail.then(|| self.job_detail(job).into()),
            het: job.het,
        }
    }

    fn job_detail(&self, job: &Job) -> JobDetail {
        let run = job.run.as_deref();
        let planned = self.outlook.planned(job.id).filter(|_| job.is_pending());
        let standing = self.state.standing(job);
        JobDetail {
            owner: (*job.owner).clone(),
            spec: job.spec.clone(),
            dependency: job.dependency.clone(),
            eligible: job.eligible,
            association: self.state.charge(job).association,
            accruing_since: standing.accruing_since,
            licenses: run.map(|run| License::all_in(&run.allocated).collect()).unwrap_or_default(),
            suspended_at: run.and_then(|run| run.suspended_at),
            seconds_before_suspend: run.and_then(|run| Some(run.seconds_by(run.suspended_at?))).unwrap_or(0),
            restarts: job.restarts,
            exit: job
                .ending
                .as_ref()
                .map(|ending| ending.exit)
                .or((job.hold == Some(Hold::SpecialExit)).then_some(job.last_exit))
                .unwrap_or_default(),
            tasks: job.size.tasks,
            memory: run.map_or(job.size.memory, |run| run.memory),
            whole_nodes: job.size.whole_nodes,
            requested: self.tracked(job.size.tres.clone()),
            allocated: run.map(|run| self.tracked(run.allocated.clone())).unwrap_or_default(),
            allocation: run.map(|run| Arc::unwrap_or_clone(run.granted())).unwrap_or_default(),
            planned_nodes: planned.map(|planned| planned.nodes.clone()).unwrap_or_default(),
            system_comment: job.note.clone(),
            derived_exit: job.derived_exit(),
            attempt_state: job.attempt_state(),
            failed_node: job.ending.as_ref().and_then(|ending| ending.failed_node.clone()),
            preemptible_from: self.state.preemptible_from(job),
            preempted_at: run.and_then(|run| run.eviction).map(|eviction| eviction.at),
            priorities: self.priorities(job, &standing),
            billing_millionths: run.map_or(0, |run| (self.price(run) * 1e6).round() as u64),
            core_sharing: self.state.core_sharing(job),
            resized: run.and_then(|run| run.earlier_sizes.last()).map(|size| size.until),
        }
    }

    fn priorities(&self, job: &Job, standing: &Standing) -> Vec<NamedCount> {
        let names =
            job.spec.partitions.iter().filter(|_| job.spec.partitions.len() > 1 && job.hold.is_none());
        let within = |name: &String| {
            Some(NamedCount {
                name: name.clone(),
                count: self.outlook.priority(standing, &job.size, name)?.into(),
            })
        };
        names.filter_map(within).collect()
    }

    fn price(&self, run: &Run) -> f64 {
        let weights =
            self.state.partition(&run.partition).map_or(&[][..], |partition| &partition.billing_weights);
        self.state.config.priority.billing.price(weights, &run.allocated)
    }

    /// Leaves out what `AccountingStorageTRES` does not name.
    pub(super) fn tracked(&self, mut tres: Tres) -> Tres {
        let tracked = &self.state.config.accounting.tracked_gres;
        tres.named.retain(|entry| tracked.iter().any(|name| name.eq_ignore_ascii_case(&entry.name)));
        tres
    }
}
