//! Signals to running jobs. One for a node that is not connected is kept until it registers.

use sluice_model::agent::{Order, SignalOrder};
use sluice_model::index_set::IndexSet;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::signal::{Signal, SignalScope};

use super::Machine;
use crate::record::{JobRecord, MissedSignal};

pub(super) fn check_signal(signal: Signal) -> Result<(), Rejection> {
    if signal.0 > Signal::HIGHEST.0 {
        return Err(RejectionKind::InvalidRequest.because(format!("there is no signal {signal}")));
    }
    Ok(())
}

/// Like the kernel, this keeps one of each kind, which also bounds the list.
pub(super) fn keep_missed(list: &mut Vec<MissedSignal>, order: SignalOrder, nodes: IndexSet) {
    let earlier = list.extract_if(.., |missed| missed.order == order);
    let nodes = earlier.fold(nodes, |nodes, missed| nodes.union(&missed.nodes));
    list.push(MissedSignal { order, nodes });
}

/// Those that the node at `position` has missed.
pub(super) fn take_missed(list: &mut Vec<MissedSignal>, position: u32) -> Vec<SignalOrder> {
    let orders =
        list.iter().filter(|missed| missed.nodes.contains(position)).map(|missed| missed.order).collect();
    list.retain_mut(|missed| {
        missed.nodes = missed.nodes.difference(&position.into());
        !missed.nodes.is_empty()
    });
    orders
}

impl Machine {
    pub(super) fn signal(&mut self, job: &JobRecord, signal: Signal, scope: SignalScope) {
        let order = SignalOrder { attempt: job.attempt(), signal, scope, step: None };
        self.order_all(job, &Order::Signal(order));
        let away = job.shares().filter(|(_, share)| !self.is_connected(&share.node));
        let nodes: IndexSet = away.map(|(position, _)| position).collect();
        if !nodes.is_empty() {
            self.edit_run(job.id, |run| keep_missed(&mut run.missed_signals, order, nodes));
        }
    }

    pub(super) fn send_missed_signals(&mut self, job: &JobRecord, position: u32, node: &str) {
        let mut missed = Vec::new();
        self.edit_run(job.id, |run| missed = take_missed(&mut run.missed_signals, position));
        missed.into_iter().for_each(|order| self.order(node, Order::Signal(order)));
    }
}
