//! `state`, `context_schema`, `tool_execution`, `cache` and `debug`.

use harnessd::{
    Extensions, Flow, Hook, Middleware, Object, RunError, Runtime, Tool, ToolError, ToolOutput, ToolSpec, async_trait,
};

use super::*;

on_both_databases!(
    a_thread_survives_any_change_to_its_state_keys,
    a_repeated_request_is_answered_from_the_database,
    one_users_cached_reply_never_answers_another
);

/// Writes the keys in its arguments, and gives what `secret` was.
struct Note;

#[async_trait]
impl Tool for Note {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("note", "Writes state keys.", json!({ "type": "object" }))
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        args.iter().try_for_each(|(key, value)| runtime.set(key, value.clone()))?;
        Ok(ToolOutput::success(runtime.get("secret").map_or(0, |secret| text(&secret).len()).to_string()))
    }
}

struct CountTurns;

#[async_trait]
impl Middleware for CountTurns {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeModel]
    }

    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let turns = runtime.get("turns").and_then(|turns| turns.as_u64()).unwrap_or(0);
        runtime.set("turns", json!(turns + 1)).map(|()| Flow::Continue)
    }
}

#[tokio::test]
async fn input_hooks_and_tools_write_state_keys_and_a_private_one_is_shown_to_nobody() {
    let config = "
agents:
  a:
    model: mock:plain
    tools: [note]
    middleware: [count]
    state:
      turns: {schema: {type: integer}}
      log: {reducer: append}
      facts: {reducer: merge}
      secret: {private: true}
";
    let site = Site::new(Engine::Sqlite, config).await;
    let api = site.embedded(&Extensions::default().tool(Note).middleware("count", CountTurns)).await;
    let (thread, note) = (api.thread().await, |args: Value| call("note", args));
    let below = site.mock.script([note(json!({ "log": ["subagent"], "secret": "hunter2-of-its-own" })), echo()]);
    let change = note(json!({ "log": "tool", "facts": { "old": null, "new": 2 }, "secret": "hunter22" }));
    let script = site.mock.script([change, task("general-purpose", &below), note(json!({}))]);
    let input = json!({ "messages": script, "log": ["input"], "facts": { "old": 0, "kept": 1 }, "secret": "hunter2" });
    let modes = ["values", "updates", "debug", "tasks", "checkpoints"];
    let request = json!({ "assistant_id": "a", "input": input, "stream_mode": modes, "stream_subgraphs": true });
    let frames = api.stream(&thread, request).await.all().await;

    let values = api.values(&thread).await;
    assert_eq!(outcomes(&values).map(|secret_length| secret_length.text), ["7", "0", "8"]);
    assert_eq!(values["log"], json!(["input", "tool", "subagent"]));
    assert_eq!([&values["facts"], &values["turns"]], [&json!({ "kept": 1, "new": 2 }), &json!(4)]);
    // The calls hold the later secrets as arguments, so only the first can be looked for.
    let shown = json!([frames.iter().map(|frame| &frame.data).collect::<Vec<_>>(), api.history(&thread).await]);
    assert!(!shown.to_string().contains("\"hunter2\"") && values.get("secret").is_none());

    let misfit = api.ask(&thread, "a", &site.mock.script([note(json!({ "turns": "many" }))])).await;
    assert!(text(&misfit["__error__"]["message"]).contains("`turns`"), "{misfit}");
}

