//! Messages and files as clients send them, in every spelling.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;

use super::{OneOrMany, Time, ToolStatus, UsageMetadata, read};
use crate::{
    base::{CallId, MessageId, Object},
    domain::StateInput,
    thread::{Answer, Content, Encoding, FileData, Generation, Message, MessageChange, Role, ToolCall},
};

impl<'de> Deserialize<'de> for StateInput {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Object::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
    }
}

impl TryFrom<Object> for StateInput {
    type Error = String;

    fn try_from(mut keys: Object) -> Result<Self, String> {
        let messages = match keys.shift_remove("messages") {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(messages)) => messages,
            Some(one) => vec![one],
        };
        let files = match keys.shift_remove("files") {
            None | Some(Value::Null) => Object::new(),
            Some(Value::Object(files)) => files,
            Some(_) => return Err("`files` must be an object whose keys are paths".to_owned()),
        };
        let messages = (messages.into_iter().enumerate())
            .map(|(at, given)| message(given).map_err(|fault| format!("`messages[{at}]`: {fault}")));
        let files = files.into_iter().map(|(path, given)| match file(given) {
            Ok(file) => Ok((path, file)),
            Err(fault) => Err(format!("the file `{path}`: {fault}")),
        });
        Ok(Self { messages: messages.collect::<Result<_, _>>()?, files: files.collect::<Result<_, _>>()?, keys })
    }
}

impl JsonSchema for StateInput {
    fn schema_name() -> Cow<'static, str> {
        "StateInput".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let message = json_schema!({
            "type": ["object", "string"],
            "properties": {
                "role": { "enum": ["user", "human", "assistant", "ai", "system", "developer", "tool", "remove"] },
                "content": { "type": ["string", "array"] },
                "id": { "type": "string" },
            },
            "required": ["content"],
        });
        json_schema!({
            "description": "Changes to the state. Other keys are those that the agent declares.",
            "type": "object",
            "properties": {
                "messages": {
                    "description": "A message whose id is known replaces the old one. The others are appended.",
                    "anyOf": [{ "type": "array", "items": { "anyOf": [message, { "type": "array" }] } }, message],
                },
                "files": {
                    "description": "By path: the text, an object with `content` and `encoding`, or null to delete.",
                    "type": "object",
                    "additionalProperties": { "type": ["string", "object", "null"] },
                },
            },
            "examples": [{ "messages": [{ "role": "user", "content": "Hello" }] }],
        })
    }
}

fn message(given: Value) -> Result<MessageChange, String> {
    const SHAPES: &str = "a message is a string, a [role, content] pair, or an object with `role` and `content`";
    let fields = |role, content| Object::from_iter([("role".to_owned(), role), ("content".to_owned(), content)]);
    message_from(match given {
        Value::String(_) => fields("human".into(), given),
        Value::Array(pair) => {
            let [role, content] = pair.try_into().map_err(|_| SHAPES)?;
            fields(role, content)
        }
        Value::Object(object) if object.get("type").is_some_and(|kind| kind == "constructor") => constructed(object)?,
        Value::Object(object) => object,
        _ => return Err(SHAPES.to_owned()),
    })
}

/// The fields of a message that LangChain serialized as a call of its constructor.
fn constructed(mut object: Object) -> Result<Object, String> {
    let class = take::<Vec<String>>(&mut object, "id")?.and_then(|mut path| path.pop());
    let mut fields: Object = take(&mut object, "kwargs")?.unwrap_or_default();
    fields.insert("type".to_owned(), class.into());
    Ok(fields)
}

