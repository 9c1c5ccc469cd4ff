//! Signals to running jobs. One for a node that is not connected is kept until it registers.

use sluice_model::agent::{Order, SignalOrder};
use sluice_model::index_set::IndexSet;
use sluice_model::signal::{Signal, SignalScope};

use super::Machine;
use crate::record::{JobRecord, MissedSignal};

impl Machine {
    pub(super) fn signal(&mut self, job: &JobRecord, signal: Signal, scope: SignalScope) {
        let order = SignalOrder { attempt: job.attempt(), signal, scope, step: None };
        self.order_all(job, &Order::Signal(order));
        let away = job.shares().filter(|(_, share)| !self.is_connected(&share.node));
        let nodes: IndexSet = away.map(|(position, _)| position).collect();
        if nodes.is_empty() {
            return;
        }
        // Like the kernel, this keeps one of each kind, which also bounds the list.
        self.edit_run(job.id, |run| {
            let earlier = run.missed_signals.extract_if(.., |missed| missed.order == order);
            let nodes = earlier.fold(nodes, |nodes, missed| nodes.union(&missed.nodes));
            run.missed_signals.push(MissedSignal { order, nodes });
        });
    }

    pub(super) fn send_missed_signals(&mut self, job: &JobRecord, position: u32, node: &str) {
        let missed = job.running().into_iter().flat_map(|run| &run.missed_signals);
        for missed in missed.filter(|missed| missed.nodes.contains(position)) {
            self.order(node, Order::Signal(missed.order));
        }
        self.edit_run(job.id, |run| {
            run.missed_signals.retain_mut(|missed| {
                missed.nodes = missed.nodes.difference(&position.into());
                !missed.nodes.is_empty()
            });
        });
    }
}
