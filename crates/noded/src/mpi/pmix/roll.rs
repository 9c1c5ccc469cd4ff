//! Which local tasks use PMIx, and what follows when one of them ends too early.

use std::collections::BTreeSet;

use sluice_model::link::{Abort, FromNode, TaskEnded};

#[derive(Default)]
pub struct Roll {
    ever_connected: BTreeSet<u32>,
    connected: BTreeSet<u32>,
    /// A task that ended without connecting. That is usual, unless another one connects.
    absent: Option<TaskEnded>,
}

impl Roll {
    pub fn connected(&mut self, rank: u32) -> Option<FromNode> {
        self.ever_connected.insert(rank);
        self.connected.insert(rank);
        self.absence()
    }

    pub fn finalized(&mut self, rank: u32) {
        self.connected.remove(&rank);
    }

    pub fn ended(&mut self, task: TaskEnded) -> Option<FromNode> {
        if self.connected.remove(&task.rank) {
            return Some(abort(task, format!("MPI: rank {} ended without finalizing", task.rank)));
        }
        if !self.ever_connected.contains(&task.rank) && (self.absent.is_none() || has_failed(task)) {
            self.absent = Some(task);
        }
        self.absence()
    }

    /// libpmix does not tell who waits in a fence, and a program may need none. So only a failure ends the step.
    fn absence(&mut self) -> Option<FromNode> {
        let task = self.absent.take_if(|_| !self.connected.is_empty())?;
        let text =
            format!("MPI: rank {} ended without joining the others, which may be waiting for it", task.rank);
        Some(if has_failed(task) { abort(task, text) } else { FromNode::Notice(text) })
    }
}

fn has_failed(task: TaskEnded) -> bool {
    task.exit != sluice_model::signal::ExitStatus::SUCCESS
}

fn abort(task: TaskEnded, text: String) -> FromNode {
    FromNode::Abort(Abort { rank: task.rank, code: task.exit.code.max(1), text })
}

#[cfg(test)]
mod tests {
    use sluice_model::signal::ExitStatus;

    use super::*;

    fn end(rank: u32, code: u32) -> TaskEnded {
        TaskEnded { rank, exit: ExitStatus { code, signal: 0 }, out_of_memory: false }
    }

    #[test]
    fn tasks_that_finalize_or_use_no_mpi_end_in_peace() {
        let mut roll = Roll::default();
        assert_eq!([roll.ended(end(0, 1)), roll.ended(end(1, 0))], [None, None]);
        let mut roll = Roll::default();
        assert_eq!([roll.connected(0), roll.connected(1)], [None, None]);
        roll.finalized(0);
        assert_eq!(roll.ended(end(0, 3)), None);
    }

    #[test]
    fn a_task_that_leaves_the_others_waiting_is_named() {
        let mut roll = Roll::default();
        roll.connected(4);
        assert!(matches!(roll.ended(end(5, 0)), Some(FromNode::Notice(text)) if text.contains("rank 5")));
        assert!(matches!(roll.ended(end(4, 7)), Some(FromNode::Abort(Abort { rank: 4, code: 7, .. }))));
        assert_eq!(roll.ended(end(6, 2)), None);
        assert!(matches!(roll.connected(3), Some(FromNode::Abort(Abort { rank: 6, code: 2, .. }))));
    }
}
