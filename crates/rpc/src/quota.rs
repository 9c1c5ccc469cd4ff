//! Bounds on open connections, so that one user or host cannot use up a daemon's descriptors.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::resource::{Resource, getrlimit};

/// The most connections of one user or host, however many descriptors there are.
const MAX_EACH: usize = 4096;

pub(crate) struct Quota<K> {
    each: usize,
    total: usize,
    open: Mutex<Open<K>>,
}

struct Open<K> {
    by_holder: HashMap<K, usize>,
    total: usize,
}

/// One connection's place in a [`Quota`], given back on drop.
pub(crate) struct Slot<K: Hash + Eq> {
    quota: Arc<Quota<K>>,
    holder: K,
}

impl<K: Hash + Eq + Clone> Quota<K> {
    /// A quota of one in `divisor` of this process's descriptors, of which one holder gets half.
    pub fn share_of_descriptors(divisor: usize) -> Arc<Self> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        let total = usize::try_from(descriptors).unwrap_or(usize::MAX) / divisor;
        Self::new(MAX_EACH.min(total / 2), total)
    }

    fn new(each: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { each, total, open: Mutex::new(Open { by_holder: HashMap::new(), total: 0 }) })
    }

    /// A holder's first connection is admitted even when others have filled the quota.
    pub fn admit(self: &Arc<Self>, holder: K) -> Option<Slot<K>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let (held, reserve) = (open.by_holder.get(&holder).copied().unwrap_or(0), self.total / 4);
        if held >= self.each || open.total >= self.total + if held == 0 { reserve } else { 0 } {
            return None;
        }
        open.by_holder.insert(holder.clone(), held + 1);
        open.total += 1;
        Some(Slot { quota: Arc::clone(self), holder })
    }
}

impl<K: Hash + Eq> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut open = self.quota.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.total -= 1;
        match open.by_holder.get_mut(&self.holder) {
            Some(held) if *held > 1 => *held -= 1,
            _ => drop(open.by_holder.remove(&self.holder)),
        }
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
}
