use super::*;

fn providers(declared: Value, environment: &[(&str, &str)]) -> Providers {
    let lookup =
        |name: &str| environment.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned());
    Providers::in_environment(&from(declared), &lookup)
}

fn build(providers: &Providers, spec: &str, options: Value) -> BuiltModel {
    providers.build(&providers.resolve(spec).unwrap(), &from(options))
}

#[test]
fn a_spec_is_split_at_its_first_colon_or_implies_its_provider() {
    let providers = providers(json!({}), &[]);
    let resolve = |spec| providers.resolve(spec).map(|spec| format!("{} {}", spec.provider, spec.model));
    assert_eq!(resolve("ollama:qwen3:8b").unwrap(), "ollama qwen3:8b");
    assert_eq!(resolve("gpt-5.4").unwrap(), "openai gpt-5.4");
    assert_eq!(resolve("olama:m"), Err(SpecError::UnknownProvider("olama".into())));
    for spec in ["", "llama3", "openai:", ":m", "openai: m"] {
        assert_eq!(resolve(spec), Err(SpecError::Malformed(spec.into())));
    }
}

#[test]
fn the_default_model_follows_the_keys() {
    let default = |environment| providers(json!({}), environment).default_model().to_string();
    assert_eq!(default(&[]), "anthropic:claude-sonnet-4-6");
    assert_eq!(default(&[("ANTHROPIC_API_KEY", " "), ("GEMINI_API_KEY", "k")]), "gemini:gemini-3.8-flash");
}

#[tokio::test]
async fn a_model_without_a_key_names_the_variable() {
    let BuiltModel { model, unavailable } = build(&providers(json!({}), &[]), "groq:m", json!({}));
    let error = model.complete(&ModelRequest::new(model.clone(), Vec::new()), &mut Unwatched).await.unwrap_err();
    assert!(error.message.contains("GROQ_API_KEY"), "{error}");
    assert_eq!(unavailable, Some(error.message));
}

#[test]
fn each_key_goes_in_the_header_that_its_provider_reads() {
    let sent = |name, environment| {
        let providers = providers(json!({ "openai": { "max_retries": 9 } }), environment);
        let endpoint = providers.endpoint(name).unwrap();
        let headers = endpoint.headers.iter().map(|(name, value)| format!(" {name}: {}", value.to_str().unwrap()));
        endpoint.base_url.to_string() + headers.collect::<String>().as_str()
    };
    assert_eq!(sent("anthropic", &[("ANTHROPIC_API_KEY", "k\n")]), "https://api.anthropic.com/ x-api-key: k");
    assert_eq!(
        sent("anthropic", &[("ANTHROPIC_AUTH_TOKEN", "t")]),
        "https://api.anthropic.com/ authorization: Bearer t"
    );
    assert_eq!(sent("openai", &[("OPENAI_API_KEY", "k")]), "https://api.openai.com/v1 authorization: Bearer k");
    let azure = [("AZURE_OPENAI_ENDPOINT", "https://example.com/"), ("AZURE_OPENAI_API_KEY", "k")];
    assert_eq!(sent("azure_openai", &azure), "https://example.com/openai/v1 api-key: k");
}

#[test]
fn a_clouds_address_and_api_follow_its_region_and_the_model() {
    let declared = json!({
        "frankfurt": { "cloud": "aws", "region": "eu-central-1" },
        "europe": { "cloud": "google", "region": "eu", "project": "p" },
        "google_vertexai": { "api": "anthropic", "project": "p" },
        "one_deployment": { "cloud": "azure", "base_url": "https://a.example.com/openai/deployments/d" },
        "bedrock": { "api": "openai-chat", "base_url": "https://gateway.example.com/v1" },
    });
    let providers =
        providers(declared, &[("GOOGLE_CLOUD_PROJECT", "shop"), ("AZURE_OPENAI_ENDPOINT", "https://a.example.com")]);
    for (name, url, api) in [
        ("frankfurt:m", "https://bedrock-runtime.eu-central-1.amazonaws.com/", Api::Anthropic),
        (
            "europe:claude-opus-5-5",
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu",
            Api::Anthropic,
        ),
        ("vertex:gemini-3.8-flash", "https://aiplatform.googleapis.com/v1/projects/shop/locations/global", Api::Gemini),
        ("google_vertexai:m", "https://aiplatform.googleapis.com/v1/projects/p/locations/global", Api::Anthropic),
        ("azure_openai:gpt-5.4", "https://a.example.com/openai/v1", Api::OpenaiChat),
        ("azure_openai:gpt-6-sol", "https://a.example.com/openai/v1", Api::OpenaiResponses),
        ("one_deployment:gpt-6-sol", "https://a.example.com/openai/deployments/d", Api::OpenaiChat),
        ("bedrock:m", "https://gateway.example.com/v1", Api::OpenaiChat),
    ] {
        let spec = providers.resolve(name).unwrap();
        let endpoint = providers.endpoint(&spec.provider).unwrap();
        assert_eq!((endpoint.base_url.as_str(), endpoint.api_for(&spec, &ModelOptions::default())), (url, api));
    }
    assert!(
        providers.endpoint("bedrock").unwrap().credentials.is_none(),
        "a gateway of that name is sent no signature"
    );
    assert!(
        build(&providers, "frankfurt:amazon.nova-pro-v1:0", json!({})).unavailable.unwrap().contains("only Claude")
    );
    assert!(build(&providers, "bedrock_converse:m", json!({})).unavailable.unwrap().contains("AWS_REGION"));
}

