//! An attempt's journal: what the agent was told and what its supervisors did, in the order it happened.
//!
//! Each record is protobuf in a COBS frame with a zero byte on either side, appended in one write.
//! A record cut short by a kill is so skipped, and costs none of those after it. Nothing is synced:
//! only a reboot loses the page cache, and a reboot ends the processes too.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prost::{Message, Oneof};
use sluice_model::agent::{Grant, Termination};
use sluice_rpc::{FromWire, ToWire, pb};

use crate::task::{Task, TaskEnd};

#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Granted(Arc<Grant>),
    Terminating(Termination),
    /// Written by the supervisor before it runs anything.
    Started(Task),
    Ended(Task, TaskEnd),
}

#[derive(Message)]
struct Stored {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    #[prost(message, boxed, tag = "1")]
    Granted(Box<pb::Grant>),
    #[prost(message, tag = "2")]
    Terminating(pb::Termination),
    #[prost(string, tag = "3")]
    Started(String),
    #[prost(message, boxed, tag = "4")]
    Ended(Box<StoredEnd>),
}

#[derive(Message)]
struct StoredEnd {
    #[prost(string, tag = "1")]
    task: String,
    #[prost(message, optional, tag = "2")]
    outcome: Option<pb::StepOutcome>,
    #[prost(int64, tag = "3")]
    at: i64,
    #[prost(message, optional, tag = "4")]
    usage: Option<pb::Usage>,
    #[prost(bool, tag = "5")]
    unkillable: bool,
}

impl Record {
    pub(super) fn task(&self) -> Option<Task> {
        match self {
            Self::Granted(_) | Self::Terminating(_) => None,
            Self::Started(task) | Self::Ended(task, _) => Some(*task),
        }
    }

    fn frame(&self) -> Vec<u8> {
        let kind = match self {
            Self::Granted(grant) => Kind::Granted(Box::new(grant.to_wire())),
            Self::Terminating(termination) => Kind::Terminating(termination.to_wire()),
            Self::Started(task) => Kind::Started(task.to_string()),
            Self::Ended(task, end) => Kind::Ended(Box::new(StoredEnd {
                task: task.to_string(),
                outcome: end.outcome.to_wire(),
                at: end.at.to_wire(),
                usage: end.usage.to_wire(),
                unkillable: end.unkillable,
            })),
        };
        [&[0], cobs::encode_vec(&Stored { kind: Some(kind) }.encode_to_vec()).as_slice(), &[0]].concat()
    }

    fn from_frame(frame: &[u8]) -> Option<Self> {
        Some(match Stored::decode(cobs::decode_vec(frame).ok()?.as_slice()).ok()?.kind? {
            Kind::Granted(grant) => Self::Granted(FromWire::from_wire(*grant).ok()?),
            Kind::Terminating(termination) => Self::Terminating(FromWire::from_wire(termination).ok()?),
            Kind::Started(task) => Self::Started(task.parse().ok()?),
            Kind::Ended(stored) => {
                let end = TaskEnd {
                    outcome: FromWire::from_wire(stored.outcome).ok()?,
                    at: FromWire::from_wire(stored.at).ok()?,
                    usage: FromWire::from_wire(stored.usage).ok()?,
                    unkillable: stored.unkillable,
                };
                Self::Ended(stored.task.parse().ok()?, end)
            }
        })
    }
}

pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(Self)
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        self.0.write_all(&record.frame())
    }

    /// For a result, which nobody else knows: waits until the disk has room.
    pub fn append_patiently(&mut self, record: &Record) -> io::Result<()> {
        loop {
            match self.append(record) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    std::thread::sleep(Duration::from_secs(1));
                }
                result => return result,
            }
        }
    }

    pub fn read(path: &Path) -> io::Result<Vec<Record>> {
        let bytes = std::fs::read(path)?;
        let frames = bytes.split(|byte| *byte == 0).filter(|frame| !frame.is_empty());
        Ok(frames.filter_map(Record::from_frame).collect())
    }
}

#[cfg(test)]
mod tests {
    use sluice_model::agent::StepOutcome;

    use super::*;
    use crate::fixtures::grant;

    #[test]
    fn a_record_cut_at_any_byte_costs_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let torn = Record::Granted(Arc::new(grant(1)));
        let end = Record::Ended(Task::BATCH, TaskEnd::now(StepOutcome::JobFault("no room".into())));
        let whole = [Record::Started(Task::BATCH), end];
        let frame = torn.frame();
        for length in 0..frame.len() - 1 {
            std::fs::write(&path, [&whole[0].frame(), &frame[..length], &whole[1].frame()].concat()).unwrap();
            assert_eq!(Journal::read(&path).unwrap(), whole, "cut at {length}");
        }
        Journal::open(&path).unwrap().append(&torn).unwrap();
        assert_eq!(Journal::read(&path).unwrap().last(), Some(&torn));
    }

    /// Supervisors outlive an upgrade, so every later release must read these very bytes.
    #[test]
    fn a_journal_of_the_first_release_is_read() {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/spool/samples/journal");
        let cause = sluice_model::agent::TerminationCause::Cancelled;
        let expected = [
            Record::Granted(Arc::new(grant(1))),
            Record::Started(Task::BATCH),
            Record::Terminating(Termination { attempt: grant(1).attempt, cause }),
            Record::Ended(
                Task::BATCH,
                TaskEnd::new(StepOutcome::OutOfMemory, sluice_model::time::Timestamp(7)),
            ),
        ];
        assert_eq!(Journal::read(&stored).unwrap(), expected);
    }
}
