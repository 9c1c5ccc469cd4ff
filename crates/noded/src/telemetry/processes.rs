//! Finds a job's processes, which all descend from its supervisors, and sums what they use.

use std::collections::{HashMap, HashSet};
use std::fs;

use nix::unistd::Pid;
use sluice_model::profile::{HostSample, Metric};

use crate::host::number_after;
use crate::processes::{self, Sample};

/// Which supervisor each process of the machine descends from. Only a new one's ancestry is read.
#[derive(Default)]
pub struct Lineage(HashMap<Pid, Option<Pid>>);

impl Lineage {
    /// Each supervisor's descendants.
    pub fn families(&mut self, supervisors: &HashSet<Pid>) -> HashMap<Pid, Vec<Pid>> {
        let alive: HashSet<_> = processes::all().collect();
        // A supervisor that was first seen before it had said who it is, is judged again, with all that are new to it.
        let is_known = supervisors.iter().all(|pid| self.0.get(pid).is_none_or(Option::is_some));
        self.0.retain(|pid, root| alive.contains(pid) && (is_known || root.is_some()));
        self.0.extend(supervisors.iter().map(|pid| (*pid, Some(*pid))));
        let mut families: HashMap<_, Vec<_>> = supervisors.iter().map(|pid| (*pid, Vec::new())).collect();
        for &pid in alive.iter().filter(|pid| !supervisors.contains(pid)) {
            if let Some(family) = self.root_of(pid, alive.len()).and_then(|root| families.get_mut(&root)) {
                family.push(pid);
            }
        }
        families
    }

    fn root_of(&mut self, pid: Pid, most_steps: usize) -> Option<Pid> {
        let (mut line, mut next) = (Vec::new(), pid);
        while !self.0.contains_key(&next) && next.as_raw() > 0 && line.len() < most_steps {
            line.push(next);
            // If it has just ended, its children have a new parent by the next time.
            next = processes::parent_of(next)?;
        }
        let root = self.0.get(&next).copied().flatten();
        self.0.extend(line.into_iter().map(|pid| (pid, root)));
        root
    }
}

/// CPU microseconds, and bytes from and to storage. A parent inherits those of each child that it reaps.
type Counts = [u64; 3];

/// Turns one job's counts into rates.
#[derive(Default)]
pub struct Gauge {
    by_supervisor: HashMap<Pid, Counts>,
    /// False for a job that ran before this agent did, whose counts so far are not of the last interval.
    pub has_seen_the_start: bool,
}

impl Gauge {
    /// Empty if nothing of the job runs on the node.
    pub fn sample<'a>(
        &mut self,
        families: impl Iterator<Item = (Pid, &'a [Pid])>,
        seconds: f64,
    ) -> HostSample {
        let (mut grown, mut resident_bytes, mut is_blocked) = (Counts::default(), 0, false);
        let before = std::mem::take(&mut self.by_supervisor);
        for (supervisor, members) in families {
            let mut counts = Counts::default();
            for (pid, sample) in
                members.iter().chain([&supervisor]).filter_map(|pid| Some((*pid, Sample::of(*pid)?)))
            {
                let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
                let [read, written] =
                    ["read_bytes:", "write_bytes:"].map(|key| number_after(&io, key).unwrap_or(0));
                counts = [counts[0] + sample.used.cpu_us, counts[1] + read, counts[2] + written];
                resident_bytes += if pid == supervisor { 0 } else { sample.used.resident_bytes };
                is_blocked |= sample.is_blocked;
            }
            // A process that is reaped between two reads is missed once, and must not count as growth afterwards.
            let old = before.get(&supervisor).copied().unwrap_or_default();
            let counts: Counts = std::array::from_fn(|at| counts[at].max(old[at]));
            grown = std::array::from_fn(|at| grown[at] + counts[at] - old[at]);
            self.by_supervisor.insert(supervisor, counts);
        }
        if !std::mem::replace(&mut self.has_seen_the_start, true) || self.by_supervisor.is_empty() {
            return Vec::new();
        }
        let [cpu_us, read, written] = grown.map(|count| count as f64 / seconds);
        vec![
            (Metric::Cpu, cpu_us / 1e6),
            (Metric::Memory, resident_bytes as f64),
            (Metric::DiskRead, read),
            (Metric::DiskWrite, written),
            (Metric::DiskWait, if is_blocked { 100.0 } else { 0.0 }),
        ]
    }
}
