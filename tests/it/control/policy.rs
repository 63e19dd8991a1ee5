use aws_lc_rs::hmac;
use axum::{Router, http::HeaderMap, routing::post};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use futures_util::future::join_all;

use crate::support::*;

on_both_databases!(
    a_call_asks_if_its_condition_holds_or_cannot_be_evaluated,
    an_approval_expires_even_while_the_server_is_down,
    a_decision_against_an_expiry_has_one_winner,
    a_tool_can_be_allowed_for_the_rest_of_a_thread,
    a_file_change_comes_with_its_diff,
    an_edit_must_fit_a_tool_that_only_a_subagent_has,
    a_signed_webhook_announces_an_approval_even_after_a_crash,
);

const CONFIG: &str = "
x-base: &base {model: 'mock:plain', tools: [record, blob]}
agents:
  conditional: {<<: *base, interrupt_on: {record: {when: 'args.amount > context.limit'}}}
  impatient:
    <<: *base
    interrupt_on: {record: {timeout: 1, on_timeout: approve}, blob: {timeout: 1, allowed_decisions: [approve]}, ls: true}
  lenient:
    <<: *base
    interrupt_on: {record: {allow_for_thread: true}, blob: true, write_file: {allow_for_thread: true}}
    permissions: [{operations: [write], paths: ['/locked/**'], mode: interrupt}]
  editor:
    <<: *base
    interrupt_on: {write_file: true, edit_file: true, delete: true}
    permissions: [{operations: [read], paths: [/secret], mode: deny}]
  lead:
    model: mock:plain
    subagents: [{name: helper, description: Helps., tools: [record], interrupt_on: {record: true}}]
";

/// An approval once it is no longer pending, and the result of the run that acted on it.
async fn outcome(api: &Api, thread: &str) -> (Value, Value) {
    let approval = eventually("the approval is closed", async || {
        let approval = api.get(&format!("/approvals?thread_id={thread}&status=all")).await.ok()[0].take();
        (approval["status"] != "pending").then_some(approval)
    });
    let approval = approval.await;
    let values = api.join(thread, &text(&approval["resumed_run_id"])).await;
    (approval, values)
}

async fn a_call_asks_if_its_condition_holds_or_cannot_be_evaluated(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    for (args, context, asks) in [
        (json!({ "key": "small", "amount": 100 }), json!({ "limit": 100 }), None),
        (json!({ "key": "large", "amount": 100.5 }), json!({ "limit": 100 }), Some("needs approval.")),
        (json!({ "key": "text", "amount": "5" }), json!({ "limit": 100 }), Some("could not be evaluated")),
        (json!({ "key": "list", "amount": [500] }), json!({ "limit": 100 }), Some("could not be evaluated")),
        (json!({ "key": "none" }), json!({ "limit": 100 }), Some("amount")),
        (json!({ "key": "no limit", "amount": 1 }), json!({}), Some("limit")),
    ] {
        let (thread, script) = (rig.thread().await, rig.mock.script([call("record", args.clone())]));
        rig.wait(&thread, json!({ "assistant_id": "conditional", "input": user(script), "context": context })).await;
        assert_eq!(rig.mock.ledger(&text(&args["key"])).len(), usize::from(asks.is_none()), "{args}");
        if let Some(reason) = asks {
            assert!(text(&rig.approval(&thread).await["action_requests"][0]["description"]).contains(reason), "{args}");
        }
    }
}

async fn an_approval_expires_even_while_the_server_is_down(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let calls = record("k").and(call("blob", json!({ "size": 1 }))).and(call("ls", json!({ "path": "/" })));
    let thread = rig.thread().await;
    rig.ask(&thread, "impatient", &rig.mock.script([calls, say("done")])).await;
    rig.restart().await;

    let (approval, values) = outcome(&rig, &thread).await;
    assert_eq!((&approval["status"], &approval["decided_by"]), (&json!("expired"), &Value::Null));
    assert_eq!(approval["decisions"], json!([{ "type": "approve" }, { "type": "reject" }, { "type": "reject" }]));
    assert!(text(&approval["decided_at"]) >= text(&approval["expires_at"]));
    let texts = texts(&values);
    assert_eq!([&texts[2], &texts[5]], ["recorded k", "done"]);
    assert!(texts[3..5].iter().all(|text| text.contains("none came in time")), "{texts:?}");
    assert!(rig.try_decide(&approval, json!([])).await.refused(409).contains("it expired at"));
}

async fn a_decision_against_an_expiry_has_one_winner(engine: Engine) {
    let rig = Rig::start(engine.clone(), CONFIG).await;
    let _rival = if engine == Engine::Sqlite { None } else { Some(rig.site.node().await) };
    let race = async |round: u64| {
        let (thread, key) = (rig.thread().await, unique());
        rig.ask(&thread, "impatient", &rig.mock.script([record(&key), say("done")])).await;
        let asked = rig.get(&format!("/approvals?thread_id={thread}&status=all")).await.ok()[0].take();
        let due: jiff::Timestamp = text(&asked["expires_at"]).parse().unwrap();
        let left = (due.as_microsecond() - jiff::Timestamp::now().as_microsecond()).max(0).unsigned_abs();
        tokio::time::sleep(std::time::Duration::from_micros(left.saturating_sub(round * round * 1_000))).await;
        let person_won = rig.try_decide(&asked, json!([{ "type": "reject" }])).await.status == 200;

        let (approval, values) = outcome(&rig, &thread).await;
        assert_eq!(approval["status"], if person_won { "decided" } else { "expired" });
        assert_eq!((rig.mock.ledger(&key).len(), answer(&values)), (usize::from(!person_won), "done".to_owned()));
        assert_eq!(rig.get(&format!("/threads/{thread}/runs")).await.ok().as_array().unwrap().len(), 2);
    };
    join_all((0..16).map(race)).await;
}

