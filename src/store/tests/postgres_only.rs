//! Locks, notifications and plans, which SQLite does not have.

use super::*;
use crate::domain::ThreadStatus;

async fn another_node(schema: &str) -> Store {
    let options = DatabaseOptions { schema: Some(schema.into()), ..DatabaseOptions::default() };
    Store::open(&std::env::var("TEST_DATABASE_URL").unwrap(), &options).await.unwrap()
}

/// Commits a transaction once `work` is waiting for one of its locks.
async fn behind<T>(mut tx: db::Tx, work: impl Future<Output = T>) -> T {
    let releasing = async {
        let waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = any(pg_blocking_pids(pid))";
        while tx.one(sql!(waiting)).await.unwrap().is_none() {}
        tx.commit().await.unwrap();
    };
    tokio::time::timeout(Duration::from_secs(60), async { tokio::join!(work, releasing).0 }).await.unwrap()
}

#[tokio::test]
async fn a_statement_sees_what_committed_while_it_waited_for_the_thread() {
    let Some((store, schema)) = postgres().await else { return };
    let (other, scope, offer) = (another_node(&schema).await, ann(), starting());
    let thread = thread_with(&store, json!({})).await;
    let enqueuing = async || {
        let mut tx = other.db.begin().await.unwrap();
        queue::enqueue(&mut tx, &scope, &run_on(&thread)).await.unwrap();
        tx
    };
    let accepted = behind(enqueuing().await, store.accept(&scope, &run_on(&thread), None, &offer)).await;
    assert!(accepted.unwrap().claim.is_none(), "the thread was no longer free");
    close(&store, &claims(&store).await[0], None).await.unwrap();

    let last = claims(&store).await.pop().unwrap();
    store.hints().queue.notified().now_or_never();
    assert_eq!(behind(enqueuing().await, close(&store, &last, None)).await.unwrap(), Closed::Yes);
    assert!(store.hints().queue.notified().now_or_never().is_some(), "the node is told of the next run");
    assert_eq!(store.thread(&scope, thread.id).await.unwrap().status, ThreadStatus::Busy);
    store.db.all(sql!(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
}

#[tokio::test]
async fn other_nodes_are_told_of_approvals() {
    let Some((store, schema)) = postgres().await else { return };
    let other = another_node(&schema).await;
    let mut told = other.hints().approvals();
    // Again and again, since those made before the other node listens are missed.
    let asking = async {
        loop {
            close(&store, &running(&store).await.1, Some(vec![wait()])).await.unwrap();
        }
    };
    let nodes = async { tokio::join!(other.hints().listen(), store.share_hints(), asking) };
    tokio::select! {
        told = tokio::time::timeout(Duration::from_secs(60), told.changed()) => told.unwrap().unwrap(),
        _ = nodes => unreachable!(),
    }
    store.db.all(sql!(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
}

#[tokio::test]
async fn a_row_that_is_wanted_by_its_id_is_not_sought_in_another_index() {
    let Some((store, schema)) = postgres().await else { return };
    let (thread, claim) = running(&store).await;
    let mut tx = store.db.begin().await.unwrap();
    // Now any other index that could serve would be chosen.
    tx.script(&format!(
        "SET LOCAL enable_seqscan = off; ALTER TABLE {schema}.runs DROP CONSTRAINT runs_pkey; \
         DROP INDEX {schema}.threads_by_id"
    ))
    .await
    .unwrap();
    for (statement, other_index) in [
        (journal::fenced_insertion(&claim.lease, &saying(&claim, "a step")), "runs_active"),
        (sql!("SELECT * FROM @threads WHERE thread_id = $1", thread.id).and_owned_by(&ann()), "threads_by_owner"),
    ] {
        let lines = tx.all(sql!("EXPLAIN ").push_statement(statement)).await.unwrap();
        let plan: String = lines.iter().map(|line| line.get::<String>("QUERY PLAN").unwrap()).collect();
        assert!(plan.contains("Seq Scan") && !plan.contains(other_index), "{plan}");
    }
    tx.script(&format!("DROP SCHEMA {schema} CASCADE")).await.unwrap();
    tx.commit().await.unwrap();
}
