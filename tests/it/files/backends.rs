//! The `store` backend, one written in Rust, and the faults of a backend's config.

use std::{collections::BTreeMap, io, sync::Arc};

use futures_util::future::join_all;
use harnessd::{Extensions, FileBackend, FilePath, FileScope, async_trait};
use parking_lot::Mutex;
use reqwest::Method;

use super::*;

on_both_databases!(threads_that_edit_one_store_file_at_once_lose_nothing, a_store_backend_reads_exactly_its_namespace);

const CONFIG: &str = "
agents:
  keeper:
    model: mock:plain
    backend:
      routes:
        /own/: {type: store, namespace: [notes]}
        /all/: {type: store, namespace: [notes], shared: true}
  by_project:
    model: mock:plain
    backend: {type: store, namespace: ['{user}', 'p-{context.project}']}
";

async fn put(api: &Api, namespace: &[&str], key: &str, value: Value) {
    api.send(Method::PUT, "/store/items", json!({ "namespace": namespace, "key": key, "value": value })).await.ok();
}

async fn threads_that_edit_one_store_file_at_once_lose_nothing(engine: Engine) {
    let (rig, gate) = (Rig::start(engine, CONFIG).await, Gate::default());
    put(&rig, &["notes"], "/list", json!({ "content": "a b c d e f g h", "created_at": "2020-01-02T03:04:05Z" })).await;
    let editors = ["a", "b", "c", "d", "e", "f", "g", "h"]
        .map(|word| attempt(&rig, "keeper", json!({}), [edit("/own/list", word, &word.to_uppercase()).held(&gate)]));
    let (results, ()) = tokio::join!(join_all(editors), async {
        gate.reached_by(8).await;
        gate.open();
    });

    results.iter().for_each(|[result]| result.says("1 replacement in /own/list"));
    let value = &rig.get("/store/items?namespace=notes&key=/list").await.ok()["value"];
    assert_eq!([&value["content"], &value["encoding"]], ["A B C D E F G H", "utf-8"]);
    assert!(text(&value["created_at"]).starts_with("2020-01-02T03:04:05"), "{value}");
}

async fn a_store_backend_reads_exactly_its_namespace(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    put(&rig, &["notes"], "/a_b/lines", json!({ "content": ["one", "needle"] })).await;
    put(&rig, &["notes"], "/a-b/other", json!({ "content": "x" })).await;
    put(&rig, &["notes"], "/odd", json!({ "theme": "needle" })).await;
    put(&rig, &["notes", "below"], "/hidden", json!({ "content": "needle" })).await;

    let calls = [
        grep("needle"),
        ls("/own/a_b"),
        read("/own/odd"),
        ls("/all"),
        write("/all/x", "nul\0"),
        write("/own/a_b", "x"),
    ];
    let [found, listed, odd, shared, _, over] = attempt(&rig, "keeper", json!({}), calls).await;

    assert_eq!([found.ok(), listed.ok()], ["/own/a_b/lines"; 2]);
    odd.refused("no text in `content`");
    shared.says("nothing in /all");
    over.refused("is a directory");
    let [shared, own] = attempt(&rig, "keeper", json!({}), [read("/all/x"), read("/own/x")]).await;
    shared.says("nul\0");
    own.refused("no such file");
}

#[tokio::test]
async fn a_namespace_can_depend_on_the_run() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let in_context = async |context: Value, step: Step| {
        let request =
            json!({ "assistant_id": "by_project", "input": user(rig.mock.script([step])), "context": context });
        let [result] = outcomes(&rig.wait(&rig.thread().await, request).await);
        result
    };

    in_context(json!({ "project": "a.b" }), write("/plan", "mine")).await.ok();
    in_context(json!({ "project": "a.b" }), read("/plan")).await.says("mine");
    in_context(json!({ "project": "a%2Eb" }), read("/plan")).await.refused("no such file");
    in_context(json!({}), read("/plan")).await.refused("needs `context.project`");
    assert_eq!(rig.get("/store/items?namespace=local.p-a%252Eb&key=/plan").await.ok()["value"]["content"], "mine");
}

