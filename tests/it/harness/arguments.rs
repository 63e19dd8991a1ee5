//! Loosely typed arguments, from models and from people's edits.

use super::*;

const CONFIG: &str = "
tools:
  pay:
    description: Pay.
    parameters:
      type: object
      properties:
        key: {type: string}
        amount: {type: integer}
        urgent: {type: boolean}
        tags: {type: array, items: {type: string}}
        note: {type: string}
      required: [key, amount]
    http: {url: '${MOCK_URL}/tools/record'}
agents:
  payer:
    model: mock:plain
    tools: [pay]
    interrupt_on: {pay: {when: 'args.amount > 100'}}
  searcher:
    model: mock:plain
    tools: [pay]
    middleware: [{tool_search: {searchable_tools: [pay]}}]
  frugal: {model: 'mock:plain', tools: [record], budget: {model_calls: 1, on_exceeded: ask}}
";

fn edit(name: &str, args: Value) -> Value {
    json!([{ "type": "edit", "edited_action": { "name": name, "args": args } }])
}

#[tokio::test]
async fn a_tool_gets_the_types_that_it_asks_for_and_the_rest_is_refused() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let loose = json!({ "key": 7, "amount": 3.0, "urgent": "true", "tags": "[\"a\", 2]", "note": null });
    let script = rig.mock.script([call("pay", loose), call("pay", json!({ "key": "k", "amount": "a few" })), echo()]);
    let values = rig.ask(&rig.thread().await, "payer", &script).await;

    let typed = json!({ "key": "7", "amount": 3, "urgent": true, "tags": ["a", "2"] });
    assert_eq!([&rig.mock.ledger("7")[0].args, &values["messages"][1]["tool_calls"][0]["args"]], [&typed; 2]);
    assert!(answer(&values).contains("Bad arguments: `amount`") && rig.mock.ledger("k").is_empty());

    let hidden = call("call_tool", json!({ "name": "pay", "arguments": { "key": "found", "amount": "4" } }));
    rig.ask(&rig.thread().await, "searcher", &rig.mock.script([hidden])).await;
    assert_eq!(rig.mock.ledger("found")[0].args["amount"], 4);
}

#[tokio::test]
async fn the_gate_the_reviewer_and_the_tool_see_the_same_arguments() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let pay = |key, amount| call("pay", json!({ "key": key, "amount": amount }));
    let thread = rig.thread().await;
    rig.ask(&thread, "payer", &rig.mock.script([pay("small", "99"), pay("large", "500"), pay("other", "600")])).await;
    assert_eq!((rig.mock.ledger("small").len(), rig.mock.ledger("large").len()), (1, 0));

    let approval = rig.approval(&thread).await;
    rig.approve(&approval).await;
    assert_eq!(approval["action_requests"][0]["args"], json!({ "key": "large", "amount": 500 }));
    assert_eq!(rig.mock.ledger("large")[0].args, approval["action_requests"][0]["args"]);

    let approval = rig.approval(&thread).await;
    rig.try_decide(&approval, edit("pay", json!({ "key": "other", "amount": "1,5" }))).await.refused(422);
    let decided = rig.try_decide(&approval, edit("pay", json!({ "key": "other", "amount": "150" }))).await.ok();
    rig.join(&thread, &text(&decided["resumed_run_id"])).await;
    assert_eq!(decided["decisions"][0]["edited_action"]["args"]["amount"], 150);
    assert_eq!(rig.mock.ledger("other")[0].args["amount"], 150);
}

#[tokio::test]
async fn a_budget_can_be_raised_by_a_number_in_text() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "frugal", &rig.mock.script([record("k"), record("k"), say("done")])).await;
    let grant = edit("raise_budget", json!({ "model_calls": "9" }));
    assert_eq!(answer(&rig.decide(&rig.approval(&thread).await, grant).await), "done");
}
