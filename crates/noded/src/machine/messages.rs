//! What goes into the machine, and what comes out.

use std::sync::Arc;

use sluice_model::agent::{BatchLaunch, Grant, Order, Report, StepOfAttempt, Termination};
use sluice_model::ids::AttemptId;
use sluice_rpc::wire::release::Unreadable;

use super::{Allegiance, Call, CallId, Policy};
use crate::task::{Task, TaskEnd};

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Order(Order),
    /// An order of a newer controller.
    Unreadable(Unreadable),
    TaskEnded(AttemptId, Task, TaskEnd),
    /// Answered, sooner or later, with one effect that names the call.
    Called(Call),
    /// [`super::Machine::next_deadline`] has come.
    Time,
    Disconnected,
    /// The controller does not know the node, and its jobs may be running elsewhere.
    Disowned,
    Configured(Policy),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub task: Task,
    pub grant: Arc<Grant>,
    /// For the batch step.
    pub launch: Option<Box<BatchLaunch>>,
    /// For a step of srun, or a broadcast.
    pub call: Option<CallId>,
    /// For the epilog: how the script ended, if it ran here.
    pub script_end: Option<TaskEnd>,
}

/// To be carried out in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Send(Report),
    SaveGrant(Arc<Grant>),
    SaveTermination(Termination),
    SaveAllegiance(Allegiance),
    /// Comes before attempts are dropped unasked. Their controller, should it return, would otherwise
    /// take them for never delivered, and run them again.
    RenewIncarnation,
    Erase(AttemptId),
    /// Note that the step is spent, and drop all else about it.
    EraseStep(StepOfAttempt),
    /// Drop all about a broadcast that is over.
    EraseTask(AttemptId, Task),
    /// Answered, sooner or later, with [`Event::TaskEnded`].
    Start(Start),
    /// Pass the order on to the task's supervisor.
    Tell(AttemptId, Task, Order),
    /// Pass the connection on to the task's supervisor.
    Pass(CallId, AttemptId, Task),
    Refuse(CallId, String),
    /// Close the stream, for this reason, and register again once [`super::Machine::may_register`].
    Detach(&'static str),
}
