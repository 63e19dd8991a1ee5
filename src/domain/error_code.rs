//! The kinds of refusal that a program can tell apart. A name that has been released never changes.

use schemars::JsonSchema;
use serde::Serialize;

/// What kind of failure it is, for a program. Later releases may add kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorCode {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    BodyTimeout,
    AlreadyExists,
    ThreadBusy,
    NotPending,
    RunEnded,
    ReadOnly,
    TooLarge,
    OutOfRange,
    Invalid,
    OverLimit,
    OverQuota,
    Unreadable,
    Internal,
    DatabaseUnavailable,
    IssuerUnavailable,
    NotReady,
}
