//! Jobs counted by what is to be said of them, with a few named.

use std::collections::BTreeMap;

use serde::Serialize;

const MOST_NAMED: usize = 10;

#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub cause: String,
    pub count: usize,
    /// The first of them.
    pub jobs: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Tally(BTreeMap<String, Group>);

impl Tally {
    pub fn add(&mut self, cause: &str, job: &str) {
        let new = || Group { cause: cause.into(), count: 0, jobs: Vec::new() };
        let group = match self.0.get_mut(cause) {
            Some(group) => group,
            None => self.0.entry(cause.into()).or_insert_with(new),
        };
        group.count += 1;
        if group.jobs.len() < MOST_NAMED {
            group.jobs.push(job.into());
        }
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups: Vec<_> = self.0.values().cloned().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let noun = if self.count == 1 { "job" } else { "jobs" };
        let more = if self.count > self.jobs.len() { ", ..." } else { "" };
        write!(f, "{} {noun} ({}{more}): {}", self.count, self.jobs.join(", "), self.cause)
    }
}
