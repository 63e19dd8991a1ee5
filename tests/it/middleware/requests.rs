//! The middleware that change what the model is sent, and leave the thread as it is.

use super::*;

#[tokio::test]
async fn old_results_are_cleared_from_a_long_request_only() {
    let options = "trigger: 6000, keep: 1, exclude_tools: [record]";
    let rig = rig_of(&[
        agent("all", &format!("{{context_editing: {{{options}, clear_tool_inputs: true}}}}"), ""),
        agent("enough", &format!("{{context_editing: {{{options}, clear_at_least: 10, placeholder: gone}}}}"), ""),
    ])
    .await;
    let blob = |size: u32| call("blob", json!({ "size": size }));
    for (agent, lengths, arguments) in
        [("all", [10, 9, 9, 30_000], "{}"), ("enough", [10, 4, 200, 30_000], r#"{"size":100}"#)]
    {
        let script = rig.mock.script([record("k"), blob(100), blob(200), blob(30_000)]);
        let values = rig.ask(&rig.thread().await, agent, &script).await;
        let requests = rig.mock.requests(&script);
        let results = |request: &Value| -> Vec<_> {
            let results = request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
            results.map(|result| text(&result["content"]).len()).collect()
        };
        assert_eq!(results(&requests[3]), [10, 100, 200]);
        assert_eq!(results(&requests[4]), lengths);
        assert_eq!(requests[4]["messages"][4]["tool_calls"][0]["function"]["arguments"], arguments);
        assert_eq!(texts(&values)[4].len(), 100);
    }
}

#[tokio::test]
async fn a_hidden_tool_is_found_by_search_and_still_needs_its_approval() {
    let middleware = "{tool_search: {searchable_tools: [record, 'bl*']}}";
    let rig = rig_of(&[agent("a", middleware, "interrupt_on: {record: true}")]).await;
    let inner = json!({ "name": "record", "arguments": { "key": "k" } });
    let script = rig.mock.script([
        call("tool_search", json!({ "query": "side effects" })),
        say("Found it.").and(call("call_tool", inner.clone())),
        call("call_tool", json!({ "name": "blob", "arguments": { "size": "large" } })),
    ]);
    let thread = rig.thread().await;
    let request = json!({ "assistant_id": "a", "input": user(&script), "stream_mode": "messages-tuple" });
    let frames = rig.stream(&thread, request).await.all().await;
    let chunks = payloads(&frames, "messages").into_iter().map(|data| &data[0]["tool_call_chunks"][0]["name"]);
    assert_eq!(chunks.filter_map(Value::as_str).collect::<Vec<_>>(), ["tool_search", "record"]);
    assert_eq!(streamed_text(&frames), "Found it.");

    let approval = rig.approval(&thread).await;
    assert_eq!(approval["action_requests"][0]["name"], "record");
    assert!(rig.mock.ledger("k").is_empty());
    let said = texts(&rig.approve(&approval).await);
    let found: Value = serde_json::from_str(&said[2]).unwrap();
    assert_eq!((&found[0]["name"], &found[0]["parameters"]["required"]), (&json!("record"), &json!(["key"])));
    assert!(found[1].is_null() && said[4] == "recorded k" && said[6].contains("Bad arguments"), "{said:?}");

    let requests = rig.mock.requests(&script);
    assert!(requests.iter().all(|request| request["tools"] == requests[0]["tools"]));
    assert!(!requests[0]["tools"].to_string().contains("side effect"));
    let replayed = &requests[2]["messages"][4]["tool_calls"][0]["function"];
    assert_eq!(replayed, &json!({ "name": "call_tool", "arguments": inner.to_string() }));
}
