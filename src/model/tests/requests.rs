use super::*;

fn body<D: Dialect>(model: &Remote<D>, request: &ModelRequest) -> Value {
    let (bytes, _) = model.encode(request, Withheld::default(), None).unwrap();
    let body: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(body.to_string().as_bytes(), bytes, "a key is written twice");
    body
}

pub(super) fn body_of<D: Dialect>(spec: &str, options: Value, messages: &[Message]) -> Value {
    let model = remote::<D>(spec, options);
    body(&model, &request(&model, messages))
}

/// A question, the model's reply as it is after storage, and a result for each call.
fn exchange<D: Dialect>(spec: &str, events: &[Value]) -> Vec<Message> {
    let request = request(&remote::<D>(spec, json!({})), &[]);
    let (reply, _) = read_chunks::<D>(&request, [sse(events).as_bytes()]).unwrap();
    let results = reply.calls().iter().map(|call| result(call, json!("3")));
    [Message::human("Add."), from(json!(reply))].into_iter().chain(results).collect()
}

fn image(data: &str) -> Value {
    json!({ "type": "image", "mime_type": "image/png", "base64": data })
}

/// A request with everything in it.
fn full_body<D: Dialect>(spec: &str, sample: &[Value]) -> String {
    let attachments = json!([
        { "type": "text", "text": "Look." },
        { "type": "text", "text": " " },
        { "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } },
        { "type": "image_url", "image_url": { "url": "https://example.com/a.png" } },
        image("BBBB"),
        { "type": "image", "mimeType": "image/jpeg", "data": "CCCC", "metadata": { "name": "c.jpg" } },
        { "type": "file", "mimeType": "application/pdf", "data": "DDDD", "metadata": { "filename": "d.pdf" } },
        { "type": "audio", "mime_type": "audio/wav", "base64": "EEEE" },
    ]);
    let calls = [
        call("r1", "read_file", json!({ "file_path": "/a.png" })),
        call("r2", "read_file", json!({ "file_path": "/talk.ppt" })),
        ToolCall::parse("functions.add:0".into(), "math.add", "{\"a\": "),
        call("r1", "add", json!({})),
    ];
    let mut messages = vec![
        Message::new(Role::System, "Answer in French."),
        Message::human(from::<Content>(attachments)),
        Message::ai("", calls.to_vec()),
        result(&calls[0], json!([image("FFFF")])),
        result(&calls[1], json!([{ "type": "file", "mime_type": "application/vnd.ms-powerpoint", "base64": "GG" }])),
        Message::failure(&calls[2], "Not JSON."),
        result(&calls[3], json!("")),
        Message::ai(" ", Vec::new()),
        Message::new(Role::System, "Hurry."),
    ];
    messages.extend(exchange::<D>(spec, sample));
    messages.push(Message::ai("Three.", Vec::new()));

    let model = remote::<D>(spec, json!({ "temperature": 0.5, "max_tokens": 900, "effort": "low" }));
    let branch = |name: &str| json!({ "properties": { name: { "type": "string" } }, "required": [name] });
    let either =
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "oneOf": [branch("id"), branch("url")] });
    let add = json!({ "type": "object", "properties": { "a": { "type": "integer" } } });
    let answer =
        json!({ "type": "object", "properties": { "sum": { "type": "integer", "minimum": 0 } }, "required": ["sum"] });
    let request = ModelRequest {
        system: vec![PromptPart::new("Be brief."), PromptPart { text: "Remember.".into(), memory: true }],
        tools: vec![ToolSpec::new("add", "Adds.", add).into(), ToolSpec::new("find", "Finds.", either).into()],
        must_call_tool: true,
        response_schema: Some(answer.into()),
        cache: Some(CacheTtl::OneHour),
        ..request(&model, &messages)
    };
    outline(&body(&model, &request), 0)
}

/// JSON with a line for each value that is short enough to read whole.
fn outline(value: &Value, depth: usize) -> String {
    let (compact, indent) = (value.to_string(), "  ".repeat(depth));
    let ([open, close], lines): (_, Vec<_>) = match value {
        Value::Array(items) if compact.len() > 130 => {
            (['[', ']'], items.iter().map(|item| outline(item, depth + 1)).collect())
        }
        Value::Object(fields) if compact.len() > 130 => (
            ['{', '}'],
            fields.iter().map(|(name, value)| format!("{name:?}: {}", outline(value, depth + 1))).collect(),
        ),
        _ => return compact,
    };
    format!("{open}\n{indent}  {}\n{indent}{close}", lines.join(&format!(",\n{indent}  ")))
}

