//! What the server says that a model was sent is what its provider received.

use super::*;

/// A request, in terms that every API has.
#[derive(Debug, PartialEq)]
struct Request {
    system: String,
    /// Each one's name, description and parameters.
    tools: Vec<[Value; 3]>,
    conversation: Vec<Part>,
    temperature: Value,
}

#[derive(Debug, PartialEq)]
enum Part {
    User(String),
    Reply(String),
    Call(String, Value),
    Result(String),
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A text, or the texts of a list of blocks.
fn texts_of(content: &Value) -> Vec<String> {
    let blocks = items(content).map(|block| &block["text"]).chain([content]);
    blocks.filter_map(Value::as_str).filter(|text| !text.is_empty()).map(Into::into).collect()
}

fn joined(content: &Value) -> String {
    texts_of(content).join("\n\n")
}

fn said(role: &Value, content: &Value) -> Vec<Part> {
    let part = if role == "user" || role == "human" { Part::User } else { Part::Reply };
    texts_of(content).into_iter().map(part).collect()
}

fn called(name: &Value, args: &Value) -> Part {
    Part::Call(text(name), args.as_str().map_or(args.clone(), |json| serde_json::from_str(json).unwrap()))
}

fn tools_of<'a>(tools: impl Iterator<Item = &'a Value>, parameters: &str) -> Vec<[Value; 3]> {
    tools.map(|tool| ["name", "description", parameters].map(|field| tool[field].clone())).collect()
}

impl Request {
    /// APIs differ in whether they join the texts that follow each other in one turn.
    fn new(system: String, tools: Vec<[Value; 3]>, parts: impl Iterator<Item = Part>, temperature: &Value) -> Self {
        let mut conversation = Vec::new();
        for part in parts {
            match (conversation.last_mut(), part) {
                (Some(Part::User(earlier)), Part::User(text)) => *earlier += &format!("\n\n{text}"),
                (_, part) => conversation.push(part),
            }
        }
        Self { system, tools, conversation, temperature: temperature.clone() }
    }

    fn recorded(request: &Value) -> Self {
        let parts = items(&request["messages"]).flat_map(|message| match &message["type"] {
            kind if kind == "tool" => vec![Part::Result(joined(&message["content"]))],
            kind => {
                let calls = items(&message["tool_calls"]).map(|call| called(&call["name"], &call["args"]));
                said(kind, &message["content"]).into_iter().chain(calls).collect()
            }
        });
        let tools = tools_of(items(&request["tools"]), "parameters");
        Self::new(text(&request["system"]), tools, parts, &request["settings"]["temperature"])
    }

    fn of_chat(body: &Value) -> Self {
        let (system, messages): (Vec<_>, Vec<_>) = items(&body["messages"]).partition(|it| it["role"] == "system");
        let parts = messages.into_iter().flat_map(|message| match &message["role"] {
            role if role == "tool" => vec![Part::Result(joined(&message["content"]))],
            role => {
                let calls = items(&message["tool_calls"]).map(|call| &call["function"]);
                let calls = calls.map(|call| called(&call["name"], &call["arguments"]));
                said(role, &message["content"]).into_iter().chain(calls).collect()
            }
        });
        let tools = tools_of(items(&body["tools"]).map(|tool| &tool["function"]), "parameters");
        Self::new(system.iter().map(|it| joined(&it["content"])).collect(), tools, parts, &body["temperature"])
    }

    fn of_responses(body: &Value) -> Self {
        let parts = items(&body["input"]).flat_map(|item| match item["type"].as_str() {
            Some("function_call") => vec![called(&item["name"], &item["arguments"])],
            Some("function_call_output") => vec![Part::Result(joined(&item["output"]))],
            _ => said(&item["role"], &item["content"]),
        });
        Self::new(
            joined(&body["instructions"]),
            tools_of(items(&body["tools"]), "parameters"),
            parts,
            &body["temperature"],
        )
    }

    fn of_anthropic(body: &Value) -> Self {
        let blocks = items(&body["messages"]).flat_map(|it| items(&it["content"]).map(|block| (&it["role"], block)));
        let parts = blocks.flat_map(|(role, block)| match block["type"].as_str() {
            Some("tool_use") => vec![called(&block["name"], &block["input"])],
            Some("tool_result") => vec![Part::Result(joined(&block["content"]))],
            _ => said(role, &block["text"]),
        });
        Self::new(joined(&body["system"]), tools_of(items(&body["tools"]), "input_schema"), parts, &body["temperature"])
    }

    fn of_gemini(body: &Value) -> Self {
        let parts = items(&body["contents"]).flat_map(|it| items(&it["parts"]).map(|part| (&it["role"], part)));
        let parts = parts.flat_map(|(role, part)| match (part.get("functionCall"), part.get("functionResponse")) {
            (Some(call), _) => vec![called(&call["name"], &call["args"])],
            (_, Some(result)) => vec![Part::Result(text(&result["response"]["output"]))],
            _ => said(role, &part["text"]),
        });
        let tools = tools_of(items(&body["tools"][0]["functionDeclarations"]), "parametersJsonSchema");
        Self::new(joined(&body["systemInstruction"]["parts"]), tools, parts, &body["generationConfig"]["temperature"])
    }
}

