//! Tools that a provider runs on its own side, and the blocks that show clients what they did.
//!
//! The blocks have the shapes that LangChain's clients know, whichever provider they come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Api;
use crate::base::Object;

/// A tool that the provider runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `web_search`, `web_fetch`, or a tool as the provider's API defines it")]
pub(crate) enum ServerTool {
    Named(WebTool),
    /// As the provider's API defines it. It is sent as it is.
    Defined(Object),
}

/// The tools that most providers have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WebTool {
    WebSearch,
    WebFetch,
}

/// What goes in a request's `tools`.
pub(super) fn definitions(tools: &[ServerTool], api: Api) -> Result<Vec<Value>, &'static str> {
    use WebTool::{WebFetch, WebSearch};
    let mut definitions = Vec::new();
    for tool in tools {
        let definition = match (tool, api) {
            (ServerTool::Defined(own), _) => own.clone().into(),
            (ServerTool::Named(WebSearch), Api::Anthropic) => {
                json!({ "type": "web_search_20250305", "name": "web_search" })
            }
            (ServerTool::Named(WebFetch), Api::Anthropic) => {
                json!({ "type": "web_fetch_20250910", "name": "web_fetch", "citations": { "enabled": true } })
            }
            // Its search opens pages too.
            (ServerTool::Named(_), Api::OpenaiResponses) => json!({ "type": "web_search" }),
            (ServerTool::Named(WebSearch), Api::Gemini) => json!({ "googleSearch": {} }),
            (ServerTool::Named(WebFetch), Api::Gemini) => json!({ "urlContext": {} }),
            (ServerTool::Named(_), Api::OpenaiChat | Api::Scripted) => {
                return Err(
                    "Chat Completions has no web tools; use another `api`, or give the server's own definition",
                );
            }
        };
        if !definitions.contains(&definition) {
            definitions.push(definition);
        }
    }
    Ok(definitions)
}

pub(super) fn call_block(id: &Value, name: &str, args: &Value) -> Value {
    json!({ "type": "server_tool_call", "id": id, "name": name, "args": args })
}

pub(super) fn result_block(call_id: &Value, failed: bool, output: Value) -> Value {
    let status = if failed { "error" } else { "success" };
    json!({ "type": "server_tool_result", "tool_call_id": call_id, "status": status, "output": output })
}

/// The address and the title in a provider's description of a page.
pub(super) fn page(described: &Value) -> Value {
    let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| described.pointer(pointer)?.as_str());
    let url = first(&["/url", "/uri", "/retrievedUrl"]);
    json!({ "url": url, "title": first(&["/title", "/document_title", "/content/title"]) })
}

/// An annotation of a text block, from a provider's description of a source.
pub(super) fn citation(source: &Value) -> Value {
    let mut citation = page(source);
    citation["type"] = "citation".into();
    for field in ["cited_text", "start_index", "end_index"] {
        if let Some(value) = source.get(field) {
            citation[field] = value.clone();
        }
    }
    citation
}
