//! What varies by run: `run_prompt`, `models`, tools with a `when`, and templates in providers and MCP servers.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;

use super::*;

on_both_databases!(a_run_prompt_is_the_same_after_a_crash_and_stays_with_its_message);

async fn ask_with(api: &Api, thread: &str, message: &str, context: Value) -> Value {
    api.wait(thread, json!({ "assistant_id": "a", "input": user(message), "context": context })).await
}

fn user_texts(request: &Value) -> Vec<String> {
    let from_user = request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "user");
    from_user.map(|message| text(&message["content"])).collect()
}

/// The blocks of an Anthropic request in the order that they are cached, each as its bytes without a breakpoint.
fn cached_blocks(request: &Value) -> Vec<String> {
    let items = |list: &Value| list.as_array().unwrap().clone();
    let said = items(&request["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let blocks = items(&request["tools"]).into_iter().chain(items(&request["system"])).chain(said);
    let unmarked = blocks.map(|mut block| {
        block.as_object_mut().unwrap().shift_remove("cache_control");
        block.to_string()
    });
    unmarked.collect()
}

#[tokio::test]
async fn the_system_prompt_and_tools_are_the_same_bytes_for_all_users_and_days() {
    // These two zones are 26 hours apart, so the second server is always on another day than the first.
    let config = |zone: &str| {
        format!(
            "auth: {{keys: [{{identity: ann, digest: '{}'}}, {{identity: bob, digest: '{}'}}]}}
agents:
  a:
    model: mock-anthropic:claude-sonnet-4-6
    system_prompt: Be brief.
    run_prompt: 'Today is {{date}}. You serve {{user}}, on the {{context.plan}} plan.'
    timezone: {zone}
    tools: [record]",
            key_digest("ann-key"),
            key_digest("bob-key")
        )
    };
    let mut rig = Rig::start(Engine::Sqlite, &config("Etc/GMT+12")).await;
    let (ann, bob) = (|rig: &Rig| rig.with_header("x-api-key", "ann-key"), rig.with_header("x-api-key", "bob-key"));
    let [first, second, other] = [(); 3].map(|()| rig.mock.script([record("k"), say("done")]));
    let thread = ann(&rig).thread().await;
    ask_with(&ann(&rig), &thread, &first, json!({ "plan": "free" })).await;
    ask_with(&bob, &bob.thread().await, &other, json!({})).await;
    rig.site.configure(&config("Pacific/Kiritimati"));
    rig.restart().await;
    let values = ask_with(&ann(&rig), &thread, &second, json!({ "plan": "pro" })).await;

    let of_thread = [rig.mock.requests(&first), rig.mock.requests(&second)].concat();
    let of_bob = rig.mock.requests(&other);
    for request in of_thread.iter().chain(&of_bob) {
        for part in ["system", "tools"] {
            assert_eq!(request[part].to_string(), of_thread[0][part].to_string());
        }
    }
    for [earlier, later] in of_thread.array_windows() {
        assert!(cached_blocks(later).starts_with(&cached_blocks(earlier)), "{earlier}\n{later}");
    }
    let said = |request: &Value, turn: usize| text(&request["messages"][turn]["content"][0]["text"]);
    let notes = [said(&of_thread[3], 0), said(&of_thread[3], 4), said(&of_bob[0], 0)];
    let notes = notes.map(|said| said.split_once("\n\nToday is ").unwrap().1.to_owned());
    let [(monday, free), (tuesday, pro), (_, unknown)] = notes.each_ref().map(|note| note.split_once(". ").unwrap());
    assert!(monday.parse::<jiff::civil::Date>().unwrap() < tuesday.parse().unwrap());
    assert_eq!([free, pro], ["You serve ann, on the free plan.", "You serve ann, on the pro plan."]);
    assert_eq!(unknown, "You serve bob, on the unknown plan.");
    let history = ann(&rig).history(&thread).await;
    assert!(!json!([values, history]).to_string().contains("Today is"));
}

async fn a_run_prompt_is_the_same_after_a_crash_and_stays_with_its_message(engine: Engine) {
    let config = "agents: {a: {model: 'mock:plain', run_prompt: '{date} {time} {run_id}'}}";
    let (mut rig, gate) = (Rig::start(engine, config).await, Gate::default());
    let (thread, script) = (rig.thread().await, rig.mock.script([say("done").held(&gate)]));
    let run = rig.begin(&thread, "a", &script).await;
    gate.reached().await;
    rig.restart().await;
    gate.open();
    let mut values = rig.join(&thread, &run).await;
    let [before, after] = &rig.mock.requests(&script)[..] else { panic!("not two requests") };
    assert_eq!(before, after);
    assert!(user_texts(before)[0].ends_with(&run));

    // A chat UI sends the whole conversation back, and a copy of the thread has it too.
    let copy = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    values["messages"].as_array_mut().unwrap().push(json!({ "role": "user", "content": "more" }));
    rig.wait(&copy, json!({ "assistant_id": "a", "input": { "messages": values["messages"] } })).await;
    let sent = user_texts(&rig.mock.requests("")[0]);
    assert_eq!(sent[0], user_texts(before)[0]);
    assert!(sent[1].starts_with("more\n\n") && !sent[1].ends_with(&run), "{sent:?}");
}

#[tokio::test]
async fn a_run_prompt_outlives_a_summary_reaches_subagents_and_keeps_cached_replies_apart() {
    let config = "
agents:
  a:
    model: mock:plain
    run_prompt: 'Team {context.team}, with {context.token}.'
    tools: [record]
    cache: {ttl: 600}
    middleware: [{summarization: {trigger: {messages: 5}, keep: {messages: 2}}}]
    subagents: [{name: helper, description: Helps., run_prompt: 'Help {context.team}.'}]
  b: {model: 'mock:plain', context_schema: {properties: {token: {secret: true}}}}";
    let mut site = Site::new(Engine::Sqlite, config).await;
    site.env.push(("HARNESSD_SECRET_KEY".into(), "0".repeat(64)));
    let rig = Rig::on(site).await;
    let inner = rig.mock.script([say("helped")]);
    let script = rig.mock.script([task("helper", &inner), record("k"), record("k"), say("done")]);
    ask_with(&rig, &rig.thread().await, &script, json!({ "team": "red", "token": "sealed-for-another" })).await;
    assert_eq!(user_texts(&rig.mock.requests(&inner)[0]), [format!("{inner}\n\nHelp red.")]);
    let summarized = user_texts(rig.mock.requests(&script).last().unwrap());
    assert!(
        !summarized[0].starts_with(&script) && summarized[0].ends_with("Team red, with unknown."),
        "{summarized:?}"
    );

    let plain = rig.mock.script([say("hello")]);
    for team in ["red", "blue", "red"] {
        ask_with(&rig, &rig.thread().await, &plain, json!({ "team": team })).await;
    }
    assert_eq!(rig.mock.requests(&plain).len(), 2);
}

const PICKER: &str = "
harness_profiles: {'mock:small': {system_prompt_suffix: You are small.}}
agents:
  a:
    model: mock:plain
    models: [{name: 'mock:small', temperature: 0.5}, 'openai:gpt-5.4']
    tools: [record]
    interrupt_on: {record: true}
    subagents: [{name: same, description: d}, {name: fixed, description: d, model: 'mock:own'}]
  b: {model: 'mock:plain'}";

#[tokio::test]
async fn a_run_picks_its_model_and_keeps_it_through_subagents_and_approvals() {
    let rig = Rig::start(Engine::Sqlite, PICKER).await;
    let [same, fixed, usual] = [(); 3].map(|()| rig.mock.script([say("ok")]));
    let script = rig.mock.script([task("same", &same).and(task("fixed", &fixed)), record("k"), say("done")]);
    let thread = rig.thread().await;
    ask_with(&rig, &thread, &script, json!({ "model": "mock:small" })).await;
    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "done");
    ask_with(&rig, &thread, &usual, json!({})).await;

    let models = |script: &str| column(&rig.mock.requests(script).into(), "model");
    assert_eq!(
        [&script, &same, &fixed, &usual].map(|it| models(it).join(" ")),
        ["small small small", "small", "own", "plain"]
    );
    let (picked, usual) = (&rig.mock.requests(&script)[2], &rig.mock.requests(&usual)[0]);
    assert!(system(picked).contains("You are small.") && !system(usual).contains("You are small."));
    assert_eq!((&picked["temperature"], &usual["temperature"]), (&json!(0.5), &Value::Null));
    let described = rig.get("/agents/a").await.ok();
    assert_eq!(column(&described["models"], "name"), ["mock:plain", "mock:small", "openai:gpt-5.4"]);

    let refusal = async |agent: &str, model: Value| {
        rig.post("/runs/wait", json!({ "assistant_id": agent, "input": user("hi"), "context": { "model": model } }))
            .await
    };
    assert!(refusal("a", json!("mock:own")).await.refused(422).contains("one of: mock:plain, mock:small"));
    refusal("a", json!(["mock:small"])).await.refused(422);
    assert!(refusal("a", json!("openai:gpt-5.4")).await.refused(422).contains("OPENAI_API_KEY"));
    assert_eq!(answer(&refusal("b", json!("anything")).await.ok()), "ok");
}

#[tokio::test]
async fn an_approval_stays_open_while_its_model_is_gone() {
    let mut rig = Rig::start(Engine::Sqlite, PICKER).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([record("k"), say("done")]));
    ask_with(&rig, &thread, &script, json!({ "model": "mock:small" })).await;
    rig.site.configure(&PICKER.replace("name: 'mock:small'", "name: 'mock:other'"));
    let output = rig.site.command().args(["check", "--database-url", &rig.site.database.url]).output().await.unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stdout).contains("cannot be resumed"));
    rig.restart().await;
    let approval = rig.approval(&thread).await;
    assert!(rig.try_decide(&approval, json!([{ "type": "approve" }])).await.refused(422).contains("mock:small"));

    rig.site.configure(PICKER);
    rig.restart().await;
    assert_eq!(answer(&rig.approve(&approval).await), "done");
}