type UserAndPath = (String, FilePath);

#[derive(Clone, Default)]
struct Bucket(Arc<Mutex<BTreeMap<UserAndPath, Vec<u8>>>>);

#[async_trait]
impl FileBackend for Bucket {
    async fn read(&self, scope: FileScope<'_>, path: &FilePath) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(&(scope.user.into(), path.clone())).cloned())
    }

    async fn list(&self, _: FileScope<'_>, _: &FilePath) -> io::Result<Vec<FilePath>> {
        Ok(self.0.lock().keys().map(|(_, path)| path.clone()).collect())
    }

    async fn write(&self, scope: FileScope<'_>, path: &FilePath, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Err(io::Error::other("the bucket takes no empty file"));
        }
        self.0.lock().insert((scope.user.into(), path.clone()), bytes);
        Ok(())
    }

    async fn remove(&self, scope: FileScope<'_>, path: &FilePath) -> io::Result<()> {
        self.0.lock().remove(&(scope.user.into(), path.clone()));
        Ok(())
    }
}

#[tokio::test]
async fn a_backend_written_in_rust_gets_every_tool() {
    let config = "agents: {a: {model: 'mock:plain', backend: {routes: {/b: {type: custom, name: bucket}}}}}";
    let (site, bucket) = (Site::new(Engine::Sqlite, config).await, Bucket::default());
    let api = site.embedded(&Extensions::default().file_backend("bucket", bucket.clone())).await;
    let writes = write("/b/x/1", "one").and(write("/b/y/2", "two")).and(edit("/b/x/1", "one", "needle"));
    let script = site.mock.script([writes, ls("/b"), grep("needle"), write("/b/z", ""), delete("/b/y")]);

    let [listed, found, empty, _] = outcomes(&api.ask(&api.thread().await, "a", &script).await);

    assert_eq!([listed.ok(), found.ok()], ["/b/x/\n/b/y/", "/b/x/1"]);
    empty.refused("`/b/z`: the bucket takes no empty file");
    assert_eq!(*bucket.0.lock(), [(("local".into(), "/x/1".parse().unwrap()), b"needle".into())].into());
}

#[tokio::test]
async fn every_fault_of_a_backend_is_reported_with_its_line() {
    let cases = [
        ("backend: {type: store}", "needs a namespace"),
        ("backend: {type: store, namespace: ['{usr}']}", "`usr` is not one of"),
        ("backend: {type: filesystem, root_dir: nowhere}", "nowhere` cannot be read"),
        ("backend: {type: local_shell, root_dir: ., network: false}", "has no `network`"),
        ("backend: {routes: {/a: {type: local_shell, root_dir: .}}}", "always go to the default"),
        ("backend: {routes: {/a: {}, /a/: {}}}", "already at `/a`"),
        ("backend: {type: custom, name: bucket}", "no file backend named `bucket`"),
        (
            "backend: {type: local_shell, root_dir: .}, permissions: [{operations: [read], paths: [/a], mode: deny}]",
            "would get past",
        ),
        ("middleware: [{summarization: {keep: {fraction: 0.5}}}]", "needs the model's `context_window`"),
        ("skills: [/a/../b]", "`..` segment"),
    ];
    let agents =
        cases.iter().enumerate().map(|(n, (options, _))| format!("  a{n}: {{model: 'mock:plain', {options}}}\n"));
    let site = Site::new(Engine::Sqlite, &format!("agents:\n{}", agents.collect::<String>())).await;

    let report = start_up_fault(&site).await;
    for (line, (_, fault)) in (2..).zip(cases) {
        assert!(report.contains(fault) && report.contains(&format!("test.yaml:{line}:")), "{fault}: {report}");
    }
}
