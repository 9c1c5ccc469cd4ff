//! When each node runs `HealthCheckProgram`.

use std::time::Duration;

use sluice_config::HealthCheck;
use sluice_model::agent::Order;
use sluice_model::time::Timestamp;
use sluice_sched::NodeIndex;

use super::Machine;
use super::timers::Timer;
use crate::state::Node;

impl Machine {
    /// The turns follow the clock, so that neither a restart nor a reconfiguration puts them off.
    pub(super) fn plan_health_check(&mut self, index: NodeIndex) {
        let Some(HealthCheck { interval: Some(interval), cycles, .. }) = self.state.config.health_check
        else {
            return;
        };
        let period = interval.as_millis() as i64;
        let offset = if cycles { period * index as i64 / self.state.nodes.len() as i64 } else { 0 };
        let last = Timestamp(self.now.0 - (self.now.0 - offset).rem_euclid(period));
        self.timers.insert((last + Duration::from_millis(period as u64), Timer::HealthCheck(index)));
    }

    pub(super) fn check_health(&mut self, index: NodeIndex) {
        let node = self.state.nodes[index].clone();
        if self.state.config.health_check.as_ref().is_some_and(|check| self.is_due_a_check(&node, check)) {
            self.order(&node.spec.name, Order::CheckHealth);
        }
        self.plan_health_check(index);
    }

    fn is_due_a_check(&self, node: &Node, check: &HealthCheck) -> bool {
        let cpus: u32 = self.state.shares_on(node).map(|(_, share)| share.cpus).sum();
        match u64::from(cpus) {
            0 if node.record.drain => check.when_drained_and_idle,
            0 => check.when_idle,
            used if used < node.configured().cpus => check.when_mixed,
            _ => check.when_allocated,
        }
    }
}
