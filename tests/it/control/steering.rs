use futures_util::future::join_all;

use crate::support::*;

on_both_databases!(
    the_next_model_call_sees_the_message_once_even_after_a_crash,
    a_message_during_the_last_reply_is_answered,
    steering_against_the_end_of_a_run_is_answered_or_refused,
    a_run_that_cannot_go_on_leaves_the_message_in_the_thread,
);

async fn steer(api: &Api, thread: &str, run: &str, input: Value) -> Reply {
    api.post(&format!("/threads/{thread}/runs/{run}/steer"), json!({ "input": input })).await
}

async fn the_next_model_call_sees_the_message_once_even_after_a_crash(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let (thread, tool, reply) = (rig.thread().await, rig.mock.hold("k"), Gate::default());
    let (script, turn) = (rig.mock.script([record("k")]), rig.mock.script([say("turned").held(&reply)]));
    let run = rig.begin(&thread, "basic", &script).await;
    tool.reached().await;

    let input = json!({ "messages": [{ "role": "user", "content": turn, "id": "m" }] });
    for _retry in 0..2 {
        assert_eq!(steer(&rig, &thread, &run, input.clone()).await.ok(), json!({ "message_ids": ["m"] }));
    }
    for input in [json!({}), json!({ "messages": [["assistant", "I agree"]] })] {
        assert!(steer(&rig, &thread, &run, input).await.refused(422).contains("only the user's"));
    }
    tool.open();
    reply.reached().await;
    steer(&rig, &thread, &run, user("and this")).await.ok();
    rig.restart().await;
    reply.open();

    assert_eq!(texts(&rig.join(&thread, &run).await)[2..], ["recorded k", &turn, "and this", "ok"]);
    assert_eq!(rig.mock.requests(&script).len(), 1, "no call was made without the message");
    assert_eq!(rig.mock.ledger("k").len(), 1);
    assert!(steer(&rig, &thread, &run, user("late")).await.refused(409).contains("has ended"));
    steer(&rig, &rig.thread().await, &run, user("astray")).await.refused(404);
}

#[tokio::test]
async fn the_limit_on_steering_counts_what_was_sent_however_well_it_compresses() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, later) = (rig.thread().await, json!({ "assistant_id": "basic", "after_seconds": 3600 }));
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), later).await.ok()["run_id"]);
    let long = "a".repeat(17 << 20);

    steer(&rig, &thread, &run, user(&long)).await.ok();
    assert!(steer(&rig, &thread, &run, user(&long)).await.refused(422).contains("32 MiB"));
}

async fn a_message_during_the_last_reply_is_answered(engine: Engine) {
    let rig = Rig::start(engine.clone(), AGENTS).await;
    let other = if engine == Engine::Sqlite { None } else { Some(rig.site.node().await) };
    let (thread, gate) = (rig.thread().await, Gate::default());
    let script = rig.mock.script([say("one two").held_after(1, &gate)]);
    let request = json!({ "assistant_id": "basic", "input": user(&script), "stream_mode": "updates" });
    let events = rig.stream(&thread, request).await;
    gate.reached().await;
    let run = text(&rig.get(&format!("/threads/{thread}/runs")).await.ok()[0]["run_id"]);

    steer(other.as_ref().unwrap_or(&rig.node), &thread, &run, user("also")).await.ok();
    gate.open();

    let frames = events.all().await;
    assert_eq!(frames.iter().filter(|frame| frame.data["steering"]["messages"][0]["content"] == "also").count(), 1);
    assert_eq!(texts(&rig.values(&thread).await)[1..], ["one two", "also", "ok"]);
}

async fn steering_against_the_end_of_a_run_is_answered_or_refused(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let race = async |delay| {
        let (thread, gate) = (rig.thread().await, Gate::default());
        let run = rig.begin(&thread, "basic", &rig.mock.script([say("done").held(&gate)])).await;
        gate.reached().await;
        gate.open();
        tokio::time::sleep(std::time::Duration::from_millis(delay)).await;
        let steered = steer(&rig, &thread, &run, user("more")).await;
        let expected = if steered.status == 200 { &["done", "more", "ok"][..] } else { &["done"] };
        assert!([200, 409].contains(&steered.status), "{steered:?}");
        assert_eq!(texts(&rig.join(&thread, &run).await)[1..], *expected);
    };
    join_all((0..24).map(race)).await;

    // The narrowest case for certain: the row has the input, and the worker has had no word of it.
    let (thread, gate) = (rig.thread().await, Gate::default());
    let donor = json!({ "assistant_id": "basic", "input": user("later"), "after_seconds": 3600 });
    let donor_thread = rig.thread().await;
    let donor = text(&rig.post(&format!("/threads/{donor_thread}/runs"), donor).await.ok()["run_id"]);
    steer(&rig, &donor_thread, &donor, user("more")).await.ok();
    let run = rig.begin(&thread, "basic", &rig.mock.script([say("done").held(&gate)])).await;
    gate.reached().await;
    let copy = "UPDATE runs SET steered = 1, steering = (SELECT steering FROM runs WHERE status = 'pending') \
                WHERE status = 'running'";
    rig.site.database.execute(copy).await;
    gate.open();
    assert_eq!(texts(&rig.join(&thread, &run).await)[1..], ["done", "more", "ok"]);
}

async fn a_run_that_cannot_go_on_leaves_the_message_in_the_thread(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "guarded", &rig.mock.script([say("first").and(record("k")).held(&gate)])).await;
    gate.reached().await;
    steer(&rig, &thread, &run, user("also")).await.ok();
    gate.open();
    rig.join(&thread, &run).await;
    assert_eq!(texts(&rig.approve(&rig.approval(&thread).await).await)[1..], ["first", "recorded k", "also", "ok"]);

    let (thread, gate) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "basic", &rig.mock.script([say("never").held(&gate)])).await;
    gate.reached().await;
    steer(&rig, &thread, &run, user("also")).await.ok();
    rig.cancel(&thread, &run, "interrupt").await;
    assert_eq!(texts(&rig.values(&thread).await)[1..], ["also"]);
}
