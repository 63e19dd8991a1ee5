//! The console's files, and the routes that let a page show a long thread without reading all of it.

use reqwest::Method;

use super::*;

on_both_databases!(
    threads_are_found_by_part_of_their_title,
    threads_are_found_by_their_first_message_however_old,
    approvals_can_be_listed_newest_first,
    the_queue_has_each_message_until_the_conversation_does,
);

#[tokio::test]
async fn the_console_is_served_under_a_policy_and_revalidated() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let page = rig.request(Method::GET, "/").send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'self'; script-src 'self' 'sha256-") && !policy.contains("unsafe"));
    assert_eq!(page.headers()["content-type"], "text/html");

    let path = "/console/vendor/preact.mjs";
    let module = rig.request(Method::GET, path).send().await.unwrap();
    assert!(module.headers()["content-type"].to_str().unwrap().ends_with("/javascript"));
    let again = rig.request(Method::GET, path).header("if-none-match", &module.headers()["etag"]);
    assert_eq!(again.send().await.unwrap().status(), 304);
    for missing in ["/console/vendor/nothing.js", "/console/vendor/..%2F..%2Flib.rs"] {
        rig.get(missing).await.refused(404);
    }
}

async fn threads_are_found_by_part_of_their_title(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    for title in [json!("Überweisung to ACME"), json!("100% done\0"), json!(7)] {
        rig.post("/threads", json!({ "metadata": { "title": title } })).await.ok();
    }
    let renamed = format!("/threads/{}", rig.thread().await);
    rig.send(Method::PATCH, &renamed, json!({ "metadata": { "title": "Acme's report" } })).await.ok();

    for (part, count) in [("acme", 2), ("üBER", 1), ("%", 1), ("_", 0), ("done\0", 1), ("'s r", 1), ("", 4)] {
        assert_eq!(items(&rig.post("/threads/search", json!({ "title": part })).await.ok()).len(), count, "{part}");
    }
}

async fn threads_are_found_by_their_first_message_however_old(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let (asked, seeded) = (rig.thread().await, rig.thread().await);
    rig.ask(&asked, "basic", &format!("Refund\n  ÜBER\0 {} beyond", "x".repeat(200))).await;
    rig.ask(&asked, "basic", "later").await;
    let seed = json!({ "values": { "messages": [["system", "Be brief."], ["user", "No refund"]] } });
    rig.post(&format!("/threads/{seeded}/state"), seed).await.ok();
    for _ in 0..60 {
        rig.post("/threads", json!({ "metadata": { "title": "Filed" } })).await.ok();
    }
    let expected = [("refund", 2), ("refund über", 1), ("filed", 60), ("later", 0), ("beyond", 0), ("brief", 0)];
    let check = async |api: &Api| {
        for (part, count) in expected {
            assert_eq!(api.post("/threads/count", json!({ "text": part })).await.ok(), count, "{part}");
        }
        assert_eq!(api.post("/threads/count", json!({ "title": "refund" })).await.ok(), 0);
    };
    check(&rig).await;

    rig.site.database.execute("UPDATE threads SET first_words = NULL").await;
    rig.restart().await;
    let missing = "SELECT count(*) FROM threads WHERE first_words IS NULL";
    eventually("all are filled in", async || (rig.site.database.number(missing).await == 0).then_some(())).await;
    check(&rig).await;
}

async fn the_queue_has_each_message_until_the_conversation_does(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (thread, tool, reply) = (rig.thread().await, rig.mock.hold("k"), Gate::default());
    let queue = async || {
        let queued = rig.get(&format!("/threads/{thread}/queue")).await.ok();
        let parts = |it: &Value| json!([it["run_id"], it["steers"], it["message"]["content"]]);
        Value::from_iter(items(&queued).iter().map(parts))
    };
    let start = async |input| {
        let request = json!({ "assistant_id": "basic", "input": input });
        text(&rig.post(&format!("/threads/{thread}/runs"), request).await.ok()["run_id"])
    };
    let first = start(json!({ "messages": rig.mock.script([record("k")]), "files": { "/a": "x" } })).await;
    tool.reached().await;
    assert_eq!(queue().await, json!([]));

    let (turn, long) = (rig.mock.script([say("turned").held(&reply)]), unique().repeat(10_000));
    rig.post(&format!("/threads/{thread}/runs/{first}/steer"), json!({ "input": user(&turn) })).await.ok();
    let second = start(json!({ "messages": [rig.values(&thread).await["messages"][0], "second"] })).await;
    let third = start(user(&long)).await;
    assert_eq!(queue().await, json!([[first, true, turn], [second, false, "second"], [third, false, long]]));

    tool.open();
    reply.reached().await;
    rig.cancel(&thread, &third, "interrupt").await;
    assert_eq!(queue().await, json!([[second, false, "second"]]));
    reply.open();
    rig.join(&thread, &second).await;
    assert_eq!(queue().await, json!([]));
}