#[tokio::test]
async fn a_tool_whose_condition_fails_is_neither_offered_nor_callable() {
    let config = r#"agents: {a: {model: 'mock:plain', tools: [{name: record, when: 'context.plan == "pro"'}, blob]}}"#;
    let rig = Rig::start(Engine::Sqlite, config).await;
    for (context, is_allowed) in
        [(json!({ "plan": "pro" }), true), (json!({ "plan": "free" }), false), (json!({}), false)]
    {
        let key = unique();
        let inner = rig.mock.script([record(&key), echo()]);
        let script = rig.mock.script([record(&key).and(task("general-purpose", &inner)), echo()]);
        let said = answer(&ask_with(&rig, &rig.thread().await, &script, context).await);
        assert_eq!(rig.mock.ledger(&key).len(), if is_allowed { 2 } else { 0 });
        assert_eq!(said.matches("There is no tool named `record`").count(), if is_allowed { 0 } else { 2 });
        for script in [&script, &inner] {
            let offered = offered(&rig.mock.requests(script)[0]);
            assert_eq!(offered.ends_with(&["record".into(), "blob".into()]), is_allowed);
            assert_eq!(offered.contains(&"record".into()), is_allowed);
        }
    }
}

#[tokio::test]
async fn each_run_brings_its_own_key_to_a_provider_with_templates() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let refuse = async move |headers: HeaderMap| {
        let sent = ["authorization", "x-who"]
            .map(|name| headers.get_all(name).iter().map(|it| it.to_str().unwrap()).collect::<String>());
        noted.lock().push(sent.join(" "));
        (StatusCode::UNAUTHORIZED, format!("no such key: {}", sent[0]))
    };
    let url = serve(Router::new().route("/chat/completions", post(refuse))).await;
    let provider =
        format!("api: openai-chat, base_url: '{url}', api_key: '{{context.key}}', headers: {{x-who: '{{user}}'}}");
    let config = format!(
        "providers: {{own: {{{provider}, templates: true}}, literal: {{{provider}}}}}
agents: {{a: {{models: ['own:m', 'literal:m']}}}}"
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let failure =
        async |context| text(&ask_with(&rig, &rig.thread().await, "hi", context).await["__error__"]["message"]);

    for key in ["the-first-key", "the-second-key"] {
        assert!(failure(json!({ "key": key })).await.contains("no such key: Bearer ***"));
    }
    assert!(failure(json!({})).await.contains("the run has no `context.key`"));
    assert!(failure(json!({ "key": "a\r\nx-who: admin" })).await.contains("was not called"));
    failure(json!({ "key": "unused", "model": "literal:m" })).await;
    assert_eq!(
        *seen.lock(),
        ["Bearer the-first-key local", "Bearer the-second-key local", "Bearer {context.key} {user}"]
    );
}