#[test]
fn bodies() {
    insta::assert_snapshot!("anthropic", full_body::<Anthropic>("claude-sonnet-4-6", &samples::anthropic()));
    insta::assert_snapshot!("chat", full_body::<Chat>("openai:gpt-5.4", &samples::chat()));
    insta::assert_snapshot!("responses", full_body::<Responses>("gpt-5.4", &samples::responses()));
    insta::assert_snapshot!("gemini", full_body::<Gemini>("gemini-3-pro", &samples::gemini()));
}

#[test]
fn nothing_is_sent_that_was_not_asked_for() {
    let hi = [Message::human("hi")];
    let messages = json!([{ "role": "user", "content": "hi" }]);
    let expected =
        json!({ "model": "m", "messages": messages, "stream": true, "stream_options": { "include_usage": true } });
    assert_eq!(body_of::<Chat>("vllm:m", json!({}), &hi), expected);
    assert_eq!(body_of::<Chat>("vllm:m", json!({ "max_tokens": 5 }), &hi)["max_tokens"], 5);
    let anthropic = body_of::<Anthropic>("claude-sonnet-4-6", json!({}), &hi);
    assert_eq!(
        anthropic.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["model", "max_tokens", "messages", "stream"]
    );
}

#[test]
fn extra_fields_are_merged_over_the_body() {
    let extra = json!({ "generationConfig": { "topK": 3, "topP": null }, "safetySettings": [], "contents": null });
    let body = body_of::<Gemini>("gemini-3-pro", json!({ "temperature": 1, "top_p": 1, "extra_body": extra }), &[]);
    assert_eq!(body, json!({ "generationConfig": { "temperature": 1.0, "topK": 3 }, "safetySettings": [] }));
}

#[test]
fn reasoning_goes_back_only_to_the_model_that_wrote_it() {
    let mut thread = exchange::<Anthropic>("claude-sonnet-4-6", &samples::anthropic());
    thread.extend(exchange::<Gemini>("gemini-3-pro", &samples::gemini()));
    thread.extend(exchange::<Responses>("gpt-5.4", &samples::responses()));
    let signatures = |body: Value| body.to_string().matches("SIGNED").count();
    assert_eq!(signatures(body_of::<Anthropic>("claude-sonnet-4-6", json!({}), &thread)), 1);
    assert_eq!(signatures(body_of::<Gemini>("gemini-3-pro", json!({}), &thread)), 1);
    assert_eq!(signatures(body_of::<Responses>("gpt-5.4", json!({}), &thread)), 1);
    assert_eq!(signatures(body_of::<Chat>("gpt-5.4", json!({}), &thread)), 0);
    assert_eq!(signatures(body_of::<Anthropic>("claude-opus-4-7", json!({}), &thread)), 0);
    assert_eq!(signatures(body_of::<Anthropic>("vllm:claude-sonnet-4-6", json!({}), &thread)), 0);
}

#[test]
fn an_edited_reply_is_sent_as_edited_with_its_reasoning_in_place() {
    let mut thread = exchange::<Anthropic>("claude-sonnet-4-6", &samples::anthropic());
    thread[1].content = "Ré".into();
    let Role::Ai(generation) = &mut thread[1].role else { panic!("not a reply") };
    generation.calls[1].args = from(json!({ "a": 9 }));
    let sent = body_of::<Anthropic>("claude-sonnet-4-6", json!({}), &thread)["messages"][1]["content"].take();
    assert_eq!([&sent[0]["signature"], &sent[1]["text"], &sent[3]["data"]], ["SIGNED", "Ré", "SEALED"]);
    assert_eq!(sent[4]["input"], json!({ "a": 9 }));
}

#[test]
fn chat_returns_each_servers_reasoning_under_its_own_name() {
    let sent = |spec, deltas: &[Value]| {
        let events: Vec<_> = deltas.iter().map(|delta| chunk(delta.clone(), Some("stop"))).collect();
        body_of::<Chat>(spec, json!({}), &exchange::<Chat>(spec, &events))["messages"][1].take()
    };
    let both = sent("vllm:m", &[json!({ "reasoning": "hm", "reasoning_content": "hm", "content": "hi" })]);
    assert_eq!(both, json!({ "role": "assistant", "content": "hi", "reasoning_content": "hm" }));

    let piece =
        |text, signature| json!([{ "type": "reasoning.text", "index": 0, "text": text, "signature": signature }]);
    let first = json!({ "reasoning": "h", "reasoning_details": piece("h", Value::Null) });
    let routed = sent(
        "openrouter:m",
        &[first, json!({ "reasoning": "m", "reasoning_details": piece("m", json!("S")), "content": "hi" })],
    );
    assert_eq!((&routed["reasoning"], &routed["reasoning_details"]), (&json!("hm"), &piece("hm", json!("S"))));

    let signed = json!({ "google": { "thought_signature": "S" } });
    let call = [json!({ "tool_calls": [{ "id": "c", "function": { "name": "f" }, "extra_content": signed }] })];
    assert_eq!(sent("vllm:m", &call)["tool_calls"][0]["extra_content"], signed);
    assert_eq!(sent("vllm:m", &call).get("reasoning_content"), None);
    assert_eq!(sent("deepseek:m", &call)["reasoning_content"], " ");
}

