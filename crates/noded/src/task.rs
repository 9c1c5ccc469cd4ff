//! The pieces of an attempt that each run under a supervisor of their own, and how they end.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use sluice_model::ParseError;
use sluice_model::agent::{StepOutcome, Usage};
use sluice_model::ids::StepId;
use sluice_model::signal::ExitStatus;
use sluice_model::time::Timestamp;

/// In the order that they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Prolog,
    Step(StepId),
    /// Receives the files of one sbcast. The controller knows nothing of it.
    Broadcast(u32),
    Epilog,
}

impl Task {
    pub const BATCH: Self = Self::Step(StepId::Batch);
    pub const EXTERN: Self = Self::Step(StepId::Extern);

    pub fn is_hook(self) -> bool {
        matches!(self, Self::Prolog | Self::Epilog)
    }

    pub fn is_broadcast(self) -> bool {
        matches!(self, Self::Broadcast(_))
    }

    /// Whether a command starts it, so that an attempt may have any number.
    pub fn has_caller(self) -> bool {
        self.is_linked() || self.is_broadcast()
    }

    /// Whether it is a step that srun starts, over a link.
    pub fn is_linked(self) -> bool {
        matches!(self, Self::Step(StepId::Interactive | StepId::Numbered(_)))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prolog => f.write_str("prolog"),
            Self::Step(step) => step.fmt(f),
            Self::Broadcast(number) => write!(f, "sbcast-{number}"),
            Self::Epilog => f.write_str("epilog"),
        }
    }
}

impl FromStr for Task {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text {
            "prolog" => Ok(Self::Prolog),
            "epilog" => Ok(Self::Epilog),
            other => match other.strip_prefix("sbcast-").and_then(|number| number.parse().ok()) {
                Some(number) => Ok(Self::Broadcast(number)),
                None => other.parse().map(Self::Step),
            },
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskEnd {
    pub outcome: StepOutcome,
    pub at: Timestamp,
    pub usage: Option<Box<Usage>>,
    /// Some process outlasted SIGKILL by `UnkillableStepTimeout`.
    pub unkillable: bool,
}

impl TaskEnd {
    pub const SUCCESS: StepOutcome = StepOutcome::Exited(ExitStatus::SUCCESS);

    pub fn new(outcome: StepOutcome, at: Timestamp) -> Self {
        Self { outcome, at, usage: None, unkillable: false }
    }

    pub fn now(outcome: StepOutcome) -> Self {
        Self::new(outcome, SystemTime::now().into())
    }

    pub fn node_fault(error: &anyhow::Error) -> Self {
        Self::now(StepOutcome::NodeFault(format!("{error:#}")))
    }

    pub fn succeeded(&self) -> bool {
        self.outcome == Self::SUCCESS
    }
}
