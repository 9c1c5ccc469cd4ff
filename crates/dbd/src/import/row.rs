//! One line of `sacct -P`, as a record.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use sluice_model::accounting::{AttemptRecord, StepRecord};
use sluice_model::ids::{AttemptId, Gid, JobId, JobRef, StepId, Uid};
use sluice_model::job::{ArrayPart, ArrayTasks, HetPart, JobState, Owner};
use sluice_model::signal::ExitStatus;
use sluice_model::spec::JobSpec;
use sluice_model::time::{TimeLimit, Timestamp, parse_seconds};
use sluice_model::tres::Tres;

const REQUIRED: [&str; 9] =
    ["JobID", "JobIDRaw", "User", "UID", "State", "Submit", "Start", "End", "AllocTRES"];
const OPTIONAL: [&str; 15] = [
    "Group",
    "GID",
    "Account",
    "QOS",
    "WCKey",
    "Partition",
    "ExitCode",
    "DerivedExitCode",
    "TimelimitRaw",
    "Eligible",
    "Suspended",
    "NodeList",
    "ReqTRES",
    "NTasks",
    "JobName",
];
/// Far above any cluster's, and low enough that sums cannot overflow.
const MAX_AMOUNT: f64 = 1e13;

pub struct Headings(Vec<&'static str>);

impl Headings {
    pub fn new(line: &str) -> Result<Self> {
        let known = |cell: &str| {
            let name =
                REQUIRED.into_iter().chain(OPTIONAL).find(|name| name.eq_ignore_ascii_case(cell.trim()));
            let hint = "the first line must be the headings of `sacct -P`, among";
            name.with_context(|| {
                format!(
                    "no column {cell:.40?} can be imported: {hint} {}",
                    [&REQUIRED[..], &OPTIONAL].concat().join(",")
                )
            })
        };
        let names = line.split('|').map(known).collect::<Result<Vec<_>>>()?;
        match REQUIRED.iter().find(|name| !names.contains(name)) {
            Some(missing) => Err(anyhow!("the column {missing} is missing")),
            None => Ok(Self(names)),
        }
    }
}

pub struct Row<'a> {
    headings: &'a Headings,
    cells: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// `None` for a line that is no row. The last column takes any further bars, since sacct escapes none.
    pub fn new(headings: &'a Headings, line: &'a str) -> Result<Option<Self>> {
        let (names, cells) = (&headings.0, Vec::from_iter(line.splitn(headings.0.len(), '|')));
        // A row that was cut short still has its two ids.
        let has_ids = cells
            .iter()
            .take(2)
            .filter(|cell| cell.starts_with(|first: char| first.is_ascii_digit()))
            .count()
            == 2;
        let is_rest_of_a_name = cells.len() < names.len() && !has_ids && names.last() == Some(&"JobName");
        if line.trim().is_empty() || is_rest_of_a_name || cells[0].trim().eq_ignore_ascii_case(names[0]) {
            return Ok(None);
        }
        ensure!(
            cells.len() == names.len(),
            "there are {} columns, and this row has {}",
            names.len(),
            cells.len()
        );
        Ok(Some(Self { headings, cells }))
    }

    /// `None` where sacct has no value.
    fn text(&self, name: &str) -> Option<&'a str> {
        let at = self.headings.0.iter().position(|heading| *heading == name)?;
        Some(self.cells[at].trim()).filter(|cell| !cell.is_empty())
    }

    fn read<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let text = self.text(name).filter(|text| !["Unknown", "None"].contains(text));
        text.map(|text| parse(text).with_context(|| format!("{name} is {text:.60?}; expected {expected}")))
            .transpose()
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.read(name, "a whole number", |text| text.parse().ok())
    }

    fn time(&self, name: &str) -> Result<Option<Timestamp>> {
        let expected = "seconds since 1970, as with SLURM_TIME_FORMAT=%s";
        self.read(name, expected, |text| Some(Timestamp::from_seconds(text.parse::<u32>().ok()?.into())))
    }

    fn exit(&self, name: &str) -> Result<ExitStatus> {
        let parse = |text: &str| {
            let (code, signal) = text.split_once(':')?;
            Some(ExitStatus { code: code.parse().ok()?, signal: signal.parse().ok()? })
        };
        Ok(self.read(name, "CODE:SIGNAL", parse)?.unwrap_or_default())
    }

    fn tres(&self, name: &str) -> Result<Tres> {
        Ok(self.read(name, "a list such as cpu=4,mem=8G", parse_tres)?.unwrap_or_default())
    }

    /// With who cancelled it.
    fn state(&self) -> Result<(JobState, Option<Uid>)> {
        let parse = |text: &str| match text.split_once(" by ") {
            Some((state, uid)) => Some((state.parse().ok()?, uid.parse().ok().map(Uid))),
            None => Some((text.parse().ok()?, None)),
        };
        self.read("State", "a job's state", parse)?.context("State is empty")
    }

    fn node_list(&self) -> String {
        self.text("NodeList").filter(|nodes| *nodes != "None assigned").unwrap_or_default().into()
    }

    pub fn job_id(&self) -> Result<JobId> {
        let id = self.read("JobIDRaw", "a job id", |text| text.split('.').next()?.parse().ok());
        id?.map(JobId).context("JobIDRaw is empty")
    }

    /// `None` for a job's row, and `Some(None)` for a step that Sluice has no name for, such as `0+1`.
    pub fn step_id(&self) -> Result<Option<Option<StepId>>> {
        let id = self.text("JobIDRaw").context("JobIDRaw is empty")?;
        Ok(id.split_once('.').map(|(_, step)| step.split('+').next()?.parse().ok()))
    }

    /// `None` if it has not ended.
    pub fn attempt(&self) -> Result<Option<AttemptRecord>> {
        let (job, (state, cancelled_by), Some(end)) = (self.job_id()?, self.state()?, self.time("End")?)
        else {
            return Ok(None);
        };
        let owned = |name| self.text(name).map(String::from);
        let (submitted, node_list) = (self.time("Submit")?.context("Submit is empty")?, self.node_list());
        let (array, het) = self.read("JobID", "a job id", parse_place)?.unwrap_or_default();
        let owner = Owner {
            uid: Uid(self.number("UID")?.context("UID is empty")?),
            gid: Gid(self.number("GID")?.unwrap_or_default()),
            user: owned("User").unwrap_or_default(),
            group: owned("Group").unwrap_or_default(),
        };
        let name = owned("JobName").unwrap_or_default();
        let [account, qos, wckey] = ["Account", "QOS", "WCKey"].map(|column| owned(column).map(Into::into));
        // It may be a word, such as Partition_Limit.
        let time_limit = self.text("TimelimitRaw").and_then(|text| text.parse().ok()).map(TimeLimit);
        let suspended = self.read("Suspended", "[D-]HH:MM:SS", |text| parse_seconds(text).ok())?;
        let allocated = self.tres("AllocTRES")?;
        Ok(Some(AttemptRecord {
            attempt: AttemptId { job, number: 0 },
            created: submitted,
            gpu_worth: Vec::new(),
            usage_factor_millionths: None,
            array,
            owner,
            spec: JobSpec { name, account, qos, wckey, time_limit, ..JobSpec::default() }.into(),
            partition: owned("Partition").unwrap_or_default(),
            state,
            reason: Default::default(),
            priority: 0,
            exit: self.exit("ExitCode")?,
            cancelled_by,
            failed_node: None,
            system_comment: None,
            time_limit: time_limit.unwrap_or(TimeLimit::UNLIMITED),
            submitted,
            eligible: if self.text("Eligible").is_some() { self.time("Eligible")? } else { Some(submitted) },
            // Some releases give a job that never ran the time of its end.
            start: self.time("Start")?.filter(|_| allocated != Tres::default()),
            end: Some(end),
            suspended_ms: suspended.unwrap_or(0).saturating_mul(1000),
            suspended_at: None,
            node_list,
            requested: self.tres("ReqTRES")?,
            allocated,
            het,
            derived_exit: self.exit("DerivedExitCode")?,
            earlier_sizes: Vec::new(),
            association: None,
            qos: None,
        }))
    }

    pub fn step(&self, job: &AttemptRecord, step: StepId) -> Result<StepRecord> {
        let ((state, cancelled_by), end) = (self.state()?, self.time("End")?);
        Ok(StepRecord {
            attempt: job.attempt,
            created: job.created,
            step,
            name: self.text("JobName").unwrap_or_default().into(),
            state: if end.is_some() { state } else { JobState::Cancelled },
            exit: self.exit("ExitCode")?,
            start: self.time("Start")?.or(job.start).unwrap_or(job.submitted),
            end: end.or(job.end),
            node_list: self.node_list(),
            tasks: self.number("NTasks")?.unwrap_or(1),
            allocated: self.tres("AllocTRES")?,
            usage: None,
            cancelled_by,
            time_limit: None,
            distribution: None,
            origin: None,
            suspended_before_ms: 0,
            suspended_by_end_ms: None,
        })
    }
}

