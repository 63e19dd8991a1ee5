use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;

use super::*;

const MODELS: &str = "
providers:
  once: {api: openai-chat, base_url: '${MOCK_URL}/v1', max_retries: 0}
agents:
  retries: {model: 'once:a', middleware: [{model_retry: {initial_delay: 0}}]}
  strict: {model: 'once:a', middleware: [{model_retry: {initial_delay: 0, max_retries: 1, on_failure: error}}]}
  falls_back:
    model: once:a
    tools: [record]
    middleware: [{model_fallback: {models: ['once:b', 'mock-anthropic:c']}}]
  choosy: {model: 'once:a', middleware: [{model_fallback: {models: ['once:b'], fallback_on: [transient]}}]}
";

#[tokio::test]
async fn a_model_call_is_retried_only_while_it_may_yet_work() {
    let rig = Rig::start(Engine::Sqlite, MODELS).await;
    assert_eq!(answer(&play(&rig, "retries", [say("at last").failing(503, 2)]).await), "at last");
    let gave_up = answer(&play(&rig, "retries", [say("never").failing(503, 3)]).await);
    assert!(gave_up.contains("failed after 3 attempts") && gave_up.contains("503"), "{gave_up}");
    assert!(failure(&play(&rig, "retries", [say("never").failing(400, 1)]).await).contains("400"));
    assert!(failure(&play(&rig, "strict", [say("never").failing(503, 2)]).await).contains("503"));
}

#[tokio::test]
async fn each_call_starts_with_the_first_model_and_falls_back_in_order() {
    let rig = Rig::start(Engine::Sqlite, MODELS).await;
    let script = rig.mock.script([say("one two").and(record("k")).cut_after(1, 2), say("done")]);
    let values = rig.ask(&rig.thread().await, "falls_back", &script).await;
    assert_eq!(texts(&values)[1..], ["one two", "recorded k", "done"]);
    assert_eq!(values["messages"][1]["response_metadata"]["model_name"], "c");
    let asked: Vec<_> = (rig.mock.requests(&script).iter())
        .map(|request| (text(&request["model"]), request.to_string().contains("cache_control")))
        .collect();
    assert_eq!(asked, [("a".into(), false), ("b".into(), false), ("c".into(), true), ("a".into(), false)]);

    assert!(failure(&play(&rig, "falls_back", [say("never").failing(401, 3)]).await).contains("`mock-anthropic`"));
    assert!(failure(&play(&rig, "choosy", [say("never").failing(401, 1)]).await).contains("401"));
}

#[tokio::test]
async fn a_tool_call_is_retried_under_one_key_unless_that_is_pointless_or_unsafe() {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = keys.clone();
    let flaky = async move |Path(status): Path<u16>, headers: HeaderMap| {
        seen.lock().push(headers["idempotency-key"].clone());
        if seen.lock().len() < 3 { StatusCode::from_u16(status).unwrap() } else { StatusCode::OK }
    };
    let routes = Router::new().route("/stuck", post(std::future::pending::<()>)).route("/{status}", post(flaky));
    let url = serve(routes).await;
    let config = format!(
        "
tools:
  busy: {{description: d, http: {{url: '{url}/503'}}}}
  missing: {{description: d, http: {{url: '{url}/404'}}}}
  stuck: {{description: d, http: {{url: '{url}/stuck', timeout: 0.1}}}}
  stuck_read: {{description: d, http: {{url: '{url}/stuck', timeout: 0.1}}, idempotent: true}}
agents:
  a: {{model: 'mock:m', tools: [busy, missing, stuck, stuck_read, fail], middleware: [{{tool_retry: {{initial_delay: 0}}}}]}}
  strict:
    model: mock:m
    tools: [busy, fail]
    middleware: [{{tool_retry: {{initial_delay: 0, on_failure: error, tools: ['fa*']}}}}]
"
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let result = async |agent, tool| {
        keys.lock().clear();
        answer(&play(&rig, agent, [call(tool, json!({})), echo()]).await)
    };

    assert_eq!(result("a", "busy").await, "HTTP 200 OK");
    let sent = keys.lock().clone();
    assert_eq!(sent, vec![sent[0].clone(); 3]);
    assert!(result("a", "fail").await.starts_with("`fail` failed after 3 attempts: HTTP 500"));
    assert!(result("a", "missing").await.starts_with("HTTP 404"));
    assert!(result("a", "stuck").await.starts_with("The request timed out"));
    assert!(result("a", "stuck_read").await.starts_with("`stuck_read` failed after 3 attempts"));
    assert!(result("strict", "busy").await.starts_with("HTTP 503"));
    assert!(failure(&play(&rig, "strict", [call("fail", json!({}))]).await).starts_with("ToolError: `fail` failed"));
}
