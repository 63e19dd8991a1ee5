//! What users, approvers and admins each reach.

use super::*;

on_both_databases!(an_approver_sees_and_decides_what_is_addressed_to_them);

async fn inbox(who: &Api) -> Vec<String> {
    let pending = who.get("/approvals").await.ok();
    pending.as_array().unwrap().iter().map(|approval| text(&approval["action_requests"][0]["args"]["key"])).collect()
}

async fn an_approver_sees_and_decides_what_is_addressed_to_them(engine: Engine) {
    let rig = office(engine).await;
    let [alice, bob, carol, dana, root] = ["alice", "bob", "carol", "dana", "root"].map(|name| rig.by(name));
    let mut carols = Events::open(carol.request(Method::GET, "/approvals/stream")).await;
    let (thread, named) = paused(&rig, &alice, "payer", "named").await;
    let (_, unnamed) = paused(&rig, &alice, "guarded", "unnamed").await;
    let (_, own) = paused(&rig, &dana, "payer", "own").await;

    assert_eq!(inbox(&alice).await, ["named", "unnamed"]);
    assert_eq!(inbox(&bob).await, ["named", "unnamed", "own"]);
    assert_eq!(inbox(&carol).await, ["unnamed"]);
    assert_eq!(inbox(&root).await.len(), 3);
    assert!(inbox(&rig.by("mallory")).await.is_empty());
    assert_eq!(carols.until(|frame| frame.event == "approval").await.data["approval_id"], unnamed["approval_id"]);

    carol.try_decide(&named, approve()).await.refused(404);
    assert!(alice.try_decide(&named, approve()).await.refused(403).contains("it is for group:finance"));
    root.try_decide(&named, approve()).await.refused(403);
    assert!(dana.try_decide(&own, approve()).await.refused(403).contains("their own run"));
    assert!(rig.mock.ledger("named").is_empty() && rig.mock.ledger("own").is_empty());

    for (who, approval, key) in [(&dana, &named, "named"), (&carol, &unnamed, "unnamed"), (&bob, &own, "own")] {
        assert_eq!(answer(&who.approve(approval).await), "done");
        assert_eq!(rig.mock.ledger(key).len(), 1);
    }
    let decided = alice.get(&format!("/approvals?status=decided&thread_id={thread}")).await.ok();
    assert_eq!(decided[0]["decided_by"], "dana");
}

#[tokio::test]
async fn calls_for_different_approvers_are_asked_apart() {
    let rig = office(Engine::Sqlite).await;
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| rig.by(name));
    let thread = alice.thread().await;
    alice
        .ask(&thread, "payer", &rig.mock.script([record("k").and(call("blob", json!({ "size": 8 }))), say("done")]))
        .await;
    assert_eq!(alice.approvals(&thread).await.len(), 2);

    carol.approve(&carol.approval(&thread).await).await;
    assert!(rig.mock.ledger("k").is_empty());
    assert_eq!(answer(&bob.approve(&bob.approval(&thread).await).await), "done");
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn a_run_started_on_anothers_thread_is_still_ones_own() {
    let rig = office(Engine::Sqlite).await;
    let (thread, cfo) = (rig.by("alice").thread().await, rig.by("cfo"));
    cfo.ask(&thread, "payer", &rig.mock.script([record("k"), say("done")])).await;
    assert!(cfo.try_decide(&cfo.approval(&thread).await, approve()).await.refused(403).contains("their own run"));
    assert!(rig.mock.ledger("k").is_empty());
}

#[tokio::test]
async fn an_agent_does_not_exist_for_those_who_may_not_use_it() {
    let rig = office(Engine::Sqlite).await;
    let mallory = rig.by("mallory");
    let by_id = rig.by("alice").get("/assistants/private").await.ok()["assistant_id"].take();
    for name in [json!("private"), by_id] {
        let run = json!({ "assistant_id": name, "input": user("hi"), "schedule": "0 0 1 1 *" });
        for allowed in ["alice", "root"] {
            assert_eq!(answer(&rig.by(allowed).post("/runs/wait", run.clone()).await.ok()), "ok");
        }
        for path in ["/runs/wait", "/runs/crons"] {
            assert!([404, 422].contains(&mallory.post(path, run.clone()).await.status));
        }
    }
    mallory.post("/assistants", json!({ "graph_id": "private" })).await.refused(404);
    let own = text(&mallory.post("/assistants", json!({ "graph_id": "basic" })).await.ok()["assistant_id"]);
    mallory.send(Method::PATCH, &format!("/assistants/{own}"), json!({ "graph_id": "private" })).await.refused(404);
    let call =
        json!({ "id": 1, "method": "tools/call", "params": { "name": "private", "arguments": { "message": "hi" } } });
    assert!(text(&mallory.post("/mcp", call).await.ok()["error"]["message"]).contains("no tool"));
    for listing in [
        mallory.get("/agents").await,
        mallory.post("/assistants/search", json!({})).await,
        mallory.post("/mcp", json!({ "id": 1, "method": "tools/list" })).await,
        mallory.post("/runs", json!({ "assistant_id": "which" })).await,
    ] {
        let listing = listing.body.to_string();
        assert!(
            listing.contains("guarded") && !listing.contains(":\"private\"") && !listing.contains(" private,"),
            "{listing}"
        );
    }
}

