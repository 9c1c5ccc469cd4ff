//! Measures a step. As a subreaper the supervisor reaps all of its processes, and so inherits their counts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use sluice_model::agent::Usage;
use sluice_model::statistics::{Extreme, Spread, TaskStatistics};

use crate::processes::{Consumption, Sample};

/// The kernel knows the peak of each process but not of their sum, so that is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Meter {
    /// Each task's rank, and the most that it was seen to have used.
    tasks: Vec<(u32, Consumption)>,
    /// The positions in `tasks` of those that run.
    running: HashMap<Pid, usize>,
    reaped_io: [u64; 2],
    peak_resident_bytes: u64,
    next_sample: Instant,
}

impl Meter {
    pub fn start() -> Self {
        let (tasks, running, reaped_io, peak_resident_bytes) = Default::default();
        Self { tasks, running, reaped_io, peak_resident_bytes, next_sample: Instant::now() + SAMPLE_INTERVAL }
    }

    pub fn add_task(&mut self, pid: Pid, rank: u32) {
        self.running.insert(pid, self.tasks.len());
        self.tasks.push((rank, Consumption::default()));
    }

    pub fn next_sample(&self) -> Instant {
        self.next_sample
    }

    /// For each child, right after it was reaped.
    pub fn note_end(&mut self, pid: Pid, used: &Consumption) {
        let before = std::mem::replace(&mut self.reaped_io, reaped_io());
        let [read_bytes, written_bytes] = [0, 1].map(|at| self.reaped_io[at].saturating_sub(before[at]));
        if let Some(task) = self.running.remove(&pid) {
            self.tasks[task].1.combine(&Consumption { read_bytes, written_bytes, ..*used }, u64::max);
        }
    }

    pub fn sample(&mut self, members: &[Pid], position: u32) -> TaskStatistics {
        let samples: HashMap<_, _> =
            members.iter().filter_map(|pid| Some((*pid, Sample::of(*pid)?))).collect();
        let mut sums = vec![Consumption::default(); self.tasks.len()];
        for (pid, sample) in &samples {
            if let Some(task) = self.task_of(*pid, &samples) {
                sums[task].combine(&sample.used, u64::saturating_add);
            }
        }
        self.tasks.iter_mut().zip(&sums).for_each(|((_, most), sum)| most.combine(sum, u64::max));
        let resident = samples.values().map(|sample| sample.used.resident_bytes).sum();
        self.peak_resident_bytes = self.peak_resident_bytes.max(resident);
        self.next_sample = Instant::now() + SAMPLE_INTERVAL;
        self.statistics(position)
    }

    /// An orphan is known by its process group, unless there is only one task that it can be of.
    fn task_of(&self, pid: Pid, samples: &HashMap<Pid, Sample>) -> Option<usize> {
        let line = std::iter::successors(Some(pid), |pid| Some(samples.get(pid)?.parent)).take(samples.len());
        let mut kin =
            line.flat_map(|pid| [Some(pid), samples.get(&pid).map(|sample| sample.group)]).flatten();
        kin.find_map(|pid| self.running.get(&pid).copied()).or((self.tasks.len() == 1).then_some(0))
    }

    /// A step without tasks counts as one that has used nothing.
    fn statistics(&self, node: u32) -> TaskStatistics {
        let of_task = |&(rank, used): &(u32, Consumption)| {
            let spread = |value| Spread::of(Extreme { value, rank, node });
            TaskStatistics {
                tasks: 1,
                cpu_us: spread(used.cpu_us),
                resident_bytes: spread(used.resident_bytes),
                virtual_bytes: spread(used.virtual_bytes),
                major_faults: spread(used.major_faults),
                read_bytes: spread(used.read_bytes),
                written_bytes: spread(used.written_bytes),
            }
        };
        self.tasks
            .iter()
            .map(of_task)
            .reduce(TaskStatistics::merge)
            .unwrap_or_else(|| of_task(&Default::default()))
    }

    pub fn finish(&mut self, position: u32) -> Option<Usage> {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
        let [read_bytes, written_bytes] = self.reaped_io;
        let usage = Usage {
            user_cpu_us: children.user_time().num_microseconds() as u64,
            system_cpu_us: children.system_time().num_microseconds() as u64,
            max_rss_bytes: self.peak_resident_bytes.max(children.max_rss() as u64 * 1024),
            major_faults: children.major_page_faults() as u64,
            read_bytes,
            written_bytes,
            per_task: None,
        };
        if let [(_, only)] = self.tasks.as_mut_slice() {
            let (cpu_us, resident_bytes) = (usage.user_cpu_us + usage.system_cpu_us, usage.max_rss_bytes);
            let major_faults = usage.major_faults;
            only.combine(
                &Consumption { cpu_us, resident_bytes, major_faults, read_bytes, written_bytes, ..*only },
                u64::max,
            );
        }
        Some(Usage { per_task: Some(self.statistics(position)), ..usage })
    }
}

/// Bytes read and written by the processes that this one has reaped. Its thread's counts lack theirs.
fn reaped_io() -> [u64; 2] {
    let [all, own] = ["self", "thread-self"].map(crate::processes::io_bytes);
    [0, 1].map(|at| all[at].saturating_sub(own[at]))
}
