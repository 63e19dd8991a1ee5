//! `check`, `explain`, `/agents`, and the configs that ship with the server.

use std::path::Path;

use super::*;

#[tokio::test]
async fn check_gives_every_fault_with_its_file_line_and_remedy() {
    let lines = [
        ("harness_profiles:", ""),
        ("  'mock: plain': {}", "without spaces"),
        ("  mok: {}", "did you mean `mock`?"),
        ("  mock:", ""),
        ("    excluded_middleware:", ""),
        ("      - filesystem", "list them under `excluded_tools`"),
        ("      - SubAgentMiddleware", "to hide `task`"),
        ("      - summarisation", "did you mean `SummarizationMiddleware`?"),
        ("    excluded_tools: [delet]", "did you mean `delete`?"),
        ("    sufix: x", "unknown key `sufix`"),
        ("agents:", ""),
        ("  a:", ""),
        ("    model: mock:plain", ""),
        ("    tools: [recrod]", "did you mean `record`?"),
        ("    middleware: [summarisation]", "did you mean `summarization`?"),
        ("    interrupt_on: {blob: {allowed_decisions: []}}", "list at least one"),
        ("    state: {messages: {}}", "choose another name"),
        ("    response_format: {type: objet}", "not a valid JSON Schema"),
        ("    permissions:", ""),
        ("      - {operations: [read], paths: [secrets]}", "must start with `/`"),
        ("      - {operations: [], paths: [/a]}", "name `read`, `write` or both"),
        ("    backend:", ""),
        ("      routes:", ""),
        ("        /x/: {type: store}", "needs a namespace"),
        ("        /y/: {type: filesystem}", "needs a `root_dir`"),
        ("    async_subagents:", ""),
        ("      - {name: later, description: x, graph_id: bb}", "did you mean `b`?"),
        ("      - {name: loud, description: x, graph_id: b, webhook: 'https://example.com/'}", "`webhooks.allow`"),
        ("    subagents:", ""),
        ("      - {name: mute}", "no `description`; add one"),
        ("      - {name: twin, description: x, mode: fork, skills: [/s/]}", "a fork has its parent's"),
        ("      - {name: twin, description: y}", "rename one"),
        (
            "      - {name: deep, description: x, subagents: [{name: d, description: x}]}",
            "raise the main agent's `max_depth`",
        ),
        ("      - {agent: b}", ""),
        ("  b:", ""),
        ("    description: Goes round.", ""),
        ("    model: mock:plain", ""),
        ("    subagents: [{agent: a, description: x}]", "cycle (a -> b -> a); remove a link"),
        ("  c: {model: 'mokc:plain'}", "did you mean `mock`?"),
        ("  d: {model: 'mock:plain', middleware: [{model_fallback: {models: [{name: x}]}}]}", "must be text"),
    ];
    let site = Site::new(Engine::Sqlite, &lines.map(|(line, _)| line).join("\n")).await;
    let report = printed(site.command().arg("check")).await.unwrap_err();

    let expected: Vec<_> =
        (1..).zip(lines.map(|(_, remedy)| remedy)).filter(|(_, remedy)| !remedy.is_empty()).collect();
    assert_eq!(report.lines().count(), expected.len() + 1, "{report}");
    for (fault, (line, remedy)) in report.lines().skip(1).zip(expected) {
        assert!(
            fault.starts_with(&format!("config/test.yaml:{line}:")) && fault.contains(remedy),
            "{remedy}: {report}"
        );
    }
}

#[tokio::test]
async fn the_examples_compile_without_a_warning() {
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let examples: Vec<_> = config.join("examples").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(examples.len() >= 2);
    for example in &examples {
        let report = printed(harnessd(example).args(["check", "--config", "."])).await.unwrap();
        assert!(!report.contains("warning"), "{report}");
    }

    let research = printed(harnessd(&config).args(["explain", "research/checker", "-c", "examples/research"])).await;
    assert!(research.as_ref().unwrap().contains("\n  source-check  "), "{research:?}");
}

