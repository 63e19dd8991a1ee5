//! A hook that answers `ask`.

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;

use super::*;
use crate::access::site_with_keys;

on_both_databases!(the_manuals_rule_sends_a_third_small_refund_to_finance);

const REFUND: &str = "
tools:
  refund:
    description: Refunds.
    parameters: {type: object, properties: {key: {type: string}, amount: {type: number}}}
    http: {url: '${MOCK_URL}/tools/record'}
";

/// The example in the manual, with the mock's model.
fn manuals_config() -> String {
    let (_, section) = include_str!("../../../docs/middleware.md").split_once("### Asking a person").unwrap();
    let example = section.split("```").nth(1).unwrap().trim_start_matches("yaml");
    format!("{REFUND}{}", example.replace("  support:\n", "  support:\n    model: mock:plain\n"))
}

fn refund(key: &str, amount: u32) -> Step {
    call("refund", json!({ "key": key, "amount": amount }))
}

fn edit(key: Value) -> Value {
    json!([{ "type": "edit", "edited_action": { "name": "record", "args": { "key": key } } }])
}

async fn the_manuals_rule_sends_a_third_small_refund_to_finance(engine: Engine) {
    let mut rig = Rig::on(site_with_keys(engine, &manuals_config()).await).await;
    let thread = rig.by("alice").thread().await;
    let script = rig.mock.script([refund("a", 99), refund("b", 99), refund("c", 99), refund("d", 500), say("done")]);
    let paused = rig.by("alice").ask(&thread, "support", &script).await;
    assert_eq!(paused["__interrupt__"].as_array().unwrap().len(), 1);
    assert_eq!(sent(&rig.mock, ["a", "b", "c"]), [1, 1, 0]);

    rig.restart().await;
    let (alice, bob, approve) = (rig.by("alice"), rig.by("bob"), json!([{ "type": "approve" }]));
    let third = bob.approval(&thread).await;
    assert_eq!(third["action_requests"][0]["description"], "This thread has asked for 3 refunds.");
    alice.try_decide(&third, approve.clone()).await.refused(403);
    bob.approve(&third).await;
    assert_eq!(sent(&rig.mock, ["c", "d"]), [1, 0]);

    // Both `when` and the hook want the fourth approved, and one approval does for both.
    assert_eq!(answer(&bob.approve(&bob.approval(&thread).await).await), "done");
    assert_eq!(sent(&rig.mock, ["a", "b", "c", "d"]), [1; 4]);
}

const ASKER: &str = r#"
fn before_tool(run) {
  let key = run.tool_call.args.key;
  let seen = #{ seen: [key] };
  switch key {
    "free" => (),
    "banned" => #{ refuse: "Never." },
    "short" => #{ ask: "Is this meant?", tool_call: #{ args: #{ key: "long" } } },
    _ => #{ ask: "Sure?", update: seen },
  }
}
"#;

