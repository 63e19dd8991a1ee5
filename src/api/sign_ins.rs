//! A person's own sign-ins to connections.

use axum::{extract::State, http::StatusCode, response::IntoResponse};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Api, ApiResult, Caller, extract::Path, reply::json};
use crate::{service::SignedIn, wire::Time};

/// A connection that the caller is signed in to.
#[derive(Serialize, JsonSchema)]
pub(super) struct Connection {
    name: String,
    /// Those that they were asked to allow.
    scopes: Vec<String>,
    signed_in_at: Time,
}

pub(super) async fn list_connections(State(api): State<Api>, caller: Caller) -> ApiResult {
    let shown = |SignedIn { connection, scopes, at }| Connection { name: connection, scopes, signed_in_at: Time(at) };
    json(api.service.sign_ins(&caller.scope).await?.into_iter().map(shown).collect::<Vec<_>>())
}

pub(super) async fn delete_connection(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    api.service.sign_out(&caller.scope, &name).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
