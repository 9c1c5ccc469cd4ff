//! Counts what happens within a minute, to limit it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(60);
const MAX_KEYS: usize = 100_000;

#[derive(Default)]
pub struct Tally(Mutex<(Option<Instant>, HashMap<String, u32>)>);

impl Tally {
    /// How often this key has come in this minute, with this time. With too many keys, more than any limit.
    pub fn count(&self, key: String) -> u32 {
        let (began, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if began.is_none_or(|began| began.elapsed() > WINDOW) {
            (*began, *counts) = (Some(Instant::now()), HashMap::new());
        }
        if counts.len() >= MAX_KEYS {
            return u32::MAX;
        }
        let count = counts.entry(key).or_default();
        *count = count.saturating_add(1);
        *count
    }
}
