use crate::support::*;

on_both_databases!(
    a_run_accounts_for_each_call_while_it_runs_and_after_a_crash,
    daily_sums_outlast_the_runs_and_threads_that_they_count,
);

const CONFIG: &str = "
prices:
  mock:plain: {input: 2, output: 10}
agents:
  lead:
    model: mock:plain
    tools: [record, fail]
    subagents: [{name: helper, description: Helps., model: 'mock:free'}]
  cached: {model: 'mock:plain', cache: {ttl: 600}}
";

/// Each item of a timeline as `kind name agent`.
fn outline(usage: &Value) -> Vec<String> {
    let line = |item: &Value| ["kind", "name", "agent"].map(|field| text(&item[field])).join(" ");
    usage["timeline"].as_array().unwrap().iter().map(line).collect()
}

async fn a_run_accounts_for_each_call_while_it_runs_and_after_a_crash(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let delegated = rig.mock.script([record("k"), say("a b c").held(&gate)]);
    let script = rig.mock.script([call("fail", json!({})), task("helper", &delegated), say("done")]);
    let run = rig.begin(&thread, "lead", &script).await;
    gate.reached().await;

    let live = rig.usage(&thread, &run).await;
    assert_eq!(
        outline(&live),
        [
            "model mock:plain lead",
            "tool fail lead",
            "model mock:plain lead",
            "tool task lead",
            "subagent helper helper",
            "model mock:free helper",
            "tool record helper",
            "model mock:free helper"
        ]
    );
    assert_eq!((&live["status"], &live["total"]["model_calls"]), (&json!("running"), &json!(3)));
    assert!(live["timeline"][4]["seconds"].is_null(), "the subagent is still at work");
    assert!(text(&live["timeline"][1]["error"]).contains("500"));

    rig.restart().await;
    gate.open();
    let values = rig.join(&thread, &run).await;
    let usage = rig.usage(&thread, &run).await;

    let replies = values["messages"].as_array().unwrap().iter().map(|message| &message["usage_metadata"]);
    let sum = |field: &str| replies.clone().filter_map(|usage| usage[field].as_u64()).sum::<u64>();
    let (input, output, own) = (sum("input_tokens"), sum("output_tokens"), &usage["agents"]["lead"]);
    assert_eq!([&own["input_tokens"], &own["output_tokens"], &own["tool_calls"]], [input, output, 2]);
    assert_eq!(usage["total"]["cost"], (input * 2 + output * 10) as f64 / 1e6);
    assert_eq!(usage["models"]["mock:plain"]["cost"], usage["total"]["cost"]);
    assert_eq!([&usage["total"]["model_calls"], &usage["total"]["output_tokens"]], [5, output + 4]);
    assert_eq!([&usage["subagents"]["helper"]["output_tokens"], &usage["tools"]["record"]["tool_calls"]], [4, 1]);
    let subagent = usage["timeline"].as_array().unwrap().iter().find(|item| item["kind"] == "subagent").unwrap();
    assert_eq!((&subagent["output_tokens"], &subagent["cost"]), (&json!(4), &Value::Null));
    assert!(usage["total"]["seconds"].as_f64().unwrap() > 0.0);

    rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();
    assert_eq!(rig.usage(&thread, &run).await["total"], usage["total"]);
}

async fn daily_sums_outlast_the_runs_and_threads_that_they_count(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let [first, second, third] = [rig.thread().await, rig.thread().await, rig.thread().await];
    rig.ask(&first, "cached", "hello").await;
    let repeat = rig.begin(&second, "cached", "hello").await;
    rig.join(&second, &repeat).await;
    let gate = rig.mock.hold("k");
    let undone = rig.begin(&third, "lead", &rig.mock.script([record("k")])).await;
    gate.reached().await;
    rig.cancel(&third, &undone, "rollback").await;

    // Summed here, since midnight may come in between.
    let counts = async |query: &str| {
        let rows = rig.get(&format!("/usage?{query}")).await.ok();
        ["runs", "model_calls", "cached_replies", "tool_calls"]
            .map(|field| rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>())
    };
    assert_eq!(counts("agent=cached").await, [2, 1, 1, 0]);
    assert_eq!(counts("agent=lead&owner=local").await, [1, 1, 0, 1]);
    let before = rig.get("/usage").await.ok();

    rig.delete(&format!("/threads/{second}/runs/{repeat}")).await.ok();
    for thread in [first, second, third] {
        rig.delete(&format!("/threads/{thread}")).await.ok();
    }
    assert_eq!(rig.get("/usage").await.ok(), before);
    let day = text(&before[0]["day"]);
    assert_eq!(rig.get(&format!("/usage?from={day}&to={day}")).await.ok()[0], before[0]);
    for query in ["to=2020-01-01", "from=2999-01-01", "owner=ann"] {
        assert_eq!(counts(query).await, [0; 4]);
    }
    assert!(rig.get("/usage?from=monday").await.refused(422).contains("`from`"));
}
