//! The answer to `sluice why`.

use crate::ids::JobId;
use crate::time::Timestamp;
use crate::tres::NamedCount;
use crate::view::JobView;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    pub job: JobView,
    /// Empty for a job that runs undisturbed, or has ended. One that is queued has a cause in each partition.
    pub causes: Vec<Cause>,
    /// If running jobs use all their time, and no job of higher priority comes.
    pub expected_start: Option<Timestamp>,
    /// The smallest change first.
    pub remedies: Vec<Remedy>,
    /// Whether there was time to try every change, and to look for a start.
    pub is_complete: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cause {
    /// As squeue would show it.
    pub reason: String,
    pub partition: Option<String>,
    /// Plain words, without the first capital and the last full stop.
    pub text: String,
    /// The numbers in `text`, for programs.
    pub numbers: Vec<NamedCount>,
    /// When it ends by itself, if that is known.
    pub until: Option<Timestamp>,
    /// The partition's nodes, by what keeps the job off them now.
    pub nodes: Vec<NodeGroup>,
    /// How many waiting jobs of the partition rank higher, and the first few that the caller may see.
    pub jobs_ahead: u64,
    pub first_ahead: Vec<JobAhead>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeGroup {
    /// Words that can follow a count: "with too few GPUs free".
    pub condition: String,
    pub count: u32,
    /// Folded.
    pub names: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobAhead {
    pub id: JobId,
    pub user: String,
    pub priority: u32,
    pub nodes: u32,
    pub expected_start: Option<Timestamp>,
}

/// A change with which the scheduler, run on a copy of the cluster, started the job.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Remedy {
    /// As sbatch would be told: "with --time=3:00:00".
    pub change: String,
    /// What makes the change to the job as it waits.
    pub command: String,
    /// How many running jobs would have to give way first.
    pub preempts: u32,
}
