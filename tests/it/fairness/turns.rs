//! Owners' turns at runs, crons and webhooks.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, routing::post};

use crate::{access::site_with_keys, support::*};

on_both_databases!(
    a_single_run_does_not_wait_for_anothers_backlog,
    one_owner_cannot_hold_every_slot,
    an_owners_large_threads_wait_for_each_other_and_no_one_else_waits,
    crons_do_not_fill_the_queue,
    a_single_cron_does_not_wait_for_anothers_many,
    a_receiver_that_hangs_delays_only_its_own_webhooks,
    a_webhook_with_a_long_path_is_delivered,
);

async fn rig_with(engine: Engine, settings: &str) -> Rig {
    Rig::on(site_with_keys(engine, &format!("{settings}{AGENTS}")).await).await
}

fn request(message: &str) -> Value {
    json!({ "assistant_id": "basic", "input": user(message) })
}

async fn count_runs(rig: &Rig, which: &str) -> i64 {
    rig.site.database.number(&format!("SELECT count(*) FROM runs WHERE {which}")).await
}

async fn a_single_run_does_not_wait_for_anothers_backlog(engine: Engine) {
    let (rig, gate) = (rig_with(engine, "runs: {max_concurrent: 2}").await, Gate::default());
    let backlog = vec![request(&rig.mock.script([say("x").held(&gate)])); 30];
    rig.by("alice").post("/runs/batch", backlog.into()).await.ok();
    let (mallory, thread) = (rig.by("mallory"), rig.by("mallory").thread().await);
    let run = mallory.begin(&thread, "basic", "hello").await;

    gate.open();
    mallory.join(&thread, &run).await;

    let ahead = count_runs(&rig, "started_at < (SELECT started_at FROM runs WHERE owner = 'mallory')").await;
    assert!(ahead <= 3, "{ahead} runs began first");
}

async fn one_owner_cannot_hold_every_slot(engine: Engine) {
    let (rig, gate) = (rig_with(engine, "runs: {max_concurrent: 4}").await, Gate::default());
    let backlog = vec![request(&rig.mock.script([say("x").held(&gate)])); 20];
    rig.by("alice").post("/runs/batch", backlog.into()).await.ok();
    gate.reached_by(3).await;

    let mallory = rig.by("mallory");
    let (thread, delayed) =
        (mallory.thread().await, json!({ "after_seconds": 0.01, "assistant_id": "basic", "input": user("b") }));
    assert_eq!(answer(&mallory.ask(&thread, "basic", "a").await), "ok");
    assert_eq!(answer(&mallory.wait(&thread, delayed).await), "ok");
    assert_eq!(count_runs(&rig, "status = 'running'").await, 3);

    gate.open();
    eventually("the backlog is done", async || (count_runs(&rig, "ending IS NULL").await == 0).then_some(())).await;
}

async fn an_owners_large_threads_wait_for_each_other_and_no_one_else_waits(engine: Engine) {
    let (rig, gate) = (rig_with(engine, "limits: {memory_mb: 1}").await, Gate::default());
    let (alice, script) = (rig.by("alice"), rig.mock.script([say("x").held(&gate)]));
    let large =
        json!({ "assistant_id": "basic", "input": { "messages": script, "files": { "/f": "x".repeat(1 << 20) } } });
    alice.post("/runs", large.clone()).await.ok();
    gate.reached().await;

    let second = alice.post("/runs", large).await.ok();
    assert_eq!(answer(&rig.by("mallory").post("/runs/wait", request("hello")).await.ok()), "ok");
    assert_eq!(count_runs(&rig, "status = 'pending'").await, 1);

    gate.open();
    assert_eq!(answer(&alice.join(&text(&second["thread_id"]), &text(&second["run_id"])).await), "x");
}

