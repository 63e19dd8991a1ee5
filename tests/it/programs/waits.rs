//! Approvals, questions, timers and callbacks inside a program.

use super::*;

on_both_databases!(
    gated_calls_become_one_approval_and_hold_up_only_what_awaits_them,
    every_kind_of_wait_holds_no_process
);

async fn gated_calls_become_one_approval_and_hold_up_only_what_awaits_them(engine: Engine) {
    let mut rig = start(engine, "").await;
    let code = "const refund = async (key) => {
                  await tools.record({ key: 'before ' + key });
                  return tools.refund({ key }).catch((error) => error.message);
                };
                const aside = async () => { for (const key of 'xy') await tools.record({ key }) };
                const [outcomes] = await Promise.all([Promise.all([...'abc'].map(refund)), aside()]);
                outcomes.join('|')";
    let (thread, paused) = run(&rig, code).await;
    assert_eq!(sent(&rig.mock, ["x", "y", "a", "b", "c"]), [1, 1, 0, 0, 0]);
    let (approval, requests) = (rig.approval(&thread).await, &paused["__interrupt__"][0]["value"]["action_requests"]);
    assert_eq!((requests.as_array().unwrap().len(), &approval["subagent"]), (3, &Value::Null));

    rig.restart().await;
    let decisions = requests.as_array().unwrap().iter().map(|request| match request["args"]["key"].as_str().unwrap() {
        "a" => json!({ "type": "approve" }),
        "b" => json!({ "type": "reject", "message": "too much" }),
        _ => json!({ "type": "edit", "edited_action": { "name": "refund", "args": { "key": "d" } } }),
    });
    let values = rig.decide(&approval, decisions.collect()).await;
    let result = answer(&values);
    let (value, remark) = result.split_once("\n\n").unwrap();
    assert_eq!(value, "recorded a|A person refused this call, so it did not run. They said: too much|recorded d");
    assert!(remark.contains(r#"{"key":"c"} gave way to a person's edit: refund {"key":"d"} succeeded"#), "{remark}");
    assert_eq!(
        sent(&rig.mock, ["before a", "before b", "before c", "x", "y", "a", "b", "c", "d"]),
        [1, 1, 1, 1, 1, 1, 0, 0, 1]
    );
}

async fn every_kind_of_wait_holds_no_process(engine: Engine) {
    let rig = start(engine, "").await;
    let code = "const [began, dice] = [Date.now(), Math.random()];
                await tools.record({ key: 'first', began, dice });
                const year = await tools.askUser({ question: 'Which year?' });
                const job = await tools.export({ key: 'job' });
                await tools.sleep({ seconds: 0.05 });
                await tools.record({ key: 'last', began, dice });
                [year, job.rows, Date.now() - began >= 50]";
    let (thread, paused) = run(&rig, code).await;
    assert_eq!(paused["__interrupt__"][0]["value"]["question"], "Which year?");
    eventually("the interpreter is gone", async || interpreters(&rig.node).is_empty().then_some(())).await;
    let paused = rig.ask(&thread, "analyst", "2024").await;
    assert_eq!(paused["__interrupt__"][0]["value"]["type"], "callback");
    rig.call_back(&rig.mock.callback_path("job"), r#"{"rows": 7}"#).await.ok();

    let is_done = async || Some(rig.values(&thread).await).filter(|values| kinds(values).len() == 4);
    assert_eq!(answer(&eventually("the program ends", is_done).await), r#"["2024",7,true]"#);
    let ([first], [last]) = (&rig.mock.ledger("first")[..], &rig.mock.ledger("last")[..]) else {
        panic!("not once each")
    };
    assert_eq!((&first.args["began"], &first.args["dice"]), (&last.args["began"], &last.args["dice"]));
    assert_eq!(sent(&rig.mock, ["job"]), [1]);
}

#[tokio::test]
async fn a_timer_that_wins_a_race_withdraws_the_approval() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "Promise.race([tools.refund({ key: 'a' }), tools.sleep({ seconds: 0 }).then(() => 'nobody answered')])";
    let (thread, paused) = run(&rig, code).await;
    let is_idle = async || Some(rig.get(&format!("/threads/{thread}")).await.ok()).filter(|it| it["status"] == "idle");
    assert!(answer(&eventually("the thread is idle", is_idle).await["values"]).starts_with("nobody answered\n"));
    let asked = paused["__interrupt__"].as_array().unwrap().iter().find(|it| it["value"]["type"] != "timer").unwrap();
    rig.try_decide(&json!({ "approval_id": asked["id"] }), json!([{ "type": "approve" }])).await.refused(409);
    assert_eq!((sent(&rig.mock, ["a"]), rig.waits(&thread).await.len()), ([0], 0));
}

#[tokio::test]
async fn new_input_ends_a_waiting_program_and_the_model_is_told_how_far_it_got() {
    let rig = start(Engine::Sqlite, "").await;
    let (thread, _) = run(&rig, "await tools.record({ key: 'a' }); await tools.refund({ key: 'b' })").await;
    let approval = rig.approval(&thread).await;
    let values = rig.ask(&thread, "analyst", &rig.mock.script([say("fine")])).await;
    let result = &texts(&values)[2];
    assert!(
        result.contains("a new message came")
            && result.ends_with("- record {\"key\":\"a\"} succeeded\n- refund {\"key\":\"b\"} did not run"),
        "{result}"
    );
    rig.try_decide(&approval, json!([{ "type": "approve" }])).await.refused(409);
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 0]);
}

