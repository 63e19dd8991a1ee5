use super::failure;
use crate::support::*;

on_both_databases!(
    each_cap_ends_a_run_with_its_name,
    a_run_can_lower_its_budget_but_not_raise_it,
    parallel_subagents_share_one_budget_and_one_question,
    a_subagent_at_its_own_cap_fails_and_its_parent_goes_on,
    neither_a_crash_nor_an_approval_renews_a_budget,
    background_tasks_can_share_their_parents_budget,
);

const CONFIG: &str = "
prices:
  mock:plain: {input: 1000, output: 1000}
agents:
  free: {model: 'mock:plain', tools: [record]}
  unpriced: {model: 'mock:other'}
  capped: {model: 'mock:plain', tools: [record, blob], budget: {model_calls: 3}, interrupt_on: {blob: true}}
  asking: {model: 'mock:plain', tools: [record], budget: {model_calls: 7, on_exceeded: ask}}
  audited:
    model: mock:plain
    tools: [record]
    budget: {tool_calls: 1, on_exceeded: ask}
    interrupt_on: {raise_budget: {approvers: [ann]}}
  thrifty:
    model: mock:plain
    tools: [record]
    subagents: [{name: helper, description: Helps., budget: {tool_calls: 2}}]
";

fn looping(rig: &Rig, key: &str, steps: usize) -> String {
    rig.mock.script(std::iter::repeat_n(record(key), steps).chain([say("done")]))
}

async fn ask_within(rig: &Rig, thread: &str, agent: &str, script: &str, budget: Value) -> Value {
    rig.wait(thread, json!({ "assistant_id": agent, "input": user(script), "config": { "budget": budget } })).await
}

async fn each_cap_ends_a_run_with_its_name(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    for (cap, amount, model_calls, tool_calls) in [
        ("tokens", json!(10), 1, 1),
        ("cost", json!(0.01), 1, 1),
        ("model_calls", json!(2), 2, 2),
        ("tool_calls", json!(2), 3, 2),
        ("seconds", json!(0.000_001), 1, 0),
    ] {
        let (thread, script) = (rig.thread().await, looping(&rig, cap, 9));
        let result = ask_within(&rig, &thread, "free", &script, json!({ cap: amount })).await;
        assert_eq!(result["__error__"]["error"], "BudgetExceededError");
        assert!(failure(&result).starts_with(&format!("`free` has used up its budget: `{cap}`")), "{result}");
        assert_eq!((rig.mock.requests(&script).len(), rig.mock.ledger(cap).len()), (model_calls, tool_calls), "{cap}");
        assert_eq!(answer(&rig.ask(&thread, "free", "hello").await), "ok", "the thread is still of use");
    }

    let at_once = rig.mock.script([(0..9).fold(Step::default(), |step, _| step.and(record("wide")))]);
    ask_within(&rig, &rig.thread().await, "free", &at_once, json!({ "tool_calls": 4 })).await;
    assert_eq!(rig.mock.ledger("wide").len(), 4, "calls in flight count");

    let blind = ask_within(&rig, &rig.thread().await, "unpriced", "hello", json!({ "cost": 1 })).await;
    assert!(failure(&blind).contains("no entry for `mock:other`"));
}

async fn a_run_can_lower_its_budget_but_not_raise_it(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    for (budget, cause) in [
        (json!({ "model_calls": 4 }), "at most 3"),
        (json!({ "on_exceeded": "ask" }), "cannot be `ask`"),
        (json!({ "cost": -1 }), "above zero"),
        (json!({ "calls": 1 }), "unknown field"),
    ] {
        let request = json!({ "assistant_id": "capped", "input": user("hi"), "budget": budget });
        assert!(rig.post("/runs/wait", request).await.refused(422).contains(cause), "{budget}");
    }
    let lower =
        ask_within(&rig, &rig.thread().await, "capped", &looping(&rig, "a", 9), json!({ "model_calls": 1 })).await;
    assert!(failure(&lower).ends_with("is at 1 of 1"));

    let thread = rig.thread().await;
    rig.ask(&thread, "audited", &looping(&rig, "c", 9)).await;
    assert!(
        rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.refused(403).contains("ann")
    );

    let config = json!({ "budget": { "model_calls": 50, "on_exceeded": "ask" } });
    let assistant = rig.post("/assistants", json!({ "graph_id": "capped", "config": config })).await.ok();
    let higher = rig.ask(&rig.thread().await, &text(&assistant["assistant_id"]), &looping(&rig, "b", 9)).await;
    assert!(failure(&higher).ends_with("is at 3 of 3"));
}

#[tokio::test]
async fn a_grant_to_one_agent_does_not_raise_the_budget_of_another() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (thread, own) = (rig.thread().await, json!({ "model_calls": 1, "on_exceeded": "ask" }));
    ask_within(&rig, &thread, "free", &looping(&rig, "a", 1), own).await;
    let grant = json!({ "type": "edit", "edited_action": { "name": "raise_budget", "args": { "model_calls": 99 } } });
    assert_eq!(answer(&rig.decide(&rig.approval(&thread).await, json!([grant])).await), "done");

    let work = json!({ "values": user(looping(&rig, "b", 9)), "as_node": "tools" });
    rig.post(&format!("/threads/{thread}/state"), work).await.ok();
    let result = rig.wait(&thread, json!({ "assistant_id": "capped" })).await;
    assert!(failure(&result).ends_with("is at 3 of 3"), "{result}");
}

