//! The one place where a failure gets a status.

use axum::{
    Json,
    http::{
        StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};

use crate::{fairness::NoRoom, store::StoreError, wire::Problem};

pub(super) type ApiResult<T = Response> = Result<T, ApiError>;

/// A client's mistake is never a 5xx, because the JavaScript SDK would send the request again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    /// Well formed, but it means nothing.
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("this route does not take that method; see the `Allow` header")]
    MethodNotAllowed,
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooSlow(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    TooMany(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the database is unavailable; try again shortly")]
    Unavailable(String),
    #[error("the token cannot be checked, because its issuer's keys cannot be fetched; try again shortly")]
    IssuerUnavailable,
    #[error("{0}")]
    Unready(String),
    #[error("stored data that this request needs is damaged, or from a newer release; the server log has the cause")]
    Unreadable(String),
    #[error("internal error; the server log has the cause")]
    Internal(String),
}

impl ApiError {
    pub fn not_found(kind: &str, id: impl std::fmt::Display) -> Self {
        StoreError::not_found(kind, id).into()
    }

    /// Logs the cause of a failure that is the server's, which the client is not told.
    pub fn log(&self) {
        if let Self::Unavailable(cause) | Self::Unreadable(cause) | Self::Internal(cause) = self {
            tracing::error!("request failed: {cause}");
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::NotFound(_) => Self::NotFound,
            StoreError::Forbidden(_) => Self::Forbidden,
            StoreError::Full(_) => Self::TooMany,
            StoreError::Exists(_) | StoreError::Busy(_) | StoreError::NotPending(_) | StoreError::Ended(_) => {
                Self::Conflict
            }
            StoreError::Misfit(_) | StoreError::Invalid(_) => Self::Invalid,
            StoreError::Unavailable(_) => Self::Unavailable,
            StoreError::Unreadable(_) => Self::Unreadable,
            StoreError::LeaseLost | StoreError::Broken(_) => Self::Internal,
        };
        kind(error.to_string())
    }
}

impl From<NoRoom> for ApiError {
    fn from(error: NoRoom) -> Self {
        Self::TooMany(error.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Internal(format!("a reply could not be serialized: {error}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.log();
        let status = match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unavailable(_) | Self::IssuerUnavailable | Self::Unready(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unreadable(_) | Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, advice, Json(Problem { detail: self.to_string() })).into_response()
    }
}
