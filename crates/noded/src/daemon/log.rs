//! What the node's log says of the start and end of each task.

use sluice_model::agent::StepOutcome;
use sluice_model::ids::AttemptId;
use sluice_model::signal::ExitStatus;
use tracing::{debug, info, warn};

use crate::launch::plan::Account;
use crate::machine::Start;
use crate::task::Task;

pub fn log_start(Start { task, grant, .. }: &Start, account: &Account) {
    let (id, Account { name, uid, .. }, gpus) = (grant.attempt, account, &grant.share.gpus);
    let gpus = if gpus.is_empty() { "no GPUs".into() } else { format!("GPUs {gpus}") };
    match *task {
        Task::BATCH => info!("job {id}: starts for {name} (uid {uid}) with {gpus}"),
        Task::Broadcast(_) => info!("job {id}: {task} starts to receive files for {name} (uid {uid})"),
        _ => info!("job {id}: step {task} starts for {name} (uid {uid}); the job has {gpus}"),
    }
    if !account.is_known {
        warn!("job {id}: this node does not know uid {uid}, so the job has none of the user's other groups");
    }
}

pub fn log_end(id: AttemptId, task: Task, outcome: &StepOutcome) {
    let how = match outcome {
        StepOutcome::JobFault(why) | StepOutcome::NodeFault(why) => {
            return warn!("job {id}: {task} failed: {why}");
        }
        StepOutcome::Exited(ExitStatus { code, signal: 0 }) => format!("with exit code {code}"),
        StepOutcome::Exited(ExitStatus { signal, .. }) => format!("by signal {signal}"),
        StepOutcome::OutOfMemory => "out of memory".into(),
        StepOutcome::Abandoned => "with its srun".into(),
        StepOutcome::NeverStarted => "before it started".into(),
        StepOutcome::Lost => "without a result".into(),
    };
    match task {
        Task::BATCH => info!("job {id}: ended {how}"),
        Task::Broadcast(_) => info!("job {id}: {task} ended {how}"),
        _ if task.is_linked() => info!("job {id}: step {task} ended {how}"),
        _ => debug!("job {id}: {task} ended {how}"),
    }
}
