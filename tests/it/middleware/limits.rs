use super::*;

on_both_databases!(model_calls_are_counted_by_run_and_by_thread_across_restarts);

async fn model_calls_are_counted_by_run_and_by_thread_across_restarts(engine: Engine) {
    let limited = agent("a", "{model_call_limit: {run_limit: 2, thread_limit: 3}}", "");
    let mut rig = Rig::start(engine, &format!("agents:\n{limited}")).await;
    let thread = rig.thread().await;
    let [first, second] = [(); 2].map(|()| rig.mock.script(vec![record("k"); 5]));

    let values = rig.ask(&thread, "a", &first).await;
    assert!(answer(&values).contains("the run limit on model calls, which is 2"), "{values}");
    assert!(!values.to_string().contains("_model_calls"), "the counts are private");
    rig.restart().await;
    assert!(answer(&rig.ask(&thread, "a", &second).await).contains("the thread limit on model calls, which is 3"));
    assert_eq!([&first, &second].map(|script| rig.mock.requests(script).len()), [2, 1]);
}

#[tokio::test]
async fn an_approval_does_not_start_the_count_again() {
    let middleware = "{model_call_limit: {run_limit: 1, exit_behavior: error}}";
    let rig = rig_of(&[agent("a", middleware, "interrupt_on: {record: true}")]).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "a", &rig.mock.script([record("k")])).await;
    assert!(failure(&rig.approve(&rig.approval(&thread).await).await).starts_with("ModelCallLimitExceededError"));
    assert_eq!(answer(&rig.ask(&thread, "a", "again").await), "ok");
}

#[tokio::test]
async fn a_tool_call_over_its_limit_neither_runs_nor_asks_for_approval() {
    let limit = |exit| format!("{{tool_call_limit: {{tool_name: record, run_limit: 1, exit_behavior: {exit}}}}}");
    let rig = rig_of(&[
        agent(
            "goes_on",
            &(limit("continue") + ", {tool_call_limit: {thread_limit: 9}}"),
            "interrupt_on: {record: true}",
        ),
        agent("ends", &limit("end"), ""),
        agent("fails", &limit("error"), ""),
    ])
    .await;
    let three = |key: &str| record(key).and(record("over")).and(call("blob", json!({ "size": 3 })));

    let thread = rig.thread().await;
    rig.ask(&thread, "goes_on", &rig.mock.script([three("first"), record("over"), say("done")])).await;
    let approval = rig.approval(&thread).await;
    assert_eq!(approval["action_requests"].as_array().unwrap().len(), 1);
    let values = rig.approve(&approval).await;
    assert_eq!(each(&values, "status")[2..7], ["success", "error", "success", "null", "error"]);
    assert!(texts(&values)[3].contains("calls of `record`, which is 1") && answer(&values) == "done", "{values}");

    let ended = play(&rig, "ends", [three("second")]).await;
    assert_eq!(kinds(&ended), ["human", "ai", "tool", "tool", "tool", "ai"]);
    assert!(answer(&ended).starts_with("I have stopped"));
    assert!(failure(&play(&rig, "fails", [three("second")]).await).starts_with("ToolCallLimitExceededError"));
    assert_eq!(["first", "second", "over"].map(|key| rig.mock.ledger(key).len()), [1, 0, 0]);
}
