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
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let arguments = json!({ "thread_id": thread, "message": rig.mock.script([say("never").held(&gate)]) });
    let current = rig.with_header("mcp-protocol-version", "2026-07-28");
    tokio::select! {
        result = use_tool(&current, "basic", arguments) => panic!("{result}"),
        () = gate.reached() => {}
    }
    let ended = use_tool(&rig, "basic", json!({ "thread_id": thread })).await;
    assert_eq!(ended["structuredContent"]["status"], "cancelled");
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
