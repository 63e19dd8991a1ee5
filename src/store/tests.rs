//! One suite, run on both engines.

use std::{io::Write, time::Duration};

use futures_util::{FutureExt, future::join_all};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{sql::sql, *};
use crate::{agent::Effect, config::DatabaseOptions, thread::*};

macro_rules! on_both_engines {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                let (store, _folder) = super::sqlite().await;
                super::$name(&store).await;
            }

            #[tokio::test]
            async fn postgres() {
                if let Some((store, schema)) = super::postgres().await {
                    super::$name(&store).await;
                    store.db.all(super::sql!(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
                }
            }
        }
    )*};
}

on_both_engines!(
    a_thread_is_only_its_owners,
    a_listing_passes_over_an_id_that_another_owner_has_taken_since,
    metadata_is_searched_by_containment,
    a_write_after_a_takeover_is_refused,
    a_write_that_is_sent_twice_is_stored_once,
    runs_of_a_thread_are_claimed_one_at_a_time_in_order,
    racing_nodes_claim_each_run_once,
    racing_decisions_are_taken_once,
    of_racing_runs_one_starts_and_the_rest_wait,
    a_plan_is_void_once_its_thread_has_changed,
    runs_that_end_and_arrive_at_once_are_all_counted,
    a_run_stores_the_events_that_were_asked_for_as_it_ended,
    each_of_many_pauses_gets_one_approval_and_one_webhook,
    a_successor_gets_the_task_only_if_nothing_was_committed,
    an_item_write_that_lost_a_race_takes_its_entry_with_it,
    item_prefixes_match_whole_labels,
    retries_are_kept_until_the_run_is_handed_back,
    owners_are_claimed_in_rotation,
    a_write_is_refused_if_the_database_has_lost_what_it_rests_on,
    a_heartbeat_finds_the_runs_that_need_a_node,
);

async fn sqlite() -> (Store, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/test.db", folder.path().display());
    (Store::open(&url, &DatabaseOptions::default()).await.unwrap(), folder)
}

async fn postgres() -> Option<(Store, String)> {
    let Ok(url) = std::env::var("TEST_DATABASE_URL") else {
        assert!(std::env::var_os("CI").is_none(), "the Postgres tests must run in CI: set TEST_DATABASE_URL");
        static SAID: std::sync::Once = std::sync::Once::new();
        SAID.call_once(|| {
            writeln!(std::io::stderr(), "note: the Postgres tests were left out: set TEST_DATABASE_URL").unwrap()
        });
        return None;
    };
    let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
    let options = DatabaseOptions { schema: Some(schema.clone()), ..DatabaseOptions::default() };
    Some((Store::open(&url, &options).await.unwrap(), schema))
}

const ALL: Page = Page { limit: 100, offset: 0 };

fn ann() -> Scope {
    Scope::of("ann".into())
}

fn object(value: Value) -> Object {
    serde_json::from_value(value).unwrap()
}

async fn thread_with(store: &Store, metadata: Value) -> Thread {
    let new = NewThread { id: ThreadId::generate(), metadata: object(metadata), ttl: None };
    store.create_thread(&ann(), &new).await.unwrap()
}

fn run_on(thread: &Thread) -> NewRun {
    let spec = serde_json::from_value(json!({ "assistant_id": AssistantId::built_in("a"), "agent": "a" })).unwrap();
    NewRun::new(thread.id, spec, TaskKind::Continue(Update::default()))
}

async fn queued(store: &Store, thread: &Thread) -> RunId {
    store.accept(&ann(), &run_on(thread), None, &Offer::default()).await.unwrap().record.run.id
}

async fn claims(store: &Store) -> Vec<Claim> {
    claims_of(store, wanted(NodeId::generate(), 100)).await
}

fn wanted(node: NodeId, limit: usize) -> Wanted {
    Wanted { node, limit, after: Owner::shared(), excluded: Vec::new() }
}

async fn claims_of(store: &Store, wanted: Wanted) -> Vec<Claim> {
    store.claim(&wanted).await.unwrap().claims
}