/// In an API's own form: a call of `record` under a key, or without one a text.
fn reply_in(api: &str, key: Option<String>) -> Response {
    let args = key.as_ref().map(|key| json!({ "key": key }));
    match (api, args) {
        ("openai-chat", Some(args)) => chat_calls("record", args),
        ("openai-chat", None) => chat_says(json!({ "content": "Said." })),
        ("anthropic", Some(args)) => {
            claude_ends(json!({ "type": "tool_use", "id": key, "name": "record", "input": args }), "tool_use")
        }
        ("anthropic", None) => claude_says("Said."),
        ("gemini", args) => {
            let call = args.map(|args| json!({ "functionCall": { "name": "record", "args": args } }));
            let content = json!({ "parts": [call.unwrap_or(json!({ "text": "Said." }))] });
            events(&[json!({ "candidates": [{ "content": content, "finishReason": "STOP" }] })])
        }
        (_, args) => {
            let call = args.map(
                |args| json!({ "type": "function_call", "call_id": key, "name": "record", "arguments": args.to_string() }),
            );
            let text = json!({ "type": "message", "content": [{ "type": "output_text", "text": "Said." }] });
            let done = json!({ "type": "response.output_item.done", "item": call.unwrap_or(text) });
            events(&[done, json!({ "type": "response.completed" })])
        }
    }
}

const AGENT: &str = r#"
agents:
  a:
    model: {name: 'p:m', temperature: 0.25}
    system_prompt: Be brief.
    run_prompt: You serve {user} in {context.city}.
    memory: [/AGENTS.md]
    tools: [record]
    middleware:
      - summarization: {trigger: {messages: 12}, keep: {messages: 4}}
      - context_editing: {trigger: 1, keep: 1, clear_tool_inputs: true}
      - script:
          name: policy
          source: |
            fn before_agent(run) { #{ update: #{ messages: [#{ role: "user", content: "From a script." }] } } }
            fn after_tool(run) { #{ result: run.result.content + ", checked" } }
"#;

#[tokio::test]
async fn a_recorded_request_is_the_one_that_each_provider_received() {
    let readers = [
        ("openai-chat", Request::of_chat as fn(&Value) -> Request),
        ("openai-responses", Request::of_responses),
        ("anthropic", Request::of_anthropic),
        ("gemini", Request::of_gemini),
    ];
    for (api, read) in readers {
        let steps = Arc::new(AtomicUsize::new(0));
        let provider = Provider::start(move |body| {
            // A summary's request offers no tools. Every third step ends a turn.
            let step = body.contains("Record a side effect").then(|| steps.fetch_add(1, Ordering::Relaxed));
            reply_in(api, step.filter(|step| step % 3 != 2).map(|step| format!("k{step}")))
        })
        .await;
        let mut rig = Rig::start(Engine::Sqlite, &provider.config(api, AGENT)).await;
        let thread = rig.thread().await;
        for (turn, city) in ["Oslo", "Lima", "Pune", "Kyiv"].into_iter().enumerate() {
            let input =
                json!({ "messages": format!("Turn {turn}."), "files": { "/AGENTS.md": format!("Note {turn}.") } });
            let request = json!({ "assistant_id": "a", "input": input, "context": { "city": city } });
            assert_eq!(answer(&rig.wait(&thread, request).await), "Said.", "{api}");
            // The later turns go on from the journal, and not from memory.
            if turn == 1 {
                rig.restart().await;
            }
        }
        rig.site.configure(&provider.config(api, "agents: {other: {model: 'p:m'}}"));
        rig.restart().await;

        let calls = model_calls(&rig, &thread).await;
        let received = provider.bodies();
        assert_eq!(calls.len(), received.len(), "{api}");
        for (number, (call, body)) in calls.iter().zip(&received).enumerate() {
            assert_eq!(Request::recorded(&call["request"]), read(body), "request {number} to {api}");
        }
        assert!(calls.iter().any(|call| call["purpose"] == "summary"), "{api}");
        let all = json!(received).to_string();
        for mark in ["Be brief.", "Note 3.", "in Kyiv.", "From a script.", ", checked", "[cleared]"] {
            assert!(all.contains(mark), "{api} was not sent {mark:?}");
        }
    }
}

/// Those of all a thread's runs, oldest first.
async fn model_calls(api: &Api, thread: &str) -> Vec<Value> {
    let runs = api.get(&format!("/threads/{thread}/runs")).await.ok();
    let mut calls = Vec::new();
    for run in runs.as_array().unwrap().iter().rev() {
        let of_run = api.calls(thread, &text(&run["run_id"])).await;
        calls.extend(of_run.into_iter().filter(|call| call["kind"] == "model"));
    }
    calls
}
