//! How each of a step's tasks stands, and what that makes of the step. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use sluice_model::index_set::IndexSet;
use sluice_model::link::TaskEnded;
use sluice_model::signal::{ExitStatus, Signal};

/// What srun exits with when a task ran out of memory.
const OUT_OF_MEMORY_STATUS: u8 = 253;

/// How a task ended. The worst of a step's is its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Exited(u32),
    Signalled(u32),
    OutOfMemory,
}

impl Fate {
    pub const SUCCESS: Self = Self::Exited(0);
    pub const FAILURE: Self = Self::Exited(1);

    pub fn of(ended: &TaskEnded) -> Self {
        match ended.exit {
            _ if ended.out_of_memory => Self::OutOfMemory,
            ExitStatus { code, signal: 0 } => Self::Exited(code),
            ExitStatus { signal, .. } => Self::Signalled(signal),
        }
    }

    /// For the shell.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(code) => u8::try_from(code).unwrap_or(u8::MAX),
            Self::Signalled(signal) => 128 | signal as u8,
            Self::OutOfMemory => OUT_OF_MEMORY_STATUS,
        }
    }

    /// For the job's record.
    pub fn exit(self) -> ExitStatus {
        match self {
            Self::Exited(code) => ExitStatus { code, signal: 0 },
            Self::Signalled(signal) => ExitStatus { code: 0, signal },
            Self::OutOfMemory => ExitStatus::OUT_OF_MEMORY,
        }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::SUCCESS => f.write_str("Completed"),
            Self::Exited(code) => write!(f, "Exited with exit code {code}"),
            Self::Signalled(signal) => match Signal(signal).description() {
                "Signal" => write!(f, "Signal {}", Signal(signal)),
                description => f.write_str(description),
            },
            Self::OutOfMemory => f.write_str("Out Of Memory"),
        }
    }
}

/// In the order that they are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Starting,
    Running,
    Lost,
    Failed,
    Succeeded,
}

pub struct Tasks {
    /// By peer.
    ranks: Vec<IndexSet>,
    states: BTreeMap<u32, State>,
    unfinished: usize,
    worst: Fate,
    /// Ends that the user has not been told of, in the order that they came.
    untold: Vec<(u32, Fate, u32)>,
}

/// `task 3` or `tasks 0-2,5`
pub fn name(ranks: &IndexSet) -> String {
    format!("{} {ranks}", if ranks.len() == 1 { "task" } else { "tasks" })
}

impl Tasks {
    pub fn new(ranks: Vec<IndexSet>) -> Self {
        let states: BTreeMap<_, _> =
            ranks.iter().flat_map(IndexSet::iter).map(|rank| (rank, State::Starting)).collect();
        Self { ranks, unfinished: states.len(), states, worst: Fate::SUCCESS, untold: Vec::new() }
    }

    pub fn ranks(&self, peer: u32) -> &IndexSet {
        &self.ranks[peer as usize]
    }

    /// Whether the task was still to end. A node can speak only for its own.
    fn enter(&mut self, peer: u32, rank: u32, state: State) -> bool {
        let is_its_own = self.ranks(peer).contains(rank);
        let Some(old) = self.states.get_mut(&rank).filter(|old| is_its_own && **old <= State::Running) else {
            return false;
        };
        *old = state;
        self.unfinished -= usize::from(state > State::Running);
        true
    }

    pub fn started(&mut self, peer: u32) {
        for rank in self.ranks(peer).clone().iter() {
            self.enter(peer, rank, State::Running);
        }
    }

    pub fn has_started(&self, peer: u32) -> bool {
        self.ranks(peer).iter().any(|rank| self.states[&rank] != State::Starting)
    }

    pub fn has_failure(&self, peer: u32) -> bool {
        self.ranks(peer).iter().any(|rank| self.states[&rank] == State::Failed)
    }

    pub fn ended(&mut self, peer: u32, ended: &TaskEnded) -> Option<Fate> {
        let fate = Fate::of(ended);
        self.enter(peer, ended.rank, if fate == Fate::SUCCESS { State::Succeeded } else { State::Failed })
            .then(|| {
                self.worst = self.worst.max(fate);
                self.untold.push((peer, fate, ended.rank));
                fate
            })
    }

