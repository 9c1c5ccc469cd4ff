//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, and `;` for comments.

use sluice_model::resources::{Memory, MemoryUnit};

use super::columns::{Choice, Columns, Field, Row};
use super::{Flaw, Trace, TraceJob, values};

const FIELD_COUNT: usize = 18;

pub fn begins_with(line: &str) -> bool {
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    // A table with semicolons may leave its first column unnamed, but then names the others.
    let is_comment = line
        .strip_prefix(';')
        .is_some_and(|rest| rest.contains(' ') || !rest.contains(';') || !rest.contains(char::is_alphabetic));
    is_comment || line.split_whitespace().next().is_some_and(is_number)
}

pub fn read(text: &str, choices: &[Choice], trace: &mut Trace) -> Result<(), Flaw> {
    let usual = |field, _: &[&str]| {
        let numbers: &[usize] = match field {
            Field::Job => &[1],
            Field::Submit => &[2],
            Field::Run => &[4],
            Field::Cpus => &[8, 5],
            Field::Limit => &[9],
            Field::Memory => &[10],
            Field::User => &[12],
            Field::Account => &[13],
            _ => &[],
        };
        numbers.iter().map(|number| number - 1).collect()
    };
    let find = |name: &str| match name.parse::<usize>() {
        Ok(number @ 1..=FIELD_COUNT) => Ok(number - 1),
        _ => Err(format!("this is SWF, whose columns are numbered 1 to {FIELD_COUNT}; there is no {name}")),
    };
    let columns = Columns::new(choices, usual, find).map_err(|why| Flaw { line: 1, why })?;
    let headings: Vec<_> = (1..=FIELD_COUNT).map(|number| format!("field {number}")).collect();
    for (line, text) in (1..).zip(text.lines()) {
        let cells: Vec<_> = text.split(';').next().unwrap_or_default().split_whitespace().collect();
        if !cells.is_empty() {
            let row = Row { columns: &columns, headings: &headings, cells: &cells };
            add(&row, line, trace).map_err(|why| Flaw { line, why })?;
        }
    }
    Ok(())
}

fn add(row: &Row<'_>, line: u64, trace: &mut Trace) -> Result<(), String> {
    if row.cells.len() < FIELD_COUNT {
        return Err(format!("a line of SWF has {FIELD_COUNT} fields, and this has {}", row.cells.len()));
    }
    let seconds = |cell: &str| values::length(cell, 1.0);
    let kilobytes = row.read(Field::Memory, |cell| values::number(cell, 1e15, "kilobytes"))?;
    let megabytes = kilobytes.map(|size| (size / 1024.0).ceil() as u64).filter(|size| *size > 0);
    let job = TraceJob {
        limit: row.read(Field::Limit, seconds)?.filter(|limit| !limit.is_zero()),
        memory: megabytes.map(|megabytes| Memory { megabytes, per: MemoryUnit::Cpu }),
        ..row.plain_job(line)?
    };
    trace.add(job, row.read(Field::Submit, values::moment)?, row.read(Field::Run, seconds)?);
    Ok(())
}
