//! Measures a step. As a subreaper the supervisor reaps all of its processes, and so inherits their counts.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use sluice_model::agent::Usage;

use crate::processes;

/// The kernel knows the peak of each process but not of their sum, so that is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Meter {
    own_io: [u64; 2],
    peak_resident_bytes: u64,
    next_sample: Instant,
}

impl Meter {
    pub fn start() -> Self {
        Self { own_io: io_bytes(), peak_resident_bytes: 0, next_sample: Instant::now() + SAMPLE_INTERVAL }
    }

    pub fn next_sample(&self) -> Instant {
        self.next_sample
    }

    pub fn sample(&mut self, members: &[Pid]) {
        let resident = members.iter().copied().filter_map(processes::resident_bytes).sum();
        self.peak_resident_bytes = self.peak_resident_bytes.max(resident);
        self.next_sample = Instant::now() + SAMPLE_INTERVAL;
    }

    pub fn finish(&self) -> Option<Usage> {
        let (children, io) = (getrusage(UsageWho::RUSAGE_CHILDREN).ok()?, io_bytes());
        Some(Usage {
            user_cpu_us: children.user_time().num_microseconds() as u64,
            system_cpu_us: children.system_time().num_microseconds() as u64,
            max_rss_bytes: self.peak_resident_bytes.max(children.max_rss() as u64 * 1024),
            major_faults: children.major_page_faults() as u64,
            read_bytes: io[0].saturating_sub(self.own_io[0]),
            written_bytes: io[1].saturating_sub(self.own_io[1]),
            per_task: None,
        })
    }
}

/// Bytes read and written by this process and those it has reaped.
fn io_bytes() -> [u64; 2] {
    let text = std::fs::read_to_string("/proc/self/io").unwrap_or_default();
    ["rchar:", "wchar:"].map(|key| crate::host::number_after(&text, key).unwrap_or(0))
}
