//! Usage: what is stored of it, and `PriorityUsageResetPeriod`.

use jiff::ToSpan;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use sluice_config::Config;
use sluice_model::priority::ResetPeriod;
use sluice_model::time::Timestamp;
use sluice_model::usage::UsageRecord;

use super::Machine;
use crate::record::JobRecord;

/// The first midnight after `time` at which a period begins.
fn next_reset(period: ResetPeriod, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let today = || Some(zone.to_datetime(jiff::Timestamp::from_millisecond(time.0).ok()?).date());
    let months_on = |months: i8| {
        let first = today()?.first_of_month();
        first.checked_add((months - (first.month() - 1) % months).months()).ok()
    };
    let day = match period {
        ResetPeriod::None | ResetPeriod::Now => None,
        ResetPeriod::Daily => today()?.tomorrow().ok(),
        ResetPeriod::Weekly => today()?.nth_weekday(1, Weekday::Sunday).ok(),
        ResetPeriod::Monthly => months_on(1),
        ResetPeriod::Quarterly => months_on(3),
        ResetPeriod::Yearly => months_on(12),
    };
    Some(Timestamp(zone.to_timestamp(day?.into()).ok()?.as_millisecond()))
}

impl Machine {
    fn reset_after(&self, time: Timestamp) -> Option<Timestamp> {
        next_reset(self.state.config.priority.reset_period, time, &self.reserved.zone)
    }

    pub(super) fn next_usage_reset(&self) -> Option<Timestamp> {
        self.reset_after(self.state.header.usage_since?)
    }

    /// Also makes up for a reset that fell while the controller was away.
    pub(super) fn reset_usage_if_due(&mut self) {
        let resets = std::iter::successors(self.next_usage_reset(), |last| self.reset_after(*last));
        let due = resets.take_while(|at| *at <= self.now).last();
        due.inspect(|at| self.scheduler.clear_usage(*at));
        let known = self.state.header.usage_since;
        let since = self.reset_after(self.now).map(|_| due.or(known).unwrap_or(self.now));
        self.changes.header |= since != known;
        self.state.header.usage_since = since;
    }

    /// `PriorityUsageResetPeriod=NOW`. A reload after a failed commit is no occasion for it.
    pub fn note_configuration_read(&mut self) {
        if self.state.config.priority.reset_period == ResetPeriod::Now {
            self.scheduler.clear_usage(self.now);
        }
    }

    /// For a job that was thought to have run until its ending, but stopped `at` an earlier time.
    pub(super) fn refund_since(&mut self, job: &JobRecord, at: Timestamp) {
        let running = self.state.running(&JobRecord { ending: None, ..job.clone() });
        if let Some((running, ending)) = running.zip(job.ending.as_ref().filter(|ending| at < ending.at)) {
            self.scheduler.refund(&running, &(at..ending.at));
        }
    }

    pub(super) fn note_usage_changes(&mut self) {
        self.changes.usage.extend(self.scheduler.take_usage_changes());
    }

    /// For a machine that is built anew under `config`.
    pub(super) fn store_usage_for(&mut self, config: &Config, records: &[UsageRecord]) {
        self.note_usage_changes();
        if config.priority.half_life != self.state.config.priority.half_life {
            // Or a restart would apply the new half-life to the past.
            self.changes.usage.extend(records.iter().map(|record| (record.bearer, Some(record.clone()))));
        }
    }
}

#[test]
fn periods_begin_at_local_midnight() {
    let zone = TimeZone::fixed(jiff::tz::offset(-5));
    let at = |text: &str| Timestamp(zone.to_timestamp(text.parse().unwrap()).unwrap().as_millisecond());
    let cases = [
        (ResetPeriod::Daily, "2026-05-13T23:30", "2026-05-14"),
        (ResetPeriod::Daily, "2026-05-14", "2026-05-15"),
        (ResetPeriod::Weekly, "2026-05-17", "2026-05-24"),
        (ResetPeriod::Monthly, "2026-12-31T12:00", "2027-01-01"),
        (ResetPeriod::Quarterly, "2026-05-13", "2026-07-01"),
        (ResetPeriod::Quarterly, "2026-07-01", "2026-10-01"),
        (ResetPeriod::Yearly, "2026-05-13", "2027-01-01"),
    ];
    for (period, time, expected) in cases {
        assert_eq!(next_reset(period, at(time), &zone), Some(at(expected)), "{period} after {time}");
    }
    assert_eq!(next_reset(ResetPeriod::Now, at("2026-05-13"), &zone), None);
}
