//! `/mcp`, by hand and through real clients.

use crate::support::*;

async fn request(api: &Api, method: &str, params: Value) -> Reply {
    api.post("/mcp", json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })).await
}

async fn use_tool(api: &Api, name: &str, arguments: Value) -> Value {
    request(api, "tools/call", json!({ "name": name, "arguments": arguments })).await.ok()["result"].take()
}

on_both_databases!(a_gated_call_waits_for_its_decision_whichever_node_is_asked);

async fn a_gated_call_waits_for_its_decision_whichever_node_is_asked(engine: Engine) {
    let rig = Rig::start(engine.clone(), AGENTS).await;
    let second = if engine == Engine::Sqlite { None } else { Some(rig.site.node().await) };
    let other = second.as_ref().unwrap_or(&rig.node);
    let script = rig.mock.script([record("k"), say("done")]);

    let paused = use_tool(&rig, "guarded", json!({ "message": script })).await["structuredContent"].take();
    let thread = text(&paused["thread_id"]);
    let approval = rig.approval(&thread).await;
    assert_eq!((&paused["status"], &paused["approval_ids"]), (&json!("paused"), &json!([approval["approval_id"]])));
    let resume = json!({ "thread_id": thread, "command": { "resume": { "decisions": [{ "type": "approve" }] } } });
    assert_eq!(use_tool(other, "guarded", resume).await["isError"], true);
    assert_eq!(use_tool(other, "guarded", json!({ "thread_id": thread })).await["structuredContent"], paused);
    assert!(rig.mock.ledger("k").is_empty());

    rig.try_decide(&approval, json!([{ "type": "approve" }])).await.ok();
    assert_eq!(use_tool(other, "guarded", json!({ "thread_id": thread })).await["content"][0]["text"], "done");
    use_tool(other, "guarded", json!({ "thread_id": thread, "message": "Thanks" })).await;
    assert_eq!(texts(&rig.values(&thread).await)[2..], ["recorded k", "done", "Thanks", "ok"]);
}

#[tokio::test]
async fn mistakes_are_answered_in_the_protocols_own_terms() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let code = |reply: Reply| (reply.status, reply.body["error"]["code"].as_i64().unwrap());
    assert_eq!(code(request(&rig, "prompts/list", json!({})).await), (200, -32601));
    assert_eq!(code(request(&rig, "tools/call", json!({ "name": "nobody" })).await), (200, -32602));
    assert_eq!(code(rig.post("/mcp", json!([])).await), (400, -32600));
    let sending = async |name, value| request(&rig.with_header(name, value), "ping", json!({})).await;
    assert_eq!(code(sending("mcp-protocol-version", "2099-01-01").await), (400, -32022));
    assert_eq!(code(sending("mcp-method", "tools/list").await), (400, -32020));
    assert_eq!(rig.post("/mcp", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await.status, 202);
    assert_eq!(rig.get("/mcp").await.status, 405);

    for (arguments, cause) in [
        (json!({}), "give a `message`"),
        (json!({ "message": [{ "role": "ai", "content": "" }] }), "`message`"),
        (json!({ "thread_id": "first" }), "`thread_id`"),
        (json!({ "message": rig.mock.script([say("").failing(400, 1)]) }), "The run failed"),
    ] {
        let result = use_tool(&rig, "basic", arguments).await;
        assert!(result["isError"] == true && text(&result["content"][0]["text"]).contains(cause), "{result}");
    }
}

#[tokio::test]
async fn a_client_of_the_current_revision_cancels_by_hanging_up() {
    hang_up_on_a_current_call(&Rig::start(Engine::Sqlite, AGENTS).await).await;
}

async fn hang_up_on_a_current_call(rig: &Rig) {
    let (thread, gate) = (rig.thread().await, Gate::default());
    let arguments = json!({ "thread_id": thread, "message": rig.mock.script([say("never").held(&gate)]) });
    let current = rig.with_header("mcp-protocol-version", "2026-07-28");
    tokio::select! {
        result = use_tool(&current, "basic", arguments) => panic!("{result}"),
        () = gate.reached() => {}
    }
    let ended = use_tool(rig, "basic", json!({ "thread_id": thread })).await;
    assert_eq!(ended["structuredContent"]["status"], "cancelled");
}

#[tokio::test]
async fn headers_that_disagree_with_a_current_body_are_refused_and_start_nothing() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    let send = async |headers: &[(&str, &str)]| {
        let api = headers.iter().fold(rig.node.api.clone(), |api, (name, value)| api.with_header(name, value));
        request(&api, "tools/call", json!({ "name": "basic", "arguments": { "message": "Hi" }, "_meta": meta })).await
    };
    let (version, method) = (("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"));
    let name = ("mcp-name", "basic");

    for headers in [
        &[("mcp-protocol-version", "2025-11-25"), method, name][..],
        &[version, ("mcp-method", "tools/list"), name],
        &[version, method, ("mcp-name", "guarded")],
        &[version, method, ("mcp-name", "=?base64?Z3VhcmRlZA==?=")],
        &[method, name],
        &[version, name],
        &[version, method],
    ] {
        let reply = send(headers).await;
        assert_eq!((reply.status, &reply.body["error"]["code"]), (400, &json!(-32020)), "{headers:?}");
    }
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0);
    for name in [name, ("mcp-name", "=?base64?YmFzaWM=?=")] {
        assert_eq!(send(&[version, method, name]).await.ok()["result"]["content"][0]["text"], "ok");
    }
}