#[test]
fn faults_name_their_field_and_secrets_stay_out_of_sight() {
    let options: ProviderOptions =
        from(json!({ "base_url": "hunter2", "api_key": "hunter2\u{7}", "headers": { "a b": "hunter2" } }));
    let faults = options.faults("mine");
    assert_eq!(
        faults.iter().map(|fault| fault.field.join(".")).collect::<Vec<_>>(),
        ["api", "base_url", "api_key", "headers.a b"]
    );
    assert!(!format!("{faults:?} {options:?} {}", json!(options)).contains("hunter2"));
}

#[test]
fn windows_are_known_by_name_and_yield_to_the_config() {
    let providers = providers(json!({ "p": { "api": "anthropic" } }), &[]);
    let info = |name, options| build(&providers, &format!("p:{name}"), options).model.info().clone();
    let known = [
        ("claude-sonnet-4-6", Some(1_000_000)),
        ("anthropic/claude-sonnet-4.6", Some(1_000_000)),
        ("claude-haiku-4-5-20251001", Some(200_000)),
        ("claude-sonnet-4-20250514", Some(200_000)),
        ("gpt-5.4", Some(922_000)),
        ("gpt-5.4-mini", Some(272_000)),
        ("gpt-4o-mini", Some(128_000)),
        ("gemini-2.5-pro", Some(1_048_576)),
        ("gpt-oss-120b", None),
    ];
    for (name, window) in known {
        assert_eq!(info(name, json!({})).context_window, window, "{name}");
    }
    let small = info("claude-sonnet-4-6", json!({ "context_window": 16000 }));
    assert_eq!((small.context_window, small.max_output_tokens), (Some(16_000), Some(4_000)));
    assert!(small.forced_tool_choice && !info("claude-opus-5-5", json!({})).forced_tool_choice);
}

#[test]
fn settings_merge_key_by_key() {
    let base: ModelOptions = from(json!({ "temperature": 1, "top_p": 1, "extra_body": { "a": 1, "b": 1 } }));
    let merged = base.merge(&from(json!({ "top_p": 0, "extra_body": { "b": 2 } })));
    assert_eq!(merged, from(json!({ "temperature": 1, "top_p": 0, "extra_body": { "a": 1, "b": 2 } })));
}

#[tokio::test]
async fn a_script_finds_its_place_in_the_conversation() {
    let steps = json!([
        { "text": "You said: {input}" },
        { "when": "Save", "tool_calls": [{ "name": "save", "args": { "lines": ["{input}"] } }] },
        { "when": "Save", "text": "Got {results}." },
    ]);
    let model = build(&providers(json!({}), &[]), "scripted:s", json!({ "steps": steps })).model;
    let next = async |thread: &[Message]| {
        let request = ModelRequest::new(model.clone(), thread.iter().cloned().map(Arc::new).collect());
        model.complete(&request, &mut Unwatched).await.unwrap()
    };
    let mut thread = vec![Message::human("a {results}")];
    thread.extend([next(&thread).await, Message::human("please save")]);
    assert_eq!(thread[1].text(), "You said: a {results}");

    let reply = next(&thread).await;
    assert_eq!(json!(reply.calls()[0].args), json!({ "lines": ["please save"] }));
    thread.extend([reply.clone(), result(&reply.calls()[0], json!("it"))]);
    thread.push(next(&thread).await);
    assert_eq!(thread[5].text(), "Got it.");
    assert!(next(&thread).await.text().contains("not a model"));
}
