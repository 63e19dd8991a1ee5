//! What `/agents` shows, and to whom.

use super::*;

const CONFIG: &str = r#"
provider_profiles:
  mock: {init_kwargs: {extra_body: {gateway: {keys: [leak-profile], pin: 424242424242}}}}
mcp_servers:
  crm: {url: 'http://127.0.0.1/?key=leak-url', headers: {x-key: leak-header}, disabled: true}
  local: {command: '/opt/${CRM_TOKEN}/serve', args: [leak-argument], env: {KEY: leak-env}, disabled: true}
agents:
  a:
    description: Helps.
    model: {name: 'mock:plain', headers: {x-key: leak-model-header}, extra_body: {api_key: leak-body}}
    system_prompt: 'Internal wording for ${COMPANY}.'
    tools: [record, crm, local]
    permissions: [{operations: [read], paths: ['/internal/**'], mode: deny}]
    interrupt_on: {record: {when: 'args.key != "${CRM_TOKEN}" && args.key != "internal"'}}
    middleware: [{todo_list: {system_prompt: Internal planning.}}]
    subagents:
      - name: b
        description: Helps too.
        system_prompt: Internal as well.
        model: {name: 'mock:plain', extra_body: {user: leak-subagent}}
"#;

async fn site() -> Site {
    let mut site = site_with_keys(Engine::Sqlite, CONFIG).await;
    site.env.extend([("CRM_TOKEN".into(), "leak-variable".into()), ("COMPANY".into(), "Acme Limited".into())]);
    site
}

/// The agent, as each of the two routes gives it.
async fn both_views(api: &Api) -> [Value; 2] {
    [api.get("/agents").await.ok()[0].take(), api.get("/agents/a").await.ok()]
}

#[tokio::test]
async fn no_credential_of_an_agent_is_shown() {
    let rig = Rig::on(site().await).await;
    for agent in both_views(&rig.by("alice")).await {
        assert!(!agent.to_string().contains("leak-"), "{agent:#}");
        let extra_body = json!({ "gateway": { "keys": ["***"], "pin": "***" }, "api_key": "***" });
        assert_eq!(agent["model"]["settings"]["extra_body"], extra_body);
        assert!(text(&agent["prompt"]).starts_with("Internal wording for Acme Limited."));
    }
    let script = rig.mock.script([]);
    rig.by("alice").ask(&rig.by("alice").thread().await, "a", &script).await;
    assert_eq!(rig.mock.requests(&script)[0]["api_key"], "leak-body");
}

#[tokio::test]
async fn prompts_and_rules_can_be_kept_for_admins() {
    let site = site().await;
    site.write("config/details.yaml", "auth: {agent_details: admins}");
    let rig = Rig::on(site).await;
    let fields = |agent: &Value| agent.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    for person in ["alice", "bob"] {
        for (agent, whole) in both_views(&rig.by(person)).await.iter().zip(both_views(&rig.by("root")).await) {
            assert!(!agent.to_string().to_lowercase().contains("internal"), "{agent:#}");
            assert_eq!((&agent["description"], &agent["details_hidden"]), (&json!("Helps."), &json!(true)));
            assert_eq!(fields(agent), fields(&whole));
            assert!(text(&whole["prompt"]).starts_with("Internal") && whole["permissions"][0].is_object());
        }
    }
}

#[tokio::test]
async fn check_warns_of_a_variable_in_a_prompt() {
    let checked = site().await;
    let output = checked.command().arg("check").output().await.unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    let warnings: Vec<_> = said.lines().filter(|line| line.contains("warning")).collect();

    assert!(output.status.success() && warnings.len() == 1, "{said}");
    assert!(warnings[0].contains("test.yaml:11") && warnings[0].contains("`COMPANY`"), "{said}");
    assert!(!said.contains("Acme"), "{said}");
}

#[tokio::test]
async fn check_warns_of_a_variable_in_a_description() {
    let mut site = Site::new(Engine::Sqlite, "agents: {a: {model: 'mock:plain', description: 'For ${TEAM}.'}}").await;
    site.env.push(("TEAM".into(), "sales".into()));
    let said = String::from_utf8(site.command().arg("check").output().await.unwrap().stdout).unwrap();
    assert!(said.contains("warning: the variable `TEAM` is expanded into a prompt or a description"), "{said}");
}
