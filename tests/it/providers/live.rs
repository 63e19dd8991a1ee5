//! `harnessd check`: its warnings about models, and `--live` against a provider with one fault at a time.

use super::*;

/// Says whether it passed, and what it printed.
async fn check(config: &str, flags: &[&str]) -> (bool, String) {
    let site = Site::new(Engine::Sqlite, config).await;
    let mut command = harnessd(site.folder.path());
    command.envs(site.env.clone());
    let output = command.args(["check", "--config", "config"]).args(flags).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A sound model, but for `fault`.
fn model_with(fault: &str, body: &str) -> Response {
    let says = |text: &str| chat_says(json!({ "content": text }));
    let has = |words: &str| body.contains(words);
    match fault {
        "key" => refuses(StatusCode::UNAUTHORIZED, "bad key"),
        "name" => refuses(StatusCode::NOT_FOUND, "no such model"),
        "empty" => chat_says(json!({})),
        "no tools" if has("multiply") => says("437"),
        "signature" if has("reasoning_content") => refuses(StatusCode::BAD_REQUEST, "invalid signature"),
        "no results" if has(r#""role":"tool""#) => refuses(StatusCode::BAD_REQUEST, "unknown role"),
        "no images" if has("data:image") => refuses(StatusCode::BAD_REQUEST, "text only"),
        "blind" if has("data:image") => says("I see no image."),
        "prose" if has("json_schema") => says("Paris."),
        "misfit" if has("json_schema") => says("{}"),
        _ if has(r#""role":"tool""#) => says("It is 437."),
        _ if has("multiply") => {
            let call = json!({ "index": 0, "function": { "name": "multiply", "arguments": r#"{"a": 19, "b": 23}"# } });
            chat_says(json!({ "reasoning_content": "Hm.", "tool_calls": [call] }))
        }
        _ if has("data:image") => says("Blue."),
        _ if has("json_schema") => says(r#"{"city": "Paris"}"#),
        _ => {
            let cached = if fault == "no cache" { 0 } else { body.len() / 5 };
            let usage =
                json!({ "prompt_tokens": body.len() / 4, "prompt_tokens_details": { "cached_tokens": cached } });
            events(&[
                json!({ "choices": [{ "delta": { "content": "Hello." }, "finish_reason": "stop" }], "usage": usage }),
            ])
        }
    }
}

#[tokio::test]
async fn each_fault_of_a_model_is_named_on_its_own_line_with_a_remedy() {
    for (fault, wanted) in [
        ("", None),
        ("key", Some(["text", "401: bad key", "check the key"])),
        ("name", Some(["text", "404: no such model", "check the model's name"])),
        ("empty", Some(["text", "empty reply", "check the model's settings"])),
        ("no tools", Some(["tool loop", "did not call the tool", "a model that calls tools"])),
        ("signature", Some(["tool loop", "refused its own reasoning", "`thinking: false`"])),
        ("no results", Some(["tool loop", "unknown role", "chat template"])),
        ("no images", Some(["image", "refused the image", "`media: []`"])),
        ("blind", Some(["image", "did not see", "`media: []`"])),
        ("prose", Some(["structured output", "in prose", "`structured_output: false`"])),
        ("misfit", Some(["structured output", "does not fit", "`structured_output: false`"])),
        ("no cache", Some(["prompt cache", "no hit", "turn caching on"])),
    ] {
        let provider = Provider::start(move |body| model_with(fault, body)).await;
        let config = provider.config("openai-chat", "agents: {a: {model: 'p:gpt-5.4'}, b: {model: 'p:gpt-5.4'}}");
        let (passed, printed) = check(&config, &["--live"]).await;
        let failed: Vec<_> = printed.lines().filter(|line| line.contains("FAILED")).collect();
        assert!(printed.find("will spend tokens").unwrap() < printed.find("  text  ").unwrap(), "{printed}");
        match wanted {
            None => assert!(passed && printed.matches("  ok  ").count() == 5, "{printed}"),
            Some(parts) => {
                assert!(!passed && failed.len() == 1 && parts.iter().all(|part| failed[0].contains(part)), "{printed}");
            }
        }
    }
}

#[tokio::test]
async fn each_mcp_server_is_asked_for_its_tools() {
    let locked = Provider::start(|_| refuses(StatusCode::UNAUTHORIZED, "who?")).await;
    let sound = Rig::start(Engine::Sqlite, "agents: {helper: {model: 'mock:plain'}}").await;
    let config = format!(
        "mcp_servers: {{sound: {{url: '{}/mcp'}}, locked: {{url: '{}'}}, gone: {{command: ./missing}}, \
         off: {{command: ./missing, disabled: true}}}}\nagents: {{a: {{model: 'scripted:a', tools: [sound]}}}}",
        sound.url, locked.url
    );
    let (passed, printed) = check(&config, &["--live"]).await;
    let line_of = |name: &str| printed.lines().skip_while(|line| *line != format!("MCP server {name}")).nth(1);
    assert!(!passed && line_of("sound").unwrap().contains("ok       1: sound_helper"), "{printed}");
    assert!(line_of("locked").unwrap().contains("FAILED") && line_of("gone").unwrap().contains("missing"), "{printed}");
    assert_eq!(line_of("off"), None);
}

#[tokio::test]
async fn without_live_nothing_is_called_and_doubtful_settings_are_warned_of() {
    let provider = Provider::start(|body| model_with("", body)).await;
    let agents = "
agents:
  own_tools: {model: {name: 'p:m', extra_body: {tools: []}}}
  with_helper: {model: 'p:m', subagents: [{name: old, description: Old., model: 'deepseek:deepseek-chat'}]}";
    let (passed, printed) = check(&provider.config("openai-chat", agents), &[]).await;
    assert!(passed && provider.seen().is_empty(), "{printed}");
    assert!(printed.contains("p:m: warning: `extra_body.tools` replaces") && printed.contains("`server_tools`"));
    assert!(printed.contains("deepseek:deepseek-chat: warning: it was retired on 2026-07-24"), "{printed}");
}
