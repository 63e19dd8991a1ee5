//! What one user's large requests, large threads and long lists can cost a node.

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder, Response};

use crate::{access::site_with_keys, support::*};

const MIB: usize = 1 << 20;

on_both_databases!(
    large_results_of_every_list_come_whole_and_in_order,
    a_large_journal_is_forked_rolled_back_copied_and_pruned_like_a_small_one,
    a_row_that_cannot_be_read_fails_alone,
    a_store_folder_is_listed_without_reading_its_files,
);

/// Does some work on a node that has just started, and checks how far that raises its memory.
async fn within_memory<T>(rig: &mut Rig, mebibytes: usize, what: &str, work: impl AsyncFnOnce(&Rig) -> T) -> T {
    rig.restart().await;
    rig.state(&rig.thread().await).await;
    let before = rig.node.memory("VmHWM");
    let outcome = work(rig).await;
    let taken = (rig.node.memory("VmHWM") - before) / MIB;
    println!("{what} took {taken} MiB");
    assert!(taken <= mebibytes, "{what} took {taken} MiB");
    outcome
}

/// Reads a reply without keeping it, and gives its length.
async fn length_of(mut reply: Response) -> usize {
    assert_eq!(reply.status(), 200);
    let mut length = 0;
    while let Some(chunk) = reply.chunk().await.unwrap() {
        length += chunk.len();
    }
    length
}

async fn download(request: RequestBuilder) -> usize {
    length_of(request.send().await.unwrap()).await
}

async fn update(api: &Api, thread: &str, values: Value) -> String {
    text(&api.post(&format!("/threads/{thread}/state"), json!({ "values": values })).await.ok()["checkpoint_id"])
}

/// Text that has nothing in common with that of the numbers next to it.
fn filler(number: usize, bytes: usize) -> String {
    char::from(b'a' + (number % 26) as u8).to_string().repeat(bytes)
}

async fn thread_with_file(api: &Api, bytes: usize) -> String {
    let thread = api.thread().await;
    update(api, &thread, json!({ "files": { "/a": filler(0, bytes) } })).await;
    thread
}

#[tokio::test]
async fn very_many_messages_are_added_answered_and_removed_in_one_request_each() {
    // Were any of these quadratic, its request would outlast the client's patience.
    const COUNT: usize = 50_000;
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let total = async || rig.get(&format!("/threads/{thread}/messages?limit=1")).await.ok()["total"].take();
    let each = |make: fn(usize) -> Value| (0..COUNT).map(make).collect::<Vec<_>>();

    let calls = each(|n| json!({ "id": format!("call-{n:08}"), "name": "record" }));
    let reply = json!({ "values": { "messages": [{ "role": "ai", "tool_calls": calls }] }, "as_node": "model" });
    rig.post(&format!("/threads/{thread}/state"), reply).await.ok();
    let results = each(
        |n| json!({ "role": "tool", "id": format!("result-{n:08}"), "tool_call_id": format!("call-{n:08}"), "content": "" }),
    );
    update(&rig, &thread, json!({ "messages": results })).await;
    assert_eq!(total().await, COUNT + 1);
    assert!(download(rig.request(Method::GET, &format!("/threads/{thread}/changes?limit=1"))).await > COUNT * 50);

    let removals = each(|n| json!({ "role": "remove", "id": format!("result-{n:08}") }));
    update(&rig, &thread, json!({ "messages": removals })).await;
    assert_eq!(total().await, 1);

    // New input leaves every call without a result, and each is given one before the model is asked.
    let run = json!({ "assistant_id": "basic", "input": user("hi"), "interrupt_before": ["model"] });
    download(rig.request(Method::POST, &format!("/threads/{thread}/runs/wait")).json(&run)).await;
    assert_eq!(total().await, COUNT + 2);
}

#[tokio::test]
async fn a_stalled_reader_does_not_keep_every_state_of_a_large_file_in_memory() {
    const EDITS: usize = 200;
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;

    within_memory(&mut rig, 120, "a run that no one reads", async |rig| {
        let end = Gate::default();
        let edits = (0..EDITS).map(|n| crate::files::edit("/f", &format!("<{n}>"), &format!("<{}>", n + 1)));
        let mut input = user(rig.mock.script(edits.chain([say("done").held(&end)])));
        input["files"] = json!({ "/f": format!("<0>\n{}", filler(0, MIB)) });
        let request = json!({ "assistant_id": "basic", "input": input, "config": { "recursion_limit": 3 * EDITS } });
        let _stalled = rig.stream(&rig.thread().await, request).await;
        end.reached().await;
    })
    .await;
}

