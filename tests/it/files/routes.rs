//! A thread's file routes, on each backend.

use std::{collections::BTreeMap, io::Read};

use futures_util::StreamExt;
use reqwest::Method;

use super::*;
use crate::access::site_with_keys;

on_both_databases!(files_go_in_and_come_out_on_every_backend, uploads_that_come_together_are_all_kept);

const CONFIG: &str = "
agents:
  state: {model: 'mock:plain', tools: [ask_user], interrupt_on: {edit_file: true}}
  store: {model: 'mock:plain', backend: {type: store, namespace: ['{thread_id}']}}
  disk: {model: 'mock:plain', backend: {type: filesystem, root_dir: ../exposed, expose: true}}
  plain: {model: 'mock:plain', backend: {type: sandbox}}
  durable: {model: 'mock:plain', backend: {type: sandbox, durable: true, max_size_mb: 20, exclude: [cache/]}}
  local: {model: 'mock:plain', backend: {type: local_shell, root_dir: ../closed}}
  ruled:
    model: mock:plain
    backend:
      routes:
        /closed/: {type: filesystem, root_dir: ../closed}
        /common/: {type: store, namespace: [common], shared: true}
        /manual/: {type: filesystem, root_dir: ../closed, read_only: true, expose: true}
        /mine/: {type: store, namespace: ['{context.project}'], max_file_size_mb: 0.001}
    permissions:
      - {operations: [read, write], paths: ['/a/secret/**'], mode: deny}
      - {operations: [read, write], paths: ['/gated/**'], mode: interrupt}
";
const BACKENDS: [&str; 5] = ["state", "store", "disk", "plain", "durable"];

async fn start(site: Site) -> Option<Rig> {
    needs("bwrap")?;
    site.write("closed/key", "hunter2");
    std::fs::create_dir(site.folder.path().join("exposed")).unwrap();
    Some(Rig::on(site).await)
}

async fn sqlite_rig(settings: &str) -> Option<Rig> {
    start(Site::new(Engine::Sqlite, &format!("{settings}{CONFIG}")).await).await
}

async fn files_go_in_and_come_out_on_every_backend(engine: Engine) {
    let Some(rig) = start(Site::new(engine, CONFIG).await).await else { return };
    let (binary, odd) = (noise(1, 300_000), "/docs/caf\u{e9} 100%?#\"<b>.txt");
    for agent in BACKENDS {
        let files = ThreadFiles::new(&rig, agent).await;
        files.put("/docs/deep/data.bin", &binary).await.ok();
        files.put(odd, b"old").await.ok();
        files.put(odd, b"hello").await.ok();
        files.put("/empty", b"").await.ok();

        assert!(files.bytes("/docs/deep/data.bin").await == binary, "{agent}");
        assert_eq!((files.bytes(odd).await, files.bytes("/empty").await), (b"hello".to_vec(), Vec::new()));
        let listed = files.list("path=/docs").await.ok();
        assert_eq!(
            (&listed[0]["path"], &listed[0]["size"], &listed[0]["is_dir"]),
            (&json!(odd), &json!(5), &json!(false))
        );
        assert!(listed[0]["modified_at"].is_string() && listed[1]["is_dir"] == true, "{agent}: {listed}");
        let page = files.list("recursive=1&limit=1&offset=1").await;
        assert_eq!(page.headers["x-pagination-next"], "2");
        assert_eq!(page.ok()[0]["path"], "/docs/deep/data.bin");

        let seen = rig.ask(&files.thread, agent, &rig.mock.script([read(odd), write("/out.txt", "made")])).await;
        outcomes::<2>(&seen)[0].says("hello");
        assert_eq!(files.bytes("/out.txt").await, b"made");

        assert!(files.put("/docs", b"x").await.refused(422).contains("directory"), "{agent}");
        assert!(files.put("/empty/below", b"x").await.refused(422).contains("is a file"), "{agent}");
        files.delete("/docs").await.ok();
        for gone in
            [files.get(odd).await, files.get("/docs").await, files.delete(odd).await, files.list("path=/docs").await]
        {
            gone.refused(404);
        }
    }
}

