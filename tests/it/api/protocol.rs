//! The thread-centric protocol.

use super::*;

async fn command(api: &Api, thread: &str, method: &str, params: Value) -> Value {
    api.post(&format!("/threads/{thread}/commands"), json!({ "id": 1, "method": method, "params": params })).await.ok()
}

async fn start(api: &Api, thread: &str, agent: &str, message: &str) -> Value {
    command(api, thread, "run.start", json!({ "assistant_id": agent, "input": user(message) })).await
}

async fn subscribe(api: &Api, thread: &str, request: Value) -> Events {
    Events::open(api.request(reqwest::Method::POST, &format!("/threads/{thread}/stream/events")).json(&request)).await
}

fn everything() -> Value {
    json!({ "channels": ["values", "checkpoints", "lifecycle", "input", "messages", "tools", "updates"] })
}

/// The events up to the next end of a run.
async fn one_run(stream: &mut Events) -> Vec<Value> {
    let ends = |frame: &Frame| {
        let params = &frame.data["params"];
        frame.event == "lifecycle" && params["namespace"] == json!([]) && params["data"]["event"] != "running"
    };
    stream.until(ends).await;
    stream.seen.drain(..).map(|frame| frame.data).collect()
}

fn data<'a>(events: &'a [Value], method: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["method"] == method).map(|event| &event["params"]["data"]).collect()
}

#[tokio::test]
async fn a_turn_is_told_as_the_react_client_needs_it() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    // Opened before the thread exists.
    let mut stream = subscribe(&rig, NOBODY, everything()).await;
    let inner = rig.mock.script([say("found")]);
    start(&rig, NOBODY, "basic", &rig.mock.script([task("general-purpose", &inner), say("done")])).await;
    let events = one_run(&mut stream).await;
    assert!(events.is_sorted_by(|a, b| a["seq"].as_i64() < b["seq"].as_i64()));
    let (inside, outside): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| event["params"]["namespace"] != json!([]));

    for (own, first) in [(&inside, "started"), (&outside, "running")] {
        let outermost = [&own[0], own.last().unwrap()].map(|event| text(&event["params"]["data"]["event"]));
        assert_eq!(outermost, [first, "completed"]);
    }
    let (state, steps) = (rig.state(NOBODY).await, data(&outside, "messages"));
    let messages = &state["values"]["messages"];
    assert_eq!(messages[3]["content"], "done");
    assert_eq!(steps.iter().filter(|step| step["event"] == "message-start").count(), 2, "no tool result is repeated");
    let so_far = steps.iter().rfind(|step| step["delta"]["type"] == "block-delta").unwrap();
    assert_eq!(
        text(&so_far["delta"]["fields"]["args"]).parse::<Value>().unwrap(),
        messages[1]["tool_calls"][0]["args"]
    );
    assert_eq!(data(&outside, "tools")[1]["output"], messages[2]);

    for pair in outside.windows(2).filter(|pair| pair[1]["method"] == "values") {
        assert_eq!(pair[0]["method"], "checkpoints");
    }
    let newest = data(&outside, "checkpoints").pop().unwrap();
    assert_eq!((&newest["id"], &newest["parent_id"]), (&state["checkpoint_id"], &state["parent_checkpoint_id"]));

    let mut narrow = subscribe(&rig, NOBODY, json!({ "channels": ["updates", "lifecycle"], "depth": 0 })).await;
    let wanted = outside.iter().filter(|event| event["method"] == "updates" || event["method"] == "lifecycle");
    assert_eq!(one_run(&mut narrow).await, wanted.cloned().collect::<Vec<_>>());
    let mut below = subscribe(&rig, NOBODY, json!({ "channels": ["lifecycle"], "namespaces": [["tools"]] })).await;
    assert_eq!(below.next().await.unwrap().data, inside[0]);
}

