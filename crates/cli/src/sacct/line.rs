//! One line of the listing: a job, a waiting task of an array, or a step.

use sluice_model::accounting::{AttemptRecord, HistoryEntry, RunTime, StepRecord};
use sluice_model::file_pattern::StandardFiles;
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_model::tres::Tres;

use crate::format::units::Units;
use crate::format::{self, record};

/// How values are shown.
pub struct Display {
    pub now: Timestamp,
    /// With `--truncate`, the window.
    pub cut_to: Option<(Timestamp, Timestamp)>,
    pub units: Units,
    /// `AccountingStorageTRES`; `None` shows every resource.
    pub tracked_gres: Option<Vec<String>>,
    pub expand_patterns: bool,
    pub local_uids: bool,
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub display: &'a Display,
    pub entry: &'a HistoryEntry,
    /// One of the record's waiting tasks, if each has its own line.
    pub task: Option<u32>,
    pub step: Option<&'a StepRecord>,
}

impl<'a> Line<'a> {
    pub fn record(&self) -> &'a AttemptRecord {
        &self.entry.attempt
    }

    /// For the fields that a step leaves blank.
    pub fn job(&self) -> Option<&'a AttemptRecord> {
        self.step.is_none().then_some(self.record())
    }

    pub fn id(&self) -> String {
        self.with_step(match (&self.record().array, self.task) {
            (None, _) => match self.record().het {
                Some(part) => part.to_string(),
                None => self.record().attempt.job.to_string(),
            },
            (Some(part), task) => match task.or(part.index()) {
                Some(index) => format!("{}_{index}", part.array),
                None => format!("{}_[{}]", part.array, format::job::task_list(part)),
            },
        })
    }

    pub fn raw_id(&self) -> String {
        self.with_step(self.record().attempt.job.to_string())
    }

    fn with_step(&self, job: String) -> String {
        match self.step {
            Some(step) => format!("{job}.{}", step.step),
            None => job,
        }
    }

    pub fn state(&self) -> String {
        let job = self.record();
        match self.step.map_or((job.state, job.cancelled_by), |step| (job.state_of(step), step.cancelled_by))
        {
            (state @ JobState::Cancelled, Some(user)) => format!("{state} by {user}"),
            (state, _) => state.to_string(),
        }
    }

    pub fn node_list(&self) -> &'a str {
        self.step.map_or(record::node_list(self.record()), |step| &step.node_list)
    }

    pub fn allocated(&self) -> &'a Tres {
        self.step.map_or(&self.record().allocated, |step| &step.allocated)
    }

    /// A step asks for what it has.
    pub fn requested(&self) -> &'a Tres {
        self.step.map_or(&self.record().requested, |step| &step.allocated)
    }

    pub fn tres(&self, tres: &Tres) -> String {
        let entries = record::tracked(tres, self.display.tracked_gres.as_deref(), self.step.is_some());
        format::step::sorted_tres(entries, self.display.units)
    }

    pub fn run(&self) -> RunTime {
        self.record().run_time(self.step, self.display.now, self.display.cut_to)
    }

    pub fn planned_seconds(&self) -> Option<u64> {
        Some(self.job()?.planned_seconds(self.display.now))
    }

    pub fn files(&self) -> Option<StandardFiles> {
        Some(record::files(self.job()?, self.task, self.display.expand_patterns))
    }
}
