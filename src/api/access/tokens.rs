//! Tokens that open one stream, since `EventSource` cannot send a header.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Caller;
use crate::{
    api::{Api, ApiResult, extract::Body, reply::json},
    base::Timestamp,
    domain::Principal,
    service::ServiceError,
    wire::{Seconds, Time},
};

const DEFAULT_LIFETIME: Duration = Duration::from_mins(1);
const MAX_LIFETIME: Duration = Duration::from_mins(10);

#[derive(Deserialize, JsonSchema)]
pub(in crate::api) struct StreamTokenRequest {
    /// The stream's path, without a query.
    #[schemars(example = &"/approvals/stream")]
    path: String,
    /// Seconds within which the stream must be opened: 60, or at most 600.
    expires_in: Option<Seconds>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct StreamToken {
    /// Goes in the stream's query, as `token`.
    token: String,
    expires_at: Time,
}

/// The token carries no more than its maker may do, so whether the stream exists is found out on use.
pub(in crate::api) async fn create_stream_token(
    State(api): State<Api>,
    caller: Caller,
    Body(StreamTokenRequest { path, expires_in }): Body<StreamTokenRequest>,
) -> ApiResult {
    if !path.starts_with('/') || !path.ends_with("/stream") || path.contains('?') {
        return Err(ServiceError::invalid("`path` must be that of a stream, such as `/approvals/stream`"));
    }
    if caller.scope.is_visiting() {
        return Err(ServiceError::invalid(
            "a token has all its maker's rights, so `?tenant=` would not hold it to one",
        ));
    }
    let lifetime = expires_in.map_or(DEFAULT_LIFETIME, |span| span.0);
    if lifetime > MAX_LIFETIME {
        return Err(ServiceError::invalid(format!("`expires_in` may be at most {}", MAX_LIFETIME.as_secs())));
    }
    let expires_at = Timestamp::now() + lifetime;
    let token = api.service.secrets().seal(&purpose(&path), &(expires_at, &caller.scope.who))?;
    json(StreamToken { token, expires_at: Time(expires_at) })
}

/// Whoever made the token in a URL, if it has one.
pub(super) fn holder(api: &Api, uri: &Uri) -> Option<ApiResult<Arc<Principal>>> {
    let query = || url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let (_, token) = query().find(|(name, token)| name == "token" && !token.is_empty())?;
    let refused =
        |reason| Err(ServiceError::unauthorized(format!("the stream token {reason}; ask `POST /stream-tokens`")));
    Some(match api.service.secrets().open::<(Timestamp, _)>(&purpose(uri.path()), &token) {
        None => refused("is not one for this path"),
        Some((expires_at, _)) if expires_at <= Timestamp::now() => refused("has expired"),
        Some(_) if query().any(|(name, _)| name == "cancel_on_disconnect") => {
            Err(ServiceError::forbidden("a stream token only reads, so it cannot `cancel_on_disconnect`"))
        }
        Some((_, who)) => Ok(who),
    })
}

fn purpose(path: &str) -> String {
    format!("stream {path}")
}
