//! What squeue's options ask for.

use anyhow::{Result, bail, ensure};
use sluice_model::ids::{JobRef, Uid};
use sluice_model::job::JobState;
use sluice_model::time::parse_seconds;
use sluice_model::view::{JobFilter, JobQuery};
use sluice_model::{ParseError, hostlist};

use super::fields::{FIELDS, Get};
use super::options::SYNTAX;
use super::steps;
use crate::format::listing::{Listing, typed_format};
use crate::format::{Fields, Layout, SortKey};
use crate::options::{Given, Options, Origin};
use crate::{input, session};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STATE_FORMAT: &str = "%.18i %.2t";

/// Slurm's states that no job in Sluice is ever in, and their codes.
const STATES_NEVER_SEEN: &str = "EXPEDITING LAUNCH_FAILED REQUEUE_FED RF REQUEUE_HOLD RH RESIZING RS \
                                 RESV_DEL_HOLD RD REVOKED RV SIGNALING SI STAGE_OUT SO STOPPED ST";

/// `G` gets a field's value from a job, or from a step.
pub struct Request<G: 'static = Get> {
    pub query: JobQuery,
    /// Those that `--steps` names.
    pub steps: Vec<JobRef>,
    /// A filter was given that no job can meet. To the controller, an empty list would mean all.
    pub matches_nothing: bool,
    /// Bounds on the seconds that a job has run.
    pub running_over: Option<u64>,
    pub running_under: Option<u64>,
    pub layout: Layout<G>,
    pub sort: Vec<SortKey<G>>,
    pub listing: Listing,
    pub each_task: bool,
    pub each_partition: bool,
    pub convert_units: bool,
    pub expand_patterns: bool,
}

impl<G: Copy> Request<G> {
    /// `preset` is a format that an option chose, and `defaults` are a format and sort keys.
    fn of(options: &Options, fields: &Fields<G>, preset: Option<&str>, defaults: [&str; 2]) -> Result<Self> {
        let layout = layout(options, fields, preset, defaults[0])?;
        let sort = match options.read("sort", |keys| fields.sort_keys(keys))? {
            Some(keys) => keys,
            None => fields.sort_keys(defaults[1])?,
        };
        let [jobs, steps] = lists(options)?;
        let is_void = [&jobs, &steps].into_iter().flatten().any(Vec::is_empty);
        let steps = steps.unwrap_or_default();
        if let Some(job) = steps.iter().find(|named| named.step.is_none()) {
            bail!("Invalid job_step id: {job}; expected JOB.STEP, or use --jobs");
        }
        let jobs = jobs.unwrap_or_else(|| steps.clone()).into_iter().map(|job| JobRef { step: None, ..job });
        let filter = filter(options, jobs.collect())?;
        let names_its_jobs = !filter.jobs.is_empty() || !filter.partitions.is_empty();
        let all = options.last_of(&["all", "hide"]).is_some_and(|given| given.spec.long == "all");
        Ok(Self {
            steps,
            matches_nothing: is_void || matches_nothing(options, &filter),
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
        })
    }

    pub fn ran_as_long_as_asked(&self, seconds: Option<u64>) -> bool {
        self.running_over.is_none_or(|least| seconds.is_some_and(|seconds| seconds > least))
            && self.running_under.is_none_or(|most| seconds.is_some_and(|seconds| seconds < most))
    }
}

impl Request<steps::Get> {
    pub fn for_steps(options: &Options) -> Result<Self> {
        let preset = options.has("long").then_some(steps::DEFAULT_FORMAT);
        Self::of(options, &steps::FIELDS, preset, [steps::DEFAULT_FORMAT, steps::DEFAULT_SORT])
    }

    pub fn needs_cluster(&self) -> bool {
        !self.query.filter.nodes.is_empty()
            || self.layout.fields.iter().any(|field| matches!(field.value, steps::Get::Cluster))
    }
}

impl Request {
    pub fn read(options: &Options) -> Result<Self> {
        let presets = [("start", START_FORMAT), ("only-job-state", STATE_FORMAT), ("long", LONG_FORMAT)];
        let preset = presets.into_iter().find(|(long, _)| options.has(long)).map(|(_, format)| format);
        let sort = if options.has("start") { "S" } else { "P,t,-p" };
        let mut request = Self::of(options, &FIELDS, preset, [DEFAULT_FORMAT, sort])?;
        let detail = options.has("json") || request.sources().any(|source| matches!(source, Get::Detail(_)));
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

fn layout<G>(
    options: &Options,
    fields: &Fields<G>,
    preset: Option<&str>,
    default: &str,
) -> Result<Layout<G>> {
    let both = is_typed(options, "format") && is_typed(options, "Format");
    ensure!(!both, "-O (--Format) is incompatible with -o (--format)");
    let from_environment = options.last("format").or(options.last("Format")).filter(|_| preset.is_none());
    match typed_format(options)?.or(from_environment) {
        Some(given) => fields.layout(SYNTAX.name, given),
        None => Ok(fields.by_letters(preset.unwrap_or(default))?),
    }
}

fn filter(options: &Options, jobs: Vec<JobRef>) -> Result<JobFilter> {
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
        jobs,
        users,
        except_users: options.has("notme").then(input::me).into_iter().collect(),
        states,
        partitions: names("partition"),
        names: names("name"),
        accounts: names("account"),
        qos: names("qos"),
        licenses: names("licenses"),
        reservations: names("reservation"),
        nodes: options.read("nodelist", hostlist::expand)?.unwrap_or_default(),
        ..JobFilter::default()
    })
}

/// A name that is no user's is reported, and has no jobs.
fn known_users(given: &Given) -> Vec<Uid> {
    let report = |unknown| session::error(SYNTAX.name, given.invalid(unknown));
    input::items(given.text()).filter_map(|name| input::user(name).map_err(report).ok()).collect()
}

/// An unset shell variable in `-u "$WHO"` must not select everyone's jobs.
fn matches_nothing(options: &Options, filter: &JobFilter) -> bool {
    filter.states.is_empty()
        || (options.has("user") && filter.users.is_empty())
        || (options.has("reservation") && filter.reservations.is_empty())
        || (options.has("licenses") && filter.licenses.is_empty())
}

/// The lists of `-j` and `-s`. Each is attached to its option, or is the operand after a bare one. An empty
/// list, as from an unset shell variable, selects nothing.
fn lists(options: &Options) -> Result<[Option<Vec<JobRef>>; 2]> {
    let mut operands = options.operands.iter().map(|operand| operand.to_string_lossy());
    let [jobs, steps] = ["jobs", "steps"].map(|long| {
        let list = options.last(long)?.value.as_deref().map(Into::into).or_else(|| operands.next())?;
        Some(JobRef::parse_list(&list))
    });
    if let Some(extra) = operands.next() {
        bail!("Unrecognized option: {extra}");
    }
    Ok([jobs.transpose()?, steps.transpose()?])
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
    // A job that is held for its exit code, or for its reservation, is still waiting.
    for held in [JobState::SpecialExit, JobState::ReservationDeleted] {
        if states.contains(&JobState::Pending) && !states.contains(&held) {
            states.push(held);
        }
    }
    Ok(states)
}
