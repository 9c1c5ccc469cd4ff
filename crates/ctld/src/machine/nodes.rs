//! Taking nodes out of service and back, by an administrator's order or for their silence.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::access::{Action, Caller};
use sluice_model::agent::Order;
use sluice_model::command::{NodeChanges, NodeTransition};
use sluice_model::ids::Uid;
use sluice_model::node::{InitialState, NodeReason};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::MAX_TEXT_BYTES;
use sluice_model::time::Timestamp;
use sluice_sched::{Availability, NodeIndex};

use super::Machine;
use super::admission::check_length;
use super::timers::Timer;
use crate::record::{NodeRecord, Outage, Power};
use crate::state::Node;

const LONGEST_HEARTBEAT: Duration = Duration::from_secs(10);
/// A node that misses this many heartbeats is shown as not responding, and gets no new jobs.
const MISSED_HEARTBEATS: u32 = 3;

pub(super) fn resume(record: &mut NodeRecord) {
    (record.down, record.drain, record.fail, record.reason, record.resume_at) =
        (None, false, false, None, None);
}

impl Machine {
    pub(super) fn heartbeat(&self) -> Duration {
        let timeout = self.state.config.controller.node_timeout;
        timeout
            .map_or(LONGEST_HEARTBEAT, |timeout| (timeout / (MISSED_HEARTBEATS + 2)).min(LONGEST_HEARTBEAT))
    }

    /// When a node will count as silent, or else as lost.
    fn silence_deadline(&self, node: &Node) -> Option<Timestamp> {
        match node.is_silent {
            _ if node.record.power != Power::Up => None,
            false => Some(node.heard + self.heartbeat() * MISSED_HEARTBEATS),
            true => Some(
                node.heard
                    + self.state.config.controller.node_timeout.filter(|_| node.record.down.is_none())?,
            ),
        }
    }

    /// Every change to a node, other than to its jobs, passes through here.
    pub(super) fn edit_node(&mut self, index: NodeIndex, edit: impl FnOnce(&mut Node)) {
        let old = self.state.nodes[index].clone();
        let mut node = Node::clone(&old);
        edit(&mut node);
        node.due = self.silence_deadline(&node).into_iter().chain(node.record.resume_at).min();
        old.due.inspect(|due| _ = self.timers.remove(&(*due, Timer::Node(index))));
        self.timers.extend(node.due.map(|due| (due, Timer::Node(index))));
        if node.record != old.record {
            self.changes.nodes.insert(node.spec.name.clone());
        }
        let is_repartitioned = (&node.closing, &node.repartitions) != (&old.closing, &old.repartitions);
        if node.record != old.record
            || node.availability() != old.availability()
            || old.due.is_none()
            || is_repartitioned
        {
            self.scheduler.set_node(index, node.setup(), node.availability());
        }
        if (node.availability() == Availability::Closed) != (old.availability() == Availability::Closed) {
            self.unsettle_counted_reservations();
        }
        self.scheduler.set_cached(index, node.cached.clone());
        self.state.nodes[index] = Arc::new(node);
    }

    pub(super) fn review_node(&mut self, index: NodeIndex, due: Timestamp) {
        let (now, node) = (self.now, self.state.nodes[index].clone());
        if node.record.resume_at.is_some_and(|at| at <= now) {
            self.edit_node(index, |node| {
                if node.record.invalid {
                    node.record_mut().resume_at = None
                } else {
                    resume(node.record_mut())
                }
            });
        } else if now.since(due) > self.heartbeat() {
            // The controller was stopped, or its clock jumped: the silence was not the node's.
            self.edit_node(index, |node| node.heard = now);
        } else if !node.is_silent {
            self.edit_node(index, |node| node.is_silent = true);
        } else if !self.excuse_common_silence() {
            self.take_down(index, Outage::Unresponsive, self.own_reason("Not responding"));
        }
    }

    /// When no node at all is heard, it is the controller that is cut off, and requeueing would only restart
    /// every job. Returns whether that is so, having given each node and absent command its time again.
    pub(super) fn excuse_common_silence(&mut self) -> bool {
        let nodes = &self.state.nodes;
        let running = || nodes.iter().filter(|node| node.record.power == Power::Up);
        // Rented nodes may well be taken away together.
        let is_witness =
            |node: &&Arc<Node>| node.record.down.is_none() && node.spec.state != InitialState::Cloud;
        let is_common = running().all(|node| node.is_silent) && running().filter(is_witness).nth(2).is_some();
        if is_common {
            (0..nodes.len()).for_each(|index| self.renew_timeout(index));
            self.await_absent_listeners_afresh();
        }
        is_common
    }

