use proptest::prelude::*;

use super::*;

fn reads_its_sample<D: Dialect>(events: &[Value], cache_write: u64) {
    let (reply, deltas) = read::<D>(&sse(events)).unwrap();
    let generation = reply.generation().unwrap();
    assert_eq!(reply.text(), "Voilà 🦀");
    assert_eq!(generation.calls, [call("c1", "add", json!({ "a": 1 })), call("c2", "add", json!({ "a": 2 }))]);
    assert_eq!(generation.finish, Some(Finish::ToolCalls));
    assert_eq!(generation.usage, Some(Usage { input: 100, output: 20, cache_read: 60, cache_write, reasoning: 5 }));
    let thoughts =
        deltas.iter().filter_map(|delta| if let Delta::Reasoning(text) = delta { Some(&**text) } else { None });
    assert_eq!(thoughts.collect::<String>(), "Let me see.");
}

#[test]
fn each_api_is_read_wherever_its_stream_is_split() {
    reads_its_sample::<Chat>(&samples::chat(), 0);
    reads_its_sample::<Anthropic>(&samples::anthropic(), 30);
    reads_its_sample::<Responses>(&samples::responses(), 0);
    reads_its_sample::<Gemini>(&samples::gemini(), 0);
}

#[test]
fn a_stream_that_ends_before_its_last_event_has_failed() {
    fn check<D: Dialect>(events: &[Value]) {
        let request = request(&remote::<D>("vllm:m", json!({})), &[]);
        let stream = sse(events);
        for end in 0..stream.trim_end().len() {
            let read = read_chunks::<D>(&request, [&stream.as_bytes()[..end]]);
            assert_eq!(read.unwrap_err().kind, ModelErrorKind::Transient, "{} cut at {end}", D::API);
        }
    }
    check::<Chat>(&samples::chat()[..10]);
    check::<Anthropic>(&samples::anthropic());
    check::<Responses>(&samples::responses());
    check::<Gemini>(&samples::gemini());
}

#[test]
fn events_are_framed_in_every_way_that_sse_allows() {
    let stream = ": OPENROUTER PROCESSING\n\nevent: x\nid: 1\ndata:\n\n\
        data:{\"choices\":[{\"delta\":\ndata: {\"content\":\"é\"}}]}\n\ndata: [DONE]";
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(read::<Chat>(&stream.replace('\n', ending)).unwrap().0.text(), "é", "{ending:?}");
    }
}

#[test]
fn an_endless_event_is_refused() {
    let (request, block) = (request(&remote::<Chat>("vllm:m", json!({})), &[]), vec![b'x'; 1 << 20]);
    let failure = read_chunks::<Chat>(&request, std::iter::repeat(&block[..])).unwrap_err();
    assert_eq!(failure, Failure::refused("sent an event of more than 32 MiB"));
}

