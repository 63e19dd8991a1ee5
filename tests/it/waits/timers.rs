use super::*;

on_both_databases!(a_timer_fires_after_a_restart);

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
    let boss =
        "  boss: {model: 'mock:plain', async_subagents: [{name: clerk, description: Works., graph_id: support}]}\n";
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}{boss}")).await;
    let (thread, work) = (rig.thread().await, rig.mock.script([sleep(0.3), say("rested")]));
    let start = call("start_async_task", json!({ "subagent_type": "clerk", "description": work }));
    rig.ask(&thread, "boss", &rig.mock.script([start, say("started")])).await;
    let told = eventually("the parent is told", async || notices(&rig.values(&thread).await).into_iter().next()).await;
    assert!(told.contains("<result>rested</result>"), "{told}");
}