#[tokio::test]
async fn many_large_bodies_at_once_take_turns() {
    let mut rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}limits: {{memory_mb: 16}}")).await;
    let body = json!({ "namespace": ["n"], "key": "k", "value": { "numbers": vec![0; 150_000] } }).to_string();

    within_memory(&mut rig, 120, "16 bodies", async |rig| {
        let put = async || Reply::of(rig.request(Method::PUT, "/store/items").body(body.clone())).await.ok();
        join_all((0..16).map(|_| put())).await;
    })
    .await;
}

#[tokio::test]
async fn pages_over_many_small_edits_of_a_large_file_hold_few_copies_of_it() {
    const EDITS: usize = 120;
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    let edit = |n: usize| {
        call(
            "edit_file",
            json!({ "file_path": "/a", "old_string": format!("<{n}>"), "new_string": format!("<{}>", n + 1) }),
        )
    };
    let mut input = user(rig.mock.script((0..EDITS).map(edit).chain([say("done")])));
    input["files"] = json!({ "/a": format!("<0>\n{}", filler(0, MIB)) });
    let run = json!({ "assistant_id": "basic", "input": input, "stream_resumable": true, "stream_mode": "updates" });
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), run).await.ok()["run_id"]);
    assert_eq!(answer(&rig.join(&thread, &run).await), "done");

    let rejoin = format!("runs/{run}/stream?last_event_id=-1");
    for route in ["history?limit=120", "changes?limit=1000", &rejoin] {
        let reading = async |rig: &Rig| download(rig.request(Method::GET, &format!("/threads/{thread}/{route}"))).await;
        assert!(within_memory(&mut rig, 70, route, reading).await > EDITS * MIB);
    }
}

#[tokio::test]
async fn a_journal_far_larger_than_its_state_is_folded_a_commit_at_a_time() {
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let (thread, mut checkpoints) = (rig.thread().await, Vec::new());
    for n in 0..120 {
        checkpoints.push(update(&rig, &thread, json!({ "files": { "/a": filler(n, MIB) } })).await);
    }
    let file = |state: &Value| text(&state["values"]["files"]["/a"]["content"]);

    within_memory(&mut rig, 70, "reading, copying and pruning", async |rig| {
        assert!(file(&rig.state(&thread).await) == filler(119, MIB));
        let old = rig.get(&format!("/threads/{thread}/state/{}", checkpoints[30])).await.ok();
        assert!(file(&old) == filler(30, MIB));
        let page = rig.get(&format!("/threads/{thread}/history?limit=2&before={}", checkpoints[33])).await.ok();
        assert!([file(&page[0]), file(&page[1])] == [filler(32, MIB), filler(31, MIB)]);
        let prune = json!({ "thread_ids": [thread], "strategy": "keep_latest" });
        assert!(file(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()) == filler(119, MIB));
        assert_eq!(rig.post("/threads/prune", prune).await.ok()["pruned_count"], 1);
    })
    .await;
}

