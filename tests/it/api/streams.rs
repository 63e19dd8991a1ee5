//! Run streams and thread streams, and rejoining them.

use reqwest::Method;

use super::*;

on_both_databases!(a_reader_can_rejoin_after_any_frame, an_event_source_is_stopped_once_it_has_everything);

const ALL_MODES: [&str; 11] = [
    "values",
    "updates",
    "messages-tuple",
    "messages",
    "tasks",
    "checkpoints",
    "debug",
    "custom",
    "events",
    "tools",
    "lifecycle",
];

fn resumable(agent: &str, message: &str, modes: &[&str]) -> Value {
    json!({
        "assistant_id": agent, "input": user(message), "stream_mode": modes, "stream_resumable": true, "stream_subgraphs": true,
    })
}

fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.event.as_str()).collect()
}

async fn a_reader_can_rejoin_after_any_frame(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let inner = rig.mock.script([record("k")]);
    let script =
        rig.mock.script([say("a b").thinking("hm").and(task("general-purpose", &inner)).and(call("ls", json!({})))]);
    let thread = rig.thread().await;
    let stream = rig.stream(&thread, resumable("guarded", &script, &ALL_MODES)).await;
    let run = stream.run_id();
    let frames = stream.all().await;

    let ids: Vec<i64> = frames.iter().map(|frame| frame.id.as_ref().unwrap().parse().unwrap()).collect();
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    assert_eq!(rig.rejoin(&thread, &run, "-1").await.all().await, frames);
    for (had, id) in ids.iter().enumerate() {
        assert_eq!(rig.rejoin(&thread, &run, &id.to_string()).await.all().await, frames[had + 1..]);
    }
}

#[tokio::test]
async fn modes_are_narrowed_by_any_spelling_without_changing_ids() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let stream = rig.stream(&thread, resumable("basic", "hi", &ALL_MODES)).await;
    let path = format!("/threads/{thread}/runs/{}/stream?last_event_id=-1", stream.run_id());
    let mut frames = stream.all().await;
    let join = async |query: &str| Events::open(rig.request(Method::GET, &format!("{path}&{query}"))).await.all().await;

    assert_eq!(join("stream_mode=").await, frames);
    frames.retain(|frame| ["metadata", "values", "updates"].contains(&frame.event.as_str()));
    assert_eq!(names(&frames), ["metadata", "values", "updates", "values"]);
    assert_eq!(join("stream_mode=values&stream_mode=updates").await, frames);
    assert_eq!(join(r#"stream_mode=["values","updates"]"#).await, frames);
    assert_eq!(names(&join("stream_mode=tools&stream_mode=lifecycle").await), ["metadata"]);
}

#[tokio::test]
async fn the_events_mode_tells_of_each_model_call_and_tool_call() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([record("k"), say("all done")]));
    let frames = rig.stream(&thread, resumable("basic", &script, &["events"])).await.all().await;

    let events = payloads(&frames, "events");
    let mut kinds: Vec<_> = events.iter().map(|event| text(&event["event"])).collect();
    kinds.dedup();
    let reply = ["on_chat_model_start", "on_chat_model_stream", "on_chat_model_end"];
    assert_eq!(kinds, [&reply[..], &["on_tool_start", "on_tool_end"], &reply].concat());
    let said: String = events.iter().filter_map(|event| event["data"]["chunk"]["content"].as_str()).collect();
    assert_eq!(said, "all done");
    let tool: Vec<_> = events.iter().filter(|event| event["name"] == "record").collect();
    assert_eq!((&tool[0]["run_id"], &tool[0]["data"]["input"]), (&tool[1]["run_id"], &json!({ "key": "k" })));
    assert_eq!(tool[1]["data"]["output"]["content"], "recorded k");
    assert_ne!(tool[0]["run_id"], events[0]["run_id"]);
}

#[tokio::test]
async fn a_retried_reply_is_announced_and_starts_afresh() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([tokens(4).cut_after(2, 1)]));
    let frames = rig.stream(&thread, resumable("basic", &script, &["messages-tuple", "messages"])).await.all().await;

    let again = frames.iter().rposition(|frame| frame.event == "metadata").unwrap();
    assert_eq!(frames[again].data["attempt"], 2);
    assert_eq!(streamed_text(&frames[again..]), numbered(4));
    assert_eq!(payloads(&frames[again..], "messages/partial")[0][0]["content"], "t0 ");
    let last = &payloads(&frames, "messages").pop().unwrap()[0];
    assert_eq!(last["chunk_position"], "last");
    assert_eq!(last["usage_metadata"], rig.values(&thread).await["messages"][1]["usage_metadata"]);
}

