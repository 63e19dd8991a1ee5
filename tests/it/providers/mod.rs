//! Models behind a real socket: retries, limits, and what is sent back to them.

mod live;
mod media;
mod records;
mod replies;
mod schemas;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, OriginalUri},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use crate::support::*;

/// A provider that answers as the test says, and keeps what it was sent.
struct Provider {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

type Answering = fn() -> Response;

#[derive(Clone)]
struct Seen {
    route: String,
    headers: HeaderMap,
    body: String,
}

impl Provider {
    async fn start(answer: impl Fn(&str) -> Response + Clone + Send + Sync + 'static) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let handler = move |OriginalUri(uri), headers, body: String| async move {
            let response = answer(&body);
            log.lock().push(Seen { route: uri.to_string(), headers, body });
            response
        };
        Self { url: serve(Router::new().fallback(handler).layer(DefaultBodyLimit::disable())).await, seen }
    }

    /// A server whose agent `a` uses this provider, with the key `sk-not-for-clients`.
    async fn rig(&self, api: &str) -> Rig {
        let provider = format!("{{api: {api}, base_url: '{}', api_key: sk-not-for-clients}}", self.url);
        Rig::start(
            Engine::Sqlite,
            &format!("providers: {{p: {provider}}}\nagents: {{a: {{model: 'p:m', tools: [record]}}}}"),
        )
        .await
    }

    /// It gives these answers in turn, and then the last again.
    async fn answering(answers: Vec<Answering>) -> Self {
        let given = Arc::new(AtomicUsize::new(0));
        Self::start(move |_| answers[given.fetch_add(1, Ordering::Relaxed).min(answers.len() - 1)]()).await
    }

    /// A config in which this is the provider `p`, and `rest` follows.
    fn config(&self, api: &str, rest: &str) -> String {
        format!("providers: {{p: {{api: {api}, base_url: '{}', max_retries: 1}}}}\n{rest}", self.url)
    }

    fn bodies(&self) -> Vec<Value> {
        self.seen().iter().map(|seen| serde_json::from_str(&seen.body).unwrap()).collect()
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }
}

fn events(events: &[Value]) -> Response {
    events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().into_response()
}

fn chat_says(delta: Value) -> Response {
    chat_ends(delta, "stop")
}

fn chat_ends(delta: Value, reason: &str) -> Response {
    events(&[json!({ "choices": [{ "delta": delta, "finish_reason": reason }] })])
}

fn chat_calls(name: &str, args: Value) -> Response {
    chat_says(json!({ "tool_calls": [{ "index": 0, "function": { "name": name, "arguments": args.to_string() } }] }))
}

/// A reply of 100 tokens in and 10 out.
fn claude_ends(block: Value, reason: &str) -> Response {
    events(&[
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 100 } } }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 10 } }),
        json!({ "type": "message_stop" }),
    ])
}

fn claude_says(text: &str) -> Response {
    claude_ends(json!({ "type": "text", "text": text }), "end_turn")
}

fn refuses(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error": { "message": message } }))).into_response()
}

fn failure(values: &Value) -> String {
    text(&values["__error__"]["message"])
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_asked_for_again_and_never_doubled() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    for agent in ["basic", "claude"] {
        let (thread, script) = (rig.thread().await, rig.mock.script([say("one two three").cut_after(2, 1)]));
        let request = json!({ "assistant_id": agent, "input": user(&script), "stream_mode": "messages-tuple" });
        let frames = rig.stream(&thread, request).await.all().await;

        let restart = frames.iter().rposition(|frame| frame.event == "metadata").unwrap();
        let (void, kept) = frames.split_at(restart);
        assert_eq!((streamed_text(void), streamed_text(kept)), ("one two ".into(), "one two three".into()));
        assert_eq!(kept[0].data["attempt"], 2);
        let values = rig.values(&thread).await;
        assert_eq!(texts(&values)[1..], ["one two three"]);
        assert!(payloads(void, "messages").iter().all(|chunk| chunk[0]["id"] != values["messages"][1]["id"]));
    }
}

#[tokio::test]
async fn only_what_may_yet_work_is_retried_and_only_twice() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    for (status, times, requests, succeeds) in [(429, 2, 3, true), (529, 3, 3, false), (401, 1, 1, false)] {
        let script = rig.mock.script([say("fine").failing(status, times)]);
        let values = rig.ask(&thread, "claude", &script).await;
        assert_eq!(rig.mock.requests(&script).len(), requests);
        match succeeds {
            true => assert_eq!(answer(&values), "fine"),
            false => {
                assert!(failure(&values).contains(&format!("`mock-anthropic` answered {status}: scripted failure")))
            }
        }
    }
    assert_eq!(answer(&rig.ask(&thread, "claude", "Still there?").await), "ok");
}