#[tokio::test]
async fn the_schema_for_editors_takes_the_examples_and_finds_a_misspelt_key() {
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let schema: Value = serde_json::from_str(&printed(harnessd(&config).arg("schema")).await.unwrap()).unwrap();
    let schema = jsonschema::validator_for(&schema).unwrap();

    for example in [
        "harnessd.yaml",
        "examples/research/harnessd.yaml",
        "examples/operations/harnessd.yaml",
        "templates/research/harnessd.yaml",
    ] {
        let yaml = std::fs::read_to_string(config.join(example)).unwrap();
        schema.validate(&serde_saphyr::from_str::<Value>(&yaml).unwrap()).unwrap();
    }
    let nested = |key: &str| json!({ "agents": { "a": { "subagents": [{ "subagents": [{ key: "x" }] }] } } });
    assert_eq!(["system_prompt", "sytem_prompt"].map(|key| schema.is_valid(&nested(key))), [true, false]);
}

#[tokio::test]
async fn the_starter_config_runs_without_a_key() {
    let folder = tempfile::tempdir().unwrap();
    printed(harnessd(folder.path()).arg("init")).await.unwrap();
    assert!(printed(harnessd(folder.path()).arg("init")).await.unwrap_err().contains("exists"));
    let serve = ["serve", "--config", "harnessd.yaml", "--listen", "127.0.0.1:0", "--database-url", "sqlite:test.db"];
    let node = Node::start(harnessd(folder.path()).args(serve)).await;
    let thread = node.thread().await;

    let keyless = json!({ "assistant_id": "assistant", "input": user("hi") });
    assert!(node.post(&format!("/threads/{thread}/runs"), keyless).await.refused(422).contains("ANTHROPIC_API_KEY"));
    node.ask(&thread, "demo", "Ship it.").await;
    assert_eq!(node.approve(&node.approval(&thread).await).await["files"]["/notes.md"]["content"], "Ship it.");
}

const CONFIG: &str = r#"providers:
  own:
    api: openai-chat
    base_url: ${MOCK_URL}/v1
    api_key: ${KEY:-hunter2}
tools:
  ticket:
    description: Opens a ticket.
    http:
      url: ${MOCK_URL}/tools/record?token=${KEY:-hunter2}
      headers:
        authorization: ${KEY:-hunter2}
harness_profiles:
  own:
    system_prompt_suffix: Be kind.
agents:
  lead:
    model:
      name: own:plain
      temperature: 0.5
      headers:
        x-key: ${KEY:-hunter2}
    tools: [ticket]
    skills: [/skills/]
    backend:
      routes:
        /skills/: {type: filesystem, root_dir: ../skills, read_only: true}
    permissions:
      - {operations: [write], paths: ["/prod/**"], mode: interrupt}
    subagents:
      - {name: helper, description: Helps., review: true}
    recursion_limit: 40
    system_prompt: |
      You lead.
      Say why.
"#;

const SKILL: &str = "---\nname: 2048\ndescription: Plays the game.\nmetadata:\n  include_tools: ticket\n---\nSlide.\n";

async fn site_with_a_skill() -> Site {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    site.write("skills/2048/SKILL.md", SKILL);
    site
}

async fn explained(site: &Site) -> Value {
    serde_json::from_str(&printed(site.command().args(["explain", "lead", "--json"])).await.unwrap()).unwrap()
}

#[tokio::test]
async fn explain_and_the_api_show_what_the_model_is_sent_and_no_secret() {
    let rig = Rig::on(site_with_a_skill().await).await;
    let agent = rig.get("/agents/lead").await.ok();
    rig.ask(&rig.thread().await, "lead", &rig.mock.script([read("/skills/2048/SKILL.md")])).await;
    let request = rig.mock.requests("@script:0").remove(1);

    assert_eq!(explained(&rig.site).await, agent);
    assert_eq!(column(&rig.get("/agents").await.ok(), "fingerprint"), [text(&agent["fingerprint"])]);
    assert_eq!(column(&agent["tools"], "name"), offered(&request));
    assert!(system(&request).starts_with(&text(&agent["prompt"])));
    assert!(rig.get("/agents/led").await.refused(404).contains("led"));
    let document = rig.get("/openapi.json").await.ok();
    let reply = &document["paths"]["/agents/{name}"]["get"]["responses"]["200"]["content"]["application/json"];
    let schema = json!({ "$ref": reply["schema"]["$ref"], "components": document["components"] });
    jsonschema::validate(&schema, &agent).unwrap();
    assert!(!jsonschema::is_valid(&schema, &json!({ "name": "lead" })));

    let page = printed(rig.site.command().args(["explain", "lead"])).await.unwrap();
    let parts =
        ["own:plain", "harness profiles   own", "TodoListMiddleware", "HumanInTheLoopMiddleware", "Opens a ticket."];
    let more = ["helper", "Plays the game.", "write: /prod/**", "You lead.", "Be kind.", "```mermaid\nflowchart TD"];
    let places: Vec<_> = parts.iter().chain(&more).map(|part| page.find(part)).collect();
    assert!(places[0].is_some() && places.is_sorted() && page.contains(&text(&agent["fingerprint"])), "{page}");
    assert!(!format!("{page}{agent}").contains("hunter2"));
    let misspelt = printed(rig.site.command().args(["explain", "lead/helpr"])).await.unwrap_err();
    assert!(misspelt.contains("did you mean `helper`?"), "{misspelt}");
}

