//! `/mcp`: the Model Context Protocol over streamable HTTP, with a tool for each agent.
//!
//! There is no session, so any node can answer any request.

mod tools;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, ApiResult, Caller,
    error::is_mendable,
    extract::{AnyBody, header},
    reply::large_json_bytes,
    sse,
};
use crate::{
    base::{Object, value_weight},
    wire,
};

/// The revision in which each request stands alone.
const CURRENT: &str = "2026-07-28";
/// Those that begin with `initialize`, newest first.
const OLDER: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const HEADER_MISMATCH: i32 = -32020;
const UNSUPPORTED_VERSION: i32 = -32022;

/// A JSON-RPC request or, without an `id`, a notification.
#[derive(Deserialize, JsonSchema)]
pub(super) struct McpRequest {
    id: Option<Value>,
    #[schemars(example = &"tools/list")]
    method: String,
    #[serde(default)]
    params: Object,
}

pub(super) async fn answer_mcp(
    State(api): State<Api>,
    caller: Caller,
    headers: HeaderMap,
    AnyBody(body): AnyBody,
) -> ApiResult {
    let (id, method, params) = match wire::read(body) {
        Ok(McpRequest { id: Some(id), method, params }) => (id, method, Value::from(params)),
        Ok(McpRequest { id: None, .. }) => return Ok(StatusCode::ACCEPTED.into_response()),
        Err(fault) => return Ok(refusal(&Value::Null, INVALID_REQUEST, &fault, None)),
    };
    let in_body = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
    let in_header = header(&headers, "mcp-protocol-version")?;
    let version = in_body.or(in_header).filter(|_| method != "initialize");
    let versions = || [&[CURRENT][..], &OLDER].concat();
    if let Some(version) = version.filter(|version| !versions().contains(version)) {
        let data = json!({ "requested": version, "supported": versions() });
        return Ok(refusal(&id, UNSUPPORTED_VERSION, "this protocol version is not supported", Some(data)));
    }
    // A proxy may have judged the request by these.
    for (name, said) in [("mcp-method", Some(&*method)), ("mcp-name", params["name"].as_str())] {
        if header(&headers, name)?.is_some_and(|given| !given.starts_with("=?base64?") && Some(given) != said) {
            return Ok(refusal(&id, HEADER_MISMATCH, &format!("the header `{name}` differs from the body"), None));
        }
    }

    let is_current = version == Some(CURRENT);
    let server = json!({ "name": "harnessd", "version": env!("CARGO_PKG_VERSION") });
    let capabilities = json!({ "tools": {} });
    let mut result = match method.as_str() {
        "initialize" => {
            let agreed = OLDER.into_iter().find(|known| params["protocolVersion"] == *known).unwrap_or(OLDER[0]);
            json!({ "protocolVersion": agreed, "capabilities": capabilities, "serverInfo": server })
        }
        "server/discover" => {
            let meta = json!({ "io.modelcontextprotocol/serverInfo": server });
            json!({ "supportedVersions": versions(), "capabilities": capabilities, "_meta": meta })
        }
        "ping" => json!({}),
        "tools/list" => json!({ "tools": tools::list(&api, &caller) }),
        // In the current revision, a client cancels a call by hanging up.
        "tools/call" => return call_tool(api, &caller, id, &params, is_current).await,
        _ => return Ok(error(&id, METHOD_NOT_FOUND, &format!("there is no method `{method}`"), None).into_response()),
    };
    if is_current {
        (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
    }
    Ok(Json(success(&id, result, is_current)).into_response())
}

async fn call_tool(api: Api, caller: &Caller, id: Value, params: &Value, is_current: bool) -> ApiResult {
    let name = params["name"].as_str().unwrap_or_default();
    if api.service.agent(&caller.scope, name).is_err() {
        return Ok(error(&id, INVALID_PARAMS, &format!("there is no tool named `{name}`"), None).into_response());
    }
    match tools::Call::begin(api, caller, name, &params["arguments"], is_current).await {
        Ok(call) => Ok(sse::eventually(async move {
            let result = call.result().await?;
            large_json_bytes(value_weight(&result), || success(&id, result, is_current)).await
        })),
        // The model that made the call can mend these, so they are its result.
        Err(fault) if is_mendable(&fault) => {
            Ok(Json(success(&id, tools::failure(&fault.to_string()), is_current)).into_response())
        }
        Err(other) => Err(other),
    }
}

fn success(id: &Value, mut result: Value, is_current: bool) -> Value {
    if is_current {
        result["resultType"] = "complete".into();
    }
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

fn error(id: &Value, code: i32, message: &str, data: Option<Value>) -> Json<Value> {
    let mut error = json!({ "code": code, "message": message });
    if let Some(data) = data {
        error["data"] = data;
    }
    Json(json!({ "jsonrpc": "2.0", "id": id, "error": error }))
}

/// For a message that is not taken up at all.
fn refusal(id: &Value, code: i32, message: &str, data: Option<Value>) -> Response {
    (StatusCode::BAD_REQUEST, error(id, code, message, data)).into_response()
}
