//! Talking to another release of Sluice: learning which it is, and reading what a newer one sends.
//!
//! Protobuf skips fields that it does not know. The agents' stream needs more than that, since the other
//! end repeats a message on every connection until it has had its effect.

use sluice_model::agent::{Order, Report, StepOutcome};
use sluice_model::ids::AttemptId;
use tonic::Response;
use tonic::metadata::MetadataValue;

use crate::pb::order::Kind;
use crate::{FromWire, ToWire, WireError, pb};

const HEADER: &str = "sluice-version";

/// A reply that says which release gave it.
pub fn stamped<T>(message: T) -> Response<T> {
    let mut response = Response::new(message);
    if let Ok(version) = MetadataValue::try_from(sluice_model::VERSION) {
        response.metadata_mut().insert(HEADER, version);
    }
    response
}

pub fn stamp_of<T>(response: &Response<T>) -> Option<String> {
    Some(response.metadata().get(HEADER)?.to_str().ok()?.into())
}

/// An order that this release cannot carry out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("noded {} cannot read an order of the controller: {cause}", sluice_model::VERSION)]
pub struct Unreadable {
    /// What cannot start without it.
    pub holds_up: Option<Start>,
    pub cause: WireError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Allocation(AttemptId),
    Script(AttemptId),
}

/// A job or step that is to end does, even for a cause that this release does not know.
pub fn read_order(mut wire: pb::Order) -> Result<Order, Unreadable> {
    let attempt = |id: Option<pb::AttemptId>| AttemptId::from_wire(id).ok();
    let mut holds_up = None;
    match &mut wire.kind {
        Some(Kind::Allocate(grant)) => holds_up = attempt(grant.attempt).map(Start::Allocation),
        Some(Kind::LaunchBatch(launch)) => holds_up = attempt(launch.attempt).map(Start::Script),
        Some(
            Kind::Terminate(pb::Termination { cause, .. })
            | Kind::TerminateStep(pb::StepTermination { cause, .. }),
        ) if pb::TerminationCause::try_from(*cause).is_err() => {
            *cause = pb::TerminationCause::Cancelled.into();
        }
        _ => {}
    }
    Order::from_wire(wire).map_err(|cause| Unreadable { holds_up, cause })
}

/// A step that has ended in a way that this release does not know has failed.
pub fn read_report(mut wire: pb::Report) -> Result<Report, WireError> {
    if let Some(pb::report::Kind::StepEnded(ended)) = &mut wire.kind
        && ended.outcome.as_ref().is_some_and(|outcome| outcome.kind.is_none())
    {
        let why = "it ended in a way that only the node's newer release of Sluice knows";
        ended.outcome = StepOutcome::JobFault(why.into()).to_wire();
    }
    Report::from_wire(wire)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use sluice_model::agent::{Termination, TerminationCause};
    use sluice_model::ids::JobId;

    use super::*;

    const ATTEMPT: AttemptId = AttemptId { job: JobId(7), number: 1 };
    /// Field 99, with an empty message in it.
    const LATER_KIND: &[u8] = &[0x9a, 0x06, 0];

    #[test]
    fn a_job_ends_for_a_cause_of_a_later_release() {
        let kind = Kind::Terminate(pb::Termination { attempt: ATTEMPT.to_wire(), cause: 99 });
        let expected = Termination { attempt: ATTEMPT, cause: TerminationCause::Cancelled };
        assert_eq!(read_order(pb::Order { kind: Some(kind) }), Ok(Order::Terminate(expected)));
    }

    #[test]
    fn an_order_that_cannot_be_read_names_what_it_holds_up() {
        assert_eq!(read_order(pb::Order::decode(LATER_KIND).unwrap()).unwrap_err().holds_up, None);
        let grant = pb::Grant { attempt: ATTEMPT.to_wire(), last_state: Some(99), ..Default::default() };
        let unreadable = read_order(pb::Order { kind: Some(Kind::Allocate(grant)) }).unwrap_err();
        assert_eq!(unreadable.holds_up, Some(Start::Allocation(ATTEMPT)));
    }

    #[test]
    fn a_step_with_an_outcome_of_a_later_release_has_failed() {
        let outcome = Some(pb::StepOutcome::decode(LATER_KIND).unwrap());
        let ended =
            pb::StepEnded { attempt: ATTEMPT.to_wire(), step: "batch".into(), outcome, ..Default::default() };
        let report = read_report(pb::Report { kind: Some(pb::report::Kind::StepEnded(ended)) });
        assert!(
            matches!(&report, Ok(Report::StepEnded(ended)) if matches!(ended.outcome, StepOutcome::JobFault(_))),
            "{report:?}"
        );
    }
}
