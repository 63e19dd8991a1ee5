use super::printed;
use crate::support::*;

on_both_databases!(a_check_lists_what_a_config_would_affect_and_changes_nothing);

const OLD: &str = "
x-base: &base {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
agents:
  same: *base
  reworded: *base
  disarmed: *base
  lead: {<<: *base, subagents: [{name: helper, description: Helps.}]}
  gone: *base
  strict: *base
";

const NEW: &str = "
x-base: &base {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
agents:
  same: *base
  reworded: {<<: *base, system_prompt: Be brief.}
  disarmed: {<<: *base, tools: []}
  lead: *base
  strict: {<<: *base, context_schema: {properties: {tier: {type: integer}}, required: [tier]}}
";

async fn a_check_lists_what_a_config_would_affect_and_changes_nothing(engine: Engine) {
    let mut rig = Rig::start(engine, OLD).await;
    let asking = rig.mock.script([record("k"), say("done")]);
    let pause = async |agent, script: &str| {
        let thread = rig.thread().await;
        rig.ask(&thread, agent, script).await;
        thread
    };
    let create = async |path, id: &str, body| text(&rig.post(path, body).await.ok()[id]);
    let assistant =
        |context| create("/assistants", "assistant_id", json!({ "graph_id": "strict", "context": context }));
    let cron = |agent: &str| {
        create(
            "/runs/crons",
            "cron_id",
            json!({ "assistant_id": agent, "schedule": "0 0 29 2 *", "input": user("hi") }),
        )
    };
    let later = json!({ "assistant_id": "gone", "input": user("hi"), "after_seconds": 3600 });
    let expected = [
        (pause("reworded", &asking).await, "changes: `reworded` goes from"),
        (pause("disarmed", &asking).await, "breaks: `disarmed` has no tool `record`"),
        (pause("lead", &rig.mock.script([task("helper", &asking)])).await, "breaks: there is no subagent `helper`"),
        (pause("gone", &asking).await, "breaks: there is no agent `gone`, so it cannot be resumed"),
        (create("/runs", "run_id", later).await, "breaks: there is no agent `gone`, so the run fails"),
        (assistant(json!({ "tier": "gold" })).await, "breaks: its context does not fit"),
        (cron("strict").await, "so it is skipped"),
        (cron("gone").await, "breaks: there is no agent"),
    ];
    let unaffected =
        [pause("same", &asking).await, pause("gone", "hi").await, assistant(json!({})).await, cron("same").await];
    let url = rig.site.database.url.clone();
    let check = async |site: &Site| printed(site.command().args(["check", "--database-url", &url])).await;

    let (passed, output) = check(&rig.site).await;
    assert!(passed && output.contains("Nothing in the database is affected"), "{output}");

    rig.site.configure(NEW);
    let before = rig.get("/approvals?status=all").await.ok();
    let (passed, output) = check(&rig.site).await;
    assert!(!passed && output.ends_with("8 affected, of which 7 would break.\n"), "{output}");
    for (id, effect) in &expected {
        let entry = output.split("\n\n").find(|entry| entry.contains(id));
        assert!(entry.is_some_and(|entry| entry.contains(effect)), "{id} {effect}:\n{output}");
    }
    assert!(unaffected.iter().all(|id| !output.contains(id)), "{output}");

    rig.node.kill().await;
    assert_eq!(check(&rig.site).await.1, output, "it needs no server");
    rig.node = rig.site.node().await;
    assert_eq!(rig.get("/approvals?status=all").await.ok(), before);
    // What it said is what happens.
    assert_eq!(answer(&rig.approve(&rig.approval(&expected[0].0).await).await), "done");
    for (thread, cause) in [(&expected[1].0, "no tool named `record`"), (&expected[2].0, "no subagent named `helper`")]
    {
        assert!(texts(&rig.approve(&rig.approval(thread).await).await)[2].contains(cause));
    }
    assert_eq!(rig.mock.ledger("k").len(), 1);
}

#[tokio::test]
async fn a_cron_whose_assistant_is_damaged_breaks_alone() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let assistant = rig.post("/assistants", json!({ "graph_id": "basic" })).await.ok();
    for name in [&assistant["assistant_id"], &json!("basic")] {
        rig.post("/runs/crons", json!({ "assistant_id": name, "schedule": "0 0 29 2 *", "input": user("hi") }))
            .await
            .ok();
    }
    rig.site.database.execute("UPDATE assistant_versions SET settings = '{'").await;

    let (passed, output) = printed(rig.site.command().args(["check", "--database-url", &rig.site.database.url])).await;
    assert!(!passed && output.contains("breaks: stored data cannot be read"), "{output}");
    assert!(output.ends_with("1 affected, of which 1 would break.\n"), "{output}");
}

#[tokio::test]
async fn a_database_that_no_server_has_used_is_called_so() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let url = format!("sqlite://{}", site.write("empty.db", "").display());
    let said = complaint(site.command().args(["check", "--database-url", &url])).await;
    assert!(said.contains("has a server used this database"), "{said}");
}