const WHOAMI: &str = r#"
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"{os.environ['TEAM']} {os.getpid()}"}]},
    }
    answer = {"result": results[request["method"]]} if request["method"] in results else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

#[tokio::test]
async fn runs_whose_filled_environments_differ_never_share_an_mcp_server() {
    let Some(_) = needs("python3") else { return };
    let server = "command: python3, args: [whoami.py], env: {TEAM: '{context.team}'}, scope: shared";
    let config = format!(
        "mcp_servers: {{own: {{{server}, templates: true}}, literal: {{{server}}}}}
agents: {{a: {{model: 'mock:plain', tools: [own, {{name: literal, when: '\"old\" in context'}}]}}}}"
    );
    let site = Site::new(Engine::Sqlite, &config).await;
    site.write("config/whoami.py", WHOAMI);
    let rig = Rig::on(site).await;
    let whoami = async |tool, context| {
        answer(&ask_with(&rig, &rig.thread().await, &rig.mock.script([call(tool, json!({})), echo()]), context).await)
    };

    let (red, blue) =
        (whoami("own_whoami", json!({ "team": "red" })).await, whoami("own_whoami", json!({ "team": "blue" })).await);
    assert_ne!(red.strip_prefix("red ").unwrap(), blue.strip_prefix("blue ").unwrap());
    assert_eq!(whoami("own_whoami", json!({ "team": "red" })).await, red);
    assert!(whoami("own_whoami", json!({})).await.contains("There is no tool"));
    assert!(whoami("literal_whoami", json!({ "team": "red" })).await.contains("There is no tool"));
    assert!(whoami("literal_whoami", json!({ "team": "red", "old": 1 })).await.starts_with("{context.team} "));
}

