//! The console's files, and the routes that let a page show a long thread without reading all of it.

use reqwest::Method;

use super::*;

on_both_databases!(threads_are_found_by_part_of_their_title, approvals_can_be_listed_newest_first);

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
