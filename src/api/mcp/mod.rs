//! `/mcp`: the Model Context Protocol over streamable HTTP, with a tool for each agent.
//!
//! `rmcp` speaks the protocol. There is no session, so any node can answer any request.

mod call;
mod handler;
mod leniency;
mod resource;

use std::sync::Arc;

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::HeaderMap,
    response::IntoResponse,
};
pub(super) use resource::{ProtectedResource, challenge, get_protected_resource};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use schemars::JsonSchema;
use serde_json::Value;
use tokio::sync::mpsc;

use self::handler::Handler;
use super::{Api, ApiResult, Caller, extract::AnyBody, sse};
use crate::{
    base::Object,
    fairness::{Permit, RequestScope},
    service::ServiceError,
};

/// A JSON-RPC request or, without an `id`, a notification.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct McpRequest {
    id: Option<Value>,
    #[schemars(example = &"tools/list")]
    method: String,
    #[schemars(default)]
    params: Object,
}

pub(super) async fn answer_mcp(
    State(api): State<Api>,
    caller: Caller,
    mut headers: HeaderMap,
    AnyBody(mut message): AnyBody,
) -> ApiResult {
    if let Err(refusal) = leniency::complete(&mut headers, &mut message) {
        return Ok(refusal.into_response());
    }
    let mut request = Request::new(Body::from(message.to_string()));
    *request.method_mut() = http::Method::POST;
    *request.headers_mut() = headers;
    drop(message);

    let (began, mut beginning) = mpsc::channel(1);
    let handler = Handler { api, caller, request: Arc::new(RequestScope::current()), began };
    let server =
        StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(NeverSessionManager::default()), config());
    let mut reply = Box::pin(async move { server.handle(request).await.map(Body::new) });
    tokio::select! {
        biased;
        Some(accepted) = beginning.recv() => accepted?,
        reply = &mut reply => return Ok(reply),
    }
    // `rmcp` would send nothing until the run has ended, and proxies and clients give up on a silent connection.
    Ok(sse::eventually(async move {
        let json = to_bytes(reply.await.into_body(), usize::MAX).await.map_err(ServiceError::internal)?;
        let weight = json.len();
        Ok(bytes::Bytes::from_owner(Permit::for_about(weight).await?.hold(Vec::from(json), weight)))
    }))
}

/// The route's guards have already checked the host and the body's size.
fn config() -> StreamableHttpServerConfig {
    StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
}
