//! A scripted provider that speaks OpenAI Chat Completions and Anthropic Messages, and three HTTP tools.
//!
//! A user message that [`Mock::script`] made decides the replies after it. The position is read back
//! from the call ids in the request, so it survives restarts and summaries. Anything else is answered "ok".

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Gate, Step, say};

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    log: Shared,
}

type Shared = Arc<Mutex<Log>>;

#[derive(Default)]
struct Log {
    scripts: Vec<Vec<Step>>,
    /// The script and step that each request was for, and its body.
    requests: Vec<(Option<(usize, usize)>, Value)>,
    attempts: HashMap<(usize, usize), usize>,
    ledger: HashMap<String, Vec<Execution>>,
    holds: HashMap<String, Gate>,
    serial: usize,
}

/// One arrival of a call at the `record` tool.
#[derive(Debug, Clone)]
pub struct Execution {
    pub args: Value,
    pub headers: HeaderMap,
}

impl Mock {
    pub async fn start() -> Self {
        let log = Shared::default();
        let routes = Router::new()
            .route("/v1/chat/completions", post(|state, body| reply(Api::OpenAi, state, body)))
            .route("/v1/messages", post(|state, body| reply(Api::Anthropic, state, body)))
            .route("/tools/record", post(record))
            .route("/tools/blob", post(|Json(args): Json<Value>| async move { prose(args["size"].as_u64().unwrap()) }))
            .route("/tools/fail", post(|| async { (StatusCode::INTERNAL_SERVER_ERROR, "scripted tool failure") }));
        Self { url: serve(routes.layer(DefaultBodyLimit::disable()).with_state(log.clone())).await, log }
    }

    /// The text of a user message, or of a task's description, that gets these replies.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) -> String {
        let scripts = &mut self.log.lock().scripts;
        scripts.push(steps.into_iter().collect());
        format!("@script:{}", scripts.len() - 1)
    }

    /// The bodies of the requests for a script. With `""`, of those for none.
    pub fn requests(&self, script: &str) -> Vec<Value> {
        let (log, wanted) = (self.log.lock(), script_number(script));
        log.requests
            .iter()
            .filter(|(place, _)| place.map(|(script, _)| script) == wanted)
            .map(|(_, body)| body.clone())
            .collect()
    }

    /// For a test that makes more requests than memory holds.
    pub fn forget_requests(&self) {
        self.log.lock().requests.clear();
    }

    /// Every execution of `record` with this key.
    pub fn ledger(&self, key: &str) -> Vec<Execution> {
        self.log.lock().ledger.get(key).cloned().unwrap_or_default()
    }

    /// The path of the callback that `record` was sent as `x-callback` with this key.
    pub fn callback_path(&self, key: &str) -> String {
        self.callback_paths(key).remove(0)
    }

    /// The same for each time that it was sent.
    pub fn callback_paths(&self, key: &str) -> Vec<String> {
        let path_in = |url: &str| url[url.find("/callbacks/").unwrap()..].to_owned();
        self.ledger(key).iter().map(|execution| path_in(execution.headers["x-callback"].to_str().unwrap())).collect()
    }

    /// From now on, `record` with this key is counted on arrival and then waits at the gate.
    pub fn hold(&self, key: &str) -> Gate {
        self.log.lock().holds.entry(key.into()).or_default().clone()
    }
}

/// How often each key has reached the ledger.
pub fn sent<const N: usize>(mock: &Mock, keys: [&str; N]) -> [usize; N] {
    keys.map(|key| mock.ledger(key).len())
}

/// Serves some routes on a free port until the test ends, and gives their URL.
pub async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).into_future());
    url
}

async fn record(State(log): State<Shared>, headers: HeaderMap, Json(args): Json<Value>) -> String {
    let key = args["key"].as_str().unwrap().to_owned();
    let takes = args["sleep_ms"].as_u64().map(Duration::from_millis);
    log.lock().ledger.entry(key.clone()).or_default().push(Execution { args, headers });
    if let Some(takes) = takes {
        tokio::time::sleep(takes).await;
    }
    let gate = log.lock().holds.get(&key).cloned();
    if let Some(gate) = gate {
        gate.pass().await;
    }
    format!("recorded {key}")
}

