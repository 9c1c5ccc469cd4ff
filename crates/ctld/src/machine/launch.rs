//! From the scheduler's decision to a running script: prologs, grants and the launch.

use std::sync::Arc;

use sluice_model::accounting::StepRecord;
use sluice_model::agent::{Grant, Order, PrologEnded};
use sluice_model::allocation::{Allocation, NodeShare};
use sluice_model::ids::{AttemptId, JobId, StepId};
use sluice_model::index_set::IndexSet;
use sluice_model::job::{ArrayTasks, JobState};
use sluice_model::licenses::License;
use sluice_model::signal::ExitStatus;
use sluice_model::spec::{JobSpec, MailEvent};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;
use sluice_sched::Start;

use super::{Effect, Hook, HookKind, Machine};
use crate::record::{JobRecord, Run};

impl Machine {
    pub(super) fn start(&mut self, first: Start) {
        let components = self.job(first.job).and_then(|job| job.het).map_or(1, |het| het.size);
        let mut started = Vec::from_iter(self.begin_run(first));
        for _ in 1..components {
            let next = self.scheduler.next_start(self.now);
            started.extend(next.and_then(|start| self.begin_run(start)));
        }
        // A heterogeneous job waits as one for the nodes of any component.
        if started.len() > 1 && started.iter().any(|job| job.running().is_some_and(|run| run.awaits_nodes)) {
            for job in &mut started {
                job.run.iter_mut().for_each(|run| run.awaits_nodes = true);
                self.put_job(job.clone());
            }
        }
        // The leader comes last, so that every node has its grant before the script.
        started.iter().rev().for_each(|job| self.launch(job));
    }

    fn begin_run(&mut self, start: Start) -> Option<JobRecord> {
        let folded = self.job(start.job).and_then(|job| Some(job.array.as_ref()?.first_index()));
        let id = folded.map_or(start.job, |index| self.split(start.job, ArrayTasks::One(index)));
        let mut job = self.job(id)?.record.clone();
        if let Some(reservation) = &start.reservation {
            Arc::make_mut(&mut job.spec).reservation = Some(reservation.reference());
        }
        self.suspend_victims(&job, &start.allocation);
        let awaits_nodes = self.wake(start.allocation.shares.iter().map(|share| share.node.as_str()));
        let run = Run { awaits_nodes, ..self.new_run(&job, start) };
        let mut steps = Vec::new();
        if job.has_script() {
            steps.push(step(&job, StepId::Batch, &run.allocation.shares[..1], self.now));
        }
        if self.state.config.agent.prolog_flags.contain {
            steps.push(StepRecord {
                allocated: run.allocated.clone(),
                ..step(&job, StepId::Extern, &run.allocation.shares, self.now)
            });
        }
        self.changes.steps.extend_from_slice(&steps);
        (job.run, job.steps, job.note, job.lost_a_gpu) = (Some(run.into()), steps, None, false);
        self.put_job(job.clone());
        self.mail(&job, MailEvent::Begin);
        Some(job)
    }

    pub(super) fn billed(&self, allocation: &Allocation, licenses: &[License], partition: &str) -> Tres {
        let mut tres = Tres::default();
        licenses.iter().for_each(|license| license.add_to(&mut tres));
        allocation.shares.iter().for_each(|share| tres.add(&share.tres()));
        let weights = self.state.partition(partition).map_or(&[][..], |partition| &partition.billing_weights);
        tres.billing = self.state.config.priority.billing.billing(weights, &tres);
        tres
    }

