//! What one user's tool calls, hooks and searches of files can cost a node.

use std::convert::Infallible;

use axum::{Json, Router, body::Body, routing::post};
use futures_util::{StreamExt, stream};
use harnessd::{Extensions, Object, Runtime, Tool, ToolError, ToolOutput, ToolSpec, async_trait};
use sqlx::{Connection, Executor, SqliteConnection};

use crate::{access::site_with_keys, files::outcomes, support::*};

/// A server with one async worker, so that any work on it holds up everything.
async fn with_one_worker(config: &str) -> Rig {
    let mut site = Site::new(Engine::Sqlite, config).await;
    site.env.push(("TOKIO_WORKER_THREADS".into(), "1".into()));
    Rig::on(site).await
}

/// One reply with the calls of all these.
fn together(calls: impl IntoIterator<Item = Step>) -> Step {
    calls.into_iter().fold(Step::default(), Step::and)
}

/// Waits until the node has so many results of one tool, whether or not they are committed.
async fn wait_for_results(api: &Api, count: usize) {
    eventually("every result has arrived", async || {
        let metrics = api.get("/metrics").await.ok();
        let counts = |line: &str| line.starts_with("harnessd_tool_calls_total") && line.ends_with(&format!(" {count}"));
        metrics.as_str()?.lines().any(counts).then_some(())
    })
    .await;
}

/// An MCP server whose one tool, `large`, has a large result.
async fn large_mcp_results(Json(request): Json<Value>) -> Json<Value> {
    let result = match request["method"].as_str() {
        Some("initialize") => json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } }),
        Some("tools/list") => json!({ "tools": [{ "name": "large", "inputSchema": {} }] }),
        Some("tools/call") => json!({ "content": [{ "type": "text", "text": "z".repeat(70_000) }] }),
        _ => return Json(json!({ "id": request["id"], "error": { "code": -32601, "message": "Unknown." } })),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
}

#[tokio::test]
async fn a_search_of_one_huge_line_holds_up_nobody_and_can_be_cancelled() {
    let rig = with_one_worker(AGENTS).await;
    let (thread, beside_it) = (rig.thread().await, rig.mock.hold("beside"));
    let grep = call("grep", json!({ "pattern": "[ab]*a[ab]{3000}[cd]", "regex": true }));
    let mut input = user(rig.mock.script([grep.and(record("beside"))]));
    let mut random = fastrand::Rng::with_seed(1);
    input["files"] = json!({ "/a.txt": (0..3_000_000).map(|_| random.char('a'..='b')).collect::<String>() });
    let run = rig.post(&format!("/threads/{thread}/runs"), json!({ "assistant_id": "basic", "input": input })).await;

    beside_it.reached().await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "basic", "hello").await), "ok");
    rig.cancel(&thread, &text(&run.ok()["run_id"]), "interrupt").await;
    assert_eq!(kinds(&rig.values(&thread).await), ["human", "ai"]);
}

#[tokio::test]
async fn a_glob_that_would_take_minutes_holds_up_nobody_and_gives_up() {
    let rig = with_one_worker(AGENTS).await;
    let (thread, beside_it) = (rig.thread().await, rig.mock.hold("beside"));
    let glob = call("glob", json!({ "pattern": "{a,b}".repeat(9) }));
    let mut input = user(rig.mock.script([glob.and(record("beside"))]));
    let folder = "/d".repeat(500);
    input["files"] = (0..5_000).map(|n| (format!("{folder}/{n}"), "")).collect();
    let run = rig.post(&format!("/threads/{thread}/runs"), json!({ "assistant_id": "basic", "input": input })).await;

    beside_it.reached().await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "basic", "hello").await), "ok");
    beside_it.open();
    let values = with_timeout("the glob to give up", rig.join(&thread, &text(&run.ok()["run_id"]))).await;
    outcomes::<2>(&values)[0].says("stopped early");
}

/// Stops its run's task, as heavy work does, from when `begin` opens until `end` does.
struct Heavy {
    begin: Gate,
    end: Gate,
}

#[async_trait]
impl Tool for Heavy {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("heavy", "Works hard.", json!({ "type": "object" }))
    }

    async fn call(&self, _: &Object, _: &Runtime) -> Result<ToolOutput, ToolError> {
        self.begin.pass().await;
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(self.end.pass()));
        Ok(ToolOutput::success("worked"))
    }
}

/// Opens its gate when the test ends, since a runtime cannot shut down while a task is blocked.
struct OpenOnDrop(Gate);

