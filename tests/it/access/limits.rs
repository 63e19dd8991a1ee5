//! Ten times each limit is refused, in bounded memory, while others are served.

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

on_both_databases!(a_full_queue_refuses_only_runs_that_would_join_it);

/// Less than the body that is sent, so a server that kept it would not survive.
const MEMORY_CAP: usize = 300 << 20;

async fn limited(engine: Engine, limits: &str) -> Rig {
    Rig::on(site_with_keys(engine, &format!("limits: {{{limits}}}{OFFICE}")).await).await
}

/// Someone else's run, which is under way before some work and must end well after it.
async fn beside_another_run(rig: &Rig, work: impl Future<Output = ()>) {
    let (alice, gate) = (rig.by("alice"), Gate::default());
    let thread = alice.thread().await;
    let run = alice.begin(&thread, "basic", &rig.mock.script([say("unharmed").held(&gate)])).await;
    gate.reached().await;
    work.await;
    gate.open();
    assert_eq!(answer(&alice.join(&thread, &run).await), "unharmed");
}

fn files(range: std::ops::Range<usize>) -> Value {
    json!({ "files": range.map(|number| (format!("/{number}"), "x")).collect::<Value>() })
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ten_times_each_default_size_is_refused_under_a_memory_cap() {
    let rig = office(Engine::Sqlite).await;
    let mallory = rig.by("mallory");
    let send = |body: reqwest::Body| Reply::of(mallory.request(Method::POST, "/runs").body(body));
    let with_input = |input: &str| format!(r#"{{"assistant_id": "basic", "input": {input}}}"#).into();
    beside_another_run(&rig, async {
        // The allocator reserves far more address space than it uses, so the hard cap is on top of that.
        let cap = Some((rig.node.memory("VmData") + MEMORY_CAP) as u64);
        let server = Pid::from_raw(rig.node.pid().cast_signed());
        prlimit(server, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();

        let mebibyte = bytes::Bytes::from(vec![b' '; 1 << 20]);
        let endless = || reqwest::Body::wrap_stream(stream::repeat(mebibyte.clone()).take(320).map(Ok::<_, String>));
        assert!(send(endless()).await.refused(413).contains("`limits.body_mb`"));
        let declared = mallory.request(Method::POST, "/runs").header("content-length", 320 << 20).body(endless());
        assert!(Reply::of(declared).await.refused(413).contains("32 MiB"));
        Reply::of(rig.request(Method::POST, "/runs").body(endless())).await.refused(401);

        let deep = ["[", "]"].map(|bracket| bracket.repeat(1000)).concat();
        assert!(send(with_input(&deep)).await.refused(422).contains("`limits.json_depth`"));
        let wide = format!("[{}0]", "0,".repeat(10_000_000));
        assert!(send(with_input(&wide)).await.refused(413).contains("`limits.json_values`"));
        let file = |mebibytes: usize| format!(r#"{{"files": {{"/big": "{}"}}}}"#, "x".repeat(mebibytes << 20));
        send(with_input(&file(100))).await.refused(413);
        assert!(send(with_input(&file(11))).await.refused(422).contains("`limits.file_mb`"));
        let many = files(0..100_000).to_string();
        assert!(send(with_input(&many)).await.refused(422).contains("`limits.files_per_thread`"));
    })
    .await;
    let peak = rig.node.memory("VmHWM");
    assert!(peak < MEMORY_CAP, "{} MiB", peak >> 20);
    assert_eq!(mallory.post("/threads/count", json!({})).await.ok(), 0);
}

#[tokio::test]
async fn files_count_over_a_threads_whole_life() {
    let rig = limited(Engine::Sqlite, "files_per_thread: 3, file_mb: 1").await;
    let alice = rig.by("alice");
    let thread = alice.thread().await;
    let update = async |values| alice.post(&format!("/threads/{thread}/state"), json!({ "values": values })).await;
    update(json!({ "files": { "/0": "x".repeat(1 << 20) } })).await.ok();
    assert!(update(json!({ "files": { "/0": "x".repeat(10 << 20) } })).await.refused(422).contains("1 MiB"));
    update(files(0..3)).await.ok();
    assert!(update(files(3..4)).await.refused(422).contains("would have 4 files"));

    let failed = alice.wait(&thread, json!({ "assistant_id": "basic", "input": files(3..4) })).await;
    assert_eq!(failed["__error__"]["error"], "TooManyFilesError");
    let swap = json!({ "messages": "hi", "files": { "/0": null, "/3": "x" } });
    let values = alice.wait(&thread, json!({ "assistant_id": "basic", "input": swap })).await;
    assert_eq!(values["files"].as_object().unwrap().keys().collect::<Vec<_>>(), ["/1", "/2", "/3"]);
}

async fn a_full_queue_refuses_only_runs_that_would_join_it(engine: Engine) {
    let rig = limited(engine, "queued_runs: 3").await;
    let mallory = rig.by("mallory");
    let later = json!({ "assistant_id": "basic", "input": user("hi"), "after_seconds": 3600 });
    let (thread, approval) = paused(&rig, &mallory, "payer", "k").await;
    beside_another_run(&rig, async {
        mallory.post(&format!("/threads/{thread}/runs"), later.clone()).await.ok();
        let said = mallory.post("/runs/batch", vec![later.clone(); 30].into()).await.refused(429);
        assert!(said.contains("only the first 2") && said.contains("`limits.queued_runs`"), "{said}");
        for _ in 0..30 {
            assert_eq!(mallory.post("/runs", later.clone()).await.status, 429);
        }
        rig.by("alice").post("/runs", later.clone()).await.ok();
        assert_eq!(answer(&mallory.ask(&mallory.thread().await, "basic", "at once").await), "ok");
        rig.by("bob").try_decide(&approval, approve()).await.ok();
    })
    .await;
    mallory.post("/runs/cancel", json!({ "status": "pending" })).await.ok();
    mallory.post("/runs", later).await.ok();
}

#[tokio::test]
async fn streams_and_waits_count_for_as_long_as_they_are_open() {
    let rig = limited(Engine::Sqlite, "open_streams: 3").await;
    let mallory = rig.by("mallory");
    let run = json!({ "assistant_id": "basic", "input": user("hi") });
    for _ in 0..4 {
        mallory.post("/runs/wait", json!({})).await.refused(422);
        mallory.post("/runs/wait", run.clone()).await.ok();
    }
    let mut open = join_all([(); 3].map(|()| Events::open(mallory.request(Method::GET, "/approvals/stream")))).await;
    beside_another_run(&rig, async {
        for path in ["/runs/stream", "/runs/wait", "/mcp"].repeat(10) {
            let reply = mallory.post(path, run.clone()).await;
            assert_eq!(reply.headers["retry-after"], "1");
            assert!(reply.refused(429).contains("`limits.open_streams`"));
        }
    })
    .await;
    assert_eq!(mallory.post("/threads/count", json!({})).await.ok(), 4, "a refused request must start no run");
    open.pop();
    eventually("the stream is given back", async || {
        (mallory.post("/runs/wait", run.clone()).await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn one_identitys_flood_slows_only_that_identity() {
    let rig = limited(Engine::Sqlite, "requests_per_second: 5").await;
    let mallory = rig.by("mallory");
    beside_another_run(&rig, async {
        let replies = join_all((0..50).map(|_| mallory.get("/me"))).await;
        let (served, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 200);
        assert!(served.len() >= 5 && !refused.is_empty());
        assert!(refused.into_iter().all(|reply| reply.refused(429).contains("`limits.requests_per_second`")));
    })
    .await;
    eventually("the flood is forgotten", async || (mallory.get("/me").await.status == 200).then_some(())).await;
}