#[tokio::test]
async fn a_copy_of_a_waiting_program_needs_its_own_decision_and_repeats_nothing() {
    let rig = start(Engine::Sqlite, "").await;
    let (thread, _) = run(&rig, "await tools.record({ key: 'a' }); await tools.refund({ key: 'b' })").await;
    let copy = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();
    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "recorded b");
    let refused = rig.decide(&rig.approval(&copy).await, json!([{ "type": "reject" }])).await;
    assert!(answer(&refused).contains("A person refused this call"));
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 1]);
}

#[tokio::test]
async fn a_tool_that_is_taken_off_the_list_while_a_program_waits_is_not_called() {
    let mut rig = start(Engine::Sqlite, "").await;
    let (thread, _) = run(&rig, "await tools.ask_user({ question: 'Go?' }); await tools.record({ key: 'a' })").await;
    rig.site.configure(&CONFIG.replace("interpreter: {tools: [record, ", "interpreter: {tools: ["));
    rig.restart().await;
    assert!(answer(&rig.ask(&thread, "analyst", "yes").await).contains("There is no tool named `record`"));
    assert_eq!(sent(&rig.mock, ["a"]), [0]);
}

#[tokio::test]
async fn a_message_that_answers_a_question_wins_its_race_and_leaves_the_other_waits() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const answer = Promise.race([tools.sleep({ seconds: 3600 }).then(() => 'too late'), tools.ask_user({ question: 'Which?' })]);
                await Promise.all([answer.then((key) => tools.record({ key })), tools.refund({ key: 'a' })])";
    let (thread, _) = run(&rig, code).await;
    let approval = rig.approval(&thread).await;
    rig.ask(&thread, "analyst", "blue").await;
    assert_eq!(sent(&rig.mock, ["blue", "too late", "a"]), [1, 0, 0]);
    assert!(answer(&rig.approve(&approval).await).starts_with(r#"["recorded blue","recorded a"]"#));
    assert_eq!(rig.waits(&thread).await.len(), 0);
}

#[tokio::test]
async fn a_program_that_may_not_resume_is_not_said_never_to_have_run() {
    let mut rig = start(Engine::Sqlite, "").await;
    let (thread, _) = run(&rig, "await tools.record({ key: 'a' }); await tools.ask_user({ question: 'Go?' })").await;
    let guard = r#"      - script: {name: guard, source: 'fn before_tool(run) { #{refuse: "closed"} }'}"#;
    rig.site.configure(&format!("{CONFIG}{guard}"));
    rig.restart().await;
    let result = answer(&rig.ask(&thread, "analyst", "yes").await);
    assert!(!result.contains("did not run") && result.contains("- record {\"key\":\"a\"} succeeded"), "{result}");
}

#[tokio::test]
async fn event_ids_keep_their_order_when_many_turns_calls_wait() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const naps = Array(40).fill().map(() => tools.sleep({ seconds: 3600 }));
                await tools.record({ key: 'a' });
                await tools.sleep({ seconds: 3600 })";
    let input = user(rig.mock.script([eval(code)]));
    let request = json!({ "assistant_id": "analyst", "input": input, "stream_mode": ["tasks", "debug"], "stream_subgraphs": true });
    let frames = rig.stream(&rig.thread().await, request).await.all().await;
    let ids: Vec<i64> = frames.iter().filter_map(|frame| frame.id.as_ref()?.parse().ok()).collect();
    assert!(ids.len() > 160 && ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}

#[tokio::test]
async fn the_list_of_calls_says_what_really_ran_however_many_came_before() {
    let rig = start(Engine::Sqlite, "limits: {parallel_calls: 1}").await;
    let code = "for (let n = 0; n < 60; n++) await tools.record({ key: 'read' + n });
                await Promise.all([...'abcd'].map((key) => tools.refund({ key })))";
    let (thread, _) = run(&rig, code).await;
    let [approve, respond] = [json!({ "type": "approve" }), json!({ "type": "respond", "message": "Do not." })];
    let decisions = json!([approve, respond, { "type": "reject" }, approve]);
    let result = answer(&rig.decide(&rig.approval(&thread).await, decisions).await);
    let end = r#"- refund {"key":"a"} succeeded, with approval
- refund {"key":"b"} did not run, because a person answered instead: Do not.
- refund {"key":"c"} did not run, because a person did not approve
- refund {"key":"d"} did not run
- 40 more calls of record succeeded, the last being record {"key":"read59"}"#;
    assert!(result.ends_with(end), "{result}");
    assert_eq!(sent(&rig.mock, ["a", "b", "c", "d"]), [1, 0, 0, 0]);
}

#[tokio::test]
async fn a_kept_eval_runs_its_program_later_with_a_client_tool_and_a_fork() {
    let config = "
tools: {get_cart: {description: Read the cart., client: true}}
agents:
  careful:
    model: mock:plain
    tools: [record, get_cart]
    interrupt_on: {eval: {on_new_input: keep}}
    subagents: [{name: twin, description: A copy., mode: fork}]
    middleware: [{interpreter: {tools: ['*']}}]
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let twin = rig.mock.script([say("seen")]);
    let code = format!(
        "const {{ items }} = await tools.getCart({{}});
         await tools.write_file({{ file_path: '/cart', content: String(items) }});
         return await task({{ description: '{twin}', subagentType: 'twin' }})"
    );
    let (thread, _) = run_as(&rig, "careful", &code).await;
    let approval = rig.approval(&thread).await;
    rig.ask(&thread, "careful", "meanwhile").await;
    rig.approve(&approval).await;
    let values = rig.resolve(&rig.only_wait(&thread).await, json!({ "result": { "items": 3 } })).await;
    assert!(notices(&values)[0].contains("<result>seen</result>"), "{values}");
    assert_eq!(values["files"]["/cart"]["content"], "3");
    let forked = rig.mock.requests(&twin)[0]["messages"].as_array().unwrap().clone();
    let roles: Vec<_> = forked.iter().map(|message| text(&message["role"])).collect();
    assert_eq!(roles, ["system", "user", "user"], "it has the conversation up to the call");
}

#[tokio::test]
async fn a_cancelled_call_leaves_its_approval_and_never_runs() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const [a, b] = ['a', 'b'].map((key) => tools.refund({ key }));
                await Promise.race([a, tools.ask_user({ question: 'Give up?' })]);
                a.cancel();
                const sent = tools.record({ key: 'c' });
                await tools.record({ key: 'd' });
                sent.cancel();
                return [await a.catch((error) => error.message), await b, await sent]";
    let (thread, _) = run(&rig, code).await;
    let of_both = rig.approval(&thread).await;
    rig.ask(&thread, "analyst", "yes").await;

    rig.try_decide(&of_both, json!([{ "type": "approve" }, { "type": "approve" }])).await.refused(409);
    let result = answer(&rig.approve(&rig.approval(&thread).await).await);
    assert_eq!(result, r#"["This call did not run, because its program cancelled it.","recorded b","recorded c"]"#);
    assert_eq!(sent(&rig.mock, ["a", "b", "c"]), [0, 1, 1]);
}

#[tokio::test]
async fn a_cancelled_question_leaves_the_next_message_to_the_one_that_follows_it() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "await tools.record({ key: 'a' });
                const first = tools.ask_user({ question: 'Close it?' });
                await Promise.race([first, tools.sleep({ seconds: 0 })]);
                first.cancel();
                return tools.ask_user({ question: 'Still there?' })";
    let (thread, _) = run(&rig, code).await;
    let is_asked_again = async || {
        let questions: Vec<_> = rig.waits(&thread).await.iter().map(|wait| wait["value"]["question"].clone()).collect();
        (questions == ["Still there?"]).then_some(())
    };
    eventually("only the second question is open", is_asked_again).await;
    assert_eq!(answer(&rig.ask(&thread, "analyst", "yes").await), "yes");
    assert_eq!(sent(&rig.mock, ["a"]), [1]);
}

#[tokio::test]
async fn a_program_can_tell_an_unknown_outcome_from_a_failure() {
    let mut rig = start(Engine::Sqlite, "").await;
    let (thread, held) = (rig.thread().await, rig.mock.hold("a"));
    let code = "const doubt = (call) => call.catch((error) => error.outcomeUnknown);
                return [await doubt(tools.fail()), await doubt(tools.record({ key: 'a' }))]";
    let run = rig.begin(&thread, "analyst", &rig.mock.script([eval(code), echo()])).await;
    held.reached().await;
    rig.restart().await;
    assert_eq!(answer(&rig.join(&thread, &run).await), "[false,true]");
}
