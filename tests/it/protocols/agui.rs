use super::*;
use crate::access::site_with_keys;

on_both_databases!(
    any_text_names_a_thread_of_the_callers_own,
    copies_of_a_request_make_one_run_on_any_node,
    an_old_tab_cannot_run_again_what_an_edit_has_replaced_or_dropped
);

fn said(id: &str, content: &str) -> Value {
    json!({ "id": id, "role": "user", "content": content })
}

async fn open(api: &Api, agent: &str, mut input: Value) -> Events {
    input["runId"] = unique().into();
    input.as_object_mut().unwrap().entry("threadId").or_insert("t".into());
    Events::open(api.request(Method::POST, &format!("/agui/{agent}")).json(&input)).await
}

async fn run(api: &Api, agent: &str, input: Value) -> Vec<Value> {
    open(api, agent, input).await.all().await.into_iter().map(|frame| frame.data).collect()
}

fn last_of<'a>(events: &'a [Value], kind: &str) -> &'a Value {
    events.iter().rfind(|event| event["type"] == kind).unwrap_or_else(|| panic!("no {kind} in {events:?}"))
}

/// As a page that has just been loaded gets it.
async fn conversation(api: &Api) -> Vec<Value> {
    let events = run(api, "basic", json!({ "messages": [] })).await;
    last_of(&events, "MESSAGES_SNAPSHOT")["messages"].as_array().unwrap().clone()
}

async fn any_text_names_a_thread_of_the_callers_own(engine: Engine) {
    let rig = Rig::on(site_with_keys(engine, CONFIG).await).await;
    let (free, hers) = (uuid::Uuid::new_v4().to_string(), rig.by("alice").thread().await);
    let names = ["", "default", "Ünï/../\0 '", &"long".repeat(2000), &free, &hers];
    for name in names {
        for who in ["alice", "mallory", "root"] {
            for turn in ["1", "2"] {
                run(&rig.by(who), "basic", json!({ "threadId": name, "messages": [said(turn, who)] })).await;
            }
        }
    }
    for who in ["alice", "mallory"] {
        let threads = all_threads(&rig.by(who)).await;
        assert_eq!(threads.len(), names.len());
        assert!(threads.iter().all(|thread| texts(&thread["values"]) == [who, "ok", who, "ok"]), "{threads:?}");
    }
    for id in [free, hers] {
        assert_eq!(texts(&rig.by("alice").values(&id).await).len(), 4);
    }
}

async fn copies_of_a_request_make_one_run_on_any_node(engine: Engine) {
    let rig = Rig::start(engine.clone(), CONFIG).await;
    let second = other_node(&rig, &engine).await;
    let (other, held) = (second.as_ref().unwrap_or(&rig.node), rig.mock.hold("k"));
    let input = json!({ "messages": [said("u", &rig.mock.script([record("k"), say("all done")]))] });

    let copies = [&rig.node, other, &rig.node, other].map(|node| open(node, "basic", input.clone()));
    let streams = futures_util::future::join_all(copies).await;
    held.reached().await;
    let late = open(other, "basic", input.clone()).await;
    held.open();
    for stream in streams.into_iter().chain([late, open(other, "basic", input).await]) {
        let frames = stream.all().await;
        assert_eq!(frames.last().unwrap().data["type"], "RUN_FINISHED");
        assert!(frames.iter().any(|frame| frame.data.to_string().contains("done\"")), "{frames:?}");
    }
    let thread = only_thread(&rig).await;
    assert_eq!(rig.get(&format!("/threads/{thread}/runs")).await.ok().as_array().unwrap().len(), 1);
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

#[tokio::test]
async fn a_client_that_is_up_to_date_is_not_sent_the_conversation() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let script = rig.mock.script([say("One moment").and(record("a")).and(record("b")), say("done")]);
    let first = run(&rig, "basic", json!({ "messages": [said("1", &script)] })).await;
    let messages = [conversation(&rig).await, vec![said("2", "Thanks")]].concat();
    let second = run(&rig, "basic", json!({ "messages": messages })).await;
    assert!(first.iter().chain(&second).all(|event| event["type"] != "MESSAGES_SNAPSHOT"), "{first:?} {second:?}");
}

#[tokio::test]
async fn instructions_and_context_reach_the_model_once_and_as_they_are_now() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for (turn, page) in [("1", Some("the cart")), ("2", Some("the checkout")), ("3", None)] {
        let instructions = json!({ "id": unique(), "role": "system", "content": "Be brief." });
        let context = Vec::from_iter(page.map(|page| json!({ "description": "Page", "value": page })));
        run(&rig, "basic", json!({ "messages": [instructions, said(turn, "Hi")], "context": context })).await;
    }
    let counts =
        |request: &Value| ["Be brief.", "the cart", "the checkout"].map(|it| request.to_string().matches(it).count());
    assert_eq!(Vec::from_iter(rig.mock.requests("").iter().map(counts)), [[1, 1, 0], [1, 0, 1], [1, 0, 0]]);
}

