//! What a node would offer if its jobs held less than they do.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use sluice_model::ids::{JobId, Uid};
use sluice_model::time::Timestamp;

use crate::demand::{Demand, Pool};
use crate::node::{Holding, Node, NodeIndex};
use crate::offer::Offer;
use crate::pass::World;
use crate::profile::Profile;
use crate::timeline::Timeline;

pub struct Sketch<'a> {
    pub world: World<'a>,
    pub demand: &'a Demand,
    pub user: Uid,
    pub span: Range<Timestamp>,
    pub timeline: &'a Timeline,
    /// Whether the job must keep clear of what is planned for another.
    pub respects: &'a dyn Fn(JobId) -> bool,
    pub copies: RefCell<HashMap<NodeIndex, Node>>,
    /// How many offers it has made.
    pub offers: Cell<usize>,
}

impl Sketch<'_> {
    /// Always exact, since what is free on the real node is no guide to what the job may be given.
    pub fn offer(&self, index: NodeIndex, pool: &Pool, holdings: Vec<Holding>) -> Option<Offer> {
        let (cluster, span) = (self.world.cluster, &self.span);
        let real = &cluster.nodes[index];
        self.offers.set(self.offers.get() + 1);
        let mut copies = self.copies.borrow_mut();
        let node = copies
            .entry(index)
            .or_insert_with(|| Node::new(real.setup.clone(), real.availability, Vec::new()));
        node.holdings = holdings;
        node.recount();
        let mut profile = Profile::of(node, span.start);
        for (job, part, during) in self.timeline.kept_on(index) {
            if (self.respects)(*job) {
                profile.reserve(node, part, during);
            }
        }
        let exclusive_user = self.demand.counts.exclusive_user;
        let is_barred = node.barred_until(self.user, exclusive_user).is_some()
            || (exclusive_user && profile.first_planned < span.end);
        let amount = profile.least_during(span).least(&node.free);
        let free = |_| (!is_barred).then(|| profile.exact_offer(node, amount, span, Timestamp(i64::MIN)));
        cluster.calendar.offer(pool.permit, (index, real), span, true, free)
    }
}
