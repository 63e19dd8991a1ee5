//! What one user's streams, searches and queued runs can cost the database. Costs are counted, not timed.

use futures_util::future::join_all;
use reqwest::Method;
use sqlx::{Connection, Executor, PgConnection};

use crate::{
    access::site_with_keys,
    durability::{postgres::reach_database_at, proxy::Proxy},
    scale::rows_read,
    support::*,
};

#[tokio::test]
async fn idle_streams_and_waits_share_their_polls() {
    const EACH: usize = 40;
    let Some(engine) = Engine::postgres() else { return };
    let mut site = Site::new(engine, AGENTS).await;
    let proxy = Proxy::before(&site.database).await;
    reach_database_at(&mut site, &proxy.url);
    let node = site.node().await;
    let mut open = Vec::new();
    for _ in 0..EACH {
        let (idle, waiting, unmade) = (node.thread().await, node.thread().await, uuid::Uuid::new_v4());
        let delayed = json!({ "assistant_id": "basic", "input": user("later"), "after_seconds": 3600 });
        let run = text(&node.post(&format!("/threads/{waiting}/runs"), delayed).await.ok()["run_id"]);
        let protocol = node.request(Method::POST, &format!("/threads/{unmade}/stream/events"));
        for request in [
            node.request(Method::GET, &format!("/threads/{idle}/stream")),
            node.request(Method::GET, &format!("/threads/{waiting}/runs/{run}/stream")),
            node.request(Method::GET, &format!("/threads/{waiting}/runs/{run}/join")),
            node.request(Method::GET, "/approvals/stream"),
            protocol.json(&json!({ "channels": ["messages"] })),
        ] {
            open.push(request.send().await.unwrap().error_for_status().unwrap());
        }
    }
    let seen_at = async || site.database.number("SELECT seen_at FROM nodes").await;

    // A try lasts six seconds, which takes in each stream's own heartbeat. Earlier ones may see the streams settle.
    eventually("200 readers make fewer than 80 round trips", async || {
        let before = proxy.round_trips();
        for _ in 0..4 {
            let last = seen_at().await;
            eventually("a heartbeat", async || (seen_at().await > last).then_some(())).await;
        }
        (proxy.round_trips() - before < 2 * EACH).then_some(())
    })
    .await;
}

#[tokio::test]
async fn runs_behind_a_busy_thread_cost_the_queue_nothing() {
    let Some(engine) = Engine::postgres() else { return };
    let mut rig = Rig::start(engine, AGENTS).await;
    let (blocked, database) = (rig.thread().await, &rig.site.database);
    let delayed = |seconds| json!({ "assistant_id": "basic", "input": user("hello"), "after_seconds": seconds });
    rig.post(&format!("/threads/{blocked}/runs"), delayed(3600.0)).await.ok();
    rig.node.terminate().await;
    let copies = "ALTER TABLE runs SET (autovacuum_enabled = false); UPDATE threads SET active_runs = 3001;
        INSERT INTO runs (run_id, thread, thread_id, epoch, first_epoch, attempt, demand, not_before, created_at,
                          updated_at, owner, status, spec, task)
        SELECT gen_random_uuid(), thread, thread_id, 0, 0, 0, 0, created_at, created_at, created_at, 'another', status,
               spec, task FROM runs, generate_series(1, 3000)";
    database.execute(copies).await;
    let before = rows_read(database).await;

    let mut node = rig.site.node().await;
    let thread = node.thread().await;
    for _ in 0..10 {
        assert_eq!(answer(&node.wait(&thread, delayed(0.01)).await), "ok");
    }
    node.terminate().await;

    let read = rows_read(database).await - before;
    assert!(read < 3000, "ten queued runs read {read} rows");
}

#[tokio::test]
async fn one_owners_slow_queries_leave_connections_for_the_others() {
    let Some(engine) = Engine::postgres() else { return };
    let rig = Rig::on(site_with_keys(engine, AGENTS).await).await;
    let (alice, root, database) = (rig.by("alice"), rig.by("root"), &rig.site.database);
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    let slow = [("usage", "/usage", 2), ("audit", "/audit", 2), ("items", "/store/items?namespace=a&key=b", 8)];

    for (table, path, share) in slow {
        let mut blocker = PgConnection::connect(&database.url).await.unwrap();
        blocker.execute(sqlx::AssertSqlSafe(format!("BEGIN; LOCK TABLE {table}"))).await.unwrap();
        let meanwhile = async {
            eventually("they wait", async || (database.number(blocked).await >= share).then_some(())).await;
            let thread = alice.thread().await;
            // A run's end writes to `usage`, so there it would wait for the lock and not for a connection.
            if table != "usage" {
                assert_eq!(answer(&alice.ask(&thread, "basic", "hello").await), "ok");
            }
            // The node's own sweep may be waiting too.
            assert!(database.number(blocked).await <= share + 1);
            blocker.close().await.unwrap();
        };
        let (answers, ()) = tokio::join!(join_all((0..20).map(|_| root.get(path))), meanwhile);
        assert!(answers.iter().all(|answer| answer.status == 200));
    }
}

#[tokio::test]
async fn one_owners_heavy_requests_take_turns_and_hold_up_nobody_elses() {
    let Some(engine) = Engine::postgres() else { return };
    let rig = Rig::on(site_with_keys(engine, AGENTS).await).await;
    let (alice, mallory, database) = (rig.by("alice"), rig.by("mallory"), &rig.site.database);
    let share = std::thread::available_parallelism().unwrap().get().div_ceil(2).min(8) as i64;
    let blocked = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
         AND wait_event = 'relation' AND query LIKE '%assistants%'";
    let heavy = json!({ "text": "x".repeat(1 << 20) });
    let create = || mallory.post("/assistants", json!({ "graph_id": "basic", "context": heavy }));

    let mut blocker = PgConnection::connect(&database.url).await.unwrap();
    blocker.execute("BEGIN; LOCK TABLE assistants").await.unwrap();
    let meanwhile = async {
        eventually("they wait", async || (database.number(blocked).await >= share).then_some(())).await;
        let state = format!("/threads/{}/state", alice.thread().await);
        alice.post(&state, json!({ "values": { "files": { "/a": heavy["text"] } } })).await.ok();
        assert_eq!(database.number(blocked).await, share);
        blocker.close().await.unwrap();
    };
    let (answers, ()) = tokio::join!(join_all((0..12).map(|_| create())), meanwhile);

    assert!(answers.iter().all(|answer| answer.status == 200));
}

on_both_databases!(a_filter_of_many_terms_must_match_them_all);

async fn a_filter_of_many_terms_must_match_them_all(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let metadata = |changed| (0..40).map(|n| (n.to_string(), json!(n == changed))).collect::<Value>();
    for changed in 0..40 {
        rig.post("/threads", json!({ "metadata": metadata(changed) })).await.ok();
    }
    assert_eq!(rig.post("/threads/count", json!({ "metadata": metadata(7) })).await.ok(), 1);
    assert_eq!(rig.post("/threads/count", json!({ "metadata": metadata(40) })).await.ok(), 0);
}
