//! Reads the jobs of a trace, whatever its format.

mod columns;
mod swf;
mod table;
mod values;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use flate2::read::MultiGzDecoder;
use sluice_model::resources::Memory;
use sluice_model::time::Timestamp;

pub use self::columns::Choice;
use crate::tally::Tally;

/// Once unpacked. It is about ten million jobs.
const MAX_BYTES: u64 = 1 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TraceJob {
    pub id: String,
    pub submit: Timestamp,
    /// Before it is cut at any limit.
    pub run: Duration,
    pub limit: Option<Duration>,
    /// Of these three at least one is known. CPUs and GPUs are the whole job's.
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub gpu_kind: Option<String>,
    pub memory: Option<Memory>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub partition: Option<String>,
}

/// A row that is sound, but lacks what a replay needs.
#[derive(Debug)]
pub struct Unusable {
    pub id: String,
    pub cause: &'static str,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// In order of submission, and then of the file.
    pub jobs: Vec<TraceJob>,
    pub unusable: Vec<Unusable>,
    /// What was read otherwise than it is written.
    pub remarks: Tally,
}

/// What is wrong with one line.
struct Flaw {
    line: u64,
    why: String,
}

impl Trace {
    pub fn read(path: &Path, choices: &[Choice]) -> Result<Self> {
        let name = path.display();
        let text = read_text(path).with_context(|| format!("cannot read {name}"))?;
        let mut trace = Self::default();
        let outcome = match text.lines().map(str::trim).find(|line| !line.is_empty()) {
            None => bail!("{name} is empty"),
            Some(_) if text.contains('\0') => bail!("{name} is not text, plain or gzipped"),
            Some(first) if swf::begins_with(first) => swf::read(&text, choices, &mut trace),
            Some(first) => table::read(&text, first, choices, &mut trace),
        };
        outcome.map_err(|Flaw { line, why }| anyhow!("{name}:{line}: {why}"))?;
        if trace.jobs.is_empty() && trace.unusable.is_empty() {
            bail!("{name} has no jobs");
        }
        trace.jobs.sort_by_key(|job| job.submit);
        Ok(trace)
    }

    fn add(&mut self, job: TraceJob, submit: Option<Timestamp>, run: Option<Duration>) {
        let cause = match (submit, run) {
            (None, _) => "the trace gives no submit time",
            (_, None) => "the trace gives no run time",
            _ if job.nodes.or(job.cpus).or(job.gpus).is_none() => "the trace gives no nodes, CPUs or GPUs",
            (Some(submit), Some(run)) => return self.jobs.push(TraceJob { submit, run, ..job }),
        };
        self.unusable.push(Unusable { id: job.id, cause });
    }

    pub fn deal(&mut self, accounts: &[String]) {
        for (job, account) in self.jobs.iter_mut().zip(accounts.iter().cycle()) {
            (job.user, job.account) = (Some(account.clone()), Some(account.clone()));
        }
    }
}

fn read_text(path: &Path) -> Result<String> {
    let bounded = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            bail!("it is larger than {} GiB", MAX_BYTES >> 30);
        }
        Ok(bytes)
    };
    let mut bytes =
        if path == Path::new("-") { bounded(&mut io::stdin())? } else { bounded(&mut File::open(path)?)? };
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = bounded(&mut MultiGzDecoder::new(&bytes[..])).context("unpacking it failed")?;
    }
    Ok(sluice_config::decode_text(&bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_traces() {
        let swf = "; UnixStartTime: 1700000000\n1 10 5 50 2 -1 -1 2 60 1024 1 3 1 -1 1 1 -1 -1\n";
        let sacct = "JobID|User|Submit|Start|End|Elapsed|Timelimit|NNodes|ReqTRES|State\n\
                     7|ann|2026-01-02T03:04:05|2026-01-02T03:05:05|2026-01-02T04:05:05|01:00:00|1-00:00:00|2|\
                     cpu=8,mem=4G,gres/gpu=2|COMPLETED\n";
        let csv = "submit,duration,gpus,user\n0,30.5,8,\"a,b\"\n2026-01-02 03:04:05,60,1,c\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        sluice_tests::Fuzzer::new(4).bytes(&[swf, sacct, csv].map(str::as_bytes), |bytes| {
            std::fs::write(&file, bytes).unwrap();
            Trace::read(file.path(), &[]).is_ok()
        });
    }
}
