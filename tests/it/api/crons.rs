//! Runs on a schedule.

use reqwest::Method;

use super::*;

on_both_databases!(
    each_firing_is_a_new_turn,
    a_cron_outlives_its_server_and_gives_each_firing_a_thread,
    a_thread_that_awaits_an_approval_is_skipped,
    declared_crons_follow_the_config,
);

const EACH_SECOND: &str = "* * * * * *";

/// Waits until a cron's time has come and gone once more.
async fn next_firing(api: &Api, cron: &str) {
    let due = async || api.get(&format!("/runs/crons/{cron}")).await.ok()["next_run_date"].take();
    let before = due().await;
    eventually("the cron has been due", async || (due().await != before).then_some(())).await;
}

async fn each_firing_is_a_new_turn(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    let path = format!("/threads/{thread}/runs/crons");
    let cron =
        json!({ "assistant_id": "basic", "schedule": EACH_SECOND, "input": user("tick"), "metadata": { "job": 7 } });
    for (field, fault) in
        [("timezone", "Mars/Olympus"), ("schedule", "whenever"), ("schedule", "0 0 31 2 *"), ("assistant_id", "nobody")]
    {
        let mut faulty = cron.clone();
        faulty[field] = fault.into();
        assert!(rig.post(&path, faulty).await.refused(422).contains(fault));
    }
    let id = text(&rig.post(&path, cron).await.ok()["cron_id"]);

    let ticks = eventually("it has fired twice", async || {
        Some(rig.values(&thread).await).filter(|values| values["messages"].get(3).is_some())
    });
    assert_eq!(texts(&ticks.await)[..4], ["tick", "ok", "tick", "ok"]);
    let runs = rig.get(&format!("/threads/{thread}/runs")).await.ok();
    assert_eq!(runs[0]["metadata"], json!({ "job": 7, "cron_id": id }));

    let patch = json!({ "enabled": false, "input": user("tock"), "metadata": { "more": true } });
    let changed = rig.send(Method::PATCH, &format!("/runs/crons/{id}"), patch).await.ok();
    assert_eq!(changed["payload"], json!({ "assistant_id": "basic", "input": user("tock") }));
    assert_eq!(changed["metadata"], json!({ "job": 7, "more": true }));
    assert_eq!(rig.post("/runs/crons/count", json!({ "assistant_id": "basic", "enabled": false })).await.ok(), 1);
}

async fn a_cron_outlives_its_server_and_gives_each_firing_a_thread(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let cron = json!({
        "assistant_id": "basic", "schedule": EACH_SECOND, "input": user("tick"), "on_run_completed": "keep", "enabled": false,
    });
    let id = text(&rig.post("/runs/crons", cron).await.ok()["cron_id"]);
    rig.restart().await;
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0, "it is paused");

    let path = format!("/runs/crons/{id}");
    rig.send(Method::PATCH, &path, json!({ "enabled": true })).await.ok();
    let its = json!({ "metadata": { "cron_id": id }, "status": "idle" });
    let threads = eventually("it has fired twice", async || {
        Some(rig.post("/threads/search", its.clone()).await.ok()).filter(|threads| items(threads).len() >= 2)
    });
    assert!(items(&threads.await).iter().all(|thread| texts(&thread["values"]) == ["tick", "ok"]));

    let ended = rig.send(Method::PATCH, &path, json!({ "end_time": "2001-01-01T00:00:00Z" })).await.ok();
    assert_eq!(ended["next_run_date"], Value::Null);
    rig.delete(&path).await.ok();
    rig.delete(&path).await.refused(404);
}

async fn a_thread_that_awaits_an_approval_is_skipped(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = paused(&rig, "k").await;
    let approval = rig.approval(&thread).await;
    let cron = json!({ "assistant_id": "guarded", "schedule": EACH_SECOND, "input": user("tick") });
    let id = text(&rig.post(&format!("/threads/{thread}/runs/crons"), cron).await.ok()["cron_id"]);

    next_firing(&rig, &id).await;
    assert_eq!(items(&rig.get(&format!("/threads/{thread}/runs")).await.ok()).len(), 1);
    assert_eq!(answer(&rig.approve(&approval).await), "done");
    eventually("it fires again", async || texts(&rig.values(&thread).await).contains(&"tick".into()).then_some(()))
        .await;

    rig.delete(&format!("/threads/{thread}")).await.ok();
    rig.get(&format!("/runs/crons/{id}")).await.refused(404);
}