#[tokio::test]
async fn a_file_is_a_download_and_any_part_of_it_can_be_had() {
    let Some(rig) = sqlite_rig("").await else { return };
    let bytes = noise(2, 600_000);
    for agent in BACKENDS {
        let files = ThreadFiles::new(&rig, agent).await;
        files.put("/page.html", &bytes).await.ok();
        let ask = async |headers: &[(&str, &str)]| {
            let request = files.request(Method::GET, "/page.html");
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap()
        };
        let whole = ask(&[]).await.headers().clone();
        assert_eq!([&whole["content-type"], &whole["x-content-type-options"]], ["application/octet-stream", "nosniff"]);
        assert!(whole["content-disposition"].to_str().unwrap().starts_with("attachment; filename=\"page.html\""));

        for (range, part) in [
            ("0-0", 0..1),
            ("70000-500000", 70_000..500_001),
            ("599990-700000", 599_990..600_000),
            ("-5", 599_995..600_000),
        ] {
            let reply =
                ask(&[("range", &format!("bytes={range}")), ("if-range", whole["etag"].to_str().unwrap())]).await;
            assert_eq!(reply.status(), 206);
            assert_eq!(reply.headers()["content-range"], format!("bytes {}-{}/600000", part.start, part.end - 1));
            assert!(reply.bytes().await.unwrap() == bytes[part], "{agent} {range}");
        }
        assert_eq!(ask(&[("range", "bytes=600000-")]).await.status(), 416);
        assert_eq!(ask(&[("range", "pages=1-2")]).await.status(), 200);
        files.put("/page.html", &noise(3, 600_000)).await.ok();
        assert_eq!(ask(&[("range", "bytes=9-"), ("if-range", whole["etag"].to_str().unwrap())]).await.status(), 200);
    }
}

/// Each member's mode, and its bytes or its link.
fn members(archive: &[u8]) -> BTreeMap<String, (u32, Vec<u8>)> {
    let member = |entry: std::io::Result<tar::Entry<&[u8]>>| {
        let mut entry = entry.unwrap();
        let mut bytes = entry.link_name_bytes().map(Vec::from).unwrap_or_default();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), (entry.header().mode().unwrap(), bytes))
    };
    tar::Archive::new(archive).entries().unwrap().map(member).collect()
}

#[tokio::test]
async fn a_directory_comes_as_one_archive() {
    let Some(rig) = sqlite_rig("").await else { return };
    let (large, long) = (noise(4, 100_000), "n".repeat(200));
    for agent in BACKENDS {
        let files = ThreadFiles::new(&rig, agent).await;
        for (path, bytes) in [("/out/large", &large[..]), (&format!("/out/a/{long}"), b"long"), ("/other", b"x")] {
            files.put(path, bytes).await.ok();
        }
        let found = members(&files.bytes("/out").await);
        assert!(found["large"].1 == large && found[&format!("a/{long}")].1 == b"long", "{agent}");
        assert!(!found.contains_key("other") && members(&files.bytes("/").await).contains_key("other"), "{agent}");
    }
}

#[tokio::test]
async fn no_link_or_odd_name_leads_a_route_out_of_a_workspace() {
    let Some(rig) = sqlite_rig("").await else { return };
    let closed = rig.site.folder.path().join("closed");
    for agent in ["plain", "durable"] {
        let files = ThreadFiles::new(&rig, agent).await;
        let up = format!("{}..{}", "../".repeat(20), closed.display());
        let links =
            format!("ln -s {} abs; ln -s {up} rel; ln -s loop loop; ln -s run inner; mkfifo pipe", closed.display());
        files.run(&rig.mock, &format!("echo hi > run; chmod 750 run; {links}")).await.says("code 0]");

        for path in ["/abs/key", "/rel/key", "/abs"] {
            files.get(path).await.refused(403);
            files.put(path, b"x").await.refused(403);
        }
        files.delete("/abs/key").await.refused(403);
        files.get("/loop").await.refused(422);
        assert!([404, 422].contains(&files.get("/pipe").await.status));
        for path in ["%2E%2E%2Fkey", "a%5C..%5C..%5Ckey", "a%00b"] {
            rig.get(&format!("/threads/{}/files/{path}", files.thread)).await.refused(422);
        }
        assert_eq!(files.bytes("/inner").await, b"hi\n");
        let found = members(&files.bytes("/").await);
        assert_eq!(found.keys().collect::<Vec<_>>(), ["abs", "inner", "loop", "rel", "run"], "{agent}");
        assert_eq!((&found["run"], &found["rel"].1[..]), (&(0o750, b"hi\n".to_vec()), up.as_bytes()));
        files.delete("/abs").await.ok();
    }
    assert_eq!(std::fs::read_to_string(closed.join("key")).unwrap(), "hunter2");
}

