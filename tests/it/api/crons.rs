//! Runs on a schedule.

use reqwest::Method;

use super::*;

on_both_databases!(
    each_firing_is_a_new_turn,
    a_cron_outlives_its_server_and_gives_each_firing_a_thread,
    a_thread_that_awaits_an_approval_is_skipped,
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
