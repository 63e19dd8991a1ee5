//! Questions, client tools, callbacks, timers and kept calls, as docs/waits.md has them.

mod callbacks;
mod client_tools;
mod kept;
mod operating;
mod questions;
mod timers;

use crate::support::*;

/// `export` and `refund` write to the mock's ledger.
const CONFIG: &str = "
public_url: https://agents.example.com/base/
tools:
  get_cart: {description: Read the cart., parameters: {type: object}, client: true}
  refund:
    description: Refund.
    parameters: {type: object}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-shop: '{context.shop}', x-agent: '{agent}'}}
  export:
    description: Export.
    parameters: {type: object}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-callback: '{callback_url}'}}
    callback: {timeout: 7200}
agents:
  support:
    model: mock:plain
    tools: [ask_user, sleep, get_cart, export, refund, record]
    interrupt_on: {refund: {on_new_input: keep}, record: true}
    client_tools: true
  other: {model: 'mock:plain'}
";

const SHOP: &str = "north";

async fn start(engine: Engine) -> Rig {
    Rig::start(engine, CONFIG).await
}

fn ask_user(question: &str) -> Step {
    call("ask_user", json!({ "question": question }))
}

fn sleep(seconds: f64) -> Step {
    call("sleep", json!({ "seconds": seconds }))
}

fn keyed(tool: &str, key: &str) -> Step {
    call(tool, json!({ "key": key }))
}

/// A new thread on which `support` has made these replies until it waits, and the run's result.
async fn waiting(rig: &Rig, replies: impl IntoIterator<Item = Step>) -> (String, Value) {
    let (thread, input) = (rig.thread().await, user(rig.mock.script(replies)));
    let result =
        rig.wait(&thread, json!({ "assistant_id": "support", "input": input, "context": { "shop": SHOP } })).await;
    (thread, result)
}

async fn resume(rig: &Rig, thread: &str, resume: Value) -> Reply {
    let request = json!({ "assistant_id": "support", "command": { "resume": resume } });
    rig.post(&format!("/threads/{thread}/runs/wait"), request).await
}

/// The status and the text of each tool result.
fn results(values: &Value) -> Vec<(String, String)> {
    let results = values["messages"].as_array().unwrap().iter().filter(|message| message["type"] == "tool");
    results.map(|result| (text(&result["status"]), text(&result["content"]))).collect()
}

fn success(content: &str) -> (String, String) {
    ("success".to_owned(), content.to_owned())
}

async fn status(rig: &Rig, thread: &str) -> String {
    text(&rig.get(&format!("/threads/{thread}")).await.ok()["status"])
}

async fn status_of(rig: &Rig, wait: &Value) -> String {
    text(&rig.get(&format!("/waits/{}", text(&wait["wait_id"]))).await.ok()["status"])
}

/// Waits for the thread to come to rest, and gives its values.
async fn at_rest(rig: &Rig, thread: &str) -> Value {
    eventually("the thread is idle", async || (status(rig, thread).await == "idle").then_some(())).await;
    rig.values(thread).await
}

/// A run that is queued but does not begin, and so holds back those behind it.
async fn block_queue(rig: &Rig, thread: &str) -> String {
    let request = json!({ "assistant_id": "support", "after_seconds": 3600 });
    text(&rig.post(&format!("/threads/{thread}/runs"), request).await.ok()["run_id"])
}
