//! The one place where a failure gets a status.

use axum::{
    Json,
    http::{
        StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};

use crate::{domain::ErrorCode, service::ServiceError, wire::Problem};

pub(super) type ApiResult<T = Response> = Result<T, ServiceError>;

/// A client's mistake is never a 5xx, because the JavaScript SDK would send the request again.
pub(super) fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::BadRequest => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::Forbidden => StatusCode::FORBIDDEN,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ErrorCode::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::AlreadyExists
        | ErrorCode::ThreadBusy
        | ErrorCode::NotPending
        | ErrorCode::RunEnded
        | ErrorCode::ReadOnly => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::OutOfRange => StatusCode::RANGE_NOT_SATISFIABLE,
        ErrorCode::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorCode::OverLimit | ErrorCode::OverQuota => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Unreadable | ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::DatabaseUnavailable | ErrorCode::IssuerUnavailable | ErrorCode::NotReady => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

/// Whether the client could mend it by asking for something else, or at another time.
pub(super) fn is_mendable(error: &ServiceError) -> bool {
    matches!(status_of(error.code), StatusCode::UNPROCESSABLE_ENTITY | StatusCode::NOT_FOUND | StatusCode::CONFLICT)
}

impl From<serde_json::Error> for ServiceError {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format!("a reply could not be serialized: {error}"))
    }
}

impl IntoResponse for ServiceError {
    fn into_response(self) -> Response {
        self.log();
        let status = status_of(self.code);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer".to_owned())]),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                Some([(RETRY_AFTER, (self.lasts.unwrap_or_default().as_secs() + 1).to_string())])
            }
            _ => None,
        };
        (status, advice, Json(Problem { detail: self.detail, code: self.code })).into_response()
    }
}
