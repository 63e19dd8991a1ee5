//! The MCP client: against a server that misbehaves on demand, and against three reference servers.

use std::{collections::HashMap, process::Stdio, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

/// A server of the older kind. Its `count` tool counts the calls in each session.
#[derive(Clone, Default)]
struct Counter(Arc<Mutex<CounterState>>);

#[derive(Default)]
struct CounterState {
    sessions: HashMap<String, u32>,
    /// The status for a session that it does not know.
    unknown_session: StatusCode,
    hanging: Gate,
    cancellations: usize,
    has_new_tool: bool,
    is_down: bool,
}

impl Counter {
    async fn start() -> (Self, String) {
        let counter = Self::default();
        let close = async |State(counter): State<Self>, headers: HeaderMap| {
            counter.0.lock().sessions.remove(headers["mcp-session-id"].to_str().unwrap());
        };
        let url =
            serve(Router::new().route("/mcp", post(Self::answer).delete(close)).with_state(counter.clone())).await;
        (counter, url + "/mcp")
    }

    async fn answer(State(counter): State<Self>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
        if request["params"]["name"] == "hang" {
            let gate = counter.0.lock().hanging.clone();
            gate.pass().await;
        }
        let reply = |key: &str, value| Json(json!({ "jsonrpc": "2.0", "id": request["id"], key: value }));
        let (method, state) = (text(&request["method"]), &mut *counter.0.lock());
        if state.is_down {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        } else if method == "initialize" {
            let session = unique();
            state.sessions.insert(session.clone(), 0);
            let info = json!({ "name": "counter", "version": "1" });
            let result =
                json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": info });
            return ([("mcp-session-id", session)], reply("result", result)).into_response();
        }
        let session = headers.get("mcp-session-id").map(|session| session.to_str().unwrap());
        let Some(count) = session.and_then(|session| state.sessions.get_mut(session)) else {
            let error = json!({ "code": -32000, "message": "Bad Request: No valid session ID provided" });
            let status = session.map_or(StatusCode::BAD_REQUEST, |_| state.unknown_session);
            return (status, Json(json!({ "jsonrpc": "2.0", "error": error }))).into_response();
        };
        let schema = json!({ "type": "object", "properties": { "mail": { "type": "string", "pattern": "^(?!\\.)" } } });
        let tools =
            |names: &[&str]| names.iter().map(|name| json!({ "name": name, "inputSchema": schema })).collect::<Value>();
        let result = match (&*method, request["params"]["cursor"].as_str(), request["params"]["name"].as_str()) {
            ("tools/list", None, _) => json!({ "tools": tools(&["count", "hang", "ls", "a.b"]), "nextCursor": "" }),
            ("tools/list", ..) => {
                json!({ "tools": tools(&["a_b", "secret", "new"][..2 + usize::from(state.has_new_tool)]) })
            }
            (_, _, Some("count")) => {
                *count += 1;
                json!({ "content": [{ "type": "text", "text": count.to_string() }] })
            }
            (_, _, Some("a.b")) => json!({ "content": [], "structuredContent": { "dotted": true } }),
            (_, _, Some(_)) => {
                return reply("error", json!({ "code": -32602, "message": "Not today" })).into_response();
            }
            _ => {
                state.cancellations += usize::from(method == "notifications/cancelled");
                return StatusCode::ACCEPTED.into_response();
            }
        };
        reply("result", result).into_response()
    }
}

/// A server whose agent `a` has every one of these MCP servers.
pub async fn rig_with(servers: Value) -> Rig {
    let names: Vec<_> = servers.as_object().unwrap().keys().collect();
    let config = json!({ "mcpServers": servers, "agents": { "a": { "model": "mock:plain", "tools": names } } });
    Rig::start(Engine::Sqlite, &format!("{config:#}")).await
}

/// The results of a run that makes these calls, one after another.
pub async fn results(rig: &Rig, thread: &str, calls: &[(&str, Value)]) -> Vec<Value> {
    let script = rig.mock.script(calls.iter().map(|(tool, args)| call(tool, args.clone())));
    let values = rig.ask(thread, "a", &script).await;
    let messages = values["messages"].as_array().unwrap_or_else(|| panic!("{values}"));
    let this_run = messages.rsplit(|message| message["type"] == "human").next().unwrap();
    this_run.iter().filter(|message| message["type"] == "tool").cloned().collect()
}

async fn result(rig: &Rig, thread: &str, tool: &str) -> String {
    text(&results(rig, thread, &[(tool, json!({}))]).await[0]["content"])
}

/// The tools after the built-in ones that a new run is offered.
pub async fn offered(rig: &Rig) -> Vec<String> {
    let script = rig.mock.script([]);
    rig.ask(&rig.thread().await, "a", &script).await;
    let request = &rig.mock.requests(&script)[0];
    let names = request["tools"].as_array().unwrap().iter().map(|tool| text(&tool["function"]["name"]));
    names.skip_while(|name| name != "write_todos").skip(1).collect()
}

#[tokio::test]
async fn tools_are_paged_filtered_renamed_and_listed_afresh_for_each_run() {
    let (counter, url) = Counter::start().await;
    let rig = rig_with(json!({
        "one": { "url": url, "exclude_tools": ["sec*", "hang", "ls"] },
        "bare": { "url": url, "type": "http", "prefix": "", "include_tools": ["ls", "count"] },
        "off": { "url": url, "disabled": true },
    }))
    .await;
    let names = offered(&rig).await;
    assert_eq!(names[1..], ["one_a_b", "one_count", "count"]);
    assert!(rig.node.log().contains("its name `ls` is taken"));

    let thread = rig.thread().await;
    assert_eq!(result(&rig, &thread, &names[0]).await, r#"{"dotted":true}"#);
    assert!(result(&rig, &thread, "one_a_b").await.contains("refused the call: Not today"));
    counter.0.lock().has_new_tool = true;
    assert!(offered(&rig).await.contains(&"one_new".to_owned()));
}

#[tokio::test]
async fn a_gate_that_matches_no_tool_of_a_server_does_not_go_unnoticed() {
    let (_counter, url) = Counter::start().await;
    let gating = |gates: Value| {
        let agent = json!({ "model": "mock:plain", "tools": ["one"], "interrupt_on": gates });
        format!("{:#}", json!({ "mcp_servers": { "one": { "url": url } }, "agents": { "a": agent } }))
    };
    for (name, cause) in [("one_*", "`one_*` is a pattern"), ("one_a.b", "there is no tool named `one_a.b`")] {
        let site = Site::new(Engine::Sqlite, &gating(json!({ name: true }))).await;
        assert!(complaint(site.command().arg("check")).await.contains(cause), "{name}");
    }

    let rig = Rig::start(Engine::Sqlite, &gating(json!({ "one_count": true, "one_cuont": true }))).await;
    offered(&rig).await;
    let log = rig.node.log();
    assert!(log.contains("`one_cuont`, which this MCP server does not offer") && !log.contains("`one_count`"), "{log}");
}

#[tokio::test]
async fn state_is_kept_within_a_scope_and_never_across_credentials() {
    let (_counter, url) = Counter::start().await;
    let rig = rig_with(json!({
        "user": { "url": url },
        "thread": { "url": url, "scope": "thread" },
        "token": { "url": url, "scope": "shared", "headers": { "Authorization": "Bearer {context.token}" } },
    }))
    .await;
    let counts = async |thread: &str, token| {
        let calls = ["user_count", "thread_count", "token_count", "token_count"].map(|tool| call(tool, json!({})));
        let input = user(rig.mock.script(calls));
        let values =
            rig.wait(thread, json!({ "assistant_id": "a", "input": input, "context": { "token": token } })).await;
        let texts = texts(&values);
        texts[texts.len() - 9..texts.len() - 1].concat()
    };
    let (first, second) = (rig.thread().await, rig.thread().await);
    assert_eq!(counts(&first, "ann").await, "1112");
    assert_eq!(counts(&second, "bob").await, "2112");
    assert_eq!(counts(&first, "ann").await, "3234");
}

#[tokio::test]
async fn two_tenants_with_the_same_user_and_thread_id_share_no_session() {
    let (_counter, url) = Counter::start().await;
    let servers = json!({ "user": { "url": url }, "thread": { "url": url, "scope": "thread" } });
    let config =
        json!({ "mcp_servers": servers, "agents": { "a": { "model": "mock:plain", "tools": ["user", "thread"] } } });
    let rig = Rig::on(crate::access::site_with_tenants(Engine::Sqlite, &format!("{config:#}")).await).await;
    let (acme, globex) = (rig.by("alice"), rig.by("globex-alice"));
    let thread = acme.thread().await;
    globex.post("/threads", json!({ "thread_id": thread })).await.ok();

    for tool in ["user_count", "thread_count"] {
        for (who, count) in [(&acme, "1"), (&globex, "1"), (&acme, "2")] {
            let script = rig.mock.script([call(tool, json!({})), echo()]);
            assert_eq!(answer(&who.ask(&thread, "a", &script).await), count, "{tool}");
        }
    }
}

#[tokio::test]
async fn a_session_that_expires_in_the_middle_of_a_run_is_renewed() {
    let (counter, url) = Counter::start().await;
    let rig = rig_with(json!({ "s": { "url": url } })).await;
    for status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let (thread, gate) = (rig.thread().await, Gate::default());
        let count = || call("s_count", json!({}));
        let run = rig.begin(&thread, "a", &rig.mock.script([count(), count().held(&gate), echo()])).await;
        gate.reached().await;
        *counter.0.lock() = CounterState { unknown_session: status, ..CounterState::default() };
        gate.open();
        assert_eq!(answer(&rig.join(&thread, &run).await), "1", "{status}");
    }
}

#[tokio::test]
async fn servers_that_hang_or_die_cost_only_their_own_tools() {
    let (counter, url) = Counter::start().await;
    let rig = rig_with(json!({
        "mute": { "command": "sh", "args": ["-c", "cat >/dev/null"], "connect_timeout": 0.2 },
        "crash": { "command": "sh", "args": ["-c", "echo no $TOKEN >&2"], "env": { "TOKEN": "not-for-logs" } },
        "absent": { "command": "./no-such-program" },
        "hasty": { "url": url, "timeout": 0.2, "include_tools": ["hang"] },
        "s": { "url": url, "include_tools": ["count"] },
    }))
    .await;
    let thread = rig.thread().await;
    assert!(result(&rig, &thread, "hasty_hang").await.contains("timed out after 200ms"));
    eventually("the call is cancelled", async || (counter.0.lock().cancellations > 0).then_some(())).await;
    assert_eq!(result(&rig, &thread, "s_count").await, "1");
    for said in ["did not answer within 200ms", "no ***", "no-such-program` could not be started"] {
        eventually(said, async || rig.node.log().contains(said).then_some(())).await;
    }

    counter.0.lock().is_down = true;
    let refusal = result(&rig, &thread, "s_count").await;
    assert!(refusal.contains("`s` is unavailable, so the call was not sent") && refusal.contains("503"), "{refusal}");
    counter.0.lock().is_down = false;
    eventually("the server is used again", async || (result(&rig, &thread, "s_count").await == "1").then_some(()))
        .await;
}

#[tokio::test]
async fn a_server_that_is_busy_with_a_call_keeps_its_connection() {
    let (counter, url) = Counter::start().await;
    let rig = rig_with(json!({ "s": { "url": url } })).await;
    let (thread, hanging) = (rig.thread().await, counter.0.lock().hanging.clone());
    let script = rig.mock.script([call("s_count", json!({})), call("s_hang", json!({}))]);
    let run = rig.begin(&thread, "a", &script).await;
    hanging.reached().await;

    counter.0.lock().is_down = true;
    assert!(offered(&rig).await.contains(&"s_count".to_owned()));
    counter.0.lock().is_down = false;
    rig.cancel(&thread, &run, "interrupt").await;
    eventually("the call is cancelled", async || (counter.0.lock().cancellations > 0).then_some(())).await;
    assert_eq!(result(&rig, &thread, "s_count").await, "2");
}

#[tokio::test]
async fn connections_are_bounded_in_number_and_in_idle_time() {
    for (limit, left) in [(json!({ "idle_timeout": 0.1 }), 0), (json!({ "max_connections": 1 }), 1)] {
        let (counter, url) = Counter::start().await;
        let mut server = limit.clone();
        (server["url"], server["scope"]) = (url.into(), "thread".into());
        let rig = rig_with(json!({ "s": server })).await;
        for _ in 0..2 {
            // The run before may not have let go of its connection yet.
            let served = async || (result(&rig, &rig.thread().await, "s_count").await == "1").then_some(());
            eventually("a new thread is served", served).await;
        }
        eventually(&limit.to_string(), async || (counter.0.lock().sessions.len() == left).then_some(())).await;
    }
}

/// A server whose agent has connections to the counter for this many threads at once.
async fn rig_with_people(url: &str, max_connections: usize) -> Rig {
    let server = json!({ "url": url, "scope": "thread", "max_connections": max_connections, "connect_timeout": 600 });
    let config =
        json!({ "mcp_servers": { "s": server }, "agents": { "a": { "model": "mock:plain", "tools": ["s"] } } });
    Rig::on(crate::access::site_with_keys(Engine::Sqlite, &format!("{config:#}")).await).await
}

#[tokio::test]
async fn an_owner_who_holds_every_connection_gives_one_up_to_another() {
    let (counter, url) = Counter::start().await;
    let rig = rig_with_people(&url, 2).await;
    let (alice, mallory, gate) = (rig.by("alice"), rig.by("mallory"), Gate::default());
    let (slow, mut runs) = (rig.mock.script([call("s_count", json!({})).held(&gate), echo()]), Vec::new());
    for thread in [mallory.thread().await, mallory.thread().await] {
        runs.push((mallory.begin(&thread, "a", &slow).await, thread));
    }
    gate.reached_by(2).await;

    let quick = rig.mock.script([call("s_count", json!({})), echo()]);
    assert_eq!(answer(&alice.ask(&alice.thread().await, "a", &quick).await), "1");
    gate.open();
    for (run, thread) in runs {
        assert_eq!(answer(&mallory.join(&thread, &run).await), "1");
    }
    eventually("the limit holds", async || (counter.0.lock().sessions.len() <= 2).then_some(())).await;
}

#[tokio::test]
async fn a_run_waits_for_a_connection_instead_of_going_without_its_tools() {
    let (_counter, url) = Counter::start().await;
    let rig = rig_with_people(&url, 1).await;
    let (alice, mallory, gate) = (rig.by("alice"), rig.by("mallory"), Gate::default());
    mallory.begin(&mallory.thread().await, "a", &rig.mock.script([say("done").held(&gate)])).await;
    gate.reached().await;

    let (thread, input) = (alice.thread().await, user(rig.mock.script([call("s_count", json!({})), echo()])));
    let mut events = alice.stream(&thread, json!({ "assistant_id": "a", "input": input })).await;
    events.until(|frame| frame.event == "metadata").await;
    gate.open();
    assert_eq!(answer(&alice.join(&thread, &events.run_id()).await), "1");
}

async fn uses_everything(rig: &Rig) {
    let calls = [("e_get-sum", json!({ "a": 19, "b": 23 })), ("e_get-tiny-image", json!({})), ("e_get-env", json!({}))];
    let results = results(rig, &rig.thread().await, &calls).await;
    assert!(text(&results[0]["content"]).contains("42"), "{}", results[0]);
    assert!(results[1]["content"].as_array().unwrap().iter().any(|block| block["mime_type"] == "image/png"));
    let environment = text(&results[2]["content"]);
    assert!(environment.contains("GIVEN") && !environment.contains("HARNESSD_DATABASE_URL"), "{environment}");
}

#[tokio::test]
async fn the_everything_server_works_over_stdio_and_is_restarted_when_it_dies() {
    let Some(program) = needs("mcp-server-everything") else { return };
    let args = json!(["-c", "echo $$ >pid; exec \"$0\" stdio", program]);
    let rig = rig_with(json!({ "e": { "command": "sh", "args": args, "env": { "GIVEN": "1" } } })).await;
    let pid = || std::fs::read_to_string(rig.site.folder.path().join("config/pid")).unwrap().trim().parse().unwrap();
    uses_everything(&rig).await;

    let first: i32 = pid();
    let process = rustix::process::Pid::from_raw(first).unwrap();
    rustix::process::kill_process(process, rustix::process::Signal::KILL).unwrap();
    uses_everything(&rig).await;
    assert_ne!(pid(), first);
}

#[tokio::test]
async fn the_everything_server_works_over_http() {
    let (Some(program), Some(node)) = (needs("mcp-server-everything"), needs("node")) else { return };
    // It has no option for its address, and would listen on every interface.
    let on_a_free_loopback_port = "data:text/javascript,import { Server } from 'node:net';
        const { listen } = Server.prototype;
        Server.prototype.listen = function () {
            return listen.call(this, 0, '127.0.0.1', () => console.log('port', this.address().port));
        };";
    let mut command = tokio::process::Command::new(node);
    command
        .args(["--import", on_a_free_loopback_port])
        .arg(program)
        .arg("streamableHttp")
        .env_clear()
        .env("GIVEN", "1");
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let port = loop {
        let line = with_timeout("the MCP server to listen", lines.next_line()).await.unwrap().unwrap();
        if let Some(port) = line.strip_prefix("port ") {
            break port.to_owned();
        }
    };
    uses_everything(&rig_with(json!({ "e": { "url": format!("http://127.0.0.1:{port}/mcp") } })).await).await;
}

#[tokio::test]
async fn the_filesystem_servers_tools_stand_beside_the_built_in_ones_and_can_be_gated() {
    let Some(program) = needs("mcp-server-filesystem") else { return };
    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "mcp_servers": { "fs": { "command": program, "args": [folder.path()] } },
        "agents": { "a": { "model": "mock:plain", "tools": ["fs"], "interrupt_on": { "fs_write_file": true } } },
    });
    let mut rig = Rig::start(Engine::Sqlite, &format!("{config:#}")).await;
    let (thread, note) = (rig.thread().await, folder.path().join("note.txt"));
    let script = rig.mock.script([
        call("fs_write_file", json!({ "path": note, "content": "on disk" })),
        call("fs_read_text_file", json!({ "path": note })),
        call("fs_read_text_file", json!({ "path": folder.path().join("absent") })),
    ]);
    rig.ask(&thread, "a", &script).await;
    assert!(!note.exists());

    rig.restart().await;
    let values = rig.approve(&rig.approval(&thread).await).await;
    assert_eq!(std::fs::read_to_string(note).unwrap(), "on disk");
    assert_eq!([&values["messages"][4]["content"], &values["messages"][6]["status"]], ["on disk", "error"]);
    assert_eq!(values["files"], json!({}));
}

