//! What a step's tasks used, compared with one another, as sstat and sacct show it.

/// The task that used the most, or the least, of something.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Extreme {
    pub value: u64,
    pub rank: u32,
    /// Its node's position in the step.
    pub node: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Spread {
    pub total: u64,
    pub most: Extreme,
    pub least: Extreme,
}

/// A task counts with all its descendants. Memory is each task's peak.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskStatistics {
    pub tasks: u32,
    pub cpu_us: Spread,
    pub resident_bytes: Spread,
    pub virtual_bytes: Spread,
    pub major_faults: Spread,
    pub read_bytes: Spread,
    pub written_bytes: Spread,
}

impl Spread {
    pub fn of(task: Extreme) -> Self {
        Self { total: task.value, most: task, least: task }
    }

    /// Of equals the lower rank is named, so the order of merging does not matter.
    fn merge(self, other: Self) -> Self {
        use std::cmp::{Reverse, min_by_key};
        Self {
            total: self.total.saturating_add(other.total),
            most: min_by_key(self.most, other.most, |task| (Reverse(task.value), task.rank)),
            least: min_by_key(self.least, other.least, |task| (task.value, task.rank)),
        }
    }
}

impl TaskStatistics {
    /// Those of two sets of tasks together.
    pub fn merge(self, other: Self) -> Self {
        match (self.tasks, other.tasks) {
            (0, _) => other,
            (_, 0) => self,
            _ => Self {
                tasks: self.tasks.saturating_add(other.tasks),
                cpu_us: self.cpu_us.merge(other.cpu_us),
                resident_bytes: self.resident_bytes.merge(other.resident_bytes),
                virtual_bytes: self.virtual_bytes.merge(other.virtual_bytes),
                major_faults: self.major_faults.merge(other.major_faults),
                read_bytes: self.read_bytes.merge(other.read_bytes),
                written_bytes: self.written_bytes.merge(other.written_bytes),
            },
        }
    }
}
