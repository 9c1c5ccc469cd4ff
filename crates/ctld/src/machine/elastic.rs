//! Elastic jobs. The nodes beyond a job's minimum are lent: idle ones are added, and any waiting job that
//! could start on them gets them back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use sluice_model::agent::{Notice, Order, TerminationCause};
use sluice_model::allocation::NodeShare;
use sluice_model::hostlist;
use sluice_model::ids::JobId;
use sluice_model::index_set::IndexSet;
use sluice_model::node::InitialState;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::JobSpec;
use sluice_model::time::Timestamp;
use sluice_sched::{Loan, NodeIndex, Preemption};

use super::Machine;
use crate::record::{JobRecord, Power, Run};
use crate::state::Job;

/// Each size is kept in the job's record. After this many it only shrinks.
const MAX_SIZES: usize = 2000;
/// A review may cost a pass, so there is a pause between two, which grows by a millisecond for so many nodes.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const NODES_PER_MS: u64 = 10;
/// Long enough for the reports that a node repeats when it registers.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Elastic {
    running: BTreeSet<JobId>,
    /// The scheduler's generation at the last review, and when that was.
    reviewed: Option<(u64, Timestamp)>,
    /// When the next job's `elastic.pause` ends.
    next_growth: Option<Timestamp>,
}

/// Its options must say what it needs of one node, whichever that is.
pub(super) fn check_form(spec: &JobSpec) -> Result<(), Rejection> {
    let asked = &spec.resources;
    let by_whole_job =
        asked.constraint.as_ref().is_some_and(|own| !own.counts.is_empty() || !own.alternatives.is_empty());
    let misfits = [
        (spec.holder.is_some(), "is for batch jobs"),
        (
            asked.min_nodes.zip(asked.max_nodes).is_none_or(|(min, max)| min > max),
            "needs a range of nodes, such as -N2-8",
        ),
        (asked.tasks.is_some(), "counts tasks by node: use --ntasks-per-node, not --ntasks"),
        (!asked.gres_per_job.is_empty(), "counts GPUs by node: use --gpus-per-node, not --gpus"),
        (
            asked.contiguous || asked.switches.is_some() || asked.segment_size.is_some() || by_whole_job,
            "adds any node that fits, so not with --contiguous, --switches, --segment, or a constraint with [] or *",
        ),
    ];
    match misfits.into_iter().find(|(is_so, _)| *is_so && asked.is_elastic) {
        Some((_, why)) => Err(RejectionKind::InvalidNodeCount.because(format!("--elastic {why}"))),
        None => Ok(()),
    }
}

/// Its run, if it is elastic and may change size now.
fn supple(job: &JobRecord) -> Option<&Run> {
    let is_settled = |run: &&Run| !run.is_held_back() && run.suspended_at.is_none() && run.eviction.is_none();
    job.running().filter(|_| job.spec.resources.is_elastic).filter(is_settled)
}

/// Neither the script's node, nor one that it asked for by name.
fn can_spare(job: &JobRecord, (position, share): (u32, &NodeShare)) -> bool {
    let asked = &job.spec.resources;
    let chooses_among_listed = asked.max_nodes.is_some_and(|max| (max as usize) < asked.required_nodes.len());
    position > 0 && (chooses_among_listed || !asked.required_nodes.contains(&share.node))
}

/// The positions of its loans: the last that it can spare.
pub(super) fn lent(job: &JobRecord) -> IndexSet {
    if supple(job).is_none() {
        return IndexSet::default();
    }
    let spare: Vec<_> =
        job.shares().filter(|held| can_spare(job, *held)).map(|(position, _)| position).collect();
    spare.into_iter().rev().take(job.nodes_above_minimum() as usize).collect()
}

impl Machine {
    pub(super) fn note_if_elastic(&mut self, job: &Job) {
        if job.spec.resources.is_elastic && job.running().is_some() {
            self.elastic.running.insert(job.id);
        } else {
            self.elastic.running.remove(&job.id);
        }
    }

    fn elastic_jobs(&self) -> Vec<Arc<Job>> {
        self.elastic
            .running
            .iter()
            .filter_map(|id| self.job(*id))
            .filter(|job| supple(job).is_some())
            .collect()
    }