impl Drop for OpenOnDrop {
    fn drop(&mut self) {
        self.0.open();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn heavy_work_that_begins_during_a_commit_does_not_keep_the_database_locked() {
    let site = Site::new(Engine::Sqlite, "agents: {a: {model: 'mock:plain', tools: [heavy, record]}}").await;
    let (begin, end, quick) = (Gate::default(), OpenOnDrop(Gate::default()), site.mock.hold("quick"));
    let api = site.embedded(&Extensions::default().tool(Heavy { begin: begin.clone(), end: end.0.clone() })).await;
    api.begin(&api.thread().await, "a", &site.mock.script([record("quick").and(call("heavy", json!({})))])).await;
    begin.reached().await;
    quick.reached().await;

    // While the database is locked, the commit of the quick call's result stays under way.
    let mut blocker = SqliteConnection::connect(&site.database.url).await.unwrap();
    blocker.execute("BEGIN IMMEDIATE").await.unwrap();
    quick.open();
    wait_for_results(&api, 1).await;
    begin.open();
    end.0.reached().await;
    blocker.close().await.unwrap();

    assert_eq!(answer(&api.ask(&api.thread().await, "a", "hello").await), "ok");
}

#[tokio::test]
async fn a_slow_detector_or_script_holds_up_nobody_and_can_be_cancelled() {
    let config = r#"
agents:
  basic: {model: 'mock:plain'}
  detecting:
    model: mock:plain
    middleware: [{pii: {pii_type: code, detector: '.*[^A-Z]|[A-Z]'}}]
  scripted:
    model: mock:plain
    middleware:
      - script: {name: slow, source: 'fn before_model(run) { loop { run.state.messages[0].content.to_lower(); } }'}
"#;
    let rig = with_one_worker(config).await;
    for agent in ["detecting", "scripted"] {
        let (thread, input) = (rig.thread().await, user("A".repeat(190_000)));
        let mut events = rig.stream(&thread, json!({ "assistant_id": agent, "input": input })).await;
        events.until(|frame| frame.event == "values").await;

        assert_eq!(answer(&rig.ask(&rig.thread().await, "basic", "hello").await), "ok");
        rig.cancel(&thread, &events.run_id(), "interrupt").await;
        assert_eq!(rig.run(&thread, &events.run_id()).await["status"], "interrupted", "{agent}");
    }
}

#[tokio::test]
async fn calls_beyond_the_limit_are_not_begun_until_others_end() {
    let rig = Rig::start(Engine::Sqlite, &format!("limits: {{parallel_calls: 2}}{AGENTS}")).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("k"));
    let run = rig.begin(&thread, "basic", &rig.mock.script([together(["k"; 5].map(record))])).await;
    gate.reached_by(2).await;
    rig.cancel(&thread, &run, "interrupt").await;

    let results = outcomes::<5>(&rig.ask(&thread, "basic", "go on").await);
    assert_eq!(results.map(|result| result.text.contains("before its turn came")), [false, false, true, true, true]);
}

#[tokio::test]
async fn one_call_at_a_time_is_enough_for_subagents_and_approvals() {
    let rig = Rig::start(Engine::Sqlite, &format!("limits: {{parallel_calls: 1}}{AGENTS}")).await;
    let inner = rig.mock.script([record("k").and(record("k")), say("did it")]);
    let (thread, delegate) = (rig.thread().await, || task("general-purpose", &inner));
    rig.ask(&thread, "guarded", &rig.mock.script([delegate().and(delegate()), echo()])).await;

    let approvals = rig.approvals(&thread).await;
    assert_eq!(approvals.len(), 2);
    rig.approve(&approvals[0]).await;
    assert_eq!(answer(&rig.approve(&approvals[1]).await), "did it\ndid it");
    assert_eq!(rig.mock.ledger("k").len(), 4);
}

#[tokio::test]
async fn hundreds_of_edits_in_one_reply_are_made_in_call_order() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let edits = (0..300).map(|n| crate::files::edit("/n", &format!("<{n}>"), &format!("<{}>", n + 1)));
    let script = rig.mock.script([crate::files::write("/n", "<0>").and(together(edits))]);
    let values = rig.ask(&rig.thread().await, "basic", &script).await;
    assert_eq!(values["files"]["/n"]["content"], "<300>");
}

