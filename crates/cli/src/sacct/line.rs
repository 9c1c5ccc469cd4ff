//! One line of the listing: a job, a waiting task of an array, or a step.

use sluice_model::accounting::{AttemptRecord, HistoryEntry, StepRecord};
use sluice_model::file_pattern::{PatternValues, StandardFiles};
use sluice_model::hostlist;
use sluice_model::ids::StepId;
use sluice_model::job::JobState;
use sluice_model::reason::Reason;
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;
use sluice_model::tres::{GPU, Tres};

use super::units::Units;
use crate::format;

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

/// When a job or step ran.
pub struct Run {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub elapsed: u64,
    pub suspended: u64,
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
            (None, _) => self.record().attempt.job.to_string(),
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
        match (self.step, job.state, job.cancelled_by) {
            (Some(step), JobState::Suspended, _) if step.end.is_none() => job.state.to_string(),
            (Some(step), ..) => step.state.to_string(),
            (None, JobState::Cancelled, Some(user)) => format!("{} by {user}", job.state),
            (None, state, _) => state.to_string(),
        }
    }

    /// What held the job back before it started. Waiting one's turn is no reason worth keeping.
    pub fn reason(&self) -> Option<Reason> {
        Some(match self.job()?.reason {
            Reason::Priority | Reason::Resources => Reason::None,
            _ if self.record().start.is_none() => Reason::None,
            reason => reason,
        })
    }

    /// The worst outcome of the steps that the script launched.
    pub fn derived_exit(&self) -> Option<ExitStatus> {
        self.job()?;
        let launched = self.entry.steps.iter().filter(|step| matches!(step.step, StepId::Numbered(_)));
        Some(launched.map(|step| step.exit).max_by_key(|exit| (exit.code, exit.signal)).unwrap_or_default())
    }

    pub fn node_list(&self) -> &'a str {
        match self.step.map_or(&self.record().node_list, |step| &step.node_list).as_str() {
            "" => "None assigned",
            nodes => nodes,
        }
    }

    pub fn allocated(&self) -> &'a Tres {
        self.step.map_or(&self.record().allocated, |step| &step.allocated)
    }

    /// A step asks for what it has.
    pub fn requested(&self) -> &'a Tres {
        self.step.map_or(&self.record().requested, |step| &step.allocated)
    }

    /// In the order of the text, so `gres/gpu:h100=2` is before `gres/gpu=2`. Steps are not billed.
    pub fn tres(&self, tres: &Tres) -> String {
        let is_shown = |name: &str| match &self.display.tracked_gres {
            Some(tracked) if name.starts_with("gres/") => {
                name == GPU || tracked.iter().any(|tracked| tracked.eq_ignore_ascii_case(name))
            }
            _ => name != "billing" || self.step.is_none(),
        };
        let entries = tres.entries().filter(|entry| is_shown(entry.0)).map(|(name, count)| match name {
            "mem" => format!("{name}={}", self.display.units.megabytes(count)),
            _ => format!("{name}={count}"),
        });
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable();
        entries.join(",")
    }

    pub fn run(&self) -> Run {
        let (job, now) = (self.record(), self.display.now);
        let (start, end) = self.step.map_or((job.start, job.end), |step| (Some(step.start), step.end));
        // Only a step that lasts as long as its job is known to have shared the job's past suspensions.
        let is_whole_job = self.step.is_none_or(|step| !matches!(step.step, StepId::Numbered(_)));
        let resumed = if is_whole_job { job.suspended_ms / 1000 } else { 0 };
        let whole = measure(start, end, now, job.suspended_at, resumed);
        let Some((from, until)) = self.display.cut_to else { return whole };

        let start = start.map(|start| start.max(from)).or_else(|| end.is_none().then_some(until));
        let end = Some(end.map_or(until, |end| end.min(until)));
        // When those suspensions were is not recorded, so each window bears its share of them.
        let within = measure(start, end, now, job.suspended_at, 0).elapsed;
        let share = u128::from(resumed) * u128::from(within) / u128::from(whole.elapsed + resumed).max(1);
        measure(start, end, now, job.suspended_at, resumed.min(share as u64))
    }

    /// How long the job waited once it was free to start.
    pub fn planned_seconds(&self) -> Option<u64> {
        let job = self.job()?;
        let waited_until = job.start.or(job.end).unwrap_or(self.display.now);
        Some(job.eligible.map_or(0, |eligible| waited_until.whole_seconds_since(eligible)))
    }

    /// Standard input, output and error. Error is blank when it goes with the output.
    pub fn files(&self) -> Option<[String; 3]> {
        let job = self.job()?;
        let nodes = hostlist::expand(&job.node_list).unwrap_or_default();
        let values = PatternValues {
            job: job.attempt.job,
            array: job.array.as_ref().map(|part| (part.array, self.task.or(part.index()))),
            name: &job.spec.name,
            user: &job.owner.user,
            node: nodes.first().map(String::as_str),
            restarts: job.attempt.number,
        };
        let StandardFiles { input, output, error } =
            format::job::spec_files(&job.spec, &values, self.display.expand_patterns);
        Some([input, output, error])
    }
}

/// `resumed` is the seconds of the suspensions that are over.
fn measure(
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    now: Timestamp,
    suspended_at: Option<Timestamp>,
    resumed: u64,
) -> Run {
    let since = |time: Option<Timestamp>| time.map_or(0, |time| end.unwrap_or(now).whole_seconds_since(time));
    let suspended = since(start).min(resumed + since(suspended_at));
    Run { start, end, elapsed: since(start) - suspended, suspended }
}
