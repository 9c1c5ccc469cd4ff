//! The jobs that run, as limits, fair-share and preemption see them.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::Charge;
use sluice_model::allocation::Allocation;
use sluice_model::ids::{AttemptId, JobId, Uid};
use sluice_model::job::HetPart;
use sluice_model::resources::Resources;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::Tres;

pub type RunningJobs = HashMap<JobId, Running>;

/// An attempt from its start to its end. Its nodes may be held for longer, while it is cleaned up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Running {
    pub attempt: AttemptId,
    pub het: Option<HetPart>,
    pub user: Uid,
    pub charge: Charge,
    pub partition: String,
    pub resources: Arc<Resources>,
    pub allocation: Arc<Allocation>,
    /// What it holds now, with its billing.
    pub tres: Tres,
    pub priority: u32,
    pub start: Timestamp,
    pub limit: TimeLimit,
    /// When it reaches its limit, if it is not suspended again.
    pub until: Timestamp,
    pub suspended_at: Option<Timestamp>,
    /// Whether it is suspended while others use its cores, and not by an administrator.
    pub awaits_turn: bool,
    /// If it has been preempted: when its grace time ends.
    pub leaves_at: Option<Timestamp>,
}
