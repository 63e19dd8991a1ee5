use super::*;

on_both_databases!(
    a_kept_call_runs_once_as_it_was_made_and_wakes_the_thread,
    a_copy_or_a_fork_asks_again_and_loses_the_callback,
    a_decision_whose_run_is_given_up_is_carried_out_once_the_thread_runs_again,
);

/// A thread that waited in this reply, and has gone on with another agent and context.
async fn passed_by(rig: &Rig, reply: Step) -> String {
    let (thread, _) = waiting(rig, [reply]).await;
    let request = json!({ "assistant_id": "other", "input": user("any news?"), "context": { "shop": "south" } });
    assert_eq!(answer(&rig.wait(&thread, request).await), "ok");
    thread
}

async fn a_kept_call_runs_once_as_it_was_made_and_wakes_the_thread(engine: Engine) {
    let mut rig = start(engine).await;
    let thread = passed_by(&rig, keyed("refund", "k").and(record("dropped"))).await;
    rig.ask(&thread, "other", "and now?").await;
    rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();
    rig.restart().await;

    let (state, approval) = (rig.state(&thread).await, rig.approval(&thread).await);
    let [interim, dropped] = results(&state["values"]).try_into().unwrap();
    assert!(interim.1.contains("still waiting for a person's approval") && dropped.1.contains("did not run"));
    assert_eq!((&state["interrupts"], &state["next"], &*status(&rig, &thread).await), (&json!([]), &json!([]), "idle"));
    assert_eq!((&approval["kept"], &approval["action_requests"][0]["name"]), (&json!(true), &json!("refund")));

    let values = rig.approve(&approval).await;
    assert_eq!(kinds(&values).join(" "), "human ai tool tool human ai human ai human ai");
    let [notice] = notices(&rig.ask(&thread, "support", "thanks").await).try_into().unwrap();
    assert!(notice.contains("tool=\"refund\" status=\"success\"") && notice.contains("<result>recorded k</result>"));
    let [sent] = rig.mock.ledger("k").try_into().unwrap();
    assert_eq!(
        (&sent.headers["x-shop"], &sent.headers["x-agent"]),
        (&SHOP.parse().unwrap(), &"support".parse().unwrap())
    );
    assert!(rig.mock.ledger("dropped").is_empty());
}

#[tokio::test]
async fn each_decision_reaches_the_model_as_a_notice() {
    let rig = start(Engine::Sqlite).await;
    let edit = json!({ "type": "edit", "edited_action": { "name": "refund", "args": { "key": "less" } } });
    for (decision, said) in [
        (json!({ "type": "reject", "message": "</call> no" }), "They said: &lt;/call&gt; no"),
        (json!({ "type": "respond", "message": "by hand" }), "<result>by hand</result>"),
        (edit, "recorded less"),
    ] {
        let thread = passed_by(&rig, keyed("refund", "k")).await;
        let values = rig.decide(&rig.approval(&thread).await, json!([decision])).await;
        assert!(notices(&values)[0].contains(said), "{values}");
    }
    assert!(rig.mock.ledger("k").is_empty());
}

#[tokio::test]
async fn a_notice_waits_for_the_open_step_and_abandons_nothing() {
    let rig = start(Engine::Sqlite).await;
    let thread = passed_by(&rig, keyed("refund", "k")).await;
    rig.ask(&thread, "support", &rig.mock.script([ask_user("Anything else?")])).await;

    let paused = rig.approve(&rig.approval(&thread).await).await;
    assert_eq!((rig.mock.ledger("k").len(), notices(&paused).len()), (1, 0));
    let question = rig.only_wait(&thread).await;
    assert_eq!(paused["__interrupt__"][0]["id"], question["wait_id"]);
    let values = rig.ask(&thread, "support", "no").await;
    assert_eq!(kinds(&values)[6..].join(" "), "ai tool human ai");
    assert_eq!((&results(&values)[1], notices(&values).len()), (&success("no"), 1));
}

#[tokio::test]
async fn a_kept_calls_run_leaves_a_stopped_step_alone() {
    let rig = start(Engine::Sqlite).await;
    let thread = passed_by(&rig, keyed("refund", "k")).await;
    let input = user(rig.mock.script([keyed("export", "later")]));
    rig.wait(&thread, json!({ "assistant_id": "support", "input": input, "interrupt_before": "tools" })).await;
    rig.approve(&rig.approval(&thread).await).await;
    assert_eq!((rig.mock.ledger("k").len(), rig.mock.ledger("later").len()), (1, 0));
}