async fn approvals_can_be_listed_newest_first(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (first, second) = (paused(&rig, "a").await, paused(&rig, "b").await);
    assert_eq!(column(&rig.get("/approvals").await.ok(), "thread_id"), json!([first, second]));
    assert_eq!(column(&rig.get("/approvals?sort_order=desc").await.ok(), "thread_id"), json!([second, first]));
}

#[tokio::test]
async fn changes_hold_only_what_each_checkpoint_did() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let script = rig.mock.script([call("write_file", json!({ "file_path": "/a", "content": "x" })), say("done")]);
    let run = rig.begin(&thread, "basic", &script).await;
    let values = rig.join(&thread, &run).await;
    let last = &values["messages"][3]["id"];
    let update = json!({ "messages": { "type": "remove", "id": last }, "files": { "/a": null }, "todos": [] });
    rig.post(&format!("/threads/{thread}/state"), json!({ "values": update })).await.ok();
    rig.ask(&thread, "basic", "again").await;
    let changes = async |query: String| rig.get(&format!("/threads/{thread}/changes?{query}")).await.ok();

    let of_run = changes(format!("run_id={run}")).await;
    let only = |at: usize| json!({ "messages": [values["messages"][at]] });
    let wrote = json!({ "messages": [values["messages"][2]], "files": values["files"] });
    assert_eq!(column(&of_run, "values"), json!([only(3), wrote, only(1), only(0), {}]));

    let all = changes(String::new()).await;
    assert_eq!(column(&all, "checkpoint_id"), column(&rig.history(&thread).await.into(), "checkpoint_id"));
    assert_eq!(all[3]["values"], json!({ "files": { "/a": null }, "todos": [] }));
    assert_eq!(all[3]["removed_messages"], json!([last]));
    assert_eq!(changes(format!("limit=1&before={}", text(&all[2]["checkpoint_id"]))).await, json!([all[3]]));

    let state = rig.get(&format!("/threads/{thread}/state?last_messages=2")).await.ok();
    assert_eq!(texts(&state["values"]), ["again", "ok"]);
    assert_eq!(state["values"]["todos"], json!([]));

    let brought = changes(format!("message_id={}", text(&state["values"]["messages"][0]["id"]))).await;
    let from = &brought[0]["parent_checkpoint_id"];
    let fork =
        rig.wait(&thread, json!({ "assistant_id": "basic", "input": user("other"), "checkpoint_id": from })).await;
    assert_eq!(texts(&fork)[3..], ["other", "ok"]);
}

#[tokio::test]
async fn a_subagents_conversation_is_found_by_its_call() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let (done, waiting) = (rig.mock.script([say("found")]), rig.mock.script([record("k")]));
    let script = rig.mock.script([task("general-purpose", &done).and(task("general-purpose", &waiting))]);
    let values = rig.ask(&thread, "guarded", &script).await;
    let path = |call: &str| format!("/threads/{thread}/messages?tool_call_id={call}");
    let calls = column(&values["messages"][1]["tool_calls"], "id");

    assert_eq!(texts(&rig.get(&path(&text(&calls[0]))).await.ok()), [done.as_str(), "found"]);
    assert_eq!(rig.get(&path(&text(&calls[1]))).await.ok()["messages"][1]["tool_calls"][0]["name"], "record");
    assert!(rig.get(&path("nothing")).await.refused(404).contains("nothing"));
}

#[tokio::test]
async fn a_binary_file_is_listed_with_its_exact_size() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, file) = (rig.thread().await, |content| json!({ "content": content, "encoding": "base64" }));
    let files = json!({ "/1": file("/w=="), "/2": file("//8="), "/3": file("////") });
    rig.wait(&thread, json!({ "assistant_id": "basic", "input": { "messages": "hi", "files": files } })).await;
    assert_eq!(column(&rig.get(&format!("/threads/{thread}/files")).await.ok(), "size"), json!([1, 2, 3]));
}

#[tokio::test]
async fn a_state_can_be_read_without_its_files() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    rig.wait(&thread, json!({ "assistant_id": "basic", "input": { "messages": "hi", "files": { "/a": "x" } } })).await;
    let state = rig.get(&format!("/threads/{thread}/state?without_files=1")).await.ok();
    assert_eq!((&state["values"]["files"], texts(&state["values"])), (&json!({}), vec!["hi".into(), "ok".into()]));
}

