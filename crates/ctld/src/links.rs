//! The streams to node agents.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sluice_model::rejection::Rejection;
use sluice_rpc::{pb, status};
use tonic::Status;

pub type Orders = tokio::sync::mpsc::Sender<Result<pb::Order, Status>>;

/// Names one stream of a node's, so that the last words of an old one are not taken for the new one's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkId {
    pub node: Arc<str>,
    pub number: u64,
}

/// A node that falls this many orders behind is cut off, and brought up to date when it registers again.
pub const MAX_QUEUED_ORDERS: usize = 65_536;

struct Link {
    number: u64,
    orders: Orders,
    /// Until then, the orders in the batch were meant for the stream before this one.
    is_welcomed: bool,
    /// That stream, if the agent still reads it.
    earlier: Option<Orders>,
}

#[derive(Default)]
pub struct Links {
    by_node: HashMap<Arc<str>, Link>,
    /// The nodes whose welcome is in this batch. It and the orders after it answer one registration, so they must
    /// not reach another stream, even if that one has closed.
    registering: HashSet<Arc<str>>,
}

impl Links {
    /// Makes this the node's stream if `register` accepts it, or else ends it with the cause.
    pub fn attach(&mut self, link: LinkId, orders: Orders, register: impl FnOnce() -> Result<(), Rejection>) {
        let accepted = match self.registering.contains(&link.node) {
            true => Err(Status::unavailable("the node is registering already")),
            false => register().map_err(status::rejected),
        };
        match accepted {
            Ok(()) => {
                self.registering.insert(link.node.clone());
                let earlier = self.by_node.remove(&link.node).map(|earlier| earlier.orders);
                self.by_node
                    .insert(link.node, Link { number: link.number, orders, is_welcomed: false, earlier });
            }
            Err(refusal) => drop(orders.try_send(Err(refusal))),
        }
    }

    pub fn is_current(&self, link: &LinkId) -> bool {
        self.by_node.get(&link.node).is_some_and(|known| known.number == link.number)
    }

    pub fn close(&mut self, node: &str) {
        self.by_node.remove(node);
    }

    pub fn close_if_welcomed(&mut self, node: &str) {
        if self.by_node.get(node).is_some_and(|link| link.is_welcomed) {
            self.close(node);
        }
    }

    /// False if the node's stream has ended or is full.
    pub fn send(&mut self, node: &str, is_welcome: bool, order: pb::Order) -> bool {
        if is_welcome {
            self.registering.remove(node);
        }
        let Some(link) = self.by_node.get_mut(node) else { return true };
        link.is_welcomed |= is_welcome;
        if !link.is_welcomed {
            if let Some(earlier) = &link.earlier {
                // Whatever matters is sent again after the welcome.
                let _ = earlier.try_send(Ok(order));
            }
            return true;
        }
        link.earlier = None;
        link.orders.try_send(Ok(order)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_to_a_stream_that_closed_never_reaches_the_next() {
        let mut links = Links::default();
        let attach = |links: &mut Links, number| {
            let (orders, ordered) = tokio::sync::mpsc::channel(4);
            links.attach(LinkId { node: "n1".into(), number }, orders, || Ok(()));
            ordered
        };
        let _first = attach(&mut links, 0);
        links.close("n1");
        assert!(attach(&mut links, 1).try_recv().unwrap().is_err());

        links.send("n1", true, pb::Order::default());
        let mut third = attach(&mut links, 2);
        links.send("n1", true, pb::Order::default());
        assert!(third.try_recv().unwrap().is_ok());
    }
}
