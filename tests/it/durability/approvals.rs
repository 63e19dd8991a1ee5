//! Pauses inside subagents, across restarts.

use super::*;

on_both_databases!(
    a_subagent_goes_on_from_its_pause_and_finished_calls_stay_finished,
    each_of_two_pauses_keeps_its_id_and_gets_its_own_answer,
);

async fn a_subagent_goes_on_from_its_pause_and_finished_calls_stay_finished(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let inner = rig.mock.script([record("early"), send("deploy", "gated"), echo()]);
    rig.ask(&thread, "worker", &rig.mock.script([record("beside").and(task("general-purpose", &inner))])).await;
    assert_eq!(sent(&rig.mock, ["beside", "early", "gated"]), [1, 1, 0]);

    rig.restart().await;
    let values = rig.approve(&rig.approval(&thread).await).await;

    assert_eq!(results(&values), ["recorded beside", "recorded gated"]);
    assert_eq!((sent(&rig.mock, ["beside", "early", "gated"]), rig.mock.requests(&inner).len()), ([1, 1, 1], 3));
}

async fn each_of_two_pauses_keeps_its_id_and_gets_its_own_answer(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let [a, b] = ["a", "b"].map(|key| delegated(&rig.mock, send("deploy", key)));
    rig.ask(&thread, "worker", &rig.mock.script([a.and(b)])).await;
    let asked = rig.approvals(&thread).await;
    let about = |key: &str| asked.iter().find(|it| it["action_requests"][0]["args"]["key"] == key).unwrap();

    rig.restart().await;
    assert_eq!(rig.approvals(&thread).await, asked);
    rig.approve(about("b")).await;
    rig.restart().await;
    assert_eq!(&rig.approval(&thread).await, about("a"));
    let values = rig.decide(about("a"), json!([{ "type": "respond", "message": "by hand" }])).await;

    assert_eq!(results(&values), ["by hand", "recorded b"]);
    assert_eq!(sent(&rig.mock, ["a", "b"]), [0, 1]);
}

#[tokio::test]
async fn every_decision_works_at_every_depth_and_the_model_is_told_of_it() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for depth in 0..=2 {
        let [approved, original, edited, rejected, answered] = [(); 5].map(|()| unique());
        let calls = [&original, &rejected, &answered].map(|key| send("deploy", key));
        let reply = calls.into_iter().fold(send("deploy", &approved), Step::and);
        let reply = (0..depth).fold(reply, |reply, _| delegated(&rig.mock, reply));
        let thread = rig.thread().await;
        rig.ask(&thread, "worker", &rig.mock.script([reply, echo()])).await;

        let decisions = json!([
            { "type": "approve" },
            { "type": "edit", "edited_action": { "name": "deploy", "args": { "key": edited } } },
            { "type": "reject" },
            { "type": "respond", "message": "by hand" },
        ]);
        let read = answer(&rig.decide(&rig.approval(&thread).await, decisions).await);

        assert_eq!(sent(&rig.mock, [&approved, &original, &edited, &rejected, &answered]), [1, 0, 1, 0, 0]);
        let edit = format!("replaced it. What ran instead was `deploy` with {}", json!({ "key": edited }));
        for told in [&format!("recorded {approved}"), &edit, "A person refused this call, so it did not run", "by hand"]
        {
            assert!(read.contains(told), "at depth {depth}, `{told}` is not in: {read}");
        }
    }
}

#[tokio::test]
async fn a_subagents_pause_shows_at_the_top_like_any_other() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let mut shown = Vec::new();
    for reply in [send("deploy", "k"), delegated(&rig.mock, send("deploy", "k"))] {
        let thread = rig.thread().await;
        let body = with(request(&rig.mock.script([reply])), json!({ "stream_mode": "updates" }));
        let last = rig.stream(&thread, body).await.all().await.pop().unwrap();

        let interrupts = &last.data["__interrupt__"];
        assert_eq!((&*last.event, &rig.state(&thread).await["interrupts"]), ("updates", interrupts));
        assert_eq!(interrupts[0]["id"], rig.approval(&thread).await["approval_id"]);
        assert_eq!(rig.get(&format!("/threads/{thread}")).await.ok()["status"], "interrupted");
        shown.push(interrupts[0]["value"].clone());
    }
    assert_eq!(shown[0], shown[1]);
}
