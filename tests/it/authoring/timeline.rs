//! A timeline says what became of each call.

use super::*;

on_both_databases!(a_crash_leaves_a_call_in_doubt_and_the_cost_partial, a_cost_stays_whole_or_partial_after_pruning);

const CONFIG: &str = "
prices: {'mock:plain': {input: 2, output: 10}}
agents:
  lead:
    model: mock:plain
    tools: [record]
    subagents:
      - {name: helper, description: Helps.}
      - {name: asker, description: Asks., interrupt_on: {record: true}}
      - {name: free, description: Has no price., model: 'mock:free'}
  stubborn:
    model: mock:plain
    tools: [fail]
    middleware: [{tool_retry: {max_retries: 1, initial_delay: 0}}, {model_retry: {initial_delay: 0}}]
  brief: {model: 'mock:plain', tools: [record], middleware: [{summarization: {trigger: {messages: 5}, keep: {messages: 2}}}]}
";

/// Each item as `kind name status`.
fn outline(usage: &Value) -> Vec<String> {
    let line = |item: &Value| ["kind", "name", "status"].map(|field| text(&item[field])).join(" ");
    usage["timeline"].as_array().unwrap().iter().map(line).collect()
}

fn column(usage: &Value, field: &str) -> Vec<Value> {
    usage["timeline"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

const REPLY: &str = "model mock:plain success";

#[tokio::test]
async fn a_call_that_is_under_way_can_be_read_and_keeps_its_id() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, tool, model) = (rig.thread().await, rig.mock.hold("k"), Gate::default());
    let run = rig.begin(&thread, "lead", &rig.mock.script([record("k"), say("done").held(&model)])).await;
    tool.reached().await;
    assert_eq!(outline(&rig.usage(&thread, &run).await), [REPLY, "tool record running"]);
    assert_eq!(rig.calls(&thread, &run).await[1]["args"], json!({ "key": "k" }));

    tool.open();
    model.reached().await;
    let (live, under_way) = (rig.usage(&thread, &run).await, rig.calls(&thread, &run).await.remove(2));
    assert_eq!(outline(&live), [REPLY, "tool record success", "model mock:plain running"]);
    assert_eq!((texts(&under_way["request"]).pop().unwrap(), &under_way["reply"]), ("recorded k".into(), &Value::Null));

    model.open();
    rig.join(&thread, &run).await;
    let (ended, call) = (rig.usage(&thread, &run).await, rig.calls(&thread, &run).await.remove(2));
    assert_eq!(column(&ended, "call_id"), column(&live, "call_id"));
    assert_eq!((&call["request"], &call["reply"]["content"]), (&under_way["request"], &json!("done")));
    assert_eq!((&ended["total"]["model_calls"], &ended["total"]["cost_is_whole"]), (&json!(2), &json!(true)));
}

#[tokio::test]
async fn another_node_shows_a_call_that_is_under_way() {
    let Some(engine) = Engine::postgres() else { return };
    let rig = Rig::start(engine, CONFIG).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "lead", &rig.mock.script([say("done").held(&gate)])).await;
    gate.reached().await;
    let other = rig.site.node().await;
    let is_shown = async || outline(&other.usage(&thread, &run).await) == ["model mock:plain running"];
    eventually("the other node has been told", async || is_shown().await.then_some(())).await;
}

async fn a_crash_leaves_a_call_in_doubt_and_the_cost_partial(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("k"));
    let run = rig.begin(&thread, "lead", &rig.mock.script([record("k"), say("done")])).await;
    gate.reached().await;
    rig.restart().await;
    rig.join(&thread, &run).await;

    let usage = rig.usage(&thread, &run).await;
    assert_eq!(outline(&usage), [REPLY, "tool record in_doubt", REPLY]);
    assert_eq!(usage["total"]["cost_is_whole"], false, "a model call may have been under way");
    let call = rig.calls(&thread, &run).await.remove(1);
    assert_eq!(call["args"], json!({ "key": "k" }));
    assert!(text(&call["result"]["content"]).contains("unknown"), "{call}");
}

#[tokio::test]
async fn a_run_that_is_stopped_inside_a_subagent_has_one_subagent_and_nothing_running() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (model, tool) = (Gate::default(), rig.mock.hold("k"));
    for (step, gate, innermost) in [
        (say("a b").held_after(1, &model), &model, &["model mock:plain stopped"][..]),
        (record("k"), &tool, &[REPLY, "tool record in_doubt"][..]),
    ] {
        let thread = rig.thread().await;
        let run = rig.begin(&thread, "lead", &rig.mock.script([task("helper", &rig.mock.script([step]))])).await;
        gate.reached().await;
        rig.cancel(&thread, &run, "interrupt").await;
        let expected = [&[REPLY, "tool task stopped", "subagent helper stopped"], innermost].concat();
        assert_eq!(sorted(outline(&rig.usage(&thread, &run).await)), sorted(expected));
    }
}