#[tokio::test]
async fn a_request_that_means_more_than_a_whole_file_changes_nothing() {
    let Some(rig) = sqlite_rig("").await else { return };
    let files = ThreadFiles::new(&rig, "state").await;
    files.put("/a", b"whole").await.ok();
    for (method, name, value) in [
        (Method::PUT, "content-range", "bytes 1-1/5"),
        (Method::PUT, "if-none-match", "*"),
        (Method::PUT, "content-type", "multipart/form-data; boundary=x"),
        (Method::DELETE, "if-match", "\"old\""),
    ] {
        Reply::of(files.request(method, "/a").header(name, value).body("x")).await.refused(400);
    }
    files.put("/folder/", b"x").await.refused(422);
    assert_eq!((files.paths().await, files.bytes("/a").await), (vec!["/a".into()], b"whole".into()));
}

#[tokio::test]
async fn a_listed_path_leads_to_its_own_file_though_a_folder_is_named_workspace() {
    let Some(rig) = sqlite_rig("").await else { return };
    for agent in ["plain", "durable"] {
        let files = ThreadFiles::new(&rig, agent).await;
        files.put("/workspace/f", b"outer").await.ok();
        files.run(&rig.mock, "mkdir workspace; printf inner > workspace/f").await.says("[exit code 0]");

        assert_eq!(files.paths().await, ["/f", "/workspace/f"]);
        assert_eq!(members(&files.bytes("/").await)["workspace/f"].1, b"inner");
        files.delete("/workspace/f").await.ok();
        assert_eq!((files.paths().await, files.bytes("/f").await), (vec!["/f".into()], b"outer".into()));
    }
}

#[tokio::test]
async fn the_routes_keep_to_the_agents_rules_and_to_what_is_exposed() {
    let Some(rig) = sqlite_rig("").await else { return };
    let files = ThreadFiles::new(&rig, "ruled").await;
    let mut input = user("hello");
    input["files"] = json!({ "/a/secret/x": "hunter2", "/a/open": "1", "/gated/y": "2" });
    rig.wait(&files.thread, json!({ "assistant_id": "ruled", "input": input, "context": { "project": "p" } })).await;
    // Once it has run, naming a laxer agent gains nothing.
    let laxer = ThreadFiles { agent: "state".into(), ..files.clone() };
    laxer.get("/a/secret/x").await.refused(403);
    assert!(laxer.put("/a/open", b"x").await.refused(403).contains("those of `ruled`"));

    for path in ["/a/secret/x", "/a/secret/missing", "/closed/key", "/common/x"] {
        files.get(path).await.refused(403);
    }
    for path in ["/a/secret/x", "/gated/y", "/closed/key", "/common/x", "/manual/key"] {
        files.put(path, b"x").await.refused(403);
        files.delete(path).await.refused(403);
    }
    files.delete("/a").await.refused(403);
    assert_eq!(members(&files.bytes("/a").await).keys().collect::<Vec<_>>(), ["open"]);
    assert_eq!(files.paths().await, ["/a/open", "/gated/y", "/manual/key"]);
    assert_eq!(files.bytes("/gated/y").await, b"2");

    assert!(files.put("/mine/big", &[0; 2_000]).await.refused(413).contains("max_file_size_mb"));
    files.put("/mine/note", b"kept").await.ok();
    assert_eq!(rig.get("/store/items?namespace=p&key=/note").await.ok()["value"]["content"], "kept");
    assert!(ThreadFiles::new(&rig, "local").await.get("/key").await.refused(403).contains("expose"));
    assert!(rig.get(&format!("/threads/{}/files", rig.thread().await)).await.refused(422).contains("assistant_id"));
}

#[tokio::test]
async fn nothing_is_changed_under_a_run_or_an_approval_but_a_question_may_wait_for_a_file() {
    let Some(rig) = sqlite_rig("").await else { return };
    let (files, gate) = (ThreadFiles::new(&rig, "state").await, Gate::default());
    files.put("/a", b"one").await.ok();
    let question = call("ask_user", json!({ "question": "The file?" }));
    let script = rig.mock.script([edit("/a", "one", "two").held(&gate), question, read("/b"), echo()]);
    let run = rig.begin(&files.thread, "state", &script).await;
    gate.reached().await;
    files.put("/a", b"swapped").await.refused(409);
    assert_eq!(files.bytes("/a").await, b"one");

    gate.open();
    rig.join(&files.thread, &run).await;
    assert!(files.delete("/a").await.refused(409).contains("approval"));
    rig.approve(&rig.approval(&files.thread).await).await;

    files.put("/b", b"as asked").await.ok();
    let values = rig.resolve(&rig.only_wait(&files.thread).await, json!({ "result": "there" })).await;
    assert!(answer(&values).ends_with("as asked"), "{values}");
}