    pub(super) fn next_elastic_review(&self) -> Option<Timestamp> {
        self.elastic.running.first()?;
        let Some((generation, at)) = self.elastic.reviewed else { return Some(self.now) };
        let earliest = at.min(self.now)
            + LEAST_PAUSE
            + Duration::from_millis(self.state.nodes.len() as u64 / NODES_PER_MS);
        match generation == self.scheduler.generation() {
            true => self.elastic.next_growth.map(|due| due.max(earliest)),
            false => Some(earliest),
        }
    }

    /// Call it once nothing more can start. True if the scheduler has something new to look at.
    pub(super) fn resize_elastic_jobs(&mut self) -> bool {
        if self.next_elastic_review().is_none_or(|due| due > self.now) || self.scheduler.may_find_a_start() {
            return false;
        }
        let has_left_nodes = self.leave_closing_nodes();
        let has_changed = has_left_nodes
            || match self.without_loans() {
                Some(found) => {
                    self.carry_out(found);
                    true
                }
                None => self.grow_elastic_jobs(),
            };
        // After a change the generation differs from this, so another review follows.
        let seen = self.scheduler.generation().wrapping_sub(has_changed.into());
        self.elastic.reviewed = Some((seen, self.now));
        has_changed
    }

    /// Gives back the loans that an administrator waits for.
    fn leave_closing_nodes(&mut self) -> bool {
        let mut has_left = false;
        for job in self.elastic_jobs() {
            let is_closing = |name| {
                self.state
                    .node_named(name)
                    .is_some_and(|node| node.record.drain || node.record.power_request.is_some())
            };
            let closing = job.shares().filter(|held| can_spare(&job, *held) && is_closing(&held.1.node));
            let closing: IndexSet =
                closing.map(|(position, _)| position).take(job.nodes_above_minimum() as usize).collect();
            has_left |= !closing.is_empty();
            self.give_back(&job, &closing);
        }
        has_left
    }

    /// What would start, or preempt, if the elastic jobs were at their minimum. Its loans are called in.
    pub(super) fn without_loans(&mut self) -> Option<Preemption> {
        let (jobs, mut loans) = (self.elastic_jobs(), Vec::new());
        for job in &jobs {
            let (lent, attempt) = (lent(job), job.attempt());
            let nodes = job.shares().filter(|(position, _)| lent.contains(*position));
            loans.extend(
                nodes
                    .filter_map(|(_, share)| self.state.node_indexes.get(&share.node))
                    .map(|&node| Loan { attempt, node }),
            );
        }
        let found = self.scheduler.without_loans(&loans, self.now)?;
        for job in &jobs {
            self.give_back(job, &wanted_of(job, &found).intersection(&lent(job)));
        }
        Some(found)
    }

    /// A victim that can do without the nodes that are wanted gives those back, and runs on.
    pub(super) fn spare_elastic_victims(&mut self, found: &mut Preemption) {
        for job in self.elastic_jobs() {
            let wanted = wanted_of(&job, found);
            let is_spared = found.victims.contains(&job.id)
                && job.spec.resources.licenses.is_none()
                && (1..=job.nodes_above_minimum()).contains(&wanted.len())
                && job.shares().all(|held| !wanted.contains(held.0) || can_spare(&job, held));
            if is_spared {
                self.give_back(&job, &wanted);
                found.victims.retain(|victim| *victim != job.id);
                for (_, earmark) in &mut found.earmarks {
                    earmark.awaited.retain(|attempt| attempt.job != job.id);
                    earmark.suspended.retain(|attempt| attempt.job != job.id);
                }
            }
        }
    }

    fn give_back(&mut self, job: &JobRecord, positions: &IndexSet) {
        if let Some(run) = job.running().filter(|_| !positions.is_empty()) {
            let leaving = job.shares().filter(|(position, _)| positions.contains(*position));
            let text = format!(
                "the job gives back {}",
                hostlist::fold_sorted(leaving.map(|(_, share)| &share.node))
            );
            self.order(
                &run.allocation.shares[0].node,
                Order::Notify(Notice { attempt: job.attempt(), text }),
            );
            self.shrink(job, run.nodes.difference(positions), TerminationCause::Preempted);
        }
    }