    /// Lets a silent node's `SlurmdTimeout` count as if it had only just fallen silent.
    fn renew_timeout(&mut self, index: NodeIndex) {
        let fell_silent = self.now - self.heartbeat() * MISSED_HEARTBEATS;
        if self.state.nodes[index].record.power == Power::Up {
            self.edit_node(index, |node| node.heard = node.heard.max(fell_silent));
        }
    }

    pub(super) fn own_reason(&self, text: &str) -> NodeReason {
        NodeReason {
            text: text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into(),
            by: self.state.config.slurm_user,
            at: self.now,
        }
    }

    /// Drains a node for a fault. A reason that it already has stays.
    pub(super) fn drain(&mut self, node: &str, why: &str) {
        let Some(&index) = self.state.node_indexes.get(node) else { return };
        let reason = self.own_reason(why);
        self.edit_node(index, |node| {
            let record = node.record_mut();
            if !record.drain && record.down != Some(Outage::Ordered) {
                record.reason = Some(reason);
            }
            record.drain = true;
        });
    }

    pub(super) fn take_down(&mut self, index: NodeIndex, outage: Outage, reason: NodeReason) {
        self.edit_node(index, |node| {
            let record = node.record_mut();
            record.down = Some(outage);
            if outage == Outage::Ordered || record.reason.is_none() {
                record.reason = Some(reason);
            }
        });
        let node = self.state.nodes[index].clone();
        node.jobs.iter().for_each(|id| self.lose_node(*id, &node.spec.name));
    }

    pub(super) fn expand_node_names(&self, names: &[String]) -> Result<Vec<NodeIndex>, Rejection> {
        let mut indexes = Vec::new();
        for name in names {
            let set = self.state.config.node_sets.iter().find(|set| set.name == *name);
            match (self.state.node_indexes.get(name), set) {
                (Some(index), _) => indexes.push(*index),
                (None, Some(set)) => {
                    indexes.extend(set.nodes.iter().filter_map(|name| self.state.node_indexes.get(name)))
                }
                (None, None) if name.eq_ignore_ascii_case("all") => indexes.extend(0..self.state.nodes.len()),
                (None, None) => {
                    return Err(
                        RejectionKind::InvalidNodeName.because(format!("no node in service is named {name}"))
                    );
                }
            }
            if indexes.len() > 2 * self.state.nodes.len() {
                indexes.sort_unstable();
                indexes.dedup();
            }
        }
        Ok(indexes)
    }

