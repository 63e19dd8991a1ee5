//! The two registries of profiles, and the prompt and tools that a model is sent.

use super::*;

const CONFIG: &str = "
provider_profiles:
  mock: {init_kwargs: {temperature: 0.1, top_p: 0.5, max_tokens: 100}}
  mock:tuned: {init_kwargs: {temperature: 0.2, max_tokens: 200}}
harness_profiles:
  mock:
    base_system_prompt: Provider base.
    system_prompt_suffix: Provider suffix.
    excluded_tools: [delete]
    tool_description_overrides: {ls: Provider ls., glob: Provider glob.}
    general_purpose_subagent: {description: Does anything.}
  mock:tuned:
    system_prompt_suffix: Model suffix.
    excluded_tools: [blob]
    excluded_middleware: [todo_list]
    tool_description_overrides: {ls: Model ls., task: 'Choose: {available_agents}'}
    general_purpose_subagent: {system_prompt: General prompt.}
  mock:lonely:
    general_purpose_subagent: {enabled: false}
agents:
  tuned:
    model: {name: 'mock:tuned', max_tokens: 300}
    system_prompt: Own prompt.
    tools: [record, blob]
    subagents: [{name: other, description: Is on another model., model: 'mock:plain', system_prompt: Replaced.}]
  lonely: {model: 'mock:lonely'}
";

fn description(request: &Value, tool: &str) -> String {
    let at = offered(request).iter().position(|name| name == tool).unwrap();
    text(&request["tools"][at]["function"]["description"])
}

#[tokio::test]
async fn a_models_profile_merges_over_its_providers_and_the_agent_goes_on_top() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (general, other) = (rig.mock.script([]), rig.mock.script([]));
    let excluded = call("blob", json!({ "size": 1 }));
    let script = rig.mock.script([task("general-purpose", &general).and(task("other", &other)).and(excluded)]);
    let [refused] = outcomes(&rig.ask(&rig.thread().await, "tuned", &script).await);
    let [main, general, other] = [script, general, other].map(|script| rig.mock.requests(&script).remove(0));

    let settings = |request: &Value| json!([request["temperature"], request["top_p"], request["max_tokens"]]);
    assert_eq!([&main, &general].map(settings), [json!([0.2, 0.5, 300]), json!([0.2, 0.5, 300])]);
    assert_eq!(settings(&other), json!([0.1, 0.5, 100]));
    assert_eq!(
        [&main, &general, &other].map(system),
        [
            "Own prompt.\n\nProvider base.\n\nModel suffix.",
            "General prompt.\n\nModel suffix.",
            "Provider base.\n\nProvider suffix."
        ]
    );
    assert_eq!(offered(&main).join(" "), "ls read_file write_file edit_file glob grep task record");
    assert_eq!(offered(&other).join(" "), "ls read_file write_file edit_file glob grep record blob");
    assert_eq!(
        ["ls", "glob", "task"].map(|tool| description(&main, tool)),
        ["Model ls.", "Provider glob.", "Choose: - general-purpose: Does anything.\n- other: Is on another model."]
    );
    refused.refused("no tool named `blob`");
    assert!(!refused.text.contains("delete"), "{refused:?}");

    let profiles = &rig.get("/agents/tuned").await.ok()["profiles"];
    assert_eq!(*profiles, json!({ "provider": ["mock", "mock:tuned"], "harness": ["mock", "mock:tuned"] }));
}

#[tokio::test]
async fn a_later_file_merges_over_a_profile_and_without_subagents_there_is_no_task() {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    site.write("config/z.yaml", "harness_profiles: {'mock:lonely': {excluded_tools: [glob, grep, write_todos]}}");
    let rig = Rig::on(site).await;
    rig.ask(&rig.thread().await, "lonely", "hello").await;

    let [request] = rig.mock.requests("").try_into().unwrap();
    assert_eq!(offered(&request), ["ls", "read_file", "write_file", "edit_file"]);
    assert_eq!(system(&request), "Provider base.\n\nProvider suffix.", "there is no advice on a tool that is gone");
}

#[tokio::test]
async fn a_default_agent_costs_at_most_2500_tokens_a_call() {
    let config = "
providers:
  anthropic: {base_url: '${MOCK_URL}', api_key: test}
agents:
  chat: {model: 'mock:plain'}
  claude: {model: claude-sonnet-4-6}
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    for agent in ["chat", "claude"] {
        let script = rig.mock.script([]);
        rig.ask(&rig.thread().await, agent, &script).await;

        // The whole body, so that the JSON around the prompt and tools counts too.
        let request = rig.mock.requests(&script).remove(0);
        assert_eq!(request["tools"].as_array().unwrap().len(), 9);
        assert_eq!(request.to_string().contains("Read a file before you say"), agent == "claude", "a built-in suffix");
        let tokens = request.to_string().chars().count().div_ceil(4);
        assert!(tokens <= 2_500, "{agent}: {tokens}");
    }
}

#[tokio::test]
async fn cache_breakpoints_take_the_ttl_and_spare_the_prompt_when_memory_changes() {
    let config = "
agents:
  a:
    model: mock-anthropic:claude-sonnet-4-6
    memory: [/AGENTS.md]
    middleware: [{prompt_caching: {ttl: 1h}}]
";
    let rig = Rig::start(Engine::Sqlite, config).await;
    let values = send(&rig, &rig.thread().await, "a", "hello", json!({ "/AGENTS.md": "likes tea" })).await;

    let [request] = rig.mock.requests("").try_into().unwrap();
    let [prompt, memory] = request["system"].as_array().unwrap().last_chunk().unwrap();
    let marked = [request["tools"].as_array().unwrap().last().unwrap(), prompt, memory];
    assert!(marked.iter().all(|block| block["cache_control"] == json!({ "type": "ephemeral", "ttl": "1h" })));
    assert!(text(&memory["text"]).ends_with("likes tea"));
    assert_eq!([&request, &values].map(|json| json.to_string().matches("cache_control").count()), [4, 0]);
}
