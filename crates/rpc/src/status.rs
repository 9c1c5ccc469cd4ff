//! Carries a [`Rejection`] in a gRPC status.

use prost::Message;
use sluice_model::rejection::{Rejection, RejectionKind};
use tonic::{Code, Status};

use crate::{FromWire, ToWire, WireError, pb};

/// Statuses travel in headers, which peers limit to 16 KiB, escaped.
const MAX_DETAIL_BYTES: usize = 3000;

pub fn rejected(mut rejection: Rejection) -> Status {
    if rejection.detail.len() > MAX_DETAIL_BYTES {
        rejection.detail.truncate(rejection.detail.floor_char_boundary(MAX_DETAIL_BYTES));
        rejection.detail.push_str("...");
    }
    let code = match rejection.kind {
        RejectionKind::AccessDenied | RejectionKind::GroupNotPermitted => Code::PermissionDenied,
        RejectionKind::InvalidJobId => Code::NotFound,
        RejectionKind::QueueFull | RejectionKind::StorageFailed => Code::ResourceExhausted,
        _ => Code::FailedPrecondition,
    };
    let details: pb::Rejection = rejection.to_wire();
    Status::with_details(code, rejection.to_string(), details.encode_to_vec().into())
}

/// The refusal in a status; `None` if the call failed for another cause, such as a lost connection.
pub fn rejection(status: &Status) -> Option<Rejection> {
    Rejection::from_wire(pb::Rejection::decode(status.details()).ok()?).ok()
}

impl From<WireError> for Status {
    fn from(error: WireError) -> Self {
        rejected(RejectionKind::InvalidRequest.because(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_survives_the_trip_and_other_statuses_hold_none() {
        let refusal = RejectionKind::InvalidPartition.because("no partition is named nowhere");
        assert_eq!(rejection(&rejected(refusal.clone())), Some(refusal));
        assert_eq!(rejection(&Status::unavailable("restarting")), None);
    }
}
