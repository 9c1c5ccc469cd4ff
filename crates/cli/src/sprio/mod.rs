//! sprio: what the priorities of waiting jobs are made of.

mod fields;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use sluice_model::job::JobState;
use sluice_model::priority::{PriorityPage, Weights};
use sluice_model::view::{JobFilter, JobQuery};
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use self::fields::{FIELDS, Row};
use crate::format::listing::{CLUSTERS, HELP_LETTERS, NO_FEDERATION, NO_HEADER, VERBOSE};
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};
use crate::{allocation, format, input};

pub const SYNTAX: Syntax = Syntax {
    operands: "[JOBS]",
    ..Syntax::new("sprio", "Show what the priorities of waiting jobs are made of", OPTIONS)
};

type O = OptionSpec;

const OPTIONS: &[OptionSpec] = &[
    O::optional("jobs", "JOBS", "Only these jobs").short('j'),
    O::value("user", "USERS", "Only the jobs of these users").short('u').aliases(&["users"]),
    O::value("partition", "PARTITIONS", "Only in these partitions").short('p'),
    O::flag("long", "Show every factor, with the user, account and QOS").short('l'),
    O::flag("norm", "Show the factors before they are weighted").short('n'),
    O::flag("weights", "Show the weights instead of jobs").short('w'),
    O::value("format", "FORMAT", "The columns, as in \"%.15i %.10Y\"").short('o').env(&["SPRIO_FORMAT"]),
    O::value("sort", "KEYS", "The order, as in \"r,-y\"").short('S'),
    HELP_LETTERS,
    NO_HEADER,
    VERBOSE,
    CLUSTERS,
    O::flag("federation", "Show the federation's jobs").env(&["SPRIO_FEDERATION"]).not_needed(NO_FEDERATION),
    O::flag("local", "Show this cluster's jobs only").env(&["SPRIO_LOCAL"]).not_needed(NO_FEDERATION),
    O::flag("sibling", "Add the column of a federated job's cluster").env(&["SPRIO_SIBLING"]),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        crate::clusters::in_each(SYNTAX.name, &options, |options| run(options).map(|()| ExitCode::SUCCESS))
    })
}

fn run(options: &Options) -> Result<()> {
    if options.has("helpformat") {
        return session::print(FIELDS.letter_help());
    }
    if options.has("verbose") {
        allocation::list_options(SYNTAX.name, options);
    }
    let keys = options.read("sort", |list| FIELDS.sort_keys(list))?.unwrap_or_default();
    let filter = filter(options)?;
    let mut cluster = Cluster::new(SYNTAX.name)?;
    cluster.select(options.value("clusters"))?;
    let pages = fetch(&mut cluster, filter)?;
    let page = pages.first().context("the controller sent no weights")?;
    let weights =
        page.weights.as_ref().context("PriorityType is priority/basic, which has no factors to show")?;
    let layout = match options.last("format") {
        Some(given) => FIELDS.layout(SYNTAX.name, given)?,
        None => FIELDS.by_letters(&default_format(options, weights, page.cuts_for_waste))?,
    };
    let rows: Vec<_> = match options.has("weights") {
        true => vec![Row { job: None, weights, page }],
        false => pages
            .iter()
            .flat_map(|page| &page.jobs)
            .map(|job| Row { job: Some(job), weights, page })
            .collect(),
    };
    let mut table = layout.table(format::buffered_stdout(), !options.has("noheader"))?;
    for row in format::sorted(&rows, &keys, |row, key| key.field.sort_value()(row)) {
        table.row(layout.fields.iter().map(|field| (field.value)(row)))?;
    }
    Ok(table.finish()?)
}

fn filter(options: &Options) -> Result<JobFilter> {
    let operands: Vec<_> = options.operands.iter().map(|operand| operand.to_string_lossy()).collect();
    let jobs = match (options.last("jobs").map(|given| given.text()), operands.as_slice()) {
        (Some(""), [jobs]) => jobs,
        (jobs, []) => jobs.unwrap_or_default(),
        (_, [.., extra]) => bail!("Unrecognized option: {extra}"),
    };
    // As in Slurm, a task of an array stands for the array.
    let job = |text: &str| {
        text.split('_').next().unwrap_or(text).parse().map_err(|_| anyhow!("Invalid job id: {text}"))
    };
    Ok(JobFilter {
        jobs: input::items(jobs).map(job).collect::<Result<_>>()?,
        users: options.read("user", input::users)?.unwrap_or_default(),
        partitions: options.value("partition").map(input::names).unwrap_or_default(),
        states: vec![JobState::Pending],
        ..JobFilter::default()
    })
}

fn fetch(cluster: &mut Cluster, filter: JobFilter) -> Result<Vec<PriorityPage>> {
    let query: pb::JobQuery = JobQuery { filter, all_partitions: true, detail: false }.to_wire();
    let pages = cluster.client.controller(Patience::Restart, async |mut controller| {
        read_all(controller.list_priorities(query.clone()).await?).await
    });
    Ok(Vec::from_wire(pages.map_err(session::call_failure)?)?)
}

/// The factors that have a weight, or with `--long` all.
fn default_format(options: &Options, weights: &Weights, cuts_for_waste: bool) -> String {
    let (long, norm) = (options.has("long"), options.has("norm"));
    let factor = |weight: u32, weighted, plain| (long || weight > 0, if norm { plain } else { weighted });
    let columns = [
        (true, "%.15i %9r"),
        (options.has("sibling"), "%.8c"),
        (long || options.has("user"), "%.8u"),
        (long, "%.8o"),
        factor(1, "%.10Y %.10S", "%10y"),
        factor(weights.age, "%.10A", "%10a"),
        factor(weights.association, "%.10B", "%10b"),
        factor(weights.fair_share, "%.10F", "%10f"),
        factor(weights.job_size, "%.10J", "%10j"),
        factor(weights.partition, "%.10P", "%10p"),
        (long, if norm { "%10n" } else { "%.10n" }),
        factor(weights.qos, "%.10Q", "%10q"),
        (cuts_for_waste, "%.10W"),
        (long && !norm, "%.11N"),
        factor((!weights.tres.is_empty()).into(), "%.20T", "%20t"),
    ];
    columns
        .into_iter()
        .filter_map(|(is_shown, column)| is_shown.then_some(column))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--cluster --clusters --federation --format --help --helpformat --jobs --local --long --noheader --norm
         --partition --sibling --sort --usage --user --users --verbose --version --weights",
    );
}
