//! The streams to node agents.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::rejection::Rejection;
use sluice_rpc::{pb, status};
use tonic::Status;

use crate::handle::{LinkId, Orders};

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
}

impl Links {
    /// Makes this the node's stream if `register` accepts it, or else ends it with the cause.
    pub fn attach(&mut self, link: LinkId, orders: Orders, register: impl FnOnce() -> Result<(), Rejection>) {
        let accepted = match self.by_node.get(&link.node) {
            Some(earlier) if !earlier.is_welcomed => {
                Err(Status::unavailable("the node is registering already"))
            }
            _ => register().map_err(status::rejected),
        };
        match accepted {
            Ok(()) => {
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