#[tokio::test]
async fn a_prompt_file_gives_one_prompt_however_it_was_saved() {
    let site =
        Site::new(Engine::Sqlite, "agents: {a: {model: 'mock:plain', system_prompt: {file: prompts/a.md}}}").await;
    let prompt = "Café rules.\nPay ${PATH} in cash.\n";
    let file = site.write("config/prompts/a.md", prompt);
    let explained = async || printed(site.command().args(["explain", "a", "--json"])).await;
    let clean = explained().await.unwrap();
    assert!(text(&serde_json::from_str::<Value>(&clean).unwrap()["prompt"]).starts_with(prompt));

    let from_windows = format!("\u{feff}{}", prompt.replace('\n', "\r\n"));
    for bytes in [from_windows.clone().into_bytes(), from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(explained().await.unwrap(), clean);
    }
    std::fs::write(&file, b"Caf\xe9").unwrap();
    assert!(explained().await.unwrap_err().contains("a.md: it is not UTF-8"));
    std::fs::remove_file(&file).unwrap();
    let fault = explained().await.unwrap_err();
    assert!(fault.contains("test.yaml:1:") && fault.contains("prompts/a.md"), "{fault}");
}

#[tokio::test]
async fn check_warns_of_braces_that_nothing_fills_in() {
    let config = r#"providers:
  idle: {api: openai-chat, base_url: 'http://127.0.0.1:1', api_key: '{context.key}'}
  used: {api: openai-chat, base_url: 'http://127.0.0.1:1', api_key: '{context.key}', templates: true}
mcp_servers:
  idle: {command: 'true', env: {WHO: '{user}'}}
  used: {url: 'http://127.0.0.1:1', headers: {who: '{user}'}}
crons:
  idle: {schedule: '0 9 * * *', agent: a, input: 'Report on {date}'}
agents:
  a:
    model: mock:plain
    system_prompt: 'Today is {date}. Greet {customer}. Answer as {"ok": true}.'
    run_prompt: 'Today is {date}.'
    backend: {type: store, namespace: ['{user}']}
    subagents:
      - {name: idle, description: 'Serves {user}', system_prompt: {file: idle.md}}
      - {name: used, description: 'Takes {"a": 1}', system_prompt: 'Run `echo $${user}`.'}"#;
    let site = Site::new(Engine::Sqlite, config).await;
    site.write("config/idle.md", "It is {time}.");
    let output = printed(site.command().arg("check")).await.unwrap();
    let warnings: Vec<_> = output.lines().filter_map(|line| line.split_once(": warning: nothing fills in ")).collect();
    let places =
        warnings.iter().map(|(at, what)| format!("{} {what}", at.split(':').take(2).collect::<Vec<_>>().join(":")));
    assert_eq!(
        places.collect::<Vec<_>>(),
        [
            "config/idle.md `{time}` here; put what varies in `run_prompt`",
            "config/test.yaml:2 `{context.key}` here; add `templates: true` beside it",
            "config/test.yaml:5 `{user}` here; add `templates: true` beside it",
            "config/test.yaml:8 `{date}` here; put what varies in `run_prompt`",
            "config/test.yaml:12 `{customer}`, `{date}` here; put what varies in `run_prompt`",
            "config/test.yaml:16 `{user}` here; this setting is used as it is written",
        ]
    );
}

