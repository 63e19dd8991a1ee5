//! One suite, run on both engines.

use std::{io::Write, time::Duration};

use futures_util::{FutureExt, future::join_all};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{sql::sql, *};
use crate::{
    agent::Effect,
    base::{AssistantId, NodeId, Object, Owner},
    config::DatabaseOptions,
    domain::{Expected, InputKind, ItemKey, ItemWrite, NewRun, NewThread, Page, Scope, Thread, ThreadStatus},
    thread::{
        Action, ActionRequest, Approval, ApprovalKind, Bill, Commit, DecisionKind, Ending, Entry, Message, Record,
        Review, Subject, Update, Wait,
    },
};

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

// After the macro, so that they can use it.
mod postgres_only;
mod queueing;
mod reading;
mod transactions;
mod writing;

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
    Scope::of(Owner::from_key("ann"))
}

fn object(value: Value) -> Object {
    serde_json::from_value(value).unwrap()
}

async fn thread_with(store: &Store, metadata: Value) -> Thread {
    let new = NewThread { id: ThreadId::generate(), name: None, metadata: object(metadata), ttl: None };
    store.create_thread(&ann(), &new).await.unwrap()
}

fn run_on(thread: &Thread) -> NewRun {
    let spec = serde_json::from_value(json!({ "assistant_id": AssistantId::built_in("a"), "agent": "a" })).unwrap();
    NewRun::new(thread.id, spec, InputKind::Continue(Update::default()))
}

async fn queued(store: &Store, thread: &Thread) -> RunId {
    store.accept(&ann(), &run_on(thread), None, &Offer::default()).await.unwrap().record.run.id
}

async fn claims(store: &Store) -> Vec<Claim> {
    claims_of(store, wanted(NodeId::generate(), 100)).await
}

fn wanted(node: NodeId, limit: usize) -> Wanted {
    Wanted { node, limit, excluded: Vec::new(), declined: Vec::new(), quotas: [].into() }
}

async fn claims_of(store: &Store, wanted: Wanted) -> Vec<Claim> {
    store.claim(&wanted, &mut Rotation::default()).await.unwrap().claims
}

async fn all_commits(store: &Store, thread: &Thread) -> Vec<Commit> {
    let (mut commits, mut all) = (store.journal(thread.key, None).await.unwrap().0, Vec::new());
    let count = commits.ids().len();
    for place in 0..count {
        all.extend(commits.commit(place).await.unwrap());
    }
    all
}

/// A claimed run on a new thread.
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

fn wait() -> Wait {
    let action = Action { name: "pay".into(), args: Object::new() };
    let request = ActionRequest { call: Some(0), call_id: None, action, review: Review::new("", DecisionKind::ALL) };
    Wait::new(None, Subject::Approval(Approval { kind: ApprovalKind::ToolCalls, requests: vec![request] }))
}

async fn close(store: &Store, claim: &Claim, waits: Option<Vec<Wait>>) -> Result<Closed> {
    close_with(store, claim, waits, None).await
}

async fn close_with(
    store: &Store,
    claim: &Claim,
    waits: Option<Vec<Wait>>,
    events: Option<&EventBatch>,
) -> Result<Closed> {
    let waits = waits.map(|open| open.into_iter().map(|wait| OpenWait { wait, kept: false }).collect());
    let closing = Closing {
        run: &claim.run,
        ending: &Ending::Finished,
        fingerprint: None,
        commit: None,
        head: claim.head.map(|head| head.id),
        status: &StatusUpdate { value: ThreadStatus::Idle, failure: None, waits, first_words: None },
        spent: Bill::default(),
        steering_taken: 0,
        interest: ReaderInterest::Nothing,
        events,
        last_resort: false,
    };
    store.close_run(&claim.lease, &closing).await
}

fn put(namespace: &[&str], value: i64, expected: Expected) -> ItemWrite {
    let key = ItemKey {
        owner: ann().owner,
        namespace: namespace.iter().map(|&label| label.into()).collect(),
        key: "k".into(),
    };
    ItemWrite { key, value: Some(object(json!({ "n": value }))), expected }
}
