//! One week beside the week before, with who used and wasted most.

use sluice_model::accounting::HistoryEntry;
use sluice_model::profile::Stretch;
use sluice_model::time::long_form;

use super::Scope;
use super::days::{Day, Days, percent_of};
use super::groups::{By, Groups, hours, wasted_hours};
use super::period::WEEK;
use crate::format::sheet::{Cell, Sheet};

const TOP: usize = 10;

pub struct Weekly {
    both: Stretch,
    weeks: Days,
    /// By team, user and job, for the later week.
    groups: [Groups; 3],
}

impl Weekly {
    pub fn new(scope: &Scope) -> Self {
        let before = Stretch { from: scope.period.from - WEEK, until: scope.period.from };
        let both = Stretch { from: before.from, until: scope.period.until };
        Self {
            both,
            weeks: Days::new(vec![before, scope.period], &Scope { period: both, ..scope.clone() }),
            groups: [By::Team, By::User, By::Job].map(|by| Groups::new(vec![by], scope)),
        }
    }

    pub fn both(&self) -> Stretch {
        self.both
    }

    pub fn periods(&self) -> Vec<Stretch> {
        self.weeks.periods()
    }

    pub fn add(&mut self, entry: &HistoryEntry) {
        self.weeks.add(entry);
        self.groups.iter_mut().for_each(|groups| groups.add(entry));
    }

    pub fn sheets(&self, capacity: &[Option<u64>]) -> Vec<Sheet> {
        let row = |(name, (week, capacity)): (&str, (&Day, &Option<u64>))| {
            let [median, p90, _] =
                week.wait_percentiles().map(|wait| Cell::text(wait.map(long_form).unwrap_or_default()));
            vec![
                Cell::text(name),
                hours(week.time.held_seconds as f64),
                percent_of(week.held_seconds, *capacity),
                Cell::decimal(week.time.busy_percent(), 0),
                wasted_hours(&week.time),
                hours(week.waiting_seconds),
                Cell::count(week.waits.len() as u64),
                median,
                p90,
            ]
        };
        let summary = Sheet {
            name: "summary",
            title: "The week".into(),
            columns: vec![
                ("week", "Week"),
                ("gpu_hours", "GPU-hours"),
                ("held_percent", "Held%"),
                ("busy_percent", "Busy%"),
                ("wasted_hours", "Wasted"),
                ("waiting_hours", "Waited for"),
                ("starts", "Starts"),
                ("wait_p50", "Wait p50"),
                ("wait_p90", "p90"),
            ],
            rows: ["before", "this"].into_iter().zip(self.weeks.days.iter().zip(capacity)).map(row).collect(),
            total: None,
        };
        let top = |name, title: &str, mut sheet: Sheet| {
            sheet.rows.truncate(TOP);
            Sheet { name, title: format!("{title}, up to {TOP}"), total: None, ..sheet }
        };
        let [teams, users, jobs] = &self.groups;
        vec![
            summary,
            top("teams", "The teams that held most", teams.usage()),
            top("users", "The users who held most", users.usage()),
            top("waste", "The jobs that wasted most", jobs.waste()),
        ]
    }
}
