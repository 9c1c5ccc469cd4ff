//! What a failure tells the caller.

use sluice_model::rejection::RejectionKind;
use sluice_rpc::status::rejected;
use tonic::Status;

use crate::{history, keeper};

/// Callers try again after this status. The cause is for the admin, so it goes to the log.
pub fn unavailable(error: sluice_store::Error) -> Status {
    tracing::error!("{error}");
    Status::unavailable("its database failed; see its log")
}

impl From<history::Error> for Status {
    fn from(error: history::Error) -> Self {
        match error {
            history::Error::Store(error) => unavailable(error),
            history::Error::TooLarge { .. } => {
                rejected(RejectionKind::InvalidRequest.because(error.to_string()))
            }
            history::Error::Damaged { .. } => Status::data_loss(error.to_string()),
        }
    }
}

impl From<keeper::Error> for Status {
    fn from(error: keeper::Error) -> Self {
        match error {
            keeper::Error::Refused(rejection) => rejected(rejection),
            keeper::Error::Store(error) => unavailable(error),
            keeper::Error::Task(error) => Status::internal(error.to_string()),
        }
    }
}
