//! Erasing a person.

use super::*;

on_both_databases!(an_erasure_takes_all_of_one_person_and_is_finished_after_a_crash);

const AGENTS: &str = "
agents:
  private: {model: 'mock:plain'}
  worker:
    model: 'mock:plain'
    cache: {ttl: 3600}
    tools: [record]
    interrupt_on: {record: true}
    backend: {type: sandbox, durable: true, routes: {/memory/: {type: store, namespace: [memory]}}}
  boxed: {model: 'mock:plain', backend: {type: sandbox}, client_tools: true}
";

/// Every table that says whose its rows are, but for the audit record. Unpinned chunks are swept a little later.
const TABLES: [&str; 11] = [
    "threads",
    "runs",
    "approvals",
    "items",
    "cached_replies",
    "assistants",
    "assistant_versions",
    "crons",
    "usage",
    "chunks",
    "prompts",
];

/// Something in each of [`TABLES`], and a workspace on disk.
async fn settle_in(rig: &Rig, who: &Api) {
    let write = |path| call("write_file", json!({ "file_path": path, "content": "mine" }));
    let thread = who.thread().await;
    who.ask(&thread, "worker", &rig.mock.script([write("/a"), write("/memory/a"), record("k"), say("done")])).await;
    who.approve(&who.approval(&thread).await).await;
    who.ask(&who.thread().await, "boxed", &rig.mock.script([write("/a"), say("done")])).await;
    let tools = json!([{ "name": "mine", "description": "Mine.", "parameters": { "type": "object" } }]);
    who.post("/runs/wait", json!({ "assistant_id": "boxed", "input": user("hi"), "tools": tools })).await.ok();
    let deleted = who.thread().await;
    who.ask(&deleted, "worker", "hi").await;
    who.delete(&format!("/threads/{deleted}")).await.ok();
    who.post("/assistants", json!({ "graph_id": "worker" })).await.ok();
    who.post("/runs/crons", json!({ "assistant_id": "worker", "schedule": "0 0 1 1 *" })).await.ok();
}

async fn tables_with(site: &Site, tenant: &str, identity: &str) -> Vec<&'static str> {
    let mut found = Vec::new();
    for table in TABLES {
        let count = format!("SELECT count(*) FROM {table} WHERE owner LIKE '{tenant}_{identity}'");
        found.extend((site.database.number(&count).await > 0).then_some(table));
    }
    found
}

fn workspaces(site: &Site, owner: &str) -> usize {
    std::fs::read_dir(site.folder.path().join("config/.harnessd/workspaces").join(owner)).map_or(0, Iterator::count)
}

async fn an_erasure_takes_all_of_one_person_and_is_finished_after_a_crash(engine: Engine) {
    let Some(_) = needs("bwrap") else { return };
    let mut rig = Rig::on(site_with_tenants(engine, AGENTS).await).await;
    for name in ["alice", "mallory", "globex-alice"] {
        settle_in(&rig, &rig.by(name)).await;
    }
    let runs = async |rig: &Rig| {
        let usage = rig.by("root").get("/usage").await.ok();
        usage.as_array().unwrap().iter().map(|row| row["runs"].as_u64().unwrap()).sum::<u64>()
    };
    let runs_before = runs(&rig).await;

    rig.site.write("config/.harnessd/workspaces/acme%1Falice/left-by-a-crash/a", "mine");
    // Without this table the erasure stops after the threads and items.
    rig.site.database.execute("ALTER TABLE assistant_versions RENAME TO aside").await;
    rig.by("root").delete("/users/alice").await.refused(500);
    rig.node.kill().await;
    rig.site.database.execute("ALTER TABLE aside RENAME TO assistant_versions").await;
    let left = tables_with(&rig.site, "acme", "alice").await;
    assert!(left.contains(&"assistants") && !left.contains(&"threads"), "{left:?}");
    rig.site.configure(&format!("{AGENTS}runs: {{keep_events: 1}}"));
    rig.node = rig.site.node().await;

    eventually("nothing is left", async || tables_with(&rig.site, "acme", "alice").await.is_empty().then_some(()))
        .await;
    assert_eq!([workspaces(&rig.site, "acme%1Falice"), workspaces(&rig.site, "globex%1Falice")], [0, 1]);
    assert_eq!(tables_with(&rig.site, "acme", "mallory").await, TABLES);
    assert_eq!(tables_with(&rig.site, "globex", "alice").await, TABLES);
    assert_eq!(runs(&rig).await, runs_before);
    let kept = rig.by("root").get("/audit?user=alice").await.ok();
    assert_eq!(
        json!([[kept[0]["kind"], kept[0]["by"]], [kept[1]["kind"], kept[1]["by"]]]),
        json!([["decision", "alice"], ["erasure", "root"]])
    );

    // Staff name the tenant. A run in progress is stopped.
    let (other, gate) = (rig.by("globex-alice"), Gate::default());
    other.begin(&other.thread().await, "worker", &rig.mock.script([say("slow").held(&gate)])).await;
    gate.reached().await;
    assert_eq!(rig.by("staff-root").delete("/users/alice").await.status, 204);
    assert_eq!(tables_with(&rig.site, "globex", "alice").await, TABLES);
    assert_eq!(rig.by("staff-root").delete("/users/alice?tenant=globex").await.status, 204);
    assert!(tables_with(&rig.site, "globex", "alice").await.iter().all(|table| *table == "chunks"));
}
