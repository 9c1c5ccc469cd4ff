//! Slows the guessing of passwords.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use crate::app::Client;
use crate::failure::{Answer, Failure};

const WINDOW: Duration = Duration::from_secs(60);
const FOR_A_NAME: u32 = 10;
const FROM_AN_ADDRESS: u32 = 60;
const MAX_KEYS: usize = 100_000;

/// The tries of this minute. One counts when it begins, so that many at once gain nothing.
#[derive(Default)]
pub struct Attempts(Mutex<(Option<Instant>, HashMap<String, u32>)>);

impl Attempts {
    pub fn admit(&self, client: Client, name: &str) -> Answer<()> {
        let (began, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if began.is_none_or(|began| began.elapsed() > WINDOW) {
            (*began, *counts) = (Some(Instant::now()), HashMap::new());
        }
        let is_allowed = counts.len() < MAX_KEYS;
        let mut take = |key: String, most: u32| {
            let count = counts.entry(key).or_default();
            *count = count.saturating_add(1);
            *count <= most
        };
        match is_allowed
            && take(client.via(), FROM_AN_ADDRESS)
            && take(name.trim().to_lowercase(), FOR_A_NAME)
        {
            true => Ok(()),
            false => Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, "too many tries; wait a minute")),
        }
    }
}
