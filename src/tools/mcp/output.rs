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

/// A program gets the structured result alone, if there is one, so that it parses.
pub(super) fn output_for_program(result: Value) -> ToolOutput {
    let says_itself = |structured: &Value| {
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *structured)
    };
    let value = match &result["structuredContent"] {
        // Python's SDK wraps a value that is not an object, though not in its text.
        structured @ Value::Object(fields) if fields.keys().eq(["result"]) && !says_itself(structured) => {
            &fields["result"]
        }
        structured => structured,
    };
    let alone = value
        .as_str()
        .map_or_else(|| ToolOutput::success(value.to_string()), |text| ToolOutput::of_string(text.into()));
    match output(result) {
        output if output.failed || output.artifact.is_none() => output,
        output => ToolOutput { artifact: output.artifact, ..alone },
    }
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

#[test]
fn a_program_gets_what_a_python_server_returned() {
    let got = |text: &str, structured: Value| {
        let output = output_for_program(json!({ "content": [text_block(text)], "structuredContent": structured }));
        (output.content.text().into_owned(), output.is_text)
    };
    assert_eq!(got("1", json!({ "result": [1] })), ("[1]".into(), false));
    assert_eq!(got("1.10", json!({ "result": "1.10" })), ("1.10".into(), true));
    assert_eq!(got(r#"{"result": 1}"#, json!({ "result": 1 })), (r#"{"result":1}"#.into(), false));
    assert_eq!(got("Two rows.", json!({ "rows": 2 })), (r#"{"rows":2}"#.into(), false));
}