async fn a_tool_can_be_allowed_for_the_rest_of_a_thread(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let (thread, lasting) = (rig.thread().await, json!({ "type": "approve", "for_thread": true }));
    let write = |path| call("write_file", json!({ "file_path": path, "content": "x" }));
    let script = rig.mock.script([record("k").and(write("/a")), record("k"), call("blob", json!({ "size": 1 }))]);
    rig.ask(&thread, "lenient", &script).await;
    let approval = rig.approval(&thread).await;
    assert_eq!(
        (&approval["review_configs"][0]["allow_for_thread"], &approval["requested_by"]),
        (&json!(true), &json!("local"))
    );
    rig.decide(&approval, json!([lasting, lasting])).await;
    assert_eq!(rig.mock.ledger("k").len(), 2);
    assert!(rig.try_decide(&approval, json!([])).await.refused(409).contains("decided by `local` at 20"));
    assert!(
        rig.try_decide(&rig.approval(&thread).await, json!([lasting])).await.refused(422).contains("`blob` cannot")
    );

    rig.restart().await;
    let delegated = task("general-purpose", &rig.mock.script([record("k")]));
    rig.ask(&thread, "lenient", &rig.mock.script([delegated, write("/b"), write("/locked/c")])).await;
    assert_eq!(rig.mock.ledger("k").len(), 3);
    let by_path = rig.approval(&thread).await;
    assert_eq!(by_path["action_requests"][0]["args"]["file_path"], "/locked/c");
    assert!(by_path["review_configs"][0]["allow_for_thread"].is_null());

    // Neither another thread, nor a config that has withdrawn the offer.
    rig.ask(&rig.thread().await, "lenient", &rig.mock.script([record("k")])).await;
    rig.ask(&thread, "conditional", &rig.mock.script([record("k")])).await;
    assert_eq!(rig.mock.ledger("k").len(), 3);
}

async fn a_file_change_comes_with_its_diff(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let edit = |old| call("edit_file", json!({ "file_path": "/a", "old_string": old, "new_string": "2" }));
    let write = |path| call("write_file", json!({ "file_path": path, "content": "new\n" }));
    let calls = edit("two").and(write("/b")).and(call("delete", json!({ "file_path": "/a" })));
    let script = rig.mock.script([calls.and(edit("absent")).and(write("/secret"))]);
    let input = json!({ "messages": script, "files": { "/a": "one\ntwo\n", "/secret": "hidden\n" } });
    let thread = rig.thread().await;
    rig.wait(&thread, json!({ "assistant_id": "editor", "input": input })).await;

    let approval = rig.approval(&thread).await;
    let diffs: Vec<_> = approval["action_requests"].as_array().unwrap().iter().map(|it| it["diff"].as_str()).collect();
    assert_eq!(
        diffs,
        [
            Some("--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"),
            Some("--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+new\n"),
            Some("--- a/a\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-one\n-two\n"),
            None,
            None
        ]
    );
}

async fn an_edit_must_fit_a_tool_that_only_a_subagent_has(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "lead", &rig.mock.script([task("helper", &rig.mock.script([record("k")]))])).await;
    let approval = rig.approval(&thread).await;
    let edit = |key| json!([{ "type": "edit", "edited_action": { "name": "record", "args": { "key": key } } }]);
    assert!(rig.try_decide(&approval, edit(json!([5]))).await.refused(422).contains("`key`"));
    rig.decide(&approval, edit(json!("other"))).await;
    assert_eq!((rig.mock.ledger("k").len(), rig.mock.ledger("other").len()), (0, 1));
}

async fn a_signed_webhook_announces_an_approval_even_after_a_crash(engine: Engine) {
    let (sender, mut received) = tokio::sync::mpsc::channel(16);
    let hook = post(async move |headers: HeaderMap, body: String| {
        sender.send((headers, body)).await.ok();
        axum::http::StatusCode::SERVICE_UNAVAILABLE
    });
    let url = serve(Router::new().route("/hook", hook)).await;
    let mut rig = Rig::start(engine, &format!("{AGENTS}webhooks: {{approvals: '{url}/hook', secret: key}}")).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "guarded", &rig.mock.script([record("k")])).await;
    let (first, _) = with_timeout("the webhook", received.recv()).await.unwrap();
    rig.node.kill().await;
    while received.try_recv().is_ok() {}
    // A delivery that was in flight at the crash is held back for half a minute.
    rig.site.database.execute("UPDATE deliveries SET due_at = 0").await;
    rig.node = rig.site.node().await;

    let (headers, body) = with_timeout("the webhook again", received.recv()).await.unwrap();
    let header = |name: &str| headers[name].to_str().unwrap();
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), signed.as_bytes());
    assert_eq!(header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(signature)));
    assert_eq!(headers["webhook-id"], first["webhook-id"]);
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), rig.approval(&thread).await);
}
