//! Caps on what tenants and people use over many runs.

use axum::{Json, Router, routing::post};
use futures_util::future::join_all;

use super::*;

on_both_databases!(
    a_quota_ends_runs_refuses_new_ones_and_is_never_refunded,
    a_tenants_people_share_its_quota_and_it_warns_once,
    concurrent_runs_only_leaves_runs_pending,
    usage_is_grouped_by_tenant_and_by_model,
    a_run_whose_thread_is_deleted_under_it_stays_in_the_sums,
);

/// A call with one word or one tool call in its reply costs 1.
const AGENTS: &str = "
prices:
  mock:plain: {input: 0, output: 1000000}
  mock:small: {input: 0, output: 1000000}
agents:
  basic: {model: 'mock:plain', tools: [record, ask_user], subagents: [{name: helper, description: Helps., model: 'mock:small'}]}
  guarded: {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
  boss: {model: 'mock:plain', async_subagents: [{name: clerk, description: Works., graph_id: basic, notify_parent: false}]}
  brief: {model: 'mock:plain', middleware: [{summarization: {trigger: {messages: 3}, keep: {messages: 1}}}]}
";

async fn with_quotas(engine: Engine, settings: &str) -> Rig {
    Rig::on(site_with_tenants(engine, &format!("{AGENTS}{settings}")).await).await
}

fn looping(mock: &Mock, steps: usize) -> String {
    mock.script(std::iter::repeat_n(record("k"), steps).chain([say("done")]))
}

async fn used(who: &Api) -> Value {
    who.get("/quotas").await.ok()[0]["used"].take()
}

async fn try_run(who: &Api) -> Reply {
    who.post("/runs/wait", json!({ "assistant_id": "basic", "input": user("hi") })).await
}

async fn a_quota_ends_runs_refuses_new_ones_and_is_never_refunded(engine: Engine) {
    let mut rig = with_quotas(engine, "quotas: [{per: user, period: month, model_calls: 6}]").await;
    let alice = rig.by("alice");
    let (gated, approval) = paused(&rig, &alice, "guarded", "approved").await;
    let asked = alice.thread().await;
    alice.ask(&asked, "basic", &rig.mock.script([call("ask_user", json!({ "question": "Which?" }))])).await;
    let (undone, gate) = (alice.thread().await, Gate::default());
    let run = alice.begin(&undone, "basic", &rig.mock.script([say("never").held(&gate)])).await;
    gate.reached().await;
    alice.cancel(&undone, &run, "rollback").await;
    alice.delete(&format!("/threads/{undone}")).await.ok();
    rig.restart().await;
    let alice = rig.by("alice");
    assert_eq!(used(&alice).await, json!({ "model_calls": 3 }));

    let script = looping(&rig.mock, 9);
    let failure = alice.ask(&alice.thread().await, "basic", &script).await["__error__"].take();
    assert_eq!(failure["error"], "QuotaExceededError");
    assert_eq!(rig.mock.requests(&script).len(), 3);
    let refusal = try_run(&alice).await;
    assert_eq!(refusal.body["code"], "over_quota");
    assert!(refusal.headers.contains_key("retry-after"));
    assert_eq!(refusal.refused(429), failure["message"]);
    assert!(text(&failure["message"]).contains("user `alice` for this month is used up: `model_calls` is at 6 of 6"));
    let by_admin = json!({ "assistant_id": "basic", "input": user("hi") });
    rig.by("root").post(&format!("/threads/{gated}/runs"), by_admin).await.refused(429);
    for other in ["mallory", "globex-alice", "staff-alice"] {
        assert_eq!(answer(&try_run(&rig.by(other)).await.ok()), "ok");
    }

    // Resolutions are taken and acted on, up to the next model call.
    assert_eq!(alice.approve(&approval).await["__error__"]["error"], "QuotaExceededError");
    assert_eq!(rig.mock.ledger("approved").len(), 1);
    assert_eq!(alice.ask(&asked, "basic", "That one.").await["__error__"]["error"], "QuotaExceededError");
    assert!(alice.waits(&asked).await.is_empty());

    let standing = rig.by("root").get("/quotas?user=alice").await.ok();
    assert_eq!(standing, alice.get("/quotas").await.ok());
    assert_eq!((&standing[0]["used"], &standing[0]["used_up"]), (&json!({ "model_calls": 6 }), &json!(true)));
    rig.by("mallory").get("/quotas?user=alice").await.refused(403);

    rig.site.configure(&format!("{AGENTS}quotas: [{{per: user, period: month, model_calls: 7}}]"));
    rig.restart().await;
    try_run(&rig.by("alice")).await.ok();
    try_run(&rig.by("alice")).await.refused(429);
}

async fn a_tenants_people_share_its_quota_and_it_warns_once(engine: Engine) {
    let (sender, mut received) = tokio::sync::mpsc::channel(16);
    let url =
        serve(Router::new().route("/", post(async move |Json(body): Json<Value>| sender.send(body).await.unwrap())))
            .await;
    let settings = format!(
        "quotas: [{{per: tenant, tenants: [acme], period: month, cost: 10}}]\nwebhooks: {{secret: key, quotas: '{url}'}}"
    );
    let rig = with_quotas(engine, &settings).await;
    let (alice, mallory) = (rig.by("alice"), rig.by("mallory"));

    let thread = alice.thread().await;
    for _ in 0..2 {
        alice.ask(&thread, "brief", "hi").await;
    }
    assert_eq!(used(&mallory).await, json!({ "cost": 3.0 }), "a summary counts");
    let start = call("start_async_task", json!({ "description": "hi", "subagent_type": "clerk" }));
    mallory.ask(&mallory.thread().await, "boss", &rig.mock.script([start, say("done")])).await;
    eventually("a background task counts", async || (used(&alice).await == json!({ "cost": 6.0 })).then_some(())).await;

    let values = mallory.ask(&mallory.thread().await, "basic", &looping(&rig.mock, 9)).await;
    assert!(text(&values["__error__"]["message"]).contains("tenant `acme` for this month is used up: `cost` is at 10"));
    try_run(&alice).await.refused(429);
    assert_eq!(rig.by("globex-alice").get("/quotas").await.ok(), json!([]));
    assert_eq!(rig.by("staff-root").get("/quotas?tenant=acme").await.ok()[0]["used"]["cost"], 10.0);

    let mut warning = with_timeout("a webhook", received.recv()).await.unwrap();
    assert!(text(&warning["resets_at"].take()).contains("-01T00:00:00"));
    let (caps, used) = (json!({ "cost": 10.0 }), json!({ "cost": 8.0 }));
    assert_eq!(
        warning,
        json!({ "per": "tenant", "tenant": "acme", "user": null, "period": "month", "resets_at": null, "caps": caps, "used": used, "used_up": false })
    );
    let is_done = async || (rig.site.database.number("SELECT count(*) FROM deliveries").await == 0).then_some(());
    eventually("all are delivered", is_done).await;
    assert!(received.is_empty());
}

#[tokio::test]
async fn fifty_runs_on_three_nodes_pass_a_quota_by_no_more_than_the_calls_in_flight() {
    const RUNS: usize = 50;
    let Some(engine) = Engine::postgres() else { return };
    let quotas = "quotas:
  - {per: tenant, tenants: [acme], period: month, model_calls: 120}
  - {per: tenant, tenants: [globex], period: month, cost: 120}";
    let rig = with_quotas(engine, quotas).await;
    let (second, third) = tokio::join!(rig.site.node(), rig.site.node());
    let nodes = [&rig.node, &second, &third];

    // The count of calls holds exactly. A call's cost is known only once it is over.
    for (person, most) in [("alice", 120), ("globex-alice", 119 + RUNS)] {
        let gate = Gate::default();
        let script = rig.mock.script([record("k").held(&gate)].into_iter().chain(std::iter::repeat_n(record("k"), 9)));
        let runs = nodes.iter().cycle().take(RUNS).map(async |node| {
            let who = node.by(person);
            who.ask(&who.thread().await, "basic", &script).await
        });
        let (results, ()) = tokio::join!(join_all(runs), async {
            gate.reached_by(RUNS).await;
            gate.open();
        });
        assert!(results.iter().any(|values| values["__error__"]["error"] == "QuotaExceededError"));
        let calls = rig.mock.requests(&script).len();
        assert!((120..=most).contains(&calls), "{person} made {calls}");
        let counted = used(&rig.by(person)).await;
        assert_eq!(counted.as_object().unwrap().values().next().unwrap().as_f64(), Some(calls as f64));
    }
}

async fn concurrent_runs_only_leaves_runs_pending(engine: Engine) {
    let rig =
        with_quotas(engine.clone(), "quotas: [{per: tenant, concurrent_runs: 3}, {per: user, concurrent_runs: 2}]")
            .await;
    let second = if engine == Engine::Sqlite { None } else { Some(rig.site.node().await) };
    let nodes: Vec<_> = [&rig.node].into_iter().chain(&second).collect();
    let gate = Gate::default();
    let script = rig.mock.script([say("done").held(&gate)]);
    let begin = async |(node, person): (&&Node, &'static str)| {
        let who = node.by(person);
        let thread = who.thread().await;
        (who.begin(&thread, "basic", &script).await, thread, who)
    };
    let running = async |person| {
        let standings = rig.by(person).get("/quotas").await.ok();
        [0, 1].map(|place| standings[place]["used"]["concurrent_runs"].as_u64().unwrap())
    };

    let mut runs = join_all(nodes.iter().cycle().zip(["alice"; 6]).map(begin)).await;
    gate.reached_by(2).await;
    runs.extend(join_all(nodes.iter().cycle().zip(["mallory"; 6]).map(begin)).await);
    gate.reached_by(3).await;
    // These are claimed past those that wait.
    runs.extend(join_all(nodes.iter().cycle().zip(["globex-alice"; 2]).map(begin)).await);
    gate.reached_by(5).await;
    assert_eq!([running("alice").await, running("mallory").await], [[3, 2], [3, 1]]);
    assert_eq!(rig.mock.requests(&script).len(), 5);

    gate.open();
    for (run, thread, who) in runs {
        assert_eq!(answer(&who.join(&thread, &run).await), "done");
    }
}

#[tokio::test]
async fn a_tenants_people_take_turns_under_its_limit() {
    let rig = with_quotas(Engine::Sqlite, "quotas: [{per: tenant, concurrent_runs: 1}]").await;
    let (gate, people) = (Gate::default(), ["alice", "cfo", "dana", "mallory", "root"]);
    rig.by("root").begin(&rig.by("root").thread().await, "basic", &rig.mock.script([say("first").held(&gate)])).await;
    gate.reached().await;
    for person in people.iter().flat_map(|person| [person; 2]) {
        let script = rig.mock.script([call("record", json!({ "key": "turn", "by": person }))]);
        rig.by(person).begin(&rig.by(person).thread().await, "basic", &script).await;
    }
    gate.open();
    let turns =
        eventually("all have run", async || Some(rig.mock.ledger("turn")).filter(|turns| turns.len() == 10)).await;
    assert_eq!(Vec::from_iter(turns.iter().map(|turn| text(&turn.args["by"]))), [people, people].concat());
}

#[tokio::test]
async fn a_quota_that_could_not_hold_is_a_fault() {
    let yaml = "{quotas: [{per: user, cost: 1}, {per: user, period: day}], agents: {a: {model: 'mock:plain'}}}";
    let faults = complaint(Site::new(Engine::Sqlite, yaml).await.command().arg("check")).await;
    for fault in ["add `period", "caps nothing", "`mock:plain` has no price"] {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
}

async fn usage_is_grouped_by_tenant_and_by_model(engine: Engine) {
    let rig = with_quotas(engine, "").await;
    for person in ["alice", "mallory", "globex-alice"].map(|name| rig.by(name)) {
        let script = rig.mock.script([task("helper", &rig.mock.script([say("a b c")])), say("done")]);
        person.ask(&person.thread().await, "basic", &script).await;
    }
    let sums = async |who: &str, fields: &[&str]| {
        let rows = rig.by(who).get(&format!("/usage?group_by={}", fields.join(","))).await.ok();
        let line = |row: &Value| {
            json!(Vec::from_iter(fields.iter().chain(&["runs", "model_calls", "cost"]).map(|it| &row[it])))
        };
        Value::from_iter(rows.as_array().unwrap().iter().map(line))
    };
    assert_eq!(sums("staff-root", &["tenant"]).await, json!([["acme", 2, 6, 10.0], ["globex", 1, 3, 5.0]]));
    assert_eq!(
        sums("root", &["tenant", "model"]).await,
        json!([["acme", null, 2, 0, 0.0], ["acme", "mock:plain", 0, 4, 4.0], ["acme", "mock:small", 0, 2, 6.0]])
    );
    assert_eq!(sums("alice", &["tenant"]).await, json!([["acme", 1, 3, 5.0]]));
    assert!(rig.by("root").get("/usage?group_by=colour").await.refused(422).contains("`model`"));

    // It reads no run, and its own rows stop growing with them.
    for _ in 0..40 {
        try_run(&rig.by("dana")).await.ok();
    }
    let rows = "SELECT count(*) FROM usage WHERE owner LIKE '%dana' GROUP BY day ORDER BY 1 DESC LIMIT 1";
    assert!(rig.site.database.number(rows).await <= 32);
    rig.site.database.execute("DELETE FROM runs").await;
    assert_eq!(sums("dana", &["agent"]).await, json!([["basic", 40, 40, 40.0]]));
}

#[tokio::test]
async fn a_quota_holds_for_the_tenants_that_it_names() {
    let quotas = "quotas:
  - {per: tenant, concurrent_runs: 1, except_tenants: [acme]}
  - {per: tenant, concurrent_runs: 2, tenants: [acme, Globex]}
  - {per: tenant, concurrent_runs: 3, tenants: []}";
    let rig = with_quotas(Engine::Sqlite, quotas).await;
    for (person, cap) in [("alice", 2), ("globex-alice", 1), ("staff-alice", 1)] {
        let standings = rig.by(person).get("/quotas").await.ok();
        assert_eq!((&standings[0]["caps"]["concurrent_runs"], standings.get(1)), (&json!(cap), None), "{person}");
    }
    let checked = printed(rig.site.command().arg("check")).await.unwrap();
    assert!(checked.contains("no key has the tenant `Globex`") && !checked.contains("`acme`"), "{checked}");
}

#[tokio::test]
async fn a_reply_that_is_stopped_before_its_usage_comes_is_charged_by_its_length() {
    let rig = with_quotas(Engine::Sqlite, "quotas: [{per: user, period: month, cost: 50}]").await;
    let (alice, gate) = (rig.by("alice"), Gate::default());
    let thread = alice.thread().await;
    let input = user(rig.mock.script([tokens(100).held_after(99, &gate)]));
    let mut events = alice
        .stream(&thread, json!({ "assistant_id": "basic", "input": input, "stream_mode": "messages-tuple" }))
        .await;
    events.until(|frame| frame.data.to_string().contains("t98")).await;
    alice.post("/runs/cancel", json!({ "status": "running" })).await.ok();
    events.all().await;
    let cost = used(&alice).await["cost"].as_f64().unwrap();
    assert!((80.0..=130.0).contains(&cost), "{cost}");
    try_run(&alice).await.refused(429);

    // The first try breaks off, and the second reports only its own 100.
    let mallory = rig.by("mallory");
    mallory.ask(&mallory.thread().await, "basic", &rig.mock.script([tokens(100).cut_after(99, 1)])).await;
    let cost = used(&mallory).await["cost"].as_f64().unwrap();
    assert!((160.0..=260.0).contains(&cost), "{cost}");
}

#[tokio::test]
async fn a_run_goes_on_from_wherever_a_quota_has_stopped_it() {
    let quota = |calls| {
        format!(
            "{AGENTS}  graded: {{model: 'mock:plain', middleware: [{{rubric: {{model: 'mock:plain'}}}}]}}\nquotas: [{{per: user, period: month, model_calls: {calls}}}]"
        )
    };
    let mut rig = Rig::on(site_with_tenants(Engine::Sqlite, &quota(2)).await).await;
    let is_stopped = |values: Value| assert_eq!(values["__error__"]["error"], "QuotaExceededError", "{values}");
    let (alice, mallory) = (rig.by("alice"), rig.by("mallory"));
    let (thread, delegated) = (alice.thread().await, rig.mock.script([record("once"), say("found")]));
    is_stopped(alice.ask(&thread, "basic", &rig.mock.script([task("helper", &delegated), echo()])).await);
    let mut input = user(looping(&rig.mock, 1));
    input["rubric"] = "It is polite.".into();
    is_stopped(mallory.wait(&mallory.thread().await, json!({ "assistant_id": "graded", "input": input })).await);

    rig.site.configure(&quota(4));
    rig.restart().await;
    assert_eq!(answer(&rig.by("alice").wait(&thread, json!({ "assistant_id": "basic" })).await), "found");
    assert_eq!(rig.mock.ledger("once").len(), 1);
}

async fn a_run_whose_thread_is_deleted_under_it_stays_in_the_sums(engine: Engine) {
    let rig = with_quotas(engine, "").await;
    let gate = Gate::default();
    let script = rig.mock.script([record("k"), record("k"), say("never").held(&gate)]);
    let (alice, mallory) = (rig.by("alice"), rig.by("mallory"));
    let threads = [alice.thread().await, mallory.thread().await];
    alice.begin(&threads[0], "basic", &script).await;
    mallory.begin(&threads[1], "basic", &script).await;
    gate.reached_by(2).await;
    alice.delete(&format!("/threads/{}", threads[0])).await.ok();
    rig.by("root").delete("/users/mallory").await.ok();
    let sums = rig.by("root").get("/usage?group_by=owner").await.ok();
    let costs = sums.as_array().unwrap().iter().map(|row| json!([row["owner"], row["runs"], row["cost"]]));
    assert_eq!(Value::from_iter(costs), json!([["", 1, 2.0], ["alice", 1, 2.0]]));
}