async fn a_large_journal_is_forked_rolled_back_copied_and_pruned_like_a_small_one(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let (thread, mut checkpoints) = (rig.thread().await, Vec::new());
    for n in 0..5 {
        // It does not compress, so the journal takes several pages.
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(MIB / 2).collect();
        checkpoints.push(update(&rig, &thread, json!({ "files": { "/a": noise }, "messages": n.to_string() })).await);
    }
    rig.restart().await;

    let script = rig.mock.script([say("forked")]);
    let fork = json!({ "assistant_id": "basic", "input": user(&script), "checkpoint_id": checkpoints[1] });
    let expected = ["0", "1", &script, "forked"];
    assert_eq!(texts(&rig.wait(&thread, fork).await), expected);
    let run = text(&rig.get(&format!("/threads/{thread}/runs")).await.ok()[0]["run_id"]);
    assert_eq!(rig.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok()["total"]["model_calls"], 1);

    let gate = Gate::default();
    let run = rig.begin(&thread, "basic", &rig.mock.script([say("never").held(&gate)])).await;
    gate.reached().await;
    rig.cancel(&thread, &run, "rollback").await;
    assert_eq!(texts(&rig.values(&thread).await), expected);

    let copy = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    rig.post("/threads/prune", json!({ "thread_ids": [thread], "strategy": "keep_latest" })).await.ok();
    let (kept, copied) = (rig.history(&thread).await, rig.history(&copy).await);
    assert_eq!((kept.len(), copied.len()), (1, 8));
    assert_eq!(kept[0]["parent_checkpoint"], Value::Null);
    assert!(kept[0]["values"] == copied[0]["values"]);
    assert_eq!(texts(&copied[3]["values"]), ["0", "1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_page_of_history_does_not_decode_the_whole_journal_again() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = rig.thread().await;
    for n in 0..40 {
        update(&rig, &thread, json!({ "files": { "/a": filler(n, 20_000) } })).await;
    }
    let first = rig.get(&format!("/threads/{thread}/history?limit=3")).await.ok();

    // Whatever decodes one of the older commits now fails.
    rig.site
        .database
        .execute("UPDATE commits SET entries = x'00' WHERE id IN (SELECT id FROM commits ORDER BY id LIMIT 20)")
        .await;

    assert!(rig.get(&format!("/threads/{thread}/history?limit=3")).await.ok() == first);
    let next = rig.get(&format!("/threads/{thread}/changes?limit=3&before={}", text(&first[2]["checkpoint_id"]))).await;
    assert_eq!(next.ok()[0]["checkpoint_id"], first[2]["parent_checkpoint_id"]);
}

#[tokio::test]
async fn many_rejoins_of_one_large_thread_share_what_they_load() {
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let thread = thread_with_file(&rig, 4 * MIB).await;
    let gate = Gate::default();
    let input = user(rig.mock.script([record("k"), say("done").held(&gate)]));
    let run = json!({ "assistant_id": "basic", "input": input, "stream_resumable": true, "stream_mode": "updates" });
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), run).await.ok()["run_id"]);
    gate.reached().await;
    let stored = async || (rig.site.database.number("SELECT count(*) FROM events").await > 0).then_some(());
    eventually("the run's first events are stored", stored).await;

    // The node that resumes the run has its first events only in the database.
    within_memory(&mut rig, 50, "40 rejoins", async |rig| {
        gate.reached_by(2).await;
        let rejoin = async || {
            let mut events = rig.rejoin(&thread, &run, "-1").await;
            events.until(|frame| frame.event == "metadata" && frame.data["attempt"] == 2).await;
            events
        };
        join_all((0..40).map(|_| rejoin())).await
    })
    .await;
}

#[tokio::test]
async fn searches_hold_one_large_result_at_a_time() {
    const COUNT: usize = 80;
    let mut rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}runs: {{cache_mb: 4}}")).await;
    let thread = thread_with_file(&rig, MIB).await;
    for n in 1..COUNT {
        download(rig.request(Method::POST, &format!("/threads/{thread}/copy"))).await;
        let item = json!({ "namespace": ["n"], "key": n.to_string(), "value": { "text": filler(n, MIB) } });
        rig.send(Method::PUT, "/store/items", item).await.ok();
    }
    let paths: serde_json::Map<_, _> = (0..COUNT).map(|n| (n.to_string(), "values.files".into())).collect();

    for (route, search) in [
        ("/threads/search", json!({ "limit": 1000 })),
        ("/threads/search", json!({ "ids": [thread], "select": ["thread_id"], "extract": paths })),
        ("/store/items/search", json!({ "limit": 1000 })),
    ] {
        let reading = async |rig: &Rig| download(rig.request(Method::POST, route).json(&search)).await;
        assert!(within_memory(&mut rig, 50, route, reading).await > (COUNT - 1) * MIB);
    }
}