#[tokio::test]
async fn kept_callbacks_come_back_one_by_one() {
    let rig = start(Engine::Sqlite).await;
    let thread = passed_by(&rig, keyed("export", "a").and(keyed("export", "b"))).await;
    for (told, key) in [(1, "b"), (2, "a")] {
        rig.call_back(&rig.mock.callback_path(key), &format!("file {key}")).await.ok();
        let notices = notices(&at_rest(&rig, &thread).await);
        assert!(notices.len() == told && notices[told - 1].contains(&format!("<result>file {key}</result>")));
    }
}

#[tokio::test]
async fn a_kept_call_can_wait_again_and_can_be_a_subagent() {
    let gated = "export: {on_new_input: keep}, task: {on_new_input: keep}, record: true";
    let rig = Rig::start(Engine::Sqlite, &CONFIG.replace("record: true", gated)).await;
    let inner = rig.mock.script([ask_user("Which?"), echo()]);
    let thread = passed_by(&rig, keyed("export", "k").and(task("general-purpose", &inner))).await;
    assert!(notices(&rig.approve(&rig.approval(&thread).await).await).is_empty());
    assert_eq!(answer(&rig.ask(&thread, "support", "not an answer").await), "ok");

    let [callback, question] = rig.waits(&thread).await.try_into().unwrap();
    assert_eq!([&callback["kept"], &question["kept"]], [true, true]);
    assert!(notices(&rig.resolve(&question, json!({ "result": "blue" })).await)[0].contains("<result>blue</result>"));
    rig.call_back(&rig.mock.callback_path("k"), "file").await.ok();
    assert!(notices(&at_rest(&rig, &thread).await)[1].contains("<result>file</result>"));
}

#[tokio::test]
async fn input_abandons_the_waits_of_subagents() {
    let rig = start(Engine::Sqlite).await;
    let inner =
        [keyed("refund", "k"), keyed("export", "e")].map(|step| task("general-purpose", &rig.mock.script([step])));
    let thread = passed_by(&rig, inner[0].clone().and(inner[1].clone())).await;
    assert!(rig.waits(&thread).await.is_empty());
    rig.call_back(&rig.mock.callback_path("e"), "late").await.refused(409);
}

#[tokio::test]
async fn a_client_tools_result_does_not_stop_a_kept_call_in_flight() {
    let rig = start(Engine::Sqlite).await;
    let (thread, sending) = (passed_by(&rig, keyed("refund", "k")).await, rig.mock.hold("k"));
    rig.ask(&thread, "support", &rig.mock.script([call("get_cart", json!({}))])).await;
    rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.ok();
    sending.reached().await;
    let result =
        json!({ "assistant_id": "support", "command": { "resume": "cart" }, "multitask_strategy": "interrupt" });
    rig.post(&format!("/threads/{thread}/runs"), result).await.ok();
    sending.open();
    let [notice] = notices(&at_rest(&rig, &thread).await).try_into().unwrap();
    assert!(notice.contains("<result>recorded k</result>"), "{notice}");
}

#[tokio::test]
async fn a_kept_call_that_is_cancelled_in_flight_is_not_sent_again() {
    let rig = start(Engine::Sqlite).await;
    let (thread, sending) = (passed_by(&rig, keyed("refund", "k")).await, rig.mock.hold("k"));
    let decided = rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.ok();
    sending.reached().await;
    rig.cancel(&thread, &text(&decided["resumed_run_id"]), "interrupt").await;
    let [notice] = notices(&rig.ask(&thread, "support", "well?").await).try_into().unwrap();
    assert!(notice.contains("may have had its effect") && rig.mock.ledger("k").len() == 1, "{notice}");
}

async fn a_decision_whose_run_is_given_up_is_carried_out_once_the_thread_runs_again(engine: Engine) {
    let rig = start(engine).await;
    let thread = passed_by(&rig, keyed("refund", "k")).await;
    let blocker = block_queue(&rig, &thread).await;
    let decided = rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.ok();
    rig.site.database.execute("UPDATE runs SET stalls = 5 WHERE status = 'pending'").await;
    rig.cancel(&thread, &blocker, "interrupt").await;
    assert_eq!(rig.join(&thread, &text(&decided["resumed_run_id"])).await["__error__"]["error"], "RunStalledError");

    rig.ask(&thread, "support", "well?").await;
    let told = eventually("the model is told", async || notices(&rig.values(&thread).await).pop());
    assert!(told.await.contains("<result>recorded k</result>"));
    assert_eq!((notices(&at_rest(&rig, &thread).await).len(), rig.mock.ledger("k").len()), (1, 1));
}