#[tokio::test]
async fn an_edit_replaces_its_message_and_drops_what_followed() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for messages in [vec![said("1", "one")], vec![said("2", "two")], vec![said("3", "three")]] {
        run(&rig, "basic", json!({ "messages": messages })).await;
    }
    let messages = [&conversation(&rig).await[..2], &[said("2", "deux")]].concat();
    run(&rig, "basic", json!({ "messages": messages })).await;
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), ["one", "ok", "deux", "ok"]);
}

#[tokio::test]
async fn an_edit_stops_the_run_in_progress_and_leaves_nothing_of_it() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let held = rig.mock.hold("k");
    let _first =
        open(&rig, "basic", json!({ "messages": [said("1", &rig.mock.script([record("k"), say("old")]))] })).await;
    held.reached().await;
    run(&rig, "basic", json!({ "messages": [said("1", "edited")] })).await;
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), ["edited", "ok"]);

    let mut input = json!({ "threadId": "waits", "messages": [said("1", &rig.mock.script([record("g")]))] });
    run(&rig, "guarded", input.clone()).await;
    input["messages"][0]["content"] = "edited".into();
    let events = run(&rig, "guarded", input).await;
    assert_eq!(
        (&last_of(&events, "TEXT_MESSAGE_CONTENT")["delta"], rig.get("/approvals").await.ok()),
        (&json!("ok"), json!([]))
    );
}

#[tokio::test]
async fn a_message_that_middleware_has_rewritten_is_no_edit_when_it_comes_again() {
    let rig =
        Rig::start(Engine::Sqlite, "agents: {basic: {model: 'mock:m', middleware: [{pii: {pii_type: email}}]}}").await;
    for _ in 0..2 {
        let events = run(&rig, "basic", json!({ "messages": [said("1", "I am ann@example.com")] })).await;
        assert!(text(&last_of(&events, "MESSAGES_SNAPSHOT")["messages"][0]["content"]).contains("REDACTED"));
    }
    assert_eq!(rig.mock.requests("").len(), 1);
}

#[tokio::test]
async fn another_tab_does_not_bring_back_what_an_edit_has_dropped() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for message in [said("1", "one"), said("2", &rig.mock.script([record("k"), say("done")]))] {
        run(&rig, "basic", json!({ "messages": [message] })).await;
    }
    let old_tab = conversation(&rig).await;
    run(&rig, "basic", json!({ "messages": [said("1", "ONE")] })).await;
    for messages in [old_tab.clone(), [old_tab, vec![said("3", "more")]].concat()] {
        run(&rig, "basic", json!({ "messages": messages })).await;
    }
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), ["ONE", "ok", "more", "ok"]);
}

async fn an_old_tab_cannot_run_again_what_an_edit_has_replaced_or_dropped(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let originals = ["a", "b"].map(|key| said(key, &rig.mock.script([record(key), say("done")])));
    for message in [&originals[0], &originals[1], &said("a", "edited"), &said("c", "later")] {
        run(&rig, "basic", json!({ "messages": [message] })).await;
    }
    for old_tab in [&originals[..1], &originals] {
        let refusal = rig.post("/agui/basic", json!({ "threadId": "t", "runId": "r", "messages": old_tab })).await;
        assert!(refusal.status == 422 && refusal.body.to_string().contains("has gone on since"), "{}", refusal.body);
    }
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 1]);
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), ["edited", "ok", "later", "ok"]);
}

#[tokio::test]
async fn a_message_answers_only_a_question_that_its_client_has_seen() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for has_seen in [true, false] {
        let first = said(&unique(), &rig.mock.script([call("ask_user", json!({ "question": "Which?" }))]));
        run(&rig, "basic", json!({ "messages": [first] })).await;
        let known = if has_seen { conversation(&rig).await } else { vec![first] };
        let messages = [known, vec![said(&unique(), "blue")]].concat();
        run(&rig, "basic", json!({ "messages": messages })).await;
        let blue = conversation(&rig).await.into_iter().rfind(|message| message["content"] == "blue").unwrap();
        assert_eq!(blue["role"], if has_seen { "tool" } else { "user" });
    }
}

#[tokio::test]
async fn a_new_message_counts_whatever_follows_it() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let rules = json!({ "id": "rules", "role": "developer", "content": "Be brief." });
    for turn in ["one", "two"] {
        run(&rig, "basic", json!({ "messages": [said(turn, turn), rules] })).await;
    }
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), ["one", "Be brief.", "ok", "two", "ok"]);
}

