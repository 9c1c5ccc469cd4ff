//! sstat: shows what running steps have used.

mod fields;
mod measure;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
pub use measure::measure;
use sluice_model::accounting::StepRecord;
use sluice_model::ids::{JobRef, StepId};
use sluice_model::link::Measurement;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::statistics::TaskStatistics;
use sluice_model::step::StepView;
use sluice_model::view::{JobFilter, JobQuery};

use self::fields::{FIELDS, Field, Line};
use self::measure::NodeReport;
use crate::allocation;
use crate::format::units::Units;
use crate::format::{self, Column, Table, TableStyle};
use crate::input::{self, field_list};
use crate::options::{Given, OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};

const NAME: &str = SYNTAX.name;

pub const SYNTAX: Syntax = Syntax {
    operands: "[JOB[.STEP]]",
    after_help: "For a job alone, its lowest numbered step is shown.\n\nExample:\n  sstat --allsteps --jobs=7 \
                 --format=JobID,MaxRSS,MaxRSSNode,AveCPU",
    ..Syntax::new("sstat", "Show what running steps have used", OPTIONS)
};

type O = OptionSpec;

const OPTIONS: &[OptionSpec] = &[
    O::value("jobs", "JOB[.STEP],...", "The jobs or steps, such as 7, 7.0 or 7.batch").short('j'),
    O::flag("allsteps", "Show every running step of a job").short('a'),
    O::value("format", "FIELD[%WIDTH],...", "The fields to show").short('o').aliases(&["fields"]),
    O::flag("helpformat", "List the fields").short('e'),
    O::flag("pidformat", "Show each node's process ids").short('i'),
    O::flag("noconvert", "Show sizes in bytes"),
    O::flag("noheader", "Leave out the headings").short('n'),
    O::flag("parsable", "End each field with |").short('p'),
    O::flag("parsable2", "Put | between fields").short('P'),
    O::flag("verbose", "List the options in force").short('v'),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, run)
}