#[tokio::test]
async fn a_provider_that_is_unreachable_silent_or_keyless_is_named() {
    // Bound and not listening, so the port stays ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let yaml = format!(
        "
providers:
  gone: {{api: openai-chat, base_url: 'http://{address}/v1?key=hunter2', max_retries: 0}}
  slow: {{api: openai-chat, base_url: '${{MOCK_URL}}/v1', max_retries: 0, read_timeout: 0.2}}
agents:
  gone: {{model: 'gone:m'}}
  slow: {{model: 'slow:m'}}
  keyless: {{model: 'groq:m'}}
"
    );
    let rig = Rig::start(Engine::Sqlite, &yaml).await;
    let stalls = rig.mock.script([say("one two").held_after(1, &Gate::default())]);
    let cause = async |agent| failure(&rig.ask(&rig.thread().await, agent, &stalls).await);

    let gone = cause("gone").await;
    assert!(gone.contains(&format!("`gone` could not be reached at http://{address}: Connection refused")), "{gone}");
    assert!(!(gone + rig.node.log().as_str()).contains("hunter2"));
    assert!(cause("slow").await.contains("sent nothing for 200ms, its `read_timeout`"));
    let keyless = json!({ "assistant_id": "keyless", "input": user("hi") });
    assert!(rig.post("/runs/wait", keyless).await.body.to_string().contains("GROQ_API_KEY"));
}

#[tokio::test]
async fn a_key_that_the_provider_repeats_reaches_no_client_or_log() {
    let provider = Provider::start(|_| refuses(StatusCode::UNAUTHORIZED, "Bad key: sk-not-for-clients")).await;
    let rig = provider.rig("openai-chat").await;
    assert!(failure(&rig.ask(&rig.thread().await, "a", "hi").await).ends_with("answered 401: Bad key: ***"));
    assert_eq!(provider.seen()[0].headers["authorization"], "Bearer sk-not-for-clients");
    assert!(!rig.node.log().contains("sk-not-for-clients"));
}

#[tokio::test]
async fn an_extra_body_that_the_provider_repeats_reaches_no_client() {
    let provider = Provider::start(|_| refuses(StatusCode::BAD_REQUEST, "Unknown field: gateway-token")).await;
    let config = format!(
        "providers: {{p: {{api: openai-chat, base_url: '{}', api_key: k}}}}\n\
         agents: {{a: {{model: {{name: 'p:m', extra_body: {{via: {{keys: [gateway-token]}}}}}}}}}}",
        provider.url
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    assert!(failure(&rig.ask(&rig.thread().await, "a", "hi").await).ends_with("answered 400: Unknown field: ***"));
}

on_both_databases!(reasoning_outlives_a_pause_and_a_restart_and_stays_with_its_provider);

async fn reasoning_outlives_a_pause_and_a_restart_and_stays_with_its_provider(engine: Engine) {
    let yaml = "
agents:
  claude: {model: 'mock-anthropic:claude-sonnet-4-6', tools: [record], interrupt_on: {record: true}}
  other: {model: 'mock:plain', tools: [record]}
";
    let mut rig = Rig::start(engine, yaml).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([record("k").thinking("I wonder"), say("done")]));
    rig.ask(&thread, "claude", &script).await;
    rig.restart().await;
    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "done");
    let thought = json!({ "type": "thinking", "thinking": "I wonder", "signature": "signed:I wonder" });
    assert_eq!(rig.mock.requests(&script)[1]["messages"][1]["content"][0], thought);

    let [elsewhere, back] = [(); 2].map(|()| rig.mock.script([say("yes")]));
    assert_eq!(answer(&rig.ask(&thread, "other", &elsewhere).await), "yes");
    assert!(!rig.mock.requests(&elsewhere)[0].to_string().contains("I wonder"));
    rig.ask(&thread, "claude", &back).await;
    assert_eq!(rig.mock.requests(&back)[0]["messages"][1]["content"][0], thought);
}

#[tokio::test]
async fn a_refused_image_costs_one_retry_and_stays_in_the_thread() {
    let provider = Provider::start(|body| match body.contains("QkFE") {
        true => refuses(StatusCode::BAD_REQUEST, "Could not process image"),
        false => chat_says(json!({ "content": "ok" })),
    })
    .await;
    let rig = provider.rig("openai-chat").await;
    let thread = rig.thread().await;
    let mut values = Value::Null;
    for data in ["QkFE", "R09PRA=="] {
        let image = json!({ "type": "image", "mimeType": "image/png", "data": data, "metadata": { "name": "a.png" } });
        let input = json!({ "messages": [{ "role": "user", "content": [image] }] });
        values = rig.wait(&thread, json!({ "assistant_id": "a", "input": input })).await;
        assert_eq!(answer(&values), "ok");
    }
    let seen = provider.seen();
    assert_eq!(seen.len(), 3);
    assert!(seen[2].body.contains("[a.png (image/png) is left out") && seen[2].body.contains("base64,R09PRA=="));
    assert_eq!(values["messages"][0]["content"][0]["data"], "QkFE");
}