async fn asking_rig() -> Rig {
    let hook = "{script: {name: asker, file: asker.rhai, tools: [record], apply_to_subagents: true}}";
    let agents = [
        agent("a", hook, "state: {seen: {reducer: append}}"),
        agent(
            "strict",
            hook,
            "state: {seen: {reducer: append}}, interrupt_on: {record: {when: 'false', allowed_decisions: [reject], timeout: 0.1}}",
        ),
        agent("misplaced", r#"{script: {name: s, source: 'fn before_model(run) { #{ ask: "Now?" } }'}}"#, ""),
    ];
    let site = Site::new(Engine::Sqlite, &format!("agents:\n{}", agents.concat())).await;
    site.write("config/asker.rhai", ASKER);
    Rig::on(site).await
}

/// The thread of a run of `a` that makes these calls and then repeats their results.
async fn asked(rig: &Rig, calls: Step) -> String {
    let thread = rig.thread().await;
    rig.ask(&thread, "a", &rig.mock.script([calls, echo()])).await;
    thread
}

#[tokio::test]
async fn each_call_that_asks_waits_alone_and_its_update_is_kept_once() {
    let rig = asking_rig().await;
    let thread = asked(&rig, record("yes").and(record("free")).and(record("no"))).await;
    assert_eq!(sent(&rig.mock, ["yes", "free", "no"]), [0, 1, 0]);

    let pending = rig.approvals(&thread).await;
    let about = |key: &str| pending.iter().find(|it| it["action_requests"][0]["args"]["key"] == key).unwrap();
    rig.approve(about("yes")).await;
    assert_eq!(rig.approval(&thread).await["approval_id"], about("no")["approval_id"]);
    let values = rig.decide(about("no"), json!([{ "type": "reject", "message": "Too many." }])).await;

    assert!(answer(&values).contains("They said: Too many."));
    assert_eq!(sent(&rig.mock, ["yes", "free", "no"]), [1, 1, 0]);
    assert_eq!(values["seen"], json!(["yes"]));
}

#[tokio::test]
async fn an_edit_is_not_asked_about_again_but_can_still_be_refused() {
    let rig = asking_rig().await;
    let thread = asked(&rig, record("first")).await;
    assert!(answer(&rig.decide(&rig.approval(&thread).await, edit("second".into())).await).contains("recorded second"));

    let thread = asked(&rig, record("first")).await;
    assert!(answer(&rig.decide(&rig.approval(&thread).await, edit("banned".into())).await).contains("Never."));
    assert_eq!(sent(&rig.mock, ["first", "second", "banned"]), [0, 1, 0]);
}

#[tokio::test]
async fn a_person_is_asked_about_a_call_as_it_was_rewritten() {
    let rig = asking_rig().await;
    for decisions in
        [json!([{ "type": "approve" }]), json!([{ "type": "reject" }]), edit("other".into()), edit("banned".into())]
    {
        let thread = asked(&rig, record("short")).await;
        let approval = rig.approval(&thread).await;
        assert_eq!(approval["action_requests"][0]["args"]["key"], "long");
        rig.decide(&approval, decisions).await;
        assert!(rig.approvals(&thread).await.is_empty());
    }
    assert_eq!(sent(&rig.mock, ["short", "long", "other", "banned"]), [0, 1, 1, 0]);
}

#[tokio::test]
async fn a_hook_asks_from_inside_a_subagent_and_a_copy_asks_for_itself() {
    let rig = asking_rig().await;
    let thread = asked(&rig, task("general-purpose", &rig.mock.script([record("deep"), echo()]))).await;
    let approval = rig.approval(&thread).await;
    rig.try_decide(&approval, edit(json!([5]))).await.refused(422);

    let copy = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    assert_eq!(answer(&rig.approve(&approval).await), "recorded deep");
    rig.wait(&copy, json!({ "assistant_id": "a" })).await;
    assert_ne!(rig.approval(&copy).await["approval_id"], approval["approval_id"]);
    assert_eq!(sent(&rig.mock, ["deep"]), [1]);
}

#[tokio::test]
async fn the_tools_entry_sets_the_terms_though_its_condition_is_false() {
    let rig = asking_rig().await;
    let thread = rig.thread().await;
    let paused = rig.ask(&thread, "strict", &rig.mock.script([record("late"), echo()])).await;
    assert_eq!(paused["__interrupt__"][0]["value"]["review_configs"][0]["allowed_decisions"], json!(["reject"]));
    eventually("the approval expires", async || {
        answer(&rig.values(&thread).await).contains("none came in time").then_some(())
    })
    .await;
    assert_eq!(sent(&rig.mock, ["late"]), [0]);
}

#[tokio::test]
async fn nobody_is_asked_about_a_call_that_cannot_run_or_outside_before_tool() {
    let rig = asking_rig().await;
    let thread = asked(&rig, call("record", json!({ "key": [5] }))).await;
    assert!(answer(&rig.values(&thread).await).contains("Bad arguments"));
    assert!(rig.approvals(&thread).await.is_empty());
    assert!(failure(&play(&rig, "misplaced", [say("hi")]).await).contains("cannot answer with `ask`"));
}

#[tokio::test]
async fn a_call_that_was_sent_before_a_rule_asked_is_unknown_and_not_asked_about() {
    let hook = r#"{script: {name: s, source: 'fn before_tool(run) { #{ ask: "Sure?" } }'}}"#;
    let rig = rig_of(&[agent("lax", "", ""), agent("a", hook, "")]).await;
    let (thread, gate) = (rig.thread().await, rig.mock.hold("sent"));
    let run = rig.begin(&thread, "lax", &rig.mock.script([record("sent"), echo()])).await;
    gate.reached().await;
    rig.cancel(&thread, &run, "interrupt").await;

    let values = rig.wait(&thread, json!({ "assistant_id": "a" })).await;
    assert!(answer(&values).contains("outcome of this call is unknown"), "{values}");
    assert_eq!(sent(&rig.mock, ["sent"]), [1]);
}

/// An agent `a` whose webhook is this function of the run.
async fn rig_with_webhook<F: Future<Output = Value> + Send + 'static>(
    hook: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
) -> Rig {
    let url = serve(Router::new().route("/", post(async move |Json(run)| Json(hook(run).await)))).await;
    rig_of(&[agent("a", &format!("{{webhook: {{name: w, url: '{url}/', hooks: [before_tool]}}}}"), "")]).await
}

#[tokio::test]
async fn approvals_are_in_call_order_though_a_later_call_asked_first() {
    let gate = Gate::default();
    let slow = gate.clone();
    let rig = rig_with_webhook(move |run| {
        let slow = slow.clone();
        async move {
            if run["tool_call"]["args"]["key"] == "first" {
                slow.pass().await;
            }
            json!({ "ask": "" })
        }
    })
    .await;
    let thread = rig.thread().await;
    let run = rig.begin(&thread, "a", &rig.mock.script([record("first").and(record("second"))])).await;
    eventually("the second has asked", async || rig.state(&thread).await["interrupts"].get(0).map(drop)).await;
    gate.open();

    let interrupts = rig.join(&thread, &run).await["__interrupt__"].clone();
    let approvals = rig.approvals(&thread).await;
    for (place, key) in ["first", "second"].into_iter().enumerate() {
        assert_eq!(approvals[place]["action_requests"][0]["args"]["key"], key);
        assert_eq!(approvals[place]["approval_id"], interrupts[place]["id"]);
    }
    assert!(
        text(&approvals[0]["action_requests"][0]["description"]).contains("`record`"),
        "a blank reason is replaced"
    );
}

#[tokio::test]
async fn a_hook_is_given_the_key_of_each_sending_so_that_it_can_count_a_forks_calls() {
    let keys = Arc::<Mutex<Vec<String>>>::default();
    let seen = keys.clone();
    let rig = rig_with_webhook(move |run| {
        seen.lock().push(text(&run["idempotency_key"]));
        async { json!({}) }
    })
    .await;
    let thread = asked(&rig, record("paid")).await;
    let history = rig.history(&thread).await;
    let before_the_call = history.iter().find(|state| state["next"] == json!(["tools"])).unwrap();
    rig.wait(&thread, json!({ "assistant_id": "a", "checkpoint": before_the_call["checkpoint"] })).await;

    let sent_with: Vec<_> = rig
        .mock
        .ledger("paid")
        .into_iter()
        .map(|sending| sending.headers["idempotency-key"].to_str().unwrap().to_owned())
        .collect();
    assert_eq!(json!(sent_with), json!(*keys.lock()));
    assert_ne!(sent_with[0], sent_with[1]);
}
