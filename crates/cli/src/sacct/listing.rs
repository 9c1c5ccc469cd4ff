//! Chooses the columns, and writes the lines of each job.

use std::io::{self, Write};

use anyhow::{Result, bail};
use sluice_model::accounting::{HistoryEntry, HistoryQuery};
use sluice_model::job::ArrayTasks;
use sluice_model::named_jobs::NamedJobs;

use super::fields::{FIELDS, Field};
use super::line::{Display, Line};
use crate::format::{Column, Table, TableStyle};
use crate::input::{self, field_list};
use crate::options::{Options, Origin};

const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,
    MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,
    AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,
    ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,
    MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,
    TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

/// Fields of older Slurm releases that scripts still name, and what took their place.
const REPLACED: [(&str, &str); 5] = [
    ("AllocGRES", "AllocTRES"),
    ("ReqGRES", "ReqTRES"),
    ("Reserved", "Planned"),
    ("ResvCPU", "PlannedCPU"),
    ("ResvCPURAW", "PlannedCPURAW"),
];

pub struct Listing<W> {
    table: Table<W>,
    /// Each field, with the length that its value is cut to before the table sees it.
    fields: Vec<(&'static Field, Option<usize>)>,
    display: Display,
    named: NamedJobs,
    headings_due: bool,
    with_steps: bool,
    unfold_arrays: bool,
}

impl<W: Write> Listing<W> {
    pub fn new(out: W, options: &Options, display: Display, query: &HistoryQuery) -> Result<Self> {
        let style = options.last_of(&["parsable", "parsable2"]).map_or(TableStyle::Ruled, |given| {
            TableStyle::Delimited {
                delimiter: options.value("delimiter").unwrap_or("|").into(),
                trailing: given.spec.long == "parsable",
            }
        });
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for item in formats(options).into_iter().flat_map(input::items) {
            for (field, column) in read_item(item)? {
                let is_cut = field.is_time && style == TableStyle::Ruled && column.width > 0;
                fields.push((field, is_cut.then_some(column.width)));
                columns.push(column);
            }
        }
        Ok(Self {
            table: Table::new(out, style, columns),
            fields,
            display,
            named: NamedJobs::new(&query.filter.jobs, query.whole_het),
            headings_due: !options.has("noheader"),
            with_steps: !options.has("allocations"),
            unfold_arrays: options.has("array"),
        })
    }

    pub fn needs_profiles(&self) -> bool {
        self.fields.iter().any(|(field, _)| field.needs_profiles)
    }

    pub fn needs_steps(&self) -> bool {
        self.fields.iter().any(|(field, _)| field.needs_steps)
    }

    pub fn add(&mut self, entry: &HistoryEntry) -> io::Result<()> {
        self.write_headings()?;
        let shows_job = !self.with_steps || self.named.has_job(&entry.attempt);
        let job = Line { display: &self.display, entry, task: None, step: None };
        let mut write = |line: Line<'_>| {
            self.table.row(self.fields.iter().map(|&(field, length)| cell(&line, field, length)))
        };
        match entry.attempt.array.as_ref().map(|part| &part.tasks) {
            _ if !shows_job => {}
            Some(ArrayTasks::Folded(tasks)) if self.unfold_arrays => {
                tasks.iter().try_for_each(|task| write(Line { task: Some(task), ..job }))?;
            }
            _ => write(job)?,
        }
        entry
            .steps
            .iter()
            .filter(|_| self.with_steps)
            .try_for_each(|step| write(Line { step: Some(step), ..job }))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_headings()?;
        self.table.finish()
    }

    /// Not before the first answer, so that a failure prints nothing.
    fn write_headings(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.headings_due) { self.table.header() } else { Ok(()) }
    }
}

fn cell(line: &Line<'_>, field: &Field, length: Option<usize>) -> String {
    let mut text = (field.value)(line).unwrap_or_default();
    if let Some((end, _)) = length.and_then(|length| text.char_indices().nth(length)) {
        text.truncate(end);
    }
    text
}

/// Each `--format`, then `--brief`, then `--long`. Without any of them, the variable or the default.
fn formats(options: &Options) -> Vec<&str> {
    let typed =
        options.all("format").filter(|given| given.origin == Origin::CommandLine).map(|given| given.text());
    let presets = [("brief", BRIEF), ("long", LONG)].into_iter().filter(|preset| options.has(preset.0));
    let formats = Vec::from_iter(typed.chain(presets.map(|preset| preset.1)));
    if formats.is_empty() {
        return vec![options.value("format").filter(|text| !text.is_empty()).unwrap_or(DEFAULT)];
    }
    formats
}

/// Reads `NAME`, `NAME%WIDTH` or `NAME%-WIDTH`. The name `ALL` gives every field.
fn read_item(item: &str) -> Result<Vec<(&'static Field, Column)>> {
    let (name, shape) = field_list::name_and_shape(item)?;
    let column = |field: &'static Field| {
        let (width, align) = shape.unwrap_or((field.width, field.align));
        (field, Column::new(field.name, width, align))
    };
    Ok(find(name)?.iter().map(column).collect())
}

/// The first field that begins with `name`, in any case.
fn find(name: &str) -> Result<&'static [Field]> {
    let begins = |full: &str| field_list::abbreviates(name, full);
    if begins("ALL") {
        return Ok(FIELDS);
    }
    if let Some(field) = FIELDS.iter().find(|field| begins(field.name)) {
        return Ok(std::slice::from_ref(field));
    }
    match REPLACED.iter().find(|(old, _)| begins(old)) {
        Some((old, new)) => bail!("{old} has been removed, please use {new}"),
        None => bail!("Invalid field requested: \"{name}\"; sacct --helpformat lists the fields"),
    }
}

/// What `--helpformat` prints.
pub fn field_names() -> String {
    field_list::name_grid(FIELDS.iter().map(|field| field.name))
}
