//! `response_format`.

use super::*;

const CONFIG: &str = "
x-verdict: &verdict
  title: verdict
  type: object
  properties: {approved: {type: boolean}}
  required: [approved]
agents:
  native:
    model: {name: 'mock:plain', structured_output: true}
    response_format: *verdict
  forced:
    model: {name: 'mock:plain', forced_tool_choice: true}
    tools: [record]
    response_format: *verdict
  strict:
    model: mock:plain
    response_format: *verdict
    middleware: [{structured_response: {handle_errors: false}}]
  forgetful:
    model:
      name: scripted:forgetful
      steps: [{text: Yes.}, {when: by calling, tool_calls: [{name: structured_response, args: {value: [1, 2]}}]}]
    response_format: {type: array, items: {$ref: '#/$defs/n'}, $defs: {n: {type: integer}}}
  lead:
    model: mock:plain
    subagents: [{name: judge, description: Judges., response_format: *verdict}]
";

fn verdict(approved: impl Into<Value>) -> Step {
    call("verdict", json!({ "approved": approved.into() }))
}

#[track_caller]
fn assert_misfit(values: &Value, cause: &str) {
    let failure = &values["__error__"];
    assert!(failure["error"] == "StructuredOutputError" && text(&failure["message"]).contains(cause), "{values}");
}

#[tokio::test]
async fn a_provider_is_sent_the_schema_and_its_answer_is_validated() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let thread = rig.thread().await;
    let ask = async |reply: &str| rig.ask(&thread, "native", &rig.mock.script([say(reply)])).await;
    let script = rig.mock.script([ls("/"), say(r#"{"approved": true}"#)]);
    assert_eq!(rig.ask(&thread, "native", &script).await["structured_response"], json!({ "approved": true }));
    let request = rig.mock.requests(&script).remove(0);
    assert_eq!(request["response_format"]["json_schema"]["schema"]["required"], json!(["approved"]));
    assert!(!offers(&request, "verdict"));

    assert_misfit(&ask("Yes.").await, "not JSON");
    assert_eq!(rig.values(&thread).await.get("structured_response"), None, "an earlier answer does not stand in");
    assert_misfit(&ask(r#"{"approved": "yes"}"#).await, "`approved`");
    assert_eq!(ask(r#"{"approved": false}"#).await["structured_response"], json!({ "approved": false }));
}

#[tokio::test]
async fn a_wrong_or_double_call_gets_another_turn_and_a_right_one_ends_the_run() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let thread = rig.thread().await;
    let script = rig.mock.script([verdict("yes"), verdict(true).and(verdict(false)), verdict(true).and(record("k"))]);
    let values = rig.ask(&thread, "forced", &script).await;

    let [wrong, first, second, right, sibling] = outcomes(&values);
    wrong.refused("`approved`");
    [first, second].iter().for_each(|double| double.refused("once"));
    assert!(!right.failed && !sibling.failed);
    assert_eq!(values["structured_response"], json!({ "approved": true }));
    assert_eq!(column(&json!(rig.mock.requests(&script)), "tool_choice"), ["required"; 3]);
    let next = rig.ask(&thread, "forced", &rig.mock.script([verdict(false)])).await;
    assert_eq!(next["structured_response"], json!({ "approved": false }));
}

#[tokio::test]
async fn a_reply_without_the_call_is_asked_again_but_not_for_ever() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    assert_eq!(rig.ask(&rig.thread().await, "forgetful", "Count.").await["structured_response"], json!([1, 2]));

    assert_misfit(&rig.ask(&rig.thread().await, "forced", "Judge.").await, "did not call `verdict`");
    assert_eq!(rig.mock.requests("").len(), 4);
}

#[tokio::test]
async fn without_handle_errors_the_first_wrong_answer_fails_the_run() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for (reply, cause) in [(verdict(1), "`approved`"), (say("Yes."), "did not call")] {
        let script = rig.mock.script([reply]);
        assert_misfit(&rig.ask(&rig.thread().await, "strict", &script).await, cause);
        let [request] = rig.mock.requests(&script).try_into().unwrap();
        assert_eq!(request.get("tool_choice"), None, "this model cannot be forced");
    }
}

#[tokio::test]
async fn a_subagents_answer_is_its_report_and_stays_out_of_the_parents_state() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let script = rig.mock.script([task("judge", &rig.mock.script([say("prose").and(verdict(true))])), echo()]);
    let values = rig.ask(&rig.thread().await, "lead", &script).await;
    assert_eq!((answer(&values).as_str(), values.get("structured_response")), (r#"{"approved":true}"#, None));
}
