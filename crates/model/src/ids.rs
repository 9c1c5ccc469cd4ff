//! The names of jobs, their attempts and steps, users and stores.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::index_set::IndexSet;
use crate::words::digits;

macro_rules! number_id {
    ($(#[$meta:meta])* $name:ident($number:ty)) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number_id!(JobId(u32));
number_id!(Uid(u32));
number_id!(Gid(u32));
number_id!(AssociationId(u32));
number_id!(QosId(u32));
number_id!(
    /// Drawn at random when a controller's store is made. It qualifies job ids and sequence numbers.
    StoreId(u64)
);
number_id!(
    /// Drawn at random by a client, and repeated when it retries, so that a request acts once.
    RequestId(u64)
);

impl Uid {
    pub const ROOT: Self = Self(0);
}

/// One run of a job. A requeue starts the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: JobId,
    /// How many times the job was requeued before this run.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.number)
    }
}

/// A step within an attempt, ordered as sacct lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StepId {
    Batch,
    Extern,
    /// The shell that salloc starts on the job's first node.
    Interactive,
    Numbered(u32),
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Interactive => f.write_str("interactive"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

impl FromStr for StepId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text {
            "batch" => Ok(Self::Batch),
            "extern" => Ok(Self::Extern),
            "interactive" => Ok(Self::Interactive),
            _ => digits(text).map(Self::Numbered).ok_or_else(|| {
                ParseError::new("step id", text, "expected a number, batch, extern or interactive")
            }),
        }
    }
}

/// A job as users name it: `7`, `7_3`, `7_[1-4]`, `7_*`, `7+1` or `7.batch`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRef {
    /// A job, or all of the array that has this id.
    pub id: JobId,
    pub tasks: Option<IndexSet>,
    pub step: Option<StepId>,
    /// One component of the heterogeneous job that `id` leads.
    pub component: Option<u32>,
}

impl JobRef {
    /// Reads a comma-separated list; commas inside brackets belong to an array's indexes.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, ParseError> {
        crate::hostlist::split_outside_brackets(text).map(str::parse).collect()
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None, step: None, component: None }
    }
}

impl FromStr for JobRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid =
            || ParseError::new("job id", text, "expected a form like 7, 7_3, 7_[1-4], 7+1 or 7.batch");
        let (job, step) = match text.split_once('.') {
            Some((job, step)) => (job, Some(step.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let (job, component) = match job.split_once('+') {
            Some((job, offset)) if !job.contains('_') => (job, Some(digits(offset).ok_or_else(invalid)?)),
            _ => (job, None),
        };
        let (id, tasks) = match job.split_once('_') {
            None => (job, None),
            Some((id, "*")) => (id, None),
            Some((id, tasks)) => {
                let bare = tasks.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(tasks);
                // squeue prints a throttle inside the brackets, and users paste that.
                let indexes = bare.split_once('%').map_or(bare, |(indexes, _)| indexes);
                (id, Some(indexes.parse().map_err(|_| invalid())?))
            }
        };
        let id = digits(id).filter(|id| *id > 0).ok_or_else(invalid)?;
        Ok(Self { id: JobId(id), tasks, step, component })
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        match &self.tasks {
            Some(tasks) if tasks.len() == 1 => write!(f, "_{tasks}")?,
            Some(tasks) => write!(f, "_[{tasks}]")?,
            None => {}
        }
        self.component.map_or(Ok(()), |offset| write!(f, "+{offset}"))?;
        self.step.map_or(Ok(()), |step| write!(f, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_references_read_back_as_written() {
        let list = JobRef::parse_list("7,7_3,7_[1,4-5],7_2.batch,8.0,9+1.0").unwrap();
        let shown: Vec<_> = list.iter().map(ToString::to_string).collect();
        assert_eq!(shown, ["7", "7_3", "7_[1,4-5]", "7_2.batch", "8.0", "9+1.0"]);
        assert_eq!("7_[1-4%2]".parse::<JobRef>().unwrap().to_string(), "7_[1-4]");
        for bad in ["", "0", "-1", "+1", "banana", "7_", "7_x", "7.", "99999999999"] {
            assert!(bad.parse::<JobRef>().is_err(), "{bad}");
        }
    }
}
