//! Learned run times: how much of its limit a user's next job will use, and what that does to its turn.
//!
//! An expectation never ends a job. It lets short, small jobs go first among those of equal priority, and
//! lets a job backfill into a gap that its limit would not fit. Both advantages are bounded in time, so no
//! job starves. The constants were chosen by replaying the traces in docs/simulation.md.

use std::collections::HashMap;
use std::time::Duration;

use sluice_model::ids::Uid;
use sluice_model::time::{TimeLimit, Timestamp};

use crate::priority::Standing;
use crate::profile::YEAR;

/// The weight of a user's latest job, beside all before it.
const LATEST_WEIGHT: f64 = 0.3;
/// Runs shorter than this count as this long, or one instant failure would outweigh days of work.
const SHORTEST_RUN: Duration = Duration::from_secs(10);
/// The deferral of a job that is expected to hold a hundredth of the cluster for an hour.
const UNIT_DEFERRAL: Duration = Duration::from_secs(10 * 3600);
/// No job of equal priority that is submitted this long after another goes before it.
pub const LONGEST_DEFERRAL: Duration = Duration::from_secs(48 * 3600);
/// Once a job has waited this long, its planned start is kept whatever others are expected to do.
pub const PATIENCE: Duration = Duration::from_secs(12 * 3600);
/// Beyond this many, the half that were heard of longest ago are forgotten.
const MOST_HABITS: usize = 100_000;

/// What was expected of a job when it was submitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expectation {
    pub run: TimeLimit,
    /// It takes its turn, and gains priority with age, as if it had been submitted this much later.
    pub deferral: Duration,
}

impl Standing {
    /// The time since it was really submitted.
    pub fn waited(&self, now: Timestamp) -> Duration {
        now.since(self.submitted - self.expectation.map_or(Duration::ZERO, |own| own.deferral))
    }
}

#[derive(Debug, Clone, Copy)]
struct Habit {
    /// A moving average of the logarithm of the fraction of their limit that jobs used.
    log_used: f64,
    /// The number of the run that last changed it.
    heard: u64,
}

/// Each user's habit, apart for their jobs with a limit and without.
#[derive(Debug, Clone, Default)]
pub struct RunTimes {
    habits: HashMap<(Uid, bool), Habit>,
    runs: u64,
}

fn key(user: Uid, limit: TimeLimit) -> (Uid, bool) {
    (user, limit == TimeLimit::UNLIMITED)
}

fn seconds(limit: TimeLimit) -> f64 {
    limit.duration().unwrap_or(YEAR).clamp(SHORTEST_RUN, YEAR).as_secs_f64()
}

impl RunTimes {
    pub fn learn(&mut self, user: Uid, limit: TimeLimit, ran: Duration) {
        let log_used = (ran.max(SHORTEST_RUN).as_secs_f64() / seconds(limit)).min(1.0).ln();
        self.runs += 1;
        let habit = self.habits.entry(key(user, limit)).or_insert(Habit { log_used, heard: 0 });
        habit.log_used += LATEST_WEIGHT * (log_used - habit.log_used);
        habit.heard = self.runs;
        if self.habits.len() > MOST_HABITS {
            let mut heard: Vec<_> = self.habits.values().map(|habit| habit.heard).collect();
            let median = *heard.select_nth_unstable(MOST_HABITS / 2).1;
            self.habits.retain(|_, habit| habit.heard >= median);
        }
    }

    /// `part` is the fraction of the cluster that the job needs. An unknown user's job runs to its limit.
    pub fn expect(&self, user: Uid, limit: TimeLimit, part: f64) -> Expectation {
        let used = self.habits.get(&key(user, limit)).map_or(1.0, |habit| habit.log_used.exp());
        let run = seconds(limit) * used;
        let units = (run / 3600.0).sqrt() * (100.0 * part.clamp(0.0, 1.0)).sqrt().sqrt();
        let deferral = Duration::from_secs((UNIT_DEFERRAL.as_secs_f64() * units) as u64);
        Expectation {
            run: TimeLimit((run.round() / 60.0).ceil() as u32).min(limit),
            deferral: deferral.min(LONGEST_DEFERRAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN_HOURS: TimeLimit = TimeLimit(600);

    fn minutes(count: u64) -> Duration {
        Duration::from_secs(60 * count)
    }

    #[test]
    fn a_job_is_expected_to_use_as_much_of_its_limit_as_its_users_last() {
        let mut times = RunTimes::default();
        assert_eq!(times.expect(Uid(1), TEN_HOURS, 0.01).run, TEN_HOURS);
        times.learn(Uid(1), TEN_HOURS, minutes(60));
        let expected = times.expect(Uid(1), TEN_HOURS, 0.01);
        assert_eq!(expected.run, TimeLimit(60));
        assert!(expected.deferral.abs_diff(UNIT_DEFERRAL) <= Duration::from_secs(1));
        assert_eq!(times.expect(Uid(1), TimeLimit(100), 0.01).run, TimeLimit(10));
        assert_eq!(times.expect(Uid(2), TEN_HOURS, 0.01).run, TEN_HOURS);
    }

    #[test]
    fn a_new_habit_takes_over_within_ten_jobs() {
        let mut times = RunTimes::default();
        (0..100).for_each(|_| times.learn(Uid(1), TEN_HOURS, minutes(6)));
        (0..10).for_each(|_| times.learn(Uid(1), TEN_HOURS, minutes(900)));
        assert!((500..=600).contains(&times.expect(Uid(1), TEN_HOURS, 0.01).run.0));
    }

    #[test]
    fn jobs_without_a_limit_are_learned_apart() {
        let mut times = RunTimes::default();
        times.learn(Uid(1), TimeLimit::UNLIMITED, minutes(30));
        assert_eq!(times.expect(Uid(1), TimeLimit::UNLIMITED, 0.01).run, TimeLimit(30));
        assert_eq!(times.expect(Uid(1), TEN_HOURS, 0.01).run, TEN_HOURS);
    }

    #[test]
    fn the_deferral_and_the_number_of_users_are_bounded() {
        let mut times = RunTimes::default();
        assert_eq!(times.expect(Uid(1), TimeLimit::UNLIMITED, 1.0).deferral, LONGEST_DEFERRAL);
        let last = MOST_HABITS as u32;
        (0..=last).for_each(|user| times.learn(Uid(user), TEN_HOURS, minutes(1)));
        assert!(times.habits.len() < MOST_HABITS);
        assert_eq!(times.expect(Uid(0), TEN_HOURS, 0.01).run, TEN_HOURS);
        assert_eq!(times.expect(Uid(last), TEN_HOURS, 0.01).run, TimeLimit(1));
    }
}