#[tokio::test]
async fn a_key_can_keep_the_results_of_tools() {
    let config = "
tools:
  say: {description: Says it., parameters: {type: object, properties: {it: {type: string}}}, command: {argv: [printf, '%s', '{it}']}}
agents:
  a:
    model: mock:plain
    tools: [say, record, fail]
    state:
      heard: {reducer: append, from_tools: [say, record, fail]}
      last_number: {schema: {type: integer}, from_tools: [say]}
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let speak = |it: &str| call("say", json!({ "it": it }));
    let script = rig.mock.script([speak("42"), speak(r#"{"a": 1}"#), record("k"), call("fail", json!({}))]);
    let values = rig.ask(&rig.thread().await, "a", &script).await;

    assert_eq!([&values["heard"], &values["last_number"]], [&json!([42, { "a": 1 }, "recorded k"]), &json!(42)]);
    let [number, object, _, _] = outcomes(&values);
    assert_eq!(number.ok(), "42");
    object.says("not kept in the state: the value for `last_number`");
}

async fn a_thread_survives_any_change_to_its_state_keys(engine: Engine) {
    let config = |state: &str| format!("agents: {{a: {{model: 'mock:plain', state: {state}}}}}");
    let mut rig = Rig::start(engine, &config("{removed: {reducer: append}, changed: {}}")).await;
    let (thread, run) = (rig.thread().await, |input: Value| json!({ "assistant_id": "a", "input": input }));
    let before = rig.wait(&thread, run(json!({ "messages": "hi", "removed": [1], "changed": "text" }))).await;

    rig.site.configure(&config("{changed: {reducer: merge, schema: {type: object}}, added: {reducer: append}}"));
    rig.restart().await;
    assert_eq!(rig.values(&thread).await, before);
    let after = rig.wait(&thread, run(json!({ "messages": "again", "changed": { "a": 1 }, "added": [2] }))).await;

    assert_eq!(json!([after["removed"], after["changed"], after["added"]]), json!([[1], { "a": 1 }, [2]]));
}

#[tokio::test]
async fn a_checked_context_reaches_headers_and_namespaces_at_any_depth_but_never_the_model() {
    let config = "
tools:
  note:
    description: Notes.
    http: {url: '${MOCK_URL}/tools/record', headers: {x-tenant: '{context.tenant}'}}
agents:
  a:
    model: mock:plain
    tools: [note]
    backend: {type: store, namespace: [example.com, '{context.tenant}']}
    context_schema: {type: object, properties: {tenant: {enum: [acme]}}, required: [tenant]}
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let below = rig.mock.script([call("note", json!({ "key": "k" })).and(write("/a", "x"))]);
    let (thread, script) = (rig.thread().await, rig.mock.script([task("general-purpose", &below)]));
    let run = |context: Value| json!({ "assistant_id": "a", "input": user(&script), "context": context });

    let refusal = rig.post(&format!("/threads/{thread}/runs"), run(json!({ "tenant": "other" }))).await.refused(422);
    assert!(refusal.contains("`tenant`"), "{refusal}");
    rig.wait(&thread, run(json!({ "tenant": "acme" }))).await;

    assert_eq!(rig.mock.ledger("k")[0].headers["x-tenant"], "acme");
    assert_eq!(rig.get("/store/items?namespace=example%252Ecom.acme&key=/a").await.ok()["value"]["content"], "x");
    assert!(!json!([rig.mock.requests(&script), rig.mock.requests(&below)]).to_string().contains("acme"));
}

#[tokio::test]
async fn serial_calls_start_in_order_each_after_the_last_has_finished() {
    let config = "agents: {a: {model: 'mock:plain', tools: [record], tool_execution: serial}}";
    let mut rig = Rig::start(Engine::Sqlite, config).await;
    let (thread, [first, second]) = (rig.thread().await, ["1", "2"].map(|key| rig.mock.hold(key)));
    let run = rig.begin(&thread, "a", &rig.mock.script([record("1").and(record("2")).and(record("3"))])).await;

    first.reached().await;
    rig.state(&thread).await;
    assert!(rig.mock.ledger("2").is_empty());
    first.open();
    second.reached().await;
    rig.restart().await;

    // A call that still waited for its turn is not in doubt after a crash.
    let [finished, caught, waiting] = outcomes(&rig.join(&thread, &run).await);
    assert_eq!([finished.ok(), waiting.ok()], ["recorded 1", "recorded 3"]);
    caught.refused("unknown");
    assert_eq!(["1", "2", "3"].map(|key| rig.mock.ledger(key).len()), [1; 3]);
}

const CACHED: &str = "
agents:
  cached: {model: 'mock:plain', tools: [record], cache: {ttl: 3600}}
  warmer: {model: {name: 'mock:plain', temperature: 1}, tools: [record], cache: {ttl: 3600}}
  fleeting: {model: 'mock:plain', cache: {ttl: 0.05}}
";

async fn a_repeated_request_is_answered_from_the_database(engine: Engine) {
    let mut rig = Rig::start(engine, CACHED).await;
    let script = rig.mock.script([record("k"), say("all done")]);
    let first = rig.ask(&rig.thread().await, "cached", &script).await;
    rig.restart().await;

    let thread = rig.thread().await;
    let request = json!({ "assistant_id": "cached", "input": user(&script), "stream_mode": "messages-tuple" });
    assert_eq!(streamed_text(&rig.stream(&thread, request).await.all().await), "all done");
    let second = rig.values(&thread).await;
    assert_eq!(texts(&second), texts(&first));
    assert_ne!(each(&second, "id")[3], each(&first, "id")[3]);
    assert_eq!([&first, &second].map(|values| values["messages"][3]["usage_metadata"].is_object()), [true, false]);
    assert_eq!((rig.mock.requests(&script).len(), rig.mock.ledger("k").len()), (2, 2), "tools still run");

    rig.ask(&rig.thread().await, "warmer", &script).await;
    assert_eq!(rig.mock.requests(&script).len(), 4, "other settings make another request");
}

async fn one_users_cached_reply_never_answers_another(engine: Engine) {
    let keys = ["ada", "bob"].map(|name| json!({ "identity": name, "digest": key_digest(name) }));
    let rig = Rig::start(engine, &format!("{CACHED}auth: {}", json!({ "keys": keys }))).await;
    let script = rig.mock.script([say("hello")]);

    for (key, model_calls) in [("ada", 1), ("ada", 1), ("bob", 2), ("bob", 2)] {
        let user = rig.with_header("x-api-key", key);
        assert_eq!(answer(&user.ask(&user.thread().await, "cached", &script).await), "hello");
        assert_eq!(rig.mock.requests(&script).len(), model_calls);
    }
}

#[tokio::test]
async fn a_reply_that_has_expired_or_was_cut_short_is_asked_for_again() {
    let rig = Rig::start(Engine::Sqlite, CACHED).await;
    let (whole, cut) = (rig.mock.script([say("whole")]), rig.mock.script([say("half").out_of_tokens()]));
    for _ in 0..2 {
        rig.ask(&rig.thread().await, "cached", &cut).await;
    }
    assert_eq!(rig.mock.requests(&cut).len(), 2);

    eventually("the reply has expired", async || {
        rig.ask(&rig.thread().await, "fleeting", &whole).await;
        (rig.mock.requests(&whole).len() > 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn debug_logs_each_steps_input_and_change_for_that_agent_only() {
    let config = "agents: {loud: {model: 'mock:plain', debug: true}, quiet: {model: 'mock:plain'}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    for agent in ["loud", "quiet"] {
        let below = rig.mock.script([write(&format!("/{agent}-file"), "x")]);
        let script = format!("{} {agent}-question", rig.mock.script([task("general-purpose", &below)]));
        rig.ask(&rig.thread().await, agent, &script).await;
    }

    let log = rig.node.log();
    let has_line = |words: [&str; 3]| log.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has_line(["step input", "model", "loud-question"]), "{log}");
    assert!(has_line(["step input", "general-purpose", "/loud-file"]), "{log}");
    assert!(has_line(["finished", "files", "/loud-file"]), "{log}");
    assert!(!log.contains("quiet-"), "{log}");
}
