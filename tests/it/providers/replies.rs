//! Replies that are empty, cut, refused or endless, and what is counted of them.

use std::{convert::Infallible, time::Duration};

use axum::body::Body;
use futures_util::{StreamExt, stream};

use super::*;

const PLAIN: &str = "agents: {a: {model: 'p:m', tools: [record], outage_timeout: 600}}";

fn words(text: &str) -> Value {
    json!({ "content": text })
}

fn is_for_summary(body: &str) -> bool {
    !body.contains(r#""tools":["#)
}

#[tokio::test]
async fn a_reply_without_an_answer_fails_with_its_reason_and_is_no_outage() {
    let cases: [(&str, Answering, &str, usize); 8] = [
        ("gemini", || events(&[json!({ "candidates": [{ "finishReason": "MALFORMED_RESPONSE" }] })]), "gave up", 2),
        ("openai-chat", || chat_says(json!({ "reasoning_content": "Hm." })), "gave an empty reply", 2),
        ("openai-chat", || chat_says(words(" \n")), "gave an empty reply", 2),
        ("openai-chat", || chat_says(words("<think>Hm.</think>\n")), "gave an empty reply", 2),
        ("openai-chat", || chat_ends(json!({ "reasoning_content": "Hm." }), "length"), "raise `max_tokens`", 1),
        ("openai-chat", || chat_ends(words("<think>First I"), "length"), "raise `max_tokens`", 1),
        ("anthropic", || claude_ends(json!({ "type": "text", "text": "" }), "refusal"), "refused to answer", 1),
        ("gemini", || events(&[json!({ "candidates": [{ "finishReason": "SAFETY" }] })]), "refused to answer", 1),
    ];
    for (api, reply, reason, requests) in cases {
        let provider = Provider::answering(vec![reply]).await;
        let rig = Rig::start(Engine::Sqlite, &provider.config(api, PLAIN)).await;
        let told = failure(&rig.ask(&rig.thread().await, "a", "hi").await);
        assert!(told.contains(reason) && provider.seen().len() == requests, "{told}");
    }
}

#[tokio::test]
async fn a_model_that_stumbles_is_asked_again() {
    let stumbles: [Answering; 2] = [
        || chat_says(json!({})),
        || (StatusCode::BAD_REQUEST, Json(json!({ "error": { "code": "tool_use_failed" } }))).into_response(),
    ];
    for stumble in stumbles {
        let provider = Provider::answering(vec![stumble, || chat_says(words("hello"))]).await;
        let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", PLAIN)).await;
        assert_eq!(texts(&rig.ask(&rig.thread().await, "a", "hi").await), ["hi", "hello"]);
    }
}

#[tokio::test]
async fn a_model_may_have_nothing_to_add_to_what_it_said_with_its_calls() {
    let with_call = || {
        let call = json!({ "index": 0, "function": { "name": "record", "arguments": r#"{"key": "k"}"# } });
        chat_says(json!({ "content": "Saved.", "tool_calls": [call] }))
    };
    let provider = Provider::answering(vec![with_call, || chat_says(json!({}))]).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", PLAIN)).await;
    assert_eq!(texts(&rig.ask(&rig.thread().await, "a", "hi").await), ["hi", "Saved.", "recorded k", ""]);
}

#[tokio::test]
async fn whoever_takes_a_cut_reply_for_an_answer_is_told() {
    let provider = Provider::start(|body| match body.contains("delegate") && !body.contains(r#""role":"tool""#) {
        true => chat_calls("task", json!({ "subagent_type": "general-purpose", "description": "Count." })),
        false => chat_ends(words("1, 2,"), "length"),
    })
    .await;
    let typed = "{model: {name: 'p:m', structured_output: true}, response_format: {type: object}}";
    let config = provider.config("openai-chat", &format!("agents: {{a: {{model: 'p:m'}}, typed: {typed}}}"));
    let rig = Rig::start(Engine::Sqlite, &config).await;
    const CUT: &str = "cut off at the model's output limit";

    let values = rig.ask(&rig.thread().await, "a", "delegate").await;
    assert!(texts(&values)[2].starts_with("1, 2,") && texts(&values)[2].contains(CUT), "{values}");
    assert_eq!(values["messages"][3]["response_metadata"]["finish_reason"], "length");
    assert!(failure(&rig.ask(&rig.thread().await, "typed", "hi").await).contains(CUT));

    let run = harnessd(rig.site.folder.path()).args(["run", "a", "hi", "--json", "--url", &rig.url]).output().await;
    let printed: Value = serde_json::from_slice(&run.unwrap().stdout).unwrap();
    assert!(text(&printed["incomplete"]).contains(CUT), "{printed}");
}

#[tokio::test]
async fn a_summary_that_is_not_whole_is_not_stored_and_the_run_goes_on() {
    let bad_summaries: [Answering; 4] = [
        || chat_says(json!({ "reasoning_content": "Hm." })),
        || chat_ends(words("The user beg"), "length"),
        || chat_says(json!({ "refusal": "I cannot." })),
        || refuses(StatusCode::BAD_REQUEST, "no"),
    ];
    for summary in bad_summaries {
        let provider =
            Provider::start(move |body| if is_for_summary(body) { summary() } else { chat_says(words("ok")) });
        let provider = provider.await;
        let early =
            "agents: {a: {model: 'p:m', middleware: [{summarization: {trigger: {messages: 3}, keep: {messages: 1}}}]}}";
        let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", early)).await;
        let thread = rig.thread().await;
        for message in ["The code is PLUM.", "And?"] {
            assert_eq!(answer(&rig.ask(&thread, "a", message).await), "ok");
        }
        let seen = provider.seen();
        assert!(is_for_summary(&seen[1].body) && seen.last().unwrap().body.contains("The code is PLUM."));
    }
}

#[tokio::test]
async fn a_summary_that_is_cut_is_asked_for_again_shorter() {
    let provider = Provider::start(|body| match (is_for_summary(body), body.contains("Use at most 50 words")) {
        (true, false) => chat_ends(words(&"wordy ".repeat(100)), "length"),
        (true, true) => chat_says(words("In short.")),
        (false, _) => chat_says(words("ok")),
    })
    .await;
    let early =
        "agents: {a: {model: 'p:m', middleware: [{summarization: {trigger: {messages: 3}, keep: {messages: 1}}}]}}";
    let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", early)).await;
    let thread = rig.thread().await;
    for message in ["one", "two"] {
        rig.ask(&thread, "a", message).await;
    }
    assert!(provider.seen().pop().unwrap().body.contains("In short."));
}

#[tokio::test]
async fn personal_data_is_taken_out_of_a_replys_citations_too() {
    let cited = || {
        let citation = json!({ "type": "web_search_result_location", "cited_text": "Write to ann@example.com" });
        claude_ends(json!({ "type": "text", "text": "Write to her.", "citations": [citation] }), "end_turn")
    };
    let provider = Provider::answering(vec![cited]).await;
    let agent = "agents: {a: {model: 'p:m', middleware: [{pii: {pii_type: email, apply_to_output: true}}]}}";
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", agent)).await;
    let values = rig.ask(&rig.thread().await, "a", "hi").await;
    assert_eq!(values["messages"][1]["content"][0]["annotations"][0]["cited_text"], "Write to [REDACTED_EMAIL]");
}

#[tokio::test]
async fn a_search_that_was_cut_off_is_not_sent_back_without_its_result() {
    let cut = || {
        let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        events(&[
            start(0, json!({ "type": "text", "text": "Looking." })),
            start(1, json!({ "type": "server_tool_use", "id": "s1", "name": "web_search", "input": {} })),
            json!({ "type": "message_delta", "delta": { "stop_reason": "max_tokens" } }),
            json!({ "type": "message_stop" }),
        ])
    };
    let provider = Provider::answering(vec![cut, || claude_says("ok")]).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", PLAIN)).await;
    let thread = rig.thread().await;
    for message in ["search", "well?"] {
        rig.ask(&thread, "a", message).await;
    }
    assert_eq!(provider.bodies()[1]["messages"][1]["content"], json!([{ "type": "text", "text": "Looking." }]));
}

#[tokio::test]
async fn a_subagents_report_names_its_sources_and_is_no_mere_opening_remark() {
    let task = || {
        let input = json!({ "subagent_type": "general-purpose", "description": "Find out." });
        claude_ends(json!({ "type": "tool_use", "name": "task", "input": input }), "tool_use")
    };
    let cited = || {
        let citation = json!({ "type": "web_search_result_location", "url": "https://example.com/tides" });
        claude_ends(json!({ "type": "text", "text": "At noon.", "citations": [citation] }), "end_turn")
    };
    let remark = || {
        let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        let blocks = [json!({ "type": "text", "text": "Let me look." }), json!({ "type": "tool_use", "name": "ls" })];
        events(&[start(0, &blocks[0]), start(1, &blocks[1]), json!({ "type": "message_stop" })])
    };
    let provider = Provider::answering(vec![task, cited, task, remark, || claude_says(""), || claude_says("ok")]).await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", PLAIN)).await;
    let said = texts(&rig.ask(&rig.thread().await, "a", "hi").await);
    assert_eq!(said[2], "At noon.\n\nSources:\n- https://example.com/tides");
    assert_eq!(said[4], "Let me look.\n\n[It said this before its last calls, and nothing after them.]");
}

#[tokio::test]
async fn a_window_that_fills_up_in_mid_reply_leads_to_a_summary() {
    let provider = Provider::start(|body| match body.contains("long ago") && body.contains("second") {
        true if !is_for_summary(body) => {
            claude_ends(json!({ "type": "text", "text": "Hal" }), "model_context_window_exceeded")
        }
        _ => claude_says("Whole."),
    })
    .await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", PLAIN)).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "a", &"long ago ".repeat(200)).await;
    assert_eq!(answer(&rig.ask(&thread, "a", "second").await), "Whole.");
}

/// A response that sends this event over and over.
fn endless(event: &'static str) -> Response {
    let events = stream::repeat(event).then(async |event| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok::<_, Infallible>(event)
    });
    Body::from_stream(events).into_response()
}

#[tokio::test]
async fn a_reply_that_never_ends_is_given_up() {
    let cases = [
        (": busy\n\n", "read_timeout: 0.5", "only comments"),
        ("data: {}\n\n", "reply_timeout: 0.5", "`reply_timeout`"),
    ];
    for (event, setting, reason) in cases {
        let provider = Provider::start(move |_| endless(event)).await;
        let config = provider.config("openai-chat", "agents: {a: {model: 'p:m'}}");
        let rig =
            Rig::start(Engine::Sqlite, &config.replace("max_retries: 1", &format!("max_retries: 0, {setting}"))).await;
        let told = failure(&rig.ask(&rig.thread().await, "a", "hi").await);
        assert!(told.contains(reason), "{told}");
    }
}

#[tokio::test]
async fn the_tokens_of_a_reply_that_is_sent_again_or_cancelled_are_counted() {
    const BEGUN: &str = concat!(
        r#"data: {"type": "message_start", "message": {"usage": {"input_tokens": 1000}}}"#,
        "\n\n",
        r#"data: {"type": "content_block_delta", "delta": {"text": "So"}}"#,
        "\n\n"
    );
    let provider = Provider::answering(vec![|| BEGUN.into_response(), || claude_says("ok"), || endless(BEGUN)]).await;
    let priced = "prices: {'p:m': {input: 1000, output: 0, tiers: [{above: 500, input: 2000, output: 0}]}}";
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", &format!("{priced}\n{PLAIN}"))).await;
    let thread = rig.thread().await;
    let spent = async |run: &str| {
        let total = &rig.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok()["total"];
        json!([total["input_tokens"], total["cost"]])
    };

    let retried = rig.begin(&thread, "a", "hi").await;
    assert_eq!(answer(&rig.join(&thread, &retried).await), "ok");
    assert_eq!(spent(&retried).await, json!([1100, 2.1]));

    let request = json!({ "assistant_id": "a", "input": user("more"), "stream_mode": "messages-tuple" });
    let mut events = rig.stream(&thread, request).await;
    events.until(|frame| frame.token() == Some("So")).await;
    rig.cancel(&thread, &events.run_id(), "interrupt").await;
    assert_eq!(spent(&events.run_id()).await, json!([1000, 2.0]));
}

#[tokio::test]
async fn old_arguments_are_shortened_in_steps_so_that_the_prefix_holds() {
    const CALLS: usize = 34;
    let provider = Provider::start(|body| match body.matches(r#""role":"tool""#).count() {
        CALLS => chat_says(words("done")),
        made => chat_calls("write_file", json!({ "file_path": format!("/{made}"), "content": "x".repeat(2100) })),
    })
    .await;
    let rig = Rig::start(Engine::Sqlite, &provider.config("openai-chat", PLAIN)).await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "a", "write").await), "done");

    let sent: Vec<_> = provider.bodies().iter().map(|body| body["messages"].as_array().unwrap().clone()).collect();
    assert_eq!(sent.windows(2).filter(|pair| !pair[1].starts_with(&pair[0])).count(), 2);
}