async fn large_results_of_every_list_come_whole_and_in_order(engine: Engine) {
    let rig = Rig::start(engine, AGENTS).await;
    let thread = rig.thread().await;
    // Some rows come with their list, some are read by themselves, and some are sent by themselves.
    let all = [10, 30_000, 100_000, 10, 100_000]
        .map(|bytes| json!({ "kind": "k", "key": "k", "text": filler(bytes, bytes) }));
    let mut assistant = String::new();
    for (n, metadata) in all.iter().enumerate() {
        rig.post("/threads", json!({ "metadata": metadata })).await.ok();
        let made = rig.post("/assistants", json!({ "graph_id": "basic", "metadata": metadata })).await.ok();
        if n == 0 {
            assistant = text(&made["assistant_id"]);
        }
        rig.post("/runs/crons", json!({ "assistant_id": "basic", "schedule": "0 0 1 1 *", "metadata": metadata }))
            .await
            .ok();
        let item = json!({ "namespace": ["n"], "key": n.to_string(), "value": metadata });
        rig.send(Method::PUT, "/store/items", item).await.ok();
    }
    for metadata in all.iter().rev() {
        let script = rig.mock.script([call("record", metadata.clone())]);
        rig.wait(&thread, json!({ "assistant_id": "guarded", "input": user(script), "metadata": metadata })).await;
    }
    let check = |reply: Reply, list: &str, field: &str| {
        assert_eq!(reply.headers["x-pagination-next"], "4", "{field}");
        let page = reply.body.pointer(list).unwrap().as_array().unwrap();
        assert!(page.iter().map(|result| result.pointer(field).unwrap()).eq(&all[1..4]), "{field}");
    };
    let search =
        json!({ "limit": 3, "offset": 1, "metadata": { "kind": "k" }, "sort_by": "created_at", "sort_order": "asc" });

    for route in ["/threads/search", "/assistants/search", "/runs/crons/search"] {
        check(rig.post(route, search.clone()).await, "", "/metadata");
    }
    for filter in [json!({}), json!({ "kind": "k" })] {
        let search = json!({ "limit": 3, "offset": 1, "filter": filter });
        check(rig.post("/store/items/search", search).await, "/items", "/value");
    }
    check(rig.get(&format!("/threads/{thread}/runs?limit=3&offset=1&select=metadata")).await, "", "/metadata");
    check(rig.get("/approvals?status=all&sort_order=desc&limit=3&offset=1").await, "", "/action_requests/0/args");
    for metadata in all.iter().rev() {
        rig.send(Method::PATCH, &format!("/assistants/{assistant}"), json!({ "metadata": metadata })).await.ok();
    }
    check(rig.post(&format!("/assistants/{assistant}/versions"), search).await, "", "/metadata");
    let small = rig.post("/threads/search", json!({ "select": ["thread_id"] })).await;
    assert!(small.headers.contains_key("content-length"));
}

#[tokio::test]
async fn unread_replies_hold_up_only_their_owners_large_ones() {
    const READERS: usize = 16;
    let mut rig = Rig::on(site_with_keys(Engine::Sqlite, &format!("{AGENTS}limits: {{memory_mb: 16}}")).await).await;
    let (large, small) = (thread_with_file(&rig.by("mallory"), 9 * MIB).await, rig.by("mallory").thread().await);
    let quiet = thread_with_file(&rig.by("alice"), MIB).await;
    rig.restart().await;
    let (mallory, alice) = (rig.by("mallory"), rig.by("alice"));
    mallory.state(&large).await;
    let before = rig.node.memory("VmHWM");

    let (answered, mut replies) = tokio::sync::mpsc::channel(READERS);
    for _ in 0..READERS {
        let (request, answered) = (mallory.request(Method::GET, &format!("/threads/{large}/state")), answered.clone());
        tokio::spawn(async move { answered.send(request.send().await.unwrap()).await });
    }
    // So that a request which fails ends the test, rather than leave it waiting.
    drop(answered);
    let unread = replies.recv().await.unwrap();
    mallory.state(&small).await;
    for _ in 0..READERS {
        alice.state(&quiet).await;
    }

    assert!(replies.len() <= 3, "{} more were answered", replies.len());
    assert!(rig.node.memory("VmHWM") - before < 80 * MIB);
    assert!(length_of(unread).await > 9 * MIB);
    for _ in 1..READERS {
        assert!(length_of(replies.recv().await.unwrap()).await > 9 * MIB);
    }
}