#[tokio::test]
async fn state_goes_both_ways_and_an_old_copy_undoes_nothing() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let first = said("1", &rig.mock.script([record("a"), say("done")]));
    let start = json!({ "city": "Oslo", "log": ["begun"] });
    let events = run(&rig, "planner", json!({ "messages": [first], "state": start })).await;
    let mut state = last_of(&events, "STATE_SNAPSHOT")["snapshot"].clone();
    assert_eq!(state, json!({ "city": "Oslo", "log": ["begun", "recorded a"] }));

    let thread = only_thread(&rig).await;
    for city in ["Paris", "Rome"] {
        state["city"] = city.into();
        run(&rig, "planner", json!({ "messages": conversation(&rig).await, "state": state })).await;
        assert_eq!(rig.values(&thread).await["city"], city);
    }
    let stale = run(&rig, "planner", json!({ "messages": [first, said("3", "Again")], "state": start })).await;
    assert_eq!(last_of(&stale, "STATE_SNAPSHOT")["snapshot"], state);

    let with_own =
        run(&rig, "planner", json!({ "messages": [], "state": { "theme": "dark", "log": state["log"] } })).await;
    assert_eq!(last_of(&with_own, "STATE_DELTA")["delta"], json!([{ "op": "add", "path": "/city", "value": "Rome" }]));
    let shortened =
        json!({ "threadId": "t", "runId": "r", "messages": conversation(&rig).await, "state": { "log": [] } });
    assert!(rig.post("/agui/planner", shortened).await.refused(422).contains("`state.log` can only be added to"));
}

#[tokio::test]
async fn looking_does_not_start_a_cancelled_run_again() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let gate = Gate::default();
    let mut input = json!({ "protocolVersion": "1.0", "messages": [said("1", &rig.mock.script([record("k"), say("no").held(&gate)]))] });
    run(&rig, "guarded", input.clone()).await;
    let thread = only_thread(&rig).await;
    let decided = rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }])).await.ok();
    gate.reached().await;
    rig.cancel(&thread, &text(&decided["resumed_run_id"]), "interrupt").await;
    gate.open();
    input["resume"] = json!([{ "interruptId": decided["approval_id"], "status": "resolved" }]);
    assert_eq!(last_of(&run(&rig, "guarded", input).await, "RUN_FINISHED")["outcome"]["type"], "cancelled");
}

#[tokio::test]
async fn each_kind_of_answer_reaches_its_wait() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let ask = || call("ask_user", json!({ "question": "Which?" }));
    for (agent, step, status, payload, result) in [
        ("guarded", record("a"), "resolved", json!({ "approved": true, "editedArgs": { "key": "b" } }), "recorded b"),
        ("guarded", record("c"), "resolved", json!({ "approved": false, "reason": "Too dear" }), "Too dear"),
        ("guarded", record("d"), "cancelled", Value::Null, "refused"),
        ("basic", ask(), "resolved", json!("blue"), "blue"),
        ("basic", ask(), "cancelled", Value::Null, "declined"),
    ] {
        let mut input = json!({ "threadId": unique(), "messages": [said("1", &rig.mock.script([step, echo()]))] });
        let interrupt =
            last_of(&run(&rig, agent, input.clone()).await, "RUN_FINISHED")["outcome"]["interrupts"][0].clone();
        input["resume"] = json!([{ "interruptId": interrupt["id"], "status": "resolved" }]);
        let looked = run(&rig, agent, input.clone()).await;
        assert_eq!(last_of(&looked, "RUN_FINISHED")["outcome"]["interrupts"][0], interrupt);

        input["resume"] = json!([{ "interruptId": interrupt["id"], "status": status, "payload": payload }]);
        let events = run(&rig, agent, input).await;
        assert!(text(&last_of(&events, "TOOL_CALL_RESULT")["content"]).contains(result), "{events:?}");
    }
    assert_eq!(sent(&rig.mock, ["a", "b", "c", "d"]), [0, 1, 0, 0]);
}

#[tokio::test]
async fn hanging_up_cancels_only_if_the_address_asks_for_that() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let gate = Gate::default();
    let input = json!({ "messages": [said("1", &rig.mock.script([say("never").held(&gate)]))] });
    let stream = open(&rig, "basic?on_disconnect=cancel", input).await;
    let run = stream.run_id();
    gate.reached().await;
    drop(stream);
    let thread = only_thread(&rig).await;
    rig.join(&thread, &run).await;
    assert_eq!(rig.run(&thread, &run).await["status"], "interrupted");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_place() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for (message, cause) in [
        (json!({ "role": "user", "content": "hi" }), "`messages[0]`: missing field `id`"),
        (json!({ "id": "1", "role": "robot" }), "`messages[0].role`"),
        (json!({ "id": "1", "role": "user", "content": [{ "type": "smell" }] }), "`messages[0]`: a part is"),
        (json!({ "id": "1", "role": "tool", "content": "" }), "`toolCallId`"),
    ] {
        let refusal =
            rig.post("/agui/basic", json!({ "threadId": "t", "runId": "r", "messages": [message] })).await.refused(422);
        assert!(refusal.contains(cause), "{refusal}");
    }
    rig.post("/agui/nobody", json!({ "threadId": "t", "runId": "r", "messages": [] })).await.refused(404);
    assert!(all_threads(&rig).await.is_empty());
}
