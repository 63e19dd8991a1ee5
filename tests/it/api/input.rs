//! Messages, files and keys on their way in.

use super::*;

on_both_databases!(a_nul_comes_back_as_it_went_in);

async fn a_nul_comes_back_as_it_went_in(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let metadata = json!({ "a\0": "b\0" });
    let thread = text(&rig.post("/threads", json!({ "metadata": metadata })).await.ok()["thread_id"]);
    let input = json!({ "messages": "a\0b", "files": { "/f": "c\0d" } });
    rig.wait(&thread, json!({ "assistant_id": "basic", "input": input })).await;
    rig.restart().await;

    let found = rig.post("/threads/search", json!({ "metadata": metadata })).await.ok();
    assert_eq!(texts(&found[0]["values"])[0], "a\0b");
    assert_eq!(found[0]["values"]["files"]["/f"]["content"], "c\0d");
    let item = json!({ "namespace": ["a"], "key": "k\0", "value": {} });
    assert!(rig.send(reqwest::Method::PUT, "/store/items", item).await.refused(422).contains("U+0000"));
}

#[tokio::test]
async fn every_spelling_gets_an_id_that_it_keeps() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let messages = json!([
        "bare",
        ["developer", "pair"],
        { "lc": 1, "type": "constructor", "id": ["langchain_core", "messages", "HumanMessage"], "kwargs": { "content": "made" } },
        { "role": "assistant", "tool_calls": [{ "id": "c", "function": { "name": "blob", "arguments": "{\"size\"" } }] },
        { "role": "tool", "tool_call_id": "c", "content": "no", "status": "error", "id": null },
        { "type": "human", "content": "extra", "name": "ann", "mood": "fine", "additional_kwargs": { "a": 1 } },
    ]);
    let values = rig.wait(&thread, json!({ "assistant_id": "basic", "input": { "messages": messages } })).await;

    assert_eq!(kinds(&values), ["human", "system", "human", "ai", "tool", "human", "ai"]);
    assert_eq!(
        each(&values, "id").iter().filter(|id| id.len() == 36).collect::<std::collections::HashSet<_>>().len(),
        7
    );
    let messages = &values["messages"];
    assert_eq!(messages[3]["invalid_tool_calls"][0]["args"], "{\"size\"");
    assert_eq!(messages[4]["status"], "error");
    assert_eq!(
        (&messages[5]["name"], &messages[5]["additional_kwargs"]),
        (&json!("ann"), &json!({ "a": 1, "mood": "fine" }))
    );
    assert!(messages[6]["usage_metadata"]["total_tokens"].as_u64() > Some(0));
    assert_eq!(rig.values(&thread).await, values, "the state has the same ids, and the usage");

    let copy = rig.thread().await;
    rig.post(&format!("/threads/{copy}/state"), json!({ "values": values })).await.ok();
    assert_eq!(rig.values(&copy).await, values, "whatever goes out can come back in");
}

#[tokio::test]
async fn files_are_normalized_and_readable() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let files = json!({
        "bare.md": "as text",
        "//lines": { "content": ["one", "two"], "created_at": "2026-01-02T03:04:05" },
    });
    let script = rig.mock.script([call("read_file", json!({ "file_path": "/bare.md" })), echo()]);
    let request = json!({ "assistant_id": "basic", "input": { "messages": script, "files": files } });
    let values = rig.post("/runs/wait", request).await.ok();

    assert!(answer(&values).contains("as text"));
    assert_eq!(values["files"]["/bare.md"]["encoding"], "utf-8");
    assert_eq!(values["files"]["/lines"]["content"], "one\ntwo");
    assert_eq!(values["files"]["/lines"]["created_at"], "2026-01-02T03:04:05.000000+00:00");
}

#[tokio::test]
async fn each_spelling_of_an_image_reaches_the_provider_converted() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let url = "data:image/png;base64,AAAA";
    let content = json!([
        { "type": "image_url", "image_url": { "url": url } },
        { "type": "image", "mime_type": "image/png", "base64": "AAAA" },
        { "type": "image", "mimeType": "image/png", "data": "AAAA", "metadata": { "name": "a.png" } },
    ]);
    let input = json!({ "messages": { "role": "user", "content": content } });
    let values = rig.post("/runs/wait", json!({ "assistant_id": "basic", "input": input })).await.ok();

    assert_eq!(values["messages"][0]["content"], content);
    let sent = rig.mock.requests("").remove(0);
    let image = json!({ "url": url });
    assert_eq!(column(&items(&sent["messages"]).last().unwrap()["content"], "image_url"), json!([image, image, image]));
}

#[tokio::test]
async fn declared_keys_and_the_context_are_checked() {
    let config = "
agents:
  typed:
    model: mock:plain
    state:
      notes: {reducer: append, schema: {type: array, items: {type: string}}}
      hidden: {private: true}
    context_schema: {type: object, properties: {tenant: {type: string}}, required: [tenant], additionalProperties: false}
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let thread = rig.thread().await;
    let path = format!("/threads/{thread}/runs/wait");
    let run = |input: Value, context: Value| json!({ "assistant_id": "typed", "input": input, "context": context });
    let tenant = json!({ "tenant": "a" });

    assert!(rig.post(&path, run(user("hi"), json!({}))).await.refused(422).contains("tenant"));
    assert!(rig.post(&path, run(json!({ "notes": [1] }), tenant.clone())).await.refused(422).contains("`notes`"));
    let input = json!({ "messages": "hi", "notes": ["one"], "todos": [], "hidden": 1, "unknown": 1 });
    let values = rig.post(&path, run(input, tenant)).await.ok();
    assert_eq!(values.as_object().unwrap().keys().collect::<Vec<_>>(), ["messages", "files", "notes"]);

    let older = json!({ "configurable": { "tenant": "a", "thread_id": thread } });
    let request = json!({ "assistant_id": "typed", "input": { "notes": ["two"] }, "config": older });
    assert_eq!(rig.wait(&thread, request).await["notes"], json!(["one", "two"]));
    let schemas = rig.get("/assistants/typed/schemas").await.ok();
    assert_eq!(schemas["input_schema"]["properties"]["notes"]["type"], "array");
    assert_eq!(schemas["state_schema"]["properties"].get("hidden"), None);
    assert_eq!(schemas["context_schema"]["required"], json!(["tenant"]));
}

#[tokio::test]
async fn a_clients_own_stand_in_for_a_result_gets_no_second_one() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = paused(&rig, "k").await;
    let call = rig.values(&thread).await["messages"][1]["tool_calls"][0]["id"].take();
    let stand_in = json!({ "type": "tool", "id": "do-not-render-1", "tool_call_id": call, "content": "skipped" });
    let values =
        rig.wait(&thread, json!({ "assistant_id": "guarded", "input": { "messages": [stand_in, "go on"] } })).await;
    assert_eq!(texts(&values)[2..], ["skipped", "go on", "ok"]);
}