#[tokio::test]
async fn what_could_never_be_filled_in_or_picked_is_a_fault() {
    let config = "providers: {p: {api: openai-chat, templates: true, api_key: '{key}'}}
agents:
  a: {model: 'mock:plain', run_prompt: '{dat}', timezone: Mars/Olympus, tools: [{name: record, when: 'plan == 1'}]}
  b: {run_prompt: '{context.token}', context_schema: {properties: {token: {secret: true}}, additionalProperties: false},
      models: ['mock:a', 'mock:b', 'mock:b', 'mok:c']}";
    let faults = printed(Site::new(Engine::Sqlite, config).await.command().arg("check")).await.unwrap_err();
    for fault in [
        "`{key}` is none of",
        "`{dat}` is none of: date, time",
        "not an IANA time zone",
        "on `claims`, `context`, `tenant` and `user`",
        "`context.token` is secret",
        "`mock:b` is listed twice",
        "did you mean `mock`?",
        "would refuse `context.model`",
    ] {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
}

#[tokio::test]
async fn a_background_task_follows_its_parents_pick_only_if_it_has_that_model() {
    let config = "
agents:
  a: {models: ['mock:plain', 'mock:small', 'mock:large'], async_subagents: [{name: w, description: d, graph_id: b}]}
  b: {models: ['mock:own', 'mock:small']}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    for (picked, used) in [("mock:small", "small"), ("mock:large", "own")] {
        let work = rig.mock.script([say("done")]);
        let start = call("start_async_task", json!({ "subagent_type": "w", "description": work }));
        ask_with(&rig, &rig.thread().await, &rig.mock.script([start]), json!({ "model": picked })).await;
        assert_eq!(eventually("the task has begun", async || rig.mock.requests(&work).pop()).await["model"], used);
    }
}

#[tokio::test]
async fn claims_come_only_from_the_owners_credential_and_follow_their_work() {
    let key = |name: &str, rest: &str| format!("{{identity: {name}, digest: '{}', {rest}}}", key_digest(name));
    let keys =
        [key("ann", "claims: {plan: pro}"), key("bob", ""), key("root", "roles: [admin], claims: {plan: staff}")];
    let config = format!(
        r#"auth: {{keys: [{}]}}
tools:
  refund: {{description: d, parameters: {{type: object}}, http: {{url: '${{MOCK_URL}}/tools/record', headers: {{x-plan: '{{claims.plan}}'}}}}}}
agents:
  a:
    model: mock:plain
    run_prompt: 'On {{claims.plan}}.'
    tools: [{{name: refund, when: 'claims.plan == "pro"'}}]
    interrupt_on: {{refund: true}}
    async_subagents: [{{name: w, description: d, graph_id: a}}]"#,
        keys.join(", ")
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let [ann, bob, root] = ["ann", "bob", "root"].map(|key| rig.with_header("x-api-key", key));
    let plan_in = async |script: &str| {
        let request = eventually("the model is asked", async || rig.mock.requests(script).pop()).await;
        (user_texts(&request).pop().unwrap().rsplit_once("\n\n").unwrap().1.to_owned(), offers(&request, "refund"))
    };
    let (pro, none) = (("On pro.".to_owned(), true), ("On unknown.".to_owned(), false));
    let [forged, by_admin, own_of_admin, task, fired] = [(); 5].map(|()| rig.mock.script([say("ok")]));

    let forgery = json!({ "claims": { "plan": "pro" }, "claims.plan": "pro" });
    ask_with(&bob, &bob.thread().await, &forged, forgery).await;
    assert_eq!(plan_in(&forged).await, none);
    root.ask(&ann.thread().await, "a", &by_admin).await;
    assert_eq!(plan_in(&by_admin).await, none);
    root.ask(&root.thread().await, "a", &own_of_admin).await;
    assert_eq!(plan_in(&own_of_admin).await, ("On staff.".to_owned(), false));

    let start = call("start_async_task", json!({ "subagent_type": "w", "description": task }));
    let thread = ann.thread().await;
    ann.ask(&thread, "a", &rig.mock.script([call("refund", json!({ "key": "k" })), start])).await;
    root.approve(&root.approval(&thread).await).await;
    assert_eq!(rig.mock.ledger("k")[0].headers["x-plan"], "pro");
    assert_eq!(plan_in(&task).await, pro);
    ann.post("/runs/crons", json!({ "assistant_id": "a", "schedule": "* * * * * *", "input": user(&fired) }))
        .await
        .ok();
    assert_eq!(plan_in(&fired).await, pro);
}

#[tokio::test]
async fn old_claims_do_not_go_on_to_copies_changed_crons_or_the_file_routes() {
    let key = |name: &str, identity: &str, rest: &str| {
        format!("{{identity: {identity}, digest: '{}', {rest}}}", key_digest(name))
    };
    let keys = [
        key("before", "ann", "claims: {org: acme}"),
        key("after", "ann", "claims: {org: newco}"),
        key("root", "root", "roles: [admin], claims: {org: staff}"),
    ];
    let config = format!(
        "auth: {{keys: [{}]}}
tools:
  refund: {{description: d, parameters: {{type: object}}, http: {{url: '${{MOCK_URL}}/tools/record', headers: {{x-org: '{{claims.org}}'}}}}}}
agents:
  a:
    model: mock:plain
    run_prompt: 'At {{claims.org}}.'
    tools: [refund]
    interrupt_on: {{refund: true}}
    backend: {{type: store, namespace: ['{{claims.org}}'], shared: true, expose: true}}",
        keys.join(", ")
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let [before, after, root] = ["before", "after", "root"].map(|key| rig.with_header("x-api-key", key));

    let thread = before.thread().await;
    let write = call("write_file", json!({ "file_path": "/plan.txt", "content": "acme's" }));
    before.ask(&thread, "a", &rig.mock.script([write, call("refund", json!({ "key": "k" })), say("ok")])).await;
    for (who, count) in [(&before, 1), (&after, 0), (&root, 1)] {
        let files = who.get(&format!("/threads/{thread}/files")).await.ok();
        assert_eq!(files.as_array().unwrap().len(), count, "{files}");
    }

    for who in [&after, &root] {
        let copy = who.post(&format!("/threads/{thread}/copy"), json!({})).await.ok();
        who.approve(&who.approval(copy["thread_id"].as_str().unwrap()).await).await;
    }
    after.approve(&after.approval(&thread).await).await;
    let sent: Vec<_> = rig.mock.ledger("k").iter().map(|call| call.headers["x-org"].clone()).collect();
    assert_eq!(sent, ["newco", "staff", "acme"]);

    let cron = json!({ "assistant_id": "a", "schedule": "* * * * * *", "input": user(rig.mock.script([say("ok")])) });
    let cron = format!("/runs/crons/{}", before.post("/runs/crons", cron).await.ok()["cron_id"].as_str().unwrap());
    for (who, org) in [(&root, "At acme."), (&after, "At newco.")] {
        let script = rig.mock.script([say("ok")]);
        who.send(reqwest::Method::PATCH, &cron, json!({ "input": user(&script) })).await.ok();
        let request = eventually("the cron fires", async || rig.mock.requests(&script).pop()).await;
        assert!(user_texts(&request).pop().unwrap().ends_with(org), "{request}");
    }
}

#[tokio::test]
async fn check_warns_of_claims_that_no_credential_gives() {
    let agents = r#"
agents:
  a:
    model: mock:plain
    run_prompt: '{claims.plan}, {claims.plna}, {claims.org.id}'
    tools: [{name: record, when: '(claims.tier.len() > 1 && claims.len() > 0) || claims.plan == "pro"'}]
    interrupt_on: {record:
      {when: 'args.claims.total > 1 || user == "claims.text" || claims["a"] == claims?.b || claims[`e`] == 1 || "c" in claims || "d" in claims.plan'}}"#;
    let warnings = async |auth: &str| {
        let site = Site::new(Engine::Sqlite, &format!("{auth}{agents}")).await;
        let output = printed(site.command().arg("check")).await.unwrap();
        let found = output.lines().filter_map(|line| line.split_once("no credential gives the claim "));
        found.map(|(_, warning)| warning.to_owned()).collect::<Vec<_>>()
    };
    let key = format!("{{identity: ann, digest: '{}', claims: {{plan: pro}}}}", key_digest("ann"));
    let auth = format!("auth: {{keys: [{key}], jwt: {{issuer: 'http://127.0.0.1:1', audience: a, claims: [org.id]}}}}");
    let unknown = ["tier", "a", "b", "c", "e"].map(|name| format!("`{name}`; use one of: org.id, plan"));
    assert_eq!(warnings(&auth).await, [&["`plna`; did you mean `plan`?".to_owned()], &unknown[..]].concat());
    assert!(warnings("").await[0].contains("list it under `claims`"));
}

#[tokio::test]
async fn a_route_whose_claim_is_missing_does_not_hide_the_other_files() {
    let backend = "{routes: {/kb/: {type: store, namespace: [kb, '{claims.plan}']}}}";
    let rig = Rig::start(Engine::Sqlite, &format!("agents: {{a: {{model: 'mock:plain', backend: {backend}}}}}")).await;
    let (thread, write) = (rig.thread().await, call("write_file", json!({ "file_path": "/z", "content": "needle" })));
    let script = rig.mock.script([write, call("grep", json!({ "pattern": "needle", "path": "/" })), echo()]);

    assert!(answer(&rig.ask(&thread, "a", &script).await).contains("/z"));
    let listed = rig.get(&format!("/threads/{thread}/files?recursive=true")).await.ok();
    assert_eq!(listed.as_array().unwrap().iter().map(|file| &file["path"]).collect::<Vec<_>>(), ["/z"]);
    assert!(rig.get(&format!("/threads/{thread}/files/kb/f")).await.refused(422).contains("needs `claims.plan`"));
}
