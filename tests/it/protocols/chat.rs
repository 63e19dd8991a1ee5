use super::*;
use crate::access::site_with_keys;

on_both_databases!(a_retry_finds_the_first_tries_run_on_any_node, a_wait_leads_only_its_owner_back_to_its_thread);

const PATH: &str = "/v1/chat/completions";

fn from(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

async fn ask(api: &Api, model: &str, messages: &[Value]) -> String {
    let reply = api.post(PATH, json!({ "model": model, "messages": messages })).await.ok();
    text(&reply["choices"][0]["message"]["content"])
}

/// The text that the chunks add up to.
async fn streamed(api: &Api, model: &str, message: &str) -> String {
    let body = json!({ "model": model, "messages": [from("user", message)], "stream": true });
    let body = api.request(Method::POST, PATH).json(&body).send().await.unwrap().text().await.unwrap();
    let chunks = body.strip_suffix("data: [DONE]\n\n").unwrap().lines().filter_map(|line| line.strip_prefix("data: "));
    let content =
        |chunk: &str| Some(chunk.parse::<Value>().unwrap()["choices"][0]["delta"]["content"].as_str()?.to_owned());
    chunks.filter_map(content).collect()
}

async fn a_retry_finds_the_first_tries_run_on_any_node(engine: Engine) {
    let rig = Rig::start(engine.clone(), CONFIG).await;
    let second = other_node(&rig, &engine).await;
    let retrying = second.as_ref().unwrap_or(&rig.node).with_header("x-stainless-retry-count", "1");
    let (messages, held) = ([from("user", &rig.mock.script([record("k"), say("done")]))], rig.mock.hold("k"));
    tokio::select! {
        answer = ask(&rig, "basic", &messages) => panic!("{answer}"),
        () = held.reached() => held.open(),
    }
    assert_eq!(ask(&retrying, "basic", &messages).await, "done");
    assert_eq!(sent(&rig.mock, ["k"]), [1]);

    assert_eq!(ask(&rig, "basic", &messages).await, "done");
    assert_eq!(sent(&rig.mock, ["k"]), [2]);
    let keyed = rig.with_header("idempotency-key", "once");
    for _ in 0..2 {
        ask(&keyed, "basic", &messages).await;
    }
    assert_eq!(sent(&rig.mock, ["k"]), [3]);
}

async fn a_wait_leads_only_its_owner_back_to_its_thread(engine: Engine) {
    let rig = Rig::on(site_with_keys(engine, CONFIG).await).await;
    let question = call("ask_user", json!({ "question": "Which?", "options": ["red", "blue"] }));
    let first = [from("system", "It is 9:00."), from("user", &rig.mock.script([record("k"), question, echo()]))];
    let asked = ask(&rig.by("alice"), "basic", &first).await;
    assert!(asked.starts_with("Which?\n- red\n- blue\n"), "{asked}");
    let thread = all_threads(&rig.by("alice")).await.remove(0);
    assert_eq!(rig.site.database.number("SELECT lifetime FROM threads").await, 7 * 24 * 3600 * 1_000_000);

    let second = [from("system", "It is 9:01."), first[1].clone(), from("assistant", &asked), from("user", "blue")];
    for stranger in ["mallory", "root"] {
        assert_eq!(ask(&rig.by(stranger), "basic", &second).await, "ok");
    }
    assert_eq!(ask(&rig.by("alice"), "basic", &second).await, "blue");
    assert_eq!(only_thread(&rig.by("alice")).await, text(&thread["thread_id"]));
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

#[tokio::test]
async fn a_kept_thread_has_each_message_once_however_much_is_sent() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let kept = rig.with_header("x-thread-id", "chat 7");
    let (rules, failing) = (from("system", "Be brief."), from("user", &rig.mock.script([say("").failing(400, 9)])));
    for words in ["Hi", "Hi", "yes", "yes"] {
        ask(&kept, "basic", &[rules.clone(), from("user", words)]).await;
    }
    let mut whole = vec![rules, from("user", "yes"), from("assistant", "ok"), failing.clone()];
    for _ in 0..2 {
        assert_eq!(kept.post(PATH, json!({ "model": "basic", "messages": whole })).await.status, 424);
    }
    whole.push(from("user", "Never mind"));
    for _ in 0..2 {
        ask(&kept, "basic", &whole).await;
    }
    let expected =
        ["Be brief.", "Hi", "ok", "yes", "ok", "yes", "ok", failing["content"].as_str().unwrap(), "Never mind", "ok"];
    assert_eq!(texts(&rig.values(&only_thread(&rig).await).await), expected);
}

#[tokio::test]
async fn messages_that_are_queued_or_said_again_are_each_there_once() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (kept, gate) = (rig.with_header("x-thread-id", "t"), Gate::default());
    let slow = rig.mock.script([say("done").held(&gate)]);
    let mut whole = vec![from("system", "A"), from("system", "B")];
    for words in [&slow, "b", "c"] {
        whole.push(from("user", words));
        let body = json!({ "model": "basic", "messages": whole, "stream": true });
        kept.request(Method::POST, PATH).json(&body).send().await.unwrap();
        gate.reached().await;
    }
    gate.open();
    ask(&kept.with_header("x-stainless-retry-count", "1"), "basic", &whole).await;
    ask(&kept, "basic", &[from("system", "C"), from("assistant", "ok"), from("user", "c"), from("user", "d")]).await;
    let values = rig.values(&only_thread(&rig).await).await;
    let said = kinds(&values).into_iter().zip(texts(&values)).filter(|(kind, _)| kind != "ai").map(|(_, text)| text);
    assert_eq!(Vec::from_iter(said), ["C", &slow, "b", "c", "c", "d"]);
}