#[tokio::test]
async fn an_upload_that_began_before_an_approval_cannot_end_under_it() {
    let config = "agents: {a: {model: 'mock:plain', backend: {type: sandbox}, interrupt_on: {execute: true}}}";
    let Some(rig) = start(Site::new(Engine::Sqlite, config).await).await else { return };
    let (files, rest) = (ThreadFiles::new(&rig, "a").await, Gate::default());
    files.put("/job.sh", b"echo harmless").await.ok();
    let held = rest.clone();
    // More than the sockets hold, so the server is reading by the time that the gate is reached.
    let start = futures_util::stream::iter(vec![vec![b'\n'; 1 << 20]; 24]);
    let end = futures_util::stream::once(async move { held.pass().await }).map(|()| b"echo swapped".to_vec());
    let body = reqwest::Body::wrap_stream(start.chain(end).map(Ok::<_, std::io::Error>));
    let upload = tokio::spawn(Reply::of(files.request(Method::PUT, "/job.sh").body(body)));
    rest.reached().await;

    rig.ask(&files.thread, "a", &rig.mock.script([execute("sh job.sh")])).await;
    rest.open();
    upload.await.unwrap().refused(409);
    outcomes::<1>(&rig.approve(&rig.approval(&files.thread).await).await)[0].says("harmless");
}

#[tokio::test]
async fn too_large_a_file_is_refused_by_name_and_the_old_one_stays() {
    let Some(rig) = sqlite_rig("").await else { return };
    for (agent, mebibytes, setting) in [("state", 11, "limits.file_mb"), ("durable", 21, "max_size_mb")] {
        let files = ThreadFiles::new(&rig, agent).await;
        files.put("/f", b"old").await.ok();
        let unannounced = futures_util::stream::iter(vec![vec![0; 1 << 20]; mebibytes]).map(Ok::<_, std::io::Error>);
        let streamed = Reply::of(files.request(Method::PUT, "/f").body(reqwest::Body::wrap_stream(unannounced))).await;
        for refusal in [streamed, files.put("/f", &vec![0; mebibytes << 20]).await] {
            assert!(refusal.refused(413).contains(setting), "{agent}");
        }
        assert_eq!(files.bytes("/f").await, b"old");
    }
    let files = ThreadFiles::new(&rig, "durable").await;
    files.put("/first", &vec![1; 12 << 20]).await.ok();
    assert!(files.put("/second", &vec![2; 12 << 20]).await.refused(413).contains("max_size_mb"));
    assert!(files.put("/web/cache/x", b"x").await.refused(422).contains("exclude"));
    assert_eq!(files.paths().await, ["/first"]);

    let Some(strict) = sqlite_rig("limits: {file_mb: 1}").await else { return };
    let refusal = ThreadFiles::new(&strict, "plain").await.put("/f", &vec![0; 2 << 20]).await;
    assert!(refusal.refused(413).contains("limits.file_mb"));
}

async fn uploads_that_come_together_are_all_kept(engine: Engine) {
    let Some(rig) = start(Site::new(engine, CONFIG).await).await else { return };
    let paths: Vec<_> = (10..40).map(|number| format!("/{number}")).collect();
    for agent in ["state", "durable"] {
        let files = ThreadFiles::new(&rig, agent).await;
        futures_util::future::join_all(paths.iter().map(async |path| files.put(path, b"same").await.ok())).await;
        assert_eq!(files.paths().await, paths);
    }
}

#[tokio::test]
async fn only_the_owner_and_admins_reach_a_threads_files() {
    let Some(rig) = start(site_with_keys(Engine::Sqlite, CONFIG).await).await else { return };
    for agent in ["store", "plain", "durable"] {
        let hers = ThreadFiles::new(&rig.by("alice"), agent).await;
        let by = |who| ThreadFiles { api: rig.by(who), ..hers.clone() };
        by("root").put("/f", b"for alice").await.ok();
        assert_eq!(hers.bytes("/f").await, b"for alice");
        by("mallory").get("/f").await.refused(404);
        by("bob").get("/f").await.refused(403);
    }
}
