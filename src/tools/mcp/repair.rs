//! Mends a server's answers before the SDK reads them.
//!
//! The SDK drops a message that it cannot parse, so that its call waits out its timeout, and refuses a whole listing or
//! result for one odd part. Here what is plain enough is put right, and any other answer becomes an error for its request.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use rmcp::model::{ContentBlock, Implementation, ServerCapabilities, ServerJsonRpcMessage, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The code of the error that stands in for an answer. It is outside the ranges that JSON-RPC and MCP use.
pub(super) const UNREADABLE: i32 = -1_032_700;
const PARSE_ERROR: i32 = -32_700;
const INTERNAL_ERROR: i32 = -32_603;

pub(super) enum Repaired {
    /// An answer that the SDK can read.
    Answer(Value),
    /// An answer that cannot be read, and does not say to which request.
    Stray,
    /// A request, a notification or noise, which is the SDK's to deal with.
    Other,
}

/// One line of a server's output, or the data of one event. `request` is the id of the only request that it can answer,
/// if there is such a one.
pub(super) fn repair_message(text: &str, request: Option<&Value>) -> Repaired {
    let text = without_noise(text).trim();
    let Some(mut message) = parse_leniently(text) else { return salvage(text, request) };
    if !is_answer(&message) {
        return Repaired::Other;
    }
    let id = Some(message["id"].take()).filter(|id| !id.is_null()).or(request.cloned()).unwrap_or_default();
    if !id.is_i64() && !id.is_string() {
        // Other errors without an id are mostly complaints about a notification.
        let is_stray = message["error"]["code"] == PARSE_ERROR || message["result"].get("content").is_some();
        return if is_stray { Repaired::Stray } else { Repaired::Other };
    }
    let answer = match (message["result"].take(), message["error"].take()) {
        (Value::Null, Value::Null) => unreadable(&id),
        (result, Value::Null) => json!({ "jsonrpc": "2.0", "id": id, "result": repair_result(result) }),
        (_, error) => json!({ "jsonrpc": "2.0", "id": id, "error": repair_error(error) }),
    };
    Repaired::Answer(if is_a::<ServerJsonRpcMessage>(&answer) { answer } else { unreadable(&id) })
}

/// What must hold for any text: a mended answer is one that the SDK reads, and a sound one keeps its id.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_mcp_answer(text: &str) {
    let sound = serde_json::from_str::<Value>(text).ok().filter(|message| {
        let has_plain_id = message["id"].is_i64() || message["id"].is_string();
        has_plain_id && message.get("method").is_none() && message.is_object() && is_a::<ServerJsonRpcMessage>(message)
    });
    match repair_message(text, None) {
        Repaired::Answer(answer) => {
            assert!(is_a::<ServerJsonRpcMessage>(&answer), "{answer}");
            assert!(sound.is_none_or(|message| message["id"] == answer["id"]), "{answer}");
        }
        Repaired::Stray | Repaired::Other => assert_eq!(sound, None),
    }
}

/// A server that prints without a line end puts that text ahead of its next message.
fn without_noise(text: &str) -> &str {
    let start = text.find('{').filter(|_| text.contains(r#""jsonrpc""#));
    text[start.unwrap_or(0)..].trim_start_matches('\u{feff}')
}

/// Servers also print their logs as JSON, and those have other fields.
fn is_answer(message: &Value) -> bool {
    let mut fields = message.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    match message.get("jsonrpc") {
        Some(_) => message.get("method").is_none(),
        None => message.get("id").is_some() && fields.all(|name| matches!(name, "id" | "result" | "error")),
    }
}

/// The error that a request gets in place of its answer.
fn unreadable(id: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": UNREADABLE, "message": "its answer could not be read" } })
}

fn is_a<T: DeserializeOwned>(value: &Value) -> bool {
    T::deserialize(value).is_ok()
}

/// Also takes what JavaScript and Python write and JSON forbids: half of a surrogate pair, `NaN` and `Infinity`.
/// A number beyond any float counts as that.
fn parse_leniently(text: &str) -> Option<Value> {
    static STRING_OR_NAN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity|-?[0-9.]+[eE]\+?[0-9]{3,}"#));
    static ESCAPE_OR_CONTROL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\|([\x00-\x1f])")
    });
    let mend_escape = |found: &Captures| match (found.get(1), found.get(2)) {
        (Some(_half_of_a_pair), _) => char::REPLACEMENT_CHARACTER.to_string(),
        (_, Some(control)) => format!(r"\u{:04x}", control.as_str().as_bytes()[0]),
        _ => found[0].to_owned(),
    };
    let mend_token = |found: &Captures| match &found[0] {
        string if string.starts_with('"') => ESCAPE_OR_CONTROL.replace_all(string, mend_escape).into_owned(),
        number if number.parse().is_ok_and(f64::is_finite) => number.to_owned(),
        _ => "null".to_owned(),
    };
    let parse = |text: &str| serde_json::from_str(text).ok().filter(Value::is_object);
    parse(text).or_else(|| {
        let mended = STRING_OR_NAN.replace_all(text, mend_token);
        let is_listing = || mended.contains(r#""inputSchema""#);
        parse(&mended).or_else(|| is_listing().then(|| parse(&without_depths(&mended)))?)
    })
}

/// Puts null in place of whatever is nested too deeply to be parsed. A tool's schema can do without it.
fn without_depths(text: &str) -> String {
    const DEEPEST: usize = 48;
    static STRING_OR_BRACKET: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?s)"(?:[^"\\]|\\.)*"|[\[\]{}]"#));
    let (mut shallow, mut kept_from, mut depth) = (String::new(), 0, 0_usize);
    for token in STRING_OR_BRACKET.find_iter(text) {
        match token.as_str() {
            "[" | "{" => {
                depth += 1;
                if depth == DEEPEST {
                    shallow.extend([&text[kept_from..token.start()], "null"]);
                }
            }
            "]" | "}" => {
                if depth == DEEPEST {
                    kept_from = token.end();
                }
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
    }
    shallow + &text[kept_from..]
}

/// Looks for the id of a broken answer where the SDKs write it: ahead of the result, or last.
fn salvage(text: &str, request: Option<&Value>) -> Repaired {
    static ANSWER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"^\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*|"id"\s*:\s*"?([0-9]+)"?\s*,\s*)*"(?:result|error)"\s*:"#)
    });
    static ID_AT_THE_END: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#""jsonrpc"\s*:\s*"2.0"\s*,\s*"id"\s*:\s*"?([0-9]+)"?\s*\}$"#));
    let Some(start) = ANSWER.captures(text) else { return Repaired::Other };
    let id = start.get(1).or_else(|| ID_AT_THE_END.captures(text)?.get(1));
    let id = id.and_then(|id| id.as_str().parse::<i64>().ok()).map(Value::from);
    id.as_ref().or(request).map_or(Repaired::Stray, |id| Repaired::Answer(unreadable(id)))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}

