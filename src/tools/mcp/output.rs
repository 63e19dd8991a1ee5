//! Turns what an MCP server answers into a tool's result.

use serde_json::{Value, json};

use crate::{agent::ToolOutput, thread::Content};

pub(super) fn output(mut result: Value) -> ToolOutput {
    let structured = result.get_mut("structuredContent").map(Value::take).filter(|value| !value.is_null());
    let mut blocks: Vec<_> = result["content"].as_array().into_iter().flatten().map(block).collect();
    if let Some(structured) = structured.as_ref().filter(|structured| !repeats(structured, &result["content"])) {
        blocks.push(text_block(&structured.to_string()));
    }
    let content = match blocks.iter().map(Content::text_of).collect::<Option<Vec<_>>>() {
        None => Content::Blocks(blocks),
        Some(texts) => texts.join("\n").into(),
    };
    let artifact = structured.map(|value| json!({ "structured_content": value }));
    ToolOutput { failed: result["isError"] == true, artifact, ..ToolOutput::success(content) }
}

/// Whether the content says all that the structured result does. Many servers send the same thing both ways,
/// and others only a summary as text.
fn repeats(structured: &Value, content: &Value) -> bool {
    let blocks = content.as_array().map_or(&[][..], Vec::as_slice);
    let says = |block: &Value, value: &Value| {
        let is_its_json = |text: &str| serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value);
        block == value || block["text"].as_str().is_some_and(|text| value == text || is_its_json(text))
    };
    let is_said = |value: &Value| {
        let is_one_item_a_block = value.as_array().is_some_and(|items| {
            items.len() == blocks.len() && blocks.iter().zip(items).all(|(block, item)| says(block, item))
        });
        is_one_item_a_block || blocks.iter().any(|block| says(block, value))
    };
    // The SDKs put a value that is not an object under one key, such as `result`.
    let unwrapped = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    !blocks.is_empty() && (is_said(structured) || unwrapped.is_some_and(is_said))
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn block(content: &Value) -> Value {
    let media = |kind: &str, data: &Value, mime: &Value| json!({ "type": kind, "base64": data, "mime_type": mime });
    let resource = &content["resource"];
    match (content["type"].as_str(), content["text"].as_str().or(resource["text"].as_str())) {
        (_, Some(given)) => text_block(given),
        (Some(kind @ ("image" | "audio")), _) => media(kind, &content["data"], &content["mimeType"]),
        (Some("resource"), _) => media("file", &resource["blob"], &resource["mimeType"]),
        // Such as a link to a resource, which reads well enough as it is.
        _ => text_block(&content.to_string()),
    }
}