#[test]
fn gemini_keeps_signed_text_apart_and_invents_no_call_id() {
    let parts = json!([{ "text": "a" }, { "text": "b", "thoughtSignature": "S" }, { "text": "c" }, { "text": "", "thoughtSignature": "T" },
        { "functionCall": { "name": "f", "args": {} }, "thoughtSignature": "U" }]);
    let event = json!({ "candidates": [{ "content": { "parts": parts }, "finishReason": "STOP" }] });
    let body = body_of::<Gemini>("gemini-3-pro", json!({}), &exchange::<Gemini>("gemini-3-pro", &[event]));
    assert_eq!(body["contents"][1]["parts"], parts);
    assert_eq!(
        body["contents"][2]["parts"],
        json!([{ "functionResponse": { "name": "f", "response": { "output": "3" } } }])
    );
}

#[test]
fn mistral_gets_ids_of_nine_characters() {
    let messages =
        body_of::<Chat>("mistral:m", json!({}), &exchange::<Chat>("vllm:m", &samples::chat()))["messages"].take();
    let id = messages[1]["tool_calls"][1]["id"].as_str().unwrap();
    assert_eq!((id.len(), messages[3]["tool_call_id"].as_str()), (9, Some(id)));
    assert_ne!(messages[2]["tool_call_id"], id);
}

#[test]
fn thinking_is_asked_for_in_the_way_that_each_claude_takes() {
    let thinking = |spec, options, thread: &[Message]| body_of::<Anthropic>(spec, options, thread)["thinking"].take();
    let (on, budget) = (json!({ "thinking": true }), json!({ "thinking_budget": 2000 }));
    assert_eq!(thinking("claude-opus-4-6", on.clone(), &[]), json!({ "type": "adaptive" }));
    assert_eq!(thinking("claude-haiku-4-5", on, &[]), json!({ "type": "enabled", "budget_tokens": 16000 }));
    assert_eq!(thinking("claude-haiku-4-5", json!({ "thinking": false }), &[]), json!({ "type": "disabled" }));

    let own = exchange::<Anthropic>("claude-haiku-4-5", &samples::anthropic());
    assert_eq!(thinking("claude-haiku-4-5", budget.clone(), &own)["budget_tokens"], 2000);
    assert_eq!(thinking("claude-haiku-4-5", budget, &exchange::<Chat>("vllm:m", &samples::chat())), Value::Null);
}

#[test]
fn media_that_a_model_does_not_take_becomes_a_note() {
    let with = |block: Value| [Message::human(Content::Blocks(vec![block]))];
    let note = "[An attachment (image/png) is left out, because this model cannot take it.]";
    assert_eq!(
        body_of::<Chat>("vllm:m", json!({ "media": ["pdf"] }), &with(image("AAAA")))["messages"][0]["content"],
        note
    );
    let huge = body_of::<Anthropic>("claude-opus-4-7", json!({}), &with(image(&"A".repeat(10_000_001))));
    assert_eq!(huge["messages"][0]["content"][0]["text"], note);
}

#[test]
fn what_a_model_refused_once_stays_out_and_the_rest_stays_in() {
    let sent = |withheld| {
        let shown = |data| Message::human(Content::Blocks(vec![image(data)]));
        let (provider, model) = (Some("vllm".to_owned()), Some("m".to_owned()));
        let reply = |withheld| {
            Message::new(
                Role::Ai(Generation {
                    withheld,
                    provider: provider.clone(),
                    model: model.clone(),
                    ..Generation::default()
                }),
                "ok",
            )
        };
        let thread = [shown("OLD"), reply(Withheld::default()), shown("BAD"), reply(withheld), shown("NEW")];
        let body = body_of::<Chat>("vllm:m", json!({}), &thread).to_string();
        ["OLD", "BAD", "NEW"].map(|data| body.contains(data))
    };
    assert_eq!(sent(Withheld::default()), [true, true, true]);
    assert_eq!(sent(Withheld { new_media: true, ..Withheld::default() }), [true, false, true]);
    assert_eq!(sent(Withheld { new_media: true, old_media: true, reasoning: false }), [false, false, true]);
}

#[test]
fn a_schema_is_strict_only_where_that_changes_no_meaning() {
    let model = remote::<Responses>("gpt-5.4", json!({}));
    let optional = json!({ "type": "object", "properties": { "a": { "type": "string" } } });
    let request = ModelRequest { response_schema: Some(optional.clone().into()), ..request(&model, &[]) };
    let format = body(&model, &request)["text"]["format"].take();
    assert_eq!((&format["strict"], &format["schema"]), (&json!(false), &optional));
}
