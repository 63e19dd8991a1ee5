//! `rmcp` wants every header and field that the specification asks for, and clients written by hand leave some out.
//! They are filled in here, unless the body names the current revision, which makes its headers a must.

use axum::{
    Json,
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{ACCEPT, CONTENT_TYPE, HOST},
    },
    response::{IntoResponse, Response},
};
use rmcp::{ErrorData, model::ProtocolVersion};
use serde_json::{Value, json};

use super::handler::{CURRENT, VERSIONS};

const VERSION_HEADER: &str = "mcp-protocol-version";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

/// For a message that is not taken up at all.
pub(super) struct Refusal(Box<(Value, ErrorData)>);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (id, error) = *self.0;
        (StatusCode::BAD_REQUEST, Json(json!({ "jsonrpc": "2.0", "id": id, "error": error }))).into_response()
    }
}

pub(super) fn complete(headers: &mut HeaderMap, message: &mut Value) -> Result<(), Refusal> {
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // HTTP/2 has the host in the URI, which is not passed on.
    headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
    let Some(method) = message["method"].as_str().map(str::to_owned) else { return Ok(()) };
    message["jsonrpc"] = "2.0".into();
    if message["id"].is_null() {
        // A notification is accepted and nothing is done, so no header of it matters.
        message.as_object_mut().map(|fields| fields.shift_remove("id"));
        headers.remove(VERSION_HEADER);
        return Ok(());
    }
    fill(message, "params", json!({}));
    let refuse = |error| Refusal((message["id"].clone(), error).into());
    check_names(headers, &method, &message["params"]).map_err(refuse)?;
    if method == "initialize" {
        headers.remove(VERSION_HEADER);
        complete_handshake(&mut message["params"]);
        return Ok(());
    }
    if headers.get(VERSION_HEADER).is_some_and(HeaderValue::is_empty) {
        headers.remove(VERSION_HEADER);
    }
    let in_header = headers.get(VERSION_HEADER).and_then(|version| version.to_str().ok());
    let in_body = message["params"]["_meta"][VERSION_KEY].as_str();
    in_body.or(in_header).map_or(Ok(()), check_version).map_err(refuse)?;
    match (in_header, in_body) {
        // The current revision has no `ping`, so it is answered as in the older ones.
        _ if method == "ping" && in_header.zip(in_body).is_none_or(|(header, body)| header == body) => {
            headers.remove(VERSION_HEADER);
            message["params"] = json!({});
        }
        (_, Some(version)) if version == CURRENT.as_str() => complete_meta(&mut message["params"]),
        // `rmcp` refuses this disagreement.
        (Some(version), Some(_)) if version == CURRENT.as_str() => {}
        (version, None) if version == Some(CURRENT.as_str()) || method == "server/discover" => {
            headers.remove(VERSION_HEADER);
            declare_current(headers, &method, &mut message["params"]);
        }
        // The older revisions say nothing of a version in the body.
        (_, Some(_)) => drop(message["params"]["_meta"].as_object_mut().map(|meta| meta.shift_remove(VERSION_KEY))),
        _ => {}
    }
    Ok(())
}

/// A proxy may have judged the request by these headers. `rmcp` checks them only in the current revision.
fn check_names(headers: &HeaderMap, method: &str, params: &Value) -> Result<(), ErrorData> {
    for (name, in_body) in [("mcp-method", Some(method)), ("mcp-name", params["name"].as_str())] {
        let in_header = headers.get(name).map(HeaderValue::as_bytes).filter(|given| !given.starts_with(b"=?base64?"));
        if in_header.is_some_and(|given| !given.is_empty() && Some(given) != in_body.map(str::as_bytes)) {
            return Err(ErrorData::header_mismatch(format!("the header `{name}` differs from the body"), None));
        }
    }
    Ok(())
}

/// `rmcp` would refuse an unknown version in plain text, from which a client cannot learn the supported ones.
fn check_version(version: &str) -> Result<(), ErrorData> {
    match serde_json::from_value::<ProtocolVersion>(version.into()) {
        Ok(unknown) if !VERSIONS.contains(&unknown) => Err(ErrorData::unsupported_protocol_version(unknown, &VERSIONS)),
        _ => Ok(()),
    }
}

fn complete_handshake(params: &mut Value) {
    if let Some(params) = params.as_object_mut() {
        if !params.get("protocolVersion").is_some_and(Value::is_string) {
            params.insert("protocolVersion".to_owned(), json!(ProtocolVersion::LATEST_WITH_INITIALIZE));
        }
        // Nothing here depends on these two.
        params.insert("capabilities".to_owned(), json!({}));
        params.insert("clientInfo".to_owned(), json!({ "name": "", "version": "" }));
    }
}

fn declare_current(headers: &mut HeaderMap, method: &str, params: &mut Value) {
    fill_header(headers, VERSION_HEADER, CURRENT.as_str());
    fill_header(headers, "mcp-method", method);
    if let Some(name) = params["name"].as_str() {
        fill_header(headers, "mcp-name", name);
    }
    complete_meta(params);
}

fn complete_meta(params: &mut Value) {
    fill(params, "_meta", json!({}));
    if let Some(meta) = params.get_mut("_meta") {
        fill(meta, VERSION_KEY, json!(CURRENT));
        fill(meta, CAPABILITIES_KEY, json!({}));
    }
}

/// Sets a field that is absent or null. What is no object is left for `rmcp` to refuse.
fn fill(object: &mut Value, key: &str, value: Value) {
    if object.is_object() && object[key].is_null() {
        object[key] = value;
    }
}

fn fill_header(headers: &mut HeaderMap, name: &'static str, text: &str) {
    if let Ok(value) = HeaderValue::try_from(text) {
        headers.entry(name).or_insert(value);
    }
}
