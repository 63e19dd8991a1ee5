//! Why an operation failed: a code for programs, and a sentence for people.

use std::{fmt::Display, time::Duration};

use crate::{
    base::ThreadId, domain::ErrorCode, engine::SecretError, fairness::NoRoom, store::StoreError, thread::Misfit,
};

pub(crate) type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// It displays as its `detail`, which any client may be shown.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct ServiceError {
    pub code: ErrorCode,
    pub detail: String,
    /// How long the same request would be refused, if that is known.
    pub lasts: Option<Duration>,
    /// Of a failure that is the server's. It goes to the log, and never to a client.
    cause: Option<String>,
}

impl ServiceError {
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), lasts: None, cause: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, detail)
    }

    /// For a request that is well formed, but means nothing.
    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::BadRequest, detail)
    }

    pub fn unauthorized(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unauthorized, detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Forbidden, detail)
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::TooLarge, detail)
    }

    pub fn over_limit(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::OverLimit, detail)
    }

    pub fn over_quota(detail: impl Into<String>, lasts: Duration) -> Self {
        Self { lasts: Some(lasts), ..Self::new(ErrorCode::OverQuota, detail) }
    }

    pub fn not_found(kind: &str, id: impl Display) -> Self {
        StoreError::not_found(kind, id).into()
    }

    pub fn thread_busy(thread: ThreadId) -> Self {
        StoreError::Busy(thread).into()
    }

    pub fn database_unavailable(cause: impl Display) -> Self {
        Self::with_cause(ErrorCode::DatabaseUnavailable, "the database is unavailable; try again shortly", cause)
    }

    pub fn files_unavailable(cause: impl Display) -> Self {
        let detail = "the database, or the object store of `blobs`, cannot be used; the server log has the cause";
        Self::with_cause(ErrorCode::DatabaseUnavailable, detail, cause)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::with_cause(ErrorCode::Internal, "internal error; the server log has the cause", cause)
    }

    fn with_cause(code: ErrorCode, detail: &str, cause: impl Display) -> Self {
        Self { cause: Some(cause.to_string()), ..Self::new(code, detail) }
    }

    /// All that is known of it, for an operator.
    pub fn cause(&self) -> &str {
        self.cause.as_ref().unwrap_or(&self.detail)
    }

    /// Logs the cause of a failure that is the server's, which the client is not told.
    pub fn log(&self) {
        if let Some(cause) = &self.cause {
            tracing::error!("request failed: {cause}");
        }
    }

    /// Whether the same would befall any other work just now.
    pub fn is_outage(&self) -> bool {
        self.code == ErrorCode::DatabaseUnavailable
    }

    /// If it has this code, says first what it is about.
    pub(super) fn prefixed(self, code: ErrorCode, prefix: impl Display) -> Self {
        if self.code == code { Self { detail: format!("{prefix}: {}", self.detail), ..self } } else { self }
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(outcome: Result<T, impl Into<ServiceError>>) -> Result<Option<T>> {
    match outcome.map_err(Into::into) {
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl From<StoreError> for ServiceError {
    fn from(error: StoreError) -> Self {
        const UNREADABLE: &str =
            "stored data that this request needs is damaged, or from a newer release; the server log has the cause";
        let code = match error {
            StoreError::NotFound(_) => ErrorCode::NotFound,
            StoreError::Forbidden(_) => ErrorCode::Forbidden,
            StoreError::Full(_) => ErrorCode::OverLimit,
            StoreError::Exists(_) => ErrorCode::AlreadyExists,
            StoreError::Busy(_) | StoreError::QuestionOpen(_) => ErrorCode::ThreadBusy,
            StoreError::NotPending(_) => ErrorCode::NotPending,
            StoreError::Ended(_) => ErrorCode::RunEnded,
            StoreError::Misfit(_) | StoreError::Refused(_) => ErrorCode::Invalid,
            StoreError::ShuttingDown => ErrorCode::DatabaseUnavailable,
            StoreError::Unavailable(_) => return Self::database_unavailable(error),
            StoreError::Unreadable(_) => return Self::with_cause(ErrorCode::Unreadable, UNREADABLE, error),
            StoreError::LeaseLost | StoreError::Broken(_) => return Self::internal(error),
        };
        Self::new(code, error.to_string())
    }
}

impl From<SecretError> for ServiceError {
    fn from(error: SecretError) -> Self {
        match error {
            SecretError::KeyGone(_) => Self::invalid(error.to_string()),
            SecretError::NoRandomness => Self::internal(error),
        }
    }
}

impl From<Misfit> for ServiceError {
    fn from(misfit: Misfit) -> Self {
        Self::invalid(misfit.to_string())
    }
}

impl From<NoRoom> for ServiceError {
    fn from(error: NoRoom) -> Self {
        Self::over_limit(error.to_string())
    }
}