#[tokio::test]
async fn only_the_newest_run_is_replayed_and_old_interrupts_are_marked_as_old() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    assert_eq!(
        start(&rig, &thread, "guarded", &rig.mock.script([record("k")])).await["meta"]["applied_through_seq"],
        0
    );
    let first = one_run(&mut subscribe(&rig, &thread, everything()).await).await;
    assert_eq!(data(&first, "input.requested").len(), 1);

    let applied = start(&rig, &thread, "guarded", "never mind").await["meta"]["applied_through_seq"].as_i64();
    let second = one_run(&mut subscribe(&rig, &thread, everything()).await).await;
    assert!(first.last().unwrap()["seq"].as_i64() <= applied && applied < second[0]["seq"].as_i64());
    assert_eq!(kinds(data(&second, "values").pop().unwrap()), ["human", "ai", "tool", "human", "ai"]);
    assert!(rig.mock.ledger("k").is_empty(), "new input is no answer");

    let mut request = everything();
    request["since"] = first[2]["seq"].clone();
    let mut rest = subscribe(&rig, &thread, request).await;
    assert_eq!([one_run(&mut rest).await, one_run(&mut rest).await], [&first[3..], &second]);
}

#[tokio::test]
async fn a_command_forks_from_the_checkpoint_in_its_config() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "basic", "one").await;
    let config = json!({ "configurable": { "checkpoint_id": rig.state(&thread).await["checkpoint_id"] } });
    rig.ask(&thread, "basic", "two").await;
    let params = json!({ "assistant_id": "basic", "input": user("other"), "config": config });
    let run = text(&command(&rig, &thread, "run.start", params).await["result"]["run_id"]);
    assert_eq!(texts(&rig.join(&thread, &run).await), ["one", "ok", "other", "ok"]);
}

#[tokio::test]
async fn a_command_that_cannot_be_obeyed_says_why() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = paused(&rig, "k").await;
    let id = rig.approval(&thread).await["approval_id"].take();
    assert_eq!(start(&rig, &thread, "nobody", "hi").await["error"], "invalid_argument");
    for method in ["state.get", "state.fork", "input.inject", "subscription.subscribe", "agent.getTree"] {
        assert_eq!(command(&rig, &thread, method, json!({})).await["error"], "unknown_command");
    }
    for params in
        [json!({}), json!({ "interrupt_id": id }), json!({ "interrupt_id": id, "response": { "decisions": [] } })]
    {
        assert_eq!(command(&rig, &thread, "input.respond", params).await["error"], "invalid_argument");
    }
    let nameless = rig.post(&format!("/threads/{thread}/commands"), json!({ "id": "one" })).await;
    assert_eq!((nameless.status, &nameless.body["error"]), (400, &json!("invalid_argument")));

    let answers = json!({ "responses": [{ "interrupt_id": id, "response": approve() }] });
    assert_eq!(command(&rig, &thread, "input.respond", answers.clone()).await["type"], "success");
    assert_eq!(command(&rig, &thread, "input.respond", answers).await["error"], "no_such_interrupt");
}

#[tokio::test]
async fn a_cancelled_run_ends_as_interrupted_and_the_next_follows_on_the_same_stream() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    start(&rig, &thread, "basic", &rig.mock.script([tokens(4).held_after(2, &gate)])).await;
    let mut stream = subscribe(&rig, &thread, everything()).await;
    stream.until(|frame| frame.data["params"]["data"]["delta"]["text"] == "t1 ").await;

    let params = json!({ "assistant_id": "basic", "input": user("stop"), "multitaskStrategy": "interrupt" });
    command(&rig, &thread, "run.start", params).await;
    let (first, second) = (one_run(&mut stream).await, one_run(&mut stream).await);
    assert_eq!(first.last().unwrap()["params"]["data"]["event"], "interrupted");
    assert_eq!(texts(data(&second, "values").pop().unwrap())[1..], [&numbered(2), "stop", "ok"]);

    for channels in [json!([]), json!(["everything"])] {
        rig.post(&format!("/threads/{thread}/stream/events"), json!({ "channels": channels })).await.refused(400);
    }
}