/// A claimed run on a new thread.
async fn all_commits(store: &Store, thread: &Thread) -> Vec<Commit> {
    let (mut commits, mut all) = (store.journal(thread.key, None).await.unwrap().0, Vec::new());
    let count = commits.ids().len();
    for place in 0..count {
        all.extend(commits.commit(place).await.unwrap());
    }
    all
}

async fn running(store: &Store) -> (Thread, Claim) {
    let thread = thread_with(store, json!({})).await;
    queued(store, &thread).await;
    (thread, claims(store).await.pop().unwrap())
}

fn saying(claim: &Claim, text: &str) -> Commit {
    let records = vec![Record::root(Entry::Change(Update::message(Message::human(text))))];
    Commit { parent: claim.head.map(|head| head.id), first: claim.lease.epoch.first_entry(), records }
}

fn starting() -> Offer {
    Offer { node: Some(NodeId::generate()), ..Offer::default() }
}

fn pause() -> Pause {
    let action = Action { name: "pay".into(), args: Object::new() };
    let request = ActionRequest { call: Some(0), action, review: Review::new("", DecisionKind::ALL) };
    Pause { id: ApprovalId::generate(), kind: PauseKind::ToolCalls, subagent: None, requests: vec![request] }
}

async fn close(store: &Store, claim: &Claim, pauses: Option<Vec<Pause>>) -> Result<Closed> {
    close_with(store, claim, pauses, None).await
}

async fn close_with(
    store: &Store,
    claim: &Claim,
    pauses: Option<Vec<Pause>>,
    events: Option<&EventBatch>,
) -> Result<Closed> {
    let closing = Closing {
        run: &claim.run,
        ending: &Ending::Finished,
        fingerprint: None,
        commit: None,
        head: claim.head.map(|head| head.id),
        rest: &Rest { status: ThreadStatus::Idle, failure: None, pauses },
        spent: Tally::default(),
        steering_taken: 0,
        demand: Demand::Nothing,
        events,
        last_resort: false,
    };
    store.close_run(&claim.lease, &closing).await
}

async fn a_thread_is_only_its_owners(store: &Store) {
    let (thread, claim) = running(store).await;
    let bob = Scope::of("bob".into());
    assert!(matches!(store.thread(&bob, thread.id).await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.run(&bob, thread.id, claim.run.id).await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.delete_thread(&bob, thread.id).await, Err(StoreError::NotFound(_))));
    let planted = NewRun { if_missing: IfMissing::Create, ..run_on(&thread) };
    assert!(matches!(store.accept(&bob, &planted, None, &Offer::default()).await, Err(StoreError::NotFound(_))));
    assert_eq!(store.count_threads(&bob, &ThreadQuery::default()).await.unwrap(), 0);
    assert_eq!(store.count_threads(&Scope::system(), &ThreadQuery::default()).await.unwrap(), 1);
}

async fn a_listing_passes_over_an_id_that_another_owner_has_taken_since(store: &Store) {
    let id: AssistantId = uuid::Uuid::new_v4().to_string().parse().unwrap();
    // Too large to come with the list.
    let settings = AssistantSettings { name: "x".repeat(100_000), ..AssistantSettings::default() };
    store.create_assistant(&ann(), id, settings.clone()).await.unwrap();
    let listing = store.assistants(&ann()).await.unwrap();

    store.delete_assistant(&ann(), id).await.unwrap();
    store.create_assistant(&Scope::of("ben".into()), id, settings).await.unwrap();

    assert_eq!(listing.len(), 1);
    assert!(listing.get(0).await.unwrap().is_none());
}

