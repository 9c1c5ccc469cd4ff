//! Takes in the job history that Slurm's `sacct -P` has printed.

mod row;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sluice_model::accounting::{AttemptRecord, LedgerEntry};
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::time::Timestamp;
use sluice_store::Store;

use self::row::{Headings, Row};

const JOBS_AT_ONCE: usize = 2000;
const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Imported {
    pub attempts: u64,
    /// Left out, since nothing would ever end them.
    pub unfinished: u64,
    pub highest_id: JobId,
}

/// The whole file is checked before any of it is stored. A job that is there already is replaced.
pub async fn import(store: &Store, cluster: &str, file: &Path) -> Result<Imported> {
    let mut trial = Reader::open(file)?;
    while trial.next_batch()?.is_some() {}
    let mut reader = Reader::open(file)?;
    while let Some(batch) = reader.next_batch()? {
        crate::ingest::import(store, cluster, batch).await?;
    }
    Ok(reader.tally)
}

/// The attempts that have been read of a job that has several.
struct Requeued {
    created: Timestamp,
    /// When each was submitted and ended, by which one that is in two joined files is known again.
    attempts: Vec<(Timestamp, Option<Timestamp>)>,
    goes_on: bool,
}

impl Requeued {
    /// `None` if the row is of a later job with the same id.
    fn number_of(&mut self, job: &AttemptRecord) -> Option<u32> {
        let times = (job.submitted, job.end);
        if let Some(known) = self.attempts.iter().position(|known| *known == times) {
            return Some(known as u32);
        }
        self.goes_on.then_some(())?;
        self.goes_on = may_go_on(job);
        self.attempts.push(times);
        Some(self.attempts.len() as u32 - 1)
    }
}

fn may_go_on(job: &AttemptRecord) -> bool {
    matches!(job.state, JobState::Requeued | JobState::NodeFail | JobState::Preempted | JobState::Resizing)
}

struct Reader<'a> {
    file: &'a Path,
    source: BufReader<File>,
    line: u64,
    headings: Option<Headings>,
    /// The job whose steps may follow, if it is taken in.
    current: Option<AttemptRecord>,
    requeued: HashMap<JobId, Requeued>,
    tally: Imported,
}

impl<'a> Reader<'a> {
    fn open(file: &'a Path) -> Result<Self> {
        let cannot = || format!("cannot read {}", file.display());
        ensure!(
            std::fs::metadata(file).with_context(cannot)?.is_file(),
            "{} must be a plain file, as it is read twice",
            file.display()
        );
        let (source, (headings, current, requeued, tally)) =
            (File::open(file).with_context(cannot)?, Default::default());
        Ok(Self { file, source: BufReader::new(source), line: 0, headings, current, requeued, tally })
    }

    fn next_batch(&mut self) -> Result<Option<LedgerEntry>> {
        let (mut batch, mut bytes) = (LedgerEntry { sequence: 1, ..LedgerEntry::default() }, Vec::new());
        while batch.attempts.len().max(batch.steps.len()) < JOBS_AT_ONCE {
            bytes.clear();
            self.line += 1;
            if (&mut self.source).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                ensure!(self.headings.is_some(), "{} is empty", self.file.display());
                break;
            }
            self.take(&bytes, &mut batch)
                .with_context(|| format!("{}:{}", self.file.display(), self.line))?;
        }
        Ok(Some(batch).filter(|batch| !batch.attempts.is_empty() || !batch.steps.is_empty()))
    }

    fn take(&mut self, bytes: &[u8], batch: &mut LedgerEntry) -> Result<()> {
        ensure!((bytes.len() as u64) < MAX_LINE_BYTES, "the line is longer than {MAX_LINE_BYTES} bytes");
        let line = String::from_utf8_lossy(bytes);
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        let Some(headings) = &self.headings else {
            self.headings =
                Some(line).filter(|line| !line.trim().is_empty()).map(Headings::new).transpose()?;
            return Ok(());
        };
        let Some(row) = Row::new(headings, line)? else { return Ok(()) };
        if let Some(step) = row.step_id()? {
            let job = self.current.as_ref().filter(|job| row.job_id().is_ok_and(|id| id == job.attempt.job));
            batch.steps.extend(job.zip(step).map(|(job, step)| row.step(job, step)).transpose()?);
            return Ok(());
        }
        self.current = row.attempt()?;
        let Some(job) = &mut self.current else {
            self.tally.unfinished += 1;
            self.tally.highest_id = self.tally.highest_id.max(row.job_id()?);
            return Ok(());
        };
        let id = job.attempt.job;
        match self.requeued.get_mut(&id).and_then(|known| Some((known.created, known.number_of(job)?))) {
            Some(place) => (job.created, job.attempt.number) = place,
            None if may_go_on(job) => {
                let attempts = vec![(job.submitted, job.end)];
                self.requeued.insert(id, Requeued { created: job.created, attempts, goes_on: true });
            }
            None => {}
        }
        (self.tally.attempts, self.tally.highest_id) =
            (self.tally.attempts + 1, self.tally.highest_id.max(id));
        batch.attempts.push(job.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_history() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let good = include_bytes!("../../../../tests/slurm-site/history");
        sluice_tests::Fuzzer::new(20).bytes(&[good], |bytes| {
            std::fs::write(&file, bytes).unwrap();
            let Ok(mut reader) = Reader::open(file.path()) else { return false };
            std::iter::from_fn(|| reader.next_batch().transpose()).all(|batch| batch.is_ok())
        });
    }
}