async fn an_event_source_is_stopped_once_it_has_everything(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let request = resumable("basic", &rig.mock.script([tokens(6).held_after(3, &gate)]), &["messages-tuple"]);
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), request).await.ok()["run_id"]);
    // An `EventSource` asks for the same URL each time, and adds the last id that it saw.
    let path = format!("/threads/{thread}/runs/{run}/stream?last_event_id=-1");
    let source = rig.with_header("accept", "text/event-stream");
    let after = |frames: &[Frame]| source.with_header("last-event-id", frames.last().unwrap().id.as_ref().unwrap());

    let mut first = Events::open(source.request(Method::GET, &path)).await;
    first.until(|frame| frame.token() == Some("t1 ")).await;
    let mut frames = std::mem::take(&mut first.seen);
    drop(first);
    gate.open();
    rig.join(&thread, &run).await;
    frames.extend(Events::open(after(&frames).request(Method::GET, &path)).await.all().await);
    assert_eq!(streamed_text(&frames), numbered(6));

    let stop = after(&frames).get(&path).await;
    assert_eq!((stop.status, stop.headers["content-type"].to_str().unwrap()), (204, "text/event-stream"));
    let sdk = rig.with_header("last-event-id", frames.last().unwrap().id.as_ref().unwrap()).get(&path).await;
    assert_eq!((sdk.status, sdk.body), (200, Value::Null));
}

#[tokio::test]
async fn events_that_are_not_kept_are_a_gap_that_is_told_once() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let run = rig.begin(&thread, "basic", &rig.mock.script([say("no").failing(400, 9)])).await;
    rig.join(&thread, &run).await;
    // A second run, so that the first has surely left the node's memory.
    rig.ask(&thread, "basic", "hi").await;

    let frames = rig.rejoin(&thread, &run, "-1").await.all().await;
    assert_eq!((names(&frames), &frames[0].data), (vec!["gap", "error"], &json!({ "reason": "expired" })));
    assert_eq!(rig.rejoin(&thread, &run, frames[0].id.as_ref().unwrap()).await.all().await, frames[1..]);
    for foreign in ["1798176403693-0", "9007199254740991"] {
        assert_eq!(
            payloads(&rig.rejoin(&thread, &run, foreign).await.all().await, "gap"),
            [&json!({ "reason": "unknown_id" })]
        );
    }
}

#[tokio::test]
async fn a_thread_stream_relays_each_run_and_can_be_rejoined() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let open =
        async |query: &str| Events::open(rig.request(Method::GET, &format!("/threads/{thread}/stream?{query}"))).await;
    let (mut all, mut few) = (open("").await, open("stream_modes=lifecycle&stream_modes=state_update").await);
    let runs = [rig.begin(&thread, "basic", "one").await, rig.begin(&thread, "basic", "two").await];
    let done = |frame: &Frame| frame.data == json!({ "status": "run_done", "run_id": runs[1] });

    all.until(done).await;
    assert_eq!(names(&all.seen), ["metadata", "values", "values", "metadata"].repeat(2));
    few.until(done).await;
    assert_eq!(names(&few.seen), ["metadata", "state_update", "state_update", "metadata"].repeat(2));
    for had in [1, 3] {
        let mut again = open(&format!("last_event_id={}", all.seen[had].id.as_ref().unwrap())).await;
        again.until(done).await;
        assert_eq!(again.seen, all.seen[had + 1..]);
    }
}

#[tokio::test]
async fn a_quiet_stream_and_a_long_wait_are_kept_alive() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let request = json!({ "assistant_id": "basic", "input": user("hi"), "after_seconds": 3600 });
    let first_bytes = async |path: &str| {
        rig.request(Method::POST, path).json(&request).send().await.unwrap().chunk().await.unwrap().unwrap()
    };
    let (stream, wait) = tokio::join!(first_bytes("/runs/stream"), first_bytes("/runs/wait"));
    assert_eq!((&stream[..], &wait[..]), (&b": heartbeat\n\n"[..], &b"\n"[..]));
}

#[tokio::test]
async fn a_subagents_events_say_whose_they_are_and_its_interrupt_shows_at_both_levels() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let script = rig.mock.script([task("general-purpose", &rig.mock.script([say("hm").and(record("k"))]))]);
    let frames = rig.stream(&thread, resumable("guarded", &script, &ALL_MODES)).await.all().await;
    let state = rig.state(&thread).await;
    let namespace = format!("tools:{}", text(&state["tasks"][0]["id"]));

    let origin = &payloads(&frames, &format!("messages|{namespace}"))[0][1];
    assert_eq!((&origin["lc_agent_name"], &origin["checkpoint_ns"]), (&json!("general-purpose"), &json!(namespace)));
    assert_eq!(origin["lc_tool_call_id"], state["values"]["messages"][1]["tool_calls"][0]["id"]);
    assert!(text(&origin["langgraph_checkpoint_ns"]).starts_with(&format!("{namespace}|model:")));
    for event in ["updates".into(), "values".into(), format!("updates|{namespace}"), format!("values|{namespace}")] {
        assert_eq!(payloads(&frames, &event).pop().unwrap()["__interrupt__"], state["interrupts"], "{event}");
    }
    assert_eq!(payloads(&frames, "tasks").pop().unwrap()["interrupts"], state["interrupts"]);

    let traced = frames.iter().filter(|frame| ["tasks", "checkpoints"].contains(&frame.event.as_str()));
    let debug: Value = payloads(&frames, "debug").into_iter().cloned().collect();
    assert_eq!(column(&debug, "payload"), traced.map(|frame| frame.data.clone()).collect::<Value>());
    assert_eq!(
        column(&debug, "type"),
        json!(["checkpoint", "task", "task_result", "checkpoint", "task", "task_result"])
    );
}
