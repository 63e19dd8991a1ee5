use jiff::civil::date;

use super::{requests::body_of, *};
use crate::model::{catalog::Facts, presets::PRESETS};

fn spec(name: &str) -> ModelSpec {
    let (provider, model) = name.split_once(':').unwrap();
    ModelSpec { provider: provider.into(), model: model.into() }
}

#[test]
fn no_default_model_is_retired_or_unknown() {
    for preset in PRESETS {
        let Some(model) = preset.default_model else { continue };
        let listed = Facts::of(&spec(&format!("{}:{model}", preset.name))).listed.expect(model);
        assert!(listed.retires.is_none_or(|day| day > date(2027, 1, 31)), "{model}");
    }
}

#[test]
fn a_model_is_known_under_the_name_that_a_cloud_or_a_gateway_gives_it() {
    for (name, window, limit) in [
        ("bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000, 32_000),
        ("p:us.anthropic.claude-opus-4-6-v1", 1_000_000, 32_000),
        ("p:databricks-claude-sonnet-9", 1_000_000, 32_000),
        ("p:claude-3-7-sonnet-20250219", 200_000, 32_000),
        ("bedrock:eu.anthropic.claude-3-opus-20240229-v1:0", 200_000, 4_096),
        ("vertex:claude-haiku-4-5@20251001", 200_000, 32_000),
        ("openrouter:x-ai/grok-4.7", 500_000, 4_096),
        ("google_genai:gemini-flash-latest", 1_048_576, 4_096),
        ("deepseek:deepseek-flash", 1_000_000, 4_096),
    ] {
        let info = crate::model::catalog::describe(&spec(name), Api::Anthropic, &ModelOptions::default());
        assert_eq!((info.context_window, info.max_output_tokens), (Some(window), Some(limit)), "{name}");
    }
}

#[test]
fn a_deployment_with_an_old_models_name_does_not_get_its_small_window() {
    let window =
        |name| crate::model::catalog::describe(&spec(name), Api::OpenaiChat, &ModelOptions::default()).context_window;
    assert_eq!(["openai:gpt-4", "azure_openai:gpt-4"].map(window), [Some(8_192), None]);
}

#[test]
fn settings_that_will_disappoint_are_warned_of() {
    let warned = |name, options, today| warnings(&spec(name), &from(options), today).join("; ");
    let now = date(2026, 12, 1);
    for (name, options, wanted) in [
        ("google_genai:gemini-2.5-pro", json!({}), "was retired on 2026-12-01; its successor is `gemini-3.8-flash`"),
        ("anthropic:claude-opus-4-5", json!({}), "will be retired on 2027-01-22"),
        ("anthropic:claude-opus-5-5", json!({ "thinking": false }), "cannot stop thinking"),
        ("anthropic:claude-opus-5-5", json!({ "temperature": 0 }), "does not take `temperature`"),
        ("anthropic:claude-opus-4-7", json!({ "thinking_budget": 2000 }), "takes no `thinking_budget`"),
        ("anthropic:claude-haiku-4-5", json!({ "thinking_budget": 4000, "max_tokens": 4000 }), "must be below"),
        ("anthropic:claude-haiku-4-5", json!({ "max_tokens": 65_000 }), "limit of 64000"),
    ] {
        assert!(warned(name, options, now).contains(wanted), "{wanted}");
    }
    assert_eq!(warned("anthropic:claude-opus-4-5", json!({ "temperature": 0 }), date(2026, 6, 1)), "");
    assert_eq!(warned("gateway:gemini-2.5-pro", json!({}), now), "");
}

#[test]
fn each_model_gets_the_thinking_that_it_has() {
    let hi = [Message::human("hi")];
    let (on, off) = (json!({ "thinking": true }), json!({ "thinking": false }));
    let shown = json!({ "type": "adaptive", "display": "summarized" });
    for (model, options, thinking, effort) in [
        ("claude-opus-4-7", &on, &shown, None),
        ("claude-opus-4-7", &json!({ "thinking_budget": 2000 }), &shown, None),
        ("claude-haiku-5-5", &off, &json!({ "type": "disabled" }), None),
        ("claude-sonnet-5-5", &off, &json!({ "type": "between_tools" }), None),
        ("claude-sonnet-5-6", &off, &Value::Null, Some("low")),
        ("claude-fable-5", &off, &Value::Null, Some("low")),
        (
            "claude-haiku-4-5",
            &json!({ "thinking_budget": 9000, "max_tokens": 4000 }),
            &json!({ "type": "enabled", "budget_tokens": 2000 }),
            None,
        ),
        ("claude-haiku-4-5", &json!({ "thinking": true, "max_tokens": 1000 }), &Value::Null, None),
    ] {
        let body = body_of::<Anthropic>(model, options.clone(), &hi);
        assert_eq!((&body["thinking"], body["output_config"]["effort"].as_str()), (thinking, effort), "{model}");
    }
    for (model, lowest) in [
        ("gemini-2.5-flash", json!({ "thinkingBudget": 0 })),
        ("gemini-2.5-pro", json!({ "thinkingBudget": 128 })),
        ("gemini-3.5-flash", json!({ "thinkingLevel": "minimal" })),
        ("gemini-3.8-flash", json!({ "thinkingLevel": "low" })),
        ("gemini-pro-latest", json!({ "thinkingLevel": "low" })),
    ] {
        assert_eq!(body_of::<Gemini>(model, off.clone(), &hi)["generationConfig"]["thinkingConfig"], lowest, "{model}");
    }
}

#[test]
fn newer_gpts_get_the_prompt_first_and_a_cache_key_for_each_conversation() {
    let conversation = || [Message::new(Role::System, "Be brief."), Message::human("hi")];
    let sent = |model, messages: &[Message]| body_of::<Responses>(model, json!({}), messages);
    let (one, another) = (conversation(), conversation());
    let newer = sent("gpt-6.2-sol", &one);
    assert_eq!(newer["input"][0], json!({ "type": "message", "role": "developer", "content": "Be brief." }));
    assert!(newer["instructions"].is_null() && newer["prompt_cache_key"].is_string());
    assert_eq!(sent("gpt-6.2-sol", &[&one[..], &another[1..]].concat())["prompt_cache_key"], newer["prompt_cache_key"]);
    assert_ne!(sent("gpt-6.2-sol", &another)["prompt_cache_key"], newer["prompt_cache_key"]);
    assert_eq!(sent("gpt-6.1-sol", &one)["instructions"], "Be brief.");
}