fn run(options: Options) -> Result<ExitCode> {
    if options.has("helpformat") {
        session::print(field_list::name_grid(FIELDS.iter().map(|field| field.name)))?;
        return Ok(ExitCode::SUCCESS);
    }
    if options.has("verbose") {
        allocation::list_options(NAME, &options);
    }
    let mut listing = Listing::new(io::stdout(), &options)?;
    let jobs = asked_jobs(&options)?;
    let mut cluster = Cluster::new(NAME)?;
    let settings = cluster.launch_settings()?;
    if !options.has("noheader") {
        listing.table.header()?;
    }
    // As in Slurm, a step that cannot be measured is reported without changing the exit status.
    for job in &jobs {
        let running = running_steps(&mut cluster, job)?;
        let steps = choose(running, job, options.has("allsteps")).unwrap_or_else(|why| {
            session::error(NAME, why);
            Vec::new()
        });
        for step in steps {
            // Slurm names a task of an array by the array's id.
            let is_task = job.tasks.as_ref().is_some_and(|tasks| tasks.len() == 1);
            let id = if is_task { format!("{}.{}", job.id, step.step) } else { format::step::raw_id(&step) };
            match measure(&mut cluster, &settings, &step, None) {
                Ok(reports) => listing.add(&id, &step, reports)?,
                Err(why) => session::error(NAME, format_args!("cannot measure StepId={id}: {why:#}")),
            }
        }
    }
    listing.table.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn asked_jobs(options: &Options) -> Result<Vec<JobRef>> {
    let operands = options.operands.iter().map(|operand| operand.to_string_lossy());
    let mut jobs = Vec::new();
    for list in options.all("jobs").map(|given| given.text().into()).chain(operands) {
        for job in JobRef::parse_list(&list).context("Bad job/step specified")? {
            if !jobs.contains(&job) {
                jobs.push(job);
            }
        }
    }
    ensure!(!jobs.is_empty(), "You didn't give me any jobs to stat.");
    Ok(jobs)
}

fn running_steps(cluster: &mut Cluster, job: &JobRef) -> Result<Vec<StepRecord>> {
    let filter = JobFilter { jobs: vec![JobRef { step: None, ..job.clone() }], ..JobFilter::default() };
    match cluster.steps(&JobQuery { filter, all_partitions: true, detail: false }) {
        Err(why)
            if why.downcast_ref().is_some_and(|no: &Rejection| no.kind == RejectionKind::InvalidJobId) =>
        {
            Ok(Vec::new())
        }
        steps => {
            // An array's own id names the one task that bears it.
            let is_meant = |step: &StepView| {
                step.array.is_none() || job.tasks.is_some() || step.record.attempt.job == job.id
            };
            Ok(steps?.into_iter().filter(is_meant).map(|step| step.record).collect())
        }
    }
}

/// `running` is in order of job and then step.
fn choose(mut running: Vec<StepRecord>, job: &JobRef, all: bool) -> Result<Vec<StepRecord>> {
    match job.step {
        Some(step) => {
            running.retain(|record| record.step == step);
            ensure!(!running.is_empty(), "StepId={job} not found running.");
        }
        None if running.is_empty() => bail!("No steps running for JobId={job}"),
        None if all => {}
        None => {
            running.retain(|record| matches!(record.step, StepId::Numbered(_)));
            running.dedup_by_key(|record| record.attempt.job);
        }
    }
    Ok(running)
}

struct Listing<W> {
    table: Table<W>,
    fields: Vec<&'static Field>,
    units: Units,
    by_node: bool,
}

impl<W: Write> Listing<W> {
    fn new(out: W, options: &Options) -> Result<Self> {
        let by_node = options.has("pidformat");
        let chosen =
            by_node.then_some(fields::WITH_PIDS).into_iter().chain(options.all("format").map(Given::text));
        let mut items: Vec<_> = chosen.flat_map(input::items).collect();
        if items.is_empty() {
            items.extend(input::items(fields::DEFAULT));
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for item in items {
            let (name, shape) = field_list::name_and_shape(item)?;
            let field = FIELDS.iter().find(|field| field_list::abbreviates(name, field.name));
            let field = field.with_context(|| format!("Invalid field requested: \"{name}\""))?;
            let (width, align) = shape.unwrap_or((field.width, field.align()));
            fields.push(field);
            columns.push(Column::new(field.name, width, align));
        }
        let style = options.last_of(&["parsable", "parsable2"]).map_or(TableStyle::Ruled, |given| {
            TableStyle::Delimited { delimiter: "|".into(), trailing: given.spec.long == "parsable" }
        });
        let units = if options.has("noconvert") { Units::AsRecorded } else { Units::Exact };
        Ok(Self { table: Table::new(out, style, columns), fields, units, by_node })
    }

    fn add(&mut self, id: &str, step: &StepRecord, reports: Vec<NodeReport>) -> io::Result<()> {
        let mut measured = Vec::new();
        for NodeReport { node, measurement } in reports {
            match measurement {
                Ok(measurement) => measured.push((node, measurement)),
                Err(why) => session::error(NAME, format_args!("StepId={id} on {node}: {why}")),
            }
        }
        let nodes_a_line = if self.by_node { 1 } else { usize::MAX };
        measured.chunks(nodes_a_line).try_for_each(|nodes| self.write(id, step, nodes))
    }

    fn write(&mut self, id: &str, step: &StepRecord, nodes: &[(String, Measurement)]) -> io::Result<()> {
        let measurements = || nodes.iter().map(|(_, measurement)| measurement);
        let statistics = measurements().filter_map(|measurement| measurement.statistics);
        let line = Line {
            id,
            step,
            nodes: &sluice_model::hostlist::fold(&Vec::from_iter(nodes.iter().map(|(node, _)| node))),
            statistics: statistics.fold(TaskStatistics::default(), TaskStatistics::merge),
            pids: measurements().flat_map(|measurement| measurement.pids.iter().copied()).collect(),
            units: self.units,
        };
        self.table.row(self.fields.iter().map(|field| field.text(&line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_of_slurm_is_classed() {
        crate::options::assert_covers(
            OPTIONS,
            "--allsteps --fields --format --help --helpformat --jobs --noconvert --noheader --parsable
             --parsable2 --pidformat --usage --verbose --version",
        );
    }

    fn headings(line: &str) -> Result<String> {
        let mut out = Vec::new();
        Listing::new(&mut out, &SYNTAX.parse(line.split(' '))?)?.table.header()?;
        Ok(String::from_utf8(out)?)
    }

    #[test]
    fn fields_may_be_abbreviated_and_follow_those_of_pidformat() {
        assert_eq!(headings("-P -o maxr,all -i").unwrap(), "JobID|Nodelist|Pids|MaxRSS|AllocTRES\n");
        assert_eq!(headings("-o job%6,nt").unwrap(), " JobID   NTasks \n------ -------- \n");
        assert_eq!(headings("-p").unwrap().matches('|').count(), 48);
        assert_eq!(headings("-o foo").unwrap_err().to_string(), "Invalid field requested: \"foo\"");
    }
}
