use futures_util::{StreamExt, stream};

use super::*;
use crate::access::site_with_keys;

on_both_databases!(a_timer_fires_after_a_restart, a_timer_does_not_wait_behind_all_of_another_owners);

const BOSS: &str =
    "  boss: {model: 'mock:plain', async_subagents: [{name: clerk, description: Works., graph_id: support}]}\n";

/// A thread of `boss`, which has started a task that sleeps.
async fn start_task(rig: &Rig, seconds: f64) -> String {
    let (thread, work) = (rig.thread().await, rig.mock.script([sleep(seconds), say("rested")]));
    let start = call("start_async_task", json!({ "subagent_type": "clerk", "description": work }));
    rig.ask(&thread, "boss", &rig.mock.script([start, say("started")])).await;
    thread
}

async fn a_timer_fires_after_a_restart(engine: Engine) {
    let mut rig = start(engine).await;
    let (thread, _) = waiting(&rig, [sleep(3600.0), echo()]).await;
    let wait = rig.only_wait(&thread).await;
    assert_eq!(wait["value"], json!({ "type": "timer", "until": wait["expires_at"] }));
    rig.try_resolve(&wait, json!({ "result": "now" })).await.refused(403);

    rig.node.kill().await;
    rig.site.database.execute("UPDATE approvals SET expires_at = 1").await;
    rig.node = rig.site.node().await;
    assert!(answer(&at_rest(&rig, &thread).await).starts_with("The wait is over"));
    assert_eq!(status_of(&rig, &wait).await, "resolved");
}

#[tokio::test]
async fn a_message_ends_a_sleep_early() {
    let rig = start(Engine::Sqlite).await;
    let (thread, _) = waiting(&rig, [sleep(3600.0)]).await;
    let values = rig.ask(&thread, "support", "wake up").await;
    assert_eq!(kinds(&values).join(" "), "human ai tool human ai");
    assert_eq!(results(&values), [success("The wait ended early, because a new message came.")]);
    assert!(rig.waits(&thread).await.is_empty());
}

#[tokio::test]
async fn the_model_is_told_of_a_time_that_will_not_do() {
    let rig = start(Engine::Sqlite).await;
    for (args, said) in [
        (json!({}), "exactly one"),
        (json!({ "seconds": 1, "until": "2030-01-01T00:00:00Z" }), "exactly one"),
        (json!({ "until": "tomorrow" }), "which is the time now"),
        (json!({ "seconds": 1e300 }), "a year at most"),
        (json!({ "seconds": -1 }), "Bad arguments"),
        (json!({ "until": "2001-01-01T00:00:00+02:00" }), "The wait is over"),
    ] {
        let (thread, _) = waiting(&rig, [call("sleep", args), echo()]).await;
        let result = answer(&at_rest(&rig, &thread).await);
        assert!(result.contains(said), "{result}");
    }
}

#[tokio::test]
async fn a_sleeping_loop_reaches_the_step_limit() {
    let rig = start(Engine::Sqlite).await;
    let (thread, script) = (rig.thread().await, rig.mock.script(vec![sleep(0.0); 20]));
    rig.wait(&thread, json!({ "assistant_id": "support", "input": user(&script), "config": { "recursion_limit": 6 } }))
        .await;
    eventually("the run fails", async || (status(&rig, &thread).await == "error").then_some(())).await;
    assert_eq!(rig.get(&format!("/threads/{thread}")).await.ok()["error"]["error"], "GraphRecursionError");
    assert_eq!(rig.mock.requests(&script).len(), 3);
}

#[tokio::test]
async fn a_background_task_that_sleeps_is_no_news_to_its_parent() {
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}{BOSS}")).await;
    let thread = start_task(&rig, 0.3).await;
    let told = eventually("the parent is told", async || notices(&rig.values(&thread).await).into_iter().next()).await;
    assert!(told.contains("<result>rested</result>"), "{told}");
}

#[tokio::test]
async fn cancelling_a_background_task_ends_its_sleep() {
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}{BOSS}")).await;
    let thread = start_task(&rig, 3600.0).await;
    let timer = eventually("the task sleeps", async || rig.get("/waits").await.ok().as_array_mut()?.pop()).await;
    let cancel = call("cancel_async_task", json!({ "task_id": timer["thread_id"] }));
    rig.ask(&thread, "boss", &rig.mock.script([cancel, say("stopped")])).await;
    at_rest(&rig, &text(&timer["thread_id"])).await;
    assert_eq!(status_of(&rig, &timer).await, "abandoned");
}

async fn a_timer_does_not_wait_behind_all_of_another_owners(engine: Engine) {
    let mut rig = Rig::on(site_with_keys(engine, CONFIG).await).await;
    let nap = rig.mock.script([sleep(3600.0), say("up")]);
    let sleeper = async |who: &str| {
        rig.by(who)
            .post("/runs/wait", json!({ "assistant_id": "support", "input": user(&nap), "on_completion": "keep" }))
            .await
            .ok()
    };
    stream::iter(0..320).for_each_concurrent(8, async |_| drop(sleeper("mallory").await)).await;
    sleeper("alice").await;
    rig.node.kill().await;
    rig.site.database.execute("UPDATE approvals SET expires_at = CASE WHEN owner = 'alice' THEN 2 ELSE 1 END").await;
    rig.node = rig.site.node().await;

    let count = async |which: &str| rig.site.database.number(&format!("SELECT count(*) FROM runs WHERE {which}")).await;
    eventually("all have fired", async || (count("true").await == 2 * 321).then_some(())).await;
    let later = count("seq > (SELECT max(seq) FROM runs WHERE owner = 'alice')").await;
    assert!(later >= 60, "only {later} of the 320 came after hers");
}

#[tokio::test]
async fn a_run_that_is_cancelled_or_rolled_back_does_not_come_back_by_its_timer() {
    let rig = start(Engine::Sqlite).await;
    let (thread, sending) = (rig.thread().await, rig.mock.hold("k"));
    let run = rig.begin(&thread, "support", &rig.mock.script([sleep(3600.0).and(keyed("export", "k"))])).await;
    sending.reached().await;
    rig.cancel(&thread, &run, "interrupt").await;
    assert_eq!(rig.only_wait(&thread).await["kind"], "callback");

    let thinking = Gate::default();
    let (thread, paused) = waiting(&rig, [sleep(0.0), say("awake").held(&thinking)]).await;
    thinking.reached().await;
    let woken = rig.get(&format!("/waits/{}", text(&paused["__interrupt__"][0]["id"]))).await.ok();
    rig.cancel(&thread, &text(&woken["resumed_run_id"]), "rollback").await;
    assert_eq!(rig.get(&format!("/waits?status=all&thread_id={thread}")).await.ok(), json!([woken]));
    assert_eq!(status(&rig, &thread).await, "interrupted");
}