async fn metadata_is_searched_by_containment(store: &Store) {
    let metadata = json!({ "z": "a\0b", "n": 1, "deep": { "x": true, "y": null }, "list": [1, 2] });
    let thread = thread_with(store, metadata.clone()).await;
    let stored = store.thread(&ann(), thread.id).await.unwrap().metadata;
    assert_eq!(Value::from(stored).to_string(), metadata.to_string(), "NUL and key order survive");
    let hits = [
        json!({}),
        json!({ "z": "a\0b", "n": 1.0 }),
        json!({ "deep": { "y": null } }),
        json!({ "deep": {} }),
        metadata,
    ];
    let misses = [
        json!({ "n": "1" }),
        json!({ "x": true }),
        json!({ "n": {} }),
        json!({ "list": [2, 1] }),
        json!({ "n": 1, "m": 1 }),
    ];
    for (filters, expected) in [(hits, 1), (misses, 0)] {
        for filter in filters {
            let query = ThreadQuery { metadata: object(filter.clone()), ..ThreadQuery::default() };
            assert_eq!(store.search_threads(&ann(), &query, ALL).await.unwrap().len(), expected, "{filter}");
        }
    }
}

async fn a_write_after_a_takeover_is_refused(store: &Store) {
    let (thread, frozen) = running(store).await;
    assert_eq!(store.release_dead_nodes().await.unwrap(), 1);
    let successor = claims(store).await.pop().unwrap();

    assert!(matches!(store.append(&frozen.lease, &saying(&frozen, "late")).await, Err(StoreError::LeaseLost)));
    assert!(matches!(close(store, &frozen, None).await, Err(StoreError::LeaseLost)));
    let commit = saying(&successor, "mine");
    store.append(&successor.lease, &commit).await.unwrap();
    assert_eq!(all_commits(store, &thread).await, [commit]);
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy);
}

async fn a_write_that_is_sent_twice_is_stored_once(store: &Store) {
    let (thread, claim) = running(store).await;
    let (commit, child) = (saying(&claim, "once"), thread_with(store, json!({})).await);
    let effects = [Effect::StartRun(run_on(&child).into())];
    for _ in 0..2 {
        store.append_with(&claim.lease, &ann().identity, &commit, &effects).await.unwrap();
        store.append(&claim.lease, &commit).await.unwrap();
    }
    for _ in 0..2 {
        assert_eq!(close(store, &claim, None).await.unwrap(), Closed::Yes);
    }
    assert_eq!(all_commits(store, &thread).await, [commit]);
    assert_eq!(store.runs(&child, None, ALL).await.unwrap().len(), 1);
    queued(store, &thread).await;
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy, "its end was counted once");
}

async fn runs_of_a_thread_are_claimed_one_at_a_time_in_order(store: &Store) {
    let thread = thread_with(store, json!({})).await;
    for run in [queued(store, &thread).await, queued(store, &thread).await, queued(store, &thread).await] {
        let claimed = claims(store).await;
        assert_eq!(claimed.iter().map(|claim| claim.run.id).collect::<Vec<_>>(), [run]);
        assert!(claims(store).await.is_empty());
        close(store, &claimed[0], None).await.unwrap();
    }
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Idle);
}

async fn racing_nodes_claim_each_run_once(store: &Store) {
    let mut runs = Vec::new();
    for _ in 0..20 {
        runs.push(queued(store, &thread_with(store, json!({})).await).await);
    }
    let raced = join_all((0..4).map(|_| claims(store))).await.concat();
    let mut claimed: Vec<_> = raced.into_iter().chain(claims(store).await).map(|claim| claim.run.id).collect();
    claimed.sort();
    assert_eq!(claimed, runs);
}

async fn racing_decisions_are_taken_once(store: &Store) {
    for offer in [Offer::default(), starting()] {
        let (thread, pause) = (thread_with(store, json!({})).await, pause());
        let claim = store.accept(&ann(), &run_on(&thread), None, &starting()).await.unwrap().claim.unwrap();
        close(store, &claim, Some(vec![pause.clone()])).await.unwrap();

        let decisions =
            Decisions { answers: vec![(pause.id, vec![Decision::Approve])], by: Some(ann().who), strict: true };
        let decide = |_| async { store.accept(&ann(), &run_on(&thread), Some(&decisions), &offer).await };
        let outcomes = join_all((0..8).map(decide)).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
        assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(StoreError::NotPending(_)))).count(), 7);
        assert_eq!(store.runs(&thread, None, ALL).await.unwrap().len(), 2);
    }
}

