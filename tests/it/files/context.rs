//! Eviction, summarization and the recovery from a request that is too long.

use super::*;

on_both_databases!(a_thread_keeps_every_message_through_three_summaries_and_a_restart);

const CONFIG: &str = "
agents:
  tight:
    model: {name: 'mock:ctx-16000', context_window: 16000}
    tools: [blob]
  unaware:
    model: mock:ctx-16000
    tools: [blob]
  frozen:
    model: {name: 'mock:ctx-16000', context_window: 16000}
    tools: [blob]
    backend: {read_only: true}
  brief:
    model: mock-anthropic:claude-sonnet-4-6
    tools: [blob]
    backend: {artifacts_root: /scratch}
    middleware:
      - filesystem: {tool_token_limit_before_evict: 100, human_message_token_limit_before_evict: null}
      - summarization:
          trigger: [{messages: 12}, {tokens: 900000}]
          keep: {messages: 3}
          model: mock:writer
          summary_prompt: Be brief.
          compact_tool: true
  writer:
    model: mock:plain
    middleware:
      - summarization: {truncate_args: {trigger: {messages: 4}, keep: {messages: 2}}}
";

fn blob(size: usize) -> Step {
    call("blob", json!({ "size": size }))
}

fn under(values: &Value, folder: &str) -> Vec<String> {
    let files = values["files"].as_object().into_iter().flatten();
    files.filter(|(path, _)| path.starts_with(folder)).map(|(_, file)| text(&file["content"])).collect()
}

async fn a_thread_keeps_every_message_through_three_summaries_and_a_restart(engine: Engine) {
    let mut rig = Rig::start(engine, CONFIG).await;
    let thread = rig.thread().await;
    let ten_at_once = (1..10).fold(blob(900), |reply, _| reply.and(blob(900)));
    let script = rig.mock.script(vec![ten_at_once; 14]);
    let values = rig.ask(&thread, "tight", &script).await;

    let summaries = rig.mock.requests("").len();
    assert!(summaries >= 3, "{summaries}");
    assert_eq!(rig.mock.requests(&script).len(), 15, "the provider refuses a cut among one reply's results");
    let results: [_; 140] = outcomes(&values);
    let last = rig.mock.requests(&script).pop().unwrap().to_string();
    let [history] = under(&values, "/conversation_history/").try_into().unwrap();
    for result in &results {
        let start = &result.ok()[..31];
        assert_eq!((result.text.len(), history.matches(start).count() + last.matches(start).count()), (900, 1));
    }

    rig.restart().await;
    assert_eq!(rig.values(&thread).await, values);
    let next = rig.mock.script([say("done")]);
    rig.ask(&thread, "tight", &next).await;
    let request = rig.mock.requests(&next)[0].to_string();
    assert!(request.contains("<summary>") && !request.contains(&results[0].text[..31]));
}

#[tokio::test]
async fn the_options_choose_when_how_and_by_whom_a_summary_is_made() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let image = json!({ "type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png" });
    let script =
        rig.mock.script((0..7).map(|n| blob(400 + n / 6).thinking(&format!("thought-{n}"))).chain([say("done")]));
    let input = json!({ "messages": [{ "role": "user", "content": [image] }, { "role": "user", "content": script }] });
    let thread = rig.thread().await;
    let request = json!({ "assistant_id": "brief", "input": input, "stream_mode": "messages-tuple" });
    let frames = rig.stream(&thread, request).await.all().await;

    assert!(frames.iter().filter_map(Frame::token).all(|token| token != "ok"), "a summary is not streamed");
    let [summary] = rig.mock.requests("").try_into().unwrap();
    assert_eq!((&summary["model"], &summary["tools"]), (&json!("writer"), &Value::Null));
    assert!(text(&summary["messages"][0]["content"]).ends_with("Be brief."));
    let last = rig.mock.requests(&script).pop().unwrap();
    assert_eq!(last["messages"].as_array().unwrap().len(), 9, "the summary, two kept turns and two new ones");
    assert_eq!([4, 5].map(|n| last.to_string().contains(&format!("signed:thought-{n}"))), [false, true]);
    let values = rig.values(&thread).await;
    assert_eq!(under(&values, "/scratch/conversation_history/media/"), ["iVBORw0KGgo="]);
    assert_eq!(under(&values, "/scratch/large_tool_results/").iter().map(String::len).collect::<Vec<_>>(), [401]);
}

#[tokio::test]
async fn the_model_can_compact_once_half_the_trigger_is_reached() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let compact = || call("compact_conversation", json!({}));
    let script = rig.mock.script([compact(), ls("/"), ls("/"), compact(), say("done")]);
    let values = rig.ask(&rig.thread().await, "brief", &script).await;

    let [early, _, _, later] = outcomes(&values);
    early.says("nothing to do");
    later.says("5 earlier messages");
    assert_eq!(rig.mock.requests(&script).pop().unwrap()["messages"].as_array().unwrap().len(), 5);
    assert_eq!(texts(&values).len(), 10);
}

#[tokio::test]
async fn old_arguments_are_shortened_in_the_request_only() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (old, new) = ("o".repeat(2_001), "n".repeat(2_001));
    let script = rig.mock.script([write("/old", &old), write("/new", &new)]);
    let values = rig.ask(&rig.thread().await, "writer", &script).await;

    let last = rig.mock.requests(&script).pop().unwrap().to_string();
    assert_eq!([&old[..20], &old[..21], &new].map(|text| last.contains(text)), [true, false, true]);
    assert_eq!(values["messages"][1]["tool_calls"][0]["args"]["content"], old);
}

#[tokio::test]
async fn a_run_recovers_from_overflows_when_the_window_is_unknown() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let thread = rig.thread().await;
    let script = rig.mock.script(vec![blob(3_500); 30].into_iter().chain([blob(70_000), say("done")]));
    let values = rig.ask(&thread, "unaware", &script).await;
    assert_eq!(answer(&values), "done");
    assert_eq!(under(&values, "/large_tool_results/").iter().map(String::len).collect::<Vec<_>>(), [70_000]);

    let huge = "filler words here\n".repeat(5_000);
    let values = rig.ask(&thread, "unaware", &huge).await;
    assert_eq!(texts(&values).last_chunk(), Some(&[huge.clone(), "ok".into()]));
    assert!(under(&values, "/conversation_history/").contains(&huge));
}

#[tokio::test]
async fn no_single_message_makes_a_thread_unusable_even_if_nothing_can_be_saved() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    for agent in ["tight", "frozen", "unaware"] {
        let (thread, huge) = (rig.thread().await, "filler words here\n".repeat(12_000));
        let script = rig.mock.script([blob(90_000), write("/big", &huge), read("/page"), say("done")]);
        assert_eq!(answer(&rig.ask(&thread, agent, &huge).await), "ok", "{agent}");
        let values = send(&rig, &thread, agent, &script, json!({ "/page": "x".repeat(79_000) })).await;

        assert_eq!(answer(&values), "done", "{agent}");
        assert_eq!(texts(&values)[0], huge);
        let [result, _, page] = outcomes(&values);
        assert_eq!(result.text.len() == 90_000, agent == "frozen", "what was not saved stays in the thread");
        page.says("Read the rest of /page");
    }
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_fails_the_run_with_the_cause() {
    let config = "agents: {tiny: {model: {name: 'mock:plain', context_window: 500}}}";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let failure = &rig.ask(&rig.thread().await, "tiny", "hello").await["__error__"];
    assert_eq!(failure["error"], "ContextOverflowError");
    assert!(text(&failure["message"]).contains("the prompt and tools"), "{failure}");
}
