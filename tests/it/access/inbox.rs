//! What an approver's inbox is made from: its filters and orders, and an approval's details.

use super::*;

on_both_databases!(
    approvals_are_filtered_by_who_may_decide_and_by_deadline,
    ended_approvals_and_the_audit_record_are_listed_latest_first,
    details_say_who_may_decide_and_star_out_secrets,
    details_say_what_came_of_each_call,
    details_say_whether_a_file_has_changed,
    an_approver_finds_a_thread_by_its_id_and_in_no_list
);

const DESK: &str = "
tools:
  broken: {description: Fails., parameters: {type: object}, http: {url: '${MOCK_URL}/nowhere'}}
agents:
  guarded: {model: 'mock:plain', tools: [record, broken], interrupt_on: {record: true, broken: true}}
  payer:
    model: 'mock:plain'
    tools: [record]
    interrupt_on: {record: {approvers: ['group:finance'], self_approval: false}}
    context_schema: {type: object, properties: {site: {type: string}, pin: {type: string, secret: true}}}
  soon: {model: 'mock:plain', tools: [record], interrupt_on: {record: {timeout: 600, on_timeout: approve}}}
  later: {model: 'mock:plain', tools: [record], interrupt_on: {record: {timeout: 86400}}}
  editor: {model: 'mock:plain', backend: {type: filesystem, root_dir: ../disk}, interrupt_on: {write_file: true}}
";

async fn desk(engine: Engine) -> Rig {
    let site = site_with_keys(engine, DESK).await;
    site.write("disk/old.md", "one\n");
    Rig::on(site).await
}

/// The `key` of each listed approval's first call.
async fn keys(who: &Api, query: &str) -> Vec<String> {
    let listed = who.get(&format!("/approvals?{query}")).await.ok();
    listed.as_array().unwrap().iter().map(|approval| text(&approval["action_requests"][0]["args"]["key"])).collect()
}

async fn details(who: &Api, approval: &Value) -> Value {
    who.get(&format!("/approvals/{}/details", text(&approval["approval_id"]))).await.ok()
}

async fn approvals_are_filtered_by_who_may_decide_and_by_deadline(engine: Engine) {
    let rig = desk(engine).await;
    let mut asked = Vec::new();
    for (who, agent) in [("dana", "payer"), ("alice", "payer"), ("alice", "later"), ("alice", "soon")] {
        asked.push(paused(&rig, &rig.by(who), agent, &format!("{who} {agent}")).await.1);
    }
    for (who, query, expected) in [
        ("dana", "may_decide=true", &["alice payer", "alice later", "alice soon"][..]),
        ("dana", "may_decide=true&offset=1&limit=1", &["alice later"]),
        ("alice", "may_decide=true", &["alice later", "alice soon"]),
        ("root", "may_decide=true&sort_order=desc", &["alice soon", "alice later"]),
        ("mallory", "may_decide=true", &[]),
        ("alice", "sort_by=expires_at", &["alice soon", "alice later", "alice payer"]),
        ("alice", "sort_by=expires_at&sort_order=desc", &["alice later", "alice soon", "alice payer"]),
    ] {
        assert_eq!(keys(&rig.by(who), query).await, expected, "{who}: {query}");
    }
    let deadline = text(&asked[2]["expires_at"]).replace('+', "%2B");
    assert_eq!(keys(&rig.by("bob"), &format!("expires_before={deadline}")).await, ["alice soon"]);

    let terms =
        |approval: &Value| json!([approval["approvers"], approval["self_approval"], approval["decisions_at_expiry"]]);
    assert_eq!(terms(&asked[1]), json!([["group:finance"], false, null]));
    assert_eq!(terms(&asked[2]), json!([[], true, [{ "type": "reject" }]]));
    assert_eq!(terms(&asked[3]), json!([[], true, [{ "type": "approve" }]]));
}

async fn ended_approvals_and_the_audit_record_are_listed_latest_first(engine: Engine) {
    let rig = desk(engine).await;
    let (alice, mut asked) = (rig.by("alice"), Vec::new());
    for key in ["first", "second", "third", "open"] {
        asked.push(paused(&rig, &alice, "guarded", key).await);
    }
    alice.try_decide(&asked[2].1, approve()).await.ok();
    alice.ask(&asked[1].0, "guarded", "never mind").await;
    alice.try_decide(&asked[0].1, approve()).await.ok();
    assert_eq!(keys(&alice, "status=ended&sort_by=changed_at&sort_order=desc").await, ["first", "second", "third"]);

    let mut path = "/audit?sort_order=desc&limit=1".to_owned();
    for expected in ["first", "third"] {
        let page = rig.by("root").get(&path).await.ok();
        assert_eq!(page[0]["actions"][0]["args"]["key"], expected);
        path = format!("/audit?sort_order=desc&limit=1&after={}", text(&page[0]["audit_id"]));
    }
    assert_eq!(rig.by("root").get(&path).await.ok(), json!([]));
}

