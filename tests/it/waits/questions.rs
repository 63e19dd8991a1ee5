use super::*;

on_both_databases!(a_question_is_answered_once_and_is_no_approval, a_message_resolves_each_wait_by_its_own_rule);

async fn a_question_is_answered_once_and_is_no_approval(engine: Engine) {
    let mut rig = start(engine).await;
    let asking = call("ask_user", json!({ "question": "Which?", "options": ["red", "blue"] }));
    let (thread, paused) = waiting(&rig, [asking, keyed("refund", "k"), echo()]).await;
    rig.restart().await;

    let wait = rig.only_wait(&thread).await;
    let value = json!({ "type": "question", "question": "Which?", "options": ["red", "blue"] });
    assert_eq!(paused["__interrupt__"], json!([{ "id": wait["wait_id"], "value": value }]));
    assert_eq!((&wait["kind"], &wait["value"], &wait["expires_at"]), (&json!("question"), &value, &Value::Null));
    assert_eq!(rig.get("/approvals?status=all").await.ok(), json!([]));
    rig.get(&format!("/approvals/{}", text(&wait["wait_id"]))).await.refused(404);
    for body in [json!({}), json!({ "result": 1, "error": "no" }), json!({ "error": 1 })] {
        rig.try_resolve(&wait, body).await.refused(422);
    }

    let answers =
        futures_util::future::join_all((0..4).map(|_| rig.try_resolve(&wait, json!({ "result": { "pick": 2 } }))));
    let (won, lost): (Vec<_>, Vec<_>) = answers.await.into_iter().partition(|reply| reply.status == 200);
    assert_eq!((won.len(), lost.iter().filter(|reply| reply.status == 409).count()), (1, 3));
    let values = rig.join(&thread, &text(&won[0].body["resumed_run_id"])).await;
    assert_eq!(results(&values), [success(r#"{"pick":2}"#)]);
    assert_eq!(status_of(&rig, &wait).await, "resolved");

    rig.approve(&rig.approval(&thread).await).await;
    assert_eq!(rig.mock.ledger("k")[0].headers["x-shop"], SHOP, "the resumed run inherits the context");
}

#[tokio::test]
async fn a_resume_command_answers_with_any_json() {
    let rig = start(Engine::Sqlite).await;
    for (answer, result) in
        [(json!("blue"), "blue"), (json!(false), "false"), (json!({}), "{}"), (json!({ "a": [1] }), r#"{"a":[1]}"#)]
    {
        for by_id in [false, true] {
            let (thread, paused) = waiting(&rig, [ask_user("Which?"), say("done")]).await;
            let id = text(&paused["__interrupt__"][0]["id"]);
            let values = resume(&rig, &thread, if by_id { json!({ id: answer }) } else { answer.clone() }).await.ok();
            assert_eq!(results(&values), [success(result)]);
        }
    }
}

#[tokio::test]
async fn an_answer_to_an_earlier_question_does_not_answer_the_next() {
    let rig = start(Engine::Sqlite).await;
    let (thread, paused) = waiting(&rig, [ask_user("One?"), ask_user("Two?"), say("done")]).await;
    let first = json!({ text(&paused["__interrupt__"][0]["id"]): "yes" });
    resume(&rig, &thread, first.clone()).await.ok();
    let again = resume(&rig, &thread, first).await.ok();
    assert_eq!((results(&again).len(), &again["__interrupt__"][0]["value"]["question"]), (1, &json!("Two?")));
}

#[tokio::test]
async fn a_message_is_the_answer_at_any_depth_and_the_asker_goes_on() {
    let rig = start(Engine::Sqlite).await;
    let inner = rig.mock.script([ask_user("Which?"), echo()]);
    for asking in [ask_user("Which?"), task("general-purpose", &inner)] {
        let (thread, _) = waiting(&rig, [asking, keyed("refund", "k")]).await;
        let wait = rig.only_wait(&thread).await;
        let values = rig.ask(&thread, "other", "blue").await;
        assert_eq!((kinds(&values).join(" "), results(&values)), ("human ai tool ai".into(), vec![success("blue")]));
        assert_eq!(status_of(&rig, &wait).await, "resolved");
        rig.approve(&rig.approval(&thread).await).await;
    }
    assert!(
        rig.mock.ledger("k").iter().all(|sent| sent.headers["x-shop"] == SHOP && sent.headers["x-agent"] == "support")
    );
}

#[tokio::test]
async fn a_message_answers_neither_of_two_questions_nor_one_that_came_after_it() {
    let rig = start(Engine::Sqlite).await;
    let is_dropped = |(status, content): &(String, String)| status == "error" && content.contains("without an answer");

    let (thread, _) = waiting(&rig, [ask_user("One?").and(ask_user("Two?"))]).await;
    assert!(resume(&rig, &thread, json!("blue")).await.refused(422).contains("answer each by its id"));
    let values = rig.ask(&thread, "support", "blue").await;
    assert_eq!(kinds(&values).join(" "), "human ai tool tool human ai");
    assert!(results(&values).iter().all(is_dropped), "{values}");
    assert_eq!(rig.get(&format!("/waits?status=abandoned&thread_id={thread}")).await.ok().as_array().unwrap().len(), 2);

    let (thread, thinking) = (rig.thread().await, Gate::default());
    rig.begin(&thread, "support", &rig.mock.script([ask_user("Delete it all?").held(&thinking)])).await;
    thinking.reached().await;
    let early = rig.begin(&thread, "support", "yes").await;
    thinking.open();
    let values = rig.join(&thread, &early).await;
    assert!(is_dropped(&results(&values)[0]) && texts(&values)[3] == "yes", "{values}");
}

async fn a_message_resolves_each_wait_by_its_own_rule(engine: Engine) {
    let rig = start(engine).await;
    let reply = ask_user("Which?").and(sleep(3600.0)).and(call("get_cart", json!({}))).and(keyed("export", "k"));
    let (thread, paused) = waiting(&rig, [reply, say("done")]).await;
    let types: Vec<_> =
        paused["__interrupt__"].as_array().unwrap().iter().map(|it| text(&it["value"]["type"])).collect();
    assert_eq!(types, ["question", "timer", "tool", "callback"]);

    let values = rig.ask(&thread, "support", "blue").await;
    let [answer, timer, cart, export] = results(&values).try_into().unwrap();
    assert_eq!(answer, success("blue"));
    assert!(timer.1.contains("ended early") && cart.0 == "error" && export.1.contains("still to come"), "{values}");
    let kept = rig.only_wait(&thread).await;
    assert_eq!(
        (&kept["kind"], &kept["kept"], &*status(&rig, &thread).await),
        (&json!("callback"), &json!(true), "idle")
    );
}

#[tokio::test]
async fn an_answer_is_not_lost_to_a_message_that_was_queued_ahead_of_its_run() {
    let rig = start(Engine::Sqlite).await;
    let (thread, _) = waiting(&rig, [ask_user("One?").and(ask_user("Two?"))]).await;
    let blocker = block_queue(&rig, &thread).await;
    rig.begin(&thread, "support", "hello?").await;
    let resolved = rig.try_resolve(&rig.waits(&thread).await[0], json!({ "result": "blue" })).await.ok();
    rig.cancel(&thread, &blocker, "interrupt").await;
    let values = rig.join(&thread, &text(&resolved["resumed_run_id"])).await;
    assert!(notices(&values)[0].contains("<result>blue</result>"), "{values}");
}

#[tokio::test]
async fn a_cron_skips_a_thread_that_is_held_up_and_steering_answers_nothing() {
    let rig = start(Engine::Sqlite).await;
    let (thread, thinking) = (rig.thread().await, Gate::default());
    let run = rig.begin(&thread, "support", &rig.mock.script([ask_user("Which?").held(&thinking)])).await;
    thinking.reached().await;
    rig.post(&format!("/threads/{thread}/runs/{run}/steer"), json!({ "input": user("blue") })).await.ok();
    thinking.open();
    rig.join(&thread, &run).await;

    let cron = json!({ "assistant_id": "support", "schedule": "* * * * * *", "input": user("tick") });
    let cron = rig.post(&format!("/threads/{thread}/runs/crons"), cron).await.ok();
    let next_run =
        async || rig.get(&format!("/runs/crons/{}", text(&cron["cron_id"]))).await.ok()["next_run_date"].take();
    eventually("the cron's time passes", async || (next_run().await != cron["next_run_date"]).then_some(())).await;
    assert_eq!(rig.get(&format!("/threads/{thread}/runs")).await.ok().as_array().unwrap().len(), 1);
    assert_eq!(rig.only_wait(&thread).await["kind"], "question");
}

#[tokio::test]
async fn a_resolution_whose_run_is_cancelled_gets_another() {
    let rig = start(Engine::Sqlite).await;
    for action in ["interrupt", "rollback"] {
        let (thread, _) = waiting(&rig, [ask_user("Which?"), echo()]).await;
        let (wait, blocker) = (rig.only_wait(&thread).await, block_queue(&rig, &thread).await);
        let first = text(&rig.try_resolve(&wait, json!({ "result": "blue" })).await.ok()["resumed_run_id"]);
        rig.post(&format!("/threads/{thread}/runs/{first}/cancel?action={action}"), json!({})).await.ok();
        rig.cancel(&thread, &blocker, "interrupt").await;
        assert_eq!(answer(&at_rest(&rig, &thread).await), "blue");
        assert_ne!(rig.get(&format!("/waits/{}", text(&wait["wait_id"]))).await.ok()["resumed_run_id"], first);
    }
}

#[tokio::test]
async fn a_users_tool_of_the_same_name_wins() {
    let config = "
tools:
  ask_user: {description: Mine., parameters: {type: object}, http: {url: '${MOCK_URL}/tools/record'}}
agents:
  own: {model: 'mock:plain', tools: [ask_user]}
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let values = rig.ask(&rig.thread().await, "own", &rig.mock.script([keyed("ask_user", "k"), echo()])).await;
    assert_eq!(answer(&values), "recorded k");
}

#[tokio::test]
async fn only_new_messages_answer_and_several_are_one_answer() {
    let rig = start(Engine::Sqlite).await;
    let first = json!({ "id": "m1", "role": "user", "content": rig.mock.script([ask_user("Which?"), echo()]) });
    let send = async |thread: &str, messages: Value| {
        rig.wait(thread, json!({ "assistant_id": "support", "input": { "messages": messages } })).await
    };

    let thread = rig.thread().await;
    send(&thread, json!([first])).await;
    let last = json!({ "id": "m3", "role": "user", "content": "no, blue" });
    let values = send(&thread, json!([first, "red", last])).await;
    assert_eq!((kinds(&values).join(" "), answer(&values)), ("human ai tool ai".into(), "red\n\nno, blue".into()));
    assert_eq!(values["messages"][2]["id"], "m3");
    let resent = send(&thread, json!([first, last, "thanks"])).await;
    assert_eq!(kinds(&resent).join(" "), "human ai tool ai human ai");

    let thread = rig.thread().await;
    send(&thread, json!([first])).await;
    assert_eq!(results(&send(&thread, json!([first])).await)[0].0, "error", "a retry is no answer");
}

#[tokio::test]
async fn a_message_that_answers_behind_other_input_reaches_the_model_once() {
    let rig = start(Engine::Sqlite).await;
    let (thread, _) = waiting(&rig, [ask_user("Which?")]).await;
    let blocker = block_queue(&rig, &thread).await;
    let other =
        json!({ "assistant_id": "support", "input": { "messages": [{ "role": "system", "content": "Be brief." }] } });
    rig.post(&format!("/threads/{thread}/runs"), other).await.ok();
    let answering = rig.begin(&thread, "support", "BLUE").await;
    rig.cancel(&thread, &blocker, "interrupt").await;
    let values = rig.join(&thread, &answering).await;
    assert_eq!((values.to_string().matches("BLUE").count(), notices(&values).len()), (1, 1), "{values}");
}

#[tokio::test]
async fn an_answer_is_checked_for_personal_data_as_input_is() {
    let rig =
        Rig::start(Engine::Sqlite, &CONFIG.replace("client_tools: true", "middleware: [{pii: {pii_type: email}}]"))
            .await;
    let (thread, _) = waiting(&rig, [ask_user("Address?"), echo()]).await;
    assert_eq!(answer(&rig.ask(&thread, "support", "ann@example.com").await), "[REDACTED_EMAIL]");
}

#[tokio::test]
async fn an_answer_reaches_the_model_though_its_run_fails_on_the_files_that_came_with_it() {
    let rig = Rig::start(Engine::Sqlite, &format!("{CONFIG}limits: {{files_per_thread: 1}}")).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([ask_user("Which?"), say("noted")]));
    let request = |text: &str, path: &str| json!({ "assistant_id": "support", "input": { "messages": text, "files": { path: "x" } } });
    rig.wait(&thread, request(&script, "/first")).await;
    assert_eq!(rig.wait(&thread, request("blue", "/second")).await["__error__"]["error"], "TooManyFilesError");

    let values = at_rest(&rig, &thread).await;
    assert_eq!((results(&values), &*answer(&values)), (vec![success("blue")], "noted"));
}