#[tokio::test]
async fn a_retry_gets_its_own_run_as_that_ended_whatever_came_since() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let kept = rig.with_header("x-thread-id", "t");
    let retrying = kept.with_header("x-stainless-retry-count", "1");
    let paying = [from("user", &rig.mock.script([record("k"), say("paid")]))];
    let failing = json!({ "model": "basic", "messages": [from("user", &rig.mock.script([say("").failing(400, 1)]))] });
    ask(&kept, "basic", &paying).await;
    for api in [&kept, &retrying] {
        assert_eq!(api.post(PATH, failing.clone()).await.status, 424);
    }
    assert_eq!((ask(&retrying, "basic", &paying).await, sent(&rig.mock, ["k"])), ("paid".into(), [1]));

    let elsewhere = rig.with_header("x-thread-id", "u").with_header("x-stainless-retry-count", "1");
    ask(&elsewhere, "basic", &paying).await;
    assert_eq!(sent(&rig.mock, ["k"]), [2]);
}

#[tokio::test]
async fn regenerating_on_a_kept_thread_does_nothing_twice() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let kept = rig.with_header("x-thread-id", "t");
    let asking =
        |key| from("user", &rig.mock.script([record(key), call("ask_user", json!({ "question": "Which?" })), echo()]));
    let mut whole = vec![from("system", ""), asking("a")];
    let mut turns = Vec::new();
    for next in [from("user", "red"), asking("b"), from("user", "blue")] {
        let mut answers = Vec::new();
        for time in ["It is 9:00.", "It is 9:01."] {
            whole[0] = from("system", time);
            answers.push(ask(&kept, "basic", &whole).await);
        }
        assert_eq!(answers[0], answers[1]);
        turns.push(whole.clone());
        whole.extend([from("assistant", &answers[0]), next]);
    }
    let earlier = kept.post(PATH, json!({ "model": "basic", "messages": turns[1] })).await;
    assert!(earlier.status == 400 && earlier.body.to_string().contains("has gone on since"));
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 1]);

    let edited = [&turns[2][..4], &[from("assistant", "red"), from("user", "Something else")]].concat();
    assert_eq!(ask(&kept, "basic", &edited).await, "ok");
}

