//! The list of runs, and feedback.

use super::*;
use crate::{
    access::{site_with_keys, site_with_tenants},
    scale::rows_read,
};

on_both_databases!(
    runs_are_listed_across_threads_and_filtered,
    feedback_is_kept_replaced_and_filtered_by,
    each_caller_lists_only_the_runs_in_their_reach,
    a_stateless_run_that_failed_or_has_feedback_is_kept_for_a_while,
);

async fn ids(api: &Api, query: &str) -> Vec<String> {
    list(api, query).await.iter().map(|run| text(&run["run_id"])).collect()
}

async fn give_feedback(api: &Api, (thread, run): &(String, String), body: Value) -> Reply {
    api.post(&format!("/threads/{thread}/runs/{run}/feedback"), body).await
}

async fn runs_are_listed_across_threads_and_filtered(engine: Engine) {
    let rig = Rig::start(engine, &format!("{PRICES}{AGENTS}")).await;
    let (thread, failed) = run_to_end(&rig, "basic", &rig.mock.script([say("no").failing(400, 1)])).await;
    let recovered = rig.begin(&thread, "basic", &rig.mock.script([record("k"), say("done")])).await;
    rig.join(&thread, &recovered).await;
    let (busy, gate) = (rig.thread().await, Gate::default());
    let running = rig.begin(&busy, "claude", &rig.mock.script([say("late").held(&gate)])).await;
    gate.reached().await;
    let later = json!({ "assistant_id": "guarded", "input": user("hi"), "after_seconds": 3600 });
    let queued = text(&rig.post("/runs", later).await.ok()["run_id"]);

    let all = list(&rig, "").await;
    let second_began = text(&all[2]["created_at"]).replace('+', "%2B");
    for (query, expected) in [
        (String::new(), vec![&queued, &running, &recovered, &failed]),
        ("status=error".into(), vec![&failed]),
        ("status=running".into(), vec![&running]),
        ("status=pending".into(), vec![&queued]),
        ("status=success&agent=basic&owner=local".into(), vec![&recovered]),
        ("agent=guarded".into(), vec![&queued]),
        ("owner=ann".into(), vec![]),
        (format!("from={second_began}&agent=basic"), vec![&recovered]),
        (format!("to={second_began}"), vec![&failed]),
        ("from=2020-01-01&to=2020-01-31".into(), vec![]),
        ("limit=2&offset=1".into(), vec![&running, &recovered]),
    ] {
        assert_eq!(Vec::from_iter(&ids(&rig, &query).await), expected, "{query}");
    }
    let [_, under_way, done, broken] = &all[..] else { panic!("{all:?}") };
    assert_eq!([&under_way["duration"], &under_way["usage"]], [&Value::Null; 2]);
    assert_eq!(done["usage"], rig.usage(&thread, &recovered).await["total"]);
    assert!(done["duration"].as_f64().unwrap() > 0.0 && done["usage"]["cost"].as_f64().unwrap() > 0.0);
    assert!(text(&broken["error"]["message"]).contains("scripted failure"));
    assert_eq!(text(&broken["fingerprint"]), text(&rig.get("/agents/basic").await.ok()["fingerprint"]));
    for bad in ["status=broken", "from=monday", "min_score=NaN", "limit=0", "run_id=7"] {
        assert!(rig.get(&format!("/runs?{bad}")).await.refused(422).contains(bad.split('=').next().unwrap()));
    }
}

async fn feedback_is_kept_replaced_and_filtered_by(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let mut runs = Vec::new();
    for _ in 0..3 {
        runs.push(run_to_end(&rig, "basic", "hi").await);
    }
    let [bad, good, plain] = &runs[..] else { unreachable!() };
    give_feedback(&rig, bad, json!({ "score": 1, "note": "Misread." })).await.ok();
    let note = "It's \"wrong\"'; --\0 <b>é</b>";
    let given = give_feedback(&rig, bad, json!({ "score": -0.25, "note": note })).await.ok();
    give_feedback(&rig, good, json!({ "score": 0.9 })).await.ok();
    for body in [json!({}), json!({ "score": "high" }), json!({ "score": 1e10 })] {
        assert!(give_feedback(&rig, plain, body).await.refused(422).contains("score"));
    }
    let too_long = json!({ "score": 1, "note": "x".repeat(20_000) });
    assert!(give_feedback(&rig, plain, too_long).await.refused(422).contains("note"));
    give_feedback(&rig, &(bad.0.clone(), plain.1.clone()), json!({ "score": 1 })).await.refused(404);
    rig.restart().await;

    assert_eq!([&given["score"], &given["note"], &given["by"]], [&json!(-0.25), &json!(note), &json!("local")]);
    assert_eq!(list(&rig, "max_score=0").await[0]["feedback"], given);
    for (query, expected) in [
        ("has_feedback=true", vec![&good.1, &bad.1]),
        ("has_feedback=false", vec![&plain.1]),
        ("min_score=0.9", vec![&good.1]),
        ("min_score=-1&max_score=-0.25", vec![&bad.1]),
    ] {
        assert_eq!(Vec::from_iter(&ids(&rig, query).await), expected, "{query}");
    }
}

async fn each_caller_lists_only_the_runs_in_their_reach(engine: Engine) {
    let rig = Rig::on(site_with_tenants(engine, AGENTS).await).await;
    let mut runs = Vec::new();
    for who in ["alice", "mallory", "globex-alice", "staff-alice"] {
        runs.push(run_to_end(&rig.by(who), "basic", "hi").await.1);
    }
    for (who, query, expected) in [
        ("alice", "", vec![0]),
        ("alice", "owner=mallory", vec![]),
        ("alice", &format!("run_id={}", runs[1]), vec![]),
        ("root", "", vec![1, 0]),
        ("root", "owner=alice", vec![0]),
        ("staff-root", "", vec![3, 2, 1, 0]),
        ("staff-root", "owner=alice", vec![3]),
        ("staff-root", "owner=alice&tenant=globex", vec![2]),
    ] {
        let expected: Vec<_> = expected.into_iter().map(|place: usize| runs[place].clone()).collect();
        assert_eq!(ids(&rig.by(who), query).await, expected, "{who} with {query}");
    }
}