async fn details_say_who_may_decide_and_star_out_secrets(engine: Engine) {
    let rig = desk(engine).await;
    let thread = rig.by("alice").thread().await;
    let context = json!({
        "stage": "production", "site": "https://shop.example", "pin": "1234", "api_key": "k-1", "database": "db://a:b@c",
        "hosts": [{ "name": "a", "Pwd": "p-1", "handle": "x".repeat(25) }],
    });
    let input = user(rig.mock.script([record("pay"), say("done")]));
    rig.by("cfo").wait(&thread, json!({ "assistant_id": "payer", "input": input, "context": context })).await;
    let approval = rig.by("alice").approval(&thread).await;

    let shown = json!({
        "stage": "production", "site": "https://shop.example", "pin": "***", "api_key": "***", "database": "***",
        "hosts": [{ "name": "a", "Pwd": "***", "handle": "***" }],
    });
    for (who, may_decide) in [("alice", false), ("root", false), ("cfo", false), ("bob", true)] {
        let found = details(&rig.by(who), &approval).await;
        assert_eq!((&found["may_decide"], &found["context"]), (&json!(may_decide), &shown), "{who}");
        assert_eq!(found["refusal"].is_null(), may_decide);
        assert_eq!(rig.by(who).try_decide(&approval, approve()).await.status == 200, may_decide, "{who}");
    }
}

async fn details_say_what_came_of_each_call(engine: Engine) {
    let rig = desk(engine).await;
    let (alice, bob) = (rig.by("alice"), rig.by("bob"));
    let thread = alice.thread().await;
    let three = record("refused").and(record("ran")).and(call("broken", json!({})));
    // The next step's call has the place that the refused one had.
    alice.ask(&thread, "guarded", &rig.mock.script([three, call("ls", json!({})), say("done")])).await;
    let approval = alice.approval(&thread).await;
    let made = alice.state(&thread).await["values"]["messages"][1]["tool_calls"].take();
    assert_eq!(approval["tool_call_ids"], json!([made[0]["id"], made[1]["id"], made[2]["id"]]));

    let decisions = json!([{ "type": "reject" }, { "type": "approve" }, { "type": "approve" }]);
    let resumed = text(&bob.try_decide(&approval, decisions).await.ok()["resumed_run_id"]);
    alice.get(&format!("/threads/{thread}/runs/{resumed}/join")).await.ok();
    let actions = details(&bob, &approval).await["actions"].take();
    assert_eq!([0, 1, 2].map(|at| actions[at]["status"].as_str()), [None, Some("success"), Some("error")]);
    assert!(text(&actions[2]["error"]).contains("404"), "{actions}");
}

async fn details_say_whether_a_file_has_changed(engine: Engine) {
    let rig = desk(engine).await;
    let (alice, bob) = (rig.by("alice"), rig.by("bob"));
    let thread = alice.thread().await;
    let write = |path| call("write_file", json!({ "file_path": path, "content": "mine\n" }));
    alice.ask(&thread, "editor", &rig.mock.script([write("/old.md").and(write("/new.md")), say("done")])).await;
    let approval = alice.approval(&thread).await;
    let changed = async || {
        let found = details(&bob, &approval).await;
        [0, 1].map(|at| found["actions"][at]["file_changed"].as_bool())
    };
    assert_eq!(changed().await, [Some(false); 2]);
    rig.site.write("disk/old.md", "one\ntwo\n");
    assert_eq!(changed().await, [Some(true), Some(false)]);
    rig.site.write("disk/old.md", "one\n");
    rig.site.write("disk/new.md", "");
    assert_eq!(changed().await, [Some(false), Some(true)]);
}

async fn an_approver_finds_a_thread_by_its_id_and_in_no_list(engine: Engine) {
    let rig = desk(engine).await;
    let (thread, _) = paused(&rig, &rig.by("alice"), "payer", "pay").await;
    let by_id = json!({ "ids": [thread, rig.by("alice").thread().await] });
    for (who, search, count) in
        [("bob", &by_id, 1), ("bob", &json!({}), 0), ("carol", &by_id, 0), ("mallory", &by_id, 0)]
    {
        let found = rig.by(who).post("/threads/search", search.clone()).await.ok();
        assert_eq!(found.as_array().unwrap().len(), count, "{who}: {search}");
    }
}