#[tokio::test]
async fn a_stream_or_join_that_gets_no_memory_is_broken_off_and_not_ended() {
    let config = format!("{AGENTS}limits: {{memory_mb: 16, file_mb: 16, body_timeout: 1}}");
    let rig = Rig::start(Engine::Sqlite, &config).await;
    let thread = thread_with_file(&rig, 12 * MIB).await;
    let run =
        json!({ "assistant_id": "basic", "input": user(rig.mock.script([say("done")])), "stream_resumable": true });
    let run = text(&rig.post(&format!("/threads/{thread}/runs"), run).await.ok()["run_id"]);
    rig.join(&thread, &run).await;
    let get = async |route: &str| rig.request(Method::GET, &format!("/threads/{thread}/{route}")).send().await.unwrap();
    let unread = get("state").await;

    for route in [format!("runs/{run}/stream?last_event_id=-1"), format!("runs/{run}/join")] {
        let reply = get(&route).await;
        assert_eq!(reply.status(), 200, "{route}");
        assert!(reply.bytes().await.is_err(), "{route} ended as if it were whole");
    }

    assert!(rig.node.log().contains("a reply was broken off: replies to"));
    assert!(length_of(unread).await > 12 * MIB);
    assert!(length_of(get(&format!("runs/{run}/join")).await).await > 12 * MIB);
}

async fn a_row_that_cannot_be_read_fails_alone(engine: Engine) {
    let mut rig = Rig::start(engine, AGENTS).await;
    let mut threads = Vec::new();
    for key in ["a", "b", "c"] {
        threads.push(thread_with_file(&rig, 1).await);
        rig.send(Method::PUT, "/store/items", json!({ "namespace": ["n"], "key": key, "value": {} })).await.ok();
    }
    let damage = format!(
        "UPDATE threads SET metadata = '{{' WHERE key = (SELECT min(key) FROM threads); \
         UPDATE commits SET entries = {0} WHERE thread = (SELECT max(key) FROM threads); \
         UPDATE items SET value = {0} WHERE key = 'b'",
        damaged_bytes(&rig)
    );
    rig.site.database.execute(&damage).await;
    rig.restart().await;

    let found = rig.post("/threads/search", json!({})).await.ok();
    assert_eq!(found.as_array().unwrap().len(), 2);
    assert_eq!((&found[0]["values"], &found[0]["error"]["error"]), (&Value::Null, &json!("UnreadableError")));
    assert_eq!(found[1]["values"]["files"]["/a"]["content"], "a");
    assert_eq!(rig.get(&format!("/threads/{}/state", threads[2])).await.status, 500);
    let items = rig.post("/store/items/search", json!({})).await.ok();
    assert_eq!([&items["items"][0]["key"], &items["items"][1]["key"]], ["a", "c"]);
}

fn damaged_bytes(rig: &Rig) -> &'static str {
    if rig.site.database.engine == Engine::Sqlite { "x'00'" } else { "'\\x00'" }
}

async fn a_store_folder_is_listed_without_reading_its_files(engine: Engine) {
    let agent = "agents: {keeper: {model: 'mock:plain', backend: {type: store, namespace: [n]}}}";
    let rig = Rig::start(engine, agent).await;
    for (key, year) in [("/a.txt", 2021), ("/b.txt", 2022), ("/c.txt", 2020)] {
        let value = json!({ "content": "text", "modified_at": format!("{year}-01-01T00:00:00Z") });
        rig.send(Method::PUT, "/store/items", json!({ "namespace": ["n"], "key": key, "value": value })).await.ok();
    }
    let glob = async || {
        let script = rig.mock.script([call("glob", json!({ "pattern": "*.txt" })), echo()]);
        answer(&rig.ask(&rig.thread().await, "keeper", &script).await)
    };
    let newest_first = glob().await;
    assert!(newest_first.contains("/b.txt\n/a.txt\n/c.txt"), "{newest_first}");

    // The rows that release 0.1.0 wrote have no such time.
    rig.site.database.execute("UPDATE items SET modified_at = NULL WHERE key <> '/a.txt'").await;
    assert_eq!(glob().await, newest_first);
    rig.site.database.execute(&format!("UPDATE items SET value = {}", damaged_bytes(&rig))).await;
    assert_eq!(glob().await, newest_first);
}

