//! Scripts and webhooks.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::post,
};
use parking_lot::Mutex;

use super::*;

const PROBE: &str = r#"
agents:
  a:
    model: mock:plain
    tools: [record]
    state: {turns: {schema: {type: integer}}}
    middleware:
      - script:
          name: custom_probe
          source: |
            fn before_model(run) {
              let last = run.state.messages[-1];
              if last.type == "human" && last.content == "stop" {
                return #{ jump_to: "end", update: #{ messages: [#{ role: "ai", content: "Stopped." }] } };
              }
              if last.content == "forbidden" { return #{ refuse: "Not that." }; }
              if last.content == "misfit" { return #{ update: #{ turns: "many" } }; }
              while last.content == "spin" {}
              let turns = (run.state.turns ?? 0) + 1;
              #{ update: #{ turns: turns }, emit: [#{ turn: turns, who: run.context.who }] }
            }
"#;

#[tokio::test]
async fn a_script_is_a_node_that_updates_state_emits_jumps_and_refuses() {
    let rig = Rig::start(Engine::Sqlite, PROBE).await;
    let graph = rig.get("/assistants/a/graph").await.ok();
    let mut edges = graph["edges"].as_array().unwrap().iter();
    let after_repair = edges.find(|edge| edge["source"] == "PatchToolCallsMiddleware.before_agent").unwrap();
    assert_eq!(after_repair["target"], "custom_probe.before_model");

    let (thread, script) = (rig.thread().await, rig.mock.script([record("k")]));
    let request =
        json!({ "assistant_id": "a", "input": user(&script), "context": { "who": "ann" }, "stream_mode": "custom" });
    let frames = rig.stream(&thread, request).await.all().await;
    assert_eq!(json!(payloads(&frames, "custom")), json!([{ "turn": 1, "who": "ann" }, { "turn": 2, "who": "ann" }]));
    assert_eq!(rig.values(&thread).await["turns"], 2);

    assert_eq!(answer(&rig.ask(&thread, "a", "stop").await), "Stopped.");
    assert_eq!(failure(&rig.ask(&thread, "a", "forbidden").await), "RefusedError: Not that.");
    assert!(failure(&rig.ask(&thread, "a", "misfit").await).contains("does not fit its schema"));
    let endless = failure(&rig.ask(&thread, "a", "spin").await);
    assert!(endless.contains("`custom_probe.before_model` failed") && endless.contains("operations"), "{endless}");
    assert!(rig.mock.requests("").is_empty());
}

#[tokio::test]
async fn a_hook_is_not_given_the_secret_fields_of_the_context() {
    let middleware = "{script: {name: s, source: 'fn before_agent(run) { #{ refuse: run.context.to_json() } }'}}";
    let schema = "context_schema: {properties: {token: {type: string, secret: true}}}";
    let mut site = Site::new(Engine::Sqlite, &format!("agents:\n{}", agent("a", middleware, schema))).await;
    site.env.push(("HARNESSD_SECRET_KEY".into(), "5e".repeat(32)));
    let rig = Rig::on(site).await;
    let request = json!({ "assistant_id": "a", "input": user("Hi"), "context": { "team": "red", "token": "hunter2" } });
    assert_eq!(failure(&rig.wait(&rig.thread().await, request).await), r#"RefusedError: {"team":"red"}"#);
}

const GUARD: &str = r#"
private fn key_of(run) { run.tool_call.args.key }

fn before_tool(run) {
  switch key_of(run) {
    "refused" => #{ refuse: "No." },
    "misspelt" => #{ refuze: "No." },
    "known" => #{ result: "From memory." },
    "short" => #{ tool_call: #{ args: #{ key: "long" } } },
    _ => (),
  }
}

fn after_tool(run) {
  if key_of(run) == "loud" { #{ result: run.result.content.to_upper() } }
}
"#;

async fn guarded(more: &str) -> Rig {
    let middleware = "{script: {name: guard, file: guard.rhai, tools: [record], apply_to_subagents: true}}";
    let site = Site::new(Engine::Sqlite, &format!("agents:\n{}", agent("a", middleware, more))).await;
    site.write("config/guard.rhai", GUARD);
    Rig::on(site).await
}

#[tokio::test]
async fn a_script_refuses_rewrites_and_answers_calls_in_subagents_too() {
    let mut rig = guarded("").await;
    let keys = ["refused", "misspelt", "known", "short", "loud"];
    let said = texts(&play(&rig, "a", [keys.map(record).into_iter().reduce(Step::and).unwrap()]).await);
    assert_eq!(said[2], "This call was refused, so it did not run: No.");
    assert!(said[3].contains("unknown field `refuze`"), "{said:?}");
    assert_eq!(said[4..7], ["From memory.", "recorded long", "RECORDED LOUD"]);

    let delegated = task("general-purpose", &rig.mock.script([record("refused"), echo()]));
    assert_eq!(answer(&play(&rig, "a", [delegated, echo()]).await), said[2]);
    assert_eq!(keys.map(|key| rig.mock.ledger(key).len()), [0, 0, 0, 0, 1]);

    let before = rig.get("/agents/a").await.ok();
    rig.site.write("config/guard.rhai", "fn before_tool(run) {}");
    rig.restart().await;
    assert_ne!(rig.get("/agents/a").await.ok()["fingerprint"], before["fingerprint"]);
}

#[tokio::test]
async fn an_approval_does_not_cover_the_call_that_a_script_makes_of_it() {
    let rig = guarded("interrupt_on: {record: true}").await;
    let thread = rig.thread().await;
    rig.ask(&thread, "a", &rig.mock.script([record("short")])).await;
    rig.approve(&rig.approval(&thread).await).await;

    let second = rig.approval(&thread).await;
    assert_eq!(second["action_requests"][0]["args"], json!({ "key": "long" }));
    assert!(rig.mock.ledger("long").is_empty());
    assert_eq!(texts(&rig.approve(&second).await)[2], "recorded long");
}

#[tokio::test]
async fn a_webhook_is_asked_at_each_hook_and_its_answers_apply() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = asked.clone();
    let hook = async move |headers: HeaderMap, Json(run): Json<Value>| {
        assert_eq!(headers["authorization"], "Bearer hunter2");
        seen.lock().push(run.clone());
        let mut last = run["state"]["messages"][0].clone();
        match run["hook"].as_str().unwrap() {
            "before_tool" => Json(json!({ "tool_call": { "args": { "key": "new" } } })).into_response(),
            "after_model" if last["content"] == "ok" => {
                last["content"] = "fine".into();
                Json(json!({ "update": { "messages": [last] } })).into_response()
            }
            _ => StatusCode::NO_CONTENT.into_response(),
        }
    };
    let url = serve(Router::new().route("/", post(hook))).await;
    let hooks = ["before_agent", "before_model", "after_model", "before_tool", "after_tool", "after_agent"];
    let options = json!({
        "name": "policy", "url": url, "hooks": hooks, "headers": { "authorization": "Bearer hunter2" }, "last_messages": 1,
    });
    let rig = rig_of(&[agent("a", &json!({ "webhook": options }).to_string(), "")]).await;

    assert_eq!(texts(&play(&rig, "a", [record("old")]).await)[2..], ["recorded new", "fine"]);
    assert!(!rig.get("/agents/a").await.ok().to_string().contains("hunter2"));
    let asked = asked.lock();
    assert_eq!(
        asked.iter().map(|run| text(&run["hook"])).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 1, 2, 5].map(|at| hooks[at])
    );
    assert_eq!(asked[4]["result"], json!({ "content": "recorded new", "status": "success" }));
    assert_eq!([&asked[4]["middleware"], &asked[4]["agent"], &asked[4]["user"]], ["policy", "a", "local"]);
}

#[tokio::test]
async fn a_guard_that_fails_or_is_silent_refuses() {
    let routes = Router::new()
        .route("/broken", post(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/silent", post(std::future::pending::<()>))
        .route("/page", post(async || "<html>"));
    let url = serve(routes).await;
    let guard =
        |name, path, options| agent(name, &format!("{{webhook: {{name: g, url: '{url}/{path}', {options}}}}}"), "");
    let rig = rig_of(&[
        guard("broken", "broken", "hooks: [before_tool]"),
        guard("silent", "silent", "hooks: [before_tool], timeout: 0.1"),
        guard("page", "page", "hooks: [before_tool]"),
        guard("late", "broken", "hooks: [after_tool]"),
        guard("early", "broken", "hooks: [before_model]"),
        guard("watcher", "broken", "hooks: [before_model, before_tool], on_error: ignore"),
    ])
    .await;

    for (agent, said, executions) in [
        ("broken", "did not run: the hook `g.before_tool` failed: its server answered 500", 0),
        ("silent", "timed out", 0),
        ("page", "is not JSON", 0),
        ("late", "its result is withheld", 1),
        ("watcher", "recorded watcher", 1),
    ] {
        let result = answer(&play(&rig, agent, [record(agent), echo()]).await);
        assert!(result.contains(said), "{result}");
        assert_eq!(rig.mock.ledger(agent).len(), executions);
    }
    assert!(failure(&play(&rig, "early", []).await).starts_with("MiddlewareError"));
}