async fn crons_do_not_fill_the_queue(engine: Engine) {
    let (rig, gate) = (rig_with(engine, "limits: {queued_runs: 3, crons: 5}").await, Gate::default());
    let (alice, thread) = (rig.by("alice"), rig.by("alice").thread().await);
    alice.begin(&thread, "basic", &rig.mock.script([say("x").held(&gate)])).await;
    let cron = json!({ "assistant_id": "basic", "input": user("tick"), "schedule": "* * * * * *" });
    for _ in 0..5 {
        alice.post(&format!("/threads/{thread}/runs/crons"), cron.clone()).await.ok();
    }

    eventually("a firing is skipped", async || {
        assert!(count_runs(&rig, "status = 'pending'").await <= 3);
        rig.node.log().contains("limits.queued_runs").then_some(())
    })
    .await;
    assert!(alice.post("/runs/crons", cron.clone()).await.refused(429).contains("limits.crons"));
    rig.by("mallory").post("/runs/crons", cron).await.ok();
    eventually("another's cron fires", async || (count_runs(&rig, "owner = 'mallory'").await > 0).then_some(())).await;
}

async fn a_single_cron_does_not_wait_for_anothers_many(engine: Engine) {
    let mut rig = rig_with(engine, "").await;
    let cron = json!({ "assistant_id": "basic", "input": user("tick"), "schedule": "0 0 29 2 *" });
    for who in ["alice"; 30].into_iter().chain(["mallory"]) {
        rig.by(who).post("/runs/crons", cron.clone()).await.ok();
    }

    rig.node.kill().await;
    rig.site.database.execute("UPDATE crons SET due_at = CASE owner WHEN 'alice' THEN 1 ELSE 2 END").await;
    rig.node = rig.site.node().await;

    eventually("all have fired", async || (count_runs(&rig, "TRUE").await == 31).then_some(())).await;
    let ahead = count_runs(&rig, "created_at < (SELECT created_at FROM runs WHERE owner = 'mallory')").await;
    assert!(ahead <= 1, "{ahead} crons fired first");
}

async fn a_webhook_with_a_long_path_is_delivered(engine: Engine) {
    let arrived = Gate::default();
    let arrives = arrived.clone();
    let url = serve(Router::new().route("/{token}", post(async move || arrives.pass().await))).await;
    arrived.open();
    let rig = rig_with(engine, &format!("webhooks: {{allow: ['{url}'], secret: s}}")).await;
    // Random, since Postgres compresses what it indexes.
    let token: String = (0..200).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    let run = json!({ "assistant_id": "basic", "input": user("hello"), "webhook": format!("{url}/{token}") });

    rig.by("alice").post("/runs", run).await.ok();

    arrived.reached().await;
}

async fn a_receiver_that_hangs_delays_only_its_own_webhooks(engine: Engine) {
    let (hung, healthy, hung_count) = (Gate::default(), Gate::default(), Arc::new(AtomicUsize::new(0)));
    let (stuck, arrives, counted) = (hung.clone(), healthy.clone(), hung_count.clone());
    let hang = async move || {
        counted.fetch_add(1, Ordering::Relaxed);
        stuck.pass().await;
    };
    let url =
        serve(Router::new().route("/hung", post(hang)).route("/well", post(async move || arrives.pass().await))).await;
    healthy.open();
    let rig = rig_with(engine, &format!("webhooks: {{allow: ['{url}'], secret: s}}")).await;
    let to = |path| json!({ "assistant_id": "basic", "input": user("hello"), "webhook": format!("{url}{path}") });
    rig.by("alice").post("/runs/batch", vec![to("/hung"); 70].into()).await.ok();
    eventually("the runs have ended", async || (count_runs(&rig, "ending IS NULL").await == 0).then_some(())).await;
    hung.reached_by(32).await;

    for who in ["alice", "mallory"] {
        rig.by(who).post("/runs", to("/well")).await.ok();
    }
    healthy.reached_by(2).await;

    assert!(hung_count.load(Ordering::Relaxed) < 70, "the healthy receiver came after all of the other's");
    hung.open();
    hung.reached_by(70).await;
}