async fn of_racing_runs_one_starts_and_the_rest_wait(store: &Store) {
    for _ in 0..5 {
        let thread = thread_with(store, json!({})).await;
        let accept = |_| async { store.accept(&ann(), &run_on(&thread), None, &starting()).await.unwrap() };
        let accepted = join_all((0..8).map(accept)).await;
        assert_eq!(accepted.iter().filter(|accepted| accepted.claim.is_some()).count(), 1);
        assert_eq!(store.runs(&thread, Some(RunStatus::Pending), ALL).await.unwrap().len(), 7);
    }
}

async fn a_plan_is_void_once_its_thread_has_changed(store: &Store) {
    for change in ["nothing", "metadata", "state", "watcher", "a run that came and went", "deletion"] {
        let thread = thread_with(store, json!({})).await;
        let (scope, new, offer) = (&ann(), &run_on(&thread), &starting());
        let seen = threads::look(&store.db, scope, thread.id).await.unwrap().unwrap();
        let plan = admission::Request { scope, new, decisions: None, offer }.plan(seen, &[]).unwrap();
        match change {
            "metadata" => drop(
                store
                    .patch_thread(scope, thread.id, object(json!({ "a": 1 })), None, MetadataLimit(256))
                    .await
                    .unwrap(),
            ),
            "state" => {
                let records = vec![Record::root(Entry::Renewed)];
                let commit = Commit { parent: None, first: thread.epoch.next().first_entry(), records };
                assert!(store.amend(&thread, &commit, &Rest::of(&ThreadState::default(), false)).await.unwrap());
            }
            "watcher" => store.watch_thread(thread.key).await.unwrap(),
            "a run that came and went" => {
                store.cancel(scope, thread.id, queued(store, &thread).await, CancelAction::Rollback).await.unwrap()
            }
            "deletion" => drop(store.delete_thread(scope, thread.id).await.unwrap()),
            _ => {}
        }
        let written = store.db.commit_if(plan.insertion, plan.writes).await.unwrap().is_some();
        let is_busy = store.thread(scope, thread.id).await.is_ok_and(|thread| thread.status == ThreadStatus::Busy);
        assert_eq!([written, is_busy], [change == "nothing"; 2], "{change}");
    }
}

async fn runs_that_end_and_arrive_at_once_are_all_counted(store: &Store) {
    let (thread, mut claim) = running(store).await;
    for _ in 0..30 {
        // It locks the thread and then the run, so a close that took them the other way round would deadlock.
        let mut next = run_on(&thread);
        next.spec.options.strategy = Strategy::Interrupt;
        let (scope, offer) = (ann(), starting());
        let (accepted, closed) = tokio::join!(store.accept(&scope, &next, None, &offer), close(store, &claim, None));
        assert_eq!(closed.unwrap(), Closed::Yes);
        claim = match accepted.unwrap().claim {
            Some(claim) => claim,
            None => claims(store).await.pop().unwrap(),
        };
        assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy);
    }
    close(store, &claim, None).await.unwrap();
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Idle);
}

async fn a_run_stores_the_events_that_were_asked_for_as_it_ended(store: &Store) {
    for (demand, stored) in [(Demand::End, 0), (Demand::Events, 1)] {
        let (_, claim) = running(store).await;
        let events = vec![Event::end(claim.lease.epoch, Ending::Finished).into()];
        let last = EventBatch { run: claim.run.id, follows: None, events };
        store.demand(claim.run.id, demand).await.unwrap();
        assert_eq!(close_with(store, &claim, None, Some(&last)).await.unwrap(), Closed::Yes);
        assert_eq!(store.events(claim.run.id, EventId::default()).await.unwrap().len(), stored);
    }
}

