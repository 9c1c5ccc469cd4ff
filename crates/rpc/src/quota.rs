//! Bounds on connections and unfinished requests, so that one user or host cannot use up a daemon's
//! descriptors or memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use nix::sys::resource::{Resource, getrlimit};
use sluice_model::ids::Uid;
use tonic::Status;

/// The most connections of one user or host, however many descriptors there are.
const MAX_CONNECTIONS_EACH: usize = 4096;

pub(crate) struct Quota<K> {
    each: usize,
    total: usize,
    open: Mutex<Open<K>>,
}

struct Open<K> {
    by_holder: HashMap<K, usize>,
    total: usize,
}

/// What one connection or request holds of a [`Quota`], given back on drop.
pub(crate) struct Slot<K: Hash + Eq> {
    quota: Arc<Quota<K>>,
    holder: K,
    amount: usize,
}

impl<K: Hash + Eq + Clone> Quota<K> {
    /// A quota of one in `divisor` of this process's descriptors, of which one holder gets half.
    pub fn share_of_descriptors(divisor: usize) -> Arc<Self> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        let total = usize::try_from(descriptors).unwrap_or(usize::MAX) / divisor;
        Self::new(MAX_CONNECTIONS_EACH.min(total / 2), total)
    }

    pub fn new(each: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { each, total, open: Mutex::new(Open { by_holder: HashMap::new(), total: 0 }) })
    }

    pub fn empty_slot(self: &Arc<Self>, holder: K) -> Slot<K> {
        Slot { quota: Arc::clone(self), holder, amount: 0 }
    }

    pub fn admit(self: &Arc<Self>, holder: K) -> Option<Slot<K>> {
        let mut slot = self.empty_slot(holder);
        slot.grow(1).then_some(slot)
    }
}

impl<K: Hash + Eq + Clone> Slot<K> {
    /// Says whether there was room. A quarter more than the total is kept for those who hold nothing.
    fn grow(&mut self, amount: usize) -> bool {
        let quota = &self.quota;
        let mut open = quota.open.lock().unwrap_or_else(PoisonError::into_inner);
        let held = open.by_holder.get(&self.holder).copied().unwrap_or(0);
        let reserve = if held == 0 { quota.total / 4 } else { 0 };
        if held + amount > quota.each || open.total + amount > quota.total + reserve {
            return false;
        }
        open.by_holder.insert(self.holder.clone(), held + amount);
        open.total += amount;
        self.amount += amount;
        true
    }
}

impl<K: Hash + Eq> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut open = self.quota.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.total -= self.amount;
        match open.by_holder.get_mut(&self.holder) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(open.by_holder.remove(&self.holder)),
        }
    }
}

/// A request's body, whose bytes count against its user until it has been read and dropped.
pub(crate) struct Metered {
    pub body: Incoming,
    pub slot: Slot<Uid>,
}

impl Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|error| Status::from_error(error.into()))?;
            let fits = self.slot.grow(frame.data_ref().map_or(0, Bytes::len));
            fits.then_some(frame).ok_or_else(|| Status::unavailable("too many large requests at once"))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_leave_room_for_others_and_closing_makes_room_again() {
        let quota = Quota::new(4, 8);
        let flood = |holder| (0..100).filter_map(|_| quota.admit(holder)).collect::<Vec<_>>();
        let (first, second, third) = (flood("a"), flood("b"), flood("c"));
        assert_eq!((first.len(), second.len(), third.len()), (4, 4, 1));
        drop((first, third));
        assert_eq!(flood("a").len(), 4);
    }

    #[test]
    fn a_slot_grows_to_its_holders_share_and_gives_all_of_it_back() {
        let quota = Quota::new(10, 100);
        let (mut first, mut second) = (quota.empty_slot("a"), quota.empty_slot("a"));
        assert!(first.grow(4) && first.grow(4) && !second.grow(3));
        drop(first);
        assert!(second.grow(10));
    }
}
