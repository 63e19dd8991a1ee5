//! Schemas that a provider would refuse, or would hold an answer to wrongly.

use super::*;

#[tokio::test]
async fn a_parameter_that_anthropic_refuses_by_name_goes_under_another() {
    let call = || {
        let input = json!({ "key": "k", "_top": 5 });
        claude_ends(json!({ "type": "tool_use", "id": "t1", "name": "list", "input": input }), "tool_use")
    };
    let provider = Provider::answering(vec![call, || claude_says("done")]).await;
    let rest = "
tools:
  list:
    description: List.
    parameters: {type: object, properties: {key: {type: string}, $top: {type: integer}}, required: [$top]}
    http: {url: '${MOCK_URL}/tools/record'}
agents: {a: {model: 'p:m', tools: [list]}}";
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", rest)).await;
    let values = rig.ask(&rig.thread().await, "a", "hi").await;

    let own = json!({ "key": "k", "$top": 5 });
    assert_eq!((&values["messages"][1]["tool_calls"][0]["args"], &rig.mock.ledger("k")[0].args), (&own, &own));
    let second = &provider.bodies()[1];
    let tool = second["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "list").unwrap();
    assert_eq!(tool["input_schema"]["required"], json!(["_top"]));
    assert_eq!(second["messages"][1]["content"][0]["input"], json!({ "key": "k", "_top": 5 }));
}

#[tokio::test]
async fn a_map_in_an_answer_is_asked_for_in_a_way_that_lets_it_have_entries() {
    let provider = Provider::start(|body| match body.contains(r#""name":"structured_response""#) {
        true => {
            let input = json!({ "stock": { "hats": 2 } });
            claude_ends(
                json!({ "type": "tool_use", "id": "t1", "name": "structured_response", "input": input }),
                "tool_use",
            )
        }
        false => claude_says(r#"{"stock": {"hats": 2}}"#),
    })
    .await;
    let format = "{type: object, properties: {stock: {type: object, additionalProperties: {type: integer}}}}";
    let agent = format!("model: 'p:claude-sonnet-4-6', response_format: {format}");
    let forced = "middleware: [{structured_response: {strategy: provider}}]";
    let agents = format!("agents: {{usual: {{{agent}}}, forced: {{{agent}, {forced}}}}}");
    let rig = Rig::start(Engine::Sqlite, &provider.config("anthropic", &agents)).await;
    for agent in ["usual", "forced"] {
        let values = rig.ask(&rig.thread().await, agent, "hi").await;
        assert_eq!(values["structured_response"], json!({ "stock": { "hats": 2 } }));
        let sent = provider.bodies().pop().unwrap();
        assert!(sent["output_config"].is_null() && sent.to_string().contains("stock"), "{sent}");
    }
}