async fn parallel_subagents_share_one_budget_and_one_question(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, work) = (rig.thread().await, looping(&rig, "k", 5));
    let three = (0..3).fold(Step::default(), |step, _| step.and(task("general-purpose", &work)));
    let script = rig.mock.script([three, say("all done")]);
    let run = rig.begin(&thread, "asking", &script).await;
    rig.join(&thread, &run).await;

    let approval = rig.approval(&thread).await;
    assert_eq!(rig.mock.requests(&work).len(), 6);
    assert_eq!(rig.usage(&thread, &run).await["total"]["model_calls"], 7);
    assert_eq!((&approval["kind"], &approval["subagent"]), (&json!("budget"), &Value::Null));
    assert_eq!(approval["action_requests"][0]["args"], json!({ "model_calls": 14 }));

    rig.restart().await;
    rig.approve(&approval).await;
    assert_eq!(rig.mock.requests(&work).len(), 13);

    let approval = rig.approval(&thread).await;
    let raise = |args| json!([{ "type": "edit", "edited_action": { "name": "raise_budget", "args": args } }]);
    assert!(
        rig.try_decide(&approval, raise(json!({ "model_calls": "many" }))).await.refused(422).contains("model_calls")
    );
    assert_eq!(answer(&rig.decide(&approval, raise(json!({ "model_calls": 20 }))).await), "all done");
    assert_eq!((rig.mock.requests(&work).len(), rig.mock.ledger("k").len()), (18, 15), "nothing was done twice");

    let again = looping(&rig, "again", 9);
    rig.ask(&thread, "asking", &again).await;
    let refused = rig.decide(&rig.approval(&thread).await, json!([{ "type": "reject" }])).await;
    assert!(failure(&refused).ends_with("is at 7 of 7, and a person refused more"), "new input starts afresh");
    assert_eq!(rig.mock.requests(&again).len(), 7);
}

async fn a_subagent_at_its_own_cap_fails_and_its_parent_goes_on(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let script = rig.mock.script([task("helper", &looping(&rig, "k", 9)), echo()]);
    let values = rig.ask(&rig.thread().await, "thrifty", &script).await;
    assert!(answer(&values).ends_with("`helper` has used up its budget: `tool_calls` is at 2 of 2"), "{values}");
    assert_eq!(rig.mock.ledger("k").len(), 2);
}

async fn neither_a_crash_nor_an_approval_renews_a_budget(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("k"));
    let script = rig.mock.script([record("k"), call("blob", json!({ "size": 1 })), record("last"), say("too far")]);
    let run = rig.begin(&thread, "capped", &script).await;
    gate.reached().await;
    rig.restart().await;
    rig.join(&thread, &run).await;

    assert!(failure(&rig.approve(&rig.approval(&thread).await).await).ends_with("is at 3 of 3"));
    assert_eq!(rig.mock.requests(&script).len(), 3);
}

async fn background_tasks_can_share_their_parents_budget(engine: Engine) {
    let yaml = "
agents:
  lead:
    model: mock:plain
    budget: {model_calls: 10}
    async_subagents:
      - {name: sharing, description: Works., graph_id: worker, shares_budget: true}
      - {name: apart, description: Works., graph_id: worker, notify_parent: false}
  worker: {model: 'mock:unpriced', tools: [record]}
prices: {'mock:plain': {input: 1, output: 1}}
";
    let rig = Rig::start(engine, yaml).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let endless = rig.mock.script([record("k").held(&gate)].into_iter().chain(std::iter::repeat_n(record("k"), 20)));
    let own = looping(&rig, "own", 12);
    let start = |name, script| call("start_async_task", json!({ "description": script, "subagent_type": name }));
    let starts = start("sharing", &endless).and(start("sharing", &endless)).and(start("apart", &own));
    let values = rig.ask(&thread, "lead", &rig.mock.script([starts, say("started")])).await;
    gate.open();

    let mut errors = Vec::new();
    for (task, record) in values["async_tasks"].as_object().unwrap() {
        errors.extend(rig.join(task, &text(&record["run_id"])).await.get("__error__").map(|it| text(&it["message"])));
    }
    assert_eq!(errors, ["`lead` and its tasks have used up its budget: `model_calls` is at 10 of 10"; 2]);
    assert_eq!((rig.mock.requests(&endless).len(), rig.mock.requests(&own).len()), (8, 13));

    // The news of their end renews nothing, but a person's message does.
    let woken = eventually("the parent is woken", async || {
        Some(rig.get(&format!("/threads/{thread}/runs")).await.ok()[0].take()).filter(|run| run["status"] == "error")
    });
    assert_eq!(woken.await["error"]["error"], "BudgetExceededError");
    assert_eq!(answer(&rig.ask(&thread, "lead", "hello").await), "ok");

    let (thread, script) = (rig.thread().await, rig.mock.script([start("sharing", &own)]));
    let values = ask_within(&rig, &thread, "lead", &script, json!({ "cost": 1 })).await;
    let (task, record) = values["async_tasks"].as_object().unwrap().iter().next().unwrap();
    assert!(failure(&rig.join(task, &text(&record["run_id"])).await).contains("no entry for `mock:unpriced`"));
}