#[tokio::test]
async fn memory_is_each_users_own_unless_the_config_shares_it() {
    let yaml = "agents:
      own: {model: 'mock:plain', backend: {type: store, namespace: [notes]}}
      team: {model: 'mock:plain', backend: {type: store, namespace: [notes], shared: true}}";
    let rig = Rig::on(site_with_keys(Engine::Sqlite, yaml).await).await;
    let [alice, mallory, root] = ["alice", "mallory", "root"].map(|name| rig.by(name));
    for (agent, is_shared) in [("own", false), ("team", true)] {
        let write = call("write_file", json!({ "file_path": "/n", "content": format!("for {agent}") }));
        alice.ask(&alice.thread().await, agent, &rig.mock.script([write, say("ok")])).await;
        let read = rig.mock.script([call("read_file", json!({ "file_path": "/n" })), echo()]);
        assert_eq!(answer(&mallory.ask(&mallory.thread().await, agent, &read).await).contains("for "), is_shared);
    }
    for (whose, content) in [("owner=alice", "for own"), ("shared=true", "for team")] {
        let path = format!("/store/items/search?{whose}");
        assert!(root.post(&path, json!({})).await.ok().to_string().contains(content));
        mallory.post(&path, json!({})).await.refused(403);
    }
    assert_eq!(mallory.post("/store/items/search", json!({})).await.ok()["items"], json!([]));
}

#[tokio::test]
async fn a_stream_on_anothers_thread_shows_nothing_of_it() {
    let rig = office(Engine::Sqlite).await;
    let [alice, mallory] = ["alice", "mallory"].map(|name| rig.by(name));
    let thread = alice.thread().await;
    let request = mallory.request(Method::POST, &format!("/threads/{thread}/stream/events"));
    let mut events = Events::open(request.json(&json!({ "channels": ["values"] }))).await;
    alice.ask(&thread, "basic", "hers").await;
    // Resumable, as this protocol's own runs are, since it may be over before the stream finds the thread.
    let taking = json!({ "assistant_id": "basic", "input": user("theirs"), "if_not_exists": "create", "stream_resumable": true });
    mallory.post(&format!("/threads/{thread}/runs"), taking.clone()).await.refused(404);
    mallory.post("/threads", json!({ "thread_id": thread, "if_exists": "do_nothing" })).await.refused(409);

    // Once the id is free it can be theirs, and that is the first that the stream tells of.
    alice.delete(&format!("/threads/{thread}")).await.ok();
    mallory.wait(&thread, taking).await;
    events.until(|frame| frame.data.to_string().contains("theirs")).await;
    assert!(events.seen.iter().all(|frame| !frame.data.to_string().contains("hers")));
}

#[tokio::test]
async fn an_approver_can_watch_a_run_but_not_stop_or_steer_it() {
    let rig = office(Engine::Sqlite).await;
    let [alice, dana] = ["alice", "dana"].map(|name| rig.by(name));
    let ((thread, approval), held) = (paused(&rig, &alice, "payer", "k").await, rig.mock.hold("k"));
    let run = text(&dana.try_decide(&approval, approve()).await.ok()["resumed_run_id"]);
    held.reached().await;

    let path = format!("/threads/{thread}/runs/{run}");
    drop(Events::open(dana.request(Method::GET, &format!("{path}/stream?cancel_on_disconnect=1"))).await);
    for who in [&dana, &rig.by("mallory")] {
        who.post(&format!("{path}/cancel"), json!({})).await.refused(404);
        who.post(&format!("{path}/steer"), json!({ "input": user("stop") })).await.refused(404);
        who.post("/runs/cancel", json!({ "status": "all" })).await.ok();
    }
    held.open();
    assert_eq!(answer(&dana.join(&thread, &run).await), "done");
}
