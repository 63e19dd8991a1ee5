//! The approvals routes, and interrupts as the same thing.

use futures_util::future::join_all;

use super::*;

on_both_databases!(
    an_approval_is_decided_once,
    the_inbox_is_filtered_and_streamed,
    a_thread_that_was_pruned_while_paused_resumes_from_what_is_left
);

async fn an_approval_is_decided_once(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = paused(&rig, "k").await;
    let approval = rig.approval(&thread).await;
    assert_eq!(rig.state(&thread).await["interrupts"][0]["id"], approval["approval_id"]);

    let mut replies = join_all((0..6).map(|_| rig.try_decide(&approval, approve()["decisions"].take()))).await;
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(replies.iter().map(|reply| reply.status).collect::<Vec<_>>(), [200, 409, 409, 409, 409, 409]);
    let decided = replies.remove(0).ok();
    assert_eq!((&decided["status"], &decided["decided_by"]), (&json!("decided"), &json!("local")));
    assert_eq!(decided["decisions"], approve()["decisions"]);
    assert_eq!(answer(&rig.join(&thread, &text(&decided["resumed_run_id"])).await), "done");
    assert_eq!(rig.get(&format!("/approvals/{}", text(&approval["approval_id"]))).await.ok(), decided);
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

async fn the_inbox_is_filtered_and_streamed(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let mut stream = Events::open(rig.request(reqwest::Method::GET, "/approvals/stream")).await;
    let (first, second) = (paused(&rig, "a").await, paused(&rig, "b").await);
    let threads = async |query: &str| column(&rig.get(&format!("/approvals?{query}")).await.ok(), "thread_id");
    assert_eq!(threads("agent=guarded&tool=record").await, json!([first, second]));
    assert_eq!(threads("limit=1&offset=1").await, json!([second]));
    assert_eq!((threads("tool=blob").await, threads("agent=basic").await), (json!([]), json!([])));
    for thread in [&first, &second] {
        let frame = stream.next().await.unwrap();
        assert_eq!((frame.event.as_str(), frame.data), ("approval", rig.approval(thread).await));
    }

    let approval = rig.approval(&first).await;
    rig.ask(&first, "guarded", "never mind").await;
    assert_eq!(stream.next().await.unwrap().data["status"], "abandoned");
    assert!(rig.try_decide(&approval, approve()["decisions"].take()).await.refused(409).contains("abandoned"));
    assert_eq!((threads("").await, threads("status=abandoned").await), (json!([second]), json!([first])));
    assert_eq!(threads("status=all").await, json!([first, second]));
    rig.get("/approvals/unheard-of").await.refused(404);
}

#[tokio::test]
async fn a_decision_that_does_not_fit_is_refused_and_a_right_one_still_works() {
    let config = "agents: {guarded: {model: 'mock:plain', tools: [record], interrupt_on: {record: {allowed_decisions: [approve, edit]}}}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let thread = paused(&rig, "k").await;
    let approval = rig.approval(&thread).await;
    let resume =
        |decisions: &Value| json!({ "assistant_id": "guarded", "command": { "resume": { "decisions": decisions } } });
    for (decisions, cause) in [
        (json!([]), "one decision for each, but got 0"),
        (json!([{ "type": "reject" }]), "use one of: approve, edit"),
        (json!([{ "type": "allow" }]), "unknown variant `allow`"),
        (json!([{ "type": "edit" }]), "needs `edited_action`"),
        (json!([{ "type": "edit", "edited_action": { "name": "record", "args": { "key": [1] } } }]), "`key`"),
    ] {
        let by_run = rig.post(&format!("/threads/{thread}/runs"), resume(&decisions)).await.refused(422);
        let by_inbox = rig.try_decide(&approval, decisions).await.refused(422);
        assert!(by_run.contains(cause) && by_inbox.contains(cause), "{by_run}\n{by_inbox}");
    }
    assert_eq!(rig.approval(&thread).await, approval);

    let action = json!({ "name": "record", "args": { "key": "edited" } });
    let as_javascript_sends_it = json!([{ "type": "edit", "edited_action": action, "editedAction": action }]);
    assert_eq!(answer(&rig.wait(&thread, resume(&as_javascript_sends_it)).await), "done");
    assert_eq!((rig.mock.ledger("k").len(), rig.mock.ledger("edited").len()), (0, 1));
}

#[tokio::test]
async fn an_answer_goes_to_the_agent_that_asked_whichever_is_named() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let request = json!({ "assistant_id": "guarded", "input": user(rig.mock.script([record("a"), record("b")])), "metadata": { "job": 7 } });
    rig.wait(&thread, request).await;
    let result = rig.wait(&thread, json!({ "assistant_id": "basic", "command": { "resume": approve() } })).await;

    assert_eq!(result["__interrupt__"][0]["value"]["action_requests"][0]["args"]["key"], "b");
    assert_eq!(
        column(&rig.get(&format!("/threads/{thread}/runs")).await.ok(), "metadata"),
        json!([{ "job": 7 }, { "job": 7 }])
    );
}

