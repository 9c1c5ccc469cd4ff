//! Which columns of a trace each field of a job is read from.

use std::str::FromStr;

use super::TraceJob;
use super::values::{self, Parsed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Job,
    Submit,
    Run,
    Limit,
    Nodes,
    Cpus,
    Gpus,
    Memory,
    User,
    Account,
    Qos,
    Partition,
    Start,
    End,
    Tres,
}

/// Each field's name, and the columns that hold it, [`folded`]. The first that has a value in a row counts.
pub const FIELDS: [(Field, &str, &[&str]); 15] = [
    (Field::Job, "job", &["jobid", "jobidraw", "job", "id"]),
    (Field::Submit, "submit", &["submit", "submittime", "submits", "arrival", "arrivaltime"]),
    (Field::Run, "run", &["elapsedraw", "elapsed", "run", "runtime", "runs", "duration"]),
    (Field::Limit, "limit", &["timelimitraw", "timelimit", "limit", "limits", "walltime", "requestedtime"]),
    (Field::Nodes, "nodes", &["nnodes", "allocnodes", "reqnodes", "nodes", "nodenum", "numnodes"]),
    (Field::Cpus, "cpus", &["ncpus", "alloccpus", "reqcpus", "cpus", "cpunum", "numcpus", "processors"]),
    (Field::Gpus, "gpus", &["gpus", "gpunum", "numgpus"]),
    (Field::Memory, "memory", &["reqmem", "memory", "mem"]),
    (Field::User, "user", &["user", "uid", "userid"]),
    (Field::Account, "account", &["account", "project", "team", "group"]),
    (Field::Qos, "qos", &["qos"]),
    (Field::Partition, "partition", &["partition"]),
    (Field::Start, "start", &["start", "starttime"]),
    (Field::End, "end", &["end", "endtime"]),
    (Field::Tres, "tres", &["alloctres", "reqtres", "tres"]),
];

/// In lower case, with only its letters and digits.
pub fn folded(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `--column FIELD=COLUMN`
#[derive(Debug, Clone)]
pub struct Choice {
    pub field: Field,
    /// `None` leaves the field unknown.
    pub column: Option<String>,
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, column) = text.split_once('=').ok_or("expected FIELD=COLUMN")?;
        let known = FIELDS.iter().find(|known| known.1.eq_ignore_ascii_case(name.trim()));
        let names = || FIELDS.map(|known| known.1).join(", ");
        let field = known.ok_or_else(|| format!("there is no field {name}; the fields are {}", names()))?.0;
        Ok(Self { field, column: Some(column.trim().to_owned()).filter(|column| !column.is_empty()) })
    }
}

/// For each field, the positions of its columns.
pub struct Columns {
    positions: [Vec<usize>; FIELDS.len()],
    chosen: Vec<Field>,
}

impl Columns {
    /// `usual` gives a field's columns if there is no choice for it. `find` gives a named column.
    pub fn new(
        choices: &[Choice],
        usual: impl Fn(Field, &[&str]) -> Vec<usize>,
        find: impl Fn(&str) -> Result<usize, String>,
    ) -> Result<Self, String> {
        let mut positions = FIELDS.map(|(field, _, names)| usual(field, names));
        for choice in choices {
            let column = choice.column.as_deref().map(&find).transpose()?;
            // A column that is given to one field is no longer another's by its name.
            for (other, _, _) in FIELDS.iter().filter(|other| choices.iter().all(|own| own.field != other.0))
            {
                positions[*other as usize].retain(|position| Some(*position) != column);
            }
            positions[choice.field as usize] = column.into_iter().collect();
        }
        Ok(Self { positions, chosen: choices.iter().map(|choice| choice.field).collect() })
    }

    pub fn of(&self, field: Field) -> &[usize] {
        &self.positions[field as usize]
    }

    pub fn has(&self, field: Field) -> bool {
        !self.of(field).is_empty()
    }

    pub fn is_chosen(&self, field: Field) -> bool {
        self.chosen.contains(&field)
    }
}

/// One row, read by field.
pub struct Row<'a> {
    pub columns: &'a Columns,
    /// What messages call each column.
    pub headings: &'a [String],
    pub cells: &'a [&'a str],
}

impl Row<'_> {
    /// The first value that any of the field's columns has. `read` is given the cell and its position.
    pub fn read_at<T>(
        &self,
        field: Field,
        read: impl Fn(&str, usize) -> Parsed<T>,
    ) -> Result<Option<T>, String> {
        for &at in self.columns.of(field).iter().filter(|at| !values::is_unknown(self.cells[**at])) {
            let cell = self.cells[at];
            let shown = &cell[..cell.floor_char_boundary(40)];
            let flaw = |expected| format!("{} is {shown:?}: expected {expected}", self.headings[at]);
            if let Some(value) = read(cell, at).map_err(flaw)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub fn read<T>(&self, field: Field, read: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>, String> {
        self.read_at(field, |cell, _| read(cell))
    }

    pub fn name(&self, field: Field) -> Option<String> {
        self.read(field, |cell| Ok(Some(values::name(cell)))).ok().flatten()
    }

    /// The fields that read alike in every format.
    pub fn plain_job(&self, line: u64) -> Result<TraceJob, String> {
        Ok(TraceJob {
            id: self.name(Field::Job).unwrap_or_else(|| format!("line {line}")),
            nodes: self.read(Field::Nodes, values::count)?,
            cpus: self.read(Field::Cpus, values::count)?,
            gpus: self.read(Field::Gpus, values::count)?,
            user: self.name(Field::User),
            account: self.name(Field::Account),
            qos: self.name(Field::Qos),
            partition: self.name(Field::Partition),
            ..Default::default()
        })
    }
}
