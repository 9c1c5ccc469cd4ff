//! Starts the nodes that jobs were given, and stops those that stand idle.
//!
//! ```text
//! Down --a job--> Wanted --ResumeProgram--> Resuming --it registers--> Up --SuspendProgram--> Suspending --> Down
//! ```
//!
//! A program runs after the commit, and at most once. If that is lost, the timeout or the node's next
//! registration puts the record right.

use std::collections::VecDeque;
use std::time::Duration;

use sluice_config::power::{PowerSaving, PowerTimes, SparedNodes};
use sluice_model::agent::Order;
use sluice_model::command::NodeTransition;
use sluice_model::ids::JobId;
use sluice_model::node::{InitialState, NodeFlag};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::reservation::ReservationFlag;
use sluice_model::time::Timestamp;
use sluice_sched::NodeIndex;

use super::launch::until_deadline;
use super::nodes::resume;
use super::timers::Timer;
use super::{Effect, Machine, PowerOrder, PowerProgram, ResumedJob};
use crate::record::{JobRecord, Outage, Power, PowerRequest};
use crate::state::Node;

const TICK: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// When each of the last minute's nodes was started or stopped.
#[derive(Default)]
struct Pace(VecDeque<Timestamp>);

impl Pace {
    fn admits_one(&mut self, rate: Option<u32>, now: Timestamp) -> bool {
        let Some(rate) = rate else { return true };
        while self.0.pop_front_if(|at| *at + MINUTE <= now).is_some() {}
        let has_room = self.0.len() < rate as usize;
        self.0.extend(has_room.then_some(now));
        has_room
    }
}

#[derive(Default)]
pub(super) struct Switchboard {
    is_due: bool,
    resumes: Pace,
    suspends: Pace,
}

impl Machine {
    /// After the configuration has been read.
    pub(super) fn take_in_power(&mut self) {
        let is_on = self.state.config.power.is_some();
        for index in 0..self.state.nodes.len() {
            let Node { spec, record, .. } = &*self.state.nodes[index];
            let is_new = spec.state == InitialState::Cloud && record.incarnation.is_none();
            match (is_on, record.power) {
                (true, Power::Up) if is_new => self.set_power(index, Power::Down),
                (false, power) if power != Power::Up || record.power_request.is_some() => {
                    self.edit_node(index, |node| node.record_mut().power_request = None);
                    self.set_power(index, Power::Up);
                    self.lose_waiting_jobs(index);
                }
                _ => {}
            }
        }
        self.timers.extend(is_on.then_some((self.now, Timer::Power)));
    }

    pub(super) fn power_tick(&mut self) {
        self.switchboard.is_due = true;
        self.timers.insert((self.now + TICK, Timer::Power));
    }

    fn set_power(&mut self, index: NodeIndex, power: Power) {
        let now = self.now;
        self.edit_node(index, |node| {
            (node.heard, node.is_silent) = (now, false);
            let record = node.record_mut();
            (record.power, record.power_since) = (power, now);
            if power == Power::Down {
                // The next machine of this name may be another one.
                (record.incarnation, record.invalid, record.given_address, record.given_hostname) =
                    (None, false, None, None);
                (node.agent, node.readings, node.strays) = Default::default();
            }
        });
        if self.effects.last() != Some(&Effect::RosterChanged) {
            self.effects.push(Effect::RosterChanged);
        }
        let node = self.state.nodes[index].clone();
        if power == Power::Down && node.is_connected {
            self.disconnect(&node.spec.name);
            self.effects.push(Effect::Disconnect(node.spec.name.clone()));
        }
    }