#[tokio::test]
async fn a_step_can_start_from_a_single_number() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let cron = json!({ "assistant_id": "basic", "schedule": "5/20 * * * *", "input": user("tick") });
    let due: jiff::Timestamp = text(&rig.post("/runs/crons", cron).await.ok()["next_run_date"]).parse().unwrap();
    assert_eq!(due.as_second() % (20 * 60), 5 * 60);
    assert!(due.as_second() <= jiff::Timestamp::now().as_second() + 20 * 60);
}

async fn declared_crons_follow_the_config(engine: Engine) {
    let config = |crons: &str| format!("{AGENTS}crons:\n{crons}");
    let yearly = "  yearly: {schedule: '0 9 1 1 *', timezone: Europe/Paris, agent: basic, input: Happy new year}\n";
    let gone = "  gone: {schedule: '0 9 * * *', agent: basic, input: {messages: hi}, enabled: false}\n";
    let mut rig = Rig::start(engine, &config(&format!("{yearly}{gone}"))).await;
    let made = json!({ "assistant_id": "basic", "schedule": "0 0 1 1 *", "input": user("mine"), "metadata": { "cron_name": "made" } });
    rig.post("/runs/crons", made).await.ok();
    let listed = async |api: &Api| {
        let crons = api.post("/runs/crons/search", json!({})).await.ok();
        let by_name = crons.as_array().unwrap().iter().map(|cron| (text(&cron["metadata"]["cron_name"]), cron.clone()));
        by_name.collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = listed(&rig).await;
    assert_eq!(Vec::from_iter(before.keys()), ["gone", "made", "yearly"]);
    assert!(text(&before["yearly"]["next_run_date"]).contains("-01-01T08:00:00"));
    let path = format!("/runs/crons/{}", text(&before["yearly"]["cron_id"]));
    assert!(rig.delete(&path).await.refused(409).contains("crons.yearly"));
    rig.send(Method::PATCH, &path, json!({ "enabled": false })).await.refused(409);

    // Its time comes while no node is up, and the next node has another message for it.
    rig.node.kill().await;
    rig.site.database.execute("UPDATE crons SET due_at = 1 WHERE declared_as = 'yearly'").await;
    let due = r#"UPDATE crons SET cron = replace(cron, '"next_run":', '"next_run":1,"was":') WHERE due_at = 1"#;
    rig.site.database.execute(due).await;
    rig.site.configure(&config(&yearly.replace("Happy", "A good")));
    rig.node = rig.site.node().await;
    let fired = eventually("the missed firing is made", async || {
        let threads = rig.post("/threads/search", json!({ "status": "idle" })).await.ok();
        threads.get(0).filter(|thread| thread["values"]["messages"].get(1).is_some()).cloned()
    });
    assert_eq!(texts(&fired.await["values"]), ["A good new year", "ok"]);
    let after = listed(&rig).await;
    assert_eq!(Vec::from_iter(after.keys()), ["made", "yearly"]);
    assert_eq!(after["yearly"]["cron_id"], before["yearly"]["cron_id"]);
}

#[tokio::test]
async fn a_declared_cron_fires_once_over_nodes_that_start_together() {
    let Some(engine) = Engine::postgres() else { return };
    let cron = format!("crons: {{tick: {{schedule: '{EACH_SECOND}', agent: basic, input: tick}}}}");
    let site = Site::new(engine, &format!("{AGENTS}{cron}")).await;
    let nodes = futures_util::future::join_all([(); 3].map(|()| site.node())).await;
    assert_eq!(nodes[0].post("/runs/crons/count", json!({})).await.ok(), 1);
    let threads = eventually("it has fired five times", async || {
        Some(nodes[1].post("/threads/search", json!({ "limit": 100 })).await.ok())
            .filter(|found| found.get(4).is_some())
    });
    // Each firing sets the next for a later second. One may be stored just after that has begun, so allow one more.
    let times: Vec<jiff::Timestamp> =
        threads.await.as_array().unwrap().iter().map(|it| text(&it["created_at"]).parse().unwrap()).collect();
    let seconds = times.iter().max().unwrap().as_second() - times.iter().min().unwrap().as_second() + 1;
    assert!(times.len() as i64 <= seconds + 1, "{times:?}");
}

#[tokio::test]
async fn a_declared_cron_that_could_never_fire_is_a_fault() {
    let config = "agents: {a: {model: 'mock:plain', context_schema: {required: [team]}}}
crons:
  one: {schedule: whenever, agent: b, input: hi}
  two: {schedule: '0 9 * * *', timezone: Mars/Olympus, agent: a, input: {mesages: hi}}";
    let faults = printed(Site::new(Engine::Sqlite, config).await.command().arg("check")).await.unwrap_err();
    for fault in ["`whenever` is not a cron schedule", "did you mean `a`?", "Mars/Olympus", "mesages", "context_schema"]
    {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
}