    /// Changes every node that can take the change, and reports the first that cannot.
    pub fn update_nodes(&mut self, caller: &Caller, changes: &NodeChanges) -> Result<(), Rejection> {
        let indexes = self.expand_node_names(&changes.nodes)?;
        indexes.iter().try_for_each(|index| {
            self.check(caller, Action::ChangeNode(&self.state.nodes[*index].spec.name))
        })?;
        let features = [&changes.available_features, &changes.active_features]
            .map(|list| list.as_ref().map(|list| list.items.join(",")));
        [&changes.reason, &changes.comment, &changes.extra, &changes.address, &changes.hostname]
            .into_iter()
            .chain(&features)
            .flatten()
            .try_for_each(|text| check_length("a node's text", text))?;
        let takes_out = matches!(
            changes.state,
            Some(NodeTransition::Down | NodeTransition::Drain | NodeTransition::Fail)
        );
        if takes_out && changes.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
            return Err(
                RejectionKind::InvalidRequest.because("a reason is needed to take a node down or drain it")
            );
        }
        if changes.resume_after_seconds.is_some() && !takes_out {
            return Err(
                RejectionKind::InvalidRequest.because("ResumeAfter goes with State=DOWN or State=DRAIN")
            );
        }
        if changes.address.as_ref().is_some_and(|address| address.contains(char::is_whitespace)) {
            return Err(
                RejectionKind::InvalidRequest.because("NodeAddr must be a host name or an IP address")
            );
        }
        if changes.address.as_ref().is_some_and(|address| !address.is_empty()) && indexes.len() > 1 {
            return Err(RejectionKind::InvalidRequest.because("NodeAddr is set for one node at a time"));
        }
        let results: Vec<_> =
            indexes.into_iter().map(|index| self.update_node(index, caller.uid, changes)).collect();
        results.into_iter().collect()
    }

    fn update_node(&mut self, index: NodeIndex, by: Uid, changes: &NodeChanges) -> Result<(), Rejection> {
        let mut node = Node::clone(&self.state.nodes[index]);
        let reason = changes.reason.clone().filter(|text| !text.is_empty()).map(|text| NodeReason {
            text,
            by,
            at: self.now,
        });
        describe(&mut node, changes)?;
        let record = node.record_mut();
        let power = changes.state.filter(|state| state.is_of_power());
        if let Some(transition) = changes.state.filter(|_| power.is_none()) {
            transit(record, transition)?;
            record.resume_at =
                changes.resume_after_seconds.map(|seconds| self.now + Duration::from_secs(seconds.into()));
        }
        let is_out = record.down.is_some() || record.drain || record.fail;
        if is_out && reason.is_some() {
            record.reason.clone_from(&reason);
        }
        let comes_up = node.record.down.is_none() && self.state.nodes[index].record.down.is_some();
        self.edit_node(index, |known| *known = node);
        if comes_up {
            self.renew_timeout(index);
        }
        if let Some(reason) = reason.filter(|_| changes.state == Some(NodeTransition::Down)) {
            self.take_down(index, Outage::Ordered, reason);
        }
        if changes.state == Some(NodeTransition::Resume) {
            self.finish_suspending(index);
        }
        power.map_or(Ok(()), |transition| self.order_power(index, transition))
    }

    /// Checks that the caller may stop the controller, and stops the agents first if asked.
    pub fn shut_down(&mut self, caller: &Caller, agents: bool) -> Result<(), Rejection> {
        self.check(caller, Action::Administer)?;
        if agents {
            self.order_every_node(&Order::Shutdown);
        }
        Ok(())
    }

    pub(super) fn order_every_node(&mut self, order: &Order) {
        self.state.nodes.clone().iter().for_each(|node| self.order(&node.spec.name, order.clone()));
    }
}

fn describe(node: &mut Node, changes: &NodeChanges) -> Result<(), Rejection> {
    let record = node.record_mut();
    if changes.available_features.is_some() {
        (record.available_features, record.active_features) = (changes.available_features.clone(), None);
    }
    record.active_features = changes.active_features.clone().or(record.active_features.take());
    record.weight = changes.weight.or(record.weight);
    for (text, new) in [
        (&mut record.comment, &changes.comment),
        (&mut record.extra, &changes.extra),
        (&mut record.given_address, &changes.address),
        (&mut record.given_hostname, &changes.hostname),
    ] {
        *text = new.clone().or(text.take()).filter(|text| !text.is_empty());
    }
    match node.active_features().iter().find(|feature| !node.available_features().contains(feature)) {
        Some(feature) => Err(RejectionKind::InvalidFeature
            .because(format!("{feature} is not an available feature of {}", node.spec.name))),
        None => Ok(()),
    }
}

fn transit(record: &mut NodeRecord, transition: NodeTransition) -> Result<(), Rejection> {
    let refuse = |why: &str| Err(RejectionKind::InvalidNodeState.because(format!("{} {why}", record.name)));
    match transition {
        NodeTransition::Down => record.fail = false,
        NodeTransition::Drain => (record.drain, record.fail) = (true, false),
        NodeTransition::Fail => (record.drain, record.fail) = (false, true),
        _ if record.invalid => {
            return refuse("has less than is configured; fix that, and restart its agent or reconfigure");
        }
        NodeTransition::Resume
            if record.down.is_none()
                && !record.drain
                && !record.fail
                && record.power != Power::Suspending
                && record.power_request.is_none() =>
        {
            return refuse("is neither down nor drained");
        }
        NodeTransition::Resume | NodeTransition::Idle => {
            resume(record);
            record.power_request = None;
        }
        NodeTransition::PowerUp
        | NodeTransition::PowerDown
        | NodeTransition::PowerDownAsap
        | NodeTransition::PowerDownForce => {}
        NodeTransition::Undrain => {
            record.drain = false;
            record.reason.take_if(|_| record.down.is_none() && !record.fail);
        }
    }
    Ok(())
}