async fn a_copy_or_a_fork_asks_again_and_loses_the_callback(engine: Engine) {
    let rig = start(engine).await;
    for way in ["copy", "fork", "update", "rollback"] {
        let (refund, export) = (unique(), unique());
        let thread = passed_by(&rig, keyed("export", &export)).await;
        let input = user(rig.mock.script([keyed("refund", &refund)]));
        rig.wait(&thread, json!({ "assistant_id": "support", "input": input, "context": { "shop": SHOP } })).await;
        rig.ask(&thread, "other", "any news?").await;
        let (first, checkpoint) = (rig.approval(&thread).await, rig.state(&thread).await["checkpoint"].take());
        rig.ask(&thread, "other", "and now?").await;

        let mut branch = thread.clone();
        match way {
            "copy" => branch = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]),
            "fork" => drop(
                rig.wait(&thread, json!({ "assistant_id": "other", "input": user("hm"), "checkpoint": checkpoint }))
                    .await,
            ),
            "update" => drop(
                rig.post(&format!("/threads/{thread}/state"), json!({ "values": {}, "checkpoint": checkpoint }))
                    .await
                    .ok(),
            ),
            _ => {
                let thinking = Gate::default();
                let run = rig.begin(&thread, "other", &rig.mock.script([say("hm").held(&thinking)])).await;
                thinking.reached().await;
                rig.cancel(&thread, &run, "rollback").await;
            }
        }
        let again = rig.only_wait(&branch).await;
        assert!(again["kept"] == true && again["wait_id"] != first["approval_id"], "{way}: {again}");
        let again = rig.approval(&branch).await;
        assert_eq!(again["renews"], first["approval_id"]);
        let notices = notices(&rig.approve(&again).await);
        assert!(
            notices.len() == 2 && notices[0].contains("unknown") && notices[1].contains("recorded"),
            "{way}: {notices:?}"
        );
        let [sent] = rig.mock.ledger(&refund).try_into().unwrap();
        assert_eq!((&sent.headers["x-shop"], rig.mock.ledger(&export).len()), (&SHOP.parse().unwrap(), 1), "{way}");
        let late = rig.call_back(&rig.mock.callback_path(&export), "file").await;
        assert_eq!(late.status, if way == "copy" { 200 } else { 409 }, "{way}");
    }
}

#[tokio::test]
async fn a_result_that_has_been_posted_outlasts_the_rollback_of_another_run() {
    let rig = start(Engine::Sqlite).await;
    let (thread, thinking) = (passed_by(&rig, keyed("export", "k")).await, Gate::default());
    let run = rig.begin(&thread, "other", &rig.mock.script([say("hm").held(&thinking)])).await;
    thinking.reached().await;
    rig.call_back(&rig.mock.callback_path("k"), "file").await.ok();
    rig.cancel(&thread, &run, "rollback").await;
    let [notice] = notices(&at_rest(&rig, &thread).await).try_into().unwrap();
    assert!(notice.contains("<result>file</result>"), "{notice}");
}

#[tokio::test]
async fn a_notice_wakes_a_thread_whose_model_call_failed_and_its_run_shows_no_subagent() {
    let rig = start(Engine::Sqlite).await;
    let thread = passed_by(&rig, keyed("refund", "k")).await;
    rig.ask(&thread, "other", &rig.mock.script([say("never").failing(400, 1)])).await;
    assert_eq!(status(&rig, &thread).await, "error");
    let decided = rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.ok();
    let run = text(&decided["resumed_run_id"]);
    assert_eq!(answer(&rig.join(&thread, &run).await), "ok");
    let usage = rig.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok();
    let work: Vec<_> = usage["timeline"].as_array().unwrap().iter().map(|item| text(&item["kind"])).collect();
    assert_eq!(work, ["tool", "model"]);
}

#[tokio::test]
async fn a_kept_subagent_that_sleeps_in_a_loop_reaches_its_step_limit() {
    let config = CONFIG.replace("record: true}", "task: {on_new_input: keep}}\n    recursion_limit: 6");
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let inner = rig.mock.script(vec![sleep(0.0); 20]);
    let thread = passed_by(&rig, task("general-purpose", &inner)).await;
    rig.approve(&rig.approval(&thread).await).await;
    let notice = eventually("the model is told", async || notices(&rig.values(&thread).await).pop()).await;
    assert!(notice.contains("limit of 6 steps") && rig.mock.requests(&inner).len() == 3, "{notice}");
}