#[tokio::test]
async fn a_conversation_stays_on_the_thread_of_its_kept_call() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let mut whole = vec![from("user", &rig.mock.script([record("k")]))];
    for words in ["Meanwhile", "Did it go through?"] {
        let answer = ask(&rig, "keeper", &whole).await;
        whole.extend([from("assistant", &answer), from("user", words)]);
    }
    let thread = only_thread(&rig).await;
    rig.approve(&rig.approval(&thread).await).await;
    ask(&rig, "keeper", &whole).await;
    let request = rig.mock.requests("").pop().unwrap().to_string();
    assert!(request.contains("recorded k") && request.contains("Did it go through?"), "{request}");
}

#[tokio::test]
async fn a_failed_turn_of_a_kept_thread_goes_on_where_it_stopped() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let kept = rig.with_header("x-thread-id", "t");
    let messages = [from("user", &rig.mock.script([record("k"), say("done").failing(400, 1)]))];
    assert_eq!(kept.post(PATH, json!({ "model": "basic", "messages": messages })).await.status, 424);
    assert_eq!(ask(&kept, "basic", &messages).await, "done");
    assert_eq!(sent(&rig.mock, ["k"]), [1]);
}

#[tokio::test]
async fn a_stream_parts_its_replies_and_says_when_one_broke_off() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let script = rig.mock.script([say("Looking.").and(record("k")), tokens(3).cut_after(2, 1)]);
    assert_eq!(streamed(&rig, "basic", &script).await, "Looking.\n\nt0 t1 \n\n[This reply broke off.]\n\nt0 t1 t2 ");
}

#[tokio::test]
async fn an_agent_with_a_response_format_answers_in_json_alone() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let script = rig.mock.script([say("Counting.").and(call("answer", json!({ "n": 3 })))]);
    assert_eq!(streamed(&rig, "typed", &script).await, r#"{"n":3}"#);
    assert_eq!(ask(&rig, "typed", &[from("user", &script)]).await, r#"{"n":3}"#);
}

#[tokio::test]
async fn every_refusal_has_the_apis_own_shape() {
    let rig = Rig::on(
        site_with_keys(Engine::Sqlite, &format!("quotas: [{{per: user, period: day, model_calls: 1}}]{CONFIG}")).await,
    )
    .await;
    let refusal = async |api: &Api, change: Value| {
        let mut body = json!({ "model": "basic", "messages": [from("user", "Hi")] });
        body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let Reply { status, body, .. } = api.post(PATH, body).await;
        format!("{status} {} {}", text(&body["error"]["type"]), text(&body["error"]["message"]))
    };
    let alice = rig.by("alice");
    for (api, change, start) in [
        (&rig.node.api, json!({}), "401 authentication_error"),
        (&rig.by("carol"), json!({}), "403 permission_error"),
        (&alice, json!({ "model": "nobody" }), "404 invalid_request_error"),
        (&alice, json!({ "messages": [] }), "400 invalid_request_error `messages`"),
        (
            &alice,
            json!({ "messages": [{ "role": "robot", "content": "" }] }),
            "400 invalid_request_error `messages[0]`",
        ),
        (&alice, json!({ "n": 2 }), "400 invalid_request_error `n`"),
        (&alice, json!({ "tool_choice": "required" }), "400 invalid_request_error `tool_choice`"),
        (
            &alice,
            json!({ "response_format": { "type": "json_object" } }),
            "400 invalid_request_error `response_format`",
        ),
        (&alice, json!({ "tools": [{ "function": { "name": "record" } }] }), "400 invalid_request_error `tools[0]`"),
    ] {
        let refusal = refusal(api, change).await;
        assert!(refusal.starts_with(start), "{refusal}");
    }
    ask(&alice, "basic", &[from("user", "Hi")]).await;
    assert!(refusal(&alice, json!({})).await.starts_with("429 rate_limit_error"));
}