fn repair_error(mut error: Value) -> Value {
    let code = error["code"].as_i64().and_then(|code| i32::try_from(code).ok()).unwrap_or(INTERNAL_ERROR);
    let message = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    json!({ "code": code, "message": message, "data": error.get_mut("data").map(Value::take) })
}

/// The result of a handshake, a listing or a call, told apart by their fields.
pub(super) fn repair_result(mut result: Value) -> Value {
    if result.get("protocolVersion").is_some() {
        repair_handshake(&mut result);
    } else if let Some(Value::Array(tools)) = result.get_mut("tools") {
        *tools = std::mem::take(tools).into_iter().filter_map(repair_tool).collect();
        if result["nextCursor"].is_number() {
            result["nextCursor"] = result["nextCursor"].to_string().into();
        }
    } else if let Some(content) = result.get_mut("content") {
        *content = match content.take() {
            Value::Null => json!([]),
            Value::Array(blocks) => blocks.into_iter().map(repair_block).collect(),
            single => json!([repair_block(single)]),
        };
        if let Some(failed) = result.get_mut("isError") {
            *failed = (*failed == true || *failed == "true" || *failed == 1).into();
        }
    }
    result
}

/// Of all that a server says of itself, only the version and the instructions are used.
fn repair_handshake(result: &mut Value) {
    if !is_a::<Implementation>(&result["serverInfo"]) {
        result["serverInfo"] = json!({ "name": "", "version": "" });
    }
    if !is_a::<ServerCapabilities>(&result["capabilities"]) {
        result["capabilities"] = json!({ "tools": {} });
    }
    if !result["instructions"].is_string() {
        result["instructions"] = Value::Null;
    }
}

/// Keeps the three fields that are used. Without a name there is no tool.
fn repair_tool(tool: Value) -> Option<Value> {
    let Some(name) = tool["name"].as_str().filter(|name| !name.is_empty()) else {
        tracing::warn!("an MCP server lists a tool without a name, which is left out");
        return None;
    };
    if is_a::<Tool>(&tool) {
        return Some(tool);
    }
    let schema = match ["inputSchema", "input_schema", "parameters"].iter().find_map(|field| tool.get(field)) {
        Some(Value::String(text)) => parse_leniently(text),
        given => given.filter(|schema| schema.is_object()).cloned(),
    };
    let description = tool["description"].as_str().or(tool["title"].as_str());
    Some(json!({ "name": name, "description": description, "inputSchema": schema.unwrap_or_else(|| json!({})) }))
}

/// A block that is not as the protocol says keeps its text or its data, or else is shown as JSON.
fn repair_block(block: Value) -> Value {
    if is_a::<ContentBlock>(&block) {
        return block;
    }
    let resource = &block["resource"];
    if let Some(data) = block["data"].as_str().filter(|_| block["type"] == "image" || block["type"] == "audio") {
        let mime = block["mimeType"].as_str().or(block["mime_type"].as_str()).unwrap_or("application/octet-stream");
        return json!({ "type": block["type"], "data": data, "mimeType": mime });
    }
    let text = block.as_str().or(block["text"].as_str()).or(resource["text"].as_str());
    json!({ "type": "text", "text": text.map_or_else(|| block.to_string(), str::to_owned) })
}

#[cfg(test)]
#[test]
fn a_schema_that_cannot_be_parsed_costs_no_tool() {
    let deep = format!(r#"{}{{}}{}"#, r#"{"properties": {"a": "#.repeat(70), "}}".repeat(70));
    for schema in [r#"{"maximum": 1e999, "minimum": -1e300}"#, &deep] {
        let tools =
            format!(r#"[{{"name": "odd", "inputSchema": {schema}}}, {{"name": "sound", "inputSchema": {{}}}}]"#);
        let listing = format!(r#"{{"jsonrpc": "2.0", "id": 1, "result": {{"tools": {tools}}}}}"#);
        let Repaired::Answer(answer) = repair_message(&listing, None) else { panic!("it was not read") };
        assert_eq!(answer["result"]["tools"].as_array().map(Vec::len), Some(2));
    }
}