#[tokio::test]
async fn the_time_server_is_spoken_to_without_a_handshake() {
    let Some(program) = needs("mcp-server-time") else { return };
    let args = json!(["-c", "tee sent | \"$0\" --local-timezone UTC", program]);
    let rig = rig_with(json!({ "t": { "command": "sh", "args": args, "connect_timeout": 80 } })).await;
    let convert = json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    let calls = [("t_convert_time", convert), ("t_get_current_time", json!({ "timezone": "Nowhere/Else" }))];
    let results = results(&rig, &rig.thread().await, &calls).await;
    assert!(text(&results[0]["content"]).contains("T21:00:00+09:00"), "{}", results[0]);
    assert_eq!(results[1]["status"], "error");
    let sent = std::fs::read_to_string(rig.site.folder.path().join("config/sent")).unwrap();
    assert!(sent.contains("server/discover") && !sent.contains("\"initialize\""), "{sent}");
}

#[tokio::test]
async fn a_current_server_that_starts_too_slowly_for_the_first_probe_is_still_used() {
    // The first time that it is started, it leaves the probe unanswered.
    const LATE: &str = r#"
        reply() { id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$1}"; }
        result() { reply '"result":{"resultType":"complete","ttlMs":0,"cacheScope":"private",'"$1}"; }
        while read -r line; do
            case $line in
            *'"initialize"'*) : >warm; reply '"error":{"code":-32022,"message":"No handshake"}' ;;
            *server/discover*) [ -e warm ] && result '"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}' ;;
            *tools/list*) result '"tools":[{"name":"now","inputSchema":{"type":"object"}}]' ;;
            esac
        done"#;
    let rig = rig_with(json!({ "t": { "command": "sh", "args": ["-c", LATE.replace("${", "$${")] } })).await;
    assert_eq!(offered(&rig).await, ["t_now"]);
}
