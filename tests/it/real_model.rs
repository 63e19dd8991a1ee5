//! Three adapters against a real model. It asserts on shapes, never on wording.

use crate::support::*;

#[tokio::test]
#[ignore = "needs REAL_MODEL_URL, the address of a llama.cpp server"]
async fn a_real_model_streams_calls_a_tool_and_reads_its_result() {
    let url = std::env::var("REAL_MODEL_URL").unwrap();
    for api in ["openai-chat", "anthropic", "openai-responses"] {
        // Without the built-in prompt and tools, which are too much for a very small model.
        let config = format!(
            "
providers:
  real: {{api: {api}, base_url: '{url}/v1'}}
harness_profiles:
  real:
    base_system_prompt: Be brief.
    excluded_tools: [ls, read_file, write_file, edit_file, delete, glob, grep, task, write_todos]
agents:
  a: {{model: {{name: 'real:model', max_tokens: 60}}, tools: [record], recursion_limit: 8}}
"
        );
        let rig = Rig::start(Engine::Sqlite, &config).await;
        let stream = async |message| {
            let thread = rig.thread().await;
            let request = json!({ "assistant_id": "a", "input": user(message), "stream_mode": "messages-tuple" });
            let frames = rig.stream(&thread, request).await.all().await;
            let values = rig.values(&thread).await;
            println!("{api}: {:?}", texts(&values));
            (frames, values)
        };

        let (frames, values) = stream("Name three colours.").await;
        assert!(frames.iter().filter_map(Frame::token).filter(|token| !token.is_empty()).count() > 2, "{frames:?}");
        assert_eq!(streamed_text(&frames), answer(&values));
        assert!(values["messages"][1]["usage_metadata"]["output_tokens"].as_u64() > Some(2), "{values}");

        let (_, values) = stream("Use record on the key apple.").await;
        assert_eq!(kinds(&values), ["human", "ai", "tool", "ai"], "{values}");
        assert_eq!(rig.mock.ledger(&text(&values["messages"][1]["tool_calls"][0]["args"]["key"])).len(), 1);
    }
}
