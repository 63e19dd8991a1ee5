//! Starting, joining and cancelling runs.

use futures_util::future::join_all;

use super::*;

on_both_databases!(
    a_repeated_request_makes_one_run,
    a_repeated_answer_is_not_taken_for_the_next_question,
    runs_are_cancelled_together
);

async fn a_repeated_request_makes_one_run(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([say("once")]));
    let (path, request) =
        (format!("/threads/{thread}/runs"), json!({ "assistant_id": "basic", "input": user(&script) }));
    let keyed = rig.with_header("idempotency-key", "k");

    let replies = join_all((0..5).map(|_| keyed.post(&path, request.clone()))).await;
    let runs: Vec<_> = replies.into_iter().map(|reply| text(&reply.ok()["run_id"])).collect();
    assert!(runs.iter().all(|run| *run == runs[0]), "{runs:?}");
    assert_eq!(texts(&keyed.wait(&thread, request.clone()).await), [&script, "once"]);
    assert_eq!(rig.mock.requests(&script).len(), 1);
    let other = json!({ "assistant_id": "basic", "input": user("other") });
    assert!(keyed.post(&path, other).await.refused(422).contains("different request"));

    let (keyed, batch) = (rig.with_header("idempotency-key", "batch"), json!([request, request]));
    let first = column(&keyed.post("/runs/batch", batch.clone()).await.ok(), "run_id");
    assert_ne!(first[0], first[1]);
    assert_eq!(column(&keyed.post("/runs/batch", batch).await.ok(), "run_id"), first);
}

#[tokio::test]
async fn a_batch_with_a_fault_starts_nothing() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let batch = json!([{ "assistant_id": "basic", "input": user("hi") }, { "assistant_id": "nobody" }]);
    assert!(rig.post("/runs/batch", batch).await.refused(422).contains("request 1 of the batch"));
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0);
}

#[tokio::test]
async fn a_stateless_run_can_be_joined_where_its_headers_say() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let reply = rig.post("/runs/wait", json!({ "assistant_id": "basic", "input": user("hi") })).await;
    let header = |name: &str| reply.headers[name].to_str().unwrap();
    assert_eq!(rig.get(header("content-location")).await.ok()["status"], "success");
    assert_eq!(rig.get(header("location")).await.ok(), reply.body);
}

#[tokio::test]
async fn joining_gives_the_state_that_the_run_left() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let old = rig.begin(&thread, "guarded", "one").await;
    let pausing = rig.begin(&thread, "guarded", &rig.mock.script([record("k")])).await;

    let result = rig.join(&thread, &pausing).await;
    assert_eq!((kinds(&result).len(), items(&result["__interrupt__"]).len()), (4, 1));
    assert_eq!(texts(&rig.join(&thread, &old).await), ["one", "ok"]);
    for route in ["join", "stream"] {
        rig.get(&format!("/threads/{thread}/runs/{NOBODY}/{route}")).await.refused(404);
    }
}

#[tokio::test]
async fn a_cancelled_reply_keeps_the_text_that_was_streamed() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let script = rig.mock.script([tokens(9).held_after(3, &gate)]);
    let request = json!({ "assistant_id": "basic", "input": user(script), "stream_mode": "messages-tuple" });
    let mut stream = rig.stream(&thread, request).await;
    let last = stream.until(|frame| frame.token() == Some("t2 ")).await;
    rig.cancel(&thread, &stream.run_id(), "interrupt").await;

    let kept = &rig.values(&thread).await["messages"][1];
    assert_eq!((&kept["id"], &kept["content"]), (&last.data[0]["id"], &json!(numbered(3))));
    assert_eq!(kept["response_metadata"]["finish_reason"], "cancelled");
    rig.post(&format!("/threads/{thread}/runs/{}/cancel", stream.run_id()), json!({})).await.refused(404);
}

#[tokio::test]
async fn a_provider_that_cannot_be_reached_is_named() {
    // It accepts each connection and closes it unanswered.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let down = format!(
        "providers:\n  down: {{api: openai-chat, base_url: 'http://{address}', api_key: sesame, max_retries: 0}}"
    );
    let rig = Rig::start(Engine::Sqlite, &format!("{down}{AGENTS}  cut-off: {{model: 'down:plain'}}")).await;
    let thread = rig.thread().await;

    let frames = rig.stream(&thread, json!({ "assistant_id": "cut-off", "input": user("hi") })).await.all().await;
    let message = text(&payloads(&frames, "error")[0]["message"]);
    assert!(message.contains("down") && !message.contains("sesame"), "{message}");
    assert_eq!(rig.get(&format!("/threads/{thread}/runs")).await.ok()[0]["error"]["message"], message);
    assert_eq!(texts(&rig.wait(&thread, json!({ "assistant_id": "basic" })).await), ["hi", "ok"]);
}