    /// Gives up the peer's tasks that have not ended, and says which they were.
    pub fn lose(&mut self, peer: u32) -> IndexSet {
        let lost: IndexSet =
            self.ranks(peer).clone().iter().filter(|rank| self.enter(peer, *rank, State::Lost)).collect();
        if !lost.is_empty() {
            self.worst = self.worst.max(Fate::FAILURE);
        }
        lost
    }

    pub fn all_ended(&self) -> bool {
        self.unfinished == 0
    }

    pub fn worst(&self) -> Fate {
        self.worst
    }

    /// The ends not yet told, of one peer or of all, with those of a peer that ended alike as one.
    pub fn take_untold(&mut self, only: Option<u32>) -> Vec<(u32, Fate, IndexSet)> {
        let mut groups = BTreeMap::<_, (usize, Vec<u32>)>::new();
        let wanted = self.untold.extract_if(.., |(peer, ..)| only.is_none_or(|only| only == *peer));
        for (place, (peer, fate, rank)) in wanted.enumerate() {
            groups.entry((peer, fate)).or_insert((place, Vec::new())).1.push(rank);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, (place, _))| *place);
        groups
            .into_iter()
            .map(|((peer, fate), (_, ranks))| (peer, fate, ranks.into_iter().collect()))
            .collect()
    }

    /// A line such as `tasks 0-3: running` for each state that a task is in.
    pub fn listing(&self) -> Vec<String> {
        let titles = [
            (State::Starting, "starting"),
            (State::Running, "running"),
            (State::Lost, "unknown"),
            (State::Failed, "exited abnormally"),
            (State::Succeeded, "exited"),
        ];
        let line = |(wanted, title)| {
            let ranks: IndexSet =
                self.states.iter().filter(|(_, state)| **state == wanted).map(|(rank, _)| *rank).collect();
            (!ranks.is_empty()).then(|| format!("{}: {title}", name(&ranks)))
        };
        titles.into_iter().filter_map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(tasks: &mut Tasks, peer: u32, rank: u32, code: u32, signal: u32) -> Option<Fate> {
        tasks.ended(peer, &TaskEnded { rank, exit: ExitStatus { code, signal }, out_of_memory: false })
    }

    fn two_nodes() -> Tasks {
        Tasks::new(vec!["0-2".parse().unwrap(), "3-4".parse().unwrap()])
    }

    #[test]
    fn a_signal_outranks_any_exit_code() {
        let mut tasks = two_nodes();
        end(&mut tasks, 0, 0, 200, 0);
        end(&mut tasks, 0, 1, 9, 0);
        assert_eq!(tasks.worst().status(), 200);
        end(&mut tasks, 1, 3, 0, 15);
        assert_eq!(tasks.worst().status(), 143);
    }

    #[test]
    fn tasks_of_a_node_that_end_alike_are_told_together() {
        let mut tasks = two_nodes();
        for (peer, rank, code) in [(1, 4, 3), (0, 2, 9), (0, 0, 9)] {
            end(&mut tasks, peer, rank, code, 0);
        }
        let told: Vec<_> = tasks
            .take_untold(None)
            .iter()
            .map(|(_, fate, ranks)| format!("{}: {fate}", name(ranks)))
            .collect();
        assert_eq!(told, ["task 4: Exited with exit code 3", "tasks 0,2: Exited with exit code 9"]);
        assert!(tasks.take_untold(None).is_empty());
    }

    #[test]
    fn a_task_ends_once_and_only_on_its_own_node() {
        let mut tasks = two_nodes();
        tasks.started(0);
        assert_eq!(
            [end(&mut tasks, 0, 0, 0, 0), end(&mut tasks, 0, 0, 1, 0), end(&mut tasks, 0, 3, 1, 0)],
            [Some(Fate::SUCCESS), None, None]
        );
        assert_eq!(tasks.lose(1).to_string(), "3-4");
        assert_eq!(tasks.listing(), ["tasks 1-2: running", "tasks 3-4: unknown", "task 0: exited"]);
        assert_eq!((tasks.worst(), tasks.all_ended()), (Fate::FAILURE, false));
    }
}