    fn new_run(&self, job: &JobRecord, start: Start) -> Run {
        let config = &self.state.config;
        let allocated = self.billed(&start.allocation, &start.licenses, &start.partition);
        let node_count = start.allocation.shares.len() as u32;
        let prolog_nodes = match config.agent.prolog.is_empty() {
            false if config.agent.prolog_flags.alloc => node_count,
            false => job.has_script().into(),
            // The report of a prolog, even of none, also tells when a launch is over.
            true => config.scheduling.max_gpu_launches.is_some().into(),
        };
        let prolog_due = IndexSet::below(node_count).difference(&IndexSet::below(prolog_nodes));
        let fault = job.note.as_ref().filter(|_| job.lost_a_gpu);
        Run {
            gpu_worth: self.state.gpu_worth(&start.allocation),
            idle_warned_at: None,
            restart_notice: fault.map(|why| format!("*** JOB {} RESTARTED: {why} ***", job.id)),
            cutoff: start.reservation.and_then(|reservation| self.cutoff(&reservation)),
            partition: start.partition,
            start: self.now,
            limit: start.limit.min(until_deadline(&job.spec, self.now)),
            priority: start.priority,
            memory: start.size.memory,
            exclusive_user: start.size.exclusive_user,
            allocation: Arc::new(start.allocation),
            nodes: IndexSet::below(node_count),
            allocated,
            in_controller_prolog: !config.controller.prolog.is_empty(),
            in_prolog: IndexSet::below(prolog_nodes),
            suspended_at: None,
            suspended_ms: 0,
            was_warned: false,
            time_mails_sent: Vec::new(),
            missed_signals: Vec::new(),
            prolog_due: Some(prolog_due).filter(|due| !due.is_empty() && !config.agent.prolog.is_empty()),
            next_step: 0,
            had_interactive_step: false,
            derived_exit: None,
            earlier_sizes: Vec::new(),
            eviction: None,
            awaits_turn: false,
            awaits_nodes: false,
        }
    }

    pub(super) fn edit_run(&mut self, id: JobId, edit: impl FnOnce(&mut Run)) {
        self.edit_job(id, |job| job.run.as_deref_mut().map_or((), edit));
    }

    /// The job, if this attempt of it is running or suspended.
    pub(super) fn running_attempt(&self, attempt: AttemptId) -> Option<JobRecord> {
        let job = self.state.jobs.get(&attempt.job)?;
        (job.attempt() == attempt && job.running().is_some()).then(|| job.record.clone())
    }

    pub(super) fn launch(&mut self, job: &JobRecord) {
        let Some(run) = job.running() else { return };
        if run.in_controller_prolog {
            return self.run_hook(HookKind::Prolog, job);
        }
        self.grant_all(job);
    }

    pub(super) fn grant_all(&mut self, job: &JobRecord) {
        let Some(run) = job.running() else { return };
        let node_list = run.granted().node_list();
        run.nodes.iter().for_each(|position| self.grant(job, position, &node_list));
    }

    /// Tells one node all that it should know of a running attempt.
    pub(super) fn grant(&mut self, job: &JobRecord, position: u32, node_list: &str) {
        let Some(run) = job.running().filter(|run| !run.is_held_back()) else { return };
        let share = &run.allocation.shares[position as usize];
        let array = job.array.as_deref().cloned();
        let grant = Grant {
            attempt: job.attempt(),
            owner: (*job.owner).clone(),
            spec: job.spec.clone(),
            array_shape: array
                .as_ref()
                .and_then(|part| self.state.arrays.get(&part.array))
                .map(|array| array.record.shape),
            array,
            partition: run.partition.clone(),
            start: run.start,
            end: Some(run.limit_end()).filter(|end| *end != Timestamp::NEVER),
            memory: run.memory,
            share: share.clone(),
            node_list: node_list.into(),
            node_count: run.allocated.nodes as u32,
            run_prolog: run.in_prolog.contains(position),
            het: job.het,
            core_sharing: Some(self.state.core_sharing(job)),
            last_state: job.last_state,
            restart_notice: run.restart_notice.clone(),
        };
        self.order(&share.node, Order::Allocate(grant.into()));
        if position == 0 && job.has_script() {
            self.launch_script_if_ready(job);
        }
    }