#[tokio::test]
async fn a_client_written_by_hand_may_leave_things_out() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let bare = async |api: &Api, body: Value| {
        Reply::of(api.request(reqwest::Method::POST, "/mcp").body(body.to_string())).await.ok()["result"].take()
    };
    for (asked, agreed) in [("2025-06-18", "2025-06-18"), ("2024-11-05", "2025-11-25"), ("2026-07-28", "2025-11-25")] {
        let hello = json!({ "id": 1, "method": "initialize", "params": { "protocolVersion": asked } });
        assert_eq!(bare(&rig, hello).await["protocolVersion"], agreed);
    }
    assert_eq!(bare(&rig, json!({ "id": 1, "method": "initialize" })).await["serverInfo"]["name"], "harnessd");
    assert_eq!(bare(&rig, json!({ "id": 1, "method": "server/discover" })).await["supportedVersions"][0], "2026-07-28");
    for version in ["", "2025-03-26", "2026-07-28"] {
        let api = rig.with_header("mcp-protocol-version", version);
        assert_eq!(bare(&api, json!({ "id": "a", "method": "tools/list" })).await["tools"][0]["name"], "basic");
        assert!(bare(&api, json!({ "id": "a", "method": "ping" })).await.is_object());
        assert!(bare(&api, json!({ "id": "a", "method": "server/discover" })).await.is_object());
    }
}

#[tokio::test]
async fn a_long_call_is_answered_at_once_and_outlasts_an_older_client() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let arguments = json!({ "thread_id": thread, "message": rig.mock.script([say("late").held(&gate)]) });
    let body = json!({ "id": 1, "method": "tools/call", "params": { "name": "basic", "arguments": arguments } });
    let headers = with_timeout("headers", rig.request(reqwest::Method::POST, "/mcp").json(&body).send()).await.unwrap();
    assert_eq!(headers.status(), 200);
    gate.reached().await;
    // A wrong cancel would be under way by the time that the rightful one of a later call has landed.
    drop(headers);
    hang_up_on_a_current_call(&rig).await;
    gate.open();
    assert_eq!(use_tool(&rig, "basic", json!({ "thread_id": thread })).await["content"][0]["text"], "late");
}

#[tokio::test]
async fn a_call_that_a_shutdown_cuts_off_is_told_so_and_how_to_get_its_result() {
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, api) = (rig.thread().await, rig.node.api.clone());
    rig.post(&format!("/threads/{thread}/runs"), json!({ "assistant_id": "basic", "after_seconds": 3600 })).await.ok();
    let body =
        json!({ "id": 1, "method": "tools/call", "params": { "name": "basic", "arguments": { "thread_id": thread } } });
    let waiting = api.request(reqwest::Method::POST, "/mcp").json(&body).send().await.unwrap();
    rig.node.terminate().await;
    let error = waiting.json::<Value>().await.unwrap()["error"].take();
    assert!(text(&error["message"]).starts_with("this node is shutting down") && error["data"]["thread_id"] == thread);
}

#[tokio::test]
async fn references_in_a_nested_schema_lead_where_they_did() {
    let schema = "{type: object, properties: {home: {$ref: '#/$defs/place'}, next: {$ref: '#'}}, $defs: {place: {type: string}}}";
    let config =
        format!("agents: {{a: {{model: 'mock:m', context_schema: {schema}, state: {{trip: {{schema: {schema}}}}}}}}}");
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let of_tool = request(&rig, "tools/list", json!({})).await.ok()["result"]["tools"][0]["inputSchema"].take();
    let of_state = rig.get("/assistants/a/schemas").await.ok()["state_schema"].take();
    for (schema, key) in [(of_tool, "context"), (of_state, "trip")] {
        assert!(jsonschema::is_valid(&schema, &json!({ key: { "next": { "home": "Oslo" } } })), "{schema}");
        assert!(!jsonschema::is_valid(&schema, &json!({ key: { "next": { "home": 1 } } })), "{schema}");
    }
}

#[tokio::test]
async fn one_server_uses_the_agents_of_another() {
    let inner = Rig::start(Engine::Sqlite, AGENTS).await;
    let config = format!(
        "mcp_servers: {{team: {{url: '{}/mcp'}}}}\nagents: {{a: {{model: 'mock:m', tools: [team]}}}}",
        inner.url
    );
    let outer = Rig::start(Engine::Sqlite, &config).await;
    let script =
        outer.mock.script([call("team_basic", json!({ "message": inner.mock.script([say("Hello.")]) })), echo()]);
    let said = answer(&outer.ask(&outer.thread().await, "a", &script).await);
    assert!(said.starts_with("Hello.\n") && said.contains("thread_id"), "{said}");
}

#[tokio::test]
async fn the_python_sdk_lists_and_calls_agents_with_and_without_a_handshake() {
    const CLIENT: &str = "
import asyncio, sys
from mcp import Client

async def main():
    for mode in ('auto', 'legacy'):
        async with Client(sys.argv[1], mode=mode) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            result = await client.call_tool('basic', {'message': 'Hi'})
            print(client.protocol_version, *names, result.content[0].text)

asyncio.run(main())
";
    // The reference server's own interpreter has the SDK.
    let Some(beside) = needs("mcp-server-time") else { return };
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let mut python = tokio::process::Command::new(beside.with_file_name("python"));
    python.env_clear().kill_on_drop(true).args(["-c", CLIENT, &format!("{}/mcp", rig.url)]);
    let output = with_timeout("the client", python.output()).await.unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "2026-07-28 basic claude guarded ok\n2025-11-25 basic claude guarded ok\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