#[tokio::test]
async fn a_refused_signature_costs_one_retry() {
    let provider = Provider::start(|body| {
        if body.contains("STALE") {
            return refuses(StatusCode::BAD_REQUEST, "Invalid `signature` in `thinking` block");
        }
        let signature = if body.contains("assistant") { "FRESH" } else { "STALE" };
        let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        events(&[
            start(0, json!({ "type": "thinking", "thinking": "", "signature": signature })),
            json!({ "type": "content_block_stop", "index": 0 }),
            start(1, json!({ "type": "text", "text": "ok" })),
            json!({ "type": "message_stop" }),
        ])
    })
    .await;
    let rig = provider.rig("anthropic").await;
    let thread = rig.thread().await;
    for _ in 0..3 {
        assert_eq!(answer(&rig.ask(&thread, "a", "hi").await), "ok");
    }
    let seen = provider.seen();
    assert_eq!((seen.len(), &*seen[3].route, seen[3].body.contains("FRESH")), (4, "/v1/messages", true));
    assert_eq!(seen[0].headers["x-api-key"], "sk-not-for-clients");
    assert_eq!(seen[0].headers["anthropic-version"], "2023-06-01");
}

#[tokio::test]
async fn gemini_calls_a_tool_and_gets_its_signature_back() {
    let provider = Provider::start(|body| {
        let part = match body.contains("recorded k") && body.contains("SIGNED") {
            true => json!({ "text": "done" }),
            false => {
                json!({ "functionCall": { "name": "record", "args": { "key": "k" } }, "thoughtSignature": "SIGNED" })
            }
        };
        events(&[json!({ "candidates": [{ "content": { "parts": [part] }, "finishReason": "STOP" }] })])
    })
    .await;
    let rig = provider.rig("gemini").await;
    assert_eq!(texts(&rig.ask(&rig.thread().await, "a", "hi").await), ["hi", "", "recorded k", "done"]);
    let first = &provider.seen()[0];
    assert_eq!(first.route, "/models/m:streamGenerateContent?alt=sse");
    assert_eq!(first.headers["x-goog-api-key"], "sk-not-for-clients");
}

#[tokio::test]
async fn responses_calls_a_tool_and_gets_its_reasoning_back() {
    let provider = Provider::start(|body| {
        let done = |item| json!({ "type": "response.output_item.done", "item": item });
        let item = match body.contains("recorded k") && body.contains("SEALED") {
            true => json!({ "type": "message", "content": [{ "type": "output_text", "text": "done" }] }),
            false => {
                json!({ "type": "function_call", "call_id": "c", "name": "record", "arguments": "{\"key\":\"k\"}" })
            }
        };
        let thought = json!({ "type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "SEALED" });
        events(&[done(thought), done(item), json!({ "type": "response.completed" })])
    })
    .await;
    let rig = provider.rig("openai-responses").await;
    assert_eq!(texts(&rig.ask(&rig.thread().await, "a", "hi").await), ["hi", "", "recorded k", "done"]);
    assert_eq!(provider.seen()[0].route, "/responses");
}

#[tokio::test]
async fn calls_over_a_providers_limit_wait_their_turn() {
    let yaml = "
providers:
  narrow: {api: openai-chat, base_url: '${MOCK_URL}/v1', max_concurrent: 1}
agents:
  first: {model: 'narrow:a'}
  second: {model: 'narrow:b'}
  free: {model: 'mock:plain'}
";
    let (rig, gate) = (Rig::start(Engine::Sqlite, yaml).await, Gate::default());
    let (holding, waiting) = (rig.thread().await, rig.thread().await);
    let held = rig.begin(&holding, "first", &rig.mock.script([say("late").held(&gate)])).await;
    gate.reached().await;

    let script = rig.mock.script([say("next")]);
    let mut stream = rig.stream(&waiting, json!({ "assistant_id": "second", "input": user(&script) })).await;
    stream.until(|frame| frame.event == "values").await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "free", "hi").await), "ok");
    assert!(rig.mock.requests(&script).is_empty());

    rig.cancel(&holding, &held, "interrupt").await;
    assert_eq!(answer(&rig.join(&waiting, &stream.run_id()).await), "next");
}
