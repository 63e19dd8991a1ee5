//! A page costs the same however many threads there are. The cost is counted in rows read, not timed.

use crate::support::*;

/// Copies of the one paused thread, each with metadata of its own, a journal and a pending approval.
fn copies(count: usize) -> String {
    format!(
        "INSERT INTO threads (key, thread_id, epoch, created_at, updated_at, state_updated_at, owner, resting, metadata, terms)
         SELECT 1000 + n, gen_random_uuid(), epoch, created_at + n, updated_at + n, updated_at + n, owner, resting, metadata,
                terms || n::bigint
         FROM threads, generate_series(1, {count}) AS n WHERE resting = 'interrupted';
         INSERT INTO commits SELECT key, id, NULL, '' FROM threads, generate_series(1, 2) AS id WHERE key <= 1000 + {count};
         INSERT INTO approvals (approval_id, thread, thread_id, run_id, created_at, changed_at, owner, agent, status, spec, terms, pause)
         SELECT md5(t.key::text), t.key, t.thread_id, run_id, t.created_at, changed_at, a.owner, agent, status, spec, a.terms, pause
         FROM approvals AS a, threads AS t WHERE t.key <= 1000 + {count};
         ANALYZE"
    )
}

#[tokio::test]
async fn pages_read_few_rows_among_a_hundred_thousand_threads() {
    let Some(engine) = Engine::postgres() else { return };
    let mut rig = Rig::start(engine, AGENTS).await;
    let rare = text(&rig.post("/threads", json!({ "metadata": { "ticket": 7 } })).await.ok()["thread_id"]);
    rig.ask(&rare, "basic", "hello").await;
    rig.ask(&rig.thread().await, "guarded", &rig.mock.script([record("k")])).await;
    rig.node.terminate().await;
    let database = &rig.site.database;
    // Autovacuum's reads would be counted too.
    for table in ["threads", "commits", "approvals"] {
        database.execute(&format!("ALTER TABLE {table} SET (autovacuum_enabled = false)")).await;
    }
    database.execute(&copies(100_000)).await;
    let before = rows_read(database).await;

    let mut node = rig.site.node().await;
    let length = |page: Value| page.as_array().unwrap().len();
    let common = json!({ "graph_id": "guarded" });
    for (mut search, found) in [
        (json!({ "metadata": { "ticket": 7 } }), 1),
        (json!({ "metadata": common }), 10),
        (json!({ "metadata": common, "sort_by": "created_at" }), 10),
        (json!({ "metadata": common, "status": "error" }), 0),
        (json!({ "metadata": common, "status": "busy" }), 0),
    ] {
        // The copies' journals are only there to be counted, and cannot be folded.
        search["select"] = json!(["thread_id", "metadata"]);
        assert_eq!(length(node.post("/threads/search", search).await.ok()), found);
    }
    assert_eq!(length(node.get("/approvals?limit=10").await.ok()), 10);
    assert_eq!(node.history(&rare).await.len(), 3);
    node.terminate().await;

    let read = rows_read(database).await - before;
    assert!((20..3000).contains(&read), "the seven pages read {read} rows");
}

/// A connection reports its counts as it closes, so this waits until there is no other.
pub async fn rows_read(database: &Database) -> i64 {
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    eventually("all connections have closed", async || (database.number(others).await == 0).then_some(())).await;
    let scanned = "(SELECT sum(seq_tup_read) FROM pg_stat_user_tables)";
    database.number(&format!("SELECT ({scanned} + sum(idx_tup_read))::bigint FROM pg_stat_user_indexes")).await
}
