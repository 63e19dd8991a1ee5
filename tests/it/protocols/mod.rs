//! AG-UI, Chat Completions and A2A, by hand: what their official clients, which have suites of their own, do not reach.

mod a2a;
mod a2a_subagents;
mod agui;
mod chat;

use reqwest::Method;

use crate::support::*;

const CONFIG: &str = "
agents:
  basic: {model: 'mock:plain', tools: [record, ask_user, sleep], client_tools: true}
  guarded: {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
  keeper: {model: 'mock:plain', tools: [record], interrupt_on: {record: {on_new_input: keep}}}
  planner:
    model: 'mock:plain'
    tools: [record]
    state:
      city: {}
      log: {reducer: append, from_tools: [record]}
  typed: {model: 'mock:plain', response_format: {title: answer, type: object, properties: {n: {type: integer}}}}
";

async fn all_threads(api: &Api) -> Vec<Value> {
    api.post("/threads/search", json!({ "limit": 100 })).await.ok().as_array().unwrap().clone()
}

async fn only_thread(api: &Api) -> String {
    let threads = all_threads(api).await;
    assert_eq!(threads.len(), 1, "{threads:?}");
    text(&threads[0]["thread_id"])
}

/// A second node, where the database allows one.
async fn other_node(rig: &Rig, engine: &Engine) -> Option<Node> {
    if *engine == Engine::Sqlite { None } else { Some(rig.site.node().await) }
}
