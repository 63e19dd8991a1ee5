//! The main job, end to end: a streamed run, an approval, a crash and a resume.

use crate::support::*;

on_both_databases!(an_approval_outlives_the_server_that_asked_for_it, a_run_in_progress_is_finished_after_a_crash);

async fn an_approval_outlives_the_server_that_asked_for_it(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    let script = rig.mock.script([say("one two three").and(record("k")), say("done")]);

    let request = json!({ "assistant_id": "guarded", "input": user(&script), "stream_mode": "messages-tuple" });
    let frames = rig.stream(&thread, request).await.all().await;
    let tokens: Vec<_> = frames.iter().filter_map(Frame::token).filter(|token| !token.is_empty()).collect();
    assert_eq!(tokens, ["one ", "two ", "three"]);
    let approval = rig.approval(&thread).await;
    assert_eq!(approval["action_requests"][0]["args"], json!({ "key": "k" }));
    assert!(rig.mock.ledger("k").is_empty());

    rig.restart().await;
    assert_eq!(rig.approval(&thread).await, approval);
    let values = rig.approve(&approval).await;

    assert_eq!(texts(&values)[1..], ["one two three", "recorded k", "done"]);
    assert_eq!(rig.mock.ledger("k").len(), 1);
    assert_eq!(rig.mock.requests(&script).len(), 2, "resuming must not repeat the first model call");
}

async fn a_run_in_progress_is_finished_after_a_crash(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let (thread, gate) = (rig.thread().await, Gate::default());
    let script = rig.mock.script([record("k"), say("done").held(&gate)]);
    let run = rig.begin(&thread, "basic", &script).await;
    gate.reached().await;

    rig.restart().await;
    gate.open();

    assert_eq!(texts(&rig.join(&thread, &run).await)[2..], ["recorded k", "done"]);
    assert_eq!(rig.mock.ledger("k").len(), 1);
}