#[tokio::test]
async fn every_version_of_a_message_is_found_and_read_without_moving_the_thread() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let get = async |path: String| rig.get(&format!("/threads/{thread}/{path}")).await;
    let change_of =
        async |message: &Value| get(format!("changes?message_id={}", text(&message["id"]))).await.ok()[0].take();
    let fork = async |from: &Value, input: Value| {
        rig.wait(&thread, json!({ "assistant_id": "basic", "input": input, "checkpoint_id": from })).await
    };
    let said_in = async |versions: &Value, index: usize| {
        texts(&get(format!("messages?checkpoint_id={}", text(&versions["checkpoint_ids"][index]))).await.ok())
    };
    rig.ask(&thread, "basic", "trunk").await;
    let script = rig.mock.script([task("general-purpose", "look"), say("delegated")]);
    let first = rig.ask(&thread, "basic", &script).await;
    rig.ask(&thread, "basic", "onward").await;
    assert_eq!(get("versions".into()).await.ok(), json!([]));

    // One edit starts ahead of the message, and the next takes it out again.
    let second = fork(&change_of(&first["messages"][2]).await["parent_checkpoint_id"], user("second")).await;
    let replacing = json!({ "messages": [{ "type": "remove", "id": second["messages"][2]["id"] }, "third"] });
    let third = fork(&change_of(&second["messages"][2]).await["checkpoint_id"], replacing).await;
    let before_reply = change_of(&third["messages"][3]).await["parent_checkpoint_id"].take();
    let again = fork(&before_reply, Value::Null).await;

    let found = get("versions".into()).await.ok();
    assert_eq!(column(&found, "message_id"), json!([again["messages"][2]["id"], again["messages"][3]["id"]]));
    assert_eq!(column(&found, "index"), json!([2, 1]));
    assert_eq!(said_in(&found[0], 0).await[5..], ["delegated", "onward", "ok"]);
    assert_eq!(said_in(&found[0], 1).await, ["trunk", "ok", "second", "ok"]);
    assert_eq!(said_in(&found[1], 0).await, ["trunk", "ok", "third", "ok"]);

    let oldest = text(&found[0]["checkpoint_ids"][0]);
    let there = get(format!("versions?checkpoint_id={oldest}")).await.ok();
    assert_eq!(
        (column(&there, "message_id"), column(&there, "index")),
        (json!([first["messages"][2]["id"]]), json!([0]))
    );
    let lane = format!("messages?tool_call_id={}", text(&first["messages"][3]["tool_calls"][0]["id"]));
    assert_eq!(texts(&get(format!("{lane}&checkpoint_id={oldest}")).await.ok()), ["look", "ok"]);
    get(lane).await.refused(404);
    assert_eq!(rig.values(&thread).await, again);
    rig.get(&format!("/threads/{}/versions?checkpoint_id={oldest}", rig.thread().await)).await.refused(404);

    rig.post(&format!("/threads/{thread}/state"), json!({ "checkpoint_id": before_reply })).await.ok();
    let later = json!({ "message_id": null, "index": null, "checkpoint_ids": found[1]["checkpoint_ids"] });
    assert_eq!(get("versions".into()).await.ok()[1], later);
}

#[tokio::test]
async fn a_cancel_keeps_what_each_subagent_had_written_until_it_writes_that_again() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let inner = ["left half", "right half"].map(|words| rig.mock.script([say(words).held_after(1, &gate)]));
    let script = rig.mock.script([task("general-purpose", &inner[0]).and(task("general-purpose", &inner[1])), echo()]);
    let request = json!({ "assistant_id": "basic", "input": user(&script), "stream_mode": "messages-tuple", "stream_subgraphs": true });
    let mut events = rig.stream(&thread, request).await;
    for _ in &inner {
        events.until(|frame| frame.event.starts_with("messages|") && frame.data[0]["content"] != "").await;
    }
    rig.cancel(&thread, &events.run_id(), "interrupt").await;

    let calls = column(&rig.values(&thread).await["messages"][1]["tool_calls"], "id");
    for (call, start) in items(&calls).iter().zip(["left", "right"]) {
        let lane = rig.get(&format!("/threads/{thread}/messages?tool_call_id={}", text(call))).await.ok();
        assert_eq!(texts(&lane)[1].trim(), start);
        assert_eq!(lane["messages"][1]["response_metadata"]["finish_reason"], "cancelled");
    }
    gate.open();
    assert_eq!(answer(&rig.wait(&thread, json!({ "assistant_id": "basic" })).await), "left half\nright half");
}