async fn each_of_many_pauses_gets_one_approval_and_one_webhook(store: &Store) {
    let store = &store.clone().announcing_approvals(true);
    for count in [2, 40] {
        let (thread, first) = running(store).await;
        let mut pauses: Vec<_> = (0..count).map(|_| pause()).collect();
        close(store, &first, Some(pauses.clone())).await.unwrap();
        queued(store, &thread).await;
        pauses[0] = pause();
        close(store, &claims(store).await[0], Some(pauses.clone())).await.unwrap();

        let pending = store.pending_approvals(&ann(), thread.id).await.unwrap();
        assert!(pending.len() == count && pending.iter().all(|(approval, _)| pauses.contains(&approval.pause)));
        let receiver = store.next_receiver(None).await.unwrap().unwrap();
        assert_eq!(store.take_deliveries(&receiver, 100, Duration::from_secs(600)).await.unwrap().len(), count + 1);
    }
}

async fn a_successor_gets_the_task_only_if_nothing_was_committed(store: &Store) {
    let (thread, earlier) = running(store).await;
    store.append(&earlier.lease, &saying(&earlier, "an earlier run's")).await.unwrap();
    close(store, &earlier, None).await.unwrap();
    queued(store, &thread).await;
    let mut has_task = Vec::new();
    for attempt in 0..4 {
        let claim = claims(store).await.pop().unwrap();
        has_task.push(claim.task.is_some());
        if attempt == 1 {
            store.append(&claim.lease, &saying(&claim, "the task")).await.unwrap();
        }
        store.release(&claim.lease).await.unwrap();
    }
    assert_eq!(has_task, [true, true, false, false]);
}

fn put(namespace: &[&str], value: i64, expected: Expected) -> ItemWrite {
    let key = ItemKey {
        owner: ann().identity,
        namespace: namespace.iter().map(|&label| label.into()).collect(),
        key: "k".into(),
    };
    ItemWrite { key, value: Some(object(json!({ "n": value }))), expected }
}

async fn an_item_write_that_lost_a_race_takes_its_entry_with_it(store: &Store) {
    let (thread, claim) = running(store).await;
    let first = put(&["a"], 1, Expected::Absent);
    assert!(store.write_item(&first, None).await.unwrap());
    let read = store.item(&first.key).await.unwrap().unwrap();
    assert!(store.write_item(&put(&["a"], 2, Expected::At(read.revision)), None).await.unwrap());

    for stale in [Expected::Absent, Expected::At(read.revision)] {
        let effects = [Effect::Item(put(&["a"], 3, stale))];
        let appended = store.append_with(&claim.lease, &ann().identity, &saying(&claim, "edited"), &effects).await;
        assert_eq!(appended.unwrap(), Appended::Conflict);
    }
    let item = store.item(&first.key).await.unwrap().unwrap();
    assert_eq!((&item.value["n"], item.created_at), (&json!(2), read.created_at));
    assert!(all_commits(store, &thread).await.is_empty());
}

async fn item_prefixes_match_whole_labels(store: &Store) {
    for namespace in [&["a-b"][..], &["a_b"], &["a_bc"], &["a_b", "%"]] {
        store.write_item(&put(namespace, 0, Expected::Anything), None).await.unwrap();
    }
    store.write_item(&put(&["a_b", "expired"], 0, Expected::Anything), Some(Duration::ZERO)).await.unwrap();
    let (owner, prefix) = (&ann().identity, &["a_b".to_owned()]);
    let found = store.search_items(&ItemQuery { owner, prefix, filter: Some(&|_| true) }, ALL).await.unwrap();
    let found = found.all().await.unwrap();
    assert_eq!(found.iter().map(|item| item.key.namespace.join("/")).collect::<Vec<_>>(), ["a_b", "a_b/%"]);
    assert!(store.namespaces(&"bob".into(), prefix, 10, Some).await.unwrap().is_empty());
}

