//! AG-UI's messages, to and from a thread's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    base::{CallId, MessageId, UNKNOWN_TYPE},
    thread::{self, Answer, Content, ToolCall},
    wire::stream::arguments_text,
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AguiMessage")]
pub(super) struct Message {
    pub id: MessageId,
    pub role: Role,
    /// Text, or a list of parts.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub content: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<Vec<Call>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<CallId>,
    /// Why the tool failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Role {
    User,
    Assistant,
    Tool,
    System,
    Developer,
    Reasoning,
    Activity,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename = "function")]
#[schemars(inline)]
struct Call {
    id: CallId,
    function: Function,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Function {
    name: String,
    /// JSON text.
    arguments: String,
}

impl Message {
    /// `None` for what only a front end keeps.
    pub fn to_thread(&self) -> Result<Option<thread::Message>, String> {
        let content = match &self.content {
            _ if matches!(self.role, Role::Reasoning | Role::Activity) => return Ok(None),
            _ if self.id.is_empty() => return Err("`id` is empty".to_owned()),
            Value::Null => Content::default(),
            Value::String(text) => Content::from(&**text),
            Value::Array(parts) => Content::Blocks(parts.iter().map(block_of).collect::<Result<_, _>>()?),
            _ => return Err("`content` must be text or a list of parts".to_owned()),
        };
        let message = match self.role {
            Role::Assistant => {
                let parse =
                    |call: &Call| ToolCall::parse(call.id.clone(), &call.function.name, &call.function.arguments);
                thread::Message::ai(content, self.tool_calls.iter().flatten().map(parse).collect())
            }
            Role::Tool => {
                let call = self.tool_call_id.clone().ok_or("a tool's result needs `toolCallId`")?;
                thread::Message::new(thread::Role::Tool(Answer::new(call, self.error.is_some())), content)
            }
            Role::System | Role::Developer => thread::Message::new(thread::Role::System, content),
            _ => thread::Message::human(content),
        };
        Ok(Some(thread::Message { id: self.id.clone(), ..message }))
    }
}

impl From<&thread::Message> for Message {
    fn from(message: &thread::Message) -> Self {
        let (role, content) = match (&message.role, &message.content) {
            (thread::Role::Human, Content::Blocks(blocks)) => (Role::User, blocks.iter().filter_map(part_of).collect()),
            (thread::Role::Human, _) => (Role::User, json!(message.text())),
            (thread::Role::System, _) => (Role::System, json!(message.text())),
            (thread::Role::Ai(_), _) => (Role::Assistant, json!(message.text())),
            (thread::Role::Tool(_), _) => (Role::Tool, json!(message.text())),
        };
        let call = |call: &ToolCall| Call {
            id: call.id.clone(),
            function: Function { name: call.name.clone(), arguments: arguments_text(call) },
        };
        Self {
            id: message.id.clone(),
            role,
            content,
            tool_calls: (!message.calls().is_empty()).then(|| message.calls().iter().map(call).collect()),
            tool_call_id: message.answer().map(|answer| answer.call.clone()),
            error: message.has_failed().then(|| message.text().into_owned()),
        }
    }
}

/// Clients before 1.0 send all media as `binary`, with the fields that `source` now has.
fn block_of(part: &Value) -> Result<Value, String> {
    let kind = match part["type"].as_str() {
        Some("text") if part["text"].is_string() => return Ok(json!({ "type": "text", "text": part["text"] })),
        Some(kind @ ("image" | "audio" | "video")) => kind,
        Some("document" | "binary") => "file",
        _ => return Err("a part is `text` with its `text`, or `image`, `audio`, `video` or `document`".to_owned()),
    };
    let source = &part["source"];
    let from_source = |kind| Some(&source["value"]).filter(|_| source["type"] == kind);
    let fields = [
        ("base64", from_source("data").or(part.get("data"))),
        ("url", from_source("url").or(part.get("url"))),
        ("mime_type", source.get("mimeType").or(part.get("mimeType"))),
        ("filename", part["metadata"].get("filename").or(part.get("filename"))),
    ];
    let mut block = json!({ "type": kind });
    for (name, value) in fields {
        value.filter(|value| value.is_string()).into_iter().for_each(|value| block[name] = value.clone());
    }
    Ok(block)
}

fn part_of(block: &Value) -> Option<Value> {
    if let Some(text) = Content::text_of(block) {
        return Some(json!({ "type": "text", "text": text }));
    }
    let kind = match block["type"].as_str()? {
        "image" | "image_url" => "image",
        kind @ ("audio" | "video") => kind,
        _ => "document",
    };
    let mut source = match block["base64"].as_str() {
        Some(data) => json!({ "type": "data", "value": data, "mimeType": UNKNOWN_TYPE }),
        None => json!({ "type": "url", "value": block["url"].as_str().or(block["image_url"]["url"].as_str())? }),
    };
    block["mime_type"].as_str().into_iter().for_each(|mime_type| source["mimeType"] = mime_type.into());
    let mut part = json!({ "type": kind, "source": source });
    block["filename"].as_str().into_iter().for_each(|name| part["metadata"] = json!({ "filename": name }));
    Some(part)
}
