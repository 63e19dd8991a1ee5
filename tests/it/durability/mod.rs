//! The promises of docs/durability.md, under crashes, freezes, outages and upgrades.

mod approvals;
mod calls;
mod chaos;
mod costs;
#[cfg(debug_assertions)]
mod crash_points;
mod daemons;
mod failover;
mod moving;
mod nodes;
mod poison;
pub mod postgres;
pub mod proxy;
mod sample;
mod storage;
mod streams;

use std::{collections::HashSet, time::Duration};

use crate::support::*;

/// How long a silent node keeps its runs, by default.
const LEASE: Duration = Duration::from_secs(6);

/// For tests that wait for a lease to pass.
const SHORT_LEASE: &str = "runs: {lease: 1}";

/// Three more tools that write to the mock's ledger: `put` is idempotent, `pay` asks when its
/// outcome is unknown, and `deploy` needs approval.
const CONFIG: &str = "
tools:
  put: {description: Put., parameters: {type: object}, http: {url: '${MOCK_URL}/tools/record'}, idempotent: true}
  pay: {description: Pay., parameters: {type: object}, http: {url: '${MOCK_URL}/tools/record'}, on_unknown: ask}
  deploy: {description: Deploy., parameters: {type: object}, http: {url: '${MOCK_URL}/tools/record'}}
agents:
  worker:
    model: mock:plain
    tools: [record, blob, put, pay, deploy]
    interrupt_on: {deploy: true}
    max_depth: 2
    backend: {routes: {/memories/: {type: store, namespace: [worker]}}}
  brief:
    model: mock:plain
    middleware:
      - summarization: {trigger: {messages: 6}, keep: {messages: 2}}
";

/// An agent with every kind of wait, for a second file beside [`CONFIG`]. `deploy` is kept.
const WAITER: &str = "
public_url: https://agents.example.com
tools:
  look: {description: Look., client: true}
  export:
    description: Export.
    parameters: {type: object}
    http: {url: '${MOCK_URL}/tools/record', headers: {x-callback: '{callback_url}'}}
    callback: {timeout: 60}
agents:
  waiter: {model: 'mock:plain', tools: [ask_user, sleep, look, export, deploy], interrupt_on: {deploy: {on_new_input: keep}}}
";

/// An agent that writes programs, for another such file.
const PROGRAMMER: &str = "
agents:
  programmer:
    model: mock:plain
    tools: [record, put, deploy, sleep]
    interrupt_on: {deploy: true}
    middleware: [{interpreter: {tools: ['*']}}]
";

const UNKNOWN: &str = "The outcome of this call is unknown";

/// A site on the shared Postgres, with settings besides [`CONFIG`]. Without one, the test is left out.
async fn postgres_site(settings: &str) -> Option<Site> {
    Some(Site::new(Engine::postgres()?, &format!("{CONFIG}{settings}")).await)
}

async fn two_nodes(site: &Site) -> (Node, Node) {
    tokio::join!(site.node(), site.node())
}

/// Waits until every node has made a heartbeat that is this much later than now.
async fn heartbeats_for(span: Duration, database: &Database) {
    let now = database.number("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").await;
    let behind = format!("SELECT count(*) FROM nodes WHERE seen_at < {now} + {}", span.as_micros());
    eventually("the nodes have made their heartbeats", async || (database.number(&behind).await == 0).then_some(()))
        .await;
}

/// Does what a live node would do a lease later, to save waiting for that. SQLite needs no help.
async fn lapse_leases(database: &Database) {
    if database.engine != Engine::Sqlite {
        database.execute("UPDATE runs SET node = NULL WHERE node IS NOT NULL").await;
    }
}

/// Kills the server, and starts another that takes its runs at once.
async fn crash(rig: &mut Rig) {
    rig.node.kill().await;
    lapse_leases(&rig.site.database).await;
    rig.node = rig.site.node().await;
}

fn send(tool: &str, key: &str) -> Step {
    call(tool, json!({ "key": key }))
}

fn write_file(path: &str, content: &str) -> Step {
    call("write_file", json!({ "file_path": path, "content": content }))
}

fn edit_file(path: &str, old: &str, new: &str) -> Step {
    call("edit_file", json!({ "file_path": path, "old_string": old, "new_string": new }))
}

/// A task whose report is the result of its one reply's calls.
fn delegated(mock: &Mock, reply: Step) -> Step {
    task("general-purpose", &mock.script([reply, echo()]))
}

fn request(script: &str) -> Value {
    json!({ "assistant_id": "worker", "input": user(script) })
}

fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    request
}

/// A request whose tokens are streamed.
fn streaming(script: &str) -> Value {
    with(request(script), json!({ "stream_mode": "messages-tuple" }))
}

fn resumable(script: &str) -> Value {
    with(streaming(script), json!({ "stream_resumable": true }))
}

/// The texts of the tool results.
fn results(values: &Value) -> Vec<String> {
    kinds(values).iter().zip(texts(values)).filter(|(kind, _)| *kind == "tool").map(|(_, text)| text).collect()
}

/// The result that the notice of a kept call brings.
fn result_in(notice: &str) -> &str {
    notice.split_once("<result>").unwrap().1.split_once("</result>").unwrap().0
}

async fn until_results(api: &Api, thread: &str, count: usize) {
    eventually("results are committed", async || (results(&api.values(thread).await).len() == count).then_some(()))
        .await;
}

fn attempts(frames: &[Frame]) -> Vec<u64> {
    payloads(frames, "metadata").iter().map(|data| data["attempt"].as_u64().unwrap()).collect()
}

/// The text that a client keeps, which discards what came before the last `metadata`.
fn kept_text(frames: &[Frame]) -> String {
    streamed_text(frames.rsplit(|frame| frame.event == "metadata").next().unwrap())
}

fn last_id(frames: &[Frame]) -> &str {
    frames.iter().rev().find_map(|frame| frame.id.as_deref()).unwrap_or("-1")
}

/// Holds a call that must not be repeated to its result, and says whether its outcome is known.
#[track_caller]
fn ran_at_most_once(mock: &Mock, key: &str, result: &str) -> bool {
    let (times, known) = (mock.ledger(key).len(), result == format!("recorded {key}"));
    assert!(times <= 1, "`{key}` ran {times} times");
    assert!(if known { times == 1 } else { result.starts_with(UNKNOWN) }, "`{key}` ran {times} times: {result}");
    known
}

/// Holds an idempotent call to its result, and says how often it was sent.
#[track_caller]
fn ran_under_one_key(mock: &Mock, key: &str, result: &str) -> usize {
    let ledger = mock.ledger(key);
    let keys: HashSet<_> = ledger.iter().map(|execution| &execution.headers["idempotency-key"]).collect();
    assert_eq!((keys.len(), result), (1, &*format!("recorded {key}")));
    ledger.len()
}

/// For a database in which nothing was forked: two writers would have made a branch.
async fn assert_one_writer(database: &Database) {
    let branches = "SELECT count(*) FROM (SELECT 1 FROM commits GROUP BY thread, parent HAVING count(*) > 1) AS forks";
    assert_eq!(database.number(branches).await, 0, "two commits follow the same one");
}