/// `7`, `7_3`, `7_[4-9%2]` or `7+1`. sacct cuts a long list of tasks short, which then counts as a plain job.
fn parse_place(text: &str) -> Option<(Option<ArrayPart>, Option<HetPart>)> {
    let whole = text.split_once('%').map_or(text.into(), |(tasks, _)| format!("{tasks}]"));
    let Ok(JobRef { id, tasks, component, .. }) = whole.parse() else {
        return text.contains("_[").then_some((None, None));
    };
    let tasks = tasks.map(|tasks| match tasks.first().filter(|_| !text.contains('[')) {
        Some(index) => ArrayTasks::One(index),
        None => ArrayTasks::Folded(tasks),
    });
    let het = component.map(|offset| HetPart { leader: id, offset, size: offset.saturating_add(1) });
    Some((tasks.map(|tasks| ArrayPart { array: id, tasks, throttle: None }), het))
}

fn parse_tres(text: &str) -> Option<Tres> {
    let mut tres = Tres::default();
    for (name, amount) in text.split(',').map(|item| item.rsplit_once('=')).collect::<Option<Vec<_>>>()? {
        let digits = amount.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
        let unit = if name == "mem" { 2 } else { 0 };
        let power = amount[digits.len()..]
            .chars()
            .next()
            .and_then(|letter| " KMGTP".find(letter))
            .map_or(unit, |at| at as i32);
        let amount = digits.parse::<f64>().ok()? * 1024_f64.powi(power - unit);
        let amount = Some(amount.round()).filter(|amount| *amount >= 0.0)?.min(MAX_AMOUNT) as u64;
        match name {
            "cpu" => tres.cpus = amount,
            "mem" => tres.memory_mb = amount,
            "node" => tres.nodes = amount,
            "billing" => tres.billing = amount,
            // What was used, and not what was held.
            "energy" | "fs/disk" | "vmem" | "pages" => {}
            _ => tres.add_named(name, amount),
        }
    }
    Some(tres)
}