async fn retries_are_kept_until_the_run_is_handed_back(store: &Store) {
    let (retries, (_, first)) = (Retries { crashes: 3, stalls: 2 }, running(store).await);
    store.set_retries(&first.lease, retries).await.unwrap();
    store.release(&first.lease).await.unwrap();
    let second = claims(store).await.pop().unwrap();
    store.hand_back(&second.lease, second.attempt, None).await.unwrap();
    let third = claims(store).await.pop().unwrap();
    assert_eq!([first.retries, second.retries, third.retries], [Retries::default(), retries, Retries::default()]);
    assert_eq!(third.attempt, 3);
}

async fn owners_are_claimed_in_rotation(store: &Store) {
    for owner in "aaaaabbccc".chars() {
        let scope = Scope::of(owner.to_string().into());
        let new = NewThread { id: ThreadId::generate(), metadata: Object::new(), ttl: None };
        let thread = store.create_thread(&scope, &new).await.unwrap();
        store.accept(&scope, &run_on(&thread), None, &Offer::default()).await.unwrap();
    }
    let owners = async |limit, after: &str, excluded: &[&str]| {
        let excluded = excluded.iter().map(|&owner| owner.into()).collect();
        let claims = claims_of(store, Wanted { node: NodeId::generate(), limit, after: after.into(), excluded }).await;
        claims.iter().map(|claim| &*claim.run.owner).collect::<String>()
    };
    assert_eq!(owners(4, "a", &[]).await, "bcab");
    assert_eq!(owners(9, "b", &["a"]).await, "cc");
    assert_eq!(owners(9, "c", &[]).await, "aaaa");
}

async fn a_write_is_refused_if_the_database_has_lost_what_it_rests_on(store: &Store) {
    let (thread, claim) = running(store).await;
    let first = saying(&claim, "lost");
    let second = Commit { parent: Some(first.last()), first: first.last().plus(1), ..saying(&claim, "next") };
    store.append(&claim.lease, &first).await.unwrap();
    store.db.all(sql!("DELETE FROM @commits")).await.unwrap();
    assert!(matches!(store.append(&claim.lease, &second).await, Err(StoreError::LeaseLost)));
    let ended_there = Claim { head: Some(Head { id: first.last(), stamp: claim.lease.stamp }), ..claim.clone() };
    assert!(matches!(close(store, &ended_there, None).await, Err(StoreError::LeaseLost)));

    // The claim is lost too, and the same epoch goes to another node.
    store.db.all(sql!("UPDATE @runs SET node = NULL")).await.unwrap();
    store.db.all(sql!("UPDATE @threads SET epoch = $1", thread.epoch)).await.unwrap();
    assert_eq!(claims(store).await[0].lease.epoch, claim.lease.epoch);
    assert!(matches!(store.append(&claim.lease, &first).await, Err(StoreError::LeaseLost)));
}

async fn a_heartbeat_finds_the_runs_that_need_a_node(store: &Store) {
    let (node, other, minute) = (NodeId::generate(), NodeId::generate(), Duration::from_secs(60));
    let outlook = async |node| store.heartbeat(node, minute).await.unwrap();
    let later = NewRun { delay: 10 * minute, ..run_on(&thread_with(store, json!({})).await) };
    store.accept(&ann(), &later, None, &Offer::default()).await.unwrap();
    assert_eq!(outlook(other).await, Outlook::default());
    assert_eq!([store.due(minute).await.unwrap().runs, store.due(20 * minute).await.unwrap().runs], [false, true]);

    queued(store, &thread_with(store, json!({})).await).await;
    let [claim] = claims_of(store, wanted(node, 2)).await.try_into().unwrap();
    assert_eq!(outlook(other).await, Outlook { stranded: true, ..Outlook::default() });
    assert_eq!(outlook(node).await, Outlook { held: true, ..Outlook::default() });
    store.release(&claim.lease).await.unwrap();
    assert_eq!(outlook(node).await, Outlook { released: true, ..Outlook::default() });
}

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
            close(&store, &running(&store).await.1, Some(vec![pause()])).await.unwrap();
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
         ALTER TABLE {schema}.threads DROP CONSTRAINT threads_thread_id_key"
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
