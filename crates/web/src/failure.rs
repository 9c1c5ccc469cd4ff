//! Why a request fails, in slurmrestd's shape.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::WireError;
use tonic::{Code, Status};

pub type Answer<T> = Result<T, Failure>;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Failure {
    pub description: String,
    /// Slurm's words for this kind of failure.
    pub error: String,
    /// Slurm's number for it, or -1.
    pub error_number: i32,
    #[serde(skip)]
    pub status: StatusCode,
    /// A refusal of the console's own, which no daemon has noted.
    #[serde(skip)]
    pub is_unaudited: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Failed {
    errors: [Failure; 1],
    warnings: [String; 0],
}

impl Failure {
    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        let error = status.canonical_reason().unwrap_or_default().into();
        Self { description: why.to_string(), error, error_number: -1, status, is_unaudited: false }
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn unavailable(why: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    pub fn refused(rejection: Rejection) -> Self {
        Self { is_unaudited: true, ..rejection.into() }
    }

    pub fn denied(why: impl Into<String>) -> Self {
        Self::refused(RejectionKind::AccessDenied.because(why))
    }

    /// The caller has not shown who they are.
    pub fn unauthenticated(self) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, ..self }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        let (kind, status) = (
            rejection.kind,
            match rejection.kind {
                RejectionKind::AccessDenied | RejectionKind::GroupNotPermitted => StatusCode::FORBIDDEN,
                RejectionKind::InvalidJobId => StatusCode::NOT_FOUND,
                RejectionKind::QueueFull => StatusCode::TOO_MANY_REQUESTS,
                RejectionKind::StorageFailed => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            },
        );
        Self { error: kind.to_string(), error_number: kind.slurm_number(), ..Self::new(status, rejection) }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match (sluice_rpc::status::rejection(&status), status.code()) {
            (Some(rejection), _) => rejection.into(),
            (None, Code::OutOfRange) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, status.message()),
            (None, _) => Self::unavailable(format!(
                "a daemon of the cluster cannot be reached: {}",
                sluice_rpc::client::causes(&status)
            )),
        }
    }
}

impl From<WireError> for Failure {
    fn from(error: WireError) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, crate::api::Json(Failed { errors: [self], warnings: [] })).into_response()
    }
}