#[tokio::test]
async fn an_update_keeps_the_interrupt_and_goto_end_drops_it() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = paused(&rig, "k").await;
    let interrupts = rig.state(&thread).await["interrupts"].take();
    rig.post(&format!("/threads/{thread}/state"), json!({ "values": { "files": { "/note": "x" } } })).await.ok();
    assert_eq!(
        (&rig.state(&thread).await["interrupts"], status(&rig, &thread).await),
        (&interrupts, json!("interrupted"))
    );

    let stale = json!({ "assistant_id": "guarded", "command": { "resume": { "0".repeat(32): approve() } } });
    assert_eq!(rig.wait(&thread, stale).await["__interrupt__"], interrupts);

    let result = rig.wait(&thread, json!({ "assistant_id": "guarded", "command": { "goto": "__end__" } })).await;
    assert_eq!((result.get("__interrupt__"), status(&rig, &thread).await), (None, json!("idle")));
    assert!(rig.approvals(&thread).await.is_empty() && rig.mock.ledger("k").is_empty());
}

#[tokio::test]
async fn the_last_task_has_the_interrupt_wherever_its_call_stands() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "guarded", &rig.mock.script([record("k").and(call("blob", json!({ "size": 1 })))])).await;
    let state = rig.state(&thread).await;
    assert_eq!(state["next"], json!(["tools", "tools"]));
    assert_eq!((&state["tasks"][1]["interrupts"], &state["tasks"][1]["path"][1]), (&state["interrupts"], &json!(0)));
}

#[tokio::test]
async fn all_pending_interrupts_are_listed_and_need_answers_by_id() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let [a, b] = ["a", "b"].map(|key| task("general-purpose", &rig.mock.script([record(key)])));
    let result = rig.ask(&thread, "guarded", &rig.mock.script([a.and(b)])).await;

    let ids = column(&result["__interrupt__"], "id");
    assert_eq!((items(&ids).len(), kinds(&result).len()), (2, 2));
    let listed = rig.get(&format!("/threads/{thread}")).await.ok();
    assert_eq!(
        listed["interrupts"].as_object().unwrap().values().map(|on| on[0]["id"].clone()).collect::<Value>(),
        ids
    );
    assert_eq!(rig.approvals(&thread).await[0]["subagent"], "general-purpose");
    let bare = json!({ "assistant_id": "guarded", "command": { "resume": approve() } });
    assert!(rig.post(&format!("/threads/{thread}/runs"), bare).await.refused(422).contains(&text(&ids[1])));
}

#[tokio::test]
async fn an_update_that_comes_with_an_answer_is_merged_first() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let read = call("read_file", json!({ "file_path": "/note" }));
    rig.ask(&thread, "guarded", &rig.mock.script([record("k").and(read), echo()])).await;
    let command = json!({ "resume": approve(), "update": { "files": { "/note": "from the reviewer" } } });
    let values = rig.wait(&thread, json!({ "assistant_id": "guarded", "command": command })).await;
    assert!(answer(&values).contains("from the reviewer"), "{values}");
}

async fn a_thread_that_was_pruned_while_paused_resumes_from_what_is_left(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = paused(&rig, "k").await;
    rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();

    let resume = json!({ "assistant_id": "guarded", "command": { "resume": approve() }, "stream_mode": "checkpoints" });
    let frames = rig.stream(&thread, resume).await.all().await;
    let first = frames.iter().find(|frame| frame.event == "checkpoints").unwrap();
    assert_eq!((&first.data["next"], &first.data["parent_config"]), (&json!(["tools"]), &Value::Null));
    assert_eq!(answer(&rig.values(&thread).await), "done");
}