#[tokio::test]
async fn metadata_over_the_limit_is_refused_by_name() {
    let mut rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let with = |key: &str, bytes| json!({ "metadata": { key: filler(0, bytes) } });
    let old = text(&rig.post("/threads", with("a", 5_000)).await.ok()["thread_id"]);
    rig.site.configure(&format!("{AGENTS}limits: {{metadata_kb: 1}}"));
    rig.restart().await;
    let whole = |bytes| {
        let metadata = &with("a", bytes)["metadata"];
        json!({ "metadata": metadata, "assistant_id": "basic", "schedule": "0 0 1 1 *" })
    };
    let assistant = |bytes| json!({ "graph_id": "basic", "metadata": with("a", bytes)["metadata"] });
    let refused = |reply: Reply| assert!(reply.refused(422).contains("`limits.metadata_kb`"));

    for route in ["/threads", "/runs", "/runs/crons"] {
        refused(rig.post(route, whole(1_100)).await);
    }
    refused(rig.post("/assistants", assistant(1_100)).await);
    let history = format!("/threads/{old}/history");
    for route in ["/threads/search", "/threads/count", "/assistants/search", "/runs/crons/search", &history] {
        refused(rig.post(route, with("a", 1_100)).await);
    }
    for (route, body, id) in [
        ("/threads", whole(600), "thread_id"),
        ("/runs/crons", whole(600), "cron_id"),
        ("/assistants", assistant(600), "assistant_id"),
    ] {
        let made = format!("{route}/{}", text(&rig.post(route, body).await.ok()[id]));
        refused(rig.send(Method::PATCH, &made, with("b", 600)).await);
        assert_eq!(rig.get(&made).await.ok()["metadata"], with("a", 600)["metadata"]);
    }

    refused(rig.send(Method::PATCH, &format!("/threads/{old}"), with("a", 5_001)).await);
    rig.send(Method::PATCH, &format!("/threads/{old}"), with("a", 4_000)).await.ok();
    assert_eq!(answer(&rig.ask(&old, "basic", &rig.mock.script([say("done")])).await), "done");
}

#[tokio::test]
async fn large_metadata_is_not_repeated_for_each_run_and_token() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let metadata = json!({ "title": "t", "brief": filler(0, 100_000) });
    let thread = text(&rig.post("/threads", json!({ "metadata": metadata })).await.ok()["thread_id"]);
    rig.ask(&thread, "basic", &rig.mock.script([say("first")])).await;
    let forbid = "CREATE TRIGGER unchanged BEFORE UPDATE OF metadata, terms ON threads BEGIN SELECT RAISE(ABORT, 'rewritten'); END";
    rig.site.database.execute(forbid).await;

    let own = json!({ "tenant": "x", "notes": filler(1, 50_000) });
    let input = user(rig.mock.script([tokens(3)]));
    let run = json!({ "assistant_id": "basic", "input": input, "metadata": own, "stream_mode": "messages-tuple" });
    let frames = rig.stream(&thread, run).await.all().await;

    let carried = &payloads(&frames, "messages")[0][1];
    assert_eq!([&carried["title"], &carried["tenant"]], ["t", "x"]);
    assert!(carried.to_string().len() < 1_000);
    let runs = rig.get(&format!("/threads/{thread}/runs")).await.ok();
    assert!(runs[0]["metadata"] == json!({ "title": "t", "tenant": "x", "notes": own["notes"] }));
    assert!(rig.get(&format!("/threads/{thread}")).await.ok()["metadata"]["brief"] == metadata["brief"]);
}

#[tokio::test]
async fn a_batch_cannot_multiply_its_assistants_context() {
    let rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}limits: {{memory_mb: 16}}")).await;
    let assistant = json!({ "graph_id": "basic", "context": { "brief": filler(0, MIB) } });
    let assistant = rig.post("/assistants", assistant).await.ok();
    let run = json!({ "assistant_id": assistant["assistant_id"], "input": user("hi"), "after_seconds": 600 });

    assert!(rig.post("/runs/batch", json!(vec![&run; 8])).await.refused(413).contains("`limits.memory_mb`"));
    assert_eq!(rig.post("/threads/count", json!({})).await.ok(), 0);
    rig.post("/runs/batch", json!([run, run])).await.ok();
}
