//! Sharing work among threads.

use std::sync::{Mutex, PoisonError};

/// Hands the items to `threads` workers, each with a `scratch` of its own, until the first error.
pub fn in_parallel<T, S, E: Send>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let left = Mutex::new(Ok(items));
    let lock = || left.lock().unwrap_or_else(PoisonError::into_inner);
    let worker = || {
        let (mut scratch, next) = (scratch(), || lock().as_mut().ok()?.next());
        while let Some(item) = next() {
            if let Err(error) = work(&mut scratch, item) {
                *lock() = Err(error);
            }
        }
    };
    std::thread::scope(|scope| {
        // With fewer threads than were wanted it only takes longer.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
    left.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
}