async fn a_stateless_run_that_failed_or_has_feedback_is_kept_for_a_while(engine: Engine) {
    let config = |seconds| format!("runs: {{keep_events: 1, keep_failed: {seconds}}}{AGENTS}");
    let mut rig = Rig::start(engine, &config(3600)).await;
    let begin = async |rig: &Rig, step: Step| {
        let request = json!({ "assistant_id": "basic", "input": user(rig.mock.script([step])) });
        let run = rig.post("/runs", request).await.ok();
        (text(&run["thread_id"]), text(&run["run_id"]))
    };
    let gate = Gate::default();
    let failed = begin(&rig, say("no").failing(400, 1)).await;
    let scored = begin(&rig, say("rude").held(&gate)).await;
    give_feedback(&rig, &scored, json!({ "score": 0 })).await.ok();
    gate.open();
    for (thread, run) in [&failed, &scored] {
        rig.join(thread, run).await;
    }
    begin(&rig, say("fine")).await;

    let kept = [scored.1, failed.1.clone()];
    eventually("the run that went well is gone", async || (ids(&rig, "").await == kept).then_some(())).await;
    assert_eq!(rig.calls(&failed.0, &failed.1).await[0]["status"], "error");

    rig.site.configure(&config(1));
    rig.restart().await;
    let brief = begin(&rig, say("no").failing(400, 1)).await;
    eventually("its time is up", async || ids(&rig, &format!("run_id={}", brief.1)).await.is_empty().then_some(()))
        .await;
}

#[tokio::test]
async fn the_commands_list_and_show_what_the_routes_do() {
    let rig = Rig::start(Engine::Sqlite, &format!("{PRICES}{AGENTS}")).await;
    let script = rig.mock.script([record("k"), say("no").failing(400, 1)]);
    let failed = run_to_end(&rig, "basic", &script).await;
    give_feedback(&rig, &failed, json!({ "score": -1, "note": "Gave up\u{1b}[2J." })).await.ok();
    let (_, unpriced) = run_to_end(&rig, "claude", "hi").await;
    let runs = async |args: &[&str]| printed(rig.site.command().arg("runs").args(args).args(["--url", &rig.url])).await;
    let parsed = async |args: &[&str]| serde_json::from_str::<Value>(&runs(args).await.unwrap()).unwrap();

    assert_eq!(parsed(&["list", "--json", "--max-score", "-1"]).await, json!(list(&rig, "status=error").await));
    let table = runs(&["list"]).await.unwrap();
    let [_, first, second] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(first.starts_with(&unpriced) && first.ends_with(" ?"), "{table}");
    assert_has(second, &[&failed.1, "error", "basic", "scripted failure"]);

    let shown = runs(&["show", &failed.1]).await.unwrap();
    assert_has(&shown, &[&failed.0, "Score -1 from local. Gave up", "record", "scripted failure"]);
    assert!(!shown.contains('\u{1b}'));
    let call = rig.calls(&failed.0, &failed.1).await.remove(2);
    assert_eq!(parsed(&["show", &failed.1, &text(&call["call_id"])]).await, call);
    assert!(runs(&["show", &failed.0]).await.unwrap_err().contains("not found"));
}

#[tokio::test]
async fn pages_read_few_rows_among_a_hundred_thousand_runs() {
    let Some(engine) = Engine::postgres() else { return };
    let mut rig = Rig::on(site_with_keys(engine, AGENTS).await).await;
    let (alice, mallory) = (rig.by("alice"), rig.by("mallory"));
    let rare = run_to_end(&alice, "claude", &rig.mock.script([say("no").failing(400, 1)])).await;
    give_feedback(&alice, &rare, json!({ "score": 0 })).await.ok();
    run_to_end(&mallory, "basic", "hi").await;
    rig.node.terminate().await;
    let database = &rig.site.database;
    // Autovacuum's reads would be counted too.
    let copies = "ALTER TABLE runs SET (autovacuum_enabled = false);
        INSERT INTO runs OVERRIDING SYSTEM VALUE SELECT (jsonb_populate_record(runs, jsonb_build_object(
            'run_id', gen_random_uuid(), 'seq', 10 + n, 'created_at', created_at + n))).*
        FROM runs, generate_series(1, 100000) AS n WHERE status = 'success';
        ANALYZE";
    database.execute(copies).await;
    let before = rows_read(database).await;

    let mut node = rig.site.node().await;
    for (who, query, found) in [
        ("root", "", 10),
        ("root", "status=success&agent=basic", 10),
        ("root", "status=error", 1),
        ("root", "status=running", 0),
        ("root", "agent=claude", 1),
        ("root", "owner=alice", 1),
        ("root", "max_score=0", 1),
        ("root", "to=2020-01-01", 0),
        ("alice", "", 1),
        ("mallory", "", 10),
        ("mallory", "status=error", 0),
        ("mallory", "has_feedback=true", 0),
    ] {
        assert_eq!(list(&node.by(who), &format!("limit=10&{query}")).await.len(), found, "{who} with {query}");
    }
    node.terminate().await;
    let read = rows_read(database).await - before;
    assert!((30..1000).contains(&read), "the pages read {read} rows");
}