#[tokio::test]
async fn the_fingerprint_follows_behaviour_and_not_secrets() {
    let site = site_with_a_skill().await;
    let original = explained(&site).await["fingerprint"].take();
    for (old, new, changes) in [
        ("hunter2", "rotated", false),
        ("Say why.", "Say how.", true),
        ("0.5", "0.6", true),
        ("review: true", "review: false", true),
        ("review: true", "review: true, system_prompt: Help.", true),
        ("mode: interrupt", "mode: deny", true),
    ] {
        site.configure(&CONFIG.replace(old, new));
        assert_eq!(explained(&site).await["fingerprint"] != original, changes, "{new}");
    }
}

#[tokio::test]
async fn an_agent_compiles_to_the_same_without_its_key() {
    let config = "
agents:
  lead:
    model: claude-sonnet-4-6
    response_format: {type: object}
    middleware: [{summarization: {trigger: {fraction: 0.5}}}]
";
    let mut site = Site::new(Engine::Sqlite, config).await;
    let keyless = explained(&site).await;
    site.env.push(("ANTHROPIC_API_KEY".into(), "test".into()));
    let keyed = explained(&site).await;

    assert_eq!([&keyless, &keyed].map(|agent| agent["unavailable"].is_string()), [true, false]);
    assert_eq!(keyless["fingerprint"], keyed["fingerprint"]);
}

#[tokio::test]
async fn a_config_and_a_skill_as_people_save_them_explain_like_clean_ones() {
    let site = site_with_a_skill().await;
    let clean = explained(&site).await;
    let skill = json!({ "name": "2048", "description": "Plays the game.", "path": "/skills/2048/SKILL.md", "include_tools": ["ticket"] });
    assert_eq!(clean["on_disk"], json!({ "skills": [skill], "warnings": [] }));
    let untidy: [fn(&str) -> String; 5] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.trim_end().to_owned(),
        |text| text.replace(": 2048", ": '2048'").replace(": 40", ": \"40\"").replace(": 0.5", ": '0.5'"),
        |text| text.replace('\n', " \t \n"),
    ];
    for save in untidy {
        site.configure(&save(CONFIG));
        site.write("skills/2048/SKILL.md", &save(SKILL));
        assert_eq!(explained(&site).await, clean, "{:?}", save(SKILL));
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let site = site_with_a_skill().await;
    let as_utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    site.write("skills/mute/SKILL.md", "---\nname: mute\n---\n");
    site.write("skills/blob/SKILL.md", "\0\0");
    for command in [&["check"][..], &["explain", "lead"]] {
        let report = printed(site.command().args(command)).await.unwrap();
        assert!(report.contains("/skills/mute/SKILL.md is skipped: it has no `description`"), "{report}");
        assert!(report.contains("/skills/blob/SKILL.md is skipped: it is not a text file"), "{report}");
    }

    std::fs::write(site.write("config/test.yaml", ""), as_utf16(CONFIG)).unwrap();
    let report = printed(site.command().arg("check")).await.unwrap_err();
    assert!(report.contains("test.yaml: this file is not UTF-8 text; save it as UTF-8"), "{report}");
}

#[tokio::test]
async fn a_tools_description_that_is_misspelt_faulty_or_missing_is_one_fault() {
    let config = "tools:
  misspelt: {descripton: x, client: true}
  faulty: {description: [x], client: true}
  missing: {client: true}";
    let site = Site::new(Engine::Sqlite, config).await;
    let report = printed(site.command().arg("check")).await.unwrap_err();

    let faults: Vec<_> = report.lines().skip(1).collect();
    assert_eq!(faults.len(), 3, "{report}");
    for (fault, remedy) in faults.iter().zip(["did you mean `description`?", "must be text", "it is missing"]) {
        assert!(fault.contains(remedy), "{remedy}: {report}");
    }
}
