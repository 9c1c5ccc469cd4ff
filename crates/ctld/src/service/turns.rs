//! Each user has a few places in a line, so that one user's flood of calls waits behind itself and not before others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sluice_model::ids::Uid;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Default)]
pub struct Turns<const PLACES: usize>(Mutex<HashMap<Uid, Weak<Semaphore>>>);

/// One user's places.
#[derive(Clone)]
pub struct Places(Arc<Semaphore>);

impl<const PLACES: usize> Turns<PLACES> {
    pub fn of(&self, user: Uid) -> Places {
        let mut users = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(places) = users.get(&user).and_then(Weak::upgrade) {
            return Places(places);
        }
        if users.len() == users.capacity() {
            users.retain(|_, places| places.strong_count() > 0);
        }
        let places = Arc::new(Semaphore::new(PLACES));
        users.insert(user, Arc::downgrade(&places));
        Places(places)
    }
}

impl Places {
    /// Waits for one, first come first served, and keeps it until the result is dropped.
    pub async fn take(self) -> Option<OwnedSemaphorePermit> {
        self.0.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_user_without_a_free_place_waits_and_others_do_not() {
        let turns = Turns::<2>::default();
        let held = [turns.of(Uid(1)).take().await, turns.of(Uid(1)).take().await];
        (2..100).for_each(|user| assert_eq!(turns.of(Uid(user)).0.available_permits(), 2));
        assert_eq!(turns.of(Uid(1)).0.available_permits(), 0);
        drop(held);
        assert!(turns.of(Uid(1)).take().await.is_some());
    }
}