/// Lines of text that compress about as badly as real ones.
fn prose(size: u64) -> String {
    let word =
        |n: u64| format!("{}{}", &uuid::Uuid::new_v4().simple().to_string()[..7], if n % 8 == 7 { '\n' } else { ' ' });
    (0..=size / 8).map(word).collect::<String>()[..size as usize].to_owned()
}

#[derive(Clone, Copy, PartialEq)]
enum Api {
    OpenAi,
    Anthropic,
}

/// A piece of a history, the same for both APIs.
enum Turn {
    User(String),
    Reply(Vec<String>),
    Result { call: String, text: String },
}

fn text_of(content: &Value) -> String {
    let blocks = || content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str()).collect();
    content.as_str().map_or_else(blocks, Into::into)
}

fn turns(body: &Value) -> Vec<Turn> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut turns = Vec::new();
    for message in items(&body["messages"]) {
        let (content, blocks) = (&message["content"], items(&message["content"]));
        match message["role"].as_str().unwrap() {
            "assistant" => {
                let calls =
                    blocks.into_iter().filter(|block| block["type"] == "tool_use").chain(items(&message["tool_calls"]));
                turns.push(Turn::Reply(calls.map(|call| text(&call["id"])).collect()));
            }
            "tool" => turns.push(Turn::Result { call: text(&message["tool_call_id"]), text: text_of(content) }),
            // Chat Completions carries a result's media in a user message.
            "user" if text_of(content).starts_with("From the result of") => {}
            "user" if content.is_string() => turns.push(Turn::User(text(content))),
            "user" => turns.extend(blocks.iter().filter_map(|block| match block["type"].as_str()? {
                "tool_result" => {
                    Some(Turn::Result { call: text(&block["tool_use_id"]), text: text_of(&block["content"]) })
                }
                _ => Some(Turn::User(block["text"].as_str()?.into())),
            })),
            _ => {}
        }
    }
    turns
}

/// A script is named at the start of a text or, as for a fork, of its last line.
fn script_number(text: &str) -> Option<usize> {
    let named = [text, text.lines().next_back()?].into_iter().find_map(|part| part.strip_prefix("@script:"));
    named?.split_whitespace().next()?.parse().ok()
}

/// The script that the end of a history belongs to, and the step that is due.
fn place(turns: &[Turn]) -> Option<(usize, usize)> {
    turns.iter().rev().find_map(|turn| match turn {
        Turn::User(text) => Some(script_number(text).map(|script| (script, 0))),
        Turn::Reply(calls) => {
            let mut numbers =
                calls.first()?.strip_prefix("call_s")?.split('_').map(|number| number.parse::<usize>().ok());
            Some(Some((numbers.next()??, numbers.next()?? + 1)))
        }
        Turn::Result { .. } => None,
    })?
}

/// Like the real services, it refuses a call without a result and a result without a call.
fn is_paired(turns: &[Turn]) -> bool {
    let mut waiting = Vec::new();
    let sound = turns.iter().all(|turn| match turn {
        Turn::Result { call, .. } => waiting.extract_if(.., |due| due == call).count() == 1,
        Turn::Reply(calls) => std::mem::replace(&mut waiting, calls.clone()).is_empty(),
        Turn::User(_) => waiting.is_empty(),
    });
    sound && waiting.is_empty()
}

fn refusal(status: u16, message: &str) -> Response {
    let error = json!({ "type": "error", "error": { "type": "api_error", "message": message } });
    (StatusCode::from_u16(status).unwrap(), [("retry-after-ms", "1")], Json(error)).into_response()
}