    fn grow_elastic_jobs(&mut self) -> bool {
        let pause = self.state.config.elastic_pause;
        let due = |job: &JobRecord| {
            let has_room = |run: &&Run| {
                Some(run.nodes.len()) < job.spec.resources.max_nodes && run.earlier_sizes.len() < MAX_SIZES
            };
            let is_open = |run: &&Run| self.state.partition_gate(job, &run.partition).is_none();
            let run = job.running().filter(has_room).filter(is_open)?;
            Some(run.earlier_sizes.last().map_or(run.start, |size| size.until + pause))
        };
        let mut jobs = self.elastic_jobs();
        self.elastic.next_growth = jobs.iter().filter_map(|job| due(job)).filter(|due| *due > self.now).min();
        jobs.retain(|job| due(job).is_some_and(|due| due <= self.now));
        if jobs.is_empty() {
            return false;
        }
        jobs.sort_by_key(|job| (job.run.as_ref().map(|run| std::cmp::Reverse(run.priority)), job.id));
        // No node is kept powered up, and paid for, to be lent.
        let nodes = &self.state.nodes;
        let is_ready = |index: usize| {
            let (node, record) = (&nodes[index].spec, &nodes[index].record);
            node.state != InitialState::Cloud && record.power == Power::Up && record.power_request.is_none()
        };
        let (unwanted, mut has_grown) = (self.scheduler.unwanted_nodes(self.now, is_ready), false);
        for job in jobs {
            let reservation = job.spec.reservation.as_ref().map(|reservation| &*reservation.name);
            let barred = self.not_yet_left(&job);
            if !barred.is_empty() {
                self.elastic.next_growth =
                    self.elastic.next_growth.into_iter().chain([self.now + SETTLING]).min();
            }
            if let Some(added) = self.scheduler.growth(job.id, reservation, (&unwanted, &barred), self.now) {
                self.grow(&job, added);
                has_grown = true;
            }
        }
        has_grown
    }

    /// Its former nodes on which a step still has a share, or which may still repeat that they have left it.
    fn not_yet_left(&self, job: &JobRecord) -> Vec<NodeIndex> {
        let Some(run) = job.running() else { return Vec::new() };
        let in_steps = self.state.steps_of(job.id).flat_map(|step| &step.layout.shares);
        let in_steps: HashSet<_> = in_steps.map(|held| &held.share.node).collect();
        let former = (0..).zip(&run.allocation.shares).filter(|(position, _)| !run.nodes.contains(*position));
        let former =
            former.filter_map(|(_, share)| Some((&share.node, *self.state.node_indexes.get(&share.node)?)));
        former
            .filter(|(name, index)| {
                in_steps.contains(name) || self.state.nodes[*index].registered + SETTLING > self.now
            })
            .map(|(_, index)| index)
            .collect()
    }

    fn grow(&mut self, job: &JobRecord, added: Vec<NodeShare>) {
        let Some(old) = job.running() else { return };
        let (mut allocation, mut positions) = (old.allocation.clone(), IndexSet::default());
        let shares = &mut Arc::make_mut(&mut allocation).shares;
        let known: HashMap<_, _> = old.allocation.shares.iter().map(|share| &share.node).zip(0..).collect();
        for share in added {
            // A node that comes back has its old position, so the allocation is never longer than the cluster.
            let position = known.get(&share.node).copied().unwrap_or(shares.len());
            shares.splice(position..shares.len().min(position + 1), [share]);
            positions = positions.union(&(position as u32).into());
        }
        let mut run = self.resized(old, allocation, old.nodes.union(&positions));
        run.gpu_worth = self.state.gpu_worth(&run.allocation);
        match &self.state.config.agent {
            agent if agent.prolog.is_empty() => {}
            agent if agent.prolog_flags.alloc => run.in_prolog = run.in_prolog.union(&positions),
            _ => run.prolog_due = Some(run.prolog_due.take().unwrap_or_default().union(&positions)),
        }
        let job = JobRecord { run: Some(run.into()), ..job.clone() };
        self.put_job(job.clone());
        self.grant_all(&job);
    }
}

/// The positions of the job's nodes that are earmarked.
fn wanted_of(job: &JobRecord, found: &Preemption) -> IndexSet {
    let shares = found.earmarks.iter().flat_map(|(_, earmark)| &earmark.allocation.shares);
    let names: HashSet<_> = shares.map(|share| &share.node).collect();
    job.shares().filter(|(_, share)| names.contains(&share.node)).map(|(position, _)| position).collect()
}