    /// Whether any of the nodes that a job was given has yet to come up.
    pub(super) fn wake<'a>(&mut self, nodes: impl Iterator<Item = &'a str>) -> bool {
        let is_on = self.state.config.power.is_some();
        let indexes = nodes.filter(|_| is_on).filter_map(|name| self.state.node_indexes.get(name).copied());
        let asleep: Vec<_> =
            indexes.filter(|index| self.state.nodes[*index].record.power != Power::Up).collect();
        for &index in &asleep {
            if self.state.nodes[index].record.power == Power::Down {
                self.set_power(index, Power::Wanted);
                self.switchboard.is_due = true;
            }
        }
        !asleep.is_empty()
    }

    /// A node has registered. One that is being stopped stays so.
    pub(super) fn node_came_up(&mut self, index: NodeIndex) {
        let node = self.state.nodes[index].clone();
        if matches!(node.record.power, Power::Up | Power::Suspending) {
            return;
        }
        let now = self.now;
        self.set_power(index, Power::Up);
        self.edit_node(index, |node| node.last_busy = now);
        if node.record.invalid {
            return self.lose_waiting_jobs(index);
        }
        node.jobs.iter().for_each(|id| self.launch_if_up(*id));
    }

    /// The time that its nodes took to start is not the job's.
    pub(super) fn launch_if_up(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let awaits = |part: &JobRecord| part.running().is_some_and(|run| run.awaits_nodes);
        let parts = self.state.components(&job).map(|part| part.record.clone());
        let mut parts: Vec<_> = parts.filter(awaits).collect();
        let is_up =
            |name: &str| self.state.node_named(name).is_some_and(|node| node.record.power == Power::Up);
        if !parts.iter().flat_map(|part| part.shares()).all(|(_, share)| is_up(&share.node)) {
            return;
        }
        let now = self.now;
        for part in &mut parts {
            let Some(run) = part.run.as_deref_mut() else { continue };
            (run.awaits_nodes, run.start, run.suspended_ms) = (false, now, 0);
            run.suspended_at = run.suspended_at.map(|_| now);
            run.limit = run.limit.min(until_deadline(&part.spec, now));
            part.steps.iter_mut().for_each(|step| step.start = now);
            self.changes.steps.extend_from_slice(&part.steps);
            self.put_job(part.clone());
        }
        // The leader comes last, so that every node has its grant before the script.
        for part in parts.iter().rev() {
            self.grant_all(part);
            let is_suspended = part.running().is_some_and(|run| run.suspended_at.is_some());
            for (_, share) in part.shares().filter(|_| is_suspended) {
                self.order(&share.node, Order::Suspend(part.attempt()));
            }
        }
    }

    fn lose_waiting_jobs(&mut self, index: NodeIndex) {
        let node = self.state.nodes[index].clone();
        for &id in &node.jobs {
            if self.job(id).is_some_and(|job| job.running().is_some_and(|run| run.awaits_nodes)) {
                self.lose_node(id, &node.spec.name);
            }
        }
    }

    /// `scontrol power`
    pub(super) fn order_power(
        &mut self,
        index: NodeIndex,
        transition: NodeTransition,
    ) -> Result<(), Rejection> {
        let node = self.state.nodes[index].clone();
        let refuse =
            |why: &str| Err(RejectionKind::InvalidNodeState.because(format!("{} {why}", node.spec.name)));
        let request = match (transition, node.record.power) {
            _ if self.state.config.power.is_none() => {
                return refuse("cannot be started or stopped: power saving is not set up");
            }
            (NodeTransition::PowerUp, Power::Suspending) => return refuse("is still powering down"),
            (NodeTransition::PowerUp, _) => None,
            (NodeTransition::PowerDown, _) => Some(PowerRequest::WhenIdle),
            _ => Some(PowerRequest::Asap),
        };
        self.edit_node(index, |node| node.record_mut().power_request = request);
        match transition {
            NodeTransition::PowerUp => _ = self.wake([node.spec.name.as_str()].into_iter()),
            NodeTransition::PowerDownForce => {
                node.jobs.iter().for_each(|id| self.lose_node(*id, &node.spec.name))
            }
            _ => {}
        }
        self.switchboard.is_due = true;
        Ok(())
    }

    /// `State=RESUME` ends the wait for `SuspendTimeout`.
    pub(super) fn finish_suspending(&mut self, index: NodeIndex) {
        if self.state.nodes[index].record.power == Power::Suspending {
            self.set_power(index, Power::Down);
        }
    }

    /// Comes after the starts of a batch, so that one run of `ResumeProgram` serves them all. True if a node was freed.
    pub(super) fn switch_power(&mut self) -> bool {
        let config = self.state.config.clone();
        let Some(settings) = config.power.as_ref().filter(|_| std::mem::take(&mut self.switchboard.is_due))
        else {
            return false;
        };
        let (now, mut has_freed) = (self.now, false);
        let [mut resumed, mut suspended, mut failed]: [Vec<NodeIndex>; 3] = Default::default();
        let mut spare = self.spare_counts(settings);
        for index in 0..self.state.nodes.len() {
            let node = self.state.nodes[index].clone();
            let (record, is_idle) = (&node.record, node.jobs.is_empty());
            let times = |machine: &Self| machine.state.power_times(settings, &node);
            let is_ordered_down =
                is_idle && record.power_request.is_some() && record.power != Power::Suspending;
            let has_idled = |machine: &Self| {
                times(machine).idle.is_some_and(|idle| node.last_busy + idle <= now)
                    && !machine.is_spared(settings, &node)
            };
            match record.power {
                _ if is_ordered_down => suspended.extend(self.power_down(settings, index).then_some(index)),
                Power::Up if is_idle && has_idled(self) => {
                    let is_its = |(term, _): &&mut (&SparedNodes, u32)| {
                        is_in_service(&node) && term.has(&node.spec.name)
                    };
                    let left: Vec<_> = spare.iter_mut().filter(is_its).map(|(_, left)| left).collect();
                    if left.iter().all(|left| **left > 0) && self.power_down(settings, index) {
                        left.into_iter().for_each(|left| *left -= 1);
                        suspended.push(index);
                    }
                }
                Power::Wanted if self.switchboard.resumes.admits_one(settings.resume_rate, now) => {
                    self.set_power(index, Power::Resuming);
                    resumed.push(index);
                }
                // A controller that was away has not heard it try.
                Power::Resuming if record.power_since.max(node.heard) + times(self).resume <= now => {
                    self.take_down(index, Outage::Unresponsive, self.own_reason("ResumeTimeout reached"));
                    self.set_power(index, Power::Down);
                    failed.push(index);
                    has_freed = true;
                }
                Power::Suspending if record.power_since + times(self).suspend <= now => {
                    self.edit_node(index, |node| node.record_mut().power_request = None);
                    self.set_power(index, Power::Down);
                    has_freed = true;
                }
                _ => {}
            }
        }
        let runs = [
            (PowerProgram::Suspend, suspended),
            (PowerProgram::ResumeFail, failed),
            (PowerProgram::Resume, resumed),
        ];
        for (program, nodes) in runs.into_iter().filter(|(_, nodes)| !nodes.is_empty()) {
            self.effects.push(Effect::Power(self.power_order(settings, program, &nodes)));
        }
        has_freed
    }

    /// False if `SuspendRate` has it wait.
    fn power_down(&mut self, settings: &PowerSaving, index: NodeIndex) -> bool {
        let is_admitted = self.switchboard.suspends.admits_one(settings.suspend_rate, self.now);
        if is_admitted {
            self.set_power(index, Power::Suspending);
            self.edit_node(index, |node| {
                let record = node.record_mut();
                record.power_request = None;
                settings.idles_on_suspend.then(|| resume(record));
            });
        }
        is_admitted
    }

    /// For each term of `SuspendExcNodes` that has a count, how many of its nodes may still be stopped.
    fn spare_counts<'a>(&self, settings: &'a PowerSaving) -> Vec<(&'a SparedNodes, u32)> {
        let up = |names: &[String]| {
            names.iter().filter(|name| self.state.node_named(name).is_some_and(is_in_service)).count() as u32
        };
        let terms = settings.spared_nodes.iter();
        terms.filter_map(|term| Some((term, up(&term.nodes).saturating_sub(term.count?)))).collect()
    }

    fn is_spared(&self, settings: &PowerSaving, node: &Node) -> bool {
        let (name, record) = (&node.spec.name, &node.record);
        let reservations =
            || self.state.reservations.values().filter(|own| own.has_begun && own.nodes.contains(name));
        let has = |flag: &NodeFlag| match flag {
            NodeFlag::Reserved => reservations().next().is_some(),
            NodeFlag::Maintenance => reservations().any(|own| own.has(ReservationFlag::Maintenance)),
            _ => node.flags().contains(flag),
        };
        (settings.spares_down_nodes && record.down.is_some())
            || settings.spared_flags.iter().any(has)
            || self.state.partitions_of(node).any(|own| settings.spared_partitions.contains(&own.name))
            || settings.spared_nodes.iter().any(|term| term.count.is_none() && term.has(name))
    }

    fn power_order(
        &self,
        settings: &PowerSaving,
        program: PowerProgram,
        indexes: &[NodeIndex],
    ) -> PowerOrder {
        let nodes = || indexes.iter().map(|index| &self.state.nodes[*index]);
        let longest = |PowerTimes { resume, suspend, .. }| resume.max(suspend);
        let mut jobs = std::collections::BTreeMap::<JobId, Vec<String>>::new();
        for node in nodes().filter(|_| program == PowerProgram::Resume) {
            node.jobs.iter().for_each(|id| jobs.entry(*id).or_default().push(node.spec.name.clone()));
        }
        let resumed = |(id, nodes): (JobId, Vec<String>)| {
            let job = self.state.jobs.get(&id)?;
            let run = job.running()?;
            Some(ResumedJob {
                id,
                spec: job.spec.clone(),
                partition: run.partition.clone(),
                all_nodes: run.granted().node_list(),
                nodes,
            })
        };
        PowerOrder {
            program,
            nodes: nodes().map(|node| node.spec.name.clone()).collect(),
            timeout: nodes()
                .map(|node| longest(self.state.power_times(settings, node)))
                .max()
                .unwrap_or_default(),
            jobs: jobs.into_iter().filter_map(resumed).collect(),
        }
    }
}

fn is_in_service(node: &Node) -> bool {
    node.record.power == Power::Up && node.record.down.is_none() && !node.record.drain
}