#[test]
fn a_success_that_is_no_stream_says_so() {
    assert!(read::<Chat>("<html>\n\nWelcome</html>").unwrap_err().what.contains("`base_url`"));
    assert!(read::<Chat>(r#"{"error":{"message":"no credit","code":402}}"#).unwrap_err().what.ends_with("no credit"));
}

/// The calls that these tool call deltas make, one delta to a chunk.
fn chat_calls(deltas: Value, finish: &str) -> Vec<ToolCall> {
    let chunks = deltas.as_array().unwrap().iter().map(|delta| chunk(json!({ "tool_calls": [delta] }), None));
    let events: Vec<_> = chunks.chain([chunk(json!({}), Some(finish))]).collect();
    read::<Chat>(&sse(&events)).unwrap().0.calls().to_vec()
}

#[test]
fn chat_calls_are_told_apart_however_a_server_marks_them() {
    let (f, g) = (json!({ "name": "f", "arguments": "{\"a\":" }), json!({ "name": "g", "arguments": "{}" }));
    let (rest, nameless) = (json!({ "arguments": "1}" }), json!({ "name": "", "arguments": "1}" }));
    let servers = json!({
        "every index is 0": [{ "index": 0, "id": "a", "function": f }, { "index": 0, "function": rest }, { "index": 0, "id": "b", "function": g }],
        "no index": [{ "id": "a", "function": f }, { "function": rest }, { "id": "b", "function": g }],
        "no id": [{ "index": 3, "function": f }, { "index": 7, "function": g }, { "index": 3, "function": rest }],
        "neither": [{ "function": f }, { "function": rest }, { "function": g }],
        "empty id and name later": [{ "index": 0, "id": "a", "function": f }, { "index": 0, "id": "", "function": nameless }, { "index": 1, "id": "b", "function": g }],
        "id on every delta": [{ "index": 0, "id": "a", "function": f }, { "index": 0, "id": "a", "function": rest }, { "index": 1, "id": "b", "function": g }],
        "one id for both": [{ "index": 0, "id": "a", "function": f }, { "index": 0, "function": rest }, { "index": 1, "id": "a", "function": g }],
        "name after id": [{ "index": 0, "id": "a" }, { "index": 0, "function": f }, { "index": 0, "function": rest }, { "index": 1, "id": "b", "function": g }],
        "arguments as an object or absent": [{ "id": "a", "function": { "name": "f", "arguments": { "a": 1 } } }, { "id": "b", "function": { "name": "g" } }],
    });
    for (server, deltas) in servers.as_object().unwrap() {
        let calls = chat_calls(deltas.clone(), "stop");
        assert_eq!(calls, [call(&calls[0].id, "f", json!({ "a": 1 })), call(&calls[1].id, "g", json!({}))], "{server}");
        assert!(!calls[0].id.is_empty() && calls[0].id != calls[1].id, "{server}");
    }
}

#[test]
fn a_name_that_comes_in_pieces_makes_one_call() {
    let tools = ["read", "read_file", "ls"].map(|name| ToolSpec::new(name, "", json!({})).into());
    let request = ModelRequest { tools: tools.into(), ..request(&remote::<Chat>("vllm:m", json!({})), &[]) };
    let piece =
        |index, name, arguments| json!({ "index": index, "function": { "name": name, "arguments": arguments } });
    for (pieces, names) in [
        (vec![piece(0, "re", ""), piece(0, "ad", ""), piece(0, "_file", "{}")], vec!["read_file"]),
        (vec![piece(0, "read", ""), piece(0, "", "{}")], vec!["read"]),
        (vec![piece(0, "read", ""), piece(0, "read", "{}")], vec!["read"]),
        (vec![piece(0, "read", ""), piece(0, "ls", "{}")], vec!["read", "ls"]),
        (vec![piece(0, "read", ""), piece(1, "", ""), piece(1, "read", "")], vec!["read", "read"]),
    ] {
        let mut events: Vec<_> = pieces.iter().map(|piece| chunk(json!({ "tool_calls": [piece] }), None)).collect();
        events.push(json!("[DONE]"));
        let (reply, _) = read_for::<Chat>(&request, &sse(&events)).unwrap();
        assert_eq!(reply.calls().iter().map(|call| &*call.name).collect::<Vec<_>>(), names, "{pieces:?}");
    }
}

#[test]
fn a_call_id_that_the_thread_has_used_is_replaced() {
    let mut request = request(&remote::<Chat>("vllm:m", json!({})), &[Message::human("A summary.")]);
    request.transcript = vec![Message::ai("", vec![call("c1", "add", json!({}))]).into()].into();
    let (reply, _) = read_chunks::<Chat>(&request, [sse(&samples::chat()).as_bytes()]).unwrap();
    assert_ne!(&*reply.calls()[0].id, "c1");
    assert_eq!(&*reply.calls()[1].id, "c2");
}

#[test]
fn calls_of_a_reply_that_was_cut_off_cannot_run() {
    for arguments in ["{\"a\": \"ha", ""] {
        let calls = chat_calls(json!([{ "id": "a", "function": { "name": "f", "arguments": arguments } }]), "length");
        assert!(calls[0].malformed.as_ref().unwrap().error.contains("output limit"));
    }
    let calls = chat_calls(json!([{ "id": "a", "function": { "name": "f", "arguments": "{a}" } }]), "tool_calls");
    assert!(calls[0].malformed.as_ref().unwrap().error.contains("not valid JSON"));
}

#[test]
fn chat_takes_azures_empty_chunks_and_moonshots_usage() {
    let (reply, _) = read::<Chat>(&sse(&[
        json!({ "choices": [], "id": "", "model": "", "prompt_filter_results": [] }),
        chunk(json!({ "content": "hi", "tool_calls": null }), None),
        json!({ "choices": [{ "finish_reason": "stop", "usage": { "prompt_tokens": 7, "completion_tokens": 1 } }] }),
        json!({ "choices": [{ "finish_reason": null, "content_filter_results": {} }], "usage": null }),
    ]))
    .unwrap();
    let Generation { finish, usage, reasoning, .. } = reply.generation().unwrap();
    assert_eq!((&*reply.text(), *finish, usage.unwrap().total(), reasoning), ("hi", Some(Finish::Stop), 8, &None));
}

#[test]
fn usage_is_estimated_when_none_is_reported() {
    let (reply, _) = read::<Chat>(&sse(&[chunk(json!({ "content": "twelve chars" }), Some("stop"))])).unwrap();
    assert_eq!(reply.generation().unwrap().usage, Some(Usage { input: 1, output: 3, ..Usage::default() }));
}

#[test]
fn chat_reads_content_that_comes_as_parts() {
    let parts = json!([{ "type": "thinking", "thinking": [{ "text": "hm" }] }, { "type": "text", "text": "hi" }]);
    let (_, deltas) = read::<Chat>(&sse(&[chunk(json!({ "content": parts }), Some("stop"))])).unwrap();
    assert_eq!(deltas, [Delta::Reasoning("hm".into()), Delta::Text("hi".into())]);
}

#[test]
fn each_way_of_stopping_is_understood() {
    fn finish<D: Dialect>(events: &[Value]) -> Result<Finish, ModelErrorKind> {
        read::<D>(&sse(events))
            .map(|(reply, _)| reply.generation().unwrap().finish.unwrap())
            .map_err(|fault| fault.kind)
    }
    let (length, filtered, again) = (Ok(Finish::Length), Ok(Finish::ContentFilter), Err(ModelErrorKind::Transient));

    let chat = |reason| finish::<Chat>(&[chunk(json!({}), Some(reason))]);
    assert_eq!(["length", "content_filter", "error", "new"].map(chat), [length, filtered, again, Ok(Finish::Stop)]);

    let stop = |reason| json!({ "type": "message_delta", "delta": { "stop_reason": reason } });
    let anthropic = |reason| finish::<Anthropic>(&[stop(reason), json!({ "type": "message_stop" })]);
    let reasons = ["max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed"];
    assert_eq!(reasons.map(anthropic), [length, Err(ModelErrorKind::ContextOverflow), filtered, again]);

    let incomplete =
        |reason| json!({ "type": "response.incomplete", "response": { "incomplete_details": { "reason": reason } } });
    let responses = |reason| finish::<Responses>(&[incomplete(reason)]);
    assert_eq!(["max_output_tokens", "content_filter"].map(responses), [length, filtered]);

    let gemini = |reason| finish::<Gemini>(&[json!({ "candidates": [{ "finishReason": reason }] })]);
    let reasons = ["MAX_TOKENS", "RECITATION", "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE"];
    assert_eq!(reasons.map(gemini), [length, filtered, again, again]);
    let blocked = json!({ "promptFeedback": { "blockReason": "SAFETY" } });
    assert_eq!(finish::<Gemini>(&[blocked]), Err(ModelErrorKind::Refused));
}

#[test]
fn anthropic_drops_unsigned_thinking_and_blocks_that_it_does_not_know() {
    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let (reply, _) = read::<Anthropic>(&sse(&[
        start(0, json!({ "type": "thinking", "thinking": "unsigned" })),
        start(1, json!({ "type": "yet_to_be_invented", "id": "s", "name": "search" })),
        json!({ "type": "content_block_delta", "index": 1, "delta": { "partial_json": "{}" } }),
        start(2, json!({ "type": "tool_use", "id": "c", "name": "f", "input": { "whole": true } })),
        json!({ "type": "message_stop" }),
    ]))
    .unwrap();
    assert_eq!(reply.calls(), [call("c", "f", json!({ "whole": true }))]);
    assert_eq!(reply.generation().unwrap().reasoning, None);
}

#[test]
fn responses_takes_events_that_have_no_output_index() {
    let item = |arguments| json!({ "type": "function_call", "call_id": "c", "name": "f", "arguments": arguments });
    let (reply, _) = read::<Responses>(&sse(&[
        json!({ "type": "response.output_item.added", "item": item("") }),
        json!({ "type": "response.function_call_arguments.delta", "item_id": "other", "delta": "{\"a\":1}" }),
        json!({ "type": "response.output_item.done", "item": item("{\"a\":1}") }),
        json!({ "type": "response.output_item.done", "item": { "type": "reasoning", "encrypted_content": "" } }),
        json!({ "type": "response.completed" }),
    ]))
    .unwrap();
    assert_eq!(reply.calls(), [call("c", "f", json!({ "a": 1 }))]);
    assert_eq!(reply.generation().unwrap().reasoning, None);
}

/// Whatever reply comes of these events can be sent back.
fn survives<D: Dialect>(sample: &[Value], picks: &[prop::sample::Index]) {
    let events: Vec<_> = picks.iter().map(|pick| pick.get(sample)).chain(sample.last()).cloned().collect();
    let model = remote::<D>("vllm:m", json!({}));
    if let Ok((reply, _)) = read_chunks::<D>(&request(&model, &[]), [sse(&events).as_bytes()]) {
        model.encode(&request(&model, &[reply]), Withheld::default(), None).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(100) })]

    #[test]
    fn events_in_any_order_give_deltas_that_add_up(picks in prop::collection::vec(any::<prop::sample::Index>(), 0..20)) {
        survives::<Chat>(&samples::chat(), &picks);
        survives::<Anthropic>(&samples::anthropic(), &picks);
        survives::<Responses>(&samples::responses(), &picks);
        survives::<Gemini>(&samples::gemini(), &picks);
    }
}

#[test]
fn a_new_id_alone_begins_no_call() {
    let piece =
        |id, name, arguments| json!({ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } });
    for (ids, later_name) in [(["a", "b", "c"], ""), (["", "a", ""], ""), (["a", "b", "c"], "add")] {
        let pieces = [piece(ids[0], "add", "{"), piece(ids[1], later_name, r#""a":"#), piece(ids[2], later_name, "1}")];
        let events = pieces.map(|piece| chunk(json!({ "tool_calls": [piece] }), None));
        let (reply, _) = read::<Chat>(&sse(&[&events[..], &[json!("[DONE]")]].concat())).unwrap();
        assert_eq!(reply.calls().iter().map(|call| json!(call.args)).collect::<Vec<_>>(), [json!({ "a": 1 })]);
    }
}

#[test]
fn reasoning_that_is_only_in_the_total_counts_as_output() {
    let usage = json!({ "prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 1100 });
    let events = [chunk(json!({ "content": "Hi." }), Some("stop")), json!({ "usage": usage })];
    assert_eq!(read::<Chat>(&sse(&events)).unwrap().0.generation().unwrap().usage.unwrap().output, 1010);
}