async fn reply(api: Api, State(log): State<Shared>, Json(body): Json<Value>) -> Response {
    let (turns, input_tokens) = (turns(&body), body.to_string().len() / 4);
    let window = body["model"].as_str().and_then(|model| model.strip_prefix("ctx-")?.parse::<usize>().ok());
    let (place, mut log) = (place(&turns), log.lock());
    log.requests.push((place, body));
    if !is_paired(&turns) {
        return refusal(400, "tool calls and results are not paired");
    } else if window.is_some_and(|window| input_tokens > window) {
        return refusal(400, "prompt is too long for this model's maximum context length");
    }
    let mut step = place.and_then(|(script, step)| log.scripts.get(script)?.get(step).cloned()).unwrap_or(say("ok"));
    let (script, number) = place.unwrap_or((usize::MAX, 0));
    let attempt = *log.attempts.entry((script, number)).and_modify(|attempts| *attempts += 1).or_default();
    if let Some((status, _)) = step.fail.filter(|(_, times)| attempt < *times) {
        return refusal(status, "scripted failure");
    }
    if step.echo {
        let results = turns
            .iter()
            .rev()
            .map_while(|turn| if let Turn::Result { text, .. } = turn { Some(&**text) } else { None });
        step.words = say(&results.collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("\n")).words;
    }
    let calls = step.calls.iter().map(|(name, args)| {
        log.serial += 1;
        [format!("call_s{script}_{number}_{}", log.serial), name.clone(), args.replace("{n}", &number.to_string())]
    });
    let calls: Vec<_> = calls.collect();
    let [before, words, after] =
        if api == Api::OpenAi { openai_events } else { anthropic_events }(&step, &calls, input_tokens);

    let (hold, pace, opening) = (step.hold, step.pace, before.len());
    let sent = step.cut.filter(|(_, times)| attempt < *times).map_or(usize::MAX, |(words, _)| opening + words);
    let events =
        stream::iter([before, words, after].concat().into_iter().take(sent).enumerate()).then(move |(index, event)| {
            let gate = hold.clone().filter(|(words, _)| index == opening + words);
            async move {
                if let Some((_, gate)) = gate {
                    gate.pass().await;
                }
                if let Some(pace) = pace {
                    tokio::time::sleep(pace).await;
                }
                let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
                let data = event.as_str().map_or_else(|| event.to_string(), Into::into);
                Ok::<_, std::convert::Infallible>(format!("{name}data: {data}\n\n"))
            }
        });
    ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
}

/// The events before the words, one for each word, and those after.
fn openai_events(step: &Step, calls: &[[String; 3]], input_tokens: usize) -> [Vec<Value>; 3] {
    let delta = |delta: Value| json!({ "choices": [{ "index": 0, "delta": delta }] });
    let finish = if step.out_of_tokens { "length" } else { ["stop", "tool_calls"][calls.len().min(1)] };
    let usage = json!({ "prompt_tokens": input_tokens, "completion_tokens": step.words.len() + calls.len() });
    let calls = calls.iter().enumerate().map(|(index, [id, name, args])| {
        delta(json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": args } }] }))
    });
    let end = json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish }], "usage": usage });
    [
        vec![delta(json!({ "role": "assistant", "reasoning_content": step.thinking }))],
        step.words.iter().map(|word| delta(json!({ "content": word }))).collect(),
        calls.chain([end, json!("[DONE]")]).collect(),
    ]
}

fn anthropic_events(step: &Step, calls: &[[String; 3]], input_tokens: usize) -> [Vec<Value>; 3] {
    let start =
        |index: usize, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: usize, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let stop = |index: usize| json!({ "type": "content_block_stop", "index": index });
    let mut before = vec![json!({ "type": "message_start", "message": { "usage": { "input_tokens": input_tokens } } })];
    if let Some(thought) = &step.thinking {
        before.extend([
            start(0, json!({ "type": "thinking", "thinking": "" })),
            delta(0, json!({ "type": "thinking_delta", "thinking": thought })),
            delta(0, json!({ "type": "signature_delta", "signature": format!("signed:{thought}") })),
            stop(0),
        ]);
    }
    let text = usize::from(step.thinking.is_some());
    before.push(start(text, json!({ "type": "text", "text": "" })));
    let mut after = vec![stop(text)];
    for (index, [id, name, args]) in (text + 1..).zip(calls) {
        after.push(start(index, json!({ "type": "tool_use", "id": id, "name": name, "input": {} })));
        after.extend([delta(index, json!({ "type": "input_json_delta", "partial_json": args })), stop(index)]);
    }
    let reason = if step.out_of_tokens { "max_tokens" } else { ["end_turn", "tool_use"][calls.len().min(1)] };
    let usage = json!({ "output_tokens": step.words.len() + calls.len() });
    after.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }));
    after.push(json!({ "type": "message_stop" }));
    [before, step.words.iter().map(|word| delta(text, json!({ "type": "text_delta", "text": word }))).collect(), after]
}