/// Items that begin in the same microsecond have no set order.
fn sorted(lines: Vec<impl ToString>) -> Vec<String> {
    let mut lines: Vec<_> = lines.iter().map(ToString::to_string).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn a_subagent_that_waits_for_a_person_is_shown_so_and_ends_in_the_next_run() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let script = rig.mock.script([task("asker", &rig.mock.script([record("k"), say("sent")])), say("done")]);
    let (thread, first) = run_to_end(&rig, "lead", &script).await;
    rig.approve(&rig.approval(&thread).await).await;
    let second = text(&list(&rig, "").await[0]["run_id"]);

    assert_eq!(outline(&rig.usage(&thread, &first).await), [REPLY, "subagent asker waiting", REPLY]);
    let resumed = ["tool task success", "subagent asker success", "tool record success", REPLY, REPLY];
    assert_eq!(sorted(outline(&rig.usage(&thread, &second).await)), sorted(resumed.into()));
}

#[tokio::test]
async fn every_try_at_a_call_is_shown() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    // The provider is tried three times for each of the middleware's tries.
    let script = rig.mock.script([call("fail", json!({})).failing(503, 4), say("done")]);
    let (thread, run) = run_to_end(&rig, "stubborn", &script).await;

    let usage = rig.usage(&thread, &run).await;
    assert_eq!(outline(&usage), ["model mock:plain retried", REPLY, "tool fail retried", "tool fail error", REPLY]);
    assert_eq!(column(&usage, "attempts"), [3, 5, 1, 2, 1]);
    let calls = rig.calls(&thread, &run).await;
    let statuses =
        |call: &Value| Vec::from_iter(call["attempts"].as_array().unwrap().iter().map(|it| text(&it["status"])));
    assert_eq!(statuses(&calls[1]), ["retried", "retried", "retried", "retried", "success"]);
    assert_eq!((&calls[0]["attempts"], &calls[0]["request"]), (&calls[1]["attempts"], &calls[1]["request"]));
    assert!(text(&calls[0]["attempts"][0]["error"]).contains("503") && calls[0]["reply"].is_null());
    assert_eq!(statuses(&calls[3]), ["retried", "error"]);
}

#[tokio::test]
async fn a_summary_is_labelled_and_has_its_reply() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, run) = run_to_end(&rig, "brief", &rig.mock.script([record("a"), record("b"), say("done")])).await;
    let purposes = column(&rig.usage(&thread, &run).await, "purpose");
    assert_eq!(json!(purposes), json!([null, null, null, null, "summary", null]));
    let calls = rig.calls(&thread, &run).await;
    assert_eq!([&calls[4]["reply"]["content"], &calls[5]["reply"]["content"]], ["ok", "done"]);
}

async fn a_cost_stays_whole_or_partial_after_pruning(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    for (subagent, unpriced) in [("helper", 0), ("free", 1)] {
        let (thread, run) = run_to_end(&rig, "lead", &rig.mock.script([task(subagent, "hi"), say("done")])).await;
        let before = rig.usage(&thread, &run).await;
        rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();

        let after = rig.usage(&thread, &run).await;
        assert_eq!(
            ([&before["pruned"], &after["pruned"]], &after["total"]),
            ([&json!(false), &json!(true)], &before["total"])
        );
        assert_eq!(
            [&after["total"]["cost_is_whole"], &after["total"]["unpriced_calls"]],
            [&json!(unpriced == 0), &json!(unpriced)]
        );
        let gone = format!("/threads/{thread}/runs/{run}/calls/{}", text(&before["timeline"][0]["call_id"]));
        rig.get(&gone).await.refused(404);

        let next = rig.begin(&thread, "lead", "again").await;
        rig.join(&thread, &next).await;
        assert_eq!(texts(&rig.calls(&thread, &next).await[0]["request"])[3..], ["done", "again"]);
    }
    let sums = rig.get("/usage?group_by=agent").await.ok();
    assert_eq!([&sums[0]["cost_is_whole"], &sums[0]["unpriced_calls"]], [&json!(false), &json!(1)]);
}