fn message_from(mut fields: Object) -> Result<MessageChange, String> {
    let role = take::<String>(&mut fields, "role")?.or(take(&mut fields, "type")?).ok_or("`role` is missing")?;
    let id: Option<MessageId> = take_id(&mut fields)?;
    let content = match fields.shift_remove("content") {
        Some(Value::String(text)) => Some(Content::Text(text)),
        Some(Value::Array(blocks)) => Some(Content::Blocks(blocks)),
        Some(Value::Null) => Some(Content::default()),
        Some(_) => return Err("`content` must be a string or an array of blocks".to_owned()),
        None => None,
    };
    let origin: Object = take(&mut fields, "response_metadata")?.unwrap_or_default();
    let role = match role.trim_end_matches("Chunk").trim_end_matches("Message").to_ascii_lowercase().as_str() {
        "user" | "human" => Role::Human,
        "system" | "developer" => Role::System,
        "assistant" | "ai" => Role::Ai(generation(&mut fields, &origin)?),
        "tool" => Role::Tool(Answer {
            is_text: false,
            in_doubt: false,
            call: take(&mut fields, "tool_call_id")?.ok_or("a tool result needs `tool_call_id`")?,
            failed: take(&mut fields, "status")? == Some(ToolStatus::Error),
            artifact: take(&mut fields, "artifact")?,
        }),
        "remove" => {
            let id = id.ok_or("a removal needs the `id` of a message")?;
            return Ok(if &*id == "__remove_all__" { MessageChange::RemoveAll } else { MessageChange::Remove(id) });
        }
        _ => return Err(format!("unknown role `{role}`; use user, assistant, system or tool")),
    };
    let only_calls = matches!(&role, Role::Ai(generation) if !generation.calls.is_empty());
    let content = content.or_else(|| only_calls.then(Content::default)).ok_or("`content` is missing")?;
    let name = take(&mut fields, "name")?;
    let mut extra: Object = take(&mut fields, "additional_kwargs")?.unwrap_or_default();
    extra.extend(fields.into_iter().filter(|(key, _)| !["example", "chunk_position"].contains(&key.as_str())));
    let id = id.unwrap_or_else(MessageId::generate);
    Ok(MessageChange::Put(Message { id, role, content, name, extra, run_prompt: None }.into()))
}

fn generation(fields: &mut Object, origin: &Object) -> Result<Generation, String> {
    let mut calls = Vec::new();
    for key in ["tool_calls", "invalid_tool_calls"] {
        for (at, call) in take::<Vec<Object>>(fields, key)?.into_iter().flatten().enumerate() {
            calls.push(tool_call(call).map_err(|fault| format!("`{key}[{at}]`: {fault}"))?);
        }
    }
    fields.shift_remove("tool_call_chunks");
    // Other servers fill these in their own ways, and none of that is worth refusing a message for.
    let usage = take::<UsageMetadata>(fields, "usage_metadata").ok().flatten();
    let text = |key| origin.get(key).and_then(Value::as_str).map(str::to_owned);
    Ok(Generation {
        calls,
        usage: usage.map(Into::into),
        finish: origin.get("finish_reason").and_then(|reason| Deserialize::deserialize(reason).ok()),
        provider: text("model_provider"),
        model: text("model_name"),
        ..Generation::default()
    })
}

fn tool_call(mut fields: Object) -> Result<ToolCall, String> {
    let id = take_id(&mut fields)?.unwrap_or_else(CallId::generate);
    let mut fields = take(&mut fields, "function")?.unwrap_or(fields);
    let name: String = take(&mut fields, "name")?.ok_or("`name` is missing")?;
    match take(&mut fields, "args")?.or(take(&mut fields, "arguments")?) {
        None => Ok(ToolCall::new(id, name, Object::new())),
        Some(Value::Object(args)) => Ok(ToolCall::new(id, name, args)),
        Some(Value::String(text)) => Ok(ToolCall::parse(id, name, &text)),
        Some(_) => Err("the arguments must be an object, or its JSON text".to_owned()),
    }
}

/// Removes a field. Null is as good as absent.
fn take<T: DeserializeOwned>(fields: &mut Object, key: &str) -> Result<Option<T>, String> {
    Option::deserialize(fields.shift_remove(key).unwrap_or_default()).map_err(|fault| format!("`{key}`: {fault}"))
}

fn take_id<T: From<String>>(fields: &mut Object) -> Result<Option<T>, String> {
    match take(fields, "id")? {
        None => Ok(None),
        Some(Value::String(id)) => Ok((!id.is_empty()).then(|| id.into())),
        Some(Value::Number(id)) => Ok(Some(id.to_string().into())),
        Some(_) => Err("`id` must be a string".to_owned()),
    }
}

fn file(given: Value) -> Result<Option<FileData>, String> {
    #[derive(Deserialize)]
    struct File {
        content: OneOrMany<String>,
        #[serde(default)]
        encoding: Encoding,
        created_at: Option<Time>,
        modified_at: Option<Time>,
    }

    let given: File = match given {
        Value::Null => return Ok(None),
        Value::String(text) => return Ok(Some(FileData::new(text, Encoding::Utf8))),
        Value::Object(_) => read(given)?,
        _ => return Err("expected its text, an object with `content`, or null to delete it".to_owned()),
    };
    let mut file = FileData::new(given.content.0.join("\n"), given.encoding);
    if file.encoding == Encoding::Base64 && BASE64_STANDARD.decode(&file.content).is_err() {
        return Err("`content` is not valid base64".to_owned());
    }
    file.modified_at = given.modified_at.map_or(file.modified_at, |time| time.0);
    file.created_at = given.created_at.map_or(file.modified_at, |time| time.0);
    Ok(Some(file))
}
