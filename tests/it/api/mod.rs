//! The HTTP API: above all, each place where docs/compatibility.md says that we differ.

mod approvals;
mod browsing;
mod crons;
mod errors;
mod input;
mod protocol;
mod resources;
mod runs;
mod service;
mod state;
mod strategies;
mod streams;
mod webhooks;

use crate::support::*;

const NOBODY: &str = "00000000-0000-4000-8000-000000000000";

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

/// A field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

fn approve() -> Value {
    json!({ "decisions": [{ "type": "approve" }] })
}

/// A thread of `guarded` that waits for permission to record a key, and then says "done".
async fn paused(rig: &Rig, key: &str) -> String {
    let thread = rig.thread().await;
    rig.ask(&thread, "guarded", &rig.mock.script([record(key), say("done")])).await;
    thread
}

async fn status(api: &Api, thread: &str) -> Value {
    api.get(&format!("/threads/{thread}")).await.ok()["status"].take()
}
