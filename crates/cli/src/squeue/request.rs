//! What squeue's options ask for.

use anyhow::{Result, bail, ensure};
use sluice_model::ids::{JobRef, Uid};
use sluice_model::job::JobState;
use sluice_model::time::parse_seconds;
use sluice_model::view::{JobFilter, JobQuery};
use sluice_model::{ParseError, hostlist};

use super::fields::{FIELDS, Get};
use super::options::SYNTAX;
use crate::format::listing::{Listing, typed_format};
use crate::format::{Layout, SortKey};
use crate::options::{Given, Options, Origin};
use crate::{input, session};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STATE_FORMAT: &str = "%.18i %.2t";

/// Slurm's states that no job in Sluice is ever in, and their codes.
const STATES_NEVER_SEEN: &str = "CONFIGURING CF EXPEDITING LAUNCH_FAILED REQUEUE_FED RF REQUEUE_HOLD RH RESIZING RS \
                                 RESV_DEL_HOLD RD REVOKED RV SIGNALING SI STAGE_OUT SO STOPPED ST";

pub struct Request {
    pub query: JobQuery,
    /// A filter was given that no job can meet. To the controller, an empty list would mean all.
    pub matches_nothing: bool,
    /// Bounds on the seconds that a job has run.
    pub running_over: Option<u64>,
    pub running_under: Option<u64>,
    pub layout: Layout<Get>,
    pub sort: Vec<SortKey<Get>>,
    pub listing: Listing,
    pub each_task: bool,
    pub each_partition: bool,
    pub convert_units: bool,
    pub expand_patterns: bool,
}

impl Request {
    pub fn read(options: &Options) -> Result<Self> {
        let layout = layout(options)?;
        let sort = match options.read("sort", |keys| FIELDS.sort_keys(keys))? {
            Some(keys) => keys,
            None => FIELDS.sort_keys(if options.has("start") { "S" } else { "P,t,-p" })?,
        };
        let filter = filter(options)?;
        let names_its_jobs = !filter.jobs.is_empty() || !filter.partitions.is_empty();
        let all = options.last_of(&["all", "hide"]).is_some_and(|given| given.spec.long == "all");
        let mut request = Self {
            matches_nothing: matches_nothing(options, &filter),
            query: JobQuery { filter, all_partitions: all || names_its_jobs, detail: false },
            running_over: options.read("running-over", parse_seconds)?,
            running_under: options.read("running-under", parse_seconds)?,
            layout,
            sort,
            listing: Listing::read(options)?,
            each_task: options.has("array"),
            each_partition: options.has("priority"),
            convert_units: !options.has("noconvert"),
            expand_patterns: options.has("expand-patterns"),
        };
        let detail = request.sources().any(|source| matches!(source, Get::Detail(_)));
        request.query.detail = detail;
        Ok(request)
    }

    fn sources(&self) -> impl Iterator<Item = Get> {
        let shown = self.layout.fields.iter().map(|field| field.value);
        shown.chain(self.sort.iter().map(|key| key.field.sort_value()))
    }

    /// Whether the cluster's name, nodes or partitions are needed as well as the jobs.
    pub fn needs_cluster(&self) -> bool {
        self.each_partition
            || !self.query.filter.nodes.is_empty()
            || self.sources().any(|source| matches!(source, Get::Cluster))
    }
}

fn is_typed(options: &Options, long: &str) -> bool {
    options.last(long).is_some_and(|given| given.origin == Origin::CommandLine)
}

fn layout(options: &Options) -> Result<Layout<Get>> {
    let both = is_typed(options, "format") && is_typed(options, "Format");
    ensure!(!both, "-O (--Format) is incompatible with -o (--format)");
    let presets = [("start", START_FORMAT), ("only-job-state", STATE_FORMAT), ("long", LONG_FORMAT)];
    let preset = presets.into_iter().find(|(long, _)| options.has(long)).map(|(_, format)| format);
    let from_environment = options.last("format").or(options.last("Format")).filter(|_| preset.is_none());
    match typed_format(options)?.or(from_environment) {
        Some(given) => FIELDS.layout(SYNTAX.name, given),
        None => Ok(FIELDS.by_letters(preset.unwrap_or(DEFAULT_FORMAT))?),
    }
}

fn filter(options: &Options) -> Result<JobFilter> {
    let names = |long| options.value(long).map(input::names).unwrap_or_default();
    let users = match options.last_of(&["user", "me"]) {
        Some(given) if given.spec.long == "me" => vec![input::me()],
        Some(given) => known_users(given),
        None => Vec::new(),
    };
    let states = match options.read("states", states)? {
        Some(states) => states,
        None if options.has("start") => vec![JobState::Pending],
        None => JobState::ALL.iter().copied().filter(|state| state.is_active()).collect(),
    };
    Ok(JobFilter {
        jobs: jobs(options)?,
        users,
        except_users: options.has("notme").then(input::me).into_iter().collect(),
        states,
        partitions: names("partition"),
        names: names("name"),
        accounts: names("account"),
        qos: names("qos"),
        nodes: options.read("nodelist", hostlist::expand)?.unwrap_or_default(),
        ..JobFilter::default()
    })
}

/// A name that is no user's is reported, and has no jobs.
fn known_users(given: &Given) -> Vec<Uid> {
    let report = |unknown| session::error(SYNTAX.name, given.invalid(unknown));
    input::items(given.text()).filter_map(|name| input::user(name).map_err(report).ok()).collect()
}

/// An unset shell variable in `-u "$WHO"` or `-j "$IDS"` must not select everyone's jobs.
fn matches_nothing(options: &Options, filter: &JobFilter) -> bool {
    let lists_jobs = options.value("jobs").is_some() || !options.operands.is_empty();
    filter.states.is_empty()
        || (options.has("user") && filter.users.is_empty())
        || (lists_jobs && filter.jobs.is_empty())
        || options.last_of(&["reservation", "licenses"]).is_some()
}

/// The list is attached to `-j`, or is the one operand after a bare `-j`.
fn jobs(options: &Options) -> Result<Vec<JobRef>> {
    let mut operands = options.operands.iter().map(|operand| operand.to_string_lossy());
    let list = match options.last("jobs") {
        Some(given) => given.value.as_deref().map(Into::into).or_else(|| operands.next()),
        None => None,
    };
    if let Some(extra) = operands.next() {
        bail!("Unrecognized option: {extra}");
    }
    let Some(list) = list else { return Ok(Vec::new()) };
    Ok(JobRef::parse_list(&list)?.into_iter().map(|job| JobRef { step: None, ..job }).collect())
}

fn states(list: &str) -> Result<Vec<JobState>, ParseError> {
    let mut states = Vec::new();
    for word in input::items(list) {
        if word.eq_ignore_ascii_case("all") {
            states.extend(JobState::ALL);
        } else if !STATES_NEVER_SEEN.split(' ').any(|never| never.eq_ignore_ascii_case(word)) {
            states.push(word.parse()?);
        }
    }
    // A job that was requeued for its exit code is still waiting.
    if states.contains(&JobState::Pending) && !states.contains(&JobState::SpecialExit) {
        states.push(JobState::SpecialExit);
    }
    Ok(states)
}
