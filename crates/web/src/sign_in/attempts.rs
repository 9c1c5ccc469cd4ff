//! Slows the guessing of passwords.

use axum::http::StatusCode;
use sluice_rpc::tally::Tally;

use crate::app::Client;
use crate::failure::{Answer, Failure};

const FOR_A_NAME: u32 = 10;
const FROM_AN_ADDRESS: u32 = 60;

/// A try counts when it begins, so that many at once gain nothing.
#[derive(Default)]
pub struct Attempts(Tally);

impl Attempts {
    pub fn admit(&self, client: Client, name: &str) -> Answer<()> {
        match self.0.count(client.via()) <= FROM_AN_ADDRESS
            && self.0.count(name.trim().to_lowercase()) <= FOR_A_NAME
        {
            true => Ok(()),
            false => Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, "too many tries; wait a minute")),
        }
    }
}