    /// The first node waits for its own prolog; the controller waits for the others'.
    pub(super) fn launch_script_if_ready(&mut self, job: &JobRecord) {
        let Some(job) = self.job(job.leader()).filter(|leader| leader.has_script()) else { return };
        let Some(run) = job.running() else { return };
        let no_hold = self.state.config.agent.prolog_flags.no_hold;
        let others_are_ready = self.state.components(&job).all(|component| {
            component.running().is_none_or(|run| {
                let waits_for_a_node =
                    run.in_prolog.last().is_some_and(|last| last > 0 || !component.leads());
                !run.is_held_back() && (no_hold || !waits_for_a_node)
            })
        });
        let node = &run.allocation.shares[0].node;
        if others_are_ready && self.is_connected(node) {
            let (node, allocation) = (node.clone(), run.granted());
            self.effects.push(Effect::Launch {
                node,
                attempt: job.attempt(),
                allocation,
                script: job.script,
                context: job.context,
            });
        }
    }

    pub(super) fn prolog_ended(&mut self, node: &str, report: &PrologEnded) {
        let Some(job) = self.running_attempt(report.attempt) else { return };
        let awaited = |position: &u32| job.running().is_some_and(|run| run.in_prolog.contains(*position));
        let Some(position) = job.position_on(report.attempt, node).filter(awaited) else { return };
        if !report.succeeded {
            self.drain(node, "Prolog error");
            if job.spec.resources.is_elastic && job.outlives_its_node(position) {
                return self.lose_node(job.id, node);
            }
            return self.prolog_failed(&job, format!("the prolog failed on {node}"));
        }
        self.edit_run(job.id, |run| run.in_prolog = run.in_prolog.difference(&position.into()));
        if let Some(job) = self
            .running_attempt(report.attempt)
            .filter(|job| (position > 0 || !job.leads()) && !self.state.config.agent.prolog_flags.no_hold)
        {
            self.launch_script_if_ready(&job);
        }
    }

    pub(super) fn run_hook(&mut self, kind: HookKind, job: &JobRecord) {
        let mut environment = self.script_environment(job);
        let context = if kind == HookKind::Prolog { "prolog_slurmctld" } else { "epilog_slurmctld" };
        environment.push(("SLURM_SCRIPT_CONTEXT", context.into()));
        let attempt = job.occupation().map_or(job.attempt(), |occupation| occupation.0);
        self.effects.push(Effect::Hook(Hook { kind, attempt, environment }));
    }

    pub fn hook_ended(&mut self, kind: HookKind, attempt: AttemptId, succeeded: bool) {
        if kind == HookKind::Epilog {
            return self.clean_up(attempt, |cleanup| cleanup.in_controller_epilog = false);
        }
        let Some(job) = self
            .running_attempt(attempt)
            .filter(|job| job.running().is_some_and(|run| run.in_controller_prolog))
        else {
            return;
        };
        if !succeeded {
            return self.prolog_failed(&job, "PrologSlurmctld failed".into());
        }
        self.edit_run(job.id, |run| run.in_controller_prolog = false);
        self.running_attempt(attempt).inspect(|job| self.launch(job));
        if !job.leads() {
            self.launch_script_if_ready(&job);
        }
    }
}

pub(super) fn until_deadline(spec: &JobSpec, now: Timestamp) -> TimeLimit {
    let minutes = spec.deadline.map(|deadline| deadline.since(now).as_secs() / 60);
    TimeLimit(minutes.and_then(|minutes| minutes.try_into().ok()).unwrap_or(u32::MAX))
}

fn step(job: &JobRecord, step: StepId, shares: &[NodeShare], start: Timestamp) -> StepRecord {
    StepRecord {
        attempt: job.attempt(),
        created: job.created,
        step,
        name: step.to_string(),
        state: JobState::Running,
        exit: ExitStatus::SUCCESS,
        start,
        end: None,
        node_list: sluice_model::hostlist::fold(&shares.iter().map(|share| &share.node).collect::<Vec<_>>()),
        tasks: shares.len() as u32,
        allocated: shares[0].tres(),
        usage: None,
        cancelled_by: None,
        distribution: None,
        origin: None,
        suspended_before_ms: 0,
        suspended_by_end_ms: None,
        time_limit: None,
    }
}