#[tokio::test]
async fn large_results_wait_for_their_owners_memory_and_for_nobody_elses() {
    /// More than the sockets between the two servers hold, so it is sent only if it is read.
    const MEBIBYTES: usize = 24;
    let (nearly_sent, answered) = (Gate::default(), Gate::default());
    answered.open();
    let (at_end, on_answer) = (nearly_sent.clone(), answered.clone());
    let huge = async move || {
        let start = stream::repeat("x".repeat(1 << 20)).take(MEBIBYTES);
        let end = stream::once(async move { at_end.pass().await }).map(|()| String::new());
        Body::from_stream(start.chain(end).map(Ok::<_, Infallible>))
    };
    let large = async move || {
        on_answer.pass().await;
        "y".repeat(70_000)
    };
    let routes = Router::new().route("/huge", post(huge)).route("/large", post(large));
    let url = serve(routes.route("/mcp", post(large_mcp_results))).await;
    let config = format!(
        "
limits: {{memory_mb: 16}}
tools:
  huge: {{description: Huge., http: {{url: '{url}/huge', max_response_bytes: 30000000}}}}
  large: {{description: Large., http: {{url: '{url}/large'}}}}
  printed: {{description: Large too., command: {{argv: [head, -c, '200000', /dev/zero]}}}}
mcp_servers:
  mcp: {{url: '{url}/mcp'}}
agents:
  a:
    model: mock:plain
    tools: [huge, large, printed, record, mcp]
    backend: {{type: filesystem, root_dir: ../root}}
"
    );
    let site = site_with_keys(Engine::Sqlite, &config).await;
    site.write("root/large.txt", &"line\n".repeat(70_000));
    let rig = Rig::on(site).await;
    let (alice, mallory) = (rig.by("alice"), rig.by("mallory"));
    let calling = |tool| {
        let args = if tool == "read_file" { json!({ "file_path": "/large.txt" }) } else { json!({}) };
        rig.mock.script([call(tool, args), say("done")])
    };
    let begin = async |tool| {
        let thread = mallory.thread().await;
        let run = mallory.begin(&thread, "a", &calling(tool)).await;
        (thread, run)
    };
    // An MCP tool's result is taken to be as large as its last one.
    alice.ask(&alice.thread().await, "a", &calling("mcp_large")).await;
    let holder = begin("huge").await;
    nearly_sent.reached().await;
    let waiting = [begin("mcp_large").await, begin("read_file").await, begin("printed").await, begin("large").await];
    answered.reached().await;

    for tool in ["large", "printed", "mcp_large", "read_file"] {
        assert_eq!(answer(&alice.ask(&alice.thread().await, "a", &calling(tool)).await), "done");
    }
    let small = rig.mock.script([record("k"), echo()]);
    assert_eq!(answer(&mallory.ask(&mallory.thread().await, "a", &small).await), "recorded k");
    for (thread, run) in &waiting {
        assert_eq!(mallory.run(thread, run).await["status"], "running");
    }
    mallory.cancel(&holder.0, &holder.1, "interrupt").await;
    for (thread, run) in &waiting {
        outcomes::<1>(&mallory.join(thread, run).await)[0].ok();
    }
}

#[tokio::test]
async fn large_results_that_arrive_together_are_committed_one_by_one() {
    const BYTES: i64 = 3_000_000;
    let gate = Gate::default();
    let held = gate.clone();
    let text = async move || {
        held.pass().await;
        // Random, so that compressing leaves three quarters of it.
        (0..BYTES).map(|_| fastrand::alphanumeric()).collect::<String>()
    };
    let url = serve(Router::new().route("/", post(text))).await;
    let config = format!(
        "tools: {{noise: {{description: Noise., http: {{url: '{url}/'}}}}}}
agents: {{a: {{model: 'mock:plain', tools: [noise]}}}}"
    );
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let script = rig.mock.script([together([(); 8].map(|()| call("noise", json!({})))), say("done")]);

    let thread = rig.thread().await;
    let run = rig.begin(&thread, "a", &script).await;
    gate.reached_by(8).await;

    // While the database is locked, the results pile up behind the first one's commit.
    let mut blocker = SqliteConnection::connect(&rig.site.database.url).await.unwrap();
    blocker.execute("BEGIN IMMEDIATE").await.unwrap();
    gate.open();
    wait_for_results(&rig, 8).await;
    blocker.close().await.unwrap();
    assert_eq!(answer(&rig.join(&thread, &run).await), "done");

    let largest = rig.site.database.number("SELECT max(length(entries)) FROM commits").await;
    assert!((BYTES / 2..BYTES).contains(&largest), "a commit has {largest} bytes");
}

#[tokio::test]
async fn the_results_of_one_reply_are_cut_once_they_fill_its_memory() {
    let rig = Rig::start(Engine::Sqlite, &format!("limits: {{memory_mb: 1, parallel_calls: 1}}{AGENTS}")).await;
    let blob = || call("blob", json!({ "size": 300_000 }));
    let script = rig.mock.script([together([blob(), blob(), blob(), record("k")]), blob()]);
    let [first, second, third, small, next_reply] = outcomes(&rig.ask(&rig.thread().await, "basic", &script).await);

    [first, second, next_reply].iter().for_each(|whole| whole.says("it was saved to"));
    third.says("`limits.memory_mb`");
    assert_eq!(small.ok(), "recorded k");
}

#[tokio::test]
async fn owners_take_turns_at_a_providers_limit() {
    let config = "
providers:
  narrow: {api: openai-chat, base_url: '${MOCK_URL}/v1', max_concurrent: 1}
agents:
  a: {model: 'narrow:plain'}
";
    let rig = Rig::on(site_with_keys(Engine::Sqlite, config).await).await;
    let begin = async |who: Api, step: Step| {
        let input = user(rig.mock.script([step]));
        let request = json!({ "assistant_id": "a", "input": input, "stream_mode": "tasks" });
        let mut events = who.stream(&who.thread().await, request).await;
        events.until(|frame| frame.data["name"] == "model").await;
        events
    };
    let (early, late, mut backlog) = (Gate::default(), Gate::default(), Vec::new());
    for gate in [&early, &early, &early, &late, &late, &late] {
        backlog.push(begin(rig.by("mallory"), say("hers").held(gate)).await);
    }
    let single = begin(rig.by("alice"), say("mine")).await;

    early.open();
    assert!(single.all().await.iter().all(|frame| frame.event != "error"));
}