#[tokio::test]
async fn a_client_that_stops_waiting_cancels_only_if_it_asked_to() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "basic", &rig.mock.script([say("late").held(&gate)])).await;
    gate.reached().await;
    let join =
        |query: &str| rig.request(reqwest::Method::GET, &format!("/threads/{thread}/runs/{run}/join{query}")).send();

    drop(join("").await.unwrap());
    let cancelling = join("?cancel_on_disconnect=1").await.unwrap();
    assert_eq!(rig.run(&thread, &run).await["status"], "running");
    drop(cancelling);
    rig.join(&thread, &run).await;
    assert_eq!(rig.run(&thread, &run).await["status"], "interrupted");
}

async fn runs_are_cancelled_together(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let running = rig.begin(&thread, "basic", &rig.mock.script([say("late").held(&gate)])).await;
    gate.reached().await;
    let queued = rig.begin(&thread, "basic", "never").await;

    rig.post("/runs/cancel", json!({ "status": "pending" })).await.ok();
    assert_eq!(rig.run(&thread, &queued).await["status"], "interrupted");
    assert_eq!(rig.run(&thread, &running).await["status"], "running");
    rig.post("/runs/cancel", json!({ "thread_id": thread })).await.refused(422);
    rig.post("/runs/cancel", json!({ "thread_id": thread, "run_ids": [queued, running] })).await.ok();
    assert_eq!(kinds(&rig.join(&thread, &running).await), ["human"]);
}

async fn a_repeated_answer_is_not_taken_for_the_next_question(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "guarded", &rig.mock.script([record("a"), record("b").and(record("c"))])).await;
    let request = json!({ "assistant_id": "guarded", "command": { "resume": approve() }, "stream_resumable": true });
    let frames = rig.with_header("idempotency-key", "k").stream(&thread, request.clone()).await.all().await;
    rig.restart().await;

    let keyed = rig.with_header("idempotency-key", "k");
    assert_eq!(keyed.stream(&thread, request.clone()).await.all().await, frames);
    assert_eq!(&keyed.wait(&thread, request).await, payloads(&frames, "values").pop().unwrap());
    assert_eq!(["a", "b", "c"].map(|key| rig.mock.ledger(key).len()), [1, 0, 0]);
}

#[tokio::test]
async fn a_run_without_input_does_what_is_due() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, carry_on) = (rig.thread().await, json!({ "assistant_id": "guarded", "input": null }));
    assert!(text(&rig.wait(&thread, carry_on.clone()).await["__error__"]["message"]).contains("`input`"));

    let script = rig.mock.script([record("k").failing(400, 1), say("done")]);
    rig.ask(&thread, "guarded", &script).await;
    assert!(text(&rig.state(&thread).await["tasks"][0]["error"]).contains("scripted failure"));
    let asking = rig.wait(&thread, carry_on.clone()).await;
    assert_eq!((items(&asking["__interrupt__"]).len(), &rig.wait(&thread, carry_on.clone()).await), (1, &asking));

    let finished = rig.approve(&rig.approval(&thread).await).await;
    assert_eq!(rig.wait(&thread, carry_on).await, finished);
    assert_eq!(
        rig.wait(&thread, json!({ "assistant_id": "guarded", "command": { "resume": approve() } })).await,
        finished
    );
    assert_eq!(rig.mock.requests(&script).len(), 3);
    assert_eq!(texts(&rig.wait(&thread, json!({ "assistant_id": "guarded", "input": {} })).await).len(), 5);
}

#[tokio::test]
async fn a_star_is_a_breakpoint_at_every_step_of_that_run_only() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let mut input = user(rig.mock.script([record("k"), say("done")]));
    for next in ["model", "tools"] {
        let request = json!({ "assistant_id": "basic", "input": input.take(), "interrupt_before": "*", "stream_mode": "updates" });
        let frames = rig.stream(&thread, request).await.all().await;
        assert_eq!(frames.last().unwrap().data, json!({ "__interrupt__": [] }));
        assert_eq!(rig.state(&thread).await["next"], json!([next]));
    }
    let request = json!({ "assistant_id": "basic", "interrupt_before": ["SomeMiddleware.before_model"] });
    assert_eq!(answer(&rig.wait(&thread, request).await), "done");
}
